"""The `math` module and NumPy's functions of scalars.

`math` gives Python numbers, except that float32 stays float32. NumPy's functions give NumPy
scalars, which are never weak.
"""

import contextlib
import functools
import math
from collections.abc import Callable
from typing import Any

import numpy as np

from treadle.compiler.frontend import (
    arithmetic,
    calls,
    elements,
    flow,
    integers,
    operators,
    routines,
)
from treadle.compiler.frontend.context import Context
from treadle.compiler.frontend.promotion import cast, kind_of
from treadle.compiler.frontend.registry import Handler, handles
from treadle.compiler.frontend.values import (
    NONE,
    AbstractValue,
    Array,
    Complex,
    Scalar,
    Stack,
    StaticObject,
    TaggedUnion,
    Tuple,
    Vector,
    is_none,
    literal,
)
from treadle.compiler.ir.nodes import integer
from treadle.compiler.ir.operations import LIBRARY_FUNCTIONS, OPERATIONS
from treadle.compiler.ir.promotion import (
    PYTHON_FLOAT,
    PYTHON_INT,
    Kind,
    computing,
    floating,
    promote,
)
from treadle.compiler.ir.types import BOOL, FLOAT16, FLOAT32, FLOAT64, INT64, Type

_NO_DIGITS = literal(0)

# IR operations under other names in `math` and in NumPy. None: it has no such function.
_SPELLINGS: dict[str, tuple[str | None, str | None]] = {
    **{name: (name, name) for name in (*LIBRARY_FUNCTIONS, "sqrt", "copysign")},
    **{
        f"a{n}": (f"a{n}", f"arc{n}") for n in ("sin", "cos", "tan", "sinh", "cosh", "tanh", "tan2")
    },
    **{name: (name, None) for name in ("erf", "erfc", "lgamma", "remainder", "pow", "fma")},
    "tgamma": ("gamma", None),
    "abs": ("fabs", "fabs"),
    "rint": (None, "rint"),
    "log": (None, "log"),
    "hypot": (None, "hypot"),
    "fmod": ("fmod", None),
}

# NumPy's names for Python's operators.
_OPERATORS = {
    **{"add": "+", "subtract": "-", "multiply": "*", "floor_divide": "//", "remainder": "%"},
    **{"divide": "/", "power": "**", "bitwise_and": "&", "bitwise_or": "|", "bitwise_xor": "^"},
    **{"left_shift": "<<", "right_shift": ">>", "less": "<", "less_equal": "<=", "greater": ">"},
    **{"greater_equal": ">=", "equal": "==", "not_equal": "!="},
}
_UNARY_OPERATORS = {"negative": "-", "positive": "+", "invert": "~", "absolute": "abs"}

# Functions written in `routines.py`, and what their positional arguments are brought to first:
# one float type, one number type (unless it would wrap what is compared), Python ints, or nothing.
_ROUTINES: dict[str, dict[Any, Any]] = {
    "float": {
        **dict.fromkeys((math.degrees, np.degrees, np.rad2deg), routines.degrees),
        **dict.fromkeys((math.radians, np.radians, np.deg2rad), routines.radians),
        **dict.fromkeys((math.isnan, np.isnan), routines.isnan),
        **dict.fromkeys((math.isinf, np.isinf), routines.isinf),
        **dict.fromkeys((math.isfinite, np.isfinite), routines.isfinite),
        **dict.fromkeys((math.modf, np.modf), routines.modf),
        **dict.fromkeys((math.frexp, np.frexp), routines.frexp),
        math.isclose: routines.isclose,
        math.ulp: routines.ulp,
        math.hypot: routines.hypot,
        np.signbit: routines.signbit,
        np.sinc: routines.sinc,
        np.logaddexp: routines.logaddexp,
        np.logaddexp2: routines.logaddexp2,
        np.spacing: routines.spacing,
        np.heaviside: routines.heaviside,
        np.float_power: routines.float_power,
    },
    "compared": {
        np.minimum: routines.minimum,
        np.maximum: routines.maximum,
        np.fmin: routines.fmin,
        np.fmax: routines.fmax,
    },
    "number": {
        np.sign: routines.sign,
        np.reciprocal: routines.reciprocal,
        np.square: routines.square,
        np.fmod: routines.fmod,
        np.divmod: routines.divide_with_rest,
    },
    "integer": {
        **dict.fromkeys((math.gcd, np.gcd), routines.gcd),
        **dict.fromkeys((math.lcm, np.lcm), routines.lcm),
        math.isqrt: routines.isqrt,
        math.factorial: routines.factorial,
        math.comb: routines.comb,
        math.perm: routines.perm,
    },
    "any": {
        **dict.fromkeys((math.ldexp, np.ldexp), routines.ldexp),
        math.log: routines.log,
        math.dist: routines.dist,
        np.logical_and: routines.logical_and,
        np.logical_or: routines.logical_or,
        np.logical_xor: routines.logical_xor,
        np.logical_not: routines.logical_not,
    },
}


