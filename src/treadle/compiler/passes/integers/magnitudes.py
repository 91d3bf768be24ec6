"""Bounds each int64 of a kernel, to choose between one word and two, and to spare most checks.

An integer has one signed word unless it comes from something that needs more: a large constant,
a uint64, or a product or shift that is sure to fit an unsigned word, as hashes are.
"""

import functools
import math
from collections import Counter
from collections.abc import Mapping, Sequence

from treadle.compiler.ir.nodes import (
    Constant,
    For,
    If,
    Kernel,
    Let,
    Loop,
    Operand,
    Region,
)
from treadle.compiler.ir.traversal import definitions, joined_operands, regions, results
from treadle.compiler.ir.types import INT64, UINT64
from treadle.compiler.passes.integers.demand import EXACT, mask_of
from treadle.tuples import NamedTuple


class Bounds(NamedTuple):
    """They hold wherever the value has been worked out in full, which is always if `certain`."""

    low: int
    high: int
    certain: bool = True

    def inside(self, other: "Bounds") -> bool:
        return other.low <= self.low and self.high <= other.high

    def join(self, other: "Bounds") -> "Bounds":
        low, high = min(self.low, other.low), max(self.high, other.high)
        return Bounds(low, high, self.certain and other.certain)

    def clipped(self, room: "Bounds") -> "Bounds":
        low, high = (min(max(end, room.low), room.high) for end in self[:2])
        return Bounds(low, high, self.certain and self.inside(room))


SIGNED = Bounds(INT64.least, INT64.greatest)
UNSIGNED = Bounds(0, UINT64.greatest)
DOUBLE = Bounds(-(2**127), 2**127 - 1)

# No item runs a statement this often, which would take it weeks.
_MOST_STEPS = 2**50
# A loop's variable may grow this often before its bounds jump to the next of these ends.
_PATIENCE = 3
_LOWS, _HIGHS = (0, SIGNED.low, DOUBLE.low), (SIGNED.high, UNSIGNED.high, DOUBLE.high)


class _Counter(NamedTuple):
    """A loop's variable, as what it starts from and the additions that it goes through."""

    starts: list[Operand]
    steps: list[tuple[Let, list[Loop]]]  # each with the loops that carry the variable around it


