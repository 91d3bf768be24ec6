"""Loop collapsing: runs `for i in range(n): for k in range(3): x[i, k] += ...` as one long loop.

The counters must serve only as subscripts. A test ahead shows that the rows follow each other in
every array, and the original nest is left for when they do not.
"""

import functools
from collections.abc import Mapping, Sequence

from treadle.compiler.ir.loops import NOTHING, counted_loop, loops_in, take_apart
from treadle.compiler.ir.nodes import (
    TRUE,
    Block,
    Constant,
    For,
    If,
    Jump,
    Kernel,
    Label,
    Let,
    Load,
    Loop,
    Operand,
    Region,
    Statement,
    Store,
    Value,
    integer,
)
from treadle.compiler.ir.traversal import add_let, defined_in, duplicate, uses, walk
from treadle.compiler.passes.partitioning import in_interior, interior_of, with_loops_replaced

_SHORT_ROW = 32  # A longer one fills vectors well enough by itself.


def collapse_loops(kernel: Kernel, typical: Mapping[Operand, int]) -> Kernel:
    """Needs `hoist_invariants` and `eliminate_dead_statements`. Run `simplify` afterwards."""
    loops = loops_in(interior_of(kernel))
    new = {loop: found for loop in loops if (found := _collapsed(loop, typical))}
    return in_interior(kernel, lambda region: with_loops_replaced(region, new))


def _iteration(loop: Loop) -> Sequence[Statement] | None:
    """Of a loop that counts up in ones and carries nothing, without the two steps of its count."""
    parts = take_apart(loop)
    match parts and parts.step == 1 and parts.iteration:
        case Region([*body, Let(following), Let()], yields) if yields == (following,):
            return body
    return None


def _collapsed(outer: Loop, typical: Mapping[Operand, int]) -> list[Statement] | None:
    match _iteration(outer):
        case [Block((), label, Region([*skips, For() as inner], None))] if len(skips) <= 1:
            work, rows, row = _iteration(inner), take_apart(outer), take_apart(inner)
        case _:
            return None
    assert isinstance(outer, For) and rows is not None
    if work is None or row is None or inner.start != integer(0) or not _ends(row.exit, label):
        return None
    is_skipped: Operand | None = None
    match skips:
        case [If((), is_empty, then, Region([], ()))] if _ends(then, label):
            is_skipped = is_empty
        case [_]:
            return None
    body, counters, own = Region(work, ()), (outer.counter, inner.counter), defined_in(outer)
    if not all(isinstance(s, Let | Load | Store | If) for s in walk(body)):
        return None
    accesses = (s.address for s in walk(body) if isinstance(s, Load | Store))
    strides = [dict(zip(a.indices, a.strides, strict=True)) for a in accesses]
    moving = [(s[counters[0]], s[counters[1]]) for s in strides if s.keys() >= {*counters}]
    if not moving or sum(operand in counters for operand in uses(body)) != 2 * len(moving):
        return None
    needed = (inner.stop, is_skipped, *uses(rows.exit), *(n for pair in moving for n in pair))
    if not own.isdisjoint(needed):
        return None

    def usual(number: Operand) -> int:
        return int(number.value) if isinstance(number, Constant) else typical.get(number, 0)

    if not all(0 < usual(p) <= _SHORT_ROW * usual(size) for p, size in moving):
        return None
    ahead: list[Statement] = []
    let = functools.partial(add_let, ahead, outer.at)
    is_dense = TRUE if is_skipped is None else let("not", is_skipped)
    for pitch, size in dict.fromkeys(moving):
        is_dense = let("and", is_dense, let("eq", pitch, let("mul", inner.stop, size)))
    start, stop = (let("mul", end, inner.stop) for end in (outer.start, outer.stop))

    def element(position: Value, _: object) -> Region:
        return duplicate(body, {outer.counter: integer(0), inner.counter: position})

    flat = counted_loop((start, stop, 1), (), element, inner.at)
    whole = Region((flat, *duplicate(rows.exit).body), None)
    return [*ahead, If((), is_dense, whole, NOTHING, outer.at), outer]


def _ends(region: Region, label: Label) -> bool:
    """Whether all that it does is to leave that block."""
    return [isinstance(s, Jump) and s.label is label for s in region.body] == [True]
