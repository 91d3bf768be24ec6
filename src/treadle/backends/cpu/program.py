"""A kernel that is loaded on the CPU, which spreads its launches over threads."""

import ctypes
import functools
import math
import sys
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any

from treadle.backends.cpu.pool import callbacks, library, pool, thread_count
from treadle.compiler.job import CPU_WORDS, RAISED, RECORD_WORDS, Geometry, Interface
from treadle.runtime.devices import Host
from treadle.runtime.native import loader, pieces
from treadle.runtime.program import Program, site_of
from treadle.runtime.tensors import note_store

if TYPE_CHECKING:
    from treadle.runtime.shadows import Shadows
    from treadle.runtime.stubs.guards import Guards

# The vector operations in a microsecond or two: less than this is not worth another thread.
# A launch of fewer grains than `_WORTH_SHARING` stays on the caller's.
_GRAIN, _WORTH_SHARING = 1 << 13, 4
# Enough chunks that a slow one near the end leaves the other threads little idle time.
_CHUNKS_PER_THREAD = 64
# A kernel without loops is interrupted only between chunks, so those take about a millisecond.
_LONGEST_CHUNK = 64  # in grains

_Runner = ctypes.CFUNCTYPE(None, ctypes.c_void_p, *[ctypes.c_int64] * 5)
_RunnerWithGil = ctypes.PYFUNCTYPE(None, ctypes.c_void_p, *[ctypes.c_int64] * 5)


class CpuProgram(Program):
    def __init__(
        self, cpu: Host, name: str, geometry: Geometry, interface: Interface, code: bytes
    ) -> None:
        super().__init__(cpu, name, geometry, interface, before=CPU_WORDS)
        imports = {name: library()[name] for name in callbacks() if name.encode() in code}
        self._library = loader.load(code, ("kernel",), imports | self._further_imports())
        self._address: int = self._library["kernel"]
        self._grain = -(-_GRAIN // interface.cost) if interface.cost else 1

    def _further_imports(self) -> dict[str, int]:
        return {}

    def _units(self, extents: tuple[int, ...]) -> int:
        """How many vectors or groups a range holds."""
        pairs = zip(extents, self.interface.tile, strict=True)
        return math.prod(-(-extent // size) for extent, size in pairs)

    def schedule(self, extents: tuple[int, ...]) -> tuple[int, ...]:
        """The function to call, and its five arguments after the launch data."""
        units = self._units(extents)
        small = 0 < units * self.interface.cost < _WORTH_SHARING * _GRAIN
        threads = 1 if small else min(thread_count(), units // self._grain)
        longest = _LONGEST_CHUNK * self._grain if self.interface.cost else units
        if threads <= 1 and units <= longest:
            return self._address, 0, units, 0, 0, 0
        if threads <= 1:
            return library()["run_alone"], longest, units, self._address, 0, 0
        chunk = min(max(self._grain // 4, units // (threads * _CHUNKS_PER_THREAD), 1), longest)
        run = library()["run_undivided" if self.interface.greedy else "run"]
        return run, chunk, units, self._address, pool().address, threads - 1

    def start(
        self, values: list[Any], extents: tuple[int, ...], stream: object, shadows: "Shadows"
    ) -> None:
        if stream is not None:
            raise ValueError(f"`{self.name}` was given a stream, but its arrays are on the CPU")
        self._run(values, extents, shadows, self.schedule(extents))

    def _run(
        self, values: list[Any], extents: tuple[int, ...], shadows: "Shadows", call: Sequence[int]
    ) -> None:
        for read in self.interface.written:
            note_store(values[read])
        memory = bytearray(self.layout.pack(*self.slot_values(values, extents, shadows, {})))
        self.run_on(memory, values, call)

    def run_on(self, memory: Any, values: list[Any], call: Sequence[int]) -> None:
        """`memory` is a buffer of launch data. Of `values` it needs only what `sources` takes."""
        data = memoryview(memory).cast("B").cast("Q")
        if self.prints:
            printer = functools.partial(self._print, self.sources(values))
            data[RECORD_WORDS - 1] = id(printer)
        function, *arguments = call
        _Runner(function)(ctypes.addressof(ctypes.c_char.from_buffer(memory)), *arguments)
        if data[0]:
            self._raise(self.sources(values), bytes(memory))

    def emit_launch(
        self, guards: "Guards", data: int, scheduled: Callable[[int], int], stream: object
    ) -> None:
        from treadle.runtime.stubs.assembler import STREAM

        guards.code.expect_object(STREAM, None)
        self._emit_call(guards, data, [*map(scheduled, range(6))])

    def _emit_call(self, guards: "Guards", data: int, call: Sequence[int]) -> None:
        code = guards.code
        address, (function, *arguments) = code.emit("locate", data), call
        code.launch(function, address, *arguments)
        code.compare(data, code.number(0), agree=False)
        record = code.take("PyBytes_FromStringAndSize", address, code.number(8 * CPU_WORDS))
        code.apply(functools.partial(self._raise, self.sources(guards.values)), record)

    def frozen(self, values: list[Any], extents: tuple[int, ...]) -> Callable[[], bool]:
        packed = self.layout.pack(*self.slot_values(values, extents, {}, {}))
        data = (ctypes.c_uint64 * (len(packed) // 8)).from_buffer_copy(packed)
        address, *schedule = self.schedule(extents)
        entry, given = _RunnerWithGil(address), (ctypes.addressof(data), *schedule)

        def run(owner: object = self) -> bool:  # The code lives as long as its program.
            entry(*given)
            return not data[0]

        return run

    def _raise(self, sources: dict[int, Any], record: bytes | bytearray) -> None:
        words = memoryview(record).cast("Q")
        if words[0] == RAISED:
            restore = pieces.python_function("PyErr_Restore", None, *[ctypes.c_void_p] * 3)
            restore(*words[RECORD_WORDS:CPU_WORDS])  # ctypes raises the exception that it sets.
        raise site_of(self.interface.failures, sources, words[0]).error(words[1:RECORD_WORDS])

    def _print(self, sources: dict[int, Any], record: bytes) -> None:
        number, *payload = memoryview(record).cast("Q")
        sys.stdout.write(site_of(self.interface.failures, sources, number).text(payload))
