"""Reductions on an accelerator, which needs many items however few the results are.

A result's terms are dealt out in turn among some *ways*, so that neighbouring items load
neighbouring terms. Further stages do the same with the ways' partial results.
"""

import functools
from collections.abc import Callable, Sequence
from typing import cast

from treadle.compiler.frontend.context import Context
from treadle.compiler.frontend.host import loops, memory
from treadle.compiler.frontend.static_arrays import dtypes, folds, scratch, vectors
from treadle.compiler.frontend.static_arrays import memory as elements_of
from treadle.compiler.frontend.static_arrays.folds import Fold, Item
from treadle.compiler.frontend.static_arrays.functions import unravelled
from treadle.compiler.frontend.static_arrays.vectors import Index
from treadle.compiler.frontend.values import AbstractValue, Array, Number, Scalar, Tuple, literal
from treadle.compiler.ir.nodes import Operand, Value, integer
from treadle.compiler.ir.types import INT64

_ONE = integer(1)
_STAGES = (1 << 16, 1 << 10, 1 << 5)  # their ways, for a single result
# Along an axis: the items that fill a device, and the most ways of the first stage and the second.
_ITEMS, _MOST_WAYS, _LAST_WAYS = 1 << 17, 1 << 13, 1 << 6
_WARP, _LEAST_TERMS = 32, 16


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


def whole(way: Fold, sizes: Sequence[Operand], item: Item) -> Number:
    """A single result, of many terms."""
    context, let, total = way.context, way.context.let, loops.count_of(way.context, sizes)
    wanted = let("max", let("udiv", total, integer(_LEAST_TERMS)), integer(_WARP))
    ways = let("min", wanted, integer(_STAGES[0]))
    partial = memory.allocate(context, (ways,), way.wide.type)
    loops.for_each(
        context, (ways,), functools.partial(_store_share, way, sizes, item, partial, ways)
    )
    for fewer in _STAGES[1:]:
        ways = _narrowed(way.wide, partial, ways, integer(fewer))
    return way.wide.in_order((ways,), _column(context, partial, ()))


def _narrowed(way: Fold, partial: Array, ways: Operand, fewer: Operand) -> Operand:
    """A stage in place, which is launched only if there are more ways. Gives how many are left."""
    context = way.context

    def step(place: Index) -> None:
        _store_share(way, (ways,), _column(context, partial, place[1:]), partial, fewer, place)

    busy = context.let("select", context.let("lt", fewer, ways), fewer, integer(0))
    loops.for_each(context, (busy, *partial.shape[1:]), step)
    return context.let("min", ways, fewer)


def _store_share(
    way: Fold, sizes: Sequence[Operand], item: Item, partial: Array, ways: Operand, index: Index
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
    if not (sizes and context.job.is_offloaded):
        return vectors.make(context, sizes, compute, operands)
    found, finished = list[tuple[Fold, Sequence[Operand]]](), list[tuple[Array, Operand]]()

    def element(index: Index, take: Callable[..., object] = lambda *_: None) -> AbstractValue:
        """`take` is given each fold that is not `finished`. The element is then of no use."""
        results = iter(finished)

        def on_fold(way: Fold, own: Sequence[Operand], item: Item) -> Number:
            partial, ways = next(results, (None, _ONE))
            if partial is None:
                take(way, own, item)
                return dtypes.as_type(context, literal(0), way.wide.type)
            return way.wide.in_order((ways,), _column(context, partial, index))

        known = context.open_arrays
        before, known.on_fold = known.on_fold, on_fold
        try:
            return compute(index)
        finally:
            known.on_fold = before

    with context.in_region(), context.appending_to([]):
        element(tuple(Value(INT64) for _ in sizes), lambda way, own, _: found.append((way, own)))
    for way, own in found:
        finished.append(_staged(way, sizes, loops.count_of(context, own), element, is_innermost))
    return vectors.make(context, sizes, element, [each for each, _ in finished] or operands)


def _column(context: Context, partial: Array, index: Index) -> Item:
    return lambda way: vectors.element(context, partial, (*way, *index))


def _staged(
    way: Fold,
    sizes: Sequence[Operand],
    terms: Operand,
    element: Callable[..., AbstractValue],
    is_innermost: bool,
) -> tuple[Array, Operand]:
    """The partial results of the next fold, and how many of their ways are left to combine."""
    context, let, last = way.context, way.context.let, integer(_LAST_WAYS)
    filling = let("udiv", integer(_ITEMS), let("max", loops.count_of(context, sizes), _ONE))
    wanted = let("min", let("max", filling, integer(_WARP * is_innermost)), integer(_MOST_WAYS))
    ways = let("max", let("min", wanted, let("udiv", terms, integer(_LEAST_TERMS))), _ONE)
    partial = memory.allocate(context, (ways, *sizes), way.wide.type)

    def first(place: Index) -> None:
        place, stores = (place[-1], *place[:-1]) if is_innermost else place, iter([True])

        def take(way: Fold, own: Sequence[Operand], item: Item) -> None:
            if next(stores, False):
                folds.note_loop(context, (let("udiv", terms, ways),))
                _store_share(way, own, item, partial, ways, place)

        element(place[1:], take)

    def stages() -> None:
        loops.for_each(context, (*sizes, ways) if is_innermost else (ways, *sizes), first)
        _narrowed(way.wide, partial, ways, last)

    scratch.filled(context, stages)
    return partial, let("min", ways, last)
