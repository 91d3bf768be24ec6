"""`pow` for a GPU, whose library misses exact results such as `3.0 ** n` for n = 1."""

from typing import Any

import numpy as np

from treadle.language.elementary.constant_power import product
from treadle.language.elementary.formats import fma
from treadle.language.primitives import operation

ROUNDING = "exact"  # No option fuses or reorders this arithmetic.

_EXPONENT_LIMIT = 64


def pow(x: Any, y: Any) -> Any:
    if np.rint(y) == y and 0 < abs(y) <= _EXPONENT_LIMIT:
        high, low = _wide_power(x, int(abs(y)))
        # Towards the ends of the type's range the low part would be lost.
        if 2.0**-100 < abs(high) < 2.0**100:
            if y > 0:
                return high + low
            inverse = 1 / high
            return fma(fma(-inverse, low, fma(-inverse, high, 1)), inverse, inverse)
    return operation("pow", x, y)


def _wide_power(x: Any, n: int) -> tuple[Any, Any]:
    """`x ** n` by squaring, as a sum with twice the type's precision."""
    zero = x - x
    power, square = (zero + 1, zero), (x, zero)
    while n:
        power = product(power, square) if n & 1 else power
        square, n = product(square, square), n >> 1
    return power
