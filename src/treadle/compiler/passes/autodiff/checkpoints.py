"""Checkpointing of host code's loops, whose length need not be known beforehand.

Once a loop's tape has outgrown a budget, the loop saves its state and starts a new tape. It keeps
the first and the last of these, and the reverse sweep makes each other again from its checkpoint.
Tape `k` may grow to `k` times the size of the state, so memory grows as the root of the steps.
"""

from collections.abc import Sequence

from treadle.compiler.ir.nodes import (
    Address,
    Effect,
    Operand,
    Region,
    Value,
    integer,
)
from treadle.compiler.ir.types import INT64, POINTER
from treadle.compiler.passes.autodiff import snapshots
from treadle.compiler.passes.autodiff.copying import cloned, rewritten
from treadle.compiler.passes.autodiff.handles import NULL, Handles
from treadle.compiler.passes.autodiff.host import Extent, Surroundings
from treadle.compiler.passes.autodiff.pointers import Pointers
from treadle.compiler.passes.autodiff.repeats import Repeat, repeat
from treadle.compiler.passes.autodiff.reruns import Log, State, prints
from treadle.compiler.passes.autodiff.sweeps import Backward, Sweep
from treadle.compiler.passes.autodiff.tapes import HeapTape, run_backward
from treadle.compiler.passes.host_builder import Records, word_of
from treadle.compiler.requests import ROOM, Contents

# The bytes that a tape may always have. A CPU runs a loop again about as soon as it could fetch a
# longer one from beyond its caches. An accelerator gives a share of its free memory.
BUDGET, SHARE = 1 << 22, 16
_ZERO, _ONE = integer(0), integer(1)
_DIFFERS = "a loop that is being differentiated gave arrays of other sizes when it ran again"


