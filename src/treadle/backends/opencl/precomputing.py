"""Computes on the host the float64 numbers that are the same for all the items of a launch.

A step has an operation, its result's type, and the earlier steps that it works on. Or it is a
"word" of the launch, with its position, or a "number".
"""

import math
from collections.abc import Sequence
from fractions import Fraction
from typing import Any

import numpy as np

from treadle.compiler.ir.nodes import Constant, Let
from treadle.compiler.ir.operations import LIBRARY_FUNCTIONS, OPERATIONS, VOTES, constant, fold
from treadle.compiler.ir.types import FLOAT64, TYPES, Type

# `math` raises where the C library gives NaN or an infinity. NumPy then says which.
_IN_NUMPY = {
    **{name: name for name in LIBRARY_FUNCTIONS if hasattr(np, name) and name != "remainder"},
    **{name: f"arc{name[1:]}" for name in ("asin", "acos", "atan", "asinh", "acosh", "atanh")},
    **{"pow": "power", "atan2": "arctan2", "erf": "", "erfc": ""},
}
_FUSED = ("fma", "multiply_add")


def can_precompute(let: Let) -> bool:
    name = let.operation
    if name in _IN_NUMPY or name in _FUSED:
        return let.result.type is FLOAT64
    is_cast = name in ("convert", "exact_convert")
    return is_cast or (OPERATIONS[name].evaluate is not None and name not in VOTES)


def precompute(steps: Sequence[Sequence[Any]], outputs: Sequence[int], words: bytes) -> bytes:
    """A word for each output. `words` has one for each step that is a "word", and those lead."""
    found: list[Constant] = []
    for operation, name, *given in steps:
        type = TYPES[name]
        if operation == "word":
            found.append(Constant(type, np.frombuffer(words, name, 1, 8 * len(found)).item()))
        elif operation == "number":
            found.append(Constant(type, given[0]))
        else:
            found.append(_apply(operation, type, [found[n] for n in given]))
    results = (np.array(found[n].value, found[n].type.name) for n in outputs)
    return b"".join(result.tobytes().ljust(8, b"\0") for result in results)


def _apply(operation: str, type: Type, operands: Sequence[Constant]) -> Constant:
    numbers = [operand.value for operand in operands]
    if operation in _FUSED:
        return constant(type, _fused(*numbers))
    if operation not in _IN_NUMPY:
        folded = fold(operation, operands, type)
        assert isinstance(folded, Constant)
        return folded
    try:
        return constant(type, getattr(math, operation)(*numbers))
    except (ValueError, OverflowError):
        with np.errstate(all="ignore"):
            return constant(type, float(getattr(np, _IN_NUMPY[operation])(*map(float, numbers))))


def _fused(a: float, b: float, c: float) -> float:
    if not (a and b and math.isfinite(a) and math.isfinite(b)):
        return a * b + c
    if not math.isfinite(c):
        return c
    exact = Fraction(a) * Fraction(b) + Fraction(c)
    try:
        return float(exact)
    except OverflowError:
        return math.inf if exact > 0 else -math.inf
