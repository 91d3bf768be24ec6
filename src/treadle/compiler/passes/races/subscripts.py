"""Writes a kernel's subscripts as polynomials, and bounds the values that stay variables in them.

Some steps rest on *assumptions* about the launch, such as that an offset is not negative.
"""

import itertools
from collections.abc import Callable, Iterator
from typing import TypeAlias

from treadle.compiler.ir.nodes import Constant, For, Let, Loop, Operand, Value, integer
from treadle.compiler.ir.traversal import split_offset
from treadle.compiler.ir.types import INT64
from treadle.compiler.passes.polynomials import ZERO, Monomial, Polynomial
from treadle.compiler.passes.races.accesses import Fact, Flow
from treadle.tuples import NamedTuple

_Span: TypeAlias = tuple[Polynomial, Polynomial | None]
Parts: TypeAlias = dict[Monomial, Polynomial]

_MOST_TERMS, _MOST_DEPTH = 24, 40


class Digit(NamedTuple):
    """`source // radix` if it is `high`, and otherwise `source % radix`."""

    source: Operand
    radix: Polynomial
    high: bool


class Subscripts:
    """`holds` says whether a polynomial of the launch's numbers is not negative in this launch."""

    def __init__(self, flow: Flow, holds: Callable[[Polynomial], bool]) -> None:
        self._flow, self._holds, kernel = flow, holds, flow.kernel
        self._sizes = {p.value for p in kernel.parameters if p.bounds}
        self._powers: dict[Operand, Value] = {}  # a variable for 2 to the power of each
        self._spans: dict[Value, _Span] = {}
        self._given: dict[Operand, Polynomial] = {}
        self.hidden: dict[Operand, set[Value]] = {}  # the variables in what each stands for
        self.digits: dict[Operand, Digit] = {}
        for index, extent in zip(kernel.indices, kernel.extents, strict=True):
            self._spans[index] = (ZERO, Polynomial.of(extent) - 1)
        if group := kernel.group:
            linear_index = ZERO
            places = zip(kernel.indices, group.numbers, group.locals, group.shape, strict=True)
            for index, number, local, size in places:
                self._spans[number] = self._spans[index]
                self._spans[local] = (ZERO, Polynomial.of(size - 1))
                within = Polynomial.of(local if size > 1 else 0)
                self._given[index] = Polynomial.of(number) * size + within
                linear_index = linear_index * size + within
            self._given[kernel.linear_index] = linear_index
        self.start((), set())

    def start(self, facts: tuple[Fact, ...], assumed: set[Polynomial]) -> None:
        """Expand under these facts from now on, and add to `assumed` what that rests on."""
        self._facts, self._assumed = facts, assumed
        self._expanded: dict[Operand, Polynomial] = {}

    def expand(self, operand: Operand, depth: int = 0) -> Polynomial:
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
        if let is not None and let.operation == "select" and self._is_shift(let):
            return self.expand(let.arguments[1], depth)
        if value.type == INT64 and value not in flow.carried:
            chosen = (
                let.arguments[1:] if let and let.operation == "select" else flow.joins.get(value)
            )
            if chosen:
                return self._shared_by(value, [self.expand(each, depth) for each in chosen])
        if let is None or value.type.bits < 64 or not let.arguments[0].type.is_integer:
            return None
        first, last = let.arguments[0], let.arguments[-1]
        a, b = self.expand(self._sliced_at(value) or first, depth), self.expand(last, depth)
        match let.operation:
            case "add" | "sub":
                return a + b * (1 if let.operation == "add" else -1)
            case "mul":
                return a * b
            case "neg":
                return a * -1
            case "shl" if (factor := self._power(last)) is not None:
                return a * factor
            case "or" if self._keep_apart(a, b):
                return a + b
            case "convert":
                return a
            case "normalise_index" | "min" if let.operation == "normalise_index" or self._sliced_at(
                value
            ):
                if self._is_natural(a):
                    return a
        self._bound(let, a, b, depth)
        return None

    def _shared_by(self, value: Value, options: list[Polynomial]) -> Polynomial | None:
        """The terms that all options have, with the variable `value` standing for the rest."""
        common = Polynomial(set.intersection(*(set(each.terms.items()) for each in options)))
        if common.constant is not None:
            return None
        self.hidden[value] = {v for each in options for v in (each - common).variables}
        return common + value

    def _bound(self, let: Let, a: Polynomial, b: Polynomial, depth: int) -> None:
        """Note what is known of a value that stays a variable."""
        value, operation, (source, *_) = let.result, let.operation, let.arguments
        radix = {"shr": self._power(let.arguments[-1]), "and": b + 1}.get(operation, b)
        divides = operation in ("floordiv", "udiv", "shr")
        if operation == "normalise_index":
            limits = filter(self._is_invariant, self._limits(let.arguments[1], depth))
            self._spans[value] = (ZERO, next((limit - 1 for limit in limits), None))
        elif (
            divides
            or operation in ("mod", "urem")
            or (operation == "and" and self._is_power(b + 1))
        ):
            if radix and self._is_invariant(radix) and self.assume(radix - 1, self._assumed):
                self.digits[value] = Digit(source, radix, divides)
                if not divides or self._is_natural(a):
                    self._spans[value] = (ZERO, None if divides else radix - 1)
        elif operation == "and" and self._is_invariant(b) and self._is_natural(b):
            self._spans[value] = (ZERO, b)
        elif operation in ("or", "xor") and self._is_natural(a) and self._is_natural(b):
            self._spans[value] = (ZERO, None)

    def _is_shift(self, select: Let) -> bool:
        """Whether it only gives zero for a shift past the end of the word."""
        test, shift = map(self._flow.lets.get, select.arguments[:2])
        if test is None or shift is None or (test.operation, shift.operation) != ("lt", "shl"):
            return False
        return test.arguments == (shift.arguments[1], integer(64))

    def _power(self, count: Operand) -> Polynomial | None:
        """Two to the power of a count that all items share."""
        let = self._flow.lets.get(count)
        if let is not None and let.operation == "min" and let.arguments[1] == integer(63):
            count = let.arguments[0]
        base, extra = split_offset(count, self._flow.lets)
        if isinstance(count, Constant):
            return Polynomial.of(1 << int(count.value)) if 0 <= count.value < 63 else None
        if base in self._flow.varying:
            return None
        base, extra = (base, extra) if 0 <= extra < 63 else (count, 0)
        return Polynomial.of(self._powers.setdefault(base, Value(INT64))) * (1 << extra)

    def _is_power(self, polynomial: Polynomial) -> bool:
        return polynomial.variables <= set(self._powers.values()) and [
            c > 0 and c.bit_count() == 1 for c in polynomial.terms.values()
        ] == [True]

    def _keep_apart(self, *polynomials: Polynomial) -> bool:
        """Whether all their terms lie in different bits."""
        fields: list[_Span] = []  # the lowest bit of each, and the one above its highest
        for parts, rest in map(self.split, polynomials):
            fields += [(rest, rest * 2)] * (rest != ZERO)
            for (value, *others), unit in parts.items():
                if others or value not in self._spans:
                    return False
                high = self._spans[value][1]
                fields.append((unit, high and unit * (high + 1)))
        return all(self._is_power(unit) for unit, _ in fields) and all(
            any(top and self.assume(unit - top, self._assumed) for (_, top), (unit, _) in orders)
            for orders in map(itertools.permutations, itertools.combinations(fields, 2))
        )

    def _sliced_at(self, value: Operand) -> Operand | None:
        """The bound that a slice was given, if this is it after clipping to the array."""
        lets, inner = self._flow.lets, value
        for operation in ("min", "max", "normalise_index"):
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
            self.expand(each, depth) for each in (loop.initial[position], let.arguments[1])
        )
        self._spans[value] = (ZERO, None)
        if isinstance(loop, For) and value is loop.counter and step.constant == 1:
            for stop in self._limits(loop.stop, depth):
                if self._is_invariant(stop - start):
                    self._spans[value] = (ZERO, stop - start - 1)
                    break
        return start + step * value

    def _limits(self, stop: Operand, depth: int) -> Iterator[Polynomial]:
        """Numbers that a loop's end cannot be above."""
        lets = self._flow.lets
        yield self.expand(stop, depth)
        let = lets.get(stop)
        if let is not None and let.operation == "min":
            yield from (self.expand(each, depth) for each in let.arguments)
        elif let is not None and let.operation == "select" and let.arguments[2] == integer(0):
            yield self.expand(let.arguments[1], depth)  # the length of a slice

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

    def split(self, polynomial: Polynomial) -> tuple[Parts, Polynomial]:
        """The coefficient of each product of varying values, and the rest."""
        parts: Parts = {}
        varying = self._flow.varying
        for monomial, c in polynomial.terms.items():
            key = tuple(value for value in monomial if value in varying)
            term = Polynomial([(tuple(value for value in monomial if value not in varying), c)])
            parts[key] = parts.get(key, ZERO) + term
        return parts, parts.pop((), ZERO)

    def assume(self, claim: Polynomial, assumed: set[Polynomial]) -> bool:
        """Whether `claim >= 0`. If that is so for this launch only, it is added to `assumed`."""
        powers = set(self._powers.values())
        lifted = claim.with_one_added_to(powers)  # A power is at least 1.
        if min(lifted.terms.values(), default=0) >= 0 and claim.variables <= self._sizes | powers:
            return True
        if claim.constant is None and self._holds(claim):
            assumed.add(claim)
            return True
        return False

    def magnitude(self, coefficient: Polynomial, assumed: set[Polynomial]) -> Polynomial | None:
        size = coefficient * -1 if max(coefficient.terms.values()) < 0 else coefficient
        return size if self.assume(size, assumed) else None

    def is_always_natural(self, polynomial: Polynomial) -> bool:
        """Whether it is never negative, under no guard and in any launch."""
        self.start((), assumed := set[Polynomial]())
        return self._is_natural(polynomial) and not assumed

    def _is_natural(self, polynomial: Polynomial) -> bool:
        """Whether it is never negative."""
        (parts, least), floors = self.split(polynomial), self._floors()
        assumed: set[Polynomial] = set()
        for (value, *others), coefficient in parts.items():
            size = self.magnitude(coefficient, assumed)
            if others or value not in self._spans or size is None:
                return False
            low, high = self._spans[value]
            end = floors.get(value, low) if size == coefficient else high
            if end is None:
                return False
            least += coefficient * end
        if natural := self.assume(least, assumed):
            self._assumed |= assumed
        return natural

    def bounds(
        self, parts: Parts, assumed: set[Polynomial]
    ) -> tuple[Polynomial, Polynomial] | None:
        """The least and the greatest that the sum of these terms can be."""
        least = greatest = ZERO
        for (value, *others), coefficient in parts.items():
            low, high = self._spans.get(value, (ZERO, None))
            size = None if high is None or others else self.magnitude(coefficient, assumed)
            if size is None or high is None:
                return None
            low, high = (low, high) if size == coefficient else (high, low)
            least, greatest = least + coefficient * low, greatest + coefficient * high
        return least, greatest
