"""Proves that two accesses meet only within one item: a dependence test on affine subscripts.

Each subscript is a polynomial. Equal subscripts make their variables equal one after another, from
the largest coefficient down, as with the digits of a mixed-radix number. A proof may rest on
*assumptions* about the launch, such as that a row is at least as long as the range's last axis.
"""

import math
from collections.abc import Callable, Iterator
from typing import NamedTuple, TypeAlias

from treadle.compiler.ir.nodes import Assume, Constant, Loop, Operand, Value, integer
from treadle.compiler.ir.types import INT64
from treadle.compiler.passes.races.accesses import Access, Fact, Flow
from treadle.compiler.passes.races.polynomials import ZERO, Monomial, Polynomial

# Each is a polynomial that must not be negative.
Assumptions: TypeAlias = frozenset[Polynomial]
_Span: TypeAlias = tuple[Polynomial, Polynomial | None]

_BYTES = -1  # in place of an axis, for the part of an address that has constant strides
_MOST_TERMS, _MOST_DEPTH = 24, 40
_NOTHING: Assumptions = frozenset()


class Form(NamedTuple):
    """All that a proof uses of an access."""

    subscripts: frozenset[tuple[int, Polynomial]]  # by axis
    fixed: frozenset[Polynomial]  # what a guard has found to be zero
    size: int
    assumptions: Assumptions


class Proof(NamedTuple):
    """Where two accesses meet, these things are so."""

    never: bool
    same_item: bool
    same_group: bool
    assumptions: Assumptions


class _Equation(NamedTuple):
    """The two sides, each in one item's values, differ by less than `width`."""

    left: Polynomial
    right: Polynomial
    width: int = 1


