"""Chooses the length of each step, and judges it, in the kernel language.

A controller's methods return the memory that the next call takes. Only those of the steppers that
remember earlier steps have fields that change.
"""

import math
from typing import Any, NamedTuple

import numpy as np

from treadle.language.overloads import inline_ptx, overload
from treadle.language.values import vector
from treadle.ode.linear import is_finite
from treadle.ode.model import NOT_FINITE, RUNNING, STEP_UNDERFLOW, Model

# The constants of Hairer and Wanner's DOPRI5, as binary logarithms.
_SAFETY, _SHRINK, _GROW, _LEAST_ERROR = math.log2(0.9), math.log2(0.2), math.log2(10), -26.0
_INTEGRAL, _PROPORTIONAL = 0.85, 0.2


# A step's length needs only a few digits, and exact division and powers would take a large share
# of a small system's time on a GPU.
def _ratios(a: Any, b: Any) -> Any:
    return a / b


def log2(x: Any) -> Any:
    return math.log2(x)


def exp2(x: Any) -> Any:
    return math.exp2(x)


def _reciprocal(b: Any) -> Any:
    if isinstance(b, np.float32):
        return inline_ptx("rcp.approx.ftz.f32 $0, $1;", np.float32, b)
    return inline_ptx("rcp.approx.ftz.f64 $0, $1;", np.float64, b)


@overload(_ratios, target="cuda")
def _rough_ratios(a: Any, b: Any) -> Any:
    flat = b.ravel()
    return a * np.array([_reciprocal(flat[n]) for n in range(b.size)]).reshape(b.shape)


@overload(log2, target="cuda")
def _rough_log2(x: Any) -> Any:
    return inline_ptx("lg2.approx.ftz.f32 $0, $1;", np.float32, x)


@overload(exp2, target="cuda")
def _rough_exp2(x: Any) -> Any:
    return inline_ptx("ex2.approx.ftz.f32 $0, $1;", np.float32, x)


class Plan(NamedTuple):
    """The next step's length, the clock at its end, and whether that is the stop."""

    h: Any
    end: Any
    arrives: Any


class Fixed:
    """Steps of `dt` from each stop, the last one shorter. Times come by multiplying, not adding."""

    adapts = False

    def __init__(self, model: Model) -> None:
        self.real, self.clock, self.dt = model.real, model.clock, model.stepping.dt
        self.may_be_endless = len(model.roots) > 0

    def initial(self) -> Any:
        return self.clock(0), self.clock(0)

    def expect_changes(self) -> None:
        """Say which fields the next loop changes."""

    def restart(self, memory: Any, clock: Any, stop: Any, velocity: Any) -> Any:
        """The memory is where the steps began, and how many there have been."""
        too_short = self.dt < np.finfo(self.clock).eps * max(abs(clock), abs(stop))
        too_short = too_short and not (self.may_be_endless and stop == math.inf)
        return (clock, self.clock(0)), STEP_UNDERFLOW if too_short else RUNNING

    def plan(self, memory: Any, clock: Any, stop: Any) -> Plan:
        origin, count = memory
        # What only rounding leaves over is not worth a step.
        slack = min(4 * np.finfo(self.clock).eps * max(abs(origin), abs(stop)), self.dt / 2)
        remaining = (stop - origin) - count * self.dt
        arrives = remaining <= self.dt + slack
        end = stop if arrives else origin + (count + 1) * self.dt
        return Plan(remaining if arrives else self.dt, end, arrives)

    def judge(self, memory: Any, clock: Any, plan: Plan, y: Any, step: Any) -> Any:
        """The memory, whether the step stands, and the status if it does not."""
        return (memory[0], memory[1] + 1), is_finite(step.y), NOT_FINITE

    def probe(self, y: Any, move: Any, settling: Any) -> Any:
        """How far to look along a step's `move` for secants, and how far where that is zero."""
        largest = np.abs(y).max()
        return move, np.full_like(y, np.finfo(self.real).eps ** 0.5 * (largest or 1))

    def unsettled(self, change: Any, y: Any, other: Any) -> Any:
        """At most 1 if Newton's method, which squares the error, can stop after this change."""
        limits = np.finfo(self.real)
        scale = max(np.abs(y).max(), np.abs(other).max()) * limits.eps**0.7 + limits.tiny
        return np.abs(change).max() / scale


def _tolerance(given: Any, size: int) -> Any:
    return vector(given, size) if isinstance(given, np.ndarray) else given


