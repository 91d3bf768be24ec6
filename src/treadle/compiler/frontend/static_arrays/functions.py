"""NumPy's functions that make vectors and arrays."""

import functools
from collections.abc import Sequence
from typing import Any

import numpy as np

from treadle.compiler.frontend import builtins, calls, elements, flow, iteration, operators
from treadle.compiler.frontend.context import Context
from treadle.compiler.frontend.registry import handles
from treadle.compiler.frontend.static_arrays import layouts, scratch, striding, vectors
from treadle.compiler.frontend.static_arrays.vectors import Grid, Index
from treadle.compiler.frontend.values import (
    NONE,
    AbstractValue,
    Array,
    Complex,
    Compound,
    Scalar,
    StaticObject,
    TaggedUnion,
    Tuple,
    Vector,
    code_for_non_vector,
    is_none,
    literal,
)
from treadle.compiler.ir.nodes import TRUE, Operand, integer
from treadle.compiler.ir.promotion import Kind
from treadle.compiler.ir.types import FLOAT64, INT64
from treadle.language import values

_ZERO, _ONE, _UNSET = literal(0), literal(1), literal(0)
_DEFAULT: Kind = (FLOAT64, False)


def _kind(context: Context, dtype: AbstractValue, takes_records: bool = False) -> Kind | None:
    if is_none(dtype):
        return None
    type = builtins.dtype_of(context, dtype)
    if type.kind == "V" and context.on_host and not takes_records:
        context.fail("this function makes no records", "Start from `np.zeros(n, dtype)`.")
    if type.kind == "V" and not context.on_host:
        context.fail("a vector holds numbers, not records", "Use `tr.private(shape, dtype)`.")
    return (type, False)


def as_grid(context: Context, aval: AbstractValue, function: str) -> Grid:
    """The argument of a function of vectors, which may also be a tuple, a list or an array."""
    grid = vectors.operand(context, aval)
    if not isinstance(grid, Vector | Array) or not vectors.sizes_of(grid):
        remedy = "Start a sum of vectors from `np.zeros(n)`." * isinstance(grid, TaggedUnion)
        cause = f"`{function}` needs a vector or an array, not {aval.describe()}"
        context.fail(cause, remedy, code_for_non_vector(aval))
    return grid


@handles(np.array)
def _array(
    context: Context,
    object: AbstractValue,
    dtype: AbstractValue = NONE,
    *,
    ndmin: AbstractValue = _ZERO,
) -> AbstractValue:
    if context.on_host and isinstance(object, Compound) and object.kind == "range":
        object = _arange(context, *object.arguments)
    made = vectors.duplicate(context, object, _kind(context, dtype))
    if context.on_host and isinstance(made, Scalar | Complex):
        made = _filled(context, (), made, None)
    spare = operators.known_integer(context, ndmin, "`ndmin`") - len(vectors.sizes_of(made))
    if spare <= 0:
        return made
    axes = Tuple(tuple(map(literal, range(spare))))
    return calls.call(context, StaticObject(np.expand_dims), (made, axes))


@handles(np.copy)
def _copy(context: Context, a: AbstractValue) -> AbstractValue:
    return vectors.duplicate(context, a)


@handles(np.astype)
def _astype(context: Context, x: AbstractValue, dtype: AbstractValue) -> AbstractValue:
    kind = _kind(context, dtype)
    if kind is None or not kind[0].is_integer or (context.follows_numpy and isinstance(x, Array)):
        return vectors.duplicate(context, x, kind)
    return vectors.elementwise(context, lambda n: elements.cast_explicitly(context, n, kind), x)


@handles(np.asarray, np.asanyarray)
def _asarray(context: Context, a: AbstractValue, dtype: AbstractValue = NONE) -> AbstractValue:
    kind = _kind(context, dtype)
    if isinstance(a, Scalar | Complex) and kind is None:
        is_users = context.follows_numpy and not context.frame.library
        return elements.cast(context, a, (elements.kind_of(a)[0], False)) if is_users else a
    if isinstance(a, Vector | Array) and kind in (None, vectors.kind_of(a)):
        return a
    result = vectors.duplicate(context, a, kind)
    # To NumPy a vector of Python floats is float64 already, and so is not copied.
    same = isinstance(a, Vector) and kind and kind[0] == vectors.kind_of(a)[0]
    return vectors.view_of(a, result, True) if same and isinstance(a, Vector) else result


