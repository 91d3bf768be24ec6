"""Launches the adjoint of a region, with as few atomics as it can.

Each load has become an `Accumulate`. One to an element that is the item's own becomes a load and a
store, and others may become gathers. Host code tests what that needs, or else runs the atomics.
"""

import functools
import itertools
from collections import defaultdict
from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple, Protocol

from treadle.compiler.ir.nodes import (
    FALSE,
    TRUE,
    Accumulate,
    Atomic,
    Effect,
    Let,
    Load,
    Operand,
    Region,
    Statement,
    Store,
    Value,
    integer,
)
from treadle.compiler.ir.operations import COSTLY
from treadle.compiler.ir.traversal import joined_operands, substituted, uses, walk, work
from treadle.compiler.ir.types import INT64, POINTER
from treadle.compiler.passes.addresses import element_type
from treadle.compiler.passes.autodiff import snapshots
from treadle.compiler.passes.autodiff.copying import cloned, pruned, rewritten
from treadle.compiler.passes.autodiff.gathers import (
    Gather,
    Gathers,
    Part,
    Source,
    Target,
    add_plainly,
)
from treadle.compiler.passes.autodiff.host import Extent, Surroundings
from treadle.compiler.passes.autodiff.pointers import Pointers
from treadle.compiler.passes.autodiff.spans import Spans
from treadle.compiler.passes.autodiff.structure import structured
from treadle.compiler.passes.autodiff.subscripts import Access, Box, Layout, Subscripts
from treadle.compiler.passes.autodiff.updates import is_beside
from treadle.compiler.passes.autodiff.versions import STRETCHED, never_wrapped, unguarded_first
from treadle.compiler.passes.host_builder import HostBuilder
from treadle.compiler.passes.parallel_regions import inputs_of
from treadle.compiler.passes.polynomials import ZERO, Polynomial
from treadle.compiler.passes.races.shadows import moved, only_uses
from treadle.compiler.requests import SPAN

# Gathers may do so many times the work of the scatters' item, and so much more.
_MOST_REPEATS, _SPARE_WORK = 6, 400
_ZERO = integer(0)


class Shadow(Protocol):
    """The adjoint of an array of host code."""

    def extent(self) -> Extent: ...

    def pointer(self, is_filled: Operand) -> tuple[Operand, Operand]:
        """It, and whether it is new and not zeroed, as it may be if it is about to be `filled`."""

    def is_last_use(self) -> Operand:
        """Whether nothing will read it after this region."""


class Adjoined(NamedTuple):
    opening: Effect
    code: Region
    shadows: Mapping[Operand, Shadow]  # by what stands for each in the code
    meeting: Sequence[tuple[Operand, Operand]]  # the pairs of those that may be one array
    is_simple: bool  # whether no other arrays that it writes can be
    host_lets: Mapping[Operand, Let]


def emit_adjoint(around: Surroundings, builder: HostBuilder, adjoined: Adjoined) -> None:
    _Launches(around, builder, adjoined).emit()


