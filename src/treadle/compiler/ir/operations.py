"""The pure operations of the IR: their operand kinds, their results and their meaning."""

import math
import operator
import struct
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from treadle.compiler.ir.nodes import Constant, Operand, Value
from treadle.compiler.ir.types import BOOL, FLOAT32, FLOAT64, INT64, Type
from treadle.tuples import NamedTuple


class Operation(NamedTuple):
    """`result` is "same" (as the operands), "bool", or "given" (by the statement)."""

    arity: int
    kinds: str
    result: str
    evaluate: Callable[..., Any] | None


def _divide(dividend: float, divisor: float) -> float:
    with np.errstate(all="ignore"):
        return float(np.float64(dividend) / divisor)


def _rounder(function: Callable[[float], int]) -> Callable[[float], float]:
    return lambda x: math.copysign(function(x), x) if math.isfinite(x) else x


def _fitting(function: Callable[[int, int], int]) -> Callable[[int, int], bool]:
    return lambda a, b: INT64.least <= function(a, b) <= INT64.greatest


# Supplied by the C library on a CPU and by libdevice on a GPU, under these names.
LIBRARY_FUNCTIONS = {
    **dict.fromkeys(("sin", "cos", "tan", "asin", "acos", "atan"), 1),
    **dict.fromkeys(("sinh", "cosh", "tanh", "asinh", "acosh", "atanh"), 1),
    **dict.fromkeys(("exp", "exp2", "expm1", "log", "log2", "log10", "log1p"), 1),
    **dict.fromkeys(("cbrt", "erf", "erfc", "tgamma", "lgamma"), 1),
    **dict.fromkeys(("atan2", "pow", "hypot", "fmod", "remainder", "nextafter"), 2),
}

COMPARISONS = ("lt", "le", "eq", "ne")
LANE_REDUCTIONS = ("add", "mul", "min", "max", "and", "or", "xor")
# These give all the lanes of a vector one result.
VOTES = ("all_lanes", "whole_vector")
ACROSS_LANES = frozenset({*VOTES, *(f"{name}_lanes" for name in LANE_REDUCTIONS)})

