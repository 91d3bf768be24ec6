"""`asin`, `acos`, `atan` and `atan2`, each brought to an argument of at most 1/2."""

import math
from typing import Any

from treadle.language.elementary.formats import fma, format_of, odd_polynomial

ROUNDING = "exact"  # No option fuses or reorders this arithmetic.


def _turned(angle: Any, quarters: Any, form: Any) -> Any:
    """`angle + quarters * pi / 2`."""
    return fma(quarters, form.HALF_PI[0], fma(quarters, form.HALF_PI[1], angle))


def _arcsine(size: Any, form: Any) -> Any:
    """`asin(size)` up to 1/2, and beyond it `acos(size) / 2 = asin(sqrt((1 - size) / 2))`."""
    square = min(fma(size, -0.5, 0.5), size * size)
    root = math.sqrt(square)
    return odd_polynomial(root if size > 0.5 else size, square, form.ASIN)


def asin(x: Any) -> Any:
    form, size = format_of(x), abs(x)
    angle = _arcsine(size, form)
    return math.copysign(_turned(-2 * angle, 1.0, form) if size > 0.5 else angle, x)


def acos(x: Any) -> Any:
    form, size = format_of(x), abs(x)
    angle = math.copysign(_arcsine(size, form), x)
    quarters = form.real(2) if x < 0 else form.real(0)
    angle, quarters = (2 * angle, quarters) if size > 0.5 else (-angle, 1.0)
    return _turned(angle, quarters, form)


def atan(x: Any) -> Any:
    form, size = format_of(x), abs(x)
    above, below, quarters = (size - 1, size + 1, form.real(0.5)) if size > 0.5 else (size, 1, 0)
    above, below, quarters = (-1, size, 1) if size > 2 else (above, below, quarters)
    ratio = above / below
    return math.copysign(
        _turned(odd_polynomial(ratio, ratio * ratio, form.ATAN), quarters, form), x
    )


def atan2(y: Any, x: Any) -> Any:
    form, rise, run = format_of(x), abs(y), abs(x)
    steep = rise > run
    small, large = (run, rise) if steep else (rise, run)
    # Two zeros and two infinities have no quotient, but they do have a direction.
    small, large = (1.0, 1.0) if small == math.inf == large else (small, large)
    small, large = (small, 1.0) if large == 0 else (small, large)
    # Near the diagonal, measure from it. Halving keeps the sum finite.
    scale = form.real(0.5) if large > 1 else form.real(1)
    diagonal = (small - large) * scale, fma(small, scale, large * scale), form.real(0.5)
    above, below, quarters = diagonal if 2 * small > large else (small, large, 0.0)
    ratio = above / below
    angle = odd_polynomial(ratio, ratio * ratio, form.ATAN)
    angle, quarters = (-angle, 1 - quarters) if steep else (angle, quarters)
    angle, quarters = (-angle, 2 - quarters) if math.copysign(1.0, x) < 0 else (angle, quarters)
    return math.copysign(_turned(angle, quarters, form), y)
