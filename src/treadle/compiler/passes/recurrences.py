"""Bounds an integer that a loop carries, by how one iteration can change it.

A count rises by at most one in each of so many iterations, and the index of a best element only
ever takes the values of the loop's counter.
"""

import functools
from collections.abc import Mapping

from treadle.compiler.ir.loops import loops_in
from treadle.compiler.ir.nodes import Constant, Let, Loop, Operand, Region, Value
from treadle.compiler.ir.traversal import joined_operands
from treadle.compiler.passes.intervals import Interval, anything, exactly
from treadle.tuples import NamedTuple

_DEPTH = 40


class Change(NamedTuple):
    """A value is an earlier one plus something in `step`, or else it is in `fresh`."""

    step: Interval | None
    fresh: Interval | None

    def join(self, other: "Change") -> "Change":
        return Change(*(a.join(b) if a and b else a or b for a, b in zip(self, other, strict=True)))

    def plus(self, low: int, high: int) -> "Change":
        return Change(*(part and Interval(part.low + low, part.high + high) for part in self))

    def repeated(self, times: int) -> "Change":
        """Any number of times, up to that."""
        low, high, *_ = self.step or Interval(0, 0)
        return Change(Interval(0, 0), self.fresh).plus(times * min(low, 0), times * max(high, 0))


class Recurrences:
    """`ranges` must hold the intervals of a loop's values by the time that it is asked about."""

    def __init__(
        self, region: Region, lets: Mapping[Operand, Let], ranges: Mapping[Operand, Interval]
    ) -> None:
        self._joined, self._lets, self._ranges = joined_operands(region), lets, ranges
        self._loops: dict[Operand, tuple[Operand, Change]] = {}  # the start, and the whole change
        self._known: dict[Operand, Change] = {}
        self._carried = {value for loop in loops_in(region) for value in loop.carried}

    def bound(self, loop: Loop, value: Value, iterations: int) -> Interval | None:
        """For inner loops first."""
        position = loop.carried.index(value)
        start, end = loop.initial[position], (loop.region.yields or loop.carried)[position]
        self._known = {each: Change(None, self._range(each)) for each in loop.carried}
        self._known[value] = Change(Interval(0, 0), None)
        whole = self._change(end, _DEPTH).repeated(iterations)
        self._loops[value] = start, whole
        assert whole.step is not None
        first = self._range(start)
        reached = Interval(first.low + whole.step.low, first.high + whole.step.high)
        reached = reached.join(whole.fresh or reached)
        fits = value.type.least <= reached.low and reached.high <= value.type.greatest
        return reached if fits else None

    def _range(self, operand: Operand) -> Interval:
        if isinstance(operand, Constant):
            return exactly(operand)
        return Interval(*(self._ranges.get(operand) or anything(operand.type))[:2])

    def _change(self, operand: Operand, depth: int) -> Change:
        if operand not in self._known:
            self._known[operand] = plain = Change(None, self._range(operand))
            if isinstance(operand, Value) and depth:
                traced = self._traced(operand, depth - 1)
                self._known[operand] = traced if traced and traced.step else plain
        return self._known[operand]

    def _traced(self, operand: Value, depth: int) -> Change | None:
        let, options = self._lets.get(operand), self._joined.get(operand, [])
        if operand in self._loops:
            start, whole = self._loops[operand]
            assert whole.step is not None
            entering = self._change(start, depth).plus(*whole.step[:2])
            return entering.join(Change(None, whole.fresh))
        if operand in self._carried:
            return None
        if let is not None and let.operation in ("add", "sub"):
            for moving, other in (let.arguments, let.arguments[::-1])[
                : 1 + (let.operation == "add")
            ]:
                if (change := self._change(moving, depth)).step:
                    low, high, *_ = self._range(other)
                    return change.plus(*((low, high) if let.operation == "add" else (-high, -low)))
        if let is not None and let.operation in ("select", "min", "max"):
            options = [*let.arguments[-2:]]
        changes = [self._change(option, depth) for option in options]
        return functools.reduce(Change.join, changes) if changes else None
