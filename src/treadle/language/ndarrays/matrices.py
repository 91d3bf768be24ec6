"""Least squares, ranks, norms and powers of matrices."""

import math
from typing import Any, NamedTuple

import numpy as np

from treadle.language.ndarrays.basis import follows_numpy, refuse, steps
from treadle.language.ndarrays.factorisations import adjoint, orthogonalise, svdvals, working_copy
from treadle.language.ndarrays.shapes import map_rows

ROUNDING = "exact"  # No option fuses or reorders this arithmetic.


class SlogdetResult(NamedTuple):
    sign: Any
    logabsdet: Any


def _least_squares(a: Any, b: Any, cutoff: Any) -> Any:
    """The solution for each column of `b`, the rank, and the singular values.

    A step of refinement gives right derivatives even where singular values are equal, and the
    singular vectors have none.
    """
    is_wide = a.shape[0] < a.shape[1]
    work = adjoint(a) if is_wide else a.copy()
    v, values = orthogonalise(work)
    kept, lengths = values > cutoff * values[0], np.linalg.norm(work, axis=0)
    inverse = np.where(kept, 1 / values, 0)[:, None]
    u = work * np.where(kept, 1 / lengths, 0)
    if is_wide:
        parts = inverse * (adjoint(v) @ b)
        x = adjoint(a) @ (v @ (inverse * parts))
        x = x + adjoint(a) @ (v @ (inverse * (inverse * (adjoint(v) @ (b - a @ x)))))
        x = x + u @ (inverse * (adjoint(v) @ (b - a @ x)))
    else:
        x = v @ (inverse * (adjoint(u) @ b))
        x = x + v @ (inverse * (inverse * (adjoint(v) @ (adjoint(a) @ (b - a @ x)))))
    return x, np.count_nonzero(kept), values


def _tolerance(a: Any) -> Any:
    return np.finfo(a.dtype).eps * max(a.shape)


def lstsq(a: Any, b: Any, rcond: Any = None) -> Any:
    right = np.asarray(b)
    columns, matrix = working_copy(right if right.ndim > 1 else right[:, None]), working_copy(a)
    if len(columns) != len(matrix):
        raise np.linalg.LinAlgError("Incompatible dimensions")
    matrix = matrix * columns.real.dtype.type(1)
    cutoff = (
        _tolerance(matrix) if rcond is None else np.finfo(matrix.dtype).eps if rcond < 0 else rcond
    )
    x, rank, values = _least_squares(matrix, columns, cutoff)
    errors = columns - matrix @ x
    residuals = np.sum((errors * np.conj(errors)).real, axis=0)
    residuals = residuals[np.full(len(residuals), (rank == matrix.shape[1]) & (rank < len(matrix)))]
    return x if right.ndim > 1 else x[:, 0], residuals, rank, values


def pinv(a: Any, rcond: Any = 1e-15) -> Any:
    matrix = working_copy(a)
    return _least_squares(matrix, np.eye(len(matrix), dtype=matrix.dtype), rcond)[0]


def polyfit(x: Any, y: Any, deg: int) -> Any:
    powers = np.asarray(x, np.float64)[:, None] ** np.arange(deg, -1, -1)
    scales = np.linalg.norm(powers, axis=0)
    found = lstsq(powers / scales, y, len(powers) * np.finfo(np.float64).eps)[0]
    return found / (scales if found.ndim == 1 else scales[:, None])


def matrix_rank(A: Any, tol: Any = None) -> Any:  # noqa: N803
    matrix = working_copy(np.atleast_2d(A))
    values = svdvals(matrix)
    return np.count_nonzero(values > (values[0] * _tolerance(matrix) if tol is None else tol))


def matrix_norm(x: Any, /, *, ord: Any = "fro") -> Any:
    matrix = working_copy(x)
    if isinstance(ord, str):
        if ord not in ("fro", "nuc"):
            refuse(f"a matrix has no norm of the order {ord}")
        return np.linalg.norm(matrix) if ord == "fro" else svdvals(matrix).sum()
    if abs(ord) not in (1, 2, math.inf):
        refuse("the order of a matrix's norm is 1, 2 or infinity, of either sign, or a name")
    sizes = svdvals(matrix) if abs(ord) == 2 else np.abs(matrix).sum(0 if abs(ord) == 1 else 1)
    return sizes.max() if ord > 0 else sizes.min()


def cond(x: Any, p: Any = None) -> Any:
    if p is not None and p not in (2, -2):
        if np.linalg.det(x) == 0:
            return math.inf
        return matrix_norm(x, ord=p) * matrix_norm(np.linalg.inv(x), ord=p)
    values = svdvals(x)
    return values[-1] / values[0] if p == -2 else values[0] / values[-1]


def slogdet(a: Any) -> Any:
    """From a QR factorisation, whose Q has a determinant that cannot overflow."""
    q, r = np.linalg.qr(working_copy(a, True))
    diagonal = np.diag(r).real
    sign = np.sign(np.linalg.det(q)) * np.prod(np.sign(diagonal))
    return SlogdetResult(sign, np.sum(np.log(np.abs(diagonal))))


