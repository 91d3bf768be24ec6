"""The `Device` protocol, the table of this process's devices, and the making of arrays on them."""

from __future__ import annotations

import contextlib
import functools
import operator
import os
from abc import abstractmethod
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Any, Literal, Protocol, SupportsIndex, TypeAlias, cast, overload

import numpy as np

from treadle.capture.arrays import DeviceArray
from treadle.registry import ACCELERATORS, HOST, backend
from treadle.runtime.memory import HostArray, MemorySpace

if TYPE_CHECKING:
    from numpy.typing import DTypeLike, NDArray

    from treadle.compiler.job import Geometry, Interface, Target
    from treadle.runtime.program import Program

Shape: TypeAlias = SupportsIndex | Sequence[SupportsIndex]


class Device(MemorySpace):
    """A memory space, with a processor that runs kernels on it."""

    @property
    @abstractmethod
    def target(self) -> Target: ...

    @property
    @abstractmethod
    def tools(self) -> object:
        """The versions of whatever makes this device's code, for the cache key."""

    @abstractmethod
    def runs(self, target: Target) -> bool:
        """Whether it can run code that was built for a target."""

    def assemble(self, generated: bytes) -> bytes:
        """Loadable code from what the target's back end generated."""
        return generated

    @abstractmethod
    def load(self, name: str, geometry: Geometry, interface: Interface, code: bytes) -> Program: ...

    def has_blas(self) -> bool:
        """Whether the library that its description names is installed."""
        return self.description.is_host


class Host(Device):
    """The device whose arrays are NumPy's."""

    @property
    @abstractmethod
    def threads(self) -> int:
        """How many threads share a launch."""

    def sparing(self, cores: int) -> contextlib.AbstractContextManager[object]:
        """A block in which launches leave some cores to other threads, if there are enough."""
        return contextlib.nullcontext()

    def owner_of(self, array: HostArray) -> Device:
        """Only placeholder arrays belong to another device."""
        return self


class Queue(Protocol):
    """What one call of a `tr.jit` function does on an accelerator."""

    native: tuple[int, int]  # a function for `backends/cpu/offload.ll` or 0, and its first argument

    def launch(
        self, site: int, kernel: Program, extents: tuple[int, ...], slots: Sequence[int]
    ) -> None:
        """Start a kernel whose slots hold these words. `site` numbers the place in host code."""

    def fetch(self, array: DeviceArray | None) -> bytes:
        """Wait, raise the exception of a kernel that has failed, and give an array's bytes."""


class Accelerator(Device):
    """A device whose arrays are `tr.Array`s. The host reaches their elements only by copies."""

    @abstractmethod
    def free_bytes(self) -> int:
        """How much more of its memory could be allocated now."""

    @abstractmethod
    def send(self, array: DeviceArray, host: HostArray, wait: bool) -> None:
        """Copy all the bytes that an array spans from a C-ordered host array."""

    @abstractmethod
    def fetch(self, host: HostArray, array: DeviceArray, wait: bool) -> None:
        """The reverse of `send`."""

    @abstractmethod
    def peek(self, host: HostArray, array: DeviceArray) -> None:
        """As `fetch`, after all work on all queues, leaving a failed kernel's error for later."""

    def is_pinned(self, host: HostArray) -> bool:
        """Whether a host array's memory lasts until the device is idle, so no copy need wait."""
        return False

    @abstractmethod
    def dlpack_device(self) -> tuple[int, int]:
        """DLPack's number for its kind, and its own."""

    @abstractmethod
    def lend(self, array: DeviceArray, stream: int | None) -> None:
        """Make an array ready for a borrower's work on a stream, which is given as in DLPack."""

    def array_interface(self, array: DeviceArray) -> dict[str, Any]:
        raise AttributeError(f"an array on {self.name} is lent only by DLPack")

    @abstractmethod
    def stub_reader(self, code: Any, register: int, given: Any, view: DeviceArray) -> Any:
        """An `ArrayReader` of `given` for a launch stub, or None if it needs converting first."""

    @abstractmethod
    def queue_for(
        self, function: Program, arrays: Sequence[Any], written: Sequence[Any], values: list[Any]
    ) -> contextlib.AbstractContextManager[Queue]:
        """A block in which to run a function's host code. `values` are what its reads found."""

    def allocator_beside(self, arrays: Sequence[DeviceArray]) -> Callable[[int], DeviceArray]:
        """What gives bytes to a function that is called on these arrays, on the current queue."""
        return lambda size: self.allocate((size,), np.dtype(np.uint8))

    def multiply(self, operands: Sequence[tuple[DeviceArray, Any]]) -> bool:
        """Set a stack of matrices to the product of two more. False if it has no library for it.

        Each array comes with its matrices' `shape`, `strides` in elements, and `is_row_major`.
        """
        return False


class Platform(Protocol):
    """Finds the devices of one kind. An accelerator's is a `Lender` of `foreign.py` too."""

    def is_present(self) -> bool:
        """Whether "auto" can choose one."""

    def open_device(self, ordinal: int | None) -> Device:
        """The one object for a device. Without a number it is the current one."""


# The accelerators that this process, or the one that it was forked from, has used.
OPENED: list[Device] = []

_named: dict[str, Any] = {}  # the names that always mean the same device
_replacements: dict[str, Platform] = {}


def _platform(kind: str) -> Platform:
    return _replacements.get(kind) or backend(kind, "device")


