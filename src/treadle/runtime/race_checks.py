"""The launcher's part in keeping items from racing: what depends on a launch's arrays and numbers.

It tests what the compiler assumed, finds the inputs that must be copied because they overlap an
output, and looks for a witness of any race that the compiler could not rule out.
"""

import bisect
import functools
import math
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, Any

from treadle.capture.arrays import address_of, is_broadcast
from treadle.capture.reads import Read, name_of
from treadle.compiler.job import Geometry, Inequality, Interface, Overlap, Sharing, Slot
from treadle.errors import CompileError, RaceError
from treadle.runtime.aliasing import is_same_view, share_elements
from treadle.tuples import NamedTuple

if TYPE_CHECKING:
    from treadle.runtime.witness import Findings, MemoryAccess

_VERDICTS_KEPT = 1024


class Aliases(NamedTuple):
    """How a launch's arrays share elements, where that matters."""

    overlaps: tuple[Overlap, ...]  # for the code to allow for
    copied: frozenset[int]  # inputs that are done with before any store


def find_aliases(sharing: Sharing, written: Collection[int], values: Sequence[Any]) -> Aliases:
    pairs = [
        (target, other)
        for target in sharing.arrays
        if target in written
        for other in sharing.arrays
        if other != target and share_elements(values[target], values[other])
    ]
    if not pairs:
        return Aliases((), frozenset())
    same = {pair for pair in pairs if is_same_view(*(values[read] for read in pair))}
    harmless = same.intersection(sharing.alike)
    doubtful = {other for target, other in pairs if (target, other) not in harmless}
    watched = doubtful.intersection(pair[1] for pair in pairs if pair in sharing.reloaded)
    overlaps = ((a, b, (a, b) in same and b in written) for a, b in pairs if b in watched)
    return Aliases(tuple(overlaps), frozenset(doubtful.difference(watched, written)))


class Occasion(NamedTuple):
    """A launch, for which code is compiled or chosen."""

    extents: tuple[int, ...]
    wary: bool = False  # as in `Sharing`
    specialises: bool = True  # whether its sizes may call for code of their own
    is_first: bool = True  # of its kernel

    def keeps_apart(self, pairs: Collection[tuple[int, int]], values: Sequence[Any]) -> bool:
        return not any(share_elements(values[first], values[second]) for first, second in pairs)

    def overlaps(
        self, sharing: Sharing, written: Collection[int], values: Sequence[Any]
    ) -> tuple[Overlap, ...]:
        if not sharing.reloaded or math.prod(self.extents) <= 1:
            return ()
        return find_aliases(sharing, written, values).overlaps

    def suits(self, interface: Interface, values: Sequence[Any]) -> bool:
        """Whether code that was compiled for other arrays and numbers is right for these."""
        sharing = interface.sharing

        def number(slot: Slot) -> int:
            return int(slot.number(values, self.extents))

        return 0 in self.extents or (
            sharing.wary == self.wary
            and holds(sharing.assumptions, number)
            and self.overlaps(sharing, interface.written, values) == sharing.overlaps
            and self.keeps_apart(sharing.apart, values)
            and not (self.specialises and is_triggered(sharing.triggers, number))
        )


def is_triggered(triggers: Sequence[Inequality], number: Callable[[Slot], int]) -> bool:
    """Whether a launch is large, and has a short axis that the code does not know of."""
    return any(holds([short], number) for short in triggers[1:]) and holds(triggers[:1], number)


def holds(assumptions: Iterable[Inequality], number: Callable[[Slot], int]) -> bool:
    return all(
        sum(c * math.prod(map(number, slots)) for c, slots in terms) >= 0 for terms in assumptions
    )


