"""Launches a loaded kernel on a GPU: the shape of its groups, its grid and its parameters."""

import ctypes
import math
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any, cast

from treadle.backends.cuda import driver, streams
from treadle.backends.cuda.context import Context, when_dropped
from treadle.backends.cuda.ordering import BLOCKING, using
from treadle.backends.gpu.program import GridProgram
from treadle.capture.arrays import DeviceArray, bounds_of
from treadle.compiler.job import GPU_WORDS, SUMMING, Geometry, Interface
from treadle.runtime.memory import MemorySpace

if TYPE_CHECKING:
    from treadle.runtime.shadows import Shadows
    from treadle.runtime.stubs.guards import Guards

_SUMMING_THREADS = 256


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


class CudaProgram(GridProgram):
    grid_limits = driver.GRID_LIMITS

    def __init__(
        self, gpu: Context, name: str, geometry: Geometry, interface: Interface, code: bytes
    ) -> None:
        """`code` is a cubin, or PTX for the driver to compile."""
        super().__init__(cast(MemorySpace, gpu), name, geometry, interface, gpu.multiprocessors)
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

    def _reporting(self, values: list[Any]) -> tuple[int, ...]:
        """The launch's last words."""
        faults = self._gpu.faults
        printout = faults.printout.address if faults.printout else 0
        return faults.claim, faults.record, printout, self._number(faults, values)

    def _free_bytes(self) -> int:
        return self._gpu.free_bytes()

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
        return self._memo(self._function, extents, (grid, threads), reporting)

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
