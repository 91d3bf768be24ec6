"""Fields of structured arrays. As in NumPy, one record is a view: an `Array` with no axes."""

import math
from dataclasses import replace
from typing import Any, cast

import numpy as np

from treadle.capture.arrays import alignment_of
from treadle.compiler.frontend import (
    accesses,
    calls,
    elements,
    flow,
    iteration,
    operators,
    routines,
)
from treadle.compiler.frontend.context import Context
from treadle.compiler.frontend.values import (
    AbstractValue,
    Array,
    Fields,
    List,
    Method,
    Partial,
    StaticObject,
    TaggedUnion,
    Tuple,
    Vector,
    text_of,
)
from treadle.compiler.ir.nodes import integer
from treadle.compiler.ir.types import Type


def names_of(owner: AbstractValue) -> tuple[str, ...]:
    """The field names of a structured array or a record. Anything else has none."""
    if isinstance(owner, Array | Fields) and isinstance(owner.dtype, elements.Structure):
        return owner.dtype.layout.names or ()
    return ()


def _position(context: Context, owner: AbstractValue, key: AbstractValue) -> int:
    """Which field a name or a number selects."""
    names, name = names_of(owner), text_of(key)
    if name is None:
        position = operators.known_integer(context, key, "the position of a field")
        if not -len(names) <= position < len(names):
            context.fail(f"there is no field {position} in a record of {len(names)}")
        return position % len(names)
    if name not in names:
        remedy = f"Its fields are {', '.join(names)}." if names else ""
        context.fail(f"{owner.describe()} has no field `{name}`", remedy)
    return names.index(name)


def _field(context: Context, structure: Type, position: int) -> tuple[Type, tuple[int, ...], int]:
    """A field's element type, shape and offset."""
    layout: Any = elements.numpy_dtype(structure)
    name = layout.names[position]
    dtype, offset = layout.fields[name][:2]
    type = elements.type_of(dtype.base)
    if type is None:
        context.fail(f"the field `{name}` holds {dtype.base}, which a kernel cannot use")
    return type, dtype.shape, offset


def view(context: Context, array: Array, key: AbstractValue) -> Array:
    """One field of every record. A field that is itself an array adds its axes."""
    type, shape, offset = _field(context, array.dtype, _position(context, array, key))
    steps = (type.size * math.prod(shape[axis + 1 :]) for axis in range(len(shape)))
    outer, own = (alignment_of(elements.numpy_dtype(each)) for each in (array.dtype, type))
    return replace(
        array,
        dtype=type,
        offset=context.let("add", array.offset, integer(offset)),
        shape=(*array.shape, *map(integer, shape)),
        strides=(*array.strides, *map(integer, steps)),
        aligned=array.aligned and math.gcd(outer, offset) % own == 0,
    )


def get(context: Context, owner: AbstractValue, key: AbstractValue) -> AbstractValue:
    """`owner[key]`, for a key that selects a field."""
    if not isinstance(owner, Array):
        return owner.children()[_position(context, owner, key)]
    field = view(context, owner, key)
    return field if field.shape else accesses.load(context, field, accesses.address_of(field))


def attribute(context: Context, owner: Array | Fields, name: str) -> AbstractValue | None:
    if name == "dtype":
        return StaticObject(elements.numpy_dtype(owner.dtype))
    if name == "copy" and (isinstance(owner, Fields) or not owner.shape):
        return Partial(Method(_copied), (owner,), {})
    if name == "copy" and context.on_host:
        return Partial(StaticObject(np.copy), (owner,), {})
    return get(context, owner, StaticObject(name)) if has_attribute(owner, name) else None


def has_attribute(owner: AbstractValue, name: str) -> bool:
    """Whether `owner.name` is a field, as it is in a `np.recarray`."""
    if not isinstance(owner, Array | Fields) or name not in names_of(owner):
        return False
    return elements.numpy_dtype(owner.dtype).type is np.record and not hasattr(np.recarray, name)


def unpack(context: Context, record: AbstractValue) -> tuple[AbstractValue, ...]:
    return tuple(get(context, record, StaticObject(name)) for name in names_of(record))


def _copied(context: Context, aval: AbstractValue, /) -> AbstractValue:
    """The present values of a record or of one of its fields."""
    if isinstance(aval, Fields) or (isinstance(aval, Array) and accesses.is_record(aval)):
        return Fields(aval.dtype, tuple(_copied(context, part) for part in unpack(context, aval)))
    if isinstance(aval, List) or names_of(aval):
        return List(tuple(_copied(context, row) for row in iteration.unpack(context, aval)))
    if not isinstance(aval, Array | Vector):
        return aval
    from treadle.compiler.frontend.static_arrays import vectors

    return vectors.copy(context, aval)


def replaced(context: Context, record: Fields, key: AbstractValue, value: AbstractValue) -> Fields:
    """A copied record after `record[key] = value`."""
    position = _position(context, record, key)
    type, old = _field(context, record.dtype, position)[0], record.items[position]
    if isinstance(old, Vector):
        from treadle.compiler.frontend.static_arrays import indexing

        value = indexing.replaced(context, old, StaticObject(Ellipsis), value, "the field")
    elif type.kind != "V":
        value = elements.cast(context, value, (type, False), "a value stored in a field")
    else:
        value = _copied(context, value)
        if value.type_key() != old.type_key():
            context.fail(f"this field of a copied record cannot take {value.describe()}")
    return replace(record, items=(*record.items[:position], value, *record.items[position + 1 :]))


def store(context: Context, record: Array, value: AbstractValue) -> None:
    """Fill a record from another or from a tuple, by position, or with one number."""
    if isinstance(value, TaggedUnion):
        flow.for_each_alternative(context, value, lambda each: accesses.fill(context, record, each))
        return
    if isinstance(value, List | Vector) or (
        isinstance(value, Array) and not accesses.is_record(value)
    ):
        context.fail(f"cannot store {value.describe()} in a record", "Use a tuple of its fields.")
    names = names_of(record)
    if isinstance(value, Array):
        value = _copied(context, value)  # The two may overlap.
    items = value.items if isinstance(value, Tuple | Fields) else (value,) * len(names)
    if len(items) != len(names):
        context.fail(f"cannot store {len(items)} values in a record of {len(names)} fields")
    for name, item in zip(names, items, strict=True):
        accesses.fill(context, view(context, record, StaticObject(name)), item)


def fill(context: Context, array: Array, value: AbstractValue) -> None:
    """`array[...] = value`, from one record or from a list of them."""
    if not array.shape:
        store(context, array, value)
    elif isinstance(value, List):
        count = len(value.items)
        fits = context.let("eq", array.shape[0], integer(count))
        context.check(
            fits, "ValueError", f"cannot store {count} records in a row of ", array.shape[0]
        )
        for position, item in enumerate(value.items):
            row = accesses.row(context, array, integer(position))
            accesses.fill(context, cast(Array, row), item)
    elif isinstance(value, Array) and value.shape and context.on_host:
        from treadle.compiler.frontend.host import record_arrays

        if value.dtype != array.dtype:
            context.fail("these arrays have different dtypes", "Assign each field.")
        record_arrays.assign(context, array, value)
    elif isinstance(value, Array) and value.shape:
        context.fail("a kernel cannot assign one array of records to another", "Write the loop.")
    else:
        calls.routine(context, routines.fill, array, _copied(context, value))
