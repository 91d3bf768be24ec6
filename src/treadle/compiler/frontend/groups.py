"""Group indices, group and private memory, barriers, and operations within a subgroup."""

import functools
import math
from collections.abc import Callable
from dataclasses import replace
from typing import Any

from treadle.compiler.frontend import builtins, calls, collectives, elements, lifetimes, operators
from treadle.compiler.frontend.context import Context
from treadle.compiler.frontend.number_unification import outward_kind
from treadle.compiler.frontend.promotion import convert, kind_of, plain, wrapped
from treadle.compiler.frontend.registry import handles
from treadle.compiler.frontend.sizes import is_open
from treadle.compiler.frontend.values import (
    NONE,
    AbstractValue,
    Array,
    Complex,
    Scalar,
    StaticObject,
    TaggedUnion,
    Tuple,
    Variant,
    Vector,
    literal,
)
from treadle.compiler.ir.nodes import (
    LANE_LIMIT,
    Buffer,
    Effect,
    Group,
    Let,
    Operand,
    Value,
    integer,
)
from treadle.compiler.ir.operations import constant
from treadle.compiler.ir.types import BOOL, INT64, POINTER, TYPES, UINT32, UINT64, Type
from treadle.compiler.passes.autodiff.markers import EXCHANGE
from treadle.language import groups, primitives

_EXTREMES = (collectives.group_min, collectives.group_max)


def coordinates(operands: tuple[Operand, ...]) -> AbstractValue:
    """One int for a 1-D range, and a tuple for any other."""
    numbers = tuple(Scalar(operand, True) for operand in operands)
    return numbers[0] if len(numbers) == 1 else Tuple(numbers)


def group_of(context: Context, whole: bool = False) -> Group:
    """The kernel's group. `whole` says that its items depend on each other."""
    shape = context.job.geometry.group
    if shape is None and context.host:
        context.fail(
            "this needs a kernel's groups", "Launch it with `kernel.over(shape, group=...)(...)`."
        )
    if shape is None:
        name, *parameters = context.root_names
        raise ValueError(
            f"`{name}` uses its groups (line {context.at.line} of {context.at.file}), so it needs "
            f"their shape: {name}.over(shape, group=...)({', '.join(parameters)})"
        )
    if context.group is None:
        numbers, locals = (tuple(Value(INT64) for _ in shape) for _ in range(2))
        context.group = Group(shape, numbers, locals)
    context.whole_groups |= whole
    return context.group


handles(groups.group_index)(lambda context: coordinates(group_of(context).numbers))
handles(groups.group_size)(
    lambda context: coordinates(tuple(map(integer, group_of(context).shape)))
)
handles(groups.subgroup_size)(lambda context: literal(groups.SUBGROUP_SIZE))


@handles(groups.local_index)
def _local_index(context: Context) -> AbstractValue:
    group = group_of(context)
    pairs = zip(group.locals, group.shape, strict=True)
    return coordinates(tuple(local if size > 1 else integer(0) for local, size in pairs))


@handles(primitives.linear_index)
def _seat(context: Context) -> AbstractValue:
    return Tuple((Scalar(context.linear_index, True), literal(math.prod(group_of(context).shape))))


