"""Keeps the items of users' parallel regions from racing: those of a `prange`, and of a kernel.

Host code does for them what a launcher does for a kernel. It tests what a proof has assumed, looks
whether arrays overlap, and supplies the memory for claims. It has Python search for a witness of
any race that is left, once for each set of numbers in a call.
"""

import functools
from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import replace

from treadle.compiler.ir.nodes import (
    FALSE,
    TOTAL,
    TRUE,
    Atomic,
    Block,
    Constant,
    Effect,
    Kernel,
    Label,
    Operand,
    Region,
    Store,
    Value,
    integer,
)
from treadle.compiler.ir.traversal import (
    definitions,
    has_loops,
    reachable,
    substituted,
    walk,
    with_regions,
)
from treadle.compiler.ir.types import BOOL, INT64, POINTER
from treadle.compiler.job import Inequality, Sites, Slot
from treadle.compiler.passes.check_subgroups import check_subgroups
from treadle.compiler.passes.dce import eliminate_dead_statements
from treadle.compiler.passes.host_builder import HostBuilder
from treadle.compiler.passes.parallel_regions import Outliner, opening_of
from treadle.compiler.passes.races import views
from treadle.compiler.passes.races.accesses import Flow
from treadle.compiler.passes.races.chunks import Chunks
from treadle.compiler.passes.races.contained import may_race, rivals
from treadle.compiler.passes.races.regions import UsersRegion, on_trust
from treadle.compiler.passes.races.resolve import Launch, Resolved, resolve_races
from treadle.compiler.passes.races.shadows import Shadows, moved, only_uses
from treadle.compiler.passes.races.vetting import Vetting
from treadle.compiler.passes.races.views import Origins, View
from treadle.compiler.passes.simplify import simplify
from treadle.compiler.requests import (
    ALONE,
    HOLDS,
    IN_ORDER,
    KERNEL,
    REQUEST,
    SPAN,
    USERS,
    VIEW,
    Request,
)
from treadle.tuples import NamedTuple

# What a size is taken to be, in choosing what a proof may assume.
_SIZE = 1000
_FEW_ITEMS = 32


class Call(NamedTuple):
    """What the pass may know of the call that is being compiled for, and of its target."""

    are_apart: Callable[[int, int], bool]  # whether it may count on that of two arrays' reads
    number: Callable[[Slot], int | None]  # an integer, if it is known
    legalised: Callable[[Kernel], Kernel]
    simd: bool
    is_offloaded: bool
    has_float64: bool


def resolve_launches(host: Kernel, call: Call, sites: Sites, requests: list[Request]) -> Kernel:
    """Needs `inline`, and comes before `outline_regions`. It adds to `requests`."""
    resolver = _Host(host, call, sites, requests)
    region = resolver.rewrite(host.region)
    return resolver.vetting.finish(host._replace(region=region, buffers=tuple(resolver.buffers)))


