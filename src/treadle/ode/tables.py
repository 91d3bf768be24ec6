"""What the solver needs of each kind of table, in the kernel language.

That is the piece between two stops that a coordinate is in, and the samples along one axis, from
which `features.py` finds those stops.
"""

from typing import Any

import numpy as np

from treadle.interp import bases
from treadle.interp.from_scipy import Grid, Pieces
from treadle.interp.knots import Even, Listed
from treadle.interp.tables import Table
from treadle.language.values import unroll

# Bends past these shares of a table's range are corners, in straight pieces and in curved ones.
_CORNER, _CURVED_CORNER = 1e-2, 0.2


def pieces(stops: Any, every_jump: bool, table: Any, coordinates: Any) -> Any:
    """The `tables` of `language/switches.py`. `stops` is None until they have been found."""
    if isinstance(table, tuple):
        point = coordinates
    elif isinstance(table, (Pieces, Table)) and _has_several_points(table, coordinates[0]):
        return ()
    elif isinstance(table, Pieces):
        point = (_wrapped(table, np.float64(coordinates[0])),)
    elif isinstance(table, Table) and not (every_jump and _has_steps(table)):
        point = table._folded(table._point(coordinates[: table._ndim]))
    else:
        return ()
    return tuple(_piece(stops, np.float64(x)) for x in point)


def _has_several_points(table: Any, first: Any) -> Any:
    if not isinstance(first, (list, np.ndarray)):
        return False
    return np.asarray(first).ndim > isinstance(table, Grid)


def _wrapped(table: Pieces, x: Any) -> Any:
    low, high = table._knots.bounds(table._table.shape[1] + 1)
    return low + (x - low) % (high - low) if table._extrapolate == "periodic" else x


def _has_steps(table: Table) -> bool:
    return any([_is_stepped(axis.basis) for axis in table._axes])  # noqa: C419


def _is_stepped(basis: Any) -> bool:
    return isinstance(basis, bases.Step) and basis.rule != "exact"


def _piece(stops: Any, x: Any) -> Any:
    """A stop is a piece too, since a table may jump on either side of it."""
    if stops is None:
        return 0, x, x
    knots = Listed(stops, False)
    cell = knots.search(x, 0, len(stops) - 1)
    below, above = knots.at(cell), knots.at(cell + 1)
    return 2 * cell + int(x != below), x - (below if x - below < above - x else above), x


def samples_of(table: Any, axis: int) -> Any:
    if isinstance(table, tuple):
        return _Samples(*table)
    return _Polynomials(table) if isinstance(table, Pieces) else _Grid(table, axis)


def _entry(array: Any, axis: int, position: Any, column: Any) -> Any:
    """A column stands for the indices along all other axes."""
    index: tuple[Any, ...] = ()
    for n in unroll(range(array.ndim)):
        if n == axis:
            index += (position,)
        else:
            index, column = (*index, column % array.shape[n]), column // array.shape[n]
    entry = array[index]
    if isinstance(entry, np.complexfloating):
        return np.float64(entry.real) + 0.618 * np.float64(entry.imag)
    return np.float64(entry)


class _Samples:
    """The arguments of `np.interp`, or with no knots an array that is subscripted."""

    def __init__(self, knots: Any, values: Any, axis: int) -> None:
        self.knots, self.values, self.axis, self.corner = knots, values, axis, _CORNER
        size = values.shape[axis]
        self.count = size if knots is None else min(size, len(knots))
        self.columns = values.size // max(size, 1)

    def position(self, n: Any) -> Any:
        return np.float64(n if self.knots is None else self.knots[n])

    def value(self, n: Any, column: Any) -> Any:
        return _entry(self.values, self.axis, n, column)

    def jumps(self, n: Any, column: Any) -> Any:
        return self.position(n) == self.position(n - 1)


class _Grid(_Samples):
    """One axis of a table. A spline's coefficients lie near it at their Greville abscissae."""

    def __init__(self, table: Table, axis: int) -> None:
        self.values, self.axis, self.along = table._table, axis, table._axes[axis]
        size, basis = self.values.shape[axis], self.along.basis
        self.spacing = 2 if isinstance(basis, bases.Hermite) else 1
        self.count, self.columns = size // self.spacing, self.values.size // size
        straight = isinstance(basis, (bases.Linear, bases.Step))
        straight = straight or (isinstance(basis, bases.Spline) and basis.degree < 2)
        self.corner = _CORNER if straight else _CURVED_CORNER

    def position(self, n: Any) -> Any:
        knots, basis = self.along.knots, self.along.basis
        if isinstance(basis, bases.Spline):
            first, count = n + min(basis.degree, 1), max(basis.degree, 1)
            return np.float64(sum([knots.at(first + k) for k in range(count)]) / count)
        if isinstance(basis, bases.Step) and basis.rule == "nearest":
            return (self._knot(max(n - 1, 0)) + self._knot(n)) / 2
        return self._knot(n)

    def _knot(self, n: Any) -> Any:
        """Where there are more knots than samples, or fewer, the two have the same middle."""
        knots = self.along.knots
        if isinstance(knots, Listed):
            return np.float64(knots.at(n + (len(knots.points) - self.count) // 2))
        low, high = self.along.bounds(self.values.shape[self.axis])
        unit = 1 / knots.cells_per_unit if isinstance(knots, Even) else 1.0
        return low + np.float64(n + np.rint(((high - low) / unit + 1 - self.count) / 2)) * unit

    def value(self, n: Any, column: Any) -> Any:
        place = self.count - 1 - n if self.along.descending else n
        return _entry(self.values, self.axis, self.spacing * place, column)


class _Polynomials:
    """Each piece is sampled at its start and once inside, and the last at its end too."""

    def __init__(self, table: Pieces) -> None:
        self.values, self.knots, self.terms = table._table, table._knots, table._terms
        self.cells, self.corner = (
            self.values.shape[1],
            _CURVED_CORNER if self.terms > 2 else _CORNER,
        )
        self.count, self.columns = 2 * self.cells + 1, self.values[0].size // self.cells

    def position(self, n: Any) -> Any:
        start = np.float64(self.knots.at(n >> 1))
        return start + 0.4 * (self.knots.at((n + 1) >> 1) - start)

    def _in_cell(self, cell: Any, n: Any, column: Any) -> Any:
        distance, total = self.position(n) - self.knots.at(cell), np.float64(0)
        for term in range(self.terms):
            total = total * distance + _entry(self.values[term], 0, cell, column)
        return total

    def value(self, n: Any, column: Any) -> Any:
        return self._in_cell(min(n >> 1, self.cells - 1), n, column)

    def jumps(self, n: Any, column: Any) -> Any:
        left, right = self._in_cell((n - 1) >> 1, n, column), self.value(n, column)
        size = abs(left) + abs(right) + abs(self.value(n - 1, column))
        return abs(right - left) > 1e-9 * size
