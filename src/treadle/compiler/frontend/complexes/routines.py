"""Functions of complex numbers, written in the kernel language.

Each takes `x + iy` as two floats of one type, and gives a pair. Branch cuts, signed zeros and
infinities follow Annex G of the C standard. The inverse functions and `tanh` use Kahan's
formulas ("Branch cuts for complex elementary functions"), which do not cancel near the cuts.
"""

import math
from math import atan2, copysign, inf, nan
from typing import Any

import numpy as np

ROUNDING = "exact"  # No option fuses or reorders this arithmetic.

_LN2 = math.log(2)
# Beyond this, 1 is lost beside a number. Below it, a square fits in float32.
_HUGE = 2.0**60


def _near_overflow(x: Any) -> Any:
    return abs(x) > np.finfo(type(x)).max / 4


def _near_underflow(x: Any) -> Any:
    return abs(x) < np.finfo(type(x)).tiny * 4


def isnan(x: Any, y: Any) -> Any:
    return math.isnan(x) | math.isnan(y)


def isinf(x: Any, y: Any) -> Any:
    return math.isinf(x) | math.isinf(y)


def isfinite(x: Any, y: Any) -> Any:
    return math.isfinite(x) & math.isfinite(y)


def phase(x: Any, y: Any) -> Any:
    return atan2(y, x)


def square(x: Any, y: Any) -> Any:
    return x * x - y * y, x * y + y * x


def divide(x: Any, y: Any, u: Any, v: Any) -> Any:
    """Smith's method, which never squares the divisor, with its two cases folded into one."""
    if abs(u) < abs(v):
        x, y, u, v = y, -x, v, -u
    if u == 0 and v == 0:
        return x / abs(u), y / abs(u)
    if _near_overflow(u) | _near_overflow(x) | _near_overflow(y):
        x, y, u, v = x * 0.5, y * 0.5, u * 0.5, v * 0.5
    elif _near_underflow(u) and max(abs(x), abs(y)) < _HUGE:
        x, y, u, v = x * _HUGE, y * _HUGE, u * _HUGE, v * _HUGE
    ratio = v / u
    divisor = u + v * ratio
    return (x + y * ratio) / divisor, (y - x * ratio) / divisor


def divide_by_real(x: Any, y: Any, u: Any, v: Any) -> Any:
    """What `divide` gives where `v` is zero, with no branches."""
    ratio = copysign(v, u)
    divisor = abs(u) if u == 0 else u
    return (x + y * ratio) / divisor, (y - x * ratio) / divisor


def reciprocal(x: Any, y: Any) -> Any:
    return divide(type(x)(1), type(x)(0), x, y)


def sinc(x: Any, y: Any) -> Any:
    if x == 0 and y == 0:
        return 1, 0
    x, y = x * math.pi, y * math.pi
    real, imag = sin(x, y)
    return divide(real, imag, x, y)


def sign(x: Any, y: Any) -> Any:
    if math.isinf(x) != math.isinf(y):
        return (copysign(1, x), 0) if math.isinf(x) else (0, copysign(1, y))
    size = math.hypot(x, y)
    return (0, 0) if size == 0 else (x / size, y / size)


def power(x: Any, y: Any, u: Any, v: Any) -> Any:
    if v == 0 and abs(u) <= 100 and u == np.trunc(u):
        count, real, imag = int(abs(u)), type(x)(1), type(x)(0)
        while count:
            if count & 1:
                real, imag = real * x - imag * y, real * y + imag * x
            x, y = square(x, y)
            count >>= 1
        return reciprocal(real, imag) if u < 0 else (real, imag)
    if x == 0 and y == 0:
        return (0, 0) if u > 0 else (nan, nan)
    size, angle = math.hypot(x, y), atan2(y, x)
    if v == 0:
        return rect(size**u, angle * u)
    growth = math.log(size)
    return exp(u * growth - v * angle, u * angle + v * growth)


