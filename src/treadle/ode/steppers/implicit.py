"""Diagonally implicit Runge-Kutta steps, with Newton's method for each stage."""

import math
from typing import Any

from treadle.ode.steppers.stages import Interval, Step, advanced, weighted
from treadle.ode.tableaus import Implicit


def step(
    tableau: Implicit, system: Any, interval: Interval, y: Any, rate: Any, control: Any
) -> Step:
    diagonal = tableau.gamma * interval.h
    solve = system.linearised(interval.start, y, 1 / diagonal) if control.adapts else None
    stages: tuple[Any, ...] = (rate,)
    state = y
    for row, c, nearest in zip(tableau.a, tableau.c, tableau.nearest, strict=True):
        known = advanced(y, interval.h, row, stages)
        # A fixed step may be far too long for extrapolation to give a good guess.
        guess = diagonal * stages[nearest] if control.adapts else state - known
        rest = _newton(system, solve, control, interval.at(c), known, guess, 1 / diagonal)
        state = known + rest
        # Calling the right side here would multiply Newton's error by the stiffness.
        stages += (rest * (1 / diagonal),)
    return Step(state, stages[-1], weighted(interval.h, tableau.error, stages), stages)


def _newton(system: Any, solve: Any, control: Any, t: Any, known: Any, x: Any, shift: Any) -> Any:
    """The root of `rate(t, known + x) = shift * x`, or NaN if it is not found.

    An adaptive step keeps its one Jacobian and gives up early, since it can be tried again.
    """
    size = previous = math.inf
    for _ in range(10 if control.adapts else 50):
        state = known + x
        linear = system.linearised(t, state, shift) if solve is None else solve
        change = linear(system.rate(t, state) - shift * x)
        x = x + change
        size = control.unsettled(change, known, state)
        if not 1 < size < previous:
            break
        if control.adapts:
            previous = size
    return x if size <= 1 else x * math.nan


def dense(tableau: Implicit, system: Any, interval: Interval, y: Any, step: Step) -> Any:
    return tuple(weighted(interval.h, row, step.stages) for row in tableau.dense)
