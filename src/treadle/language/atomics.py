"""Indivisible updates of one element of a global or shared array. Each returns the old value.

`index` is an int or a tuple, as in a subscript. Atomics are relaxed: they order nothing else.
"""

from typing import Any

from treadle.language.intrinsic import intrinsic


@intrinsic
def atomic_add(array: Any, index: Any, value: Any) -> Any:
    """Add `value` to `array[index]` indivisibly, and return the old value."""


@intrinsic
def atomic_min(array: Any, index: Any, value: Any) -> Any:
    """Keep the lesser of `array[index]` and `value`. NaN loses. It returns the old value."""


@intrinsic
def atomic_max(array: Any, index: Any, value: Any) -> Any:
    """Keep the greater of `array[index]` and `value`. NaN loses. It returns the old value."""


@intrinsic
def atomic_and(array: Any, index: Any, value: Any) -> Any:
    """`array[index] &= value` indivisibly, for integers. It returns the old value."""


@intrinsic
def atomic_or(array: Any, index: Any, value: Any) -> Any:
    """`array[index] |= value` indivisibly, for integers. It returns the old value."""


@intrinsic
def atomic_xor(array: Any, index: Any, value: Any) -> Any:
    """`array[index] ^= value` indivisibly, for integers. It returns the old value."""


@intrinsic
def atomic_swap(array: Any, index: Any, value: Any) -> Any:
    """Replace `array[index]` with `value` indivisibly, and return the old value."""


@intrinsic
def atomic_cas(array: Any, index: Any, expected: Any, value: Any) -> Any:
    """Store `value` if `array[index]` has the same bits as `expected`. It returns the old value."""
