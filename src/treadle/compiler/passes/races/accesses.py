"""Lists a kernel's accesses to shared and global memory, and traces what depends on what."""

import functools
import itertools
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass
from typing import TypeAlias

from treadle.compiler.ir.nodes import (
    FALSE,
    Address,
    Atomic,
    Block,
    Call,
    Check,
    Constant,
    Effect,
    If,
    Jump,
    Kernel,
    Label,
    Let,
    Load,
    Loop,
    Operand,
    Region,
    Store,
)
from treadle.compiler.ir.traversal import (
    definitions,
    joined_operands,
    operands,
    reachable,
    results,
    users_of,
    walk,
)
from treadle.compiler.ir.types import POINTER
from treadle.tuples import NamedTuple

# A condition, and the truth that it has.
Fact: TypeAlias = tuple[Operand, bool]
# The barriers that an item may have passed last. None is the start of the kernel.
Phase: TypeAlias = frozenset[Effect | None]


@dataclass(eq=False)
class Access:
    """A load, a store or an atomic, with where it stands."""

    statement: Load | Store | Atomic
    arrays: frozenset[Operand]  # the pointers that its own may be
    facts: tuple[Fact, ...]  # what holds for the items that get there
    deciders: tuple[Operand, ...]  # the conditions that decide which do
    loops: tuple[Loop, ...]
    time: int  # its place in the program's order
    arms: frozenset[tuple[If, bool]]  # those that an item must take to get there
    phase: Phase = frozenset()

    @property
    def address(self) -> Address:
        return self.statement.address

    @property
    def size(self) -> int:
        statement = self.statement
        return (
            statement.value if isinstance(statement, Store) else results(statement)[0]
        ).type.size

    @property
    def writes(self) -> bool:
        return not isinstance(self.statement, Load)

    def may_follow(self, other: "Access") -> bool:
        """Whether one item may get here after `other`."""
        if self.loops and self.loops[:1] == other.loops[:1]:
            return True
        return other.time < self.time and all((s, not t) not in other.arms for s, t in self.arms)


class Effected(NamedTuple):
    """A check or an effect, with the conditions that decide which items get there."""

    statement: Check | Effect | Call
    deciders: tuple[Operand, ...]


