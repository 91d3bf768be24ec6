"""Python's builtins, the `operator` module and NumPy's scalar types."""

import functools
import math
import operator
from typing import Any

import numpy as np

from treadle.compiler.frontend import (
    arithmetic,
    attributes,
    calls,
    elements,
    flow,
    iteration,
    operators,
    outside,
    routines,
)
from treadle.compiler.frontend.context import Context
from treadle.compiler.frontend.joins import Join
from treadle.compiler.frontend.promotion import (
    PYTHON_FLOAT,
    PYTHON_INT,
    Kind,
    cast,
    join_kinds,
    kind_of,
    require_fits,
    require_literal_fits,
)
from treadle.compiler.frontend.registry import handles
from treadle.compiler.frontend.values import (
    NONE,
    Array,
    Choice,
    Complex,
    Compound,
    List,
    Outside,
    Partial,
    Scalar,
    Term,
    Tuple,
    Vector,
    is_none,
    literal,
    text_of,
)
from treadle.compiler.ir.nodes import Operand
from treadle.compiler.ir.types import BOOL, POINTER, TYPES, Type

_ZERO, _EMPTY = literal(0), Tuple(())

handles(range)(iteration.make_range)
handles(abs, operator.abs)(lambda context, x, /: operators.unary(context, "abs", x))
handles(pow)(lambda context, base, exp: operators.binary(context, "**", base, exp))
handles(bool, operator.truth)(lambda context, x, /: Scalar(operators.truth(context, x)))
handles(tuple)(lambda context, items=_EMPTY, /: Tuple(iteration.unpack(context, items)))
handles(list)(lambda context, items=_EMPTY, /: List(iteration.unpack(context, items)))
handles(functools.partial)(lambda context, f, /, *args, **named: Partial(f, args, named))
handles(object.__init__)(lambda context, instance, /: instance)


def _operator(symbol: str) -> None:
    handles(getattr(operator, f"__{operators.METHODS[symbol]}__"))(
        lambda context, left, right, /: operators.binary(context, symbol, left, right)
    )


def _unary_operator(symbol: str) -> None:
    function = getattr(operator, operators.UNARY_METHODS[symbol])
    handles(function)(lambda context, x, /: operators.unary(context, symbol, x))


def _scalar_type(type: Type) -> None:
    # Several classes can share a dtype, as `np.int64` and `np.longlong` do.
    classes = {cls for cls in np.sctypeDict.values() if np.dtype(cls).name == type.name}

    @handles(*classes)
    def make(context: Context, x: Term = _ZERO, /) -> Term:
        if isinstance(x, Vector):
            return calls.call(context, Outside(np.astype), (x, Outside(type.name)))
        return elements.cast(context, x, (type, False), f"the argument of `np.{type.name}`")


def _complex_type(cls: type, kind: Kind) -> None:
    @handles(cls)
    def make(context: Context, real: Term = _ZERO, imag: Term | None = None) -> Term:
        if isinstance(real, Vector) and imag is None:
            return calls.call(context, Outside(np.astype), (real, Outside(kind[0].name)))
        role = f"an argument of `{cls.__name__}`"
        real = attributes.converted(context, real, "__complex__")
        if imag is not None:
            real = Complex(*(elements.real(context, part, role) for part in (real, imag)))
        return elements.cast(context, real, kind, role)


_complex_type(complex, (elements.COMPLEX128, True))
_complex_type(np.complex64, (elements.COMPLEX64, False))
_complex_type(np.complex128, (elements.COMPLEX128, False))
for _symbol in operators.METHODS:
    _operator(_symbol)
for _symbol in "-+~":
    _unary_operator(_symbol)
for _type in TYPES.values():
    if _type != POINTER:
        _scalar_type(_type)


@handles(int)
def to_int(context: Context, x: Term = _ZERO, /) -> Term:
    x = attributes.converted(context, x, "__int__")
    number = elements.real(context, x, "the argument of `int`")
    if isinstance(number.known, float) and math.isfinite(number.known):
        return cast(context, literal(int(number.known)), PYTHON_INT)
    return cast(context, number, PYTHON_INT)


@handles(float)
def _to_float(context: Context, x: Term = _ZERO, /) -> Term:
    text = text_of(x)
    if text is not None:
        try:
            return literal(float(text))
        except ValueError as error:
            context.fail(str(error))
    x = attributes.converted(context, x, "__float__")
    return cast(context, elements.real(context, x, "the argument of `float`"), PYTHON_FLOAT)


@handles(len)
def _length(context: Context, sized: Term, /) -> Term:
    if isinstance(sized, Choice):
        return flow.for_each_option(context, sized, lambda option: _length(context, option))
    method = attributes.special_method(context, sized, "__len__")
    if method is not None:
        return calls.call(context, method, ())
    if not isinstance(sized, Tuple | Array | Vector | Compound):
        context.fail(f"{operators.usable(context, sized).describe()} has no `len`")
    return Scalar(iteration.length(context, sized), True)


@handles(slice)
def _slice(context: Context, first: Term, /, *rest: Term) -> Term:
    return Compound("slice", (first, *rest, NONE)[:3] if rest else (NONE, first, NONE))


@handles(divmod)
def _divmod(context: Context, left: Term, right: Term, /) -> Term:
    return operators.quotient_and_remainder(context, left, right)