def rect(size: Any, angle: Any) -> Any:
    if angle == 0:
        return size, angle * copysign(1, size)
    if not math.isfinite(angle) and (size == 0 or math.isinf(size)):
        return abs(size), 0 if size == 0 else nan
    return size * math.cos(angle), size * math.sin(angle)


def sqrt(x: Any, y: Any) -> Any:
    across, up, undo = abs(x), abs(y), type(x)(1)
    if _near_overflow(x) | _near_overflow(y):
        across, up, undo = across * 0.25, up * 0.25, undo * 2
    elif _near_underflow(x) & _near_underflow(y):
        across, up, undo = across * _HUGE, up * _HUGE, undo / math.sqrt(_HUGE)
    larger = math.sqrt((across + math.hypot(across, up)) * 0.5) * undo
    smaller = 0 if larger == 0 else abs(y) / (2 * larger)
    if math.isinf(y):
        return inf, y
    return (smaller, copysign(larger, y)) if x < 0 else (larger, copysign(smaller, y))


def _log_size(x: Any, y: Any) -> Any:
    """`log(abs(x + iy))`, even where the size itself would overflow or lose bits."""
    x, y, shift = abs(x), abs(y), type(x)(0)
    if _near_overflow(x) | _near_overflow(y):
        x, y, shift = x * 0.5, y * 0.5, shift + _LN2
    elif _near_underflow(x) & _near_underflow(y):
        x, y, shift = x * _HUGE, y * _HUGE, shift - math.log(_HUGE)
    size = math.hypot(x, y)
    if 0.75 < size < 1.5:
        larger, smaller = max(x, y), min(x, y)
        return math.log1p((larger - 1) * (larger + 1) + smaller * smaller) * 0.5
    return math.log(size) + shift


def log(x: Any, y: Any) -> Any:
    return _log_size(x, y), atan2(y, x)


def log2(x: Any, y: Any) -> Any:
    return _log_size(x, y) / _LN2, atan2(y, x) / _LN2


def log10(x: Any, y: Any) -> Any:
    return _log_size(x, y) / math.log(10), atan2(y, x) / math.log(10)


def log1p(x: Any, y: Any) -> Any:
    if abs(x) < 0.5 and abs(y) < 0.5:
        return math.log1p(x * (2 + x) + y * y) * 0.5, atan2(y, 1 + x)
    return log(1 + x, y)


def _exponential(x: Any) -> Any:
    """`exp(x)` as two factors, so that a small cosine can come between them."""
    split = x > math.log(np.finfo(type(x)).max) - 1
    factor = math.exp(x * 0.5 if split else x)
    return factor, factor if split else 1


def exp(x: Any, y: Any) -> Any:
    if math.isinf(x) and not math.isfinite(y):
        return (0, 0) if x < 0 else (x, nan)
    first, second = _exponential(x)
    return first * math.cos(y) * second, y if y == 0 else first * math.sin(y) * second


def exp2(x: Any, y: Any) -> Any:
    return rect(math.exp2(x), y * _LN2)


def expm1(x: Any, y: Any) -> Any:
    real, imag = exp(x, y)
    if abs(x) < 1:
        return math.expm1(x) * math.cos(y) - 2 * math.sin(y * 0.5) ** 2, imag
    return real - 1, imag


def _hyperbolic(x: Any) -> Any:
    """`sinh(x)` and `cosh(x)`, and a factor that both still lack."""
    if abs(x) > 40:
        first, second = _exponential(abs(x))
        return copysign(first * 0.5, x), first * 0.5, second
    return math.sinh(x), math.cosh(x), 1


def sinh(x: Any, y: Any) -> Any:
    if not math.isfinite(y) and (x == 0 or math.isinf(x)):
        return x, nan
    odd, even, rest = _hyperbolic(x)
    return odd * math.cos(y) * rest, y if y == 0 else even * math.sin(y) * rest


