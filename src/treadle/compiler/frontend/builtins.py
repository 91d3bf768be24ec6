"""Python's builtins, the `operator` module and NumPy's scalar types."""

import functools
import operator
import types
from collections.abc import Callable
from typing import Any

import numpy as np

from treadle.compiler.frontend import (
    arithmetic,
    attributes,
    calls,
    elements,
    flow,
    instances,
    iteration,
    messages,
    operators,
    routines,
    static_objects,
)
from treadle.compiler.frontend.context import Context
from treadle.compiler.frontend.number_unification import joined_kinds, outward_kind
from treadle.compiler.frontend.promotion import cast
from treadle.compiler.frontend.registry import handles
from treadle.compiler.frontend.unification import Unifier
from treadle.compiler.frontend.values import (
    NONE,
    AbstractValue,
    Array,
    Characters,
    Closure,
    Complex,
    Compound,
    Dict,
    List,
    Method,
    Partial,
    Reference,
    Scalar,
    Stack,
    StaticObject,
    TaggedUnion,
    Tuple,
    Vector,
    is_none,
    literal,
    text_of,
)
from treadle.compiler.ir.nodes import FALSE, Operand
from treadle.compiler.ir.promotion import PYTHON_FLOAT, PYTHON_INT, Kind
from treadle.compiler.ir.types import BOOL, FLOAT16, FLOAT32, POINTER, TYPES, Type

_ZERO, _EMPTY = literal(0), Tuple(())
_SHORT = (FLOAT16, FLOAT32)

handles(range)(iteration.make_range)
handles(abs, operator.abs)(lambda context, x, /: operators.unary(context, "abs", x))
handles(bool, operator.truth)(lambda context, x, /: Scalar(operators.truth(context, x)))
handles(tuple)(lambda context, items=_EMPTY, /: Tuple(iteration.unpack(context, items)))
handles(functools.partial)(lambda context, f, /, *args, **named: Partial(f, args, named))
handles(object.__init__)(lambda context, instance, /: NONE)


@handles(pow)
def _pow(
    context: Context, base: AbstractValue, exp: AbstractValue, mod: AbstractValue = NONE
) -> AbstractValue:
    if is_none(mod):
        return operators.binary(context, "**", base, exp)
    given = (operators.whole_number(context, n, "an argument of `pow`") for n in (base, exp, mod))
    return calls.routine(context, routines.modular_power, *(to_int(context, n) for n in given))


@handles(ord)
def _ord(context: Context, character: AbstractValue, /) -> AbstractValue:
    if isinstance(character, TaggedUnion):
        return flow.for_each_alternative(context, character, functools.partial(_ord, context))
    if isinstance(character, Characters):
        from treadle.language.text import code_of

        return calls.routine(context, code_of, character)
    if len(text := text_of(character) or "") != 1:
        context.fail(f"`ord` needs one character, not {character.describe()}")
    return literal(ord(text))


@handles(chr)
def _chr(context: Context, code: AbstractValue, /) -> AbstractValue:
    from treadle.compiler.frontend import strings
    from treadle.language.text import character

    if operators.whole_number(context, code, "a code").known is None and strings.may_vary(context):
        return calls.routine(context, character, code)
    number = operators.known_integer(context, code, "a code")
    if not 0 <= number < 0x110000:
        context.fail("`chr` needs a code in `range(0x110000)`")
    return StaticObject(chr(number))


@handles(callable)
def _callable(context: Context, aval: AbstractValue, /) -> AbstractValue:
    if isinstance(aval, TaggedUnion):
        return flow.for_each_alternative(context, aval, functools.partial(_callable, context))
    if attributes.class_of(context, operators.usable(context, aval)):
        return attributes.has_attribute(context, aval, "__call__")
    is_static = isinstance(aval, StaticObject) and callable(aval.value)
    return literal(is_static or isinstance(aval, Closure | Method | Partial))