class _Host:
    def __init__(self, host: Kernel, call: Call, sites: Sites, requests: list[Request]) -> None:
        self.kernel, self.call, self.sites = host, call, sites
        self.builder, self.lets = HostBuilder(sites), definitions(host.region)
        self.origins, self.outliner = Origins(host, call.are_apart), Outliner(host)
        self.vetting, self.buffers = Vetting(host, self.builder, requests), [*host.buffers]
        asked = (s for s in walk(host.region) if isinstance(s, Effect) and s.operation == REQUEST)
        self.answers = {s.results[0] for s in asked if s.results}  # such as a count of threads
        self.shadows = Shadows(self.builder, call.is_offloaded, call.has_float64)
        integers = (p for p in host.parameters if p.slot.part == "value" and p.value.type == INT64)
        self.numbers: dict[Operand, int | None] = {p.value: call.number(p.slot) for p in integers}

    def rewrite(self, region: Region) -> Region:
        def build() -> tuple[Operand, ...] | None:
            for statement in region.body:
                opening = opening_of(statement)
                if (
                    isinstance(statement, Block)
                    and opening
                    and USERS in str(opening.detail).split()
                ):
                    self._resolve(statement.region, opening)
                else:
                    self.builder.body.append(with_regions(statement, self.rewrite))
            return region.yields

        return self.builder.nested(build)

    def _resolve(self, whole: Region, opening: Effect) -> Sequence[Operand]:
        described = [s for s in whole.body if isinstance(s, Effect) and s.operation == VIEW]
        body = Region(whole.body[1 + len(described) :], whole.yields)
        self.builder.at = opening.at
        if not self.outliner.can_outline(opening, body):
            return self.emit_region(opening, body)
        launch = _Launch(self, opening, body, [*map(View.of, described)])
        in_order = replace(opening, detail=f"{opening.detail} {IN_ORDER}")
        is_held = TRUE if launch.is_in_order else launch.has_second_names()
        return self.builder.branch(
            is_held, functools.partial(self.emit_region, in_order, body), launch.emit
        )

    @functools.cached_property
    def stored_arguments(self) -> list[Operand]:
        """The pointers that are put in containers, and that may be the function's parameters."""
        given = [value for value in self.kernel.inputs if value.type == POINTER]
        stores = (s for s in walk(self.kernel.region) if isinstance(s, Store))
        stored = {v for s in stores for v in (s.value, *s.following) if v.type == POINTER}
        return [a for a in given if a in reachable(stored, self.origins.sources)]

    def emit_region(self, opening: Effect, body: Region) -> tuple[()]:
        region = Region((opening, *body.body), body.yields)
        self.builder.body.append(Block((), Label(), region, opening.at))
        return ()