def _is_from_math(function: Any) -> bool:
    return getattr(function, "__module__", None) in ("math", "math.integer")


def _common_kind(
    context: Context, function: Any, avals: tuple[AbstractValue, ...]
) -> tuple[Kind, list[Scalar]]:
    role = f"an argument of `{function.__name__}`"
    numbers = [elements.real(context, aval, role) for aval in avals]
    kinds = [kind_of(number) for number in numbers]
    if _is_from_math(function):
        # `math` makes Python floats of its arguments, so a NumPy integer does not widen float32.
        kinds = [kind if kind[0].is_float else PYTHON_INT for kind in kinds]
    return functools.reduce(promote, kinds, PYTHON_INT), numbers


def _as_result(context: Context, function: Any, aval: AbstractValue) -> AbstractValue:
    if isinstance(aval, Tuple):
        return Tuple(tuple(_as_result(context, function, item) for item in aval.items))
    if isinstance(aval, Complex):
        return Complex(Scalar(aval.real.operand), Scalar(aval.imag.operand))
    if not isinstance(aval, Scalar) or aval.type in (BOOL, FLOAT32):
        return aval
    if _is_from_math(function):
        return Scalar(aval.operand, True) if aval.type == FLOAT64 else aval
    return Scalar(cast(context, aval, kind_of(aval)).operand)


def _is_half(avals: tuple[AbstractValue, ...]) -> bool:
    kinds = [kind_of(aval) for aval in avals if isinstance(aval, Scalar)]
    return len(kinds) == len(avals) and functools.reduce(promote, kinds, PYTHON_INT)[0] == FLOAT16


def _as_python_float(context: Context, aval: AbstractValue) -> AbstractValue:
    half = isinstance(aval, Scalar) and aval.type == FLOAT16
    return elements.cast(context, aval, PYTHON_FLOAT) if half else aval


def _as_half(context: Context, aval: AbstractValue) -> AbstractValue:
    if isinstance(aval, Scalar):
        return cast(context, aval, (FLOAT16, False)) if aval.type == FLOAT32 else aval
    return aval.with_children([_as_half(context, part) for part in aval.children()])