class Flow:
    """`sources` has, for each value, those that it is computed from or chosen by."""

    def __init__(self, kernel: Kernel) -> None:
        self.kernel = kernel
        self.lets, self.joins = definitions(kernel.region), joined_operands(kernel.region)
        self.accesses: list[Access] = []
        self.effects: list[Effected] = []
        self.sources: dict[Operand, list[Operand]] = defaultdict(list)
        self.private = {b.pointer for b in kernel.buffers if b.space == "private"}
        self.shared = {b.pointer for b in kernel.buffers if b.space == "shared"}
        self._clock = itertools.count()
        self._exits: dict[Label, list[Operand]] = {}  # what decides the jumps to each open block
        self._arms = frozenset[tuple[If, bool]]()
        self._scan(kernel.region, (), (), ())
        if kernel.group is not None:
            self._by_statement = {access.statement: access for access in self.accesses}
            self._arrivals: dict[Label, Phase] = {}
            self._find_phases(kernel.region, frozenset({None}))

    def arrays_of(self, pointer: Operand) -> frozenset[Operand]:
        if pointer not in self.joins and pointer not in self.lets:
            return frozenset({pointer})
        found = reachable([pointer], self._pointer_sources)
        # A constant stands in where a variable holds no array, and is never followed.
        ends = (p for p in found if p not in self._pointer_sources)
        return frozenset(p for p in ends if not isinstance(p, Constant))

    @functools.cached_property
    def _pointer_sources(self) -> dict[Operand, list[Operand]]:
        chosen = {v: list(let.arguments[-2:]) for v, let in self.lets.items()}
        return {v: given for v, given in (chosen | self.joins).items() if v.type == POINTER}

    def _scan(
        self,
        region: Region,
        facts: tuple[Fact, ...],
        conditions: tuple[Operand, ...],
        loops: tuple[Loop, ...],
    ) -> None:
        arms = self._arms
        for statement in region.body:
            self._arms = arms
            if isinstance(statement, Let):
                self.sources[statement.result] += statement.arguments
                continue
            deciders = (*conditions, *(c for each in self._exits.values() for c in each))
            match statement:
                case Load() | Store() | Atomic():
                    self._note(statement, facts, deciders, loops)
                case Check() | Effect():
                    self.effects.append(Effected(statement, deciders))
                    for value in results(statement):
                        self.sources[value] += (*operands(statement), self.kernel.linear_index)
                case Call(given, function, arguments):
                    self.effects += [Effected(statement, deciders)] * function.raises
                    for value in given:
                        self.sources[value] += arguments
                case If(joined, condition, then, otherwise):
                    for truth, arm in ((True, then), (False, otherwise)):
                        learnt = (*facts, *self._implied(condition, truth))
                        self._arms = arms | {(statement, truth)}
                        self._scan(arm, learnt, (*conditions, condition), loops)
                    for value in joined:
                        self.sources[value] += (*self.joins[value], condition)
                    if (then.yields is None) != (otherwise.yields is None):
                        facts = (*facts, *self._implied(condition, otherwise.yields is None))
                        arms |= {(statement, otherwise.yields is None)}
                case Block(joined, label, inner):
                    self._exits[label] = []
                    self._scan(inner, facts, conditions, loops)
                    chosen_by = [c for c in self._exits.pop(label) if c not in conditions]
                    for value in joined:
                        self.sources[value] += (*self.joins[value], *chosen_by)
                case Loop(carried, _, inner):
                    for value in carried:
                        self.sources[value] += self.joins[value]
                    self._scan(inner, facts, conditions, (*loops, statement))
                case Jump(label):
                    self._exits[label] += [c for c in conditions if c not in self._exits[label]]

    def _note(
        self,
        statement: Load | Store | Atomic,
        facts: tuple[Fact, ...],
        deciders: tuple[Operand, ...],
        loops: tuple[Loop, ...],
    ) -> None:
        arrays = self.arrays_of(statement.address.pointer)
        for value in results(statement):
            self.sources[value] += (*operands(statement), *(arrays & self.private))
            self.sources[value] += [self.kernel.linear_index] * isinstance(statement, Atomic)
        for buffer in arrays & self.private if not isinstance(statement, Load) else ():
            self.sources[buffer] += (*operands(statement), *deciders)  # It stands for its contents.
        if arrays := arrays - self.private:
            when = loops, next(self._clock), self._arms
            self.accesses.append(Access(statement, arrays, facts, deciders, *when))

    def _implied(self, condition: Operand, truth: bool) -> list[Fact]:
        facts: list[Fact] = []
        pending = [(condition, truth)]
        while pending and len(facts) < 32:
            condition, truth = pending.pop()
            facts.append((condition, truth))
            let = self.lets.get(condition)
            if let and let.operation == "not":
                pending.append((let.arguments[0], not truth))
            elif let and (let.operation, truth) in (("and", True), ("or", False)):
                pending += ((argument, truth) for argument in let.arguments)
            elif truth and (given := self.joins.get(condition, []))[1:] == [FALSE]:
                pending += ((each, True) for each in (given[0], *self.sources[condition][2:3]))
        return facts

    def _find_phases(self, region: Region, phase: Phase) -> Phase:
        for statement in region.body:
            match statement:
                case Effect(operation="barrier"):
                    phase = frozenset({statement})
                case Load() | Store() | Atomic() if statement in self._by_statement:
                    self._by_statement[statement].phase |= phase
                case If(then=then, otherwise=otherwise):
                    phase = self._find_phases(then, phase) | self._find_phases(otherwise, phase)
                case Block(label=label, region=inner):
                    self._arrivals[label] = frozenset()
                    phase = self._find_phases(inner, phase) | self._arrivals[label]
                case Loop(region=inner):
                    if not (again := self._find_phases(inner, phase)) <= phase:
                        self._find_phases(inner, phase | again)
                case Jump(label):
                    self._arrivals[label] |= phase
        return frozenset() if region.yields is None else phase

    @functools.cached_property
    def users(self) -> dict[Operand, list[Operand]]:
        return users_of(self.sources)

    @functools.cached_property
    def _takers(self) -> dict[Operand, list[Access | Effected]]:
        takers: dict[Operand, list[Access | Effected]] = defaultdict(list)
        for taker in itertools.chain[Access | Effected](self.accesses, self.effects):
            for operand in (*operands(taker.statement), *taker.deciders):
                takers[operand].append(taker)
        return takers

    def takers_of(self, values: Iterable[Operand]) -> list[Access | Effected]:
        """The accesses and effects that use one of these values, or that it decides."""
        return [taker for value in values for taker in self._takers.get(value, ())]

    def reached_from(self, values: Iterable[Operand]) -> set[Operand]:
        """These values, and all that depend on them."""
        return reachable(values, self.users)

    @functools.cached_property
    def written(self) -> set[Operand]:
        return {array for access in self.accesses if access.writes for array in access.arrays}

    @functools.cached_property
    def varying(self) -> set[Operand]:
        """The values that are not the same for all items throughout the launch."""
        kernel = self.kernel
        changing = [a for a in self.accesses if not self.written.isdisjoint(a.arrays)]
        return self.reached_from(
            [
                *kernel.item_inputs,
                *(kernel.group.numbers if kernel.group else ()),
                *self.private,
                *(value for access in changing for value in results(access.statement)),
                *self.carried,
            ]
        )

    @functools.cached_property
    def carried(self) -> dict[Operand, Loop]:
        loops = (s for s in walk(self.kernel.region) if isinstance(s, Loop))
        return {value: loop for loop in loops for value in loop.carried}

    @functools.cached_property
    def from_data(self) -> set[Operand]:
        """The values that depend on what an item has read, and not just on its index."""
        loaded = (value for access in self.accesses for value in results(access.statement))
        return self.reached_from(value for value in loaded if value in self.varying)

    @functools.cached_property
    def from_memory(self) -> set[Operand]:
        """The same, with what all items have read alike."""
        return self.reached_from(v for access in self.accesses for v in results(access.statement))

    def bare(self, value: Operand) -> Operand:
        """The value before any conversions."""
        while (let := self.lets.get(value)) is not None and let.operation == "convert":
            value = let.arguments[0]
        return value

    def place_of(self, access: Access) -> tuple[Operand, ...]:
        """What decides where an access goes."""
        return (access.address.pointer, *access.address.indices)
