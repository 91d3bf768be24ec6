"""Small vectors, the bits of numbers, and unrolled loops."""

from typing import Any

from treadle.language.intrinsic import intrinsic


@intrinsic
def vector(source: Any, size: int) -> Any:
    """A small vector holding a copy of a 1-D array or a tuple, whose length must be `size`."""


@intrinsic
def unroll(iterable: Any) -> Any:
    """Unroll the loop over `iterable`, whose length must be known at compile time."""


@intrinsic
def popcount(value: Any) -> Any:
    """How many bits are set in an integer, taken in two's complement at its own width."""


@intrinsic
def bitcast(value: Any, dtype: Any) -> Any:
    """The number of type `dtype` that has the same bits as `value`, which must be as wide."""
