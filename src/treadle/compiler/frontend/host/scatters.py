"""Stores through arrays of indices, and `ufunc.at`. Indices that repeat count in their order."""

import functools
from collections.abc import Sequence
from typing import Any, cast

import numpy as np

from treadle.compiler.frontend import calls, elements, flow, operators
from treadle.compiler.frontend.context import Context
from treadle.compiler.frontend.host import loops, stores
from treadle.compiler.frontend.static_arrays import (
    broadcasting,
    dtypes,
    layouts,
    mutation,
    overlap,
    scratch,
    striding,
    vectors,
)
from treadle.compiler.frontend.static_arrays.functions import flat_position, unravelled
from treadle.compiler.frontend.static_arrays.gathering import Places
from treadle.compiler.frontend.static_arrays.vectors import Index
from treadle.compiler.frontend.values import (
    NONE,
    AbstractValue,
    Array,
    Method,
    Scalar,
    StaticObject,
    Tuple,
)
from treadle.compiler.ir.nodes import Operand, integer
from treadle.language.atomics import atomic_add
from treadle.language.ndarrays import counting

_ZERO = integer(0)


def apart(context: Context, target: Array, aval: AbstractValue) -> AbstractValue:
    """An operand that stores to `target` cannot change."""
    for source in (scratch.fused(context, aval), aval):
        if all(overlap.are_apart(context, target, read) for read in scratch.arrays_in(source)):
            return source
    assert isinstance(aval, Array)
    return striding.copied(context, aval) if aval.shape else vectors.element(context, aval, ())


def scatter(
    context: Context, places: Places, value: AbstractValue | None, ufunc: Any, is_unique: bool
) -> None:
    """Without a `ufunc` the last of the stores to one element stays."""
    target, sizes = cast(Array, places.part), places.sizes
    given = NONE if value is None else vectors.operand(context, value)
    own = (integer(1),) * len(sizes) + vectors.sizes_of(given)
    is_uniform = all(size == integer(1) for size in own[-len(sizes) :][places.indexed])
    if len(vectors.sizes_of(given)) > len(sizes):  # It loses axes, for which it must be in memory.
        given = striding.copied(context, cast(Array, given))
    else:
        given = apart(context, target, given)
    source = broadcasting.fitted(context, given, sizes, fuses=False)

    def update(index: Index, _: AbstractValue = NONE) -> AbstractValue:
        place, number = places.locate(index), vectors.element(context, source, index)
        if ufunc:
            operands = vectors.element(context, target, place), number
            number = dtypes.apply(context, ufunc, operands[: ufunc.nin])
        stores.store(context, target, place, target if ufunc else source, number)
        return NONE

    def in_turn() -> None:
        with context.in_region():
            vectors.repeat(context, sizes, update)

    is_sum = ufunc in (np.add, np.subtract) and _can_be_summed(context, target, source)
    if is_unique or (is_uniform and not ufunc):
        loops.for_each(context, sizes, update)
    elif context.job.is_offloaded and is_sum:
        loops.for_each(context, sizes, functools.partial(_add, context, places, source, ufunc))
    elif context.job.is_offloaded:
        _by_place(context, places, update, counting.in_turn if ufunc else counting.only_last)
    elif is_sum and len(sizes) == len(target.shape) == 1:
        _by_bins(context, places, source, ufunc, in_turn)
    else:
        in_turn()


def _can_be_summed(context: Context, target: Array, source: AbstractValue) -> bool:
    """Whether the terms can be brought to the target's type first, and atomics take that."""
    is_array = isinstance(source, Array)
    kind = (
        vectors.kind_of(cast(Array, source))
        if is_array
        else elements.kind_as_number(context, source, "a term")
    )
    return target.dtype.bits >= 32 and target.aligned and mutation.fits(kind, (target.dtype, False))


def _term(
    context: Context, places: Places, source: AbstractValue, ufunc: Any, index: Index
) -> AbstractValue:
    type = cast(Array, places.part).dtype
    number = dtypes.converted(context, vectors.element(context, source, index), type)
    return dtypes.apply(context, np.negative, (number,)) if ufunc is np.subtract else number


def _add(context: Context, places: Places, source: AbstractValue, ufunc: Any, index: Index) -> None:
    place, term = _numbers(places.locate(index)), _term(context, places, source, ufunc, index)
    with context.unchecked():
        calls.call(context, StaticObject(atomic_add), (places.part, place, term))


def _numbers(operands: Sequence[Operand]) -> Tuple:
    return Tuple(tuple(Scalar(operand, True) for operand in operands))


def _index(context: Context, numbers: Sequence[AbstractValue]) -> Index:
    return tuple(elements.real(context, number, "an index").operand for number in numbers)


def _by_bins(
    context: Context, places: Places, source: AbstractValue, ufunc: Any, in_turn: Any
) -> None:
    """Many terms for few elements are added up as a histogram is."""
    target, (count,) = cast(Array, places.part), _numbers(places.sizes).items

    def entry(_: Context, number: AbstractValue) -> AbstractValue:
        index = _index(context, (number,))
        place = Scalar(places.locate(index)[0], True)
        return Tuple((place, _term(context, places, source, ufunc, index)))

    def at_once() -> None:
        calls.routine(context, counting.add_bins, target, count, Method(entry))

    is_crowded = calls.routine(context, counting.is_crowded, target, count)
    flow.branch(context, operators.truth(context, is_crowded), at_once, in_turn)


def _by_place(context: Context, places: Places, update: Any, routine: Any) -> None:
    """The routine finds out which indices repeat, from the elements' positions in C order."""
    indexed, sizes = places.indexed, places.sizes
    shape, others = sizes[indexed], (*sizes[: indexed.start], *sizes[indexed.stop :])
    room = tuple(vectors.sizes_of(places.part)[axis] for axis in places.axes)

    def whole(index: Index, rest: Index) -> Index:
        return (*rest[: indexed.start], *index, *rest[indexed.start :])

    def position(index: Index) -> AbstractValue:
        place = places.locate(whole(index, (_ZERO,) * len(others)))
        return Scalar(flat_position(context, tuple(place[axis] for axis in places.axes), room))

    def step(_: Context, number: AbstractValue, rest: AbstractValue) -> AbstractValue:
        index = unravelled(context, _index(context, (number,))[0], shape)
        update(whole(index, _index(context, rest.children())))
        return NONE

    count = loops.count_of(context, shape)
    positions = layouts.as_packed(context, scratch.computed(context, shape, position), (count,))
    size = Scalar(loops.count_of(context, room), True)
    calls.routine(context, routine, positions, size, _numbers(others), Method(step))
