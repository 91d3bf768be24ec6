"""Chooses between BLAS and a loop for a product, and writes contractions as matrix products."""

from collections.abc import Callable, Hashable, Sequence
from dataclasses import replace
from typing import cast

import numpy as np

from treadle.compiler.frontend import flow, operators
from treadle.compiler.frontend.context import Context
from treadle.compiler.frontend.host import loops, memory, requests
from treadle.compiler.frontend.static_arrays import (
    arrangement,
    broadcasting,
    layouts,
    scratch,
    striding,
    vectors,
)
from treadle.compiler.frontend.values import AbstractValue, Array, StaticObject, literal
from treadle.compiler.ir.nodes import Operand, integer
from treadle.compiler.ir.types import BOOL, INT64, Type
from treadle.compiler.requests import THREADS

# The multiplications from which BLAS is worth a request, and a call for each matrix of a stack.
_IN_ALL, _WITH_VECTOR, _FOR_EACH = 1 << 13, 1 << 20, 1 << 9
_ON_A_DEVICE = 1 << 25  # Its own loop makes so many while a request is served.
_ON_ALL_THREADS = 1 << 25  # with a vector
_THIN = 4
_BLAS_TYPES = ("float32", "float64", "complex64", "complex128")


def _is_large(
    context: Context, stack: Sequence[Operand], each: Sequence[Operand], least: int = _IN_ALL
) -> Operand:
    let, work = context.let, loops.count_of(context, each)
    total = loops.count_of(context, (*stack, work))
    least = _ON_A_DEVICE if context.job.is_offloaded else least
    return let("and", let("le", integer(least), total), let("le", integer(_FOR_EACH), work))


def _either(
    context: Context,
    is_large: Operand,
    factors: Callable[[], Sequence[Array]],
    out: tuple[Sequence[Operand], Type],
    ways: tuple[Callable[[Array], Array], Callable[[], AbstractValue]],
) -> Array:
    """The first way finishes BLAS's product of two factors. The second is a loop.

    Both give a new array in C order.
    """
    (sizes, type), (finished, by_loop) = out, ways
    if context.derivative_order:
        from treadle.compiler.frontend.derivatives import libraries

        return finished(
            cast(Array, libraries.by_rule(context, StaticObject(np.matmul), factors(), {}))
        )
    room = context.let("select", is_large, sizes[0], integer(0))
    product = memory.allocate(context, (room, *sizes[1:]), type)
    product = replace(product, shape=tuple(sizes))

    def by_library() -> AbstractValue:
        """An accelerator answers whether it has one that takes these arrays."""
        answers = [(BOOL, -1)] if context.job.is_offloaded else []
        found = requests.call(
            context, StaticObject(np.matmul), factors(), {"out": product}, answers
        )
        return found[0] if found else literal(True)

    is_done = operators.truth(
        context, flow.choose(context, is_large, by_library, lambda: literal(False))
    )
    return cast(Array, flow.choose(context, is_done, lambda: finished(product), by_loop))


def multiply(
    context: Context, a: Array, b: Array, by_loop: Callable[[], AbstractValue]
) -> AbstractValue:
    """`a @ b`, for arrays of one type.

    With a vector, memory sets the pace, and a loop can compute the matrix as it goes. BLAS wins
    only on a matrix beyond the caches. Its threads go on spinning against ours, so with several
    the matrix must be huge.
    """
    ranks = len(a.shape), len(b.shape)
    matrix = a if ranks[1] == 1 else b if ranks[0] == 1 else None
    if matrix is not None:
        is_plain = len(matrix.shape) == 2 and integer(a.dtype.size) in matrix.strides
        is_own = context.job.is_offloaded or context.derivative_order
        if not is_plain or is_own or scratch.fused(context, matrix) is not matrix:
            return by_loop()
    if a.dtype.name not in _BLAS_TYPES:
        return by_loop()
    what = "the inner axes of a product must match"
    inner = vectors.require_equal(context, a.shape[-1], b.shape[-min(ranks[1], 2)], what)
    stack = broadcasting.common_shape(context, (a.shape[:-2], b.shape[:-2]))
    own = (*a.shape[-2:-1], *b.shape[-1:] * (ranks[1] > 1))
    sizes, each = (*stack, *own), (*own, inner)
    if stack and ranks[1] == 2:  # All the stack's rows make one matrix.
        rows = loops.count_of(context, sizes[:-1])
        found = _either(
            context,
            _is_large(context, (), (rows, inner, sizes[-1])),
            lambda: (cast(Array, striding.reshaped(context, a, (rows, inner))), b),
            ((rows, sizes[-1]), a.dtype),
            (lambda out: layouts.as_packed(context, out, sizes), by_loop),
        )
        return memory.packed(context, found.pointer, sizes, a.dtype)
    is_large = _is_large(context, stack, each, _IN_ALL if matrix is None else _WITH_VECTOR)
    if matrix is not None:
        (threads,) = memory.call_runtime(context, THREADS, (), (INT64,))
        is_large = context.let("and", is_large, context.let("eq", threads, integer(1)))
        is_large = context.let("or", is_large, _is_large(context, stack, each, _ON_ALL_THREADS))
    found = _either(context, is_large, lambda: (a, b), (sizes, a.dtype), (lambda out: out, by_loop))
    return memory.packed(context, found.pointer, sizes, a.dtype)


