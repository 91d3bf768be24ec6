"""`raise` and `assert`, whose messages may show run-time numbers."""

import ast
from typing import NoReturn, TypeAlias

from treadle.compiler.frontend import expressions, flow, outside
from treadle.compiler.frontend.context import Context, Left
from treadle.compiler.frontend.promotion import convert
from treadle.compiler.frontend.values import Outside, Scalar, Term, Tuple
from treadle.compiler.ir.nodes import FALSE, Operand
from treadle.compiler.job import PAYLOAD_SLOTS

Message: TypeAlias = list[str | tuple[Operand, str]]


def raise_statement(context: Context, node: ast.Raise) -> NoReturn:
    if node.exc is None:
        context.fail("a bare `raise` cannot be used in a kernel", "Name the exception.")
    call = node.exc if isinstance(node.exc, ast.Call) else ast.Call(node.exc, [], [])
    cls = expressions.evaluate(context, call.func)
    is_class = isinstance(cls, Outside) and isinstance(cls.value, type)
    if not isinstance(cls, Outside) or not is_class or not _is_exception(context, cls):
        context.fail(f"cannot raise {cls.describe()}", "Write `raise SomeError(message)`.")
    if len(call.args) > 1 or call.keywords:
        context.fail(
            "an exception raised in a kernel takes one message at most", "Use an f-string."
        )
    exception = cls.value.__name__ if cls.read is None else cls.read
    _raise(context, node, exception, call.args[0] if call.args else None)


def _is_exception(context: Context, cls: Outside) -> bool:
    return bool(outside.ask(context, cls, "derives from", "builtins.BaseException"))


def assert_statement(context: Context, node: ast.Assert) -> None:
    if __debug__:  # Under `python -O` the function that Python loaded has no assertions.
        holds = expressions.condition(context, node.test).operand
        flow.branch(
            context, holds, lambda: None, lambda: _raise(context, node, "AssertionError", node.msg)
        )


def _raise(
    context: Context, node: ast.stmt, exception: str | int, text: ast.expr | None
) -> NoReturn:
    parts = [] if text is None else message(context, text)
    context.locate(node)
    context.check(FALSE, exception, *parts)
    raise Left


def message(context: Context, node: ast.expr) -> Message:
    """A string, an f-string or a number, as text with holes for run-time values."""
    parts: Message = []
    for piece in node.values if isinstance(node, ast.JoinedStr) else [node]:
        style = ""
        if isinstance(piece, ast.FormattedValue):
            if piece.format_spec is not None:
                style = _fixed_text(context, piece.format_spec)
            piece = piece.value
        parts.extend(_shown(context, expressions.evaluate(context, piece), style))
    if sum(isinstance(part, tuple) for part in parts) > PAYLOAD_SLOTS:
        context.fail(f"a message can show at most {PAYLOAD_SLOTS} run-time numbers")
    return parts


def _fixed_text(context: Context, node: ast.expr) -> str:
    parts = message(context, node)
    if not all(isinstance(part, str) for part in parts):
        context.fail("a format must be known at compile time")
    return "".join(map(str, parts))


def _shown(context: Context, term: Term, style: str) -> Message:
    try:
        match term:
            case Scalar(known=None):
                format(0.0 if term.type.is_float else 0, style)
                return [(convert(context, term, term.type), style)]
            case Scalar():
                return [format(term.known, style)]
            case Outside(str() | None as text):
                return [format(str(text), style)]
    except ValueError as error:
        context.fail(f"the format `{style}` does not suit {term.describe()}: {error}")
    if not isinstance(term, Tuple):
        context.fail(
            f"a message cannot show {term.describe()}", "Show numbers, tuples and strings."
        )
    inner = [part for item in term.items for part in (", ", *_shown(context, item, ""))]
    return ["(", *inner[1:], ",)" if len(term.items) == 1 else ")"]
