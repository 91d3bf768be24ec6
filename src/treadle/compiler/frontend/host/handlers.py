"""`try` and `except` in host code. A check that a handler catches becomes a jump to it."""

import ast
import builtins
import functools
from collections.abc import Sequence

import numpy as np

from treadle.compiler.diagnostics import compile_error
from treadle.compiler.frontend import expressions, flow, scopes, statements, static_objects
from treadle.compiler.frontend.context import Context, Frame, Unreachable
from treadle.compiler.frontend.values import DeferredError, Scalar, StaticObject, Tuple
from treadle.compiler.ir.loops import NOTHING
from treadle.compiler.ir.nodes import FALSE, Check, If, Label, Operand, Region, Statement
from treadle.compiler.ir.traversal import walk
from treadle.tuples import NamedTuple


class Handler(NamedTuple):
    classes: Sequence[StaticObject]
    label: Label
    frame: Frame


def _catches(context: Context, handler: Handler, exception: str | int) -> bool:
    """The exception is as in a `Failure`. Running out of memory or of depth is never caught."""
    if exception in ("MemoryError", "RecursionError"):
        return False
    if isinstance(exception, str):
        raised = getattr(builtins, exception, None) or getattr(np.linalg, exception)
        return any(issubclass(raised, cls.value) for cls in handler.classes)
    own = StaticObject(context.recorder.values[exception], exception)
    answers = (static_objects.relate(context, own, "subclass", cls) for cls in handler.classes)
    return any(isinstance(answer, Scalar) and answer.known for answer in answers)


def is_awaited(context: Context, exception: str) -> bool:
    return any(_catches(context, handler, exception) for handler in context.handlers)


def jump_unless(context: Context, condition: Operand, handler: Handler) -> None:
    if condition == FALSE:
        context.leave(handler.label, handler.frame.variables, handler.frame)
    body: list[Statement] = []
    with context.appending_to(body):
        context.leave(handler.label, handler.frame.variables, handler.frame)
    context.emit(If((), condition, NOTHING, Region(body, None), context.at))


def caught(context: Context, condition: Operand, exception: str | int) -> bool:
    """Emit a check as a jump, if a handler catches its exception."""
    for handler in context.handlers:
        if _catches(context, handler, exception):
            jump_unless(context, condition, handler)
            return True
    return False


def _handler(context: Context, clause: ast.ExceptHandler) -> Handler:
    given = expressions.evaluate(context, clause.type) if clause.type else StaticObject(Exception)
    classes = []
    for cls in given.items if isinstance(given, Tuple) else (given,):
        if not (isinstance(cls, StaticObject) and isinstance(cls.value, type)):
            context.fail(f"`except` needs a class of exception, not {cls.describe()}")
        classes.append(cls)
    return Handler(classes, Label(), context.frame)


def _attempt(context: Context, node: ast.Try, handlers: Sequence[Handler]) -> None:
    outer, start = (context.handlers, context.instances, context.on_stop), len(context.body)
    context.handlers, context.instances = [*handlers, *context.handlers], None
    if any(_catches(context, handler, "StopIteration") for handler in handlers):
        context.on_stop = []
    has_ended = False
    try:
        with context.appending_to(context.body, nests=False):
            statements.execute_all(context, node.body)
            has_ended = True
    finally:
        context.handlers, context.instances, context.on_stop = outer
    for check in (s for s in walk(Region(context.body[start:], None)) if isinstance(s, Check)):
        if any(_catches(context, handler, check.failure.exception) for handler in handlers):
            raise compile_error(
                "`except` cannot catch what a whole array's elements, a parallel loop or a "
                "recursion may raise here",
                check.at,
                "Move this out of the `try`, or name only the exceptions that you mean.",
            )
    if not has_ended:
        raise Unreachable


def run(context: Context, node: ast.Try) -> None:
    if node.finalbody or scopes.yields(node.body):
        what = "`finally`" if node.finalbody else "`yield` within `try`"
        context.fail(f"{what} cannot be used in a kernel", "Move it after the `try`.")
    frame, done = context.frame, Label()
    handlers = [_handler(context, clause) for clause in node.handlers]

    def up_to(count: int) -> None:
        """The body, and then so many of the handlers."""
        if count:
            clause = node.handlers[count - 1]
            flow.statement_block(
                context, handlers[count - 1].label, functools.partial(up_to, count - 1)
            )
            if clause.name:
                cause = f"the exception `{clause.name}` cannot be used in a kernel"
                frame.variables[clause.name] = DeferredError(cause, "Tell them by their classes.")
            statements.execute_all(context, clause.body)
        else:
            _attempt(context, node, handlers)
            statements.execute_all(context, node.orelse)
        context.leave(done, frame.variables)

    flow.statement_block(context, done, functools.partial(up_to, len(handlers)))
