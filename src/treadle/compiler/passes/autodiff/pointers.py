"""Points-to analysis of the code that is being differentiated, and what it writes when.

A *root* is a pointer that is no other's copy: an allocation, a buffer, or one from outside.
"""

import functools
from collections import defaultdict
from collections.abc import Callable, Collection, Iterator
from typing import cast

from treadle.compiler.ir.nodes import (
    Address,
    Atomic,
    Constant,
    Effect,
    If,
    Kernel,
    Let,
    Load,
    Loop,
    Operand,
    Parameter,
    Region,
    Statement,
    Store,
    Value,
)
from treadle.compiler.ir.traversal import free_values, joined_operands, reachable, regions, results
from treadle.compiler.ir.types import INT64, POINTER
from treadle.compiler.job import Slot
from treadle.compiler.passes.autodiff.markers import WRITES
from treadle.compiler.requests import ALLOCATE, CALL, CREATE, HEAP, MOVE, REHASH, RESERVE
from treadle.tuples import NamedTuple

_WRITING = (WRITES, CALL, MOVE, REHASH, RESERVE)


class Place(NamedTuple):
    time: int
    loops: tuple[Statement, ...]  # those around it, outermost first
    arms: frozenset[tuple[Statement, int]]

    def excludes(self, other: "Place") -> bool:
        """Whether they lie in the two arms of one branch."""
        return any((branch, 1 - number) in other.arms for branch, number in self.arms)


def is_contained(statement: Statement) -> bool:
    """Whether it is an access to a list, a dict or an object on the heap."""
    return isinstance(statement, Load | Store) and statement.address.sharing.startswith(HEAP)


def is_header(access: Load | Store) -> bool:
    return access.address.sharing.startswith(f"{HEAP} header")


def written_by(statement: Statement) -> tuple[Operand, ...]:
    if isinstance(statement, Store | Atomic):
        return (statement.address.pointer,)
    if isinstance(statement, Effect) and statement.operation in _WRITING:
        return tuple(each for each in statement.arguments if each.type == POINTER)
    return ()


