"""Notes what each expression stands for, so that the interpreter can follow the types of joins."""

import ast
from collections.abc import Callable
from typing import Any, TypeAlias

from treadle.compiler.frontend.context import Context, Frame
from treadle.compiler.frontend.scopes import assigned_names
from treadle.compiler.frontend.values import AbstractValue
from treadle.errors import CompileError
from treadle.tuples import NamedTuple

# A file, and the line and column at which a piece of source starts, and then ends.
Span: TypeAlias = tuple[str, int, int, int, int]


def span_of(file: str, node: Any) -> Span:
    return (file, node.lineno, node.col_offset, node.end_lineno, node.end_col_offset)


class Note(NamedTuple):
    """One copy of an expression: inlining and unrolling make several, whose types may differ."""

    subject: str  # the class of an expression's node, or `name=` for a variable after a statement
    span: Span
    calls: tuple[Span, ...]
    turns: tuple[tuple[Span, int], ...]  # what each unrolled loop iterates over, and how far it is
    aval: AbstractValue


def _is_users(frame: Frame) -> bool:
    return not str(frame.function.value.__globals__.get("__name__")).startswith("treadle.compiler.")


def _is_written(node: ast.expr) -> bool:
    """The front end makes up some variables, and calls of them."""
    name = node.func if isinstance(node, ast.Call) else node
    return not isinstance(name, ast.Name) or name.id.isidentifier()


class Survey:
    """Watches one run of the front end."""

    def __init__(self) -> None:
        self.notes: list[Note] = []
        self.watched: ast.AST | None = None  # the innermost node that is being compiled
        self._turns: dict[Span, int] = {}
        self._failed = False

    def expression(
        self,
        context: Context,
        node: ast.expr,
        evaluate: Callable[[Context, ast.expr], AbstractValue],
    ) -> AbstractValue:
        outer, self.watched = self.watched, node
        try:
            aval = evaluate(context, node)
        finally:
            self.watched = outer
        if _is_written(node):
            self._note(context, type(node).__name__, node, aval)
        return aval

    def _note(self, context: Context, subject: str, node: ast.AST, aval: AbstractValue) -> None:
        *callers, frame = context.frames
        if _is_users(frame):
            calls = tuple(
                span_of(caller.start[0], caller.node)
                for caller in callers
                if _is_users(caller) and caller.node is not None
            )
            span = span_of(frame.start[0], node)
            self.notes.append(Note(subject, span, calls, tuple(self._turns.items()), aval))

    def statement(
        self, context: Context, node: ast.stmt, execute: Callable[[Context, ast.stmt], None]
    ) -> None:
        """Passes over imports and bare calls that only Python can run, such as `breakpoint()`."""
        outer, turns, self.watched = self.watched, self._turns, node
        variables, start = dict(context.frame.variables), len(self.notes)
        try:
            execute(context, node)
        except CompileError:
            file = context.frame.start[0]  # Helpers from elsewhere did not compile.
            self.notes[start:] = [note for note in self.notes[start:] if note.span[0] == file]
            self._failed |= not isinstance(node, ast.Expr | ast.Import | ast.ImportFrom)
            if self._failed:
                raise
            context.frame.variables = variables
        finally:
            self.watched, self._turns = outer, turns
        if isinstance(node, ast.If | ast.For | ast.While):
            for name in context.frame.variables.keys() & assigned_names([node]):
                self._note(context, f"{name}=", node, context.frame.variables[name])

    def turn(self, frame: Frame, position: int) -> None:
        """The loop that is being unrolled has come to its item at this position."""
        if isinstance(self.watched, ast.For) and _is_users(frame):
            span = span_of(frame.start[0], self.watched.iter)
            self._turns = {**self._turns, span: position}
