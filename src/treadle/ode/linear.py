"""LU factorisation with partial pivoting. A singular matrix gives infinities, not an exception."""

from typing import Any, NamedTuple

import numpy as np

from treadle.language.values import unroll


def indices(size: int, *bounds: Any) -> Any:
    """A range along an axis of this size, unrolled if a square matrix of it is in registers."""
    steps = range(*bounds) if bounds else range(size)
    return unroll(steps) if size <= 4 else steps


def is_finite(y: Any) -> Any:
    return np.sum(0 * y) == 0


class Factors(NamedTuple):
    """Both triangles, with reciprocals on the diagonal, and the row that each came from."""

    triangles: Any
    rows: Any

    def __call__(self, right: Any) -> Any:
        a, n = self.triangles, len(right)
        x = np.zeros_like(right)
        for row in indices(n):
            total = right[self.rows[row]]
            for column in indices(n, row):
                total -= a[row, column] * x[column]
            x[row] = total
        for row in indices(n, n - 1, -1, -1):
            total = x[row]
            for column in indices(n, row + 1, n):
                total -= a[row, column] * x[column]
            x[row] = total * a[row, row]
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


def factorised(shift: Any, mass: Any, jacobian: Any) -> Factors:
    """The factors of `shift * mass - jacobian`, where a mass of None is the identity."""
    n = len(jacobian)
    a = -jacobian if mass is None else shift * mass - jacobian
    if mass is None:
        for k in indices(n):
            a[k, k] += shift
    rows = np.arange(n).astype(np.int32)
    for k in indices(n):
        # Swapping as the search goes keeps every index the same for all items.
        for row in indices(n, k + 1, n):
            if abs(a[row, k]) > abs(a[k, k]):
                rows[k], rows[row] = rows[row], rows[k]
                for column in indices(n):
                    a[k, column], a[row, column] = a[row, column], a[k, column]
        a[k, k] = 1 / a[k, k]
        for row in indices(n, k + 1, n):
            factor = a[row, k] * a[k, k]
            a[row, k] = factor
            for column in indices(n, k + 1, n):
                a[row, column] -= factor * a[k, column]
    return Factors(a, rows)
