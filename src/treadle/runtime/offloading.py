"""Runs a `tr.jit` function whose arrays are on an accelerator. Its host code is the CPU's.

That code hands each allocation, launch and fetch to `backends/cpu/offload.ll`, which does the
usual ones natively, and the rest by way of a `Session`.
"""

import ctypes
import math
import struct
import weakref
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from treadle.capture.arrays import DeviceArray
from treadle.compiler.job import Geometry, Interface
from treadle.compiler.requests import Offload
from treadle.hooks import ARRAY_LIBRARIES
from treadle.runtime.array import make
from treadle.runtime.devices import Accelerator, Queue, host
from treadle.runtime.layouts import packed_strides
from treadle.runtime.native import pieces
from treadle.runtime.program import Program
from treadle.runtime.targets import unpacked
from treadle.runtime.transfer import arrays_in

_BYTE = np.dtype(np.uint8)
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
    def __init__(
        self, device: Accelerator, name: str, geometry: Geometry, interface: Interface, code: bytes
    ) -> None:
        super().__init__(device, name, geometry, interface)
        self._accelerator, (host_code, *codes) = device, unpacked(code)
        self._host = host().load(name, geometry, interface, host_code)
        pairs = zip(interface.launched, codes, strict=True)
        self._kernels = [device.load(name, *described, own) for described, own in pairs]

    def suits_a_stub(self, values: list[Any]) -> bool:
        return False

    def launch(
        self, values: list[Any], extents: tuple[int, ...], stream: object, names: Sequence[str]
    ) -> None:
        device, reads, values = self._accelerator, self.interface.arrays, list(values)
        for read in reads:  # A small table that it has captured travels with the call.
            if not isinstance(values[read], DeviceArray):
                values[read] = device.upload(values[read])
        arrays = [values[read] for read in reads]
        written = [values[read] for read in self.interface.written if read in reads]
        for owner in (each.parent for each in self.interface.reads if each.step == "array within"):
            within = [array for _, array in arrays_in(values[owner])]
            arrays, written = arrays + within, written + within
        with device.queue_for(self, arrays, written, values) as queue:
            session = Session(device, queue, self._kernels, arrays)
            words = ctypes.addressof(session.native), id(session)
            self._host.launch([*values, *words], extents, stream, names)


class Session:
    """One call. It owns the call's blocks of memory, which it knows by their addresses."""

    def __init__(
        self, device: Accelerator, queue: Queue, kernels: Sequence[Program], given: Sequence[Any]
    ) -> None:
        self._device, self._queue, self._kernels, self._given = device, queue, kernels, given
        self._blocks: dict[int, Any] = {}
        self._seen: set[int] = set()  # Python may hold these, so they are never used again.
        self._pinned = weakref.WeakValueDictionary[int, _Pinned]()
        self._table: Any = None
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
        answer = b""
        if action == Offload.PIN:
            answer = self._pin(words[0])
        else:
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
        self._pinned[pointer] = owner = _Pinned(self._blocks.pop(pointer))
        self._seen.discard(pointer)
        return struct.pack("=2Q", owner.block.size, id(pieces.immortal(owner)))

    def _allocate(self, size: int) -> Any:
        block = self._device.allocate((size,), _BYTE)
        self._blocks[block._pointer] = block
        return block

    def _sweep(self, live: set[int]) -> None:
        count, room = _SPARE, _SPARE_BYTES
        for pointer in [pointer for pointer in reversed(self._blocks) if pointer not in live]:
            if pointer in self._seen or not count or (size := self._blocks[pointer].size) > room:
                del self._blocks[pointer]
                self._seen.discard(pointer)
            else:
                count, room = count - 1, room - size

    def _publish(self) -> None:
        """Tell the native code which blocks it may use again, once they are dead."""
        free = self._blocks.keys() - self._seen
        words = [word for pointer in free for word in (pointer, self._blocks[pointer].size)]
        self._table = (ctypes.c_uint64 * len(words))(*words)
        self.native.count, self.native.blocks = len(free), ctypes.addressof(self._table)

    def array(self, dtype: np.dtype[Any], pointer: int, offset: int, *layout: int) -> Any:
        """The array for a leaf. An argument that is handed back whole is that very object."""
        shape, strides = layout[: len(layout) // 2], layout[len(layout) // 2 :]
        if pointer in self._blocks:
            self._seen.add(pointer)
            self._publish()
            bases = [self._blocks[pointer]]
        elif pointer in self._pinned:
            bases = [self._pinned[pointer].block]
        else:
            bases = [array for array in self._given if array._pointer == pointer]
            for base in bases:
                if (offset, dtype, shape, strides) == (0, base.dtype, base.shape, base.strides):
                    return base
        base = max(bases, key=lambda array: array.size)
        place = base._memory, self._device, pointer + offset
        return make(*place, dtype, shape, strides, base._writable)

    def call(self, function: Any, arguments: Sequence[Any], keywords: Mapping[str, Any]) -> Any:
        """A request's call. NumPy's and SciPy's routines give way to the device's own."""
        package = str(getattr(function, "__module__", "numpy")).partition(".")[0]
        if package not in ("numpy", "scipy") or not any(arrays_in((arguments, keywords))):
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
