"""A GPU as a device: its context, its memory, and the driver's compiler."""

import atexit
import collections
import contextlib
import ctypes
import sys
import threading
import traceback
from collections.abc import Iterator
from typing import Any

from treadle.compiler.job import Interface, Job
from treadle.errors import DeviceError
from treadle.runtime.cuda import driver
from treadle.runtime.cuda.faults import Faults
from treadle.runtime.program import Program
from treadle.targets import toolchain
from treadle.targets.names import cuda_target

_LOG_BYTES = 4096

_opened: dict[int, "Gpu"] = {}
_opening = threading.Lock()


def gpu_count() -> int:
    return int(driver.call("cuDeviceGetCount"))


def gpu(ordinal: int) -> "Gpu":
    """The GPU with this number, opened on first use."""
    if ordinal not in _opened:
        if not 0 <= ordinal < gpu_count():
            raise DeviceError(f'there is no "cuda:{ordinal}": the driver sees {gpu_count()} GPU(s)')
        with _opening:
            if ordinal not in _opened:
                _opened[ordinal] = Gpu(ordinal)
    return _opened[ordinal]


def opened_gpus() -> list["Gpu"]:
    return list(_opened.values()) if driver.is_usable() else []


class Gpu:
    """Work goes to the primary context's legacy default stream, which other libraries share."""

    def __init__(self, ordinal: int) -> None:
        self.ordinal, self.name = ordinal, f"cuda:{ordinal}"
        handle, attributes = driver.call("cuDeviceGet", ordinal), driver.api().CUdevice_attribute
        major, minor = (
            driver.call(
                "cuDeviceGetAttribute",
                getattr(attributes, f"CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_{part}"),
                handle,
            )
            for part in ("MAJOR", "MINOR")
        )
        self.target = cuda_target(10 * major + minor)
        self.tools = (toolchain.llvmlite_version(), driver.version(), major, minor)
        self._context = driver.call("cuDevicePrimaryCtxRetain", handle)
        # Finalizers may run on any thread and inside any call, so they only leave a note here.
        self.garbage: collections.deque[tuple[str, Any]] = collections.deque()
        self._settling = threading.Lock()
        with self.current():
            self.faults = Faults()

    @contextlib.contextmanager
    def current(self) -> Iterator[None]:
        """Make this GPU's context current, and put the thread's own back afterwards."""
        driver.call("cuCtxPushCurrent", self._context)
        try:
            yield
        finally:
            driver.api().cuCtxPopCurrent()

    def synchronize(self) -> None:
        """Wait for all work, and raise the exception of a kernel that has failed."""
        with self._settling, self.current():
            dropped = len(self.garbage)
            error = self.faults.settle()
            for _ in range(dropped):  # No kernel can be using these now.
                driver.call(*self.garbage.popleft())
        if error is not None:
            error.add_note(f"  It was raised by an earlier launch on {self.name}.")
            raise error

    def poll(self) -> None:
        """Raise the exception of a kernel that has failed by now, without waiting for others."""
        if (driver.is_usable() and self.faults.words[0]) or len(
            self.garbage
        ) + self.faults.retired() > 256:
            self.synchronize()

    def allocate(self, size: int) -> int:
        """The address of `size` new bytes."""
        if self.garbage:
            self.synchronize()
        self.poll()
        with self.current():
            try:
                return int(driver.call("cuMemAlloc", max(size, 1)))
            except MemoryError:
                free, total = driver.call("cuMemGetInfo")
        raise MemoryError(
            f"cannot allocate {size:,} bytes on {self.name}: {free:,} of {total:,} are free"
        )

    def assemble(self, generated: bytes) -> bytes:
        """A cubin from PTX, made by the driver's own compiler, behind the name of its entry."""
        api, log = driver.api(), bytearray(_LOG_BYTES)
        options = [
            api.CUjit_option.CU_JIT_ERROR_LOG_BUFFER,
            api.CUjit_option.CU_JIT_ERROR_LOG_BUFFER_SIZE_BYTES,
        ]
        entry = generated.partition(b".entry ")[2].partition(b"(")[0]
        with self.current():
            link = driver.call("cuLinkCreate", len(options), options, [log, _LOG_BYTES])
            try:
                ptx, kind = generated + b"\0", api.CUjitInputType.CU_JIT_INPUT_PTX
                (status,) = api.cuLinkAddData(link, kind, ptx, len(ptx), entry, 0, [], [])
                if status:
                    raise driver.failure("cuLinkAddData", status, log.partition(b"\0")[0].decode())
                address, size = driver.call("cuLinkComplete", link)
                return entry + b"\n" + ctypes.string_at(int(address), size)
            finally:
                api.cuLinkDestroy(link)

    def load(self, job: Job, interface: Interface, code: bytes) -> Program:
        from treadle.runtime.cuda.launch import CudaProgram

        return CudaProgram(self, job.geometry.group, interface, code)


@atexit.register
def _report_unseen_failures() -> None:
    for device in opened_gpus():
        try:
            device.synchronize()
        except DeviceError:
            pass  # The context is gone, and whoever broke it has been told.
        except BaseException as error:
            print("".join(traceback.format_exception_only(error)), end="", file=sys.stderr)
