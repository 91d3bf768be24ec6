"""The CPU as a device: it loads object files, and spreads launches over threads."""

import ctypes
import math
import sys
from collections.abc import Sequence
from typing import Any

from treadle.compiler.job import RECORD_WORDS, Interface, Job, Target
from treadle.runtime.cpu import loader
from treadle.runtime.cpu.pool import pool, thread_count
from treadle.runtime.program import Program
from treadle.targets import toolchain
from treadle.targets.names import host_target

# The vector operations in some microseconds' work: less than this is not worth another thread.
_GRAIN = 1 << 15
# Enough chunks that a slow one near the end leaves the other threads little idle time.
_CHUNKS_PER_THREAD = 64

_Entry = ctypes.CFUNCTYPE(ctypes.c_int32, ctypes.c_void_p, ctypes.c_int64, ctypes.c_int64)
_Printer = ctypes.CFUNCTYPE(None, ctypes.POINTER(ctypes.c_uint64 * RECORD_WORDS))


class CpuProgram(Program):
    def __init__(self, group: tuple[int, ...] | None, interface: Interface, code: bytes) -> None:
        super().__init__(interface, before=RECORD_WORDS)
        self._library = loader.load(code, ("kernel",))
        self._address = self._library["kernel"]
        self._entry = _Entry(self._address)
        self._buffer = ctypes.c_uint64 * (self.layout.size // 8)
        self._grain = -(-_GRAIN // interface.cost) if interface.cost else 1
        self._group = None if interface.lanes else group

    def _units(self, extents: tuple[int, ...]) -> int:
        """How many vectors or groups a range holds."""
        if self._group is not None:
            return math.prod(-(-n // size) for n, size in zip(extents, self._group, strict=True))
        return math.prod(extents[:-1]) * -(-extents[-1] // self.interface.lanes) if extents else 1

    def launch(self, values: list[Any], extents: tuple[int, ...]) -> None:
        data = self._buffer()
        self.layout.pack_into(data, 0, *self.slot_values(values, extents))
        if self.prints:
            printer = _Printer(lambda record: self._print(record.contents, values))
            data[RECORD_WORDS - 1] = ctypes.cast(printer, ctypes.c_void_p).value or 0
        units = self._units(extents)
        threads = min(thread_count(), units // self._grain)
        if threads <= 1:
            self._entry(data, 0, units)
        else:
            chunk = max(self._grain // 4, units // (threads * _CHUNKS_PER_THREAD), 1)
            workers = pool()
            workers.run(workers.address, self._address, data, units, chunk, threads - 1)
        if data[0]:
            raise self.site(data[0], values).error(data[1:RECORD_WORDS])

    def _print(self, record: Sequence[int], values: list[Any]) -> None:
        sys.stdout.write(self.site(record[0], values).text(record[1:]))


class Cpu:
    name = "cpu"

    @property
    def target(self) -> Target:
        return host_target()

    @property
    def tools(self) -> object:
        return toolchain.llvmlite_version()

    def assemble(self, generated: bytes) -> bytes:
        return generated

    def load(self, job: Job, interface: Interface, code: bytes) -> Program:
        return CpuProgram(job.geometry.group, interface, code)
