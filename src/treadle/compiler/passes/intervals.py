"""Interval arithmetic for the IR's operations, with symbolic upper limits for integers."""

import functools
import math
import operator
from collections.abc import Sequence
from typing import Any

from treadle.compiler.ir.nodes import Constant, Let, Operand
from treadle.compiler.ir.operations import constant
from treadle.compiler.ir.types import INT64, Type
from treadle.tuples import NamedTuple

_LIMITS_KEPT = 6
_ROUNDINGS = ("floor", "ceil", "trunc", "rint")
_ARITHMETIC = {"add": operator.add, "sub": operator.sub, "mul": operator.mul}
_BOUNDED_FLOATS = frozenset(
    {"select", "lookup", "convert", "exact_convert", "min", "max", "abs", *_ROUNDINGS, *_ARITHMETIC}
)


class Interval(NamedTuple):
    """`low <= x <= high`, or x is NaN if `nan`. Each `(y, c)` in `limits` says `x <= y + c`."""

    low: Any
    high: Any
    nan: bool = False
    limits: tuple[tuple[Operand, int], ...] = ()

    def shifted(self, offset: int) -> tuple[tuple[Operand, int], ...]:
        return tuple([(s, c + offset) for s, c in self.limits]) if offset else self.limits

    def meet(self, other: "Interval") -> "Interval":
        """Both hold. A contradiction marks code that never runs, where anything is safe."""
        (low, high, nan, limits), (least, most, may_be_nan, others) = self, other
        low, high = least if least > low else low, most if most < high else high
        if low > high:
            return self
        if others:
            tightest = dict(limits)
            for symbol, c in others:
                known = tightest.pop(symbol, c)
                tightest[symbol] = known if known < c else c
            limits = tuple(tightest.items())[-_LIMITS_KEPT:]
        return Interval(low, high, nan and may_be_nan, limits)

    def join(self, other: "Interval") -> "Interval":
        """Either holds."""
        if self is other:
            return self
        theirs = dict(other.limits)
        limits = tuple([(s, max(c, theirs[s])) for s, c in self.limits if s in theirs])
        low, high = min(self.low, other.low), max(self.high, other.high)
        return Interval(low, high, self.nan or other.nan, limits)


@functools.cache
def anything(type: Type) -> Interval:
    if type.is_float:
        return Interval(-math.inf, math.inf, True)
    return Interval(type.least, type.greatest)


def exactly(number: Constant) -> Interval:
    value = number.value
    return Interval(value, value) if value == value else anything(number.type)


def _truth(always: bool, never: bool) -> Interval:
    return Interval(int(always), int(always or not never))


def _at_most(left: Interval, right: Interval, symbol: Operand, gap: int) -> bool:
    """Whether `left + gap <= right` is certain, `symbol` being the right side itself."""
    if left.nan or right.nan:
        return False
    apart = left.high < right.low if gap else left.high <= right.low
    return apart or any(s is symbol and c + gap <= 0 for s, c in left.limits)


def _compare(let: Let, left: Interval, right: Interval) -> Interval:
    first, second = let.arguments
    if let.operation == "in_bounds":
        return _truth(left.low >= 0 and _at_most(left, right, second, 1), False)
    if let.operation in ("lt", "le"):
        gap = int(let.operation == "lt")
        return _truth(_at_most(left, right, second, gap), _at_most(right, left, first, 1 - gap))
    certain = not left.nan and not right.nan
    same = certain and (first is second or left.low == left.high == right.low == right.high)
    differ = left.high < right.low or right.high < left.low
    return _truth(same, differ) if let.operation == "eq" else _truth(differ, same)


def evaluate(let: Let, arguments: Sequence[Interval]) -> Interval:
    """An interval that holds the result of an operation."""
    type, operation = let.result.type, let.operation
    if type.is_float and operation not in _BOUNDED_FLOATS:
        return anything(type)
    a, b = arguments[0], arguments[-1]
    if operation == "select":
        return arguments[1].join(b) if a.low != a.high else arguments[1] if a.low else b
    if operation == "lookup":
        return functools.reduce(Interval.join, arguments[1:])
    if operation in ("lt", "le", "eq", "ne", "in_bounds"):
        return _compare(let, a, b)
    if operation == "finite":
        return _truth(not a.nan and math.isfinite(a.low) and math.isfinite(a.high), False)
    if operation.endswith("_fits"):
        exact = _integer(operation.removesuffix("_fits"), a, b, INT64)
        assert exact is not None
        return _truth(INT64.least <= exact.low and exact.high <= INT64.greatest, False)
    if type.kind == "b":
        return _logic(operation, a, b)
    if operation in ("convert", "exact_convert"):
        return _convert(a, let.arguments[0].type, type)
    if type.is_float and operation in _ARITHMETIC:
        return _rounded(let, a, b)
    if type.is_float:
        return _float(operation, a, b)
    result = _integer(operation, a, b, type)
    fits = result and type.least <= result.low and result.high <= type.greatest
    return result if result and fits else anything(type)


