"""The methods of containers on the heap, and the functions that make them.

Most are written in the kernel language, on the few primitives here.
"""

import collections
import functools
import types
from collections.abc import Callable
from dataclasses import replace
from typing import Any

from treadle.compiler.frontend import calls, flow, messages, operators, promotion, strings
from treadle.compiler.frontend.containers import buffers, sequence_routines, table_routines
from treadle.compiler.frontend.context import Context, Unreachable
from treadle.compiler.frontend.values import (
    NONE,
    AbstractValue,
    Characters,
    Complex,
    Compound,
    List,
    Method,
    Partial,
    Reference,
    Scalar,
    StaticObject,
    TaggedUnion,
    Tuple,
    is_none,
)
from treadle.compiler.ir.nodes import FALSE, CheckKind, Operand, integer
from treadle.compiler.ir.operations import constant
from treadle.compiler.ir.types import FLOAT64, INT64, UINT64
from treadle.compiler.requests import REHASH, SEQUENCES, Header
from treadle.language.text import hashed

_CLASSES: dict[str, tuple[type, type]] = {
    "list": (list, sequence_routines.List),
    "deque": (collections.deque, sequence_routines.Deque),
    "dict": (dict, table_routines.Dict),
    "defaultdict": (collections.defaultdict, table_routines.DefaultDict),
    "Counter": (collections.Counter, table_routines.Counter),
    "set": (set, table_routines.Set),
    "frozenset": (frozenset, table_routines.FrozenSet),
    "keys": (type({}.keys()), table_routines.Keys),
    "values": (type({}.values()), table_routines.Values),
    "items": (type({}.items()), table_routines.Items),
}
_GOLDEN = constant(UINT64, 0x9E3779B97F4A7C15)


def class_of(owner: Reference) -> StaticObject:
    return StaticObject(_CLASSES[owner.kind][0])


def length(context: Context, owner: Reference) -> Operand:
    """The mask tells the passes that sums of lengths cannot overflow."""
    word = buffers.read(context, owner, Header.LENGTH if owner.kind in SEQUENCES else Header.COUNT)
    return context.let("and", word, integer(2**42 - 1))


def _whole(context: Context, aval: AbstractValue) -> Operand:
    return promotion.convert(context, operators.whole_number(context, aval, "an index"), INT64)


def _index(context: Context, owner: Reference, key: AbstractValue) -> Operand:
    """An index counted from the start, after checking its bounds."""
    given, size = _whole(context, key), length(context, owner)
    index = context.let("normalise_index", given, size)
    if context.frame.checks:
        message = "index ", given, f" is out of range for a {owner.kind} of ", size
        inside = context.let("in_bounds", index, size)
        context.check(inside, "IndexError", *message, kind=CheckKind.BOUNDS)
    return index


def _is_slice(key: AbstractValue) -> bool:
    return isinstance(key, Compound) and key.kind == "slice"


def _get(context: Context, owner: Reference, key: AbstractValue, /) -> AbstractValue:
    if _is_slice(key):
        return calls.routine(context, sequence_routines.sliced, owner, key)
    return buffers.load(context, owner, _index(context, owner, key))


def _put(
    context: Context, owner: Reference, key: AbstractValue, value: AbstractValue, /
) -> AbstractValue:
    if _is_slice(key):
        return calls.routine(context, sequence_routines.assign_slice, owner, key, value)
    buffers.store(context, owner, _index(context, owner, key), value)
    return NONE


def _mixed(context: Context, word: Operand) -> Operand:
    folded = context.let("xor", word, context.let("shr", word, constant(UINT64, 32)))
    return context.let("mul", folded, _GOLDEN)


def _word_of(context: Context, key: AbstractValue) -> Operand:
    """Equal keys give equal words, whatever the types of their numbers."""
    let = context.let
    match operators.usable(context, key):
        case Scalar() as number if not number.type.is_float:
            return promotion.wrapped(context, number, UINT64)
        case Scalar() as number:
            real = promotion.convert(context, number, FLOAT64)
            fits = let("lt", let("abs", real), constant(FLOAT64, 2.0**63))
            whole = let(
                "exact_convert", let("select", fits, real, constant(FLOAT64, 0)), type=INT64
            )
            same = let("eq", let("convert", whole, type=FLOAT64), real)
            bits = let("bitcast", real, type=UINT64)
            return let("select", same, let("convert", whole, type=UINT64), bits)
        case Complex(real_part, imag):
            return let(
                "add", _word_of(context, real_part), _mixed(context, _word_of(context, imag))
            )
        case Tuple(items) if not isinstance(key, List):
            total: Operand = constant(UINT64, len(items))
            for item in items:
                total = let("add", _mixed(context, total), _word_of(context, item))
            return let("shl", total, constant(UINT64, 3))  # Tuples have no neighbours.
        case TaggedUnion() as choice:
            each = flow.for_each_alternative(
                context, choice, lambda o: Scalar(_word_of(context, o))
            )
            return _word_of(context, each)
        case StaticObject(value) if isinstance(value, str | None) or hasattr(value, "_name_"):
            text = value if isinstance(value, str) else getattr(value, "_name_", "")
            return constant(UINT64, hashed(map(ord, text)))
        case messages.Text() if (made := strings.made(context, key)) is not key:
            return _word_of(context, made)
        case Characters(codes):
            return _word_of(context, calls.routine(context, hashed, codes))
    context.fail(
        f"{key.describe()} cannot be the key of a dict, or be in a set",
        "Use numbers, strings, members of an enum, or tuples of them.",
    )


