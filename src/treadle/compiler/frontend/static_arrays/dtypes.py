"""The elements of arrays in a `tr.jit` function, which have NumPy's types and wrap as they do."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from treadle.compiler.frontend import calls, elements, operators
from treadle.compiler.frontend.context import Context
from treadle.compiler.frontend.values import (
    AbstractValue,
    Complex,
    Number,
    Scalar,
    StaticObject,
    Tuple,
)
from treadle.compiler.ir.operations import constant
from treadle.compiler.ir.promotion import Kind
from treadle.compiler.ir.types import BOOL, FLOAT32, INT32, INT64, UINT64, Type
from treadle.language.ndarrays import inexact, integers

UNARY: dict[str, Any] = {"-": np.negative, "+": np.positive, "~": np.invert, "abs": np.absolute}
BINARY: dict[str, Any] = {
    **{"+": np.add, "-": np.subtract, "*": np.multiply, "/": np.divide, "**": np.power},
    **{"//": np.floor_divide, "%": np.remainder, "<<": np.left_shift, ">>": np.right_shift},
    **{"&": np.bitwise_and, "|": np.bitwise_or, "^": np.bitwise_xor},
    **{"<": np.less, "<=": np.less_equal, ">": np.greater, ">=": np.greater_equal},
    **{"==": np.equal, "!=": np.not_equal},
}
_SYMBOLS = {ufunc: symbol for symbol, ufunc in BINARY.items()}
_COMPARISONS = {BINARY[symbol] for symbol in ("<", "<=", ">", ">=", "==", "!=")}
_BITWISE: dict[Any, str] = {np.bitwise_and: "and", np.bitwise_or: "or", np.bitwise_xor: "xor"}
# The IR's operations that are these ufuncs, for bools and for integers.
_ON_BOOLS = _BITWISE | {np.add: "or", np.maximum: "or", np.multiply: "and", np.minimum: "and"}
_ON_INTEGERS = _BITWISE | {np.add: "add", np.subtract: "sub", np.multiply: "mul"}
_ON_INTEGERS |= {np.negative: "neg", np.minimum: "min", np.maximum: "max"}
_PYTHONS = {"i": int, "f": float, "c": complex}


def type_of(kind: Kind) -> Type:
    """NumPy's type for an array of such numbers."""
    return kind[1] if isinstance(kind[1], Type) else kind[0]


def as_type(context: Context, number: AbstractValue, type: Type) -> Number:
    """Any integer wraps, but a Python int must fit."""
    is_pythons = isinstance(number, Scalar) and number.weak is True
    return (elements.cast if is_pythons else elements.cast_explicitly)(
        context, number, (type, False)
    )


def converted(context: Context, aval: AbstractValue, type: Type) -> Number:
    """As by `astype`, which never raises. A float that does not fit gives the least integer."""
    let, number = context.let, elements.number(context, aval, "an element")
    if isinstance(number, Complex) and type.kind in "iuf":
        number = number.real
    if not (isinstance(number, Scalar) and number.type.is_float and type.is_integer):
        return as_type(context, number, type)
    whole = INT32 if type.bits < 32 or type == INT32 else INT64
    real = let("convert", number.operand, type=FLOAT32) if number.type.bits < 32 else number.operand
    least, limit = (constant(real.type, sign * whole.least) for sign in (1, -1))
    if type == UINT64:
        is_high = let("le", limit, real)
        real = let("select", is_high, let("sub", real, let("add", limit, limit), exact=True), real)
    fitting = let("select", let("lt", let("abs", real), limit), real, least)
    return Scalar(let("convert", let("convert", fitting, type=INT64), type=type))


def strong(context: Context, aval: AbstractValue) -> Number:
    """A number as an array holds it."""
    number = elements.number(context, aval, "an element of an array")
    return as_type(context, number, type_of(elements.kind_of(number)))


def _type_for(dtype: Any) -> Type:
    type = elements.type_of(np.dtype(dtype))
    assert type is not None
    return type


def result_type(kinds: Sequence[Kind], weakly: bool = True) -> Type:
    """`np.result_type`. Unless `weakly`, Python's numbers count as arrays of them would."""
    given = (
        _PYTHONS[kind[0].kind](0) if weakly and kind[1] is True else type_of(kind).name
        for kind in kinds
    )
    return _type_for(np.result_type(*given))


def apply(context: Context, function: Any, avals: Sequence[AbstractValue]) -> AbstractValue:
    """One of NumPy's functions, on an element of each operand."""
    numbers = [elements.number(context, aval, "an element") for aval in avals]
    kinds = [elements.kind_of(number) for number in numbers]
    if function is np.where:
        type = result_type(kinds[1:])
        numbers[1:] = (elements.cast_explicitly(context, n, (type, False)) for n in numbers[1:])
    is_exact = function in _COMPARISONS and all(kind[0].kind in "biu" for kind in kinds)
    if is_exact or not isinstance(function, np.ufunc):
        return calls.call(context, StaticObject(function), numbers)
    given = [_PYTHONS[k[0].kind] if k[1] is True else np.dtype(type_of(k).name) for k in kinds]
    try:
        loop = [*map(_type_for, function.resolve_dtypes((*given, *[None] * function.nout)))]
    except TypeError as error:
        context.fail(f"`np.{function.__name__}` does not take these types: {error}")
    inputs = [as_type(context, n, type) for n, type in zip(numbers, loop, strict=False)]
    if (
        function is np.power
        and kinds[1][1] is True
        and (power := getattr(numbers[1], "known", None))
    ):
        if power > 0 or loop[0].kind in "fc":  # An integer's negative power must raise.
            inputs[1] = numbers[1]
    result = _computed(context, function, loop[0], inputs)
    parts = result.items if isinstance(result, Tuple) else (result,)
    outputs = zip(parts, loop[function.nin :], strict=True)
    typed = tuple(elements.cast_explicitly(context, part, (type, False)) for part, type in outputs)
    return typed[0] if len(typed) == 1 else Tuple(typed)


def _computed(context: Context, ufunc: Any, type: Type, inputs: Sequence[Number]) -> AbstractValue:
    if ufunc is np.square:
        ufunc, inputs = np.multiply, (*inputs, *inputs)
    direct = _ON_BOOLS if type == BOOL else _ON_INTEGERS if type.is_integer else {}
    if ufunc in direct:
        return Scalar(context.let(direct[ufunc], *(n.operand for n in inputs)))  # type: ignore[union-attr]
    if type.is_integer and (routine := getattr(integers, ufunc.__name__, None)):
        return calls.routine(context, routine, *inputs)
    if ufunc is np.hypot or (ufunc is np.absolute and type.kind == "c"):
        from treadle.language.elementary.roots import hypot

        return calls.routine(context, hypot, *(inputs[0].children() or inputs))
    if type.kind == "c" and ufunc in inexact.OF_COMPLEX:
        return calls.routine(context, inexact.OF_COMPLEX[ufunc], *inputs)
    if ufunc is np.power and type.kind in "fc" and getattr(inputs[1], "known", None) == 0.5:
        return calls.call(context, StaticObject(np.sqrt), inputs[:1])
    if ufunc in _SYMBOLS:
        return operators.binary(context, _SYMBOLS[ufunc], inputs[0], inputs[1])
    return calls.call(context, StaticObject(ufunc), inputs)
