"""Strings that host code on a CPU knows only at run time. `language/text.py` has their methods."""

import functools
import re
from collections.abc import Sequence
from dataclasses import replace
from typing import cast

from treadle.compiler.frontend import calls, flow, messages
from treadle.compiler.frontend.context import Context
from treadle.compiler.frontend.host import requests
from treadle.compiler.frontend.host.handles import unseen
from treadle.compiler.frontend.registry import handles
from treadle.compiler.frontend.values import (
    AbstractValue,
    Array,
    Characters,
    Method,
    Partial,
    Scalar,
    StaticObject,
    TaggedUnion,
    Tuple,
    literal,
    text_of,
)
from treadle.compiler.ir.nodes import Operand, Value, integer
from treadle.compiler.ir.types import BOOL, FLOAT64, INT64, POINTER, UINT32, UINT64
from treadle.compiler.job import AS_STR
from treadle.language import text

_SHORT = 64  # characters
_OF_INTEGERS, _BASES = re.compile(r"(#)?(0\d+)?([bodx]?)"), {"b": 2, "o": 8, "x": 16}
# These follow Unicode's tables, or are rare in loops, and so are left to Python.
_MAKERS = [
    "upper",
    "lower",
    "swapcase",
    "capitalize",
    "title",
    "strip",
    "lstrip",
    "rstrip",
    "replace",
]
_TESTS = ["isalpha", "isdigit", "isalnum", "isspace", "isupper", "islower"]


def _from_python(context: Context, given: Sequence[AbstractValue]) -> Characters:
    (found,) = requests.call(context, requests.Named("codes_of"), given, {}, [(UINT32, 1)])
    return Characters(cast(Array, found))


def given(context: Context, source: StaticObject) -> Characters:
    """A string from outside, which is converted once, at the start of the function."""
    host, key = context.host, source.value if source.read is None else source.read
    assert host is not None
    if key not in host.strings:
        with context.appending_to(host.prologue, nests=False), unseen(context):
            host.strings[key] = _from_python(context, (source,))
    return host.strings[key]


def written(context: Context, message: messages.Text) -> AbstractValue:
    """Integers are written here, and whatever else by Python."""

    def piece(part: str | tuple[Operand, str]) -> AbstractValue:
        if isinstance(part, str):
            return StaticObject(part)
        found = _OF_INTEGERS.fullmatch(part[1].replace(AS_STR, ""))
        if found and part[0].type.is_integer and part[0].type != UINT64:
            prefix = StaticObject("0" + found[3] if found[1] and found[3] in _BASES else "")
            given = literal(_BASES.get(found[3], 10)), literal(int(found[2] or 0)), prefix
            return calls.routine(context, text.digits, Scalar(part[0]), *given)
        context.prefer_order()
        return _from_python(context, (messages.Text([part]),))

    pieces = (piece(part) for part in message.message if part)
    return functools.reduce(functools.partial(calls.routine, context, text.Methods.__add__), pieces)


def number(context: Context, string: AbstractValue, *base: AbstractValue) -> AbstractValue:
    """`int(string, base)`, or without one `float(string)`."""
    context.prefer_order()
    results = [(INT64 if base else FLOAT64, -1)]
    (found,) = requests.call(context, requests.Named("number_in"), (string, *base), {}, results)
    return replace(cast(Scalar, found), weak=True)


handles(text.number_in)(number)
handles(text.single_spaced)(lambda context, s: _from_python(context, (s, StaticObject("words"))))


def unknown() -> Characters:
    """The type of those in a container from outside, which lie in one array."""
    offset, size = Value(INT64), Value(INT64)
    layout = offset, (size,), (integer(UINT32.size),)
    return Characters(Array(UINT32, Value(POINTER), *layout, True, False, frozenset()))


def item(context: Context, owner: Characters, position: Operand) -> Characters:
    array = owner.codes
    offset = context.let("add", array.offset, context.let("mul", position, array.strides[0]))
    return Characters(replace(array, offset=offset, shape=(integer(1),)))


def attribute(owner: AbstractValue, name: str) -> AbstractValue | None:
    if name in (*_MAKERS, *_TESTS):
        return Partial(Method(_by_python), (StaticObject(name), owner), {})
    if name == "__eq__":
        return Partial(Method(_equal), (owner,), {})
    found = vars(text.Methods).get(name)
    return Partial(StaticObject(found), (owner,), {}) if callable(found) else None


def _equal(context: Context, owner: Characters, other: AbstractValue) -> AbstractValue:
    """An argument that is compared with a literal is an option, and is better compiled in."""
    assert context.host is not None
    arguments = (each for key, each in context.host.strings.items() if isinstance(key, int))
    if text_of(other) and any(each.codes.shape == owner.codes.shape for each in arguments):
        context.fail("this string must be known at compile time")
    return calls.routine(context, text.Methods.__eq__, owner, other)


def _by_python(context: Context, name: StaticObject, /, *avals: AbstractValue) -> AbstractValue:
    def ask(all_given: AbstractValue) -> AbstractValue:
        given = (name, *all_given.children())
        if name.value in _MAKERS:
            return _from_python(context, given[1:2] + given[:1] + given[2:])
        return requests.call(context, requests.Named("answer_of"), given, {}, [(BOOL, -1)])[0]

    context.prefer_order()
    return requests.for_each_form(context, Tuple(avals), ask)


@handles(text.codes)
def _codes(context: Context, aval: AbstractValue) -> AbstractValue:
    if isinstance(aval, TaggedUnion):
        return flow.for_each_alternative(context, aval, functools.partial(_as_array, context))
    known = text_of(aval)
    if known is not None and 0 < len(known) <= _SHORT:
        return Tuple(tuple(literal(ord(each)) for each in known))
    return _as_array(context, aval)


def _as_array(context: Context, aval: AbstractValue) -> Array:
    if (known := text_of(aval)) is not None:
        aval = given(context, StaticObject(str.__str__(known)))
    if isinstance(aval, messages.Text):
        aval = written(context, aval)
    if not isinstance(aval, Characters):
        context.fail(f"this needs a string, not {aval.describe()}")
    return aval.codes


handles(text.of_codes)(lambda context, array: Characters(array))
