"""The derivatives of the math functions, for kernels and formulas, in the kernel language.

A rule takes the result `y` and the operands, and never a tangent.
"""

import math
from collections.abc import Callable
from math import copysign, log, sqrt
from typing import Any

import numpy as np

from treadle.compiler.passes.autodiff.activity import SLOPED
from treadle.language.slopes import sloped
from treadle.language.special.gamma import digamma

ROUNDING = "exact"  # No option fuses or reorders this arithmetic.

_LN2, _LN10 = log(2), log(10)
_GAUSS = 2 / sqrt(math.pi)


def _tanh(y: Any, x: Any) -> Any:
    """`1 - y * y` would lose every digit once `y` rounds to 1."""
    decay = math.exp(-2 * abs(x))
    return 4 * decay / (1 + decay) ** 2


def _over_square(top: Any, a: Any, b: Any) -> Any:
    size = math.hypot(a, b)
    return 0 if math.isinf(size) else top / size / size


def _at_origin(y: Any) -> Any:
    """The slope of a length there. Zero is right for any smooth function of it, but only once."""
    return sloped(type(y)(0), math.nan, y)


def _cosine(y: Any, side: Any, other: Any) -> Any:
    if math.isinf(y):
        return copysign(math.cos(math.atan2(other, abs(side))), side)
    return _at_origin(y) if y == 0 else side / y


def slope_of_length(y: Any, *operands: Any) -> Any:
    slope = 0.5 * (1 / y)  # The code often has this reciprocal already.
    return _at_origin(y) if y == 0 else slope


def _by_base(y: Any, a: Any, b: Any) -> Any:
    lower = a ** (b - 1)
    return 0 if (b == 0) & math.isinf(lower) else b * lower


def _by_exponent(y: Any, a: Any, b: Any) -> Any:
    if y == 0:
        return sloped(type(y)(0), -math.inf if (a == 0) & (b <= 1) else 0.0, a)
    return y * log(a)


def _quotient(y: Any, a: Any, b: Any) -> Any:
    return np.rint((y - a) / b)


# For each IR operation, its derivative by each operand, given the result `y` and the operands.
# At a kink it is that of one side, so that a smooth function made of pieces comes out right.
# "length" is the root of a sum of squares.
PARTIALS: dict[str, tuple[Callable[..., Any], ...]] = {
    "abs": (lambda y, x: copysign(1, x),),
    "copysign": (lambda y, a, b: copysign(1, a) * copysign(1, b),),
    "nextafter": (lambda y, a, b: 1,),
    "sqrt": (lambda y, x: 0.5 * abs(1 / y),),
    "length": (slope_of_length,),
    "cbrt": (lambda y, x: 1 / (3 * y * y),),
    "sin": (lambda y, x: math.cos(x),),
    "cos": (lambda y, x: -math.sin(x),),
    "tan": (lambda y, x: 1 + y * y,),
    "asin": (lambda y, x: 1 / sqrt((1 - x) * (1 + x)),),
    "acos": (lambda y, x: -1 / sqrt((1 - x) * (1 + x)),),
    "atan": (lambda y, x: 1 / (1 + x * x),),
    "sinh": (lambda y, x: math.cosh(x),),
    "cosh": (lambda y, x: math.sinh(x),),
    "tanh": (_tanh,),
    "asinh": (lambda y, x: 1 / math.hypot(1, x),),
    "acosh": (lambda y, x: 1 / (sqrt(x - 1) * sqrt(x + 1)),),
    "atanh": (lambda y, x: 1 / ((1 - x) * (1 + x)),),
    "exp": (lambda y, x: y,),
    "exp2": (lambda y, x: y * _LN2,),
    "expm1": (lambda y, x: math.exp(x),),
    "log": (lambda y, x: 1,),
    "log2": (lambda y, x: 1 / _LN2,),
    "log10": (lambda y, x: 1 / _LN10,),
    "log1p": (lambda y, x: 1,),
    "erf": (lambda y, x: _GAUSS * math.exp(-x * x),),
    "erfc": (lambda y, x: -_GAUSS * math.exp(-x * x),),
    "tgamma": (lambda y, x: y * digamma(x),),
    "lgamma": (lambda y, x: digamma(x),),
    "atan2": (lambda y, a, b: _over_square(b, a, b), lambda y, a, b: _over_square(-a, a, b)),
    "hypot": (lambda y, a, b: _cosine(y, a, b), lambda y, a, b: _cosine(y, b, a)),
    "pow": (_by_base, _by_exponent),
    "fmod": (lambda y, a, b: 1, _quotient),
    "remainder": (lambda y, a, b: 1, _quotient),
}
# What those of `PARTIALS` are still to be divided by.
DIVISORS: dict[str, Callable[..., Any]] = {
    **dict.fromkeys(("log", "log2", "log10"), lambda y, x: abs(x) if x == 0 else x),
    "log1p": lambda y, x: 1 + x,
}