@handles(list)
def _list(context: Context, items: AbstractValue = _EMPTY, /) -> AbstractValue:
    from treadle.compiler.frontend import lists

    return lists.collected(context, items)


@handles(dict)
def _dict(context: Context, /, *source: AbstractValue, **named: AbstractValue) -> AbstractValue:
    from treadle.compiler.frontend import dicts

    if len(source) > 1:
        context.fail(f"`dict` takes one positional argument at most, not {len(source)}")
    return dicts.make(context, *source, **named)


def _on_the_heap(cls: type) -> None:
    @handles(cls)
    def make(context: Context, /, *source: AbstractValue) -> AbstractValue:
        if not context.has_heap:
            context.prefer_order()
            context.fail(
                "a set cannot be used in a kernel", "Use numbers, tuples, objects and arrays."
            )
        from treadle.compiler.frontend.containers import methods

        return methods.filled(context, cls.__name__, *source)


_on_the_heap(set)
_on_the_heap(frozenset)


def _attribute_name(context: Context, name: AbstractValue) -> str:
    if (text := text_of(name)) is None:
        context.fail("the name of an attribute must be a string that is known at compile time")
    return text


@handles(hasattr)
def _hasattr(context: Context, owner: AbstractValue, name: AbstractValue, /) -> AbstractValue:
    return attributes.has_attribute(context, owner, _attribute_name(context, name))


@handles(getattr)
def _getattr(
    context: Context, owner: AbstractValue, name: AbstractValue, default: Any = None, /
) -> AbstractValue:
    get = functools.partial(attributes.attribute, context, owner, _attribute_name(context, name))
    if default is None:
        return get()
    has = operators.truth(context, _hasattr(context, owner, name))
    return flow.choose(context, has, get, lambda: default)


def _setter(function: object, assign: Callable[[Context, Any, str, Any], None]) -> None:
    @handles(function)
    def handler(
        context: Context, owner: AbstractValue, name: AbstractValue, value: AbstractValue, /
    ) -> AbstractValue:
        assign(context, owner, _attribute_name(context, name), value)
        return NONE


_setter(setattr, lambda *given: instances.set_attribute(*given))
_setter(object.__setattr__, lambda *given: instances.set_field(*given))


def _operator(symbol: str) -> None:
    handles(getattr(operator, f"__{operators.METHODS[symbol]}__"))(
        lambda context, left, right, /: operators.binary(context, symbol, left, right)
    )


def _unary_operator(symbol: str) -> None:
    function = getattr(operator, operators.UNARY_METHODS[symbol])
    handles(function)(lambda context, x, /: operators.unary(context, symbol, x))


def _scalar_type(type: Type) -> None:
    # Several classes can share a dtype, as `np.int64` and `np.longlong` do.
    dtype = np.dtype(type.name)
    classes = {cls for cls in set(np.sctypeDict.values()) if np.dtype(cls) == dtype}

    @handles(*classes)
    def make(context: Context, x: AbstractValue = _ZERO, /) -> AbstractValue:
        if isinstance(x, Vector | Array):
            return calls.call(context, StaticObject(np.astype), (x, StaticObject(type.name)))
        if isinstance(x, Tuple | Stack | Reference):
            return calls.call(context, StaticObject(np.array), (x, StaticObject(type.name)))
        role = f"the argument of `np.{type.name}`"
        return elements.cast_explicitly(context, x, (type, False), role)


def _complex_type(cls: type, kind: Kind) -> None:
    @handles(cls)
    def make(
        context: Context, real: AbstractValue = _ZERO, imag: AbstractValue | None = None
    ) -> AbstractValue:
        if isinstance(real, Vector | Array) and imag is None:
            return calls.call(context, StaticObject(np.astype), (real, StaticObject(kind[0].name)))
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
def to_int(
    context: Context, x: AbstractValue = _ZERO, /, base: AbstractValue | None = None
) -> AbstractValue:
    if base or isinstance(x, Characters | messages.Text) or text_of(x) is not None:
        from treadle.compiler.frontend import strings

        return strings.number_in(context, x, base or literal(10))
    x = attributes.converted(context, x, "__int__")
    return cast(context, elements.real(context, x, "the argument of `int`"), PYTHON_INT)