@handles(np.ascontiguousarray)
def _contiguous(context: Context, a: AbstractValue, dtype: AbstractValue = NONE) -> AbstractValue:
    grid = as_grid(context, _asarray(context, a, dtype), "np.ascontiguousarray")
    if isinstance(grid, Array) and context.on_host:
        return striding.contiguous(context, grid)
    if isinstance(grid, Array):
        step: Operand = integer(grid.dtype.size)
        strides = grid.strides
    else:
        step, strides = integer(1), grid.location.strides or ()
    packed: Operand = TRUE
    for size, stride in zip(vectors.sizes_of(grid)[::-1], strides[::-1], strict=False):
        fits = context.let("eq", stride, step), context.let("le", size, integer(1))
        packed, step = (
            context.let("and", packed, context.let("or", *fits)),
            context.let("mul", step, size),
        )
    return flow.choose(context, packed, lambda: grid, lambda: vectors.duplicate(context, grid))


@handles(np.asfortranarray)
def _fortran(context: Context, a: AbstractValue, dtype: AbstractValue = NONE) -> AbstractValue:
    transpose = StaticObject(np.transpose)
    turned = _contiguous(context, calls.call(context, transpose, (a,)), dtype)
    return calls.call(context, transpose, (turned,))


@handles(values.vector)
def _vector(context: Context, source: AbstractValue, size: AbstractValue) -> AbstractValue:
    if isinstance(source, TaggedUnion):
        return flow.for_each_alternative(context, source, lambda each: _vector(context, each, size))
    grid, shape = as_grid(context, source, "tr.vector"), vectors.shape_from(context, size)
    if len(vectors.sizes_of(grid)) != len(shape):
        context.fail(f"`tr.vector` cannot give {grid.describe()} the shape {shape}")
    for own, wanted in zip(vectors.sizes_of(grid), shape, strict=True):
        vectors.require_equal(context, own, integer(wanted), "tr.vector got the wrong length")
    item = functools.partial(vectors.element, context, scratch.fused(context, grid))
    return vectors.build(context, shape, item)


def _filled(
    context: Context,
    sizes: tuple[Operand, ...],
    value: AbstractValue,
    kind: Kind | None,
    order: layouts.Order = (),
) -> AbstractValue:
    if context.on_host and kind and kind[0].kind == "V" and (value is _ZERO or value is _UNSET):
        from treadle.compiler.frontend.host import record_arrays

        return record_arrays.make(context, sizes, kind[0], value is _ZERO)
    if (
        context.on_host
        and kind
        and sizes
        and (value is _UNSET or (value is _ZERO and not context.job.is_offloaded))
    ):
        from treadle.compiler.frontend.host import memory

        return memory.blank(context, sizes, kind[0], value is _ZERO, order)
    value = vectors.assignable(context, sizes, value)

    def item(index: Index) -> AbstractValue:
        number = vectors.element(context, value, index)
        return number if kind is None else elements.cast(context, number, kind)

    make = scratch.computed if context.on_host else vectors.make
    return make(context, sizes, item, (value,), True, order)


@handles(np.full)
def _full(
    context: Context, shape: AbstractValue, fill_value: AbstractValue, dtype: AbstractValue = NONE
) -> AbstractValue:
    return _filled(context, vectors.sizes_from(context, shape), fill_value, _kind(context, dtype))


@handles(np.full_like)
def _full_like(
    context: Context,
    a: AbstractValue,
    fill_value: AbstractValue,
    dtype: AbstractValue = NONE,
    *,
    shape: AbstractValue = NONE,
) -> AbstractValue:
    if context.on_host and isinstance(a, Scalar | Complex):
        a = _array(context, a)
    is_blank = context.on_host and fill_value in (_ZERO, _UNSET)
    grid = (
        a
        if isinstance(a, Array) and (is_blank or not a.shape)
        else as_grid(context, a, "np.full_like")
    )
    kind = _kind(context, dtype, is_blank) or vectors.kind_of(grid)
    own = vectors.sizes_of(grid) if is_none(shape) else vectors.sizes_from(context, shape)
    return _filled(context, own, fill_value, kind, layouts.common_order((grid,), len(own)))


