"""Specialises a kernel on its launch: on short axes, and on arrays that do not overlap.

A last axis of 3, or a loop over 4 columns, wants other code than a long one. Other sizes are never
compiled in, and no small launch is worth a compilation of its own.
"""

import math
from collections.abc import Collection, Mapping, Sequence
from typing import Any, Protocol

from treadle.capture.arrays import WIDEST_ACCESS, address_of
from treadle.compiler.ir.loops import with_depths
from treadle.compiler.ir.nodes import (
    Atomic,
    Constant,
    Effect,
    For,
    Kernel,
    Let,
    Load,
    Loop,
    Operand,
    Region,
    Store,
    Value,
    integer,
)
from treadle.compiler.ir.operations import fold
from treadle.compiler.ir.traversal import (
    definitions,
    joined_operands,
    reachable,
    regions,
    replaced,
    substituted,
    uses,
    walk,
)
from treadle.compiler.job import Inequality, Overlap, Sharing, Slot
from treadle.compiler.passes.induction import find_inductions
from treadle.compiler.passes.simplify import simplify

SHORT_AXIS = 16
# A range of one axis with fewer items than this is run one item at a time.
_FEW_ITEMS = 8
# A launch is large from this many iterations of its innermost loop, or items if it has none. Less
# will do for a kernel's first launch, which has to be compiled for anyway.
_LARGE, _LARGE_AT_FIRST = 1 << 18, 1 << 12
_FORESEEN = {"add", "sub", "neg", "mul", "floordiv", "udiv", "shr", "min", "max", "convert"}
_FORESEEN |= {"select", "lt", "le", "eq", "ne", "and", "or", "not"}
_DEEPEST = 4  # loops of a nest that count
_UNKNOWN_LOOP = 16  # iterations
_MOST_STATEMENTS, _TYPICAL_SIZE = 1500, 1000


class Occasion(Protocol):
    """The launch that code is compiled for."""

    @property
    def extents(self) -> tuple[int, ...]: ...

    @property
    def wary(self) -> bool: ...

    @property
    def specialises(self) -> bool: ...

    @property
    def is_first(self) -> bool: ...

    def keeps_apart(self, pairs: Collection[tuple[int, int]], values: Sequence[Any]) -> bool:
        """Whether no two of these arrays share an element."""

    def overlaps(
        self, sharing: Sharing, written: Collection[int], values: Sequence[Any]
    ) -> tuple[Overlap, ...]:
        """Those among its arrays that the code must allow for."""


def specialise(
    kernel: Kernel,
    sharing: Sharing,
    written: Collection[int],
    occasion: Occasion,
    values: Sequence[Any],
    tables: Collection[int],
) -> tuple[Kernel, Sharing]:
    """The kernel, and what the launcher must now test. Needs `simplify`.

    `tables` are the arrays that the launcher tests, and then replaces with copies in C order.
    """
    statements = [*with_depths(kernel.region)]
    if len(statements) > _MOST_STATEMENTS:
        return kernel, sharing
    sized, sharing = _with_short_axes(kernel, sharing, occasion, values, tables)
    pairs = [(a, b) for a in sharing.arrays if a in written for b in sharing.arrays if a != b]
    is_large = math.prod(occasion.extents) >= _LARGE_AT_FIRST
    gains = sized is not kernel or any(depth and isinstance(s, Store) for s, depth in statements)
    kinds = [type(s) for s, _ in statements if isinstance(s, Load | Store)]
    gains |= is_large and Store in kinds and Load in kinds[kinds.index(Store) :]
    # Each row's last vector may then step back, and need no mask.
    gains |= is_large and len(kernel.indices) > 1
    if gains and occasion.keeps_apart(pairs, values):
        apart = tuple(sorted({*sharing.apart, *pairs}))
        return sized._replace(restricted=True), sharing._replace(apart=apart)
    return sized, sharing


def is_idempotent(kernel: Kernel, sharing: Sharing) -> bool:
    """An input that overlaps an output is copied, unless `sharing` says that it need not be."""
    own = {buffer.pointer for buffer in kernel.buffers}
    reads: dict[Operand, int] = {
        p.value: p.slot.read for p in kernel.parameters if p.slot.part == "pointer"
    }
    used: dict[type, set[int]] = {Load: set(), Store: set()}
    for statement in walk(kernel.region):
        if isinstance(statement, Load | Store) and statement.address.pointer in reads:
            used[type(statement)].add(reads[statement.address.pointer])
        elif isinstance(statement, Atomic | Effect) or (
            isinstance(statement, Load | Store) and statement.address.pointer not in own
        ):
            return False
    in_place = [pair for pair in sharing.alike if pair not in sharing.apart]
    shared = sharing.overlaps or any(other in used[Load] for _, other in in_place)
    return not shared and used[Load].isdisjoint(used[Store])


