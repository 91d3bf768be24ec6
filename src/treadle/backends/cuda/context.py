"""A GPU's primary context, and what waits to be freed there."""

import atexit
import collections
import functools
import sys
import threading
import weakref
from collections.abc import Callable
from typing import Any

from treadle.backends.cuda import driver
from treadle.backends.cuda.description import cuda_target
from treadle.backends.cuda.faults import FailureRecord
from treadle.registry import backend

_GARBAGE_LIMIT = 256

CONTEXTS: dict[int, "Context"] = {}


@functools.cache
def gpu_count() -> int:
    return int(driver.call("cuDeviceGetCount"))


def gpu(ordinal: int) -> "Context":
    """The GPU with this number. It is opened through the registry, as any device is."""
    return CONTEXTS.get(ordinal) or backend("cuda", "device").open_device(ordinal)


def when_dropped(owner: object, note: Callable[[Any], None], what: object) -> None:
    """Call `note(what)` once `owner` has gone. What is alive at exit may still be used."""
    weakref.finalize(owner, note, what).atexit = False


class _Current:
    def __init__(self, context: Any) -> None:
        self._context, self._pop = context, driver.api().cuCtxPopCurrent

    def __enter__(self) -> None:
        driver.call("cuCtxPushCurrent", self._context)

    def __exit__(self, *exception: object) -> None:
        self._pop()


class Context:
    """All work is done in the primary context, which other libraries share."""

    def __init__(self, ordinal: int) -> None:
        self.ordinal, self.name = ordinal, f"cuda:{ordinal}"
        self._handle = driver.call("cuDeviceGet", ordinal)
        major, minor = (self.attribute(f"COMPUTE_CAPABILITY_{p}") for p in ("MAJOR", "MINOR"))
        self.capability = 10 * major + minor
        self.multiprocessors = self.attribute("MULTIPROCESSOR_COUNT")
        self._target = cuda_target(self.capability)
        context = driver.call("cuDevicePrimaryCtxRetain", self._handle)
        self.context, self._current = int(context), _Current(context)
        # Driver calls to make once the GPU is idle. Finalizers may run on any thread, inside
        # any call and at exit, so all that they do is leave a note.
        self.garbage: collections.deque[tuple[Any, ...]] = collections.deque()
        self.dropped_events: collections.deque[Any] = collections.deque()
        self.dropped_marks: collections.deque[int] = collections.deque()
        self._settling = threading.RLock()
        if not ordinal and not int(driver.call("cuCtxGetCurrent")):
            driver.call("cuCtxSetCurrent", self.context)  # As any other library's first call does.
        with self.current(), driver.beside_any_capture():
            self.faults = FailureRecord()

    @property
    def is_usable(self) -> bool:
        """False in a forked child, and after a fault."""
        return driver.is_usable() and not driver.is_lost()

    def attribute(self, name: str) -> int:
        key = getattr(driver.api().CUdevice_attribute, f"CU_DEVICE_ATTRIBUTE_{name}")
        return int(driver.call("cuDeviceGetAttribute", key, self._handle))

    def current(self) -> "_Current":
        """Makes this GPU's context current, and puts the thread's own back afterwards."""
        return self._current

    def call(self, function: str, *arguments: Any) -> Any:
        """`driver.call` in this GPU's context."""
        with self._current:
            return driver.call(function, *arguments)

    def free_bytes(self) -> int:
        return int(self.call("cuMemGetInfo")[0])

    def synchronize(self) -> None:
        """Wait for all work, and raise the exception of a kernel that has failed."""
        with self._settling, self.current():
            dropped = [self.garbage.popleft() for _ in range(len(self.garbage))]
            error = self.faults.settle()
            for note in dropped:
                driver.call(*note)
        if error is not None:
            error.add_note(f"  It was raised by an earlier launch on {self.name}.")
            raise error

    def poll(self) -> None:
        """Raise the exception of a kernel that has failed by now, without waiting for others."""
        if driver.is_usable() and self.faults.words[0]:
            self.synchronize()

    def tidy(self) -> None:
        """As `poll`, but also wait if much is to be freed. Not for a graph capture."""
        if len(self.garbage) + self.faults.retired() > _GARBAGE_LIMIT:
            self.synchronize()
        self.poll()


@atexit.register
def _report_unseen_failures() -> None:
    for device in CONTEXTS.values():
        try:
            if device.is_usable and driver.RECENT:
                device.synchronize()
        except BaseException as error:
            import traceback

            print("".join(traceback.format_exception_only(error)), end="", file=sys.stderr)
