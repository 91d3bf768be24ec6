"""Strings, which are known at compile time, and so are worked on then."""

import functools
import itertools
import re
import string
from typing import Any

from treadle.compiler.frontend import builtins, messages, operators, subscripts
from treadle.compiler.frontend.context import Context
from treadle.compiler.frontend.values import (
    AbstractValue,
    Compound,
    List,
    Method,
    StaticObject,
    Tuple,
    literal,
    text_of,
)
from treadle.compiler.job import AS_STR

_CONVERSION = re.compile(r"(%[%sr]|%[+ ]?\d*(?:[di]|(?:\.\d+)?[eEfgG]))")
_METHODS = (
    *("count", "endswith", "find", "index", "lower", "replace", "split", "startswith", "strip"),
    "upper",
)


def characters(context: Context, text: str, path: str = "") -> Tuple:
    return operators.make_tuple(context, [StaticObject(each, path=path) for each in text[:4096]])


def item(context: Context, owner: StaticObject, key: AbstractValue) -> AbstractValue:
    """`owner[key]`."""
    text = str.__str__(owner.value)
    if isinstance(key, Compound) and key.kind == "slice":
        return StaticObject(text[subscripts.known_slice(context, key, owner)])
    return subscripts.get(context, characters(context, text, owner.path), key)


def _as_python(context: Context, aval: AbstractValue) -> Any:
    if isinstance(aval, Tuple):
        return tuple(_as_python(context, part) for part in aval.items)
    text = text_of(aval)
    return operators.known_integer(context, aval, "this argument") if text is None else text


def _format(
    template: str, context: Context, /, *avals: AbstractValue, **named: AbstractValue
) -> AbstractValue:
    given, numbers = {str(n): aval for n, aval in enumerate(avals)} | named, itertools.count()
    message: messages.Message = []
    try:
        for fixed, name, style, conversion in string.Formatter().parse(template):
            message.append(fixed)
            if name is not None:
                aval = given[name or str(next(numbers))]
                message += messages.shown(context, aval, style or AS_STR * bool(conversion))
    except (KeyError, ValueError) as error:
        context.fail(f"cannot fill in this format: {error}", "Use an f-string.")
    return messages.as_text(message)


def interpolated(context: Context, template: str, given: AbstractValue) -> AbstractValue:
    """`template % given`."""
    avals = [*given.items] if type(given) is Tuple else [given]
    message: messages.Message = []
    for position, piece in enumerate(_CONVERSION.split(template)):
        if piece == "%%" or (position % 2 == 0 and "%" not in piece):
            message.append(piece.replace("%%", "%"))
        elif position % 2 and avals:
            aval = builtins.to_int(context, avals.pop(0)) if piece[-1] in "di" else avals.pop(0)
            style = AS_STR if piece in ("%s", "%r") else piece[1:].replace("i", "d")
            message += messages.shown(context, aval, style)
        else:
            context.fail("cannot fill in this format", "Use an f-string.")
    if avals:
        context.fail("this format does not use all of its values")
    return messages.as_text(message)


def attribute(text: str, name: str) -> AbstractValue | None:
    """`text.name`, or None if a kernel has no such method."""

    def method(context: Context, /, *avals: AbstractValue) -> AbstractValue:
        given = _as_python(context, Tuple(avals))
        try:
            result = getattr(text, name)(*given)
        except (TypeError, ValueError) as error:
            context.fail(str(error))
        if isinstance(result, list):
            return operators.make_tuple(context, [*map(StaticObject, result)], List)
        return StaticObject(result) if isinstance(result, str) else literal(result)

    if name == "format":
        return Method(functools.partial(_format, text))
    return Method(method) if name in _METHODS else None
