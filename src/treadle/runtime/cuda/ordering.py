"""Orders work on different streams that touches the same memory."""

import collections
import contextlib
import os
import threading
from collections.abc import Iterable, Iterator
from typing import Any

from treadle.capture.arrays import DeviceArray
from treadle.runtime.cuda import driver
from treadle.runtime.cuda.streams import Stream

BLOCKING = os.environ.get("TREADLE_BLOCKING") == "1"

# How many launches may be holding other libraries' arrays before the next one waits.
_HELD_LIMIT = 32

_claiming = threading.RLock()
_held: collections.deque[tuple[Stream, Any, list["Memory"]]] = collections.deque()
# A graph can be replayed at any time, so the code that it launches is never unloaded.
_captured: set[object] = set()


class Memory:
    """`streams` may use this memory without waiting. The first of them wrote it last."""

    __slots__ = ("shared", "streams")

    def __init__(self, stream: Stream) -> None:
        self.streams: tuple[Stream, ...] = stream._alone
        self.shared = False  # whether streams that Treadle does not know of may use it

    def claim(self, stream: Stream, writing: bool) -> None:
        if writing:
            for other in self.streams:
                stream.wait(other)
            self.streams = stream._alone
        elif stream not in self.streams:
            stream.wait(self.streams[0])
            self.streams = (*self.streams, stream)


class Borrowed(Memory):
    """Another library's memory, which that library reads, writes and frees in `home`'s order.

    With no `streams`, it frees in an order of its own, and `owner` is held until work is done.
    """

    __slots__ = ("home", "owner")

    def __init__(self, owner: object, home: Stream, ordered: bool) -> None:
        self.owner, self.home = owner, home
        self.streams = home._alone if ordered else ()

    def claim(self, stream: Stream, writing: bool) -> None:
        stream.wait(self.home)


@contextlib.contextmanager
def using(
    stream: Stream, read: Iterable[DeviceArray], written: Iterable[DeviceArray], code: object = None
) -> Iterator[None]:
    """Surrounds the queueing of work on a stream. The GPU's context is current inside."""
    device = stream._gpu
    claims = {array._memory: False for array in read} | {array._memory: True for array in written}
    if stream._is_capturing():  # Nothing runs now, and a graph cannot wait for work outside it.
        _captured.add(code)
        for memory in claims:
            memory.shared = True
        with device.current():
            yield
        return
    device.tidy()
    release_finished(_HELD_LIMIT)
    with device.current():
        with _claiming:
            for memory, writing in claims.items():
                memory.claim(stream, writing)
        yield
        borrowed = [memory for memory in claims if isinstance(memory, Borrowed)]
        for home in {memory.home for memory in borrowed if memory.streams or claims[memory]}:
            home.wait(stream)
        if not all(memory.streams for memory in borrowed):
            event = driver.call("cuEventCreate", driver.api().CUevent_flags.CU_EVENT_DISABLE_TIMING)
            driver.call("cuEventRecord", event, stream._handle)
            _held.append((stream, event, [*borrowed]))
    if BLOCKING:
        stream.synchronize()


def release_finished(limit: int) -> None:
    """Let go of borrowed arrays whose work is done, waiting until at most `limit` sets remain."""
    while _held:
        with _claiming:
            if not _held:
                return
            stream, event, _ = oldest = _held.popleft()
            if len(_held) < limit and driver.api().cuEventQuery(event)[0]:
                return _held.appendleft(oldest)
        stream._gpu.call("cuEventSynchronize", event)
        stream._gpu.call("cuEventDestroy", event)
