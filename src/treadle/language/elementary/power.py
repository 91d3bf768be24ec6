"""`pow`, as `exp(y log(x))` with a logarithm that is more precise than the result's type."""

import math
from typing import Any

import numpy as np

from treadle.language.elementary.exponential import exp_of_sum
from treadle.language.elementary.formats import Float32, Float64, bitcast, fma, polynomial
from treadle.language.elementary.logarithm import split

ROUNDING = "exact"  # No option fuses or reorders this arithmetic.


def pow(x: Any, y: Any) -> Any:
    size = abs(x)
    # These give 1 even if the other operand is infinite or NaN.
    exponent, base = 0.0 if size == 1 else y, 1.0 if y == 0 else size
    if isinstance(x, np.float32):
        result = _single_power(base, exponent)
    else:
        result = _double_power(base, exponent)
    whole, half = np.rint(y) == y, 0.5 * y
    signed = math.copysign(result, x)
    result = signed if whole & (np.rint(half) != half) else result
    return math.nan if (x < 0) & (x > -math.inf) & ~whole else result


def _with_limits(x: Any, logarithm: Any) -> Any:
    return -math.inf if x == 0 else logarithm if x < math.inf else x


def _single_power(x: Any, y: Any) -> Any:
    n, f = split(x, Float32)
    f = np.float64(f)
    ratio = f / (2 + f)
    logarithm = fma(ratio, polynomial(ratio * ratio, Float32.WIDE_LOG2), _with_limits(x, n))
    power = min(max(y * logarithm, -Float32.EXP2_LIMIT), Float32.EXP2_LIMIT)
    rounder = Float64.ROUNDER + Float64.BIAS
    rounded = power + rounder
    r = power - (rounded - rounder)
    scale = bitcast(bitcast(rounded, to=np.uint64) << Float64.FRACTION, to=np.float64)
    return np.float32(fma(polynomial(r, Float32.WIDE_EXP2), r, 1.0) * scale)


def _double_power(x: Any, y: Any) -> Any:
    logarithm, tail = _wide_log(x)
    power = y * _with_limits(x, logarithm)
    tail = fma(y, tail, fma(y, logarithm, -power))
    clamped = min(max(power, -Float64.EXP_LIMIT), Float64.EXP_LIMIT)
    return exp_of_sum(clamped, tail if clamped == power else 0.0, Float64)


def _wide_log(x: Any) -> tuple[Any, Any]:
    """`log(x)` to about 64 bits, as a sum. Each `_tail` is what rounding took from its namesake."""
    n, f = split(x, Float64)
    divisor = 2 + f
    inverse = 1 / divisor
    ratio = f * inverse
    ratio_tail = fma(ratio, divisor - 2 - f, fma(-ratio, divisor, f)) * inverse
    square = ratio * ratio
    cube = square * ratio
    cube_tail = fma(fma(ratio, ratio, -square), ratio, fma(square, ratio, -cube))
    series, (high, low) = polynomial(square, Float64.WIDE_LOG), Float64.TWO_THIRDS
    factor = fma(square, series, high)
    factor_tail = fma(square, series, high - factor) + low
    # log(1 + f) = 2 ratio + cube * factor, whose slope in `ratio` is 2 / (1 - square).
    near = fma(cube, factor, 2 * ratio)
    tail = fma(cube, factor, 2 * ratio - near)
    tail = fma(cube, factor_tail, fma(cube_tail, factor, tail))
    tail = fma(2 * ratio_tail, 1 + fma(square, square, square), tail)
    whole = n * Float64.LN2[0]
    total = whole + near
    return total, fma(n, Float64.LN2[1], whole - total + near + tail)
