"""Radau IIA of order five, as in Hairer and Wanner, Solving ODEs II, section IV.8.

The unknowns are the moves to its three nodes. In the eigenvectors of its matrix, Newton's method
needs one real system of equations and one complex one.
"""

import math
from typing import Any

import numpy as np

from treadle.language.primitives import will_change
from treadle.ode.control import Adaptive, Plan
from treadle.ode.linear import is_finite
from treadle.ode.steppers.newton import CONVERGED, FAILED, GOING, Newton, by_rows
from treadle.ode.steppers.stages import Interval, Step, weighted
from treadle.ode.tableaus import Collocation

_ITERATIONS, _FIXED_ITERATIONS, _SLACK = 7, 50, 0.01
# A step keeps its length, and so its factors, unless it could change by more than this.
_SHORTER, _LONGER = 0.95, 1.25
# A Jacobian with which the iteration converges more slowly than this is renewed.
_SLOW = 0.01
# Changes that stop shrinking below this share of the tolerance are only rounding errors.
_NOISE = 0.01


class Collocator(Adaptive):
    """Remembers the last step, whose polynomial gives the next one's first guess."""

    def __init__(self, system: Any, error_power: int) -> None:
        super().__init__(system, error_power)
        state = system.start(np.zeros(system.model.size, self.real))
        self.newton, self.h = Newton(system, True), self.real(math.inf)
        self.moves, self.is_slow = np.zeros((3, *state.shape), self.real), False

    def expect_changes(self) -> None:
        will_change(self, "h", "moves", "is_slow")
        self.newton.expect_changes()

    def restart(self, memory: Any, clock: Any, stop: Any, velocity: Any) -> Any:
        self.h = self.real(math.inf)
        self.newton.restart()
        return super().restart(memory, clock, stop, velocity)

    def judge(self, memory: Any, clock: Any, plan: Plan, y: Any, step: Any) -> Any:
        (h, error), stands, status = super().judge(memory, clock, plan, y, step)
        if not (stands or is_finite(step.error)):  # Newton's method seldom needs it much shorter.
            h = 2 * h
        return (h, error), stands, status

    def accept(self, memory: Any, plan: Plan, interval: Interval, step: Step) -> Any:
        self.h = interval.h
        self.moves[:] = step.stages
        self.newton.stepped()
        if self.is_slow:
            self.newton.expire()
        holds = _SHORTER * plan.h < memory[0] < _LONGER * plan.h and not self.newton.is_expired()
        return plan.h if holds else memory[0], memory[1]

    def guess(self, tableau: Collocation, h: Any) -> Any:
        moves = np.empty_like(self.moves)
        for n in range(3):
            x = 1 + tableau.c[n] * (h / self.h)
            u = 2 * x - 1
            a, b, c = [x * (p + u * (q + u * r)) for p, q, r in zip(*tableau.dense, strict=True)]
            moves[n] = a * self.moves[0] + b * self.moves[1] + (c - 1) * self.moves[2]
        return moves


def _residuals(tableau: Collocation, system: Any, interval: Interval, y: Any, moves: Any) -> Any:
    residuals = np.empty_like(moves)
    for n in range(3):
        residuals[n] = _residual(tableau, system, interval, y, moves, n)[0]
    return residuals


def _residual(
    tableau: Collocation, system: Any, interval: Interval, y: Any, moves: Any, n: Any
) -> Any:
    """At a node, with the rate there."""
    rate = system.rate(interval.at(y.dtype.type(tableau.c[n])), y + moves[n])
    a, b, c = [y.dtype.type(weight) / interval.h for weight in tableau.slopes[n]]
    return rate - system.times_mass(a * moves[0] + b * moves[1] + c * moves[2]), rate


