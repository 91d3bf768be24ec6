"""Views other libraries' GPU arrays as `tr.Array`s, each with the stream that its owner uses."""

import sys
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from treadle.backends.cuda import driver, streams
from treadle.backends.cuda.ordering import Borrowed
from treadle.capture.arrays import DeviceArray, Unusable
from treadle.runtime import dlpack, layouts
from treadle.runtime.array import Array, make
from treadle.runtime.foreign import MASKED

_BYTE = np.dtype(np.uint8)


def viewer(cls: type) -> Callable[[Any], Any] | None:
    return from_cupy if issubclass(cls, getattr(sys.modules.get("cupy"), "ndarray", ())) else None


def from_cupy(array: Any) -> Array:
    memory = array.data
    home = streams.of_cupy(memory.device_id)
    borrowed = Borrowed(array, home, True)
    return make(borrowed, home._gpu, memory.ptr, array.dtype, array.shape, array.strides)


def borrow_tensor(tensor: Any, pointer: int, *layout: Any) -> Array | None:
    if not tensor.is_cuda:
        return None
    home = streams.of_pytorch(tensor.get_device())
    # If it was allocated on another stream, PyTorch must not reuse it early. If PyTorch cannot be
    # told so, the tensor is held until the work is done.
    if known := home._handle and streams.as_pytorchs(home):
        tensor.record_stream(known)
    borrowed = Borrowed(tensor, home, bool(known) or not home._handle)
    return make(borrowed, home._gpu, pointer, *layout)


def allocator_beside(
    arrays: Sequence[DeviceArray], own: Callable[[int], DeviceArray]
) -> Callable[[int], DeviceArray]:
    """Bytes from the pool of the first library that has lent an array, or else from `own`.

    A result is then that library's in all respects, and no second pool holds memory.
    """
    lent = next((a._memory for a in arrays if isinstance(a._memory, Borrowed)), None)
    if lent is None or not lent.streams or lent.home is not streams.choose(lent.home._gpu.ordinal):
        return own
    owner: Any = lent.owner
    home, torch = lent.home, sys.modules.get("torch")

    def of_cupy(size: int) -> DeviceArray:
        return from_cupy(sys.modules["cupy"].ndarray((size or 1,), _BYTE))

    def of_pytorch(size: int) -> DeviceArray:
        assert torch is not None
        try:
            block = torch.empty(size or 1, dtype=torch.uint8, device=owner.device)
        except torch.cuda.OutOfMemoryError:
            return own(size)
        layout = _BYTE, (size,), (1,)
        return make(Borrowed(block, home, True), home._gpu, block.data_ptr(), *layout)

    return of_pytorch if torch and isinstance(owner, torch.Tensor) else of_cupy


def borrow_dlpack(array: Any, kind: int, ordinal: int) -> Array | None:
    if kind not in (dlpack.CUDA, dlpack.MANAGED):
        return None
    capsule, found = dlpack.borrow(array, stream=streams.LEGACY_HANDLE)
    pointer, dtype, shape, strides, writable = found
    home, strides = streams.adopt(ordinal, 0), strides or layouts.packed_strides(dtype, shape)
    return make(Borrowed(capsule, home, False), home._gpu, pointer, dtype, shape, strides, writable)


def borrow_by_interface(array: Any) -> Array | Unusable | None:
    interface = getattr(array, "__cuda_array_interface__", None)
    if interface is None:
        return None
    if interface.get("mask") is not None:
        return MASKED
    dtype, shape = np.dtype(interface["typestr"]), tuple(map(int, interface["shape"]))
    if dtype.kind == "V" and "descr" in interface:
        dtype = np.lib.format.descr_to_dtype(interface["descr"])
    pointer, read_only = interface["data"]
    strides = tuple(map(int, interface.get("strides") or layouts.packed_strides(dtype, shape)))
    ordinal = 0
    if 0 not in shape:
        attribute = driver.api().CUpointer_attribute.CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL
        status, ordinal = driver.api().cuPointerGetAttribute(attribute, pointer)
        if status:
            return Unusable(
                "an array whose pointer no GPU knows", "Check that it is still allocated."
            )
    home = streams.adopt(ordinal, interface.get("stream") or 0)
    borrowed = Borrowed(array, home, False)
    return make(borrowed, home._gpu, pointer or 0, dtype, shape, strides, not read_only)