@handles(float)
def _to_float(context: Context, x: AbstractValue = _ZERO, /) -> AbstractValue:
    if isinstance(x, Characters | messages.Text) or text_of(x) is not None:
        from treadle.compiler.frontend import strings

        return strings.number_in(context, x)
    x = attributes.converted(context, x, "__float__")
    return cast(context, elements.real(context, x, "the argument of `float`"), PYTHON_FLOAT)


@handles(len)
def _length(context: Context, sized: AbstractValue, /) -> AbstractValue:
    if isinstance(sized, TaggedUnion):
        return flow.for_each_alternative(context, sized, lambda option: _length(context, option))
    if (text := text_of(sized)) is not None:
        return literal(len(text))
    if static_objects.is_enum(sized):
        sized = iteration.take(context, sized)
    method = attributes.special_method(context, sized, "__len__")
    if method is not None:
        return calls.call(context, method, ())
    if not isinstance(sized, Tuple | Array | Vector | Compound | Stack | Dict):
        context.fail(f"{operators.usable(context, sized).describe()} has no `len`")
    return Scalar(iteration.length(context, sized), True)


@handles(slice)
def _slice(context: Context, first: AbstractValue, /, *rest: AbstractValue) -> AbstractValue:
    return Compound("slice", (first, *rest, NONE)[:3] if rest else (NONE, first, NONE))


@handles(divmod)
def _divmod(context: Context, left: AbstractValue, right: AbstractValue, /) -> AbstractValue:
    return operators.quotient_and_remainder(context, left, right)


@handles(round)
def _round(context: Context, number: AbstractValue, ndigits: AbstractValue = NONE) -> AbstractValue:
    value = elements.real(context, number, "the argument of `round`")
    if is_none(ndigits):
        return to_int(context, arithmetic.rounded(context, "rint", value))
    digits = operators.known_integer(context, ndigits, "the number of digits")
    if abs(digits) > (22 if value.type.is_float else 18):
        context.fail("a kernel rounds floats to at most 22 digits, and integers to 18")
    if not value.type.is_float:
        if digits >= 0:
            return value
        return calls.routine(context, routines.round_integer, value, literal(10**-digits))
    scale, up, exact = literal(10.0 ** abs(digits)), literal(digits >= 0), literal(bool(value.weak))
    return calls.routine(context, routines.round_float, value, scale, up, exact)


def extreme(
    context: Context, name: str, best: AbstractValue, other: AbstractValue
) -> AbstractValue:
    """`min(best, other)` or `max(best, other)`: `other` wins only if it is strictly better."""
    if isinstance(best, Scalar) and isinstance(other, Scalar):
        kind, variant = joined_kinds(best, other)
        if kind[0] != BOOL:
            wins: Operand = FALSE
            if variant is not None:  # Compared in float32, they might tie where the values do not.
                pair = (cast(context, n, kind) if n.type in _SHORT else n for n in (other, best))
                wins = beats(context, name, *pair)
            return Unifier(context).select(wins, other, best, name)
    return flow.choose(context, beats(context, name, other, best), lambda: other, lambda: best)


def beats(context: Context, name: str, other: AbstractValue, best: AbstractValue) -> Operand:
    """Whether `other` is strictly better for "min" or "max"."""
    better = operators.binary(context, "<" if name == "min" else ">", other, best)
    return operators.truth(context, better)


def _extreme_builtin(function: Any) -> None:
    @handles(function)
    def select(
        context: Context, first: AbstractValue, /, *rest: AbstractValue, **options: AbstractValue
    ) -> AbstractValue:
        if options or not (rest or isinstance(first, Tuple)):
            from treadle.compiler.frontend import reductions

            items = Tuple((first, *rest)) if rest else first
            return reductions.select(context, function.__name__, items, options)
        values = (first, *rest) if rest else first.children()
        if not values:
            context.fail(f"`{function.__name__}` of an empty tuple")
        return functools.reduce(functools.partial(extreme, context, function.__name__), values)


