"""Arithmetic on integers. Python's and narrow ones are exact, and NumPy's wide ones wrap."""

import functools

from treadle.compiler.frontend import calls, flow, routines
from treadle.compiler.frontend.context import Context
from treadle.compiler.frontend.open_arrays import Window
from treadle.compiler.frontend.promotion import (
    cast,
    convert,
    fits,
    kind_of,
    require_fit,
    within,
    wrapped,
)
from treadle.compiler.frontend.values import NONE, AbstractValue, Scalar, Variant
from treadle.compiler.ir.nodes import FALSE, TRUE, Constant, Operand, integer
from treadle.compiler.ir.operations import constant
from treadle.compiler.ir.promotion import (
    PYTHON_INT,
    Kind,
    computing,
    is_logical,
    numpy_integer,
    promote,
)
from treadle.compiler.ir.types import BOOL, FLOAT64, INT64, UINT64, Type

# The most bits of a constant that is worked out at compile time.
CONSTANT_BITS = 1 << 20

_MODULAR = {"+": "add", "-": "sub", "*": "mul", "&": "and", "|": "or", "^": "xor"}
_OPERATIONS = {**_MODULAR, "//": "floordiv", "%": "mod", "<<": "shl", ">>": "shr"}
_UNARY = {"-": "neg", "abs": "abs"}


def binary(
    context: Context, symbol: str, kind: Kind, left: Scalar, right: Scalar
) -> AbstractValue | None:
    """`left <symbol> right`, where that is an integer of `kind`."""
    if symbol not in _OPERATIONS and symbol != "**":
        return None
    if symbol in ("//", "%"):
        require_divisor(context, right)
    elif symbol in ("<<", ">>", "**"):
        cause = "negative shift count"
        cause = "an integer to a negative power: make the base a float" if symbol == "**" else cause
        context.check(context.let("le", integer(0), _exact(context, right)), "ValueError", cause)
    if kind[1] or _outgrows(symbol, kind[0], left, right):
        return _with_origin(context, _exactly(context, symbol, left, right), left, right)
    if symbol == "**":
        return _power(context, Scalar(_unchanged(context, left, kind[0])), right)
    if symbol in ("<<", ">>"):
        return _shift(context, symbol, _unchanged(context, left, kind[0]), right)
    if symbol in _MODULAR:
        return _modular(context, symbol, kind[0], left, right)
    names = ("floordiv", "mod") if kind[0].kind == "i" else ("udiv", "urem")
    operands = (_unchanged(context, number, kind[0]) for number in (left, right))
    return Scalar(context.let(names[symbol == "%"], *operands))


def unary(context: Context, symbol: str, number: Scalar) -> Scalar:
    """`-x`, `+x`, `~x` or `abs(x)`."""
    kind = computing(kind_of(number))
    own = numpy_integer(kind)
    if symbol == "~" and own is not None and (own.kind == "u" or not kind[1]):
        return Scalar(context.let("xor", wrapped(context, number, own), constant(own, -1)))
    if not kind[1]:
        same = symbol == "+" or (symbol == "abs" and kind[0].kind == "u")
        return Scalar(number.operand if same else context.let(_UNARY[symbol], number.operand))
    value = _exact(context, number)
    if symbol == "~":
        value = context.let("xor", value, integer(-1), unbounded=True)
    elif symbol != "+":
        value = context.let(_UNARY[symbol], value, unbounded=True)
    return _with_origin(context, value, number)


def require_divisor(context: Context, divisor: Scalar) -> None:
    nonzero = convert(context, divisor, BOOL)
    context.check(nonzero, "ZeroDivisionError", "integer division or modulo by zero")


def require_small(context: Context, bits: int) -> None:
    """Refuse a constant that would take too long to work out."""
    if bits > CONSTANT_BITS:
        context.fail(
            f"this integer constant has more than {CONSTANT_BITS:,} bits", "Write it as a float."
        )


def _exact(context: Context, number: Scalar) -> Operand:
    return cast(context, number, PYTHON_INT).operand


def _outgrows(symbol: str, type: Type, left: Scalar, right: Scalar) -> bool:
    """Whether NumPy would refuse a constant, which takes the result out of `type`."""
    least = -type.greatest - 1 if symbol in _MODULAR else type.least
    numbers = (left,) if symbol in ("<<", ">>", "**") else (left, right)
    return any(n.known is not None and not least <= n.known <= type.greatest for n in numbers)


def _exactly(context: Context, symbol: str, left: Scalar, right: Scalar) -> Operand:
    first, second = _exact(context, left), _exact(context, right)
    known = int(second.value) if isinstance(second, Constant) else None
    if isinstance(first, Constant) and known is not None:
        size = int(first.value).bit_length()
        sizes = {"*": size + known.bit_length(), "<<": size and size + known}
        require_small(context, sizes.get(symbol, (size - 1) * known * (symbol == "**")))
        if symbol == "**":
            return integer(int(first.value) ** max(known, 0))
    if symbol == "**":
        result = _power(context, Scalar(first, True), right)
        assert isinstance(result, Scalar)
        return result.operand
    if symbol in ("//", "%") and known is not None and known > 0 and known.bit_count() == 1:
        # In this form, the passes see which bits are used.
        symbol, count = (">>", known.bit_length() - 1) if symbol == "//" else ("&", known - 1)
        second = integer(count)
    return context.let(_OPERATIONS[symbol], first, second, unbounded=True)


