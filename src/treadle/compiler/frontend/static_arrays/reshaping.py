"""NumPy's functions that reshape and concatenate vectors and arrays."""

import functools
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import cast

import numpy as np

from treadle.compiler.frontend import calls, flow, iteration, sizes
from treadle.compiler.frontend.context import Context
from treadle.compiler.frontend.registry import handles
from treadle.compiler.frontend.static_arrays import (
    arrangement,
    layouts,
    overlap,
    scratch,
    striding,
    vectors,
    windows,
)
from treadle.compiler.frontend.static_arrays.functions import (
    as_grid,
    axis_of,
    flat_position,
    unravelled,
)
from treadle.compiler.frontend.static_arrays.vectors import Grid, Index
from treadle.compiler.frontend.values import (
    NONE,
    AbstractValue,
    Array,
    Complex,
    Scalar,
    StaticObject,
    Tuple,
    Vector,
    is_none,
    literal,
)
from treadle.compiler.ir.nodes import TRUE, Operand, integer

_ZERO = literal(0)
_DISAGREE = "`np.concatenate` needs arrays that agree on every other axis"


@handles(np.concatenate)
def _concatenate(
    context: Context, arrays: AbstractValue, /, axis: AbstractValue = _ZERO
) -> AbstractValue:
    return joined(context, None, arrays, axis)


def joined(
    context: Context, out: Array | None, arrays: AbstractValue, /, axis: AbstractValue = _ZERO
) -> AbstractValue:
    """Host code makes it in `out`, if that suits."""
    if isinstance(arrays, Array) and len(arrays.shape) > 1 and getattr(axis, "known", 1) == 0:
        count, *rest = (_count(context, arrays.shape[:2]), *arrays.shape[2:])
        return vectors.make(context, (count, *rest), _in_order(context, arrays, (count, *rest)))
    items = iteration.unpack(context, arrays)
    if is_none(axis):
        items = tuple(as_line(context, item) for item in items)
    grids = [as_grid(context, each, "np.concatenate") for each in items]
    ranks = {len(vectors.sizes_of(grid)) for grid in grids}
    if len(ranks) != 1:
        context.fail("`np.concatenate` needs arrays with the same number of axes, and at least one")
    first = 0 if is_none(axis) else axis_of(context, grids[0], axis)
    if context.on_host:
        return _joined_in_place(context, cast(list[Array], grids), first, out)
    order = [first, *(n for n in range(ranks.pop()) if n != first)]
    grids = [arrangement.rearranged(context, grid, [[n] for n in order]) for grid in grids]
    length, *others = vectors.sizes_of(grids[0])
    for own, *rest in map(vectors.sizes_of, grids[1:]):
        others = [
            vectors.require_equal(context, *pair, _DISAGREE)
            for pair in zip(others, rest, strict=True)
        ]
        length = context.let("add", length, own)
        context.open_arrays.joined.add(length)
    grids = [
        replace(g, shape=(g.shape[0], *others)) if isinstance(g, Array) and others else g
        for g in grids
    ]
    whole: Grid
    if sizes.stay_open(context, (length, *others)):
        type, weak = arrangement.common_kind(context, grids)
        parts = [scratch.fused(context, grid) for grid in grids]
        whole = replace(scratch.allocate(context, (length, *others), type), weak=weak)
        scratch.filled(
            context, lambda: arrangement.write_in_turn(context, cast(Array, whole), parts)
        )
    else:
        whole = arrangement.concatenate(
            context, [g for g in grids if vectors.known_shape(context, g)[0]]
        )
    if not first:
        return whole
    turned = arrangement.rearranged(context, whole, [[order.index(n)] for n in range(len(order))])
    return (
        turned.renamed()
        if isinstance(turned, Vector) and turned.items
        else vectors.duplicate(context, turned)
    )


def _joined_in_place(
    context: Context, arrays: Sequence[Array], axis: int, out: Array | None
) -> Array:
    """Each is computed where it belongs."""
    let, shape = context.let, list(arrays[0].shape)
    for array in arrays[1:]:
        for n, pair in enumerate(zip(shape, array.shape, strict=True)):
            shape[n] = (
                let("add", *pair) if n == axis else vectors.require_equal(context, *pair, _DISAGREE)
            )
    parts = [scratch.fused(context, array) for array in arrays]
    type = arrangement.common_kind(context, arrays)[0]
    make = functools.partial(scratch.allocate, context, shape, type)
    if out is None or (out.dtype, len(out.shape)) != (type, len(shape)):
        made = make()
        scratch.filled(context, lambda: arrangement.write_in_turn(context, made, parts, axis))
        return made
    reads = (scratch.Anywhere(**vars(read)) for part in parts for read in scratch.arrays_in(part))
    suits = overlap.is_safe(context, out, reads)
    for pair in zip(shape, out.shape, strict=True):
        suits = let("and", suits, let("eq", *pair))
    made = cast(Array, flow.choose(context, suits, lambda: out, make))
    arrangement.write_in_turn(context, made, parts, axis)
    return made


