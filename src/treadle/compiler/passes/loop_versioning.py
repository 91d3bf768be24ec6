"""Loop versioning: if one test before a short loop shows that all is ordinary, run a faster copy.

The preconditions are that the counter fits int32, and stays within the arrays that it subscripts.
Bounds-check elimination then clears that copy of their checks. The original handles all else.

No test can foresee a subscript such as `x[columns[k]]`. On a GPU, if the loop writes nothing, the
copy speculates: it clamps the index and notes that it had to. The original then starts again, and
raises. A loop without side exits can be unrolled, with the loads of several iterations in flight.
"""

import functools
from collections.abc import Iterator
from dataclasses import replace

from treadle.compiler.ir.nodes import (
    TRUE,
    Block,
    Check,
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
    Value,
    integer,
)
from treadle.compiler.ir.traversal import (
    add_let,
    defined_in,
    definitions,
    duplicate,
    split_offset,
    walk,
    with_regions,
    writes_memory,
)
from treadle.compiler.ir.types import BOOL, INT32, INT64
from treadle.compiler.passes.induction import find_inductions
from treadle.compiler.passes.ranges import Ranges, find_ranges
from treadle.compiler.passes.uniformity import analyse_uniformity
from treadle.tuples import NamedTuple

# In a longer loop the saving is too small a part to pay for compiling it twice.
_LOOP_SIZE = 76
_COUNT_LIMIT = 1 << 30
_OFFSET_LIMIT = 1 << 16


class _Precondition(NamedTuple):
    """`lower + offset <= upper`."""

    lower: Operand
    offset: int
    upper: Operand


def version_loops(kernel: Kernel, simd: bool, is_users: bool = False) -> Kernel:
    """Needs `hoist_invariants`. It must precede `eliminate_bounds_checks`, which trusts checks.

    In a user's kernel without groups, `partition` will clear the checks on a `For`'s counter.
    """
    loops = {s for s in walk(kernel.region) if isinstance(s, Loop) and _is_short(s)}
    if loops and simd:  # Checks cost a vector little, unless each lane has a counter of its own.
        uniformity = analyse_uniformity(kernel)
        loops = {
            s
            for s in loops
            if any(v.type == INT64 and uniformity.lane_stride(v) is None for v in s.initial)
            and (kernel.group is not None or not isinstance(s, For))  # Else `partition` does it.
        }
    if not loops:
        return kernel
    ranges, guarded = find_ranges(kernel), False

    def rewrite(region: Region) -> Region:
        nonlocal guarded
        body = [with_regions(statement, rewrite) for statement in region.body]
        if body and isinstance(last := region.body[-1], Loop) and last in loops:
            ahead = _LoopVersioner(last, ranges).ahead(not simd, is_users and kernel.group is None)
            guarded |= bool(ahead)
            body[-1:-1] = ahead
        return Region(body, region.yields)

    region = rewrite(kernel.region)
    return kernel._replace(region=region) if guarded else kernel


def _is_short(loop: Loop) -> bool:
    inside = list(walk(loop.region))
    return len(inside) <= _LOOP_SIZE and not any(isinstance(s, Loop) for s in inside)


