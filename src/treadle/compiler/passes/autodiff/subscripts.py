"""Reads the addresses of a region's accesses to one array as subscripts along common axes.

Nothing rests on these being the array's own axes. The subscripts give the same addresses, and host
code tests that different ones give different elements.
"""

import itertools
import math
from collections.abc import Collection, Iterable, Mapping, Sequence
from typing import TypeAlias, cast

from treadle.compiler.ir.nodes import (
    FALSE,
    TRUE,
    Atomic,
    Constant,
    Let,
    Load,
    Operand,
    Store,
    Value,
    integer,
)
from treadle.compiler.ir.types import INT64
from treadle.compiler.passes.addresses import combined, element_size
from treadle.compiler.passes.autodiff.host import Extent
from treadle.compiler.passes.autodiff.spans import Range, Spans
from treadle.compiler.passes.polynomials import ZERO, Monomial, Polynomial, evaluated
from treadle.tuples import NamedTuple

Access: TypeAlias = Load | Store | Atomic
Axis: TypeAlias = tuple[int, Monomial]  # its stride, as a positive number times some of the host's
Box: TypeAlias = Mapping[Axis, Range]
_ONE, _SMALL = integer(1), 1 << 16


class Guess(NamedTuple):
    """What a subscript is, away from the edges at which it wraps or is clamped."""

    form: Polynomial
    is_exact: bool


class Layout(NamedTuple):
    base: Polynomial
    subscripts: dict[Access, dict[Axis, Polynomial]]
    size: int  # of an element

    @property
    def axes(self) -> list[Axis]:
        return [*dict.fromkeys(axis for own in self.subscripts.values() for axis in own)]


def stride_of(axis: Axis) -> Polynomial:
    return Polynomial([(axis[1], axis[0])])


