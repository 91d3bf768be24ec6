"""Gives a short loop a second copy, for when a test ahead of it shows that all is ordinary.

The test is that the counter stays within 32 bits, and within the arrays that it subscripts.
Range analysis then clears that copy of checks. The original handles every other case.
"""

import functools
from collections.abc import Iterator, Mapping
from typing import NamedTuple

from treadle.compiler.ir.nodes import (
    TRUE,
    If,
    Kernel,
    Let,
    Loop,
    Operand,
    Region,
    Statement,
    Value,
    integer,
)
from treadle.compiler.ir.traversal import (
    add_let,
    definitions,
    duplicate,
    results,
    split_offset,
    walk,
    with_regions,
)
from treadle.compiler.ir.types import INT32, INT64
from treadle.compiler.passes.fold_ranges import fold_ranges
from treadle.compiler.passes.ranges import Ranges, find_ranges
from treadle.compiler.passes.simplify import simplify

# In a longer loop the saving is too small a part to pay for compiling it twice.
_LOOP_SIZE = 60
_COUNT_LIMIT = 1 << 30
_OFFSET_LIMIT = 1 << 16


class _Claim(NamedTuple):
    """`lower + offset <= upper`."""

    lower: Operand
    offset: int
    upper: Operand


def guard_loops(kernel: Kernel) -> Kernel:
    """Needs `fold_ranges` and `simplify`. Run `simplify` afterwards."""
    loops = [s for s in walk(kernel.region) if isinstance(s, Loop) and _is_short(s)]
    if not loops:
        return kernel
    ranges = find_ranges(kernel)
    claims = {loop: [*dict.fromkeys(_claims(loop, ranges))] for loop in loops}
    if not any(claims.values()):
        return kernel

    def rewrite(region: Region) -> Region:
        body = [with_regions(statement, rewrite) for statement in region.body]
        last = region.body[-1] if body else None
        if isinstance(last, Loop) and claims.get(last):
            body[-1:] = _guarded(last, claims[last])
        return Region(body, region.yields)

    return fold_ranges(simplify(kernel._replace(region=rewrite(kernel.region))))


def _is_short(loop: Loop) -> bool:
    inside = list(walk(loop.region))
    return len(inside) <= _LOOP_SIZE and not any(isinstance(s, Loop) for s in inside)


def _guarded(loop: Loop, claims: list[_Claim]) -> list[Statement]:
    test: list[Statement] = []
    let = functools.partial(add_let, test, loop.at)
    holds: Operand = TRUE
    for lower, offset, upper in claims:
        holds = let("and", holds, let("le", let("add", lower, integer(offset)), upper))
    usual, original = let("all_lanes", holds), Region((loop,), None)
    return [*test, If((), usual, duplicate(original), original, loop.at)]


def _claims(loop: Loop, ranges: Ranges) -> Iterator[_Claim]:
    """What would have to hold of each rising counter that is compared with one fixed number."""
    lets = definitions(loop.region)
    changing = {*loop.carried, *(value for s in walk(loop.region) for value in results(s))}
    for counter, start, end in zip(
        loop.carried, loop.initial, loop.region.yields or (), strict=False
    ):
        root, step = split_offset(end, lets)
        if counter.type != INT64 or root is not counter or step <= 0:
            continue
        stops = [
            let.arguments[1]
            for let in lets.values()
            if let.operation == "lt" and let.arguments[0] is counter
        ]
        if len(stops) != 1 or stops[0] in changing:
            continue
        subscripts = [
            (offset, size) for offset, size in _subscripts(counter, lets) if size not in changing
        ]
        known = ranges.defined[counter]
        if subscripts or known.low < INT32.least or known.high > INT32.greatest:
            least = max((-offset for offset, _ in subscripts), default=-_COUNT_LIMIT)
            yield _Claim(integer(least), 0, start)
            for end in (start, stops[0]):
                yield _Claim(end, 0, integer(_COUNT_LIMIT))
            yield _Claim(integer(-_COUNT_LIMIT), 0, stops[0])
            yield from (_Claim(stops[0], offset, size) for offset, size in subscripts)


def _subscripts(counter: Value, lets: Mapping[Operand, Let]) -> Iterator[tuple[int, Operand]]:
    """The offset and the size of each `counter + offset` that is still wrapped or checked."""
    for let in lets.values():
        if let.operation in ("wrap", "below"):
            root, offset = split_offset(let.arguments[0], lets)
            if root is counter and abs(offset) <= _OFFSET_LIMIT:
                yield offset, let.arguments[1]
