"""Evaluates expressions."""

import ast
import functools
from collections.abc import Callable, Sequence
from typing import cast

from treadle.compiler.frontend import (
    attributes,
    calls,
    flow,
    generators,
    heap,
    items,
    iteration,
    messages,
    operators,
    powers,
    refinement,
    scopes,
    static_objects,
    subscripts,
)
from treadle.compiler.frontend.context import NESTING_LIMIT, Context
from treadle.compiler.frontend.values import (
    NONE,
    AbstractValue,
    Closure,
    Complex,
    Compound,
    List,
    Method,
    Scalar,
    StaticObject,
    Tuple,
    Vector,
    literal,
)
from treadle.compiler.ir.nodes import serial_numbers
from treadle.compiler.ir.types import BOOL

SYMBOLS: dict[type[ast.AST], str] = {
    **{ast.Add: "+", ast.Sub: "-", ast.Mult: "*", ast.Div: "/", ast.FloorDiv: "//", ast.Mod: "%"},
    **{ast.Pow: "**", ast.MatMult: "@", ast.BitAnd: "&", ast.BitOr: "|", ast.BitXor: "^"},
    **{ast.LShift: "<<", ast.RShift: ">>", ast.USub: "-", ast.UAdd: "+", ast.Invert: "~"},
    **{ast.Lt: "<", ast.LtE: "<=", ast.Gt: ">", ast.GtE: ">=", ast.Eq: "==", ast.NotEq: "!="},
}
_MAKING = (ast.BinOp, ast.Call, ast.Subscript, ast.List, ast.ListComp, ast.Dict, ast.DictComp)
_UNSUPPORTED = {
    ast.YieldFrom: "the value of `yield from`",
    ast.Set: "a set",
    ast.SetComp: "a set",
}


def evaluate(context: Context, node: ast.expr, lazily: bool = False) -> AbstractValue:
    """The value that an expression gives. Only a binary operator can take one made `lazily`."""
    if context.survey and context.survey.watched is not node:
        return context.survey.expression(context, node, evaluate)
    context.locate(node)
    frame = context.frame
    if frame.depth >= NESTING_LIMIT:
        context.fail(
            f"this expression is nested more than {NESTING_LIMIT} deep", "Name some of its parts."
        )
    frame.depth += 1
    try:
        since = next(serial_numbers) if context.has_heap and type(node) in _MAKING else None
        aval = _binary(context, node, lazily) if type(node) is ast.BinOp else _other(context, node)
        if since is None or not aval.holds_mutable:
            return aval
        from treadle.compiler.frontend.containers import placement

        context.locate(node)
        return placement.made(context, aval, since)
    finally:
        frame.depth -= 1


def _other(context: Context, node: ast.expr) -> AbstractValue:
    match node:
        case ast.Name(name):
            return operators.usable(context, scopes.look_up(context, name))
        case ast.Constant(value):
            return _constant(context, value)
        case ast.JoinedStr():
            return messages.formatted(context, node)
        case ast.Subscript(value, key):
            owner, selected = in_turn(context, (value, key))
            context.locate(node)
            return items.get(context, owner, selected, subscripts.name_in_messages(value))
        case ast.Attribute(value, name):
            owner = evaluate(context, value)
            context.locate(node)
            found = attributes.attribute(context, owner, scopes.mangled(context.frame.code, name))
            return operators.usable(context, heap.current(context, found))
        case ast.Call():
            return _call(context, node)
        case ast.Tuple(parts):
            return operators.make_tuple(context, in_turn(context, parts))
        case ast.List(parts) | ast.Set(parts) if context.has_heap and _needs_heap(node, parts):
            from treadle.compiler.frontend.containers import displays

            return displays.sequence(context, node)
        case ast.SetComp() if context.has_heap:
            from treadle.compiler.frontend.containers import displays

            return displays.set_of(context, node)
        case ast.List(parts):
            return operators.make_tuple(context, in_turn(context, parts), List)
        case ast.Dict() | ast.DictComp():
            from treadle.compiler.frontend import dicts

            return dicts.display(context, node)
        case ast.ListComp() | ast.GeneratorExp():
            from treadle.compiler.frontend import comprehensions

            make = comprehensions.collect if type(node) is ast.ListComp else comprehensions.lazy
            return make(context, comprehensions.begin(context, node))
        case ast.Yield(value):
            generators.give(context, NONE if value is None else evaluate(context, value))
            return NONE
        case ast.Compare(left, comparisons, rights):
            return _chain(
                context, node, evaluate(context, left), list(zip(comparisons, rights, strict=True))
            )
        case ast.BoolOp(word, operands):
            return _short_circuit(context, isinstance(word, ast.And), operands, evaluate)
        case ast.UnaryOp(ast.Not(), operand):
            return Scalar(context.let("not", condition(context, operand).operand))
        case ast.UnaryOp(sign, operand):
            aval = evaluate(context, operand)
            context.locate(node)
            return operators.unary(context, SYMBOLS[type(sign)], aval)
        case ast.IfExp(test, then, otherwise):
            taken = condition(context, test).operand
            result = flow.choose(
                context,
                taken,
                functools.partial(_given, context, test, True, then, evaluate),
                functools.partial(_given, context, test, False, otherwise, evaluate),
            )
            context.locate(node)
            return operators.usable(context, result)
        case ast.Slice(start, stop, step):
            bounds = (
                NONE if part is None else evaluate(context, part) for part in (start, stop, step)
            )
            return Compound("slice", tuple(bounds))
        case ast.Lambda():
            return define(context, node)
        case ast.NamedExpr(ast.Name(name), value):
            aval = evaluate(context, value)
            scopes.bind(context, name, aval)
            return aval
    context.prefer_order()
    what = _UNSUPPORTED.get(type(node), "this kind of expression")
    context.fail(f"{what} cannot be used in a kernel", "Use numbers, tuples, objects and arrays.")


