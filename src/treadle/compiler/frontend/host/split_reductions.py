"""Reductions whose terms are split among several *ways*, each of which has a partial result.

An accelerator needs many items however few the results are. It deals the terms out in turn, so
that neighbouring items load neighbouring terms, and further stages do the same with the partial
results. A CPU splits only sums down the columns of a large array, which it takes in bands of rows.
"""

import functools
from collections.abc import Callable, Sequence
from typing import cast

from treadle.compiler.frontend import flow
from treadle.compiler.frontend.context import Context
from treadle.compiler.frontend.host import loops, memory
from treadle.compiler.frontend.static_arrays import dtypes, folds, scratch, vectors
from treadle.compiler.frontend.static_arrays import memory as elements_of
from treadle.compiler.frontend.static_arrays.folds import Fold, Item
from treadle.compiler.frontend.static_arrays.functions import unravelled
from treadle.compiler.frontend.static_arrays.vectors import Index
from treadle.compiler.frontend.values import (
    NONE,
    AbstractValue,
    Array,
    Number,
    Scalar,
    Tuple,
    literal,
)
from treadle.compiler.ir.nodes import Operand, Value, integer
from treadle.compiler.ir.types import INT64

_ONE = integer(1)
_STAGES = (1 << 16, 1 << 10, 1 << 5)  # their ways, for a single result
# Along an axis: the items that fill a device, and the most ways of the first stage and the second.
_ITEMS, _MOST_WAYS, _LAST_WAYS = 1 << 17, 1 << 13, 1 << 6
_WARP, _LEAST_TERMS = 32, 16
_MOST_ITEMS, _MANY_TERMS = 1 << 20, 128
# On a CPU: the terms in all from which it splits, and for each way, and the most partial results.
_LARGE, _FOR_A_WAY, _MOST_PARTIAL = 1 << 16, 1 << 12, 1 << 17
_BAND = 16  # rows, which are as many streams as a core can prefetch


def _share(
    way: Fold, sizes: Sequence[Operand], item: Item, first: Operand, ways: Operand
) -> Number:
    """Of every so many terms. The index moves on by carries, since division is slow."""
    context, let, wide = way.context, way.context.let, way.wide

    digits = functools.partial(unravelled, context, sizes=[let("max", n, _ONE) for n in sizes])

    def step(_: Index, state: AbstractValue) -> AbstractValue:
        total, *places = state.children()
        index = [cast(Scalar, place).operand for place in places]
        total, carry = wide.step(total, item(tuple(index))), cast(Operand, integer(0))
        for axis in reversed(range(len(sizes))):
            index[axis] = let("add", let("add", index[axis], jump[axis]), carry)
            if axis:
                wraps = let("le", sizes[axis], index[axis])
                index[axis] = let(
                    "select", wraps, let("sub", index[axis], sizes[axis]), index[axis]
                )
                carry = let("convert", wraps, type=INT64)
        return Tuple((total, *map(Scalar, index)))

    jump, left = digits(ways), let("sub", loops.count_of(context, sizes), first)
    turns = let("udiv", let("add", left, let("sub", ways, _ONE)), ways)
    start = Tuple((wide.start, *map(Scalar, digits(first))))
    return wide.result(vectors.repeat(context, (turns,), step, start).children()[0])


def whole(way: Fold, sizes: Sequence[Operand], item: Item, is_few: Operand) -> Callable[[], Number]:
    """The stages of a single result, which are empty if it has few terms. Gives the last step.

    With no launch in a branch, that step shares a kernel with the arithmetic that follows.
    """
    context, let, total = way.context, way.context.let, loops.count_of(way.context, sizes)
    wanted = let("max", let("udiv", total, integer(_LEAST_TERMS)), integer(_WARP))
    ways = let("select", is_few, integer(0), let("min", wanted, integer(_STAGES[0])))
    partial = memory.allocate(context, (ways,), way.wide.type)
    loops.for_each(context, (ways,), lambda i: _store_share(partial, ways, i, way, sizes, item))
    for fewer in _STAGES[1:]:
        ways = _narrowed(way.wide, partial, ways, integer(fewer))
    return lambda: way.wide.in_order((ways,), _column(context, partial, ()))


def _narrowed(way: Fold, partial: Array, ways: Operand, fewer: Operand) -> Operand:
    """A stage in place, which is launched only if there are more ways. Gives how many are left."""
    context = way.context

    def step(place: Index) -> None:
        folds.note_loop(context, (context.let("udiv", ways, fewer),))
        _store_share(partial, fewer, place, way, (ways,), _column(context, partial, place[1:]))

    busy = context.let("select", context.let("lt", fewer, ways), fewer, integer(0))
    loops.for_each(context, (busy, *partial.shape[1:]), step)
    return context.let("min", ways, fewer)


def _store_share(
    partial: Array, ways: Operand, index: Index, way: Fold, sizes: Sequence[Operand], item: Item
) -> None:
    elements_of.store(way.context, partial, index, _share(way, sizes, item, index[0], ways))