def _function(
    function: Any, compute: Handler, arity: int | None = None, mixed: bool = False
) -> None:
    """`mixed` says that the arguments do not meet in one type."""
    from_numpy = not _is_from_math(function)

    @handles(function)
    def handler(
        context: Context, *avals: AbstractValue, **keywords: AbstractValue
    ) -> AbstractValue:
        if isinstance(function, np.ufunc) and len(avals) == function.nin + 1:
            named = keywords | {"out": avals[-1]}
            return calls.call(context, StaticObject(function), avals[:-1], named)
        if function is np.where and len(avals) == 1:
            return calls.call(context, StaticObject(np.nonzero), avals)
        if arity is not None and (len(avals) != arity or keywords):
            context.fail(
                f"in a kernel, `{function.__name__}` takes {arity} positional argument(s) only"
            )
        if not from_numpy:
            avals = tuple(_as_python_float(context, aval) for aval in avals)
        elif not keywords:
            if any(
                isinstance(aval, Vector | Array | Tuple | Stack | TaggedUnion) for aval in avals
            ):
                from treadle.compiler.frontend.static_arrays import vectors

                return vectors.universal(context, function, avals)
            if any(isinstance(aval, Complex) for aval in avals):
                from treadle.compiler.frontend.complexes import functions

                if function in functions.NUMPY_ROUTINES and len(avals) == 1:
                    return functions.from_numpy(context, function, avals[0])
            if not mixed and _is_half(avals):
                if function in (np.nextafter, np.spacing):
                    context.fail(f"`np.{function.__name__}` does not take float16 in a kernel")
                numbers = _common_kind(context, function, avals)[1]
                wide = (arithmetic.widened(context, number) for number in numbers)
                return _as_half(context, handler(context, *wide))
        result = compute(context, *avals, **keywords)
        if context.handlers and not from_numpy:
            from treadle.compiler.frontend.host import float_errors

            float_errors.after_function(context, function, avals, result)
        # NumPy keeps narrow integers narrow, and those go on computing as Python ints.
        kinds = [kind_of(aval) for aval in avals if isinstance(aval, Scalar)]
        narrow = any(kind[0] == BOOL or isinstance(computing(kind)[1], Type) for kind in kinds)
        unsigned = any(kind[0].kind == "u" for kind in kinds)  # An int64 may not hold the result.
        if (
            (narrow or (unsigned and isinstance(result, Scalar) and result.type == INT64))
            and isinstance(result, Scalar)
            and result.weak
        ):
            return result
        return _as_result(context, function, result)


def _operation(function: Any, name: str) -> None:
    def compute(context: Context, *avals: AbstractValue) -> AbstractValue:
        kind, numbers = _common_kind(context, function, avals)
        return arithmetic.elementary(context, name, floating(kind), *numbers)

    _function(function, compute, OPERATIONS[name].arity)


def _where(
    context: Context, condition: AbstractValue, x: AbstractValue, y: AbstractValue
) -> AbstractValue:
    if isinstance(x, Scalar) and isinstance(y, Scalar):
        kind = promote(kind_of(x), kind_of(y))
        if kind[0].is_float:
            x, y = cast(context, x, kind), cast(context, y, kind)
    return flow.choose(context, operators.truth(context, condition), lambda: x, lambda: y)


def _routine(function: Any, routine: Callable[..., Any], takes: str) -> None:
    name = f"`{function.__name__}`"

    def compute(
        context: Context, *avals: AbstractValue, **keywords: AbstractValue
    ) -> AbstractValue:
        if takes == "integer":
            role = f"an argument of {name}"
            numbers = [operators.whole_number(context, aval, role) for aval in avals]
            known = [int(n.known) for n in numbers if n.known is not None and n.known >= 0]
            if known and len(known) == len(numbers) and not keywords:
                if routine in (routines.factorial, routines.comb, routines.perm):
                    factors = min(known[0], known[-1])
                    if routine is routines.comb:
                        factors = min(factors, known[0] - factors)
                    integers.require_small(context, factors * known[0].bit_length())
                with contextlib.suppress(TypeError):  # The routine names a wrong argument.
                    return literal(getattr(math, routine.__name__)(*known))
            avals = tuple(cast(context, number, PYTHON_INT) for number in numbers)
        elif takes != "any":
            kind, numbers = _common_kind(context, function, avals)
            kind = floating(kind) if takes == "float" else kind
            # Left as they are, integers of any kinds compare exactly.
            exact = takes == "compared" and kind[0].is_integer
            if takes == "float" or (not exact and any(n.type != BOOL for n in numbers)):
                avals = tuple(cast(context, number, kind) for number in numbers)
        return calls.call_function(context, StaticObject(routine), avals, keywords)

    _function(function, compute, mixed=takes == "any")


