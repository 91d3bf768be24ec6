"""Hands plain matrix products to NumPy's BLAS, or to cuBLAS where it is installed."""

import ctypes
import functools
import itertools
import threading
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from treadle.errors import DeviceError
from treadle.notation import contraction, stages, tree
from treadle.notation.stages import Layouts
from treadle.notation.tree import Access, Index, Reduce
from treadle.runtime import rehearsal

_LETTERS = {"float32": "S", "float64": "D", "complex64": "C", "complex128": "Z"}
_THINNEST = 8
_lock = threading.Lock()


class Matrices(NamedTuple):
    """An array seen as a stack of matrices. Strides are in elements."""

    name: str
    shape: tuple[int, ...]
    strides: tuple[int, ...]

    @property
    def is_row_major(self) -> bool:
        return self.strides[2] == 1 and self.strides[1] >= self.shape[2]

    @property
    def transposed(self) -> "Matrices":
        (count, rows, columns), (between, down, across) = self.shape, self.strides
        return Matrices(self.name, (count, columns, rows), (between, across, down))

    def view(self, array: Any) -> Any:
        strides = [stride * array.itemsize for stride in self.strides]
        return np.lib.stride_tricks.as_strided(array, self.shape, strides)


class Product(NamedTuple):
    """`result = left @ right`, with a row-major result."""

    result: Matrices
    left: Matrices
    right: Matrices

    def run(self, *arrays: Any) -> bool:
        """Returns False, having done nothing, if there is no library to do it."""
        if not isinstance(arrays[0], np.ndarray):
            return _on_gpu(self, arrays)
        if rehearsal.active and rehearsal.planned_for.get() == "cuda":
            return False  # The bundle's user may have no cuBLAS.
        result, left, right = map(Matrices.view, self, arrays)
        with np.errstate(all="ignore"):
            np.matmul(left, right, out=result)
        return True


def as_product(target: Access, reducer: Reduce, layouts: Layouts) -> Product | None:
    """The product that computes `target = reducer`, if it is one and the strides suit."""
    parts = contraction.factors(reducer.body) if reducer.operation == "sum" else []
    operands = [part for part in (target, *parts) if isinstance(part, Access)]
    if len(parts) != 2 or len(operands) != 3 or layouts[target.name].dtype.name not in _LETTERS:
        return None
    for access in operands:
        layout = layouts[access.name]
        plain = all(isinstance(subscript, Index) for subscript in access.operands)
        whole = all(
            stride >= 0 and stride % layout.dtype.itemsize == 0 for stride in layout.strides
        )
        if not (plain and whole and access.kind is reducer.kind):
            return None
    # Each index must be in the result and an operand, in both operands, or in all three.
    roles: dict[tuple[bool, ...], list[Index]] = {}
    for index in dict.fromkeys((*tree.free_in(operands), *reducer.indices)):
        roles.setdefault(tuple(index in access.free for access in operands), []).append(index)
    batch, rows, columns, inner = (
        stages.by_stride(roles.pop(role, []), operands, layouts)
        for role in ((True,) * 3, (True, True, False), (True, False, True), (False, True, True))
    )
    if roles or min(map(tree.points, (rows, columns, inner))) < _THINNEST:
        return None
    groups = ((batch, rows, columns), (batch, rows, inner), (batch, inner, columns))
    found = [_matrices(a, axes, layouts) for a, axes in zip(operands, groups, strict=True)]
    result, left, right = found
    if result is None or left is None or right is None:
        return None
    if result.is_row_major:
        return Product(result, left, right)
    return Product(result.transposed, right.transposed, left.transposed)


def _matrices(access: Access, axes: Sequence[list[Index]], layouts: Layouts) -> Matrices | None:
    strides = []
    for indices in axes:
        steps = [(int(stages.step(access, i, layouts)), i.size) for i in indices if i.size > 1]
        pairs = itertools.pairwise(steps)
        if any(outer != inner * size for (outer, _), (inner, size) in pairs):
            return None
        strides.append(steps[-1][0] if steps else 0)
    found = Matrices(access.name, tuple(map(tree.points, axes)), tuple(strides))
    fits = max(*found.shape, *strides[1:]) < 2**31
    return found if fits and (found.is_row_major or found.transposed.is_row_major) else None


@functools.cache
def _library() -> ctypes.CDLL | None:
    try:
        from cuda import pathfinder

        return ctypes.CDLL(pathfinder.load_nvidia_dynamic_lib("cublas").abs_path)
    except (ImportError, OSError, RuntimeError):
        return None


def has_cublas() -> bool:
    return _library() is not None


def _call(name: str, *arguments: Any) -> None:
    if status := getattr(_library(), name)(*arguments):
        raise DeviceError(f"{name} failed with cuBLAS status {status}")


@functools.cache
def _handle(ordinal: int) -> ctypes.c_void_p:
    """The GPU's context must be current."""
    handle = ctypes.c_void_p()
    _call("cublasCreate_v2", ctypes.byref(handle))
    return handle


def _on_gpu(product: Product, arrays: Sequence[Any]) -> bool:
    from treadle.runtime.cuda import streams
    from treadle.runtime.cuda.ordering import using

    dtype, ordinal = arrays[0].dtype, arrays[0]._ordinal
    if not has_cublas() or any(array._pointer % dtype.itemsize for array in arrays):
        return False

    def operand(matrices: Matrices, array: Any) -> tuple[Any, ...]:
        leading = matrices.strides[1 if matrices.is_row_major else 2]
        return ctypes.c_void_p(array._pointer), leading, ctypes.c_longlong(matrices.strides[0])

    # cuBLAS is column-major, so it is asked for the transpose: right.T @ left.T.
    result, left, right = map(operand, product, arrays)
    count, rows, columns = product.result.shape
    turned = (int(not product.right.is_row_major), int(not product.left.is_row_major))
    sizes = (columns, rows, product.left.shape[2])
    one, zero = (np.array(number, dtype).tobytes() for number in (1, 0))
    stream = streams.choose(ordinal)
    with _lock, using(stream, arrays[1:], arrays[:1]):
        handle = _handle(ordinal)
        _call("cublasSetStream_v2", handle, ctypes.c_void_p(stream.handle))
        name = f"cublas{_LETTERS[dtype.name]}gemmStridedBatched"
        _call(name, handle, *turned, *sizes, one, *right, *left, zero, *result, count)
    return True
