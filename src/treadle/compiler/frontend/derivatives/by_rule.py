"""Keeps math functions whole while a derivative is taken, and spells them out afterwards."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import cast

from treadle.compiler.frontend import arithmetic, calls, groups, promotion
from treadle.compiler.frontend.context import Context
from treadle.compiler.frontend.derivatives import rules
from treadle.compiler.frontend.values import AbstractValue, Scalar, StaticObject, Tuple, literal
from treadle.compiler.ir.nodes import Block, Effect, Let, Operand, Region, Statement, Value, integer
from treadle.compiler.ir.traversal import with_regions
from treadle.compiler.passes.autodiff.activity import FROZEN, SLOPED
from treadle.compiler.passes.autodiff.markers import (
    EXCHANGE,
    EXTENT,
    REINTERPRETS,
    RULE,
    WRITES,
    opening,
    without_rule,
)
from treadle.compiler.requests import REQUEST, SPAN
from treadle.language.slopes import SLOPES, is_pulled_back


def marked(context: Context, operation: str, number: Scalar, *others: Operand) -> Scalar:
    """The same number as a new value, which nothing folds away until the passes run."""
    result = Value(number.type)
    context.emit(Let(result, operation, (number.operand, *others), context.at))
    return Scalar(result, number.weak)


def _is_float(aval: AbstractValue) -> bool:
    return isinstance(aval, Scalar) and aval.type.is_float


def call_by_rule(
    context: Context, function: object, arguments: Sequence[AbstractValue]
) -> AbstractValue | None:
    """Inline a routine together with its derivatives, if it has a rule for them."""
    rule: Callable[..., object]
    if function is is_pulled_back:
        return literal(context.derivative_modes == ("reverse",))
    if function in rules.HOLOMORPHIC:
        rule, given = rules.holomorphic, (StaticObject(rules.HOLOMORPHIC[function]), *arguments)
    elif function in rules.JACOBIANS or function in SLOPES:
        rule, given = SLOPES.get(function) or rules.JACOBIANS[function], tuple(arguments)
    else:
        return None
    frozen = [
        marked(context, FROZEN, aval) if isinstance(aval, Scalar) and _is_float(aval) else aval
        for aval in arguments
    ]
    order = context.derivative_order
    with context.differentiated(()):
        result = calls.call_function(context, StaticObject(function), frozen, {})
    # A slope is differentiated once less than its function, which ends the recursion.
    with context.differentiated(context.derivative_modes[:-1]):
        rows = calls.routine(context, rule, *(given if order > 1 else _last(given, frozen)))
    outputs = list(result.items if isinstance(result, Tuple) else (result,))
    for position, row in enumerate((rows,) if function in SLOPES else rows.children()):
        for slope, argument in zip(row.children(), arguments, strict=False):
            output = outputs[position]
            if not (isinstance(slope, Scalar) and isinstance(argument, Scalar)):
                continue
            assert isinstance(output, Scalar)
            if _is_float(argument) and _is_float(output):
                pair = (promotion.convert(context, each, output.type) for each in (slope, argument))
                outputs[position] = marked(context, SLOPED, output, *pair)
    return Tuple(tuple(outputs)) if isinstance(result, Tuple) else outputs[0]


def _last(
    avals: Sequence[AbstractValue], replacements: Sequence[AbstractValue]
) -> tuple[AbstractValue, ...]:
    return (*avals[: len(avals) - len(replacements)], *replacements)


def spelled_out(
    context: Context,
    region: Region,
    depth: int = 1,
    known: dict[tuple[object, ...], Operand] | None = None,
) -> Region:
    """The region without the marks for a derivative of some depth.

    After the outermost it has no marks at all, and has the target's own math routines.
    """
    known = dict(known or {})
    body: list[Statement] = []
    with context.appending_to(body):
        for statement in region.body:
            if isinstance(statement, Effect) and depth == 1:
                _spell_effect(context, statement)
                continue
            if isinstance(statement, Effect) and statement.operation == SPAN:
                continue  # It says too little once an outer derivative has rewritten its region.
            if (rule := opening(statement, RULE)) and rule.detail == str(depth):
                body += without_rule(cast(Block, statement))
                continue
            if not isinstance(statement, Let):
                body.append(
                    with_regions(statement, lambda r: spelled_out(context, r, depth, known))
                )
                continue
            result, name, arguments = statement.result, statement.operation, statement.arguments
            if (depth == 1 and name in (FROZEN, SLOPED)) or (name, arguments[1:]) == (
                FROZEN,
                (integer(depth),),
            ):
                statement = Let(result, "convert", arguments[:1], statement.at)
            elif depth == 1 and f"{name}_{result.type.name}" in context.overrides:
                key = (name, *arguments)
                if key not in known:
                    context.at, kind = statement.at, (result.type, False)
                    numbers = map(Scalar, arguments)
                    known[key] = arithmetic.elementary(context, name, kind, *numbers).operand
                statement = Let(result, "convert", (known[key],), statement.at)
            body.append(statement)
    return Region(body, region.yields)


def _spell_effect(context: Context, effect: Effect) -> None:
    if effect.operation == EXCHANGE:
        context.at = effect.at
        moved = groups.exchanged(context, *effect.arguments)
        context.emit(Let(effect.results[0], "convert", (moved,), effect.at))
    elif effect.operation not in (EXTENT, REINTERPRETS, WRITES):
        context.body.append(replace(effect, detail="") if effect.operation == REQUEST else effect)
