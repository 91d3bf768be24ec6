"""Finds the phis of all the variables and changed objects at a join, or at the head of a loop."""

import functools
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

from treadle.compiler.frontend import heap
from treadle.compiler.frontend.aliases import Aliases
from treadle.compiler.frontend.context import Context, Edge, MustBeConstant, State, Variables
from treadle.compiler.frontend.signatures import is_plain
from treadle.compiler.frontend.unification import Unifier
from treadle.compiler.frontend.values import (
    UNSET,
    AbstractValue,
    Complex,
    DeferredError,
    Dict,
    Mutable,
    Record,
    Scalar,
    TaggedUnion,
    Tuple,
    Vector,
    rebuilt,
)
from treadle.compiler.ir.nodes import Operand, Value
from treadle.tuples import NamedTuple

# Where an expression's value, or a function's result, travels among the variables.
RESULT = "<result>"
# After so many rounds, all the numbers in a changed object are taken to change.
_PATIENCE = 6


def unset(name: str) -> DeferredError:
    return DeferredError(
        f"`{name}` is not assigned on any path that leads here", "Give it a value first."
    )


def held_in(state: State, key: Any) -> AbstractValue:
    """An object that has no entry is as it was made."""
    return state.get(key) or (key if isinstance(key, Mutable) else unset(_name(key)))


def _name(key: Any) -> Any:
    return key[1] if isinstance(key, tuple) else key


def _is_entry(key: object) -> bool:
    return isinstance(key, Mutable)


def _padded(avals: Sequence[AbstractValue]) -> Sequence[AbstractValue]:
    """Snapshots of one object, each with the fields or keys that any of them has."""
    first = avals[0]
    if not isinstance(first, Record | Dict) or any(type(a) is not type(first) for a in avals):
        return avals
    if len({aval.type_key() for aval in avals}) == 1:
        return avals
    part = "fields" if isinstance(first, Record) else "items"
    blank = {name: UNSET for aval in avals for name in getattr(aval, part)}
    snapshots: Any = avals
    return [replace(a, **{part: blank | getattr(a, part)}).continuing(a) for a in snapshots]


def shared(unifier: Unifier, avals: Sequence[AbstractValue], is_entry: bool = False) -> Any:
    """What the paths bring, with one snapshot for each older object that all have in one place.

    Such an object needs no phi there, since its contents are joined as an entry of the heap.
    """
    first = avals[0]
    if not first.holds_mutable:
        return avals
    if is_entry:
        avals = _padded(avals)
    elif isinstance(first, Mutable) and not unifier.is_inner(first.born):
        if all(isinstance(aval, Mutable) and aval.first is first.first for aval in avals):
            return [first.first] * len(avals)
    forms = {(aval.type_key(), len(aval.children())) for aval in avals}
    if len(forms) > 1 or isinstance(first, Vector) or not first.children():
        return avals
    columns = [shared(unifier, parts) for parts in zip(*(a.children() for a in avals), strict=True)]
    return list(map(rebuilt, avals, zip(*columns, strict=True)))


def meet(
    context: Context, unifier: Unifier, edges: Sequence[Edge], before: State
) -> tuple[State, tuple[Value, ...], list[tuple[Operand, ...]]]:
    """The state after a join, its results, and what each edge gives for them."""
    unchanged: State = {}
    phis: State = {}
    paths: list[State] = [{} for _ in edges]
    for key in dict.fromkeys(key for edge in edges for key in edge.state):
        if _is_entry(key) and unifier.is_inner(key.born):
            continue  # Whatever holds it gets its latest contents.
        avals = [held_in(edge.state, key) for edge in edges]
        if all(aval is before.get(key) for aval in avals):
            unchanged[key] = avals[0]
            continue
        pairs = zip(edges, avals, strict=True)
        latest = [heap.as_of(edge.state, aval, unifier.is_inner) for edge, aval in pairs]
        avals = shared(unifier, latest, _is_entry(key))
        phi = unifier.start(avals[0])
        for aval in avals[1:]:
            phi = unifier.widen(key, phi, aval, _is_entry(key))
        phis[key] = phi
        for path, aval in zip(paths, avals, strict=True):
            path[key] = aval
    branch_dependencies = frozenset[int]().union(*(edge.branch_dependencies for edge in edges))
    if unifier.retyped and branch_dependencies - context.branch_dependencies:
        raise MustBeConstant(branch_dependencies - context.branch_dependencies)
    locations: State = {}
    if unifier.has_mutables:
        # An expression's temporaries may hold anything older, unseen.
        aliases = Aliases(context, unifier, before, unifier.first_inner if RESULT in phis else None)
        phis, locations = aliases.settle(phis, paths, unchanged), aliases.locations
    given, joined = [], phis | locations
    for edge, path in zip(edges, paths, strict=True):
        with context.appending_to(edge.body):
            given.append(incoming(context, unifier, joined, path))
    results = tuple(value for phi in joined.values() for value in unifier.values(phi))
    return unchanged | phis, results, given


