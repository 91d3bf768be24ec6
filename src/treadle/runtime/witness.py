"""Looks for a witness of a data race, by symbolic execution of a kernel's sketch for a few items.

A race is reported only with such a witness, so a kernel that is merely hard to prove is never
refused. The steps of a sketch name values by number:

    ("let", result, operation, type, operands)      ("move", results, operands)
    ("opaque", result, sources, is an equality)     ("unknowable", result)
    ("if", condition, then, otherwise, results)     ("check", condition)
    ("block", label, steps, results)                ("jump", label)
    ("loop", steps)                                 ("barrier",)
    ("load", "store" or "atomic", value, pointer, indices, strides, action, excuse, places)

Updates with the same action commute. An excuse is "all"; "loads", for a relaxation that others may
watch; or "atomic". A "counter" is the opposite: even a test of the data does not excuse it. A store
that is "settled" needs no further check if it races only for some data.
"""

import itertools
import math
import random
from collections import defaultdict, deque
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from typing import Any

from treadle.compiler.job import Sketch, Slot
from treadle.runtime.symbols import INCOMPARABLE, VAGUE, Symbols, Unknown, in_any_order
from treadle.tuples import NamedTuple

# How surely an item gets somewhere: always, if the data pass a test, or if they match a key.
_SURE, _TESTED, _MATCHED = range(3)
_ITERATIONS, _ITEM_STEPS, _ALL_STEPS = 8, 800, 16_000
_SAMPLED, _FOLLOWED = 16, 4  # items tried at random, and writers whose neighbours are tried
_STOPPED = -1  # in place of a label, for an item that raises


class MemoryAccess(NamedTuple):
    """An access by one item. `array` is its read, or negative for shared memory."""

    item: tuple[int, ...]
    group: object
    barriers: int
    doubt: int
    array: int
    action: str
    excuse: str
    value: Any
    places: tuple[tuple[int, ...], ...]  # each call's function, line and columns, innermost first


class Findings(NamedTuple):
    race: tuple[MemoryAccess, MemoryAccess] | None
    reloaded: set[int]  # the inputs through which the kernel, free of races, sees its own stores
    suspected: bool  # whether an item would read what another writes, if the data led both there


def search(
    sketch: Sketch,
    value_of: Callable[[Slot], int],
    extents: tuple[int, ...],
    group: tuple[int, ...] | None,
    written: Collection[int],
) -> Findings:
    """`value_of` gives a number of the launch, or the address of an array."""
    given: dict[int, Any] = dict(sketch.constants)
    given |= {pointer: (-1 - n, 0) for n, pointer in enumerate(sketch.shared)}
    landmarks = [value for _, value in sketch.constants if isinstance(value, int)]
    for number, slot in sketch.parameters:
        if slot.part == "pointer":
            given[number] = (slot.read, value_of(slot))
        else:
            given[number] = value_of(slot)
            landmarks += [given[number]] * (slot.part != "stride")
    events: dict[object, list[MemoryAccess]] = defaultdict(list)
    landmarks = list(dict.fromkeys(map(abs, (*(group or ()), *landmarks))))
    pending = deque(_likely_items(extents, landmarks))
    symbols, steps, tried, writers = Symbols(), 0, set(), 0
    while pending and steps < _ALL_STEPS:
        index = pending.popleft()
        if index in tried or not all(0 <= i < n for i, n in zip(index, extents, strict=True)):
            continue
        tried.add(index)
        item = _Item(sketch, given, index, group, symbols, events)
        item.run(sketch.steps)
        steps += item.steps
        if item.writes and (writers := writers + 1) <= _FOLLOWED:
            pending += _around(index, landmarks)
    return _judged(events, written)


