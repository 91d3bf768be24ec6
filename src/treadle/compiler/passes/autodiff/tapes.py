"""Loops that save a record in each iteration, which their reverse reads from last to first."""

from collections.abc import Callable, Collection, Sequence
from typing import cast

from treadle.compiler.ir.nodes import Address, Operand, Statement, Value, integer
from treadle.compiler.ir.types import INT64, POINTER
from treadle.compiler.passes.autodiff.host import Surroundings
from treadle.compiler.passes.autodiff.repeats import Repeat, repeat
from treadle.compiler.passes.autodiff.sweeps import Backward, Sweep
from treadle.compiler.passes.host_builder import HostBuilder, Records
from treadle.tuples import NamedTuple

_LONGER = "a loop that is being differentiated made more iterations when it ran again"
Reader = Callable[[Operand], Sequence[Operand]]  # gives the record of an iteration, by its number


def run_backward(
    builder: HostBuilder,
    loop: Repeat,
    backward: Backward,
    span: tuple[Operand, Operand],
    initial: Sequence[Operand],
    record: tuple[Sequence[Value], Reader],
    in_any_order: bool = False,
) -> Sequence[Operand]:
    """The reverse of the iterations with a range of numbers."""
    let, (saved, read) = builder.let, record
    last = let("sub", let("add", *span), integer(1))

    def turn(count: Value, values: Sequence[Operand]) -> Sequence[Operand]:
        number = count if in_any_order else let("sub", last, count)
        given = dict(zip(saved, read(number) if saved else (), strict=True))
        return backward.run(
            builder, values, given | {loop.counter: loop.counter_at(builder, number)}
        )

    return repeat(builder, span, initial, turn)


class HeapTape:
    """Host code makes a list each time that it enters the loop."""

    def __init__(self, builder: HostBuilder, saved: Sequence[Value], depth: int) -> None:
        self.saved, self.tape = saved, Value(POINTER)
        self.records = Records(builder, [value.type for value in saved], f"tape {depth}")
        # An array or a list on it also has a place in the collector's tables.
        self.bytes = integer(self.records.size + 128 * sum(v.type == POINTER for v in saved))

    def emit(self, sweep: Sweep, loop: Repeat) -> None:
        def body() -> None:
            sweep.emit(loop.body.body)
            self.records.append(self.tape, self.saved)

        self.records.create(self.tape)
        sweep.loop(loop, body)
        if sweep.meter:
            sweep.count(sweep.builder.let("mul", self.records.length(self.tape), self.bytes))


class Slots(NamedTuple):
    """Private arrays for some values. A pointer is kept as its place among its `options`."""

    builder: HostBuilder
    values: Sequence[Value]
    places: Sequence[Callable[[Operand], Address]]
    options: Callable[[Value], Sequence[Operand]]

    @classmethod
    def make(
        cls,
        builder: HostBuilder,
        values: Sequence[Value],
        private: Callable[..., Callable[[Operand], Address]],
        roots: Callable[[Value], Collection[Operand]],
    ) -> "Slots":
        places = [private(INT64 if value.type == POINTER else value.type) for value in values]
        return cls(
            builder,
            values,
            places,
            lambda p: sorted(roots(p), key=lambda r: cast(Value, r).serial) or [p],
        )

    def write(self, slot: Operand, given: Sequence[Operand]) -> None:
        let = self.builder.let
        for value, place, word in zip(self.values, self.places, given, strict=True):
            if value.type == POINTER:
                pointer, word = word, integer(0)
                for number, root in enumerate(self.options(value)):
                    word = let("select", let("eq", pointer, root), integer(number), word)
            self.builder.store(place(slot), word)

    def read(self, slot: Operand) -> list[Operand]:
        let, found = self.builder.let, list[Operand]()
        for value, place in zip(self.values, self.places, strict=True):
            found.append(
                word := self.builder.load(
                    place(slot), INT64 if value.type == POINTER else value.type
                )
            )
            if value.type == POINTER:
                found[-1], *others = self.options(value)
                for number, root in enumerate(others, 1):
                    found[-1] = let("select", let("eq", word, integer(number)), root, found[-1])
        return found


class PrivateTape:
    """An item's. It holds the records of all the times that the item enters the loop.

    `bound` is how many those are at most, if that is a constant or host code knows it.
    """

    def __init__(
        self,
        around: Surroundings,
        make_slots: Callable[[int | Value], Slots],
        bound: int | Value | None,
        dropped: Collection[Statement],
    ) -> None:
        self._around, self._count, self.end = around, Value(INT64), Value(INT64)
        self.slots = make_slots(bound if isinstance(bound, int) else self._count)
        self._bound, self._dropped = bound, dropped

    def read(self, first: Operand, number: Operand) -> list[Operand]:
        return self.slots.read(self.slots.builder.let("add", first, number))

    def emit(self, sweep: Sweep, loop: Repeat) -> None:
        builder, cursor = sweep.builder, Value(INT64)

        def body() -> Sequence[Operand]:
            sweep.emit(loop.body.body, self._dropped)
            self._around.growing.add(following := builder.let("add", cursor, integer(1)))
            if isinstance(self._bound, Value):
                builder.check(builder.let("le", following, self._bound), "RuntimeError", _LONGER)
            builder.name(self._count, self._bound if isinstance(self._bound, Value) else following)
            self.slots.write(cursor, self.slots.values)
            return (following,)

        sweep.loop(loop, body, (self.end, cursor, sweep.cursors.get(self, integer(0))))
        sweep.cursors[self] = self.end
