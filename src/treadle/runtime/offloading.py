"""Runs a `tr.jit` function whose arrays are on an accelerator. Its host code is the CPU's.

That code hands each allocation, launch and fetch to `backends/cpu/offload.ll`, which does the
usual ones natively, and the rest by way of a `Session`.
"""

import ctypes
import math
import struct
import types
import weakref
from array import array as PackedNumbers  # noqa: N812
from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from treadle.capture.adapters import adapted
from treadle.capture.arrays import DeviceArray
from treadle.compiler.job import CPU_WORDS, Geometry, Interface
from treadle.compiler.requests import Offload
from treadle.hooks import ARRAY_LIBRARIES
from treadle.runtime import lending
from treadle.runtime.array import make
from treadle.runtime.devices import Accelerator, Queue, host
from treadle.runtime.layouts import packed_strides
from treadle.runtime.native import pieces
from treadle.runtime.program import Program
from treadle.runtime.targets import unpacked
from treadle.runtime.transfer import arrays_in

if TYPE_CHECKING:
    from treadle.runtime.stubs.guards import Guards

# Dead blocks are kept for the rest of a call, up to so many, and so many bytes in all.
_SPARE, _SPARE_BYTES = 64, 1 << 25
_SMALL = 1 << 22  # A block up to this size has room to grow.


class _Native(ctypes.Structure):
    """As `offload.ll` has it."""

    _fields_ = [
        (name, ctypes.c_uint64) for name in ("server", "quick", "queue", "calls", "count", "blocks")
    ]


class _Pinned:
    def __init__(self, block: Any) -> None:
        self.block = block


