"""Proves that two accesses meet only within one item: a dependence test on affine subscripts.

Each subscript is a polynomial. Equal subscripts make their variables equal one after another, from
the largest coefficient down, as with the digits of a mixed-radix number. A proof may rest on
*assumptions* about the launch, such as that a row is at least as long as the range's last axis.
"""

import math
from collections.abc import Callable, Collection, Iterator
from typing import TypeAlias

from treadle.compiler.ir.nodes import Constant, Operand
from treadle.compiler.ir.types import INT64
from treadle.compiler.passes.polynomials import ZERO, Monomial, Polynomial
from treadle.compiler.passes.races.accesses import Access, Fact, Flow
from treadle.compiler.passes.races.subscripts import Digit, Subscripts
from treadle.tuples import NamedTuple

# Each is a polynomial that must not be negative.
Assumptions: TypeAlias = frozenset[Polynomial]

_BYTES = -1  # in place of an axis, for the part of an address that has constant strides


class Form(NamedTuple):
    """All that a proof uses of an access."""

    subscripts: frozenset[tuple[int, Polynomial]]  # by axis
    fixed: frozenset[Polynomial]  # what a guard has found to be zero
    natural: frozenset[Polynomial]  # and what it has found not to be negative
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
    """`holds` is as for `Subscripts`."""

    def __init__(self, flow: Flow, holds: Callable[[Polynomial], bool]) -> None:
        self._flow, self._subscripts, kernel = flow, Subscripts(flow, holds), flow.kernel
        self._expand = self._subscripts.expand
        self._axes: dict[Operand, int] = {
            p.value: p.slot.axis for p in kernel.parameters if p.slot.part == "stride"
        }
        self._own = kernel.indices
        if group := kernel.group:
            sizes = zip(group.locals, group.shape, strict=True)
            self._own = tuple(local for local, size in sizes if size > 1)
        self._forms: dict[Access, Form] = {}
        self._proofs: dict[tuple[Form, Form, bool], Proof] = {}

    def form(self, access: Access) -> Form:
        if access not in self._forms:
            assumed: set[Polynomial] = set()
            self._subscripts.start(access.facts, assumed)
            subscripts: dict[int, Polynomial] = {}
            for index, stride in zip(access.address.indices, access.address.strides, strict=True):
                for monomial, c in (self._expand(index) * self._expand(stride)).terms.items():
                    stride_of = next((v for v in monomial if self._axis(v) is not None), None)
                    axis = _BYTES if stride_of is None else self._axis(stride_of) or 0
                    term = Polynomial([(tuple(v for v in monomial if v is not stride_of), c)])
                    subscripts[axis] = subscripts.get(axis, ZERO) + term
            for value in subscripts.get(_BYTES, ZERO).variables:
                for axis in self._axes_within(value):  # It may step along these by any amount.
                    subscripts[axis] = subscripts.get(axis, ZERO) + value
            fixed, natural = (
                frozenset(self._guarded(access.facts, each)) for each in (True, False)
            )
            self._forms[access] = Form(
                frozenset(subscripts.items()), fixed, natural, access.size, frozenset(assumed)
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

    def _axes_within(self, offset: Operand) -> set[int]:
        """The axes whose strides have gone into an offset that could not be taken apart."""
        flow, hidden = self._flow, self._subscripts.hidden
        pending, seen = [offset], {offset}
        for value in pending:
            let = flow.lets.get(value)
            sources = hidden.get(value, let.arguments if let else flow.joins.get(value, ()))
            pending += (
                new := [source for source in sources if source not in seen and source.type == INT64]
            )
            seen.update(new)
        return {self._axes[value] for value in seen if value in self._axes}

    def _guarded(self, facts: tuple[Fact, ...], zero: bool) -> Iterator[Polynomial]:
        """What the guards have found to be `zero`, or else not negative."""
        for condition, truth in facts:
            let = self._flow.lets.get(condition)
            if let and let.arguments[0].type.is_integer and condition in self._flow.varying:
                first, last = let.arguments[0], let.arguments[-1]
                if zero and (let.operation, truth) in (("eq", True), ("ne", False)):
                    yield self._expand(first) - self._expand(last)
                elif not zero and let.operation in ("lt", "le") and first.type == INT64:
                    low, high = map(self._expand, (first, last) if truth else (last, first))
                    yield high - low - int((let.operation == "lt") == truth)

    def compare(self, first: Access, second: Access) -> Proof:
        """What is known if the two reach the same bytes of an array, or of one view."""
        key = (self.form(first), self.form(second), first.arrays <= self._flow.shared)
        if key not in self._proofs:
            self._proofs[key] = self._prove(*key)
        return self._proofs[key]

    def compare_all(self, accesses: Collection[Access]) -> Proof:
        """What is known wherever any two of these meet, found at the cost of one proof."""
        forms = list(dict.fromkeys(map(self.form, accesses)))
        tables = [dict(form.subscripts) for form in forms]
        equations = [
            _Equation(zero, zero) for zero in frozenset.intersection(*(f.fixed for f in forms))
        ]
        for axis in sorted({axis for table in tables for axis in table}):
            first, *others = (table.get(axis, ZERO) for table in tables)
            gaps = [0, *(gap for each in others if (gap := (each - first).constant) is not None)]
            if len(gaps) == len(tables):
                width = max(form.size for form in forms) if axis == _BYTES else 1
                equations.append(_Equation(first, first, width + max(gaps) - min(gaps)))
        assumed = {claim for form in forms for claim in form.assumptions}
        return self._solved(
            equations, assumed, all(a.arrays <= self._flow.shared for a in accesses)
        )

    def outline(self, access: Access) -> object:
        """What the accesses have in common that lie at constant distances from each other."""
        return frozenset((axis, p - p.terms.get((), 0)) for axis, p in self.form(access).subscripts)

    def _prove(self, first: Form, second: Form, in_one_group: bool) -> Proof:
        assumed = set(first.assumptions | second.assumptions)
        ours, theirs = dict(first.subscripts), dict(second.subscripts)
        equations = [_Equation(zero, zero) for zero in first.fixed & second.fixed]
        for axis in sorted(ours.keys() | theirs.keys()):
            width = max(first.size, second.size) if axis == _BYTES else 1
            equations.append(
                equation := _Equation(ours.get(axis, ZERO), theirs.get(axis, ZERO), width)
            )
            if self._misses(*equation, first) or self._misses(
                equation.right, equation.left, width, second
            ):
                return Proof(True, True, True, frozenset(assumed))
        return self._solved(equations, assumed, in_one_group)

    def _solved(
        self, equations: list[_Equation], assumed: set[Polynomial], in_one_group: bool
    ) -> Proof:
        group = self._flow.kernel.group
        numbers = set(group.numbers if group else ())
        equal: set[Monomial] = {(number,) for number in numbers if in_one_group}
        own = {(value,) for value in (*self._own, *numbers)}
        known = -1
        while len(equal) > known:
            known = len(equal)
            for equation in equations:
                if self._solve(equation, equal, assumed, equations, done=own <= equal):
                    return Proof(True, True, True, frozenset(assumed))
        same_group = bool(group) and {(number,) for number in numbers} <= equal
        return Proof(False, own <= equal, same_group, frozenset(assumed))

    def _misses(self, subscript: Polynomial, fixed: Polynomial, width: int, form: Form) -> bool:
        """Whether a subscript keeps clear of one that is the same for all items."""
        subscripts, gap = self._subscripts, subscript - fixed
        if not self._flow.varying.isdisjoint(fixed.variables) or gap.constant is not None:
            return False
        step = math.gcd(*gap.terms.values())
        margins = [side - width for side in (gap, gap * -1)]
        margins += [margin - fact * step for margin in margins for fact in form.natural]
        return any(map(subscripts.is_always_natural, margins))

    def _solve(
        self,
        equation: _Equation,
        equal: set[Monomial],
        assumed: set[Polynomial],
        equations: list[_Equation],
        done: bool,
    ) -> bool:
        """Add to `equal` a variable that both items must share. True if there is no solution."""
        subscripts, width = self._subscripts, equation.width
        (parts, offset), (others, other_offset) = map(subscripts.split, equation[:2])
        gap = offset - other_offset
        coefficients = (
            c for each in (*parts.values(), *others.values()) for c in each.terms.values()
        )
        divisor = math.gcd(*coefficients)
        if (
            gap.constant is not None
            and divisor
            and width <= gap.constant % divisor <= divisor - width
        ):
            return True
        common = [key for key in parts if parts[key] == others.get(key)]
        settled = equal.intersection(common)
        if gap.constant is not None and parts.keys() == others.keys() == settled:
            return abs(gap.constant) >= width
        for top in (key for key in common if key not in settled):
            more: set[Polynomial] = set()
            size = subscripts.magnitude(parts[top], more)
            ours, theirs = (
                subscripts.bounds(
                    {k: c for k, c in each.items() if k != top and k not in settled}, more
                )
                for each in (parts, others)
            )
            if size is None or ours is None or theirs is None:
                continue
            reaches = (ours[1] + gap - theirs[0], theirs[1] - gap - ours[0])
            if all(subscripts.assume(size - reach - width, more) for reach in reaches):
                if not (done and more):
                    equal.add(top)
                    assumed |= more
                    equations += self._consequences(top, equal, assumed)
                    break
        return False

    def _consequences(
        self, shared: Monomial, equal: set[Monomial], assumed: set[Polynomial]
    ) -> list[_Equation]:
        """The operand of a one-to-one operation is the same in both items, if its result is."""
        subscripts, let = self._subscripts, self._flow.lets.get(shared[0])
        if let is None or len(shared) > 1 or len(let.arguments) != 2:
            return []
        if let.arguments[1] in self._flow.varying:
            return []
        subscripts.start((), assumed)
        source, size = map(self._expand, let.arguments)
        sources = [source] if let.operation == "xor" else []
        if let.operation in ("normalise_index", "mod", "urem"):
            more: set[Polynomial] = set()
            ends = subscripts.bounds(subscripts.split(source)[0], more)
            if ends is not None and subscripts.assume(size - (ends[1] - ends[0]) - 1, more):
                assumed |= more
                sources = [source]
        if let.result in subscripts.digits:
            sources += map(self._expand, self._known_by_digits(equal))
        return [_Equation(each, each) for each in sources]

    def _known_by_digits(self, equal: set[Monomial]) -> list[Operand]:
        """Each `x` of which `x // n` and `x % n` are both shared, for some `n`."""
        digits = self._subscripts.digits

        def quotient(digit: Digit) -> tuple[Operand, Polynomial]:
            inner = digits.get(digit.source)
            return (inner.source, inner.radix * digit.radix) if inner and inner.high else digit[:2]

        shared = [digits[value] for value, *others in equal if not others and value in digits]
        highs = {quotient(digit) for digit in shared if digit.high}
        return [digit.source for digit in shared if not digit.high and quotient(digit) in highs]
