"""Symbolic integer arithmetic, with hash-consing so that unknowns can be seen to be equal."""

from collections.abc import Hashable, Iterable, Sequence
from typing import Any

from treadle.compiler.ir.operations import OPERATIONS
from treadle.compiler.ir.types import TYPES
from treadle.tuples import NamedTuple

# Two that look equal may not be, so an address that holds one tells nothing.
VAGUE = 1
# Two that look different may be equal, as what the items of a subgroup have exchanged may be.
INCOMPARABLE = 2


_SYMMETRIC = ("add", "mul", "min", "max", "and", "or", "xor", "eq", "ne")


class Unknown(NamedTuple):
    """`offset` plus multiples of symbols. A truth that `matches` a key is seldom that."""

    offset: int
    terms: frozenset[tuple[int, int]]
    flags: int = 0
    matches: bool | None = None


class Symbols:
    """The same operation on the same operands gives the same symbol."""

    def __init__(self) -> None:
        self._numbers: dict[Hashable, int] = {}

    def unknown(
        self, name: Hashable, sources: Iterable[Any], flags: int = 0, matches: bool | None = None
    ) -> Unknown:
        sources = tuple(sources)
        for source in sources:
            flags |= source.flags if isinstance(source, Unknown) else 0
        symbol = self._numbers.setdefault((name, sources), len(self._numbers))
        return Unknown(0, frozenset({(symbol, 1)}), flags, matches)

    def apply(self, operation: str, type_name: str, operands: Sequence[Any]) -> Any:
        """An operation of the IR."""
        first, last, type = operands[0], operands[-1], TYPES[type_name]
        if operation == "select" and not isinstance(first, Unknown):
            return operands[1] if first else last
        if operation in ("convert", "exact_convert") and type.bits == 64:
            return type.wrap(first) if isinstance(first, int) else first
        if not any(isinstance(operand, Unknown) for operand in operands):
            converts = operation in ("convert", "exact_convert", "bitcast")
            if evaluate := int if converts else OPERATIONS[operation].evaluate:
                return type.wrap(int(evaluate(*operands)))
        elif (result := self._simplified(operation, type.bits, first, last)) is not None:
            return result
        matches = {"eq": True, "ne": False}.get(operation)
        truths = [operand.matches for operand in operands if isinstance(operand, Unknown)]
        if operation == "not" and truths[0] is not None:
            matches = not truths[0]
        elif operation in ("and", "or") and (operation == "and") in truths:
            matches = operation == "and"
        operands = in_any_order(operands) if operation in _SYMMETRIC else operands
        return self.unknown((operation, type_name), operands, 0, matches)

    def _simplified(self, operation: str, bits: int, first: Any, last: Any) -> Any:
        number, other = (first, last) if isinstance(first, int) else (last, first)
        if bits == 1 and operation in ("and", "or") and isinstance(number, int):
            return other if number == (operation == "and") else number
        if isinstance(first, tuple | int) and Unknown not in (type(first), type(last)):
            return None
        if bits == 64 and operation in ("add", "sub"):
            return _sum(first, last, 1 if operation == "add" else -1)
        if bits == 64 and operation == "mul" and isinstance(number, int):
            return _sum(0, other, number)
        if operation in ("lt", "le", "eq", "ne") and type(first) is type(last):
            difference, evaluate = _sum(first, last, -1), OPERATIONS[operation].evaluate
            if evaluate and isinstance(difference, int) and not first.flags:
                return int(evaluate(difference, 0))
        return None


def in_any_order(sources: Iterable[Any]) -> list[Any]:
    """So that `f(a, b)` is not taken to differ from `f(b, a)`."""
    return sorted(sources, key=hash)


def _sum(first: Unknown | int, second: Unknown | int, factor: int) -> Unknown | int:
    """`first + second * factor`."""
    a, b = (x if isinstance(x, Unknown) else Unknown(x, frozenset()) for x in (first, second))
    terms = dict(a.terms)
    for symbol, coefficient in b.terms:
        terms[symbol] = terms.get(symbol, 0) + coefficient * factor
    offset, kept = a.offset + b.offset * factor, frozenset(t for t in terms.items() if t[1])
    flags = a.flags | b.flags
    return Unknown(offset, kept, flags) if kept or flags else offset