class Checkpointed(HeapTape):
    """A checkpoint has the iteration's number, the log's length, the variables, and the copies."""

    def __init__(
        self,
        around: Surroundings,
        sweep: Sweep,
        saved: Sequence[Value],
        handles: Handles,
        pointers: Pointers,
        loop: Repeat,
        state: State,
    ) -> None:
        super().__init__(sweep.builder, saved, around.depth)
        self._around, self._sweep, self._builder = around, sweep, sweep.builder
        self._handles, self._pointers, self._state = handles, pointers, state
        outside = (p for p in (*state.changed, *state.generators) if p not in loop.carried)
        self._names, self._log = (
            (*loop.carried, *outside),
            Log(around, sweep.builder, state, handles),
        )
        types = (INT64, INT64, *(name.type for name in self._names))
        self._points = Records(self._builder, types, f"checkpoints {around.depth}")
        self.points, self.last = Value(POINTER), Value(POINTER)
        self.defined = self.tape, self.points, self.last, self._log.pointer

    def _extent(self, pointer: Operand, given: dict[Operand, Operand]) -> Extent:
        """`given` are the loop's variables, at some time."""
        cell = self._handles.of.get(pointer)
        if cell in given and cell is not None:
            words = (self._handles.cell_word(given[cell], number) for number in (1, 2))
            return Extent(*(self._builder.load(word, INT64) for word in words))
        extent = self._handles.extent_of(self._builder, pointer)
        assert extent is not None
        return extent

    def _size(self, given: dict[Operand, Operand]) -> Operand:
        """That of the state. It is vast if a copy cannot keep its offsets."""
        let, total = self._builder.let, integer(self._points.size + 256)
        size: Operand = total
        for pointer in (*self._state.changed, *self._state.kept):
            low, high = self._extent(pointer, given)
            size = let("add", size, let("select", let("le", _ZERO, low), high, integer(1 << 50)))
        return size

    def _copied(self, given: dict[Operand, Operand]) -> dict[Operand, Operand]:
        changed, pointers = self._state.changed, self._pointers
        arrays = [
            snapshots.Original(
                given.get(p, p), self._extent(p, given), snapshots.unit_of(pointers, p), p
            )
            for p in changed
        ]
        return given | dict(
            zip(changed, snapshots.copies(self._builder, pointers, arrays), strict=True)
        )

    def _word(self, meter: Value, number: int) -> Address:
        return word_of(meter, number, f"meter {self._around.depth}")

    def _new_meter(self) -> Value:
        """It holds the bytes on the tapes, and then their budget."""
        builder, meter = self._builder, self._builder.create(2, Contents.NUMBERS)
        budget: Operand = integer(BUDGET)
        if self._around.is_offloaded:
            builder.body.append(Effect((free := Value(INT64),), ROOM, (), builder.at))
            budget = builder.let("udiv", free, integer(SHARE))
        builder.store(self._word(meter, 1), budget)
        return meter

    def emit(self, sweep: Sweep, loop: Repeat) -> None:
        builder, let, outer = self._builder, self._builder.let, sweep.meter
        meter = sweep.meter = outer or self._new_meter()
        place, budget = self._word(meter, 0), builder.load(self._word(meter, 1), INT64)
        self._points.create(self.points)
        self.records.create(self.tape)
        self._log.create()
        first = self._size(dict(zip(loop.carried, loop.initial, strict=True)))
        start = let("add", builder.load(place, INT64), let("max", budget, first))
        tape, floor, limit = Value(POINTER), Value(INT64), Value(INT64)

        def save(used: Operand) -> Sequence[Operand]:
            now = dict[Operand, Operand](zip(loop.carried, loop.carried, strict=True))
            size, copied = self._size(now), self._copied(now)
            copied |= {handle: self._copy_of(handle) for handle in self._state.generators}
            number = loop.number_of(builder, loop.counter)
            words = (number, self._log.length(), *(copied[name] for name in self._names))
            count = self._points.append(self.points, words)
            level = let("add", let("select", let("eq", count, _ZERO), used, floor), size)
            builder.store(place, level)
            room = let("max", budget, let("mul", let("add", count, _ONE), size))
            return self.records.create(), level, let("add", level, room)

        def body() -> Sequence[Operand]:
            used = builder.load(place, INT64)
            found = builder.branch(
                let("lt", limit, used), lambda: save(used), lambda: (tape, floor, limit)
            )
            code = Region(builder.collected(lambda: sweep.emit(loop.body.body)), ())
            builder.body += self._log.written_by(code).body
            self.records.append(found[0], self.saved)
            sweep.count(self.bytes)
            return found

        more = (
            (self.last, tape, self.tape),
            (Value(INT64), floor, _ZERO),
            (Value(INT64), limit, start),
        )
        sweep.loop(loop, body, *more)
        sweep.meter = outer

    def pull(self, loop: Repeat, backward: Backward) -> Sequence[Operand]:
        builder, let = self._builder, self._builder.let
        count, trips = self._points.length(self.points), loop.trips(builder)

        def number_at(point: Operand, exists: Operand, otherwise: Operand) -> Operand:
            def read() -> Sequence[Operand]:
                return (builder.load(self._points.places(self.points, point)[0], INT64),)

            return builder.branch(exists, read, lambda: (otherwise,))[0]

        def segment(done: Value, values: Sequence[Operand]) -> Sequence[Operand]:
            number = let("sub", count, done)
            has_start, has_end = let("lt", _ZERO, number), let("lt", _ZERO, done)
            span = (
                number_at(let("sub", number, _ONE), has_start, _ZERO),
                number_at(number, has_end, trips),
            )
            kept = let("select", has_end, self.tape, values[0])
            again = let("and", has_start, has_end)
            (tape,) = builder.branch(
                again, lambda: (self._replay(loop, number, span),), lambda: (kept,)
            )
            record = self.saved, lambda n: self.records.read(tape, let("sub", n, span[0]))
            return (NULL, *run_backward(builder, loop, backward, span, values[1:], record))

        initial = (self.last, *backward.initial)
        return repeat(builder, (_ZERO, let("add", count, _ONE)), initial, segment)[1:]

    def _point(self, number: Operand) -> dict[Operand, Operand]:
        return dict(zip(self._names, self._points.read(self.points, number)[2:], strict=True))

    def _copy_of(self, generator: Operand) -> Operand:
        with self._around.host.appending_to(self._builder.body):
            return self._around.copy_generator(generator)

    def _rewind(self, generators: Sequence[Operand], copies: Sequence[Operand]) -> None:
        with self._around.host.appending_to(self._builder.body):
            for pair in zip(generators, copies, strict=True):
                self._around.assign_generator(*pair)

    def _replay(self, loop: Repeat, segment: Operand, span: tuple[Operand, Operand]) -> Value:
        """Make a tape again. Its arrays take over the adjoints of those of the next checkpoint."""
        builder, sweep, let = self._builder, self._sweep, self._builder.let
        given, tape = self._point(let("sub", segment, _ONE)), self.records.create()
        given = self._copied(given) if self._around.is_kept else given
        start, stop = (loop.counter_at(builder, number) for number in span)
        again = loop._replace(
            initial=tuple(given[name] for name in loop.carried), start=start, stop=stop, leaves=None
        )

        def body() -> None:
            sweep.emit(loop.body.body)
            self.records.append(tape, self.saved)

        code = Region(builder.collected(lambda: sweep.loop(again, body)), loop.results)
        code = rewritten(code, lambda s: () if prints(s) else None)
        if self._state.logged:
            cursor = word_of(builder.create(1, Contents.NUMBERS), 0, f"cursor {self._around.depth}")
            builder.store(cursor, self._points.read(self.points, let("sub", segment, _ONE))[1])
            code = self._log.read_by(code, cursor)
        outside = {name: given[name] for name in self._state.changed if name not in loop.carried}
        code, generators = cloned(self._around, code, outside), self._state.generators
        present = [*map(self._copy_of, generators)]
        self._rewind(generators, [given[handle] for handle in generators])
        builder.body += code.body
        self._rewind(generators, present)
        ends, later = dict(zip(loop.carried, code.yields or (), strict=True)), self._point(segment)
        cells = [name for name in loop.carried if self._handles.is_cell(name)]
        word = self._handles.cell_word
        found = [builder.load(word(later[cell], 0), POINTER) for cell in cells]
        for cell in cells:
            sizes = (builder.load(word(side[cell], 2), INT64) for side in (ends, later))
            builder.check(let("eq", *sizes), "RuntimeError", _DIFFERS)
            builder.store(word(later[cell], 0), NULL)
        for cell, adjoint in zip(cells, found, strict=True):
            builder.store(word(ends[cell], 0), adjoint)
        return tape