def matrix_power(a: Any, n: int) -> Any:
    base = np.array(a)
    if np.ndim(base) != 2:
        refuse("in a kernel, `np.linalg.matrix_power` takes one matrix")
    if base.shape[0] != base.shape[1]:
        raise np.linalg.LinAlgError("Last 2 dimensions of the array must be square")
    base, count = np.linalg.inv(base) if n < 0 else base, abs(n)
    power = np.eye(len(base), dtype=base.dtype)
    for bit in steps(count, 64, count.bit_length() - 1, -1, -1):
        is_first = bit == count.bit_length() - 1
        power = (
            base.copy() if is_first else power @ power @ base if count >> bit & 1 else power @ power
        )
    return power


def multi_dot(arrays: Any) -> Any:
    product, *rest = arrays
    for factor in rest:
        product = np.dot(product, factor)
    return product


def vecdot(x1: Any, x2: Any, /, *, axis: Any = -1) -> Any:
    terms = np.moveaxis(x1, axis, -1).conj() * np.moveaxis(x2, axis, -1)
    return np.sum(terms, -1, terms.dtype if follows_numpy() else None)


def matvec(x1: Any, x2: Any, /) -> Any:
    return np.einsum("...ij,...j->...i", x1, x2)


def vecmat(x1: Any, x2: Any, /) -> Any:
    return np.einsum("...i,...ij->...j", np.asarray(x1).conj(), x2)


def cross(a: Any, b: Any) -> Any:
    """Of each vector along the last axis."""
    x, y = np.asarray(a), np.asarray(b)
    if x.shape[-1] != 3 or y.shape[-1] != 3:
        raise ValueError("np.cross needs 3 elements")
    pairs = ((1, 2), (2, 0), (0, 1))
    return np.stack([x[..., m] * y[..., n] - x[..., n] * y[..., m] for m, n in pairs], -1)


def vector_norm(x: Any, /, *, axis: Any = None, ord: Any = 2) -> Any:
    return np.linalg.norm(np.ravel(x) if axis is None else x, ord, axis)


def for_each_matrix(function: Any, a: Any, *others: Any) -> Any:
    """`solve`, `inv` or `det` of a stack of matrices."""
    if others and np.ndim(others[0]) < a.ndim:
        return map_rows(lambda matrix: function(matrix, *others), a)
    if others and np.shape(others[0])[:-2] != a.shape[:-2]:
        raise ValueError("np.linalg.solve needs a right side for each matrix")
    return map_rows(function, a, *others)


def solve(a: Any, b: Any, *, assume_a: Any = None, check_finite: bool = True) -> Any:
    """SciPy's."""
    if assume_a is not None and assume_a not in ("gen", "general", "pos", "sym", "her"):
        refuse("in a kernel, `solve` reads the whole matrix, and so cannot assume that")
    return np.linalg.solve(a, b)


def solve_triangular(
    a: Any,
    b: Any,
    trans: Any = 0,
    lower: bool = False,
    unit_diagonal: bool = False,
    *,
    check_finite: bool = True,
) -> Any:
    matrix = working_copy(a, True)
    if trans not in (0, "N"):
        matrix, lower = matrix.T.copy() if trans in (1, "T") else adjoint(matrix), not lower
    if unit_diagonal:
        np.fill_diagonal(matrix, 1)
    x, n = np.asarray(b) * np.ones_like(matrix, shape=1), len(matrix)
    if len(x) != n or np.any(np.diag(matrix) == 0):
        raise np.linalg.LinAlgError("the matrix is singular, or does not fit the right side")
    for step in steps(n, 4, n):
        k = step if lower else n - 1 - step
        for earlier in steps(n, 4, step):
            j = earlier if lower else n - 1 - earlier
            x[k] -= matrix[k, j] * x[j]
        x[k] /= matrix[k, k]
    return x


def cholesky(a: Any, lower: bool = False, *, check_finite: bool = True) -> Any:
    """SciPy's, which gives the upper factor by default."""
    return np.linalg.cholesky(a) if lower else adjoint(np.linalg.cholesky(adjoint(np.asarray(a))))


def cho_factor(a: Any, lower: bool = False, *, check_finite: bool = True) -> Any:
    return cholesky(a, lower), lower


def cho_solve(c_and_lower: Any, b: Any, *, check_finite: bool = True) -> Any:
    factor = np.array(c_and_lower[0]) if c_and_lower[1] else adjoint(np.array(c_and_lower[0]))
    return solve_triangular(adjoint(factor), solve_triangular(factor, b, lower=True))


def expm(A: Any) -> Any:  # noqa: N803
    """Scaling and squaring, of a Taylor series that leaves out the identity until the end."""
    matrix = working_copy(A, True)
    squarings = max(math.frexp(float(np.abs(matrix).sum(0).max()))[1] + 1, 0)
    matrix = matrix * math.ldexp(1.0, -squarings)
    excess = np.zeros_like(matrix)
    for k in range(15, 0, -1):
        excess = (matrix + matrix @ excess) / k
    while squarings and np.abs(excess).max() < 0.5:
        excess, squarings = excess @ excess + 2 * excess, squarings - 1
    power = excess + np.eye(len(matrix), dtype=matrix.dtype)
    for _ in range(squarings):
        power = power @ power
    return power
