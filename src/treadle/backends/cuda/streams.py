"""Streams and events, and the choice of the stream that a call uses."""

import collections
import contextvars
import functools
import sys
import threading
import weakref
from typing import Any, Self

from treadle.backends.cuda import driver
from treadle.backends.cuda.context import Context, gpu, gpu_count, when_dropped
from treadle.runtime.devices import find_device

_BLOCKING_SYNC, _WITHOUT_TIMING = 1, 2
_NOT_READY = 600
# The handles up to this one name default streams. The per-thread one keeps in step with the
# legacy one by itself, so that serves for all.
_LAST_DEFAULT = 2
# How DLPack and the CUDA Array Interface name the default stream.
LEGACY_HANDLE = 1

ENTERED: contextvars.ContextVar[tuple["Stream", ...]] = contextvars.ContextVar("in", default=())
_known: weakref.WeakValueDictionary[tuple[int, int], "Stream"] = weakref.WeakValueDictionary()
_defaults: dict[int, "Stream"] = {}
# PyTorch's objects for its streams are slow to make, so the latest are kept.
_with_pytorchs: collections.deque["Stream"] = collections.deque(maxlen=32)
_adopting = threading.Lock()


class Event:
    """A point in a stream's work. `Stream.record` makes one."""

    __module__ = "treadle"

    def __init__(self, stream: "Stream", /) -> None:
        self._gpu = stream._gpu
        try:
            self._handle = self._gpu.dropped_events.pop()  # Recording again replaces its past.
        except IndexError:
            self._handle = self._gpu.call("cuEventCreate", 0)
        self._gpu.call("cuEventRecord", self._handle, stream.handle)

    def __del__(self) -> None:
        if hasattr(self, "_handle"):
            self._gpu.dropped_events.append(self._handle)

    def done(self) -> bool:
        """Whether the work before the event has finished."""
        return _is_done(self._gpu, "cuEventQuery", self._handle)

    def synchronize(self) -> None:
        """Wait for the work before the event, and raise the exception of a failed kernel."""
        self._gpu.call("cuEventSynchronize", self._handle)
        self._gpu.poll()

    def seconds_since(self, earlier: "Event", /) -> float:
        """The GPU's time between two events. It waits for both."""
        earlier.synchronize()
        self.synchronize()
        return float(self._gpu.call("cuEventElapsedTime", earlier._handle, self._handle)) / 1000


class Stream:
    """A queue of GPU work. Launches and copies inside `with stream:` go to it."""

    __module__ = "treadle"

    def __init__(self, device: str = "cuda") -> None:
        place = find_device(device)
        if not isinstance(place, Context):
            raise ValueError(f"a stream belongs to a GPU, and {device!r} is the CPU")
        handle = int(place.call("cuStreamCreate", driver.NON_BLOCKING))
        when_dropped(self, place.garbage.append, ("cuStreamDestroy", handle))
        self._attach(place, handle, False)

    def _attach(self, place: Context, handle: int, is_lent: bool) -> None:
        self._gpu, self._handle = place, handle
        # Another library may destroy its stream at any time. So the handle is used only within a
        # call that was given it, and later work follows `_mark` in its place.
        self._is_lent, self._capture = is_lent, 0
        self._pytorch: object = None
        self._sleeps = False  # whether a download waits for its earlier work without spinning
        self._alone = (self,)
        _known[place.ordinal, handle] = self

    @property
    def handle(self) -> int:
        """The `CUstream`, as `torch.cuda.ExternalStream` takes it."""
        return self._handle

    @property
    def device(self) -> str:
        """Its GPU, such as "cuda:0"."""
        return self._gpu.name

    def __repr__(self) -> str:
        return f"<treadle.Stream {self._handle:#x} on {self.device}>"

    def __cuda_stream__(self) -> tuple[int, int]:
        return 0, self._handle

    def __enter__(self) -> Self:
        ENTERED.set((self, *ENTERED.get()))
        return self

    def __exit__(self, *exception: object) -> None:
        ENTERED.set(ENTERED.get()[1:])

    def record(self) -> Event:
        """An event that follows all the work queued so far."""
        return Event(self)

    def wait(self, other: "Event | Stream", /) -> None:
        """Make later work wait for an event, or for all that another stream has queued so far."""
        if isinstance(other, Event):
            self._gpu.call("cuStreamWaitEvent", self._handle, other._handle, 0)
        elif not isinstance(other, Stream):
            raise TypeError(f"a stream waits for a tr.Event or a tr.Stream, not {other!r:.80}")
        elif other is not self:
            event = other._gpu.call("cuEventCreate", _WITHOUT_TIMING)
            try:
                other._gpu.call("cuEventRecord", event, other._handle)
                self._gpu.call("cuStreamWaitEvent", self._handle, event, 0)
            finally:
                driver.api().cuEventDestroy(event)

    def done(self) -> bool:
        """Whether all the work queued so far has finished."""
        return _is_done(self._gpu, "cuStreamQuery", self._handle)

    def synchronize(self) -> None:
        """Wait for this stream's work, and raise the exception of any kernel that has failed."""
        if self._gpu.faults.printout is not None:
            return self._gpu.synchronize()
        self._gpu.call("cuStreamSynchronize", self._handle)
        return self._gpu.poll()

    def _sleep_until_done(self) -> None:
        if not self.done():
            event = self._gpu.call("cuEventCreate", _BLOCKING_SYNC | _WITHOUT_TIMING)
            try:
                self._gpu.call("cuEventRecord", event, self._handle)
                self._gpu.call("cuEventSynchronize", event)
            finally:
                driver.api().cuEventDestroy(event)

    def _is_capturing(self) -> bool:
        return bool(self._handle and self._gpu.call("cuStreamIsCapturing", self._handle))

    def _capture_now(self) -> int:
        """The number of the graph capture that it is in, or 0."""
        if not self._is_capturing():
            return 0
        return int(self._gpu.call("cuStreamGetCaptureInfo", self._handle)[1]) + 1

    @functools.cached_property
    def _mark(self) -> int:
        """An event that follows all of a lent stream's work on Treadle's own memory."""
        try:
            event = self._gpu.dropped_marks.pop()
        except IndexError:
            event = int(self._gpu.call("cuEventCreate", _WITHOUT_TIMING))
        when_dropped(self, self._gpu.dropped_marks.append, event)
        return event

    def _note_work(self) -> None:
        """Call it after queueing work on memory that will remember this stream."""
        if self._is_lent:
            self._capture = self._capture_now()
            if not self._capture:
                self._gpu.call("cuEventRecord", self._mark, self._handle)

    def _follow(self, other: "Stream") -> None:
        """A graph cannot wait for work outside it, and would draw in work that waited for it."""
        if other is not self and other._is_capturing() == self._is_capturing():
            self.wait(other)

    def _follow_earlier(self, other: "Stream") -> None:
        """As `_follow`, for a stream that some memory remembers, and that may be gone."""
        if other is self or not other._is_lent:
            self._follow(other)
        elif not (capture := self._capture_now()):
            self._gpu.call("cuStreamWaitEvent", self._handle, other._mark, 0)
        elif capture == other._capture:
            self.wait(other)


