"""Which type two numbers meet in, and how a number gets there."""

from typing import TypeAlias

from treadle.compiler.frontend.context import Context
from treadle.compiler.frontend.values import Scalar
from treadle.compiler.ir.nodes import FALSE, Constant, Operand
from treadle.compiler.ir.operations import constant
from treadle.compiler.ir.types import BOOL, FLOAT64, INT64, UINT32, UINT64, Type

# A type, and whether it is weak.
Kind: TypeAlias = tuple[Type, bool]

PYTHON_INT: Kind = (INT64, True)
PYTHON_FLOAT: Kind = (FLOAT64, True)


def kind_of(number: Scalar) -> Kind:
    return (number.type, number.weak)


def computing(kind: Kind) -> Kind:
    """What a number computes as: bools and narrow integers turn into Python ints."""
    type = kind[0]
    return PYTHON_INT if not type.is_float and type.bits <= 32 and type != UINT32 else kind


def promote(left: Kind, right: Kind) -> Kind:
    """The kind of `left + right`."""
    left, right = computing(left), computing(right)
    if left == right:
        return left
    if left[1] and right[1]:
        return PYTHON_FLOAT
    if left[1] or right[1]:
        weak, strong = (left, right) if left[1] else (right, left)
        return (FLOAT64, False) if weak[0].is_float and not strong[0].is_float else strong
    if left[0].is_float and right[0].is_float:
        return left if left[0].bits > right[0].bits else right
    if left[0].is_float or right[0].is_float:
        return (FLOAT64, False)
    return (UINT64 if UINT64 in (left[0], right[0]) else INT64, False)


def join_kinds(left: Kind, right: Kind) -> Kind:
    """The kind of a variable that may hold either."""
    return left if left == right else promote(left, right)


def floating(kind: Kind) -> Kind:
    """The kind that true division or a math function works in."""
    type, weak = computing(kind)
    return (type if type.is_float else FLOAT64, weak)


def convert(context: Context, number: Scalar, type: Type) -> Operand:
    """The number as another type, as a NumPy cast or a store gives it."""
    operand = number.operand
    if type == BOOL:
        if operand.type == BOOL:
            return operand
        if isinstance(operand, Constant):
            return constant(BOOL, operand.value)
        return context.let("ne", operand, constant(operand.type, 0))
    if operand.type.is_float and not type.is_float:
        require_finite(context, operand)
        operand = context.let("convert", operand, type=INT64)
    if isinstance(operand, Constant):
        return constant(type, operand.value)
    return context.let("convert", operand, type=type)


def require_finite(context: Context, operand: Operand) -> None:
    """Raise as Python does when a float has no integer value."""
    if context.frame.checks:
        number = context.let("eq", operand, operand)
        context.check(number, "ValueError", "cannot convert float NaN to integer")
        finite = context.let("finite", operand)
        context.check(finite, "OverflowError", "cannot convert float infinity to integer")


def require_literal_fits(context: Context, number: Scalar, type: Type, where: str) -> None:
    """Refuse an integer literal that would wrap on its way to `type`."""
    known = number.known
    if type.is_integer and number.weak and isinstance(known, int) and type.wrap(known) != known:
        context.fail(
            f"{known} becomes {type.name} in {where}, which cannot hold it",
            "Convert the other number, with `int(...)` or `float(...)`.",
        )


def require_fits(
    context: Context, number: Scalar, type: Type, where: str, unless: Operand = FALSE
) -> None:
    """Raise `OverflowError` for an integer that would wrap on its way to `type`."""
    own, value = number.type, number.operand
    if not (own.is_integer and type.is_integer):
        return
    require_literal_fits(context, number, type, where)
    if number.known is not None and type.least <= number.known <= type.greatest:
        return
    least, greatest = max(own.least, type.least), min(own.greatest, type.greatest)
    if (least, greatest) != (own.least, own.greatest):
        above = context.let("le", constant(own, least), value)
        fits = context.let("and", above, context.let("le", value, constant(own, greatest)))
        message = f" does not fit in {type.name}, in {where}"
        context.check(context.let("or", unless, fits), "OverflowError", value, message)


def cast(context: Context, number: Scalar, kind: Kind) -> Scalar:
    """The number as another kind."""
    return Scalar(convert(context, number, kind[0]), kind[1])