class Adaptive:
    """A proportional-integral controller. Its memory is the next step and the last log error."""

    adapts = True

    def __init__(self, system: Any, error_power: int) -> None:
        model = system.model
        self.real, self.stepping = model.real, model.stepping
        self.first_power = error_power
        self.power: Any = error_power
        self.clock = model.clock
        self.rtol = _tolerance(model.stepping.rtol, model.size)
        self.atol = _tolerance(model.stepping.atol, model.size)

    def initial(self) -> Any:
        dt = self.stepping.dt
        return self.clock(0) if dt is None else dt, np.float32(0)

    def mean_square(self, error: Any, y: Any, other: Any) -> Any:
        """Of an error, or of a stack of them, in units of the tolerance."""
        first, second = np.abs(y), np.abs(other)
        scale = self.atol + self.rtol * np.where(first > second, first, second)
        ratios = _ratios(error, scale).ravel()
        return np.dot(ratios, ratios) * (1 / error.size)

    def tolerance(self, y: Any) -> Any:
        return self.atol + self.rtol * np.abs(y)

    def least_rtol(self) -> Any:
        return np.min(np.array(self.rtol))

    def rounding(self) -> Any:
        """The share of the tolerance that rounding may take."""
        return 4 * np.finfo(self.real).eps / self.least_rtol()

    def expect_changes(self) -> None:
        """Say which fields the next loop changes."""

    def restart(self, memory: Any, clock: Any, stop: Any, velocity: Any) -> Any:
        return (memory[0], np.float32(0)), RUNNING

    def needs_first_step(self, memory: Any) -> Any:
        return memory[0] == 0

    def _log_size(self, x: Any, y: Any) -> Any:
        return log2(np.float32(self.mean_square(x, y, y))) / 2

    def trial(self, length: Any, y: Any, velocity: Any) -> Any:
        """As in Hairer, Norsett and Wanner, Solving ODEs I, section II.4, but in logarithms."""
        size, speed = self._log_size(y, y), self._log_size(velocity, y)
        usable = -16 < size < math.inf and -16 < speed < math.inf
        return min(self.real(0.01 * exp2(size - speed)) if usable else self.real(1e-6), length)

    def with_first_step(self, trial: Any, y: Any, velocity: Any, curvature: Any) -> Any:
        """The memory, given the curvature over a `trial` step."""
        speed, bend = self._log_size(velocity, y), self._log_size(curvature, y)
        fastest = bend if bend > speed else speed
        h = min(100 * trial, self.real(exp2((math.log2(0.01) - fastest) / self.first_power)))
        return self.clock(h if h > 0 else trial), np.float32(0)

    def shortest(self, clock: Any) -> Any:
        limits = np.finfo(self.real)
        return 2 * np.finfo(self.clock).eps * abs(clock) + limits.tiny / limits.eps

    def plan(self, memory: Any, clock: Any, stop: Any) -> Plan:
        h, shortest = memory[0], self.shortest(clock)
        if self.stepping.max_step is not None:
            h = min(h, self.stepping.max_step)
        end = clock + max(h, shortest)
        arrives = end >= stop
        end = stop if arrives else end
        return Plan(end - clock, end, arrives)

    def judge(self, memory: Any, clock: Any, plan: Plan, y: Any, step: Any) -> Any:
        """The memory, whether the step stands, and the status if it does not."""
        square = np.float32(self.mean_square(step.error, y, step.y))
        stands, error = square <= 1, log2(square)
        history = _PROPORTIONAL * memory[1] if stands else 0
        change = _SAFETY + (history - _INTEGRAL * error) * (0.5 / self.power)
        # A NaN fails the comparison, and so shrinks the step.
        h = plan.h * exp2(np.float32(min(change, _GROW) if change > _SHRINK else _SHRINK))
        if stands:
            # A step that a stop cut short says little about the next.
            h = max(h, memory[0]) if plan.arrives else h
            return (h, max(error, _LEAST_ERROR)), True, RUNNING
        status = RUNNING
        if min(plan.h, memory[0]) <= self.shortest(clock):
            status = STEP_UNDERFLOW if is_finite(step.error) else NOT_FINITE
        # Rounding the clock must not undo the shrinking.
        return (min(h, 0.9 * memory[0]), memory[1]), False, status

    def accept(self, memory: Any, plan: Plan, interval: Any, step: Any) -> Any:
        """The memory once a step that stands has been used."""
        return memory

    def cut_short(self, memory: Any, plan: Plan, used: Any) -> Any:
        """Steps shrink as events crowd together, or dense output's rounding would hide them."""
        return min(memory[0], max(4 * used, plan.h / 4)), memory[1]

    def probe(self, y: Any, move: Any, settling: Any) -> Any:
        """How far to look along a step's `move` for secants, and how far where that is zero.

        The Jacobian has each state come to rest after `settling`. Far past the tolerance, an error
        in that shows in the step's own.
        """
        tolerance = self.tolerance(y)
        reach = np.where(
            4 * settling > tolerance, np.minimum(4 * settling, 1e4 * tolerance), tolerance
        )
        return np.clip(move, -reach, reach), tolerance

    def unsettled(self, change: Any, y: Any, other: Any) -> Any:
        """At most 1 if Newton's method can stop after this change."""
        goal = max(self.real(0.02), self.rounding())
        return self.mean_square(change, y, other) * (1 / goal**2)
