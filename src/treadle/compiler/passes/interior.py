"""Finds the interior of a piece of code: the conditions under which it meets no boundary.

There, no index wraps or is out of bounds, clamps and `%` change nothing, and tests for an edge all
go one way. Integers are polynomials in the loop counters and in values that are known beforehand.
Putting the counters' bounds in their place gives conditions that can be tested once, ahead.

Typical numbers only choose which way a test is expected to go. A wrong guess costs speed alone.
"""

import math
from collections.abc import Callable, Mapping

from treadle.compiler.ir.loops import take_apart
from treadle.compiler.ir.nodes import (
    Check,
    Constant,
    For,
    If,
    Let,
    Loop,
    Operand,
    Region,
    Statement,
    Value,
)
from treadle.compiler.ir.operations import ACROSS_LANES
from treadle.compiler.ir.traversal import defined_in, regions, split_offset, walk
from treadle.compiler.ir.types import BOOL, INT64
from treadle.compiler.passes.addresses import combined
from treadle.compiler.passes.intervals import Interval, anything, evaluate, exactly
from treadle.compiler.passes.polynomials import ZERO, Polynomial
from treadle.compiler.passes.ranges import Ranges
from treadle.compiler.passes.uniformity import Uniformity
from treadle.tuples import NamedTuple

# A value of unknown size is required to be within this, so that no polynomial overflows.
_LIMIT = 1 << 30
# A value with so few possibilities, such as an offset from a table, is treated like a counter.
_SMALL, _BYTE = 16, 255
_DEPTH, _TERMS = 8, 8
# What it saves, in simple operations, to settle a check, a branch, or an index that would gather.
_CHECK, _BRANCH, _GATHER = 2, 6, 24
ITERATIONS = 8  # that a loop is taken to run


class Facts(NamedTuple):
    """What is known of the kernel around the code."""

    lets: Mapping[Operand, Let]
    ranges: Ranges
    uniformity: Uniformity
    typical: dict[Operand, Interval | None]  # for the inputs and the counters, at first
    is_serial: bool = False  # whether one item at a time runs on a CPU

    def typical_of(self, operand: Operand, depth: int = _DEPTH) -> Interval | None:
        if isinstance(operand, Constant):
            return exactly(operand)
        if operand not in self.typical:
            let = self.lets.get(operand) if depth else None
            given = [self.typical_of(a, depth - 1) for a in let.arguments] if let else [None]
            known = [interval for interval in given if interval is not None]
            found = evaluate(let, known) if let and None not in given else None
            self.typical[operand] = None if found and found.high - found.low == math.inf else found
        return self.typical[operand]


