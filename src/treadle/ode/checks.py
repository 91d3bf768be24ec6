"""Checks single arguments of a solve, and converts them."""

import operator
import sys
import types
from typing import Any

import numpy as np

from treadle.capture.adapters import adapted
from treadle.capture.arrays import ARRAYS, DeviceArray, Unusable
from treadle.runtime.transfer import to

# Counts of steps and events are held in int32.
GREATEST_COUNT = 2**31 - 1
_STARRED = 0x04  # the flag of a function that has *args


def require_function(value: Any, name: str) -> None:
    if not callable(value):
        raise TypeError(f"{name} must be a function, not {type(value).__name__}")


def require_signature(function: Any, name: str, extra: int, last: str = "") -> None:
    """Catches SciPy's `f(t, y)` here, where the message can say what is passed."""
    if type(function) is not types.FunctionType:
        return require_function(function, name)
    code, count = function.__code__, 3 + extra + bool(last)
    if code.co_argcount < count and not code.co_flags & _STARRED:
        raise TypeError(
            f"{name} takes {code.co_argcount} argument(s), but is called with {count}: "
            f"(t, y, p, *args{last and ', '}{last}). It gets p even if that is None."
        )
    return None


def whole(value: Any, name: str, least: int, greatest: int = GREATEST_COUNT) -> int:
    try:
        number = operator.index(value)
    except TypeError:
        raise TypeError(f"{name} must be an int, not {value!r:.40}") from None
    if not least <= number <= greatest:
        raise ValueError(f"{name} must be from {least} to {greatest:,}, not {number}")
    return number


class TooLargeError(ValueError):
    """A system has too many states for its method."""


def is_array(value: Any) -> bool:
    return isinstance(value, ARRAYS)


def as_array(value: Any) -> Any:
    """Any library's array as a kernel sees it, or None for what is no array."""
    view = adapted(value)
    return view if isinstance(view, ARRAYS) else None


def number_array(value: Any, name: str) -> Any:
    """An array of real or complex numbers, left where it is."""
    if type(value) is np.ndarray and value.dtype.kind == "f":
        return value
    array = value if type(value) is list else adapted(value)
    if isinstance(array, Unusable):
        raise TypeError(f"{name} is {array.what}. {array.remedy}")
    if "numpy.ma" in sys.modules and isinstance(array, np.ma.MaskedArray):  # It is slow to import.
        raise TypeError(f"{name} is a masked array: use `.filled(...)`")
    if not isinstance(array, DeviceArray):
        try:
            array = np.asarray(array)
        except (TypeError, ValueError):
            raise TypeError(f"{name} must be an array of numbers, not {value!r:.60}") from None
    if array.dtype.kind not in "biufc":
        raise TypeError(f"{name} must hold numbers, not {value!r:.60}")
    return array


def real_array(value: Any, name: str) -> Any:
    array = number_array(value, name)
    if array.dtype.kind == "c":
        raise TypeError(f"{name} must be real, but it is complex")
    return array


def on_host(array: Any) -> Any:
    return array if isinstance(array, np.ndarray) else to(array, "cpu")


def finite(value: Any, name: str, real: Any) -> Any:
    """A setting, as a host array in the solve's precision."""
    if type(value) in (int, float) and abs(value) < 1e38:
        return np.array(value, real)
    with np.errstate(over="ignore"):
        array = np.array(on_host(real_array(value, name)), real, order="C")
    if not np.isfinite(array).all():
        raise ValueError(f"{name} must be finite in {real.__name__}, but it is {value!r:.60}")
    return array


def positive(value: Any, name: str, real: Any) -> Any:
    number = finite(value, name, real)[()]
    if number.ndim or not number > 0:
        raise ValueError(f"{name} must be a positive {real.__name__}, not {value!r:.40}")
    return number
