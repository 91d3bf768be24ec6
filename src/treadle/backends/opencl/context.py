"""A device's queue: its copies and fills, and the waits at which its kernels' failures surface."""

import contextlib
import functools
import math
import threading
from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np

from treadle.backends.gpu.faults import Reporters
from treadle.backends.opencl import driver
from treadle.backends.opencl.manifest import STATUS_BYTES
from treadle.backends.opencl.memory import Block, Pool, locate
from treadle.capture.arrays import DeviceArray, bounds_of
from treadle.compiler.job import PRINTED_LINES, RECORD_WORDS
from treadle.runtime.memory import HostArray
from treadle.runtime.staging import span_of

_RECORD_BYTES = 8 * RECORD_WORDS
# NVIDIA's driver writes out of bounds if a fill reaches past 2 GB. Copies of a block go there.
_FILL_REACH, _BLOCK_BYTES = (1 << 31) - 1, 1 << 26


class Context:
    def __init__(self, name: str, queue: Any) -> None:
        # With some drivers, a queue does not keep its context alive.
        self.name, self.commands, self.context = name, queue, queue.context
        self.pool, self.reporters = Pool(name, queue), Reporters()
        self._settling = threading.RLock()
        self.status = self._zeroed(STATUS_BYTES)

    def _zeroed(self, size: int) -> Block:
        block = self.pool.allocate(size)
        self._repeat(b"\0" * 4, block.address, min(size, STATUS_BYTES))
        return block

    @functools.cached_property
    def printout(self) -> Block:
        """A count, padded to a record, and then a record for each line."""
        return self._zeroed(_RECORD_BYTES * (PRINTED_LINES + 1))

    @contextlib.contextmanager
    def using(self, arrays: Iterable[DeviceArray], what: str) -> Iterator[None]:
        """Order the block's work after, and before, that of the queues of PyOpenCL's arrays."""
        lenders = [lender for array in arrays if (lender := array._memory.lender) is not None]
        with driver.errors(what):
            cl = driver.api()
            queues = {lender.queue for lender in lenders if lender.queue is not None}
            for queue in queues:
                cl.enqueue_barrier(self.commands, wait_for=[cl.enqueue_marker(queue)])
                queue.flush()
            try:
                yield
            finally:
                if lenders:
                    done = cl.enqueue_marker(self.commands)
                    self.commands.flush()
                    for queue in queues:
                        cl.enqueue_barrier(queue, wait_for=[done])
                    for lender in lenders:
                        lender.add_event(done)

    def _repeat(self, pattern: bytes, address: int, size: int) -> None:
        (buffer, start), unit = locate(address), np.frombuffer(pattern, np.uint8)
        if size and start + size > _FILL_REACH:
            block = self.pool.allocate(length := min(size, _BLOCK_BYTES))
            self._repeat(pattern, block.address, length)
            for first in range(0, size, length):
                self._copy(address + first, block.address, min(size - first, length))
        elif size:
            driver.api().enqueue_fill_buffer(self.commands, buffer, unit, start, size)

    def _copy(self, destination: int, source: int, size: int) -> None:
        (into, at), (buffer, start) = locate(destination), locate(source)
        driver.api().enqueue_copy(
            self.commands, into, buffer, byte_count=size, src_offset=start, dst_offset=at
        )

    def _read(self, host: HostArray, address: int) -> None:
        """It blocks, since NVIDIA's driver leaves any other read to a thread that is slow to wake.

        Some drivers tell of a failure only to those who then wait for its event.
        """
        buffer, start = locate(address)
        driver.api().enqueue_copy(self.commands, _as_bytes(host), buffer, src_offset=start).wait()

    def fill(self, array: DeviceArray, element: HostArray) -> None:
        content, start = element.tobytes(), array._pointer
        total = len(content) * math.prod(array.shape)
        unit = math.gcd(len(content), start, 16)
        with self.using([array], "a fill"):
            if content == content[:unit] * (len(content) // unit) or not total:
                return self._repeat(content[:unit], start, total)
            for at in range(0, len(content), unit):  # Write one element, and keep doubling it.
                self._repeat(content[at : at + unit], start + at, unit)
            done = len(content)
            while done < total:
                self._copy(start + done, start, min(done, total - done))
                done *= 2
        return None

    def copy(self, destination: DeviceArray, source: DeviceArray) -> None:
        if size := span_of(source):
            with self.using([destination, source], "a copy"):
                self._copy(destination._pointer, source._pointer, size)

    def send(self, array: DeviceArray, host: HostArray, wait: bool) -> None:
        """It always waits, since no host memory is pinned."""
        if host.size:
            buffer, start = locate(bounds_of(array)[0])
            with self.using([array], f"a copy to {self.name}"):
                driver.api().enqueue_copy(self.commands, buffer, _as_bytes(host), dst_offset=start)

    def peek(self, host: HostArray, array: DeviceArray) -> None:
        if host.size:
            with self.using([array], f"a copy from {self.name}"):
                self._read(host, bounds_of(array)[0])

    def fetch(self, host: HostArray, array: DeviceArray, wait: bool) -> None:
        self.peek(host, array)
        self.settle()

    def settle(self) -> None:
        """Wait for the queue, show what has been printed, and raise a failed kernel's exception."""
        record, error = np.empty(RECORD_WORDS, np.uint64), None
        with self._settling, driver.errors(f"the work on {self.name}"):
            finished = self.reporters.retired()
            self._read(record, self.status.address)
            if "printout" in vars(self):
                self._print()
            if record[0]:
                self._repeat(b"\0" * 4, self.status.address, STATUS_BYTES)
                error = self.reporters.error(record.tolist())
            self.reporters.forget(finished)
        if error is not None:
            raise error

    def _print(self) -> None:
        count, address = np.empty(1, np.uint32), self.printout.address
        self._read(count, address)
        if lines := int(count[0]):
            records = np.empty((min(lines, PRINTED_LINES), RECORD_WORDS), np.uint64)
            self._read(records, address + _RECORD_BYTES)
            self._repeat(b"\0" * 4, address, 4)
            self.reporters.print(records.tolist(), lines)


def _as_bytes(host: HostArray) -> HostArray:
    return np.asarray(host).reshape(-1).view(np.uint8)