def incoming(
    context: Context, unifier: Unifier, phis: State, avals: Mapping[Any, AbstractValue]
) -> tuple[Operand, ...]:
    """What one path gives for the fresh values of some phis."""
    operands = tuple(
        operand
        for key, phi in phis.items()
        if not isinstance(phi, DeferredError)
        for operand in unifier.operands(context, phi, avals[key])
    )
    if unifier.copies:
        from treadle.compiler.frontend.static_arrays import memory

        copies, unifier.copies = unifier.copies, []
        memory.copy_at_once(context, copies)
    if unifier.transfers:
        from treadle.compiler.frontend import stacks

        transfers, unifier.transfers = unifier.transfers, []
        stacks.copy_at_once(context, transfers)
    return operands


class Changes(NamedTuple):
    """What is known in advance of how a loop changes its function's variables.

    Starting from what an earlier lowering found keeps the innermost of nested loops from being
    lowered exponentially often. `LoopHead` fills in the last two.
    """

    assigned: Collection[Any]
    settled: Variables  # their phis when it was last lowered from the same types
    # What it changes in place: a variable, the positions among children that lead to an object,
    # and that of a number in it. A vector has None for the last.
    parts: set[tuple[Any, ...]] | None = None


def _is_numeric(aval: AbstractValue) -> bool:
    if isinstance(aval, Complex | Tuple | Vector):
        return is_plain(aval) and all(map(_is_numeric, aval.children()))
    return isinstance(aval, Scalar)


def objects_in(aval: AbstractValue, place: tuple[Any, ...]) -> Iterator[tuple[Any, Mutable]]:
    """Each mutable thing in a value, with the positions among children that lead to it."""
    if isinstance(aval, Mutable):
        yield place, aval
    if aval.holds_mutable and not isinstance(aval, Vector):
        for position, part in enumerate(aval.children()):
            yield from objects_in(part, (*place, position))


