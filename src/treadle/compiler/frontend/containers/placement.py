"""Puts on the heap the lists, dicts and objects that need it. The others are taken apart."""

import itertools
from typing import NoReturn, cast

from treadle.compiler.frontend import calls, heap, instances, messages, strings
from treadle.compiler.frontend.containers import (
    arguments,
    buffers,
    fields,
    forms,
    objects,
    table_routines,
)
from treadle.compiler.frontend.context import Context
from treadle.compiler.frontend.open_arrays import MustBeInMemory
from treadle.compiler.frontend.signatures import descendants
from treadle.compiler.frontend.values import (
    OUTSIDE,
    AbstractValue,
    Dict,
    List,
    Mutable,
    Record,
    Reference,
    StaticObject,
    TaggedUnion,
    Tuple,
    rebuilt,
)


def made(context: Context, aval: AbstractValue, since: int = -1) -> AbstractValue:
    """What the current expression gives. Nothing else names what is newer than `since` in it."""
    if not (context.has_heap and aval.holds_mutable):
        return aval
    count = itertools.count()

    def placed(aval: AbstractValue) -> AbstractValue:
        if isinstance(aval, Mutable) and (aval.site is not None or aval.born <= since):
            return aval
        if not (aval.holds_mutable and isinstance(aval, Tuple | Dict | Record)):
            return aval
        if isinstance(aval, Mutable):
            aval.site = forms.site_of(context, (forms.kind_on_heap(aval), next(count)))
        aval = rebuilt(aval, [*map(placed, aval.children())]) if since >= 0 else aval
        if isinstance(aval, Mutable) and aval.site in forms.inference_of(context).on_heap:
            return _copied(context, aval)
        if isinstance(aval, Record):
            _note_links(context, aval, Tuple(tuple(aval.children())))
        return aval

    return placed(aval)


def set_field(context: Context, owner: AbstractValue, name: str, value: AbstractValue) -> None:
    """Of an object of any kind."""
    if isinstance(owner, Record):
        _note_links(context, owner, value)
        instances.set_in_record(context, owner, name, value)
    elif isinstance(owner, Reference):
        objects.put(context, owner, name, value)
    else:
        fields.put(context, cast(StaticObject, owner), name, value)


def _note_links(context: Context, owner: Record, value: AbstractValue) -> None:
    """An object that leads to another of its class is a node, of a list or a tree of any size."""
    for part in descendants(value):
        if isinstance(part, Record | Reference) and forms.kind_on_heap(part) is owner.cls.value:
            if isinstance(part, Record):
                forms.inference_of(context).move_to_heap(part)
            if forms.inference_of(context).move_to_heap(owner):
                raise MustBeInMemory(set())


def note_nesting(context: Context, result: AbstractValue) -> None:
    """So is a list or a dict that a recursion puts within another from the same place."""
    for outer in descendants(result):
        if isinstance(outer, List | Dict) and outer.site is not None:
            inner = (part for child in outer.children() for part in descendants(child))
            if any(getattr(part, "site", None) == outer.site for part in inner):
                start_again(context, outer)


def _copied(context: Context, aval: Mutable) -> Reference:
    form = forms.inference_of(context).new_form(aval.site or forms.site_of(context, type(aval)))
    if isinstance(aval, Record):
        return objects.make(context, aval.cls, form, aval.fields)
    if isinstance(aval, Dict):
        from treadle.compiler.frontend import dicts

        table = buffers.empty(context, "dict", form=form)
        for key, value in aval.items.items():
            given = (table, dicts.as_value(context, key), value)
            calls.routine(context, table_routines.Dict.__setitem__, *given)
        return table
    items = buffers.empty(context, "list", form=form)
    for item in aval.children():
        buffers.append(context, items, item)
    return items


def moved(context: Context, aval: Mutable) -> Reference:
    """Have a list, a dict or an object be on the heap. What this gives stands in for it."""
    aval = heap.current(context, aval)  # type: ignore[assignment]
    if not forms.inference_of(context).move_to_heap(aval) and OUTSIDE not in aval.identities:
        context.fail(
            f"{aval.describe()} that was made in this way cannot grow, or be kept in what does",
            "Take a `.copy()` of it first.",
        )
    if isinstance(aval.site, arguments.Source):
        return arguments.loaded(context, aval)
    return _copied(context, aval)


def start_again(context: Context, aval: Mutable) -> NoReturn:
    """With this on the heap."""
    moved(context, aval)
    raise MustBeInMemory(set())


def storable(context: Context, aval: AbstractValue) -> AbstractValue:
    """The value as a container can hold it."""

    def converted(aval: AbstractValue) -> AbstractValue:
        if isinstance(aval, List | Dict | Record):
            return moved(context, aval)
        if isinstance(aval, messages.Text):
            return strings.made(context, aval)
        if isinstance(aval, TaggedUnion) and aval.holds_mutable:
            for option in aval.options:
                converted(option)
            raise MustBeInMemory(set())
        if isinstance(aval, StaticObject | Mutable) or not (
            aval.holds_mutable or type(aval) is Tuple
        ):
            return aval
        return rebuilt(aval, [*map(converted, aval.children())])

    aval = converted(heap.current(context, aval))
    forms.require_storable(context, aval)
    return aval
