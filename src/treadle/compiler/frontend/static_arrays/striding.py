"""Views of arrays that take new strides: NumPy's `reshape`, `broadcast_to`, `view` and the like."""

import functools
from collections.abc import Sequence
from dataclasses import replace
from typing import cast

import numpy as np

from treadle.compiler.frontend import builtins, elements, flow, operators, sizes
from treadle.compiler.frontend.context import Context
from treadle.compiler.frontend.promotion import convert
from treadle.compiler.frontend.registry import handles
from treadle.compiler.frontend.static_arrays import broadcasting, layouts, scratch, vectors
from treadle.compiler.frontend.static_arrays.layouts import Order
from treadle.compiler.frontend.values import NONE, AbstractValue, Array, Tuple, is_none
from treadle.compiler.ir.nodes import FALSE, TRUE, Constant, Effect, Operand, integer
from treadle.compiler.ir.types import INT64
from treadle.compiler.passes.autodiff.markers import REINTERPRETS

_ZERO, _ONE = integer(0), integer(1)
_FEWEST_LANES = 8


def copied(context: Context, array: Array, order: Order = ()) -> Array:
    source = scratch.fused(context, array)
    item = functools.partial(vectors.element, context, source)
    return scratch.computed(context, array.shape, item, (source,), True, order)


def contiguous(context: Context, array: Array, order: Order = ()) -> Array:
    """The array itself if it is packed in this order, and otherwise a copy."""
    if (is_packed := layouts.is_packed(context, array, order)) == TRUE:
        return array
    same = layouts.as_packed(context, array, array.shape, order)
    copy = functools.partial(copied, context, array, order)
    return cast(Array, flow.choose(context, is_packed, lambda: same, copy))


def reshaped(context: Context, array: Array, shape: Sequence[Operand]) -> AbstractValue:
    """A view if strides can give one, and otherwise a copy. The sizes agree."""
    if layouts.is_packed(context, array) == TRUE:
        return layouts.as_packed(context, array, shape)
    possible, strides = _strides_for(context, array, shape)
    view = replace(array, shape=tuple(shape), strides=strides)
    return flow.choose(
        context,
        possible,
        lambda: view,
        lambda: layouts.as_packed(context, _gathered(context, array), shape),
    )


def _gathered(context: Context, array: Array) -> Array:
    """A copy in C order. If a computed last axis is short, a CPU's lanes run along another."""
    last, rank = array.shape[-1], len(array.shape)
    is_known = isinstance(last, Constant) or last in context.axes
    if is_known or rank < 3 or not context.on_host or context.job.is_offloaded:
        return copied(context, array)
    from treadle.compiler.frontend.host import loops, stores

    def by_columns() -> Array:
        out = scratch.allocate(context, array.shape, array.dtype)

        def step(place: vectors.Index) -> None:
            index = (*place[:-2], place[-1], place[-2])
            stores.store(context, out, index, array, vectors.element(context, array, index))

        sizes = (*array.shape[:-2], last, array.shape[-2])
        loops.for_each(context, sizes, step, loops.APART)
        return out

    is_short = context.let("lt", last, context.let("min", array.shape[-2], integer(_FEWEST_LANES)))
    return cast(Array, flow.choose(context, is_short, by_columns, lambda: copied(context, array)))


def _strides_for(
    context: Context, array: Array, shape: Sequence[Operand]
) -> tuple[Operand, tuple[Operand, ...]]:
    """From the last axis back, the elements are evenly spaced up to each *break*.

    One step along an axis passes `span` elements. A new axis must begin at each break.
    """
    let, spans = context.let, layouts.packed_strides(context, shape, _ONE)
    axes = [pair for pair in zip(array.shape, array.strides, strict=True) if pair[0] != _ONE]
    span, step = axes.pop()
    strides, possible = [let("mul", each, step) for each in spans], cast(Operand, TRUE)
    # To allow a break after one element, the last axis would lose its constant stride.
    keeps_step = step == integer(array.dtype.size) and (
        not axes or span not in context.axes or sizes.has_index(context, span, 1)
    )
    following = let("mul", span, step)
    for size, stride in reversed(axes):
        is_even = let("or", layouts.are_equal(context, stride, following), let("eq", size, _ONE))
        begins: Operand = FALSE
        for axis, each in enumerate(spans[: len(spans) - keeps_step]):
            begins = let("or", begins, let("eq", each, span))
            beyond = let("mul", let("udiv", each, let("max", span, _ONE)), stride)
            stays = let("or", is_even, let("lt", each, span))
            strides[axis] = let("select", stays, strides[axis], beyond)
        if keeps_step and shape:
            begins = let("and", begins, let("lt", _ONE, span))
        possible = let("and", possible, let("or", is_even, begins))
        following = let("mul", let("select", is_even, following, stride), size)
        span = let("mul", span, size)
    return possible, tuple(strides)


