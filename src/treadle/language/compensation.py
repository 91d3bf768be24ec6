"""Kahan's compensated summation, in the kernel language."""

from typing import Any

ROUNDING = "exact"  # No option fuses or reorders this arithmetic.


def compensated(total: Any, error: Any, term: Any) -> tuple[Any, Any]:
    """The next total, and what its rounding has left out. All three are of one float type."""
    addend = term + error
    following = total + addend
    lost = addend - (following - total)
    # An infinite total must stay infinite, though its error is NaN.
    return following, lost if lost - lost == 0 else type(lost)(0)
