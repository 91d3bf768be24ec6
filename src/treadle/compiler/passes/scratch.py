"""Settles scratch arrays: private memory whose capacity each launch works out.

The front end computes every array expression into one, and again wherever the result is used at
once. So most are never read, and `drop_unread` removes their loops. `reserve` bounds the rest.
"""

import math
from collections.abc import Collection, Iterator, Mapping, Sequence
from typing import Any, TypeAlias

from treadle.compiler import capacities
from treadle.compiler.diagnostics import compile_error
from treadle.compiler.ir.builder import Builder
from treadle.compiler.ir.nodes import (
    Atomic,
    Block,
    Call,
    Constant,
    Effect,
    For,
    Kernel,
    Label,
    Let,
    Load,
    Loop,
    Operand,
    Parameter,
    Position,
    Region,
    Store,
    Value,
    integer,
)
from treadle.compiler.ir.traversal import (
    add_let,
    definitions,
    joined_operands,
    reachable,
    uses,
    walk,
    with_regions,
)
from treadle.compiler.ir.types import INT64, POINTER
from treadle.compiler.job import Sites, Slot
from treadle.compiler.passes.addresses import difference
from treadle.compiler.passes.parallel_regions import opening_of
from treadle.compiler.passes.simplify import simplify
from treadle.compiler.requests import ALLOCATE

# How many items interleave their elements. Each back end puts its own number in its place.
COPIES = Slot(-1, "copies", 0, "int64", (("number", 1),))
# An array or a tape that grows in a loop with no bound has room for so many of its turns, and for
# so many of a `for` loop within such another.
GROWING_TURNS, _INNER_TURNS = 1024, 32

# What a length is at most, and the start and the stop of its slice, if that has a step of 1.
Window: TypeAlias = tuple[Operand, Operand | None, Operand | None]


class UnboundedError(Exception):
    """Only a heap can hold the array that is made here. `error` is for where there is none."""

    def __init__(self, at: Position) -> None:
        self.at = at
        self.error = compile_error(
            "the size of this array depends on the data, and has no bound",
            at,
            "Give it one that is fixed for the launch, as in `np.zeros(limit)[:n]`.",
        )


def with_copies(kernel: Kernel, copies: int) -> Kernel:
    """The kernel, for when so many items interleave their scratch arrays."""
    for value, slot, *_ in kernel.parameters:
        if slot.part == "copies":
            known = Let(value, "convert", (integer(copies),), kernel.region.body[0].at)
            unused = (
                p._replace(value=Value(INT64)) if p.value is value else p for p in kernel.parameters
            )
            region = Region((known, *kernel.region.body), kernel.region.yields)
            buffers = tuple(b._replace(copies=copies) if b.capacity else b for b in kernel.buffers)
            return simplify(
                kernel._replace(parameters=tuple(unused), buffers=buffers, region=region)
            )
    return kernel


def _pointer_sources(region: Region) -> dict[Operand, list[Operand]]:
    lets = (let for let in definitions(region).values() if let.result.type == POINTER)
    return joined_operands(region) | {let.result: list(let.arguments) for let in lets}


def _read_through(region: Region) -> Iterator[Operand]:
    for statement in walk(region):
        if isinstance(statement, Load | Atomic):
            yield statement.address.pointer
        elif isinstance(statement, Call | Effect):
            yield from (each for each in statement.arguments if each.type == POINTER)
        elif isinstance(statement, Store) and statement.value.type == POINTER:
            yield statement.value
        elif isinstance(statement, Let) and statement.result.type.is_integer:
            yield from (each for each in statement.arguments if each.type == POINTER)


def drop_dead_stores(host: Kernel) -> Kernel:
    """Those to new arrays that nothing reads, as in the forward sweep of a bare pullback."""
    effects = (s for s in walk(host.region) if isinstance(s, Effect))
    made = {s.results[0] for s in effects if s.operation == ALLOCATE}
    unread = made - reachable(_read_through(host.region), _pointer_sources(host.region))

    def pruned(region: Region) -> Region:
        kept = (
            s for s in region.body if not (isinstance(s, Store) and s.address.pointer in unread)
        )
        return Region([with_regions(s, pruned) for s in kept], region.yields)

    return host._replace(region=pruned(host.region)) if unread else host


