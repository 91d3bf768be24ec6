"""Backward differentiation formulas of orders one to five, with variable coefficients.

The past is a table of divided differences at the last step's end: row `j` is of order `j + 1`, in
units of that step. It is the same table whatever the order, and any length of step may follow.
"""

import math
from typing import Any

import numpy as np

from treadle.language.primitives import will_change
from treadle.ode.control import Adaptive, Plan, exp2, log2
from treadle.ode.linear import elements
from treadle.ode.steppers.newton import CONVERGED, FAILED, GOING, Newton, by_rows
from treadle.ode.steppers.stages import Interval, Step

ORDERS = 5
_ITERATIONS, _NEWTON_GOAL, _SLACK = 4, 0.05, 0.3
# Steps aim at these shares of the tolerance, at a lower order, the same one and a higher one.
_LOWER, _SAME, _HIGHER = math.log2(1 / 9), math.log2(1 / 7.5), math.log2(1 / 12)
# A step keeps its length, and so its factors, unless it could change by more than this.
_SHORTER, _LONGER, _LONGEST = math.log2(0.85), math.log2(1.2), math.log2(10)


class History(Adaptive):
    """Chooses the order too. Both stay as they are for `wait` steps, which keeps them stable."""

    def __init__(self, system: Any, error_power: int) -> None:
        super().__init__(system, error_power)
        real, self.newton = self.real, Newton(system, False)
        self.move = system.start(np.zeros(system.model.size, real))  # along the latest attempt
        self.differences = np.zeros((ORDERS + 1, self.move.size), real)
        # The last step, and how many of its lengths ago each earlier point was.
        self.h, self.ago = real(1), (real(0),) * (ORDERS + 1)
        self.order = self.wait = self.failures = np.int32(1)
        self.power = np.float32(error_power)

    def expect_changes(self) -> None:
        will_change(self, "move", "differences", "h", "ago", "order", "wait", "failures", "power")
        self.newton.expect_changes()

    def needs_first_step(self, memory: Any) -> Any:
        return True

    def restart(self, memory: Any, clock: Any, stop: Any, velocity: Any) -> Any:
        self.begin(memory[0], velocity)
        return super().restart(memory, clock, stop, velocity)

    def begin(self, h: Any, velocity: Any) -> None:
        """All earlier points lie at the start, where they give only its velocity."""
        self.h, self.ago = self.real(h), (self.real(0),) * (ORDERS + 1)
        self.differences[:] = 0
        self.differences[0] = self.h * velocity.ravel()
        self.failures = np.int32(0)
        self.use_order(1)
        self.newton.restart()

    def use_order(self, order: Any) -> None:
        self.order, self.wait = np.int32(order), np.int32(order + 1)
        self.power = np.float32(order + 1)

    def scaled(self, h: Any) -> Any:
        """For a step of `h`: what gives each row its units, and how long ago each point will be."""
        ratio, shrink = h / self.h, abs(self.h / h)
        factors: tuple[Any, ...] = (ratio,)
        for _ in self.ago[1:]:
            factors += (factors[-1] * ratio,)
        return factors, (self.real(1), *[1 + ago * shrink for ago in self.ago])

    def predicted(self, h: Any) -> Any:
        """The move and the slope that the past leads to, the corrector's shift, and its error."""
        factors, ago = self.scaled(h)
        product, shift, constant = self.real(1), self.real(0), self.real(0)
        weights: tuple[Any, ...] = ()
        for j, factor in enumerate(factors[:ORDERS]):
            product *= ago[j]
            if j < self.order:
                shift, constant = shift + 1 / (ago[j] * h), 1 / ago[j + 1]
            weights += ((factor * product if j < self.order else self.real(0), shift),)
        table, shape = self.differences, self.move.shape
        move, slope = np.empty(self.move.size, self.real), np.empty(self.move.size, self.real)
        for n in elements(move.size):
            total = rate = self.real(0)
            for j, (weight, reach) in enumerate(weights):
                term = weight * table[j, n]
                total, rate = total + term, rate + reach * term
            move[n], slope[n] = total, rate
        return move.reshape(shape), slope.reshape(shape), shift, constant

    def damp(self, defect: Any) -> Any:
        """As a `Step`'s. Dense output needs none, since its error is what the estimate measures."""
        return by_rows(self.newton.factors, defect)

    def judge(self, memory: Any, clock: Any, plan: Plan, y: Any, step: Any) -> Any:
        memory, stands, status = super().judge(memory, clock, plan, y, step)
        if not stands:
            memory = self.shortened(memory)
        return memory, stands, status

    def shortened(self, memory: Any) -> Any:
        self.failures = np.int32(self.failures + 1)
        self.use_order(max(self.order - (self.failures > 1), 1))
        return 0.85 * memory[0], memory[1]

    def accept(self, memory: Any, plan: Plan, interval: Interval, step: Step) -> Any:
        self._extend(interval.h)
        self.newton.stepped()
        self.wait, self.failures = np.int32(self.wait - 1), np.int32(0)
        order, gain = self.order, (_SAME - memory[1] / 2) / self.power
        if self.wait <= 0:
            self.wait = np.int32(2)
            for other in range(max(int(order) - 1, 1), min(int(order) + 1, ORDERS) + 1):
                if other != self.order:
                    aim = _LOWER if other < self.order else _HIGHER
                    possible = (aim - self._log_error(other, step.y)) / np.float32(other + 1)
                    if possible > gain:
                        order, gain = np.int32(other), possible
        elif gain > _SHORTER:
            return plan.h, memory[1]
        if _SHORTER < gain < _LONGER:
            return plan.h, memory[1]
        self.use_order(order)
        return plan.h * exp2(np.float32(min(gain, _LONGEST))), memory[1]

    def _extend(self, h: Any) -> None:
        (factors, ago), table, move = self.scaled(h), self.differences, self.move.ravel()
        inverses = [1 / each for each in ago[1:]]
        for n in elements(move.size):
            new = move[n]
            for j, (factor, inverse) in enumerate(zip(factors, inverses, strict=True)):
                table[j, n], new = new, (new - factor * table[j, n]) * inverse
        self.h, self.ago = h, ago[:-1]

    def _log_error(self, order: Any, y: Any) -> Any:
        """What the last step's would have been at this order."""
        product = math.prod([ago if j < order else 1 for j, ago in enumerate(self.ago)])
        error = self.differences[order].reshape(y.shape)
        return log2(np.float32(product * product * self.mean_square(error, y, y))) / 2


