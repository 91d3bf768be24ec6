"""What kernels see in place of the matrices of `scipy.sparse`: something to multiply arrays by."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from treadle.language.items import Const

ROUNDING = "written"


class Operator:
    """Multiples, sums and products are never formed. They are applied factor by factor."""

    shape: Any
    is_matrix: Any  # whether `*` is the matrix product, as for SciPy's older classes

    def applied(self, x: Any, is_transposed: bool) -> Any:
        raise NotImplementedError

    def __matmul__(self, other: Any) -> Any:
        if isinstance(other, Operator):
            return _Product(self, other, (self.shape[0], other.shape[1]), self.is_matrix)
        return self.applied(other, False)

    def __rmatmul__(self, other: Any) -> Any:
        return self.applied(other.T, True).T

    def dot(self, other: Any) -> Any:
        return self @ other

    def __mul__(self, other: Any) -> Any:
        if isinstance(other, (int, float, complex, np.number)):
            return _Multiple(self, other, False, self.shape, self.is_matrix)
        if not self.is_matrix:
            raise TypeError("a sparse array can only be multiplied by a number here, or with `@`")
        return self @ other

    def __rmul__(self, other: Any) -> Any:
        is_number = isinstance(other, (int, float, complex, np.number))
        return other @ self if self.is_matrix and not is_number else self * other

    def __truediv__(self, number: Any) -> Any:
        return self * (1 / number)

    def __neg__(self) -> Any:
        return self * -1

    def __add__(self, other: Any) -> Any:
        if not isinstance(other, Operator):
            raise TypeError("only a sparse matrix can be added to a sparse matrix here")
        return _Sum(self, other, self.shape, self.is_matrix)

    def __sub__(self, other: Any) -> Any:
        return self + -other

    @property
    def T(self) -> Any:  # noqa: N802
        return _Multiple(self, 1, True, self.shape[::-1], self.is_matrix)


@dataclass(eq=False)
class CompressedRows(Operator):
    data: Any
    indices: Any
    indptr: Any
    shape: Any
    is_matrix: Const

    def applied(self, x: Any, is_transposed: bool) -> Any:
        rows, columns = len(self.indptr) - 1, self.shape[1]
        if len(x) != (rows if is_transposed else columns):
            raise ValueError(
                f"a sparse matrix of {rows} by {columns} does not fit {len(x)} numbers"
            )
        dtype = np.result_type(self.data.dtype, x.dtype)
        result = np.zeros((columns if is_transposed else rows, *x.shape[1:]), dtype)
        for row in range(rows):
            entries = range(self.indptr[row], self.indptr[row + 1])
            if is_transposed:
                for n in entries:
                    result[self.indices[n]] += self.data[n] * x[row]
            elif x.ndim > 1:
                for n in entries:
                    result[row] += self.data[n] * x[self.indices[n]]
            else:
                total = result[row]
                for n in entries:
                    total += self.data[n] * x[self.indices[n]]
                result[row] = total
        return result


@dataclass(eq=False)
class _Multiple(Operator):
    operator: Any
    factor: Any
    transposes: Any
    shape: Any
    is_matrix: Any

    def applied(self, x: Any, is_transposed: bool) -> Any:
        return self.factor * self.operator.applied(x, is_transposed != self.transposes)


@dataclass(eq=False)
class _Sum(Operator):
    first: Any
    second: Any
    shape: Any
    is_matrix: Any

    def applied(self, x: Any, is_transposed: bool) -> Any:
        return self.first.applied(x, is_transposed) + self.second.applied(x, is_transposed)


@dataclass(eq=False)
class _Product(_Sum):
    def applied(self, x: Any, is_transposed: bool) -> Any:
        if is_transposed:
            return self.second.applied(self.first.applied(x, True), True)
        return self.first.applied(self.second.applied(x, False), False)


def from_scipy(matrix: Any) -> CompressedRows:
    """Any other format than CSR is converted at each launch."""
    if matrix.ndim != 2:
        raise TypeError("a sparse array must have two axes: make this one dense with `.toarray()`")
    rows = matrix.tocsr()
    is_matrix = any(cls.__name__ == "spmatrix" for cls in type(matrix).__mro__)
    return CompressedRows(
        rows.data, rows.indices, rows.indptr, tuple(map(int, rows.shape)), is_matrix
    )
