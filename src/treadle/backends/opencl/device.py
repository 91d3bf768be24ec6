"""An OpenCL device as a `Device`, and the `Platform` and `Lender` of such devices.

Any foreign array makes Treadle import this, so it leaves the rest to be imported on demand.
"""

import contextlib
import importlib.util
import math
import os
import sys
import threading
from collections.abc import Callable, Sequence
from functools import cache, cached_property
from typing import Any, NoReturn

import numpy as np

from treadle.backends.opencl import driver, nvidia
from treadle.backends.opencl.context import Context
from treadle.backends.opencl.description import DESCRIPTION, Limits
from treadle.backends.opencl.manifest import Manifest
from treadle.backends.opencl.memory import Memory
from treadle.capture.arrays import ELEMENT_TYPES, DeviceArray
from treadle.compiler.job import Geometry, Interface, Target
from treadle.errors import DeviceError
from treadle.runtime import layouts
from treadle.runtime.array import Array, download, make, require_supported
from treadle.runtime.devices import OPENED, Accelerator, Queue
from treadle.runtime.memory import HostArray, Sizes
from treadle.runtime.program import Program

_DLPACK_KIND = 4
_LOG_LENGTH = 2000
_COUNTING = "from treadle.backends.opencl.driver import hardware; print(len(hardware()))"

_DEVICES: dict[int, "OpenclDevice"] = {}
_opening = threading.RLock()


class OpenclDevice(Context, Accelerator):
    kind, description = "opencl", DESCRIPTION

    download = staticmethod(download)

    def __init__(self, ordinal: int, queue: Any) -> None:
        super().__init__(f"opencl:{ordinal}", queue)
        self.ordinal, self.hardware = ordinal, queue.device
        self.limits, self._options = (
            driver.limits_of(queue.device),
            driver.build_options(queue.device),
        )
        self._target = self.limits.target(driver.profile() or "native")
        self._built: dict[bytes, Any] = {}  # what has been assembled, and not yet loaded

    @property
    def target(self) -> Target:
        return self._target

    def free_bytes(self) -> int:
        return self.pool.total - self.pool.used

    @cached_property
    def tools(self) -> object:
        own = self.hardware
        return own.platform.version, own.name, own.version, own.driver_version, *self._options

    @property
    def is_usable(self) -> bool:
        return not driver.is_forked()

    def runs(self, target: Target) -> bool:
        return target.device == self.kind and Limits.of(target).within(self.limits) == Limits.of(
            target
        )

    def _build(self, manifest: Manifest, code: bytes, is_binary: bool = False) -> Any:
        """PyOpenCL's public class would add a cache of its own, and warn of each driver's log."""
        cl, program = driver.api(), None
        try:
            given = ([self.hardware], [code]) if is_binary else (code.decode(),)
            program = cl._cl._Program(self.context, *given)
            options = self._options + nvidia.options(self.hardware.extensions, manifest.walks_rows)
            program._build(options=" ".join(options).encode(), devices=[self.hardware])
            return program
        except cl.Error as error:
            log = program and program.get_build_info(self.hardware, cl.program_build_info.LOG)
            raise DeviceError(
                f"the OpenCL driver of {self.hardware.name.strip()} did not compile a kernel:\n"
                f"{error}\n{(log or '')[:_LOG_LENGTH]}\n"
                "This is a fault in Treadle or in the driver. Report it with the output of "
                "`treadle doctor`."
            ) from None

    def assemble(self, generated: bytes) -> bytes:
        """With the driver's binary, if it gives one."""
        manifest, source = Manifest.split(generated)
        program = self._build(manifest, source)
        facts = driver.api().program_info
        binary = program.get_info(facts.BINARIES)[
            program.get_info(facts.DEVICES).index(self.hardware)
        ]
        corrected = nvidia.corrected(binary, manifest.walks_rows)
        code = manifest._replace(binary_bytes=len(corrected)).before(corrected + source)
        if corrected == binary:
            self._built[code] = program
        return code

    def load(self, name: str, geometry: Geometry, interface: Interface, code: bytes) -> Program:
        from treadle.backends.opencl.program import OpenclProgram

        (manifest, content), built = Manifest.split(code), None
        if manifest.binary_bytes or code in self._built:
            # An update of macOS may make a binary stale, and leave the driver's version as it was.
            with contextlib.suppress(DeviceError):
                built = self._program(code)
        text = content[manifest.binary_bytes :]
        built = built or self._program(self.assemble(manifest.before(text)))
        return OpenclProgram(self, name, geometry, interface, manifest, built)

    def _program(self, assembled: bytes) -> Any:
        manifest, content = Manifest.split(assembled)
        binary = content[: manifest.binary_bytes]
        return self._built.pop(assembled, None) or self._build(manifest, binary, is_binary=True)

    def queue_for(
        self, function: Program, arrays: Sequence[Any], written: Sequence[Any], values: list[Any]
    ) -> contextlib.AbstractContextManager[Queue]:
        from treadle.backends.opencl.queue import open_queue

        return open_queue(self, function, arrays, values)

    def allocate(self, shape: Sizes, dtype: np.dtype[Any]) -> Array:
        if dtype not in ELEMENT_TYPES:
            require_supported(np.empty(0, dtype))
        block = self.pool.allocate(math.prod(shape) * dtype.itemsize)
        strides = layouts.packed_strides(dtype, shape)
        return make(Memory(block), self, block.address, dtype, shape, strides)

    def allocate_as(self, library: str, shape: Sizes, dtype: np.dtype[Any]) -> Array:
        return self.allocate(shape, dtype)

    def upload(self, host: HostArray) -> Array:
        require_supported(host)
        array = self.allocate(host.shape, host.dtype)
        self.send(array, np.asarray(host, order="C"), wait=True)
        return array

    def drain(self) -> None:
        self.pool.collect()
        self.settle()

    def dlpack_device(self) -> tuple[int, int]:
        return _DLPACK_KIND, self.ordinal

    def lend(self, array: DeviceArray, stream: int | None) -> NoReturn:
        raise BufferError(
            f'an array on {self.name} cannot be lent; copy it with tr.to(array, "cpu")'
        )

    def stub_reader(self, code: Any, register: int, given: Any, view: DeviceArray) -> Any:
        from treadle.backends.gpu.stub_arrays import DeviceArrayReader

        return DeviceArrayReader(code, register, view) if given is view else None


