"""Exponentials and `tanh`, from `x = n log(2) + r` with `|r| <= log(2) / 2`.

`min` and `max` keep a NaN that is their first operand, so clamping lets NaN through.
"""

import math
from typing import Any

from treadle.language.elementary.formats import bitcast, fma, format_of, polynomial

ROUNDING = "exact"  # No option fuses or reorders this arithmetic.

_LOG2_E = 1 / math.log(2)


def _scaled(value: Any, rounded: Any, form: Any) -> Any:
    """`value * 2**n`, where `rounded` is `n + ROUNDER + 2 * BIAS`.

    Two factors reach the subnormals and infinity, with one rounding.
    """
    bits = bitcast(rounded, to=form.bits)
    half = bits >> 1 << form.FRACTION
    rest = (bits << form.FRACTION) - half
    return value * bitcast(half, to=form.real) * bitcast(rest, to=form.real)


def exp(x: Any) -> Any:
    form = format_of(x)
    x = min(max(x, -form.EXP_LIMIT), form.EXP_LIMIT)
    rounder, (high, low) = form.ROUNDER + 2 * form.BIAS, form.LN2
    rounded = fma(x, _LOG2_E, rounder)
    n = rounded - rounder
    r = fma(n, -low, fma(n, -high, x))
    return _scaled(fma(fma(polynomial(r, form.EXP), r, 1.0), r, 1.0), rounded, form)


def exp_of_sum(x: Any, tail: Any, form: Any) -> Any:
    """`exp(x + tail)` to well under 1 ULP, for `|x| <= EXP_LIMIT` and a tiny `tail`."""
    rounder, (high, low) = form.ROUNDER + 2 * form.BIAS, form.LN2
    rounded = fma(x, _LOG2_E, rounder)
    n = rounded - rounder
    head, tail = fma(n, -high, x), fma(n, -low, tail)
    r, leading = head + tail, 1 + head
    lost = 1 - leading + head
    return _scaled(leading + fma(r * r, polynomial(r, form.EXPM1), tail + lost), rounded, form)


def exp2(x: Any) -> Any:
    form = format_of(x)
    x = min(max(x, -form.EXP2_LIMIT), form.EXP2_LIMIT)
    rounder = form.ROUNDER + 2 * form.BIAS
    rounded = x + rounder
    r = x - (rounded - rounder)
    return _scaled(fma(polynomial(r, form.EXP2), r, 1.0), rounded, form)


def scale_and_excess(x: Any, form: Any, offset: int = 0) -> tuple[Any, Any]:
    """`2**(n + offset)`, which must be a normal number or infinity, and `expm1(r)`."""
    rounder, (high, low) = form.ROUNDER + form.BIAS + offset, form.LN2
    rounded = fma(x, _LOG2_E, rounder)
    n = rounded - rounder
    r = fma(n, -low, fma(n, -high, x))
    scale = bitcast(bitcast(rounded, to=form.bits) << form.FRACTION, to=form.real)
    return scale, fma(r * r, polynomial(r, form.EXPM1), r)


def expm1(x: Any) -> Any:
    form = format_of(x)
    # Work on half the result, since 2**n overflows a little before the result does.
    limit = form.real((form.BIAS + 1.25) / _LOG2_E)
    half, excess = scale_and_excess(min(max(x, -40.0), limit), form, -1)
    result = 2 * fma(half, excess, half - 0.5)
    return x if abs(x) < 1e-20 else result


def tanh(x: Any) -> Any:
    scale, excess = scale_and_excess(min(2 * abs(x), 40.0), format_of(x))
    growth = fma(scale, excess, scale - 1)
    return math.copysign(growth / (growth + 2), x)
