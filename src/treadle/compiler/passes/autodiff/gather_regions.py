"""Launches a gather: an item for each element of an adjoint, which sums what is due to it.

Where the elements are few and their sums long, as for weights that every item reads, each sum is
split into pieces. A second region adds those in order, so the result does not depend on timing.
"""

import functools
import itertools
from collections.abc import Callable, Mapping, Sequence
from typing import cast

from treadle.compiler.ir.nodes import Address, Atomic, Effect, Operand, Region, Value, integer
from treadle.compiler.ir.operations import constant
from treadle.compiler.ir.traversal import duplicate, has_loops, walk
from treadle.compiler.ir.types import FLOAT64, INT64
from treadle.compiler.passes.autodiff.gathers import Gather, Gathers, Source, plus
from treadle.compiler.passes.autodiff.host import Surroundings
from treadle.compiler.passes.autodiff.repeats import repeat
from treadle.compiler.passes.autodiff.subscripts import Axis, Layout, stride_of
from treadle.compiler.passes.autodiff.versions import unguarded_first
from treadle.compiler.passes.host_builder import HostBuilder
from treadle.compiler.passes.polynomials import Polynomial, evaluated
from treadle.compiler.requests import GATHER, ITEMS, STENCIL

_ZERO, _ONE = integer(0), integer(1)
_LOOPS_WORK = 1024  # what the loops of an item are taken to make
# The items that keep a CPU and an accelerator busy, and the limits on the pieces of a sum.
_ENOUGH_ITEMS, _MOST_PIECES, _LEAST_TERMS = (1 << 10, 1 << 18), 1024, 64
# A float32 sum loses digits beyond so many terms. It is split if its pieces need no more words.
_NARROW_TERMS, _PARTIALS = 1 << 10, 1 << 22

Span = tuple[Operand, Operand]


