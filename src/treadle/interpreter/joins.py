"""Gives each value the type that it has in compiled code, where paths have joined.

After `v = x32[i] if c else 0.1`, `v` is a float32 whichever way the item went. Running one path
cannot show that, so the types come from the front end's survey of the whole kernel.
"""

import operator
from collections.abc import Iterable
from typing import Any, NamedTuple, TypeAlias

from treadle.compiler.frontend.survey import Note, Span
from treadle.compiler.frontend.values import Term, Tuple
from treadle.interpreter import frames, library, scalars
from treadle.interpreter.state import current

# The subject and the span of a `Note`.
Key: TypeAlias = tuple[str, Span]


class _Copy(NamedTuple):
    kind: Any  # a class of numbers, a tuple of kinds, or None
    calls: tuple[Span, ...]
    turns: tuple[tuple[Span, int], ...]


def _kind(term: Term) -> Any:
    return tuple(map(_kind, term.items)) if isinstance(term, Tuple) else library.kind_of(term)


def by_expression(notes: Iterable[Note]) -> dict[Key, list[_Copy]]:
    """The copies of each expression, or just one if they agree."""
    table: dict[Key, list[_Copy]] = {}
    for subject, span, calls, turns, term in notes:
        copy = _Copy(_kind(term), calls, turns)
        table.setdefault((subject, span), []).append(copy)
    return {
        key: copies if any(copy.kind != copies[0].kind for copy in copies) else copies[:1]
        for key, copies in table.items()
    }


def kind_here(key: Key) -> Any:
    launch = current()
    copies = launch.types.get(key)
    if copies is None or len(copies) == 1:
        return copies and copies[0].kind
    spans, turns = frames.spans(), launch.turns.item.positions

    def distance(copy: _Copy) -> tuple[int, int]:
        # A call made by an operator may be known only by the statement that it is in.
        inexact = [call for call in copy.calls if call not in spans]
        absent = sum(not any(_holds(call, span) for span in spans) for call in inexact)
        return absent + sum(turns.get(loop) != turn for loop, turn in copy.turns), len(inexact)

    return min(copies, key=distance).kind


def _holds(outer: Span, inner: Span) -> bool:
    return outer[0] == inner[0] and outer[1:3] <= inner[1:3] and inner[3:] <= outer[3:]


def joined(key: Key, value: Any) -> Any:
    """The value of an expression, promoted if it has come through a join."""
    if not isinstance(value, (*scalars.NUMBER, tuple)):
        return value
    return _promoted(value, kind_here(key))


def _promoted(value: Any, kind: Any) -> Any:
    if kind is None or type(value) is kind:
        return value
    if not isinstance(kind, tuple):
        wider = isinstance(value, scalars.NUMBER) and scalars.promote(type(value), kind) is kind
        return scalars.convert(value, kind) if wider else value
    if not isinstance(value, tuple) or len(value) != len(kind):
        return value
    parts = list(map(_promoted, value, kind))
    return value if all(map(operator.is_, parts, value)) else tuple.__new__(type(value), parts)


def power(key: Key, result: Any) -> Any:
    """An int to a negative power is a float only if the compiler knows the exponent."""
    if type(result) is float and kind_here(key) is int:
        raise ValueError("an integer to a negative power: make the base a float")
    return result
