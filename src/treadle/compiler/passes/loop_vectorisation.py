"""Loop vectorisation: the lanes take successive iterations of one item's loop.

It serves kernels whose items each walk along a row. A loop qualifies if what it carries are
reductions that any order gives exactly, or that `fastmath` lets be reordered, or else so little of
its work that the lanes can take turns at it (`recurrence_slicing.py`). Where its accesses might
depend on each other, a test of their distance comes first, and the original loop follows it.

Where no inner loop qualifies, such as an ordered sum, the loop around it may: that is outer-loop
vectorisation, in which each lane runs the inner loop as an item would.
"""

import functools
from collections import defaultdict
from collections.abc import Sequence
from typing import cast

from treadle.compiler.ir.loops import (
    NOTHING,
    Rotated,
    counted_loop,
    is_innermost,
    leaves_early,
    take_apart,
)
from treadle.compiler.ir.nodes import (
    TRUE,
    Block,
    Check,
    Constant,
    For,
    If,
    Jump,
    Kernel,
    Let,
    Load,
    Loop,
    Operand,
    Region,
    Statement,
    Store,
    Value,
    integer,
)
from treadle.compiler.ir.operations import constant, identity
from treadle.compiler.ir.traversal import (
    add_let,
    defined_in,
    duplicate,
    free_values,
    joined_operands,
    may_raise,
    operands,
    reachable,
    regions,
    substituted,
    users_of,
    walk,
    work,
)
from treadle.compiler.ir.types import BOOL, INT64, POINTER
from treadle.compiler.passes.addresses import Aliases, Location, element_size
from treadle.compiler.passes.ordered_checks import fails_before_storing, may_fail_early
from treadle.compiler.passes.partitioning import in_interior, interior_of, with_loops_replaced
from treadle.compiler.passes.polynomials import Polynomial, evaluated
from treadle.compiler.passes.recurrence_slicing import Handover, Slices, slice_recurrence
from treadle.compiler.passes.search_vectorisation import SearchLoop, skip_vectors
from treadle.compiler.passes.vector_payoff import Payoff, estimate_payoff
from treadle.tuples import NamedTuple

_ORDERED = ("min", "max")
_SHORTEST = 8
_FEWEST_LANES, _WORK_IN_TURN = 4, 12
_LARGEST = 600  # statements of a nest, or of a loop that is sliced: each is compiled thrice
_LIGHT_ITERATION = 10  # operations, for which the last few are quicker without a mask


class _Obstacle(NamedTuple):
    """What a store must never reach. All are in bytes, along the store's direction."""

    distance: Polynomial  # from where the store starts
    slopes: tuple[int, int]  # the store's and its own
    margins: tuple[int, int]  # behind and ahead


