"""Launches the adjoint of a region: as planned if the plan's tests hold, or else with atomics."""

from collections.abc import Sequence
from dataclasses import replace

from treadle.compiler.ir.nodes import (
    FALSE,
    TRUE,
    Accumulate,
    Atomic,
    Effect,
    Load,
    Operand,
    Region,
    Statement,
    Store,
    Value,
    integer,
)
from treadle.compiler.ir.traversal import substituted, uses, walk
from treadle.compiler.ir.types import INT64, POINTER
from treadle.compiler.passes.addresses import element_type
from treadle.compiler.passes.autodiff import snapshots
from treadle.compiler.passes.autodiff.copying import cloned, pruned, rewritten
from treadle.compiler.passes.autodiff.gather_regions import GatherRegion
from treadle.compiler.passes.autodiff.host import Extent, Surroundings
from treadle.compiler.passes.autodiff.prologues import without_prologue
from treadle.compiler.passes.autodiff.scatters import Adjoined, Plan
from treadle.compiler.passes.autodiff.spans import Spans
from treadle.compiler.passes.autodiff.structure import structured
from treadle.compiler.passes.autodiff.versions import unguarded_first
from treadle.compiler.passes.host_builder import HostBuilder
from treadle.compiler.passes.races.shadows import Shadows, moved
from treadle.compiler.requests import ALONE, SPAN, STENCIL

_ZERO = integer(0)


def emit_adjoint(around: Surroundings, builder: HostBuilder, adjoined: Adjoined) -> None:
    pinned = {buffer.capacity for buffer in around.own if buffer.capacity}
    adjoined = adjoined._replace(code=pruned(around, structured(adjoined.code, pinned)))
    _Launches(around, builder, without_prologue(around, builder, adjoined)).emit()


class _Launches:
    def __init__(self, around: Surroundings, builder: HostBuilder, adjoined: Adjoined) -> None:
        self._around, self._builder, self._adjoined = around, builder, adjoined
        self._plan, self._names = Plan(around, builder, adjoined), dict[Operand, Operand]()

    def emit(self) -> None:
        builder, plan = self._builder, self._plan
        for pointer, shadow in self._adjoined.shadows.items():
            is_filled = builder.let("and", plan.holds, plan.fills.get(pointer, FALSE))
            self._names[pointer], plan.is_new[pointer] = shadow.pointer(is_filled)
        slowly = (ALONE,) * (bool(plan.instead) and not self._around.is_offloaded)
        builder.branch(plan.holds, self._as_planned, lambda: self._launch(plan.code, slowly))

    def _as_planned(self) -> tuple[()]:
        """Cotangents in an array that may be added to are read from a copy, and zeroed first."""
        builder, let, plan, names = self._builder, self._builder.let, self._plan, self._names
        zeroing = [s for p in plan.taken for s in plan.accesses[p] if isinstance(s, Store)]
        pairs = [(p, r) for p in plan.taken for r in plan.rivals(p) if plan.count_gathers(r)]
        tests = (TRUE if a is b else let("eq", names[a], names[b]) for a, b in pairs)
        is_shared = builder.reduce("or", FALSE, *tests)
        copies = {pointer: self._copy(pointer, is_shared) for pointer in plan.taken}

        def from_copies(code: Region) -> Region:
            for pointer, (copy, shift) in copies.items():
                code = _loading_from(code, pointer, copy, shift)
            return code

        def zero() -> None:
            writes = (s for s in plan.pointers.places if isinstance(s, Store | Atomic))
            others = {s for s in writes if plan.pointers.is_outside(s.address.pointer)} - {*zeroing}
            self._launch(rewritten(plan.code, lambda s: () if s in others else None))

        builder.when(is_shared, zero)
        for gather in plan.gathered:
            parts = [(*part[:2], substituted(from_copies(part[2]), names)) for part in gather.parts]
            pointers = (target.pointer for target in gather.targets)
            arrays = {p: (names[p], plan.is_new.pop(p, FALSE)) for p in pointers}
            gather = gather._replace(parts=parts)
            GatherRegion(self._around, builder, plan.gathers, gather, arrays).emit()
        instead = plan.instead | dict.fromkeys(zeroing, tuple)
        rest = from_copies(plan.code)  # The loads of plain sums, which come next, see the array.
        self._launch(rewritten(rest, lambda s: instead[s]() if s in instead else None))
        lasts = (self._adjoined.shadows[pointer].is_last_use() for pointer in plan.taken)
        builder.when(let("not", let("or", is_shared, builder.reduce("and", TRUE, *lasts))), zero)
        return ()

    def _copy(self, pointer: Operand, is_wanted: Operand) -> Sequence[Operand]:
        """The copy or else the array, and the shift from an offset in the array to one in that."""
        builder, plan, array = self._builder, self._plan, self._names[pointer]

        def make() -> Sequence[Operand]:
            loads = [s for s in plan.accesses[pointer] if isinstance(s, Load)]
            spans, part = Spans(builder, self._adjoined.opening, plan.code), Extent(_ZERO, _ZERO)
            part = spans.reach(loads, self._adjoined.shadows[pointer].extent()) if loads else part
            unit = element_type(plan.accesses[pointer][0])
            return snapshots.copy(builder, array, part, unit, _ZERO), builder.let("neg", part.low)

        return builder.branch(is_wanted, make, lambda: (array, _ZERO))

    def _launch(self, code: Region, traits: Sequence[str] = ()) -> tuple[()]:
        around, builder, adjoined, plan = self._around, self._builder, self._adjoined, self._plan
        code = pruned(around, code, plan.pointers.own)
        if not any(isinstance(s, Store | Atomic) for s in walk(code)):
            return ()
        code, used = unguarded_first(around, code), set(uses(code))
        may_meet = any(map(used.issuperset, adjoined.meeting)) or not used.isdisjoint(plan.taken)
        is_restricted = adjoined.is_simple and not may_meet
        summed = {s.address.pointer for s in walk(code) if isinstance(s, Accumulate)}
        spans, afterwards = [], []
        is_final = is_restricted and not around.outer_modes
        for pointer in (p for p in adjoined.shadows if p in summed and is_final):
            ends = adjoined.shadows[pointer].extent()
            if around.is_offloaded:
                code = substituted(code, {pointer: (array := self._names[pointer])})
                extents = adjoined.opening.arguments[1:]
                shadows = Shadows(builder, True, around.has_float64)
                code, add_back = shadows.with_sums(code, array, ends, extents)
                afterwards.append(add_back)
            else:
                spans.append(Effect((), SPAN, (pointer, *ends), builder.at, "exclusive"))
        inputs = tuple(Value(INT64) for _ in adjoined.opening.results)
        names = self._names | dict(zip(adjoined.opening.results, inputs, strict=True))
        detail = " ".join(
            (str(adjoined.opening.detail), STENCIL, *traits, *["restricted"] * is_restricted)
        )
        body = cloned(around, Region((*spans, *code.body), ()), names)
        builder.region(replace(adjoined.opening, results=inputs, detail=detail), body)
        for add_back in afterwards:
            add_back()
        return ()


def _loading_from(code: Region, pointer: Operand, copy: Operand, shift: Operand) -> Region:
    marked = Value(POINTER)

    def change(s: Statement) -> Sequence[Statement] | None:
        if isinstance(s, Load) and s.address.pointer is pointer:
            return (replace(s, address=s.address._replace(pointer=marked)),)
        return None

    return moved(rewritten(code, change), marked, copy, shift)
