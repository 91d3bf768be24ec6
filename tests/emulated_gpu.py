"""An accelerator whose memory is the host's and whose kernels are the CPU's.

It lets a machine without a GPU run what `tr.jit` does for one: offloading, sessions and fetches.
"""

import contextlib
import ctypes
import functools
import math

import numpy as np
import pytest
from assembling import assemble_each_kernel
from hardware import HAS_CUDA, KINDS
from porting import TARGETS

import treadle as tr
from treadle.backends.cpu import description
from treadle.backends.cpu.program import CpuProgram, _Runner
from treadle.backends.cuda.stub_arrays import GpuArrayReader
from treadle.capture.arrays import bounds_of
from treadle.compiler.job import CPU_WORDS, Job
from treadle.runtime import devices, layouts, staging
from treadle.runtime.array import make
from treadle.runtime.native.processors import host_target


def _bytes_of(array):
    low, high = bounds_of(array)
    return np.ctypeslib.as_array((ctypes.c_uint8 * (high - low)).from_address(low))


class Kernel(CpuProgram):
    def suits_a_stub(self, values):
        return False


class Queue:
    native = 0, 0

    def __init__(self, gpu, values):
        self.gpu, self.values = gpu, values

    def launch(self, site, kernel, extents, slots):
        """As on a GPU, a failure is raised only when the host next waits."""
        if 0 in extents:
            return
        self.gpu.launches += 1
        data = (ctypes.c_uint64 * (CPU_WORDS + len(slots)))(*[0] * CPU_WORDS, *slots)
        if kernel.prints:
            printer = functools.partial(kernel._print, kernel.sources(self.values))
            data[CPU_WORDS - 4] = id(printer)
        function, *arguments = kernel.schedule(extents)
        _Runner(function)(ctypes.addressof(data), *arguments)
        try:
            if data[0]:
                kernel._raise(kernel.sources(self.values), bytes(data))
        except Exception as error:
            self.gpu.failure = self.gpu.failure or error

    def fetch(self, array):
        self.gpu.waits += 1
        self.gpu.drain()
        return b"" if array is None else _bytes_of(array).tobytes()


class EmulatedGpu(devices.Accelerator):
    """It is its own `Platform`."""

    name, kind = "cuda:0", "cuda"
    description = description.DESCRIPTION._replace(is_host=False, table_bytes=2048)
    tools = "emulated"
    failure, launches, waits = None, 0, 0

    @property
    def target(self):
        architecture, _, *rest = host_target().triple.split("-")
        return host_target()._replace(triple="-".join((architecture, "emulated", *rest)))

    def free_bytes(self):
        return 1 << 33

    def is_present(self):
        return True

    def open_device(self, ordinal):
        return self

    def runs(self, target):
        return target == self.target

    def load(self, name, geometry, interface, code):
        return Kernel(self, name, geometry, interface, code)

    def queue_for(self, function, arrays, written, values):
        return contextlib.nullcontext(Queue(self, values))

    def allocate(self, shape, dtype):
        if (size := math.prod(shape) * dtype.itemsize) >= 2**40:
            raise MemoryError(f"cannot allocate {size:,} bytes")
        memory = np.full(size + 16, 0xA5, np.uint8)
        strides = layouts.packed_strides(dtype, shape)
        return make(Memory(memory), self, memory.ctypes.data, dtype, shape, strides)

    def send(self, array, host, wait=True):
        _bytes_of(array)[:] = np.frombuffer(host.tobytes(), np.uint8)

    def peek(self, host, array):
        ctypes.memmove(host.ctypes.data, bounds_of(array)[0], host.nbytes)

    def fetch(self, host, array, wait):
        self.drain()
        self.peek(host, array)

    def fill(self, array, element):
        self.send(array, np.broadcast_to(element, array.shape))

    def copy(self, destination, source):
        _bytes_of(destination)[:] = _bytes_of(source)

    def upload(self, host):
        self.send(array := self.allocate(host.shape, host.dtype), host)
        return array

    download = staticmethod(staging.download)

    def drain(self):
        failure, self.failure = self.failure, None
        if failure:
            raise failure

    def dlpack_device(self):
        raise BufferError("an emulated GPU lends nothing")

    lend = dlpack_device

    def stub_reader(self, code, register, given, view):
        return GpuArrayReader(code, register, view)


class Memory:
    def __init__(self, block):
        self.block = block


GPU = EmulatedGpu()


@contextlib.contextmanager
def emulating():
    """Within the block, "cuda" is the emulated one."""
    import pytest

    from treadle.tensor.operations import libraries

    def on_host(device, function, arguments, keywords):
        """NumPy stands in for the device's libraries, and has no BLAS for it."""
        if function is np.matmul:
            return False
        arguments, keywords = to((arguments, keywords), "cpu")
        return function(*arguments, **keywords)

    from treadle.runtime.transfer import to

    real = Job.is_offloaded.fget
    with pytest.MonkeyPatch.context() as patch, devices.replaced_by({"cuda": GPU}):
        emulated = lambda job: job.options.is_function and "emulated" in job.target.triple
        patch.setattr(Job, "is_offloaded", property(lambda job: emulated(job) or real(job)))
        patch.setattr(libraries, "call", on_host)
        devices.OPENED.append(GPU)
        try:
            yield GPU
        finally:
            devices.OPENED.remove(GPU)
            GPU.failure = None


@pytest.fixture(params=KINDS)
def place(request, monkeypatch):
    """A device's name. Without a GPU, "cuda" is emulated, and its kernels are built for sm_90."""
    is_emulated = request.param == "cuda" and not HAS_CUDA
    if is_emulated and TARGETS != "host":
        assemble_each_kernel(monkeypatch)
    with emulating() if is_emulated else contextlib.nullcontext():
        yield request.param
        tr.synchronize()
