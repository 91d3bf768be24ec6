"""Lets a program written for a GPU run on the CPU while `treadle precompile` watches it."""

import contextlib
import contextvars
import weakref
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

active = False
# The kinds of device that the bundle is for: "cpu", "cuda" or both.
wanted: frozenset[str] = frozenset()
# Called with the request and the program of every launch.
watch: Callable[[Any, Any], None] = lambda request, program: None  # noqa: E731
# Inside a library's call, the one kind of device that its kernels are meant for. It is "host"
# for a kernel that runs on the CPU whichever device the call is planned for.
planned_for: contextvars.ContextVar[str | None] = contextvars.ContextVar("for", default=None)
# CUDA C++ is built for each of these targets and kept, but its launches are skipped.
gpus: tuple[Any, ...] = ()
# Called with a label, a kind of piece, its names, its target and its content.
keep: Callable[[str, str, list[str], Any, bytes], None] = lambda *piece: None  # noqa: E731
skipped: set[str] = set()
# The class of the arrays that stand in for a GPU's.
array_class: type[np.ndarray[Any, Any]] = np.ndarray

_stand_ins: weakref.WeakValueDictionary[int, np.ndarray[Any, Any]] = weakref.WeakValueDictionary()


@contextlib.contextmanager
def planning_for(kind: str) -> Iterator[None]:
    """Set `planned_for` within a block."""
    token = planned_for.set(kind)
    try:
        yield
    finally:
        planned_for.reset(token)


def stand_in(array: np.ndarray[Any, Any]) -> np.ndarray[Any, Any]:
    """Note that an array which owns its memory would have been on a GPU, and view it as one."""
    _stand_ins[id(array)] = array
    return array.view(array_class)


def is_stand_in(array: Any) -> bool:
    while array is not None and id(array) not in _stand_ins:
        array = getattr(array, "base", None)
    return array is not None
