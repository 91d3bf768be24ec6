"""Flow-sensitive type refinement: behind a test such as `x is None`, `x` is what the test says."""

import ast
import functools
import operator
from collections.abc import Callable
from typing import cast

from treadle.compiler.frontend import heap
from treadle.compiler.frontend.context import Context, Unreachable
from treadle.compiler.frontend.values import (
    NONE,
    UNSET,
    AbstractValue,
    Record,
    Reference,
    Scalar,
    TaggedUnion,
    is_none,
    options_of,
)
from treadle.compiler.ir.nodes import FALSE, TRUE, Operand, integer


def refine(context: Context, test: ast.expr, outcome: bool) -> None:
    """Rule out what a variable cannot hold where `test` has come out as `outcome`."""
    match test:
        case ast.UnaryOp(ast.Not(), operand):
            refine(context, operand, not outcome)
        case ast.BoolOp(word, operands) if isinstance(word, ast.And) == outcome:
            held = context.frame.variables.values()
            if not any(isinstance(aval, TaggedUnion | Record) for aval in held):
                return
            # An assignment in a later operand would make an earlier test stale.
            if not any(isinstance(node, ast.NamedExpr) for node in ast.walk(test)):
                for position, operand in enumerate(operands, 1):
                    later = (node for each in operands[position:] for node in ast.walk(each))
                    if _is_of_name(operand) or not any(type(n) is ast.Call for n in later):
                        refine(context, operand, outcome)
        case ast.Compare(
            ast.Attribute(ast.Name(name), field),
            [ast.Is() | ast.IsNot() as sign],
            [ast.Constant(None)],
        ):
            owner = heap.current(context, context.frame.variables.get(name, NONE))
            choice = owner.fields.get(field) if isinstance(owner, Record) else None
            if (
                isinstance(owner, Record)
                and isinstance(sign, ast.Is) != outcome
                and _may_be_none(choice)
                and _is_plain_field(owner, field)
            ):
                rest = _without(context, cast(TaggedUnion, choice), is_none)
                heap.record(context, owner, Record(owner.cls, owner.fields | {field: rest}))
        case ast.Name(name) | ast.NamedExpr(ast.Name(name)) if outcome:
            if _may_be_none(choice := context.frame.variables.get(name)):
                context.frame.variables[name] = _without(
                    context, cast(TaggedUnion, choice), is_none
                )
        case ast.Compare(
            ast.Name(name) | ast.NamedExpr(ast.Name(name)),
            [ast.Is() | ast.IsNot() as sign],
            [ast.Constant(None)],
        ):
            variables = context.frame.variables
            choice = variables.get(name)
            if isinstance(choice, TaggedUnion) and _may_be_none(choice):
                none = isinstance(sign, ast.Is) == outcome
                variables[name] = NONE if none else _without(context, choice, is_none)


def _is_plain_field(owner: Record, name: str) -> bool:
    return not hasattr(type(getattr(owner.cls.value, name, None)), "fget")


def _is_of_name(test: ast.expr) -> bool:
    """Whether no call can make a test stale, as one can that looks at a field."""
    return not any(isinstance(node, ast.Attribute) for node in ast.walk(test))


def _may_be_none(aval: AbstractValue | None) -> bool:
    is_choice = isinstance(aval, TaggedUnion) and not may_be_unset(aval)
    return is_choice and any(map(is_none, cast(TaggedUnion, aval).options))


def may_be_unset(aval: AbstractValue) -> bool:
    return UNSET in options_of(aval)


def is_set(context: Context, aval: AbstractValue) -> Operand:
    """Whether the path taken has assigned a variable, a field or a key."""
    if isinstance(aval, TaggedUnion) and may_be_unset(aval):
        return context.let("ne", aval.tag.operand, integer(aval.options.index(UNSET)))
    return FALSE if aval is UNSET else TRUE


def require_set(
    context: Context, aval: AbstractValue, exception: str, message: str
) -> AbstractValue:
    """The value, after raising on the paths that have left it unset."""
    context.check(is_set(context, aval), exception, message)
    if aval is UNSET:
        raise Unreachable
    if isinstance(aval, TaggedUnion) and may_be_unset(aval):
        return _without(context, aval, lambda option: option is UNSET)
    return aval


def require_not_none(context: Context, aval: AbstractValue, message: str) -> AbstractValue:
    """The value, after raising `TypeError` on the paths where it is None.

    Such a path is often never taken, as the one past the last `elif` of a piecewise function.
    """
    if not (isinstance(aval, TaggedUnion) and _may_be_none(aval)):
        return aval
    none = integer([*map(is_none, aval.options)].index(True))
    context.check(context.let("ne", aval.tag.operand, none), "TypeError", message)
    return _without(context, aval, is_none)


def require_no_container(context: Context, aval: AbstractValue, message: str) -> AbstractValue:
    """Likewise where it is a list or a dict, as a value from the node of a tree may be."""
    while isinstance(aval, TaggedUnion) and Reference in (kinds := [*map(type, aval.options)]):
        out = kinds.index(Reference)
        context.check(context.let("ne", aval.tag.operand, integer(out)), "TypeError", message)
        aval = _without(context, aval, functools.partial(operator.is_, aval.options[out]))
    return aval


def _without(
    context: Context, choice: TaggedUnion, is_out: Callable[[AbstractValue], bool]
) -> AbstractValue:
    """A choice without one of its options."""
    rest = tuple(option for option in choice.options if not is_out(option))
    if len(rest) == 1:
        return rest[0]
    position, tag = list(map(is_out, choice.options)).index(True), choice.tag.operand
    later = context.let("lt", integer(position), tag)
    return TaggedUnion(
        Scalar(context.let("select", later, context.let("sub", tag, integer(1)), tag), True), rest
    )