def drop_unread(kernel: Kernel, fills: Collection[Label]) -> Kernel:
    """Remove those of the blocks `fills` whose stores and results nothing else reads."""
    sources = _pointer_sources(kernel.region)
    unread = {s.label: s for s in walk(kernel.region) if isinstance(s, Block) and s.label in fills}
    made = {result for block in unread.values() for result in block.results}

    def pruned(region: Region) -> Region:
        kept = (s for s in region.body if not (isinstance(s, Block) and s.label in unread))
        return Region([with_regions(s, pruned) for s in kept], region.yields)

    def read_in(region: Region) -> set[Operand]:
        """The pointers that it may load through, and the numbers and results that it uses."""
        used = (each for each in uses(region) if each.type != POINTER or each in made)
        return reachable(_read_through(region), sources).union(used)

    gives = {
        label: {
            *block.results,
            *(s.address.pointer for s in walk(block.region) if isinstance(s, Store)),
        }
        for label, block in unread.items()
    }
    read = read_in(pruned(kernel.region))
    while needed := [label for label in unread if not read.isdisjoint(gives[label])]:
        for label in needed:
            read |= read_in(pruned(unread.pop(label).region))
    return kernel._replace(region=pruned(kernel.region))


def reserve(
    kernel: Kernel, windows: Mapping[Operand, Window], joined: Collection[Operand], sites: Sites
) -> Kernel:
    """Each buffer's `capacity`, which was the size of its array, becomes a parameter.

    `joined` are the lengths of concatenations, by which an array may grow in a loop.
    """
    bounds = _Bounds(kernel, windows, joined)
    accessed = (
        s.address.pointer for s in walk(kernel.region) if isinstance(s, Load | Store | Atomic)
    )
    used = reachable(accessed, bounds.options)
    given: dict[Operand, Parameter] = {}
    found: dict[Operand, Value] = {}
    sizes = {b.capacity for b in kernel.buffers if b.capacity and b.pointer in used}
    if kernel.is_host and sizes:
        from treadle.compiler.passes.scratch_sizing import size_on_host

        limits = {length: window[0] for length, window in windows.items()}
        kernel, found = size_on_host(kernel, sizes, limits, sites)
    buffers = []
    for buffer in kernel.buffers:
        size = buffer.capacity
        if size is not None and buffer.pointer not in used:
            buffer = buffer._replace(capacity=None)
        elif size is not None:
            if size not in found:
                formula = bounds.formula(size)
                if not capacities.is_bounded(formula):
                    raise UnboundedError(buffer.at)
                slot = Slot(-1, "capacity", 0, "int64", formula)
                given[size] = Parameter(Value(INT64), slot, (0, capacities.MOST_ELEMENTS), 1)
                found[size] = given[size].value
            buffer = buffer._replace(capacity=found[size])
        buffers.append(buffer)
    builder = Builder(sites)

    def checked(region: Region) -> Region:
        body = []
        for statement in region.body:
            body.append(with_regions(statement, checked))
            if isinstance(statement, Let) and statement.result in found:
                builder.body, builder.at, size = body, statement.at, statement.result
                fits = add_let(body, statement.at, "le", size, found[size])
                builder.check(fits, "MemoryError", "no room for an array of ", size, " elements")
        return Region(body, region.yields)

    parameters = (*kernel.parameters, *given.values())
    return kernel._replace(
        parameters=parameters, buffers=tuple(buffers), region=checked(kernel.region)
    )


