"""Plans how the adjoint of a region can do with few atomics.

Each load has become an `Accumulate`. One to an element that is the item's own becomes a load and a
store, and others may become gathers. Host code must test what that needs.
"""

import functools
import itertools
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from typing import Protocol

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
    integer,
)
from treadle.compiler.ir.operations import COSTLY
from treadle.compiler.ir.traversal import has_loops, joined_operands, walk, work
from treadle.compiler.passes.autodiff.gather_regions import add_plainly
from treadle.compiler.passes.autodiff.gathers import Gather, Gathers, Part, Source, Target
from treadle.compiler.passes.autodiff.host import Extent, Surroundings
from treadle.compiler.passes.autodiff.pointers import Pointers
from treadle.compiler.passes.autodiff.spans import Spans
from treadle.compiler.passes.autodiff.subscripts import Access, Axis, Box, Layout, Subscripts
from treadle.compiler.passes.autodiff.updates import is_beside
from treadle.compiler.passes.autodiff.versions import STRETCHED, never_wrapped
from treadle.compiler.passes.host_builder import HostBuilder
from treadle.compiler.passes.parallel_regions import inputs_of
from treadle.compiler.passes.polynomials import ZERO, Polynomial
from treadle.compiler.passes.races.shadows import only_uses
from treadle.tuples import NamedTuple

# Gathers may do so many times the work of the scatters' item, and so much more.
_MOST_REPEATS, _SPARE_WORK = 6, 400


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

    @property
    def is_plain(self) -> bool:
        """Whether it has no groups, and broadcasts nothing."""
        return inputs_of(self.opening)[1] is None and STRETCHED not in str(self.opening.detail)

    def may_meet(self, first: Operand, second: Operand) -> bool:
        return (first, second) in self.meeting or (second, first) in self.meeting

    def pointers(self, around: Surroundings) -> Pointers:
        own = {buffer.pointer for buffer in around.own}
        return Pointers(self.code, own, lambda *pair: not self.may_meet(*pair))


