"""Gives buffers the numbers that their addresses start with, and keeps dropped ones for reuse."""

import collections
import gc
import threading
from typing import Any

import numpy as np

from treadle.backends.opencl import driver
from treadle.backends.opencl.manifest import MOST_BUFFERS, OFFSET_BITS, OFFSET_MASK

# The share of a device's memory, and the number of buffers, that its pool keeps.
_KEPT_SHARE, _KEPT_BUFFERS = 8, 1024
_LEAST_BYTES = 256

# By number, as objects and for native code. Numbers are unique across devices, and 0 has none.
_BUFFERS: dict[int, Any] = {}
HANDLES = np.zeros(MOST_BUFFERS, np.uint64)
_free: list[int] = []
_lock = threading.RLock()


def enrol(buffer: Any) -> int:
    """The address of a buffer's start."""
    with _lock:
        number = _free.pop() if _free else len(_BUFFERS) + 1
        if number >= MOST_BUFFERS:
            raise MemoryError(f"OpenCL devices can hold {MOST_BUFFERS - 1:,} arrays at once")
        _BUFFERS[number], HANDLES[number] = buffer, buffer.int_ptr
    return number << OFFSET_BITS


def release(address: int) -> None:
    """The driver keeps the buffer until the work that has been queued on it is done."""
    with _lock:
        number = address >> OFFSET_BITS
        _BUFFERS[number], HANDLES[number] = None, 0
        _free.append(number)


def locate(address: int) -> tuple[Any, int]:
    """The buffer, or None for a null pointer, and the offset."""
    return _BUFFERS.get(address >> OFFSET_BITS), address & OFFSET_MASK


class Memory:
    """What an array holds on to. `lender` is a PyOpenCL array whose queue is not the device's."""

    __slots__ = ("lender", "owner")

    def __init__(self, owner: object, lender: Any = None) -> None:
        self.owner, self.lender = owner, lender


class Block:
    """A buffer in use. Its finaliser may run at any point of any thread, so it takes no lock."""

    __slots__ = ("__weakref__", "_dropped", "address", "size")

    def __init__(self, address: int, size: int, dropped: collections.deque[Any]) -> None:
        self.address, self.size, self._dropped = address, size, dropped

    def __del__(self) -> None:
        self._dropped.append((self.address, self.size))


class Pool:
    """A device has one queue, in order, so a buffer can be used again as soon as it is dropped."""

    def __init__(self, name: str, queue: Any) -> None:
        self._name, self._queue = name, queue
        self.total: int = queue.device.global_mem_size
        self.largest = min(driver.largest_buffer(queue.device), OFFSET_MASK)
        self.used = 0  # with the spare ones
        self._dropped: collections.deque[tuple[int, int]] = collections.deque()
        self._spare: dict[int, list[int]] = {}
        self._spare_bytes = self._spare_count = 0

    def allocate(self, wanted: int) -> Block:
        driver.refuse_a_fork()
        if wanted > self.largest:
            raise MemoryError(
                f"cannot allocate {wanted:,} bytes on {self._name}: its limit for one array is "
                f"{self.largest:,}"
            )
        unit = max(1 << max(wanted.bit_length() - 6, 0), _LEAST_BYTES)
        size = min(-(-max(wanted, 1) // unit) * unit, self.largest)
        with _lock:
            self._collect()
            if self._spare.get(size):
                self._spare_bytes, self._spare_count = (
                    self._spare_bytes - size,
                    self._spare_count - 1,
                )
                return Block(self._spare[size].pop(), size, self._dropped)
            # Drivers put an allocation off until its first use, where a failure is hard to mend.
            if self.used + size > self.total - self.total // _KEPT_SHARE:
                gc.collect()
                self.empty()
            if self.used + size > self.total:
                raise MemoryError(
                    f"cannot allocate {wanted:,} bytes on {self._name}: {self.total - self.used:,} "
                    f"of {self.total:,} are free"
                )
            with driver.errors(f"an allocation of {wanted:,} bytes"):
                cl = driver.api()
                address = enrol(cl.Buffer(self._queue.context, cl.mem_flags.READ_WRITE, size))
            self.used += size
            return Block(address, size, self._dropped)

    def borrow(self, buffer: Any) -> Block:
        with _lock:
            self._collect()
            return Block(enrol(buffer), 0, self._dropped)

    def _collect(self) -> None:
        room = self.total // _KEPT_SHARE
        while self._dropped:
            address, size = self._dropped.popleft()
            if not 0 < size <= room:
                release(address)
                self.used -= size
                continue
            if self._spare_bytes + size > room or self._spare_count >= _KEPT_BUFFERS:
                self._release_spare()
            self._spare.setdefault(size, []).append(address)
            self._spare_bytes, self._spare_count = self._spare_bytes + size, self._spare_count + 1

    def _release_spare(self) -> None:
        spare, self._spare = self._spare, {}
        self.used, self._spare_bytes, self._spare_count = self.used - self._spare_bytes, 0, 0
        for addresses in spare.values():
            for address in addresses:
                release(address)

    def collect(self) -> None:
        with _lock:
            self._collect()

    def empty(self) -> None:
        """Give all unused memory back to the driver."""
        with _lock:
            self._collect()
            self._release_spare()
