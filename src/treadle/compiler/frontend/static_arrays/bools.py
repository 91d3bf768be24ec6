"""Arithmetic on the elements of bool arrays, where NumPy's result is a mask again.

A product is a bool. A sum counts, as one of single bools does, but has the kind `BOOL_SUM`. So it
is still a mask to a subscript, to `~`, and beside another mask.
"""

from collections.abc import Callable

import numpy as np

from treadle.compiler.frontend import operators
from treadle.compiler.frontend.context import Context
from treadle.compiler.frontend.values import AbstractValue, Scalar
from treadle.compiler.ir.nodes import integer
from treadle.compiler.ir.promotion import BOOL_SUM, is_logical
from treadle.compiler.ir.types import BOOL


def _are_logical(*numbers: AbstractValue) -> bool:
    return all(isinstance(n, Scalar) and is_logical((n.type, n.weak)) for n in numbers)


def kept(result: AbstractValue, *operands: AbstractValue) -> AbstractValue:
    """The result of an operation that NumPy does in bools, if its operands are bools."""
    if isinstance(result, Scalar) and result.type == BOOL_SUM[0] and _are_logical(*operands):
        return Scalar(result.operand, BOOL_SUM[1])
    return result


def operate(context: Context, symbol: str, *numbers: AbstractValue) -> AbstractValue:
    """A unary or binary operator on elements."""
    if context.follows_numpy:
        from treadle.compiler.frontend.static_arrays import dtypes

        exponent = numbers[-1]
        if symbol == "**" and isinstance(exponent, Scalar) and exponent.operand == integer(2):
            if exponent.weak is True:  # NumPy's operator does this, which keeps bools narrow.
                return dtypes.apply(context, np.square, numbers[:1])
        ufunc = (dtypes.BINARY if numbers[1:] else dtypes.UNARY)[symbol]
        return dtypes.apply(context, ufunc, numbers)
    apply: Callable[..., AbstractValue] = operators.binary if numbers[1:] else operators.unary
    if symbol not in ("+", "*", "abs", "&", "|", "^", "~") or not _are_logical(*numbers):
        return apply(context, symbol, *numbers)
    if symbol == "*" and all(isinstance(n, Scalar) and n.type == BOOL for n in numbers):
        symbol = "&"
    if symbol in "&|^~":
        numbers = tuple(Scalar(operators.truth(context, number)) for number in numbers)
    return kept(apply(context, symbol, *numbers), *numbers)
