"""Finds the statements of an inlined function at which it may jump or bend as its inputs move."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence

from treadle.compiler.frontend.values import AbstractValue
from treadle.compiler.ir.nodes import (
    Block,
    Constant,
    If,
    Jump,
    Let,
    Load,
    Loop,
    Operand,
    Region,
    Statement,
    Store,
    Value,
)
from treadle.compiler.ir.traversal import (
    definitions,
    joined_operands,
    operands,
    reachable,
    regions,
    results,
    users_of,
    walk,
)
from treadle.tuples import NamedTuple

ROUNDINGS = ("floor", "ceil", "trunc", "rint", "convert")
REMAINDERS = ("fmod", "remainder")
# For each, the operand whose sign it jumps with.
SIGNS = {"copysign": 1, "atan2": 0}
_JUMPS = ("lt", "le", *ROUNDINGS, *REMAINDERS, *SIGNS)
_KINKS = ("min", "max", "abs")
_STEEP = (
    *("divide", "sqrt", "cbrt", "pow", "hypot", "log", "log2", "log10", "log1p"),
    *("asin", "acos", "acosh", "atanh", "atan2", "tanh", "atan", "erf", "erfc"),
)


class Lookup(NamedTuple):
    """One axis of a table, where it is read."""

    table: AbstractValue
    axis: int
    piece: Operand
    margin: Operand
    coordinate: Operand


class Trace(NamedTuple):
    """An inlined call. Ranges hold the serial numbers of the values that some part of it made."""

    region: Region
    time: list[Operand]
    state: list[Operand]
    parameters: list[Operand]
    lookups: dict[Operand, Lookup]  # by the value that marks each one's place
    muted: list[range]  # what holds no switch, such as the search for a table's piece
    reading: list[range]  # what reads a table


class Sites(NamedTuple):
    switches: dict[Operand, bool]  # the result of each, and whether its margin is smooth
    matters: bool
    is_guarded: bool
    is_steep: bool
    has_regimes: bool


def is_truncation(let: Let) -> bool:
    return let.operation == "convert" and let.arguments[0].type.is_float and _is_integer(let.result)


def _is_integer(value: Value) -> bool:
    return value.type.kind in "iu"


def _within(value: Value, spans: Sequence[range]) -> bool:
    return any(value.serial in span for span in spans)


def _inside(statement: Statement) -> Iterator[Statement]:
    for inner in regions(statement):
        yield from walk(inner)


def _sources(region: Region) -> dict[Operand, list[Operand]]:
    """What each value depends on, by data or by the branch taken. A pointer is all its memory."""
    sources = defaultdict(list, joined_operands(region))
    for statement in walk(region):
        match statement:
            case Store(address):
                sources[address.pointer] += operands(statement)
            case Block(joined, label):
                conditions = [
                    branch.condition
                    for branch in _inside(statement)
                    if isinstance(branch, If)
                    and any(isinstance(s, Jump) and s.label is label for s in _inside(branch))
                ]
                for value in joined:
                    sources[value] += conditions
            case _:
                for value in results(statement):
                    sources[value] += operands(statement)
    return sources


def _lets(region: Region, looping: bool = False) -> Iterator[tuple[Let, bool]]:
    """Each operation, and whether it is in a loop."""
    for statement in region.body:
        if isinstance(statement, Let):
            yield statement, looping
        for inner in regions(statement):
            yield from _lets(inner, looping or isinstance(statement, Loop))


def _cells(trace: Trace) -> Iterator[Operand]:
    """The values with which tables search for a cell, whose changes their lookups stand for."""
    for statement in walk(trace.region):
        if isinstance(statement, Loop):
            yield from (value for value in statement.carried if _within(value, trace.reading))
        elif isinstance(statement, Let) and is_truncation(statement):
            if _within(statement.result, trace.reading):
                yield statement.result


def find_sites(trace: Trace, by_state: bool) -> Sites:
    users = users_of(_sources(trace.region))
    timed, stated = reachable(trace.time, users), reachable(trace.state, users)
    searching = reachable(_cells(trace), users)
    found: dict[Operand, bool] = {}
    is_steep = has_regimes = False
    for let, looping in _lets(trace.region):
        name, result = let.operation, let.result
        if _within(result, trace.muted):
            continue
        is_steep |= name in _STEEP and let.arguments[name == "divide"] in stated
        has_regimes |= name in ("lt", "le", *_KINKS) and result in stated
        if not (by_state if result in stated else result in timed):
            continue
        if result in trace.lookups:
            found[result] = False
            continue
        if not let.arguments[0].type.is_float or (name == "convert" and not is_truncation(let)):
            continue
        if result in searching and _within(result, trace.reading):
            continue
        # A kink in a loop is most often the test of an iteration, whose sign is only rounding.
        if name in _JUMPS or (name in _KINKS and not looping and result not in stated):
            found[result] = not looping and name not in (*ROUNDINGS, *REMAINDERS)
    moved = stated | reachable(trace.parameters, users)
    matters = any(site in moved or not by_state for site in found)
    return Sites(found, matters, _is_guarded(trace.region, found, stated), is_steep, has_regimes)


def _is_guarded(region: Region, sites: Mapping[Operand, bool], stated: set[Operand]) -> bool:
    def has_site(statement: Statement) -> bool:
        return any(isinstance(s, Let) and s.result in sites for s in _inside(statement))

    around = {s.label for s in walk(region) if isinstance(s, Block) and has_site(s)}
    return any(
        has_site(branch) or any(isinstance(s, Jump) and s.label in around for s in _inside(branch))
        for branch in walk(region)
        if isinstance(branch, If) and branch.condition in stated
    )


def subscripts(region: Region) -> Iterator[tuple[Load, int, int, list[Let]]]:
    """Each index that is a rounded float plus a constant, perhaps clamped.

    It comes as its load, its position there, the constant, and the roundings from last to first.
    """
    lets = definitions(region)

    def rounded(index: Operand, shift: int, depth: int = 12) -> tuple[int, list[Let]] | None:
        let = lets.get(index)
        if let is None or not depth:
            return None
        name, first, last = let.operation, let.arguments[0], let.arguments[-1]
        if is_truncation(let):
            inner = lets.get(first)
            return shift, [let, inner] if inner and inner.operation in ROUNDINGS[:-1] else [let]
        if name in ("add", "sub") and isinstance(last, Constant):
            return rounded(first, shift + int(last.value) * (1 if name == "add" else -1), depth - 1)
        if name in ("min", "max"):
            return rounded(first, shift, depth - 1) or rounded(last, shift, depth - 1)
        return (
            rounded(first, shift, depth - 1)
            if name in ("normalise_index", "convert", "exact_convert")
            else None
        )

    for load in walk(region):
        if isinstance(load, Load):
            for position, index in enumerate(load.address.indices):
                if found := rounded(index, 0):
                    yield load, position, *found
