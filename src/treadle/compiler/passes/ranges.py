"""Value-range analysis: an interval for each number, at the place where it is computed.

Facts come from the launcher's bounds, branch conditions, passed checks and `For`. Symbolic upper
limits relate an index to a size, as in ABCD (Bodik, Gupta and Sarkar, 2000). Facts hold for the
items that reach a statement, and say nothing of SIMD lanes that are switched off.
"""

import math

from treadle.compiler.ir.nodes import (
    LANE_LIMIT,
    Block,
    Check,
    Constant,
    For,
    If,
    Jump,
    Kernel,
    Label,
    Let,
    Loop,
    Operand,
    Region,
    Statement,
    Store,
    Value,
)
from treadle.compiler.ir.operations import VOTES
from treadle.compiler.ir.traversal import definitions, split_offset
from treadle.compiler.ir.traversal import results as results_of
from treadle.compiler.ir.types import INT64
from treadle.compiler.passes.intervals import Interval, anything, evaluate, exactly
from treadle.compiler.passes.recurrences import Recurrences
from treadle.tuples import NamedTuple

# A counter that starts below 2**62 and rises by this much cannot wrap within 2**54 iterations.
_SAFE_STEP = 256
_TRUTHS = Interval(0, 0), Interval(1, 1)


class Ranges(NamedTuple):
    """The interval of each value at its definition, and of what each operation or test reads."""

    defined: dict[Operand, Interval]
    arguments: dict[Statement, list[Interval]]


def find_ranges(kernel: Kernel) -> Ranges:
    """Needs `simplify`."""
    lets = definitions(kernel.region)
    analysis = _RangeAnalysis(kernel, lets, {})
    if analysis.improvable:  # Knowing a counter's whole range sharpens what follows its loop.
        analysis = _RangeAnalysis(kernel, lets, analysis.ranges.defined)
    return analysis.ranges


