"""The float64 functions for which a CPU calls the C library, in the kernel language."""

import math
from typing import Any

import numpy as np

from treadle.language.elementary.formats import fma
from treadle.language.special.gamma import gammaln, gammaln_1p, gammasgn

ROUNDING = "exact"  # No option fuses or reorders this arithmetic.

_HUGE = 2.0**28  # From here on, 1 is nothing beside the square.


def _half_exp(x: Any) -> Any:
    """It overflows a little later than `exp` does."""
    if x < 709:
        return 0.5 * np.exp(x)
    root = np.exp(0.5 * x)
    return 0.5 * root * root


def sinh(x: Any) -> Any:
    if abs(x) > 22:
        return np.copysign(_half_exp(abs(x)), x)
    excess = np.expm1(abs(x))
    if abs(x) < 1:
        return np.copysign(excess - 0.5 * excess * excess / (excess + 1), x)
    return np.copysign(0.5 * (excess + excess / (excess + 1)), x)


def cosh(x: Any) -> Any:
    half = _half_exp(abs(x))
    return half + 0.25 / half


def asinh(x: Any) -> Any:
    if abs(x) > _HUGE:
        return np.copysign(np.log(abs(x)) + math.log(2), x)
    return np.copysign(np.log1p(abs(x) + x * x / (1 + np.sqrt(fma(x, x, 1.0)))), x)


def acosh(x: Any) -> Any:
    if x > _HUGE:
        return np.log(x) + math.log(2)
    return np.log1p(x - 1 + np.sqrt((x - 1) * (x + 1))) if x >= 1 else math.nan


def atanh(x: Any) -> Any:
    size = abs(x)
    ratio = fma(2 * size, size / (1 - size), 2 * size) if size < 0.5 else 2 * size / (1 - size)
    return np.copysign(0.5 * np.log1p(ratio), x)


def cbrt(x: Any) -> Any:
    """One step of Newton's method, on an exact residual."""
    if not 0 < abs(x) < math.inf:
        return x
    scale = 2.0**100 if abs(x) < 1 else 2.0**-100
    size = abs(x) * (scale * scale * scale)
    root = np.exp2(np.log2(size) / 3)
    square = root * root
    residual = fma(fma(root, root, -square), root, fma(square, root, -size))
    return np.copysign((root - residual / (3 * square)) / scale, x)


def hypot(x: Any, y: Any) -> Any:
    if abs(x) == math.inf or abs(y) == math.inf:
        return math.inf
    large, small = (abs(x), abs(y)) if abs(x) > abs(y) else (abs(y), abs(x))
    scale = 2.0**-600 if large > 2.0**400 else 2.0**600 if large < 2.0**-400 else 1.0
    large, small = large * scale, small * scale
    return np.sqrt(fma(large, large, small * small)) / scale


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
