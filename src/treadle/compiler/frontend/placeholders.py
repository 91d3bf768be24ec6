"""Gives the placeholders of `capture/placeholders.py` the values that `substituting` has chosen."""

from collections.abc import Sequence
from typing import cast

from treadle.capture.fingerprints import entry_name
from treadle.capture.placeholders import Holder, Placeholder
from treadle.compiler.frontend import attributes, calls, static_objects
from treadle.compiler.frontend.context import Context
from treadle.compiler.frontend.registry import handles
from treadle.compiler.frontend.values import NONE, AbstractValue, Dict, List, Record, StaticObject
from treadle.language.placeholders import substituting


class _Substitution:
    def __init__(self, context: Context, arrays: Sequence[AbstractValue]) -> None:
        self._context, self._arrays = context, arrays
        self._objects: dict[int, AbstractValue] = {}
        self.reads: set[int] = set()  # those that lead to a placeholder

    def __call__(self, found: StaticObject) -> AbstractValue | None:
        context, value, read = self._context, found.value, found.read
        if read is None or not isinstance(value, Placeholder | Holder):
            return None
        while read >= 0:
            self.reads.add(read)
            read = context.recorder.reads[read].parent
        if isinstance(value, Placeholder):
            return self._arrays[value.number]
        if value.number not in self._objects:
            own = context.recorder.read(cast(int, found.read), "field", "instance", False)
            # Within a cycle, it is met again as an object from outside.
            self._objects[value.number] = outside = StaticObject(value.instance, own)
            self._objects[value.number] = _copy_of(context, outside)
        return self._objects[value.number]


def _copy_of(context: Context, outside: StaticObject) -> AbstractValue:
    def part(step: str, key: object) -> AbstractValue:
        return static_objects.follow(context, outside, step, key, "launch") or NONE

    if isinstance(outside.value, list):
        return List(tuple(part("item", n) for n in range(len(outside.value))))
    if isinstance(outside.value, dict):
        return Dict({key: part("entry", entry_name(key)) for key in outside.value})
    cls = static_objects.class_of(context, outside)
    names = static_objects.ask(context, outside, "own fields").split()
    return Record(cls, {n: attributes.own_field(context, outside, cls, n) or NONE for n in names})


@handles(substituting)
def _substituting(context: Context, arrays: AbstractValue, body: AbstractValue) -> AbstractValue:
    before, substitution = context.substitute, _Substitution(context, arrays.children())
    context.substitute = substitution
    try:
        with context.in_place():
            return calls.call(context, body, ())
    finally:
        context.substitute = before
        for read in substitution.reads:
            if not isinstance(context.avals.get(read), StaticObject) and (
                context.recorder.reads[read].parent >= 0
            ):
                context.avals.pop(read, None)
