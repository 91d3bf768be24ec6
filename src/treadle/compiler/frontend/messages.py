"""Text that may show run-time numbers: f-strings, `print`, and the messages of exceptions."""

import ast
import functools
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass
from typing import TypeAlias, cast

import numpy as np

from treadle.compiler.frontend import calls, elements, expressions, iteration, operators
from treadle.compiler.frontend.context import Context
from treadle.compiler.frontend.registry import handles
from treadle.compiler.frontend.values import (
    NONE,
    AbstractValue,
    Array,
    Characters,
    Complex,
    List,
    Reference,
    Scalar,
    StaticObject,
    Tuple,
    Vector,
    is_none,
    text_of,
)
from treadle.compiler.ir.nodes import Effect, Operand
from treadle.compiler.job import AS_REAL_PART, AS_STR, PAYLOAD_SLOTS

Message: TypeAlias = list[str | tuple[Operand, str]]
_PLAIN = StaticObject("")


@dataclass(eq=False, repr=False)
class Text(AbstractValue):
    """An f-string: fixed text, and numbers with their formats."""

    message: Message

    def type_key(self) -> Hashable:
        return tuple(p if isinstance(p, str) else (p[0].type, p[1]) for p in self.message)

    def children(self) -> Sequence[AbstractValue]:
        return [Scalar(part[0]) for part in self.message if isinstance(part, tuple)]

    def with_children(self, parts: Sequence[AbstractValue]) -> AbstractValue:
        numbers = (cast(Scalar, part).operand for part in parts)
        return Text([p if isinstance(p, str) else (next(numbers), p[1]) for p in self.message])

    def describe(self) -> str:
        return "an f-string"


def formatted(context: Context, node: ast.JoinedStr) -> AbstractValue:
    """The value of an f-string. It is a plain string if it shows nothing from run time."""
    message: Message = []
    start: AbstractValue | None = None  # what comes before, up to a string from run time
    for piece in node.values:
        style = ""
        if isinstance(piece, ast.FormattedValue):
            style = AS_STR if piece.conversion != -1 else ""
            if piece.format_spec is not None:
                given = text_of(expressions.evaluate(context, piece.format_spec))
                if given is None:
                    context.fail("a format must be known at compile time")
                style = given
            piece = piece.value
        aval = expressions.evaluate(context, piece)
        if isinstance(aval, Characters) and not style and context.on_host:
            start, message = _joined(context, start, as_text(message), aval), []
        else:
            message.extend(shown(context, aval, style))
    return _joined(context, start, as_text(message))


def _joined(context: Context, *parts: AbstractValue | None) -> AbstractValue:
    return functools.reduce(functools.partial(operators.binary, context, "+"), filter(None, parts))


def as_text(message: Message) -> AbstractValue:
    fixed = [part for part in message if isinstance(part, str)]
    return StaticObject("".join(fixed)) if len(fixed) == len(message) else Text(message)


def shown(context: Context, aval: AbstractValue, style: str = AS_STR) -> Message:
    """A value as `str` gives it, or as `format` does with a style."""
    plain = style in ("", AS_STR)
    try:
        match operators.usable(context, aval):
            case Scalar(known=known) as number:
                sample = (
                    known
                    if number.weak and known is not None
                    else np.array(known or 0, number.type.name)[()]
                )
                text = str(sample) if style == AS_STR else format(sample, style)
                return [(number.operand, style) if known is None else text]
            case Complex(real, imag) as z:
                value = np.dtype(elements.kind_of(z)[0].name).type(real.known or 0, imag.known or 0)
                text = str(value) if style == AS_STR else format(value, style)
                if real.known is not None and imag.known is not None:
                    return [text]
                return [(real.operand, AS_REAL_PART), (imag.operand, style)]
            case Vector() | Array(shape=(_, *_)) if plain:
                rows = iteration.unpack(context, aval)
                return ["[", *[p for row in rows for p in (" ", *shown(context, row))][1:], "]"]
            case StaticObject(str() | np.dtype() | None as fixed):
                return [format(str(fixed), "" if plain else style)]
            case Text(message) if plain:
                return message
    except (TypeError, ValueError) as error:
        context.fail(f"the format `{style}` does not suit {aval.describe()}: {error}")
    if not isinstance(aval, Tuple) or not plain:
        context.fail(
            f"cannot show {aval.describe()} as text", "Show numbers, vectors, tuples and strings."
        )
    inner = [part for item in aval.items for part in (", ", *shown(context, item))]
    if isinstance(aval, List):
        return ["[", *inner[1:], "]"]
    return ["(", *inner[1:], ",)" if len(aval.items) == 1 else ")"]


@handles(str)
def _to_text(context: Context, aval: AbstractValue, /) -> AbstractValue:
    return aval if isinstance(aval, Characters) else as_text(shown(context, aval))


@handles(format)
def _format(
    context: Context, aval: AbstractValue, style: AbstractValue = _PLAIN, /
) -> AbstractValue:
    if (known := text_of(style)) is None:
        context.fail("a format must be known at compile time")
    return as_text(shown(context, aval, known))


def _in_base(function: Callable[[int], str], style: str) -> None:
    @handles(function)
    def handler(context: Context, aval: AbstractValue, /) -> AbstractValue:
        return _format(context, operators.whole_number(context, aval, "this"), StaticObject(style))


for _function, _style in ((bin, "#b"), (oct, "#o"), (hex, "#x")):
    _in_base(_function, _style)


def within_limit(context: Context, message: Message) -> Message:
    if sum(isinstance(part, tuple) for part in message) > PAYLOAD_SLOTS:
        context.fail(f"one message can show at most {PAYLOAD_SLOTS} run-time numbers")
    return message


@handles(print)
def _print(
    context: Context,
    *avals: AbstractValue,
    sep: AbstractValue = NONE,
    end: AbstractValue = NONE,
    flush: AbstractValue = NONE,
) -> AbstractValue:
    if any(isinstance(aval, Reference) and not aval.cls for aval in avals):
        from treadle.compiler.frontend.containers import printing

        return calls.routine(context, printing.print_all, Tuple(avals), sep, end)
    if context.on_host and any(isinstance(aval, Characters) for aval in avals):
        from treadle.compiler.frontend.host import requests

        def ask(given: AbstractValue) -> AbstractValue:
            requests.call(context, StaticObject(print), given.children(), {"sep": sep, "end": end})
            return NONE

        return requests.for_each_form(context, Tuple(avals), ask)
    between = [" "] if is_none(sep) else shown(context, sep)
    message = [part for aval in avals for part in (*between, *shown(context, aval))]
    message = [*message[len(between) :], *(["\n"] if is_none(end) else shown(context, end))]
    for piece in _pieces(message) if context.on_host else (message,):
        line, payload = context.failure("print", *within_limit(context, piece))
        context.emit(Effect((), "print", payload, context.at, line))
    return NONE


def _pieces(message: Message) -> list[Message]:
    """Each is within the limit, and the parts of a complex number stay together."""
    pieces: list[Message] = [[]]
    for part in message:
        numbers = [each for each in pieces[-1] if isinstance(each, tuple)]
        if len(numbers) >= PAYLOAD_SLOTS - 1 and numbers[-1][1] != AS_REAL_PART:
            pieces.append([])
        pieces[-1].append(part)
    return pieces
