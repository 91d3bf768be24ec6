"""Work sharing: a group of threads runs one item, and divides its independent loops among them.

Outside those loops every thread computes the same numbers, so all take the same branches. The
item's memory becomes the group's. A barrier before each store there keeps a thread from changing
what a slower one has yet to load, and none is needed after it, since each thread stores for itself.
"""

import itertools
import math
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace

from treadle.compiler.ir.loops import (
    NOTHING,
    Rotated,
    counted_loop,
    leaves_early,
    loops_in,
    take_apart,
    with_depths,
)
from treadle.compiler.ir.nodes import (
    Address,
    Atomic,
    Buffer,
    Call,
    Constant,
    Effect,
    For,
    If,
    ItemLoop,
    Kernel,
    Let,
    Load,
    Loop,
    Operand,
    Parameter,
    Position,
    Region,
    Statement,
    Store,
    Value,
    integer,
)
from treadle.compiler.ir.traversal import (
    add_let,
    duplicate,
    free_values,
    operands,
    regions,
    uses,
    walk,
    with_regions,
    work,
)
from treadle.compiler.ir.types import FLOAT64, INT64, POINTER, Type
from treadle.compiler.job import Slot
from treadle.compiler.passes.addresses import Aliases
from treadle.compiler.passes.loop_vectorisation import VectorLoop

# A GPU stays full if each thread takes no more shared memory than this.
_SHARED_BYTES, _MOST_SHARED = 192, 40 * 1024
# An outer loop this long is shared in place of the reductions inside it.
_LONG = 16
# A thread's iterations are written out if they are at most so many, each of so much work.
_WRITTEN_OUT, _LIGHT = 8, 24
_LINE = 128  # bytes


