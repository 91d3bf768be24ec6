"""Logarithms, from `x = 2**n (1 + f)` with `1 + f` between sqrt(1/2) and sqrt(2)."""

import math
from typing import Any

import numpy as np

from treadle.language.elementary.formats import bitcast, fma, format_of, polynomial

ROUNDING = "exact"  # No option fuses or reorders this arithmetic.

_LN2 = math.log(2)


def _split_normal(x: Any, form: Any) -> tuple[Any, Any]:
    """`n + ROUNDER + BIAS` and `f`, for a positive normal number."""
    # The offset makes the exponent step up at sqrt(2) and not at 2.
    bits = bitcast(x, to=form.bits) + ((form.BIAS << form.FRACTION) - form.ROOT_HALF_BITS)
    mantissa = (bits & ((1 << form.FRACTION) - 1)) + form.ROOT_HALF_BITS
    rounded = (bits >> form.FRACTION) | bitcast(form.real(form.ROUNDER), to=form.bits)
    return bitcast(rounded, to=form.real), bitcast(mantissa, to=form.real) - 1


def split(x: Any, form: Any) -> tuple[Any, Any]:
    """`n` and `f`. They are finite but meaningless unless `0 < x < inf`."""
    subnormal, raised = x < form.SMALLEST_NORMAL, x * 2.0**60
    rounded, f = _split_normal(raised if subnormal else x, form)
    rounder = form.real(form.ROUNDER + form.BIAS)
    return rounded - (rounder + 60 if subnormal else rounder), f


def with_limits(x: Any, result: Any) -> Any:
    """A logarithm's result, corrected where `x` is not positive and finite."""
    result = result if x < math.inf else x
    result = math.nan if x < 0 else result
    return -math.inf if x == 0 else result


def _curvature(f: Any, form: Any) -> tuple[Any, Any]:
    """Two factors of `log(1 + f) - f`."""
    if isinstance(f, np.float32):  # Few enough terms that a division would not pay.
        return f * f, polynomial(f, form.LOG)
    ratio = f / (2 + f)
    square = ratio * ratio
    return ratio, fma(square, polynomial(square, form.LOG), -f)


def _times(f: Any, factor: tuple[float, float], tail: Any, form: Any) -> Any:
    """`log(1 + f) * factor + tail`."""
    first, second = _curvature(f, form)
    return fma(f, factor[0], fma(first * second, factor[0], fma(f, factor[1], tail)))


def log(x: Any) -> Any:
    form = format_of(x)
    n, f = split(x, form)
    first, second = _curvature(f, form)
    return with_limits(x, fma(n, _LN2, fma(first, second, f)))


def log2(x: Any) -> Any:
    form = format_of(x)
    n, f = split(x, form)
    return with_limits(x, n + _times(f, form.LOG2_E, 0.0, form))


def log10(x: Any) -> Any:
    form = format_of(x)
    n, f = split(x, form)
    high, low = form.LOG10_2
    return with_limits(x, fma(n, high, _times(f, form.LOG10_E, n * low, form)))


def log1p(x: Any) -> Any:
    form = format_of(x)
    total = 1 + x
    rounded, f = _split_normal(total, form)
    first, second = _curvature(f, form)
    lost = (x - (total - 1)) / total
    result = fma(rounded - (form.ROUNDER + form.BIAS), _LN2, f + fma(first, second, lost))
    return with_limits(total, x if x == 0 else result)