def _needs_heap(node: ast.expr, parts: Sequence[ast.expr]) -> bool:
    return type(node) is ast.Set or any(type(part) is ast.Starred for part in parts)


def _given(
    context: Context,
    test: ast.expr,
    outcome: bool,
    node: ast.expr,
    value_of: Callable[[Context, ast.expr], AbstractValue],
) -> AbstractValue:
    refinement.refine(context, test, outcome)
    return value_of(context, node)


def unpacked(context: Context, node: ast.ListComp | ast.GeneratorExp) -> Tuple:
    """All the items of a comprehension."""
    from treadle.compiler.frontend import comprehensions

    return Tuple(iteration.unpack(context, comprehensions.unpacked(context, node)))


def condition(context: Context, node: ast.expr) -> Scalar:
    """The truth of an expression. The operands of `and` and `or` then need no common type."""
    if isinstance(node, ast.BoolOp):
        aval = _short_circuit(context, isinstance(node.op, ast.And), node.values, condition)
    else:
        aval = evaluate(context, node)
    context.locate(node)
    return Scalar(operators.truth(context, aval))


def define(context: Context, node: ast.FunctionDef | ast.Lambda) -> Closure:
    """A function defined inside the kernel, with its defaults evaluated now."""
    signature = node.args
    positional = [*signature.posonlyargs, *signature.args]
    pairs = [
        *zip(
            positional[len(positional) - len(signature.defaults) :], signature.defaults, strict=True
        ),
        *zip(signature.kwonlyargs, signature.kw_defaults, strict=True),
    ]
    defaults = {name.arg: evaluate(context, value) for name, value in pairs if value is not None}
    return Closure(node, context.frame, defaults, {})


def _constant(context: Context, value: object) -> AbstractValue:
    if isinstance(value, int | float):
        return literal(value)
    if isinstance(value, complex):
        return Complex(literal(value.real), literal(value.imag))
    if isinstance(value, bytes):
        from treadle.compiler.frontend import sequences

        return sequences.of_bytes(context, value)
    return StaticObject(value)


def _binary(context: Context, node: ast.BinOp, lazily: bool) -> AbstractValue:
    # A long sum leans to the left, so walk down that side without recursion.
    spine = []
    first: ast.expr = node
    while isinstance(first, ast.BinOp):
        spine.append(first)
        first = first.left
    aval = evaluate(context, first)
    for step in reversed(spine):
        symbol, (aval, right) = SYMBOLS[type(step.op)], _after(context, aval, step.right, True)
        context.locate(step)
        if isinstance(aval, Vector) or isinstance(right, Vector):
            from treadle.compiler.frontend.static_arrays import arithmetic

            aval = arithmetic.fused(context, symbol, aval, right, lazily or step is not node)
        elif symbol == "**" and powers.has_minus(step.right) and powers.is_open(aval, right):
            context.pin(cast(Scalar, right).operand)
            aval = powers.as_either(context, cast(Scalar, aval), cast(Scalar, right))
        else:
            aval = operators.binary(context, symbol, aval, right)
    return aval


def _after(
    context: Context, left: AbstractValue, node: ast.expr, lazily: bool = False
) -> tuple[AbstractValue, AbstractValue]:
    """Both operands of an operator. Working out the right one may change the left."""
    if not left.holds_mutable:
        return left, evaluate(context, node, lazily)
    count = len(context.changes)
    with context.holding(left):
        right = evaluate(context, node, lazily)
    if len(context.changes) == count:
        return left, right
    pending = list(getattr(left, "operands", ()))  # of a fused loop that has yet to run
    for operand in pending:
        pending += getattr(operand, "operands", ())
        if any(each & getattr(operand, "identities", set()) for each in context.changes[count:]):
            context.fail(
                "this changes a vector that the same expression is still computing with",
                "Give the earlier part of the expression a name first.",
            )
    return operators.usable(context, heap.current(context, left)), right


