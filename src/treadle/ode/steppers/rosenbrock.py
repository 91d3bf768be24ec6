"""Rosenbrock steps: one Jacobian, one factorisation, and a linear solve for each stage."""

from typing import Any

import numpy as np

from treadle.language.derivatives import jacobian
from treadle.ode.linear import is_finite
from treadle.ode.steppers.stages import Interval, Step, advanced, weighted
from treadle.ode.tableaus import Rosenbrock

# With more numbers than this, a loop over the stages is as fast, and compiles much sooner.
_WRITTEN_OUT = 8


def step(
    tableau: Rosenbrock, system: Any, interval: Interval, y: Any, rate: Any, control: Any
) -> Step:
    h = interval.h
    solve, is_rough = system.linearised(
        interval.start, y, rate, 1 / h * (1 / tableau.gamma), control
    )
    slope = jacobian(lambda t: system.rate(t, y), interval.start)
    drift = h * slope
    if not is_finite(slope):
        drift = np.where(np.isfinite(slope), drift, system.rate(interval.end, y) - rate)
    take = _stages_in_a_loop if y.size > _WRITTEN_OUT else _stages
    stages = take(tableau, system, interval, (y, rate, drift), solve)
    state = advanced(y, 1, tableau.b, stages)
    last = system.rate(interval.end, state)
    # No step could leave a state whose rate is NaN.
    error = weighted(1, tableau.error, stages) + 0 * last
    return Step(state, last, error, stages, solve, is_rough, (len(tableau.c), 1, 1))


def _stages(tableau: Rosenbrock, system: Any, interval: Interval, start: Any, solve: Any) -> Any:
    y, rate, drift = start
    stages: tuple[Any, ...] = (solve(rate + tableau.d[0] * drift),)
    rows = zip(tableau.a[1:], tableau.coupling[1:], tableau.c[1:], tableau.d[1:], strict=True)
    for row, coupling, c, d in rows:
        right = system.rate(interval.at(c), advanced(y, 1, row, stages))
        right = right + system.times_mass(weighted(1 / interval.h, coupling, stages))
        stages += (solve(right if d == 0 else right + d * drift),)
    return stages


def _stages_in_a_loop(
    tableau: Rosenbrock, system: Any, interval: Interval, start: Any, solve: Any
) -> Any:
    (y, rate, drift), count = start, len(tableau.c)
    a, coupling = _square(tableau.a, y.dtype), _square(tableau.coupling, y.dtype)
    c, d = np.array(tableau.c, y.dtype), np.array(tableau.d, y.dtype)
    stages = np.zeros((count, *y.shape), y.dtype)
    for n in range(count):
        right = rate.copy()
        if n:
            move, earlier = a[n, 0] * stages[0], coupling[n, 0] * stages[0]
            for k in range(1, n):
                move += a[n, k] * stages[k]
                earlier += coupling[n, k] * stages[k]
            right = system.rate(interval.at(c[n]), y + move)
            right = right + system.times_mass(earlier * (1 / interval.h))
        stages[n] = solve(right + d[n] * drift)
    return stages


def _square(rows: Any, real: Any) -> Any:
    return np.array([(*row, *(0.0,) * (len(rows) - len(row))) for row in rows], real)


def dense(tableau: Rosenbrock, system: Any, interval: Interval, y: Any, step: Step) -> Any:
    return tuple(weighted(1, row, step.stages) for row in tableau.dense)