def _likely_items(extents: tuple[int, ...], landmarks: list[int]) -> Iterator[tuple[int, ...]]:
    """The first, middle and last items, those beside the kernel's numbers, and some others."""
    rank = len(extents)
    yield from itertools.product(*(range(min(n, 3 if rank < 4 else 2)) for n in extents))
    marks = [[n - 1, n // 2, *landmarks] for n in extents]
    for points in zip(*marks, strict=True):
        for axis, offset in itertools.product(range(rank), (0, -1, 1)):
            for others in ((0,) * rank, (1,) * rank, points):
                yield (*others[:axis], points[axis] + offset, *others[axis + 1 :])
    scatter = random.Random(0)
    yield from (tuple(map(scatter.randrange, extents)) for _ in range(_SAMPLED))


def _around(index: tuple[int, ...], distances: list[int]) -> Iterator[tuple[int, ...]]:
    """An item that writes is likely to meet those at these distances."""
    for distance, axis, sign in itertools.product((1, *distances), range(len(index)), (1, -1)):
        yield (*index[:axis], index[axis] + sign * distance, *index[axis + 1 :])


class _Item:
    def __init__(
        self,
        sketch: Sketch,
        given: Mapping[int, Any],
        index: tuple[int, ...],
        shape: tuple[int, ...] | None,
        symbols: Symbols,
        events: dict[object, list[MemoryAccess]],
    ) -> None:
        self.index, self.symbols, self.events = index, symbols, events
        self.known = {**given, **dict(zip(sketch.indices, index, strict=True))}
        self.group: object = index
        if shape and sketch.group_inputs:
            self.group, within = zip(*map(divmod, index, shape), strict=True)
            seat = sum(n * math.prod(shape[axis + 1 :]) for axis, n in enumerate(within))
            self.known.update(zip(sketch.group_inputs, (*self.group, *within, seat), strict=True))
        self.steps = self.barriers = self.history = 0
        self.doubt, self.writes = _SURE, False
        self.leaving: dict[int, int] = {}  # the doubt about each open block that it may have left
        self.stored: dict[object, Any] = {}  # since the last barrier

    def run(self, steps: Sequence[Any]) -> int | None:
        """The label that it jumps to, if it does."""
        known, symbols = self.known, self.symbols
        self.steps += len(steps)
        for kind, *parts in steps:
            label = None
            match kind:
                case "let":
                    result, operation, type, operands = parts
                    known[result] = symbols.apply(operation, type, [known[n] for n in operands])
                case "move":
                    moved = tuple(known[n] for n in parts[1])
                    known.update(zip(parts[0], moved, strict=True))
                    self.history = hash((self.history, moved))
                case "opaque":
                    sources = in_any_order([known.get(n) for n in parts[1]])
                    known[parts[0]] = symbols.unknown(parts[0], sources, VAGUE, parts[2] or None)
                case "unknowable":
                    known[parts[0]] = symbols.unknown(parts[0], (), VAGUE | INCOMPARABLE)
                case "check":
                    label = None if known[parts[0]] else _STOPPED
                case "barrier":
                    self.barriers += 1
                    self.stored.clear()
                case "jump":
                    label = parts[0]
                case "if":
                    label = self.branch(*parts)
                case "block":
                    label = self.block(*parts)
                case "loop":
                    label = self.loop(*parts)
                case _:
                    self.access(kind, *parts)
            if label is not None:
                return label
        return None

    def branch(self, number: int, then: Any, otherwise: Any, results: Sequence[int]) -> int | None:
        condition = self.known.get(number)
        if condition is None:  # It only chooses between floats.
            condition = self.symbols.unknown(number, (), VAGUE)
        if not isinstance(condition, Unknown):
            return self.run(then if condition else otherwise)
        doubt, stored, barriers = self.doubt, self.stored, self.barriers
        labels, outcomes = [], []
        for truth, arm in ((True, then), (False, otherwise)):
            inner = self.doubt = max(doubt, _MATCHED if condition.matches is truth else _TESTED)
            self.stored = dict(stored)
            labels.append(self.run(arm))
            if labels[-1] is None:
                outcomes.append(([self.known.get(n) for n in results], self.stored, inner))
        self.doubt, self.barriers = doubt, self.barriers + (self.barriers > barriers)
        for label in labels:
            if label is not None and label != _STOPPED:
                rest = outcomes[0][2] if outcomes else _TESTED
                self.leaving[label] = max(self.leaving.get(label, _SURE), rest)
        if not outcomes:
            return labels[0]
        (first, ours, _), (last, theirs, _) = outcomes[0], outcomes[-1]
        self.stored = {place: value for place, value in ours.items() if theirs.get(place) == value}
        for result, a, b in zip(results, first, last, strict=True):
            matches = True if b == 0 and condition.matches else None  # as in `x == key and ...`
            chosen = a if a == b else self.symbols.unknown(result, (condition, a, b), 0, matches)
            self.known[result] = chosen
        return None

    def block(self, label: int, steps: Any, results: Sequence[int]) -> int | None:
        outer, self.history = self.history, 0
        left = self.run(steps)
        if label in self.leaving:
            doubt = self.leaving.pop(label)
            for result in results:
                sources = (self.history, self.known.get(result))
                self.known[result] = self.symbols.unknown(result, sources, VAGUE)
            self.stored = {}
            if left not in (None, label, _STOPPED):
                self.leaving[left] = max(self.leaving.get(left, _SURE), doubt)
            left = None
        self.history = hash((outer, self.history))
        return None if left == label else left

    def loop(self, steps: Any) -> int | None:
        """A long one is cut short, and taken to leave by any of its ways out."""
        barriers = self.barriers
        for _ in range(_ITERATIONS):
            if (label := self.run(steps)) is not None:
                return label
            if self.steps > _ITEM_STEPS:
                break
        self.barriers += self.barriers > barriers
        exits = _exits(steps)
        for label in exits:
            self.leaving.setdefault(label, _SURE if len(exits) == 1 else _TESTED)
        return exits[0] if exits else _STOPPED

    def access(
        self,
        kind: str,
        value: int,
        pointer: int,
        indices: Sequence[int],
        strides: Sequence[int],
        action: str,
        excuse: str,
        places: tuple[tuple[int, ...], ...],
    ) -> None:
        known, symbols = self.known, self.symbols
        array, address = known[pointer] if type(known[pointer]) is tuple else (0, known[pointer])
        for index, stride in zip(indices, strides, strict=True):
            term = symbols.apply("mul", "int64", [known[index], known[stride]])
            address = symbols.apply("add", "int64", [address, term])
        place = (address, array, self.group) if array < 0 else (address,)
        vague = isinstance(address, Unknown) and address.flags & VAGUE
        if kind == "load":
            found = self.stored.get(place)
            when = (self.barriers, self.group) if self.barriers and action else ()
            known[value] = symbols.unknown("load", (*place, *when)) if found is None else found
        elif kind == "atomic":
            known[value] = symbols.unknown(value, (self.index, self.steps), VAGUE)
            self.stored.pop(place, None)
        elif not vague:
            self.stored[place] = known[value]
        if action and not vague and type(known[pointer]) is tuple:
            doubt = max((self.doubt, *self.leaving.values()))
            self.writes |= action != "load"
            who = (self.index, self.group, self.barriers, doubt)
            self.events[place].append(
                MemoryAccess(*who, array, action, excuse, known[value], places)
            )


def _exits(steps: Sequence[Any]) -> list[int]:
    """The labels outside these steps that they jump to."""
    found: list[int] = []
    for kind, *parts in steps:
        if kind == "jump":
            found.append(parts[0])
        elif kind == "block":
            found += (label for label in _exits(parts[1]) if label != parts[0])
        elif kind in ("if", "loop"):
            found += _exits(parts[0] if kind == "loop" else (*parts[1], *parts[2]))
    return list(dict.fromkeys(found))


def _judged(events: Mapping[object, list[MemoryAccess]], written: Collection[int]) -> Findings:
    """An array that is only read meets stores only through another, and can be copied."""
    race, reloaded, overwritten, suspected = None, set(), set(), False
    for history in events.values():
        if len(history) < 2 or all(event.action == "load" for event in history):
            continue
        for first, second in itertools.combinations(_typical(history), 2):
            store, other = (second, first) if first.action == "load" else (first, second)
            if store.action == "load":
                continue
            ordered = first.item == second.item or (
                first.group == second.group and first.barriers != second.barriers
            )
            if other.array >= 0 and other.array not in written:
                if not ordered and first.doubt == second.doubt == _SURE:
                    overwritten.add(other.array)
                elif ordered and (store.barriers, store is second) < (other.barriers, True):
                    reloaded.add(other.array)
            elif race is None and not ordered and _conflict(store, other):
                excuses = (store.excuse, other.excuse)
                if max(store.doubt, other.doubt) <= _TESTED * ("counter" in excuses):
                    race = (first, second)
                suspected |= other.action == "load" and store.excuse != "settled"
    return Findings(race, reloaded - overwritten, suspected)


def _typical(history: list[MemoryAccess]) -> list[MemoryAccess]:
    """A few of each sort, since many items may use one address."""
    counts: dict[object, int] = defaultdict(int)
    kept = []
    for event in history:
        sort = (event.places, event.action, event.array, event.barriers, event.doubt)
        counts[sort, event.item] += 1
        counts[sort] += counts[sort, event.item] == 1
        if counts[sort] <= 4 and counts[sort, event.item] <= 2:
            kept.append(event)
    return kept


def _conflict(store: MemoryAccess, other: MemoryAccess) -> bool:
    excuses = {store.excuse, other.excuse}
    if "all" in excuses:
        return False
    if other.action == "load":
        return store.excuse not in ("loads", "atomic") and store.value != other.value
    if excuses == {"atomic"} or store.action == other.action != "store":
        return False
    if store.action != other.action:
        return True
    unsure = (isinstance(e.value, Unknown) and e.value.flags & INCOMPARABLE for e in (store, other))
    return store.value != other.value and not any(unsure)
