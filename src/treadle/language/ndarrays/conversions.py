"""Functions that check, convert or walk their operands, as the first lines of a routine do."""

import math
from collections.abc import Iterator
from typing import Any

import numpy as np

from treadle.language.ndarrays.basis import axes_of, on_host, refuse


def asarray_chkfinite(a: Any, dtype: Any = None) -> Any:
    array = np.asarray(a, dtype)
    if not np.all(np.isfinite(array)):
        raise ValueError("array must not contain infs or NaNs")
    return array


def require(a: Any, dtype: Any = None, requirements: Any = None) -> Any:
    array = np.asarray(a, dtype)
    for name in () if requirements is None else requirements:
        if name not in ("C", "C_CONTIGUOUS", "F", "F_CONTIGUOUS", "A", "ALIGNED"):
            refuse('here `np.require` takes "C", "F" and "A", and a long name only in a list')
        if name[0] != "A":
            array = np.ascontiguousarray(array) if name[0] == "C" else np.asfortranarray(array)
    return array


def frombuffer(buffer: Any, dtype: Any = float, count: int = -1, offset: int = 0) -> Any:
    if not on_host():
        refuse("`np.frombuffer` is for the serial code of a `tr.jit` function")
    rest, size = buffer.reshape(-1).view(np.uint8)[offset:], np.dtype(dtype).itemsize
    if offset < 0 or offset > buffer.nbytes or count * size > len(rest):
        raise ValueError("buffer is smaller than requested size")
    return (rest if count < 0 else rest[: count * size]).view(dtype)


def isfortran(a: Any) -> Any:
    return a.flags.f_contiguous and not a.flags.c_contiguous


def iterable(y: Any) -> Any:
    return isinstance(y, (str, tuple, list, dict, set, range)) or np.ndim(y) > 0


def apply_over_axes(func: Any, a: Any, axes: Any) -> Any:
    array = np.asarray(a)
    for axis in axes_of(array.ndim, axes):
        found = func(array, axis)
        array = found if np.ndim(found) == array.ndim else np.expand_dims(found, axis)
    return array


class Broadcast:
    """What `np.broadcast` tells of its operands."""

    def __init__(self, shape: Any) -> None:
        self.shape, self.size, self.ndim = shape, math.prod(shape), len(shape)


def broadcast(*arrays: Any) -> Any:
    return Broadcast(np.broadcast_shapes(*[np.shape(each) for each in arrays]))


def _is_in_order(a: Any) -> Any:
    """Whether C order takes its elements as they lie in memory."""
    least = 0
    for size, stride in zip(a.shape[::-1], a.strides[::-1], strict=True):
        if size > 1 and stride != 0:
            if stride < least:
                return False
            least = stride
    return True


def nditer(op: Any, *, op_flags: Any = None, order: str = "K") -> Iterator[Any]:
    if not on_host() or order not in ("C", "F", "K"):
        refuse(
            '`np.nditer` is for the serial code of a `tr.jit` function, in order "C", "F" or "K"'
        )
    given = tuple(op) if isinstance(op, (tuple, list)) else (op,)
    arrays = np.broadcast_arrays(*given) if len(given) > 1 else given
    if order == "F" or (order == "K" and not all(_is_in_order(a) for a in arrays)):
        arrays = tuple(a.T for a in arrays)
        if order == "K" and not all(_is_in_order(a) for a in arrays):
            raise ValueError('for arrays in neither C nor Fortran order, give np.nditer order="C"')
    for index in np.ndindex(arrays[0].shape):
        views = tuple(a[(*index, ...)] for a in arrays)
        yield views if len(views) > 1 else views[0]
