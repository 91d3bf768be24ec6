"""Python's exceptions of floats, where an `except` is waiting for them.

Anywhere else the result is an infinity or NaN.
"""

import functools
import math
from collections.abc import Sequence
from typing import Any

from treadle.compiler.frontend.context import Context
from treadle.compiler.frontend.host import handlers
from treadle.compiler.frontend.promotion import convert
from treadle.compiler.frontend.values import AbstractValue, Scalar
from treadle.compiler.ir.nodes import Operand
from treadle.compiler.ir.operations import constant
from treadle.compiler.ir.types import FLOAT64

_WITH_POLES = (math.log, math.log2, math.log10, math.log1p, math.atanh)
_WITH_POLES_UP_TO_ZERO = (math.gamma, math.lgamma)
# The rest give what IEEE 754 says.
_RAISING = {
    *_WITH_POLES,
    *_WITH_POLES_UP_TO_ZERO,
    *(math.sqrt, math.sin, math.cos, math.tan, math.asin, math.acos, math.acosh, math.fmod),
    *(math.exp, math.exp2, math.expm1, math.sinh, math.cosh, math.pow, math.ldexp, math.remainder),
}


def _applies(context: Context) -> bool:
    return not (context.indices or context.frame.library)


def _raise_if(context: Context, exception: str, *conditions: Operand) -> None:
    happens = functools.reduce(functools.partial(context.let, "and"), conditions)
    if handlers.is_awaited(context, exception):
        context.check(context.let("not", happens), exception, "a float operation failed")


def _equals(context: Context, number: Operand, value: float) -> Operand:
    return context.let("eq", number, constant(FLOAT64, value))


def _floats(context: Context, avals: Sequence[AbstractValue]) -> list[Operand]:
    return [convert(context, aval, FLOAT64) for aval in avals if isinstance(aval, Scalar)]


def _overflows(context: Context, given: Sequence[Operand], found: Operand) -> list[Operand]:
    sizes = [context.let("abs", number) for number in (*given, found)]
    finite = (context.let("lt", size, constant(FLOAT64, math.inf)) for size in sizes[:-1])
    return [*finite, _equals(context, sizes[-1], math.inf)]


def after_function(
    context: Context, function: Any, avals: Sequence[AbstractValue], result: AbstractValue
) -> None:
    """For a call of one of `math`'s."""
    if not (_applies(context) and function in _RAISING and isinstance(result, Scalar)):
        return
    let, (*given, found) = context.let, _floats(context, (*avals, result))
    if function is math.log and len(given) == 2:
        for number in given:
            _raise_if(context, "ValueError", let("le", number, constant(FLOAT64, 0)))
        return _raise_if(context, "ZeroDivisionError", _equals(context, given[1], 1))
    _raise_if(context, "ValueError", let("ne", found, found), *(let("eq", n, n) for n in given))
    is_infinite = _overflows(context, given, found)
    if function in (math.pow, *_WITH_POLES_UP_TO_ZERO):
        is_at_pole = let("eq" if function is math.pow else "le", given[0], constant(FLOAT64, 0))
        _raise_if(context, "ValueError", is_at_pole, *is_infinite)
        is_infinite.append(let("not", is_at_pole))
    return _raise_if(
        context, "ValueError" if function in _WITH_POLES else "OverflowError", *is_infinite
    )


def before_division(context: Context, parts: Sequence[AbstractValue]) -> None:
    """Given the divisor, or its real and imaginary parts."""
    if _applies(context):
        are_zero = (_equals(context, part, 0) for part in _floats(context, parts))
        _raise_if(context, "ZeroDivisionError", *are_zero)


def after_power(context: Context, operands: Sequence[Scalar], result: AbstractValue) -> None:
    if not (_applies(context) and isinstance(result, Scalar)):
        return
    let, (base, exponent, found) = context.let, _floats(context, (*operands, result))
    is_zero, is_negative = _equals(context, base, 0), let("lt", exponent, constant(FLOAT64, 0))
    is_finite = let("lt", constant(FLOAT64, -math.inf), exponent)
    _raise_if(context, "ZeroDivisionError", is_zero, is_finite, is_negative)
    overflows = _overflows(context, (base, exponent), found)
    _raise_if(context, "OverflowError", let("not", is_zero), *overflows)
