"""Turns the scatters of an adjoint into gathers, which need no atomics.

An item that read `x[i + 1]` adds to that element's adjoint. Instead, an item for each element `j`
works out what item `j - 1` would add. Where the subscript is a loop's counter, as in a sum over all
pairs, the two change places. A subscript that wraps or is clamped stays a scatter at the edges.
"""

import functools
from collections.abc import Collection, Mapping, Sequence
from typing import TypeAlias, cast

from treadle.compiler.ir.nodes import (
    FALSE,
    TRUE,
    Atomic,
    Effect,
    If,
    Let,
    Loop,
    Operand,
    Region,
    Statement,
    Store,
    Value,
    integer,
)
from treadle.compiler.ir.operations import constant
from treadle.compiler.ir.traversal import regions, results, uses, walk
from treadle.compiler.passes.autodiff.copying import pruned, rewritten
from treadle.compiler.passes.autodiff.host import Surroundings
from treadle.compiler.passes.autodiff.pointers import Pointers
from treadle.compiler.passes.autodiff.repeats import Repeat, as_repeat
from treadle.compiler.passes.autodiff.subscripts import Axis, Box, Layout, Subscripts
from treadle.compiler.passes.host_builder import HostBuilder
from treadle.compiler.passes.polynomials import Polynomial, evaluated
from treadle.tuples import NamedTuple

_ZERO, _ONE = integer(0), integer(1)


class Source(NamedTuple):
    """For some scatters that go to the same element but for fixed subscripts: which item that is.

    Along each axis, the subscript is that axis's `solved` variable, with a sign, plus its `rest`.
    """

    solved: tuple[tuple[Axis, Value, int, Polynomial], ...]
    summed: tuple[Value, ...]  # the other variables, over all whose values an element sums

    @property
    def axes(self) -> frozenset[Axis]:
        return frozenset(each[0] for each in self.solved)


Part: TypeAlias = tuple[Source, Sequence[Atomic], Region]  # with the `terms` of those scatters


class Target(NamedTuple):
    pointer: Operand
    layout: Layout
    axes: Mapping[Axis, Axis]  # its own, for each of the gather's