class VectorLoop:
    """A loop that may be vectorised. `plan` makes one."""

    def __init__(self, loop: For, parts: Rotated, aliases: Aliases) -> None:
        self.loop, self.parts, self._aliases = loop, parts, aliases
        self.reductions: dict[Value, str] = {}
        # Distances in bytes along the loop's direction, each with the bytes of an iteration. None
        # may be within a vector's length and positive.
        self._hazards: set[tuple[Polynomial, int]] = set()
        self._obstacles: set[_Obstacle] = set()
        self._lags = False  # whether an iteration reads what a later one overwrites
        self._retreats = False  # whether a vector in which a check fails is left to the original
        self._inside = list(walk(parts.iteration))
        self._changing = defined_in(loop)
        self._variables = [value for value in loop.carried if value is not loop.counter]
        self.is_outer = not is_innermost(loop)
        self.slices: Slices | None = None  # if what it carries are no reductions

    @classmethod
    def plan(cls, loop: Loop, aliases: Aliases) -> "VectorLoop | None":
        parts = take_apart(loop)
        if parts is None or abs(parts.step) != 1:
            return None
        assert isinstance(loop, For)
        last = (loop.region.yields or ())[loop.carried.index(loop.counter)]
        planned = cls(
            loop, parts._replace(exit=substituted(parts.exit, {last: loop.stop})), aliases
        )
        if not planned._is_plain():
            return None
        is_independent = planned._is_independent()
        if not may_fail_early(planned._inside):
            planned._retreats = not planned._variables and fails_before_storing(parts.iteration)
            return planned if planned._retreats and is_independent else None
        if is_independent and planned._finds_reductions():
            return planned
        return planned if planned._finds_slices(is_independent) else None

    @functools.cached_property
    def payoff(self) -> Payoff:
        if self.slices is None:
            payoff = estimate_payoff(self.parts.iteration, self.loop.counter, self._slope)
            waits = sum(value.type.is_float for value in self.reductions)  # each for its last step
            return payoff._replace(gain=payoff.gain + 5 * waits * (waits > 1))
        payoff = estimate_payoff(self.slices.parallel, self.loop.counter, self._slope)
        serial = work(walk(self.slices.serial)) + 2 * len(self.slices.shared) + _WORK_IN_TURN
        return payoff._replace(gain=payoff.gain - serial)

    @property
    def is_worthwhile(self) -> bool:
        return (self.loop.trip_count or _SHORTEST) >= _SHORTEST and self.payoff.gain >= 0

    def _is_plain(self) -> bool:
        kinds = Let | Load | Store | If | Block | Jump | Loop | Check
        allowed = all(isinstance(statement, kinds) for statement in self._inside)
        results = {*self._next_values()}
        needed = self._changing.intersection(free_values(self.parts.exit))
        counts = self.loop.counter.type == INT64
        allowed &= not self.is_outer or len(self._inside) <= _LARGEST
        return allowed and counts and needed <= results and not leaves_early(self.parts.iteration)

    def _following(self, carried: Value) -> Operand:
        assert self.loop.region.yields is not None
        return self.loop.region.yields[self.loop.carried.index(carried)]

    def _finds_reductions(self) -> bool:
        sources = defaultdict(list, joined_operands(self.parts.iteration))
        sources.update({s.result: [*s.arguments] for s in self._inside if isinstance(s, Let)})
        users = users_of(sources)
        for value in self.loop.carried:
            if value is not self.loop.counter:
                chain = reachable([value], users)
                others = (self._following(v) for v in self.loop.carried if v is not value)
                found = {self._link(s, chain) for s in self._inside} - {""}
                joined = (sources[v] for v in chain - {value} if v not in self._aliases.lets)
                if len(found) != 1 or "?" in found or not all(map(chain.issuperset, joined)):
                    return False
                if self._following(value) not in chain or not chain.isdisjoint(others):
                    return False
                self.reductions[value] = found.pop()
        return not (self._extremes() and any(isinstance(s, Store) for s in self._inside))

    def _finds_slices(self, is_independent: bool) -> bool:
        """Unless the accesses can all run as vectors, those to what is written take turns too."""
        if work(self._inside) < 2 * _WORK_IN_TURN or len(self._inside) > _LARGEST:
            return False
        iteration = self.parts.iteration._replace(yields=self._next_values())
        sliced = functools.partial(slice_recurrence, iteration, self.loop.counter, self._variables)
        self.reductions, self.slices = {}, sliced(()) if is_independent else None
        if not self.slices or any(isinstance(s, Load | Store) for s in walk(self.slices.serial)):
            written = {s.address.pointer for s in self._inside if isinstance(s, Store)}
            pointers = {s.address.pointer for s in self._inside if isinstance(s, Load | Store)}
            apart = self._aliases.are_apart
            self.slices = sliced([p for p in pointers if not all(apart(p, w) for w in written)])
            self._hazards, self._obstacles = set(), set()
        # One that a branch chooses would lead the search for its accesses astray.
        return self.slices is not None and all(v.type.kind != "p" for v in self._changing)

    def _next_values(self) -> tuple[Operand, ...]:
        return tuple(map(self._following, self._variables))

    def _link(self, statement: Statement, chain: set[Operand]) -> str:
        """The reduction that a statement is a step of, "" if none, and "?" if it spoils one."""
        taking = [n for n, operand in enumerate(operands(statement)) if operand in chain]
        if not taking or isinstance(statement, Jump):
            return ""
        if not isinstance(statement, Let):
            return "?"
        operation, is_float = statement.operation, statement.result.type.is_float
        if operation == "select":
            return "" if taking == [1, 2] else "?"
        if operation in _ORDERED:  # A float on the right would let a NaN in.
            return operation if taking == [0] or (taking == [1] and not is_float) else "?"
        if len(taking) > 1 or (is_float and statement.rounding != "fast"):
            return "?"
        if operation == "sub" and taking == [0]:
            return "add"
        return operation if operation in ("add", "mul", "and", "or", "xor") else "?"

    def _extremes(self) -> list[Value]:
        """Float minima and maxima. The order only decides which of 0.0 and -0.0 wins."""
        return [v for v, name in self.reductions.items() if v.type.is_float and name in _ORDERED]

    def _slope(self, access: Load | Store) -> int | None:
        """The bytes by which its address follows the counter, if that is all that moves it."""
        place = self._aliases.location(access)
        slope, rest = place.variable.divided_by(self.loop.counter)
        fixed = self._changing.isdisjoint((place.pointer, *rest.variables))
        return slope.constant if fixed else None

    def _is_independent(self) -> bool:
        accesses = [s for s in self._inside if isinstance(s, Load | Store)]
        for position, store in enumerate(accesses):
            if not isinstance(store, Store):
                continue
            slope = self._slope(store)
            if not slope or abs(slope) < element_size(store):
                return False
            for when, other in enumerate(accesses):
                if other is not store and self._aliases.may_touch(other, store.address.pointer):
                    if not self._separate(store, other, slope, when < position):
                        return False
        return not (self.is_outer and self._lags)  # An inner loop upsets which access comes first.

    def _separate(self, store: Store, other: Load | Store, slope: int, is_earlier: bool) -> bool:
        """Note what must hold for a vector of each to give what the iterations would in turn."""
        ours, theirs = map(self._aliases.location, (store, other))
        direction = 1 if slope * self.parts.step > 0 else -1
        ahead, pace = (self._start(theirs) - self._start(ours)) * direction, self._slope(other)
        if pace is None or pace * slope < 0:
            return False
        if ours.size == theirs.size and pace == 0:
            self._obstacles.add(_Obstacle(ahead, (abs(slope), 0), (abs(slope) - 1, 0)))
            return True
        if ours.size != theirs.size or pace != slope:
            widest = max(ours.size, theirs.size)
            self._obstacles.add(_Obstacle(ahead, (abs(slope), abs(pace)), (widest, widest)))
            return ours.pointer is not theirs.pointer
        # What comes first in an iteration must not meet what came second in an earlier one.
        lag = ahead * -1 if is_earlier else ahead
        self._lags |= lag.constant != 0
        if lag.constant is None:
            self._hazards.add((lag, abs(slope)))
        return (lag.constant or 0) <= 0

    def _start(self, place: Location) -> Polynomial:
        slope, rest = place.variable.divided_by(self.loop.counter)
        start = self.loop.start
        return (
            Polynomial.of(cast(Value, place.pointer))
            + rest
            + place.offset
            + slope * (int(start.value) if isinstance(start, Constant) else start)
        )

    def rewritten(self, lanes: Handover, masks_cost: bool) -> Sequence[Statement]:
        _, lane, width = lanes
        loop, at, step = self.loop, self.loop.at, self.parts.step
        ahead: list[Statement] = []

        def let(operation: str, *arguments: Operand) -> Value:
            return add_let(ahead, at, operation, *arguments)

        def number(value: Value) -> Operand:
            is_pointer = value.type == POINTER
            return add_let(ahead, at, "address", value, type=INT64) if is_pointer else value

        safe: Operand = TRUE
        length = let("sub", *(loop.stop, loop.start)[::step])
        for distance, size in self._hazards:
            gap = evaluated(distance - 1, let, number)
            safe = let("and", safe, let("not", let("in_bounds", gap, integer(size * width - 1))))
        for distance, slopes, margins in self._obstacles:
            lead = distance + Polynomial.of(length) * slopes[1] + margins[0]
            reach = Polynomial.of(length) * sum(slopes) + sum(margins) + 1
            met = let("in_bounds", evaluated(lead, let, number), evaluated(reach, let))
            safe = let("and", safe, let("not", met))
        if masks_cost and self._may_repeat():
            is_long = let("le", integer(width), length)
            return [*ahead, If((), is_long, self._overlapping_form(lane, width), NOTHING, at), loop]
        if self.is_outer:  # Lanes that are off would make a vector slower than so few iterations.
            safe = let("and", safe, let("le", integer(_FEWEST_LANES), length))
        if self._retreats:
            return [*ahead, *skip_vectors(loop, self.parts.iteration, lane, width, safe)]
        vector = self._vector_form(lanes, masks_cost)
        if safe is TRUE and not self._extremes():
            return vector.body
        return [*ahead, If((), safe, vector, NOTHING, at), loop]

    def _may_repeat(self) -> bool:
        """Whether each iteration has elements of its own, and ends by storing to them."""
        body = self.parts.iteration.body
        stores = [s for s in self._inside if isinstance(s, Store)]
        if self._variables or self._hazards or self._obstacles or self._lags or not stores:
            return False
        if self.slices or may_raise(self._inside) or not all(store in body for store in stores):
            return False
        return all(isinstance(s, Let | Store) for s in body[body.index(stores[0]) :])

    def _overlapping_form(self, lane: Value, width: int) -> Region:
        """The last vector steps back to be whole. It loads before the others, and stores after."""
        loop, at, step, body = self.loop, self.loop.at, self.parts.step, list[Statement]()
        end = add_let(body, at, "add", loop.stop, integer(-step * width))
        iteration = functools.partial(self._iteration, lane=lane)
        last = iteration(end, ()).body
        body += (statement for statement in last if not isinstance(statement, Store))
        body.append(counted_loop((loop.start, end, step * width), (), iteration, at))
        body += (statement for statement in last if isinstance(statement, Store))
        return Region((*body, *duplicate(self.parts.exit).body), None)

    def _iteration(self, counter: Operand, given: Sequence[Operand], lane: Operand) -> Region:
        return self._copy(
            self.parts.iteration._replace(yields=self._next_values()), counter, given, lane
        )

    def _copy(
        self, region: Region, counter: Operand, given: Sequence[Operand], lane: Operand
    ) -> Region:
        inner: list[Statement] = []
        index = add_let(inner, self.loop.at, "add" if self.parts.step > 0 else "sub", counter, lane)
        renaming = dict[Operand, Operand](zip(self._variables, given, strict=True))
        copy = duplicate(region, renaming | {self.loop.counter: index})
        return Region((*inner, *copy.body), copy.yields)

    def _vector_form(self, lanes: Handover, masks_cost: bool) -> Region:
        """Whole vectors, the rest under a mask or one by one, and then the loop's own way out."""
        loop, at, step, body = self.loop, self.loop.at, self.parts.step, list[Statement]()
        _, lane, width = lanes
        variables, slices = self._variables, self.slices
        first = dict(zip(loop.carried, loop.initial, strict=True))

        def let(operation: str, *arguments: Operand) -> Value:
            return add_let(body, at, operation, *arguments)

        def iteration(counter: Operand, given: Sequence[Operand]) -> Region:
            if slices is None:
                return self._iteration(counter, given, lane)
            return slices.in_turn(self._copy(slices.parallel, counter, given, lane), given, lanes)

        left = let("and", let("sub", *(loop.stop, loop.start)[::step]), integer(width - 1))
        end = let("sub" if step > 0 else "add", loop.stop, left)
        initial = [
            first[v] if slices or self.reductions[v] in _ORDERED else self._identity(v)
            for v in variables
        ]
        body.append(whole := counted_loop((loop.start, end, step * width), initial, iteration, at))
        is_light = masks_cost and not self.is_outer and work(self._inside) <= _LIGHT_ITERATION
        partial, in_turn = whole.results, is_light or slices is not None
        if not in_turn:
            partial = tuple(Value(value.type) for value in variables)
            arms = iteration(end, whole.results), Region((), whole.results)
            body.append(If(partial, let("lt", lane, left), *arms, at))
        reduced = [*partial] if slices else []
        exact: Operand = TRUE
        for (value, name), parts in zip(self.reductions.items(), partial, strict=False):
            reduced.append(let(name, first[value], total := let(f"{name}_lanes", parts)))
            if value in self._extremes():
                exact = let("and", exact, let("ne", total, constant(value.type, 0)))
        if in_turn:
            single = functools.partial(self._iteration, lane=integer(0))
            body.append(rest := counted_loop((end, loop.stop, step), reduced, single, at))
            reduced = [*rest.results]
        totals = dict[Operand, Operand](zip(map(self._following, variables), reduced, strict=True))
        way_out = duplicate(self.parts.exit, totals)
        if exact is TRUE:
            return Region((*body, *way_out.body), None)
        return Region((*body, If((), exact, way_out, NOTHING, at)), ())

    def _identity(self, value: Value) -> Constant:
        name = self.reductions[value]
        return (
            Constant(BOOL, name == "and") if value.type == BOOL else identity(name, value.type)[0]
        )


