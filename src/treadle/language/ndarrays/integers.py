"""NumPy's ufuncs on the integers of arrays, which do not raise where Python's operators do."""

from typing import Any

import numpy as np


def floor_divide(a: Any, b: Any) -> Any:
    return a // b if b != 0 else b


def remainder(a: Any, b: Any) -> Any:
    return a % b if b != 0 else b


def fmod(a: Any, b: Any) -> Any:
    return np.fmod(a, b) if b != 0 else b


def reciprocal(a: Any) -> Any:
    return a if abs(a) == 1 else a ^ a


def divmod(a: Any, b: Any) -> Any:
    return floor_divide(a, b), remainder(a, b)


def left_shift(a: Any, b: Any) -> Any:
    last = 8 * a.itemsize - 1
    return a << (b & last) if 0 <= b <= last else a ^ a


def right_shift(a: Any, b: Any) -> Any:
    last = 8 * a.itemsize - 1
    return a >> (b & last) if 0 <= b <= last else a >> last >> 1
