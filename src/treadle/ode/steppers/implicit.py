"""Diagonally implicit Runge-Kutta steps, with Newton's method for each stage."""

import math
from typing import Any

import numpy as np

from treadle.ode.steppers.stages import Interval, Step, advanced, weighted
from treadle.ode.tableaus import Implicit


def step(
    tableau: Implicit, system: Any, interval: Interval, y: Any, rate: Any, control: Any
) -> Step:
    diagonal = tableau.gamma * interval.h
    solve, is_rough = None, False
    if control.adapts:
        solve, is_rough = system.linearised(interval.start, y, rate, 1 / diagonal, control)
    stages: tuple[Any, ...] = (rate,)
    state, rates = y, 0
    for row, c, nearest in zip(tableau.a, tableau.c, tableau.nearest, strict=True):
        known = advanced(y, interval.h, row, stages)
        # A fixed step may be far too long for extrapolation to give a good guess.
        guess = diagonal * stages[nearest] if control.adapts else state - known
        rest, count = _newton(system, solve, control, interval, c, known, guess, 1 / diagonal)
        state, rates = known + rest, rates + count
        # Calling the right side here would multiply Newton's error by the stiffness.
        stages += (rest * (1 / diagonal),)
    error, jacobians = weighted(interval.h, tableau.error, stages), 1 if control.adapts else rates
    return Step(state, stages[-1], error, stages, solve, is_rough, (rates, jacobians, jacobians))


def _rate(system: Any, interval: Interval, c: float, y: Any) -> Any:
    """At a node. One past the limit gets the quartic in time through five points of the step."""
    if c <= 1:
        return system.rate(interval.at(c), y)
    t = interval.start + c * interval.h
    allowed = (t - interval.limit) * math.copysign(1, interval.h) <= 0
    rate = total = system.rate(t if allowed else interval.end, y)
    weights = [math.prod([(4 * c - k) / (n - k) for k in range(5) if k != n]) for n in range(4)]
    for n in range(0 if allowed else 4):
        other = system.rate(interval.at(y.dtype.type(n) / 4), y)
        total = total + np.array(weights, y.dtype)[n] * (other - rate)
    return total


def _newton(
    system: Any,
    solve: Any,
    control: Any,
    interval: Interval,
    c: float,
    known: Any,
    x: Any,
    shift: Any,
) -> Any:
    """The root of `rate(t, known + x) = shift * x`, or NaN, and the iterations that it took.

    An adaptive step keeps its one Jacobian and gives up early, since it can be tried again.
    """
    size = previous = math.inf
    count = 0
    for _ in range(10 if control.adapts else 50):
        state, count = known + x, count + 1
        rate, linear = _rate(system, interval, c, state), solve
        if solve is None:
            linear, _ = system.linearised(interval.at(c), state, rate, shift, control)
        change = linear(rate - shift * x)
        x = x + change
        size = control.unsettled(change, known, state)
        if not 1 < size < previous:
            break
        if control.adapts:
            previous = size
    return x if size <= 1 else x * math.nan, count


def dense(tableau: Implicit, system: Any, interval: Interval, y: Any, step: Step) -> Any:
    return tuple(weighted(interval.h, row, step.stages) for row in tableau.dense)
