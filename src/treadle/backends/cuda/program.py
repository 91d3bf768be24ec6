"""Launches a loaded kernel on a GPU: the shape of its groups, its grid and its parameters."""

import ctypes
import functools
import itertools
import math
from collections.abc import Callable, Iterator, Sequence
from typing import TYPE_CHECKING, Any, cast

import numpy as np

from treadle.backends.cuda import blocks, driver, streams
from treadle.backends.cuda.context import Context, when_dropped
from treadle.backends.cuda.ordering import BLOCKING, using
from treadle.capture.arrays import DeviceArray, alignment_of, bounds_of
from treadle.compiler.job import GPU_WORDS, SUMMING, TABLE_BYTES, Geometry, Interface
from treadle.runtime.memory import MemorySpace
from treadle.runtime.program import Program, site_of

if TYPE_CHECKING:
    from treadle.runtime.shadows import Shadows
    from treadle.runtime.stubs.guards import Guards

_SUMMING_THREADS = 256
# A launch may take this much for scratch arrays, or else half of what is free.
_SCRATCH_BYTES = 1 << 28
_SHORT_LINE = 1 << 16


def wave_of(grid: tuple[int, ...], groups: int) -> tuple[int, ...]:
    """The largest part of a grid that has at most so many groups, and at least one."""
    wave: list[int] = []
    for count, limit in zip(grid, driver.GRID_LIMITS, strict=True):
        wave.append(max(min(count, limit, groups // math.prod(wave)), 1))
    return tuple(wave)


def refusal(gpu: Context, name: str, function: int, status: int) -> Exception:
    """The exception for a launch that the driver answered with `status`."""
    if status != driver.OUT_OF_MEMORY:
        return driver.failure(f"the launch of `{name}`", status)
    local = driver.api().CUfunction_attribute.CU_FUNC_ATTRIBUTE_LOCAL_SIZE_BYTES
    each = int(gpu.call("cuFuncGetAttribute", local, function))
    limits = ("MULTIPROCESSOR_COUNT", "MAX_THREADS_PER_MULTIPROCESSOR")
    threads = math.prod(map(gpu.attribute, limits))
    problem = f"{gpu.name} has too little free memory to launch `{name}`"
    if not each:
        return MemoryError(problem)
    return MemoryError(
        f"{problem}: its {each:,} bytes of private memory are reserved for each of the "
        f"{threads:,} threads that the GPU can hold.\n"
        "Use smaller private arrays, or pass an array with a row for each item."
    )


class CudaProgram(Program):
    def __init__(
        self, gpu: Context, name: str, geometry: Geometry, interface: Interface, code: bytes
    ) -> None:
        """`code` is a cubin, or PTX for the driver to compile."""
        super().__init__(cast(MemorySpace, gpu), name, geometry, interface, after=len(GPU_WORDS))
        self._gpu = gpu
        with gpu.current():
            module = driver.call("cuModuleLoadData", code + b"\0")
            when_dropped(self, gpu.garbage.append, ("cuModuleUnload", module))
            self._function = int(
                driver.call("cuModuleGetFunction", module, interface.entry.encode())
            )
            if any(slot.part == "sums" for slot in self.shadowed):
                self._summing = int(driver.call("cuModuleGetFunction", module, SUMMING.encode()))
            if self.prints and gpu.faults.printout is None:
                from treadle.backends.cuda.printing import Printout

                with driver.beside_any_capture():
                    gpu.faults.printout = Printout()
        self._tables = [slot.read for slot in interface.slots if slot.part == "table"]
        self._scratch = {n: s.axis for n, s in enumerate(interface.slots) if s.part == "scratch"}
        self._numbers: dict[tuple[int, ...], int] = {}

    def _reporting(self, values: list[Any]) -> tuple[int, ...]:
        """The launch's last words. A failure is raised later, so what describes it is kept."""
        sources, faults = self.sources(values), self._gpu.faults
        key = tuple(map(id, sources.values()))
        if key not in self._numbers:
            number = faults.enrol(functools.partial(site_of, self.interface.failures, sources))
            when_dropped(self, faults.retire, number)
            self._numbers[key] = number
        printout = faults.printout.address if faults.printout else 0
        return faults.claim, faults.record, printout, self._numbers[key]

    def _pack_tables(self, values: list[Any]) -> tuple[bytearray, dict[int, int]]:
        """Copy host arrays into a parameter, widest first so that each stays aligned."""
        content, offsets, end = bytearray(TABLE_BYTES), {}, 0
        for read in sorted(self._tables, key=lambda read: -alignment_of(values[read].dtype)):
            values[read] = np.array(values[read], order="C")
            offsets[read], end = end, end + values[read].nbytes
            content[offsets[read] : end] = values[read].tobytes()
        return content, offsets

    def _block(self, extents: tuple[int, ...]) -> tuple[tuple[int, ...], tuple[int, ...]]:
        """The range and a block, with their axes in the order that the code has them."""
        extents, group = tuple(extents[axis] for axis in self.interface.order), self.geometry.group
        if group is None:
            group = blocks.default_block(extents, self.interface, self._gpu.multiprocessors)
        return extents, group

    def group_for(self, extents: tuple[int, ...]) -> tuple[int, ...]:
        sizes = zip(self.interface.order, self._block(extents)[1], strict=True)
        return tuple(size for _, size in sorted(sizes))

    def _grid(self, extents: tuple[int, ...]) -> tuple[tuple[int, int, int], tuple[int, int]]:
        extents, group = self._block(extents)
        long = blocks.thread_counts(extents, self.interface.tile)
        counts = (1, 1, *(-(-count // size) for count, size in zip(long, group, strict=False)))
        down = group[len(long) - 2] if self.geometry.group is None and len(long) > 1 else 1
        return (counts[-1], counts[-2], math.prod(counts[:-2])), (math.prod(group) // down, down)

    def schedule(self, extents: tuple[int, ...]) -> tuple[int, ...] | None:
        """The grid's three sizes and the group's two."""
        grid, threads = self._grid(extents)
        return (*grid, *threads) if all(map(int.__le__, grid, driver.GRID_LIMITS)) else None

    def _arrays(self, values: list[Any]) -> list[int]:
        return [read for read in self.interface.arrays if isinstance(values[read], DeviceArray)]

    def start(
        self, values: list[Any], extents: tuple[int, ...], stream: object, shadows: "Shadows"
    ) -> None:
        tables, offsets = self._pack_tables(values) if self._tables else (bytearray(1), {})
        slots, reporting = (
            self.slot_values(values, extents, shadows, offsets),
            self._reporting(values),
        )
        data = bytearray(self.layout.size)
        buffers = [ctypes.c_char.from_buffer(buffer) for buffer in (data, tables)]
        parameters = (ctypes.c_void_p * 2)(*map(ctypes.addressof, buffers))
        grid, threads = self._grid(extents)
        queue = streams.choose(self._gpu.ordinal, stream)
        wave: tuple[int, ...] = driver.GRID_LIMITS
        scratch: list[DeviceArray] = []
        if self._scratch:
            with queue:
                wave, scratch = self._supply_scratch(slots, grid, math.prod(threads))
        read, written = self._arrays(values), self.interface.written
        outputs = [
            *(values[n] for n in written if n in read),
            *(s.memory for s in shadows.values()),
            *scratch,
        ]
        with using(queue, (values[n] for n in read), outputs, self):
            driver.RECENT.append(self.name)
            for first in self._waves(grid, wave):
                self.layout.pack_into(data, 0, *slots, *first, *reporting)
                self._launch(grid, first, wave, threads, queue, parameters)
            for slot, shadow in shadows.items():
                if slot.part == "sums":
                    self._add_sums(values[slot.read], shadow.memory, queue)

    def start_with(
        self,
        slots: Sequence[int],
        extents: tuple[int, ...],
        values: list[Any],
        queue: streams.Stream,
    ) -> tuple[int, ...] | None:
        """A launch from host code, which has seen to its memory. The context must be current.

        If one call will do for these extents, it gives a memo of it, as `queue.ll` describes.
        """
        (grid, threads), reporting = self._grid(extents), self._reporting(values)
        slots, wave = [*slots], tuple[int, ...](driver.GRID_LIMITS)
        if self._scratch:  # It is freed in the order of the stream, which is the current one.
            wave, _scratch = self._supply_scratch(slots, grid, math.prod(threads))
        words = (ctypes.c_uint64 * (len(slots) + len(GPU_WORDS)))(*slots)
        parameters = (ctypes.c_void_p * 2)(ctypes.addressof(words))
        for first in self._waves(grid, wave):
            words[len(slots) :] = [*first, *reporting]
            self._launch(grid, first, wave, threads, queue, parameters)
        if self._scratch or not all(map(int.__le__, grid, driver.GRID_LIMITS)):
            return None
        axes = itertools.chain(*self._axes(extents))
        return self._function, len(extents), *threads, 0, 0, 0, *reporting, *axes

    def _axes(self, extents: tuple[int, ...]) -> Iterator[tuple[int, int, int, int]]:
        """A block suits up to twice its extents, and down to half, or to any in a short line."""
        group, tile = self._block(extents)[1], self.interface.tile
        for axis, extent in enumerate(extents):
            place = self.interface.order.index(axis)
            if place >= len(tile):  # It lies whole within a block.
                yield extent, extent, extent, 0
                continue
            least = 1 if len(extents) == 1 and extent <= _SHORT_LINE else extent // 2 + 1
            yield least, 2 * extent, tile[place] * group[place], min(len(tile) - 1 - place, 2)

    def _waves(self, grid: Sequence[int], wave: Sequence[int]) -> Iterator[tuple[int, ...]]:
        """The first group of each. Usually there is one."""
        return itertools.product(*(range(0, n, most) for n, most in zip(grid, wave, strict=True)))

    def _launch(
        self,
        grid: Sequence[int],
        first: Sequence[int],
        wave: Sequence[int],
        threads: Sequence[int],
        queue: streams.Stream,
        parameters: Any,
    ) -> None:
        part = map(min, map(int.__sub__, grid, first), wave)
        place = (0, queue._handle, ctypes.addressof(parameters), 0)
        (status,) = driver.api().cuLaunchKernel(self._function, *part, *threads, 1, *place)
        if status:
            raise refusal(self._gpu, self.name, self._function, status)

    def _supply_scratch(
        self, slots: list[Any], grid: tuple[int, ...], threads: int
    ) -> tuple[tuple[int, ...], list[DeviceArray]]:
        """Put memory in the slots that hold its capacities, for as many groups as run at once."""
        sizes = {n: max(slots[n], 1) * size * threads for n, size in self._scratch.items()}
        each, room = sum(sizes.values()), _SCRATCH_BYTES
        if each * math.prod(grid) > room:
            room = max(room, int(self._gpu.call("cuMemGetInfo")[0]) // 2)
        wave, memory = wave_of(grid, room // each), []
        for position, size in sizes.items():
            memory.append(self.device.allocate((size * math.prod(wave),), np.dtype(np.uint8)))
            slots[position] = memory[-1]._pointer
        return wave, memory

    def _add_sums(self, array: DeviceArray, sums: DeviceArray, queue: streams.Stream) -> None:
        words = (ctypes.c_uint64 * 3)(bounds_of(array)[0], sums._pointer, *sums.shape)
        parameters = (ctypes.c_void_p * 3)(*(ctypes.addressof(words) + 8 * n for n in range(3)))
        shape = (-(-sums.shape[0] // _SUMMING_THREADS), 1, 1, _SUMMING_THREADS, 1, 1)
        place = (0, queue._handle, ctypes.addressof(parameters), 0)
        driver.call("cuLaunchKernel", self._summing, *shape, *place)

    def suits_a_stub(self, values: list[Any]) -> bool:
        ordered = all(values[read]._memory.streams for read in self._arrays(values))
        return ordered and not (self._tables or self._scratch or BLOCKING)

    def emit_launch(
        self, guards: "Guards", data: int, scheduled: Callable[[int], int], stream: object
    ) -> None:
        from treadle.backends.cuda.stubs import emit_launch

        reporting, code = self._reporting(guards.values), guards.code
        for into, word in enumerate(reporting, data + self.layout.size // 8 - len(reporting)):
            code.emit("move", code.number(word), into=into)
        arrays = [
            (guards.device_arrays[read], read in self.interface.written)
            for read in self._arrays(guards.values)
        ]
        shape = [*map(scheduled, range(5)), code.number(1), code.number(0)]
        kernel = (self._gpu, self.name, self._function)
        emit_launch(code, *kernel, shape, code.emit("locate", data), arrays, stream)