def _is_done(place: Context, query: str, handle: Any) -> bool:
    with place.current():
        (status,) = getattr(driver.api(), query)(handle)
    if status not in (0, _NOT_READY):
        raise driver.failure(query, status)
    return not status


def adopt(ordinal: int, handle: int) -> Stream:
    """The one `Stream` for a handle."""
    handle = handle if handle > _LAST_DEFAULT else 0
    stream = _known.get((ordinal, handle)) if handle else _defaults.get(ordinal)
    if stream is None:
        place = gpu(ordinal)
        with _adopting:
            stream = _known.get((ordinal, handle))
            if stream is None:
                stream = object.__new__(Stream)
                stream._attach(place, handle, bool(handle))
            if not handle:
                _defaults[ordinal] = stream
    return stream


def of_pytorch(ordinal: int) -> Stream:
    """PyTorch's current stream. Its public way to ask takes as long as a launch."""
    return adopt(ordinal, sys.modules["torch"]._C._cuda_getCurrentRawStream(ordinal))


def as_pytorchs(current: Stream) -> object:
    """PyTorch's own object for the stream that `of_pytorch` has just given.

    It is False for an external stream, which may be gone when PyTorch comes to use the object.
    """
    if current._pytorch is None:
        stream = sys.modules["torch"].cuda.current_stream(current._gpu.ordinal)
        current._pytorch = stream.stream_id != current._handle and stream
        _with_pytorchs.append(current)
    return current._pytorch


def of_cupy(ordinal: int) -> Stream:
    return adopt(ordinal, sys.modules["cupy"].cuda.get_current_stream(ordinal).ptr)


def current_ordinal() -> int:
    """The GPU that "cuda" means: that of a `with` block's stream, else the thread's current one."""
    if gpu_count() == 1:
        return 0
    for stream in ENTERED.get():
        return stream._gpu.ordinal
    pytorch: Any = getattr(sys.modules.get("torch"), "cuda", None)
    if hasattr(pytorch, "current_device") and pytorch.is_initialized():
        return int(pytorch.current_device())  # It may have put off making that one's context.
    # CuPy, Numba and CUDA's runtime choose a GPU by making its context current.
    return int(driver.call("cuCtxGetDevice")) if int(driver.call("cuCtxGetCurrent")) else 0


def choose(ordinal: int, chosen: object = None) -> Stream:
    """`chosen`, else the stream of a `with` block of Treadle, PyTorch or CuPy, else the default."""
    if chosen is not None:
        return _given(ordinal, chosen)
    for stream in ENTERED.get():
        if stream._gpu.ordinal == ordinal:
            return stream
    modules = sys.modules
    try:
        if "torch" in modules and modules["torch"].cuda.is_initialized():
            stream = of_pytorch(ordinal)
            if stream._handle:
                return stream
        if "cupy" in modules:
            return of_cupy(ordinal)
    except AttributeError:
        pass  # Another thread is still importing the library, so this one has not used it.
    return _defaults.get(ordinal) or adopt(ordinal, 0)


def _given(ordinal: int, chosen: Any) -> Stream:
    if not isinstance(chosen, Stream):
        if hasattr(chosen, "__cuda_stream__"):
            handle = chosen.__cuda_stream__()[1]
        else:
            handle = getattr(chosen, "cuda_stream", getattr(chosen, "ptr", None))
        if not isinstance(handle, int):
            raise TypeError(f"stream must be a Treadle, PyTorch or CuPy stream, not {chosen!r:.80}")
        known = handle <= _LAST_DEFAULT or (ordinal, handle) in _known
        if known or int(gpu(ordinal).call("cuStreamGetCtx", handle)) == gpu(ordinal).context:
            return adopt(ordinal, handle)
    elif chosen._gpu.ordinal == ordinal:
        return chosen
    raise ValueError(f"the arrays are on cuda:{ordinal}, but {chosen!r} belongs to another GPU")
