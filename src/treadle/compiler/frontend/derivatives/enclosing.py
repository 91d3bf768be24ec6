"""Lowers a call that is to be differentiated, and tells the pass what lies around it."""

import contextlib
from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import replace

from treadle.compiler.frontend import accesses, groups, heap, powers
from treadle.compiler.frontend.context import Context, Unreachable
from treadle.compiler.frontend.derivatives.by_rule import spelled_out
from treadle.compiler.frontend.signatures import descendants, operands_in
from treadle.compiler.frontend.static_arrays import overlap, scratch
from treadle.compiler.frontend.values import AbstractValue, Array
from treadle.compiler.ir.builder import Builder
from treadle.compiler.ir.nodes import (
    FALSE,
    Address,
    Effect,
    Kernel,
    Operand,
    Region,
    Statement,
    Value,
    integer,
    serial_numbers,
)
from treadle.compiler.ir.traversal import free_values
from treadle.compiler.ir.types import INT64, POINTER, Type
from treadle.compiler.job import Geometry
from treadle.compiler.passes.autodiff.host import Extent, Host
from treadle.compiler.passes.autodiff.markers import EXTENT
from treadle.compiler.passes.scratch import drop_unread


def extent_of(context: Context, array: Array) -> Extent:
    let, (low, high) = context.let, overlap.span(context, array)
    for size in array.shape:
        is_empty = let("eq", size, integer(0))
        low, high = (let("select", is_empty, integer(0), end) for end in (low, high))
    return Extent(low, high)


def note_extent(context: Context, array: Array) -> None:
    """For one whose pointer is not that of an allocation."""
    context.body.append(Effect((), EXTENT, (array.pointer, *extent_of(context, array)), context.at))


