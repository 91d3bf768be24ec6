"""Copies and fills that the driver does, on the current stream."""

import math
from typing import Any

import numpy as np

from treadle.capture.arrays import DeviceArray, bounds_of
from treadle.runtime.cuda import driver, streams
from treadle.runtime.cuda.ordering import using
from treadle.runtime.layouts import is_contiguous

# Up to this many bytes, fetching the gaps of a strided array is cheaper than packing it.
FETCHED_SPAN = 1 << 24

_FILLS = {1: "cuMemsetD8Async", 2: "cuMemsetD16Async", 4: "cuMemsetD32Async"}


def span_of(array: DeviceArray) -> int:
    low, high = bounds_of(array)
    return high - low


def is_packed(array: DeviceArray) -> bool:
    return is_contiguous(array.shape, array.strides, array.dtype.itemsize)


def fill(array: DeviceArray, element: np.ndarray[Any, Any]) -> None:
    """Set every element of a packed array."""
    content, count, start = element.tobytes(), math.prod(array.shape), array._pointer
    total, stream = len(content) * count, streams.choose(array._ordinal)
    unit = next(n for n in (4, 2, 1) if not len(content) % n and not start % n)
    pieces = [content[n : n + unit] for n in range(0, len(content), unit)]
    with using(stream, (), [array]):
        # Where the pieces differ, write one element, and keep doubling what is there.
        runs = (
            [(0, total // unit)] if len(set(pieces)) == 1 else [(n, 1) for n in range(len(pieces))]
        )
        for n, length in runs if count else ():
            word = int.from_bytes(pieces[n], "little")
            driver.call(_FILLS[unit], start + n * unit, word, length, stream._handle)
        done = total if len(runs) == 1 else len(content)
        while done < total:
            size = min(done, total - done)
            driver.call("cuMemcpyDtoDAsync", start + done, start, size, stream._handle)
            done += size


def copy(destination: DeviceArray, source: DeviceArray) -> None:
    """Copy between packed arrays of one size and type, on one GPU, that do not overlap."""
    stream, size = streams.choose(destination._ordinal), span_of(source)
    with using(stream, [source], [destination]):
        if size:
            pointers = (destination._pointer, source._pointer)
            driver.call("cuMemcpyDtoDAsync", *pointers, size, stream._handle)


def send(array: DeviceArray, host: np.ndarray[Any, Any], wait: bool) -> None:
    """Copy all the bytes that an array spans from a C-ordered host array."""
    stream = _for_host_copy(array, wait)
    with using(stream, (), [array]):
        if host.size:
            place = (bounds_of(array)[0], host.ctypes.data)
            driver.call("cuMemcpyHtoDAsync", *place, host.nbytes, stream._handle)
    if wait:
        stream.synchronize()


def fetch(host: np.ndarray[Any, Any], array: DeviceArray, wait: bool) -> None:
    """The reverse of `send`."""
    stream = _for_host_copy(array, wait)
    with using(stream, [array], ()):
        if host.size:
            place = (host.ctypes.data, bounds_of(array)[0])
            driver.call("cuMemcpyDtoHAsync", *place, host.nbytes, stream._handle)
    if wait:
        stream.synchronize()


def _for_host_copy(array: DeviceArray, wait: bool) -> streams.Stream:
    stream = streams.choose(array._ordinal)
    if wait and stream._is_capturing():
        raise RuntimeError(
            "a copy that waits for the GPU cannot be captured in a CUDA graph. "
            "Make it before the capture, or use tr.copy_to with a pinned array."
        )
    return stream


def _spanned(array: DeviceArray) -> tuple[np.ndarray[Any, Any], np.ndarray[Any, Any]]:
    """Room for all the bytes that an array spans, and its elements among them."""
    if is_packed(array):
        host = np.empty(array.shape, array.dtype)
        return host, host
    low, high = bounds_of(array)
    spanned = np.empty(high - low, np.uint8)
    offset = array._pointer - low
    return spanned, np.ndarray(array.shape, array.dtype, spanned, offset, array.strides)


def download(array: DeviceArray, quietly: bool = False) -> np.ndarray[Any, Any]:
    """A C-ordered host copy. `quietly` leaves a failed kernel's exception for a later call."""
    spanned, host = _spanned(array)
    if not quietly:
        fetch(spanned, array, wait=True)
    elif host.size:
        device = streams.choose(array._ordinal)._gpu
        device.call("cuCtxSynchronize")
        device.call("cuMemcpyDtoH", spanned.ctypes.data, bounds_of(array)[0], spanned.nbytes)
    return host if host is spanned else host.copy()


def write_back(array: DeviceArray, content: np.ndarray[Any, Any]) -> None:
    """Set an array's elements from the host without a kernel, by way of all that it spans."""
    spanned, host = _spanned(array)
    if host is not spanned:
        fetch(spanned, array, wait=True)
    host[...] = content
    send(array, spanned, wait=True)