class Interior:
    """`conditions` are polynomials that must not be negative. If none is, then each operation in
    `settled` gives that value, or the sum of those, and the loops in `lengths` have that length.
    """

    def __init__(self, region: Region, facts: Facts) -> None:
        self.facts = facts
        self.conditions: dict[Polynomial, int] = {}  # the least constant for each variable part
        self.settled: dict[Let, tuple[Operand, ...]] = {}
        self.lengths: dict[For, Polynomial] = {}
        self.gain = 0
        # Values that do not exist ahead of the code, and could not be computed there.
        self._late = set[Operand]().union(*map(defined_in, region.body))
        self._checked = {s.condition for s in walk(region) if isinstance(s, Check)}
        self._forms: dict[Operand, Polynomial | None] = {}
        self._counters: dict[Value, tuple[Polynomial, Polynomial]] = {}  # the least and greatest
        self._bytes: set[Value] = set()  # which need not take all their values
        self._truths: dict[Operand, bool] = {}
        self._guards: set[Operand] = set()  # tests that may be what keeps an index in bounds
        self._pending: list[Polynomial] = []
        self._weights: dict[Operand, int] = {}  # how often each settled operation runs
        self._visit(region, False, 1)

    def _visit(self, region: Region, guarded: bool, weight: int) -> None:
        for statement in region.body:
            if type(statement) is Let:
                self._let(statement, guarded, weight)
            elif isinstance(statement, If):
                guarded = self._branch(statement, guarded, weight)
            elif isinstance(statement, Check):  # Its test may have been hoisted out of the loop.
                self.gain += _CHECK * (weight - self._weights.get(statement.condition, weight))
            else:
                self._enter(statement, weight)
                for inner in regions(statement):
                    self._visit(inner, guarded, weight * ITERATIONS ** isinstance(statement, Loop))

    def _branch(self, branch: If, guarded: bool, weight: int) -> bool:
        """Returns whether what follows it is guarded."""
        truth = self._truths.get(branch.condition)
        if truth is not None:
            arm = branch.then if truth else branch.otherwise
            self._visit(arm, guarded, weight)
            for result, given in zip(branch.results, arm.yields or (), strict=False):
                self._forms[result] = self._form(given)
                if (known := self._truth(given)) is not None:
                    self._truths[result] = known
            return guarded
        guards = branch.condition in self._guards
        self._guards.update(branch.results if guards else ())
        for arm in regions(branch):
            self._visit(arm, guarded or guards, weight)
        return guarded or (guards and any(arm.yields is None for arm in regions(branch)))

    def _enter(self, loop: Statement, weight: int) -> None:
        if isinstance(loop, Loop):
            self._bound_monotonic(loop)
        if not (isinstance(loop, For) and isinstance(loop.step, Constant)):
            return
        start, stop, step = self._form(loop.start), self._form(loop.stop), int(loop.step.value)
        if start is None or stop is None or not step:
            return
        self._counters[loop.counter] = (start, stop - 1) if step > 0 else (stop + 1, start)
        self._forms[loop.counter] = Polynomial.of(loop.counter)
        self._bound_searches(loop, start)
        length, parts = stop - start, take_apart(loop)
        if parts is None:
            return
        # Its own test is no boundary.
        self._checked.discard(done := loop.region.body[-1].condition)  # type: ignore[union-attr]
        self._forms[done] = None
        if start.constant is None and length.variables.isdisjoint(self._counters):
            if length.constant is not None or (self._varies(start) and not self._varies(length)):
                if self._attempt(lambda: self._is_exact(start) and self._is_exact(stop)):
                    self.lengths[loop] = length
                    self.gain += _BRANCH * ITERATIONS * weight
                    return
        self._attempt(lambda: self._is_usual(stop) and self._is_exact(stop))  # It can be narrowed.

    def _bound_monotonic(self, loop: Loop) -> None:
        """A variable that only falls, as in an insertion sort, is at most its start."""
        for value, first, last in zip(
            loop.carried, loop.initial, loop.region.yields or (), strict=False
        ):
            if value.type == INT64 and (start := self._form(first)) is not None:
                (root, step), low = (
                    split_offset(last, self.facts.lets),
                    self.facts.ranges.defined[value].low,
                )
                if root is value and step < 0 and low > -_LIMIT:
                    self._counters[value] = Polynomial.of(low), start
                    self._forms[value] = Polynomial.of(value)

    def _bound_searches(self, loop: For, start: Polynomial) -> None:
        """The index of the best element so far lies between its start and the counter's end."""
        for value, first, last in zip(
            loop.carried, loop.initial, loop.region.yields or (), strict=False
        ):
            choice, low = self.facts.lets.get(last), self._form(first)
            if (
                choice
                and choice.operation == "select"
                and {*choice.arguments[1:]} == {value, loop.counter}
            ):
                lead = None if low is None else (start - low).constant
                if (
                    low is not None
                    and lead is not None
                    and lead >= 0
                    and self._counters[loop.counter][0] == start
                ):
                    self._counters[value] = low, self._counters[loop.counter][1]
                    self._forms[value] = Polynomial.of(value)

    def _let(self, let: Let, guarded: bool, weight: int) -> None:
        result, operation, arguments = let.result, let.operation, let.arguments
        if self._late.isdisjoint(arguments) and operation not in ACROSS_LANES:
            self._late.discard(result)
        if result in self._forms:
            return
        outcome: tuple[Operand, ...] | None = None
        if operation == "select" and (truth := self._truth(arguments[0])) is not None:
            outcome = (arguments[1 if truth else 2],)
        elif arguments[-1].type == BOOL:
            self._logic(let)
        elif arguments[-1].type == INT64 and operation in _RULES:
            forms = [form for form in map(self._form, arguments) if form is not None]
            if len(forms) == len(arguments):
                self._pending = []
                outcome = self._boundary(let, forms, guarded)
                if outcome is not None and self._commit(forms):
                    saved = _BRANCH if result.type == BOOL else _GATHER
                    varies = any(map(self._varies, forms)) and result not in self._checked
                    self.gain += (saved if varies else _CHECK) * weight
                else:
                    outcome = None
                    self._guards.add(result)
        if result not in self._late:
            self._guards.add(result)
        if outcome is not None:
            self.settled[let], self._weights[result] = outcome, weight
            forms = [form for form in map(self._form, outcome) if form is not None]
            self._forms[result] = sum(forms, ZERO) if len(forms) == len(outcome) else None
            if (truth := self._truth(outcome[0])) is not None:
                self._truths[result] = truth
        elif result.type == INT64 and operation in ("add", "sub", "mul", "neg"):
            self._form(result)  # Now, so that no recursion grows deep.

    def _truth(self, operand: Operand) -> bool | None:
        if isinstance(operand, Constant):
            return bool(operand.value) if operand.type == BOOL else None
        return self._truths.get(operand)

    def _logic(self, let: Let) -> None:
        truths = [*map(self._truth, let.arguments)]
        decisive = let.operation == "or"
        if let.operation == "not" and truths[0] is not None:
            self._truths[let.result] = not truths[0]
        elif let.operation in ("and", "or") and (decisive in truths or None not in truths):
            self._truths[let.result] = decisive if decisive in truths else not decisive
        elif any(a in self._guards and a not in self._truths for a in let.arguments):
            self._guards.add(let.result)

    def _boundary(
        self, let: Let, forms: list[Polynomial], guarded: bool
    ) -> tuple[Operand, ...] | None:
        """What the operation comes to in the interior, if the pending conditions hold."""
        operation, first, last, a, b = (
            let.operation,
            let.arguments[0],
            let.arguments[-1],
            forms[0],
            forms[-1],
        )
        expected = (
            let.result in self._checked and not guarded and self._bytes.isdisjoint(a.variables)
        )
        if operation.endswith("_fits"):
            whole = combined(operation.removesuffix("_fits"), forms)
            return (
                (Constant(BOOL, True),) if self._is_usual(whole) and self._is_exact(whole) else None
            )
        if operation in ("in_bounds", "within"):
            low, high = (ZERO, b - 1) if operation == "in_bounds" else (forms[1], b)
            is_above = operation == "in_bounds" and self.facts.ranges.arguments[let][0].low >= 0
            fits = all(self._require(gap, expected) for gap in (a - low, high - a)[is_above:])
            return (Constant(BOOL, True),) if fits else None
        if not any(self._varies(f) or not f.variables.isdisjoint(self._counters) for f in forms):
            if operation != "min" or not self._bounds_items(let):
                return None  # It costs a row of items almost nothing.
        if operation == "abs":
            return (first,) if self._require(a) else None
        if operation == "normalise_index":
            unknown = not guarded and self._typical(self._extreme(a, -1)) is None
            if self._require(a, unknown):
                return (first,)
            return (first, last) if self._require(a * -1 - 1) else None
        if operation in ("mod", "urem"):
            inside = b.constant is None and self._require(a) and self._require(b - 1 - a)
            return (first,) if inside else None
        ahead = int(operation in ("lt", "eq", "ne"))
        if self._require(b - a - ahead):
            below = True
        elif self._require(a - b - int(operation in ("le", "eq", "ne"))):
            below = False
        else:
            return None
        if operation in ("min", "max"):
            return (first if below == (operation == "min") else last,)
        return (Constant(BOOL, {"eq": False, "ne": True}.get(operation, below)),)

    def _bounds_items(self, let: Let) -> bool:
        """Whether the compiler made it, to count the rows that are left."""
        return not let.at.file

    def _form(self, operand: Operand, depth: int = _DEPTH) -> Polynomial | None:
        """A polynomial that equals an int64 modulo 2**64."""
        if operand.type != INT64:
            return None
        if isinstance(operand, Constant):
            return Polynomial.of(int(operand.value))
        if operand not in self._forms:
            self._forms[operand] = self._expansion(operand, depth) or self._variable(operand)
        return self._forms[operand]

    def _expansion(self, value: Value, depth: int) -> Polynomial | None:
        let = self.facts.lets.get(value)
        if not (let and depth and let.operation in ("add", "sub", "mul", "neg")):
            return None
        forms = [f for a in let.arguments if (f := self._form(a, depth - 1)) is not None]
        if len(forms) < len(let.arguments):
            return None
        form = combined(let.operation, forms)
        highest = 2 if value in self._late else 1
        simple = len(form.terms) <= _TERMS and all(len(term) <= highest for term in form.terms)
        return form if simple else None

    def _variable(self, value: Value) -> Polynomial | None:
        if value in self._late:
            low, high, *_ = self.facts.ranges.defined.get(value) or anything(INT64)
            if low < -_SMALL or high > _BYTE:
                return None
            self._counters[value] = Polynomial.of(low), Polynomial.of(high)
            self._bytes.update([value] * (high > _SMALL))
        return Polynomial.of(value)

    def _varies(self, form: Polynomial) -> bool:
        """Whether it differs between the lanes of a vector."""
        return any(
            any(map(self._varies, self._counters[value]))
            if value in self._counters
            else self.facts.uniformity.lane_stride(value) != 0
            for value in form.variables
        )

    def _extreme(self, form: Polynomial, direction: int) -> Polynomial | None:
        """A bound on it that names no counter: from above if `direction` is 1, else from below."""
        for counter in reversed(self._counters):
            if counter in form.variables:
                slope, rest = form.divided_by(counter)
                if not slope.variables.isdisjoint(self._counters):
                    return None
                typical = self._typical(slope)
                sign = -1 if typical is not None and typical.high < 0 else 1
                self._pending.append(slope * sign)
                form = rest + slope * self._counters[counter][sign == direction]
        return form

    def _typical(self, form: Polynomial | None) -> Interval | None:
        return None if form is None else _interval(form, self.facts.typical_of)

    def _is_usual(self, form: Polynomial) -> bool:
        return self._typical(self._extreme(form, 1) or form) is not None

    def _require(self, form: Polynomial, expected: bool = False) -> bool:
        """Ask that it be never negative, if that is `expected` or is typically so."""
        mark, least = len(self._pending), self._extreme(form, -1)
        typical = self._typical(least)
        likely = (typical is not None and typical.low >= 0) or (
            expected and least is not None and least.constant is None
        )
        if least is not None and likely:
            self._pending.append(least)
        else:
            del self._pending[mark:]
        return likely

    def _magnitude(self, value: Value) -> Interval | None:
        """Symmetric bounds on a variable, for which it may add conditions."""
        if value in self._counters:
            ends = [_interval(end, self._magnitude) for end in self._counters[value]]
            most = max(max(-end.low, end.high) if end else math.inf for end in ends)
            return Interval(-most, most) if most < INT64.greatest else None
        known = self.facts.ranges.defined.get(value) or anything(INT64)
        if (most := max(-known.low, known.high)) <= 2 * _LIMIT:
            return Interval(-most, most)
        typical = self.facts.typical_of(value)
        if typical is not None and max(-typical.low, typical.high) > _LIMIT:
            return None
        self._pending += (Polynomial.of(value) * sign + _LIMIT for sign in (1, -1))
        return Interval(-_LIMIT, _LIMIT)

    def _is_exact(self, form: Polynomial) -> bool:
        """Whether it is sure to fit int64, and so to be the value that is computed."""
        bounds = _interval(form, self._magnitude)
        return bounds is not None and max(-bounds.low, bounds.high) < INT64.greatest

    def _attempt(self, holds: Callable[[], bool]) -> bool:
        self._pending = []
        return holds() and self._commit([])

    def _commit(self, forms: list[Polynomial]) -> bool:
        """Adopt the pending conditions, unless they or these operands might overflow."""
        if not all(map(self._is_exact, (*forms, *self._pending))):
            return False
        for condition in self._pending:
            constant = condition.terms.get((), 0)
            part = condition - constant
            self.conditions[part] = min(constant, self.conditions.get(part, constant))
        return True


_RULES = frozenset(
    {"lt", "le", "eq", "ne", "min", "max", "mod", "urem", "normalise_index", "in_bounds", "within"}
    | {"abs", "add_fits", "sub_fits", "mul_fits"}
)


def _interval(form: Polynomial, bounds: Callable[[Value], Interval | None]) -> Interval | None:
    low = high = 0
    for monomial, coefficient in form.terms.items():
        corners = [coefficient]
        for factor in map(bounds, monomial):
            if factor is None or not math.isfinite(factor.high - factor.low):
                return None
            corners = [corner * end for corner in corners for end in factor[:2]]
        low, high = low + min(corners), high + max(corners)
    return Interval(low, high)