class _Launch:
    """Emits the host code for one region."""

    def __init__(self, host: _Host, opening: Effect, body: Region, arrays: Sequence[View]) -> None:
        self.host, self.builder, self.opening = host, host.builder, opening
        self.is_kernel = KERNEL in str(opening.detail).split()
        self.copies: dict[Operand, Sequence[Operand]] = {}  # the pointer and the shift of each
        self.is_restricted, self.is_in_order = True, False
        while True:
            self.region = UsersRegion(host.kernel, host.lets, opening, body, arrays)
            self.kernel, self.flow = self._prepared()
            self.first = self._resolved(True, False)
            if not (same := self._to_merge()):
                break
            body = substituted(body, same)
            arrays = [v._replace(pointer=same.get(v.pointer, v.pointer)) for v in arrays]

    def _prepared(self) -> tuple[Kernel, Flow]:
        """An array that comes from a list has no view, so it cannot be watched."""
        kernel = check_subgroups(
            eliminate_dead_statements(self.host.call.legalised(self.region.kernel))
        )
        flow = Flow(kernel)
        self.is_in_order = kernel.group is None and may_race(flow)
        unknown = flow.written - self.region.views.keys() - flow.shared
        loose = {a.address.pointer for a in flow.accesses if not unknown.isdisjoint(a.arrays)}
        return kernel._replace(region=on_trust(kernel.region, loose)), flow

    def has_second_names(self) -> Operand:
        """Whether an array that the body names may also be one that it takes out of a container."""
        host, known, tests = self.host, self.region.views, []
        for array in rivals(self.flow, known) if self.kernel.group is None else ():
            is_given = not all(host.origins.differ(array, a) for a in host.stored_arguments)
            if is_given or host.call.is_offloaded:
                return TRUE
            tests.append(Value(BOOL))
            place = array, *views.span(self.builder, known[array])
            self.builder.body.append(Effect((tests[-1],), HOLDS, place, self.builder.at))
        return self.builder.reduce("or", FALSE, *tests)

    def _resolved(self, assumes: bool, wary: bool) -> Resolved:
        def guess(slot: Slot) -> int | None:
            given = self.region.given[slot.read]
            if not assumes or slot.part in ("pointer", "stride") or "int" not in slot.dtype:
                return None
            if isinstance(given, Constant):
                return int(given.value)
            found = self.host.numbers.get(given) if slot.part == "value" else _SIZE
            return 1 if found is None else _SIZE if found > 1 else found

        launch = Launch(guess, lambda _: (), self.region.name, self.host.call.simd, wary)
        return resolve_races(self.kernel, launch, self.host.sites)

    def _doubtful(self) -> Iterator[tuple[int, int]]:
        """The reads of each written array and of another that it may overlap."""
        given, known = self.region.given, self.region.views
        arrays = [read for read in self.first.sharing.arrays if given[read] in known]
        for target in (read for read in arrays if given[read] in self.flow.written):
            for other in arrays:
                if other != target and not self.host.origins.differ(given[target], given[other]):
                    yield target, other

    def _can_copy(self, target: int, other: int) -> bool:
        """A kernel reads an input as it was before the launch."""
        pointer, region = self.region.given[other], self.kernel.region
        is_input = pointer not in self.flow.written
        if not (self.is_kernel and is_input and (target, other) not in self.first.sharing.reloaded):
            return False
        return only_uses(region, pointer, bool)

    def _to_merge(self) -> dict[Operand, Operand]:
        """Two names for one array, which the analysis is better off knowing as one."""
        given, known, base = self.region.given, self.region.views, self.host.origins.base
        for pair in self._doubtful():
            ours, theirs = (given[read] for read in pair)
            is_one = [v.numbers for v in known[ours]] == [v.numbers for v in known[theirs]]
            is_harmless = is_one and pair in self.first.sharing.alike
            if base(ours) is base(theirs) and (is_harmless or not self._can_copy(*pair)):
                return {theirs: ours}
        return {}

    def emit(self) -> tuple[()]:
        self._separate()
        sharing = self.first.sharing
        self.builder.branch(
            self._holds(sharing.assumptions),
            functools.partial(self._vetted, self.first, True),
            lambda: self._vetted(self._resolved(False, False), False),
        )
        return ()

    def _separate(self) -> None:
        """Copy each input that overlaps an output, and refuse what the code cannot allow for."""
        builder, given, known = self.builder, self.region.given, self.region.views
        copied: dict[Operand, Operand] = {}
        reached = (a.arrays for a in self.flow.accesses if a.address.sharing != TOTAL)
        self.is_restricted = all(arrays <= {*known, *self.flow.shared} for arrays in reached)
        for pair in self._doubtful():
            ours, theirs = (known[given[read]] for read in pair)
            meet = views.overlap(builder, ours, theirs)
            if self._can_copy(*pair):
                copied[given[pair[1]]] = builder.let("or", copied.get(given[pair[1]], FALSE), meet)
                continue
            fine = builder.let("not", meet)
            is_alike = pair in self.first.sharing.alike and len(ours) == len(theirs) == 1
            if is_alike and len(ours[0].shape) == len(theirs[0].shape):
                fine = builder.let("or", fine, views.are_one(builder, ours[0], theirs[0]))
                self.is_restricted = False
            builder.check(
                fine,
                "ValueError",
                f"data race: `{ours[0].name}` is written in parallel, and overlaps "
                f"`{theirs[0].name}`. Pass a copy of one of them",
            )
        for pointer, meet in copied.items():
            copy = functools.partial(self.host.shadows.copy, known[pointer])
            self.copies[pointer] = builder.branch(meet, copy, lambda p=pointer: (p, integer(0)))  # type: ignore[misc]

    def _holds(self, assumptions: Collection[Inequality]) -> Operand:
        let, tests = self.builder.let, []
        for terms in assumptions:
            total: Operand = integer(0)
            for coefficient, slots in terms:
                numbers = (let("convert", self.region.given[s.read], type=INT64) for s in slots)
                total = let(
                    "add", total, self.builder.reduce("mul", integer(coefficient), *numbers)
                )
            tests.append(let("le", integer(0), total))
        return self.builder.reduce("and", TRUE, *tests)

    def _vetted(self, resolved: Resolved, assumes: bool) -> tuple[()]:
        sharing = resolved.sharing
        if sharing.sketch is None:
            return self._launch(resolved)
        group = self.kernel.group and self.kernel.group.shape
        suspected = self.host.vetting.ask(self.region, sharing, self.flow.written, group or None)
        written = [a for a in self.flow.accesses if not self.flow.written.isdisjoint(a.arrays)]
        if all(self.flow.from_memory.isdisjoint(access.deciders) for access in written):
            return self._launch(resolved)  # Only a test of the data leaves room for a suspicion.
        wary = self._resolved(assumes, True)
        is_wary = self.builder.let("and", suspected, self._holds(wary.sharing.assumptions))
        self.builder.branch(is_wary, lambda: self._launch(wary), lambda: self._launch(resolved))
        return ()

    def _launch(self, resolved: Resolved) -> tuple[()]:
        kernel, builder, region = resolved.kernel, self.builder, self.region
        kernel = kernel if kernel is self.kernel else eliminate_dead_statements(simplify(kernel))
        body = substituted(kernel.region, {v: region.value_of(v) for v in kernel.extents})
        for parameter in kernel.parameters[len(region.given) :]:
            body = moved(body, parameter.value, *self._claims(parameter.slot))
        for pointer, (new, shift) in self.copies.items():
            body = moved(body, pointer, new, shift)
        self.host.buffers += [b for b in kernel.buffers if b not in self.host.buffers]
        chunks = None
        if self.is_restricted and not self.host.call.is_offloaded:
            chunks = Chunks.plan(
                builder, self.host.shadows, kernel._replace(region=body), region.views
            )
        plainly = functools.partial(self._plainly, kernel, body)
        if chunks is None:
            return plainly()
        opening = replace(self.opening, detail=f"{self.opening.detail} restricted")
        in_chunks = functools.partial(chunks.emit, opening, body, self.host.emit_region)
        builder.branch(chunks.suit(self.opening.arguments[1]), in_chunks, plainly)
        return ()

    def _plainly(self, kernel: Kernel, body: Region) -> tuple[()]:
        builder, region = self.builder, self.region
        atomics = (s.address for s in walk(body) if isinstance(s, Atomic))
        summed = dict.fromkeys(a.pointer for a in atomics if a.sharing != TOTAL)
        spans, afterwards = [], []
        for own in (region.views[p] for p in summed if p in region.views and self.is_restricted):
            pointer, ends, extents = (
                own[0].pointer,
                views.span(builder, own),
                self.opening.arguments[1:],
            )
            body, add_back = self.host.shadows.with_sums(body, pointer, ends, extents)
            afterwards.append(add_back)
            if not self.host.call.is_offloaded:
                spans.append(Effect((), SPAN, (pointer, *ends), builder.at))
        traits = [str(self.opening.detail), *["restricted"] * self.is_restricted]
        traits += [ALONE] * self._has_few_long_items()
        traits += ["idempotent"] * (self.is_restricted and _is_idempotent(kernel, self.flow))
        opening = replace(self.opening, detail=" ".join(traits))
        self.host.emit_region(opening, Region((*spans, *body.body), body.yields))
        for emit in afterwards:
            emit()
        return ()

    def _has_few_long_items(self) -> bool:
        """As when a loop shares work out among threads, each of which should then get an item."""
        extent, *others = self.opening.arguments[1:]
        is_few = (
            extent.value <= _FEW_ITEMS
            if isinstance(extent, Constant)
            else extent in self.host.answers
        )
        return is_few and not (others or self.kernel.group) and has_loops(walk(self.kernel.region))

    def _claims(self, slot: Slot) -> tuple[Operand, Operand]:
        shadows, group = self.host.shadows, self.kernel.group
        if slot.read < 0 and group:
            return shadows.shared_claims(slot.axis, group, self.opening.arguments[1:])
        return shadows.claims(self.region.views[self.region.given[slot.read]], slot.axis)


def _is_idempotent(kernel: Kernel, flow: Flow) -> bool:
    if any(isinstance(statement, Atomic | Effect) for statement in walk(kernel.region)):
        return False
    return all(a.writes or flow.written.isdisjoint(a.arrays) for a in flow.accesses) and all(
        isinstance(array, Value) and array in kernel.inputs
        for a in flow.accesses
        for array in a.arrays
    )
