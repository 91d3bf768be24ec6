"""Lets a program written for a GPU run on the CPU while `treadle precompile` watches it."""

import weakref
from typing import Any

import numpy as np

active = False

_stand_ins: weakref.WeakValueDictionary[int, np.ndarray[Any, Any]] = weakref.WeakValueDictionary()


def stand_in(array: np.ndarray[Any, Any]) -> np.ndarray[Any, Any]:
    """Note that an array which owns its memory would have been on a GPU."""
    _stand_ins[id(array)] = array
    return array


def is_stand_in(array: np.ndarray[Any, Any]) -> bool:
    return id(array) in _stand_ins or id(array.base) in _stand_ins