class Magnitudes:
    """`overflows` are the operations whose result may not fit the words that it is given."""

    def __init__(self, kernel: Kernel, demands: Mapping[Operand, int]) -> None:
        self._demands = demands
        self._lets, self._joins = definitions(kernel.region), joined_operands(kernel.region)
        wrapped = (let for let in self._lets.values() if let.operation == "normalise_index")
        self._indices = {let.arguments[0] for let in wrapped}
        self._known: dict[Operand, Bounds] = {
            p.value: Bounds(*p.bounds) for p in kernel.parameters if p.bounds
        }
        for index, extent in zip(kernel.indices, kernel.extents, strict=True):
            self._known[index] = Bounds(0, self[extent].high)
        for axis, index in enumerate(kernel.indices if kernel.group else ()):
            assert kernel.group is not None
            self._known[kernel.group.numbers[axis]] = self[index]
            self._known[kernel.group.locals[axis]] = Bounds(0, kernel.group.shape[axis])
        self._known[kernel.linear_index] = Bounds(0, 1024)
        self.overflows: set[Operand] = set()
        self._loops: dict[Operand, tuple[Loop, ...]] = {}  # around each value, in order
        self._ceilings: dict[Let, Mapping[Operand, Operand]] = {}  # what is known not to be less
        self._survey(kernel.region, (), {})
        values = [v for v in self._loops if v in self._lets or v in self._joins]
        self._counters = {
            value: self._counter(value)
            for value, loops in self._loops.items()
            if loops and value in loops[-1].carried
        }
        self._growths: Counter[Operand] = Counter()
        self._unseen: set[Operand] = set(values)
        while any([self._update(value) for value in values]):  # noqa: C419
            pass

    def __getitem__(self, operand: Operand) -> Bounds:
        if isinstance(operand, Constant):
            return Bounds(int(operand.value), int(operand.value)).clipped(DOUBLE)
        return self._known.get(operand) or Bounds(operand.type.least, operand.type.greatest)

    def is_wide(self, operand: Operand) -> bool:
        """Whether it needs a second word."""
        return operand.type == INT64 and not self[operand].inside(SIGNED)

    def _survey(
        self, region: Region, loops: tuple[Loop, ...], ceilings: Mapping[Operand, Operand]
    ) -> None:
        for statement in region.body:
            if isinstance(statement, Let) and ceilings:
                self._ceilings[statement] = ceilings
            inside = (*loops, statement) if isinstance(statement, Loop) else loops
            carried = statement.carried if isinstance(statement, Loop) else ()
            self._loops |= {value: inside for value in carried if value.type == INT64}
            for inner in regions(statement):
                self._survey(inner, inside, ceilings)
            if loops and isinstance(statement, If):
                ceilings = {**ceilings, **self._passed(statement, loops[-1])}
            self._loops |= {value: loops for value in results(statement) if value.type == INT64}

    def _passed(self, branch: If, loop: Loop) -> dict[Operand, Operand]:
        """What the test of `while size < n` says of a variable, so that `2 * size` is one word."""
        test, holds = self._lets.get(branch.condition), branch.otherwise.yields is None
        if test and test.operation == "not":
            test, holds = self._lets.get(test.arguments[0]), branch.then.yields is None
        if test and holds and test.operation in ("lt", "le") and test.arguments[0] in loop.carried:
            return {test.arguments[0]: test.arguments[1]} if test.arguments[0].type == INT64 else {}
        return {}

    def _as_used(self, operand: Operand, let: Let) -> Bounds:
        known, ceiling = self[operand], self._ceilings.get(let, {}).get(operand)
        if ceiling is None or not (known.certain and self[ceiling].certain):
            return known
        return known._replace(high=max(min(known.high, self[ceiling].high), known.low))

    def _update(self, value: Operand) -> bool:
        """Returns whether a loop's variable has grown."""
        self._unseen.discard(value)
        if value in self._lets:
            new = self._of_let(self._lets[value])
        elif value in self._counters:
            new = self._of_counter(self._counters[value])
        else:
            new = self._of_any(self._joins[value])
        if self._demands.get(value) == EXACT:
            new = new._replace(certain=True)
        old = self._known.get(value)
        if value in self._counters and old is not None and (new := new.join(old)) != old:
            self._growths[value] += 1
            if self._growths[value] > _PATIENCE:  # Widening, so that the search ends.
                low = new.low if new.low == old.low else next(n for n in _LOWS if n <= new.low)
                high = (
                    new.high if new.high == old.high else next(n for n in _HIGHS if n >= new.high)
                )
                new = Bounds(low, high, new.certain)
        self._known[value] = new
        return value in self._counters and new != old

    def _of_any(self, values: Sequence[Operand]) -> Bounds:
        found = [self[value] for value in values if value not in self._unseen]
        return functools.reduce(Bounds.join, found) if found else SIGNED

    def _counter(self, variable: Operand) -> _Counter:
        seen, pending = {variable}, [variable]
        starts, steps = [], []
        while pending:
            value = pending.pop()
            earlier, let = self._joins.get(value), self._lets.get(value)
            if let is not None and let.operation in ("add", "sub") and self._loops[value]:
                earlier = [let.arguments[0]]
                steps.append(let)
            if earlier is None:
                starts.append(value)
            new = [each for each in earlier or () if each not in seen]
            seen.update(new)
            pending += new
        carrying = ([s for s in self._loops[let.result] if seen & {*s.carried}] for let in steps)
        return _Counter(starts, [*zip(steps, carrying, strict=True)])

    def _of_counter(self, counter: _Counter) -> Bounds:
        """What it starts from, and as far from there as all its steps can take it."""
        start = every = self._of_any(counter.starts)
        falls, rises = [0], [0]
        wraps = False
        for let, loops in counter.steps:
            if let.arguments[1] not in self._unseen:
                step = self[let.arguments[1]]
                every, wraps = every.join(step), wraps or let.rounding != "unbounded"
                down, up = (-step.low, step.high)[:: 1 if let.operation == "add" else -1]
                times = min(math.prod(map(self._iterations, loops)), _MOST_STEPS)
                falls.append(max(down, 0) * times)
                rises.append(max(up, 0) * times)
        room = SIGNED if every.inside(SIGNED) else DOUBLE
        reach = Bounds(start.low - sum(falls), start.high + sum(rises), every.certain)
        if wraps and not reach.inside(SIGNED):
            reach = reach.join(SIGNED)
        return reach.clipped(room)

    def _iterations(self, loop: Loop) -> int:
        if isinstance(loop, For) and isinstance(loop.step, Constant) and loop.step.value > 0:
            return max(self[loop.stop].high - self[loop.start].low, 1)
        return _MOST_STEPS

    def _of_let(self, let: Let) -> Bounds:
        operation, source = let.operation, let.arguments[0].type
        unbounded = let.rounding == "unbounded"
        if operation == "estimated" or source.is_float:
            if operation == "estimated" or unbounded:
                self.overflows.add(let.result)
            return SIGNED._replace(certain=let.result not in self.overflows)
        given = [self._as_used(argument, let) for argument in let.arguments]
        if operation in ("select", "lookup"):
            return functools.reduce(Bounds.join, given[1:])
        if (
            not unbounded
            and operation not in ("min", "max")
            and (operation, source) != ("convert", INT64)
        ):
            given = [each.clipped(SIGNED) if source == INT64 else each for each in given]
            found = _evaluate(let, given[0], given[-1]) if all(g.certain for g in given) else None
            return found if found and found.inside(SIGNED) else SIGNED
        found = _evaluate(let, given[0], given[-1])
        assert found is not None, operation
        wide = any(not each.inside(SIGNED) for each in given)
        room = DOUBLE if wide else SIGNED
        # An index is never near the end of a word, so a heap's `2 * i + 1` needs no second one.
        pairs = zip(let.arguments, given, strict=True)
        is_index = any(own in self._indices and known.high >= 2**62 for own, known in pairs)
        if not wide and found.low >= 0 and not is_index:
            shift = operation == "shl" and given[0].high < 2**32
            room = (
                UNSIGNED
                if shift or (operation in ("mul", "shl") and found.inside(UNSIGNED))
                else room
            )
        if not found.inside(room):
            self.overflows.add(let.result)
        return found.clipped(room)