class Gather(NamedTuple):
    """One region, whose sources have the same axes."""

    targets: Sequence[Target]
    box: Box
    parts: Sequence[Part]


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
        self._around, self._builder, self.subscripts = around, builder, subscripts
        self._code, self._pointers, self._spans = code, pointers, subscripts.spans

    def span(self, variable: Value) -> tuple[Operand, Operand] | None:
        """The range of an index, or of a counter over all items, which must use about half."""
        loop, spans = self._spans.loops.get(variable), self._spans
        if loop is None:
            return _ZERO, spans.extents[variable]
        moving = self._moving_ends(variable)
        if (
            loop.step != _ONE
            or len(moving) > 1
            or any(self.subscripts.exactly(e) is None for e in moving)
        ):
            return None
        start, stop = spans.range_of(loop.start), spans.range_of(loop.stop)
        return start and stop and (start[0], stop[1])

    def _moving_ends(self, counter: Value) -> list[Operand]:
        """Those of its loop that differ between items, as in a sum over each pair once."""
        loop = self._spans.loops.get(counter)
        ends = (loop.start, loop.stop) if loop else ()
        return [end for end in ends if not self._spans.is_uniform(end)]

    def source_of(self, layout: Layout, scatter: Atomic) -> Source | None:
        """None if it must stay a scatter, or if many items would only be summed in one."""
        subscripts, solved, named = self.subscripts, [], dict[Value, None]()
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
        if not solved or not all(map(self.span, named)):
            return None
        if chosen <= {*subscripts.indices} and not {*subscripts.indices}.isdisjoint(summed):
            return None
        return Source(tuple(solved), summed)

    def terms(self, source: Source, scatters: Sequence[Atomic], layout: Layout) -> Region | None:
        """What one item adds by them, with the counters of the source left free. It yields each."""
        builder, given = HostBuilder(self._around.host.sites), {each[1] for each in source.solved}
        given.update(source.summed)
        zeros = {s: constant(s.result.type, 0) for s in scatters}
        entered, summing = self._entry_tests(given), set[Value]()

        def add(
            first: Mapping[Atomic, Operand], more: Mapping[Atomic, Operand]
        ) -> dict[Atomic, Operand]:
            return {
                **more,
                **{s: plus(builder, n, more[s]) if s in more else n for s, n in first.items()},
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
                    totals = add(totals, through_branch(s, own))
                elif own:
                    totals = add(totals, through_loop(s, own))
                elif isinstance(s, Let) and (known := entered.get((s.operation, *s.arguments))):
                    builder.name(s.result, known)
                elif isinstance(s, Let) and self.subscripts.is_unwrapped(s):
                    builder.name(s.result, s.arguments[0])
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

        def once(loop: Repeat, own: Sequence[Atomic]) -> dict[Atomic, Operand]:
            """Its variables and results are then undefined."""
            if not self._moving_ends(loop.counter):
                return run(loop.body)
            let, stop = builder.let, cast(Operand, loop.stop)
            is_made = let("and", let("le", loop.start, loop.counter), let("lt", loop.counter, stop))
            found = builder.branch(
                is_made,
                lambda: [*map(run(loop.body).__getitem__, own)],
                lambda: [zeros[s] for s in own],
            )
            return dict(zip(own, found, strict=True))

        def through_loop(block: Statement, own: Sequence[Atomic]) -> dict[Atomic, Operand]:
            loop = as_repeat(block)
            assert loop is not None
            if loop.counter in given and loop.leaves is None:
                return once(loop, own)
            summing.add(loop.counter)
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
        # Any other loop would run again for each turn of those that are gone.
        loops = [s for s in walk(whole) if isinstance(s, Loop) and summing.isdisjoint(s.carried)]
        defined = {v for s in walk(whole) for v in (*results(s), *getattr(s, "carried", ()))}
        lost = (self._spans.inner & {*uses(whole)}) - defined - given
        has_effects = any(isinstance(s, Store | Atomic | Effect) for s in walk(whole))
        has_counters = not given <= {*self.subscripts.indices}
        is_local = {*uses(whole)}.isdisjoint(self._pointers.own)
        return None if lost or has_effects or (loops and has_counters) or not is_local else whole

    def _entry_tests(self, counters: Collection[Value]) -> dict[tuple[object, ...], Operand]:
        """How the tests come out that decide whether some loops run at all, if they do."""
        found: dict[tuple[object, ...], Operand] = {}
        even = (counter for counter in counters if not self._moving_ends(counter))
        for loop in filter(None, map(self._spans.loops.get, even)):
            ends, length = [(loop.start, loop.stop)], self._spans.lets.get(loop.stop)
            if length and length.operation == "sub" and loop.start == _ZERO:
                ends.append((length.arguments[1], length.arguments[0]))
            for start, stop in ends:
                found |= {("lt", start, stop): TRUE, ("le", stop, start): FALSE}
        return found

    def is_as_guessed(self, builder: HostBuilder, layout: Layout, scatter: Atomic) -> Operand:
        tests, subscripts = [], self.subscripts
        for value in dict.fromkeys(
            v for form in layout.subscripts[scatter].values() for m in form.terms for v in m
        ):
            if (guess := subscripts.guess(value)) and not guess.is_exact:
                tests.append(builder.let("eq", value, evaluated(guess.form, builder.let)))
        return builder.reduce("and", TRUE, *tests)

    def merged(self, first: Gather, second: Gather) -> tuple[Gather, Operand]:
        """For two with one part each, from the same items. Also whether their boxes are alike."""
        (source, ours, _), (other, theirs, _) = first.parts[0], second.parts[0]
        by_variable = {variable: axis for axis, variable, *_ in other.solved}
        axes = {axis: by_variable[variable] for axis, variable, *_ in source.solved}
        targets = (*first.targets, second.targets[0]._replace(axes=axes))
        every = {s: own for target in targets for s, own in target.layout.subscripts.items()}
        scatters, layout = (*ours, *theirs), targets[0].layout._replace(subscripts=every)
        part = source, scatters, cast(Region, self.terms(source, scatters, layout))
        ends = (zip(first.box[a], second.box[b], strict=True) for a, b in axes.items())
        tests = (self._builder.let("eq", *pair) for pairs in ends for pair in pairs)
        return Gather(targets, first.box, (part,)), self._builder.reduce("and", TRUE, *tests)


def plus(builder: HostBuilder, total: Operand, term: Operand) -> Value:
    """The terms of an adjoint have no order, so lanes may share them."""
    builder.body.append(Let(new := Value(total.type), "add", (total, term), builder.at, "fast"))
    return new


def _without_writes(region: Region, pointers: Pointers) -> Region:
    def change(s: Statement) -> Sequence[Statement] | None:
        is_outer = isinstance(s, Store | Atomic) and pointers.is_outside(s.address.pointer)
        return () if is_outer else None

    return rewritten(region, change)
