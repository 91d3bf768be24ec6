"""Views other libraries' arrays without copying: as NumPy arrays, or elsewhere as `tr.Array`s."""

import functools
import operator
import sys
import types
from collections.abc import Callable, Sequence
from typing import Any, Protocol

import numpy as np

from treadle.capture.arrays import ELEMENT_TYPES, SequenceMemory, Tracked, Unusable, stand_in
from treadle.capture.overrides import refusal_of
from treadle.errors import DeviceError
from treadle.registry import ACCELERATORS, backend
from treadle.runtime import dlpack, layouts, tensors

MASKED = Unusable("a masked array", "Pass its data and its mask as two arrays.")
_LOST = (
    "Here Treadle would cut it out of JAX's trace. Pass it as an argument of a `tr.jit` function "
    "or a library's call."
)


class Lender(Protocol):
    """How a back end views arrays on its devices. Each gives None for one that is elsewhere."""

    def viewer(self, cls: type) -> Callable[[Any], Any] | None:
        """For a library whose arrays are always on such a device."""

    def borrow_tensor(self, tensor: Any, pointer: int, *layout: Any) -> Any:
        """`layout` is a PyTorch tensor's dtype, shape and strides, as NumPy gives them."""

    def borrow_dlpack(self, array: Any, kind: int, ordinal: int) -> Any: ...

    def borrow_by_interface(self, array: Any) -> Any: ...


@functools.cache
def _lenders() -> list[Lender]:
    return [backend(kind, "device") for kind in ACCELERATORS]


def viewer(cls: type) -> Callable[[Any], Any]:
    """The function that views instances of a class. It gives `Unusable` for one that it cannot."""
    if issubclass(cls, getattr(sys.modules.get("torch"), "Tensor", ())):
        return from_pytorch
    for lender in _lenders():
        if (view := lender.viewer(cls)) is not None:
            return view
    if issubclass(cls, getattr(sys.modules.get("jax.core"), "Tracer", ())):
        return _from_tracer
    return _from_dlpack if hasattr(cls, "__dlpack__") else _from_interfaces


@functools.cache
def pytorch_dtypes() -> dict[Any, np.dtype[Any]]:
    torch = sys.modules["torch"]
    return {getattr(torch, name): d for d, name in ELEMENT_TYPES.items() if hasattr(torch, name)}


def _from_tracer(tracer: Any) -> Unusable:
    if tracer.dtype not in ELEMENT_TYPES:
        return Unusable(f"a JAX tracer of {tracer.dtype}", "Convert it with `.astype`.")
    return Tracked("a JAX tracer", _LOST, stand_in(tracer.shape, tracer.dtype))


def from_pytorch(tensor: Any) -> Any:
    if (what := tensors.transformed(tensor)) and tensor.dtype in pytorch_dtypes():
        dtype = pytorch_dtypes()[tensor.dtype]
        return Tracked(what, tensors.CUT, stand_in(map(operator.index, tensor.shape), dtype))
    view = refusal_of(type(tensor)) or _view_of_tensor(tensor)
    if isinstance(view, Unusable) or not (what := tensors.differentiated(tensor)):
        return view
    return Tracked(what, tensors.CUT, view)


def _view_of_tensor(tensor: Any) -> Any:
    dtype = pytorch_dtypes().get(tensor.dtype)
    if dtype is None:
        return Unusable(f"a tensor of {tensor.dtype}", "Convert it with `.float()`.")
    if tensor.is_neg() or (dtype.kind == "c" and tensor.is_conj()):
        return Unusable("a lazily conjugated tensor", "Pass `.resolve_conj().resolve_neg()`.")
    try:
        pointer = tensor.data_ptr()
        shape = tuple(map(operator.index, tensor.shape))  # Within a trace, sizes are tensors.
        strides = tuple([stride * dtype.itemsize for stride in tensor.stride()])
    except RuntimeError:
        return Unusable("a tensor with no strided memory", "Pass `.to_dense()`, or its parts.")
    if not pointer and 0 not in shape:
        return Unusable("a tensor with no memory", "Pass a real one.")
    if tensor.is_cpu:
        return layouts.array_at(pointer, dtype, shape, strides, tensor)
    for lender in _lenders():
        if (view := lender.borrow_tensor(tensor, pointer, dtype, shape, strides)) is not None:
            return view
    return Unusable(f"a tensor on {tensor.device}", "Move it with `.cpu()`.")


def _from_dlpack(array: Any) -> Any:
    try:
        kind, ordinal = array.__dlpack_device__()
        if kind in (dlpack.CPU, dlpack.PINNED):
            capsule, (pointer, dtype, shape, strides, writable) = dlpack.borrow(array)
            return layouts.array_at(pointer, dtype, shape, strides, capsule, writable)
        for lender in _lenders():
            if (view := lender.borrow_dlpack(array, kind, ordinal)) is not None:
                return view
    except DeviceError:
        raise
    except Exception as error:  # Libraries differ in what they raise for an array of strings.
        cause = str(error).partition("\n")[0]
        return Unusable(f"an array that DLPack cannot share ({cause})", "Convert it first.")
    return Unusable(f"an array on DLPack device type {int(kind)}", "Copy it to the host.")


def _from_interfaces(array: Any) -> Any:
    """By an accelerator's array interface, NumPy's own, or the buffer protocol."""
    try:
        for lender in _lenders():
            if (view := lender.borrow_by_interface(array)) is not None:
                return view
        return _on_host(array)
    except DeviceError:
        raise
    except Exception as error:
        cause = str(error).partition("\n")[0]
        remedy = "Convert it to a NumPy array first."
        return Unusable(f"an array that cannot be viewed in place ({cause})", remedy)


def _on_host(array: Any) -> Any:
    """NumPy is shown only the memory, as it would take `bytes` for a string, or make a copy."""
    if isinstance(array, Sequence) and not isinstance(array, memoryview):
        return np.asarray(SequenceMemory(array))
    interface = getattr(array, "__array_interface__", None)
    if interface is not None and interface.get("mask") is not None:
        return MASKED
    if interface is None or interface.get("data") is None:
        return np.asarray(array if interface else memoryview(array))
    return np.asarray(types.SimpleNamespace(__array_interface__=interface, holder=array))
