"""Executes statements."""

import ast
import contextlib
import sys
from collections.abc import Sequence
from typing import Any

from treadle.capture.fingerprints import is_versioned
from treadle.compiler.frontend import (
    assignments,
    attributes,
    calls,
    expressions,
    flow,
    generators,
    heap,
    items,
    iteration,
    raising,
    refinement,
    remedies,
    scopes,
    unrolling,
)
from treadle.compiler.frontend.context import Context
from treadle.compiler.frontend.signatures import Signature
from treadle.compiler.frontend.values import (
    NONE,
    UNSET,
    AbstractValue,
    Cell,
    Compound,
    DeferredError,
    List,
    Stack,
    StaticObject,
    Vector,
    is_none,
)
from treadle.compiler.ir.nodes import Label
from treadle.errors import ErrorCode

_IMPORTABLE = ("bisect", "functools", "heapq", "itertools", "scipy.special")
_UNSUPPORTED: dict[type[ast.stmt], tuple[str, str]] = {
    ast.Try: ("`try`", "Test the condition with `if`."),
    ast.ClassDef: ("`class`", "Define the class outside."),
}


def execute_all(context: Context, nodes: Sequence[ast.stmt]) -> None:
    for node in nodes:
        if context.survey:
            context.survey.statement(context, node, execute)
        else:
            execute(context, node)


def execute(context: Context, node: ast.stmt) -> None:
    """Compile one statement."""
    frame = context.frame
    context.locate(node)
    match node:
        case _ if context.host and context.host.items and node in context.host.items.updates:
            for update in context.host.items.updates[node]:
                update()
        case ast.Assign([ast.Tuple() | ast.List() as target], ast.GeneratorExp() as value):
            assignments.assign(context, target, expressions.unpacked(context, value))
        case ast.Assign(targets, value):
            aval = expressions.evaluate(context, value)
            for each in targets:
                assignments.assign(context, each, aval)
        case ast.AugAssign():
            assignments.update(context, node)
        case ast.AnnAssign(target, _, value):
            if value is not None:
                assignments.assign(context, target, expressions.evaluate(context, value))
        case ast.Expr(ast.YieldFrom(value)):
            generators.yield_from(context, expressions.evaluate(context, value))
        case ast.Expr(value):
            expressions.evaluate(context, value)
        case ast.Match():
            from treadle.compiler.frontend import patterns

            patterns.match_statement(context, node)
        case ast.If(test, then, otherwise):
            flow.branch(
                context,
                expressions.condition(context, test).operand,
                lambda: _arm(context, test, True, then),
                lambda: _arm(context, test, False, otherwise),
            )
        case ast.For(ast.Name(name), iterable, [ast.Expr(ast.Yield(ast.Name(item)))], []) if (
            frame.recursion and item == name and name not in frame.variables
        ):
            generators.yield_from(context, expressions.evaluate(context, iterable))
        case ast.For() | ast.While():
            _loop(context, node)
        case ast.Break() | ast.Continue():
            context.leave(frame.loops[-1][isinstance(node, ast.Continue)], frame.variables)
        case ast.Return(value):
            result = NONE if value is None else expressions.evaluate(context, value)
            if len(context.frames) == 1:
                context.locate(node)
                if context.host:
                    from treadle.compiler.frontend.host import requests

                    requests.give_back(context, result)
                refuse_result(context, result)
            context.leave(frame.exit, calls.returned(context, result))
        case ast.Raise():
            raising.raise_statement(context, node)
        case ast.Assert():
            raising.assert_statement(context, node)
        case ast.Try() if context.on_host:
            from treadle.compiler.frontend.host import handlers

            handlers.run(context, node)
        case ast.With():
            _with(context, node)
        case ast.FunctionDef(name=name):
            function: AbstractValue = expressions.define(context, node)
            for decorator in reversed(node.decorator_list):
                function = calls.call(
                    context, expressions.evaluate(context, decorator), (function,)
                )
            scopes.bind(context, name, function)
        case ast.Delete(targets):
            for each in targets:
                _delete(context, each)
        case ast.Global(names):
            if frame.local_names.intersection(names):
                context.fail("a kernel cannot assign to a global", "Store the value in an array.")
        case ast.Import() | ast.ImportFrom():
            _import(context, node)
        case ast.Pass() | ast.Nonlocal():
            pass
        case _:
            context.prefer_order()
            what, remedy = _UNSUPPORTED.get(type(node), ("this statement", ""))
            context.fail(f"{what} cannot be used in a kernel", remedy)


