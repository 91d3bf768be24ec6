"""Executes statements."""

import ast
from collections.abc import Sequence

from treadle.compiler.frontend import (
    attributes,
    calls,
    expressions,
    flow,
    instances,
    iteration,
    operators,
    raising,
    scopes,
    subscripts,
)
from treadle.compiler.frontend.context import Context
from treadle.compiler.frontend.values import NONE, Compound, Term, Tuple, is_none
from treadle.compiler.ir.nodes import Label

_UNSUPPORTED: dict[type[ast.stmt], tuple[str, str]] = {
    ast.Try: ("`try`", "Test the condition with `if`."),
    ast.Import: ("`import`", "Import at the top of the module."),
    ast.ImportFrom: ("`import`", "Import at the top of the module."),
    ast.Nonlocal: ("`nonlocal`", "Return the new value."),
    ast.ClassDef: ("`class`", "Define the class outside."),
    ast.Match: ("`match`", "Use `if` and `elif`."),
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
        case ast.Assign(targets, value):
            term = expressions.evaluate(context, value)
            for target in targets:
                assign(context, target, term)
        case ast.AugAssign():
            _update(context, node)
        case ast.AnnAssign(target, _, value):
            if value is not None:
                assign(context, target, expressions.evaluate(context, value))
        case ast.Expr(value):
            instances.adopt(context, expressions.evaluate(context, value))
        case ast.If(test, then, otherwise):
            flow.branch(
                context,
                expressions.condition(context, test).operand,
                lambda: execute_all(context, then),
                lambda: execute_all(context, otherwise),
            )
        case ast.For() | ast.While():
            _loop(context, node)
        case ast.Break() | ast.Continue():
            context.leave(frame.loops[-1][isinstance(node, ast.Continue)], frame.variables)
        case ast.Return(value):
            result = NONE if value is None else expressions.evaluate(context, value)
            if len(context.frames) == 1:
                context.locate(node)
                refuse_result(context, result)
            context.leave(frame.exit, calls.returned(frame, result))
        case ast.Raise():
            raising.raise_statement(context, node)
        case ast.Assert():
            raising.assert_statement(context, node)
        case ast.With():
            _with(context, node)
        case ast.FunctionDef(name=name):
            function: Term = expressions.define(context, node)
            for decorator in reversed(node.decorator_list):
                function = calls.call(
                    context, expressions.evaluate(context, decorator), (function,)
                )
            frame.variables[name] = function
        case ast.Delete(targets) if all(isinstance(target, ast.Name) for target in targets):
            for name in scopes.assigned_names(targets):
                frame.variables[name] = flow.unset(name)
        case ast.Global(names):
            if frame.local_names.intersection(names):
                context.fail("a kernel cannot assign to a global", "Store the value in an array.")
        case ast.Pass():
            pass
        case _:
            what, remedy = _UNSUPPORTED.get(type(node), ("this statement", ""))
            context.fail(f"{what} cannot be used in a kernel", remedy)


def refuse_result(context: Context, result: Term) -> None:
    if not is_none(result):
        context.fail("a kernel cannot return a value", "Store it in an array argument.")


def assign(context: Context, target: ast.expr, term: Term) -> None:
    """Bind a term to the left side of an assignment."""
    match target:
        case ast.Name(name):
            context.frame.variables[name] = term
        case ast.Subscript(value, key):
            owner, selected = (expressions.evaluate(context, part) for part in (value, key))
            context.locate(target)
            subscripts.put(context, owner, selected, term, subscripts.name_in_messages(value))
        case ast.Attribute(value, name):
            owner = expressions.evaluate(context, value)
            context.locate(target)
            instances.set_field(context, owner, expressions.mangled(context, name), term)
        case ast.Tuple(targets) | ast.List(targets):
            context.locate(target)
            for inner, item in zip(targets, _unpack(context, targets, term), strict=True):
                assign(context, inner.value if isinstance(inner, ast.Starred) else inner, item)


def _unpack(context: Context, targets: Sequence[ast.expr], term: Term) -> Sequence[Term]:
    stars = [i for i, target in enumerate(targets) if isinstance(target, ast.Starred)]
    items = iteration.unpack(context, term, None if stars else len(targets))
    if stars and len(items) >= len(targets) - 1:
        end = len(items) - (len(targets) - 1 - stars[0])
        return (*items[: stars[0]], Tuple(items[stars[0] : end]), *items[end:])
    if len(items) != len(targets):
        context.fail(f"cannot unpack {len(items)} values into {len(targets)} variables")
    return items


def _update(context: Context, node: ast.AugAssign) -> None:
    """`target += value` and its kin, evaluating the parts of the target once."""
    target, symbol = node.target, expressions.SYMBOLS[type(node.op)]

    def updated(old: Term) -> Term:
        value = expressions.evaluate(context, node.value)
        context.locate(node)
        return operators.binary(context, symbol, old, value, in_place=True)

    if isinstance(target, ast.Subscript):
        owner, key = (expressions.evaluate(context, part) for part in (target.value, target.slice))
        name = subscripts.name_in_messages(target.value)
        context.locate(target)
        subscripts.put(
            context, owner, key, updated(subscripts.get(context, owner, key, name)), name
        )
    elif isinstance(target, ast.Attribute):
        owner, name = (
            expressions.evaluate(context, target.value),
            expressions.mangled(context, target.attr),
        )
        instances.set_field(
            context, owner, name, updated(attributes.attribute(context, owner, name))
        )
    else:
        assign(context, target, updated(expressions.evaluate(context, target)))


def _loop(context: Context, node: ast.For | ast.While) -> None:
    frame, broken, done = context.frame, Label(), Label()
    assigned = set(scopes.assigned_names([node]))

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

            def visit(item: Term) -> None:
                assign(context, target, item)
                body()

            context.locate(node.iter)
            iteration.for_each(context, iterable, assigned, done, visit)
        else:
            test = node.test

            def step() -> None:
                goes_on = expressions.condition(context, test).operand
                flow.leave_if(context, context.let("not", goes_on), done)
                body()

            flow.loop(context, assigned, step)

    def with_else() -> None:
        flow.statement_block(context, done, repeat)
        execute_all(context, node.orelse)

    if node.orelse:
        flow.statement_block(context, broken, with_else)
    else:
        broken = done
        flow.statement_block(context, done, repeat)


def _with(context: Context, node: ast.With) -> None:
    for item in node.items:
        manager = expressions.evaluate(context, item.context_expr)
        if (
            not (isinstance(manager, Compound) and manager.kind == "unchecked")
            or item.optional_vars
        ):
            context.fail("the only `with` in a kernel is `with tr.unchecked():`")
    frame = context.frame
    checks, frame.checks = frame.checks, False
    try:
        execute_all(context, node.body)
    finally:
        frame.checks = checks