class Enclosure:
    """The `Surroundings` of one derivative.

    `mode` is "forward", "reverse", or "transpose" for reverse mode on a rule for forward mode.
    """

    def __init__(self, context: Context, mode: str, is_kept: bool = False) -> None:
        self.context, self.mode, self.is_kept = context, mode, is_kept
        self.host: Host = context
        self.is_offloaded, self.growing = context.job.is_offloaded, context.open_arrays.joined
        self.has_float64 = not context.job.target.lacks("float64")
        self.depth, self.outer_modes = context.derivative_order + 1, context.derivative_modes
        self.own, self.born = context.buffers[:0], next(serial_numbers)
        # The arrays that it is differentiated by, each with the one that it may be a copy of.
        self.seeds: dict[Operand, tuple[Array, Array]] = {}
        self.temporary, self.factors = set[Operand](), context.open_arrays.factors
        self._snapshots = [*context.heap.values()]
        self._arrays: dict[Operand, list[Array]] = {}
        self._extents: dict[Operand, Extent] = {}
        self._origins: dict[Operand, tuple[Operand, Extent]] = {}

    def lower(self, compute: Callable[[], AbstractValue]) -> tuple[Region, AbstractValue]:
        """The code for a value, which is not yet among the context's statements."""
        context, body, result = self.context, list[Statement](), None
        at, first, modes = context.at, len(context.buffers), context.derivative_modes
        with (
            context.in_place(overrides={}),
            context.differentiated((*modes, self.mode)),
            context.enclosed(True),
            context.appending_to(body),
        ):
            result = compute()
        self.own, context.at = context.buffers[first:], at
        made = context.vector_memory, context.open_arrays.chosen
        self.temporary = {b.pointer for b in self.own if any(b.pointer in each for each in made)}
        if result is None:
            self.emit(body)
            raise Unreachable
        return self._settled(body, result), result

    def _settled(self, body: Sequence[Statement], result: AbstractValue) -> Region:
        """What the front end would only do at its end must be done before the code is copied."""
        context, known = self.context, self.context.open_arrays
        if not (context.powers or known.fills):
            return Region(body, ())
        kept = (o for aval in (result, *context.heap.values()) for o in _operands_of(aval))
        region = Region((*body, Effect((), "return", tuple(kept), context.at)), ())
        region = powers.allow_fractions(region, context.powers) if context.powers else region
        if known.fills:
            region = drop_unread(self.as_kernel()._replace(region=region), known.fills).region
        return Region(region.body[:-1], ())

    @contextlib.contextmanager
    def transforming(self, region: Region, *held: AbstractValue) -> Iterator[None]:
        """While the pass runs. `held` are the values that the call was given."""
        context, at = self.context, self.context.at
        if context.on_host or self.mode != "forward":
            self.look_for({value for value in free_values(region) if value.type == POINTER}, *held)
        for pointer in [*self._arrays] if context.on_host else ():
            self._measure(pointer)
        with context.in_place(overrides={}), context.declaring(""):
            yield
        context.at = at

    def look_for(self, pointers: Collection[Operand], *held: AbstractValue) -> None:
        """Find the arrays that some pointers from outside are those of."""
        context = self.context
        roots = (*held, *context.avals.values(), *heap.roots(context)) if pointers else ()
        # The function may have taken an array out of an object, so earlier snapshots count too.
        earlier = (*roots, *self._snapshots) if pointers else ()
        now = (heap.current(context, aval) for aval in roots)
        for part in (p for aval in dict.fromkeys((*now, *earlier)) for p in descendants(aval)):
            if isinstance(part, Array) and part.pointer in pointers:
                known = self._arrays.setdefault(part.pointer, [])
                known += [part] * (part not in known)

    def _measure(self, pointer: Operand) -> None:
        context = self.context
        lows, highs = zip(*(extent_of(context, a) for a in self._arrays[pointer]), strict=True)
        builder = Builder(context.sites)
        builder.body, builder.at = context.body, context.at
        self._extents[pointer] = Extent(builder.reduce("min", *lows), builder.reduce("max", *highs))
        self._origins[pointer] = pointer, self._extents[pointer]
        if pointer in self.seeds:
            origin = self.seeds[pointer][1]
            self._origins[pointer] = origin.pointer, extent_of(context, origin)

    def emit(self, statements: Sequence[Statement]) -> None:
        """Append what the pass has made."""
        context = self.context
        if context.host and context.on_host:
            context.host.calls += 1
        at, region = context.at, spelled_out(context, Region(statements, None), self.depth)
        context.body.extend(region.body)
        context.at = at

    def extent_of(self, pointer: Operand) -> Extent | None:
        return self._extents.get(pointer)

    def origin_of(self, pointer: Operand) -> tuple[Operand, Extent] | None:
        return self._origins.get(pointer)

    def _originals(self, pointer: Operand) -> list[Array]:
        return [self.seeds[pointer][1]] if pointer in self.seeds else self._arrays.get(pointer, [])

    def interleave(self, builder: Builder, first: Operand, second: Operand) -> Operand:
        ours, theirs = self._originals(first), self._originals(second)
        return _interleave(builder, *ours, *theirs) if len(ours) == len(theirs) == 1 else FALSE

    def are_apart(self, first: Operand, second: Operand) -> bool:
        ours, theirs = self._originals(first), self._originals(second)
        if not (ours and theirs):  # A container, or a vector, is no array.
            buffers = {buffer.pointer for buffer in self.context.buffers}
            return bool(ours or theirs) or not buffers.isdisjoint((first, second))
        return all(overlap.are_apart(self.context, a, b) for a in ours for b in theirs)

    def private(
        self, type: Type, count: int | Value, group: tuple[int, ...] | None
    ) -> Callable[[Operand], Address]:
        context, job = self.context, self.context.job
        context.job = job._replace(geometry=Geometry(job.geometry.rank, job.geometry.narrow, group))
        try:
            if isinstance(count, int):
                array = groups.allocate(context, "private", (count,), type)
            else:
                array = replace(scratch.for_the_launch(context, (count,), type, count), shape=())
        finally:
            context.job = job
        self.own.append(context.buffers[-1])
        return lambda index: accesses.address_of(array, (index,), array.strides)

    def copy_generator(self, handle: Operand) -> Operand:
        from treadle.compiler.frontend.host import handles

        return handles.copy(self.context, handle)

    def assign_generator(self, handle: Operand, copy: Operand) -> None:
        from treadle.compiler.frontend.host import handles

        handles.assign(self.context, handle, copy)

    def as_kernel(self) -> Kernel:
        context, region = self.context, Region((), ())
        given = (
            tuple(context.parameters),
            (),
            (),
            context.linear_index,
            None,
            tuple(context.buffers),
        )
        return Kernel("", *given, region)


def _interleave(builder: Builder, first: Array, second: Array) -> Operand:
    """Whether their bytes differ modulo one of the first's strides."""
    let, zero = builder.let, integer(0)

    def columns(array: Array, period: Operand) -> tuple[Operand, Operand]:
        start = let("add", let("address", array.pointer, type=INT64), array.offset)
        width: Operand = integer(array.dtype.size)
        for size, stride in zip(array.shape, array.strides, strict=True):
            step = let("mod", stride, period)
            width = let("add", width, let("mul", let("sub", size, integer(1)), step))
        return start, width

    def holds(stride: Operand) -> Operand:
        period = builder.reduce("max", stride, let("sub", zero, stride), integer(1))
        (start, width), (other, own) = columns(first, period), columns(second, period)
        gap = let("mod", let("sub", other, start), period)
        return let("and", let("le", width, gap), let("le", let("add", gap, own), period))

    return builder.reduce("or", FALSE, *map(holds, first.strides))


def _operands_of(aval: AbstractValue) -> Iterator[Operand]:
    yield from operands_in(aval)
    for part in descendants(aval):
        if storage := getattr(part, "storage", None):
            yield storage.pointer