def on_floats(function: Any, routine: Callable[..., Any]) -> None:
    """Compile a ufunc as a routine whose arguments and result are floats of one type."""

    def compute(context: Context, *avals: AbstractValue) -> AbstractValue:
        kind, numbers = _common_kind(context, function, avals)
        kind = (floating(kind)[0], False)
        result = calls.call(
            context, StaticObject(routine), [cast(context, n, kind) for n in numbers]
        )
        return elements.cast(context, result, kind)

    _function(function, compute, getattr(function, "nin", 1))


def _rounding(function: Any, name: str) -> None:
    def compute(context: Context, aval: AbstractValue) -> AbstractValue:
        number = elements.real(context, aval, f"the argument of `{function.__name__}`")
        number = arithmetic.rounded(context, name, number)
        gives_int = _is_from_math(function)
        return cast(context, number, PYTHON_INT) if gives_int else number

    _function(function, compute, 1)


def _operator(name: str, symbol: str, arity: int) -> None:
    apply: Handler = operators.unary if arity == 1 else operators.binary
    _function(getattr(np, name), lambda context, *avals: apply(context, symbol, *avals), arity)


@handles(np.clip)
def _clip(
    context: Context,
    a: AbstractValue,
    a_min: AbstractValue = NONE,
    a_max: AbstractValue = NONE,
    *,
    min: AbstractValue = NONE,
    max: AbstractValue = NONE,
) -> AbstractValue:
    for function, bounds in ((np.maximum, (a_min, min)), (np.minimum, (a_max, max))):
        for bound in bounds:
            is_int = isinstance(bound, Scalar) and kind_of(bound) == PYTHON_INT
            if is_int and context.follows_numpy and isinstance(a, Array) and a.dtype.is_integer:
                # NumPy ignores a bound that the type cannot reach.
                name, reach = (
                    ("max", a.dtype.least) if function is np.maximum else ("min", a.dtype.greatest)
                )
                limit = integer(reach if reach < INT64.greatest else INT64.greatest)
                bound = Scalar(
                    context.let(name, elements.real(context, bound, "").operand, limit), True
                )
            a = a if is_none(bound) else calls.call(context, StaticObject(function), (a, bound))
    return a


@handles(np.round, np.around)
def _round(
    context: Context, a: AbstractValue, decimals: AbstractValue = _NO_DIGITS
) -> AbstractValue:
    if isinstance(a, Vector | Array | Tuple | TaggedUnion):
        from treadle.compiler.frontend.static_arrays import vectors

        return vectors.universal(context, np.round, (a, decimals))
    if isinstance(a, Complex):
        return a.with_children([_round(context, part, decimals) for part in a.children()])
    number = elements.real(context, a, "the argument of `round`")
    if number.weak is True:
        number = cast(context, number, (number.type, False))
    if operators.known_integer(context, decimals, "the number of digits"):
        return calls.call(context, StaticObject(round), (number, decimals))
    return calls.call(context, StaticObject(np.rint), (number,)) if number.type.is_float else number


def _register() -> None:
    for name, spellings in _SPELLINGS.items():
        for module, spelling in zip((math, np), spellings, strict=True):
            if spelling is not None and hasattr(module, spelling):  # `math.fma` is new in 3.13.
                _operation(getattr(module, spelling), name)
    for name in ("floor", "ceil", "trunc"):
        _rounding(getattr(math, name), name)
        _rounding(getattr(np, name), name)
    _function(np.where, _where, 3, mixed=True)
    _function(np.conjugate, elements.conjugate, 1)
    for arity, table in enumerate((_UNARY_OPERATORS, _OPERATORS), 1):
        for name, symbol in table.items():
            _operator(name, symbol, arity)
    for takes, table_of_routines in _ROUTINES.items():
        for function, routine in table_of_routines.items():
            _routine(function, routine, takes)


_register()
