"""Explicit Runge-Kutta steps."""

import math
from typing import Any

import numpy as np

from treadle.ode.steppers.stages import Interval, Step, advanced, weighted
from treadle.ode.tableaus import Explicit

# With more numbers than this in its stages, a loop over them compiles much sooner.
_WRITTEN_OUT = 400
# An error of this share of the tolerance stays within it, however dense output magnifies it.
_NEGLIGIBLE = 1e-5


def step(
    tableau: Explicit, system: Any, interval: Interval, y: Any, rate: Any, control: Any
) -> Step:
    count = len(tableau.a)
    stages: Any = (rate,)
    if y.size * count > _WRITTEN_OUT or count > system.copies:
        stages = np.empty((len(tableau.c) + 1, *y.shape), y.dtype)
        stages[0] = rate
        state = _in_a_loop(tableau, system, interval, y, stages, range(count))
    else:
        for row, c in zip(tableau.a, tableau.c, strict=False):
            state = advanced(y, interval.h, row, stages)
            stages += (system.rate(interval.at(c), state),)
    last, work = stages[count], (count, 0, 0)
    if tableau.error is None or not control.adapts:
        return Step(state, last, None, stages, None, False, work)
    error = weighted(interval.h, tableau.error, stages)
    if tableau.coarse is not None:
        rough = weighted(interval.h, tableau.coarse, stages)
        fine, coarse = control.mean_square(error, y, state), control.mean_square(rough, y, state)
        error = error * (math.sqrt(fine / (fine + 0.01 * coarse)) if 0 < fine < math.inf else 1)
    if len(tableau.error) <= count:
        error = error + 0 * last  # No step could leave a state whose rate is NaN.
    if not len(tableau.extra):
        return Step(state, last, error, stages, None, False, work)
    # Near the limit of stability, the stages that only dense output has magnify its error.
    may_stray = not control.mean_square(error, y, state) < _NEGLIGIBLE**2
    return Step(state, last, error, stages, lambda x: interval.h / 5 * x, False, work, may_stray)


def _in_a_loop(
    tableau: Explicit, system: Any, interval: Interval, y: Any, stages: Any, rows: Any
) -> Any:
    """Fills in the stages of these rows, and gives the last one's state."""
    real, state = y.dtype.type, y
    for n in rows:
        total = np.zeros_like(y)
        for k in range(n + 1):
            weight = real(tableau.square[n * len(stages) + k])
            if weight:
                total += weight * stages[k]
        state = y + interval.h * total
        stages[n + 1] = system.rate(interval.at(real(tableau.c[n])), state)
    return state


def dense(tableau: Explicit, system: Any, interval: Interval, y: Any, step: Step) -> Any:
    stages = step.stages
    if isinstance(stages, tuple):
        for row, c in zip(tableau.extra, tableau.c[len(tableau.a) :], strict=True):
            stages += (system.rate(interval.at(c), advanced(y, interval.h, row, stages)),)
    elif len(tableau.extra):
        _in_a_loop(tableau, system, interval, y, stages, range(len(tableau.a), len(tableau.c)))
    return tuple(weighted(interval.h, row, stages) for row in tableau.dense)
