"""Hyperbolic functions and their inverses, each from one exponential or one logarithm."""

import math
from typing import Any

import numpy as np

from treadle.language.elementary.exponential import scale_and_excess
from treadle.language.elementary.formats import fma, format_of
from treadle.language.elementary.logarithm import log1p

ROUNDING = "exact"  # No option fuses or reorders this arithmetic.

_LN2 = math.log(2)
_HUGE = 2.0**28  # From here on, 1 is nothing beside the square.


def _quarter(x: Any) -> tuple[Any, Any]:
    """As `scale_and_excess`, of a quarter of `exp(|x|)`, which overflows later than its half."""
    form = format_of(x)
    return scale_and_excess(min(abs(x), form.real((form.BIAS + 2.25) * _LN2)), form, -2)


def sinh(x: Any) -> Any:
    scale, excess = _quarter(x)
    growth = fma(scale, excess, scale - 0.25)
    result = math.copysign(fma(growth, 2.0, growth / fma(growth, 2.0, 0.5)), x)
    return x if abs(x) < 1e-20 else result


def cosh(x: Any) -> Any:
    scale, excess = _quarter(x)
    quarter = fma(scale, excess, scale)
    return fma(quarter, 2.0, 0.125 / quarter)


def _logarithm(size: Any, excess: Any) -> Any:
    """That of `1 + excess`, which for a huge `size` is twice that."""
    is_huge = size > _HUGE
    found = log1p(size - 1 if is_huge else excess)
    return found + _LN2 if is_huge else found


def asinh(x: Any) -> Any:
    return math.copysign(_logarithm(abs(x), abs(x) + x * x / (1 + np.sqrt(fma(x, x, 1.0)))), x)


def acosh(x: Any) -> Any:
    result = _logarithm(x, x - 1 + np.sqrt((x - 1) * (x + 1)))
    return math.nan if x < 1 else result


def atanh(x: Any) -> Any:
    twice = 2 * abs(x)
    ratio = twice / (1 - abs(x))
    return math.copysign(0.5 * log1p(fma(abs(x), ratio, twice) if twice < 1 else ratio), x)
