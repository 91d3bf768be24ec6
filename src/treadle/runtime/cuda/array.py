"""`tr.Array`: an array in a GPU's memory."""

import math
import weakref
from typing import Any, NoReturn

import numpy as np
from numpy.lib.array_utils import byte_bounds

from treadle.capture.arrays import DeviceArray, refusal
from treadle.runtime.cuda import driver
from treadle.runtime.cuda.device import Gpu, gpu

_FILLS = {1: "cuMemsetD8", 2: "cuMemsetD16", 4: "cuMemsetD32"}


class _Allocation:
    """GPU memory, freed some time after the last array on it has gone."""

    def __init__(self, device: Gpu, size: int) -> None:
        self.address = device.allocate(size)
        weakref.finalize(self, device.garbage.append, ("cuMemFree", self.address))


def _layout(
    dtype: np.dtype[Any], shape: tuple[int, ...], strides: tuple[int, ...] | None
) -> np.ndarray[Any, Any]:
    """A NumPy array that has a layout but no memory, for NumPy to work out views of."""

    class Interface:
        __array_interface__ = {  # noqa: RUF012
            **{"version": 3, "shape": shape, "strides": strides, "typestr": dtype.str},
            "data": (_ORIGIN, False),
        }

    # A `descr` would turn the padding of a structured dtype into fields.
    return np.asarray(Interface()).view(dtype)


_ORIGIN = 1 << 60


class Array(DeviceArray):
    """An array on a GPU. Make one with `tr.to`, `tr.empty`, `tr.zeros` or `tr.full`.

    Slicing gives a view of the same memory. `tr.to(array, "cpu")` copies it to the host.
    """

    __slots__ = ("__weakref__", "_allocation")
    __module__ = "treadle"
    _allocation: _Allocation

    def __init__(self) -> None:
        raise TypeError("make a tr.Array with tr.to, tr.empty, tr.zeros or tr.full")

    @property
    def device(self) -> str:
        """Where the array is, such as "cuda:0"."""
        return f"cuda:{self._ordinal}"

    @property
    def ndim(self) -> int:
        """The number of axes."""
        return len(self.shape)

    @property
    def size(self) -> int:
        """The number of elements."""
        return math.prod(self.shape)

    @property
    def nbytes(self) -> int:
        """The bytes that the elements take."""
        return self.size * self.dtype.itemsize

    @property
    def T(self) -> "Array":  # noqa: N802
        """A view with the axes reversed."""
        return self._view(self._layout().T)

    def __len__(self) -> int:
        return len(self._layout())

    def __repr__(self) -> str:
        return f"treadle.Array(shape={self.shape}, dtype={self.dtype}, device={self.device!r})"

    def __array__(self, *args: Any, **kwargs: Any) -> NoReturn:
        raise TypeError(f'this array is on {self.device}; copy it with tr.to(array, "cpu")')

    def __reduce__(self) -> NoReturn:
        raise TypeError(
            f'an array on {self.device} cannot be pickled or copied; use tr.to(array, "cpu")'
        )

    def __getitem__(self, key: Any) -> "Array":
        """A view, selected by integers, slices, `None` and `...` as in NumPy."""
        keys = key if isinstance(key, tuple) else (key,)
        for item in keys:
            basic = item is None or item is Ellipsis or isinstance(item, slice | int | np.integer)
            if not basic or isinstance(item, bool):
                raise TypeError(
                    f"a tr.Array takes integers, slices, None and ..., not {type(item).__name__}"
                )
        # The ellipsis keeps NumPy from reading an element.
        return self._view(self._layout()[keys if Ellipsis in keys else (*keys, ...)])

    def _layout(self) -> np.ndarray[Any, Any]:
        return _layout(self.dtype, self.shape, self.strides)

    def _view(self, layout: np.ndarray[Any, Any]) -> "Array":
        distance = layout.ctypes.data - _ORIGIN if layout.size else 0
        return _make(self._allocation, self._ordinal, self._pointer + distance, layout)


def _make(
    allocation: _Allocation, ordinal: int, pointer: int, layout: np.ndarray[Any, Any]
) -> Array:
    array = object.__new__(Array)
    array._allocation, array._ordinal, array._pointer = allocation, ordinal, pointer
    array.dtype, array.shape, array.strides = layout.dtype, layout.shape, layout.strides
    return array


def _require_supported(array: np.ndarray[Any, Any]) -> None:
    reason = refusal(array)
    if reason is not None:
        what, _, remedy = reason.partition("|")
        raise TypeError(f"{what} cannot be put on a GPU. {remedy}")


def allocate(device: Gpu, shape: tuple[int, ...], dtype: np.dtype[Any]) -> Array:
    """A C-ordered array with unspecified contents."""
    _require_supported(np.empty(0, dtype))
    layout = _layout(dtype, shape, None)
    allocation = _Allocation(device, layout.nbytes)
    return _make(allocation, device.ordinal, allocation.address, layout)


def fill(array: Array, element: np.ndarray[Any, Any]) -> None:
    """Set every element of a C-ordered array."""
    size, content = array.dtype.itemsize, element.tobytes()
    if not array.size:
        return
    with gpu(array._ordinal).current():
        if len(set(content)) == 1:
            driver.call("cuMemsetD8", array._pointer, content[0], array.nbytes)
        elif size in _FILLS:
            driver.call(_FILLS[size], array._pointer, int.from_bytes(content, "little"), array.size)
        else:  # Write one element, and keep doubling what is there.
            driver.call("cuMemcpyHtoD", array._pointer, element.ctypes.data, size)
            while size < array.nbytes:
                driver.call(
                    "cuMemcpyDtoD",
                    array._pointer + size,
                    array._pointer,
                    min(size, array.nbytes - size),
                )
                size *= 2


def upload(device: Gpu, host: np.ndarray[Any, Any]) -> Array:
    """A C-ordered copy of a host array."""
    _require_supported(host)
    host = np.asarray(host, order="C")
    array = allocate(device, host.shape, host.dtype)
    if host.size:
        with device.current():
            driver.call("cuMemcpyHtoD", array._pointer, host.ctypes.data, host.nbytes)
    return array


def _fetch(array: Array) -> tuple[np.ndarray[Any, Any], np.ndarray[Any, Any], int]:
    """All the bytes that an array spans, its elements among them, and their device address."""
    device, layout = gpu(array._ordinal), array._layout()
    device.synchronize()
    if layout.flags.c_contiguous:
        spanned = host = np.empty(array.shape, array.dtype)
        before = 0
    else:
        low, high = byte_bounds(layout)
        spanned, before = np.empty(high - low, np.uint8), _ORIGIN - low
        host = np.ndarray(array.shape, array.dtype, spanned, before, array.strides)
    if host.size:
        with device.current():
            driver.call(
                "cuMemcpyDtoH", spanned.ctypes.data, array._pointer - before, spanned.nbytes
            )
    return spanned, host, array._pointer - before


def download(array: Array) -> np.ndarray[Any, Any]:
    """A C-ordered host copy, made after earlier launches have finished without an exception."""
    spanned, host, _ = _fetch(array)
    return host if host is spanned else host.copy()


def write_back(array: Array, content: np.ndarray[Any, Any]) -> None:
    """Set an array's elements from the host, leaving the gaps between them as they are."""
    spanned, host, address = _fetch(array)
    host[...] = content
    if host.size:
        with gpu(array._ordinal).current():
            driver.call("cuMemcpyHtoD", address, spanned.ctypes.data, spanned.nbytes)
