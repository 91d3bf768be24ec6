"""Launches a loaded kernel on an OpenCL device: through PyOpenCL, or natively from a stub."""

import ctypes
import functools
import math
import struct
import threading
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any, cast

import numpy as np

from treadle.backends.gpu.program import GridProgram
from treadle.backends.opencl import driver, native
from treadle.backends.opencl.context import Context
from treadle.backends.opencl.manifest import Manifest
from treadle.backends.opencl.memory import Memory, locate
from treadle.capture.arrays import DeviceArray, bounds_of
from treadle.compiler.job import GPU_WORDS, SUMMING, Geometry, Interface
from treadle.runtime.memory import MemorySpace
from treadle.runtime.program import layout_of

if TYPE_CHECKING:
    from treadle.runtime.shadows import Shadows
    from treadle.runtime.stubs.guards import Guards

_WORD = 2**64 - 1
_SUMMING_ITEMS = 256
# A driver may hold work back until its queue is flushed, which takes time. A launch of so many
# groups is worth that, and so is a smaller one if its kernel has loops.
_MANY_GROUPS, _MANY_GROUPS_WITH_LOOPS = 1024, 8
_KEPT = 64  # sets of precomputed numbers


class OpenclProgram(GridProgram):
    # Some drivers count a dimension's items in 32 bits, and some its groups in 16.
    grid_limits: tuple[int, ...] = (1 << 20, 65535, 65535)

    def __init__(
        self,
        device: Context,
        name: str,
        geometry: Geometry,
        interface: Interface,
        manifest: Manifest,
        built: Any,
    ) -> None:
        cl, hardware = driver.api(), device.commands.device
        with driver.errors(f"the loading of `{name}`"):
            self._kernel = driver.kernel_of(built, interface.entry)
            query = cl.kernel_work_group_info.WORK_GROUP_SIZE
            most = self._kernel.get_work_group_info(query, hardware)
        if geometry.group is None and most < interface.lanes:  # It needs many registers.
            interface = interface._replace(lanes=1 << most.bit_length() - 1)
        space = cast(MemorySpace, device)
        super().__init__(space, name, geometry, interface, hardware.max_compute_units)
        self._context, self._manifest, self._built = device, manifest, built
        self._slots = layout_of(interface.slots)
        self.layout = layout_of(interface.slots, 0, len(GPU_WORDS) + len(manifest.outputs))
        self._inputs = [step[2] for step in manifest.steps if step[0] == "word"]
        self._many = _MANY_GROUPS if interface.cost else _MANY_GROUPS_WITH_LOOPS
        self._lock = threading.Lock()  # A kernel holds its arguments until it is queued.
        self._table: tuple[bytes, Any] = b"", None  # the last that was sent

    @functools.cached_property
    def _precompute(self) -> Callable[[bytes], bytes]:
        from treadle.backends.opencl.precomputing import precompute

        given = self._manifest.steps, self._manifest.outputs
        return functools.lru_cache(_KEPT)(functools.partial(precompute, *given))

    @functools.cached_property
    def _plan(self) -> tuple[Any, Any]:
        """For `launch.ll`, with a kernel of its own. It may be used from several threads."""
        kernel, buffers = (
            driver.kernel_of(self._built, self.interface.entry),
            self._manifest.buffers,
        )
        words = (kernel.int_ptr, 0, self.layout.size, self._many, len(buffers), *buffers)
        return (ctypes.c_uint64 * len(words))(*words), kernel

    def _is_native(self) -> bool:
        return not (self._tables or self._scratch or self._manifest.in_memory) and bool(
            native.functions()
        )

    def _free_bytes(self) -> int:
        pool = self._context.pool
        return min(pool.total - pool.used, pool.largest)

    def _reporting(self, values: list[Any]) -> tuple[int, ...]:
        """The last of `GPU_WORDS`."""
        device = self._context
        printout = device.printout.address if self.prints else 0
        return device.status.address, 0, printout, self._number(device.reporters, values)

    def _arrays(self, values: list[Any]) -> list[int]:
        return [read for read in self.interface.arrays if isinstance(values[read], DeviceArray)]

    def _send_tables(self, values: list[Any]) -> tuple[object, dict[int, int]]:
        """Their memory, which serves again while they do not change, and their addresses."""
        (content, offsets), (sent, array) = self._pack_tables(values), self._table
        if content != sent:
            array = self.device.upload(np.frombuffer(content, np.uint8))
            self._table = bytes(content), array
        return array, {read: array._pointer + offset for read, offset in offsets.items()}

    def start(
        self, values: list[Any], extents: tuple[int, ...], stream: object, shadows: "Shadows"
    ) -> None:
        if stream is not None:
            raise ValueError(f"`{self.name}` was given a stream, but {self.device.name} has none")
        _held, tables = self._send_tables(values) if self._tables else (None, {})
        sums = {slot: shadow for slot, shadow in shadows.items() if slot.part == "sums"}
        shadows = {**shadows}
        for slot, shadow in sums.items():  # The kernel wants the place of the first element's.
            shadows[slot] = shadow._replace(
                word=shadow.word + 2 * values[slot.read]._pointer & _WORD
            )
        slots = self.slot_values(values, extents, shadows, tables)
        arrays = [values[read] for read in self._arrays(values)]
        with self._context.using(arrays, f"the launch of `{self.name}`"):
            self._run(self._slots, slots, extents, values)
            for slot, shadow in sums.items():
                self._add_sums(values[slot.read], shadow.memory)

    def start_with(
        self, slots: Sequence[int], extents: tuple[int, ...], values: list[Any]
    ) -> tuple[int, ...] | None:
        """A launch from host code. If one native call can repeat it, it gives a memo of that."""
        with driver.errors(f"a launch of `{self.name}`"):
            self._run(struct.Struct(f"={len(slots)}q"), [*slots], extents, values)
        if self._manifest.outputs or not self._is_native():
            return None
        plan = ctypes.addressof(self._plan[0])
        return self._memo(plan, extents, self._grid(extents), self._reporting(values))

    def _run(
        self, layout: struct.Struct, slots: list[Any], extents: tuple[int, ...], values: list[Any]
    ) -> None:
        cl, queue, manifest = driver.api(), self._context.commands, self._manifest
        (grid, threads), reporting, wave = (
            self._grid(extents),
            self._reporting(values),
            self.grid_limits,
        )
        if self._scratch:
            wave, _held = self._supply_scratch(slots, grid, math.prod(threads))
        packed, computed = layout.pack(*slots), b""
        if manifest.outputs:
            computed = self._precompute(b"".join(packed[8 * n : 8 * n + 8] for n in self._inputs))
        for first in self._waves(grid, wave):
            data = packed + struct.pack(f"={len(GPU_WORDS)}Q", *first, *reporting) + computed
            words, given = memoryview(data).cast("Q"), np.frombuffer(data, np.uint8)
            if manifest.in_memory:
                flags = cl.mem_flags.READ_ONLY | cl.mem_flags.COPY_HOST_PTR
                given = cl.Buffer(queue.context, flags, hostbuf=given)
            counts = map(min, map(int.__sub__, grid, first), wave)
            items = tuple(map(int.__mul__, counts, group := (*threads, 1)))
            with self._lock:
                self._kernel.set_arg(0, given)
                for argument, position in enumerate(manifest.buffers, 1):
                    self._kernel.set_arg(argument, locate(words[position])[0])
                cl.enqueue_nd_range_kernel(queue, self._kernel, items, group)
        if math.prod(grid) >= self._many:
            queue.flush()

    @functools.cached_property
    def _summing(self) -> Any:
        return driver.kernel_of(self._built, SUMMING)

    def _add_sums(self, array: DeviceArray, sums: DeviceArray) -> None:
        (buffer, offset), (count,) = locate(bounds_of(array)[0]), sums.shape
        given = buffer, np.uint64(offset), locate(sums._pointer)[0], np.uint64(count)
        items = (-(-count // _SUMMING_ITEMS) * _SUMMING_ITEMS,)
        with self._lock:
            for argument, value in enumerate(given):
                self._summing.set_arg(argument, value)
            driver.api().enqueue_nd_range_kernel(self._context.commands, self._summing, items, None)

    def suits_a_stub(self, values: list[Any]) -> bool:
        ordered = all(values[read]._memory.lender is None for read in self._arrays(values))
        return ordered and self._is_native()

    def emit_launch(
        self, guards: "Guards", data: int, scheduled: Callable[[int], int], stream: object
    ) -> None:
        from treadle.runtime.stubs.assembler import LOW_HALF, STARTED, STREAM, slot_offset

        code, end = guards.code, data + len(self.interface.slots) + len(GPU_WORDS)
        code.expect_object(STREAM, None)
        for read in self._arrays(guards.values):
            memory = code.slot(guards.device_arrays[read].register, DeviceArray, "_memory")
            code.expect_at(memory, slot_offset(Memory, "lender"), code.object(None))
        reporting = self._reporting(guards.values)
        for into, word in enumerate(reporting, end - len(reporting)):
            code.emit("move", code.number(word), into=into)
        if self._manifest.outputs:
            inputs = code.words(*[0] * (len(self._inputs) + 1))
            for into, position in enumerate(self._inputs, inputs):
                code.emit("move", data + position, into=into)
            place = code.emit("locate", inputs), code.number(8 * len(self._inputs))
            found = code.apply(self._precompute, code.take("PyBytes_FromStringAndSize", *place))
            words = code.call("PyBytes_AsString", found)
            for n in range(len(self._manifest.outputs)):
                code.load(words, 8 * n, into=end + n)
        plan, device, zero = self._plan, native.words_of(self._context), code.number(0)
        code.helper((plan, device))
        fixed = (native.functions()["launch"], ctypes.addressof(plan[0]))
        shape = (*map(scheduled, range(5)), code.number(1), zero)
        last = (
            code.guesses(ctypes.addressof(device)),
            code.emit("locate", code.emit("locate", data)),
        )
        status = code.launch(*map(code.number, fixed), *shape, *last, zero)
        code.emit("move", zero, into=STARTED)
        code.expect(status, 0, LOW_HALF)
        code.emit("move", code.number(1), into=STARTED)
