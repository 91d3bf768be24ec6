"""Sums and products over a shape. Long float sums are blocked and compensated.

Within a block, the terms go to a few partial sums in turn, and Kahan's method joins the blocks. The
error does not grow with the length, and it needs no wider type, which many GPUs would be slow at.
"""

import functools
from collections.abc import Callable, Collection
from dataclasses import replace

from treadle.compiler.frontend import calls, elements, flow, operators
from treadle.compiler.frontend.context import Context
from treadle.compiler.frontend.static_arrays import vectors
from treadle.compiler.frontend.static_arrays.vectors import Index
from treadle.compiler.frontend.values import NONE, AbstractValue, Complex, Scalar, Tuple, literal
from treadle.compiler.ir.nodes import Let, Loop, Operand, Region, Statement, integer
from treadle.compiler.ir.operations import constant
from treadle.compiler.ir.traversal import regions, with_regions
from treadle.compiler.ir.types import INT64, UINT64
from treadle.language.compensation import compensated

# Up to this many terms, a plain loop is quicker and its error is small.
_SHORT = 128
# Each partial sum of a block has 16 terms, as in NumPy.
_BLOCK_BITS, _PARTIAL_SUMS = 5, 2


def accumulate(
    context: Context,
    symbol: str,
    sizes: tuple[Operand, ...],
    item: Callable[[Index], AbstractValue],
) -> AbstractValue:
    """The sum or the product of `item(index)` over a shape."""
    if context.follows_numpy:
        from treadle.compiler.frontend.static_arrays import folds

        return folds.fold(context, "add" if symbol == "+" else "mul", sizes, item)
    in_order = functools.partial(_in_order, context, symbol, sizes, item)
    if symbol != "+":
        return in_order()
    if context.job.options.shares_loops:
        return _in_any_order(context, in_order)
    count = functools.reduce(functools.partial(context.let, "mul"), sizes)
    # Within a loop, both forms may run for one item. Index-set splitting would keep only one of
    # them in the interior, but it leaves an unsigned comparison alone.
    type = UINT64 if context.loops else INT64
    short = context.let("le", context.let("convert", count, type=type), constant(type, _SHORT))
    zero = None if Scalar(short).known else _float_zero(context, sizes, item)
    if zero is None:
        return in_order()

    def add_row(outer: Index, state: AbstractValue) -> AbstractValue:
        return _add_row(context, sizes[-1], lambda k: item(outer + k), zero, state)

    def by_rows() -> AbstractValue:
        return vectors.repeat(context, sizes[:-1], add_row, Tuple((zero, zero))).children()[0]

    return flow.choose(context, short, in_order, by_rows)


def _in_any_order(context: Context, in_order: Callable[[], AbstractValue]) -> AbstractValue:
    """Each lane or thread that shares the loop then has a partial sum of its own."""

    def freed(region: Region, sums: Collection[Operand] = ()) -> Region:
        body: list[Statement] = []
        for s in region.body:
            if isinstance(s, Let) and s.operation == "add" and s.arguments[0] in sums:
                s = replace(s, rounding="fast") if s.result.type.is_float else s
            carried = s.carried if isinstance(s, Loop) else ()
            body.append(with_regions(s, functools.partial(freed, sums=carried or sums)))
        return Region(body, region.yields)

    start, total = len(context.body), in_order()
    if any(map(regions, context.body[start:])):
        context.body[start:] = freed(Region(context.body[start:], ())).body
    return total


def _in_order(
    context: Context,
    symbol: str,
    sizes: tuple[Operand, ...],
    item: Callable[[Index], AbstractValue],
) -> AbstractValue:
    start = literal(int(symbol == "*"))

    def step(index: Index, total: AbstractValue) -> AbstractValue:
        term = item(index)
        # Unrolled, the first item needs no operation; in a loop the start is a variable.
        if total is start:
            return operators.unary(context, "+", term)
        return operators.binary(context, symbol, total, term)

    return vectors.repeat(context, sizes, step, start)


def _float_zero(
    context: Context, sizes: tuple[Operand, ...], item: Callable[[Index], AbstractValue]
) -> AbstractValue | None:
    """Zero of the terms' kind, or None if their sum is exact."""
    sample: AbstractValue = NONE
    with context.appending_to([]):
        sample = item((integer(0),) * len(sizes))
    if isinstance(sample, Complex) or (isinstance(sample, Scalar) and sample.type.is_float):
        return elements.cast(context, literal(0), elements.kind_of(sample))
    return None


def _add_row(
    context: Context,
    count: Operand,
    item: Callable[[Index], AbstractValue],
    zero: AbstractValue,
    state: AbstractValue,
) -> AbstractValue:
    """The state is the total, and what rounding has left out.

    Whole blocks come first, since a loop of constant length keeps SIMD lanes together.
    """
    let, add = context.let, functools.partial(operators.binary, context, "+")
    blocks, length = let("shr", count, integer(_BLOCK_BITS)), integer(1 << _BLOCK_BITS)

    def add_terms(block: Operand, count: Operand, ways: int, state: AbstractValue) -> AbstractValue:
        first = let("mul", block, length)

        def add_term(offset: Index, sums: AbstractValue) -> AbstractValue:
            oldest, *others = sums.children()
            return Tuple((*others, add(oldest, item((let("add", first, offset[0]),)))))

        start = Tuple((zero,) * ways)
        sums = vectors.repeat_by_loops(context, (count,), add_term, start).children()
        return calls.routine(context, compensated, *state.children(), functools.reduce(add, sums))

    state = vectors.repeat_by_loops(
        context, (blocks,), lambda n, state: add_terms(n[0], length, _PARTIAL_SUMS, state), state
    )
    return add_terms(blocks, let("sub", count, let("mul", blocks, length)), 1, state)
