"""Makes the stub for a call that has just been resolved in Python."""

import functools
import struct
from collections.abc import Sequence
from typing import Any

from treadle.capture.arrays import NARROW_LIMIT
from treadle.compiler.capacities import capacity
from treadle.compiler.job import Slot
from treadle.runtime import system
from treadle.runtime.program import Program, layout_of
from treadle.runtime.stubs.assembler import RANGE, Assembler, Stub
from treadle.runtime.stubs.guards import ChangedError, Guards, layouts_are_known
from treadle.runtime.stubs.race_guards import (
    guard_assumptions,
    guard_overlaps,
    require_passed,
    watched_numbers,
)

_KEPT = 256  # schedules, and sets of numbers that have passed the screen


def make_stub(
    program: Program, roots: Sequence[Any], extents: tuple[int, ...], source: int, stream: object
) -> Stub | None:
    """The range is the shape of root `source`, or is given at each call if that is 0.

    None if such launches need the Python path.
    """
    interface = program.interface
    if not layouts_are_known() or 0 in extents:  # Any code suits an empty range, but no other.
        return None
    code = Assembler()
    code.object(program)
    code.expect_unchanged(system.FORKS)
    try:
        guards = Guards(code, interface.reads, roots)
    except ChangedError:
        return None
    if not (program.suits_a_stub(guards.values) and guard_overlaps(guards, program)):
        return None
    rank, words = program.geometry.rank, _plan(guards, program, extents, source)
    if words is None:
        return None
    data = code.words(*[0] * (program.layout.size // 8))
    _fill(guards, interface.slots, words, data + program.first_slot)

    @functools.cache
    def load(slot: Slot) -> int:
        _fill(guards, [slot], words, register := code.words(0))
        return register

    guard_assumptions(code, program, load, lambda slot: int(slot.number(guards.values, extents)))
    if watched := watched_numbers(program, guards.values):
        numbers = code.words(*[0] * len(watched))
        _fill(guards, watched, words, numbers)
        place = (code.emit("locate", numbers), code.number(8 * len(watched)))
        test = functools.partial(require_passed, program, watched)
        code.apply(functools.lru_cache(_KEPT)(test), code.take("PyBytes_FromStringAndSize", *place))
    for read in interface.written:
        guards.prepare_to_write(read)
    program.emit_launch(guards, data, lambda n: words + rank + n, stream)
    return code.finish()


def _plan(guards: Guards, program: Program, extents: tuple[int, ...], source: int) -> int | None:
    """The first of the registers for `_schedule`'s words. They start as those of this launch."""
    code, rank = guards.code, len(extents)
    schedule = functools.lru_cache(_KEPT)(functools.partial(_schedule, program))
    if (today := schedule(struct.pack(f"={rank}q", *extents))) is None:
        return None
    first = code.guesses(*memoryview(today).cast("q"))
    if source:
        given = code.emit("locate", guards.layouts[source].shape)
    else:
        given = code.call("PyBytes_AsString", RANGE)
        code.compare(given, code.number(0), agree=False)
    with code.unless_at(given, 0, first, rank):
        size = code.number(8 * rank)
        packed = code.apply(
            schedule, code.take("PyBytes_FromStringAndSize", given, size) if source else RANGE
        )
        code.compare(packed, code.object(None), agree=False)
        words = code.call("PyBytes_AsString", packed)
        for offset in range(0, len(today), 8):
            code.load(words, offset, into=first + offset // 8)
    return first


def _fill(guards: Guards, slots: Sequence[Slot], extents: int, first: int) -> None:
    """Put the slots in registers from `first` on. Those from `extents` on hold the range."""
    code = guards.code
    for into, slot in enumerate(slots, first):
        read, part, axis, *_ = slot
        if slot.formula:
            inputs = code.words(*[0] * len(slot.inputs))
            _fill(guards, slot.inputs, extents, inputs)
            place = (code.emit("locate", inputs), code.number(8 * len(slot.inputs)))
            compute = functools.lru_cache(_KEPT)(functools.partial(_capacity, slot))
            code.integer(code.apply(compute, code.take("PyBytes_FromStringAndSize", *place)), into)
        elif part == "object":
            code.emit("move", guards.registers[read], into=into)
        elif part == "extent":
            code.emit("move", extents + axis, into=into)
        elif part in ("pointer", "shape", "stride"):
            code.emit("move", getattr(guards.layouts[read], part) + axis, into=into)
        elif part not in ("sums", "session"):
            guards.load_number(read, part, into)


def _capacity(slot: Slot, packed: bytes) -> int:
    numbers = dict(zip(slot.inputs, layout_of(slot.inputs).unpack(packed), strict=True))
    return capacity(slot.formula, lambda fields: numbers[Slot(*fields)])


def _schedule(program: Program, packed_range: bytes) -> bytes | None:
    """The extents and the program's schedule for them, or None to leave them to Python."""
    extents = tuple(memoryview(packed_range).cast("q"))
    narrow = max(extents, default=0) <= NARROW_LIMIT
    if 0 in extents or narrow != program.geometry.narrow or not program.fits_groups(extents):
        return None
    schedule = program.schedule(extents)
    if schedule is None:
        return None
    return struct.pack(f"={len(extents) + len(schedule)}q", *extents, *schedule)