def _logic(operation: str, a: Interval, b: Interval) -> Interval:
    if operation == "not":
        return Interval(1 - a.high, 1 - a.low)
    if operation in ("and", "or"):
        pick = min if operation == "and" else max
        return Interval(pick(a.low, b.low), pick(a.high, b.high))
    return Interval(0, 1)


def _convert(a: Interval, source: Type, type: Type) -> Interval:
    if type.is_float:  # Rounding keeps order.
        return Interval(constant(type, a.low).value, constant(type, a.high).value, a.nan)
    if a.nan or not (type.least <= a.low and a.high <= type.greatest):
        return anything(type)
    return Interval(int(a.low), int(a.high), False, () if source.is_float else a.limits)


def _rounded(let: Let, a: Interval, b: Interval) -> Interval:
    """Rounding keeps order. Nothing is known where operations may be fused or reordered."""
    type = let.result.type
    if a.nan or b.nan or let.rounding in ("fuse", "fast") or type.bits < 32:
        return anything(type)
    if not math.isfinite(a.high - a.low + (b.high - b.low)):
        return anything(type)
    corners = [_ARITHMETIC[let.operation](float(x), float(y)) for x in a[:2] for y in b[:2]]
    return Interval(constant(type, min(corners)).value, constant(type, max(corners)).value)


def _float(operation: str, a: Interval, b: Interval) -> Interval:
    if operation in ("min", "max"):
        pick = min if operation == "min" else max
        result = Interval(pick(a.low, b.low), pick(a.high, b.high), a.nan)
        return result.join(a) if b.nan else result
    if operation == "abs":
        return Interval(max(a.low, -a.high, 0.0), max(-a.low, a.high), a.nan)
    low = float(math.floor(a.low)) if math.isfinite(a.low) else a.low
    return Interval(low, float(math.ceil(a.high)) if math.isfinite(a.high) else a.high, a.nan)


def _integer(operation: str, a: Interval, b: Interval, type: Type) -> Interval | None:
    match operation:
        case "add":
            limits = (*a.shifted(b.high), *b.shifted(a.high))
            useful = tuple([(s, c) for s, c in limits if abs(c) < 1 << 16])
            return Interval(a.low + b.low, a.high + b.high, False, useful[-_LIMITS_KEPT:])
        case "sub":
            return Interval(a.low - b.high, a.high - b.low, False, a.shifted(-b.low))
        case "mul":
            corners = (a.low * b.low, a.low * b.high, a.high * b.low, a.high * b.high)
            return Interval(min(corners), max(corners))
        case "neg":
            return Interval(-a.high, -a.low)
        case "abs":
            return Interval(max(a.low, -a.high, 0), max(-a.low, a.high))
        case "min":
            limits = (*a.limits, *b.limits)[-_LIMITS_KEPT:]
            return Interval(min(a.low, b.low), min(a.high, b.high), False, limits)
        case "max":
            return a.join(b)._replace(low=max(a.low, b.low))
        case "normalise_index" if b.low >= 0:
            low = a.low if a.low + b.low < 0 else 0
            return a if a.low >= 0 else Interval(low, max(a.high, b.high - 1))
        case "floordiv" | "udiv" if b.low > 0:
            corners = (a.low // b.low, a.low // b.high, a.high // b.low, a.high // b.high)
            return Interval(min(corners), max(corners), False, a.limits if a.low >= 0 else ())
        case "mod" | "urem" if b.low > 0:
            return Interval(0, b.high - 1, False, b.shifted(-1))
        case "and" if a.low >= 0 or b.low >= 0:
            return Interval(0, min(side.high for side in (a, b) if side.low >= 0))
        case "or" | "xor" if a.low >= 0 and b.low >= 0:
            return Interval(0, (1 << int(max(a.high, b.high)).bit_length()) - 1)
        case "shl" if b.low >= 0 and b.high < type.bits:
            return Interval(min(a.low, a.low << b.high), max(a.high << b.low, a.high << b.high))
        case "shr" if b.low >= 0 and b.high < type.bits:
            low, high = min(a.low >> b.low, a.low >> b.high), max(a.high >> b.low, a.high >> b.high)
            return Interval(low, high, False, a.limits if a.low >= 0 else ())
        case "clz" | "popcount":
            return Interval(0, type.bits)
    return None