def cosh(x: Any, y: Any) -> Any:
    if not math.isfinite(y) and (x == 0 or math.isinf(x)):
        return (nan, 0) if x == 0 else (inf, nan)
    odd, even, rest = _hyperbolic(x)
    return even * math.cos(y) * rest, y * copysign(1, x) if y == 0 else odd * math.sin(y) * rest


def tanh(x: Any, y: Any) -> Any:
    if math.isinf(x) and not math.isfinite(y):
        return copysign(1, x), 0
    if x == 0 and not math.isfinite(y):
        return x, nan
    slope = math.tan(y)
    secant = 1 + slope * slope
    if abs(x) > 20:
        return copysign(1, x) + 0 * slope, 4 * slope / secant * math.exp(-2 * abs(x))
    odd = math.sinh(x)
    divisor = 1 + secant * odd * odd
    return secant * math.sqrt(1 + odd * odd) * odd / divisor, y if y == 0 else slope / divisor


def asinh(x: Any, y: Any) -> Any:
    if abs(x) > _HUGE or abs(y) > _HUGE:
        return copysign(_log_size(x, y) + _LN2, x), atan2(y, abs(x))
    a, b = sqrt(1 + y, -x)
    c, d = sqrt(1 - y, x)
    return math.asinh(a * d - c * b), y if y == 0 else atan2(y, a * c - b * d)


def acos(x: Any, y: Any) -> Any:
    if abs(x) > _HUGE or abs(y) > _HUGE:
        return atan2(abs(y), x), -copysign(_log_size(x, y) + _LN2, y)
    a, b = sqrt(1 - x, -y)
    c, d = sqrt(1 + x, y)
    return math.pi / 2 if x == 0 else 2 * atan2(a, c), math.asinh(c * b - d * a)


def acosh(x: Any, y: Any) -> Any:
    real, imag = acos(x, y)
    return abs(imag), y if y != y and x != 0 else copysign(real, y)


def atanh(x: Any, y: Any) -> Any:
    across, up = abs(x), abs(y)
    if across > _HUGE or up > _HUGE:
        half = math.hypot(x * 0.5, y * 0.5)
        real = 0 if math.isinf(half) else across * 0.25 / half / half
        unknown = y != y or (x != x and not math.isinf(y))
        return copysign(real, x), nan if unknown else copysign(math.pi / 2, y)
    if across == 1 and up < 1 / _HUGE:
        return copysign((_LN2 - math.log(up)) * 0.5, x), y if y == 0 else copysign(math.pi / 4, y)
    real = math.log1p(4 * across / ((1 - across) ** 2 + up * up)) * 0.25
    imag = atan2(2 * y, (1 - across) * (1 + across) - up * up) * 0.5
    return x if x == 0 else copysign(real, x), imag


def _turned(function: Any, x: Any, y: Any) -> Any:
    """`-i f(iz)`."""
    real, imag = function(-y, x)
    return imag, -real


def sin(x: Any, y: Any) -> Any:
    return _turned(sinh, x, y)


def cos(x: Any, y: Any) -> Any:
    return cosh(-y, x)


def tan(x: Any, y: Any) -> Any:
    return _turned(tanh, x, y)


def asin(x: Any, y: Any) -> Any:
    return _turned(asinh, x, y)


def atan(x: Any, y: Any) -> Any:
    return _turned(atanh, x, y)


def isclose(a: Any, b: Any, *, rel_tol: Any = 1e-9, abs_tol: Any = 0.0) -> Any:
    """Unlike the rest, this takes whole complex numbers."""
    if rel_tol < 0 or abs_tol < 0:
        raise ValueError("tolerances must be non-negative")
    gap = abs(a - b)
    near = gap <= rel_tol * max(abs(a), abs(b)) or gap <= abs_tol
    return a == b or (near and isfinite(a.real, a.imag) and isfinite(b.real, b.imag))
