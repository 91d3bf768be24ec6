"""Gaussian elimination with partial pivoting, written in the kernel language.

The pivot rises by swapping rows as the search goes, rather than by indexing with its position.
So every index is the same for all items, and a matrix in registers needs no memory.
These functions are given copies, and change them.
"""

from typing import Any

import numpy as np

from treadle.language.ndarrays.basis import as_inexact, for_each, steps, tabulate
from treadle.language.slopes import sloped
from treadle.language.values import unroll

ROUNDING = "exact"  # No option fuses or reorders this arithmetic.


def _steps(matrix: Any, *bounds: int) -> Any:
    return steps(len(matrix), 4, *bounds)


def _size(x: Any) -> Any:
    is_complex = isinstance(x, (complex, np.complexfloating))
    return abs(x.real) + abs(x.imag) if is_complex else abs(x)


def _eliminate(a: Any, b: Any) -> Any:
    """An upper triangular system with the same solution, and the sign of its row swaps."""
    (n, width), sign = a.shape, 1
    for k in _steps(a, n):
        for row in _steps(a, k + 1, n):
            if _size(a[row, k]) > _size(a[k, k]):
                sign = -sign
                for column in _steps(a, k, width):
                    a[k, column], a[row, column] = a[row, column], a[k, column]
                if b is not None:
                    b[k], b[row] = +b[row], +b[k]
        for row in _steps(a, k + 1, n):
            factor = a[row, k] / (1 if a[k, k] == 0 else a[k, k])
            for column in _steps(a, k + 1, width):
                a[row, column] -= factor * a[k, column]
            if b is not None:
                b[row] -= factor * b[k]
    return a, b, sign


def solve(matrix: Any, right: Any) -> Any:
    a, x, _ = _eliminate(matrix, right)
    for k in _steps(a, len(a) - 1, -1, -1):
        if a[k, k] == 0:
            raise np.linalg.LinAlgError("Singular matrix")
        for column in _steps(a, k + 1, len(a)):
            x[k] -= a[k, column] * x[column]
        x[k] /= a[k, k]
    return x


def inverse(matrix: Any) -> Any:
    identity = np.zeros_like(matrix)
    for k in _steps(matrix, len(matrix)):
        identity[k, k] = 1
    return solve(matrix, identity)


def determinant(matrix: Any) -> Any:
    a, _, product = _eliminate(matrix, None)
    for k in _steps(a, len(a)):
        product = product * a[k, k]
    return product


def _working_copy(*arrays: Any) -> Any:
    """Side by side, and in double precision as in NumPy."""
    dtype = np.result_type(np.float64, *arrays)
    return np.concatenate([np.asarray(each, dtype) for each in arrays], -1)


def _result_like(*arrays: Any) -> Any:
    return np.empty(1, np.result_type(*[as_inexact(each) for each in arrays]))


def solve_each(a: Any, b: Any) -> Any:
    """For host code, which takes the matrices of a stack in parallel."""
    if b.ndim == 1:
        return solve_each(a, b[:, None])[..., 0].copy()
    stack, n = np.broadcast_shapes(a.shape[:-2], b.shape[:-2]), a.shape[-1]
    work = _working_copy(*[np.broadcast_to(each, stack + each.shape[-2:]) for each in (a, b)])

    def run(i: Any) -> None:
        both = _eliminate(work[(*i, ...)], None)[0]
        for k in range(n - 1, -1, -1):
            if both[k, k] == 0:
                raise np.linalg.LinAlgError("Singular matrix")
            for column in range(n, both.shape[1]):
                rest = both[k, column]
                for other in range(k + 1, n):
                    rest -= both[k, other] * both[other, column]
                both[k, column] = rest / both[k, k]

    for_each(stack, run, n * n * work.shape[-1], True)
    return work[..., n:].astype(_result_like(a, b).dtype)


def invert_each(a: Any) -> Any:
    return solve_each(a, np.eye(a.shape[-1], dtype=a.dtype))


def determinant_of_each(a: Any) -> Any:
    work = _working_copy(a)
    return tabulate(a.shape[:-2], lambda i: determinant(work[(*i, ...)]), _result_like(a))


def slogdet_if_normal(a: Any) -> Any:
    """From the determinant, which will do unless it is near the ends of its range."""
    value = determinant(_working_copy(a))
    return (np.sign(value), np.log(abs(value))), 1e-150 < abs(value) < 1e150


def differentiable_determinant(matrix: Any) -> Any:
    """The same value. Elimination's own derivatives are lost at a pivot of zero, or near one."""
    smooth = _smooth_determinant(matrix.copy())
    value = determinant(matrix)
    if isinstance(value, (complex, np.complexfloating)):
        return type(value)(sloped(value.real, 1, smooth.real), sloped(value.imag, 1, smooth.imag))
    return sloped(value, 1, smooth)


def _smooth_determinant(a: Any) -> Any:
    """Complete pivoting leaves what is singular to the last four rows, which need no division.

    If it reaches further up, the first four derivatives are all zero.
    """
    n, product = len(a), 1
    for k in _steps(a, n - 4):
        top, left = k, k
        for row in range(k, n):
            for column in range(k, n):
                if _size(a[row, column]) > _size(a[top, left]):
                    top, left = row, column
        for other in range(k, n):
            a[k, other], a[top, other] = a[top, other], a[k, other]
        for other in range(k, n):
            a[other, k], a[other, left] = a[other, left], a[other, k]
        product = product * (a[k, k] if (top == k) == (left == k) else -a[k, k])
        for row in range(k + 1, n):
            factor = a[row, k] / (1 if a[k, k] == 0 else a[k, k])
            for column in range(k + 1, n):
                a[row, column] -= factor * a[k, column]
    return product * _by_minors(a, tuple(range(max(n - 4, 0), n)))


def _by_minors(a: Any, columns: tuple[int, ...]) -> Any:
    """Laplace's expansion of the last rows, in these columns."""
    row = len(a) - len(columns)
    if len(columns) == 1:
        return a[row, columns[0]]
    total = 0
    for k in unroll(range(len(columns))):
        aval = a[row, columns[k]] * _by_minors(a, columns[:k] + columns[k + 1 :])
        total = total - aval if k % 2 else total + aval
    return total