def typical_numbers(
    kernel: Kernel, occasion: Occasion | None, values: Sequence[Any]
) -> dict[Operand, int]:
    """Those of the launch. A tiny one may only be a trial, so its sizes are taken to grow."""
    extents = occasion.extents if occasion else ()
    sizes = extents
    if extents == (1,):  # Serial code: its arrays show its size.
        shapes = (p.slot for p in kernel.parameters if p.slot.part == "shape")
        sizes = (SHORT_AXIS, *(slot.number(values, extents) for slot in shapes))
    is_trial = max(sizes, default=0) <= 2 * SHORT_AXIS
    typical: dict[Operand, int] = {}
    for value, slot, bounds, _ in kernel.parameters:
        if slot.part == "stride" and occasion:
            typical[value] = slot.number(values, extents)
        elif slot.part == "pointer" and occasion:  # Only its alignment is likely to recur.
            typical[value] = address_of(values[slot.read]) % WIDEST_ACCESS
        elif slot.part in ("extent", "shape", "value") and value.type.is_integer:
            number = int(slot.number(values, extents)) if extents or slot.read >= 0 else 0
            is_size = slot.part != "value" or number >= max(sizes, default=SHORT_AXIS) - 1
            number = max(number, _TYPICAL_SIZE) if is_trial and is_size else number
            typical[value] = min(number, bounds[1]) if bounds else number
    return typical


def expected_numbers(
    host: Kernel, occasion: Occasion | None, values: Sequence[Any]
) -> dict[Operand, Constant]:
    """What host code's integers come to in this call, as far as its arguments alone decide them.

    A trial tells nothing.
    """
    given = [p for p in host.parameters if p.slot.part in ("shape", "value") and p.slot.read >= 0]
    known: dict[Operand, Constant] = {
        p.value: Constant(p.value.type, int(p.slot.number(values, ())))
        for p in (given if occasion else ())
        if p.value.type.is_integer
    }
    lets, first_turns = definitions(host.region), dict[Operand, Constant]()
    for loop in (s for s in walk(host.region) if isinstance(s, For)):
        # It has one turn unless a last axis is broadcast: see `frontend/host/loops.py`.
        if (stop := lets.get(loop.stop)) and stop.arguments[1:2] == (integer(1),):
            first_turns |= {loop.counter: integer(0)} if stop.operation == "select" else {}
    if all(number.value <= 2 * SHORT_AXIS for number in known.values()):
        return first_turns
    known |= first_turns
    steps = (
        (v, lets.get(each)) for v, given in joined_operands(host.region).items() for each in given
    )
    moving = {value for value, step in steps if step and value in step.arguments}
    for s in walk(host.region):
        if isinstance(s, Let) and not s.result.type.is_float and s.operation in _FORESEEN:
            arguments = replaced(s.arguments, known)
            if all(isinstance(each, Constant) for each in arguments):
                found = fold(s.operation, arguments, s.result.type)
                known |= {s.result: found} if isinstance(found, Constant) else {}
        elif isinstance(s, Loop):
            # A variable that is handed the size of a new array most likely keeps its first.
            pairs = zip(s.carried, s.initial, strict=True)
            known |= {v: known[first] for v, first in pairs if first in known and v not in moving}
    return known