def _import(context: Context, node: ast.Import | ast.ImportFrom) -> None:
    """Only of libraries that the compiler knows, since nothing records what it finds."""
    for alias in node.names:
        path = "." * node.level + (node.module or "") if isinstance(node, ast.ImportFrom) else ""
        name = path or alias.name
        if name not in sys.modules or not (is_versioned(name) or name in _IMPORTABLE):
            context.fail(
                f"`import` of `{name}` cannot be used in a kernel",
                "Import at the top of the module.",
            )
        module = StaticObject(sys.modules[name if path or alias.asname else name.partition(".")[0]])
        found = attributes.attribute(context, module, alias.name) if path else module
        scopes.bind(context, scopes.imported_name(alias), found)


def _delete(context: Context, target: ast.expr) -> None:
    if isinstance(target, ast.Name):
        scopes.bind(context, target.id, UNSET)
    elif isinstance(target, ast.Subscript):
        owner, key = expressions.in_turn(context, (target.value, target.slice))
        context.locate(target)
        items.delete(context, owner, key)
    else:
        context.fail("a kernel can `del` only a variable, or an item of a list or a dict")


def _arm(context: Context, test: ast.expr, outcome: bool, nodes: Sequence[ast.stmt]) -> None:
    refinement.refine(context, test, outcome)
    execute_all(context, nodes)


def refuse_result(context: Context, result: AbstractValue) -> None:
    if not is_none(result):
        context.fail(
            "a kernel cannot return a value",
            "Store it in an array argument.",
            ErrorCode.KERNEL_RESULT,
        )


def _settled(context: Context, node: ast.For | ast.While) -> flow.Variables:
    """Where to remember a loop's types, which follow from those of the variables that it names."""
    frame = context.frame
    if not context.loops:  # Only a loop within another is lowered twice.
        return {}
    named = scopes.mentioned_names(node)
    used = {
        n: t for n, t in frame.variables.items() if n in named and not isinstance(t, DeferredError)
    }
    key = Signature(context, (heap.current(context, aval) for aval in used.values())).key
    return {} if key is None else frame.settled.setdefault((node, key, *used), {})


def _loop(context: Context, node: ast.For | ast.While) -> None:
    frame, broken, done = context.frame, Label(), Label()
    # Saying which vectors will change saves compiling the loop again on finding that out.
    parts = context.changed_parts.setdefault(node, set())
    names = scopes.loop_names(node)
    updated = {
        n for n in names.updated if isinstance(frame.variables.get(n), Vector | List | Stack)
    }
    parts.update((name, None) for name in updated)
    assigned: set[Any] = set(names.assigned - (updated - names.rebound))
    assigned -= {name for name, aval in frame.variables.items() if isinstance(aval, Cell)}
    assigned |= frame.assigned_at_yield() if frame.consumer and scopes.yields(node) else set()
    changes = flow.Changes(assigned, _settled(context, node), parts)

    def body() -> None:
        following = Label()
        frame.loops.append((broken, following))
        try:
            flow.statement_block(context, following, lambda: execute_all(context, node.body))
        finally:
            frame.loops.pop()

    def repeat() -> None:
        if isinstance(node, ast.For):
            target, iterable = node.target, expressions.evaluate(context, node.iter)

            def visit(item: AbstractValue) -> None:
                assignments.assign(context, target, item)
                body()

            context.locate(node.iter)
            if context.on_host and isinstance(iterable, iteration.ParallelRange):
                from treadle.compiler.frontend.host import prange

                if prange.can_run(context, node):
                    return prange.run(context, node, iterable, done)
            iterable = unrolling.for_lists(context, node, iterable)
            iteration.for_each(context, iterable, changes, done, visit)
        else:
            test = node.test

            def step() -> None:
                goes_on = expressions.condition(context, test).operand
                flow.leave_if(context, context.let("not", goes_on), done)
                refinement.refine(context, test, True)
                body()

            flow.loop(context, changes, step)
        return None

    def with_else() -> None:
        flow.statement_block(context, done, repeat)
        execute_all(context, node.orelse)

    if node.orelse:
        flow.statement_block(context, broken, with_else)
    else:
        broken = done
        flow.statement_block(context, done, repeat)


def _with(context: Context, node: ast.With) -> None:
    with contextlib.ExitStack() as entered:
        for item in node.items:
            manager = expressions.evaluate(context, item.context_expr)
            kind = manager.kind if isinstance(manager, Compound) and not item.optional_vars else ""
            if kind == "idle" or remedies.is_numbas(type(getattr(manager, "value", None))):
                continue
            if kind not in ("unchecked", "owned", "racy"):
                context.fail(
                    "the only `with` in a kernel is `with tr.unchecked():`, "
                    "`with tr.owned():`, `with tr.racy():` or `with np.errstate(...):`"
                )
            context.has_unchecked |= kind == "unchecked"
            entered.enter_context(
                context.unchecked() if kind == "unchecked" else context.declaring(kind)
            )
        execute_all(context, node.body)
