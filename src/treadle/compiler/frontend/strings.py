"""Strings that are known at compile time, and so are worked on then."""

import functools
import itertools
import re
import string
from typing import Any

from treadle.compiler.frontend import builtins, calls, flow, messages, operators, subscripts
from treadle.compiler.frontend.context import Context, Unreachable
from treadle.compiler.frontend.static_objects import TUPLE_LIMIT
from treadle.compiler.frontend.values import (
    AbstractValue,
    Characters,
    Compound,
    List,
    Method,
    Scalar,
    StaticObject,
    TaggedUnion,
    Tuple,
    literal,
    options_of,
    text_of,
)
from treadle.compiler.ir.nodes import FALSE
from treadle.compiler.job import AS_STR

_CONVERSION = re.compile(r"(%[%sr]|%[+ ]?\d*(?:[di]|(?:\.\d+)?[eEfgG]))")
_FEW_FORMS = 4
_METHODS = (
    *("count", "endswith", "find", "index", "lower", "replace", "split", "startswith", "strip"),
    *("upper", "join", "lstrip", "rstrip", "isalpha", "isdigit", "isupper", "islower", "isspace"),
    "translate",
)


def may_vary(context: Context) -> bool:
    """Whether strings can be made at run time here."""
    if context.host is None or context.job.is_offloaded:
        return False
    from treadle.compiler.frontend.host import characters  # noqa: F401  It has handlers.

    return True


def _at_run_time(context: Context, text: str) -> AbstractValue:
    from treadle.compiler.frontend.host import characters

    return characters.given(context, StaticObject(str.__str__(text)))


def made(context: Context, aval: AbstractValue) -> AbstractValue:
    """An f-string as a string from run time, where that can be. Anything else stays as it is."""
    if not (isinstance(aval, messages.Text) and may_vary(context)):
        return aval
    from treadle.compiler.frontend.host import characters

    return characters.written(context, aval)


def number_in(context: Context, aval: AbstractValue, *base: AbstractValue) -> AbstractValue:
    """`int(aval, base)`, or without one `float(aval)`."""
    if isinstance(aval, TaggedUnion):
        return flow.for_each_alternative(context, aval, lambda o: number_in(context, o, *base))
    if (known := text_of(aval)) is not None and all(map(_is_known, base)):
        try:
            return literal(int(known, _as_python(context, *base)) if base else float(known))
        except ValueError as error:
            context.check(FALSE, "ValueError", str(error))
            raise Unreachable from None
    if not may_vary(context):
        context.fail("this string must be known at compile time")
    from treadle.language import text

    routine = StaticObject(text.integer_in if base else text.number_in)
    return calls.call(context, routine, (aval, *base))


def iterated(context: Context, text: str) -> AbstractValue:
    is_long = len(text) > TUPLE_LIMIT and may_vary(context)
    return _at_run_time(context, text) if is_long else _characters(context, text)


def repeated(context: Context, text: str, count: Scalar) -> AbstractValue:
    known = operators.whole_number(context, count, "a count").known
    if (known is None or known * len(text) > TUPLE_LIMIT) and may_vary(context):
        return operators.binary(context, "*", _at_run_time(context, text), count)
    times = operators.known_integer(context, count, "the count that repeats a string")
    if times * len(text) > TUPLE_LIMIT:
        context.fail(f"a string can be repeated to at most {TUPLE_LIMIT} characters")
    return StaticObject(text * times)


def joined_in_a_loop(
    context: Context, left: AbstractValue, right: AbstractValue
) -> AbstractValue | None:
    """`left + right` at run time, if they are strings that would otherwise take ever more forms."""
    options = (*options_of(left), *options_of(right))
    are_strings = all(text_of(o) is not None or isinstance(o, Characters) for o in options)
    if not (are_strings and len(options) > _FEW_FORMS and may_vary(context)):
        return None
    from treadle.language.text import Methods

    return calls.routine(context, Methods.__add__, left, right)


def _is_known(aval: AbstractValue) -> bool:
    if isinstance(aval, Scalar):
        return aval.known is not None
    is_plain = isinstance(aval, StaticObject | Tuple) or getattr(aval, "kind", "") == "slice"
    return is_plain and all(map(_is_known, aval.children()))


def _characters(context: Context, text: str, path: str = "") -> Tuple:
    return operators.make_tuple(context, [StaticObject(each, path=path) for each in text[:4096]])


def item(context: Context, owner: StaticObject, key: AbstractValue) -> AbstractValue:
    """`owner[key]`."""
    text = str.__str__(owner.value)
    is_slice = isinstance(key, Compound) and key.kind == "slice"
    if (not _is_known(key) if is_slice else len(text) > TUPLE_LIMIT) and may_vary(context):
        return subscripts.get(context, _at_run_time(context, text), key)
    if isinstance(key, Compound) and is_slice:
        return StaticObject(text[subscripts.known_slice(context, key, owner)])
    return subscripts.get(context, _characters(context, text, owner.path), key)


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
        if not all(map(_is_known, avals)) and may_vary(context):
            from treadle.compiler.frontend.host import characters

            own = _at_run_time(context, text) if name == "split" else StaticObject(text)
            if found := characters.attribute(own, name):
                return calls.call(context, found, avals)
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
