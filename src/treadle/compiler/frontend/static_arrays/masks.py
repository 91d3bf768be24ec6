"""Subscripts that are boolean masks.

`a[mask]` packs the chosen elements into a scratch array. Arithmetic, sums and stores under the same
mask go over the whole shape with a test instead, after which the packing is usually dropped.
"""

import functools
import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any, cast

import numpy as np

from treadle.compiler.frontend import accesses, elements, flow, operators, sizes
from treadle.compiler.frontend.context import Context
from treadle.compiler.frontend.open_arrays import Expression, Mask, Window
from treadle.compiler.frontend.static_arrays import memory, overlap, scratch, vectors
from treadle.compiler.frontend.static_arrays.vectors import Grid, Index
from treadle.compiler.frontend.values import (
    NONE,
    AbstractValue,
    Array,
    Complex,
    Number,
    Scalar,
    Vector,
    literal,
)
from treadle.compiler.ir.nodes import FALSE, Operand, Statement, Value, integer
from treadle.compiler.ir.types import INT64


def matched(context: Context, room: Sequence[Operand], mask: AbstractValue) -> tuple[Operand, ...]:
    """The shape of a mask for the first of these axes. In NumPy an axis of length 0 suits any."""
    what, shape = "a mask does not match the array that it is applied to", []
    for size, own in zip(room, vectors.sizes_of(mask), strict=False):
        if context.on_host and size != own:
            size = context.let("select", context.let("eq", own, integer(0)), own, size)
        better = vectors.require_equal(context, size, own, what, "IndexError")
        shape.append(own if context.on_host else better)
    return tuple(shape)


def _mask_of(context: Context, owner: Grid, given: Grid) -> Mask:
    shape = matched(context, vectors.sizes_of(owner), given)
    grid = scratch.fused(context, given)

    def keeps(index: Index) -> Operand:
        return operators.truth(context, vectors.element(context, grid, index))

    # `y[y > 0] + x[y > 0]` has one mask, though it is written twice.
    trial, places = list[Statement](), context.open_arrays.places
    places += (Value(INT64) for _ in shape[len(places) :])
    with context.appending_to(trial):
        items = given.items if isinstance(given, Vector) else ()
        some = [operators.truth(context, item) for item in items] or [
            keeps(tuple(places[: len(shape)]))
        ]
    key = tuple(sizes.spelling(context, each, trial) for each in (*shape, *some))
    return Mask(shape, keeps, key, tuple(scratch.arrays_in(grid)))


def _packed(
    context: Context, mask: Mask, compute: Callable[[Index], AbstractValue], reads: Sequence[Array]
) -> Array:
    element, kind, cost = scratch.tried(context, len(mask.shape), compute)
    known, reads = context.open_arrays, (*reads, *mask.reads)
    if context.on_host:
        from treadle.compiler.frontend.host import compaction

        mask = compaction.ranked(context, mask)
        array, fill = compaction.packed(context, mask, element, kind[0])
        known.expressions[array] = Expression(element, fill, reads, cost, mask)
        return array
    total = functools.reduce(functools.partial(context.let, "mul"), mask.shape)
    array = replace(scratch.allocate(context, (total,), kind[0]), weak=kind[1])

    def step(index: Index, so_far: AbstractValue) -> AbstractValue:
        count, kept = elements.real(context, so_far, "").operand, mask.keeps(index)
        flow.branch(
            context,
            kept,
            lambda: memory.store(context, array, (count,), element(index)),
            lambda: None,
        )
        return Scalar(
            context.let("add", count, context.let("convert", kept, type=count.type)), True
        )

    fill = scratch.filled(context, lambda: vectors.repeat(context, mask.shape, step, literal(0)))
    (count,) = fill.results
    known.windows[count] = Window(total)
    if (limit := scratch.limit_of(context, total)) is not None:
        known.limits[count] = limit
    result = replace(array, shape=(count,))
    known.expressions[result] = Expression(element, fill, reads, cost, mask)
    return result


def get(context: Context, owner: Grid, given: Grid) -> Array:
    """`owner[given]`, for a mask of the same shape."""
    mask, source = _mask_of(context, owner, given), scratch.fused(context, owner)
    item = functools.partial(vectors.element, context, source)
    return _packed(context, mask, item, scratch.arrays_in(source))


