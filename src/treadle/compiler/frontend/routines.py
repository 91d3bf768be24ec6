"""Builtins and math functions that are written in the kernel language itself.

The front end inlines these. A parameter's type is whatever the caller's argument has.
"""

import math
from typing import Any

import numpy as np

from treadle.language.primitives import operation

ROUNDING = "exact"  # No option fuses or reorders this arithmetic.


def fill(view: Any, value: Any) -> None:
    for position in range(len(view)):
        view[position] = value


def fold(items: Any, state: Any, step: Any, stop: Any) -> Any:
    for item in items:
        state = step(state, item)
        if stop(state):
            return state
    return state


def contains(items: Any, wanted: Any) -> bool:
    for item in items:  # noqa: SIM110
        if item == wanted:
            return True
    return False


def _first(items: Any) -> Any:
    for item in items:
        return item
    raise ValueError("min() or max() of nothing")


def least(items: Any) -> Any:
    best = _first(items)
    for item in items:
        best = min(best, item)
    return best


def greatest(items: Any) -> Any:
    best = _first(items)
    for item in items:
        best = max(best, item)
    return best


def _like(model: Any, number: Any) -> Any:
    return type(model)(number)


def _is_float(x: Any) -> bool:
    return isinstance(x, (float, np.floating))


def float_mod(x: Any, y: Any) -> Any:
    rest = operation("fmod", x, y)
    moved, zero = (
        rest + y,
        operation("copysign", rest, y),
    )  # Ahead of the choices, which are selects.
    signed = moved if (y < 0) ^ (rest < 0) else rest
    return zero if rest == 0 else signed


def float_floordiv(x: Any, y: Any) -> Any:
    if y == 0:
        return x / y
    rest = operation("fmod", x, y)
    quotient = (x - rest) / y
    if rest != 0 and (y < 0) != (rest < 0):
        quotient -= 1
    if quotient == 0:
        return operation("copysign", quotient, x / y)
    whole = operation("floor", quotient)
    return whole + 1 if quotient - whole > 0.5 else whole


def divide_with_rest(x: Any, y: Any, /) -> Any:
    return x // y, x % y


def fmod(x: Any, y: Any, /) -> Any:
    if _is_float(x):
        return operation("fmod", x, y)
    rest = x % y
    return rest - y if rest != 0 and (x < 0) != (y < 0) else rest


def integer_power(base: Any, count: Any) -> Any:
    result = _like(base, 1)
    while count:
        if count & 1:
            result *= base
        count >>= 1
        if count:  # A square that is never used must not overflow.
            base *= base
    return result


def float_power(x: Any, y: Any, /) -> Any:
    return np.float64(x) ** np.float64(y)


def round_integer(number: Any, unit: int) -> Any:
    count, rest = number // unit, number % unit
    return (count + (2 * rest > unit or (2 * rest == unit and count % 2 == 1))) * unit


def round_float(x: Any, scale: float, up: bool, exact: bool) -> Any:
    """NumPy scales, rounds and scales back. Python also looks at what the scaling rounded off."""
    scaled = x * scale if up else x / scale
    whole = operation("rint", scaled)
    if exact:
        if not abs(scaled) < 2.0**53:
            return x
        lost = operation("fma", x, scale, -scaled) if up else operation("fma", -scaled, scale, x)
        if abs(scaled - whole) == 0.5 and lost != 0:
            whole = operation("copysign", scaled + operation("copysign", 0.5, lost), x)
    return whole / scale if up else whole * scale


def degrees(x: Any, /) -> Any:
    return x * (180 / math.pi)


def radians(x: Any, /) -> Any:
    return x * (math.pi / 180)


def isnan(x: Any, /) -> Any:
    return x != x


def isinf(x: Any, /) -> Any:
    return abs(x) == math.inf


def isfinite(x: Any, /) -> Any:
    return operation("finite", x)


def signbit(x: Any, /) -> Any:
    return operation("copysign", _like(x, 1), x) < 0