def plan_vectorisation(region: Region, aliases: Aliases) -> dict[Loop, VectorLoop | SearchLoop]:
    """The innermost loops that qualify, or one around them if that spares the lanes their turns."""
    plans: dict[Loop, VectorLoop | SearchLoop] = {}
    for statement in region.body:
        inner: dict[Loop, VectorLoop | SearchLoop] = {}
        for part in regions(statement):
            inner |= plan_vectorisation(part, aliases)
        if isinstance(statement, Loop) and all(map(takes_turns, inner.values())):
            own = VectorLoop.plan(statement, aliases)
            if own and own.is_worthwhile and not (inner and own.slices):
                inner = {statement: own}
            elif not inner and (search := SearchLoop.plan(statement, aliases)):
                inner = {statement: search}
        plans |= inner
    return plans


def takes_turns(plan: VectorLoop | SearchLoop) -> bool:
    return isinstance(plan, VectorLoop) and plan.slices is not None


def vectorise_loops(kernel: Kernel, masks_cost: bool) -> Kernel:
    """For a kernel whose `linear_index` is the lane and has no other use.

    Needs `simplify`, `eliminate_dead_code` and `hoist_invariants`.
    """
    lanes = Handover(Value(POINTER), kernel.linear_index, kernel.mapping.width)
    plans = plan_vectorisation(interior_of(kernel), Aliases(kernel))
    new = {
        loop: plan.rewritten(lanes, masks_cost)
        if isinstance(plan, VectorLoop)
        else plan.rewritten(lanes.lane, lanes.width)
        for loop, plan in plans.items()
    }
    sliced = (plan for plan in plans.values() if isinstance(plan, VectorLoop))
    if needs := [(len(plan.slices.shared), plan.loop.at) for plan in sliced if plan.slices]:
        largest = max(needs, key=lambda need: need[0])
        kernel = kernel._replace(buffers=(*kernel.buffers, lanes.buffer(*largest)))
    return in_interior(kernel, lambda region: with_loops_replaced(region, new))