def allocate(context: Context, space: str, shape: tuple[int, ...], dtype: Type) -> Array:
    """A C-ordered array in "shared" or "private" memory."""
    copies = 1
    start: Operand = integer(0)
    interleaves = context.job.target.description.interleaves_private_memory
    if space == "private" and interleaves and not context.job.options.shares_loops:
        # Interleave the items, so that one element of each is one contiguous vector.
        copies = -(-math.prod(context.job.geometry.group or (1,)) // LANE_LIMIT) * LANE_LIMIT
        if dtype.size not in context.private_offsets:
            factors = (context.linear_index, integer(dtype.size))
            context.private_offsets[dtype.size] = Let(Value(INT64), "mul", factors, context.at)
        start = context.private_offsets[dtype.size].result
    pointer = Value(POINTER)
    context.buffers.append(Buffer(pointer, space, dtype, math.prod(shape), context.at, copies))
    strides = tuple(
        integer(math.prod(shape[axis + 1 :]) * dtype.size * copies) for axis in range(len(shape))
    )
    sizes = tuple(map(integer, shape))
    return Array(dtype, pointer, start, sizes, strides, True, True, frozenset())


def _allocate_for_user(
    context: Context, space: str, shape: AbstractValue, dtype: AbstractValue
) -> Array:
    items = shape.items if isinstance(shape, Tuple) else (shape,)
    type, role = builtins.dtype_of(context, dtype), f"a {space} shape"
    if space == "private":
        given = [convert(context, operators.whole_number(context, n, role), INT64) for n in items]
        if any(is_open(context, size) for size in given):
            from treadle.compiler.frontend.static_arrays import scratch, vectors

            return scratch.allocate(context, vectors.sizes_from(context, shape), type)
    sizes = tuple(operators.known_integer(context, item, role) for item in items)
    if min(sizes, default=0) < 0 or math.prod(size or 1 for size in sizes) > 1 << 24:
        context.fail(f"{sizes} cannot be the shape of a {space} array")
    make = functools.partial(allocate, context, space, sizes, type)
    return lifetimes.unheld(context, make, type) if space == "private" else make()


@handles(groups.shared)
def _shared(context: Context, shape: AbstractValue, dtype: AbstractValue) -> AbstractValue:
    group_of(context, whole=True)
    return _allocate_for_user(context, "shared", shape, dtype)


@handles(groups.private)
def _private(context: Context, shape: AbstractValue, dtype: AbstractValue) -> AbstractValue:
    return _allocate_for_user(context, "private", shape, dtype)


@handles(groups.barrier)
def _barrier(context: Context) -> AbstractValue:
    group_of(context, whole=True)
    context.emit(Effect((), "barrier", (), context.at))
    return NONE


@handles(groups.subgroup_lane)
def _lane(context: Context) -> AbstractValue:
    group_of(context)
    return Scalar(context.let("and", context.linear_index, integer(groups.SUBGROUP_SIZE - 1)), True)


def _exchange(context: Context, operation: str, *arguments: Operand) -> Operand:
    group_of(context, whole=True)
    result = Value(UINT32)
    context.emit(Effect((result,), operation, arguments, context.at))
    return result


@handles(groups.subgroup_ballot)
def _ballot(context: Context, condition: AbstractValue) -> Scalar:
    return Scalar(_exchange(context, "ballot", operators.truth(context, condition)))


@handles(groups.subgroup_any)
def _any(context: Context, condition: AbstractValue) -> AbstractValue:
    return Scalar(operators.truth(context, _ballot(context, condition)))


@handles(groups.subgroup_all)
def _all(context: Context, condition: AbstractValue) -> AbstractValue:
    against = Scalar(context.let("not", operators.truth(context, condition)))
    return Scalar(context.let("not", operators.truth(context, _ballot(context, against))))


@handles(groups.subgroup_shuffle)
def _shuffle(context: Context, value: AbstractValue, lane: AbstractValue) -> AbstractValue:
    value = _as_vector(context, value)
    if isinstance(value, Array | TaggedUnion) or not (
        isinstance(value, Scalar | Vector) or value.children()
    ):
        context.fail(f"cannot shuffle {value.describe()}", "Shuffle numbers, or tuples of them.")
    if not isinstance(value, Scalar):
        return _each_part(context, value, lambda part: _shuffle(context, part, lane))
    value = _outward(context, value)
    if value.variant is not None:
        return _shuffle_with_variant(context, value, value.variant, lane)
    let, type = context.let, value.type
    source = wrapped(context, operators.whole_number(context, lane, "a lane"), UINT32)
    source = let("and", source, constant(UINT32, groups.SUBGROUP_SIZE - 1))
    group_of(context, whole=True)
    if type.is_float and context.derivative_order:
        context.emit(Effect((moved := Value(type),), EXCHANGE, (value.operand, source), context.at))
        return Scalar(moved, value.weak)
    found = exchanged(context, convert(context, value, type), source)
    return (
        Scalar(convert(context, Scalar(found), BOOL)) if type == BOOL else Scalar(found, value.weak)
    )


def exchanged(context: Context, value: Operand, source: Operand) -> Operand:
    """The value that a lane has. A bool comes as a byte."""
    let, type = context.let, value.type
    unsigned = TYPES[f"uint{8 * type.size}"]

    def move(bits: Operand) -> Operand:
        given = let("convert", bits, type=UINT32), source
        context.emit(Effect((result := Value(UINT32),), "shuffle", given, context.at))
        return let("convert", result, type=unsigned)

    moved = move(bits := let("convert" if type == BOOL else "bitcast", value, type=unsigned))
    if type.bits == 64:  # The hardware moves 32 bits at a time.
        half = constant(UINT64, 32)
        moved = let("or", moved, let("shl", move(let("shr", bits, half)), half))
    return moved if type == BOOL else let("bitcast", moved, type=type)


def _as_vector(context: Context, value: AbstractValue) -> AbstractValue:
    """All items must take part for each element, so the size has to be compiled in."""
    if not isinstance(value, Array) or value.origins:
        return value
    from treadle.compiler.frontend.static_arrays import vectors

    return vectors.copy(context, vectors.operand(context, value))


def _outward(context: Context, number: Scalar) -> Scalar:
    """An unsigned number that only constants have joined is exchanged with all its bits."""
    kind = outward_kind(number)
    return number if kind == kind_of(number) else Scalar(wrapped(context, number, kind[0]), kind[1])


def _shuffle_with_variant(
    context: Context, value: Scalar, variant: Variant, lane: AbstractValue
) -> AbstractValue:
    """A number whose kind depends on the path arrives with the kind that it had."""

    def moved(number: Scalar) -> Operand:
        result = _shuffle(context, number, lane)
        assert isinstance(result, Scalar)
        return result.operand

    where, whole = moved(Scalar(variant.where)), moved(Scalar(variant.operand, True))
    operand = moved(plain(value)) if value.type.is_float else whole
    return replace(value, operand=operand, variant=Variant(where, variant.kind, whole))


def _collective(function: object, routine: Callable[..., Any]) -> None:
    @handles(function)
    def handler(context: Context, value: AbstractValue) -> AbstractValue:
        return _combine(context, value, routine)


def _combine(
    context: Context, value: AbstractValue, routine: Callable[..., Any], *options: AbstractValue
) -> AbstractValue:
    """Tuples and vectors are combined part by part, and so are sums of complex numbers."""
    value = _as_vector(context, value)
    whole = isinstance(value, Array | TaggedUnion) or not (
        isinstance(value, Vector) or value.children()
    )
    if isinstance(value, Complex):
        whole = routine in _EXTREMES
    if whole:
        number = _outward(context, elements.real(context, value, "a value combined over a group"))
        if number.variant is not None and number.type.is_float and routine in _EXTREMES:
            parts = (
                plain(number),
                Scalar(number.variant.where),
                Scalar(number.variant.operand, True),
            )
            return calls.routine(context, collectives.mixed_extreme, StaticObject(routine), *parts)
        return calls.routine(context, routine, number, *options)
    return _each_part(context, value, lambda part: _combine(context, part, routine, *options))


def _each_part(
    context: Context, value: AbstractValue, compute: Callable[[AbstractValue], AbstractValue]
) -> AbstractValue:
    if isinstance(value, Vector):
        from treadle.compiler.frontend.static_arrays import vectors

        item = functools.partial(vectors.element, context, value)
        return vectors.build(context, value.shape, lambda index: compute(item(index)))
    return value.with_children([compute(part) for part in value.children()])


_collective(groups.group_sum, collectives.group_sum)
_collective(groups.group_min, collectives.group_min)
_collective(groups.group_max, collectives.group_max)
_INCLUSIVE = literal(False)


@handles(groups.group_scan)
def _scan(
    context: Context, value: AbstractValue, exclusive: AbstractValue = _INCLUSIVE
) -> AbstractValue:
    return _combine(context, value, collectives.group_scan, exclusive)