def tabulated(
    context: Context,
    sizes: Sequence[Operand],
    compute: Item,
    operands: Sequence[AbstractValue],
    is_innermost: bool,
) -> AbstractValue:
    """As `vectors.make`, for elements that are made of folds. Each of those gets its own stages.

    `is_innermost` says that a fold's terms are neighbours in memory.
    """
    is_offloaded = context.job.is_offloaded
    is_by_columns = not is_innermost and min(len(operands), len(sizes)) == 1
    if not sizes or not (is_offloaded or is_by_columns):
        return vectors.make(context, sizes, compute, operands)
    found, finished = list[tuple[Fold, Sequence[Operand]]](), list[tuple[Array, Operand]]()

    def element(index: Index, take: Callable[..., object] | None = None) -> AbstractValue:
        """`take` is given the first fold that is not `finished`. The element is then of no use."""
        results, takers = iter(finished), [take]

        def on_fold(way: Fold, own: Sequence[Operand], item: Item) -> AbstractValue:
            partial, ways = next(results, (None, _ONE))
            if partial is None:
                if takers and (taker := takers.pop()):
                    taker(way, own, item)
                return dtypes.as_type(context, literal(0), way.wide.type)
            left = (ways if is_offloaded else _ONE,)
            joined = functools.partial(way.wide.in_order, left, _column(context, partial, index))
            if take or is_offloaded:
                return joined()
            is_split = context.let("lt", integer(0), ways)
            return flow.choose(context, is_split, joined, lambda: way.of_all(own, item))

        known = context.open_arrays
        before, known.on_fold = known.on_fold, on_fold
        try:
            return compute(index)
        finally:
            known.on_fold = before

    while True:
        with context.in_region(), context.appending_to([]):
            element(tuple(Value(INT64) for _ in sizes), lambda *fold: found.append(fold[:2]))
        if not found:
            break
        if not is_offloaded and len(found[0][1]) > 1:
            return vectors.make(context, sizes, compute, operands)
        split = functools.partial(_dealt_out, is_innermost) if is_offloaded else _in_bands
        finished.append(split(*found.pop(), sizes, element))
    reads = [partial for partial, _ in finished]
    return vectors.make(
        context, sizes, element, reads if reads and is_offloaded else [*reads, *operands]
    )


def _column(context: Context, partial: Array, index: Index) -> Item:
    return lambda way: vectors.element(context, partial, (*way, *index))


def _dealt_out(
    is_innermost: bool,
    way: Fold,
    own: Sequence[Operand],
    sizes: Sequence[Operand],
    element: Callable[..., object],
) -> tuple[Array, Operand]:
    """The partial results of the next fold, and how many of their ways are left to combine."""
    context, let, last = way.context, way.context.let, integer(_LAST_WAYS)
    terms = loops.count_of(context, own)
    results = let("max", loops.count_of(context, sizes), _ONE)
    filling = let("udiv", integer(_ITEMS), results)
    if not is_innermost:  # Each item waits for its loads in turn, so long columns need more.
        more = let("udiv", integer(_MOST_ITEMS), results), let("udiv", terms, integer(_MANY_TERMS))
        filling = let("max", filling, let("min", *more))
    wanted = let("min", let("max", filling, integer(_WARP * is_innermost)), integer(_MOST_WAYS))
    ways = let("max", let("min", wanted, let("udiv", terms, integer(_LEAST_TERMS))), _ONE)
    partial = memory.allocate(context, (ways, *sizes), way.wide.type)

    def first(index: Index) -> None:
        place = (index[-1], *index[:-1]) if is_innermost else index
        folds.note_loop(context, (let("udiv", terms, ways),))
        element(place[1:], functools.partial(_store_share, partial, ways, place))

    def stages() -> None:
        loops.for_each(context, (*sizes, ways) if is_innermost else (ways, *sizes), first)
        _narrowed(way.wide, partial, ways, last)

    scratch.filled(context, stages)
    return partial, let("min", ways, last)


def _in_bands(
    way: Fold, own: Sequence[Operand], sizes: Sequence[Operand], element: Callable[..., object]
) -> tuple[Array, Operand]:
    """The same for a CPU, which has no ways if it does not split."""
    context, let, rows = way.context, way.context.let, own[0]
    results, zero = let("max", loops.count_of(context, sizes), _ONE), integer(0)
    total = loops.count_of(context, (results, *own))
    is_split = let("and", let("le", integer(_LARGE), total), let("lt", integer(2 * _BAND), rows))
    band = let("max", let("udiv", integer(_FOR_A_WAY), results), integer(_BAND))
    bands = let("udiv", let("add", rows, let("sub", band, _ONE)), band)
    wanted = let("min", bands, let("udiv", integer(_MOST_PARTIAL), results))
    ways = let("select", is_split, let("max", wanted, _ONE), zero)
    share = let("udiv", let("add", rows, let("sub", ways, _ONE)), let("max", ways, _ONE))
    turns = let(
        "select", is_split, let("udiv", let("add", share, let("sub", band, _ONE)), band), zero
    )
    partial = memory.allocate(context, (ways, *sizes), way.wide.type)

    def add_band(done: Operand, place: Index, way: Fold, _: object, item: Item) -> None:
        first = let("add", let("mul", place[0], share), done)
        count = let("min", let("min", band, let("sub", share, done)), let("sub", rows, first))
        folds.note_loop(context, (band, *own[1:]))
        firsts, wide = (first, *[zero] * len(own[1:])), way.wide
        found = way.by_blocks(firsts, (let("max", count, zero), *own[1:]), item)
        old = cast(Number, vectors.element(context, partial, place))
        both = wide.result(wide.step(wide.step(wide.start, old), found))
        elements_of.store(
            context, partial, place, vectors.select(context, let("eq", done, zero), found, both)
        )

    def turn(number: Index, _: AbstractValue) -> AbstractValue:
        add = functools.partial(add_band, let("mul", number[0], band))
        loops.for_each(
            context,
            partial.shape,
            lambda i: element(i[1:], functools.partial(add, i)),
            "restricted",
        )
        return NONE

    def stages() -> None:
        vectors.repeat(context, (turns,), turn)
        _narrowed(way.wide, partial, ways, _ONE)

    scratch.filled(context, stages)
    return partial, let("min", ways, _ONE)
