"""Converts a number to another type, and raises where that would change an integer's value."""

import math
from collections.abc import Callable
from dataclasses import replace

from treadle.compiler.frontend.context import Context
from treadle.compiler.frontend.values import Scalar, Variant
from treadle.compiler.ir.nodes import FALSE, TRUE, CheckKind, Constant, Operand, integer
from treadle.compiler.ir.operations import constant
from treadle.compiler.ir.promotion import (
    Kind,
    holds,
    numpy_integer,
)
from treadle.compiler.ir.types import BOOL, FLOAT16, FLOAT32, INT64, UINT64, Type


def kind_of(number: Scalar) -> Kind:
    return (number.type, number.weak)


def cast(context: Context, number: Scalar, kind: Kind) -> Scalar:
    """The number as another kind. A weak integer holds any value."""
    type, weak = kind
    if weak and type.is_integer:
        return Scalar(_as_python_int(context, number), weak)
    return Scalar(convert(context, number, type), weak)


def convert(context: Context, number: Scalar, type: Type) -> Operand:
    """The number as a store leaves it: NumPy's integers wrap, and any other must fit."""
    operand, variant = number.operand, number.variant
    if type == BOOL:
        if operand.type == BOOL:
            return operand
        if isinstance(operand, Constant):
            return constant(BOOL, operand.value)
        return context.let("ne", operand, constant(operand.type, 0))
    if variant is not None and operand.type.is_float and type != operand.type:
        return _on_each_path(context, number, lambda each: convert(context, each, type))
    if type.is_float:
        return context.let("convert", operand, type=type)
    if number.type.is_float:
        return _truncated(context, operand, type)
    return _stored_integer(context, number, type)


def wrapped(context: Context, number: Scalar, type: Type) -> Operand:
    """The number after an explicit cast, which keeps the low bits of any integer."""
    if number.variant is not None and number.type.is_float and type.is_integer:
        return _on_each_path(context, number, lambda each: wrapped(context, each, type))
    if not (number.type.is_integer and type.is_integer):
        return convert(context, number, type)
    operand = number.operand
    # This step tells the passes that only 64 bits count. An int64 may have joined a larger int.
    if operand.type == type == INT64:
        operand = context.let("convert", operand, type=UINT64)
    return context.let("convert", operand, type=type)


def plain(number: Scalar) -> Scalar:
    """The number on the paths where its variant does not apply."""
    return replace(number, variant=None) if number.variant else number


def as_variant(context: Context, variant: Variant) -> Scalar:
    """The number on the paths where it does."""
    type, weak = variant.kind
    return Scalar(context.let("convert", variant.operand, type=type), weak)


def _on_each_path(context: Context, real: Scalar, change: Callable[[Scalar], Operand]) -> Operand:
    """Convert a float and its variant. Each is zero on the paths of the other, so cannot raise."""
    variant = real.variant
    assert variant is not None
    rest = context.let("select", variant.where, constant(real.type, 0), real.operand)
    arms = (as_variant(context, variant), Scalar(rest, real.weak))
    return context.let("select", variant.where, *map(change, arms))


def fits(context: Context, number: Scalar, type: Type) -> Operand:
    """Whether an integer type holds this integer."""
    if isinstance(known := number.known, int):
        return TRUE if type.least <= known <= type.greatest else FALSE
    if holds(type, kind_of(number)):
        return TRUE
    value = _as_python_int(context, number)
    above = context.let("le", integer(type.least), value)
    return context.let("and", above, context.let("le", value, integer(type.greatest)))


def _check_overflow(context: Context, fits: Operand, *message: str | Operand) -> None:
    context.check(fits, "OverflowError", *message, kind=CheckKind.OVERFLOW)


def require_fit(context: Context, number: Scalar, type: Type) -> None:
    """Raise `OverflowError` unless an integer type holds this integer."""
    shown: tuple[str | Operand, ...]
    shown = () if number.type == INT64 and type == UINT64 else (" ", number.operand)
    if isinstance(known := number.known, int):
        shown = (f" {known}",) if known.bit_length() <= 128 else ()
    _check_overflow(context, fits(context, number, type), *_does_not_fit(type, *shown))


def _does_not_fit(type: Type, *shown: str | Operand) -> tuple[str | Operand, ...]:
    remedy = f"use a wider type, or wrap it with `np.{type.name}(...)`"
    return ("the integer", *shown, f" does not fit in {type.name}: {remedy}")


def _as_python_int(context: Context, number: Scalar) -> Operand:
    operand = number.operand
    if not operand.type.is_float:
        return context.let("convert", operand, type=INT64, unbounded=operand.type == UINT64)
    if number.variant is not None:
        return _on_each_path(context, number, lambda each: _as_python_int(context, each))
    if isinstance(operand, Constant) and math.isfinite(operand.value):
        return integer(int(operand.value))
    _require_number(context, operand)
    if context.handlers:  # The pass that checks the size comes too late for an `except`.
        finite = context.let("lt", context.let("abs", operand), constant(operand.type, math.inf))
        _check_overflow(context, finite, "cannot convert float infinity to integer")
    return context.let("convert", operand, type=INT64, unbounded=context.frame.checks)


def _require_number(context: Context, real: Operand) -> None:
    if context.frame.checks:
        number = context.let("eq", real, real)
        context.check(number, "ValueError", "cannot convert float NaN to integer")


def _truncated(context: Context, real: Operand, type: Type) -> Operand:
    let = context.let
    if context.frame.checks:
        real = let("convert", real, type=FLOAT32) if real.type == FLOAT16 else real
        _require_number(context, real)
        low = constant(real.type, type.least - 1)
        above = let("lt" if low.value < type.least else "le", low, real)
        inside = let("and", above, let("lt", real, constant(real.type, type.greatest + 1)))
        remedy = f" to {type.name}, which cannot hold it: clip it first"
        _check_overflow(context, inside, "cannot convert float ", real, remedy)
    return let("convert", let("convert", real, type=INT64), type=type)


def _stored_integer(context: Context, number: Scalar, type: Type) -> Operand:
    let, variant = context.let, number.variant
    if not number.weak:
        return let("convert", number.operand, type=type)
    own = numpy_integer(variant.kind if variant else kind_of(number))
    if type == INT64 and own != UINT64 and number.known is None:
        return number.operand  # The passes check this, if they have to.
    if own is None:
        require_fit(context, number, type)
        return wrapped(context, number, type)
    if variant is not None:
        inside = within(context, number.operand, type)
        _check_overflow(context, let("or", inside, variant.where), *_does_not_fit(type))
    value = wrapped(context, number, type)
    if type.bits <= own.bits:
        return value
    # NumPy would have wrapped it at its own width, on the way to this wider type.
    as_in_numpy = let("convert", wrapped(context, number, own), type=type)
    least = -(1 << type.bits - 1) if own.kind == "i" else type.least  # A sign wraps as in a cast.
    inside = let("within", number.operand, integer(least), integer(type.greatest))
    return let("select", inside, value, as_in_numpy)


def within(context: Context, value: Operand, type: Type) -> Operand:
    """As `fits`, for a Python int. Where it is too large to work out, this is false."""
    return context.let("within", value, integer(type.least), integer(type.greatest))