def _evaluate(let: Let, a: Bounds, b: Bounds) -> Bounds | None:
    """Interval arithmetic that never wraps."""
    certain, most = a.certain and b.certain, max(-a.low, a.high)
    if (mask := mask_of(let)) is not None:
        return Bounds(0, mask)
    counts = [min(max(end, 0), 128) for end in b[:2]]
    ends: list[int]
    match let.operation:
        case "convert":
            return a
        case "add":
            ends = [a.low + b.low, a.high + b.high]
        case "sub":
            ends = [a.low - b.high, a.high - b.low]
        case "mul":
            ends = [x * y for x in a[:2] for y in b[:2]]
        case "neg":
            ends = [-a.low, -a.high]
        case "abs":
            ends = [0, most]
        case "min" | "max":
            ends = [*map(min if let.operation == "min" else max, a[:2], b[:2])]
        case "shl":
            ends = [x << count for x in a[:2] for count in counts]
        case "shr" if let.rounding == "unbounded":
            ends = [x >> count for x in a[:2] for count in counts]
        case "floordiv" if b.low > 0:
            ends = [x // y for x in a[:2] for y in b[:2]]
        case "floordiv":
            ends = [min(a.low, 0), max(a.high, 0)] if b.low == 0 else [-a.high, -a.low, *a[:2], 0]
        case "mod":
            ends = [min(b.low + 1, 0), max(b.high - 1, 0)]
        case "and" if any(each.certain and each.low >= 0 for each in (a, b)):
            masks = [each.high for each in (a, b) if each.certain and each.low >= 0]
            return Bounds(0, min(masks), certain or min(masks) <= UNSIGNED.high)
        case "and" | "or" | "xor":
            top = 1 << max(end if end >= 0 else ~end for end in (*a[:2], *b[:2])).bit_length()
            ends = [-top * (a.low < 0 or b.low < 0), top - 1]
        case _:
            return None
    return Bounds(min(ends), max(ends), certain)
