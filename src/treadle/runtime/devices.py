"""Names the devices, and makes arrays on them."""

import operator
import re
from collections.abc import Sequence
from typing import Any, Protocol, SupportsIndex, TypeAlias

import numpy as np
from numpy.typing import DTypeLike

from treadle.compiler.job import Interface, Job, Target
from treadle.errors import DeviceError
from treadle.runtime.cuda import array as gpu_arrays
from treadle.runtime.cuda.device import Gpu, gpu, gpu_count, opened_gpus
from treadle.runtime.program import Program

Shape: TypeAlias = SupportsIndex | Sequence[SupportsIndex]


class Device(Protocol):
    """What compiling and launching need from a CPU or a GPU."""

    name: str

    @property
    def target(self) -> Target: ...

    @property
    def tools(self) -> object:
        """The versions of whatever makes this device's code, for the cache key."""

    def assemble(self, generated: bytes) -> bytes:
        """Loadable code from what the target's back end generated."""

    def load(self, job: Job, interface: Interface, code: bytes) -> Program: ...


def devices() -> list[str]:
    """The devices that can be used: "cpu", then "cuda:0" and so on for each GPU."""
    try:
        count = gpu_count()
    except DeviceError:
        count = 0
    return ["cpu", *(f"cuda:{ordinal}" for ordinal in range(count))]


def find_gpu(device: str) -> Gpu | None:
    """The GPU that a device name stands for, or None for the CPU."""
    if device == "auto":
        device = devices()[:2][-1]
    match = re.fullmatch(r"cpu|cuda(?::([0-9]{1,6}))?", device) if isinstance(device, str) else None
    if match is None:
        raise ValueError(f'unknown device {device!r}: use "cpu", "cuda", "cuda:N" or "auto"')
    return None if device == "cpu" else gpu(int(match[1] or 0))


def synchronize() -> None:
    """Wait for all GPU work, and raise the exception of any kernel that failed."""
    for device in opened_gpus():
        device.synchronize()


def as_shape(shape: Shape, role: str = "a shape") -> tuple[int, ...]:
    """An int or a sequence of ints as a tuple of sizes."""
    try:
        items: Any = shape if isinstance(shape, tuple | list) else (shape,)
        sizes = tuple(map(operator.index, items))
    except TypeError:
        raise TypeError(f"{role} must be an int or a tuple of ints, not {shape!r:.80}") from None
    if sizes and min(sizes) < 0:
        raise ValueError(f"{role} cannot be negative: {sizes}")
    return sizes


def empty(shape: Shape, dtype: DTypeLike = np.float64, *, device: str = "cpu") -> Any:
    """An array with unspecified contents: a NumPy array on the CPU, a `tr.Array` on a GPU."""
    place, sizes = find_gpu(device), as_shape(shape)
    return (
        np.empty(sizes, dtype)
        if place is None
        else gpu_arrays.allocate(place, sizes, np.dtype(dtype))
    )


def zeros(shape: Shape, dtype: DTypeLike = np.float64, *, device: str = "cpu") -> Any:
    """An array of zeros on a device."""
    if find_gpu(device) is None:
        return np.zeros(as_shape(shape), dtype)
    return full(shape, np.zeros((), dtype), device=device)


def full(
    shape: Shape, fill_value: Any, dtype: DTypeLike | None = None, *, device: str = "cpu"
) -> Any:
    """An array filled with one number, whose type it takes unless `dtype` is given."""
    if np.ndim(fill_value):
        raise ValueError("tr.full takes one number; use tr.to to copy an array")
    element = np.full((), fill_value, dtype)
    array = empty(shape, element.dtype, device=device)
    if isinstance(array, np.ndarray):
        array[...] = element
    else:
        gpu_arrays.fill(array, element)
    return array
