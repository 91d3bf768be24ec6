"""Sends each subscript to a list, a dict, a vector or a record, or on to `subscripts.py`."""

import numpy as np

from treadle.compiler.frontend import (
    attributes,
    calls,
    flow,
    heap,
    operators,
    static_objects,
    subscripts,
)
from treadle.compiler.frontend.context import Context
from treadle.compiler.frontend.values import (
    AbstractValue,
    Array,
    Compound,
    Dict,
    Fields,
    List,
    Record,
    Reference,
    Stack,
    StaticObject,
    TaggedUnion,
    Tuple,
    Vector,
    rebuilt,
    text_of,
)


def _with_arrays(context: Context, key: AbstractValue) -> AbstractValue:
    """In NumPy's subscripts, a range or an inner tuple is an array of indices."""

    def converted(part: AbstractValue) -> AbstractValue:
        if isinstance(part, Compound) and part.kind == "range":
            return calls.call(context, StaticObject(np.arange), part.arguments)
        if type(part) is Tuple and part.items:
            is_index = [getattr(n, "operand", None) for n in part.items] == [*context.indices]
            return part if is_index else List(part.items)  # The former is likelier a mistake.
        return operators.for_numpy(context, part) if isinstance(part, Reference) else part

    return rebuilt(key, [*map(converted, key.items)]) if type(key) is Tuple else converted(key)


def get(
    context: Context, owner: AbstractValue, key: AbstractValue, name: str = "an array"
) -> AbstractValue:
    """`owner[key]`."""
    if isinstance(owner, Vector | Array):
        key = _with_arrays(context, key)
        if part := flow.for_each_form(context, key, lambda one: get(context, owner, one, name)):
            return part
    match owner:
        case TaggedUnion(_, options) if owner.holds_mutable or any(map(text_of, options)):
            return flow.for_each_alternative(context, owner, lambda o: get(context, o, key, name))
        case Vector():
            from treadle.compiler.frontend.static_arrays import views

            return views.subscripted(context, owner, key, subscripts.get(context, owner, key, name))
        case List() | Stack():
            from treadle.compiler.frontend import lists

            found = lists.get(context, owner, key)
        case StaticObject() if static_objects.is_enum(owner):
            members = static_objects.members(context, owner, aliases=True)
            return get(context, members, key, name)
        case StaticObject(str()):
            from treadle.compiler.frontend import strings

            return strings.item(context, owner, key)
        case Compound("range"):
            from treadle.compiler.frontend import iteration_routines

            if isinstance(key, Compound):
                return calls.routine(context, iteration_routines.part_of_range, owner, key)
            return calls.routine(context, iteration_routines.item_of_range, owner, key)
        case Dict():
            from treadle.compiler.frontend import dicts

            found = dicts.get(context, owner, key, name)
        case _:
            return subscripts.get(context, owner, key, name)
    return operators.usable(context, heap.current(context, found))


def put(
    context: Context, owner: AbstractValue, key: AbstractValue, value: AbstractValue, name: str
) -> None:
    """`owner[key] = value`."""
    if isinstance(owner, Vector | Array):
        key, value = _with_arrays(context, key), operators.for_numpy(context, value)
        if flow.for_each_form(context, key, lambda one: put(context, owner, one, value, name)):
            return
    match owner:
        case TaggedUnion(tag, options) if owner.holds_mutable:
            flow.cases(
                context,
                tag.operand,
                len(options),
                lambda n: put(context, options[n], key, value, name),
            )
        case Vector() if isinstance(value, TaggedUnion) and all(
            isinstance(option, Vector | Array) for option in value.options
        ):
            rows = value.options
            flow.cases(
                context,
                value.tag.operand,
                len(rows),
                lambda n: put(context, owner, key, rows[n], name),
            )
        case Vector():
            from treadle.compiler.frontend.static_arrays import mutation

            mutation.put(context, owner, key, value, name)
        case List() | Stack():
            from treadle.compiler.frontend import lists

            lists.put(context, owner, key, value)
        case Dict():
            from treadle.compiler.frontend import dicts

            dicts.put(context, owner, key, value)
        case Fields():
            from treadle.compiler.frontend import records

            if isinstance(field := records.get(context, owner, key), Vector):
                put(context, field, StaticObject(Ellipsis), value, "the field")
            else:
                heap.change(context, owner, lambda now: records.replaced(context, now, key, value))
        case Record():
            _call(context, owner, "__setitem__", "assign to", key, value)
        case _:
            subscripts.put(context, owner, key, value, name)


def delete(context: Context, owner: AbstractValue, key: AbstractValue) -> None:
    """`del owner[key]`."""
    if context.has_heap and isinstance(owner, List) and isinstance(key, Compound):
        from treadle.compiler.frontend.containers import placement

        placement.start_again(context, owner)
    if isinstance(owner, List | Stack | Dict):
        calls.call(context, attributes.attribute(context, owner, "pop"), (key,))
    else:
        _call(context, owner, "__delitem__", "delete", key)


def _call(
    context: Context, owner: AbstractValue, name: str, verb: str, *arguments: AbstractValue
) -> None:
    method = attributes.special_method(context, operators.usable(context, owner), name)
    if method is None:
        context.fail(f"cannot {verb} an item of {owner.describe()}")
    calls.call(context, method, arguments)
