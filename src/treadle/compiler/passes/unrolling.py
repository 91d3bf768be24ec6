"""Complete loop unrolling: writes out short loops of constant length.

Their counters become constants, so that tables are looked up, branches are decided, and
neighbouring accesses are seen to be neighbours.
"""

import math
from collections.abc import Sequence

from treadle.compiler.ir.loops import is_innermost, loops_in, rewrite_loops
from treadle.compiler.ir.nodes import (
    Block,
    Constant,
    For,
    If,
    ItemLoop,
    Jump,
    Let,
    Load,
    Loop,
    Operand,
    Region,
    Statement,
)
from treadle.compiler.ir.operations import fold
from treadle.compiler.ir.traversal import duplicate, operands, regions, replaced, results, walk
from treadle.compiler.passes.simplify import simplify_region

_MOST_ITERATIONS = 16
# The most statements that a loop may turn into. More gain little, and are slow to compile. The
# loops of a triangular nest are so short that they gain more.
_MOST_STATEMENTS, _MOST_OF_A_TRIANGLE = 360, 1200
_LARGE_KERNEL = 1500  # statements
_FOLDED = 0.15  # what a statement counts as that has to be written out, but then folds away


def unroll(region: Region) -> Region:
    """Run `simplify` afterwards."""
    is_large = sum(1 for _ in walk(region)) > _LARGE_KERNEL
    return rewrite_loops(
        region, lambda loop: [loop] if is_large and _is_long_sum(loop) else _unrolled(loop)
    )


def _is_long_sum(loop: Loop) -> bool:
    """It waits on its own additions, so written out it would only take longer to compile."""
    is_long = isinstance(loop, For) and (loop.trip_count or 0) > _MOST_ITERATIONS // 2
    is_plain = all(isinstance(s, Let | Load | Jump | If) for s in walk(loop.region))
    return is_long and is_plain and sum(value.type.is_float for value in loop.carried) == 1


def _unrolled(loop: Loop) -> Sequence[Statement]:
    if not _is_short(loop):
        return [loop]
    assert isinstance(loop, For) and loop.trip_count
    if is_innermost(loop):
        written = loop.trip_count * sum(1 for _ in walk(loop.region)) * _FOLDED
        kept = loop.trip_count * _residue(loop.region, {loop.counter})
        return unrolled_whole(loop) if max(written, kept) <= _MOST_STATEMENTS else [loop]
    if all(isinstance(inner, For) and inner.trip_count for inner in loops_in(loop.region)):
        return [loop]
    if _nest_size(Region((loop,), None), {}, _MOST_OF_A_TRIANGLE) > _MOST_OF_A_TRIANGLE:
        return [loop]
    return _flattened(Region((loop,), None)).body


def _is_short(loop: Loop) -> bool:
    count = loop.trip_count if isinstance(loop, For) and not isinstance(loop, ItemLoop) else None
    return count is not None and count <= _MOST_ITERATIONS


def _flattened(region: Region) -> Region:
    """Each round gives the next loops inwards constant lengths."""
    while True:
        new = rewrite_loops(
            region, lambda loop: unrolled_whole(loop) if _is_short(loop) else [loop]
        )
        if new is region:
            return region
        region = simplify_region(new)


def unrolled_whole(loop: Loop) -> list[Statement]:
    assert isinstance(loop, For)
    body: list[Statement] = []
    given: Sequence[Operand] | None = loop.initial
    for _ in range(loop.trip_count or 0):
        if given is not None:
            copy = duplicate(loop.region, dict(zip(loop.carried, given, strict=True)))
            body, given = [*body, *copy.body], copy.yields
    return body


def _nest_size(region: Region, known: dict[Operand, Operand], room: float) -> float:
    """How many statements it runs, found by running its counters. It stops once past `room`."""
    size = 0.0
    for statement in region.body:
        given = replaced(operands(statement), known)
        if isinstance(statement, Let):
            result = fold(statement.operation, given, statement.result.type)
            if isinstance(result, Constant):
                known[statement.result] = result
            size += _FOLDED if isinstance(result, Constant) else 1
        elif isinstance(statement, If) and isinstance(given[0], Constant):
            arm = statement.then if given[0].value else statement.otherwise
            size += _nest_size(arm, known, room - size)
            if arm.yields is None:
                break
        elif isinstance(statement, Loop):
            ends = (
                replaced((statement.start, *given[-2:]), known)
                if isinstance(statement, For)
                else ()
            )
            span = [int(end.value) for end in ends if isinstance(end, Constant)]
            if (
                len(span) < 3
                or not span[2]
                or len(range(*span)[: _MOST_ITERATIONS + 1]) > _MOST_ITERATIONS
            ):
                return math.inf
            assert isinstance(statement, For)
            for number in range(*span):
                counted = known | {statement.counter: Constant(statement.counter.type, number)}
                size += _nest_size(statement.region, counted, room - size) if size <= room else 0
        else:
            size += sum(_nest_size(inner, known, room - size) for inner in regions(statement))
            size += not isinstance(statement, Block | Jump)
    return size


def _residue(region: Region, constant: set[Operand]) -> int:
    """How many statements stay once these values are known."""
    total = 0
    for statement in region.body:
        known = all(isinstance(each, Constant) or each in constant for each in operands(statement))
        inside = [_residue(inner, constant) for inner in regions(statement)]
        if isinstance(statement, Let | If) and known and not any(inside):
            constant.update(results(statement))
        else:
            total += max(inside) if isinstance(statement, If) and known else 1 + sum(inside)
    return total
