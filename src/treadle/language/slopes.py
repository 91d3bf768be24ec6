"""Functions through which Treadle's own routines tell `tr.jvp` what their code does not show."""

from collections.abc import Callable
from typing import Any

import numpy as np


def constant(value: Any) -> Any:
    """`value`, with no derivative."""
    return value


# For a routine of one result, what gives its derivative by each argument. None is no derivative.
SLOPES: dict[object, Callable[..., Any]] = {constant: lambda value: (None,)}


def sloped(value: Any, slope: Any, x: Any) -> Any:
    """`value`, whose derivative is `slope` times that of `x`. All three are real floats."""
    return value


def is_pulled_back() -> bool:
    """Whether the code around is differentiated just once, and that in reverse mode."""
    return False


def length(squares: Any) -> Any:
    """The root of a sum of squares, whose derivative at the origin is that of `hypot`."""
    return np.sqrt(squares)