class LoopHead:
    """The state at the start of a loop's body. It widens until it covers the state at the end."""

    def __init__(
        self, context: Context, before: State, changes: Changes, born: int | None = None
    ) -> None:
        """Objects older than `born` may be in use elsewhere. By default they are the callers'."""
        self._context, self._before, self._changes = context, before, changes
        self.unifier = unifier = Unifier(context)
        self._rounds = 0
        self.phis = dict(before)
        # What the two paths bring, for the keys that have phis of their own.
        self.initial: State = {}
        self.repeated: State = {}
        for key in filter(changes.assigned.__contains__, before):
            self.initial[key] = heap.as_of(before, before[key])
            self.phis[key] = unifier.start(self.initial[key], True)
        for name, aval in changes.settled.items():
            self.phis[name] = unifier.widen(name, self.phis[name], aval)
        self._aliases = Aliases(context, unifier, before, born, set(self.initial))
        for place, aval in self._unassigned_objects() if changes.parts else ():
            positions = {part[-1] for part in changes.parts or () if part[:-1] == place}
            positions -= set() if isinstance(aval, Vector) and aval.items else {None}
            if positions and aval.first not in self.initial:
                self._enter(aval.first, positions)
        expected, context.expected_changes = context.expected_changes, []
        for first in dict(expected):
            positions = {position for each, position in expected if each is first}
            (self._vary if first in self.initial else self._enter)(first, positions)
        self._settle([self.initial])

    def _unassigned_objects(self) -> list[tuple[Any, Mutable]]:
        return [
            found
            for key, aval in self._before.items()
            if aval.holds_mutable and not _is_entry(key) and key not in self._aliases.rebound
            for found in objects_in(heap.as_of(self._before, aval), (_name(key),))
        ]

    def _enter(self, key: Any, positions: Collection[int | None] = ()) -> None:
        """Give a key a phi, in which the numbers at these positions are taken to change."""
        aval = heap.as_of(self._before, held_in(self._before, key))
        if _is_entry(key):
            aval = shared(self.unifier, [aval], True)[0]
        self.initial[key] = self.phis[key] = aval
        self.unifier.start(aval)
        self._vary(key, positions)

    def _vary(self, key: Any, positions: Collection[int | None]) -> None:
        """None stands for all positions."""
        phi, unifier = self.phis[key], self.unifier
        parts = [
            unifier.start(part, True)
            if (None in positions or position in positions)
            and _is_numeric(part)
            and not (part.holds_mutable or unifier.values(part))
            else part
            for position, part in enumerate(phi.children())
        ]
        self.phis[key] = rebuilt(phi, parts)

    def _unshared(self, phi: AbstractValue, first: AbstractValue, is_entry: bool) -> AbstractValue:
        """Undoes `shared`, since another path may yet bring another object."""
        if not (phi.holds_mutable and first.holds_mutable):
            return phi
        if isinstance(phi, Mutable) and isinstance(first, Mutable) and phi is first.first:
            return phi if is_entry else first
        if phi.type_key() != first.type_key() or isinstance(phi, TaggedUnion):
            return phi
        pairs = zip(phi.children(), first.children(), strict=True)
        return rebuilt(phi, [self._unshared(*pair, False) for pair in pairs])

    def _settle(self, paths: Sequence[State]) -> None:
        if self.unifier.has_mutables:
            own = {key: phi for key, phi in self.phis.items() if key in self.initial}
            others = {key: aval for key, aval in self.phis.items() if key not in own}
            self.phis |= self._aliases.settle(own, paths, others)

    def covers(self, at_end: State) -> bool:
        """Whether the phis were wide enough. If not, they are wider now."""
        unifier, before = self.unifier, self._before
        self._rounds += 1
        unifier.changed, self.repeated = False, {}
        entries = (key for key in at_end if _is_entry(key) and not unifier.is_inner(key.born))
        for key in dict.fromkeys((*self.phis, *entries)):
            last, is_entry = held_in(at_end, key), _is_entry(key)
            if key not in self.initial:
                if last is before.get(key):
                    continue
                # A change often moves along a vector or a list, an element in each round.
                self._enter(key, [None] * (is_entry and isinstance(key, Vector | Tuple)))
            elif is_entry and self._rounds == _PATIENCE:
                self._vary(key, [None])
            old = self.phis[key]
            first = heap.as_of(before, held_in(before, key))
            last = heap.as_of(at_end, last, unifier.is_inner)
            phi = self._unshared(old, first, is_entry)
            first, phi, last = shared(unifier, [first, phi, last], is_entry)
            if phi is not old:
                unifier.changed |= phi.type_key() != old.type_key()
                unifier.changed |= unifier.values(phi) != unifier.values(old)
            widen = functools.partial(unifier.widen, key, grows=True)
            self.phis[key] = widen(widen(phi, first) if first.holds_mutable else phi, last)
            self.initial[key], self.repeated[key] = first, last
        self._settle([self.initial, self.repeated])
        return not unifier.changed

    def remember(self) -> None:
        """Note what the next lowering of this loop can start from."""
        assigned, settled, parts = self._changes
        for name in filter(self._before.__contains__, assigned):
            if isinstance(name, str) and name.isidentifier() and _is_numeric(self.phis[name]):
                settled[name] = self.phis[name]
        if parts is None or not any(map(_is_entry, self.initial)):
            return
        for place, aval in self._unassigned_objects():
            phi = self.phis[aval.first] if aval.first in self.initial else aval
            if phi.type_key() == aval.type_key():
                changing = (n for n, part in enumerate(phi.children()) if self.unifier.values(part))
                parts.update((*place, position) for position in changing)

    def _carried(self) -> State:
        own = {key: phi for key, phi in self.phis.items() if key in self.initial}
        return own | self._aliases.locations

    def values(self) -> tuple[Value, ...]:
        return tuple(v for phi in self._carried().values() for v in self.unifier.values(phi))

    def incoming(self, path: State) -> tuple[Operand, ...]:
        return incoming(self._context, self.unifier, self._carried(), path)
