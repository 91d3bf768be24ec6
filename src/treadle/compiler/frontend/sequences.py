"""`bytes`, `bytearray` and `array.array`, which are arrays with the operators of sequences."""

from dataclasses import replace
from typing import Any

import numpy as np

from treadle.compiler.frontend import calls, operators
from treadle.compiler.frontend.context import Context
from treadle.compiler.frontend.values import AbstractValue, Array, StaticObject, Vector, literal


def _is_one(aval: AbstractValue) -> bool:
    return isinstance(aval, Array) and aval.is_sequence


def of_bytes(context: Context, value: bytes) -> AbstractValue:
    """A literal."""
    context.prefer_order()
    if not context.on_host:
        context.fail("a bytes literal cannot be used in a kernel")
    codes = operators.make_tuple(context, [*map(literal, value)])
    array = calls.call(context, StaticObject(np.array), (codes, StaticObject(np.uint8)))
    assert isinstance(array, Array)
    return replace(array, is_sequence=True, read_only=True)


def as_array(aval: Any) -> Any:
    """As NumPy's functions take it."""
    return replace(aval, is_sequence=False) if _is_one(aval) else aval


def are_operands(context: Context, left: AbstractValue, right: AbstractValue) -> bool:
    """Whether an operator is theirs. Beside one of NumPy's arrays it is NumPy's."""
    arrays = [side for side in (left, right) if isinstance(side, Array | Vector)]
    return all(map(_is_one, arrays)) and not context.frame.library


def _compare(left: Any, right: Any) -> Any:
    """The first items that differ, or else the lengths."""
    for n in range(min(len(left), len(right))):
        if left[n] != right[n]:
            return -1.0 if left[n] < right[n] else 1.0 if left[n] > right[n] else float("nan")
    return float(len(left) - len(right))


_COMPARISONS = {
    "==": lambda left, right: len(left) == len(right) and _compare(left, right) == 0,
    "!=": lambda left, right: len(left) != len(right) or _compare(left, right) != 0,
    "<": lambda left, right: _compare(left, right) < 0,
    "<=": lambda left, right: _compare(left, right) <= 0,
    ">": lambda left, right: _compare(left, right) > 0,
    ">=": lambda left, right: _compare(left, right) >= 0,
}


def binary(
    context: Context, symbol: str, left: AbstractValue, right: AbstractValue
) -> AbstractValue:
    if symbol not in _COMPARISONS or not (_is_one(left) and _is_one(right)):
        context.fail(
            f"`{symbol}` does not apply here to `bytes`, a `bytearray` or an `array.array`",
            "To compute with each item, convert it with `np.frombuffer` or `np.asarray`.",
        )
    return calls.routine(context, _COMPARISONS[symbol], left, right)