class Pointers:
    """`own` are the buffers that the code has made. `are_apart` answers for two from outside."""

    def __init__(
        self,
        region: Region,
        own: Collection[Operand],
        are_apart: Callable[[Operand, Operand], bool],
    ) -> None:
        self.own, self._are_apart = own, functools.cache(are_apart)
        self.outer = [v for v in free_values(region) if v.type == POINTER and v not in own]
        self.places: dict[Statement, Place] = {}
        self.makers: dict[Operand, Statement] = {}
        self._scan(region, (), frozenset())
        self.sources = {v: s for v, s in joined_operands(region).items() if v.type == POINTER}
        self.foreign: set[Operand] = set()  # what may come out of a container from outside
        self.writes = [(s, p) for s in self.places for p in written_by(s)]
        self._roots: dict[Operand, frozenset[Operand]] = {}
        self._meeting: dict[Operand, list[tuple[Statement, Operand]]] = {}
        self._follow_loads()

    def _scan(
        self, region: Region, loops: tuple[Statement, ...], arms: frozenset[tuple[Statement, int]]
    ) -> None:
        for s in region.body:
            if type(s) is Let and s.result.type != POINTER:
                continue
            self.places[s] = Place(len(self.places), loops, arms)
            made = s.carried if isinstance(s, Loop) else results(s)
            self.makers.update({value: s for value in made if value.type == POINTER})
            for number, inner in enumerate(regions(s)):
                within = arms | {(s, number)} if isinstance(s, If) else arms
                self._scan(inner, (*loops, s) if isinstance(s, Loop) else loops, within)

    def _follow_loads(self) -> None:
        loads = {}
        for pointer, maker in self.makers.items():
            if isinstance(maker, Let):
                self.sources[pointer] = [each for each in maker.arguments if each.type == POINTER]
            elif isinstance(maker, Load):
                self.sources[pointer] = [maker.address.pointer] * is_header(maker)
                loads.update({} if is_header(maker) else {pointer: maker.address})
        stores = [s for s in self.places if isinstance(s, Store) and s.value.type == POINTER]
        known = -1
        while known != (known := len(self.foreign) + sum(len(self.sources[p]) for p in loads)):
            self._roots.clear()
            held = defaultdict(list)
            for store in stores:
                for root in self.roots(store.address.pointer):
                    held[root, self._field(store.address)].append(store.value)
            for pointer, address in loads.items():
                container, field = address.pointer, self._field(address)
                found = (value for root in self.roots(container) for value in held[root, field])
                self.sources[pointer] = [*dict.fromkeys(found)]
                self.foreign.update([pointer] * self.is_outside(container))

    def _field(self, address: Address) -> object:
        """The same for two accesses that may reach one word of a container's item or object."""
        maker = self.makers.get(address.pointer)
        is_item = isinstance(maker, Load) and is_header(maker)
        terms = [*zip(address.indices, address.strides, strict=True)][is_item:]
        if not address.sharing.startswith(HEAP):
            return None
        return sum(cast(Constant, a).value * cast(Constant, b).value for a, b in terms)

    def roots(self, pointer: Operand) -> frozenset[Operand]:
        if pointer not in self._roots:
            behind = (each for each in reachable([pointer], self.sources) if type(each) is Value)
            found = (each for each in behind if each not in self.sources or each in self.foreign)
            self._roots[pointer] = frozenset(found)
        return self._roots[pointer]

    def is_outside(self, pointer: Operand) -> bool:
        """Whether it may lead to memory that was there before."""
        return any(root in self.foreign or root in self.outer for root in self.roots(pointer))

    def is_made_by(self, pointer: Operand, operation: str) -> bool:
        maker = self.makers.get(pointer)
        return isinstance(maker, Effect) and maker.operation == operation

    def meet(self, first: Operand, second: Operand) -> bool:
        ours, theirs = self.roots(first), self.roots(second)
        if not ours.isdisjoint(theirs) or (ours & self.foreign and theirs & self.foreign):
            return True
        pairs = ((a, b) for a in self.outer if a in ours for b in self.outer if b in theirs)
        return not all(self._are_apart(*pair) for pair in pairs)

    def writes_to(self, pointer: Operand) -> list[tuple[Statement, Operand]]:
        if pointer not in self._meeting:
            met = {p: self.meet(pointer, p) for p in dict.fromkeys(p for _, p in self.writes)}
            self._meeting[pointer] = [write for write in self.writes if met[write[1]]]
        return self._meeting[pointer]

    def is_reloaded(self, pointer: Operand) -> bool:
        """Whether the code may read through it what it has written."""
        writes = [self.places[write] for write, _ in self.writes_to(pointer)]
        loads = (s for s in self.places if isinstance(s, Load))
        reads = (self.places[s] for s in loads if pointer in self.roots(s.address.pointer))
        return any(
            (write.time < read.time and not write.excludes(read))
            or (read.loops and read.loops[0] in write.loops)
            for read in reads
            for write in writes
        )

    def is_written_in(self, loop: Statement, pointer: Operand) -> bool:
        return any(loop in self.places[write].loops for write, _ in self.writes_to(pointer))

    def leaves(self, pointer: Operand) -> Iterator[Operand]:
        """What it may be a copy of, without going round a loop or through memory."""
        pending, seen = [pointer], {pointer}
        for each in pending:
            if each in self.sources and not isinstance(self.makers[each], Loop | Load):
                pending += [source for source in self.sources[each] if source not in seen]
                seen.update(self.sources[each])
            elif isinstance(each, Value):
                yield each

    def is_overwritten(
        self,
        reader: Statement,
        pointer: Operand,
        within: Statement | None = None,
        ignored: Collection[Statement] = (),
    ) -> bool:
        """Whether what a statement finds through a pointer may change later.

        `within` asks only about the rest of one iteration of that loop.
        """
        here = self.places[reader]
        skipped = here.loops.index(within) + 1 if within else 0
        for write, target in reversed(self.writes_to(pointer)):
            there = self.places[write]
            if write in ignored or (within and within not in there.loops):
                continue
            is_later = there.time > here.time and not here.excludes(there)
            shared = {*here.loops[skipped:]} & {*there.loops}
            for leaf in self.leaves(target) if is_later or shared else ():
                if not (self.is_made_by(leaf, ALLOCATE) or self.is_made_by(leaf, CREATE)):
                    if self.meet(leaf, pointer):
                        return True
                elif self._may_be_latest(pointer, leaf):
                    if is_later or shared - {*self.places[self.makers[leaf]].loops}:
                        return True
        return False

    def _may_be_latest(self, pointer: Operand, allocation: Operand) -> bool:
        """Whether it may be the array that an allocation has given last."""
        made = self.places[self.makers[allocation]].time
        return any(
            leaf is allocation
            or (allocation in self.roots(leaf) and self.places[self.makers[leaf]].time > made)
            for leaf in self.leaves(pointer)
        )


def never_equal(region: Region, pointers: Pointers) -> Callable[[Operand, Operand], bool]:
    """Whether two of host code's pointers that are live together lead to different arrays."""
    from treadle.compiler.passes.races.views import Origins

    outer = pointers.outer
    given = tuple(
        Parameter(p, Slot(n, "pointer", 0, "uint64"), None, 1) for n, p in enumerate(outer)
    )
    host = Kernel("", given, (), (), Value(INT64), None, (), region)
    origins = Origins(host, lambda a, b: not pointers.meet(outer[a], outer[b]))
    return functools.cache(lambda a, b: not pointers.meet(a, b) or origins.differ(a, b))