def _with_origin(context: Context, value: Operand, *numbers: Scalar) -> Scalar:
    """An exact result, marked with the narrow type that NumPy would give it, if there is one.

    NumPy refuses a Python int that this type cannot hold. The result is then a plain Python int,
    which a store does not wrap.
    """
    kinds = [computing(n.variant.kind if n.variant else kind_of(n)) for n in numbers]
    kind = functools.reduce(promote, kinds)
    if not isinstance(own := kind[1], Type):
        return Scalar(value, True)
    accepted: Operand = TRUE
    from_numpy: Operand = FALSE
    for position, number in enumerate(numbers):
        if number.weak is True:
            applies = number.variant.where if number.variant else FALSE
            met = kinds[position - 1][1]  # Off its variant's paths, this is the type that it meets.
            usual = context.let(
                "or",
                applies,
                within(context, number.operand, met if isinstance(met, Type) else own),
            )
            accepted = context.let("and", accepted, usual)
            from_numpy = context.let("or", from_numpy, applies)
        elif not is_logical(kind_of(number)):
            from_numpy = TRUE
    where = context.let("and", accepted, from_numpy)
    if isinstance(where, Constant):
        return Scalar(value, own if where.value else True)
    return Scalar(value, True, variant=Variant(where, kind, value, _unsigned(context, numbers)))


def _unsigned(context: Context, numbers: tuple[Scalar, ...]) -> Operand:
    """Where an unsigned narrow integer has met a Python int whose variant is signed."""
    signs = [numpy_integer(n.variant.kind if n.variant else kind_of(n)) or BOOL for n in numbers]
    signed = [n.variant for n, type in zip(numbers, signs, strict=True) if type.kind == "i"]
    if len(signed) != 1 or (variant := signed[0]) is None:
        return FALSE
    if all(type.kind != "u" for type in signs):
        return variant.unsigned
    return context.let("or", variant.unsigned, context.let("not", variant.where))


def _unchanged(context: Context, number: Scalar, type: Type) -> Operand:
    if type != INT64:
        require_fit(context, number, type)
    return context.let("convert", number.operand, type=type)


def _modular(context: Context, symbol: str, type: Type, left: Scalar, right: Scalar) -> Scalar:
    """It wraps as NumPy's does. Where NumPy refuses an operand, it is exact or raises."""
    numbers = (left, right)

    def require_exact() -> AbstractValue:
        require_fit(context, Scalar(_exactly(context, symbol, left, right), True), type)
        return NONE

    if type != INT64:
        usual = context.let("and", *(fits(context, number, type) for number in numbers))
        flow.choose(context, usual, lambda: NONE, require_exact)
    operands = (context.let("convert", number.operand, type=type) for number in numbers)
    return Scalar(context.let(_MODULAR[symbol], *operands))


def _shift(context: Context, symbol: str, value: Operand, distance: Scalar) -> Scalar:
    type, let = value.type, context.let
    count = _exact(context, distance)
    inside = let("lt", count, integer(type.bits))
    count = let("convert", count, type=type)
    if symbol == ">>" and type.kind == "i":
        return Scalar(let("shr", value, let("select", inside, count, constant(type, 63))))
    shifted = let(_OPERATIONS[symbol], value, count)
    return Scalar(let("select", inside, shifted, constant(type, 0)))


def _power(context: Context, base: Scalar, exponent: Scalar) -> AbstractValue:
    def times(first: Operand, second: Operand) -> Operand:
        return context.let("mul", first, second, unbounded=bool(base.weak))

    known = exponent.known
    if known is None or not 0 <= known <= 64:
        count = Scalar(convert(context, exponent, UINT64))
        if base.known == -1:
            odd = context.let("and", count.operand, constant(UINT64, 1))
            is_even = context.let("eq", odd, constant(UINT64, 0))
            return Scalar(
                context.let("select", is_even, constant(base.type, 1), base.operand), base.weak
            )
        power = calls.routine(context, routines.integer_power, base, count)
        if isinstance(power, Scalar) and (base.known or 0) > 1:  # `2**n` may be an array's size.
            reals = [context.let("convert", n.operand, type=FLOAT64) for n in (base, count)]
            context.open_arrays.windows[power.operand] = Window(context.let("pow", *reals))
        return power
    result: Operand = constant(base.type, 1)
    for bit in f"{int(known):b}":
        result = times(result, result)
        result = times(result, base.operand) if bit == "1" else result
    return Scalar(result, base.weak)
