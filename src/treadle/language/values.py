"""Small vectors, the bits of numbers, and unrolled loops. These also work outside a kernel."""

from __future__ import annotations

import operator
from collections.abc import Iterable
from typing import TYPE_CHECKING, Any, TypeVar

import numpy as np

from treadle.language.intrinsic import portable

if TYPE_CHECKING:
    from numpy.typing import ArrayLike, DTypeLike, NDArray

_Item = TypeVar("_Item")


@portable
def vector(source: ArrayLike, size: int | tuple[int, ...]) -> NDArray[Any]:
    """A small vector or matrix that is a copy of a view or a tuple, whose shape must be `size`."""
    copy, shape = np.array(source), size if isinstance(size, tuple) else (size,)
    if copy.shape != shape:
        raise ValueError(f"tr.vector got the shape {copy.shape}, not {shape}")
    return copy


@portable
def unroll(iterable: Iterable[_Item]) -> Iterable[_Item]:
    """Unroll the loop over `iterable`, whose length must be known at compile time."""
    return iterable


@portable
def popcount(value: int | np.integer[Any]) -> int:
    """How many bits are set in an integer, taken in two's complement at its own width."""
    bits = 8 * value.itemsize if isinstance(value, np.integer) else 64
    return (operator.index(value) & ((1 << bits) - 1)).bit_count()


@portable
def bitcast(value: Any, dtype: DTypeLike) -> Any:
    """The number of type `dtype` that has the same bits as `value`, which must be as wide."""
    return np.array(value).view(dtype)[()]
