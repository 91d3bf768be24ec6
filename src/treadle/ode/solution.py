"""What a solve returns."""

import enum
from dataclasses import dataclass
from typing import Any, NamedTuple

from treadle.ode import model
from treadle.ode.model import Occurrences


class Status(enum.IntEnum):
    """How a trajectory ended. The first two are successes."""

    DONE = model.DONE
    EVENT = model.EVENT
    TOO_MANY_STEPS = model.TOO_MANY_STEPS
    STEP_UNDERFLOW = model.STEP_UNDERFLOW
    NOT_FINITE = model.NOT_FINITE


class FailureWarning(RuntimeWarning):
    """Some trajectories of a solve failed."""


class Statistics(NamedTuple):
    """Of each element of `y` over all trajectories, leaving out NaN. They are NumPy arrays."""

    count: Any
    mean: Any
    variance: Any
    min: Any
    max: Any


@dataclass(frozen=True, eq=False)
class Solution:
    """Arrays with a row for each trajectory. What was not asked for, or not kept, is None."""

    y: Any = None
    t: Any = None
    status: Any = None
    success: Any = None
    steps: Any = None
    rejected: Any = None
    dy_dp: Any = None
    dy_dy0: Any = None
    events: tuple[Occurrences, ...] = ()
    statistics: Statistics | None = None
    failures: int = 0