def step(tableau: Any, system: Any, interval: Interval, y: Any, rate: Any, control: Any) -> Step:
    guess, slope, shift, constant = control.predicted(interval.h)
    newton, rates, jacobians, factorisations = control.newton, 0, 0, 0
    # What a constraint is left with is never damped, and the differences would magnify it.
    goal = _NEWTON_GOAL if system.model.constraints is None else 0.3 * _NEWTON_GOAL
    goal = max(control.real(goal), control.rounding())
    newton.expect_changes()
    while True:
        rest, change, before = np.zeros_like(y), np.empty_like(y), np.empty_like(y)
        outcome, done = GOING, 0
        newton.expect_changes()
        while True:
            state = y + (guess + rest)
            rate, rates = system.rate(interval.end, state), rates + 1
            residual = rate - system.times_mass(slope + shift * rest)
            if outcome == CONVERGED:
                break
            if not done:
                work = newton.prepare(control, (interval.end, state, rate), shift, _SLACK)
                jacobians, factorisations = jacobians + work[0], factorisations + work[1]
            # With an old shift, this is between what stiff states need and what the others do.
            scale = 2 * newton.shift / (newton.shift + shift)
            change[:] = scale * by_rows(newton.factors, residual)
            rest += change
            before[:] = residual
            size = math.sqrt(control.mean_square(change, y, state)) / goal
            outcome = newton.progress(size, done, _ITERATIONS, abs(scale - 1))
            if outcome == FAILED:
                break
            done += 1
        outcome = newton.verdict(outcome, control, y, change, (before, residual))
        if outcome != GOING:
            break
    if outcome == FAILED:
        newton.expire()  # It was taken at a guess that may be far off.
        constant = control.real(math.nan)
    control.move[:] = guess + rest
    error = constant * rest + 0 * rate  # No step could leave a state whose rate is NaN.
    return Step(state, rate, error, None, None, False, (rates, jacobians, factorisations))


def dense(tableau: Any, system: Any, interval: Interval, y: Any, step: Step, control: Any) -> Any:
    """The polynomial through the new point and the old ones, by Horner's rule."""
    (factors, ago), table, move = (
        control.scaled(interval.h),
        control.differences,
        control.move.ravel(),
    )
    inverses = [1 / ago[j] if j < control.order else control.real(0) for j in range(1, ORDERS)]
    roots = [each - 0.5 for each in (control.real(0), *ago[1 : ORDERS - 1])]
    result = np.empty((ORDERS, move.size), control.real)
    for n in elements(move.size):
        rows: tuple[Any, ...] = (move[n],)
        for j, inverse in enumerate(inverses):
            rows += ((rows[-1] - factors[j] * table[j, n]) * inverse,)
        powers = rows[-1:]
        for row, root in zip(rows[-2::-1], roots[::-1], strict=True):
            raised = [powers[j] / 2 + root * high for j, high in enumerate(powers[1:])]
            powers = (row + root * powers[0], *raised, powers[-1] / 2)
        for j, power in enumerate(powers):
            result[j, n] = power
    return tuple([result[j].reshape(y.shape) for j in range(ORDERS)])