def isclose(a: Any, b: Any, *, rel_tol: Any = 1e-9, abs_tol: Any = 0.0) -> Any:
    if rel_tol < 0 or abs_tol < 0:
        raise ValueError("tolerances must be non-negative")
    gap = abs(a - b)
    near = gap <= rel_tol * max(abs(a), abs(b)) or gap <= abs_tol
    return a == b or (near and isfinite(a) and isfinite(b))


def modf(x: Any, /) -> Any:
    whole = operation("trunc", x)
    return operation("copysign", _like(x, 0) if isinf(x) else x - whole, x), whole


def frexp(x: Any, /) -> Any:
    if x == 0 or not isfinite(x):
        return x, 0
    tiny = abs(float(x)) < 2.0**-1022
    bits = operation("bitcast", float(x) * (2.0**64 if tiny else 1.0), to=np.int64)
    exponent = ((bits >> 52) & 0x7FF) - 1022 - (64 if tiny else 0)
    fraction = operation("bitcast", bits & ~(0x7FF << 52) | (1022 << 52), to=np.float64)
    return _like(x, fraction), int(exponent)


def _power_of_two(exponent: Any) -> float:
    return float(operation("bitcast", np.int64(exponent + 1023) << 52, to=np.float64))


def ldexp(x: Any, exponent: Any, /) -> Any:
    """Only the last of the two products can round, so subnormal results are rounded once."""
    fraction, own = frexp(float(x))
    count = min(max(int(min(exponent | 0, 4000)), -4000) + own, 2000)
    count = max(count, -2000)
    result = fraction * _power_of_two(count // 2) * _power_of_two(count - count // 2)
    return _like(x, result) if isinstance(x, (np.float32, np.float16)) else result


def ulp(x: Any, /) -> Any:
    x = abs(x)
    above = operation("nextafter", x, _like(x, math.inf))
    if not isfinite(x):
        return x
    return x - operation("nextafter", x, _like(x, 0)) if isinf(above) else above - x


def hypot(*coordinates: Any) -> Any:
    if len(coordinates) < 2:
        return abs(coordinates[0]) if coordinates else 0.0
    length = coordinates[0]
    for coordinate in coordinates[1:]:
        length = operation("hypot", length, coordinate)
    return length


def dist(p: Any, q: Any, /) -> Any:
    length = 0.0
    for a, b in zip(p, q, strict=True):
        length = math.hypot(length, a * 1.0 - b)
    return length


def _natural_log(x: Any) -> Any:
    return np.log(x) if isinstance(x, np.float32) else float(np.log(x))


def log(x: Any, base: Any = None, /) -> Any:
    return _natural_log(x) if base is None else _natural_log(x) / _natural_log(base)


def sinc(x: Any, /) -> Any:
    angle = math.pi * x
    if abs(angle) < 0.03:  # The quotient's derivatives would cancel here.
        square = angle * angle
        return 1 - square / 6 * (1 - square / 20 * (1 - square / 42 * (1 - square / 72)))
    return math.sin(angle) / angle


def logaddexp(x: Any, y: Any, /) -> Any:
    if x == y:
        return x + math.log(2.0)
    return maximum(x, y) + math.log1p(math.exp(-abs(x - y)))


def logaddexp2(x: Any, y: Any, /) -> Any:
    if x == y:
        return x + 1
    return maximum(x, y) + math.log1p(math.exp2(-abs(x - y))) * (1 / math.log(2.0))


def spacing(x: Any, /) -> Any:
    beyond = operation("nextafter", x, _like(x, -math.inf if x < 0 else math.inf))
    return beyond - x


def heaviside(x: Any, at_zero: Any, /) -> Any:
    return at_zero if x == 0 else x if x != x else 1.0 if x > 0 else 0.0


def minimum(x: Any, y: Any, /) -> Any:
    return y if _is_float(y) and y != y else min(x, y)


def maximum(x: Any, y: Any, /) -> Any:
    return y if _is_float(y) and y != y else max(x, y)


def fmin(x: Any, y: Any, /) -> Any:
    return y if _is_float(x) and x != x else min(x, y)


def fmax(x: Any, y: Any, /) -> Any:
    return y if _is_float(x) and x != x else max(x, y)


def sign(x: Any, /) -> Any:
    return x if x != x else _like(x, (x > 0) - (x < 0))


def reciprocal(x: Any, /) -> Any:
    return 1 / x if _is_float(x) else int(1 / x)


def square(x: Any, /) -> Any:
    return x * x


def logical_and(x: Any, y: Any, /) -> bool:
    return bool(x) & bool(y)


def logical_or(x: Any, y: Any, /) -> bool:
    return bool(x) | bool(y)


def logical_xor(x: Any, y: Any, /) -> bool:
    return bool(x) ^ bool(y)


def logical_not(x: Any, /) -> bool:
    return not x


def gcd(*integers: int) -> int:
    divisor = 0
    for other in integers:
        while other:
            divisor, other = other, divisor % other
    return abs(divisor)


def lcm(*integers: int) -> int:
    multiple = 1
    for other in integers:
        multiple = abs(multiple // gcd(multiple, other) * other) if multiple and other else 0
    return multiple


def isqrt(n: int, /) -> int:
    if n < 0:
        raise ValueError("isqrt() argument must be nonnegative")
    root = min(int(math.sqrt(n)), 2**32 - 1)
    if n >= 2**64:
        raise OverflowError("isqrt() takes at most 64 bits in a kernel: use `math.sqrt`")
    return root - 1 if np.uint64(root) ** 2 > np.uint64(n) else root


def factorial(n: int, /) -> int:
    return perm(n, n)


def _require_counts(n: int, k: int) -> None:
    if n < 0 or k < 0:
        raise ValueError("counts must not be negative")


def perm(n: int, k: int | None = None, /) -> int:
    count = n if k is None else k
    _require_counts(n, count)
    if count > n:
        return 0
    ways = 1
    for factor in range(n, n - count, -1):
        ways *= factor
    return ways


def _odd_part(n: Any) -> Any:
    """An odd uint64, and the power of two that it takes to make `n` of it."""
    twos = operation("popcount", ~n & (n - 1))
    return n >> twos, twos


def comb(n: int, k: int, /) -> int:
    """Its size and its low bits are found apart, so no step overflows before the result does."""
    _require_counts(n, k)
    size, above, below, twos = 1.0, np.uint64(1), np.uint64(1), np.uint64(0)
    for chosen in range(1, min(k, n - k) + 1):
        size *= (n - chosen + 1) / chosen
        if size == math.inf:
            raise OverflowError("comb() is too large even for a float: use `math.lgamma`")
        factor, gained = _odd_part(np.uint64(n - chosen + 1))
        divisor, lost = _odd_part(np.uint64(chosen))
        above, below, twos = above * factor, below * divisor, twos + gained - lost
    inverse = below  # modulo 8. Each of Newton's steps doubles the bits that are right.
    for _ in range(5):
        inverse *= 2 - below * inverse
    bits = operation("bitcast", np.float64(size), to=np.int64)
    return int(operation("estimated", bits, np.int64(above * inverse << twos))) if k <= n else 0


def modular_power(base: int, exponent: int, modulus: int) -> int:
    if exponent < 0 or modulus == 0:
        raise ValueError("in a kernel, pow() needs an exponent >= 0 and a modulus other than 0")
    power, base = 1 % modulus, base % modulus
    while exponent:
        power = power * base % modulus if exponent & 1 else power
        base, exponent = base * base % modulus if exponent > 1 else base, exponent >> 1
    return power


def is_integer(x: Any, /) -> bool:
    return bool(x - np.floor(x) == 0)


def member_of(cls: Any, value: Any) -> Any:
    """`cls(value)`, for an enum. A member that is a number stands for itself."""
    for member in cls:
        if value in (member, getattr(member, "value", member)):
            return member
    raise ValueError("no member of the enum has this value")