_extreme_builtin(min)
_extreme_builtin(max)


def _class_of(context: Context, aval: AbstractValue) -> StaticObject:
    cls = attributes.class_of(context, operators.usable(context, aval))
    if cls is not None:
        return cls
    match aval:
        case Scalar():
            own, weak = outward_kind(aval)
            if weak:
                return StaticObject(float if own.is_float else int)
            return StaticObject(bool if own == BOOL else np.dtype(own.name).type)
        case Complex():
            return StaticObject(
                complex if aval.weak else np.dtype(elements.kind_of(aval)[0].name).type
            )
        case Tuple() | Stack():
            return StaticObject(list if isinstance(aval, List | Stack) else tuple)
        case Reference():
            from treadle.compiler.frontend.containers import methods

            return methods.class_of(aval)
        case Dict():
            return StaticObject(dict)
        case Characters() | messages.Text():
            return StaticObject(str)
        case Compound("range" | "slice" as kind):
            return StaticObject(range if kind == "range" else slice)
        case iteration.Iterator() | Compound(
            "generator" | "zip" | "enumerate" | "reversed" | "next"
        ):
            return StaticObject(types.GeneratorType)
        case Array() | Vector():
            return StaticObject(np.ndarray)
        case StaticObject(value):
            return StaticObject(type(value))
    context.fail(f"the class of {aval.describe()} is not known in a kernel")


handles(type)(lambda context, aval, /: _class_of(context, aval))


@handles(isinstance)
def _isinstance(context: Context, aval: AbstractValue, classes: AbstractValue, /) -> AbstractValue:
    if isinstance(aval, TaggedUnion):
        return flow.for_each_alternative(context, aval, lambda o: _isinstance(context, o, classes))
    if isinstance(classes, Tuple):
        answers = [_isinstance(context, aval, cls) for cls in classes.items]
        return literal(any(isinstance(answer, Scalar) and answer.known for answer in answers))
    if not isinstance(classes, StaticObject) or not isinstance(classes.value, type):
        context.fail(f"`isinstance` needs a class or a tuple of classes, not {classes.describe()}")
    return static_objects.relate(context, _class_of(context, aval), "subclass", classes) or literal(
        False
    )


def dtype_of(context: Context, aval: AbstractValue) -> Type:
    """The element type that a dtype, a scalar class or a name such as "float32" stands for."""

    def spelled(part: AbstractValue) -> Any:
        """The same as a Python object. A list has the fields of a structured dtype."""
        if isinstance(part, Tuple):
            return (list if isinstance(part, List) else tuple)(map(spelled, part.items))
        if isinstance(part, Scalar):
            return operators.known_integer(context, part, "a field's size")
        value = getattr(part, "value", None)
        return value if isinstance(value, str | np.dtype | type) else NotImplemented

    if isinstance(aval, StaticObject | List):
        try:
            element = elements.type_of(np.dtype(spelled(aval)))
            if element is not None:
                return element
        except (TypeError, ValueError, SyntaxError):
            pass
    context.fail(f"{aval.describe()} is not a dtype that a kernel can use")


def _describes_dtype(cls: Any) -> None:
    @handles(cls)
    def make(context: Context, dtype: AbstractValue, /) -> AbstractValue:
        if isinstance(dtype, Scalar) and cls is not np.dtype:
            dtype = StaticObject(dtype.type.name)
        try:
            return StaticObject(cls(elements.numpy_dtype(dtype_of(context, dtype))))
        except ValueError as error:
            context.fail(f"`np.{cls.__name__}`: {error}")


for _class in (np.dtype, np.finfo, np.iinfo):
    _describes_dtype(_class)
