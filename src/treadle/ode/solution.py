"""What a solve returns."""

import enum
from dataclasses import dataclass
from typing import Any, NamedTuple

from treadle.ode import model
from treadle.ode.model import Occurrences


class Status(enum.IntEnum):
    """How a trajectory ended. The first two are successes."""

    DONE = model.DONE
    """It reached the end."""
    EVENT = model.EVENT
    """A terminal event stopped it."""
    TOO_MANY_STEPS = model.TOO_MANY_STEPS
    """It used up `max_steps`."""
    STEP_UNDERFLOW = model.STEP_UNDERFLOW
    """It needed a step too short for the precision."""
    NOT_FINITE = model.NOT_FINITE
    """It met NaN or infinity, or Newton's method failed on a step or on the constraints."""


class FailureWarning(RuntimeWarning):
    """Some trajectories of a solve failed."""


class Statistics(NamedTuple):
    """Of each element of `y` over all trajectories, leaving out NaN. They are NumPy arrays."""

    count: Any
    """How many trajectories gave a number."""
    mean: Any
    """Their mean."""
    variance: Any
    """Their variance, which divides by `count`."""
    min: Any
    """The least of them."""
    max: Any
    """The greatest of them."""


@dataclass(frozen=True, eq=False)
class Solution:
    """Arrays with a row for each trajectory. What was not asked for, or not kept, is None."""

    y: Any = None
    """The last states `(n, d)`, the saves `(n, len(t_eval), d)`, or what `output` gave."""
    t: Any = None
    """The time at which each ended."""
    status: Any = None
    """How each ended, as the numbers of `Status`."""
    success: Any = None
    """Whether each reached the end or a terminal event."""
    steps: Any = None
    """The accepted steps of each."""
    rejected: Any = None
    """The rejected steps of each."""
    dy_dp: Any = None
    """The derivatives of `y` by the parameters, on a last axis or under the names of `p`."""
    dy_dy0: Any = None
    """The derivatives of `y` by the start values, which add a last axis."""
    events: tuple[Occurrences, ...] = ()
    """An entry for each event that is not an `At`."""
    statistics: Statistics | None = None
    """What `statistics=True` gathered."""
    failures: int = 0
    """How many trajectories failed."""
    y_last: Any = None
    """The last finite state of each, at `t`, even if it failed."""
    dy_dy0_imag: Any = None
    """For complex states, the derivatives of `y` by the imaginary parts of the start values."""