class _Bounds:
    """Follows an integer back to the launch's numbers."""

    def __init__(
        self, kernel: Kernel, windows: Mapping[Operand, Window], joined: Collection[Operand]
    ) -> None:
        self.joined, self._is_host = joined, kernel.is_host
        self.lets, self.windows = definitions(kernel.region), windows
        self.slots: dict[Operand, Slot] = {p.value: p.slot for p in kernel.parameters}
        # For a value that lies among others, those.
        self.options = joined_operands(kernel.region)
        for value, let in self.lets.items():
            if let.operation in ("select", "lookup"):
                self.options[value] = list(let.arguments[1:])
        for statement in walk(kernel.region):
            if isinstance(statement, For):
                self.options[statement.counter] = [statement.start, statement.stop]
        places: list[tuple[Operand, Operand]] = [*zip(kernel.indices, kernel.extents, strict=True)]
        for opening in filter(None, map(opening_of, walk(kernel.region))):
            places += zip(opening.results, opening.arguments[1:] * 3, strict=False)
        if group := kernel.group:
            places += zip(group.numbers, kernel.extents, strict=True)
            places += zip(group.locals, map(integer, group.shape), strict=True)
        self.options |= {place: [integer(0), end] for place, end in places}
        self.options |= {length: [integer(0), window[0]] for length, window in windows.items()}
        # The same, and through the sums by which a variable may count.
        sums = {
            value: [self._terms(let)[0]]
            for value, let in self.lets.items()
            if let.operation in ("add", "sub")
        }
        self.earlier, self.loops = sums | self.options, dict[Operand, list[Loop]]()
        for loop in (s for s in walk(kernel.region) if isinstance(s, Loop)):
            for value in definitions(loop.region).keys() & sums.keys():
                self.loops.setdefault(value, []).append(loop)
        self.steps: list[tuple[Any, ...]] = []
        self.found: dict[Operand, int | None] = {}

    def _terms(self, let: Let) -> Sequence[Operand]:
        """Of a sum or a difference: the one that may be counting, and its step."""
        first = let.arguments[0]
        is_fixed = isinstance(first, Constant) or first in self.slots
        return let.arguments[:: -1 if is_fixed and let.operation == "add" else 1]

    def formula(self, size: Operand) -> capacities.Formula:
        self.steps, self.found = [], {}
        self.step("either", self.of(size))
        return tuple(self.steps)

    def step(self, *step: Any) -> int:
        self.steps.append(step)
        return len(self.steps) - 1

    def number(self, number: float) -> int:
        return self.step("number", repr(number) if isinstance(number, float) else int(number))

    def of(self, operand: Operand) -> int:
        """The step that bounds it. A value that is computed from itself has no bound."""
        if operand not in self.found:
            self.found[operand] = None
            self.found[operand] = self._new(operand)
        found = self.found[operand]
        return self.step("unknown") if found is None else found

    def _new(self, operand: Operand) -> int:
        if isinstance(operand, Constant):
            return self.number(operand.value)
        if operand in self.slots:
            return self.step("slot", *self.slots[operand][:4])
        if operand in self.options:
            ends = (o for o in reachable([operand], self.options) if o not in self.options)
            among = self.step("either", *map(self.of, _in_order(ends) or [integer(0)]))
            _, start, stop = self.windows.get(operand, (None, None, None))
            if start is None or stop is None:
                return among
            width = self.number(0)
            for monomial, factor in difference(stop, start, self.lets).terms.items():
                term = self.number(factor)
                for value in monomial:
                    term = self.step("mul", self.of(value), term)
                width = self.step("add", width, term)
            return self.step("window", width, among)
        let, type = self.lets.get(operand), operand.type
        if operand in self.earlier and operand in reachable(self.earlier[operand], self.earlier):
            return self._of_counter(operand)
        if let and let.operation in capacities.OPERATIONS:
            return self.step(let.operation, *map(self.of, let.arguments))
        if let and let.operation in ("convert", "exact_convert"):
            inner = self.of(let.arguments[0])
            truncates = let.arguments[0].type.is_float and not type.is_float
            return self.step("trunc", inner) if truncates else inner
        if type.is_integer and type.bits <= 16:
            return self.step("either", self.number(type.least), self.number(type.greatest))
        return (
            self.step("either", self.number(0), self.number(1))
            if type.kind == "b"
            else self.step("unknown")
        )

    def _of_counter(self, operand: Operand) -> int:
        """Where it starts, and each of its increments for every iteration of the loops around."""
        members = reachable([operand], self.earlier)
        total = self.step(
            "either", *(self.of(o) for o in _in_order(members) if o not in self.earlier)
        )
        for value in _in_order(m for m in members if m in self.earlier and m not in self.options):
            gain = self.of(self._terms(let := self.lets[value])[1])
            gain = self.step("neg", gain) if let.operation == "sub" else gain
            gain = self.step("either", self.number(0), gain)
            turns = GROWING_TURNS if value in self.joined else math.inf
            # Host code has better ways: it measures the size, or has a heap.
            room, may_guess = turns, value in self.joined and not self._is_host
            for loop in self.loops.get(value, ()):
                if not members.isdisjoint(loop.carried):
                    if isinstance(loop, For):
                        span = self.step("sub", self.of(loop.stop), self.of(loop.start))
                        span = self.step("abs", span)
                        if may_guess and not capacities.is_bounded(tuple(self.steps)):
                            span, room = self.number(room), _INNER_TURNS
                    else:
                        span = self.number(turns)
                    gain = self.step("mul", gain, span)
            total = self.step("add", total, gain)
        return total


def _in_order(operands: Any) -> Sequence[Operand]:
    """The same kernel must give the same formula."""
    return sorted(
        operands, key=lambda o: (0, o.value) if isinstance(o, Constant) else (1, o.serial)
    )
