"""The forward sweep: the code itself, with the saving of what the reverse sweep has asked for."""

import functools
from collections import defaultdict
from collections.abc import Callable, Collection, Mapping, Sequence
from typing import Protocol

from treadle.compiler.ir.nodes import (
    Block,
    Effect,
    If,
    Let,
    Load,
    Operand,
    Region,
    Statement,
    Value,
    integer,
)
from treadle.compiler.ir.operations import constant
from treadle.compiler.ir.traversal import (
    duplicate,
    free_values,
    regions,
    replaced,
    results,
    substituted,
    walk,
)
from treadle.compiler.ir.types import INT64
from treadle.compiler.passes.autodiff.copying import pruned, rewritten
from treadle.compiler.passes.autodiff.host import Surroundings
from treadle.compiler.passes.autodiff.markers import RULE, is_opaque, opening, without_rule
from treadle.compiler.passes.autodiff.repeats import Repeat, as_repeat
from treadle.compiler.passes.autodiff.structure import is_guard
from treadle.compiler.passes.host_builder import HostBuilder, word_of
from treadle.compiler.requests import ALLOCATE


class Plan(Protocol):
    """How a loop saves what its reverse needs."""

    def emit(self, sweep: "Sweep", loop: Repeat) -> None: ...


class Sweep:
    """The reverse sweep is built first, and leaves its wishes here.

    `instead` says what a statement becomes when it runs again. `is_stable` says whether a load
    would find the same later.
    """

    def __init__(
        self,
        builder: HostBuilder,
        around: Surroundings,
        instead: Mapping[Statement, Sequence[Statement]],
        is_stable: Callable[[Load], bool],
        reruns_loops: bool,
    ) -> None:
        self.builder, self._around, self._instead = builder, around, instead
        self._depth = around.depth
        self._is_stable, self._reruns_loops = is_stable, reruns_loops
        self.plans: dict[Statement, Plan] = {}
        self.primals: dict[Statement, Sequence[Statement]] = {}  # what is to take their places
        self.extra: dict[Statement, list[Value]] = defaultdict(list)  # what they also define
        self._exports: dict[Statement, list[tuple[int, Value, Value]]] = defaultdict(list)
        self._exported: dict[Operand, Value] = {}  # the values that those results stand for
        self.cursors: dict[Plan, Operand] = {}  # how much is on each private tape
        self.counted: set[Plan] = set()  # the plans that have one
        self.is_rerun = False
        # The bytes that tapes hold are counted in a word, for the arrays that are `held`.
        self.meter: Value | None = None
        self.held: set[Operand] = set()

    def _again(self, s: Statement) -> Sequence[Statement] | None:
        if is_guard(s) or (isinstance(s, Effect) and s.operation == "print"):
            return ()
        return self._instead.get(s) if s in self._instead else self._first_time(s)

    def _first_time(self, s: Statement) -> Sequence[Statement] | None:
        rule = opening(s, RULE)
        if rule and rule.detail == str(self._depth) and isinstance(s, Block):
            return without_rule(s)
        return (s,) if is_opaque(s) else None

    def plain(self, region: Region, is_rerun: bool, dropped: Collection[Statement] = ()) -> Region:
        """With nothing saved. What runs again needs no checks."""
        change = self._again if is_rerun else self._first_time
        return rewritten(region, lambda s: () if s in dropped else change(s))

    def is_recomputable(self, s: Statement) -> bool:
        if isinstance(s, Let) or is_guard(s) or s in self._instead:
            return True
        if isinstance(s, Load):
            return self._is_stable(s)
        if isinstance(s, If):
            return all(self.is_recomputable(inner) for arm in regions(s) for inner in arm.body)
        loop = as_repeat(s) if self._reruns_loops else None
        return loop is not None and all(map(self.is_recomputable, loop.body.body))

    def recovered(
        self, forward: Region, reverse: Region, given: Collection[Value] = ()
    ) -> tuple[Region, list[Value]]:
        """The reverse of a region, after what it can compute again, and the values that it cannot.

        Those are among the `given` ones, and those that the region's statements define.
        """
        again = [s for s in forward.body if self.is_recomputable(s)]
        reverse, known = (
            pruned(self._around, reverse),
            {value for s in again for value in results(s)},
        )
        wanted = tuple(value for value in free_values(reverse) if value in known)
        ahead = duplicate(pruned(self._around, self.plain(Region(again, wanted), True)))
        reverse = substituted(reverse, dict(zip(wanted, ahead.yields or (), strict=True)))
        whole = Region((*ahead.body, *reverse.body), reverse.yields)
        own = {*given, *(v for s in forward.body for v in (*results(s), *self.extra.get(s, ())))}
        return whole, [value for value in free_values(whole) if value in own]

    def export(self, branch: If, arm: int, reverse: Region) -> Region:
        """The same for an arm. Its branch then gives as results the values that must be saved."""
        whole, saved = self.recovered(regions(branch)[arm], reverse)
        names = {value: Value(value.type) for value in saved}
        self._exports[branch] += ((arm, *pair) for pair in names.items())
        self._exported |= {name: self.origin(value) for value, name in names.items()}
        self.extra[branch] += names.values()
        return substituted(whole, dict(names.items()))

    def origin(self, value: Value) -> Value:
        """A saved value as the program names it, within whatever branches."""
        return self._exported.get(value, value)

    def emit(self, statements: Sequence[Statement], dropped: Collection[Statement] = ()) -> None:
        """Append them, with all that they are to save."""
        builder = self.builder
        for s in (s for s in statements if s not in dropped):
            builder.at = s.at
            if s in self.primals:
                self._leaves(self.primals[s])
            elif (loop := as_repeat(s)) and s in self.plans:
                self.plans[s].emit(self, loop)
            elif loop:
                self.loop(loop, functools.partial(self.emit, loop.body.body, dropped))
            elif isinstance(s, If) and not is_guard(s):
                self._branch(s, dropped)
            else:
                self._leaves(self.plain(Region((s,), None), self.is_rerun).body)

    def _leaves(self, statements: Sequence[Statement]) -> None:
        for s in statements:
            self.builder.body.append(s)
            if isinstance(s, Effect) and s.operation == ALLOCATE and s.results[0] in self.held:
                self.count(s.arguments[0])

    def count(self, size: Operand) -> None:
        if self.meter:
            builder, place = self.builder, word_of(self.meter, 0, f"meter {self._depth}")
            builder.store(place, builder.let("add", builder.load(place, INT64), size))

    def _tapes_in(self, region: Region) -> list[Plan]:
        found = (self.plans.get(s) for s in walk(region)) if self.counted else ()
        return [plan for plan in found if plan and plan in self.counted]

    def _cursor(self, plan: Plan) -> Operand:
        return self.cursors.get(plan, integer(0))

    def _branch(self, branch: If, dropped: Collection[Statement]) -> None:
        exports, tapes = self._exports.get(branch, []), self._tapes_in(Region((branch,), None))
        before = dict(self.cursors)

        def arm(number: int) -> Region:
            def build() -> Sequence[Operand]:
                self.cursors, own = dict(before), regions(branch)[number]
                self.emit(own.body, dropped)
                saved = (v if n == number else constant(v.type, 0) for n, v, _ in exports)
                return (*(own.yields or ()), *saved, *map(self._cursor, tapes))

            return self.builder.nested(build)

        arms, after = (arm(0), arm(1)), {plan: Value(INT64) for plan in tapes}
        joined = (*branch.results, *(name for *_, name in exports), *after.values())
        self.builder.body.append(If(joined, branch.condition, *arms, branch.at))
        self.cursors = before | after

    def loop(
        self,
        loop: Repeat,
        body: Callable[[], Sequence[Operand] | None],
        *more: tuple[Value, Value, Operand],
    ) -> None:
        """Append a loop with another body, which gives the next values of any further variables."""
        tapes = self._tapes_in(loop.body)
        cursors = [(Value(INT64), Value(INT64), self._cursor(plan)) for plan in tapes]
        self.cursors |= {plan: own[1] for plan, own in zip(tapes, cursors, strict=True)}
        region = self.builder.nested(
            lambda: (*loop.yields, *(body() or ()), *map(self._cursor, tapes))
        )
        self.builder.body.append(loop.with_body(region, *more, *cursors).as_block())
        self.cursors |= {plan: own[0] for plan, own in zip(tapes, cursors, strict=True)}


class Backward:
    """The reverse of one iteration. It yields the next values of its `variables`."""

    def __init__(
        self, variables: Sequence[Value], initial: Sequence[Operand], region: Region
    ) -> None:
        self.variables, self.initial, self.region = variables, initial, region

    def run(
        self, builder: HostBuilder, values: Sequence[Operand], given: Mapping[Value, Operand]
    ) -> tuple[Operand, ...]:
        """Append it, which may be done once. `given` are the forward sweep's values."""
        known = dict[Operand, Operand]((*zip(self.variables, values, strict=True), *given.items()))
        builder.body += substituted(Region(self.region.body, ()), known).body
        return replaced(self.region.yields or (), known)
