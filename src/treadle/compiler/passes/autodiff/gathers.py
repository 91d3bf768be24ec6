"""Turns the scatters of an adjoint into gathers, which need no atomics.

An item that read `x[i + 1]` adds to that element's adjoint. Instead, an item for each element `j`
works out what item `j - 1` would add. Where the subscript is a loop's counter, as in a sum over all
pairs, the two change places. A subscript that wraps or is clamped stays a scatter at the edges.
"""

import functools
from collections.abc import Mapping, Sequence
from typing import NamedTuple, cast

from treadle.compiler.ir.nodes import (
    TRUE,
    Address,
    Atomic,
    Effect,
    If,
    Loop,
    Operand,
    Region,
    Statement,
    Store,
    Value,
    integer,
)
from treadle.compiler.ir.operations import constant
from treadle.compiler.ir.traversal import duplicate, regions, results, uses, walk
from treadle.compiler.ir.types import INT64
from treadle.compiler.passes.autodiff.copying import pruned, rewritten
from treadle.compiler.passes.autodiff.host import Surroundings
from treadle.compiler.passes.autodiff.pointers import Pointers
from treadle.compiler.passes.autodiff.repeats import as_repeat, repeat
from treadle.compiler.passes.autodiff.subscripts import Axis, Box, Layout, Subscripts, stride_of
from treadle.compiler.passes.host_builder import HostBuilder
from treadle.compiler.passes.polynomials import Polynomial, evaluated
from treadle.compiler.requests import ITEMS

_ZERO, _ONE = integer(0), integer(1)
_LOOPS_WORK = 1024  # what the loops of an item are taken to make


class Source(NamedTuple):
    """For some scatters that go to the same element but for fixed subscripts: which item that is.

    Along each axis, the subscript is that axis's `solved` variable, with a sign, plus its `rest`.
    """

    solved: tuple[tuple[Axis, Value, int, Polynomial], ...]
    summed: tuple[Value, ...]  # the other variables, over all whose values an element sums

    @property
    def axes(self) -> frozenset[Axis]:
        return frozenset(each[0] for each in self.solved)


