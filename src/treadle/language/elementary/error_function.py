"""`erf` and `erfc`, each as one exponential, so that no lane takes a path of its own."""

import math
from typing import Any

from treadle.language.elementary.exponential import exp_of_sum, scale_and_excess
from treadle.language.elementary.formats import fma, format_of, polynomial

ROUNDING = "exact"  # No option fuses or reorders this arithmetic.


def erf(x: Any) -> Any:
    """`-expm1(log(erfc(x)))`: the logarithm is smooth, and matters less as it grows."""
    form = format_of(x)
    size = min(abs(x), form.ERF_LIMIT)
    scale, excess = scale_and_excess(fma(size, polynomial(size, form.ERF), -size), form)
    return math.copysign(fma(scale, excess, scale - 1), x)


def erfc(x: Any) -> Any:
    """`exp(-x**2) (1 + excess) / (1 + 2 x)`, in which `excess` stays between 0 and 0.3."""
    form = format_of(x)
    size = min(abs(x), form.ERFC_LIMIT)
    v = size / (size + 3)
    excess = v * polynomial(v - 0.375, form.ERFC)
    power, divisor = -size * size, fma(size, 2.0, 1.0)
    # The exponential also makes up for the rounding of the square and of the divisor.
    lost = fma(-size, size, -power) - fma(size, 2.0, 1 - divisor) / divisor
    gaussian = exp_of_sum(power, lost, form)
    result = fma(gaussian, excess, gaussian) / divisor
    return 2 - result if x < 0 else result
