"""The adjoint of a parallel region: another, each of whose items runs its original again and back.

What the original reads, and something overwrites, is saved for it: by each item, if that is a few
numbers, and otherwise in a copy of the part of the array that the region can reach.
"""

import itertools
from collections.abc import Callable, Collection, Sequence
from dataclasses import replace
from typing import cast

from treadle.compiler.ir.nodes import (
    FALSE,
    Accumulate,
    Address,
    Atomic,
    Block,
    Effect,
    Load,
    Operand,
    Region,
    Statement,
    Store,
    Value,
    integer,
)
from treadle.compiler.ir.totals import total_type
from treadle.compiler.ir.traversal import (
    definitions,
    free_values,
    joined_operands,
    reachable,
    results,
    substituted,
    walk,
)
from treadle.compiler.ir.types import INT64, POINTER
from treadle.compiler.passes.addresses import element_type
from treadle.compiler.passes.autodiff import snapshots, turns
from treadle.compiler.passes.autodiff.adjoint_regions import emit_adjoint
from treadle.compiler.passes.autodiff.adjoints import Adjoints
from treadle.compiler.passes.autodiff.copying import cloned, pruned, rewritten
from treadle.compiler.passes.autodiff.host import Extent, refuse
from treadle.compiler.passes.autodiff.loops import follows_counter
from treadle.compiler.passes.autodiff.pointers import Pointers, is_contained
from treadle.compiler.passes.autodiff.repeats import as_repeat
from treadle.compiler.passes.autodiff.reverse_mode import Reversal, Setting
from treadle.compiler.passes.autodiff.scatters import Adjoined
from treadle.compiler.passes.autodiff.spans import Spans
from treadle.compiler.passes.autodiff.structure import structured
from treadle.compiler.passes.autodiff.updates import Parallel, is_beside, summed
from treadle.compiler.passes.autodiff.versions import STRETCHED
from treadle.compiler.passes.host_builder import element_at
from treadle.compiler.passes.parallel_regions import inputs_of
from treadle.compiler.passes.races import views
from treadle.compiler.passes.races.shadows import moved, only_uses
from treadle.compiler.passes.races.views import View
from treadle.compiler.requests import ALLOCATE, ALONE, KERNEL, USERS, VIEW, WHOLE_GROUPS

# An item saves up to so many of its loads from one array.
_FEW_LOADS = 3
_ZERO = integer(0)


def pull(outer: Reversal, block: Block) -> None:
    writes = (s for s in walk(block.region) if isinstance(s, Store | Atomic))
    if any(s.address.pointer in outer.active and element_type(s).is_float for s in writes):
        _Region(outer, block).pull()


class _Shadow:
    def __init__(self, outer: Reversal, primal: Operand, block: Block) -> None:
        self._outer, self.primal, self._block = outer, primal, block
        self.instead: Operand | None = None  # where it is summed for now

    def extent(self) -> Extent:
        found = self._outer.handles.extent_of(self._outer.builder, self.primal)
        if found is None:
            refuse(self._outer.host, self._block.at, "a store to an array from outside")
        return found

    def pointer(self, is_filled: Operand) -> tuple[Operand, Operand]:
        if self.instead:
            return self.instead, FALSE
        return self._outer.memory.shadow_to_fill(self.primal, is_filled)

    def is_last_use(self) -> Operand:
        """As for the temporary through which an assignment goes, if its two sides overlap."""
        outer, builder = self._outer, self._outer.builder
        pointers, cells = outer.pointers, outer.handles.of
        leaves = pointers.leaves(self.primal)
        others = [p for p in leaves if not _is_unwritten(outer, p, self._block)]
        born = (pointers.places[pointers.makers[p]] for p in others if p in pointers.makers)
        here = pointers.places[self._block]
        are_near = all(
            place.arms <= here.arms and {*place.loops} <= {*here.loops} for place in born
        )
        if not are_near or (others and not all(p in cells for p in (self.primal, *others))):
            return FALSE
        # To compare the arrays' own pointers would keep them alive.
        tests = (builder.let("eq", cells[self.primal], cells[p]) for p in others)
        return builder.let("not", builder.reduce("or", FALSE, *tests))


def _is_unwritten(outer: Reversal, pointer: Operand, block: Block) -> bool:
    """Whether it is to a new array, to which a region is the first to store."""
    host, here = outer.pointers, outer.pointers.places[block]
    if not host.is_made_by(pointer, ALLOCATE):
        return False
    born = host.places[host.makers[pointer]]
    if not {*born.loops} >= {*here.loops}:
        return False
    earlier = (
        target
        for write, target in host.writes_to(pointer)
        if born.time < host.places[write].time < here.time
    )
    return all(outer.are_apart(target, pointer) for target in earlier)