class Gathers:
    """Needs `structured` code. `lets` go to the host's code, which `builder` is appending."""

    def __init__(
        self,
        around: Surroundings,
        builder: HostBuilder,
        subscripts: Subscripts,
        code: Region,
        pointers: Pointers,
    ) -> None:
        self._around, self._builder, self._subscripts = around, builder, subscripts
        self._code, self._pointers, self._spans = code, pointers, subscripts.spans

    def _span(self, variable: Value) -> tuple[Operand, Operand] | None:
        """The range of an index or of a counter, if that is the same for all items."""
        loop, spans = self._spans.loops.get(variable), self._spans
        if loop is None:
            return _ZERO, spans.extents[variable]
        is_even = loop.step == _ONE and spans.is_uniform(loop.start) and spans.is_uniform(loop.stop)
        return (spans.hosted(loop.start), spans.hosted(loop.stop)) if is_even else None

    def source_of(self, layout: Layout, scatter: Atomic) -> Source | None:
        """None if it must stay a scatter, or if many items would only be summed in one."""
        subscripts, solved, named = self._subscripts, [], dict[Value, None]()
        for axis, form in layout.subscripts[scatter].items():
            if (guess := subscripts.guessed(form)) is None:
                return None
            terms = {m: f for m, f in guess.form.terms.items() if any(map(subscripts.varies, m))}
            moving = [each for monomial in terms for each in monomial if subscripts.varies(each)]
            units = [m[0] for m, factor in terms.items() if len(m) == 1 == abs(factor)]
            if not moving:
                continue
            if not units or len({*moving}) < len(moving) or not named.keys().isdisjoint(moving):
                return None
            own = max(units, key=lambda each: each in subscripts.indices)
            sign, named = terms[own,], named | dict.fromkeys(moving)
            solved.append((axis, own, sign, guess.form - Polynomial.of(own) * sign))
        chosen = {each[1] for each in solved}
        summed = tuple(
            each for each in {**dict.fromkeys(subscripts.indices), **named} if each not in chosen
        )
        if not solved or not all(map(self._span, named)):
            return None
        if chosen <= {*subscripts.indices} and not {*subscripts.indices}.isdisjoint(summed):
            return None
        return Source(tuple(solved), summed)

    def terms(self, source: Source, scatters: Sequence[Atomic], layout: Layout) -> Region | None:
        """What one item adds by them, with the counters of the source left free. It yields each."""
        builder, given = HostBuilder(self._around.host.sites), {each[1] for each in source.solved}
        given.update(source.summed)
        zeros = {s: constant(s.result.type, 0) for s in scatters}

        def add(
            first: Mapping[Atomic, Operand], more: Mapping[Atomic, Operand]
        ) -> dict[Atomic, Operand]:
            return {
                **more,
                **{s: builder.let("add", n, more[s]) if s in more else n for s, n in first.items()},
            }

        def run(region: Region) -> dict[Atomic, Operand]:
            totals: dict[Atomic, Operand] = {}
            for s in region.body:
                own = (
                    [each for each in walk(Region((s,), None)) if each in zeros]
                    if regions(s)
                    else []
                )
                builder.at = s.at
                if isinstance(s, Atomic) and s in zeros:
                    totals[s] = builder.let(
                        "select", self.is_as_guessed(builder, layout, s), s.arguments[0], zeros[s]
                    )
                elif isinstance(s, If) and own:
                    totals = add(totals, through_branch(s, cast(list[Atomic], own)))
                elif own:
                    totals = add(totals, through_loop(s, cast(list[Atomic], own)))
                else:
                    builder.body += _without_writes(Region((s,), ()), self._pointers).body
            return totals

        def through_branch(branch: If, own: Sequence[Atomic]) -> dict[Atomic, Operand]:
            def arm(region: Region) -> Sequence[Operand]:
                found = run(region)
                return (*(region.yields or ()), *(found.get(s, zeros[s]) for s in own))

            then, otherwise = (builder.nested(functools.partial(arm, r)) for r in regions(branch))
            names = {s: Value(s.result.type) for s in own}
            builder.body.append(
                If((*branch.results, *names.values()), branch.condition, then, otherwise, branch.at)
            )
            return dict(names.items())

        def through_loop(block: Statement, own: Sequence[Atomic]) -> dict[Atomic, Operand]:
            loop = as_repeat(block)
            assert loop is not None
            if loop.counter in given and loop.leaves is None:
                return run(loop.body)  # Its variables and results are now undefined.
            more = [
                (Value(zero.type), Value(zero.type), zero) for zero in map(zeros.__getitem__, own)
            ]

            def body() -> Sequence[Operand]:
                found = add(dict(zip(own, (each[1] for each in more), strict=True)), run(loop.body))
                return (*loop.yields, *map(found.__getitem__, own))

            builder.body.append(loop.with_body(builder.nested(body), *more).as_block())
            return dict(zip(own, (each[0] for each in more), strict=True))

        whole = builder.nested(lambda: [*map(run(self._code).__getitem__, scatters)])
        whole = pruned(self._around, whole, self._pointers.own)
        loops = [s for s in walk(whole) if isinstance(s, Loop)]
        defined = {v for s in walk(whole) for v in (*results(s), *getattr(s, "carried", ()))}
        lost = (self._spans.inner & {*uses(whole)}) - defined - given
        has_effects = any(isinstance(s, Store | Atomic | Effect) for s in walk(whole))
        has_counters = not given <= {*self._subscripts.indices}
        is_local = {*uses(whole)}.isdisjoint(self._pointers.own)
        return None if lost or has_effects or (loops and has_counters) or not is_local else whole

    def is_as_guessed(self, builder: HostBuilder, layout: Layout, scatter: Atomic) -> Operand:
        tests, subscripts = [], self._subscripts
        for value in dict.fromkeys(
            v for form in layout.subscripts[scatter].values() for m in form.terms for v in m
        ):
            if (guess := subscripts.guess(value)) and not guess.is_exact:
                tests.append(builder.let("eq", value, evaluated(guess.form, builder.let)))
        return builder.reduce("and", TRUE, *tests)

    def emit(
        self,
        pointer: Operand,
        layout: Layout,
        box: Box,
        parts: Sequence[tuple[Source, Sequence[Atomic], Region]],
        is_new: Operand,
    ) -> None:
        """One region for sources with the same axes. If the array `is_new`, it has no contents yet."""
        builder, let = self._builder, self._builder.let
        axes = sorted(parts[0][0].axes, key=lambda axis: (len(axis[1]), axis[0]), reverse=True)
        items, counts = (
            [Value(INT64) for _ in axes],
            [self._subscripts.count(box[axis]) for axis in axes],
        )

        def item() -> None:
            place = {
                axis: let("add", index, box[axis][0])
                for axis, index in zip(axes, items, strict=True)
            }
            totals: dict[Polynomial, Operand] = {}
            for source, scatters, terms in parts:
                for scatter, term in zip(scatters, self._sum(source, terms, place), strict=True):
                    own = layout.subscripts[scatter].items()
                    fixed = sum(
                        (form * stride_of(a) for a, form in own if a not in place), layout.base
                    )
                    totals[fixed] = let("add", totals[fixed], term) if fixed in totals else term
            for fixed, total in totals.items():
                strides = (evaluated(stride_of(axis), let) for axis in axes)
                aligned = parts[0][1][0].address.aligned
                address = Address(
                    pointer,
                    (evaluated(fixed, let), *place.values()),
                    (_ONE, *strides),
                    aligned,
                    False,
                )
                add_plainly(builder, address, total, is_new)

        body = builder.collected(item)
        is_long = any(isinstance(s, Loop) for s in walk(Region(body, ())))
        opening = Effect(
            tuple(items),
            ITEMS,
            (integer(_LOOPS_WORK if is_long else 1), *counts),
            builder.at,
            "restricted",
        )
        builder.region(opening, Region(body, ()))

    def _sum(
        self, source: Source, terms: Region, place: Mapping[Axis, Operand]
    ) -> Sequence[Operand]:
        """Over the items and iterations that add to one element."""
        builder, let = self._builder, self._builder.let
        zeros = [constant(each.type, 0) for each in terms.yields or ()]

        def one(known: dict[Operand, Operand]) -> Sequence[Operand]:
            tests = []
            for axis, variable, sign, rest in source.solved:
                ends = place[axis], evaluated(rest, let, lambda v: known.get(v, v))
                start, stop = cast(tuple[Operand, Operand], self._span(variable))
                known[variable] = let("sub", *ends[::sign])
                tests += let("le", start, known[variable]), let("lt", known[variable], stop)

            def inside() -> Sequence[Operand]:
                own = duplicate(terms, known)
                builder.body += own.body
                return own.yields or ()

            return builder.branch(builder.reduce("and", *tests), inside, lambda: zeros)

        def over(
            left: Sequence[Value], known: dict[Operand, Operand], totals: Sequence[Operand] | None
        ) -> Sequence[Operand]:
            if not left:
                found = one(known)
                return (
                    found
                    if totals is None
                    else [let("add", *pair) for pair in zip(totals, found, strict=True)]
                )
            span, first = cast(tuple[Operand, Operand], self._span(left[0])), totals or zeros

            def turn(counter: Value, values: Sequence[Operand]) -> Sequence[Operand]:
                return over(left[1:], known | {left[0]: counter}, values)

            return builder.branch(
                let("lt", *span), lambda: repeat(builder, span, first, turn), lambda: first
            )

        return over(source.summed, {}, None)


def add_plainly(builder: HostBuilder, address: Address, term: Operand, is_new: Operand) -> None:
    (total,) = builder.branch(
        is_new,
        lambda: (term,),
        lambda: (builder.let("add", builder.load(address, term.type), term),),
    )
    builder.store(address, total)


def _without_writes(region: Region, pointers: Pointers) -> Region:
    def change(s: Statement) -> Sequence[Statement] | None:
        is_outer = isinstance(s, Store | Atomic) and pointers.is_outside(s.address.pointer)
        return () if is_outer else None

    return rewritten(region, change)