class OffloadedFunction(Program):
    stub_lends = True

    def __init__(
        self, device: Accelerator, name: str, geometry: Geometry, interface: Interface, code: bytes
    ) -> None:
        super().__init__(device, name, geometry, interface, before=CPU_WORDS)
        self._accelerator, (host_code, *codes) = device, unpacked(code)
        self._host: Any = host().load(name, geometry, interface, host_code)
        pairs = zip(interface.launched, codes, strict=True)
        self._kernels = [device.load(name, *described, own) for described, own in pairs]
        self._containers = [each.parent for each in interface.reads if each.step == "array within"]
        self._written = [n for n, read in enumerate(interface.arrays) if read in interface.written]
        slots = enumerate(interface.slots, CPU_WORDS)
        self._session_words = [(n, slot.axis) for n, slot in slots if slot.part == "session"]
        self._schedule: Any = self._host.schedule(())
        self._data = ctypes.c_uint64 * (self.layout.size // 8)

    def launch(
        self, values: list[Any], extents: tuple[int, ...], stream: object, names: Sequence[str]
    ) -> None:
        reads, values = self.interface.arrays, list(values)
        for read in reads:  # A small table that it has captured travels with the call.
            if not isinstance(values[read], DeviceArray):
                values[read] = self._accelerator.upload(values[read])
        within = [array for owner in self._containers for _, array in arrays_in(values[owner])]
        data = self._data.from_buffer_copy(self.layout.pack(*self.slot_values(values, (), {}, {})))
        self._run(data, [values[read] for read in reads], within, values, stream)

    def _run(
        self, data: Any, arrays: list[Any], within: list[Any], values: list[Any], found: object
    ) -> None:
        device, arrays = self._accelerator, arrays + within
        written = [arrays[position] for position in self._written] + within
        with device.queue_for(self, arrays, written, values) as queue:
            session = Session(device, queue, self._kernels, arrays)
            words = ctypes.addressof(session.native), id(session)
            for position, which in self._session_words:
                data[position] = words[which]
            self._host.run_on(data, values, (*self._schedule, id(found)))

    def schedule(self, extents: tuple[int, ...]) -> tuple[int, ...]:
        return ()

    def suits_a_stub(self, values: list[Any]) -> bool:
        """Without arrays, only the Python path knows which device a name stands for now."""
        kinds = {isinstance(values[read], DeviceArray) for read in self.interface.arrays}
        return kinds == {True} and not self._containers

    def emit_launch(
        self, guards: "Guards", data: int, scheduled: Callable[[int], int], stream: object
    ) -> None:
        """The stub has found the code and its data. Python orders the streams, and allocates."""
        from treadle.runtime.stubs.assembler import STREAM

        code, reads = guards.code, self.interface.arrays
        arrays = [guards.device_arrays[read].register for read in reads]
        objects = (STREAM, *arrays, *(guards.given[read] for read in reads))
        held: Any = ctypes.py_object * len(objects)
        count = len(reads)
        values = [*map(_as_source, guards.values)]

        def resume(address: int) -> None:
            __tracebackhide__ = True
            found, *given = held.from_address(address + 8)[:]
            views = [a if isinstance(a, DeviceArray) else adapted(a) for a in given[:count]]
            words = self._data.from_address(ctypes.c_uint64.from_address(address).value)
            self._run(words, views, [], values, found)
            if found and (lenders := lending.lenders_among(zip(given[count:], views, strict=True))):
                found.append(lending.as_lent(found[-1], lenders))

        code.hand_over(resume, code.emit("locate", data), *objects)


def _as_source(value: Any) -> Any:
    """What `Program.sources` needs of a value. A stub must not keep a closure's arrays alive."""
    if isinstance(value, types.FunctionType):
        return types.SimpleNamespace(__code__=value.__code__)
    return value if isinstance(value, type) else None


class Session:
    """One call. It owns the call's blocks of memory, which it knows by their addresses."""

    def __init__(
        self, device: Accelerator, queue: Queue, kernels: Sequence[Program], given: Sequence[Any]
    ) -> None:
        self._device, self._queue, self._kernels, self._given = device, queue, kernels, given
        self._blocks: dict[int, Any] = {}
        self._seen: set[int] = set()  # Python may hold these, so they are never used again.
        self._pinned: weakref.WeakValueDictionary[int, _Pinned] | None = None
        self._table: Any = None
        self._allocator = device.allocator_beside(given)
        self.native = _Native(id(self), *queue.native)

    def __call__(self, packed: bytes) -> bytes:
        """Do what some words ask for, and give the words of the answer."""
        _, action, *words = memoryview(packed).cast("q")
        if action == Offload.LAUNCH:
            site, number, _, *rest = words
            rank = (kernel := self._kernels[number]).geometry.rank
            self._queue.launch(site, kernel, tuple(rest[:rank]), rest[rank:])
            return b""
        if action == Offload.FETCH:
            pointer, start, size = words
            scalars = self._blocks[pointer][start : start + size] if size else None
            return self._queue.fetch(scalars)
        if action == Offload.ROOM:
            return struct.pack("=Q", self._device.free_bytes())
        answer = b""
        if action == Offload.PIN:
            answer = self._pin(words[0])
        elif self._blocks:
            self._sweep({*words[2:]})
        if action == Offload.ALLOCATE:
            growth = words[0] // 8 * (words[0] <= _SMALL)
            answer = struct.pack("=Q", self._allocate(words[0] + growth)._pointer)
        self._publish()
        return answer

    def _pin(self, pointer: int) -> bytes:
        """Give up a block to the collector in `backends/cpu/heap.ll`: its size and its owner."""
        if pointer not in self._blocks:
            return bytes(16)
        self._pinned = self._pinned or weakref.WeakValueDictionary()
        self._pinned[pointer] = owner = _Pinned(self._blocks.pop(pointer))
        self._seen.discard(pointer)
        return struct.pack("=2Q", owner.block.shape[0], id(pieces.immortal(owner)))

    def _allocate(self, size: int) -> Any:
        block = self._allocator(size)
        self._blocks[block._pointer] = block
        return block

    def _sweep(self, live: set[int]) -> None:
        count, room = _SPARE, _SPARE_BYTES
        for pointer in [pointer for pointer in reversed(self._blocks) if pointer not in live]:
            if (
                pointer in self._seen
                or not count
                or (size := self._blocks[pointer].shape[0]) > room
            ):
                del self._blocks[pointer]
                self._seen.discard(pointer)
            else:
                count, room = count - 1, room - size

    def _publish(self) -> None:
        """Tell the native code which blocks it may use again, once they are dead."""
        free = self._blocks.keys() - self._seen
        words = [word for pointer in free for word in (pointer, self._blocks[pointer].shape[0])]
        self._table = PackedNumbers("Q", words)
        self.native.count, self.native.blocks = len(free), self._table.buffer_info()[0]

    def array(self, dtype: np.dtype[Any], pointer: int, offset: int, *layout: int) -> Any:
        """The array for a leaf. An argument that is handed back whole is that very object."""
        shape, strides = layout[: len(layout) // 2], layout[len(layout) // 2 :]
        if pointer in self._blocks:
            self._seen.add(pointer)
            self.native.count = 0  # The next allocation comes here, and publishes the rest.
            bases = [self._blocks[pointer]]
        elif self._pinned and pointer in self._pinned:
            bases = [self._pinned[pointer].block]
        else:
            bases = [array for array in self._given if array._pointer == pointer]
            for base in bases:
                if (offset, dtype, shape, strides) == (0, base.dtype, base.shape, base.strides):
                    return base
        base = max(bases, key=lambda array: array.size) if len(bases) > 1 else bases[0]
        place = base._memory, self._device, pointer + offset
        return make(*place, dtype, shape, strides, base._writable)

    def read_only_array(self, *leaf: Any) -> Any:
        view = self.array(*leaf)
        place = view._memory, self._device, view._pointer
        return make(*place, view.dtype, view.shape, view.strides, False)

    def call(self, function: Any, arguments: Sequence[Any], keywords: Mapping[str, Any]) -> Any:
        """A request's call. NumPy's and SciPy's routines give way to the device's own."""
        package = str(getattr(function, "__module__", "numpy")).partition(".")[0]
        if package not in ("numpy", "scipy") or not (
            any(isinstance(argument, DeviceArray) for argument in arguments)
            or any(arrays_in((arguments, keywords)))
        ):
            return function(*arguments, **keywords)
        return ARRAY_LIBRARIES.load().call(self._device, function, arguments, keywords)

    def adopt(self, array: Any, name: str) -> int:
        """The address of a block that holds a call's result in C order, in this type."""
        dtype, shape = np.dtype(name), tuple(array.shape)
        block = self._allocate(math.prod(shape) * dtype.itemsize)
        place = block._memory, self._device, block._pointer
        make(*place, dtype, shape, packed_strides(dtype, shape))[...] = array
        self._publish()
        return int(block._pointer)