class _Launches:
    def __init__(self, around: Surroundings, builder: HostBuilder, adjoined: Adjoined) -> None:
        self._around, self._builder, self._adjoined = around, builder, adjoined
        opening, pinned = adjoined.opening, {b.capacity for b in around.own if b.capacity}
        self._code = code = pruned(around, structured(adjoined.code, pinned))
        self._meeting = {*adjoined.meeting, *(pair[::-1] for pair in adjoined.meeting)}
        own = {buffer.pointer for buffer in around.own}
        self._pointers = Pointers(code, own, lambda *pair: pair not in self._meeting)
        self._spans = Spans(builder, opening, code)
        indices, self._group = inputs_of(opening)
        self._subscripts = Subscripts(
            self._spans,
            indices,
            adjoined.host_lets,
            joined_operands(code),
            never_wrapped(around, opening, code),
        )
        self._gathers = Gathers(around, builder, self._subscripts, code, self._pointers)
        accesses = [s for s in self._pointers.places if isinstance(s, Load | Store | Atomic)]
        self._accesses = {
            p: [s for s in accesses if s.address.pointer is p] for p in adjoined.shadows
        }
        self._tests: list[Operand] = []
        self._instead: dict[Statement, Callable[[], Sequence[Statement]]] = {}
        self._gathered: list[Gather] = []
        self._taken: list[Operand] = []  # whose cotangents are read from a copy, if they must be
        self._fills: dict[Operand, Operand] = {}  # whether every element is stored to, just once
        self._is_new: dict[Operand, Operand] = defaultdict(lambda: FALSE)

    def _rivals(self, pointer: Operand) -> list[Operand]:
        return [p for p in self._accesses if p is pointer or (p, pointer) in self._meeting]

    def _plan(self, pointer: Operand) -> None:
        scatters = [s for s in self._accesses[pointer] if isinstance(s, Accumulate)]
        rivals = self._rivals(pointer)
        if not scatters or not all(only_uses(self._code, each, bool) for each in rivals):
            return
        others = [s for p in rivals for s in self._accesses[p] if s not in scatters]
        if not (layout := self._subscripts.layout(scatters)):
            return
        left = self._without_gathers(pointer, layout, scatters, others)
        # An item takes its own cotangents, which no other can be adding to.
        if left and not any(isinstance(s, Atomic) for s in others):
            self._keep_own(pointer, layout, left, is_alone=not others and left == scatters)

    def _keep_own(
        self, pointer: Operand, layout: Layout, scatters: Sequence[Atomic], is_alone: bool
    ) -> None:
        subscripts, builder = self._subscripts, self._builder
        is_edged = any(s in self._instead and self._instead[s]() for s in layout.subscripts)
        if (
            is_edged
            or not subscripts.are_own(layout, scatters)
            or not (box := subscripts.box(layout, scatters, False))
        ):
            return
        self._tests.append(subscripts.is_injective(layout, box))
        places = [self._pointers.places[s] for s in scatters]
        forms = [tuple(layout.subscripts[s].get(axis) for axis in layout.axes) for s in scatters]
        if is_alone and not any(p.loops or p.arms for p in places) and _differ(forms):
            self._fills[pointer] = self._covers(
                pointer,
                layout,
                box,
                builder.reduce(
                    "mul", integer(len(scatters)), *self._adjoined.opening.arguments[1:]
                ),
            )
        for s in scatters:
            self._instead[s] = functools.partial(self._plain, s)

    def _plain(self, s: Atomic) -> Sequence[Statement]:
        builder = self._builder
        return builder.collected(
            lambda: add_plainly(
                builder, {s.address: s.arguments[0]}, self._is_new[s.address.pointer]
            )
        )

    def _covers(self, pointer: Operand, layout: Layout, box: Box, count: Operand) -> Operand:
        """Whether so many different elements of a box are all that the array has."""
        let, (low, high) = self._builder.let, self._adjoined.shadows[pointer].extent()
        return let("eq", let("mul", count, integer(layout.size)), let("sub", high, low))

    def _without_gathers(
        self, pointer: Operand, layout: Layout, scatters: list[Accumulate], others: Sequence[Access]
    ) -> Sequence[Atomic]:
        """Plans the gathers, and gives the scatters that are left."""
        subscripts, gathers = self._subscripts, self._gathers
        if subscripts.are_own(layout, scatters) or not self._may_take(self._rivals(pointer)):
            return scatters
        by_source: dict[Source, list[Atomic]] = defaultdict(list)
        for scatter in scatters:
            if source := gathers.source_of(layout, scatter):
                by_source[source].append(scatter)
        terms = {source: gathers.terms(source, own, layout) for source, own in by_source.items()}
        parts = [
            (source, by_source[source], code)
            for source, code in terms.items()
            if code and self._reads_safely(code)
        ]
        parts = self._but_for_own(layout, parts, len(scatters))
        if (
            sum(work(walk(code)) for *_, code in parts)
            > _MOST_REPEATS * work(walk(self._code)) + _SPARE_WORK
        ):
            return scatters
        for axes in dict.fromkeys(source.axes for source, *_ in parts):
            own = [part for part in parts if part[0].axes == axes]
            moved_out = [s for _, each, _ in own for s in each]
            if box := subscripts.box(layout, moved_out, True):
                self._add_gather(
                    Gather([Target(pointer, layout, {axis: axis for axis in axes})], box, own),
                    moved_out,
                )
        if any(s in self._instead for s in scatters):
            self._taken += [
                p for p in self._rivals(pointer) if self._is_read(p) and p not in self._taken
            ]
        return [s for s in scatters if s not in self._instead]

    def _but_for_own(self, layout: Layout, parts: list[Part], count: int) -> list[Part]:
        """A costly term for an item's own element stays with what else the item computes."""
        builder = HostBuilder(self._around.host.sites)
        every = [s for _, scatters, _ in parts for s in scatters]
        if len(every) < count or any(
            self._gathers.is_as_guessed(builder, layout, s) != TRUE for s in every
        ):
            return parts
        own = [part for part in parts if self._subscripts.are_own(layout, part[1])]
        costliest = max(own, key=lambda part: work(walk(part[2])), default=None)
        is_costly = costliest and any(
            isinstance(s, Let) and s.operation in COSTLY for s in walk(costliest[2])
        )
        return [part for part in parts if not (is_costly and part is costliest)]

    def _add_gather(self, gather: Gather, scatters: Sequence[Atomic]) -> None:
        subscripts, let, box = self._subscripts, self._builder.let, gather.box
        pointer, layout, _ = gather.targets[0]
        (low, high), (start, end) = (
            subscripts.reach(layout, box),
            self._adjoined.shadows[pointer].extent(),
        )
        self._tests += (
            subscripts.is_injective(layout, box),
            let("le", start, low),
            let("le", high, end),
        )
        axes = gather.parts[0][0].axes
        forms = {
            tuple(layout.subscripts[s].get(a) for a in layout.axes if a not in axes)
            for s in scatters
        }
        is_first = not self._count_gathers(pointer)
        if (
            is_first
            and self._rivals(pointer) == [pointer]
            and not self._is_read(pointer)
            and _differ([*forms])
        ):
            counts = (subscripts.count(box[axis]) for axis in axes)
            self._fills[pointer] = self._covers(
                pointer, layout, box, self._builder.reduce("mul", integer(len(forms)), *counts)
            )
        self._gathered.append(gather)
        for scatter in scatters:
            self._instead[scatter] = functools.partial(self._at_edges, layout, scatter)

    def _count_gathers(self, pointer: Operand) -> int:
        return sum(each.pointer is pointer for gather in self._gathered for each in gather.targets)

    def _merge_gathers(self) -> None:
        """Those to different arrays from the same items share their work."""
        found: dict[Hashable, Gather] = {}
        for number, gather in enumerate(self._gathered):
            pointer, (source, *_) = gather.targets[0].pointer, gather.parts[0]
            is_alone = len(gather.parts) == 1 == self._count_gathers(pointer)
            key: Hashable = frozenset(each[1:] for each in source.solved), source.summed
            first = found.get(key := key if is_alone else number)
            if first is None:
                found[key] = gather
            elif any(each.pointer in self._rivals(pointer) for each in first.targets):
                found[number] = gather
            else:
                found[key], are_alike = self._gathers.merged(first, gather)
                self._tests.append(are_alike)
        self._gathered = [*found.values()]

    def _at_edges(self, layout: Layout, scatter: Atomic) -> Sequence[Statement]:
        builder = HostBuilder(self._around.host.sites)
        builder.at = scatter.at
        is_elsewhere = builder.let("not", self._gathers.is_as_guessed(builder, layout, scatter))
        builder.when(is_elsewhere, lambda: builder.body.append(scatter))
        return builder.body

    def _is_read(self, pointer: Operand) -> bool:
        return any(not isinstance(s, Accumulate) for s in self._accesses[pointer])

    def _is_as_at_start(self, load: Statement) -> bool:
        """Whether its item cannot have changed the element."""
        assert isinstance(load, Load)
        places, here = self._pointers.places, self._pointers.places[load]
        for write, _ in self._pointers.writes_to(load.address.pointer):
            there = places[write]
            is_apart = isinstance(write, Store) and is_beside(write, load)
            if {*here.loops} & {*there.loops} or (
                there.time < here.time and not (is_apart or here.excludes(there))
            ):
                return False
        return True

    def _reads_safely(self, terms: Region) -> bool:
        """Whether all that it loads is as it was when the region began."""
        loaded = {s.address.pointer for s in walk(terms) if isinstance(s, Load)}
        loads = (
            s for s in self._pointers.places if isinstance(s, Load) and s.address.pointer in loaded
        )
        swaps = (s for s in self._pointers.places if type(s) is Atomic)
        return all(map(self._is_as_at_start, loads)) and not any(swaps)

    def _may_take(self, rivals: Sequence[Operand]) -> bool:
        reads = (
            s for p in rivals for s in self._accesses[p] if not isinstance(s, Accumulate | Store)
        )
        return all(isinstance(s, Load) and self._is_as_at_start(s) for s in reads)

    def emit(self) -> None:
        builder, shadows = self._builder, self._adjoined.shadows
        is_plain = self._group is None and STRETCHED not in str(self._adjoined.opening.detail)
        for pointer in shadows if is_plain else ():
            self._plan(pointer)
        self._merge_gathers()
        holds, self._names = builder.reduce("and", TRUE, *self._tests), dict[Operand, Operand]()
        for pointer, shadow in shadows.items():
            is_filled = builder.let("and", holds, self._fills.get(pointer, FALSE))
            self._names[pointer], self._is_new[pointer] = shadow.pointer(is_filled)
        slowly = ("alone",) * (bool(self._instead) and not self._around.is_offloaded)
        builder.branch(holds, self._quickly, lambda: self._launch(self._code, slowly))

    def _quickly(self) -> tuple[()]:
        """Cotangents whose array may be one that is added to are read from a copy, and zeroed first."""
        builder, let, names = self._builder, self._builder.let, self._names
        zeroing = [s for p in self._taken for s in self._accesses[p] if isinstance(s, Store)]
        pairs = [(p, r) for p in self._taken for r in self._rivals(p) if self._count_gathers(r)]
        is_shared = builder.reduce(
            "or", FALSE, *(TRUE if a is b else let("eq", names[a], names[b]) for a, b in pairs)
        )
        copies = {
            p: builder.branch(
                is_shared, functools.partial(self._copy, p), lambda p=p: (names[p], _ZERO)
            )
            for p in self._taken
        }  # type: ignore[misc]

        def from_copies(code: Region) -> Region:
            for pointer, (copy, shift) in copies.items():
                marked = Value(POINTER)
                code = rewritten(
                    code,
                    lambda s, p=pointer, m=marked: (
                        (replace(s, address=s.address._replace(pointer=m)),)
                        if isinstance(s, Load) and s.address.pointer is p
                        else None
                    ),
                )  # type: ignore[misc]
                code = moved(code, marked, copy, shift)
            return code

        def zero() -> None:
            writes = (
                s
                for s in self._pointers.places
                if isinstance(s, Store | Atomic) and self._pointers.is_outside(s.address.pointer)
            )
            others = {*writes} - {*zeroing}
            self._launch(rewritten(self._code, lambda s: () if s in others else None))

        builder.when(is_shared, zero)
        for gather in self._gathered:
            parts = [(*part[:2], substituted(from_copies(part[2]), names)) for part in gather.parts]
            pointers = (target.pointer for target in gather.targets)
            arrays = {p: (names[p], self._is_new.pop(p, FALSE)) for p in pointers}
            self._gathers.emit(gather._replace(parts=parts), arrays)
        instead = self._instead | dict.fromkeys(zeroing, tuple)
        self._launch(
            from_copies(rewritten(self._code, lambda s: instead[s]() if s in instead else None))
        )
        is_spent = builder.reduce(
            "and", TRUE, *(self._adjoined.shadows[p].is_last_use() for p in self._taken)
        )
        builder.when(let("not", let("or", is_shared, is_spent)), zero)
        return ()

    def _copy(self, pointer: Operand) -> tuple[Operand, Operand]:
        builder, loads = self._builder, [s for s in self._accesses[pointer] if isinstance(s, Load)]
        spans = Spans(builder, self._adjoined.opening, self._code)
        part = (
            spans.reach(loads, self._adjoined.shadows[pointer].extent())
            if loads
            else Extent(_ZERO, _ZERO)
        )
        unit = element_type(self._accesses[pointer][0])
        return snapshots.copy(builder, self._names[pointer], part, unit, _ZERO), builder.let(
            "neg", part.low
        )

    def _launch(self, code: Region, traits: Sequence[str] = ()) -> tuple[()]:
        around, builder, adjoined = self._around, self._builder, self._adjoined
        code = pruned(around, code, self._pointers.own)
        if not any(isinstance(s, Store | Atomic) for s in walk(code)):
            return ()
        code, used = unguarded_first(around, code), set(uses(code))
        is_restricted = (
            adjoined.is_simple
            and not any(used.issuperset(pair) for pair in self._meeting)
            and used.isdisjoint(self._taken)
        )
        summed = {s.address.pointer for s in walk(code) if isinstance(s, Accumulate)}
        is_final = not (around.is_offloaded or around.outer_modes)
        spanned = [p for p in adjoined.shadows if p in summed and is_final and is_restricted]
        spans = [Effect((), SPAN, (p, *adjoined.shadows[p].extent()), builder.at) for p in spanned]
        inputs = tuple(Value(INT64) for _ in adjoined.opening.results)
        names = self._names | dict(zip(adjoined.opening.results, inputs, strict=True))
        detail = " ".join((str(adjoined.opening.detail), *traits, *["restricted"] * is_restricted))
        body = cloned(around, Region((*spans, *code.body), ()), names)
        builder.region(replace(adjoined.opening, results=inputs, detail=detail), body)
        return ()


def _differ(forms: Sequence[tuple[Polynomial | None, ...]]) -> bool:
    """Whether any two of some subscripts differ by a constant along some axis."""

    def are_apart(
        first: tuple[Polynomial | None, ...], second: tuple[Polynomial | None, ...]
    ) -> bool:
        pairs = zip(first, second, strict=True)
        return any(((a or ZERO) - (b or ZERO)).constant for a, b in pairs)

    return all(itertools.starmap(are_apart, itertools.combinations(forms, 2)))