def _in_order(
    context: Context, grid: AbstractValue, shape: tuple[Operand, ...]
) -> Callable[[Index], AbstractValue]:
    """The elements of a grid, by their indices in another shape."""

    def item(index: Index) -> AbstractValue:
        position = flat_position(context, index, shape)
        return vectors.element(context, grid, unravelled(context, position, vectors.sizes_of(grid)))

    return item


def _count(context: Context, shape: Sequence[Operand]) -> Operand:
    return functools.reduce(functools.partial(context.let, "mul"), [integer(1), *shape])


def flattened(context: Context, aval: AbstractValue, /) -> AbstractValue:
    """`aval.flatten()`, which is a copy."""
    grid = vectors.operand(context, aval)
    shape = (_count(context, vectors.sizes_of(grid)),)
    if context.on_host and isinstance(grid, Array) and len(grid.shape) > 1:
        return layouts.as_packed(context, striding.copied(context, grid), shape)
    grid = scratch.fused(context, grid)
    return vectors.make(context, shape, _in_order(context, grid, shape), (grid,))


def as_line(context: Context, aval: AbstractValue) -> AbstractValue:
    """The same, for what is only read, and so may be a view."""
    is_matrix = context.on_host and isinstance(aval, Array) and len(aval.shape) > 1
    return _ravel(context, aval) if is_matrix else flattened(context, aval)


@handles(np.reshape)
def _reshape(
    context: Context, a: AbstractValue, /, shape: AbstractValue, *rest: AbstractValue
) -> AbstractValue:
    a = Tuple((a,)) if isinstance(a, Scalar | Complex) else a
    grid = a if isinstance(a, Array) and context.on_host else as_grid(context, a, "reshape")
    given = Tuple((shape, *rest)) if rest else shape
    lengths = given.items if isinstance(given, Tuple) else (given,)
    whole = (n for n in lengths if isinstance(n, Scalar) and not n.type.is_float)
    if isinstance(grid, Vector) and any(sizes.fixed(context, n.operand) is None for n in whole):
        grid = windows.as_array(context, grid)
    if isinstance(grid, Array):
        return _reshaped_array(context, grid, lengths)
    wanted = vectors.shape_from(context, given)
    try:
        known = np.empty(grid.shape, bool).reshape(wanted).shape
    except (ValueError, OverflowError):
        context.fail(f"cannot reshape {grid.describe()} to {wanted}")
    result = vectors.build(context, known, _in_order(context, grid, tuple(map(integer, known))))
    return vectors.view_of(grid, result, True) if known else result


def _reshaped_array(
    context: Context, array: Array, given: Sequence[AbstractValue]
) -> AbstractValue:
    """A view if its elements are evenly spaced, and otherwise a copy."""
    let, count = context.let, _count(context, array.shape)
    free = [n for n, size in enumerate(given) if getattr(size, "known", 0) == -1][:1]
    shape = list(
        vectors.sizes_from(context, Tuple(tuple(s for n, s in enumerate(given) if n not in free)))
    )
    if free:
        rest = _count(context, shape)
        if context.follows_numpy:
            context.check(
                let("ne", rest, integer(0)), "ValueError", "a size of -1 is ambiguous beside 0"
            )
        shape.insert(free[0], let("udiv", count, let("max", rest, integer(1))))
    if (total := _count(context, shape)) is not count:
        message = ("cannot reshape an array of size ", count, " into a shape of size ", total)
        context.check(let("eq", total, count), "ValueError", *message)
    if context.on_host:
        return striding.reshaped(context, array, shape)

    def strides_for(own: Sequence[Operand]) -> tuple[Operand, ...]:
        return layouts.packed_strides(context, own, array.strides[-1])

    even: Operand = TRUE
    for size, own, packed in zip(
        array.shape[:-1], array.strides, strides_for(array.shape), strict=False
    ):
        if sizes.spelling(context, own) != sizes.spelling(context, packed):
            even = let("and", even, let("or", let("eq", own, packed), let("le", size, integer(1))))
    view = replace(array, shape=tuple(shape), strides=strides_for(shape))
    item = _in_order(context, array, tuple(shape))
    return flow.choose(context, even, lambda: view, lambda: scratch.computed(context, shape, item))


def reshape_in_place(context: Context, array: Array, shape: AbstractValue) -> None:
    """`array.shape = shape`, which changes each variable that holds this very array."""
    view = _reshaped_array(context, array, shape.items if isinstance(shape, Tuple) else (shape,))
    assert isinstance(view, Array)
    if array.origins:
        context.fail("the shape of an argument cannot be set", "Use `.reshape(shape)`.")
    is_view = context.let("eq", view.pointer, array.pointer)
    context.check(is_view, "AttributeError", "this shape cannot be set in place: use `.reshape`")
    for frame in context.frames:
        frame.variables |= {name: view for name, aval in frame.variables.items() if aval is array}


@handles(np.ravel)
def _ravel(context: Context, a: AbstractValue, how: AbstractValue = NONE, /) -> AbstractValue:
    if is_none(how):
        if context.on_host and isinstance(a, Array):
            count = _count(context, a.shape)
            return layouts.as_packed(context, striding.contiguous(context, a), (count,))
        return _reshape(context, a, literal(-1))
    return calls.call(context, StaticObject(np.ravel), (a,), {"order": how})
