"""The steps of `x ** y` for a constant `y` that is a small whole number or a half.

Each number is a pair: a float, and what rounding has taken from it, or `None` if nothing.
"""

import math
from typing import Any

from treadle.language.elementary.formats import fma

ROUNDING = "exact"  # No option fuses or reorders this arithmetic.


def itself(x: Any) -> Any:
    return x, None


def reciprocal(x: Any) -> Any:
    inverse = 1 / x
    return inverse, fma(-inverse, x, 1) * inverse


def root(x: Any) -> Any:
    high = math.sqrt(abs(x))
    return high, fma(-high, high, x) / (high + high)


def reciprocal_root(x: Any) -> Any:
    high = 1 / math.sqrt(abs(x))
    scaled = x * high
    shortfall = fma(-fma(x, high, -scaled), high, fma(-scaled, high, 1))
    return high, 0.5 * high * shortfall


def product(a: Any, b: Any) -> Any:
    high = a[0] * b[0]
    low = fma(a[0], b[0], -high)
    low = low if a[1] is None else fma(a[1], b[0], low)
    return high, low if b[1] is None else fma(a[0], b[1], low)


def rounded(pair: Any) -> Any:
    """At zero and at infinity the second part is NaN, or else could change the sign of a zero."""
    high, low = pair
    return high if low is None else high + low if abs(low) < abs(high) < math.inf else high


def unless_negative(x: Any, power: Any) -> Any:
    return math.nan if (x < 0) & (x > -math.inf) else power


def square_root(x: Any) -> Any:
    return unless_negative(x, math.sqrt(abs(x)))
