"""Reads and patches the structures inside DLPack capsules."""

import ctypes
from typing import Any

import numpy as np

from treadle.tuples import NamedTuple

CPU, CUDA, PINNED, MANAGED = 1, 2, 3, 13
VERSION = (1, 0)

_KINDS = {0: "i", 1: "u", 2: "f", 5: "c", 6: "b"}
_READ_ONLY, _COPIED = 1, 2


class Tensor(ctypes.Structure):
    """`DLTensor`. Strides count elements."""

    _fields_ = (
        ("data", ctypes.c_void_p),
        ("device_type", ctypes.c_int32),
        ("device_id", ctypes.c_int32),
        ("rank", ctypes.c_int32),
        ("code", ctypes.c_uint8),
        ("bits", ctypes.c_uint8),
        ("lanes", ctypes.c_uint16),
        ("shape", ctypes.POINTER(ctypes.c_int64)),
        ("strides", ctypes.POINTER(ctypes.c_int64)),
        ("byte_offset", ctypes.c_uint64),
    )


class _Versioned(ctypes.Structure):
    """`DLManagedTensorVersioned`. The older `DLManagedTensor` simply starts with its tensor."""

    _fields_ = (
        ("version", ctypes.c_uint32 * 2),
        ("manager", ctypes.c_void_p * 2),
        ("flags", ctypes.c_uint64),
        ("tensor", Tensor),
    )


class Contents(NamedTuple):
    address: int
    dtype: np.dtype[Any]
    shape: tuple[int, ...]
    strides: tuple[int, ...] | None
    writable: bool


_name_of = ctypes.PYFUNCTYPE(ctypes.c_char_p, ctypes.py_object)(
    ("PyCapsule_GetName", ctypes.pythonapi)
)
_pointer_of = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)


def opened(capsule: object) -> tuple[Tensor, int]:
    """A capsule's tensor and flags. The capsule is not consumed, so it still owns the memory."""
    name = _name_of(capsule)
    if name == b"dltensor":
        return Tensor.from_address(_pointer_of(capsule, name)), 0
    managed = _Versioned.from_address(_pointer_of(capsule, b"dltensor_versioned"))
    if managed.version[0] != VERSION[0]:
        raise BufferError(f"it uses DLPack {managed.version[0]}, and Treadle reads {VERSION[0]}")
    return managed.tensor, managed.flags


def as_copy(capsule: object) -> object:
    """The capsule, saying that it holds a copy. The unversioned kind has no way to."""
    if (name := _name_of(capsule)) != b"dltensor":
        _Versioned.from_address(_pointer_of(capsule, name)).flags |= _COPIED
    return capsule


def contents(capsule: object) -> Contents:
    """Raises `BufferError` for elements that NumPy has no dtype for."""
    tensor, flags = opened(capsule)
    try:
        dtype = np.dtype(f"{_KINDS[tensor.code]}{tensor.bits // 8}")
    except (KeyError, TypeError):
        dtype = np.dtype(np.void)
    if tensor.lanes != 1 or 8 * dtype.itemsize != tensor.bits:
        raise BufferError("its elements are of a type that NumPy lacks, such as bfloat16")
    strides = tensor.strides[: tensor.rank] if tensor.strides else None
    return Contents(
        (tensor.data or 0) + tensor.byte_offset,
        dtype,
        tuple(tensor.shape[: tensor.rank]) if tensor.rank else (),
        tuple(stride * dtype.itemsize for stride in strides) if strides else None,
        not flags & (_READ_ONLY | _COPIED),  # A store to a copy would be lost.
    )


def borrow(array: Any, **options: Any) -> tuple[object, Contents]:
    """A capsule that holds another library's array, and what is in it."""
    try:
        capsule = array.__dlpack__(**options, max_version=VERSION)
    except TypeError:  # Its library predates DLPack 1.0.
        capsule = array.__dlpack__(**options)
    found, is_immutable = contents(capsule), type(array).__module__.startswith("jax")
    return capsule, found._replace(writable=False) if is_immutable else found
