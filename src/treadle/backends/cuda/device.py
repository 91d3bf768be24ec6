"""An NVIDIA GPU as a `Device`, and the `Platform` that finds and opens them."""

import ctypes
import functools
import math
import platform
import sys
import threading
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from typing import Any, cast

import numpy as np

from treadle.backends.cuda import borrowing, copies, driver, export, memory, nvml, streams
from treadle.backends.cuda.borrowing import borrow_by_interface as borrow_by_interface
from treadle.backends.cuda.borrowing import borrow_dlpack as borrow_dlpack
from treadle.backends.cuda.borrowing import borrow_tensor as borrow_tensor
from treadle.backends.cuda.borrowing import viewer as viewer
from treadle.backends.cuda.context import CONTEXTS, Context, gpu_count
from treadle.backends.cuda.description import DESCRIPTION
from treadle.capture.arrays import ELEMENT_TYPES, DeviceArray
from treadle.compiler.job import Geometry, Interface, Target
from treadle.errors import DeviceError
from treadle.runtime import dlpack, layouts
from treadle.runtime.array import Array, download, make, require_supported
from treadle.runtime.devices import OPENED, Accelerator, Queue
from treadle.runtime.memory import HostArray, Sizes
from treadle.runtime.native import llvm
from treadle.runtime.program import Program

_LOG_BYTES = 4096

_opening = threading.Lock()


class Gpu(Context, Accelerator):
    kind, description = "cuda", DESCRIPTION

    fill, copy = staticmethod(copies.fill), staticmethod(copies.copy)
    send, fetch = staticmethod(copies.send), staticmethod(copies.fetch)
    peek, download = staticmethod(copies.peek), staticmethod(download)
    lend, array_interface = staticmethod(export.lend), staticmethod(export.interface)

    @property
    def target(self) -> Target:
        return self._target

    @property
    def tools(self) -> object:
        return llvm.llvmlite_version(), driver.version(), self.capability, platform.machine()

    def runs(self, target: Target) -> bool:
        return target.device == "cuda" and target.capability <= self.capability

    def assemble(self, generated: bytes) -> bytes:
        """A cubin from PTX, made by the driver's own compiler."""
        from treadle.backends.cuda.ptx import assembled

        return assembled(generated, self._assemble)

    def _assemble(self, generated: bytes) -> bytes:
        api, log = driver.api(), bytearray(_LOG_BYTES)
        options = {
            api.CUjit_option.CU_JIT_ERROR_LOG_BUFFER: log,
            api.CUjit_option.CU_JIT_ERROR_LOG_BUFFER_SIZE_BYTES: _LOG_BYTES,
            api.CUjit_option.CU_JIT_GENERATE_LINE_INFO: int(b"\t.loc\t" in generated),
        }
        with self.current():
            link = driver.call("cuLinkCreate", len(options), [*options], [*options.values()])
            try:
                ptx, kind = generated + b"\0", api.CUjitInputType.CU_JIT_INPUT_PTX
                (status,) = api.cuLinkAddData(link, kind, ptx, len(ptx), b"kernel", 0, [], [])
                if status:
                    raise driver.failure("cuLinkAddData", status, log.partition(b"\0")[0].decode())
                address, size = driver.call("cuLinkComplete", link)
                return ctypes.string_at(int(address), size)
            finally:
                api.cuLinkDestroy(link)

    def load(self, name: str, geometry: Geometry, interface: Interface, code: bytes) -> Program:
        from treadle.backends.cuda.program import CudaProgram

        return CudaProgram(self, name, geometry, interface, code)

    def queue_for(
        self, function: Program, arrays: Sequence[Any], written: Sequence[Any], values: list[Any]
    ) -> AbstractContextManager[Queue]:
        from treadle.backends.cuda.queue import open_queue

        return open_queue(self, function, arrays, written, values)

    def allocate(self, shape: Sizes, dtype: np.dtype[Any]) -> Array:
        if dtype not in ELEMENT_TYPES:
            require_supported(np.empty(0, dtype))
        size = math.prod(shape) * dtype.itemsize
        if size >= 2**62:
            raise MemoryError(f"cannot allocate {size:,} bytes on {self.name}")
        block = memory.Allocation(size, streams.choose(self.ordinal))
        return make(block, self, block.address, dtype, shape, layouts.packed_strides(dtype, shape))

    def allocator_beside(self, arrays: Sequence[DeviceArray]) -> Callable[[int], DeviceArray]:
        return borrowing.allocator_beside(arrays, super().allocator_beside(arrays))

    def allocate_as(self, library: str, shape: Sizes, dtype: np.dtype[Any]) -> Any:
        if library != "cupy":
            return super().allocate_as(library, shape, dtype)
        cupy = sys.modules["cupy"]
        with cupy.cuda.Device(self.ordinal):
            return cupy.empty(shape, dtype)

    def pinned_like(self, host: HostArray) -> HostArray:
        return np.ndarray(host.shape, host.dtype, np.asarray(memory.Pinned(self, host.nbytes)))

    def is_pinned(self, host: HostArray) -> bool:
        return memory.is_pinned(host, self)

    def upload(self, host: HostArray) -> Array:
        require_supported(host)
        array = self.allocate(host.shape, host.dtype)
        copies.send(array, np.asarray(host, order="C"), wait=True)
        return array

    def queue(self, chosen: object = None) -> streams.Stream:
        return streams.choose(self.ordinal, chosen)

    def new_queue(self) -> streams.Stream:
        stream = streams.Stream(self.name)
        stream._sleeps = True
        return stream

    def is_capturing(self) -> bool:
        return streams.choose(self.ordinal)._is_capturing()

    def drain(self) -> None:
        memory.settle(self)

    def dlpack_device(self) -> tuple[int, int]:
        return dlpack.CUDA, self.ordinal

    def stub_reader(self, code: Any, register: int, given: Any, view: DeviceArray) -> Any:
        from treadle.backends.cuda.stub_arrays import reader_of

        return reader_of(code, register, given, view)

    def has_blas(self) -> bool:
        from treadle.backends.cuda import cublas

        return cublas.is_installed()

    def multiply(self, operands: Sequence[tuple[DeviceArray, Any]]) -> bool:
        from treadle.backends.cuda import cublas

        return cublas.multiply(operands)


def device_count() -> int:
    """Where it can, it leaves CUDA unstarted."""
    count = None if driver.is_usable() else nvml.visible_gpus()
    if count and driver.may_start():
        return count
    return gpu_count() if is_present() else 0


@functools.cache
def is_present() -> bool:
    """It starts CUDA. A forked child that may not use its parent's GPU gets an error."""
    try:
        return gpu_count() > 0
    except driver.ForkedError:
        raise
    except DeviceError:
        return False


def open_device(ordinal: int | None) -> Gpu:
    ordinal = streams.current_ordinal() if ordinal is None else ordinal
    if ordinal not in CONTEXTS:
        if not 0 <= ordinal < gpu_count():
            raise DeviceError(f'there is no "cuda:{ordinal}": the driver sees {gpu_count()} GPU(s)')
        with _opening:
            if ordinal not in CONTEXTS:
                opened = CONTEXTS[ordinal] = Gpu(ordinal)
                OPENED.append(opened)
    return cast("Gpu", CONTEXTS[ordinal])
