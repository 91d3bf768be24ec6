"""The kinds of interpolation along one axis, each as weights for a few entries of a table.

`stencil` gives the entries' indices, which are always in bounds, and their weights.
"""

import math
from typing import Any, NamedTuple, TypeAlias

from treadle.language.items import Const
from treadle.language.slopes import sloped
from treadle.language.values import unroll

Stencil: TypeAlias = tuple[tuple[int, ...], tuple[Any, ...]]


def _run(start: int, weights: tuple[Any, ...]) -> Stencil:
    """Neighbours, spelt as one index plus constants so that a CPU fetches them together."""
    return tuple(start + offset for offset in range(len(weights))), weights


def _one(x: Any) -> Any:
    """1 in the precision of a coordinate."""
    return type(x * 1.0)(1)


class Single(NamedTuple):
    """An axis with one sample."""

    def stencil(self, knots: Any, x: Any, size: int) -> Stencil:
        return (0,), (_one(x),)


class Step(NamedTuple):
    """One sample, chosen by `rule`: "nearest", "previous", "next" or "exact".

    With a `tie`, "lower" or "upper", the midpoint of a cell is found as SciPy's `interp1d` does.
    """

    rule: str
    tie: str = ""

    def stencil(self, knots: Any, x: Any, size: int) -> Stencil:
        cell, fraction = knots.cell(x, size)
        if self.tie:
            middle = knots.at(cell) / 2 + knots.at(cell + 1) / 2
            onward = x > middle if self.tie == "lower" else x >= middle
        elif self.rule == "nearest":
            onward = fraction > 0.5
        elif self.rule == "previous":
            onward = x >= knots.at(cell + 1)
        else:
            onward = x > knots.at(cell)
        position = cell + int(onward)
        if self.rule == "exact" and x != knots.at(position):
            raise ValueError(f'{x} is not one of the knots of an axis whose kind is "exact"')
        return (position,), (_one(x),)


class Linear(NamedTuple):
    def stencil(self, knots: Any, x: Any, size: int) -> Stencil:
        cell, t = knots.cell(x, size)
        return (cell, cell + 1), (1 - t, t)


class EvenSpline(NamedTuple):
    """Quadratic or cubic B-splines centred on even knots, and on one more beyond each end."""

    degree: Const

    def stencil(self, knots: Any, x: Any, size: int) -> Stencil:
        cell, t = knots.cell(x, size - 2)
        if self.degree == 2:
            onward = int(t > 0.5)
            d = t - onward
            left, right = 0.5 - d, 0.5 + d
            return _run(cell + onward, (0.5 * left * left, 0.75 - d * d, 0.5 * right * right))
        s = 1 - t
        t2, s2 = t * t, s * s
        middle = (2 / 3 + t2 * (0.5 * t - 1), 2 / 3 + s2 * (0.5 * s - 1))
        return _run(cell, (s2 * s * (1 / 6), *middle, t2 * t * (1 / 6)))


class Spline(NamedTuple):
    """B-splines of any degree, by de Boor's recurrence. `knots` lists their whole knot vector."""

    degree: Const

    def stencil(self, knots: Any, x: Any, size: int, nu: Any = 0) -> Stencil:
        """The weights for the derivative of order `nu`."""
        degree = self.degree
        cell = knots.search(x, degree, size - degree)
        near = [knots.at(cell + 1 + offset) for offset in range(2 * degree)]
        weights: tuple[Any, ...] = (_one(x) if nu <= degree else 0 * _one(x),)
        for order in unroll(range(1, degree + 1)):
            raised: tuple[Any, ...] = ()
            carried = 0.0
            for j in unroll(range(order)):
                left, right = near[degree + j - order], near[degree + j]
                if order + nu > degree:
                    onward = weights[j] * (order / (right - left))
                    kept = -onward
                else:
                    # Splitting by difference keeps the sum at 1 where float32 rounds the knots.
                    onward = weights[j] * ((x - left) / (right - left))
                    kept = weights[j] - onward
                raised, carried = (*raised, carried + kept), onward
            weights = (*raised, carried)
        return _run(cell, weights)


class Hermite(NamedTuple):
    """Cubics between samples that alternate, in the table, with their slopes."""

    def stencil(self, knots: Any, x: Any, size: int) -> Stencil:
        cell, t = knots.cell(x, size // 2)
        s, width = 1 - t, knots.at(cell + 1) - knots.at(cell)
        bend = width * t * s
        return _run(2 * cell, (s * s * (1 + 2 * t), bend * s, t * t * (1 + 2 * s), -bend * t))


class Tangent(Hermite):
    """The line of one sample and its slope."""

    def stencil(self, knots: Any, x: Any, size: int) -> Stencil:
        return (0, 1), (_one(x), x - knots.at(0))


class Lanczos(NamedTuple):
    """Three lobes a side, scaled to sum to 1. `boundary` says what lies past the ends."""

    boundary: str

    def stencil(self, knots: Any, x: Any, size: int) -> Stencil:
        cell, t = knots.cell(x, size)
        # All six weights follow from one angle: sin(3a) is the sine of pi t.
        sin, cos = math.sin(math.pi / 3 * t), math.cos(math.pi / 3 * t)
        wave = _zero_at_one(t, sin * (3 - 4 * sin * sin) * (3 / math.pi**2))
        half, root = 0.5 * sin, math.sqrt(0.75) * cos
        weights = (
            wave * (root - half) / (t + 2) ** 2,
            -wave * (root + half) / (t + 1) ** 2,
            _central_lobe(t),
            _central_lobe(1 - t),
            wave * (-half - root) / (t - 2) ** 2,
            wave * sin / (t - 3) ** 2,
        )
        scale = 1 / sum(weights)
        indices = tuple(self._folded(cell + offset, size - 1) for offset in range(-2, 4))
        return indices, tuple(weight * scale for weight in weights)

    def _folded(self, position: int, last: int) -> int:
        for _ in unroll(range(2)):  # The shortest axis has to be crossed twice.
            if self.boundary == "periodic":
                position += last * (int(position < 0) - int(position > last))
            elif self.boundary == "reflect":
                position = last - abs(last - abs(position))
        return max(min(position, last), 0)


# sin(pi d / 3) / (pi d / 3), in powers of d * d from the highest.
_SINC = tuple((-((math.pi / 3) ** 2)) ** n / math.factorial(2 * n + 1) for n in range(9, -1, -1))


def _central_lobe(distance: Any) -> Any:
    """By a series, since the quotient's derivatives lose all their digits near a knot."""
    square, sinc = distance * distance, 0.0
    for coefficient in _SINC:
        sinc = sinc * square + coefficient
    return _zero_at_one(distance, sinc * sinc * (1 - 4 * math.pi**2 / 27 * square * sinc * sinc))


def _zero_at_one(distance: Any, weight: Any) -> Any:
    """Rounding would let a knot see its neighbours."""
    return sloped(type(weight)(0) if distance == 1 else weight, 1, weight)


def for_kind(kind: str, boundary: str, is_listed: bool) -> Any:
    """The basis of an axis that has two samples or more."""
    if kind in ("quadratic", "cubic"):
        return (Spline if is_listed else EvenSpline)(2 if kind == "quadratic" else 3)
    if kind in ("pchip", "akima", "hermite"):
        return Hermite()
    return Linear() if kind == "linear" else Lanczos(boundary) if kind == "lanczos" else Step(kind)