class GatherRegion:
    """For each target, `arrays` has the host's pointer, and whether it has no contents yet."""

    def __init__(
        self,
        around: Surroundings,
        builder: HostBuilder,
        gathers: Gathers,
        gather: Gather,
        arrays: Mapping[Operand, tuple[Operand, Operand]],
    ) -> None:
        self._around, self._builder, self._gather, self._arrays = around, builder, gather, arrays
        self._span = cast(Callable[[Value], Span], gathers.span)
        self._varies, axes = gathers.subscripts.varies, gather.parts[0][0].axes
        self._axes = sorted(axes, key=lambda axis: (len(axis[1]), axis[0]), reverse=True)
        self._counts = [gathers.subscripts.count(gather.box[axis]) for axis in self._axes]
        self._scatters = [s for _, scatters, _ in gather.parts for s in scatters]

    def emit(self) -> None:
        builder, let, counts = self._builder, self._builder.let, self._counts
        if not any(source.summed for source, *_ in self._gather.parts):
            return self._launch(counts, lambda items: self._add(items, self._terms(items, None)))
        pieces = self._pieces()
        strides, is_whole = builder.word_strides((pieces, *counts)), let("eq", pieces, _ONE)
        size = let("mul", strides[0], integer(len(self._scatters)))
        partials = builder.allocate(let("select", is_whole, integer(8), size))

        def places(indices: Sequence[Operand]) -> list[Address]:
            rows = (integer(row) for row in range(len(self._scatters)))
            return [Address(partials, (r, *indices), strides, True, False) for r in rows]

        def sum_piece(indices: Sequence[Value]) -> None:
            terms = self._terms(indices[1:], (indices[0], pieces))
            builder.branch(
                is_whole,
                lambda: self._add(indices[1:], terms),
                lambda: ([*map(builder.store, places(indices), terms)], ())[1],
            )

        def add_pieces(items: Sequence[Value]) -> None:
            def turn(piece: Value, totals: Sequence[Operand]) -> Sequence[Operand]:
                terms = map(builder.load, places((piece, *items)), (t.type for t in totals))
                return [*map(functools.partial(let, "add"), totals, terms)]

            zeros = [constant(s.result.type, 0) for s in self._scatters]
            self._add(items, repeat(builder, (_ZERO, pieces), zeros, turn))

        self._launch([pieces, *counts], sum_piece)
        return builder.when(let("not", is_whole), lambda: self._launch(counts, add_pieces))

    def _pieces(self) -> Operand:
        """Each is some of the values of the first variable that its sum runs over."""
        builder, let, limits = self._builder, self._builder.let, []
        for source, _, code in (part for part in self._gather.parts if part[0].summed):
            lengths = [let("max", let("sub", *self._span(v)[::-1]), _ZERO) for v in source.summed]
            least = 1 if has_loops(walk(code)) else _LEAST_TERMS
            worthwhile = let("udiv", builder.reduce("mul", *lengths), integer(least))
            limits.append(let("min", lengths[0], worthwhile))
        elements = let("max", builder.reduce("mul", *self._counts), _ONE)
        wanted = let("udiv", integer(_ENOUGH_ITEMS[self._around.is_offloaded]), elements)
        limit = builder.reduce("max", *limits)
        if any(s.result.type != FLOAT64 for s in self._scatters):
            short = let("udiv", limit, integer(_NARROW_TERMS // _LEAST_TERMS))
            wanted = let(
                "max", wanted, let("min", short, let("udiv", integer(_PARTIALS), elements))
            )
        most = builder.reduce("min", wanted, integer(_MOST_PIECES), limit)
        return let("max", most, _ONE)

    def _launch(self, extents: Sequence[Operand], item: Callable[[list[Value]], object]) -> None:
        builder, indices = self._builder, [Value(INT64) for _ in extents]
        code = Region(builder.collected(lambda: (item(indices), None)[1]), ())
        body = unguarded_first(self._around, code)
        cost, traits = _LOOPS_WORK if has_loops(walk(body)) else 1, f"restricted {STENCIL} {GATHER}"
        builder.region(
            Effect((*indices,), ITEMS, (integer(cost), *extents), builder.at, traits), body
        )

    def _place(self, items: Sequence[Value]) -> dict[Axis, Operand]:
        pairs, box = zip(self._axes, items, strict=True), self._gather.box
        return {axis: self._builder.let("add", index, box[axis][0]) for axis, index in pairs}

    def _terms(self, items: Sequence[Value], piece: Span | None) -> list[Operand]:
        """One for each scatter. A `piece` is a number, and how many there are."""
        place, parts = self._place(items), self._gather.parts
        return [t for source, _, code in parts for t in self._sum(source, code, place, piece)]

    def _add(self, items: Sequence[Value], sums: Sequence[Operand]) -> tuple[()]:
        place, terms = self._place(items), dict(zip(self._scatters, sums, strict=True))
        for target in self._gather.targets:
            own = {target.axes[axis]: index for axis, index in place.items()}
            self._add_to(target.layout, own, terms, *self._arrays[target.pointer])
        return ()

    def _add_to(
        self,
        layout: Layout,
        place: Mapping[Axis, Operand],
        terms: Mapping[Atomic, Operand],
        pointer: Operand,
        is_new: Operand,
    ) -> None:
        let, totals = self._builder.let, dict[Polynomial, Operand]()
        scatters = [s for s in terms if s in layout.subscripts]
        for s in scatters:
            others = (f * stride_of(a) for a, f in layout.subscripts[s].items() if a not in place)
            fixed = sum(others, layout.base)
            totals[fixed] = let("add", totals[fixed], terms[s]) if fixed in totals else terms[s]
        strides = (_ONE, *(evaluated(stride_of(axis), let) for axis in place))
        sums = {}
        for fixed, total in totals.items():
            indices = (evaluated(fixed, let), *place.values())
            sums[Address(pointer, indices, strides, scatters[0].address.aligned, False)] = total
        # Two that differ by one of the host's numbers may be the same, as `a[4]` and `a[-1]` may.
        are_apart = all((a - b).constant for a, b in itertools.combinations(totals, 2))
        for batch in [sums] if are_apart else ({address: term} for address, term in sums.items()):
            add_plainly(self._builder, batch, is_new)

    def _is_sole(self, rest: Polynomial) -> bool:
        """Whether just one variable's values make up the box along its axis."""
        return len(self._gather.parts) == 1 and not any(map(self._varies, rest.variables))

    def _share(self, span: Span, number: Operand, pieces: Operand) -> Span:
        let, (start, stop) = self._builder.let, span
        length = let("max", let("sub", stop, start), _ZERO)
        step = let("udiv", let("add", length, let("sub", pieces, _ONE)), pieces)
        first = let("add", start, let("mul", number, step))
        return first, let("min", let("add", first, step), stop)

    def _sum(
        self, source: Source, terms: Region, place: Mapping[Axis, Operand], piece: Span | None
    ) -> Sequence[Operand]:
        """Over the items and iterations that add to one element."""
        builder, let = self._builder, self._builder.let
        zeros = [constant(each.type, 0) for each in terms.yields or ()]

        def over(
            left: Sequence[Value], known: dict[Operand, Operand], totals: Sequence[Operand] | None
        ) -> Sequence[Operand]:
            tests, known, first = list[Operand](), dict(known), totals or zeros
            for axis, variable, sign, rest in source.solved:
                if variable not in known and {*left}.isdisjoint(rest.variables):
                    ends = place[axis], evaluated(rest, let, lambda v: known.get(v, v))
                    start, stop = self._span(variable)
                    known[variable] = let("sub", *ends[::sign])
                    if self._is_sole(rest):
                        tests.append(let("lt", start, stop))
                    else:
                        tests += let("le", start, known[variable]), let("lt", known[variable], stop)

            def turn(counter: Value, values: Sequence[Operand]) -> Sequence[Operand]:
                return over(left[1:], known | {left[0]: counter}, values)

            def inside() -> Sequence[Operand]:
                if left:
                    found: Sequence[Operand] = repeat(builder, span, zeros, turn)
                else:
                    own = duplicate(terms, known)
                    builder.body += own.body
                    found = own.yields or ()
                return [*map(functools.partial(plus, builder), totals, found)] if totals else found

            span = self._span(left[0]) if left else (_ZERO, _ONE)
            span = self._share(span, *piece) if piece and not totals else span
            return builder.branch(
                builder.reduce("and", let("lt", *span), *tests), inside, lambda: first
            )

        return over(source.summed, {}, None)


def add_plainly(builder: HostBuilder, terms: Mapping[Address, Operand], is_new: Operand) -> None:
    """To different elements. If the array `is_new`, it has no contents yet."""

    def sums() -> Sequence[Operand]:
        old = [builder.load(address, term.type) for address, term in terms.items()]
        return [*map(functools.partial(builder.let, "add"), old, terms.values())]

    for pair in zip(terms, builder.branch(is_new, lambda: [*terms.values()], sums), strict=True):
        builder.store(*pair)