def _constant_fill(function: Any, like: Any, value: Scalar) -> None:
    @handles(function)
    def make(context: Context, shape: AbstractValue, dtype: AbstractValue = NONE) -> AbstractValue:
        kind = _kind(context, dtype, value is not _ONE) or _DEFAULT
        return _filled(context, vectors.sizes_from(context, shape), value, kind)

    handles(like)(
        lambda context, a, dtype=NONE, *, shape=NONE: _full_like(
            context, a, value, dtype, shape=shape
        )
    )


_constant_fill(np.zeros, np.zeros_like, _ZERO)
_constant_fill(np.empty, np.empty_like, _UNSET)
handles(np.ndarray)(
    lambda context, shape, dtype=NONE: calls.call(context, StaticObject(np.empty), (shape, dtype))
)
_constant_fill(np.ones, np.ones_like, _ONE)


@handles(np.eye)
def _eye(
    context: Context,
    N: AbstractValue,  # noqa: N803
    M: AbstractValue = NONE,  # noqa: N803
    k: AbstractValue = _ZERO,
    dtype: AbstractValue = NONE,
) -> AbstractValue:
    shape = vectors.sizes_from(context, Tuple((N, N if is_none(M) else M)))
    kind = _kind(context, dtype) or _DEFAULT

    def item(index: Index) -> AbstractValue:
        diagonal = Scalar(context.let("sub", index[1], index[0]), True)
        is_on = operators.truth(context, operators.binary(context, "==", diagonal, k))
        return vectors.select(
            context, is_on, *(elements.cast(context, n, kind) for n in (_ONE, _ZERO))
        )

    return vectors.make(context, shape, item, ())


handles(np.identity)(lambda context, n, dtype=NONE: _eye(context, n, dtype=dtype))


@handles(np.arange)
def _arange(
    context: Context,
    *bounds: AbstractValue,
    dtype: AbstractValue = NONE,
    start: AbstractValue | None = None,
    stop: AbstractValue | None = None,
    step: AbstractValue | None = None,
) -> AbstractValue:
    bounds = (*bounds, *(bound for bound in (start, stop) if bound))
    if len(bounds) in (3, 4):
        bounds, step, dtype = bounds[:2], bounds[2], (*bounds, dtype)[3]
    bounds = tuple(bound for bound in bounds if not is_none(bound))
    if step and not is_none(step):
        bounds = (*[_ZERO] * (len(bounds) == 1), *bounds, step)
    if 0 < len(bounds) < 4 and any(isinstance(n, Scalar) and n.type.is_float for n in bounds):
        from treadle.compiler.frontend.static_arrays import library
        from treadle.language.ndarrays import shapes

        given = (*[_ZERO] * (len(bounds) == 1), *bounds, _ONE)[:3]
        found = library.call(shapes.evenly_stepped, context, *given)
        return found if is_none(dtype) else _astype(context, found, dtype)
    span, kind = iteration.make_range(context, *bounds), _kind(context, dtype) or (INT64, False)

    def item(index: Index) -> AbstractValue:
        return elements.cast(context, iteration.item(context, span, index[0]), kind)

    return vectors.make(context, (iteration.length(context, span),), item, ())


def axis_of(context: Context, grid: AbstractValue, axis: AbstractValue) -> int:
    number, rank = operators.known_integer(context, axis, "an axis"), len(vectors.sizes_of(grid))
    if not -rank <= number < rank:
        context.fail(f"{grid.describe()} has no axis {number}")
    return number % rank


def flat_position(context: Context, index: Index, sizes: tuple[Operand, ...]) -> Operand:
    position: Operand = integer(0)
    for coordinate, size in zip(index, sizes, strict=True):
        position = context.let("add", context.let("mul", position, size), coordinate)
    return position


def unravelled(context: Context, position: Operand, sizes: Sequence[Operand]) -> Index:
    """The inverse of `flat_position`."""
    index: list[Operand] = []
    for size in sizes[:0:-1]:
        index.insert(0, context.let("urem", position, size))
        position = context.let("udiv", position, size)
    return (position, *index)