class _SharedLoop(VectorLoop):
    """Threads do not run in step as lanes do, so no iteration may touch what another stores."""

    @classmethod
    def of(cls, loop: Loop, aliases: Aliases) -> "_SharedLoop | None":
        parts = take_apart(loop) or _with_long_step(loop)
        if parts is None or not isinstance(loop, For) or loop.counter.type != INT64:
            return None
        plan = cls(loop, parts, aliases)
        effects = (s for s in plan._inside if isinstance(s, Effect))
        if any(s.operation != "ptx" for s in effects) or leaves_early(parts.iteration):
            return None
        if any(isinstance(s, Atomic) or _reads_in_a_call(s) for s in plan._inside):
            return None
        if not plan._changing.intersection(free_values(parts.exit)) <= {*plan._next_values()}:
            return None
        is_free = isinstance(loop, ItemLoop) or plan._is_independent()
        return plan if is_free and plan._finds_reductions() else None

    def _link(self, statement: Statement, chain: set[Operand]) -> str:
        """The sums of a `prange` may be taken in any order."""
        if isinstance(self.loop, ItemLoop) and isinstance(statement, Let):
            taking = [n for n, operand in enumerate(statement.arguments) if operand in chain]
            if (statement.operation, taking) in (("add", [0]), ("add", [1]), ("multiply_add", [2])):
                return "add"
        return super()._link(statement, chain)

    def _is_independent(self) -> bool:
        accesses = [s for s in self._inside if isinstance(s, Load | Store)]
        return all(
            self._keep_apart(store, other)
            for store in accesses
            if isinstance(store, Store)
            for other in accesses
            if self._aliases.may_touch(other, store.address.pointer)
        )

    def _keep_apart(self, store: Store, other: Load | Store) -> bool:
        ours, theirs = map(self._aliases.location, (store, other))
        (slope, rest), (same, more) = (
            place.variable.divided_by(self.loop.counter) for place in (ours, theirs)
        )
        if ours.pointer is not theirs.pointer or ours.pointer in self._changing:
            return False
        if slope != same or slope.constant == 0 or not self._changing.isdisjoint(slope.variables):
            return False
        if slope.constant is None:  # It is a stride, and no store may go to a broadcast view.
            is_stride = len(slope.terms) == 1 and slope.variables <= {*store.address.strides}
            return is_stride and ours == theirs and self._changing.isdisjoint(rest.variables)
        # The bytes between the two within one iteration, whatever the counters of inner loops are
        low, high = (theirs.offset - ours.offset + n for n in (1 - ours.size, theirs.size - 1))
        inner = {s.counter: s for s in self._inside if isinstance(s, For) and s.trip_count}
        for monomial in {*rest.terms, *more.terms}:
            factors = -rest.terms.get(monomial, 0), more.terms.get(monomial, 0)
            if self._changing.isdisjoint(monomial) and not sum(factors):
                continue
            if len(monomial) > 1 or monomial[0] not in inner:
                return False
            for factor in factors:
                ends = [factor * end for end in _ends(inner[monomial[0]])]
                low, high = low + min(ends), high + max(ends)
        stride, last = abs(slope.constant * self.parts.step), self.trips - 1
        first, final = max(-(-low // stride), -last), min(high // stride, last)
        return first > final or first == final == 0

    @property
    def trips(self) -> float:
        return self.loop.trip_count or math.inf

    @property
    def stores(self) -> bool:
        return any(isinstance(statement, Store) for statement in self._inside)

    def own_part(self, thread: Value, threads: int, body: list[Statement]) -> Sequence[Operand]:
        """Appends a thread's iterations, and gives its share of each reduction."""
        loop, step = self.loop, self.parts.step
        first = dict(zip(loop.carried, loop.initial, strict=True))
        initial = [
            first[v] if self.reductions[v] in ("min", "max") else self._identity(v)
            for v in self._variables
        ]
        start = add_let(body, loop.at, "mul", thread, integer(step))
        start = add_let(body, loop.at, "add", loop.start, start)
        if self.trips <= _WRITTEN_OUT * threads and work(self._inside) <= _LIGHT:
            return self._written_out(start, thread, threads, initial, body)
        span = start, loop.stop, step * threads
        part = counted_loop(span, initial, lambda n, v: self._iteration(n, v, integer(0)), loop.at)
        body.append(part)
        return part.results

    def _written_out(
        self,
        start: Value,
        thread: Value,
        threads: int,
        given: Sequence[Operand],
        body: list[Statement],
    ) -> Sequence[Operand]:
        """With no loop, a thread's loads are in flight together, at constant offsets."""
        at, trips = self.loop.at, int(self.trips)
        for first in range(0, trips, threads):
            turn = self._iteration(start, given, integer(first * abs(self.parts.step)))
            if first + threads <= trips:
                body += turn.body
                given = turn.yields or ()
            else:
                is_needed = add_let(body, at, "lt", thread, integer(trips - first))
                last = tuple(Value(value.type) for value in given)
                body.append(If(last, is_needed, turn, Region((), tuple(given)), at))
                given = last
        return given

    def way_out(self, totals: Sequence[Operand]) -> Region:
        following = dict[Operand, Operand](zip(self._next_values(), totals, strict=True))
        return duplicate(self.parts.exit, following)


def _reads_in_a_call(statement: Statement) -> bool:
    return isinstance(statement, Call) and bool(statement.function.reads)


def _ends(loop: For) -> tuple[int, int]:
    assert isinstance(loop.start, Constant) and isinstance(loop.step, Constant) and loop.trip_count
    return int(loop.start.value), int(loop.start.value + (loop.trip_count - 1) * loop.step.value)


def _with_long_step(loop: Loop) -> Rotated | None:
    """Its last test compares distances, which `take_apart` does not recognise."""
    if isinstance(loop, For) and loop.trip_count and loop.region.yields:
        assert isinstance(loop.step, Constant)
        match loop.region.body:
            case [*body, If((), _, Region(_, None) as exit, Region([], ()))]:
                if abs(loop.step.value) > 1:
                    return Rotated(Region(body, loop.region.yields), int(loop.step.value), exit)
    return None


class _Sharer:
    def __init__(self, kernel: Kernel) -> None:
        assert kernel.group is not None
        (self.thread,), (self.threads,) = kernel.group.locals, kernel.group.shape
        self.aliases, self.exchange, self.rows = Aliases(kernel), Value(POINTER), 0
        self.plans = {loop: _SharedLoop.of(loop, self.aliases) for loop in loops_in(kernel.region)}

    def chosen(self, loop: Loop) -> _SharedLoop | None:
        """Of a nest it takes the outer loop, unless an inner one fills the group better."""
        plan = self.plans[loop]
        if plan is None or isinstance(loop, ItemLoop):
            return plan
        for inner in filter(None, map(self.plans.get, loops_in(plan.parts.iteration))):
            if plan.trips < _LONG and inner.trips > plan.trips:
                return None
            if inner.stores and self.threads <= inner.trips < math.inf:
                return None
        return plan

    def region(self, region: Region) -> Region:
        body: list[Statement] = []
        for s in region.body:
            if isinstance(s, Loop) and (plan := self.chosen(s)):
                self.share(plan, body)
            elif isinstance(s, Atomic) or (isinstance(s, Effect) and s.operation == "print"):
                self.once(s, body)
            else:
                if isinstance(s, Store):
                    _barrier(body, s.at)
                body.append(with_regions(s, self.region))
        return Region(body, region.yields)

    def place(self, row: int, thread: Operand) -> Address:
        self.rows = max(self.rows, row + 1)
        strides = integer(8 * self.threads), integer(8)
        return Address(self.exchange, (integer(row), thread), strides, True, True)

    def once(self, statement: Atomic | Effect, body: list[Statement]) -> None:
        at, alone = statement.at, duplicate(Region([statement], ()))
        if isinstance(made := alone.body[0], Atomic) and type(made) is Atomic:
            alone = Region([made, Store(self.place(0, integer(0)), made.result, at)], ())
        _barrier(body, at)
        body.append(If((), add_let(body, at, "eq", self.thread, integer(0)), alone, NOTHING, at))
        _barrier(body, at)
        if type(statement) is Atomic:
            body.append(Load((statement.result,), self.place(0, integer(0)), at))

    def share(self, plan: _SharedLoop, body: list[Statement]) -> None:
        at, names = plan.loop.at, list(plan.reductions.values())
        _barrier(body, at)
        parts = plan.own_part(self.thread, self.threads, body)
        for row, part in enumerate(parts):
            stored = (
                part if part.type.kind != "b" else add_let(body, at, "convert", part, type=INT64)
            )
            body.append(Store(self.place(row, self.thread), stored, at))
        _barrier(body, at)

        def combined(thread: Value, totals: Sequence[Value]) -> Region:
            inner: list[Statement] = []
            more = [self.fetched(row, thread, t.type, inner, at) for row, t in enumerate(totals)]
            terms = zip(names, totals, more, strict=True)
            return Region(inner, tuple([add_let(inner, at, *term) for term in terms]))

        first = dict(zip(plan.loop.carried, plan.loop.initial, strict=True))
        span = integer(0), integer(self.threads), 1
        totals = counted_loop(span, [first[value] for value in plan.reductions], combined, at)
        body += [totals] * bool(parts)
        body += plan.way_out(totals.results).body

    def fetched(
        self, row: int, thread: Value, type: Type, body: list[Statement], at: Position
    ) -> Value:
        loaded = Value(INT64 if type.kind == "b" else type)
        body.append(Load((loaded,), self.place(row, thread), at))
        return add_let(body, at, "ne", loaded, integer(0)) if type.kind == "b" else loaded


def _barrier(body: list[Statement], at: Position) -> None:
    last = next((s for s in reversed(body) if not isinstance(s, Let)), None)
    if not (isinstance(last, Effect) and last.operation == "barrier"):
        body.append(Effect((), "barrier", (), at))


def share_work(kernel: Kernel) -> Kernel:
    """For a kernel with a group and the option `shares_loops`. Needs `hoist_invariants`."""
    sharer = _Sharer(kernel)
    region = sharer.region(kernel.region)
    at, threads = next(walk(region)).at, sharer.threads
    exchange = Buffer(sharer.exchange, "shared", FLOAT64, sharer.rows * threads, at)
    kernel = kernel._replace(buffers=(exchange, *kernel.buffers), region=region)
    return _in_group_memory(kernel, threads)


def _in_group_memory(kernel: Kernel, threads: int) -> Kernel:
    """The busiest goes in shared memory, and the rest in the launch's, so much for each thread."""
    used, room = set(uses(kernel.region)), min(_SHARED_BYTES * threads, _MOST_SHARED)
    buffers, large, heat = [], [], Counter[Operand]()
    for statement, depth in with_depths(kernel.region):
        if isinstance(statement, Load | Store):
            heat[statement.address.pointer] += 4**depth
    needed = (buffer for buffer in kernel.buffers if buffer.pointer in used)
    for buffer in sorted(
        needed, key=lambda b: (b.space != "shared", -heat[b.pointer] / (b.size + 1))
    ):
        if buffer.capacity is None and (buffer.size <= room or buffer.space == "shared"):
            buffers.append(buffer._replace(space="shared"))
            room -= buffer.size
        else:
            large.append(buffer)
    slots = {parameter.value: parameter.slot for parameter in kernel.parameters}
    region, large = _merged(kernel.region, large)
    parameters = list(kernel.parameters)
    for buffer in large:
        whole = slots[buffer.capacity].formula if buffer.capacity else (("number", buffer.length),)
        n = len(whole)
        share = ("number", threads - 1), ("add", n - 1, n), ("number", threads)
        slot = Slot(-1, "capacity", 0, "int64", (*whole, *share, ("floordiv", n + 1, n + 2)))
        parameters.append(Parameter(capacity := Value(INT64), slot, None, 1))
        buffers.append(buffer._replace(space="shared", length=0, copies=threads, capacity=capacity))
    return kernel._replace(parameters=tuple(parameters), buffers=tuple(buffers), region=region)


def _merged(region: Region, buffers: list[Buffer]) -> tuple[Region, list[Buffer]]:
    """Those of fixed length become parts of one, which spares a register for each pointer."""
    others = (s for s in walk(region) if not isinstance(s, Load | Store | Atomic))
    passed = {
        o for s in others for o in (*operands(s), *(y for r in regions(s) for y in r.yields or ()))
    }
    parts = [b for b in buffers if b.capacity is None and b.pointer not in passed]
    if not parts:
        return region, buffers
    *starts, end = itertools.accumulate((-(-b.size // _LINE) * _LINE for b in parts), initial=0)
    whole = Buffer(Value(POINTER), "private", FLOAT64, end // FLOAT64.size, parts[0].at)
    offsets: dict[Operand, int] = {b.pointer: n for b, n in zip(parts, starts, strict=True)}

    def moved(region: Region) -> Region:
        body = []
        for s in region.body:
            if isinstance(s, Load | Store | Atomic) and (old := s.address).pointer in offsets:
                indices = *old.indices, integer(offsets[old.pointer])
                new = Address(whole.pointer, indices, (*old.strides, integer(1)), *old[3:])
                s = replace(s, address=new)
            body.append(with_regions(s, moved))
        return Region(body, region.yields)

    return moved(region), [whole, *(b for b in buffers if b.pointer not in offsets)]
