"""Shows the ODE solvers which elements of a Jacobian may be other than zero."""

from typing import Any

from treadle.language.intrinsic import intrinsic

# How many inputs one call can tell apart.
MASK_BITS = 31


@intrinsic
def dependences(function: Any, x: Any, marks: Any, others: Any) -> Any:
    """For each element of `function(x, *others)`, the union of the marks that it may depend on.

    `marks` has a uint32 of `MASK_BITS` for each element of the vector `x`. The answer holds for all
    values of `x` and of the numbers `others`. Both vectors must be too long for registers, and the
    kernel must share its loops. Nothing is raised, printed or stored.
    """
