"""`parts_at` and `with_parts`."""

import json
from collections.abc import Sequence
from typing import Any

from treadle.compiler.frontend import calls, heap, static_objects
from treadle.compiler.frontend.context import Context
from treadle.compiler.frontend.registry import handles
from treadle.compiler.frontend.values import (
    AbstractValue,
    Array,
    Scalar,
    StaticObject,
    Tuple,
    text_of,
)
from treadle.compiler.ir.nodes import FALSE, Operand
from treadle.language import parts


def _child(context: Context, holder: AbstractValue, step: Any) -> AbstractValue:
    if isinstance(step, int):
        return heap.current(context, holder).children()[step]
    assert isinstance(holder, StaticObject)
    name, key = step
    found = static_objects.follow(
        context, holder, name, key, "launch" if name == "field" else "cell"
    )
    assert found is not None
    return found


@handles(parts.parts_at)
def _parts_at(context: Context, root: AbstractValue, places: AbstractValue) -> AbstractValue:
    found = []
    for paths in json.loads(text_of(places) or ""):
        found.append(root)
        for step in paths[0]:
            found[-1] = _child(context, found[-1], step)
    return Tuple(tuple(found))


@handles(parts.is_among)
def _is_among(context: Context, array: AbstractValue, given: AbstractValue) -> AbstractValue:
    found: Operand = FALSE
    for part in given.children():
        if isinstance(array, Array) and isinstance(part, Array):
            found = context.let("or", found, context.let("eq", array.pointer, part.pointer))
    return Scalar(found)


def _replaced(
    context: Context, holder: AbstractValue, path: Sequence[Any], part: AbstractValue
) -> AbstractValue:
    """An object from outside stays the same value, which is how a table is recognised."""
    if not path:
        return part
    child = _replaced(context, _child(context, holder, path[0]), path[1:], part)
    if isinstance(holder, StaticObject):
        static_objects.canonical(context, holder)
        context.substitutes[id(holder.value), path[0][0], path[0][1]] = child
        return holder
    children = heap.current(context, holder).children()
    return holder.with_children([*children[: path[0]], child, *children[path[0] + 1 :]])


@handles(parts.with_parts)
def _with_parts(
    context: Context,
    root: AbstractValue,
    places: AbstractValue,
    given: AbstractValue,
    function: AbstractValue,
) -> AbstractValue:
    before, context.substitutes = context.substitutes, dict(context.substitutes)
    try:
        for paths, part in zip(json.loads(text_of(places) or ""), given.children(), strict=True):
            for path in paths:
                root = _replaced(context, root, path, part)
        with context.in_place():  # A helper that is compiled once would keep the old parts.
            return calls.call(context, function, (root,))
    finally:
        context.substitutes = before
