"""The types of array elements: the IR's scalars, and the complex and structured ones above them."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from treadle.capture.arrays import element_name
from treadle.compiler.frontend import number_unification, promotion, remedies
from treadle.compiler.frontend.context import Context
from treadle.compiler.frontend.values import (
    AbstractValue,
    Array,
    Complex,
    DeferredError,
    Number,
    Scalar,
    TaggedUnion,
    literal,
)
from treadle.compiler.ir.promotion import (
    PYTHON_FLOAT,
    PYTHON_INT,
    Kind,
    floating,
    is_logical,
    join_kinds,
    promote,
)
from treadle.compiler.ir.types import BOOL, FLOAT32, FLOAT64, TYPES, Type

COMPLEX64, COMPLEX128 = Type("complex64", "c", 64), Type("complex128", "c", 128)
_TYPES = {**TYPES, "complex64": COMPLEX64, "complex128": COMPLEX128}


class Structure(Type):
    """A structured dtype. Its name spells out every field and offset."""

    layout: np.dtype[Any]


def type_of(dtype: np.dtype[Any]) -> Type | None:
    """The element type for a dtype, if kernels can hold it."""
    name = element_name(dtype)
    if name is None or dtype.names is None:
        return _TYPES.get(name or "")
    structure = Structure(name, "V", 8 * dtype.itemsize)
    structure.layout = dtype
    return structure


def numpy_dtype(type: Type) -> np.dtype[Any]:
    return type.layout if isinstance(type, Structure) else np.dtype(type.name)


def dtype_of(kind: Kind) -> np.dtype[Any]:
    """The `dtype` of an array whose elements are of a kind."""
    return numpy_dtype(BOOL if is_logical(kind) else kind[0])


def part_type(type: Type) -> Type:
    """The type of a number's real part."""
    return {COMPLEX64: FLOAT32, COMPLEX128: FLOAT64}.get(type, type)


def complex_kind(part: Kind) -> Kind:
    """The kind of complex number that a real one turns into."""
    type, weak = floating(part)
    return (COMPLEX128 if type == FLOAT64 else COMPLEX64, weak)


def kind_of(number: Number) -> Kind:
    """The kind of a real or complex number."""
    if isinstance(number, Complex):
        return complex_kind((number.real.type, number.weak))
    return (number.type, number.weak)


def common_kind(left: Kind, right: Kind) -> Kind:
    """The kind in which numbers of these two are computed with."""
    return _by_parts(promote, left, right)


def joined_kind(left: Kind, right: Kind) -> Kind:
    """The kind that holds numbers of either."""
    return _by_parts(join_kinds, left, right)


def _by_parts(combine: Callable[[Kind, Kind], Kind], left: Kind, right: Kind) -> Kind:
    if left == right:
        return left
    part = combine((part_type(left[0]), left[1]), (part_type(right[0]), right[1]))
    return complex_kind(part) if "c" in (left[0].kind, right[0].kind) else part


def kind_of_all(numbers: Sequence[Number]) -> Kind:
    """The kind that holds each of these numbers."""
    parts = [p for n in numbers for p in (n.children() if isinstance(n, Complex) else (n,))]
    kind = number_unification.common_kind(parts)
    return complex_kind(kind) if len(parts) > len(numbers) else kind


def real(context: Context, aval: AbstractValue, role: str) -> Scalar:
    """The value as a real number."""
    if isinstance(aval, Scalar):
        return aval
    if (only := _present(context, aval, role)) is not aval:
        return real(context, only, role)
    if isinstance(aval, DeferredError):
        context.fail(aval.cause, aval.remedy, aval.code)
    if isinstance(aval, Complex):
        context.fail(
            f"{role} must be a real number, not {aval.describe()}",
            "Take its `.real` or its `abs`, or use `cmath` and complex arrays.",
        )
    context.fail(f"{role} must be a number, not {aval.describe()}", remedies.for_number(aval))


def number(context: Context, aval: AbstractValue, role: str) -> Number:
    """The value as a real or complex number."""
    aval = _present(context, aval, role)
    return aval if isinstance(aval, Complex) else real(context, aval, role)


def kind_as_number(context: Context, aval: AbstractValue, role: str) -> Kind:
    """The kind of `number(...)`. It emits nothing, so the value may be a sample from elsewhere."""
    with context.appending_to([]):
        return kind_of(number(context, aval, role))


def _present(context: Context, aval: AbstractValue, role: str) -> AbstractValue:
    if isinstance(aval, TaggedUnion):
        from treadle.compiler.frontend import refinement

        aval = refinement.require_not_none(context, aval, f"{role} must be a number, not None")
        aval = refinement.require_no_container(context, aval, f"{role} must be a number")
    return unwrapped(context, aval)


def unwrapped(context: Context, aval: AbstractValue) -> AbstractValue:
    """An array of no axes stands for its element."""
    if not isinstance(aval, Array) or aval.shape or aval.dtype.kind == "V":
        return aval
    from treadle.compiler.frontend import accesses

    return accesses.load(context, aval, accesses.address_of(aval))


def as_complex(context: Context, number: Number, part: Kind) -> Complex:
    """Any number as a complex one with parts of the given kind."""
    parts = number.children() if isinstance(number, Complex) else (number, literal(0))
    return Complex(*(promotion.cast(context, each, part) for each in parts))


def cast(context: Context, aval: AbstractValue, kind: Kind, role: str = "an element") -> Number:
    """A number as another kind. It never drops an imaginary part."""
    type, weak = kind
    if type.kind == "c":
        return as_complex(context, number(context, aval, role), (part_type(type), weak))
    if isinstance(aval, Complex) and type == BOOL:
        return Scalar(
            context.let("or", *(promotion.convert(context, p, BOOL) for p in aval.children()))
        )
    if isinstance(aval, Scalar) and kind_of(aval) == kind == PYTHON_INT and aval.variant:
        if aval.variant.kind[1]:  # In a vector too, a narrow integer still wraps when stored.
            return aval
    return promotion.cast(context, real(context, aval, role), kind)


def cast_explicitly(
    context: Context, aval: AbstractValue, kind: Kind, role: str = "an element"
) -> Number:
    """As `cast`, where the user has asked for the type, so that any integer wraps."""
    if isinstance(aval, Scalar) and kind[0].is_integer and not kind[1]:
        return Scalar(promotion.wrapped(context, aval, kind[0]))
    return cast(context, aval, kind, role)


def as_python(context: Context, aval: AbstractValue, /) -> Number:
    """`aval.item()`."""
    if isinstance(aval, Scalar) and aval.type.is_float and aval.variant is not None:
        return replace(promotion.cast(context, aval, PYTHON_FLOAT), variant=aval.variant)
    kind = kind_of(aval := number(context, aval, "an element"))
    python = {"b": kind, "f": PYTHON_FLOAT, "c": (COMPLEX128, True)}
    if kind[0].is_integer:
        return promotion.cast(context, real(context, aval, "an element"), PYTHON_INT)
    return cast(context, aval, python[kind[0].kind])


def conjugate(context: Context, aval: AbstractValue, /) -> Number:
    z = number(context, aval, "a conjugated value")
    if isinstance(z, Scalar):
        return z
    return Complex(z.real, Scalar(context.let("neg", z.imag.operand), z.weak))
