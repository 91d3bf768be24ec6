"""`cmath`, and what NumPy's functions do with complex numbers.

`cmath` gives Python numbers, except that single precision stays single, as it does in `math`.
"""

import cmath
from typing import Any

import numpy as np

from treadle.compiler.frontend import attributes, calls, elements, operators, promotion
from treadle.compiler.frontend.complexes import arithmetic, routines
from treadle.compiler.frontend.context import Context
from treadle.compiler.frontend.registry import handles
from treadle.compiler.frontend.values import (
    AbstractValue,
    Complex,
    Number,
    Scalar,
    StaticObject,
    Tuple,
    literal,
)
from treadle.compiler.ir.promotion import PYTHON_FLOAT, Kind
from treadle.compiler.ir.types import FLOAT32, FLOAT64

_CIRCULAR = ("sin", "cos", "tan", "sinh", "cosh", "tanh")
_IN_BOTH = (*_CIRCULAR, "exp", "log", "log10", "sqrt", "isnan", "isinf", "isfinite")
_NUMPY_ONLY = ("exp2", "expm1", "log2", "log1p", "square", "reciprocal", "sign", "sinc")
# The routine that each NumPy function uses for a complex argument.
NUMPY_ROUTINES: dict[Any, str] = {
    **{getattr(np, name): name for name in (*_IN_BOTH, *_NUMPY_ONLY)},
    **{getattr(np, f"arc{name}"): f"a{name}" for name in _CIRCULAR},
}
_FALSE = literal(False)


def from_numpy(context: Context, function: Any, z: AbstractValue) -> AbstractValue:
    """One of `NUMPY_ROUTINES`, whose result is never weak."""
    number = elements.number(context, z, f"the argument of `np.{function.__name__}`")
    part = (arithmetic.common_part(number)[0], False)
    return arithmetic.routine(context, NUMPY_ROUTINES[function], part, number)


def _arguments(context: Context, name: str, *avals: AbstractValue) -> tuple[Kind, list[Number]]:
    """The arguments of a `cmath` function, and the kind of the parts that it works in."""
    numbers = []
    for aval in avals:
        aval = attributes.converted(context, aval, "__complex__")
        numbers.append(elements.number(context, aval, f"an argument of `cmath.{name}`"))
    types = {
        elements.part_type(elements.kind_of(number)[0]) for number in numbers if not number.weak
    }
    single = FLOAT32 in types and FLOAT64 not in types
    return (FLOAT32, False) if single else PYTHON_FLOAT, numbers


def _cmath_function(name: str) -> None:
    @handles(getattr(cmath, name))
    def handler(context: Context, z: AbstractValue, /) -> AbstractValue:
        part, numbers = _arguments(context, name, z)
        return arithmetic.routine(context, name, part, *numbers)


for _name in (*_IN_BOTH, *(f"a{name}" for name in _CIRCULAR), "phase"):
    _cmath_function(_name)


@handles(cmath.log)
def _log(context: Context, z: AbstractValue, base: AbstractValue | None = None, /) -> AbstractValue:
    part, numbers = _arguments(context, "log", z, *([base] if base else []))
    first, *rest = (arithmetic.routine(context, "log", part, number) for number in numbers)
    return operators.binary(context, "/", first, rest[0]) if rest else first


@handles(cmath.polar)
def _polar(context: Context, z: AbstractValue, /) -> AbstractValue:
    part, (number,) = _arguments(context, "polar", z)
    size = operators.unary(context, "abs", elements.as_complex(context, number, part))
    return Tuple((size, arithmetic.routine(context, "phase", part, number)))


@handles(cmath.rect)
def _rect(context: Context, r: AbstractValue, phi: AbstractValue, /) -> AbstractValue:
    size, angle = (elements.real(context, t, "an argument of `cmath.rect`") for t in (r, phi))
    part, _ = _arguments(context, "rect", size, angle)
    return arithmetic.routine(context, "rect", part, Complex(size, angle))


@handles(cmath.isclose)
def _isclose(
    context: Context, a: AbstractValue, b: AbstractValue, **tolerances: AbstractValue
) -> AbstractValue:
    part, numbers = _arguments(context, "isclose", a, b)
    pair = [elements.as_complex(context, number, part) for number in numbers]
    return calls.call_function(context, StaticObject(routines.isclose), pair, tolerances)


@handles(np.angle)
def _angle(context: Context, z: AbstractValue, deg: AbstractValue = _FALSE) -> AbstractValue:
    def angle(aval: AbstractValue) -> AbstractValue:
        number = elements.number(context, aval, "the argument of `np.angle`")
        part = (arithmetic.common_part(number)[0], False)
        radians = arithmetic.routine(context, "phase", part, number)
        unit = context.let(
            "select",
            operators.truth(context, deg),
            *(promotion.convert(context, literal(n), part[0]) for n in (180 / cmath.pi, 1.0)),
        )
        return operators.binary(context, "*", radians, Scalar(unit))

    if isinstance(z, Scalar | Complex):
        return angle(z)
    from treadle.compiler.frontend.static_arrays import vectors

    return vectors.elementwise(context, angle, z)


handles(np.real)(lambda context, val: attributes.attribute(context, val, "real"))
handles(np.imag)(lambda context, val: attributes.attribute(context, val, "imag"))
