"""How an item, and then a group, combines states. This is in the kernel language."""

from typing import Any, NamedTuple

from treadle.language.groups import SUBGROUP_SIZE, barrier, shared, subgroup_lane, subgroup_shuffle
from treadle.language.items import index, unchecked
from treadle.language.primitives import linear_index
from treadle.language.values import unroll

ROUNDING = "written"  # The operators that users pass in are their arithmetic, not a library's.

LANE_BITS = SUBGROUP_SIZE.bit_length() - 1


class Fold(NamedTuple):
    """`combine` is associative. A state is a number of class `kind`, or a tuple as `kind` is.

    Terms are taken by loops within each other, which have these `steps`. So no chain is long, and
    a float sum has the error of a tree. The last step is a batch, which is combined pairwise. But a
    sum `from_zero` adds its terms in turn, so that a product can fuse with its addition.
    """

    combine: Any
    kind: Any
    steps: Any
    from_zero: Any

    def each(self, make: Any, *states: Any) -> Any:
        """`make(kind, *parts)` for each part of a state."""
        if isinstance(self.kind, tuple):
            return tuple([make(*parts) for parts in zip(self.kind, *states, strict=True)])
        return make(self.kind, *states)

    def blank(self) -> Any:
        """A state of the right types, for a variable that is set before it is used."""
        return self.each(lambda kind: kind(0))

    def load(self, arrays: Any, at: Any) -> Any:
        return self.each(lambda kind, array: kind(_element(array, at)), arrays)

    def store(self, arrays: Any, at: Any, state: Any) -> None:
        self.each(lambda _, array, part: _set(array, at, part), arrays, state)

    def pairwise(self, states: Any) -> Any:
        if len(states) == 1:
            return states[0]
        half = len(states) // 2
        return self.combine(self.pairwise(states[:half]), self.pairwise(states[half:]))

    def extended(self, total: Any, state: Any, is_first: Any) -> Any:
        """The first total is blank, and the user's function must not see that."""
        if self.from_zero:
            return self.combine(total, state)
        return state if is_first else self.combine(total, state)

    def batch(self, total: Any, term: Any, row: Any, stride: Any, count: int, is_first: Any) -> Any:
        states = [term(row + n * stride) for n in unroll(range(count))]
        if not self.from_zero:
            return self.extended(total, self.pairwise(states), is_first)
        for state in states:
            total = self.combine(total, state)
        return total

    def _batches(
        self, term: Any, first: Any, stride: Any, start: Any, stop: Any, steps: Any
    ) -> Any:
        total = self.blank()
        for n in range(start, stop, steps[0]):
            if len(steps) == 1:
                total = self.batch(total, term, first + n * stride, stride, steps[0], n == start)
            else:
                state = self._batches(term, first, stride, n, min(n + steps[0], stop), steps[1:])
                total = self.extended(total, state, n == start)
        return total

    def run(self, term: Any, first: Any, stride: Any, count: Any, odd: Any = None) -> Any:
        """Combine in order the terms of `count` evenly spaced rows.

        So many `odd` lanes have a row more. Leaving that out of `count` keeps the loops uniform.
        """
        whole = max(count, 0) // self.steps[-1] * self.steps[-1]
        total = self._batches(term, first, stride, 0, whole, self.steps)
        if odd is not None or self.steps[-1] > 1:
            for n in range(whole, count if odd is None else count + (odd > 0)):
                if odd is None or n < count or position()[-1] < odd:
                    total = self.extended(total, term(first + n * stride), n == 0)
        return total

    def after(self, start: Any, state: Any) -> Any:
        return state if start is None else self.combine(start, state)

    def along_subgroup(self, state: Any, count: Any) -> Any:
        """Kogge-Stone scan of the states of a subgroup's first `count` lanes."""
        lane = subgroup_lane()
        for level in range(LANE_BITS):
            earlier = subgroup_shuffle(state, lane - (1 << level))
            if 1 << level <= lane < count:
                state = self.combine(earlier, state)
        return state

    def along_group(self, state: Any, count: Any) -> Any:
        """The same for a group of whole subgroups."""
        (own, size), lane = linear_index(), subgroup_lane()
        state = self.along_subgroup(state, count - own + lane)
        posted = self.each(lambda kind: shared(size // SUBGROUP_SIZE, kind))
        if lane == SUBGROUP_SIZE - 1:
            self.store(posted, own // SUBGROUP_SIZE, state)
        barrier()
        if SUBGROUP_SIZE <= own < count:
            earlier = self.load(posted, 0)
            for n in range(1, own // SUBGROUP_SIZE):
                earlier = self.combine(earlier, self.load(posted, n))
            state = self.combine(earlier, state)
        return state

    def _exchanged(self, first: Any, second: Any, distance: int) -> Any:
        """Of two lanes so far apart, the lower combines their `first`, and the upper the others."""
        lane = subgroup_lane()
        is_upper = lane & distance != 0
        other = subgroup_shuffle(first if is_upper else second, lane ^ distance)
        return self.combine(other if is_upper else first, second if is_upper else other)

    def _scattered(self, states: Any) -> Any:
        """Reduce-scatter by recursive halving: in each run of so many lanes, one for each state."""
        if len(states) == 1:
            return states[0]
        half = len(states) // 2
        return self._exchanged(self._scattered(states[:half]), self._scattered(states[half:]), half)

    def run_together(self, term: Any, first: Any, count: Any) -> Any:
        """As `run`, for a whole subgroup: its lanes read neighbouring rows, which stay in order."""
        lane, batch = subgroup_lane(), self.steps[-1]

        def chunk(row: Any) -> Any:
            state = self._scattered(
                [term(row + n * SUBGROUP_SIZE + lane) for n in unroll(range(batch))]
            )
            # The runs of lanes come first, and then the states: the lane's bits, rotated.
            for level in unroll(range(LANE_BITS)):
                state = self._exchanged(state, state, (batch << level) % (SUBGROUP_SIZE - 1))
            return state

        chunks, rest = divmod(max(count, 0), batch * SUBGROUP_SIZE)
        outer = Fold(self.combine, self.kind, tuple([n // batch for n in self.steps]), False)
        total = outer.run(chunk, first, batch * SUBGROUP_SIZE, chunks)
        if rest > 0:
            each, plain = (
                (rest - 1) // SUBGROUP_SIZE + 1,
                Fold(self.combine, self.kind, (1,), False),
            )
            start = first + chunks * batch * SUBGROUP_SIZE + lane * each
            state, lanes = (
                plain.run(term, start, 1, min(each, rest - lane * each)),
                (rest - 1) // each,
            )
            state = subgroup_shuffle(self.along_subgroup(state, lanes + 1), lanes)
            total = plain.extended(total, state, chunks == 0)
        return total

    def across_group(
        self, state: Any, member: Any, levels: Any, stride: Any, has: Any = None
    ) -> Any:
        """Tree reduction in shared memory: member 0 gets the states of all members, in order.

        They are `stride` items apart. If only the first few have states, `has(member)` tells which.
        """
        own, size = linear_index()
        posted = self.each(lambda kind: shared(size, kind))
        for level in range(levels):
            distance = 1 << (level & 15)
            if member & (2 * distance - 1) == distance:
                self.store(posted, own, state)
            barrier()
            if member & (2 * distance - 1) == 0 and (has is None or has(member + distance)):
                state = self.combine(state, self.load(posted, own + distance * stride))
        return state


def position() -> Any:
    """The item's index as a tuple, whatever the rank of the range."""
    at = index()
    return at if isinstance(at, tuple) else (at,)


def digits(number: Any, radices: Any) -> Any:
    """A number's digits in a mixed radix. The first is the most significant, and has no bound."""
    found: Any = ()
    for radix in radices[:0:-1]:  # With the `min`, 32 bits serve if they hold the number.
        number, digit = divmod(number, max(min(radix, number + 1), 1))
        found = (digit, *found)
    return (number, *found)


def _element(array: Any, at: Any) -> Any:
    with unchecked():
        return array[at]


def _set(array: Any, at: Any, number: Any) -> None:
    with unchecked():
        array[at] = number
