"""Loads and stores the elements of arrays, at indices that are known to be in bounds."""

import math
from collections.abc import Sequence
from dataclasses import replace

from treadle.compiler.frontend import calls, elements, flow, routines
from treadle.compiler.frontend.context import Context
from treadle.compiler.frontend.open_arrays import BORROWED
from treadle.compiler.frontend.values import (
    NONE,
    AbstractValue,
    Array,
    Complex,
    Scalar,
    Stack,
    TaggedUnion,
    Tuple,
    Vector,
    is_none,
    literal,
)
from treadle.compiler.ir.nodes import FALSE, Address, Load, Operand, Store, Value, integer
from treadle.compiler.ir.promotion import Weak
from treadle.compiler.ir.types import Type


def is_record(aval: AbstractValue) -> bool:
    """Whether a value is a view of one element of a structured array."""
    return isinstance(aval, Array) and not aval.shape and aval.dtype.kind == "V"


def address_of(
    array: Array, indices: Sequence[Operand] = (), strides: Sequence[Operand] = ()
) -> Address:
    """Where an element lies, for indices that are in bounds."""
    if array.offset != integer(0):
        indices, strides = (array.offset, *indices), (integer(1), *strides)
    return Address(array.pointer, tuple(indices), tuple(strides), array.aligned, array.narrow)


def part_addresses(address: Address, type: Type) -> list[Address]:
    """Where the two parts of a complex element lie."""
    strides = (*address.strides, integer(type.size // 2))
    return [
        address._replace(indices=(*address.indices, integer(n)), strides=strides) for n in (0, 1)
    ]


def _record_at(context: Context, array: Array, address: Address) -> Array:
    offset: Operand = integer(0)
    for index, stride in zip(address.indices, address.strides, strict=True):
        offset = context.let("add", offset, context.let("mul", index, stride))
    return replace(array, offset=offset, shape=(), strides=())


def _load(context: Context, type: Type, address: Address, weak: Weak) -> Scalar:
    result = Value(type)
    context.emit(Load((result,), address, context.at))
    return Scalar(result, weak)


def load(context: Context, array: Array, address: Address) -> AbstractValue:
    """One element. A record is a view, as in NumPy."""
    type = array.dtype
    if type.kind == "c":
        part = elements.part_type(type)
        places = part_addresses(address, type)
        return Complex(*(_load(context, part, place, array.weak) for place in places))
    if type.kind == "V":
        return _record_at(context, array, address)
    return _load(context, type, address, array.weak)


def row(context: Context, array: Array, index: Operand) -> AbstractValue:
    """`array[index]`, for an index that is in bounds and not negative."""
    if len(array.shape) == 1:
        return load(context, array, address_of(array, (index,), array.strides))
    offset = context.let("add", array.offset, context.let("mul", index, array.strides[0]))
    return replace(array, offset=offset, shape=array.shape[1:], strides=array.strides[1:])


def store(context: Context, array: Array, address: Address, value: AbstractValue) -> None:
    """Set one element."""
    if (origin := min(array.origins, default=0)) <= BORROWED:
        from treadle.compiler.frontend.static_arrays import windows

        windows.move_to_memory(context, context.open_arrays.lenders[origin])
    if array.read_only:
        return context.check(FALSE, "ValueError", "assignment destination is read-only")
    if context.job.options.follows_scipy:
        from treadle.compiler.frontend import series

        series.require_writable(context, array)
    context.written |= array.origins
    if array.dtype.kind == "V":
        from treadle.compiler.frontend import records

        return records.store(context, _record_at(context, array, address), value)
    if isinstance(value, TaggedUnion) and array.dtype.kind in "fcb":
        part = literal(False if array.dtype.kind == "b" else math.nan)  # NumPy's for None
        blank = Complex(part, part) if array.dtype.kind == "c" else part

        def store_option(option: AbstractValue) -> AbstractValue:
            store(context, array, address, blank if is_none(option) else option)
            return NONE

        flow.for_each_alternative(context, value, store_option)
        return None
    if isinstance(value, Complex) and context.follows_numpy and not value.weak:
        value = value.real if array.dtype.kind in "iuf" else value
    number = elements.cast(context, value, (array.dtype, False), "a value stored in an array")
    if isinstance(number, Scalar):
        return context.emit(Store(address, number.operand, context.at))
    for place, part in zip(part_addresses(address, array.dtype), number.children(), strict=True):
        context.emit(Store(place, part.operand, context.at))
    return None


def fill(context: Context, view: Array, value: AbstractValue) -> AbstractValue:
    """`view[...] = value`."""
    items = value.items if isinstance(value, Tuple) else ()
    numbers = len(items) > 1 and all(isinstance(item, Scalar | Complex) for item in items)
    if isinstance(value, TaggedUnion):
        flow.for_each_alternative(context, value, lambda option: fill(context, view, option))
    elif view.dtype.kind == "V":
        from treadle.compiler.frontend import records

        records.fill(context, view, value)
    elif not view.shape and not isinstance(value, Array):
        store(context, view, address_of(view), value)
    elif numbers and len(view.shape) == 1 and not context.follows_numpy:
        fits = context.let("eq", view.shape[0], integer(len(items)))
        context.check(
            fits, "ValueError", f"cannot store {len(items)} values in a row of ", view.shape[0]
        )
        for position, item in enumerate(items):
            store(context, view, address_of(view, (integer(position),), view.strides), item)
    elif isinstance(value, Tuple | Stack | Vector | Array) or context.on_host:
        from treadle.compiler.frontend.static_arrays import memory

        memory.assign(context, view, value)
    else:
        calls.routine(context, routines.fill, view, value)
    return NONE