def _both(
    context: Context, is_and: bool, first: AbstractValue, rest: Callable[[], AbstractValue]
) -> AbstractValue:
    taken = operators.truth(context, first)
    if isinstance(first, Scalar) and first.type == BOOL:
        first = literal(not is_and)
    arms = (rest, lambda: first) if is_and else (lambda: first, rest)
    return flow.choose(context, taken, *arms)


def _short_circuit(
    context: Context,
    is_and: bool,
    operands: Sequence[ast.expr],
    value_of: Callable[[Context, ast.expr], AbstractValue],
) -> AbstractValue:
    aval = value_of(context, operands[0])
    for position, operand in enumerate(operands[1:], 1):
        so_far = ast.BoolOp(ast.And() if is_and else ast.Or(), list(operands[:position]))
        rest = functools.partial(_given, context, so_far, is_and, operand, value_of)
        aval = _both(context, is_and, aval, rest)
    return operators.usable(context, aval)


def _chain(
    context: Context,
    node: ast.Compare,
    left: AbstractValue,
    links: list[tuple[ast.cmpop, ast.expr]],
) -> AbstractValue:
    comparison, operand = links[0]
    if isinstance(operand, ast.Set) and isinstance(comparison, ast.In | ast.NotIn):
        operand = ast.copy_location(ast.Tuple(operand.elts, ast.Load()), operand)
    left, right = _after(context, left, operand)
    context.locate(node)
    if isinstance(comparison, ast.Is | ast.IsNot):
        result = operators.identical(context, left, right)
    elif isinstance(comparison, ast.In | ast.NotIn):
        result = operators.contains(context, right, left)
    else:
        result = operators.binary(context, SYMBOLS[type(comparison)], left, right)
    if isinstance(comparison, ast.IsNot | ast.NotIn):
        result = Scalar(context.let("not", operators.truth(context, result)))
    if len(links) == 1:
        return result
    return _both(context, True, result, lambda: _chain(context, node, right, links[1:]))


def in_turn(context: Context, nodes: Sequence[ast.expr]) -> list[AbstractValue]:
    """The values of expressions, with any `*` spread out, as they are after the last."""
    held, start, count = context.held, len(context.held), len(context.changes)
    with context.holding():
        for node in nodes:
            if isinstance(node, ast.Starred) and isinstance(node.value, ast.GeneratorExp):
                held += unpacked(context, node.value).items
            elif isinstance(node, ast.Starred):
                held += iteration.unpack(context, evaluate(context, node.value))
            else:
                held.append(evaluate(context, node))
        if len(context.changes) == count:
            return held[start:]
        return [heap.current(context, aval) for aval in held[start:]]


def _call(context: Context, node: ast.Call) -> AbstractValue:
    callee = evaluate(context, node.func)
    if context.has_heap and isinstance(callee, Method):
        from treadle.compiler.frontend.containers import displays

        if displays.ignores_arguments(callee):
            context.locate(node)
            return calls.call(context, callee, ())
    rest, arguments = node.args, []
    match node:
        case ast.Call(_, [ast.Starred(rows)], []) if context.has_heap and (
            isinstance(callee, StaticObject) and callee.value is zip
        ):
            from treadle.compiler.frontend import iterators

            return iterators.transposed(context, evaluate(context, rows))
    with context.holding(callee):
        if node.args and isinstance(node.args[0], ast.ListComp | ast.GeneratorExp):
            from treadle.compiler.frontend import comprehensions

            first = comprehensions.argument(context, callee, node.args[0], len(node.args) == 1)
            rest, arguments = node.args[1:], [first]
            context.held.append(first)
        arguments += in_turn(context, [*rest, *(keyword.value for keyword in node.keywords)])
    count = len(arguments) - len(node.keywords)
    arguments, named = arguments[:count], arguments[count:]
    keywords: dict[str, AbstractValue] = {}
    for keyword, aval in zip(node.keywords, named, strict=True):
        given = {keyword.arg: aval} if keyword.arg else _spread_keywords(context, aval)
        if given.keys() & keywords.keys():
            context.fail(f"`{min(given.keys() & keywords.keys())}` is given twice")
        keywords.update(given)
    context.locate(node)
    if isinstance(callee, StaticObject) and callee.value is super and not arguments:
        return _super(context)
    result = calls.call(context, callee, arguments, keywords)
    return operators.usable(context, heap.current(context, result))


def _spread_keywords(context: Context, aval: AbstractValue) -> dict[str, AbstractValue]:
    from treadle.compiler.frontend import dicts

    given = dicts.entries(context, aval)
    if not all(isinstance(key, str) for key in given):
        context.fail("`**` needs a dict whose keys are strings")
    return given


def _super(context: Context) -> AbstractValue:
    frame = context.frame
    names = scopes.parameter_names(frame.definition)
    if "__class__" not in frame.code.co_freevars or not names:
        context.fail("`super()` is used outside a method")
    cls = static_objects.follow(context, frame.function, "cell", "__class__")
    return Compound("super", (cls or NONE, scopes.look_up(context, names[0])))
