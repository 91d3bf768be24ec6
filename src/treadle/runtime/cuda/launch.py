"""Launches a loaded kernel on a GPU: the shape of its groups, its grid and its parameters."""

import ctypes
import functools
import itertools
import math
import weakref
from typing import Any

import numpy as np

from treadle.compiler.job import GPU_WORDS, TABLE_BYTES, Interface
from treadle.runtime.cuda import driver
from treadle.runtime.cuda.device import Gpu
from treadle.runtime.cuda.printing import Printout
from treadle.runtime.program import Program

_THREADS = 256
_GRID_LIMITS = (2**31 - 1, 65535, 65535)


def default_group(extents: tuple[int, ...], has_loops: bool) -> tuple[int, int]:
    """Threads along the last axis and the one before it.

    A kernel without loops streams memory, and wants long rows. One with loops usually revisits
    what its neighbours read, and a square tile keeps more of that in the cache.
    """
    rows, columns = (1, 1, *extents)[-2:]
    across = min(16 if has_loops else _THREADS, _round_up(columns))
    down = min(_THREADS // across, _round_up(rows))
    return min(_THREADS // down, _round_up(columns)), down


def _round_up(size: int) -> int:
    return 1 << (size - 1).bit_length()


class CudaProgram(Program):
    def __init__(
        self, gpu: Gpu, group: tuple[int, ...] | None, interface: Interface, code: bytes
    ) -> None:
        super().__init__(interface, after=len(GPU_WORDS))
        self._gpu, self._group = gpu, group
        entry, _, cubin = code.partition(b"\n")
        with gpu.current():
            module = driver.call("cuModuleLoadData", cubin)
            weakref.finalize(self, gpu.garbage.append, ("cuModuleUnload", module))
            self._function = driver.call("cuModuleGetFunction", module, entry)
            if self.prints and gpu.faults.printout is None:
                gpu.faults.printout = Printout()
        self._tables = [slot.read for slot in interface.slots if slot.part == "table"]
        self._functions = sorted({failure.function for failure in interface.failures})
        self._classes = sorted(
            {f.exception for f in interface.failures if isinstance(f.exception, int)}
        )
        self._numbers: dict[tuple[int, ...], int] = {}

    def _reporting_number(self, values: list[Any]) -> int:
        """A failure is raised later, so keep what is needed to describe it, but no arrays."""
        sources = {read: values[read].__code__ for read in self._functions}
        sources.update({read: values[read] for read in self._classes})
        key = tuple(map(id, sources.values()))
        if key not in self._numbers:
            faults = self._gpu.faults
            self._numbers[key] = faults.enrol(
                functools.partial(Program(self.interface).site, values=sources)
            )
            weakref.finalize(self, faults.retire, self._numbers[key])
        return self._numbers[key]

    def _pack_tables(self, values: list[Any]) -> tuple[bytearray, dict[int, int]]:
        """Copy host arrays into a parameter, widest first so that each stays aligned."""
        content, offsets, end = bytearray(TABLE_BYTES), {}, 0
        for read in sorted(self._tables, key=lambda read: -values[read].itemsize):
            values[read] = np.array(values[read], order="C")
            offsets[read], end = end, end + values[read].nbytes
            content[offsets[read] : end] = values[read].tobytes()
        return content, offsets

    def _grid(self, extents: tuple[int, ...]) -> tuple[tuple[int, int, int], tuple[int, int]]:
        if self._group is None:
            threads = default_group(extents, has_loops=not self.interface.cost)
            group = (*[1] * len(extents), *threads[::-1])[2:]
        else:
            group, threads = self._group, (math.prod(self._group), 1)
        counts = (1, 1, *(-(-extent // size) for extent, size in zip(extents, group, strict=True)))
        return (counts[-1], counts[-2], math.prod(counts[:-2])), threads

    def launch(self, values: list[Any], extents: tuple[int, ...]) -> None:
        gpu = self._gpu
        gpu.poll()
        tables, offsets = self._pack_tables(values) if self._tables else (bytearray(1), {})
        slots = self.slot_values(values, extents, offsets)
        printout = gpu.faults.printout.address if gpu.faults.printout else 0
        reporting = (gpu.faults.claim, gpu.faults.record, printout, self._reporting_number(values))
        data = bytearray(self.layout.size)
        buffers = [ctypes.c_char.from_buffer(buffer) for buffer in (data, tables)]
        parameters = (ctypes.c_void_p * 2)(*map(ctypes.addressof, buffers))
        grid, threads = self._grid(extents)
        starts = (range(0, count, limit) for count, limit in zip(grid, _GRID_LIMITS, strict=True))
        with gpu.current():
            for first in itertools.product(*starts):  # More than one only past the grid's limits.
                self.layout.pack_into(data, 0, *slots, *first, *reporting)
                part = [
                    min(n - start, limit)
                    for n, start, limit in zip(grid, first, _GRID_LIMITS, strict=True)
                ]
                driver.call(
                    "cuLaunchKernel",
                    self._function,
                    *part,
                    *threads,
                    1,
                    0,
                    0,
                    ctypes.addressof(parameters),
                    0,
                )
