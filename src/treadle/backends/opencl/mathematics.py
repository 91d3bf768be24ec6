"""The float64 functions for which a CPU calls the C library, in the kernel language."""

import math
from typing import Any

import numpy as np

from treadle.language.elementary.formats import fma
from treadle.language.special.gamma import gammaln, gammaln_1p, gammasgn

ROUNDING = "exact"  # No option fuses or reorders this arithmetic.


def lgamma(x: Any) -> Any:
    return math.inf if x == -math.inf else gammaln(x)


def tgamma(x: Any) -> Any:
    """By the recurrence from between 1 and 2. The product has twice the precision."""
    if x == 0 or not -190 < x < 172 or (x < 0 and x == np.floor(x)):
        return 1 / x if x == 0 else x * math.inf if x > 0 else 0.0 * gammasgn(x)
    scale = np.float64(2.0**-400 if abs(x) > 20 else 1.0)
    high, low, reduced = scale, np.float64(0), x
    while not 1 <= reduced < 2:
        factor = reduced if reduced < 1 else reduced - 1
        reduced = reduced + 1 if x < 1 else factor
        product = high * factor
        high, low = product, fma(low, factor, fma(high, factor, -product))
        if x < 1 and reduced >= 1:  # Rounding may have taken it to 2.
            break
    base = np.exp(gammaln_1p(reduced - 1))
    return base / (high + low) * scale if x < 1 else fma(base, high, base * low) / scale
