"""What steppers take and give, and the weighted sums that they are made of."""

import math
from typing import Any, NamedTuple

import numpy as np

from treadle.language.derivatives import jvp


class Interval(NamedTuple):
    """A step's times. `start` and `end` lie just inside it where the right side may jump.

    The right side may not be called past `limit`.
    """

    start: Any
    end: Any
    h: Any
    number: Any
    limit: Any

    def at(self, fraction: Any) -> Any:
        t = self.start + fraction * self.h
        return self.end if fraction >= 1 or (t - self.end) * math.copysign(1, self.h) > 0 else t


class Step(NamedTuple):
    """The state and its rate at the end, an estimate of the error, and what dense output needs.

    `damp` turns a defect in the rate into the error that it leaves in the state. It is None where
    the step's own error also bounds that of its dense output.
    """

    y: Any
    rate: Any
    error: Any
    stages: Any
    damp: Any = None
    is_rough: Any = False  # whether the Jacobian was inexact, which the estimate assumes it is not
    work: Any = (0, 0, 0)  # its evaluations of the right side, Jacobians and factorisations
    may_stray: Any = True  # unless it is plain, despite `damp`, that its dense output is accurate

    def revised(self, error: Any, rates: int) -> "Step":
        """With another estimate, which took so many more evaluations."""
        work = self.work[0] + rates, *self.work[1:]
        return Step(self.y, self.rate, error, self.stages, self.damp, self.is_rough, work, False)


class Curve(NamedTuple):
    """Dense output over one step, by the clock of `treadle.ode.legs`."""

    start: Any
    end: Any
    first: Any
    last: Any
    coefficients: Any

    def __call__(self, clock: Any) -> Any:
        x = self.first.dtype.type((clock - self.start) / (self.end - self.start))
        total = self.coefficients[-1]
        for coefficient in self.coefficients[-2::-1]:
            total = coefficient + (2 * x - 1) * total
        return self.last if clock == self.end else self.first + x * total

    def with_slope(self, x: Any) -> Any:
        """The state at a share of the step, and its derivative by that share."""
        total, slope = self.coefficients[-1], 0
        for coefficient in self.coefficients[-2::-1]:
            total, slope = coefficient + (2 * x - 1) * total, 2 * total + (2 * x - 1) * slope
        return self.first + x * total, total + x * slope


def dense_error(system: Any, interval: Interval, step: Step, curve: Curve) -> Any:
    """For each state, the greater of the step's error and an estimate of its dense output's.

    A stiff state is drawn to the solution at each step's end, however wrong the curve between is.
    So the curve's defect is sampled, at two points since either may be where it changes sign.
    """
    worst = np.abs(step.error)
    for n in range(2):
        x = worst.dtype.type(0.72 if n else 0.25)
        y, slope = curve.with_slope(x)
        defect = system.rate(interval.at(x), y) - system.times_mass(slope) * (1 / interval.h)
        # The curve may stray, within the tolerance, to where the right side is NaN.
        error = np.abs(step.damp(defect))
        worst = np.where(error > worst, error, worst)
    return worst


def release_error(
    system: Any, interval: Interval, step: Step, curve: Curve, damp: Any, shortest: Any
) -> Any:
    """The step's error, or for a state that stopped being stiff within it, how far that may lag.

    An earlier Jacobian holds such a state still, and damps its error with it. Newton's
    correction at the end shows that: it is as small as for a stiff state, and leaves the defect.
    A lag of the `shortest` step cannot be helped.
    """
    slope = system.times_mass(curve.with_slope(step.y.dtype.type(1))[1]) * (1 / interval.h)
    defect = system.rate(interval.end, step.y) - slope
    change = damp(defect)
    left = defect + jvp(lambda y: system.rate(interval.end, y), (step.y,), (change,))[1]
    late = step.y.dtype.type(max(abs(interval.h) / 2 - shortest, 0))
    lag, error = np.abs(system.velocity(defect) * late), np.abs(step.error)
    is_free = (np.abs(left) > 0.5 * np.abs(defect)) & (np.abs(change) < 0.02 * lag)
    return np.where(is_free & (lag > error), lag, error)


def factored(weights: Any, stages: Any) -> tuple[Any, Any]:
    """A number and a vector whose product is the weighted sum.

    Taking out the first weight saves a multiplication for each element.
    """
    lead = total = None
    for n, weight in enumerate(weights):
        if weight != 0 and lead is None:
            lead, total = weight, stages[n]
        elif weight != 0:
            total = total + weight / lead * stages[n]
    return lead, total


def weighted(scale: Any, weights: Any, stages: Any) -> Any:
    lead, total = factored(weights, stages)
    return scale * lead * total


def advanced(y: Any, scale: Any, weights: Any, stages: Any) -> Any:
    lead, total = factored(weights, stages)
    return y + scale * lead * total
