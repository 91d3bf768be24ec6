"""Orders work on different streams that touches the same memory."""

import collections
import contextlib
import ctypes
import os
import threading
from collections.abc import Iterable, Iterator
from typing import Any

from treadle.backends.cuda import driver
from treadle.backends.cuda.streams import Stream
from treadle.capture.arrays import DeviceArray
from treadle.runtime.tensors import note_store

BLOCKING = os.environ.get("TREADLE_BLOCKING") == "1"

# How many launches may be holding other libraries' arrays before the next one waits.
_HELD_LIMIT = 32

# Rises whenever memory passes to other streams. If it has risen between a launch's claims and
# its queueing, the new streams may not have waited for it, and so the launch claims again.
HANDOVERS = ctypes.c_uint64()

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
        """Make `stream` wait for the work that it must follow."""
        with _claiming:
            earlier = now = self.streams
            if earlier is stream._alone or (stream in earlier and not writing):
                return
            self.streams = ()  # Meanwhile no stub's guard holds.
            HANDOVERS.value += 1
            try:
                for other in earlier if writing else earlier[:1]:
                    stream._follow_earlier(other)
                stream._note_work()
                now = stream._alone if writing else (*earlier, stream)
            finally:
                self._hand_to(now)

    def _hand_to(self, streams: tuple[Stream, ...]) -> None:
        self.streams = streams

    def claim_to_read(self, stream: Stream) -> None:
        self.claim(stream, False)

    def claim_to_write(self, stream: Stream) -> None:
        self.claim(stream, True)


class Borrowed(Memory):
    """Another library's memory, which that library reads, writes and frees in `home`'s order.

    With no `streams`, it frees in an order of its own, and `owner` is held until work is done.
    """

    __slots__ = ("home", "owner")

    def __init__(self, owner: object, home: Stream, ordered: bool) -> None:
        self.owner, self.home = owner, home
        self.streams = home._alone if ordered else ()

    def claim(self, stream: Stream, writing: bool) -> None:
        stream._follow(self.home)


@contextlib.contextmanager
def using(
    stream: Stream, read: Iterable[DeviceArray], written: Iterable[DeviceArray], code: object = None
) -> Iterator[None]:
    """Surrounds the queueing of work on a stream. The GPU's context is current inside."""
    device, read, written = stream._gpu, list(read), list(written)
    for array in written:
        note_store(array)
    handovers, alone, arrays = HANDOVERS.value, stream._alone, read + written
    if not (
        stream._handle or BLOCKING or _held or [a for a in arrays if a._memory.streams is not alone]
    ):
        device.tidy()  # The usual case: all is on the default stream, which no graph captures.
        with device.current():
            yield
            for array in arrays if HANDOVERS.value != handovers else ():
                array._memory.claim(stream, any(array is each for each in written))
        return
    claims = {array._memory: False for array in read} | {array._memory: True for array in written}
    borrowed = [memory for memory in claims if isinstance(memory, Borrowed)]
    for home in {memory.home for memory in borrowed}:
        if home is not stream and home._is_capturing():  # The work belongs in its graph.
            stream.wait(home)
    capturing = stream._is_capturing()
    if capturing:
        _captured.add(code)
        for memory in claims:
            memory.shared = True
    else:
        device.tidy()
        release_finished(_HELD_LIMIT)
    with device.current():
        for memory, writing in claims.items():
            memory.claim(stream, writing)
        yield
        if len(borrowed) < len(claims):
            stream._note_work()
        # Memory that nothing can write needs no more ordering, unless its library frees in order.
        fixed = {a._memory for a in read if not (a._writable or a._memory.streams)}
        for memory, writing in claims.items():
            if not isinstance(memory, Borrowed):
                memory.claim(stream, writing)  # Another thread may have taken it since.
        for home in {memory.home for memory in borrowed if memory not in fixed}:
            home._follow(stream)
        if not capturing and not all(memory.streams for memory in borrowed):
            event = driver.call("cuEventCreate", driver.api().CUevent_flags.CU_EVENT_DISABLE_TIMING)
            driver.call("cuEventRecord", event, stream._handle)
            _held.append((stream, event, [*borrowed]))
    if BLOCKING and not capturing:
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