# These have a finite value where their derivative has none.
STEEP = frozenset({"sqrt", "cbrt", "pow", "asin", "acos", "acosh", "atan2", SLOPED})
# These are infinite without overflow: by which operand, and where.
POLES: dict[str, tuple[int, Callable[..., Any]]] = {
    "divide": (1, lambda y, a, b: b == 0),
    "pow": (0, lambda y, a, b: (a == 0) & (b < 0)),
    "tgamma": (0, lambda y, x: (x <= 0) & (x == np.rint(x))),
    **dict.fromkeys(
        ("log", "log2", "log10", "log1p", "atanh", "lgamma"), (0, lambda y, x: math.isinf(y))
    ),
    SLOPED: (1, lambda y, value, slope, x: math.isinf(y)),
}
LOGARITHMIC = POLES.keys() - {"divide", "pow", "tgamma"}
# These grow faster than any power, and the others of the next set level off as fast.
GROWING = frozenset({"exp", "exp2", "expm1", "sinh", "cosh"})
EXPONENTIAL = GROWING | {"tanh", "erf", "erfc"}
# These have no stationary point, so a slope of zero has underflowed.
MONOTONE = frozenset({"exp", "exp2", "expm1", "tanh", "erf", "erfc", "atan"})
# These may have an infinite value or slope at finite operands.
SINGULAR = STEEP | POLES.keys() | GROWING


def _swamped(slope: Any, y: Any, a: Any, b: Any) -> Any:
    """Whether `y / b` underflows, with no division and no subnormal, which are slow."""
    root = 2.0**75 if isinstance(y, np.float32) else 2.0**537  # of 1 over the least subnormal
    return (abs(y) * root * root <= abs(b)) & ((a != 0) | math.isinf(b))


def _levelled(slope: Any, y: Any, a: Any, b: Any) -> Any:
    return (a != 0) & ((y == 0) | ((slope == 0) & (a != 1) & (b != 0)))


# For an operation and an operand: where overflow or underflow has made the slope or the value zero.
# These rules take the slope first.
SATURATED: dict[tuple[str, int], Callable[..., Any]] = {
    **{(name, 0): lambda slope, y, x: slope == 0 for name in MONOTONE},
    **{("mul", n): lambda slope, y, a, b: (y == 0) & (a != 0) & (b != 0) for n in (0, 1)},
    ("atan2", 0): lambda slope, y, a, b: (slope == 0) & (b != 0),
    ("atan2", 1): lambda slope, y, a, b: (slope == 0) & (a != 0),
    **{("pow", n): _levelled for n in (0, 1)},
    ("divide", 0): lambda slope, y, a, b: (y == 0) & ((a != 0) | math.isinf(b)),
    ("divide", 1): _swamped,
    ("tgamma", 0): lambda slope, y, x: y == 0,
}


# And where the other operand makes the result the same whatever this one is.
ABSORBED: dict[tuple[str, int], Callable[..., Any]] = {
    ("mul", 0): lambda y, a, b: b == 0,
    ("mul", 1): lambda y, a, b: a == 0,
    ("fma", 0): lambda y, a, b, c: b == 0,
    ("fma", 1): lambda y, a, b, c: a == 0,
    ("divide", 1): lambda y, a, b: (a == 0) & (b != 0),
    ("pow", 0): lambda y, a, b: b == 0,
    ("pow", 1): lambda y, a, b: (a == 1) | ((a == 0) & (b != 0)),
    ("atan2", 1): lambda y, a, b: (a == 0) & (b != 0),
}
