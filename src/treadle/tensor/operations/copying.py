"""Assignment between arrays of any layout, type and device."""

from typing import Any

import numpy as np

from treadle.capture.adapters import adapted
from treadle.capture.arrays import Tracked, Unusable, is_writable, may_overlap
from treadle.capture.fingerprints import needs_converting
from treadle.driver.kernel import kernel
from treadle.language.items import index
from treadle.runtime.array import Array, download
from treadle.runtime.devices import device_of
from treadle.runtime.staging import is_packed
from treadle.runtime.tensors import note_store
from treadle.tensor.placement import joined


@kernel
def _copy(destination: Any, source: Any) -> None:
    destination[index()] = source[index()]


def copy_to(destination: Any, source: Any) -> None:
    """Copy into an existing array, between any devices, with NumPy's broadcasting.

    It is queued on the current stream. Between a packed GPU array and a pinned host array of the
    same shape and type it returns at once: wait for the stream before touching the host array.
    """
    if isinstance(adapted(destination), Tracked) or isinstance(adapted(source), Tracked):
        joined(copy_to, (destination, source), {}, destination)
        return
    destination, source = _usable(destination, "destination"), _usable(source, "source")
    host, there = (source, destination) if isinstance(destination, Array) else (destination, source)
    if not isinstance(destination, Array | np.ndarray):
        raise TypeError(f"cannot copy into {type(destination).__name__}: it must be an array")
    _require_writable(destination)
    note_store(destination)
    if not isinstance(there, Array):
        destination[...] = source
    elif isinstance(host, np.ndarray) and host.flags.c_contiguous and _is_twin(there, host):
        device, wait = there._device, not there._device.is_pinned(host)
        device.send(there, host, wait) if host is source else device.fetch(host, there, wait)
    else:
        destination[...] = source if there is destination else download(there)


def _usable(value: Any, role: str) -> Any:
    view = needs_converting(value) if role == "destination" else None
    view = view or adapted(value)
    if isinstance(view, Unusable):
        raise TypeError(f"cannot copy: the {role} is {view.what}. {view.remedy}")
    return view


def _require_writable(array: Array | np.ndarray[Any, Any]) -> None:
    if not is_writable(array):
        raise ValueError("the destination is read-only")


def _is_twin(array: Array, other: Array | np.ndarray[Any, Any]) -> bool:
    return (array.shape, array.dtype) == (other.shape, other.dtype) and is_packed(array)


def assign(destination: Array, source: Any) -> None:
    """`destination[...] = source`. A host source may be changed as soon as this returns."""
    _require_writable(destination)
    device, source = destination._device, _usable(source, "source")
    if isinstance(source, Array) and source._device is not device:
        source = download(source)
    if not isinstance(source, Array):
        host = np.asarray(source, destination.dtype, order="C")
        if _is_twin(destination, host) and host.size > 1:
            return device.send(destination, host, wait=True)
        if host.size == 1 and is_packed(destination):
            return device.fill(destination, host)
        source = device.upload(host)
    if may_overlap(destination, source):
        source = source.copy()
    if _is_twin(destination, source) and is_packed(source):
        return device.copy(destination, source)
    while source.ndim > destination.ndim and source.shape[0] == 1:
        source = source[0]
    try:
        broadcast = np.broadcast_to(source._layout(), destination.shape, subok=True)
    except ValueError:
        raise ValueError(f"cannot assign shape {source.shape} to {destination.shape}") from None
    return _copy(destination, source._view(broadcast))


def record_assignment(destination: Any, source: Any) -> None:
    """Have the kernels compiled that `assign` would launch if these placeholders were on a GPU."""
    source, packed = adapted(source), destination.flags.c_contiguous
    if device_of(source).description.is_host:
        source = np.asarray(source, destination.dtype, order="C")
        if source.size == 1 and packed:
            return
    elif np.may_share_memory(destination, source):
        source = source.copy()
    is_twin = (source.shape, source.dtype) == (destination.shape, destination.dtype)
    if is_twin and packed and source.flags.c_contiguous:
        return
    while source.ndim > destination.ndim and source.shape[0] == 1:
        source = source[0, ...]
    _copy.bind(destination, np.broadcast_to(source, destination.shape))
