"""What steppers take and give, and the weighted sums that they are made of."""

from typing import Any, NamedTuple


class Interval(NamedTuple):
    """A step's times. `start` and `end` lie just inside it where the right side may jump."""

    start: Any
    end: Any
    h: Any
    number: Any

    def at(self, fraction: float) -> Any:
        return self.end if fraction == 1 else self.start + fraction * self.h


class Step(NamedTuple):
    """The state and its rate at the end, an estimate of the error, and what dense output needs."""

    y: Any
    rate: Any
    error: Any
    stages: Any


class Curve(NamedTuple):
    """Dense output over one step, by the clock of `treadle.ode.trajectory`."""

    start: Any
    end: Any
    first: Any
    last: Any
    coefficients: Any

    def __call__(self, clock: Any) -> Any:
        x = (clock - self.start) / (self.end - self.start)
        total = self.coefficients[-1]
        for coefficient in self.coefficients[-2::-1]:
            total = coefficient + (2 * x - 1) * total
        return self.last if clock == self.end else self.first + x * total


def factored(weights: Any, stages: Any) -> tuple[Any, Any]:
    """A number and a vector whose product is the weighted sum.

    Taking out the first weight saves a multiplication for each element.
    """
    terms = [(weight, stages[n]) for n, weight in enumerate(weights) if weight != 0]
    lead, total = terms[0]
    for weight, stage in terms[1:]:
        total = total + weight / lead * stage
    return lead, total


def weighted(scale: Any, weights: Any, stages: Any) -> Any:
    lead, total = factored(weights, stages)
    return scale * lead * total


def advanced(y: Any, scale: Any, weights: Any, stages: Any) -> Any:
    lead, total = factored(weights, stages)
    return y + scale * lead * total
