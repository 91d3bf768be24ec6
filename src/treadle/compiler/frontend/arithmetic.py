"""Python's operators on real numbers."""

import contextlib
import functools
import math
import operator
from collections.abc import Callable
from typing import Any

from treadle.compiler.frontend import calls, elements, flow, integers, operators, powers, routines
from treadle.compiler.frontend.context import Context
from treadle.compiler.frontend.number_unification import is_held_by
from treadle.compiler.frontend.promotion import as_variant, cast, convert, kind_of, plain, wrapped
from treadle.compiler.frontend.values import AbstractValue, Scalar, literal
from treadle.compiler.ir.nodes import Call, Let, Operand
from treadle.compiler.ir.operations import LIBRARY_FUNCTIONS, constant
from treadle.compiler.ir.promotion import (
    PYTHON_FLOAT,
    PYTHON_INT,
    Kind,
    computing,
    floating,
    holds,
    promote,
)
from treadle.compiler.ir.types import BOOL, FLOAT16, FLOAT32, FLOAT64, INT64, TYPES, UINT32, UINT64

_MOST_FACTORS = 32  # in a power that is computed by squaring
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


def binary(context: Context, symbol: str, left: Scalar, right: Scalar) -> AbstractValue | None:
    """`left <symbol> right`, or None if numbers have no such operator."""
    if _variant_matters(symbol, left, right):
        return _by_variant(context, left, lambda n: operators.binary(context, symbol, n, right))
    if _variant_matters(symbol, right, left):
        return _by_variant(context, right, lambda n: operators.binary(context, symbol, left, n))
    if symbol in COMPARISONS:
        return Scalar(compare(context, symbol, left, right))
    if symbol in _BITWISE and left.type == right.type == BOOL:
        return Scalar(context.let(_BITWISE[symbol], left.operand, right.operand))
    kind = promote(kind_of(left), kind_of(right))
    is_guarded = (
        bool(context.handlers) and kind[0] == FLOAT64 and _may_be_pythons(context, left, right)
    )
    if is_guarded and symbol in ("/", "//", "%"):
        from treadle.compiler.frontend.host import float_errors

        float_errors.before_division(context, (right,))
    if symbol == "/":
        return _divide(context, kind, left, right)
    if symbol == "**" and kind[0].is_integer and kind[1]:
        context.pin(right.operand)  # Its sign decides between an int and a float.
        if right.known is not None and right.known < 0:
            nonzero = convert(context, left, BOOL)
            context.check(nonzero, "ZeroDivisionError", "0 cannot be raised to a negative power")
            kind = PYTHON_FLOAT
        elif right.known is None and not context.frame.library:
            magnitude, is_whole = powers.checked_exponent(context, left, right)
            result = integers.binary(context, symbol, kind, left, magnitude)
            if isinstance(result, Scalar) and result.known is None:
                context.powers.append(powers.Power(result.operand, is_whole))
            return result
    if not kind[0].is_float:
        return integers.binary(context, symbol, kind, left, right)
    if kind[0] == FLOAT16 and symbol in ("//", "%", "**"):
        result = binary(context, symbol, *(widened(context, n) for n in (left, right)))
        return result and cast(context, elements.real(context, result, symbol), kind)
    if symbol in _PLAIN:
        return apply(context, _PLAIN[symbol], kind, left, right)
    if symbol in ("//", "%"):
        routine = routines.float_floordiv if symbol == "//" else routines.float_mod
        return calls.routine(context, routine, *(cast(context, n, kind) for n in (left, right)))
    if symbol != "**":
        return None
    power = _power(context, kind, left, right)
    if is_guarded:
        from treadle.compiler.frontend.host import float_errors

        float_errors.after_power(context, (left, right), power)
    return power