class _Region:
    def __init__(self, outer: Reversal, block: Block) -> None:
        self._outer, self._block, self._builder = outer, block, outer.builder
        around, self._apart = outer.around, outer.are_apart
        parallel = self._parallel = Parallel.of(block)
        self._opening, self._is_users = parallel.opening, USERS in parallel.traits
        self._primal = structured(parallel.body, {b.capacity for b in around.own if b.capacity})
        self._body = summed(around, self._primal, self._apart) if self._is_users else self._primal
        self._pointers = Pointers(self._body, {b.pointer for b in around.own}, self._apart)
        accesses = (s for s in self._pointers.places if isinstance(s, Load | Store | Atomic))
        self._accesses = [s for s in accesses if self._pointers.is_outside(s.address.pointer)]
        self._caches: dict[Load, Load] = {}  # for a load, what reads its saved value
        self._copied: list[Operand] = []
        self._rerun: list[Operand] = []  # the arrays in copies of which the items store again
        self._most_turns = Value(INT64)

    def _through(self, pointer: Operand) -> list[Load | Store | Atomic]:
        return [s for s in self._accesses if pointer in self._pointers.roots(s.address.pointer)]

    def _is_input(self, pointer: Operand) -> bool:
        """Whether items only read through it, and only what was there before the region."""
        is_read_only = all(isinstance(s, Load) for s in self._through(pointer))
        return is_read_only and not self._pointers.is_reloaded(pointer)

    def _choose_what_to_save(self) -> None:
        pointers = self._pointers
        for pointer in pointers.outer:
            loads = [
                s for s in self._through(pointer) if isinstance(s, Load) and not is_contained(s)
            ]
            if not loads or not self._outer.is_overwritten(self._block, pointer):
                continue
            is_reloaded = self._pointers.is_reloaded(pointer)
            is_plain = all(
                not pointers.places[s].loops and s.address.pointer is pointer for s in loads
            )
            if is_plain and (len(loads) <= _FEW_LOADS or is_reloaded):
                self._caches |= {s: replace(s, address=self._cache_for(s)) for s in loads}
            elif is_reloaded:
                rivals = [p for p in pointers.outer if pointers.meet(p, pointer)]
                self._rerun += [p for p in rivals if not (p in self._rerun or self._is_input(p))]
            else:
                self._copied.append(pointer)
        self._copied = [pointer for pointer in self._copied if pointer not in self._rerun]
        for load in [load for load in self._caches if load.address.pointer in self._rerun]:
            del self._caches[load]

    def _cache_for(self, load: Load) -> Address:
        strides = tuple(Value(INT64) for _ in self._opening.arguments[2:])
        steps: tuple[Operand, ...] = (*strides, integer(load.results[0].type.size))
        return Address(Value(POINTER), inputs_of(self._opening)[0], steps, True, False, "owned")

    def pull(self) -> None:
        outer, around, pointers = self._outer, self._outer.around, self._pointers
        if self._body.yields is None:
            return
        self._choose_what_to_save()
        own = {buffer.pointer for buffer in around.own}
        seeds = [v for v in free_values(self._body) if v in outer.active and v not in own]
        shadows: dict[Operand, Operand] = {v: Value(POINTER) for v in seeds if v.type == POINTER}
        stores = [s for s in self._accesses if not isinstance(s, Load)]
        kept = {s for pointer in self._rerun for s in self._through(pointer)}
        instead: dict[Statement, Sequence[Statement]] = {s: () for s in stores if s not in kept}
        instead |= {load: (cached,) for load, cached in self._caches.items()}
        shared = self._shared_stores()
        group = inputs_of(self._opening)[1]
        setting = Setting(
            False,
            self._apart,
            shadows,
            {},
            False,
            group and group.shape,
            instead,
            self._first_stores(shared),
            shared,
            self._most_turns if self._rerun and self._has_open_loops() else None,
        )
        written = [
            root for s in stores for root in pointers.roots(s.address.pointer) if root in shadows
        ]
        inputs = tuple(Value(INT64) for _ in self._opening.results)
        code = self._item(
            Reversal(around, self._body, (seeds, written), setting, outer.constructs), seeds
        )
        code = cloned(around, code, dict(zip(self._opening.results, inputs, strict=True)))
        if not code.body:
            return
        code, used = self._with_saved(code), set(free_values(code))
        wanted = [pointer for pointer, own in shadows.items() if own in used]
        given = {pointer: _Shadow(outer, pointer, self._block) for pointer in wanted}
        afterwards = {pointer: self._set_apart(given[pointer], given) for pointer in wanted}
        traits = (
            t for t in self._parallel.traits if t in (WHOLE_GROUPS, STRETCHED, ALONE) or "=" in t
        )
        opening = replace(self._opening, results=inputs, detail=" ".join(traits))
        apart = {(p, out) for p in wanted if afterwards[p] for out in written}
        pairs = (p for p in itertools.combinations(wanted, 2) if apart.isdisjoint((p, p[::-1])))
        meeting = [(shadows[a], shadows[b]) for a, b in pairs if not self._apart(a, b)]
        arrays = {shadows[pointer]: shadow for pointer, shadow in given.items()}
        is_simple = len(self._rerun) <= 1
        emit_adjoint(
            around, self._builder, Adjoined(opening, code, arrays, meeting, is_simple, outer.lets)
        )
        for finish in filter(None, afterwards.values()):
            finish()

    def _has_open_loops(self) -> bool:
        """Whether host code cannot tell how long one is."""
        spans, loops = (
            Spans(self._builder, self._opening, self._body),
            map(as_repeat, walk(self._body)),
        )
        ends = (end for loop in loops if loop for end in (loop.start, loop.stop))
        return any(end is None or not spans.is_uniform(end) for end in ends)

    def _item(self, inner: Reversal, seeds: Sequence[Operand]) -> Region:
        builder = inner.builder

        def reverse() -> Sequence[Operand]:
            adjoints: Adjoints = {}
            with inner.memory.mirroring(inner.region):
                inner.pull(inner.region, adjoints)
                builder.at = self._opening.at
                for number in (each for each in seeds if each in adjoints):
                    type = total_type(number.type, inner.around.has_float64)
                    term = builder.let("convert", inner.taken(adjoints, number), type=type)
                    place = self._outer.memory.total_for(number, type)
                    builder.body.append(Accumulate(Value(type), "add", place, (term,), builder.at))
            return ()

        backward, inner.sweep.is_rerun = builder.nested(reverse), True
        forward = builder.collected(lambda: inner.sweep.emit(inner.region.body))
        buffers = {buffer.pointer for buffer in inner.around.own}
        whole = pruned(inner.around, Region((*forward, *backward.body), ()), buffers)
        is_idle = not any(isinstance(s, Store | Atomic) for s in walk(whole))
        return Region((), ()) if is_idle else whole

    def _shared_stores(self) -> set[Statement]:
        """Those that several items may make to one element, whose adjoint only one may take."""
        body, indices = self._body, set(inputs_of(self._opening)[0])
        sources = joined_operands(body) | {
            v: [*let.arguments] for v, let in definitions(body).items()
        }
        loaded = {value for s in walk(body) if isinstance(s, Load) for value in s.results}
        found: set[Statement] = set()
        for store in (s for s in self._accesses if isinstance(s, Store)):
            behind = reachable(store.address.indices, sources)
            is_listed = not loaded.isdisjoint(behind)
            is_own = indices <= behind or not self._is_users
            if not is_own or (is_listed and "restricted" not in self._parallel.traits):
                found.add(store)
        return found

    def _first_stores(self, shared: set[Statement]) -> set[Statement]:
        """Those that fill a new array, whose adjoint nothing asks for afterwards."""
        found, is_fill = set[Statement](), "idempotent" in self._parallel.traits
        for pointer in self._pointers.outer:
            if not _is_unwritten(self._outer, self._outer.handles.base(pointer), self._block):
                continue
            stores = [write for write, _ in self._pointers.writes_to(pointer)]
            if shared.isdisjoint(stores) and (is_fill or self._are_distinct(stores)):
                found.update(stores)
        return found

    def _are_distinct(self, stores: Sequence[Statement]) -> bool:
        """Whether one item's stores go to different elements."""
        places, lets = self._pointers.places, definitions(self._body)
        plain = [s for s in stores if isinstance(s, Store)]
        for store in plain:
            for loop in places[store].loops:
                if not follows_counter(store, loop, lets):
                    return False
        return len(plain) == len(stores) and all(
            is_beside(a, b) or (places[a].excludes(places[b]) and not places[a].loops)
            for a, b in itertools.combinations(plain, 2)
        )

    def _with_saved(self, code: Region) -> Region:
        """Has the forward sweep save what the adjoint has turned out to read."""
        outer, builder, used = self._outer, self._builder, set(free_values(code))
        caches = {load: own for load, own in self._caches.items() if own.address.pointer in used}
        copied = [pointer for pointer in self._copied if pointer in used]
        rerun = self._rerun * (not used.isdisjoint(self._rerun))
        is_counted = self._most_turns in used
        if not (caches or copied or rerun or is_counted):
            return code
        parts = [p for p in copied if only_uses(code, p, bool)]
        whole = [p for p in copied if p not in parts]
        described, tallies = list[Effect](), list[Address]()

        def save() -> Sequence[Operand]:
            described.extend(self._make_cache(own.address) for own in caches.values())
            tallies.extend(turns.new_tally(builder) for _ in range(is_counted))
            spans = Spans(builder, self._opening, self._body)
            made = (
                *outer.memory.copies(whole),
                *outer.memory.copies(rerun),
            )  # The two must not share one.
            return (*made, *(v for p in parts for v in self._copy_part(spans, p)))

        ahead = builder.nested(save)
        body = self._parallel.body
        if caches or is_counted:
            stores: dict[Statement, Sequence[Statement]] = {
                s: (s, Store(own.address, own.results[0], s.at)) for s, own in caches.items()
            }
            body = rewritten(self._primal, stores.get)
        counted = [Load((self._most_turns,), tally, self._block.at) for tally in tallies]
        for tally in tallies:
            group = inputs_of(self._opening)[1]
            body = turns.counting(outer.around, body, tally, group and group.shape)
        inner = Region(
            (self._opening, *self._parallel.views, *described * self._is_users, *body.body), ()
        )
        outer.sweep.primals[self._block] = (
            *ahead.body,
            replace(self._block, region=inner),
            *counted,
        )
        outer.sweep.extra[self._block] += (v for s in (*ahead.body, *counted) for v in results(s))
        outer.sweep.held.update(
            s.results[0] for s in walk(ahead) if isinstance(s, Effect) and s.operation == ALLOCATE
        )
        given = iter(ahead.yields or ())
        names = {pointer: next(given) for pointer in (*whole, *rerun)}
        if rerun and outer.around.is_kept:
            names |= zip(rerun, outer.memory.copies(rerun, [names[p] for p in rerun]), strict=True)
        for pointer in parts:
            code = moved(code, pointer, next(given), next(given))
        return substituted(code, names)

    def _make_cache(self, place: Address) -> Effect:
        builder, extents = self._builder, self._opening.arguments[1:]
        size = place.strides[-1]
        for stride, extent in zip(place.strides[-2::-1], extents[:0:-1], strict=True):
            builder.name(cast(Value, stride), size := builder.let("mul", size, extent))
        builder.allocate(builder.let("mul", size, extents[0]), pointer=cast(Value, place.pointer))
        layout = (place.pointer, place.strides[-1], _ZERO, *extents, *place.strides)
        return Effect((), VIEW, layout, builder.at, "a tape")

    def _copy_part(self, spans: Spans, pointer: Operand) -> tuple[Operand, Operand]:
        """The copy, and the shift from an offset in the array to one in that."""
        outer, builder = self._outer, self._builder
        if not (whole := outer.handles.extent_of(builder, pointer)):
            refuse(outer.host, builder.at, "a use of memory that is overwritten later")
        part = spans.reach((s for s in self._through(pointer) if isinstance(s, Load)), whole)
        unit = snapshots.unit_of(outer.pointers, pointer)
        return snapshots.copy(builder, pointer, part, unit, _ZERO), builder.let("neg", part.low)

    def _set_apart(self, shadow: _Shadow, given: Collection[Operand]) -> Callable[[], None] | None:
        """A kernel reads an input as it was before the launch, even where an output overlaps it.

        That input's adjoint is then summed elsewhere. It gives what adds that in afterwards.
        """
        builder, pointer = self._builder, shadow.primal
        accesses = self._through(pointer)
        outputs = {p for _, p in self._pointers.writes_to(pointer) if p in given}
        is_input = self._is_input(pointer)
        described = [*map(View.of, self._parallel.views)]
        ours = [view for view in described if view.pointer is pointer]
        if not (KERNEL in self._parallel.traits and outputs and is_input and ours):
            return None
        tests = (views.overlap(builder, ours, [v]) for v in described if v.pointer in outputs)
        meet = builder.reduce("or", FALSE, *tests)
        extent, real, type = (
            Extent(*views.span(builder, ours)),
            self._outer.memory.shadow(pointer),
            element_type(accesses[0]),
        )
        (own,) = builder.branch(meet, lambda: (snapshots.zeros(builder, extent),), lambda: (real,))
        shadow.instead = own

        def add(index: Value) -> None:
            source, target = (element_at(p, extent.low, index, type.size) for p in (own, real))
            builder.store(
                target, builder.let("add", builder.load(target, type), builder.load(source, type))
            )

        count = builder.let("udiv", builder.let("sub", *extent[::-1]), integer(type.size))
        return lambda: builder.when(meet, lambda: builder.for_each(count, add))
