"""What Python does field by field: `copy`, `deepcopy`, `replace`, and a dataclass's comparisons."""

import copy
import dataclasses
import functools
from collections.abc import Callable
from typing import Any

from treadle.compiler.frontend import (
    attributes,
    calls,
    flow,
    heap,
    lists,
    operators,
    static_objects,
)
from treadle.compiler.frontend.context import Context
from treadle.compiler.frontend.registry import handles
from treadle.compiler.frontend.values import (
    AbstractValue,
    Array,
    Dict,
    Mutable,
    Record,
    Reference,
    Stack,
    StaticObject,
    TaggedUnion,
    Tuple,
    Vector,
)


def tuple_as_dict(context: Context, instance: Tuple, /) -> Dict:
    assert instance.cls is not None
    names = static_objects.ask(context, instance.cls, "field names").split()
    return Dict(dict(zip(names, instance.items, strict=False)))


def replaced_tuple(context: Context, instance: Tuple, /, **changes: AbstractValue) -> Tuple:
    fields = tuple_as_dict(context, instance).items
    if unknown := changes.keys() - fields.keys():
        context.fail(f"{instance.describe()} has no field `{min(unknown)}`")
    return Tuple(tuple((fields | changes).values()), instance.cls)


@handles(dataclasses.replace)
def _replace(context: Context, obj: AbstractValue, /, **changes: AbstractValue) -> AbstractValue:
    if isinstance(obj, TaggedUnion):
        return flow.for_each_alternative(context, obj, lambda o: _replace(context, o, **changes))
    cls = attributes.class_of(context, operators.usable(context, obj))
    names: Any = cls and static_objects.ask(context, cls, "initialised fields")
    if cls is None or names is None:
        remedy = "Use its `_replace`." * isinstance(obj, Tuple)
        context.fail(f"`replace` needs an instance of a dataclass, not {obj.describe()}", remedy)
    kept = {n: attributes.attribute(context, obj, n) for n in names.split() if n not in changes}
    return calls.call(context, cls, (), kept | changes)


def _unpacks(function: Any, pack: Callable[[dict[str, AbstractValue]], AbstractValue]) -> None:
    @handles(function)
    def handler(context: Context, obj: AbstractValue, /) -> AbstractValue:
        def unpacked(aval: AbstractValue) -> AbstractValue:
            cls = attributes.class_of(context, aval)
            if cls is None or static_objects.ask(context, cls, "compared fields") is None:
                if isinstance(aval, Tuple | Dict):
                    return aval.with_children([*map(unpacked, aval.children())])
                return aval
            names = static_objects.ask(context, cls, "field names") or "?"
            if "?" in names:
                context.fail(f"cannot tell the fields of {aval.describe()}", "Name each of them.")
            return pack(
                {n: unpacked(attributes.attribute(context, aval, n)) for n in names.split()}
            )

        if not attributes.class_of(context, operators.usable(context, obj)):
            context.fail(f"`{function.__name__}` needs a dataclass, not {obj.describe()}")
        return _deepcopy(context, unpacked(obj))


_unpacks(dataclasses.asdict, Dict)
_unpacks(dataclasses.astuple, lambda fields: Tuple(tuple(fields.values())))


def compare_fields(
    context: Context, symbol: StaticObject, left: AbstractValue, right: AbstractValue, /
) -> AbstractValue:
    """A comparison that `dataclass` has written."""
    cls, other = (attributes.class_of(context, side) for side in (left, right))
    if cls is None or other is None or cls.value is not other.value:
        return StaticObject(NotImplemented)
    names = static_objects.ask(context, cls, "compared fields").split()
    sides = (
        Tuple(tuple(attributes.attribute(context, s, n) for n in names)) for s in (left, right)
    )
    return operators.binary(context, symbol.value, *sides)  # type: ignore[arg-type]


def as_record(context: Context, aval: AbstractValue) -> AbstractValue:
    """An instance from outside the kernel, as if it had been made here."""
    cls = attributes.class_of(context, aval)
    if cls is None or not isinstance(aval, StaticObject) or static_objects.is_enum_member(aval):
        return aval
    names = static_objects.ask(context, aval, "own fields").split()
    fields = {name: attributes.own_field(context, aval, cls, name) for name in names}
    return Record(cls, {name: field for name, field in fields.items() if field})


@handles(copy.copy)
def _copy(context: Context, x: AbstractValue) -> AbstractValue:
    if isinstance(x, TaggedUnion):
        return flow.for_each_alternative(context, x, functools.partial(_copy, context))
    if method := attributes.special_method(context, operators.usable(context, x), "__copy__"):
        return calls.call(context, method, ())
    if isinstance(x, Reference) and x.cls:
        from treadle.compiler.frontend.containers import objects

        return objects.copied(context, x)
    if isinstance(x, Vector | Array | Reference):
        return calls.call(context, attributes.attribute(context, x, "copy"), ())
    if isinstance(x, Stack):
        return lists.collected(context, x)
    x = as_record(context, x)
    return x.renamed() if isinstance(x, Mutable) else x


@handles(copy.deepcopy)
def _deepcopy(context: Context, x: AbstractValue) -> AbstractValue:
    copies: dict[object, AbstractValue | None] = {}

    def deep(aval: AbstractValue) -> AbstractValue:
        if attributes.special_method(context, aval, "__deepcopy__"):
            context.fail(f"a kernel cannot run the `__deepcopy__` of {aval.describe()}")
        if isinstance(aval, Stack) and aval.slots and aval.slots.form.holds_mutable:
            context.fail(f"cannot copy the objects in {aval.describe()}", "Write the loop.")
        if isinstance(aval, Reference):
            from treadle.compiler.frontend.containers import displays

            return displays.deep_copy(context, aval)
        key = aval.first if isinstance(aval, Mutable) else aval
        if key not in copies:
            copies[key] = None
            if isinstance(aval, Vector | Array | Stack):
                copies[key] = _copy(context, aval)
            else:
                whole = as_record(context, heap.current(context, aval))
                new = whole.with_children([deep(part) for part in whole.children()])
                copies[key] = new.renamed() if isinstance(new, Mutable) else new
        return copies[key] or context.fail("cannot copy an object that refers to itself")

    return deep(x)
