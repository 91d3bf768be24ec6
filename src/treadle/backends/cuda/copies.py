"""Copies and fills that the driver does, on the current stream."""

import math
from typing import Any

import numpy as np

from treadle.backends.cuda import driver, streams
from treadle.backends.cuda.ordering import using
from treadle.capture.arrays import DeviceArray, bounds_of
from treadle.runtime.staging import span_of

_FILLS = {1: "cuMemsetD8Async", 2: "cuMemsetD16Async", 4: "cuMemsetD32Async"}


def fill(array: DeviceArray, element: np.ndarray[Any, Any]) -> None:
    """Set every element of a packed array."""
    content, count, start = element.tobytes(), math.prod(array.shape), array._pointer
    total, stream = len(content) * count, streams.choose(array._device.ordinal)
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
    stream, size = streams.choose(destination._device.ordinal), span_of(source)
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
    if wait and stream._sleeps:  # The copy itself would spin, and hold up other threads' calls.
        stream._sleep_until_done()
    with using(stream, [array], ()):
        if host.size:
            place = (host.ctypes.data, bounds_of(array)[0])
            driver.call("cuMemcpyDtoHAsync", *place, host.nbytes, stream._handle)
    if wait:
        stream.synchronize()


def _for_host_copy(array: DeviceArray, wait: bool) -> streams.Stream:
    stream = streams.choose(array._device.ordinal)
    if wait and stream._is_capturing():
        raise RuntimeError(
            "a copy that waits for the GPU cannot be captured in a CUDA graph. "
            "Make it before the capture, or use tr.copy_to with a pinned array."
        )
    return stream


def peek(host: np.ndarray[Any, Any], array: DeviceArray) -> None:
    """As `fetch`, but it leaves a failed kernel's exception for a later call."""
    if host.size:
        array._device.call("cuCtxSynchronize")
        array._device.call("cuMemcpyDtoH", host.ctypes.data, bounds_of(array)[0], host.nbytes)
