"""Emits a `tr.jit` function: host code that calls `host.ll`, and the kernels that it launches."""

import functools
from collections.abc import Sequence
from typing import Any

from treadle.backends.cpu.emitter import DATA, CpuEmitter
from treadle.backends.cpu.entry import HEADER, emit_entry, finished
from treadle.compiler.ir.nodes import Effect, Kernel, Value
from treadle.compiler.ir.traversal import walk, work
from treadle.compiler.job import CPU_WORDS, RECORD_WORDS, Job
from treadle.compiler.llvm.writer import Register, scalar_type
from treadle.compiler.passes.partitioning import interior_of
from treadle.compiler.passes.roots import allocates
from treadle.compiler.pipeline import Emitted
from treadle.compiler.requests import (
    ALLOCATE,
    CREATE,
    LAUNCH,
    NATIVE,
    OFFLOAD,
    PEEK,
    POKE,
    RUNTIME_CALLS,
)

# `run_function` passes the call's state in place of a counter.
_STATE = Register("ptr", "%next")
_STATE_WORDS = 19 + 16 * 5  # as in `host.ll`
_SMALL_LAUNCH = 4096  # operations
_WIDE = 768  # units, as in `treadle_launch`


def emit(job: Job, host: Kernel, launched: Sequence[Kernel]) -> Emitted:
    make = functools.partial(HostEmitter, job, launched)
    emitter, emitted = emit_entry(job, host, make=make)
    return finished(job, emitter, emitted, True)


