"""Python's operators on real numbers."""

import math
import operator
from collections.abc import Callable

from treadle.compiler.frontend import calls, elements, flow, routines
from treadle.compiler.frontend.context import Context
from treadle.compiler.frontend.promotion import (
    PYTHON_FLOAT,
    PYTHON_INT,
    Kind,
    cast,
    computing,
    convert,
    floating,
    kind_of,
    promote,
)
from treadle.compiler.frontend.values import Scalar, Term, literal
from treadle.compiler.ir.nodes import Operand, integer
from treadle.compiler.ir.operations import LIBRARY_FUNCTIONS, constant
from treadle.compiler.ir.types import BOOL, FLOAT16, FLOAT32, FLOAT64, INT64, UINT32, UINT64

_PLAIN = {"+": "add", "-": "sub", "*": "mul"}
_BITWISE = {"&": "and", "|": "or", "^": "xor"}
# Each comparison as an IR operation, whether its operands swap, and its meaning on constants.
COMPARISONS: dict[str, tuple[str, bool, Callable[[float, float], bool]]] = {
    "<": ("lt", False, operator.lt),
    "<=": ("le", False, operator.le),
    ">": ("lt", True, operator.gt),
    ">=": ("le", True, operator.ge),
    "==": ("eq", False, operator.eq),
    "!=": ("ne", False, operator.ne),
}


def binary(context: Context, symbol: str, left: Scalar, right: Scalar) -> Term | None:
    """`left <symbol> right`, or None if numbers have no such operator."""
    if symbol in COMPARISONS:
        return Scalar(compare(context, symbol, left, right))
    if symbol in _BITWISE and left.type == right.type == BOOL:
        return Scalar(context.let(_BITWISE[symbol], left.operand, right.operand))
    kind = promote(kind_of(left), kind_of(right))
    if not kind[0].is_float and symbol != "/":
        for known in (left.known, right.known):
            if known is not None and not INT64.least <= known <= UINT64.greatest:
                context.fail("this integer does not fit in 64 bits", "Write it as a float.")
    if kind[0] == FLOAT16 and symbol in ("//", "%", "**"):
        result = binary(context, symbol, *(widened(context, n) for n in (left, right)))
        return result and cast(context, elements.real(context, result, symbol), kind)
    if symbol in _PLAIN or (symbol in _BITWISE and not kind[0].is_float):
        return apply(context, (_PLAIN | _BITWISE)[symbol], kind, left, right)
    if symbol in ("<<", ">>") and not kind[0].is_float:
        return _shift(context, symbol, kind, left, right)
    if symbol in ("/", "//", "%"):
        return _divide(context, symbol, kind, left, right)
    return _power(context, kind, left, right) if symbol == "**" else None


def widened(context: Context, number: Scalar) -> Scalar:
    """An operand of a float16 operation as the float32 that it is worked out in."""
    return cast(context, cast(context, number, (FLOAT16, False)), (FLOAT32, False))


def apply(context: Context, operation: str, kind: Kind, *numbers: Scalar) -> Scalar:
    """An IR operation on numbers brought to one kind."""
    operands = (convert(context, number, kind[0]) for number in numbers)
    return Scalar(context.let(operation, *operands), kind[1])


def elementary(context: Context, name: str, kind: Kind, *numbers: Scalar) -> Scalar:
    """An IR operation on floats, or the target's own version of it."""
    if kind[0] == FLOAT16:
        wide = elementary(context, name, (FLOAT32, False), *(widened(context, n) for n in numbers))
        return cast(context, wide, kind)
    converted = [cast(context, number, kind) for number in numbers]
    known = [number.known for number in converted]
    if name in LIBRARY_FUNCTIONS and None not in known:
        try:
            result = getattr(math, "gamma" if name == "tgamma" else name)(*known)
            if name != "nextafter" or kind[0] == FLOAT64:
                return cast(context, literal(result), kind)
        except (ValueError, OverflowError):
            pass  # Leave the NaN or infinity to the device.
    override = context.overrides.get(f"{name}_{kind[0].name}")
    if override is None or override is context.frame.function.value:  # It has given up.
        return apply(context, name, kind, *converted)
    term = calls.routine(context, override, *(Scalar(number.operand) for number in converted))
    return cast(context, elements.real(context, term, name), kind)


def unary(context: Context, symbol: str, number: Scalar) -> Scalar | None:
    """`-x`, `+x`, `~x` or `abs(x)`."""
    kind = computing(kind_of(number))
    if symbol == "~":
        if number.type == BOOL:
            return Scalar(context.let("not", number.operand))
        return None if kind[0].is_float else apply(context, "xor", kind, number, literal(-1))
    if symbol == "+" or (symbol == "abs" and kind[0].kind == "u"):
        return cast(context, number, kind)
    return apply(context, "neg" if symbol == "-" else "abs", kind, number)


def _divide(context: Context, symbol: str, kind: Kind, left: Scalar, right: Scalar) -> Term:
    type = kind[0]
    if not type.is_float:
        if symbol != "/" and right.weak and type.wrap(int(right.known or 0)) != (right.known or 0):
            context.fail(
                f"the divisor {right.known} does not fit in {type.name}",
                "Convert the dividend to a wider type, or mask it with `&`.",
            )
        divisor = right if symbol == "/" else cast(context, right, kind)
        nonzero = convert(context, divisor, BOOL)
        context.check(nonzero, "ZeroDivisionError", "integer division or modulo by zero")
    if symbol == "/":
        return apply(context, "divide", floating(kind), left, right)
    if type.is_float:
        routine = routines.float_floordiv if symbol == "//" else routines.float_mod
        return calls.routine(
            context, routine, cast(context, left, kind), cast(context, right, kind)
        )
    names = ("floordiv", "mod") if type.kind == "i" else ("quotient", "rest")
    return apply(context, names[symbol == "%"], kind, left, right)


