"""Vectorises a linear search: skips whole vectors of iterations in which nothing is found.

The original loop then starts at the first vector that has a match, or at the last few iterations.
"""

import functools
from collections.abc import Sequence
from dataclasses import replace

from treadle.compiler.ir.loops import NOTHING, Rotated, counted_loop, take_apart
from treadle.compiler.ir.nodes import (
    TRUE,
    Block,
    Check,
    Constant,
    For,
    If,
    Jump,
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
from treadle.compiler.ir.traversal import add_let, defined_in, duplicate
from treadle.compiler.ir.types import INT64
from treadle.compiler.passes.addresses import Aliases, element_size
from treadle.tuples import NamedTuple

_SHORTEST = 32


class SearchLoop(NamedTuple):
    """A loop that carries only its counter, and does nothing unless `found` holds."""

    loop: For
    test: Region  # which yields `found`

    @classmethod
    def plan(cls, loop: Loop, aliases: Aliases) -> "SearchLoop | None":
        parts = take_apart(loop)
        if parts is None or abs(parts.step) != 1 or [v.type for v in loop.carried] != [INT64]:
            return None
        assert isinstance(loop, For)
        test = _test_of(parts)
        if test is None or not aliases.are_checked or (loop.trip_count or _SHORTEST) < _SHORTEST:
            return None
        changing = defined_in(loop)

        def is_contiguous(load: Load) -> bool:
            """Then what cleared it of its check owes nothing to the data: it may read ahead."""
            place = aliases.location(load)
            slope, rest = place.variable.divided_by(loop.counter)
            fixed = changing.isdisjoint((place.pointer, *rest.variables))
            return fixed and slope.constant in (0, element_size(load), -element_size(load))

        loads = (statement for statement in test.body if isinstance(statement, Load))
        return cls(loop, test) if all(map(is_contiguous, loads)) else None

    def rewritten(self, lane: Value, width: int) -> Sequence[Statement]:
        body = list(self.test.body)
        missed = add_let(body, self.loop.at, "not", *self.test.yields or ())
        return skip_vectors(self.loop, Region(body, ()), lane, width, missed=missed)


def skip_vectors(
    loop: For, work: Region, lane: Value, width: int, safe: Operand = TRUE, missed: Operand = TRUE
) -> Sequence[Statement]:
    """If it is `safe`, do the `work` of whole vectors while its checks and `missed` hold for all.

    The loop, which carries only its counter, does the rest. At least one iteration is left, since
    a `For` always runs its first.
    """
    assert isinstance(loop.step, Constant)
    at, step, label = loop.at, int(loop.step.value), Label()
    onward = "add" if step > 0 else "sub"
    body: list[Statement] = []
    let = functools.partial(add_let, body, at)
    length = let("sub", *(loop.stop, loop.start)[::step])
    skipped = let("and", let("add", length, integer(-1)), integer(-width))
    end = let(onward, loop.start, let("select", safe, skipped, integer(0)))

    def iteration(counter: Value, _: object) -> Region:
        inner: list[Statement] = []

        def leave_unless(condition: Operand) -> None:
            leave = Region((Jump(label, (counter,), at),), None)
            inner.append(If((), add_let(inner, at, "all_lanes", condition), NOTHING, leave, at))

        index: Operand = add_let(inner, at, onward, counter, lane)
        copy = duplicate(work._replace(yields=(missed,)), {loop.counter: index})
        for statement in copy.body:
            if isinstance(statement, Check):
                leave_unless(statement.condition)
            else:
                inner.append(statement)
        leave_unless(*copy.yields or ())
        return Region(inner, ())

    body.append(counted_loop((loop.start, end, step * width), (), iteration, at))
    resume = Value(INT64)
    return [Block((resume,), label, Region(body, (end,)), at), replace(loop, initial=(resume,))]


def _test_of(parts: Rotated) -> Region | None:
    others = [s for s in parts.iteration.body if not isinstance(s, Let | Load)]
    match others:
        case [If((), found, Region(_, None), Region([], ())) as branch]:
            return Region(parts.iteration.body[: parts.iteration.body.index(branch)], (found,))
    return None