class HostEmitter(CpuEmitter):
    """Every call of the runtime passes its words in one buffer."""

    def __init__(
        self, job: Job, launched: Sequence[Kernel], host: Kernel, *rest: Any, **named: Any
    ) -> None:
        super().__init__(host, *rest, **named)
        self._state = _STATE
        self._job, self._launched = job, launched
        self._entries: dict[int, Emitted] = {}
        effects = (s for s in walk(host.region) if isinstance(s, Effect))
        most = max((max(len(s.arguments), len(s.results)) for s in effects), default=0)
        self._words = Register("ptr", self.writer.slot(f"[{CPU_WORDS + most} x i64]").name)

    def _put(self, words: Sequence[Register], first: int = 0) -> None:
        for position, word in enumerate(words, first):
            place = self.writer.offset(self._words, 8 * position)
            self.writer.do(f"store {word if word.type == 'ptr' else self.word(word)}, {place}")

    def effect(self, effect: Effect) -> None:
        if effect.operation in NATIVE:
            return self._native(effect)
        if effect.operation not in RUNTIME_CALLS:
            return super().effect(effect)
        w, given = self.writer, [*map(self.scalar, effect.arguments)]
        if effect.operation == LAUNCH:
            return self._launch(int(str(effect.detail)), given)
        self._put(given)
        count = Register("i64", str(len(given)))
        context = DATA if effect.operation == OFFLOAD else self._state
        ended = w.call("i32", f"treadle_{effect.operation}", context, self._words, count)
        self.safepoints.leave_if(ended)
        for position, result in enumerate(effect.results):
            self.registers[result] = self.read(w.offset(self._words, 8 * position), result.type)
        if effect.operation in (ALLOCATE, CREATE):
            self._require_memory(effect, effect.results[0], given[0])
        return None

    def _native(self, effect: Effect) -> None:
        w, (first, *rest) = self.writer, map(self.scalar, effect.arguments)
        pointer = first if first.type == "ptr" else w.cast("inttoptr", first, "ptr")
        if effect.operation == POKE:
            w.do(f"store {rest[1]}, {w.offset(pointer, rest[0])}")
        for result in effect.results:
            type = scalar_type(result.type)
            self.registers[result] = w.value(
                type,
                f"load {type}, {w.offset(pointer, rest[0])}"
                if effect.operation == PEEK
                else f"call {type} {pointer.name}({', '.join(map(str, rest))})",
            )

    def _require_memory(self, effect: Effect, pointer: Value, size: Register) -> None:
        w = self.writer
        found, missing = w.label("allocated"), w.label("exhausted")
        w.branch(w.compare("icmp ne", self.registers[pointer], "null"), found, missing, likely=True)
        w.start(missing)
        self.fail(self.record(effect.detail, [size]))
        w.start(found)

    def _entry(self, number: int) -> Emitted:
        """A kernel is a further function of the module, whose failures count with the host's."""
        if number not in self._entries:
            kernel = self._launched[number]
            own = functools.partial(_WithHeap, self._job, ()) if allocates(kernel) else CpuEmitter
            make = functools.partial(own, caller=self)
            emitter, emitted = emit_entry(self._job, kernel, kernel.whole_groups, make)
            name = f"region{number}"
            self.writer.callees.append((HEADER.format("internal ", name), emitter.writer))
            self._entries[number] = emitted._replace(entry=name)
        return self._entries[number]

    def _call_if_small(self, entry: Emitted, units: Register, done: str) -> None:
        """The runtime would only add to the time of a brief kernel, which has no loops."""
        w, zero = self.writer, Register("i64", "0")
        few = min(_SMALL_LAUNCH // entry.cost, _WIDE)
        large, failed = w.label("large"), w.label("failed")
        w.proceed_if(w.compare("icmp ult", units, few), large, likely=True)
        self.safepoints.charge(_SMALL_LAUNCH // 2)
        w.do(f"store {zero}, {self._words}")
        given = (self._words, zero, units, Register("ptr", "null"), zero, zero)
        w.declarations[entry.entry] = ""
        w.branch(
            w.compare("icmp eq", w.call("i32", entry.entry, *given), 0), done, failed, likely=True
        )
        w.start(failed)
        size, plain = Register("i64", str(8 * (RECORD_WORDS - 1))), Register("i1", "false")
        w.call("void", "llvm.memcpy.p0.p0.i64", DATA, self._words, size, plain)
        self.safepoints.leave_if(Register("i32", "1"))
        w.start(large)

    def _launch(self, number: int, given: Sequence[Register]) -> None:
        w, kernel, entry = self.writer, self._launched[number], self._entry(number)
        iterations, *rest = given
        units = Register("i64", "1")
        for extent, size in zip(rest, entry.tile, strict=False):
            units = w.binary(
                "mul", units, w.binary("udiv", w.binary("add", extent, size - 1), size)
            )
        each = entry.cost or 1 + work(walk(interior_of(kernel))) // (2 * _along(kernel))
        skipped = w.label("empty")
        w.proceed_if(w.compare("icmp ne", units, 0), skipped, likely=True)
        self._put(rest[len(entry.tile) :], CPU_WORDS)
        if entry.cost and not any(isinstance(s, Effect) for s in walk(kernel.region)):
            self._call_if_small(entry, units, skipped)
        cost = w.binary("add", w.binary("mul", iterations, each), 1)
        numbers = (
            Register("ptr", f"@{entry.entry}"),
            units,
            cost,
            Register("i64", f"{entry.greedy:d}"),
        )
        self.safepoints.leave_if(
            w.call("i32", "treadle_launch", self._state, self._words, *numbers)
        )
        w.start(skipped)


class _WithHeap(HostEmitter):
    """For a region that allocates. Each run of its items has a state of its own."""

    def __init__(self, *given: Any, **named: Any) -> None:
        super().__init__(*given, **named)
        self._state = Register("ptr", self.writer.slot(f"[{_STATE_WORDS} x i64]").name)
        self.writer.call("void", "treadle_enter", self._state, DATA)

    def leave(self, status: int) -> None:
        self.writer.call("void", "treadle_leave", self._state)
        super().leave(status)


def _along(kernel: Kernel) -> int:
    """How many iterations of its loops a kernel runs at once."""
    return 1 if kernel.mapping.across_items else kernel.mapping.width
