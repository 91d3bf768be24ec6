"""Chooses between BLAS and a loop for a matrix product."""

from collections.abc import Callable
from typing import cast

import numpy as np

from treadle.compiler.frontend import flow, operators
from treadle.compiler.frontend.context import Context
from treadle.compiler.frontend.host import loops, memory, requests
from treadle.compiler.frontend.static_arrays import broadcasting, scratch, vectors
from treadle.compiler.frontend.values import AbstractValue, Array, StaticObject, literal
from treadle.compiler.ir.nodes import integer
from treadle.compiler.ir.types import BOOL

# The multiplications from which BLAS is worth a request: for two matrices, and with a vector.
_OF_MATRICES, _WITH_VECTOR = 1 << 13, 1 << 16
_BLAS_TYPES = ("float32", "float64", "complex64", "complex128")


def multiply(
    context: Context, a: Array, b: Array, by_loop: Callable[[], AbstractValue]
) -> AbstractValue:
    """`a @ b`, for arrays of one type.

    A loop reads a matrix only once for a vector, so it can compute that matrix as it goes.
    """
    ranks = len(a.shape), len(b.shape)
    matrix = a if ranks[1] == 1 else b if ranks[0] == 1 else None
    is_fused = matrix is not None and scratch.fused(context, matrix) is not matrix
    if ranks == (1, 1) or is_fused or a.dtype.name not in _BLAS_TYPES:
        return by_loop()
    rows, columns = a.shape[-2:-1], b.shape[-1:] if ranks[1] > 1 else ()
    inner = vectors.require_equal(
        context, a.shape[-1], b.shape[-min(ranks[1], 2)], "the inner axes of a product must match"
    )
    sizes = (*broadcasting.common_shape(context, (a.shape[:-2], b.shape[:-2])), *rows, *columns)

    def by_library() -> AbstractValue:
        out = memory.allocate(context, sizes, a.dtype)
        requests.call(context, StaticObject(np.matmul), (a, b), {"out": out})
        return out

    def with_same_sizes() -> AbstractValue:
        found = cast(Array, by_loop())
        return memory.packed(context, found.pointer, sizes, found.dtype)

    least = integer(_OF_MATRICES if matrix is None else _WITH_VECTOR)
    is_large = context.let("le", least, loops.count_of(context, (*sizes, inner)))
    if not context.job.is_offloaded:
        return flow.choose(context, is_large, by_library, with_same_sizes)
    out = memory.allocate(context, sizes, a.dtype)

    def try_library() -> AbstractValue:
        """An accelerator answers whether it has one that takes these arrays."""
        return requests.call(context, StaticObject(np.matmul), (a, b), {"out": out}, [(BOOL, -1)])[
            0
        ]

    is_done = flow.choose(context, is_large, try_library, lambda: literal(False))
    return flow.choose(context, operators.truth(context, is_done), lambda: out, with_same_sizes)
