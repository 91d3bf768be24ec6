"""Strip mining with loop peeling: runs a counted loop several iterations at a time, unrolled."""

import functools
from collections.abc import Sequence

from treadle.compiler.ir.loops import Rotated, counted_loop
from treadle.compiler.ir.nodes import Constant, For, Operand, Region, Statement, Value, integer
from treadle.compiler.ir.traversal import add_let, defined_in, duplicate, free_values, substituted
from treadle.compiler.ir.types import POINTER


class StripMiner:
    """Builds consecutive loops that together do the work of one, whose step is 1 or -1."""

    def __init__(self, loop: For, parts: Rotated) -> None:
        self.body: list[Statement] = []
        self.let = functools.partial(add_let, self.body, loop.at)
        self._loop, self._parts = loop, parts
        own, yields = defined_in(loop), parts.iteration.yields or ()
        pairs = zip(loop.carried, loop.initial, yields, strict=True)
        kept = [each for each in pairs if each[0] is not loop.counter]
        self._variables = [variable for variable, _, _ in kept]
        # What the way out needs of the last iteration is carried too. One is sure to run.
        self._last = [value for value in free_values(parts.exit) if value in own]
        self.is_possible = all(value.type != POINTER for value in self._last)
        self._state: Sequence[Operand] = (
            *(initial for _, initial, _ in kept),
            *(Constant(value.type, 0) for value in self._last),
        )
        self._iteration = parts.iteration._replace(yields=(*(new for *_, new in kept), *self._last))

    def run(self, start: Operand, stop: Operand, length: int = 1, shift: int = 0) -> Value:
        """Append a loop over a whole number of strips, and return its counter.

        That is `shift` above the old counter in the first iteration of each strip.
        """
        step, at, counters = self._parts.step, self._loop.at, []

        def strip(counter: Value, given: Sequence[Operand]) -> Region:
            copies: list[Statement] = []
            counters.append(counter)
            for number in range(length):
                renaming = dict[Operand, Operand](zip(self._variables, given, strict=False))
                distance = integer(number * step - shift)
                renaming[self._loop.counter] = add_let(copies, at, "add", counter, distance)
                copy = duplicate(self._iteration, renaming)
                copies += copy.body
                given = copy.yields or ()
            return Region(copies, tuple(given))

        start, stop = (self.let("add", end, integer(shift)) for end in (start, stop))
        self.body.append(
            block := counted_loop((start, stop, length * step), self._state, strip, at)
        )
        self._state = block.results
        return counters[0]

    def finish(self) -> list[Statement]:
        final = dict[Operand, Operand](
            zip(self._last, self._state[len(self._variables) :], strict=True)
        )
        return [*self.body, *substituted(self._parts.exit, final).body]
