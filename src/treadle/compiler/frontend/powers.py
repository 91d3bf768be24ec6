"""A Python int to a power whose sign is known only at run time, which decides its type.

It has to stay an int wherever it may be an index or a mask. So it is a float only if its exponent
is written with a minus, or if nothing uses it but as a float.
"""

import ast
import collections

from treadle.compiler.frontend import flow, operators
from treadle.compiler.frontend.context import Context
from treadle.compiler.frontend.promotion import cast, kind_of
from treadle.compiler.frontend.values import AbstractValue, Scalar, literal
from treadle.compiler.ir.nodes import Check, Let, Operand, Region, Statement, Value
from treadle.compiler.ir.operations import constant
from treadle.compiler.ir.promotion import PYTHON_FLOAT, promote
from treadle.compiler.ir.traversal import add_let, uses, walk, with_regions
from treadle.tuples import NamedTuple

NEGATIVE = "an int to a negative power is used as an int: make the base a float"


class Power(NamedTuple):
    result: Operand  # to the power of the exponent's magnitude
    is_whole: Operand  # whether the exponent is not negative, which a `Check` requires


def is_open(base: AbstractValue, exponent: AbstractValue) -> bool:
    """Whether these make such a power."""
    if (
        not (isinstance(base, Scalar) and isinstance(exponent, Scalar))
        or exponent.known is not None
    ):
        return False
    type, weak = promote(kind_of(base), kind_of(exponent))
    return type.is_integer and bool(weak)


def has_minus(node: ast.expr) -> bool:
    """Whether an exponent is written as `-k`, or as `-2 * k` or the like."""
    while isinstance(node, ast.BinOp):
        node = node.left
    return isinstance(node, ast.UnaryOp) and isinstance(node.op, ast.USub)


def _sign_test(context: Context, base: AbstractValue, exponent: AbstractValue) -> Operand:
    is_whole = operators.truth(context, operators.binary(context, ">=", exponent, literal(0)))
    allowed = context.let("or", is_whole, operators.truth(context, base))
    context.check(allowed, "ZeroDivisionError", "0 cannot be raised to a negative power")
    return is_whole


def as_either(context: Context, base: Scalar, exponent: Scalar) -> AbstractValue:
    """An int or a float, as in Python."""
    return flow.choose(
        context,
        _sign_test(context, base, exponent),
        lambda: operators.binary(context, "**", base, exponent),
        lambda: operators.binary(context, "**", cast(context, base, PYTHON_FLOAT), exponent),
    )


def checked_exponent(context: Context, base: Scalar, exponent: Scalar) -> tuple[Scalar, Operand]:
    """Its magnitude, and the condition of the check that it is not negative."""
    is_whole = _sign_test(context, base, exponent)
    context.check(is_whole, "ValueError", NEGATIVE)
    magnitude = operators.unary(context, "abs", exponent)
    assert isinstance(magnitude, Scalar)
    return magnitude, is_whole


def allow_fractions(region: Region, powers: list[Power]) -> Region:
    """Drop the check of each power that is only converted to floats, and invert those."""
    others = collections.Counter(uses(region))
    others.subtract(s.arguments[0] for s in walk(region) if isinstance(s, Let) and _to_float(s))
    signs = {power.result: power.is_whole for power in powers if not others[power.result]}
    conditions = set(signs.values())

    def rewrite(region: Region) -> Region:
        body: list[Statement] = []
        for statement in region.body:
            if isinstance(statement, Check) and statement.condition in conditions:
                if statement.failure.message == (NEGATIVE,):
                    continue
            if (
                isinstance(statement, Let)
                and _to_float(statement)
                and statement.arguments[0] in signs
            ):
                result, at = statement.result, statement.at
                whole = Value(result.type)
                body.append(Let(whole, "convert", statement.arguments, at, statement.rounding))
                fraction = add_let(body, at, "divide", constant(result.type, 1), whole)
                statement = Let(
                    result, "select", (signs[statement.arguments[0]], whole, fraction), at
                )
            body.append(with_regions(statement, rewrite))
        return Region(body, region.yields)

    return rewrite(region) if signs else region


def _to_float(let: Let) -> bool:
    return let.operation == "convert" and let.result.type.is_float and let.result.type.bits > 16