class Subscripts:
    """A polynomial's variables are the host's values, and the region's that are no sums."""

    def __init__(
        self,
        spans: Spans,
        indices: Sequence[Value],
        host_lets: Mapping[Operand, Let],
        joins: Mapping[Operand, Sequence[Operand]],
        unwrapped: Collection[Operand],
    ) -> None:
        self.spans, self.indices, self._host_lets, self._joins = spans, indices, host_lets, joins
        self._let, self._strides = spans.builder.let, set[Operand]()
        self._unwrapped = unwrapped
        self._guesses: dict[Value, Guess | None] = {}

    def varies(self, value: Operand) -> bool:
        return value in self.spans.inner

    def _form(self, value: Operand, is_factor: bool = False) -> Polynomial:
        """The host's sums are taken apart only where they are terms of the whole."""
        value = self.spans.hosted(value) if self.spans.is_uniform(value) else value
        if isinstance(value, Constant):
            return Polynomial.of(int(value.value))
        let = self.spans.lets.get(value) or self._host_lets.get(value)
        if not let or value in self._strides or let.arguments[0].type != INT64:
            return Polynomial.of(value)
        if let.operation == "convert":
            return self._form(let.arguments[0], is_factor)
        is_sum = let.operation in ("add", "sub", "neg") and (self.varies(value) or not is_factor)
        if not (is_sum or let.operation == "mul"):
            return Polynomial.of(value)
        return combined(let.operation, [self._form(each, not is_sum) for each in let.arguments])

    def guess(self, value: Value) -> Guess | None:
        """In terms of the items' indices and the loops' counters."""
        if value not in self._guesses:
            self._guesses[value] = None  # as it stays for a loop's variable
            self._guesses[value] = self._guess(value)
        return self._guesses[value]

    def _guess(self, value: Value) -> Guess | None:
        if value in self.indices or value in self.spans.loops or not self.varies(value):
            return Guess(Polynomial.of(value), True)
        let, options = self.spans.lets.get(value), self._joins.get(value, ())
        if let and let.operation in ("normalise_index", "mod", "urem", "min", "max", "select"):
            options = (
                let.arguments[:1]
                if let.operation[:3] in ("nor", "mod", "ure")
                else let.arguments[-2:]
            )
        guesses = [self.guessed(self._form(o)) for o in options if not self.spans.is_uniform(o)]
        if not guesses or None in guesses:
            return None
        form, is_exact = min(filter(None, guesses), key=lambda each: len(each.form.terms))
        is_index = let is not None and let.operation == "normalise_index"
        return Guess(
            form, is_exact and (value in self._unwrapped or (is_index and self._rises(form)))
        )

    def _rises(self, form: Polynomial) -> bool:
        """Whether it sums indices and rising counters. No run would last until that overflows."""
        for monomial, factor in form.terms.items():
            loop = self.spans.loops.get(monomial[0]) if len(monomial) == 1 else None
            if loop and loop.step == _ONE and 0 < factor < _SMALL:
                start = self.exactly(loop.start)
                gain = Polynomial.of(loop.counter) - (start or ZERO)
                return start is not None and self._rises(form - gain * factor)
        terms = form.terms.items()
        return all(0 <= n < _SMALL and len(m) < 2 and {*m} <= {*self.indices} for m, n in terms)

    def exactly(self, value: Operand) -> Polynomial | None:
        """In terms of the items' indices and the loops' counters, if it is never otherwise."""
        guess = self.guessed(self._form(value))
        return guess.form if guess and guess.is_exact else None

    def is_unwrapped(self, let: Let) -> bool:
        """Whether it is an index that never counts from the end."""
        guess = self.guess(let.result) if let.operation == "normalise_index" else None
        return let.result in self._unwrapped or (
            self.varies(let.result) and bool(guess and guess.is_exact)
        )

    def guessed(self, form: Polynomial) -> Guess | None:
        total, is_exact = ZERO, True
        for monomial, factor in form.terms.items():
            term = Polynomial.of(factor)
            for found in map(self.guess, monomial):
                if found is None:
                    return None
                term, is_exact = term * found.form, is_exact and found.is_exact
            total += term
        return Guess(total, is_exact)

    def layout(self, accesses: Sequence[Access]) -> Layout | None:
        """None if a product has two factors that vary, or if elements differ in size."""
        strides = (each for s in accesses for each in s.address.strides)
        self._strides = {self.spans.hosted(each) for each in strides if self.spans.is_uniform(each)}
        forms = {s: self._address(s) for s in accesses}
        first, sizes = forms[accesses[0]].terms, {*map(element_size, accesses)}
        shared = (
            t for t in first.items() if all(f.terms.get(t[0]) == t[1] for f in forms.values())
        )
        base = Polynomial(term for term in shared if not any(map(self.varies, term[0])))
        found: dict[Access, dict[Axis, Polynomial]] = {s: {} for s in accesses}
        fixed = []
        terms = [(each, *term) for each in forms for term in (forms[each] - base).terms.items()]
        for s, monomial, factor in terms:
            moving = tuple(filter(self.varies, monomial))
            if len(moving) > 1 or len(sizes) > 1:
                return None
            if moving:
                axis = abs(factor), tuple(each for each in monomial if each not in moving)
                found[s][axis] = found[s].get(axis, ZERO) + Polynomial(
                    [(moving, factor // axis[0])]
                )
            else:
                fixed.append((s, monomial, factor))
        layout = Layout(base, found, min(sizes))
        for s, monomial, factor in fixed:
            self._share_out(layout, found[s], monomial, factor)
        return layout

    def _address(self, access: Access) -> Polynomial:
        terms = zip(access.address.indices, access.address.strides, strict=True)
        return sum((self._form(i, s != _ONE) * self._form(s, True) for i, s in terms), ZERO)

    def _share_out(
        self, layout: Layout, subscripts: dict[Axis, Polynomial], monomial: Monomial, factor: int
    ) -> None:
        """A term that is the same for all items goes to the longest stride that divides it."""
        strides = tuple(each for each in monomial if each in self._strides)
        own = math.gcd(factor, layout.size if not monomial else factor), strides or monomial
        for axis in (*sorted(layout.axes, key=lambda a: (len(a[1]), a[0]), reverse=True), own):
            rest = [*monomial]
            if not all(each in rest and not rest.remove(each) for each in axis[1]):  # type: ignore[func-returns-value]
                continue
            if rest and not self._strides.isdisjoint(rest):
                continue
            count = factor // axis[0] if not monomial or factor % axis[0] == 0 else 0
            subscripts[axis] = subscripts.get(axis, ZERO) + Polynomial([(tuple(rest), count)])
            if not (factor := factor - count * axis[0]):
                return

    def range_of(self, form: Polynomial, as_guessed: bool = False) -> Range | None:
        """`as_guessed` leaves out where a guess is wrong."""
        spans, let = self.spans, self._let
        total: Range = integer(0), integer(0)
        for monomial, factor in form.terms.items():
            term: Range = integer(factor), integer(factor)
            for value in monomial:
                own, guess = spans.range_of(value), self.guess(value)
                if guess and (as_guessed or guess.is_exact) and guess.form != Polynomial.of(value):
                    other = self.range_of(guess.form)
                    both = (
                        own
                        and other
                        and (let("max", own[0], other[0]), let("min", own[1], other[1]))
                    )
                    own = both or own or other
                if own is None:
                    return None
                term = spans.combined("mul", term, own)
            total = spans.combined("add", total, term)
        return total

    def box(self, layout: Layout, accesses: Iterable[Access], as_guessed: bool) -> Box | None:
        """The range of the subscripts along each axis."""
        found: dict[Axis, Range] = {}
        for axis, s in itertools.product(layout.axes, accesses):
            if (own := self.range_of(layout.subscripts[s].get(axis, ZERO), as_guessed)) is None:
                return None
            found[axis] = self.spans.combined("select", found.get(axis, own), own)
        return found

    def count(self, span: Range) -> Operand:
        return self._let(
            "max", self._let("add", self._let("sub", span[1], span[0]), _ONE), integer(0)
        )

    def is_injective(self, layout: Layout, box: Box) -> Operand:
        """Whether, of any two axes, one lies within a step of the other."""
        let, reduce = self._let, self.spans.builder.reduce
        steps = [let("abs", evaluated(stride_of(axis), let)) for axis in box]
        counts, tests = [*map(self.count, box.values())], []
        for step, count in zip(steps, counts, strict=True):
            tests.append(let("or", let("le", integer(layout.size), step), let("le", count, _ONE)))
        for pair in itertools.combinations(zip(steps, counts, strict=True), 2):
            nested = (
                let("le", let("mul", *inner), outer[0]) for inner, outer in (pair, pair[::-1])
            )
            tests.append(reduce("or", FALSE, *nested, *(let("le", n, _ONE) for _, n in pair)))
        return reduce("and", TRUE, *tests)

    def reach(self, layout: Layout, box: Box) -> Extent:
        start = evaluated(layout.base, self._let)
        total: Range = start, self._let("add", start, integer(layout.size))
        for axis, span in box.items():
            stride = evaluated(stride_of(axis), self._let)
            total = self.spans.combined(
                "add", total, self.spans.combined("mul", span, (stride, stride))
            )
        return Extent(*total)

    def are_own(self, layout: Layout, accesses: Sequence[Access]) -> bool:
        """Whether each of an item's indices is, for all of them, the subscript along some axis."""
        fixed = set[Value]()
        for axis in layout.axes:
            guesses = [self.guessed(layout.subscripts[s].get(axis, ZERO)) for s in accesses]
            if all(each and each == guesses[0] and each.is_exact for each in guesses):
                moving = [m for m in cast(Guess, guesses[0]).form.terms if any(map(self.varies, m))]
                fixed.update(moving[0] if len(moving) == 1 == len(moving[0]) else ())
        return fixed.issuperset(self.indices)