def selected(context: Context, aval: AbstractValue) -> Expression | None:
    """How a value was just selected by a mask, if it was."""
    expression = scratch.recent(context, aval).get(aval) if isinstance(aval, Array) else None
    return expression if expression and expression.mask else None


def elementwise(
    context: Context, compute: Callable[..., AbstractValue], avals: Sequence[AbstractValue]
) -> Array | None:
    """For operands that are numbers, or are selected by one mask."""
    found = {
        aval: selected(context, aval) for aval in avals if not isinstance(aval, Scalar | Complex)
    }
    masks = {each and each.mask and each.mask.key: each and each.mask for each in found.values()}
    if len(masks) != 1 or (mask := next(iter(masks.values()))) is None:
        return None

    def item(index: Index) -> AbstractValue:
        return compute(*(each.compute(index) if (each := found.get(a)) else a for a in avals))

    return _packed(context, mask, item, [a for each in found.values() if each for a in each.reads])


def _or_else(
    context: Context, expression: Expression, neutral: Any, kind: Any
) -> Callable[[Index], AbstractValue]:
    mask, other = expression.mask, elements.cast(context, literal(neutral), kind)
    assert mask is not None
    if context.on_host and scratch.is_harmless(context, len(mask.shape), expression.compute):
        return lambda index: vectors.select(
            context, mask.keeps(index), cast(Number, expression.compute(index)), other
        )
    return lambda index: flow.choose(
        context, mask.keeps(index), lambda: expression.compute(index), lambda: other
    )


def as_whole(
    context: Context, function: Any, array: AbstractValue
) -> (
    tuple[tuple[Operand, ...], Callable[[Index], AbstractValue], Callable[[Index], Operand]] | None
):
    """To reduce what a mask selects: the shape, each term or a neutral one, and the mask."""
    expression = selected(context, array)
    if expression is None or expression.mask is None or not isinstance(array, Array):
        return None
    neutral: dict[Any, float] = {
        np.sum: 0,
        np.mean: 0,
        np.count_nonzero: 0,
        np.any: 0,
        np.prod: 1,
        np.all: 1,
    }
    if array.dtype.is_float:
        neutral |= {np.min: math.inf, np.max: -math.inf}
    if function not in neutral:
        return None
    item = _or_else(context, expression, neutral[function], vectors.kind_of(array))
    return expression.mask.shape, item, expression.mask.keeps


def put(context: Context, target: Grid, given: Grid, value: AbstractValue) -> Grid:
    """The target after `target[given] = value`, for a mask of the same shape."""
    mask, value = _mask_of(context, target, given), vectors.operand(context, value)
    if len(vectors.sizes_of(value)) > 1:
        context.fail(f"a mask selects one axis of elements, so it cannot store {value.describe()}")
    expression, memory_of = (
        selected(context, value),
        target.storage if isinstance(target, Vector) else target,
    )
    compute: Callable[[Index], AbstractValue] | None = None
    reads = mask.reads
    if vectors.sizes_of(value) in ((), (integer(1),)):
        number = vectors.element(context, value, (integer(0),))
        compute = lambda _: number  # noqa: E731
    elif expression and expression.mask and expression.mask.key == mask.key:
        compute, reads = expression.compute, (*reads, *expression.reads)
    if memory_of is None:
        assert isinstance(target, Vector)
        item = functools.partial(
            _chosen, context, target, mask, compute or _in_turn(context, mask, value)
        )
        return cast(Vector, vectors.build(context, target.shape, item))
    if context.on_host:
        _put_on_host(context, memory_of, mask, value, compute, reads)
        return target
    if compute and scratch.revise(
        context, target, reads, lambda old: functools.partial(_chosen, context, old, mask, compute)
    ):
        return target
    is_own = isinstance(target, Vector) or scratch.is_own(context, memory_of)

    def store(mask: Mask, compute: Callable[[Index], AbstractValue]) -> None:
        def step(index: Index, _: AbstractValue = NONE) -> AbstractValue:
            def assign() -> None:
                address = accesses.address_of(memory_of, index, memory_of.strides)
                accesses.store(context, memory_of, address, compute(index))

            if is_own:  # Masked stores are slow.
                memory.store(
                    context, memory_of, index, _chosen(context, target, mask, compute, index)
                )
            else:
                flow.branch(context, mask.keeps(index), assign, lambda: None)
            return NONE

        vectors.repeat(context, mask.shape, step)

    def through_copies() -> None:
        copy = vectors.make(context, mask.shape, lambda index: Scalar(mask.keeps(index)))
        assert isinstance(copy, Vector | Array)
        own = _mask_of(context, copy, copy)
        store(
            own,
            _in_turn(
                context,
                own,
                vectors.make(
                    context,
                    vectors.sizes_of(value),
                    functools.partial(vectors.element, context, value),
                ),
            ),
        )

    if compute is None:
        through_copies()
    else:
        safe = overlap.is_safe(context, memory_of, reads)
        flow.branch(context, safe, functools.partial(store, mask, compute), through_copies)
    return target


