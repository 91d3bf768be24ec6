"""Alias analysis at joins: says which object each phi is, or else which ones it may be."""

import math
from collections import defaultdict
from collections.abc import Collection, Iterator, Sequence
from typing import Any, TypeAlias, cast

from treadle.compiler.frontend import heap
from treadle.compiler.frontend.context import Context, State
from treadle.compiler.frontend.unification import Unifier
from treadle.compiler.frontend.values import (
    AbstractValue,
    DeferredError,
    List,
    Location,
    Mutable,
    Scalar,
    Stack,
    TaggedUnion,
    Tuple,
    Vector,
    options_of,
    rebuilt,
)
from treadle.compiler.ir.nodes import Operand, Value, integer, serial_numbers
from treadle.tuples import NamedTuple

# A key of the state, and then positions among the children of its value.
_Place: TypeAlias = tuple[Any, ...]
# A root is a serial number, plus this for each turn of a loop that its object has outlived.
_AGE = 1 << 32


class _LocationOf(NamedTuple):
    place: _Place


def _inner(aval: AbstractValue) -> Sequence[AbstractValue]:
    return aval.children() if aval.holds_mutable and not isinstance(aval, Vector) else ()


def paired(
    phi: AbstractValue, aval: AbstractValue, place: _Place
) -> Iterator[tuple[_Place, Mutable]]:
    """What one path puts in each place of a phi."""
    pairs: Sequence[tuple[AbstractValue, AbstractValue | None]]
    if isinstance(phi, TaggedUnion):
        given = {option.type_key(): option for option in options_of(aval)}
        pairs = [(part, given.get(part.type_key())) for part in _inner(phi)]
    elif isinstance(phi, DeferredError):
        return
    else:
        if isinstance(aval, Mutable):
            yield place, aval
        if isinstance(phi, Stack) and isinstance(aval, List):
            from treadle.compiler.frontend import stacks

            aval = stacks.as_stack(aval)
        pairs = list(zip(_inner(phi), _inner(aval), strict=False))
    for position, (inner, other) in enumerate(pairs):
        if other is not None and other.holds_mutable:
            yield from paired(inner, other, (*place, position))


def strides_of(aval: Mutable) -> tuple[Operand, ...]:
    """In elements. Only a vector has any."""
    shape = aval.shape if isinstance(aval, Vector) else ()
    whole = (integer(math.prod(shape[axis + 1 :])) for axis in range(len(shape)))
    return aval.location.strides or tuple(whole)