def _shift(context: Context, symbol: str, kind: Kind, left: Scalar, right: Scalar) -> Scalar:
    type = kind[0]
    context.check(compare(context, ">=", right, literal(0)), "ValueError", "negative shift count")
    within = compare(context, "<", right, literal(type.bits))
    value, count = convert(context, left, type), convert(context, right, type)
    if symbol == ">>" and type.kind == "i":
        count = context.let("select", within, count, constant(type, type.bits - 1))
        return Scalar(context.let("shr", value, count), kind[1])
    shifted = context.let("shl" if symbol == "<<" else "shr", value, count)
    return Scalar(context.let("select", within, shifted, constant(type, 0)), kind[1])


def _power(context: Context, kind: Kind, base: Scalar, exponent: Scalar) -> Term:
    known = exponent.known
    if kind == PYTHON_INT:
        context.pin(exponent.operand)  # Its sign decides between an int and a float.
        if known is not None and known < 0:
            nonzero = convert(context, base, BOOL)
            context.check(nonzero, "ZeroDivisionError", "0 cannot be raised to a negative power")
            kind = PYTHON_FLOAT
    base = cast(context, base, kind)
    # Longer chains of float products would be less accurate than `pow`.
    if known is not None and known in range(5 if kind[0].is_float else 65):
        result = cast(context, literal(1), kind)
        for position, bit in enumerate(f"{int(known):b}"):
            result = apply(context, "mul", kind, result, result) if position else result
            if bit == "1":
                result = apply(context, "mul", kind, result, base) if position else base
        return result
    if not kind[0].is_float:
        positive = compare(context, ">=", exponent, literal(0))
        context.check(
            positive, "ValueError", "an integer to a negative power: make the base a float"
        )
        count = cast(context, exponent, (UINT64, False))
        return calls.routine(context, routines.integer_power, base, count)
    if known == -1:
        return apply(context, "divide", kind, literal(1), base)
    return elementary(context, "pow", kind, base, exponent)


def compare(context: Context, symbol: str, left: Scalar, right: Scalar) -> Operand:
    """A comparison, exact between any two integers and between Python's ints and floats."""
    operation, swap, meaning = COMPARISONS[symbol]
    kinds = (computing(kind_of(left)), computing(kind_of(right)))
    kind = promote(*kinds)
    if kind == PYTHON_FLOAT or not kind[0].is_float:
        if left.known is not None and right.known is not None:
            return constant(BOOL, meaning(left.known, right.known))
        if kinds[0] != kinds[1] and kind == PYTHON_FLOAT:
            return _compare_int_with_float(context, symbol, left, right)
    if swap:
        left, right = right, left
    if not kind[0].is_float:
        return _compare_integers(context, operation, left, right)
    return apply(context, operation, kind, left, right).operand


def _compare_integers(context: Context, operation: str, left: Scalar, right: Scalar) -> Operand:
    def bounds(number: Scalar) -> tuple[int, int]:
        known = number.known
        return (number.type.least, number.type.greatest) if known is None else (int(known),) * 2

    (left_least, left_most), (right_least, right_most) = bounds(left), bounds(right)
    for type in (UINT32, INT64, UINT64):
        usable = type != UINT32 or UINT32 in (left.type, right.type)
        least, most = min(left_least, right_least), max(left_most, right_most)
        if usable and type.least <= least and most <= type.greatest:
            return apply(context, operation, (type, False), left, right).operand
    if_less, if_greater = constant(BOOL, operation != "eq"), constant(BOOL, operation == "ne")
    if left_most < right_least or right_most < left_least:
        return if_less if left_most < right_least else if_greater
    # One side is uint64, and the other may be negative.
    signed, if_negative = (left, if_less) if left_least < 0 else (right, if_greater)
    negative = context.let("lt", convert(context, signed, INT64), integer(0))
    unsigned = apply(context, operation, (UINT64, False), left, right).operand
    return context.let("select", negative, if_negative, unsigned)


def _compare_int_with_float(context: Context, symbol: str, left: Scalar, right: Scalar) -> Operand:
    whole, real = (right, left) if left.type.is_float else (left, right)
    rounded = cast(context, whole, PYTHON_FLOAT)

    def ordered(integral: Scalar, other: Scalar) -> Scalar:
        pair = (other, integral) if whole is right else (integral, other)
        return Scalar(compare(context, symbol, *pair))

    small = whole.type.bits < 64 or (real.known is not None and abs(real.known) < 2**53)
    if small or whole.known is not None:
        if whole.known is None or whole.known == rounded.known:
            return ordered(rounded, real).operand
        tie = compare(context, "==", rounded, real)
        on_tie = ordered(whole, literal(int(rounded.known or 0))).operand
        return context.let("select", tie, on_tie, ordered(rounded, real).operand)

    def on_tie_beyond_53_bits() -> Term:
        top = context.let("eq", real.operand, constant(FLOAT64, 2**63))
        exact = ordered(whole, Scalar(context.let("convert", real.operand, type=INT64), True))
        return Scalar(
            context.let("select", top, ordered(literal(0), literal(1)).operand, exact.operand)
        )

    # Rounding the int can only hide a difference by making the two equal.
    large = context.let(
        "or",
        compare(context, ">", whole, literal(2**53)),
        compare(context, "<", whole, literal(-(2**53))),
    )
    doubtful = context.let("and", large, compare(context, "==", rounded, real))
    result = flow.choose(context, doubtful, on_tie_beyond_53_bits, lambda: ordered(rounded, real))
    assert isinstance(result, Scalar)
    return result.operand