def contract(
    context: Context,
    arrays: Sequence[AbstractValue],
    labels: Sequence[Sequence[Hashable]],
    kept: Sequence[Hashable],
    sizes: dict[Hashable, Operand],
    by_loop: Callable[[], AbstractValue],
) -> AbstractValue:
    """As `contraction.contract`. Two arrays may be a stack of matrix products, once reshaped."""
    a, b, ours, theirs = arrays[0], arrays[-1], labels[0], labels[-1]
    if len(arrays) != 2 or not (isinstance(a, Array) and isinstance(b, Array)):
        return by_loop()
    if [n for n in kept if (n in ours) != (n in theirs)][:1] == [n for n in kept if n not in ours][
        :1
    ]:
        a, b, ours, theirs = b, a, theirs, ours  # The rows come from the second.
    stack = [n for n in kept if n in ours and n in theirs]
    rows, columns = ([n for n in kept if n in one and n not in stack] for one in (ours, theirs))
    inner = [n for n in ours if n in theirs and n not in kept]
    counts = [len(stack + own + inner) for own in (rows, columns)]
    if not (
        rows
        and columns
        and inner
        and counts == [len(ours), len(theirs)] == [len({*ours}), len({*theirs})]
    ):
        return by_loop()
    if a.dtype.name not in _BLAS_TYPES:
        return by_loop()

    def size_of(group: Sequence[Hashable]) -> Operand:
        return loops.count_of(context, [sizes[label] for label in group])

    def turned(array: Array, own: Sequence[Hashable], wanted: Sequence[Hashable]) -> Array:
        return cast(Array, arrangement.rearranged(context, array, [[own.index(n)] for n in wanted]))

    def matrices(array: Array, own: Sequence[Hashable], *groups: list[Hashable]) -> Array:
        wanted = [*stack, *groups[0], *groups[1]]
        shape = tuple(sizes[label] for label in wanted)
        array = turned(array, own, wanted)
        steps = zip(array.shape, array.strides, strict=True)
        strides = (
            context.let("select", context.let("eq", n, integer(1)), integer(0), s) for n, s in steps
        )
        array = replace(array, shape=shape, strides=tuple(strides), narrow=False)
        return cast(
            Array, striding.reshaped(context, array, (*shape[: len(stack)], *map(size_of, groups)))
        )

    def factors() -> Sequence[Array]:
        return matrices(a, ours, rows, inner), matrices(b, theirs, inner, columns)

    def finished(product: Array) -> Array:
        order = [*stack, *rows, *columns]
        out = layouts.as_packed(context, product, [sizes[label] for label in order])
        return out if order == [*kept] else striding.copied(context, turned(out, order, kept))

    is_large = _is_large(context, (size_of(stack),), (size_of(rows + inner + columns),))
    # BLAS would gain less on such a thin factor than it costs to rearrange the other.
    widest = context.let("max", size_of(inner), context.let("min", size_of(rows), size_of(columns)))
    is_large = context.let("and", is_large, context.let("lt", integer(_THIN), widest))
    shape = (*map(sizes.__getitem__, stack), size_of(rows), size_of(columns))
    found = _either(context, is_large, factors, (shape, a.dtype), (finished, by_loop))
    return memory.packed(context, found.pointer, [sizes[label] for label in kept], a.dtype)
