"""Gives each value the type that it has in compiled code, where paths have joined.

After `v = x32[i] if c else 0.5`, `v` is a float32 whichever way the item went. Running one path
cannot show that, so the types come from the front end's survey of the whole kernel.
"""

import operator
from collections import Counter, deque
from collections.abc import Iterable
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from treadle.compiler.frontend import elements, number_unification, values
from treadle.compiler.frontend.powers import NEGATIVE
from treadle.compiler.frontend.static_arrays import vectors
from treadle.compiler.frontend.survey import Note, Span
from treadle.compiler.frontend.values import AbstractValue
from treadle.compiler.ir.promotion import Kind, join_kinds, promote
from treadle.debug import frames, scalars
from treadle.debug.arrays import Vector
from treadle.debug.state import current
from treadle.errors import list_is_full

# The subject and the span of a `Note`.
Key: TypeAlias = tuple[str, Span]

_PROMOTABLE = (*scalars.NUMBER, Vector, tuple, list, deque)


class _Kind(NamedTuple):
    """The types in a value. One that depends on the path taken may have several of these."""

    number: Any = None  # a class
    vector: tuple[Any, tuple[int, ...]] | None = None  # the class of its elements, and its shape
    items: tuple["_Kind", ...] | None = None
    variant: Kind | None = None  # of the number
    capacity: int | None = None  # of a list of run-time length


class _Copy(NamedTuple):
    kind: _Kind
    calls: tuple[Span, ...]
    turns: tuple[tuple[Span, int], ...]


def _kind(aval: AbstractValue) -> _Kind:
    match aval:
        case values.Scalar(variant=variant):
            number = scalars.class_of(elements.kind_of(aval))
            return _Kind(number, variant=variant and variant.kind)
        case values.Complex():
            return _Kind(scalars.class_of(elements.kind_of(aval)))
        case values.Vector(shape):
            return _Kind(vector=(scalars.class_of(vectors.kind_of(aval)), shape))
        case values.Tuple(items):
            return _Kind(items=tuple(map(_kind, items)))
        case values.Stack(slots=slots) if slots:
            return _Kind(capacity=slots.capacity)
        case values.TaggedUnion(_, options):
            fields = zip(*map(_kind, options), strict=True)
            return _Kind(*(next(filter(None, field), None) for field in fields))
    return _Kind()


def by_expression(notes: Iterable[Note]) -> dict[Key, list[_Copy]]:
    """The copies of each expression, or just one if they agree."""
    table: dict[Key, list[_Copy]] = {}
    for subject, span, calls, turns, aval in notes:
        copy = _Copy(_kind(aval), calls, turns)
        table.setdefault((subject, span), []).append(copy)
    return {
        key: copies if any(copy.kind != copies[0].kind for copy in copies) else copies[:1]
        for key, copies in table.items()
    }


def _kind_here(key: Key) -> _Kind:
    launch = current()
    copies: list[_Copy] | None = launch.types.get(key)
    if copies is None or len(copies) == 1:
        return copies[0].kind if copies else _Kind()
    spans, positions = frames.spans(), launch.scheduler.item.positions
    turns = {loop: turn for loop, turn in positions.items() if loop in (launch.unrolled or ())}

    def distance(copy: _Copy) -> tuple[int, int, int]:
        # A call made by an operator may be known only by the statement that it is in.
        inexact = [*(Counter(copy.calls) - spans).elements()]
        absent = sum(not any(_holds(call, span) for span in spans) for call in inexact)
        absent += sum(turns.get(loop) != turn for loop, turn in copy.turns)
        return absent, len(inexact), -len(copy.calls)  # A recursion's outer levels match too.

    place = key, frozenset(spans.items()), *turns.items()
    if place not in launch.types_by_place:
        launch.types_by_place[place] = min(copies, key=distance).kind
    kind: _Kind = launch.types_by_place[place]
    return kind


def _holds(outer: Span, inner: Span) -> bool:
    return outer[0] == inner[0] and outer[1:3] <= inner[1:3] and inner[3:] <= outer[3:]


def is_typed(key: Key) -> bool:
    """Whether a variable holds numbers here, and so has been assigned on every path."""
    return any(_kind_here(key))


def joined(key: Key, value: Any) -> Any:
    """The value of an expression, promoted if it has come through a join."""
    return _promoted(value, _kind_here(key)) if isinstance(value, _PROMOTABLE) else value


def _widens(old: Any, new: Any) -> bool:
    if old is new or (_is_complex(old) and not _is_complex(new)):
        return False
    first, second = scalars.kind_of(old), scalars.kind_of(new)
    return second in (promote(first, second), join_kinds(first, second))


def _is_complex(cls: Any) -> bool:
    return issubclass(cls, complex | np.complexfloating)


def _promoted(value: Any, kind: _Kind) -> Any:
    if isinstance(value, scalars.NUMBER):
        if kind.variant and isinstance(value, int | np.integer):
            own = scalars.kind_of(type(value))
            if not issubclass(kind.number, int) or number_unification.takes_variant(
                own, kind.variant
            ):
                return scalars.convert(value, scalars.class_of(kind.variant))
        if kind.number:
            wider = _widens(type(value), kind.number)
            return scalars.convert(value, kind.number) if wider else value
        if kind.vector:  # The sum of no vectors.
            return Vector.of(np.full(kind.vector[1], value), kind.vector[0])
    elif isinstance(value, Vector):
        if kind.vector and value.dtype.names is None and _widens(value.kind, kind.vector[0]):
            return value.seen_as(kind.vector[0])
    elif kind.capacity and isinstance(value, list | deque):
        current().scheduler.item.capacities[id(value)] = value, kind.capacity
        require_room(value)
    elif isinstance(value, tuple | list) and kind.items and len(value) == len(kind.items):
        parts = list(map(_promoted, value, kind.items))
        if not all(map(operator.is_, parts, value)):
            if isinstance(value, tuple):
                return tuple.__new__(type(value), parts)
            if id(value) in current().outside:
                return parts
            value[:] = parts  # It may have other names.
    return value


def require_room(items: Any) -> None:
    """Raise as compiled code does, if a list has outgrown its private memory."""
    _, capacity = current().scheduler.item.capacities.get(id(items), (None, len(items)))
    if len(items) > capacity:
        raise OverflowError(list_is_full(capacity))


def power(span: Span, base: Any, exponent: Any, result: Any) -> Any:
    """An int to a negative power is a float only where the compiler makes it one."""
    are_whole = all(isinstance(number, int | np.integer) for number in (base, exponent))
    if are_whole and type(result) is float and span[:3] in current().whole_powers:
        raise ValueError(NEGATIVE)
    return result