def _put_on_host(
    context: Context,
    target: Array,
    mask: Mask,
    value: AbstractValue,
    compute: Callable[[Index], AbstractValue] | None,
    reads: Sequence[Array],
) -> None:
    """`compute` gives the value's element for an index of the target, if anything can."""
    from treadle.compiler.frontend.host import compaction, stores
    from treadle.compiler.frontend.static_arrays import broadcasting, striding

    def in_step() -> None:
        def step(index: Index) -> None:
            assert compute is not None
            assign = lambda: stores.store(context, target, index, value, compute(index))  # noqa: E731
            flow.branch(context, mask.keeps(index), assign, lambda: None)

        stores.for_each_element(context, replace(target, shape=mask.shape), step)

    def by_rank() -> None:
        """The ranks hold the mask as it is now, so only the value may need a copy."""
        counted, source = compaction.ranked(context, mask), value
        assert counted.ranks is not None
        if compute and vectors.sizes_of(value) not in ((), (integer(1),)):
            source = _packed(context, counted, compute, ())
        elif compute:
            source = compute(())
        elif isinstance(value, Array) and not overlap.are_apart(context, target, value):
            source = striding.copied(context, value)
        source = broadcasting.fitted(context, source, (counted.ranks.total,), fuses=False)

        def step(index: Index, rank: Operand) -> None:
            stores.store(context, target, index, value, vectors.element(context, source, (rank,)))

        compaction.for_each_selected(context, counted, step)

    flow.branch(
        context, overlap.is_safe(context, target, reads) if compute else FALSE, in_step, by_rank
    )


def _in_turn(
    context: Context, mask: Mask, value: AbstractValue
) -> Callable[[Index], AbstractValue]:
    """For each place that the mask selects, the next element of a value."""
    if vectors.sizes_of(value) in ((), (integer(1),)):
        return lambda _: vectors.element(context, value, (integer(0),))
    positions = scratch.allocate(context, mask.shape, INT64)

    def step(index: Index, so_far: AbstractValue) -> AbstractValue:
        memory.store(context, positions, index, so_far)
        return operators.binary(context, "+", so_far, Scalar(mask.keeps(index)))

    count = elements.real(
        context, vectors.repeat(context, mask.shape, step, literal(0)), ""
    ).operand
    context.check(
        context.let("eq", vectors.sizes_of(value)[0], count),
        "ValueError",
        *("cannot store ", vectors.sizes_of(value)[0], " values where a mask selects ", count),
    )

    def item(index: Index) -> AbstractValue:
        position = elements.real(context, vectors.element(context, positions, index), "")
        return vectors.element(context, value, (position.operand,))

    return item


def _chosen(
    context: Context,
    target: Grid,
    mask: Mask,
    compute: Callable[[Index], AbstractValue],
    index: Index,
) -> AbstractValue:
    """An element, after a store under a mask."""
    kind, old = vectors.kind_of(target), vectors.element(context, target, index)
    new = flow.choose(
        context,
        mask.keeps(index),
        lambda: elements.cast(context, compute(index), kind),
        lambda: old,
    )
    return elements.cast(context, new, kind)