class RaceChecker:
    """Vets the launches of one program. `watched` are the numbers on which its verdicts depend."""

    def __init__(
        self, sharing: Sharing, reads: Sequence[Read], written: Collection[int], geometry: Geometry
    ) -> None:
        self._sharing, self._reads, self._written = sharing, reads, written
        self._group = geometry.group
        self.watched: list[Slot] = []
        if sketch := sharing.sketch:
            extents = [Slot(-1, "extent", axis, "int64") for axis in range(geometry.rank)]
            used = [slot for _, slot in sketch.parameters if slot.part in ("shape", "value")]
            self.watched = extents + used
            self._constants = sorted({n for _, n in sketch.constants if isinstance(n, int)})
        self._verdicts: dict[object, Findings] = {}

    def _sort_of_launch(self, number: Callable[[Slot], int]) -> object:
        """Launches are alike if their numbers are in the same order, and the small ones equal."""
        numbers = [*map(number, self.watched)]
        ranks, constants = sorted(set(numbers)), self._constants
        return tuple(
            (max(min(n, 4), -1), ranks.index(n), bisect.bisect(constants, n), n in constants)
            for n in numbers
        )

    def has_passed(self, numbers: Mapping[Slot, int]) -> bool:
        """Whether launches with such numbers have been searched, and no race was suspected."""
        sharing, number = self._sharing, numbers.__getitem__
        if sharing.sketch is None or all(n == 1 for s, n in numbers.items() if s.part == "extent"):
            return True
        findings = self._verdicts.get((self._sort_of_launch(number),))
        return findings is not None and (sharing.wary or not findings.suspected)

    def refuse_broadcasts(
        self, values: Sequence[Any], extents: tuple[int, ...], names: Sequence[str]
    ) -> None:
        for read in self._sharing.stored:
            array = values[read]
            if is_broadcast(array.shape, array.strides) and math.prod(extents) > 1:
                raise ValueError(
                    f"`{name_of(self._reads, read, names)}` is a broadcast view, whose "
                    "elements share memory, but the kernel stores to it. Pass a copy."
                )

    def inputs_to_copy(
        self, values: Sequence[Any], extents: tuple[int, ...], names: Sequence[str]
    ) -> frozenset[int]:
        """The reads of the arrays to read from copies. Raises if the launch is seen to race."""
        alone = math.prod(extents) <= 1
        if alone and self._sharing.stored:  # A library's one item stands for many.
            return frozenset()
        overlaps, copied = find_aliases(self._sharing, self._written, values)
        if alone or self._sharing.sketch is None:
            return copied
        reloaded = self._findings(overlaps, values, extents, names).reloaded
        return copied | {b for _, b, _ in overlaps}.difference(self._written, reloaded)

    def needs_wary_code(
        self, values: Sequence[Any], extents: tuple[int, ...], names: Sequence[str]
    ) -> bool:
        """Whether the launch races for some data, unchecked by this code. Raises as above."""
        sharing = self._sharing
        if sharing.sketch is None or math.prod(extents) <= 1:
            return False
        return (
            self._findings(sharing.overlaps, values, extents, names).suspected and not sharing.wary
        )

    def _number(self, values: Sequence[Any], extents: Sequence[int], slot: Slot) -> int:
        is_array = slot.part == "pointer"
        return address_of(values[slot.read]) if is_array else int(slot.number(values, extents))

    def _name(self, read: int, names: Sequence[str]) -> str:
        return name_of(self._reads, read, names)

    def _function(self, read: int, values: Sequence[Any]) -> Any:
        return values[read]

    def _findings(
        self,
        overlaps: Sequence[Overlap],
        values: Sequence[Any],
        extents: tuple[int, ...],
        names: Sequence[str],
    ) -> "Findings":
        apart = [(values[a], values[b]) for a, b, merged in overlaps if not merged]
        number = functools.partial(self._number, values, extents)
        key = (
            self._sort_of_launch(number),
            *((address_of(a) - address_of(b), a.strides, b.strides) for a, b in apart),
        )
        findings = self._verdicts.get(key)
        if findings is None:
            from treadle.runtime.witness import search

            assert self._sharing.sketch is not None
            findings = search(self._sharing.sketch, number, extents, self._group, self._written)
            if findings.race is not None:
                raise self._refusal(findings.race, values, names)
            if len(self._verdicts) >= _VERDICTS_KEPT:
                self._verdicts.clear()
            self._verdicts[key] = findings
        return findings

    def _refusal(
        self, race: "tuple[MemoryAccess, MemoryAccess]", values: Sequence[Any], names: Sequence[str]
    ) -> CompileError:
        from treadle.capture.source import start_of
        from treadle.compiler.diagnostics import compile_error
        from treadle.compiler.ir.nodes import Position

        def described(event: "MemoryAccess", opening: str) -> str:
            at = None
            for function, line, *columns in reversed(event.places):
                code = self._function(function, values).__code__
                file, first = start_of(code)
                at = Position(file, first + line, columns[0], columns[1], code.co_name, at)
            assert at is not None
            name = "shared memory"
            if event.array >= 0:
                name = f"`{self._name(event.array, names)}`"
            verb = {"load": "reads", "store": "writes"}.get(event.action, "updates")
            item = event.item[0] if len(event.item) == 1 else event.item
            return str(compile_error(f"{opening} {item} {verb} it in {name} here:", at))

        first, second = race
        lines = (
            "data race: two items use one element, and the result would depend on their order",
            described(first, "Item"),
            described(second, "and item"),
            _remedy(first, second),
            "If the race is intended, put either line in `with tr.racy():`.",
        )
        return RaceError("\n".join(lines))


class _RegionChecker(RaceChecker):
    """For a region of a `tr.jit` function. Its values are some numbers, and then functions."""

    def __init__(self, described: tuple[Any, ...]) -> None:
        sketch, group, self._names, written, self._numbers, self._functions = described
        sharing = Sharing.from_fields(Sharing(sketch=sketch))
        self._described, self._rank = described, len(sketch[3])
        super().__init__(sharing, (), written, Geometry(self._rank, False, group))

    def _number(self, values: Sequence[Any], extents: Sequence[int], slot: Slot) -> int:
        if slot.part == "pointer":  # Host code has seen to it that they keep apart.
            return slot.read << 56
        number: int = values[slot.axis if slot.read < 0 else self._numbers.index(slot.read)]
        return number

    def _name(self, read: int, names: Sequence[str]) -> str:
        return str(self._names[read])

    def _function(self, read: int, values: Sequence[Any]) -> Any:
        return values[len(self._numbers) + self._functions.index(read)]

    def vet(self, values: tuple[Any, ...]) -> bool:
        return self.needs_wary_code(values, values[: self._rank], ())


_CHECKERS: dict[int, _RegionChecker] = {}  # by the `id` of the description, which each holds


def vet(described: tuple[Any, ...], *values: Any) -> bool:
    """`needs_wary_code`, for a request of `passes/races/vetting.py`."""
    checker = _CHECKERS.get(id(described))
    if checker is None:
        if len(_CHECKERS) >= _VERDICTS_KEPT:
            _CHECKERS.clear()
        checker = _CHECKERS[id(described)] = _RegionChecker(described)
    return checker.vet(values)


def _remedy(first: "MemoryAccess", second: "MemoryAccess") -> str:
    if first.array < 0 and first.places != second.places:
        return "Put a tr.barrier() between the two."
    if "counter" in (first.excuse, second.excuse):
        return (
            "Use the old value that an atomic such as `tr.atomic_add` returns, or finish the "
            "update in one kernel and read its result in the next."
        )
    if "load" in (first.action, second.action):
        return (
            "Write to another array than the one that is read. For an item's own scratch space, "
            "use `tr.private(shape, dtype)`."
        )
    return "Give each item elements of its own, as `tr.private` does, or let only one item store."