class Prover:
    """`holds` says whether a polynomial of the launch's numbers is not negative in this launch."""

    def __init__(self, flow: Flow, holds: Callable[[Polynomial], bool]) -> None:
        self._flow, self._holds, kernel = flow, holds, flow.kernel
        self._axes: dict[Operand, int] = {
            p.value: p.slot.axis for p in kernel.parameters if p.slot.part == "stride"
        }
        self._sizes = {p.value for p in kernel.parameters if p.bounds}
        self._spans: dict[Value, _Span] = {}
        self._given: dict[Operand, Polynomial] = {}
        self._own: list[Value] = list(kernel.indices)
        for index, extent in zip(kernel.indices, kernel.extents, strict=True):
            self._spans[index] = (ZERO, Polynomial.of(extent) - 1)
        if group := kernel.group:
            self._own, seat = [], ZERO
            for index, number, local, size in zip(
                kernel.indices, *group[1:], group.shape, strict=True
            ):
                self._spans[number] = self._spans[index]
                self._spans[local] = (ZERO, Polynomial.of(size - 1))
                self._own += [local] * (size > 1)
                within = Polynomial.of(local if size > 1 else 0)
                self._given[index], seat = (
                    Polynomial.of(number) * size + within,
                    seat * size + within,
                )
            self._given[kernel.seat] = seat
        self._forms: dict[Access, Form] = {}
        self._proofs: dict[tuple[Form, Form, bool], Proof] = {}
        self._facts: tuple[Fact, ...] = ()
        self._assumed: set[Polynomial] = set()
        self._expanded: dict[Operand, Polynomial] = {}

    def form(self, access: Access) -> Form:
        if access not in self._forms:
            self._facts, self._assumed, self._expanded = access.facts, set(), {}
            subscripts: dict[int, Polynomial] = {}
            for index, stride in zip(access.address.indices, access.address.strides, strict=True):
                for monomial, c in (self._expand(index) * self._expand(stride)).terms.items():
                    stride_of = next((v for v in monomial if self._axis(v) is not None), None)
                    axis = _BYTES if stride_of is None else self._axis(stride_of) or 0
                    term = Polynomial([(tuple(v for v in monomial if v is not stride_of), c)])
                    subscripts[axis] = subscripts.get(axis, ZERO) + term
            fixed = frozenset(self._zeros(access.facts))
            self._forms[access] = Form(
                frozenset(subscripts.items()), fixed, access.size, frozenset(self._assumed)
            )
        return self._forms[access]

    def _axis(self, value: Operand) -> int | None:
        """The axis whose stride this is, for whichever array a variable holds."""
        if value not in self._axes and (given := self._flow.joins.get(value)):
            self._axes[value] = -2  # It may lead back to itself.
            axes = {self._axis(each) for each in given if not isinstance(each, Constant)} - {-2}
            del self._axes[value]
            return axes.pop() if len(axes) == 1 else None
        return self._axes.get(value)

    def _zeros(self, facts: tuple[Fact, ...]) -> Iterator[Polynomial]:
        for condition, truth in facts:
            let = self._flow.lets.get(condition)
            if let and let.arguments[0].type.is_integer and condition in self._flow.varying:
                if (let.operation, truth) in (("eq", True), ("ne", False)):
                    yield self._expand(let.arguments[0]) - self._expand(let.arguments[1])

    def _expand(self, operand: Operand, depth: int = 0) -> Polynomial:
        if isinstance(operand, Constant):
            return Polynomial.of(int(operand.value))
        found = self._given.get(operand) or self._expanded.get(operand)
        if found is None:
            found = self._worked_out(operand, depth + 1) if depth < _MOST_DEPTH else None
            if found is None or len(found.terms) > _MOST_TERMS:
                found = Polynomial.of(operand)
            self._expanded[operand] = found
        return found

    def _worked_out(self, value: Value, depth: int) -> Polynomial | None:
        flow, let = self._flow, self._flow.lets.get(value)
        if value in flow.carried and value.type == INT64:
            return self._counter(value, flow.carried[value], depth)
        if let is None or value.type.bits < 64 or not let.arguments[0].type.is_integer:
            return None
        first, last = let.arguments[0], let.arguments[-1]
        a = self._expand(self._sliced_at(value) or first, depth)
        match let.operation:
            case "add" | "sub":
                return a + self._expand(last, depth) * (1 if let.operation == "add" else -1)
            case "mul":
                return a * self._expand(last, depth)
            case "neg":
                return a * -1
            case "shl" if isinstance(last, Constant) and 0 <= last.value < 40:
                return a * (1 << int(last.value))
            case "convert":
                return a
            case "wrap" | "min" if let.operation == "wrap" or self._sliced_at(value):
                low = self._span(a, self._floors()) if self._is_linear(a) else None
                if low is not None and self._assume(low[0], self._assumed):
                    return a
        size = self._expand(last, depth)
        if self._is_invariant(size) and let.operation in ("wrap", "mod", "rest", "and"):
            if let.operation == "wrap" or (size.constant or 0) > 0:
                self._spans[value] = (ZERO, size - int(let.operation != "and"))
        return None

    def _sliced_at(self, value: Operand) -> Operand | None:
        """The bound that a slice was given, if this is it after clipping to the array."""
        lets, inner = self._flow.lets, value
        for operation in ("min", "max", "wrap"):
            let = lets.get(inner)
            if let is None or let.operation != operation:
                return None
            inner = let.arguments[0]
        same_size = let is not None and let.arguments[1] == lets[value].arguments[1]
        return inner if same_size else None

    def _counter(self, value: Value, loop: Loop, depth: int) -> Polynomial | None:
        """A variable that takes equal steps, as `start + step * value`, with `value` the count."""
        position, flow = loop.carried.index(value), self._flow
        let = flow.lets.get(loop.region.yields[position]) if loop.region.yields else None
        if let is None or let.operation != "add" or let.arguments[0] is not value:
            return None
        if let.arguments[1] in flow.varying or let.arguments[1] == integer(0):
            return None
        start, step = (
            self._expand(each, depth) for each in (loop.initial[position], let.arguments[1])
        )
        self._spans[value] = (ZERO, None)
        assumed = next((s.condition for s in loop.region.body if isinstance(s, Assume)), None)
        for test in flow.lets[assumed].arguments if assumed in flow.lets else ():
            less = flow.lets.get(test)
            if (
                less
                and less.operation == "lt"
                and less.arguments[0] is value
                and step.constant == 1
            ):
                for stop in self._limits(less.arguments[1], depth):
                    if self._is_invariant(stop - start):
                        self._spans[value] = (ZERO, stop - start - 1)
                        break
        return start + step * value

    def _limits(self, stop: Operand, depth: int) -> Iterator[Polynomial]:
        """Numbers that a loop's end cannot be above."""
        lets = self._flow.lets
        yield self._expand(stop, depth)
        let = lets.get(stop)
        if let is not None and let.operation == "min":
            yield from (self._expand(each, depth) for each in let.arguments)
        elif let is not None and let.operation == "select" and let.arguments[2] == integer(0):
            yield self._expand(let.arguments[1], depth)  # the length of a slice

    def _floors(self) -> dict[Value, Polynomial]:
        """The least that the guards around an access let some variables be."""
        floors = {}
        for condition, truth in self._facts:
            let = self._flow.lets.get(condition)
            if let is None or let.operation not in ("lt", "le") or let.arguments[0].type != INT64:
                continue
            low, high = let.arguments if truth else let.arguments[::-1]
            if isinstance(low, Constant) and isinstance(high, Value) and high not in self._given:
                if high in self._flow.kernel.indices:
                    gap = int((let.operation == "lt") == truth)
                    floors[high] = Polynomial.of(max(int(low.value) + gap, 0))
        return floors

    def _is_invariant(self, polynomial: Polynomial) -> bool:
        return self._flow.varying.isdisjoint(polynomial.variables)

    def _is_linear(self, polynomial: Polynomial) -> bool:
        return all(len(varying) == 1 for varying in self._split(polynomial)[0])

    def _split(self, polynomial: Polynomial) -> tuple[dict[Monomial, Polynomial], Polynomial]:
        """The coefficient of each product of varying values, and the rest."""
        parts: dict[Monomial, Polynomial] = {}
        varying = self._flow.varying
        for monomial, c in polynomial.terms.items():
            key = tuple(value for value in monomial if value in varying)
            term = Polynomial([(tuple(value for value in monomial if value not in varying), c)])
            parts[key] = parts.get(key, ZERO) + term
        return parts, parts.pop((), ZERO)

    def _assume(self, claim: Polynomial, assumed: set[Polynomial]) -> bool:
        """Whether `claim >= 0`. If that is so for this launch only, it is added to `assumed`."""
        if min(claim.terms.values(), default=0) >= 0 and claim.variables <= self._sizes:
            return True
        if claim.constant is None and self._holds(claim):
            assumed.add(claim)
            return True
        return False

    def _magnitude(self, coefficient: Polynomial, assumed: set[Polynomial]) -> Polynomial | None:
        size = coefficient * -1 if max(coefficient.terms.values()) < 0 else coefficient
        return size if self._assume(size, assumed) else None

    def _span(self, polynomial: Polynomial, floors: dict[Value, Polynomial]) -> _Span | None:
        """The least value of a linear polynomial. The greatest is not worked out."""
        parts, least = self._split(polynomial)
        for (value,), coefficient in parts.items():
            size = self._magnitude(coefficient, self._assumed)
            if value not in self._spans or size is None:
                return None
            low, high = self._spans[value]
            end = floors.get(value, low) if size == coefficient else high
            if end is None:
                return None
            least += coefficient * end
        return least, None

    def _spread(
        self, parts: dict[Monomial, Polynomial], assumed: set[Polynomial]
    ) -> Polynomial | None:
        """How far apart the sums of these terms can be, for two items."""
        total = ZERO
        for varying, coefficient in parts.items():
            low, high = self._spans.get(varying[0], (ZERO, None))
            size = (
                None if high is None or len(varying) > 1 else self._magnitude(coefficient, assumed)
            )
            if size is None or high is None:
                return None
            total += size * (high - low)
        return total

    def compare(self, first: Access, second: Access) -> Proof:
        """What is known if the two reach the same bytes of an array, or of one view."""
        key = (self.form(first), self.form(second), first.arrays <= self._flow.shared)
        if key not in self._proofs:
            self._proofs[key] = self._prove(*key)
        return self._proofs[key]

    def _prove(self, first: Form, second: Form, in_one_group: bool) -> Proof:
        group = self._flow.kernel.group
        numbers = set(group.numbers if group else ())
        equal: set[Monomial] = {(number,) for number in numbers if in_one_group}
        assumed = set(first.assumptions | second.assumptions)
        ours, theirs = dict(first.subscripts), dict(second.subscripts)
        equations = [_Equation(zero, zero) for zero in first.fixed & second.fixed]
        for axis in sorted(ours.keys() | theirs.keys()):
            width = max(first.size, second.size) if axis == _BYTES else 1
            equations.append(_Equation(ours.get(axis, ZERO), theirs.get(axis, ZERO), width))
        own = {(value,) for value in (*self._own, *numbers)}
        known = -1
        while len(equal) > known:
            known = len(equal)
            for equation in equations:
                if self._solve(equation, equal, assumed, equations, done=own <= equal):
                    return Proof(True, True, True, frozenset(assumed))
        same_group = bool(group) and {(number,) for number in numbers} <= equal
        return Proof(False, own <= equal, same_group, frozenset(assumed))

    def _solve(
        self,
        equation: _Equation,
        equal: set[Monomial],
        assumed: set[Polynomial],
        equations: list[_Equation],
        done: bool,
    ) -> bool:
        """Add to `equal` a variable that both items must share. True if there is no solution."""
        (parts, offset), (others, other_offset) = map(self._split, equation[:2])
        gap, width = (offset - other_offset).constant, equation.width
        if gap is None:
            return False
        coefficients = (
            c for each in (*parts.values(), *others.values()) for c in each.terms.values()
        )
        if (divisor := math.gcd(*coefficients)) and width <= gap % divisor <= divisor - width:
            return True
        if parts != others:
            return False
        parts = {key: coefficient for key, coefficient in parts.items() if key not in equal}
        if not parts:
            return abs(gap) >= width
        for top, coefficient in parts.items():
            more: set[Polynomial] = set()
            size = self._magnitude(coefficient, more)
            rest = self._spread({k: c for k, c in parts.items() if k != top}, more)
            if size is not None and rest is not None:
                if self._assume(size - rest - abs(gap) - width, more) and not (done and more):
                    equal.add(top)
                    assumed |= more
                    equations += self._consequences(top, equal, assumed)
                    break
        return False

    def _consequences(
        self, shared: Monomial, equal: set[Monomial], assumed: set[Polynomial]
    ) -> list[_Equation]:
        """The operand of a one-to-one operation is the same in both items, if its result is."""
        lets, varying = self._flow.lets, self._flow.varying
        let = lets.get(shared[0]) if len(shared) == 1 else None
        if let is None or len(let.arguments) != 2 or let.arguments[1] in varying:
            return []
        self._facts, self._assumed, self._expanded = (), assumed, {}
        source, divisor = (self._expand(each) for each in let.arguments)
        follows = let.operation == "xor" or self._has_both_digits(let.arguments[0], equal)
        if not follows and let.operation in ("wrap", "mod", "rest"):
            more: set[Polynomial] = set()
            spread = self._spread(self._split(source)[0], more)
            if follows := spread is not None and self._assume(divisor - spread - 1, more):
                assumed |= more
        return [_Equation(source, source)] if follows else []

    def _has_both_digits(self, source: Operand, equal: set[Monomial]) -> bool:
        """Whether `source // n` and `source % n` are both shared, for some `n`."""
        digits = set()
        for let in (self._flow.lets.get(each[0]) for each in equal if len(each) == 1):
            if let and let.arguments[0] is source and let.arguments[-1] not in self._flow.varying:
                operation, n = let.operation, let.arguments[-1]
                if isinstance(n, Constant) and operation in ("shr", "and"):
                    n = integer(1 << int(n.value) % 64 if operation == "shr" else int(n.value) + 1)
                digits.add((operation in ("floordiv", "quotient", "shr"), operation in _DIGITS, n))
        return any((False, True, n) in digits for high, _, n in digits if high)


_DIGITS = ("mod", "rest", "and")