def device_count() -> int:
    """Starting NVIDIA's OpenCL starts CUDA, so another process looks, until this one has to."""
    if driver.is_started() and not driver.is_forked():
        return max([len(driver.hardware()), *(ordinal + 1 for ordinal in _DEVICES)])
    return _counted_elsewhere()


@cache
def _counted_elsewhere() -> int:
    if not importlib.util.find_spec("pyopencl"):
        return 0
    if getattr(sys, "frozen", False) or not hasattr(os, "fork"):
        return len(driver.hardware())
    import subprocess

    environment = {**os.environ, "PYTHONPATH": os.pathsep.join(sys.path)}
    command = [sys.executable, "-P", "-c", _COUNTING]
    done = subprocess.run(command, env=environment, capture_output=True, check=False)
    return 0 if done.returncode else int(done.stdout.split()[-1])


def is_present() -> bool:
    """Many such devices are slower than the CPU, so "auto" never chooses one by itself."""
    return False


def _opened(ordinal: int, queue: Any) -> OpenclDevice:
    with driver.errors(f"the opening of opencl:{ordinal}"):
        OPENED.append(device := OpenclDevice(ordinal, queue))
    return _DEVICES.setdefault(ordinal, device)


def open_device(ordinal: int | None) -> OpenclDevice:
    ordinal = ordinal or 0
    if ordinal in _DEVICES:
        return _DEVICES[ordinal]
    if not (found := driver.hardware()):
        raise DeviceError(
            "no OpenCL device was found.\nInstall the OpenCL driver of your GPU's maker. "
            "`treadle doctor` lists what there is."
        )
    if ordinal >= len(found):
        raise DeviceError(f'there is no "opencl:{ordinal}": OpenCL has {len(found)} device(s)')
    with _opening, driver.errors(f"the opening of opencl:{ordinal}"):
        if ordinal in _DEVICES:
            return _DEVICES[ordinal]
        context = driver.api().Context([found[ordinal]])
        return _opened(ordinal, driver.api().CommandQueue(context))


def device_in(context: Any, queue: Any) -> OpenclDevice:
    """For another's context, in which alone its buffers can be used.

    It takes its hardware's number if that is still free, and else the next after all others.
    """
    cl, hardware = driver.api(), context.devices[0] if queue is None else queue.device
    with _opening:
        for device in _DEVICES.values():
            if (device.context, device.hardware) == (context, hardware):
                return device
        numbers = (n for n, each in enumerate(driver.hardware()) if each == hardware)
        ordinal = next((n for n in numbers if n not in _DEVICES), device_count())
        unordered = cl.command_queue_properties.OUT_OF_ORDER_EXEC_MODE_ENABLE
        is_fit = queue is not None and not queue.properties & unordered
        return _opened(ordinal, queue if is_fit else cl.CommandQueue(context, hardware))


def viewer(cls: type) -> Callable[[Any], Any] | None:
    if not issubclass(cls, getattr(sys.modules.get("pyopencl.array"), "Array", ())):
        return None
    return _from_pyopencl


def _from_pyopencl(array: Any) -> Any:
    from treadle.backends.opencl.borrowing import view_of

    return view_of(array, device_in(array.context, array.queue))


def _is_elsewhere(*array: Any) -> None:
    """No library shares OpenCL's buffers in these ways."""


borrow_tensor = borrow_dlpack = borrow_by_interface = _is_elsewhere
