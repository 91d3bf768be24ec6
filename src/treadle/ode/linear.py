"""Dense Jacobians, and their LU factorisation with partial pivoting, in the kernel language.

A singular matrix gives infinities, not an exception.
"""

from typing import Any, NamedTuple

import numpy as np

from treadle.language.derivatives import jacobian
from treadle.language.items import Const, prange
from treadle.language.values import unroll, vector
from treadle.ode.model import Model

# Rows longer than this have their sums taken in any order.
_LONG = 32
# Longer ones than this are never in lanes side by side, and take several columns' updates at once.
_BLOCKED, _PANEL = 100, 6


def indices(size: int, *bounds: Any) -> Any:
    """A range along an axis of this size, unrolled if a square matrix of it is in registers."""
    steps = range(*bounds) if bounds else range(size)
    return unroll(steps) if size <= 4 else steps


def _independent(size: int, first: Any) -> Any:
    """The same from `first`, for iterations that a group of threads may divide."""
    return unroll(range(first, size)) if size <= 4 else prange(first, size)


def elements(size: int) -> Any:
    """A range along a vector, unrolled if that is in registers."""
    return unroll(range(size)) if size <= 16 else range(size)


def is_finite(y: Any) -> Any:
    return np.sum(0 * y) == 0


class Diagonal(NamedTuple):
    """A large system's mass matrix, or a matrix of its constraints, that is zero elsewhere."""

    entries: Any
    size: Const

    def numbers(self) -> Any:
        return vector(self.entries, self.size)

    def __matmul__(self, x: Any) -> Any:
        return self.numbers() * x if x.ndim == 1 else self.numbers()[:, None] * x

    def __rmatmul__(self, x: Any) -> Any:
        return x * self.numbers()


class Factors(NamedTuple):
    """Both triangles, with reciprocals on the diagonal, and the row that each came from."""

    triangles: Any
    rows: Any

    def update(self, shift: Any, mass: Any, jacobian: Any) -> None:
        """As `factorised`, in place."""
        self.triangles[:] = -jacobian if mass is None else shift * mass - jacobian
        self.rows[:] = np.arange(len(jacobian))
        _eliminate(self.triangles, self.rows, shift if mass is None else None)

    def __call__(self, right: Any) -> Any:
        a, n = self.triangles, len(right)
        x = np.zeros_like(right)
        for row in indices(n):
            total = right[self.rows[row]]
            x[row] = _less(total, a, x, row, 0, row)
        for row in indices(n, n - 1, -1, -1):
            x[row] = _less(x[row], a, x, row, row + 1, n) * a[row, row]
        return x

    def transposed(self, right: Any) -> Any:
        """Solve with the transposed matrix."""
        a, n = self.triangles, len(right)
        x, result = np.zeros_like(right), np.zeros_like(right)
        for column in indices(n):
            total = right[column]
            for row in indices(n, column):
                total -= a[row, column] * x[row]
            x[column] = total * a[column, column]
        for column in indices(n, n - 1, -1, -1):
            total = x[column]
            for row in indices(n, column + 1, n):
                total -= a[row, column] * x[row]
            x[column] = result[self.rows[column]] = total
        return result


def _less(total: Any, a: Any, x: Any, row: Any, first: Any, last: Any) -> Any:
    if len(x) > _LONG:
        return total - np.sum([a[row, column] * x[column] for column in range(first, last)])
    for column in indices(len(x), first, last):
        total -= a[row, column] * x[column]
    return total


def factorised(shift: Any, mass: Any, jacobian: Any) -> Factors:
    """The factors of `shift * mass - jacobian`, where a mass of None is the identity."""
    a = -jacobian if mass is None else shift * mass - jacobian
    rows = np.arange(len(a)).astype(np.int32)
    _eliminate(a, rows, shift if mass is None else None)
    return Factors(a, rows)


def magnitude(x: Any) -> Any:
    """As `abs`, and cheap for a complex number."""
    return abs(x.real) + abs(x.imag) if np.iscomplexobj(x) else abs(x)


def _eliminate(a: Any, rows: Any, shift: Any) -> None:
    n = len(a)
    if shift is not None:
        for k in indices(n):
            a[k, k] += shift
    if n <= _BLOCKED:
        for k in indices(n):
            _pivot(a, rows, k, n)
        return
    for first in range(0, n, _PANEL):
        last = min(first + _PANEL, n)
        for k in range(first, last):
            _pivot(a, rows, k, last)
        for row in range(first + 1, n if last < n else 0):
            # A row of the panel takes multiples of only those above it.
            factors = [a[row, first + k] * (first + k < row) for k in range(_PANEL)]
            if np.any(np.array(factors) != 0):
                for column in prange(last, n):
                    total = a[row, column]
                    for k, factor in enumerate(factors):
                        total -= factor * a[first + k, column]
                    a[row, column] = total


def _pivot(a: Any, rows: Any, k: Any, end: Any) -> None:
    """One step of the elimination, which updates the columns up to `end`."""
    n = len(a)
    # Swapping as the search goes keeps every index the same for all items.
    for row in indices(n, k + 1, n):
        if magnitude(a[row, k]) > magnitude(a[k, k]):
            rows[k], rows[row] = rows[row], rows[k]
            for column in _independent(n, 0):
                a[k, column], a[row, column] = a[row, column], a[k, column]
    a[k, k] = 1 / a[k, k]
    if n > _BLOCKED:
        for row in prange(k + 1, n):
            factor = a[row, k] = a[row, k] * a[k, k]
            for column in range(k + 1, end):
                a[row, column] -= factor * a[k, column]
        return
    for row in indices(n, k + 1, n):
        factor = a[row, k] = a[row, k] * a[k, k]
        for column in _independent(n, k + 1):
            a[row, column] -= factor * a[k, column]


class Dense:
    """Makes Jacobians and works with them. Each column has a colour of its own."""

    def __init__(self, model: Model) -> None:
        self.model, self.colours, self.shape = model, model.size, (model.size, model.size)

    def mass(self, which: int = 0) -> Any:
        """The mass matrix or its pseudo-inverse, or None for the identity."""
        return None if self.model.mass is None else self._whole(self.model.mass[which])

    def _whole(self, matrix: Any) -> Any:
        is_diagonal = isinstance(matrix, Diagonal)
        return np.diag(matrix.numbers()) if is_diagonal else vector(matrix, self.shape)

    def blank(self) -> Any:
        return np.empty(self.shape, self.model.real)

    def members(self, colour: Any) -> Any:
        """Which columns have this colour."""
        return np.arange(self.model.size) == colour

    def jacobian(self, rates: Any, y: Any) -> Any:
        return jacobian(rates, y)

    def revise(self, matrix: Any, colour: Any, revised: Any) -> None:
        """Sets each entry of this colour to `revised(row, column, entry)`."""
        for row in range(len(matrix)):
            matrix[row, colour] = revised(row, colour, matrix[row, colour])

    def diagonal(self, matrix: Any) -> Any:
        return np.diag(matrix)

    def product(self, matrix: Any, x: Any) -> Any:
        return matrix @ x

    def factors(self, dtype: Any) -> Factors:
        """Room for some, to `update`."""
        return Factors(np.empty(self.shape, dtype), np.empty(self.model.size, np.int32))

    def factorised(self, shift: Any, matrix: Any) -> Factors:
        return factorised(shift, self.mass(), matrix)

    def constrained(self, kept: Any, combined: Any, matrix: Any) -> Factors:
        """The factors of `kept - combined @ matrix`."""
        kept = self._whole(kept) if isinstance(kept, Diagonal) else kept
        return factorised(1, kept, combined @ matrix)