def _correct(tableau: Collocation, newton: Newton, residuals: Any, moves: Any) -> Any:
    """Takes one of Newton's steps, and gives its changes."""
    real, pair = (
        a * residuals[0] + b * residuals[1] + c * residuals[2] for a, b, c in tableau.into
    )
    real, pair = by_rows(newton.factors, real), by_rows(newton.pair, pair)
    changes = np.empty_like(moves)
    for n, (a, b) in enumerate(tableau.back):
        changes[n] = a * real + (b.real * pair.real - b.imag * pair.imag)
    moves += changes
    return changes


def step(
    tableau: Collocation, system: Any, interval: Interval, y: Any, rate: Any, control: Any
) -> Step:
    if not control.adapts:
        return _fixed_step(tableau, system, interval, y, rate, control)
    newton, h, rates, jacobians, factorisations = control.newton, interval.h, 0, 0, 0
    shift, pair = tableau.shifts[0] / h, tableau.shifts[1] * (1 / h)
    # The estimate is of order three, so the true error is far below the tolerance.
    goal = max(min(math.sqrt(control.least_rtol()), 0.03), control.rounding())
    newton.expect_changes()
    while True:
        work = newton.prepare(control, (interval.start, y, rate), shift, _SLACK, pair)
        jacobians, factorisations = jacobians + work[0], factorisations + work[1]
        moves, done = control.guess(tableau, h), 0
        will_change(newton, "contraction", "size")
        while True:
            residuals, rates = _residuals(tableau, system, interval, y, moves), rates + 3
            changes = _correct(tableau, newton, residuals, moves)
            size = math.sqrt(control.mean_square(changes, y, y + moves[2])) / goal
            outcome = newton.progress(size, done, _ITERATIONS)
            if outcome == FAILED and size * goal < _NOISE:
                outcome = CONVERGED
            if outcome != GOING:
                break
            done += 1
        (after, last), rates = _residual(tableau, system, interval, y, moves, 2), rates + 1
        outcome = newton.verdict(outcome, control, y, changes[2], (residuals[2], after))
        if outcome != GOING:
            break
    control.is_slow = done > 1 and newton.contraction > _SLOW

    def solve(right: Any) -> Any:
        return by_rows(newton.factors, right)

    defect = rate - system.times_mass(weighted(1 / h, tableau.first_slope, moves))
    # No step could leave a state whose rate is NaN.
    error = solve(defect) * (math.nan if outcome == FAILED else 1.0) + 0 * last
    work = rates, jacobians, factorisations
    # Where no state is stiff, the estimate is as large as the error of dense output.
    is_damped = system.model.mass is not None or (2 * np.abs(error * shift) < np.abs(defect)).any()
    return Step(y + moves[2], last, error, moves, solve, newton.is_rough, work, is_damped)


def _fixed_step(
    tableau: Collocation, system: Any, interval: Interval, y: Any, rate: Any, control: Any
) -> Step:
    """It cannot be tried again, so each iteration has a new Jacobian."""
    newton, moves = Newton(system, True), np.zeros((3, *y.shape), y.dtype)
    shift, pair = tableau.shifts[0] / interval.h, tableau.shifts[1] * (1 / interval.h)
    outcome, done = GOING, 0
    while outcome == GOING and done < _FIXED_ITERATIONS:
        residuals = _residuals(tableau, system, interval, y, moves)
        t, middle = interval.at(tableau.c[1]), y + moves[1]
        newton.expire()
        newton.prepare(control, (t, middle, system.rate(t, middle)), shift, _SLACK, pair)
        size = control.unsettled(_correct(tableau, newton, residuals, moves), y, moves)
        outcome, done = GOING if size > 1 else CONVERGED if size <= 1 else FAILED, done + 1
    state = (y + moves[2]) * (1.0 if outcome == CONVERGED else math.nan)
    work = 4 * done + 1, done, 2 * done
    return Step(state, system.rate(interval.end, state), None, moves, None, False, work)


def dense(tableau: Collocation, system: Any, interval: Interval, y: Any, step: Step) -> Any:
    return tuple(weighted(1, row, step.stages) for row in tableau.dense)