class Plan:
    """Needs `structured` code. It appends to the host's, ahead of the region."""

    def __init__(self, around: Surroundings, builder: HostBuilder, adjoined: Adjoined) -> None:
        self._around, self._builder, self._adjoined = around, builder, adjoined
        opening, code = adjoined.opening, adjoined.code
        self.code, self.pointers = code, adjoined.pointers(around)
        self._spans = Spans(builder, opening, code)
        self._subscripts = Subscripts(
            self._spans,
            inputs_of(opening)[0],
            adjoined.host_lets,
            joined_operands(code),
            never_wrapped(around, opening, code),
        )
        self.gathers = Gathers(around, builder, self._subscripts, code, self.pointers)
        accesses = [s for s in self.pointers.places if isinstance(s, Load | Store | Atomic)]
        self.accesses = {
            p: [s for s in accesses if s.address.pointer is p] for p in adjoined.shadows
        }
        self._tests: list[Operand] = []
        self.instead: dict[Statement, Callable[[], Sequence[Statement]]] = {}
        self.gathered: list[Gather] = []
        self.taken: list[Operand] = []  # whose cotangents are read from a copy, if they must be
        self.fills: dict[Operand, Operand] = {}  # whether every element is stored to, just once
        self.is_new: dict[Operand, Operand] = defaultdict(lambda: FALSE)
        for pointer in adjoined.shadows if adjoined.is_plain else ():
            self._plan(pointer)
        self._merge_gathers()
        self.holds = builder.reduce("and", TRUE, *self._tests)

    def rivals(self, pointer: Operand) -> list[Operand]:
        return [p for p in self.accesses if p is pointer or self._adjoined.may_meet(p, pointer)]

    def _plan(self, pointer: Operand) -> None:
        scatters = [s for s in self.accesses[pointer] if isinstance(s, Accumulate)]
        rivals = self.rivals(pointer)
        if not scatters or not all(only_uses(self.code, each, bool) for each in rivals):
            return
        others = [s for p in rivals for s in self.accesses[p] if s not in scatters]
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
        is_edged = any(s in self.instead and self.instead[s]() for s in layout.subscripts)
        if (
            is_edged
            or not subscripts.are_own(layout, scatters)
            or not (box := subscripts.box(layout, scatters, False))
        ):
            return
        self._tests.append(subscripts.is_injective(layout, box))
        places = [self.pointers.places[s] for s in scatters]
        forms = [tuple(layout.subscripts[s].get(axis) for axis in layout.axes) for s in scatters]
        if is_alone and not any(p.loops or p.arms for p in places) and _differ(forms):
            self.fills[pointer] = self._covers(
                pointer,
                layout,
                builder.reduce(
                    "mul", integer(len(scatters)), *self._adjoined.opening.arguments[1:]
                ),
            )
        for s in scatters:
            self.instead[s] = functools.partial(self._plain, s)

    def _plain(self, s: Atomic) -> Sequence[Statement]:
        builder = self._builder
        return builder.collected(
            lambda: add_plainly(
                builder, {s.address: s.arguments[0]}, self.is_new[s.address.pointer]
            )
        )

    def _covers(self, pointer: Operand, layout: Layout, count: Operand) -> Operand:
        """Whether so many different elements are all that the array has."""
        let, (low, high) = self._builder.let, self._adjoined.shadows[pointer].extent()
        return let("eq", let("mul", count, integer(layout.size)), let("sub", high, low))

    def _without_gathers(
        self, pointer: Operand, layout: Layout, scatters: list[Accumulate], others: Sequence[Access]
    ) -> Sequence[Atomic]:
        """Plans the gathers, and gives the scatters that are left."""
        subscripts, gathers = self._subscripts, self.gathers
        if subscripts.are_own(layout, scatters) or not self._may_take(self.rivals(pointer)):
            return scatters
        by_source: dict[Source, list[Atomic]] = defaultdict(list)
        for scatter in scatters:
            if source := gathers.source_of(layout, scatter):
                by_source[source].append(scatter)
        terms = {source: gathers.terms(source, own, layout) for source, own in by_source.items()}
        parts: list[Part] = [
            (source, by_source[source], code)
            for source, code in terms.items()
            if code and self._reads_safely(code)
        ]
        parts = self._but_for_own(layout, parts, len(scatters))
        if (
            sum(work(walk(code)) for *_, code in parts)
            > _MOST_REPEATS * work(walk(self.code)) + _SPARE_WORK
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
        if any(s in self.instead for s in scatters):
            self.taken += [
                p for p in self.rivals(pointer) if self._is_read(p) and p not in self.taken
            ]
        return [s for s in scatters if s not in self.instead]

    def _but_for_own(self, layout: Layout, parts: list[Part], count: int) -> list[Part]:
        """A costly term for an item's own element stays with what else the item computes."""
        builder = HostBuilder(self._around.host.sites)
        every = [s for _, scatters, _ in parts for s in scatters]
        if len(every) < count:  # Beside other atomics, one more after a loop costs next to nothing.
            return [
                p
                for p in parts
                if not (self._subscripts.are_own(layout, p[1]) and has_loops(walk(p[2])))
            ]
        if any(self.gathers.is_as_guessed(builder, layout, s) != TRUE for s in every):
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
        if len(gather.parts) > 1:  # Those of two distant rows would have all the rows between.
            own = (subscripts.box(layout, each, True) or box for _, each, _ in gather.parts)
            reached = self._builder.reduce("add", *(self._volume(each, axes) for each in own))
            self._tests.append(let("le", self._volume(box, axes), let("add", reached, reached)))
        forms = {
            tuple(layout.subscripts[s].get(a) for a in layout.axes if a not in axes)
            for s in scatters
        }
        is_first = not self.count_gathers(pointer)
        if (
            is_first
            and self.rivals(pointer) == [pointer]
            and not self._is_read(pointer)
            and _differ([*forms])
        ):
            count = let("mul", integer(len(forms)), self._volume(box, axes))
            self.fills[pointer] = self._covers(pointer, layout, count)
        self.gathered.append(gather)
        for scatter in scatters:
            self.instead[scatter] = functools.partial(self._at_edges, layout, scatter)

    def _volume(self, box: Box, axes: Iterable[Axis]) -> Operand:
        return self._builder.reduce("mul", *(self._subscripts.count(box[axis]) for axis in axes))

    def count_gathers(self, pointer: Operand) -> int:
        return sum(each.pointer is pointer for gather in self.gathered for each in gather.targets)

    def _merge_gathers(self) -> None:
        """Those to different arrays from the same items share their work."""
        found: dict[Hashable, Gather] = {}
        for number, gather in enumerate(self.gathered):
            pointer, (source, *_) = gather.targets[0].pointer, gather.parts[0]
            is_alone = len(gather.parts) == 1 == self.count_gathers(pointer)
            key: Hashable = frozenset(each[1:] for each in source.solved), source.summed
            first = found.get(key := key if is_alone else number)
            if first is None:
                found[key] = gather
            elif any(each.pointer in self.rivals(pointer) for each in first.targets):
                found[number] = gather
            else:
                found[key], are_alike = self.gathers.merged(first, gather)
                self._tests.append(are_alike)
        self.gathered = [*found.values()]

    def _at_edges(self, layout: Layout, scatter: Atomic) -> Sequence[Statement]:
        builder = HostBuilder(self._around.host.sites)
        builder.at = scatter.at
        is_elsewhere = builder.let("not", self.gathers.is_as_guessed(builder, layout, scatter))
        builder.when(is_elsewhere, lambda: builder.body.append(scatter))
        return builder.body

    def _is_read(self, pointer: Operand) -> bool:
        return any(not isinstance(s, Accumulate) for s in self.accesses[pointer])

    def _reads_safely(self, terms: Region) -> bool:
        """Whether all that it loads is as it was when the region began."""
        loaded = {s.address.pointer for s in walk(terms) if isinstance(s, Load)}
        loads = (
            s for s in self.pointers.places if isinstance(s, Load) and s.address.pointer in loaded
        )
        swaps = (s for s in self.pointers.places if type(s) is Atomic)
        return all(is_as_at_start(self.pointers, s) for s in loads) and not any(swaps)

    def _may_take(self, rivals: Sequence[Operand]) -> bool:
        reads = (
            s for p in rivals for s in self.accesses[p] if not isinstance(s, Accumulate | Store)
        )
        return all(is_as_at_start(self.pointers, s) for s in reads)


def is_as_at_start(pointers: Pointers, load: Statement) -> bool:
    """Whether it is a load, of an element that its item cannot have changed."""
    if not isinstance(load, Load):
        return False
    places, here = pointers.places, pointers.places[load]
    for write, _ in pointers.writes_to(load.address.pointer):
        there = places[write]
        is_apart = isinstance(write, Store) and is_beside(write, load)
        if {*here.loops} & {*there.loops} or (
            there.time < here.time and not (is_apart or here.excludes(there))
        ):
            return False
    return True


def _differ(forms: Sequence[tuple[Polynomial | None, ...]]) -> bool:
    """Whether any two of some subscripts differ by a constant along some axis."""

    def are_apart(
        first: tuple[Polynomial | None, ...], second: tuple[Polynomial | None, ...]
    ) -> bool:
        pairs = zip(first, second, strict=True)
        return any(((a or ZERO) - (b or ZERO)).constant for a, b in pairs)

    return all(itertools.starmap(are_apart, itertools.combinations(forms, 2)))