class Aliases:
    """Gives the phis of one join identities that overlap only where some path's do.

    Taking the union of what arrives would not do: two vectors that swap places are still apart,
    and one that is made in each turn of a loop is not that of the last turn. So an identity is
    renamed after the places that hold it, unless something outside the join may hold it too.
    A phi that does overlap something gets a phi of its location, in `locations`.
    """

    def __init__(
        self,
        context: Context,
        unifier: Unifier,
        before: State,
        born: int | None = None,
        rebound: Collection[Any] | None = None,
    ) -> None:
        """Anything older than `born` may be in use. A loop names what it has `rebound`."""
        self._context, self._unifier, self._before = context, unifier, before
        frames = (context.frame, *(consumer.frame for consumer in context.frame.consumers()))
        self._born = frames[-1].born if born is None else born
        self._held, self._is_loop = tuple(context.held), rebound is not None
        self.rebound = rebound or ()
        self._names: dict[tuple[_Place, ...], int] = {}
        self._found: dict[_Place, set[int]] = defaultdict(set)
        self._same: dict[_Place, Mutable] = {}  # where every path has one older object
        self._overlapping: set[_Place] = set()
        self._views: set[_Place] = set()
        self._inexact: set[_Place] = set()
        self.locations: State = {}

    def settle(self, phis: State, paths: Sequence[State], others: State) -> State:
        """The phis, allowing for these paths and for those of earlier calls.

        `others` stay out of the join. Each path gains what it gives for `locations`.
        """
        arrivals = [
            dict(pair for key, phi in phis.items() for pair in paired(phi, path[key], (key,)))
            for path in paths
        ]
        for place in {place: None for each in arrivals for place in each}:
            self._classify(place, [each[place] for each in arrivals if place in each])
        if self._found:
            kept = self._kept(others)
            for each in arrivals:
                self._share_out({p: aval for p, aval in each.items() if p in self._found}, kept)
            for place in sorted(self._overlapping, key=list(self._found).index):
                self._locate(place, [each.get(place) for each in arrivals], paths)
        return {key: self._renamed(aval, (key,)) for key, aval in phis.items()}

    def _classify(self, place: _Place, avals: Sequence[Mutable]) -> None:
        first = avals[0].first
        is_older = not self._unifier.is_inner(first.born)
        is_same = is_older and all(aval.first is first for aval in avals)
        if is_same and place[0] not in self.rebound and place not in self._found:
            self._same[place] = first
        elif place not in self._found:
            self._found[place] = set()
            self._unifier.changed |= self._same.pop(place, None) is not None

    def _kept(self, others: State) -> frozenset[int]:
        """The identities of the older objects that are still in use, under their own names."""
        born = self._born
        variables = (aval for key, aval in others.items() if not isinstance(key, Mutable))
        callers = (key for key in self._before if isinstance(key, Mutable) and key.born < born)
        same = (first for place, first in self._same.items() if place != (first,))
        outside = heap.reachable(self._before, (*self._held, *variables, *callers, *same))
        return frozenset[int]().union(*(aval.identities for aval in outside))

    def _share_out(self, arrivals: dict[_Place, Mutable], kept: frozenset[int]) -> None:
        holders = defaultdict(list)
        for place, aval in arrivals.items():
            for identity in aval.identities:
                holders[identity].append(place)
        for identity, places in holders.items():
            stays = identity < self._born or identity in kept
            if not stays:
                identity = self._names.setdefault(tuple(places), next(serial_numbers))
            for place in places:
                if identity not in self._found[place]:
                    self._found[place].add(identity)
                    if stays or len(places) > 1:
                        self._overlapping.add(place)
                        self._unifier.changed = True

    def _locate(
        self, place: _Place, avals: Sequence[Mutable | None], paths: Sequence[State]
    ) -> None:
        key, unifier = _LocationOf(place), self._unifier
        present = [aval for aval in avals if aval is not None]
        traits = (self._views, [aval.location.strides for aval in present])
        for marked, marks in (traits, (self._inexact, [not a.location.exact for a in present])):
            if any(marks) and place not in marked:
                marked.add(place)
                unifier.changed = True
        count = 2 + len(strides_of(present[0])) if present else len(self.locations[key].children())
        for number, (aval, path) in enumerate(zip(avals, paths, strict=True)):
            parts = [integer(0)] * count
            if aval is not None:
                root, offset, *_ = aval.location
                root = self._aged(root) if self._is_loop and number else root
                parts = [root, offset, *strides_of(aval)]  # type: ignore[list-item]
            given = path[key] = Tuple(tuple(map(Scalar, parts)))
            phi = self.locations.get(key)
            if phi is None or phi.type_key() != given.type_key():
                varies = place[0] in self.rebound  # This saves a round.
                first = [unifier.start(n, varies and not k) for k, n in enumerate(given.items)]
                self.locations[key] = given.with_children(first)
            else:
                self.locations[key] = unifier.widen(key, phi, given)

    def _aged(self, root: Operand) -> Operand:
        """Sets what a loop has made apart from what its next turn makes in the same place."""
        let, unifier = self._context.let, self._unifier
        if not unifier.is_inner(root.serial if isinstance(root, Value) else int(root.value) % _AGE):
            return root
        is_inner = let("lt", integer(unifier.first_inner), let("and", root, integer(_AGE - 1)))
        return let("select", is_inner, let("add", root, integer(_AGE)), root)

    def _renamed(self, aval: AbstractValue, place: _Place) -> AbstractValue:
        if parts := _inner(aval):
            aval = rebuilt(aval, [self._renamed(part, (*place, n)) for n, part in enumerate(parts)])
        if not isinstance(aval, Mutable):
            return aval
        if (same := self._same.get(place)) is not None:
            return aval if aval.first is same else aval.continuing(same)
        identities = frozenset(self._found.get(place, ()))
        if place not in self._overlapping:
            return aval.renamed(
                identities, Location(integer(min(identities))) if identities else None
            )
        numbers = cast(Sequence[Scalar], self.locations[_LocationOf(place)].children())
        root, offset, *strides = (number.operand for number in numbers)
        view = tuple(strides) if place in self._views else None
        return aval.renamed(identities, Location(root, offset, view, place not in self._inexact))