@contextlib.contextmanager
def replaced_by(platforms: Mapping[str, Platform]) -> Iterator[None]:
    """Within the block, devices of these kinds come from other platforms than their back ends'."""
    _replacements.update(platforms)
    _named.clear()
    host.cache_clear()
    try:
        yield
    finally:
        _replacements.clear()
        _named.clear()
        host.cache_clear()


def devices() -> list[str]:
    """The devices that there are: "cpu", then "cuda:0" and so on, then "opencl:0" and so on.

    Where it can, it leaves CUDA unstarted, so that processes forked later can use the GPUs.
    """
    counts = {kind: backend(kind, "device").device_count() for kind in ACCELERATORS}
    return [HOST, *(f"{kind}:{n}" for kind, count in counts.items() for n in range(count))]


def require_device_name(name: str, place: str = "") -> None:
    """It need not be present."""
    text = name if isinstance(name, str) else ""
    kind, _, number = text.partition(":")
    is_numbered = number.isascii() and number.isdigit() and len(number) <= 6
    if not (text in (HOST, "auto", *ACCELERATORS) or (kind in ACCELERATORS and is_numbered)):
        kinds = "".join(f', "{kind}", "{kind}:N"' for kind in ACCELERATORS)
        raise ValueError(f'unknown device {name!r}{place}: use "{HOST}"{kinds} or "auto"')


def find_device(name: str) -> Device:
    """The device that a name stands for."""
    text = name if isinstance(name, str) else ""
    device: Device | None = _named.get(text)
    if device is not None:
        return device
    if text in ACCELERATORS:
        return _platform(text).open_device(None)
    if text == "auto":
        if (chosen := os.environ.get("TREADLE_DEVICE") or text) != text:
            require_device_name(chosen, " in TREADLE_DEVICE")
            return find_device(chosen)
        for kind in ACCELERATORS:
            if _platform(kind).is_present():
                return find_device(kind)  # Its current device may change, so it is not remembered.
        return host()
    require_device_name(name)
    kind, _, number = text.partition(":")
    device = _named[text] = _platform(kind).open_device(int(number) if number else None)
    return device


@functools.cache
def host() -> Host:
    return cast("Host", find_device(HOST))


def device_of(array: Any) -> Device:
    """Where an array is."""
    device: Device = array._device if isinstance(array, DeviceArray) else host().owner_of(array)
    return device


def synchronize() -> None:
    """Wait for all GPU work, and raise the exception of any kernel that failed."""
    for device in OPENED:
        if device.is_usable:
            device.drain()


def as_shape(shape: Shape, role: str = "a shape") -> tuple[int, ...]:
    """An int or a sequence of ints as a tuple of sizes."""
    try:
        items: Any = shape if isinstance(shape, (tuple, list)) else (shape,)
        sizes = tuple(map(operator.index, items))
    except TypeError:
        raise TypeError(f"{role} must be an int or a tuple of ints, not {shape!r:.80}") from None
    if sizes and min(sizes) < 0:
        raise ValueError(f"{role} cannot be negative: {sizes}")
    return sizes


@overload
def empty(
    shape: Shape, dtype: DTypeLike = ..., *, device: Literal["cpu"] = ..., pinned: bool = ...
) -> NDArray[Any]: ...
@overload
def empty(shape: Shape, dtype: DTypeLike = ..., *, device: str, pinned: bool = ...) -> Any: ...
def empty(
    shape: Shape, dtype: DTypeLike = np.float64, *, device: str = "cpu", pinned: bool = False
) -> Any:
    """An array with unspecified contents: a NumPy array on the CPU, a `tr.Array` on a GPU.

    A `pinned` NumPy array is page-locked, for quick and asynchronous copies to and from a GPU.
    """
    place, sizes = find_device(device), as_shape(shape)
    if pinned and device != HOST:
        raise ValueError(f'only host memory can be pinned: use device="{HOST}"')
    array = place.allocate(sizes, np.dtype(dtype))
    if pinned and array.dtype.hasobject:
        raise TypeError("an array of objects cannot be pinned")
    return find_device(ACCELERATORS[0]).pinned_like(array) if pinned else array


@overload
def zeros(
    shape: Shape, dtype: DTypeLike = ..., *, device: Literal["cpu"] = ...
) -> NDArray[Any]: ...
@overload
def zeros(shape: Shape, dtype: DTypeLike = ..., *, device: str) -> Any: ...
def zeros(shape: Shape, dtype: DTypeLike = np.float64, *, device: str = "cpu") -> Any:
    """An array of zeros on a device."""
    return find_device(device).zeros(as_shape(shape), np.dtype(dtype))


@overload
def full(
    shape: Shape, fill_value: Any, dtype: DTypeLike | None = ..., *, device: Literal["cpu"] = ...
) -> NDArray[Any]: ...
@overload
def full(shape: Shape, fill_value: Any, dtype: DTypeLike | None = ..., *, device: str) -> Any: ...
def full(
    shape: Shape, fill_value: Any, dtype: DTypeLike | None = None, *, device: str = "cpu"
) -> Any:
    """An array filled with one number, whose type it takes unless `dtype` is given."""
    element = np.asarray(fill_value)
    if element.ndim:
        raise ValueError("tr.full takes one number; use tr.to to copy an array")
    element = element if dtype is None else np.full((), fill_value, dtype)
    place = find_device(device)
    array = place.allocate(as_shape(shape), element.dtype)
    place.fill(array, element)
    return array