def _with_short_axes(
    kernel: Kernel,
    sharing: Sharing,
    occasion: Occasion,
    values: Sequence[Any],
    tables: Collection[int],
) -> tuple[Kernel, Sharing]:
    def number(slot: Slot) -> int:
        return int(slot.number(values, occasion.extents))

    ranks = {read: len(values[read].shape) for read in sharing.arrays}
    slots: dict[Operand, Slot] = {p.value: p.slot for p in kernel.parameters}
    counts = _LoopCounts(kernel, slots)
    extents = [slots[extent] for extent in kernel.extents]
    constant, factors = counts.of(kernel.region)
    large: Inequality = ((constant, (*extents, *factors[:2])), (-_LARGE, ()))
    strides = {slots[v] for v in uses(kernel.region) if v in slots and slots[v].part == "stride"}
    strides = {stride for stride in strides if stride.read in ranks}
    last_axes = {
        s._replace(part="shape", axis=ranks[s.read] - 1) for s in strides if ranks[s.read] > 1
    }
    limits = dict.fromkeys(sorted({*extents[1:], *counts.shapes, *last_axes}), SHORT_AXIS)
    if len(extents) == 1 and counts.has_loops:
        limits[extents[0]] = _FEW_ITEMS - 1
    least = min(_LARGE, _LARGE_AT_FIRST) if occasion.is_first else _LARGE
    is_serial = occasion.extents == (1,) and counts.has_loops
    iterations = constant * math.prod(map(number, factors if is_serial else large[0][1]))
    is_large = occasion.specialises and iterations >= least
    short = {slot: number(slot) for slot in limits if is_large and number(slot) <= limits[slot]}
    if occasion.specialises and is_serial:
        short[extents[0]] = 1  # It is serial code, however short its loops may seem.
    triggers = [_at_most(slot, limit) for slot, limit in limits.items() if slot not in short]
    bounds = {slot: (1, limits[slot]) for slot in extents[:1] if short.pop(slot, 0)}
    for stride in sorted(strides):  # That of an axis is fixed if all the later axes are short.
        later = range(stride.axis + 1, ranks[stride.read])
        sizes = [stride._replace(part="shape", axis=axis) for axis in later]
        if sizes and sizes[-1] in short and all(number(size) <= SHORT_AXIS for size in sizes):
            if stride.read in tables:  # Its copy must have the same stride, in every launch.
                if not values[stride.read].flags.c_contiguous:
                    continue
                short |= {size: number(size) for size in sizes}
            short[stride] = number(stride) if 0 < number(stride) <= 16 * SHORT_AXIS else -1
    bounds |= {slot: (n, n) for slot, n in short.items() if n >= 0}
    assumed = [_at_most(slot, high) for slot, (_, high) in bounds.items()]
    assumed += (_at_most(slot, low, -1) for slot, (low, _) in bounds.items())
    sharing = sharing._replace(
        assumptions=(*sharing.assumptions, *assumed),
        triggers=(large, *triggers) if triggers else (),
    )
    return _bounded(kernel, bounds) if bounds else kernel, sharing


def _at_most(slot: Slot, limit: int, sign: int = 1) -> Inequality:
    return ((sign * limit, ()), (-sign, (slot,)))


def _bounded(kernel: Kernel, bounds: Mapping[Slot, tuple[int, int]]) -> Kernel:
    parameters = tuple(p._replace(bounds=bounds.get(p.slot, p.bounds)) for p in kernel.parameters)
    fixed = (p for p in parameters if p.slot in bounds and len({*bounds[p.slot]}) == 1)
    region = substituted(kernel.region, {p.value: integer(bounds[p.slot][0]) for p in fixed})
    return simplify(kernel._replace(parameters=parameters, region=region))


class _LoopCounts:
    """Estimates how often the innermost loop runs, as a number times some of a launch's numbers."""

    def __init__(self, kernel: Kernel, slots: Mapping[Operand, Slot]) -> None:
        self._slots = slots
        self._sources = {v: [*let.arguments] for v, let in definitions(kernel.region).items()}
        self.shapes: set[Slot] = set()  # on which a loop's length depends
        self.has_loops = False

    def of(self, region: Region) -> tuple[int, tuple[Slot, ...]]:
        most: tuple[int, tuple[Slot, ...]] = 1, ()
        for statement in region.body:
            for constant, factors in map(self.of, regions(statement)):
                if isinstance(statement, Loop):
                    count = self._count(statement)
                    constant *= count if isinstance(count, int) else 1
                    factors += () if isinstance(count, int) else (count,)
                most = max(most, (constant, factors), key=lambda c: c[0] * 100 ** len(c[1]))
        return min(most[0], _LARGE), most[1][:_DEEPEST]

    def _count(self, loop: Loop) -> int | Slot:
        self.has_loops = True
        if isinstance(loop, For) and loop.trip_count:
            return loop.trip_count
        ends = [
            e for i in find_inductions(loop).values() for e in (i.stop, i.start) if e is not None
        ]
        sources = reachable((end for end in ends if isinstance(end, Value)), self._sources)
        found = sorted(self._slots[v] for v in sources if v in self._slots)
        numbers = [s for s in found if s.part in ("shape", "value") and s.dtype == "int64"]
        if isinstance(loop, For) and len(numbers) == 1 and numbers[0].part == "shape":
            self.shapes.update(numbers)
        fixed = max((int(abs(end.value)) for end in ends if isinstance(end, Constant)), default=0)
        return numbers[0] if numbers else max(fixed, _UNKNOWN_LOOP)