OPERATIONS = {
    # Integer arithmetic wraps.
    "add": Operation(2, "iuf", "same", operator.add),
    "sub": Operation(2, "iuf", "same", operator.sub),
    "mul": Operation(2, "iuf", "same", operator.mul),
    "neg": Operation(1, "iuf", "same", operator.neg),
    "abs": Operation(1, "if", "same", abs),
    "divide": Operation(2, "f", "same", _divide),
    # A zero divisor gives an unspecified result; a `Check` comes first.
    "floordiv": Operation(2, "i", "same", lambda a, b: a // (b or 1)),
    "mod": Operation(2, "i", "same", lambda a, b: a % (b or 1)),
    # The same for operands that are not negative.
    "udiv": Operation(2, "iu", "same", lambda a, b: a // (b or 1)),
    "urem": Operation(2, "iu", "same", lambda a, b: a % (b or 1)),
    # As Python's builtins: the first operand wins a tie or a comparison with NaN.
    "min": Operation(2, "iuf", "same", min),
    "max": Operation(2, "iuf", "same", max),
    "and": Operation(2, "biu", "same", operator.and_),
    "or": Operation(2, "biu", "same", operator.or_),
    "xor": Operation(2, "biu", "same", operator.xor),
    "not": Operation(1, "b", "same", operator.not_),
    # A count outside the type's width gives an unspecified result.
    "shl": Operation(2, "iu", "same", lambda a, count: a << (count & 63)),
    "shr": Operation(2, "iu", "same", lambda a, count: a >> (count & 63)),
    "clz": Operation(1, "iu", "same", None),
    "popcount": Operation(1, "iu", "same", None),
    "lt": Operation(2, "iuf", "bool", operator.lt),
    "le": Operation(2, "iuf", "bool", operator.le),
    "eq": Operation(2, "biufp", "bool", operator.eq),
    "ne": Operation(2, "biuf", "bool", operator.ne),
    "finite": Operation(1, "f", "bool", math.isfinite),
    # Indexing: `index + size` if the index is negative, and `0 <= index < size`. Where that sum is
    # still negative, "normalise_index" may give the index instead.
    "normalise_index": Operation(
        2, "i", "same", lambda index, size: index + size if index < 0 else index
    ),
    "in_bounds": Operation(2, "i", "bool", lambda index, size: 0 <= index < size),
    # `low <= x <= high`, which an unbounded integer need not be worked out in full to fail.
    "within": Operation(3, "i", "bool", lambda x, low, high: low <= x <= high),
    # Whether the exact result is an int64.
    **{
        f"{name}_fits": Operation(2, "i", "bool", _fitting(getattr(operator, name)))
        for name in ("add", "sub", "mul")
    },
    # The unbounded integer that is near to a float, given by its bits, and has these low 64 bits.
    "estimated": Operation(2, "i", "same", None),
    # True only if the operand is true for this item and all that run in step with it.
    "all_lanes": Operation(1, "b", "same", bool),
    # Likewise, and only if no lane of the vector is switched off.
    "whole_vector": Operation(1, "b", "same", None),
    # The reduction of the lanes, in any order, where they all work for one item.
    **{f"{name}_lanes": Operation(1, "biuf", "same", None) for name in LANE_REDUCTIONS},
    "select": Operation(3, "biufp", "same", lambda condition, a, b: a if condition else b),
    # An index, and any number of entries that all items share. Out of range it gives any of them.
    "lookup": Operation(0, "iuf", "same", None),
    "sqrt": Operation(1, "f", "same", lambda x: math.sqrt(x) if x >= 0 else math.nan),
    "floor": Operation(1, "f", "same", _rounder(math.floor)),
    "ceil": Operation(1, "f", "same", _rounder(math.ceil)),
    "trunc": Operation(1, "f", "same", _rounder(math.trunc)),
    "rint": Operation(1, "f", "same", _rounder(round)),
    "copysign": Operation(2, "f", "same", math.copysign),
    "fma": Operation(3, "f", "same", None),
    # The same where the processor has it, and else a product and a sum.
    "multiply_add": Operation(3, "f", "same", None),
    # Between integers it wraps; to a float it rounds; from a float to an int64 it truncates
    # and then wraps, with an unspecified result for NaN and infinities.
    "convert": Operation(1, "biufp", "given", None),
    # A conversion to an integer type that is known to hold the value, with room to spare.
    "exact_convert": Operation(1, "biuf", "given", None),
    "bitcast": Operation(1, "iuf", "given", None),
    # A pointer as an int64, to test its alignment.
    "address": Operation(1, "p", "given", None),
    **{name: Operation(arity, "f", "same", None) for name, arity in LIBRARY_FUNCTIONS.items()},
}

# Too slow to run for items that do not need the result.
COSTLY = frozenset({*LIBRARY_FUNCTIONS, "floordiv", "mod", "udiv", "urem", "divide", "sqrt"})

_SINGLE = struct.Struct("f")


def result_type(operation: str, arguments: Sequence[Operand]) -> Type:
    """The type of an operation's result, unless the statement has to give it."""
    return BOOL if OPERATIONS[operation].result == "bool" else arguments[-1].type


def constant(type: Type, number: int | float) -> Constant:
    """A number converted to a type, as the operation "convert" would."""
    if type == BOOL:
        return Constant(type, bool(number))
    if not type.is_float:
        finite = isinstance(number, int) or math.isfinite(number)
        return Constant(type, type.wrap(int(number) if finite else 0))
    if isinstance(number, int) and abs(number) >= 2**1024 - 2**970:
        number = math.inf if number > 0 else -math.inf
    if type is FLOAT32 and (abs(number) < 2**53 or number in (math.inf, -math.inf)):
        return Constant(type, _SINGLE.unpack(_SINGLE.pack(number))[0])
    if type != FLOAT64:
        # Going through float64 would round a 64-bit integer twice.
        exact = np.array(number) if abs(float(number)) < 2**63 else float(number)
        with np.errstate(all="ignore"):
            return Constant(type, float(np.asarray(exact).astype(type.name)))
    return Constant(type, float(number))


def identity(atomic: str, type: Type) -> tuple[Constant, ...]:
    """The operands with which an atomic operation changes nothing."""
    if atomic == "complex_mul":
        return constant(type, 1), constant(type, 0)
    least, greatest = (-math.inf, math.inf) if type.is_float else (type.least, type.greatest)
    numbers = {
        "add": -0.0,
        "mul": 1,
        "and": -1,
        "or": 0,
        "xor": 0,
        "least": greatest,
        "greatest": least,
    }
    numbers |= (
        dict.fromkeys(("min", "max"), math.nan)
        if type.is_float
        else {"min": greatest, "max": least}
    )
    return (constant(type, numbers[atomic]),)


_REFLEXIVE = {"eq": True, "le": True, "ne": False, "lt": False}


def fold(operation: str, arguments: Sequence[Operand], type: Type) -> Operand | None:
    """An existing operand or a constant that equals the operation's result, if there is one."""
    first, last = arguments[0], arguments[-1]
    if operation in ("convert", "exact_convert", "bitcast") and first.type == type:
        return first
    if operation == "lookup":
        known = isinstance(first, Constant)
        return arguments[1 + int(first.value) % (len(arguments) - 1)] if known else None  # type: ignore[union-attr]
    if first is last and operation in _REFLEXIVE and first.type.is_integer:
        return Constant(BOOL, _REFLEXIVE[operation])
    if isinstance(first, Value) and isinstance(last, Value):
        return last if operation == "select" and arguments[1] is last else None
    numbers = [a.value for a in arguments if isinstance(a, Constant)]
    if operation == "select" and isinstance(first, Constant):
        return arguments[1] if first.value else last
    if len(numbers) == len(arguments):
        if operation in ("min", "max") and type == INT64:  # They may be unbounded.
            return first if (numbers[0] <= numbers[1]) == (operation == "min") else last
        if operation in ("convert", "exact_convert"):
            return constant(type, numbers[0])
        if operation == "bitcast":
            bits = np.array(numbers[0], first.type.name).view(type.name).item()
            return Constant(type, bits) if bits == bits else None  # Keep a NaN's payload.
        evaluate = OPERATIONS[operation].evaluate
        return None if evaluate is None else constant(type, evaluate(*numbers))
    if operation == "select":
        return last if arguments[1] == last else None
    if len(arguments) == 2 and len(numbers) == 1 and not first.type.is_float:
        return _fold_identity(operation, first, last, numbers[0])
    return None


def fold_unbounded(operation: str, arguments: Sequence[Operand]) -> Operand | None:
    """As `fold`, for Python's arithmetic on int64."""
    numbers: list[Any] = [a.value for a in arguments if isinstance(a, Constant)]
    if len(numbers) < len(arguments) or (operation == "convert" and not math.isfinite(numbers[0])):
        return fold(operation, arguments, INT64) if len(arguments) == 2 else None
    if operation in ("shl", "shr"):  # A `Check` refuses a negative count.
        shift = operator.lshift if operation == "shl" else operator.rshift
        return Constant(INT64, shift(numbers[0], max(numbers[1], 0)))
    evaluate = int if operation == "convert" else OPERATIONS[operation].evaluate
    return evaluate and Constant(INT64, evaluate(*numbers))


def _fold_identity(
    operation: str, left: Operand, right: Operand, number: int | float
) -> Operand | None:
    on_right = isinstance(right, Constant)
    unknown, known = (left, right) if on_right else (right, left)
    if operation == "normalise_index":
        return left if not on_right and number >= 0 else None
    if number == 0:
        if operation in ("add_fits", "mul_fits") or (on_right and operation == "sub_fits"):
            return Constant(BOOL, True)
        if operation in ("mul", "and"):
            return known
        if operation in ("add", "or", "xor") or (on_right and operation in ("sub", "shl", "shr")):
            return unknown
    if number == 1:
        if operation == "mul" or (on_right and operation in ("floordiv", "udiv")):
            return unknown
        if known.type == BOOL and operation in ("and", "or"):
            return unknown if operation == "and" else known
    return None