def _variant_matters(symbol: str, number: Scalar, other: Scalar) -> bool:
    """Whether an operator has to ask which kind the number has on the path that was taken."""
    if number.variant is None:
        return False
    if number.type.is_float and symbol in COMPARISONS:
        return other.known is None or abs(other.known) >= 2**53  # Else rounding keeps them apart.
    if other.type.is_float and other.variant is None:
        if symbol in COMPARISONS and number.variant.kind == (INT64, False) and other.known is None:
            return True  # NumPy rounds it first.
        kinds = (kind_of(number), number.variant.kind)
        return len({promote(kind, kind_of(other))[0] for kind in kinds}) > 1
    if number.type.is_float:
        return symbol != "/"
    if number.variant.kind == (INT64, False) and computing(kind_of(other))[1]:
        return symbol in ("+", "-", "*", "**", "<<")  # These wrap on NumPy's path alone.
    unsigned = "u" in (number.variant.kind[0].kind, computing(kind_of(other))[0].kind)
    return unsigned and symbol not in COMPARISONS


def _by_variant(
    context: Context, number: Scalar, use: Callable[[Scalar], AbstractValue]
) -> AbstractValue:
    variant = number.variant
    assert variant is not None

    def as_numpy() -> AbstractValue:
        return flow.choose(
            context,
            variant.unsigned,
            lambda: use(Scalar(variant.operand, TYPES["uint16"])),
            lambda: use(as_variant(context, variant)),
        )

    return flow.choose(context, variant.where, as_numpy, lambda: use(plain(number)))


def widened(context: Context, number: Scalar) -> Scalar:
    """An operand of a float16 operation as the float32 that it is worked out in."""
    return cast(context, cast(context, number, (FLOAT16, False)), (FLOAT32, False))


def apply(context: Context, operation: str, kind: Kind, *numbers: Scalar) -> Scalar:
    """An IR operation on numbers brought to one kind."""
    operands = (convert(context, number, kind[0]) for number in numbers)
    result = Scalar(context.let(operation, *operands), kind[1])
    if context.joined_floats and not kind[1] and _may_be_pythons(context, *numbers):
        context.joined_floats.add(result.operand)
    return result


def _may_be_pythons(context: Context, *numbers: Scalar) -> bool:
    return all(number.weak or number.operand in context.joined_floats for number in numbers)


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
    if name == "pow" and (power := _by_squaring(context, Scalar(converted[0].operand), known[1])):
        return cast(context, elements.real(context, power, name), kind)
    aval = calls.routine(context, override, *(Scalar(number.operand) for number in converted))
    result = elements.real(context, aval, name)
    if context.host and not context.job.is_offloaded and name != "tanh":  # That one is quicker.
        call, given = (
            context.body and context.body[-1],
            tuple(number.operand for number in converted),
        )
        if isinstance(call, Call) and call.results == call.function.region.yields == (
            result.operand,
        ):
            context.host.twins[call.function] = Let(call.results[0], name, given, context.at)
    return cast(context, result, kind)


def _by_squaring(context: Context, base: Scalar, exponent: Any) -> AbstractValue | None:
    """A power whose exponent is a small constant: a whole number, or a half."""
    if exponent is None or not 0 < abs(exponent) <= _MOST_FACTORS or (2 * exponent) % 1:
        return None
    from treadle.language.elementary import constant_power as steps

    step, is_half = functools.partial(calls.routine, context), bool(exponent % 1)
    if exponent == 0.5:
        return step(steps.square_root, base)
    starts = (steps.root, steps.reciprocal_root) if is_half else (steps.itself, steps.reciprocal)
    power = factor = step(starts[exponent < 0], base)
    for digit in f"{int(abs(exponent) * (1 + is_half)):b}"[1:]:
        power = step(steps.product, power, power)
        power = step(steps.product, power, factor) if digit == "1" else power
    result = step(steps.rounded, power)
    return step(steps.unless_negative, base, result) if is_half else result


def unary(context: Context, symbol: str, number: Scalar) -> AbstractValue | None:
    """`-x`, `+x`, `~x` or `abs(x)`."""
    if symbol == "~" and number.type == BOOL:
        return Scalar(context.let("not", number.operand))
    if number.variant is not None and (
        symbol == "~" or number.type.is_float or not number.variant.kind[1]
    ):
        return _by_variant(context, number, lambda each: operators.unary(context, symbol, each))
    if not number.type.is_float:
        return integers.unary(context, symbol, number)
    if symbol in ("+", "~"):
        return number if symbol == "+" else None
    return apply(context, "neg" if symbol == "-" else "abs", kind_of(number), number)


