"""NumPy arrays over memory that NumPy does not own, or that the host cannot read at all."""

import functools
import types
from typing import Any

import numpy as np

# Where a layout pretends to start. No process has memory there.
ORIGIN = 1 << 60


class Layout(np.ndarray[Any, Any]):
    """An array with no memory, for NumPy to work out views of. Reading an element would crash."""

    def __repr__(self) -> str:
        return f"<layout of shape {self.shape} and strides {self.strides}>"

    __str__ = __repr__


def array_at(
    address: int,
    dtype: np.dtype[Any],
    shape: tuple[int, ...],
    strides: tuple[int, ...] | None,
    owner: object = None,
    writable: bool = True,
) -> np.ndarray[Any, Any]:
    """It keeps `owner` alive. No strides means C order."""
    interface = {"version": 3, "shape": shape, "strides": strides, "typestr": f"|V{dtype.itemsize}"}
    interface["data"] = (address or ORIGIN, not writable)  # An empty array may have no address.
    return np.asarray(types.SimpleNamespace(__array_interface__=interface, owner=owner)).view(dtype)


def layout(dtype: np.dtype[Any], shape: tuple[int, ...], strides: tuple[int, ...] | None) -> Layout:
    return array_at(ORIGIN, dtype, shape, strides).view(Layout)


@functools.lru_cache(maxsize=256)
def packed_strides(dtype: np.dtype[Any], shape: tuple[int, ...]) -> tuple[int, ...]:
    """The strides of a C-ordered array."""
    strides = [dtype.itemsize]
    for size in shape[:0:-1]:
        strides.append(strides[-1] * max(size, 1))
    return tuple(strides[::-1][: len(shape)])


@functools.lru_cache(maxsize=256)
def is_contiguous(shape: tuple[int, ...], strides: tuple[int, ...], item_size: int) -> bool:
    """Whether an array is C-ordered, with no gaps."""
    for size, stride in zip(reversed(shape), reversed(strides), strict=True):
        if size > 1 and stride != item_size:
            return 0 in shape
        item_size *= size
    return True
