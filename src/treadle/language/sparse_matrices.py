"""What kernels see in place of SciPy's sparse matrices: operators that multiply dense arrays."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from treadle.language.items import Const

ROUNDING = "written"


def _is_number(value: Any) -> bool:
    return isinstance(value, (int, float, complex, np.number))


class Operator:
    """Sums, products and multiples of sparse matrices are kept as such, and applied in turn."""

    shape: Any
    is_matrix: Const  # whether `*` is the matrix product, as for `csr_matrix` but not `csr_array`
    __array_ufunc__ = None

    def apply(self, x: Any, transposed: bool) -> Any:
        raise NotImplementedError

    def transpose(self) -> "Operator":
        return _Transpose(self)

    @property
    def T(self) -> "Operator":  # noqa: N802
        return self.transpose()

    def __matmul__(self, other: Any) -> Any:
        if isinstance(other, Operator):
            return _Product(self, other)
        if len(self.shape) != 2:
            raise TypeError("a sparse array must have two axes here: use `.toarray()`")
        x = np.asarray(other)
        if len(x) != self.shape[1]:
            raise ValueError(f"a sparse matrix of {self.shape[1]} columns meets {len(x)} rows")
        return self.apply(x, False)

    def __rmatmul__(self, other: Any) -> Any:
        return (self.transpose() @ np.asarray(other).T).T

    def dot(self, other: Any) -> Any:
        return _Multiple(self, other) if _is_number(other) else self @ other

    def __mul__(self, other: Any) -> Any:
        return self.dot(other) if _is_number(other) or self.is_matrix else NotImplemented

    def __rmul__(self, other: Any) -> Any:
        if _is_number(other):
            return _Multiple(self, other)
        return self.__rmatmul__(other) if self.is_matrix else NotImplemented

    def __truediv__(self, number: Any) -> Any:
        return _Multiple(self, 1 / number) if _is_number(number) else NotImplemented

    def __neg__(self) -> "Operator":
        return _Multiple(self, -1)

    def __add__(self, other: Any) -> Any:
        return _Sum(self, other) if isinstance(other, Operator) else NotImplemented

    def __sub__(self, other: Any) -> Any:
        return _Sum(self, -other) if isinstance(other, Operator) else NotImplemented


class Stored(Operator):
    """It has the matrix's own fields, such as `indptr`, for kernels that loop over them."""

    _is_square: Const  # A product then has the size of its vector, which may be compiled in.

    def __init__(self, matrix: Any, is_matrix: bool) -> None:
        for name in ("data", "indices", "indptr", "offsets", "row", "col", "coords"):
            if name in vars(matrix) or (matrix.format == "coo" and hasattr(matrix, name)):
                setattr(self, name, getattr(matrix, name))
        self.format, self.dtype, self.is_matrix = matrix.format, matrix.dtype, is_matrix
        self.shape, self.ndim, self.nnz = (
            tuple(map(int, matrix.shape)),
            matrix.ndim,
            int(matrix.nnz),
        )
        self._is_square = self.shape[0] == self.shape[-1]
        is_read = matrix.format in ("csr", "csc", "coo", "dia")
        self._converted = None if is_read else Stored(matrix.tocsr(), is_matrix)

    def _entries(self: Any) -> Iterator[tuple[Any, Any, Any]]:
        if self.format == "coo":
            for n in range(len(self.data)):
                yield self.row[n], self.col[n], self.data[n]
        elif self.format == "dia":
            rows, width = self.shape[0], min(self.shape[1], self.data.shape[1])
            for n in range(len(self.offsets)):
                offset = int(self.offsets[n])
                for column in range(max(offset, 0), min(rows + offset, width)):
                    yield column - offset, column, self.data[n, column]
        else:
            for line in range(len(self.indptr) - 1):
                for n in range(self.indptr[line], self.indptr[line + 1]):
                    if self.format == "csr":
                        yield line, self.indices[n], self.data[n]
                    else:
                        yield self.indices[n], line, self.data[n]

    def _gathered(self: Any, x: Any, result: Any) -> Any:
        """Each element is one sum, so that threads can share the loop."""
        for line in range(len(result)):
            total = result[line]
            for n in range(self.indptr[line], self.indptr[line + 1]):
                total += self.data[n] * x[self.indices[n]]
            result[line] = total
        return result

    def apply(self, x: Any, transposed: bool) -> Any:
        if self._converted is not None:
            return self._converted.apply(x, transposed)
        rows = len(x) if self._is_square else self.shape[1] if transposed else self.shape[0]
        result = np.zeros((rows, *x.shape[1:]), np.result_type(self.dtype, x.dtype))
        if self.format == ("csc" if transposed else "csr") and x.ndim == 1:
            return self._gathered(x, result)
        for row, column, value in self._entries():
            result[column if transposed else row] += value * x[row if transposed else column]
        return result


class _Transpose(Operator):
    def __init__(self, matrix: Operator) -> None:
        self.matrix, self.shape, self.is_matrix = matrix, matrix.shape[::-1], matrix.is_matrix

    def apply(self, x: Any, transposed: bool) -> Any:
        return self.matrix.apply(x, not transposed)


class _Multiple(Operator):
    def __init__(self, matrix: Operator, factor: Any) -> None:
        self.matrix, self.factor = matrix, factor
        self.shape, self.is_matrix = matrix.shape, matrix.is_matrix

    def apply(self, x: Any, transposed: bool) -> Any:
        return self.factor * self.matrix.apply(x, transposed)


class _Sum(Operator):
    def __init__(self, first: Operator, second: Operator) -> None:
        if first.shape != second.shape:
            raise ValueError("sparse matrices of different shapes cannot be added")
        self.first, self.second = first, second
        self.shape, self.is_matrix = first.shape, first.is_matrix

    def apply(self, x: Any, transposed: bool) -> Any:
        return self.first.apply(x, transposed) + self.second.apply(x, transposed)


class _Product(Operator):
    def __init__(self, first: Operator, second: Operator) -> None:
        if first.shape[1] != second.shape[0]:
            raise ValueError("the shapes of two sparse matrices do not fit a product")
        self.first, self.second = first, second
        self.shape, self.is_matrix = (first.shape[0], second.shape[1]), first.is_matrix

    def apply(self, x: Any, transposed: bool) -> Any:
        if transposed:
            return self.second.apply(self.first.apply(x, True), True)
        return self.first.apply(self.second.apply(x, False), False)


def from_scipy(matrix: Any) -> Any:
    """A format other than CSR, CSC, COO and DIA is converted, at each launch."""
    from scipy import sparse

    return Stored(matrix, isinstance(matrix, sparse.spmatrix))