class _LoopVersioner:
    def __init__(self, loop: Loop, ranges: Ranges) -> None:
        self.loop, self.ranges, self.lets = loop, ranges, definitions(loop.region)
        self.changing = defined_in(loop)
        self.preconditions: list[_Precondition] = []
        self.reaches = False  # whether a precondition keeps a counter within an array
        self.doubtful = {
            wrap: size for wrap, size in self.doubtful_subscripts() if size not in self.changing
        }

    def doubtful_subscripts(self) -> Iterator[tuple[Let, Operand]]:
        """The "normalise_index" and the size of each index that may be negative or too large."""
        for let in self.lets.values():
            wrap = self.lets.get(let.arguments[0])
            if (
                let.operation == "in_bounds"
                and wrap is not None
                and wrap.operation == "normalise_index"
            ):
                if (
                    not self.ranges.defined[let.result].low
                    or self.ranges.arguments[wrap][0].low < 0
                ):
                    yield wrap, let.arguments[1]

    def ahead(self, clamp: bool, is_partitioned: bool) -> list[Statement]:
        """The test and the copy, which leaves as the loop would, or else goes on to it."""
        loop, give_up = self.loop, Label()
        for counter, (start, step, stop) in find_inductions(loop).items():
            rises = isinstance(step, Constant) and step.value > 0
            if counter.type == INT64 and rises and stop is not None:
                self.bound(counter, start, stop)
        copy = (self.clamping(give_up) if clamp else None) or loop
        is_left = is_partitioned and copy is loop and isinstance(loop, For) and self.reaches
        if is_left or not self.preconditions:
            return []
        test: list[Statement] = []
        let = functools.partial(add_let, test, loop.at)
        holds: Operand = TRUE
        for lower, offset, upper in dict.fromkeys(self.preconditions):
            holds = let("and", holds, let("le", let("add", lower, integer(offset)), upper))
        usual = let("all_lanes", holds)
        test.append(If((), usual, duplicate(Region((copy,), None)), Region((), ()), loop.at))
        return [Block((), give_up, Region(test, ()), loop.at)]

    def bound(self, counter: Value, start: Operand, stop: Operand) -> None:
        """Require what would settle a rising counter."""
        reaches = []
        for wrap in list(self.doubtful):
            root, offset = split_offset(wrap.arguments[0], self.lets)
            if root is counter and abs(offset) <= _OFFSET_LIMIT:
                reaches.append(_Precondition(stop, offset, self.doubtful.pop(wrap)))
        known = self.ranges.defined[counter]
        is_wide = known.low < INT32.least or known.high > INT32.greatest
        waits = any(isinstance(statement, Load) for statement in walk(self.loop.region))
        if reaches or (is_wide and not waits):
            least = max((-precondition.offset for precondition in reaches), default=-_COUNT_LIMIT)
            self.preconditions += (
                _Precondition(integer(least), 0, start),
                _Precondition(integer(least), 0, stop),
            )
            self.preconditions += (
                _Precondition(end, 0, integer(_COUNT_LIMIT)) for end in (start, stop)
            )
            self.preconditions += reaches
            self.reaches |= bool(reaches)

    def clamping(self, give_up: Label) -> Loop | None:
        """The loop with its remaining subscripts clamped. Only a counted one is sure to end."""
        loop = self.loop
        if not isinstance(loop, For):
            return None
        if not (self.doubtful and self.doubtful.keys() <= set(loop.region.body)):
            return None
        if loop.region.yields is None or any(map(writes_memory, walk(loop.region))):
            return None
        body: list[Statement] = []
        before = clean = Value(BOOL)
        inner = {s.label for s in walk(loop.region) if isinstance(s, Block)}
        for statement in loop.region.body:
            if isinstance(statement, Let) and statement in self.doubtful:
                let, size = functools.partial(add_let, body, statement.at), self.doubtful[statement]
                index = let("normalise_index", *statement.arguments)
                clean = let("and", clean, let("in_bounds", index, size))
                limits = let("max", index, integer(0)), let("add", size, integer(-1))
                body.append(Let(statement.result, "min", limits, statement.at))
                self.preconditions.append(_Precondition(integer(1), 0, size))
            else:
                body += _leaving_only_if(clean, statement, give_up, inner)
        region = Region(body, (*loop.region.yields, clean))
        carried, initial = (*loop.carried, before), (*loop.initial, TRUE)
        return replace(loop, carried=carried, initial=initial, region=region)


def _leaving_only_if(
    clean: Value, statement: Statement, give_up: Label, inner: set[Label]
) -> list[Statement]:
    """The statement, giving up where it would raise, or would leave the loop when not `clean`."""

    def unless(condition: Operand) -> If:
        leave = Region((Jump(give_up, (), statement.at),), None)
        return If((), condition, Region((), ()), leave, statement.at)

    def rewrite(region: Region) -> Region:
        body = [new for s in region.body for new in _leaving_only_if(clean, s, give_up, inner)]
        return Region(body, region.yields)

    if isinstance(statement, Check):
        return [unless(statement.condition)]
    if isinstance(statement, Jump) and statement.label not in inner:
        return [unless(clean), statement]
    return [with_regions(statement, rewrite)]
