"""Compensated and exact summation, in the kernel language."""

import math
from typing import Any

ROUNDING = "exact"  # No option fuses or reorders this arithmetic.


def compensated(total: Any, error: Any, term: Any) -> tuple[Any, Any]:
    """The next total, and what its rounding has left out. All three are of one float type."""
    addend = term + error
    following = total + addend
    lost = addend - (following - total)
    # An infinite total must stay infinite, though its error is NaN.
    return following, lost if lost - lost == 0 else type(lost)(0)


def fsum(items: Any, /) -> float:
    """Shewchuk's algorithm: the partial sums do not overlap, and add up to the exact sum."""
    partials, special = [0.0], 0.0
    for item in items:
        x, kept = float(item), 0
        if not math.isfinite(x):
            special += x
            continue
        for k in range(len(partials)):
            y = partials[k]
            x, y = (x, y) if abs(x) >= abs(y) else (y, x)
            x, lost = x + y, y - (x + y - x)
            if lost:
                partials[kept], kept = lost, kept + 1
        if not math.isfinite(x):
            raise OverflowError("intermediate overflow in fsum")
        while len(partials) > kept:
            partials.pop()
        partials.append(x)
    total, lost = partials.pop(), 0.0
    while partials and not lost:
        y = partials.pop()
        total, lost = total + y, y - (total + y - total)
    # What is left may break a tie, which the last addition has rounded to even.
    if partials and (lost < 0) == (partials[-1] < 0) and total + 2 * lost - total == 2 * lost:
        total += 2 * lost
    return special or total