@handles(round)
def _round(context: Context, number: Term, ndigits: Term = NONE) -> Term:
    value = elements.real(context, number, "the argument of `round`")
    if is_none(ndigits):
        if value.type.is_float:
            value = arithmetic.apply(context, "rint", kind_of(value), value)
        return to_int(context, value)
    digits = operators.known_integer(context, ndigits, "the number of digits")
    if abs(digits) > (22 if value.type.is_float else 18):
        context.fail("a kernel rounds floats to at most 22 digits, and integers to 18")
    if not value.type.is_float:
        if digits >= 0:
            return value
        return calls.routine(context, routines.round_integer, value, literal(10**-digits))
    scale, up, exact = literal(10.0 ** abs(digits)), literal(digits >= 0), literal(value.weak)
    return calls.routine(context, routines.round_float, value, scale, up, exact)


def extreme(context: Context, name: str, best: Term, other: Term) -> Term:
    """`min(best, other)` or `max(best, other)`: `other` wins only if it is strictly better."""
    if (
        isinstance(best, Scalar)
        and isinstance(other, Scalar)
        and BOOL not in (best.type, other.type)
    ):
        for number in (best, other):
            type = join_kinds(kind_of(best), kind_of(other))[0]
            require_literal_fits(context, number, type, f"`{name}`")
        common = Join(context).widen("", best, other)
        common = elements.real(context, common, f"an argument of `{name}`")
        mixed_signs = {best.type.kind, other.type.kind} == {"i", "u"} and common.type.kind == "u"
        signed = best if best.type.kind == "i" else other
        if not mixed_signs or (signed.known is not None and signed.known >= 0):
            return arithmetic.apply(context, name, kind_of(common), best, other)
    return pick(context, beats(context, name, other, best), other, best, f"`{name}`")


def beats(context: Context, name: str, other: Term, best: Term) -> Operand:
    """Whether `other` is strictly better for "min" or "max"."""
    better = operators.binary(context, "<" if name == "min" else ">", other, best)
    return operators.truth(context, better)


def pick(context: Context, condition: Operand, then: Term, otherwise: Term, where: str) -> Term:
    """One of two values. Unlike a plain join, it never wraps an integer."""
    if isinstance(then, Scalar) and isinstance(otherwise, Scalar):
        type = join_kinds(kind_of(then), kind_of(otherwise))[0]
        require_fits(context, then, type, where, unless=context.let("not", condition))
        require_fits(context, otherwise, type, where, unless=condition)
    return flow.choose(context, condition, lambda: then, lambda: otherwise)


def _extreme_builtin(function: Any) -> None:
    @handles(function)
    def select(context: Context, first: Term, /, *rest: Term, **options: Term) -> Term:
        if options or not (rest or isinstance(first, Tuple)):
            from treadle.compiler.frontend import reductions

            items = Tuple((first, *rest)) if rest else first
            return reductions.select(context, function.__name__, items, options)
        values = (first, *rest) if rest else first.parts()
        if not values:
            context.fail(f"`{function.__name__}` of an empty tuple")
        return functools.reduce(functools.partial(extreme, context, function.__name__), values)


_extreme_builtin(min)
_extreme_builtin(max)


def _class_of(context: Context, term: Term) -> Outside:
    cls = attributes.class_of(context, operators.usable(context, term))
    if cls is not None:
        return cls
    match term:
        case Scalar(weak=True):
            return Outside(float if term.type.is_float else int)
        case Scalar():
            return Outside(bool if term.type == BOOL else np.dtype(term.type.name).type)
        case Complex():
            return Outside(complex if term.weak else np.dtype(elements.kind_of(term)[0].name).type)
        case Tuple():
            return Outside(list if isinstance(term, List) else tuple)
        case Array() | Vector():
            return Outside(np.ndarray)
        case Outside(value):
            return Outside(type(value))
    context.fail(f"the class of {term.describe()} is not known in a kernel")


handles(type)(lambda context, term, /: _class_of(context, term))


@handles(isinstance)
def _isinstance(context: Context, term: Term, classes: Term, /) -> Term:
    if isinstance(term, Choice):
        return flow.for_each_option(context, term, lambda o: _isinstance(context, o, classes))
    if isinstance(classes, Tuple):
        answers = [_isinstance(context, term, cls) for cls in classes.items]
        return literal(any(isinstance(answer, Scalar) and answer.known for answer in answers))
    if not isinstance(classes, Outside) or not isinstance(classes.value, type):
        context.fail(f"`isinstance` needs a class or a tuple of classes, not {classes.describe()}")
    return outside.relate(context, _class_of(context, term), "subclass", classes) or literal(False)


def dtype_of(context: Context, term: Term) -> Type:
    """The element type that a dtype, a scalar class or a name such as "float32" stands for."""
    if isinstance(term, Outside) and isinstance(term.value, str | np.dtype | type):
        try:
            element = elements.type_of(np.dtype(term.value))
            if element is not None:
                return element
        except (TypeError, ValueError, SyntaxError):
            pass
    context.fail(f"{term.describe()} is not a dtype that a kernel can use")


def _describes_dtype(cls: Any) -> None:
    @handles(cls)
    def make(context: Context, dtype: Term, /) -> Term:
        try:
            return Outside(cls(elements.numpy_dtype(dtype_of(context, dtype))))
        except ValueError as error:
            context.fail(f"`np.{cls.__name__}`: {error}")


for _class in (np.dtype, np.finfo, np.iinfo):
    _describes_dtype(_class)