def rounded(context: Context, name: str, number: Scalar) -> Scalar:
    """The number after "floor", "ceil", "trunc" or "rint", which leave an integer as it is."""
    if not number.type.is_float:
        return number
    return Scalar(context.let(name, number.operand), number.weak, variant=number.variant)


def _divide(context: Context, kind: Kind, left: Scalar, right: Scalar) -> Scalar:
    if not kind[0].is_float:
        # As a float, so that the test does not need the whole of a large int.
        integers.require_divisor(
            context,
            cast(context, right, PYTHON_FLOAT) if right.weak and right.known is None else right,
        )
        if kind[1] and left.known is not None and right.known:
            with contextlib.suppress(OverflowError):
                return literal(left.known / right.known)
    return apply(context, "divide", floating(kind), left, right)


def _power(context: Context, kind: Kind, base: Scalar, exponent: Scalar) -> AbstractValue:
    known, base = exponent.known, cast(context, base, kind)
    # Longer chains of products would be less accurate than `pow`.
    if known is not None and known in range(5):
        result = base if known else cast(context, literal(1), kind)
        result = apply(context, "mul", kind, base, base) if known > 1 else result
        return (
            apply(context, "mul", kind, result, base if known == 3 else result)
            if known > 2
            else result
        )
    if known == -1:
        return apply(context, "divide", kind, literal(1), base)
    return elementary(context, "pow", kind, base, exponent)


def compare(context: Context, symbol: str, left: Scalar, right: Scalar) -> Operand:
    """A comparison, exact between any two integers and between Python's ints and floats."""
    operation, swap, meaning = COMPARISONS[symbol]
    kind = promote(kind_of(left), kind_of(right))
    if kind == PYTHON_FLOAT or not kind[0].is_float:
        if left.known is not None and right.known is not None:
            return constant(BOOL, meaning(left.known, right.known))
        if left.type.is_float != right.type.is_float:
            return _compare_int_with_float(context, symbol, left, right)
    if swap:
        left, right = right, left
    if not kind[0].is_float:
        return _compare_integers(context, operation, left, right)
    return apply(context, operation, kind, left, right).operand


def _compare_integers(context: Context, operation: str, left: Scalar, right: Scalar) -> Operand:
    numbers = (left, right)
    for type in {number.type for number in numbers} & {UINT32, UINT64}:
        if all(holds(type, kind_of(n)) or is_held_by(type, n) for n in numbers):
            return context.let(operation, *(wrapped(context, n, type) for n in numbers))
    return context.let(operation, *(cast(context, n, PYTHON_INT).operand for n in numbers))


def _compare_int_with_float(context: Context, symbol: str, left: Scalar, right: Scalar) -> Operand:
    whole, real = (right, left) if left.type.is_float else (left, right)
    rounded = cast(context, whole, PYTHON_FLOAT)

    def ordered(integral: Scalar, other: Scalar) -> Scalar:
        pair = (other, integral) if whole is right else (integral, other)
        return Scalar(compare(context, symbol, *pair))

    def on_tie() -> AbstractValue:
        exact = cast(context, real, PYTHON_INT).operand
        excess = Scalar(context.let("sub", whole.operand, exact, unbounded=True), True)
        return ordered(cast(context, excess, PYTHON_FLOAT), literal(0.0))

    small = whole.type.bits < 64 or (
        real.known is not None and not 2**53 <= abs(real.known) < math.inf
    )
    if small or (whole.known is not None and whole.known == rounded.known):
        return ordered(rounded, real).operand
    # Rounding the int can only hide a difference by making the two equal.
    size = context.let("abs", rounded.operand)
    large = context.let("le", constant(FLOAT64, 2**53), size)
    doubtful = context.let("and", large, compare(context, "==", rounded, real))
    result = flow.choose(context, doubtful, on_tie, lambda: ordered(rounded, real))
    assert isinstance(result, Scalar)
    return result.operand