class _RangeAnalysis:
    def __init__(
        self, kernel: Kernel, lets: dict[Operand, Let], earlier: dict[Operand, Interval]
    ) -> None:
        self.ranges = Ranges({}, {})
        self.improvable = False
        self.earlier = earlier
        self.lets = lets
        self.facts: dict[Operand, Interval] = {}
        self.trail: list[tuple[Operand, Interval]] = []
        self.kernel = kernel
        # For `root + offset`: those, and what was known of the root then.
        self.sums: dict[Operand, tuple[Operand, int, Interval]] = {}
        self.recurrences: Recurrences | None = None
        self.arrivals: dict[Label, list[list[Interval]]] = {}
        for value, _, bounds, _ in kernel.parameters:
            self.define(value, Interval(*bounds) if bounds else anything(value.type))
        for index, extent in zip(kernel.indices, kernel.extents, strict=True):
            self.define(index, Interval(0, self.get(extent).high - 1, False, ((extent, -1),)))
        group = kernel.group
        self.define(
            kernel.linear_index, Interval(0, (math.prod(group.shape) if group else LANE_LIMIT) - 1)
        )
        for axis, size in enumerate(group.shape if group else ()):
            assert group is not None
            self.define(group.locals[axis], Interval(0, size - 1))
            self.define(
                group.numbers[axis], Interval(0, self.get(kernel.indices[axis]).high // size)
            )
        self.region(kernel.region)

    def define(self, value: Value, interval: Interval) -> None:
        if value.type.is_integer:
            low, high, nan, limits = interval
            interval = Interval(low, high, nan, (*limits, (value, 0)))
        self.facts[value] = self.ranges.defined[value] = interval

    def get(self, operand: Operand) -> Interval:
        if type(operand) is Constant:
            return exactly(operand)
        interval = self.facts.get(operand) or anything(operand.type)
        if operand in self.sums:  # More may have been learnt about the root since the sum was made.
            root, offset, known = self.sums[operand]
            if (latest := self.facts.get(root) or known) is not known:
                return interval.meet(
                    evaluate(self.lets[operand], [latest, Interval(offset, offset)])
                )
        return interval

    def learn(self, operand: Operand, interval: Interval) -> None:
        if isinstance(operand, Constant):
            return
        old = self.get(operand)
        self.trail.append((operand, self.facts.get(operand) or anything(operand.type)))
        new = self.facts[operand] = old.meet(interval)
        root, offset = split_offset(operand, self.lets) if operand.type.is_integer else (operand, 0)
        if (
            offset
            and operand.type.least <= new.low - offset
            and new.high - offset <= operand.type.greatest
        ):
            self.learn(
                root, Interval(new.low - offset, new.high - offset, False, new.shifted(-offset))
            )

    def forget(self, mark: int) -> None:
        while len(self.trail) > mark:
            operand, interval = self.trail.pop()
            self.facts[operand] = interval

    def assume(self, condition: Operand, truth: bool, depth: int = 0) -> None:
        if isinstance(condition, Value):
            known = self.facts.get(condition) or anything(condition.type)
            self.trail.append((condition, known))
            self.facts[condition] = known if known.low == known.high else _TRUTHS[truth]
        let = self.lets.get(condition)
        if let is None or depth > 200:
            return
        operation, first, last = let.operation, let.arguments[0], let.arguments[-1]
        if operation == "not":
            self.assume(first, not truth, depth + 1)
        elif operation in (("and", *VOTES) if truth else ("or",)):
            for argument in let.arguments:
                self.assume(argument, truth, depth + 1)
        elif operation == "select" and self.get(first).low == self.get(first).high:
            self.assume(let.arguments[1] if self.get(first).low else last, truth, depth + 1)
        elif operation in ("lt", "le"):
            strict = (operation == "lt") == truth
            self.order(*((first, last) if truth else (last, first)), strict, truth)
        elif (operation, truth) in (("eq", True), ("ne", False)):
            self.order(first, last, False, True)
            self.order(last, first, False, True)
        elif operation in ("eq", "ne") and first.type.is_integer and isinstance(last, Constant):
            low, high, *_ = self.get(first)
            self.learn(first, Interval(low + (low == last.value), high - (high == last.value)))
        elif operation == "in_bounds" and truth:
            size = self.get(last)
            self.learn(first, Interval(0, size.high))
            self.order(first, last, True, True)
            wrap = self.lets.get(first)
            if (
                wrap is not None
                and wrap.operation == "normalise_index"
                and wrap.arguments[1] == last
            ):
                self.learn(
                    wrap.arguments[0], Interval(-size.high, size.high - 1, False, size.shifted(-1))
                )

    def order(self, lower: Operand, upper: Operand, strict: bool, both_numbers: bool) -> None:
        """Learn `lower <= upper`. Unless `both_numbers`, either may be NaN instead."""
        below, above = self.get(lower), self.get(upper)
        gap = int(strict and not lower.type.is_float)
        if both_numbers or not above.nan:
            self.learn(
                lower, Interval(below.low, above.high - gap, not both_numbers, above.shifted(-gap))
            )
        size = self.lets.get(lower)
        if both_numbers and size is not None and size.operation == "abs" and lower.type.is_float:
            self.learn(size.arguments[0], Interval(-above.high, above.high))
        if both_numbers or not below.nan:
            self.learn(upper, Interval(below.low + gap, above.high, not both_numbers))

    def region(self, region: Region) -> list[Interval] | None:
        for statement in region.body:
            if type(statement) is Let:
                self.let(statement)
            elif type(statement) is not Store:
                self.statement(statement)
        return None if region.yields is None else [*map(self.get, region.yields)]

    def scoped(
        self, region: Region, condition: Operand | None = None, truth: bool = True
    ) -> list[Interval] | None:
        if not (region.body or region.yields):
            return self.region(region)
        mark = len(self.trail)
        if condition is not None:
            self.assume(condition, truth)
        yields = self.region(region)
        self.forget(mark)
        return yields

    def merge(self, results: tuple[Value, ...], *edges: list[Interval] | None) -> None:
        arriving = [edge for edge in edges if edge is not None]
        for position, result in enumerate(results):
            interval = arriving[0][position] if arriving else anything(result.type)
            for edge in arriving[1:]:
                interval = interval.join(edge[position])
            self.define(result, interval)

    def let(self, let: Let) -> None:
        result = let.result
        arguments = self.ranges.arguments[let] = [*map(self.get, let.arguments)]
        self.define(result, evaluate(let, arguments))
        if let.operation == "add" and result.type.is_integer:
            root, offset = split_offset(result, self.lets)
            if offset:
                self.sums[result] = root, offset, self.facts.get(root) or arguments[0]

    def statement(self, s: Statement) -> None:
        if type(s) is Check:
            self.ranges.arguments[s] = [self.get(s.condition)]
            self.assume(s.condition, True)
        elif type(s) is If:
            condition, then, otherwise = s.condition, s.then, s.otherwise
            self.ranges.arguments[s] = [self.get(condition)]
            edges = self.scoped(then, condition, True), self.scoped(otherwise, condition, False)
            self.merge(s.results, *edges)
            if then.yields is None or otherwise.yields is None:
                self.assume(condition, otherwise.yields is None)
        elif type(s) is Block:
            self.arrivals[s.label] = []
            last = self.scoped(s.region)
            self.merge(s.results, last, *self.arrivals.pop(s.label))
        elif type(s) is Jump:
            self.arrivals[s.label].append([*map(self.get, s.values)])
        elif isinstance(s, Loop):
            self.loop(s)
        else:
            for value in results_of(s):
                self.define(value, anything(value.type))

    def loop(self, loop: Loop) -> None:
        initial = [self.get(operand) for operand in loop.initial]
        following = loop.region.yields or loop.carried
        for value, start, end in zip(loop.carried, initial, following, strict=True):
            guess = self.guess(value, start, end)
            self.define(value, guess.meet(self.earlier.get(value) or guess))
        mark, counted = len(self.trail), isinstance(loop, For)
        if isinstance(loop, For):
            self.bound_counter(loop)
        final = self.region(loop.region) or initial
        self.forget(mark)
        for value, start, last in zip(loop.carried, initial, final, strict=True):
            used = self.ranges.defined[value]
            whole = self.ranges.defined[value] = used.meet(start.join(last))._replace(limits=())
            self.improvable |= whole[:2] != used[:2] and value.type.is_integer and not counted
        if not self.earlier:
            self.bound_recurrences(loop)

    def bound_recurrences(self, loop: Loop) -> None:
        iterations, counter = INT64.greatest, None
        if isinstance(loop, For):
            counter, step = loop.counter, self.get(loop.step)
            low, high, *_ = self.get(loop.start).join(self.get(loop.stop))
            iterations = high - low + 1 if step.low > 0 or step.high < 0 else iterations
        for value, end in zip(loop.carried, loop.region.yields or (), strict=False):
            root, stride = split_offset(end, self.lets) if value.type == INT64 else (None, 0)
            if root is value and stride:  # A count, as in `while ... and steps < 1000`
                low, high, *_ = self.ranges.defined[value]
                iterations = min(iterations, max(high - low, 0) // abs(stride) + 1)
        for value in loop.carried:
            if value.type == INT64 and value is not counter:
                defined = self.ranges.defined
                if self.recurrences is None:
                    self.recurrences = Recurrences(self.kernel.region, self.lets, defined)
                bound = self.recurrences.bound(loop, value, iterations)
                if bound and bound.high - bound.low < min(
                    2**33, defined[value].high - defined[value].low
                ):
                    defined[value], self.improvable = defined[value].meet(bound), True

    def bound_counter(self, loop: For) -> None:
        self.ranges.arguments[loop] = [self.get(loop.stop)]
        step = self.get(loop.step)
        if step.low > 0:
            self.order(loop.start, loop.counter, False, True)
            self.order(loop.counter, loop.stop, True, True)
        elif step.high <= 0:
            self.order(loop.counter, loop.start, False, True)
            self.order(loop.stop, loop.counter, True, True)

    def guess(self, value: Value, start: Interval, end: Operand) -> Interval:
        """Bounds for a carried value that hold without looking at the rest of the loop."""
        unknown = anything(value.type)
        root, step = split_offset(end, self.lets) if value.type.name == "int64" else (None, 0)
        if root is value and 0 <= step <= _SAFE_STEP and start.high < 2**62:
            return unknown._replace(low=start.low)
        if root is value and -_SAFE_STEP <= step <= 0 and start.low > -(2**62):
            return unknown._replace(high=start.high, limits=start.limits)
        return unknown