def broadcast_to(context: Context, array: Array, shape: AbstractValue) -> Array:
    let, wanted = context.let, vectors.sizes_from(context, shape)
    spare, what = len(wanted) - len(array.shape), "an array cannot be broadcast to this shape"
    broadcasting.require(context, TRUE if spare >= 0 else FALSE, "ValueError", what)
    strides: list[Operand] = [_ZERO] * spare
    for size, stride, room in zip(array.shape, array.strides, wanted[spare:], strict=True):
        is_same = layouts.are_equal(context, size, room)
        broadcasting.require(context, let("or", is_same, let("eq", size, _ONE)), "ValueError", what)
        strides.append(_ZERO if size == _ONE else let("select", is_same, stride, _ZERO))
    return replace(array, shape=wanted, strides=tuple(strides), narrow=False)


def read_only(context: Context, array: AbstractValue) -> AbstractValue:
    is_view = context.follows_numpy and type(array) is Array
    return replace(cast(Array, array), read_only=True) if is_view else array


@handles(np.lib.stride_tricks.as_strided)
def _as_strided(
    context: Context,
    x: AbstractValue,
    shape: AbstractValue = NONE,
    strides: AbstractValue = NONE,
    *,
    writeable: AbstractValue = NONE,
) -> AbstractValue:
    """As in NumPy, nothing checks that the view stays within the array's memory."""
    if not (isinstance(x, Array) and context.follows_numpy):
        context.fail("`as_strided` takes an array, in a `tr.jit` function")
    let, own = context.let, x.shape if is_none(shape) else vectors.sizes_from(context, shape)
    steps = x.strides
    if not is_none(strides):
        given = strides.items if isinstance(strides, Tuple) else (strides,)
        numbers = (operators.whole_number(context, each, "a stride") for each in given)
        steps = tuple(convert(context, number, INT64) for number in numbers)
    if len(steps) != len(own):
        context.fail("`as_strided` needs one stride for each axis")
    for step in (step for step in steps if x.aligned and step not in x.strides):
        spare = let("and", step, integer(elements.part_type(x.dtype).size - 1))
        context.check(let("eq", spare, _ZERO), "ValueError", "a stride must keep elements aligned")
    view = replace(x, shape=own, strides=steps, narrow=False)
    is_fixed = not is_none(writeable) and operators.truth(context, writeable) == FALSE
    return read_only(context, view) if is_fixed else view


def viewed(context: Context, array: Array, /, dtype: AbstractValue = NONE) -> AbstractValue:
    """`array.view(dtype)`."""
    let, type = context.let, array.dtype if is_none(dtype) else builtins.dtype_of(context, dtype)
    is_finer = elements.part_type(type).size <= elements.part_type(array.dtype).size
    view = replace(array, dtype=type, aligned=array.aligned and is_finer and type.kind != "V")
    if context.derivative_order and not context.frame.library:
        parts = {elements.part_type(each) for each in (type, array.dtype)}
        if len(parts) > 1 and not any(part.kind == "V" for part in parts):
            context.emit(Effect((), REINTERPRETS, (array.pointer,), context.at))
    if type.size == array.dtype.size:
        return view
    if not array.shape:
        context.fail("a view of a 0-D array needs elements of the same size")
    old, new, last = integer(array.dtype.size), integer(type.size), array.shape[-1]
    length, is_packed = let("mul", last, old), let("eq", array.strides[-1], old)
    is_whole = let("eq", let("urem", length, new), _ZERO)
    fits = let("and", is_whole, let("or", is_packed, let("le", last, _ONE)))
    what = "a view with elements of another size needs a contiguous last axis that they divide"
    broadcasting.require(context, fits, "ValueError", what)
    shape = (*array.shape[:-1], let("udiv", length, new))
    return replace(view, shape=shape, strides=(*array.strides[:-1], new))
