"""What differs between float32 and float64, and the steps that every family shares."""

import functools
from typing import Any

import numpy as np

from treadle.language.elementary.coefficients import Float32Coefficients, Float64Coefficients
from treadle.language.primitives import operation

ROUNDING = "exact"  # No option fuses or reorders this arithmetic.

fma = functools.partial(operation, "fma")
bitcast = functools.partial(operation, "bitcast")


class Float32(Float32Coefficients):
    real = np.float32
    bits = np.uint32
    WIDTH = 32
    FRACTION = 23
    BIAS = 127
    # Adding this rounds a number to an integer, and leaves that integer in the lowest bits.
    ROUNDER = 1.5 * 2.0**23
    SMALLEST_NORMAL = 2.0**-126
    ROOT_HALF_BITS = 0x3F3504F3
    EXP_LIMIT = 105.0  # Beyond this, exp is 0 or infinity.
    EXP2_LIMIT = 152.0
    ERF_LIMIT = 4.0  # Beyond this, erf is 1.
    ERFC_LIMIT = 10.125  # Beyond this, erfc is 0.
    HUGE_ANGLE = 2.0**17  # From here on, three parts of pi / 2 are too few.


class Float64(Float64Coefficients):
    real = np.float64
    bits = np.uint64
    WIDTH = 64
    FRACTION = 52
    BIAS = 1023
    ROUNDER = 1.5 * 2.0**52
    SMALLEST_NORMAL = 2.0**-1022
    ROOT_HALF_BITS = 0x3FE6A09E667F3BCD
    EXP_LIMIT = 750.0
    EXP2_LIMIT = 1080.0
    ERF_LIMIT = 6.0
    ERFC_LIMIT = 27.3125
    HUGE_ANGLE = 2.0**45


def format_of(x: Any) -> Any:
    return Float32 if isinstance(x, np.float32) else Float64


def polynomial(x: Any, coefficients: tuple[float, ...]) -> Any:
    """Horner's rule, from the highest power."""
    total = coefficients[0]
    for coefficient in coefficients[1:]:
        total = fma(total, x, coefficient)
    return total


def odd_polynomial(x: Any, square: Any, coefficients: tuple[float, ...]) -> Any:
    """`x + x**3 P(x**2)`."""
    return fma(x * square, polynomial(square, coefficients), x)