def _hash(context: Context, _: Reference, key: AbstractValue, /) -> AbstractValue:
    """Of 31 bits, by Fibonacci hashing. The lowest three stay, so neighbours share cache lines."""
    word = _word_of(context, key)

    def let(operation: str, operand: Operand, number: int) -> Operand:
        return context.let(operation, operand, constant(UINT64, number))

    high = let("and", let("shr", _mixed(context, let("shr", word, 3)), 33), -8)
    return Scalar(context.let("convert", context.let("or", high, let("and", word, 7)), type=INT64))


def _lacks(context: Context, _: Reference, key: AbstractValue, /) -> AbstractValue:
    parts = key.items if isinstance(key, Tuple) else (key,)
    is_plain = len(parts) <= 8 and all(isinstance(part, Scalar) for part in parts)
    context.check(FALSE, "KeyError", *(messages.shown(context, key) if is_plain else ["the key"]))
    raise Unreachable


def _rehash(context: Context, owner: Reference) -> None:
    sizes = [owner.form.item(part).size for part in (1, 2)]
    sizes[1] *= owner.form.item(2).used() is not None
    buffers.call(context, REHASH, owner, *map(integer, sizes))


def _on_numbers(primitive: Callable[..., AbstractValue | None]) -> Callable[..., AbstractValue]:
    def handler(context: Context, owner: Reference, /, *numbers: AbstractValue) -> AbstractValue:
        return primitive(context, owner, *(_whole(context, each) for each in numbers)) or NONE

    return handler


def _setter(word: Header) -> Callable[..., AbstractValue]:
    return _on_numbers(lambda context, owner, number: buffers.write(context, owner, word, number))


def _unchecked_put(
    context: Context, owner: Reference, index: AbstractValue, value: AbstractValue, /
) -> AbstractValue:
    buffers.store(context, owner, _whole(context, index), value)
    return NONE


def _append(context: Context, owner: Reference, value: AbstractValue, /) -> AbstractValue:
    buffers.append(context, owner, value)
    return NONE


def _admit(context: Context, owner: Reference, value: AbstractValue, /) -> AbstractValue:
    buffers.admit(context, buffers.item_of(owner), value)
    return NONE


def _like(context: Context, owner: Reference, /) -> AbstractValue:
    return buffers.empty(context, owner.kind, owner.detail, owner.form)


def _new(context: Context, owner: Reference, kind: StaticObject | None = None, /) -> AbstractValue:
    return (
        buffers.empty(context, kind.value)
        if kind
        else buffers.empty(context, owner.kind, owner.detail)
    )


_OF_SEQUENCES = {"__getitem__": _get, "__setitem__": _put, "append": _append}
# For the routines alone. None of them checks its numbers.
_PRIMITIVES: dict[str, Callable[..., AbstractValue]] = {
    **{"at": _on_numbers(buffers.load), "put": _unchecked_put, "push": _append, "admit": _admit},
    **{"reserve": _on_numbers(buffers.reserve), "move": _on_numbers(buffers.move)},
    **{"resize": _setter(Header.LENGTH), "set_count": _setter(Header.COUNT)},
    **{"hash": _hash, "lacks": _lacks, "rehash": _on_numbers(_rehash)},
    "drop_first": _on_numbers(functools.partial(buffers.advance, count=1)),
    "add_first": _on_numbers(functools.partial(buffers.advance, count=-1)),
    "get_count": lambda context, owner: Scalar(buffers.read(context, owner, Header.COUNT), True),
    # An empty container: with a form of its own, with this one's, and this one as another kind.
    **{"new": _new, "like": _like, "view": lambda _, owner, kind: replace(owner, kind=kind.value)},
}
_PARTS = {"slots": 0, "entries": 1, "contents": 2}


def _len(context: Context, owner: Reference, /) -> AbstractValue:
    return Scalar(length(context, owner), True)


def attribute(context: Context, owner: Reference, name: str) -> AbstractValue | None:
    """`owner.name`, or None if there is none."""
    own, routines = _CLASSES[owner.kind]
    if name == "default_factory" and hasattr(own, name):
        return owner.detail
    if context.frame.library and name in _PARTS:
        owner.form.item(0).widen(Scalar(integer(0)))
        return Reference("list", owner.pointer, owner.form, part=_PARTS[name])
    if isinstance(routine := getattr(routines, name, None), types.FunctionType):
        return Partial(StaticObject(routine), (owner,), {})
    handler: Any = _len if name == "__len__" else None
    handler = handler or (_OF_SEQUENCES.get(name) if owner.kind in SEQUENCES else None)
    handler = handler or (_PRIMITIVES.get(name) if context.frame.library else None)
    return Partial(Method(handler), (owner,), {}) if handler else None


def filled(
    context: Context, kind: str, /, *sources: AbstractValue, **named: AbstractValue
) -> Reference:
    """A new container of what some iterables give."""
    detail: AbstractValue = NONE
    if kind == "defaultdict" and sources:
        detail, sources = sources[0], sources[1:]
    new = buffers.empty(context, kind, detail)
    if kind == "deque":
        named = dict(zip(("iterable", "maxlen"), sources, strict=False)) | named
        sources = (named.pop("iterable"),) if "iterable" in named else ()
        if not is_none(most := named.pop("maxlen", NONE)):
            calls.routine(context, sequence_routines.bound, new, most)
    routines = _CLASSES["set" if kind == "frozenset" else kind][1]
    if sources or named:
        fill = getattr(routines, "extend" if kind in SEQUENCES else "update")
        calls.call_function(context, StaticObject(fill), (new, *sources), named)
    return new
