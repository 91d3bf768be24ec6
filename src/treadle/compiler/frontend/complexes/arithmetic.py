"""Python's operators on complex numbers."""

import functools

from treadle.compiler.frontend import arithmetic, calls, elements, promotion, static_objects
from treadle.compiler.frontend.context import Context
from treadle.compiler.frontend.elements import as_complex
from treadle.compiler.frontend.promotion import kind_of
from treadle.compiler.frontend.values import AbstractValue, Complex, Number, Scalar, Tuple, literal
from treadle.compiler.ir.promotion import PYTHON_INT, Kind, promote

# Up to this exponent, CPython and NumPy multiply instead of taking a logarithm.
_PRODUCT_LIMIT = 100


def common_part(*numbers: Number) -> Kind:
    """The kind of the parts of the complex type that numbers meet in."""
    kinds = (kind_of(n.real if isinstance(n, Complex) else n) for n in numbers)
    type, weak = elements.complex_kind(functools.reduce(promote, kinds, PYTHON_INT))
    return (elements.part_type(type), weak)


def routine(context: Context, name: str, part: Kind, *numbers: Number) -> AbstractValue:
    """A function from `routines.py`, which takes and gives complex numbers as parts."""
    from treadle.compiler.frontend.complexes import routines

    parts = [each for number in numbers for each in as_complex(context, number, part).children()]
    result = calls.routine(context, getattr(routines, name), *parts)
    if isinstance(result, Tuple):
        real, imag = result.items
        assert isinstance(real, Scalar) and isinstance(imag, Scalar)
        return as_complex(context, Complex(real, imag), part)
    assert isinstance(result, Scalar)
    return promotion.cast(context, result, part) if result.type.is_float else result


def _real(context: Context, operation: str, *parts: Scalar) -> Scalar:
    return arithmetic.apply(context, operation, kind_of(parts[0]), *parts)


def unary(context: Context, symbol: str, z: Complex) -> AbstractValue | None:
    """`-z`, `+z` or `abs(z)`."""
    if symbol == "abs":
        return arithmetic.elementary(context, "hypot", kind_of(z.real), z.real, z.imag)
    if symbol == "-":
        return Complex(_real(context, "neg", z.real), _real(context, "neg", z.imag))
    return z if symbol == "+" else None


def binary(context: Context, symbol: str, left: Number, right: Number) -> AbstractValue | None:
    """`left <symbol> right`. A real operand gains a zero imaginary part first, as in NumPy.

    From 3.14 Python's own numbers do without it, which changes the signs of zeros, and so the side
    of a branch cut that `cmath.sqrt(1 - z)` takes.
    """
    if symbol in ("==", "!="):
        return _compare(context, symbol, left, right)
    part = common_part(left, right)
    if symbol in ("<", "<=", ">", ">=") and context.follows_numpy and not part[1]:
        from treadle.compiler.frontend.static_arrays import bools

        return bools.operate(context, symbol, left, right)
    z, w = as_complex(context, left, part), as_complex(context, right, part)
    is_mixed = isinstance(left, Scalar) or isinstance(right, Scalar)
    if is_mixed and part[1] and symbol != "**" and static_objects.python_is_at_least(context, 14):
        if symbol == "*" or (symbol == "/" and isinstance(right, Scalar)):
            z, x = (z, w.real) if isinstance(right, Scalar) else (w, z.real)
            name = "mul" if symbol == "*" else "divide"
            return Complex(_real(context, name, z.real, x), _real(context, name, z.imag, x))
        neutral = literal(0.0 if symbol == "-" and isinstance(right, Scalar) else -0.0)
        if isinstance(left, Scalar):
            z = Complex(z.real, neutral)
        else:
            w = Complex(w.real, neutral)
    if symbol in ("+", "-"):
        name = "add" if symbol == "+" else "sub"
        return Complex(_real(context, name, z.real, w.real), _real(context, name, z.imag, w.imag))
    if symbol == "*":
        return _multiply(context, z, w)
    if symbol == "/":
        if context.handlers and part[1]:
            from treadle.compiler.frontend.host import float_errors

            float_errors.before_division(context, w.children())
        return routine(
            context, "divide_by_real" if isinstance(right, Scalar) else "divide", part, z, w
        )
    return _power(context, part, z, w) if symbol == "**" else None


def _compare(context: Context, symbol: str, left: Number, right: Number) -> Scalar:
    part = common_part(left, right)
    # Python compares an int with a complex number exactly, so weak parts are left as they are.
    z, w = (
        Complex(n, literal(0))
        if isinstance(n, Scalar) and part[1]
        else as_complex(context, n, part)
        for n in (left, right)
    )
    real = arithmetic.compare(context, symbol, z.real, w.real)
    imag = arithmetic.compare(context, symbol, z.imag, w.imag)
    return Scalar(context.let("and" if symbol == "==" else "or", real, imag))


def _multiply(context: Context, z: Complex, w: Complex) -> Complex:
    times = functools.partial(_real, context, "mul")
    return Complex(
        _real(context, "sub", times(z.real, w.real), times(z.imag, w.imag)),
        _real(context, "add", times(z.real, w.imag), times(z.imag, w.real)),
    )


def _power(context: Context, part: Kind, base: Complex, exponent: Complex) -> AbstractValue:
    known = exponent.real.known if exponent.imag.known == 0 else None
    if known is None or known not in range(-_PRODUCT_LIMIT, _PRODUCT_LIMIT + 1):
        return routine(context, "power", part, base, exponent)
    result = base if known else as_complex(context, literal(1), part)
    for bit in f"{abs(int(known)):b}"[1:]:
        result = _multiply(context, result, result)
        result = _multiply(context, result, base) if bit == "1" else result
    return result if known >= 0 else routine(context, "divide", part, literal(1), result)
