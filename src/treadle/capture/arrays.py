"""What the compiler and the launcher need to know about an array, on any device."""

import ctypes
import functools
import math
from collections.abc import Iterable
from typing import Any, TypeAlias

import numpy as np

from treadle.registry import HOST
from treadle.tuples import NamedTuple

# Sizes and byte offsets up to this limit are handled in 32 bits. The gap below 2**31 keeps
# `index + small constant`, and the lanes past the end of a range, from overflowing.
NARROW_LIMIT = 2**31 - 2**21
# The most bytes that a GPU's thread loads or stores at once.
WIDEST_ACCESS = 16

ELEMENT_TYPES = {
    np.dtype(name): name
    for name in (
        *("bool", "int8", "int16", "int32", "int64"),
        *("uint8", "uint16", "uint32", "uint64"),
        *("float16", "float32", "float64", "complex64", "complex128"),
    )
}


class DeviceArray:
    """The layout of an array in an accelerator's memory. Strides are in bytes, as in NumPy."""

    __slots__ = ("_device", "_memory", "_pointer", "_writable", "dtype", "shape", "strides")

    _device: Any  # a `Device` of the runtime
    _memory: Any  # that device's record of the allocation
    _pointer: int
    _writable: bool
    dtype: np.dtype[Any]
    """The type of the elements."""
    shape: tuple[int, ...]
    """The size of each axis."""
    strides: tuple[int, ...]
    """The bytes from one element to the next, along each axis."""


class Unusable:
    """Stands for a value that no kernel can take. `what` names it, as in "a masked array"."""

    def __init__(self, what: str, remedy: str, is_array: bool = True) -> None:
        self.what, self.remedy, self.is_array = what, remedy, is_array


AnyArray: TypeAlias = np.ndarray[Any, Any] | DeviceArray
ARRAYS = (np.ndarray, DeviceArray)


class Tracked(Unusable):
    """An array that PyTorch or JAX is differentiating or tracing. See `frameworks/`.

    Only code that reads no elements may use `view`, which in a trace has none of its own.
    """

    def __init__(self, what: str, remedy: str, view: AnyArray) -> None:
        super().__init__(what, remedy)
        self.view = view


class SequenceMemory:
    """The base of an array that views one of Python's sequences, such as `bytes`."""

    def __init__(self, sequence: Any) -> None:
        self._view = np.asarray(memoryview(sequence))
        self.__array_interface__ = self._view.__array_interface__


def stand_in(shape: Iterable[int], dtype: Any) -> np.ndarray[Any, Any]:
    """An array of zeros that takes no memory."""
    return np.broadcast_to(np.zeros((), dtype), tuple(shape))


def untracked(value: Any) -> Any:
    return value.view if isinstance(value, Tracked) else value


def is_writable(array: AnyArray) -> bool:
    return array._writable if isinstance(array, DeviceArray) else array.flags.writeable


def address_of(array: AnyArray) -> int:
    """The address of the element whose indices are all zero."""
    if not isinstance(array, np.ndarray):
        return array._pointer
    # It is an ndarray's first field. `array.ctypes` would take microseconds to give it.
    return ctypes.c_uint64.from_address(id(array) + object.__basicsize__).value


def bounds_of(array: AnyArray) -> tuple[int, int]:
    """The address of its first byte, and the one after its last."""
    start = address_of(array)
    low, high = _reach(array.shape, array.strides, array.dtype.itemsize)
    return start + low, start + high


@functools.lru_cache(maxsize=256)
def _reach(shape: tuple[int, ...], strides: tuple[int, ...], item_size: int) -> tuple[int, int]:
    """The bytes that an array spans, counted from its first element."""
    if 0 in shape:
        return 0, 0
    spans = [(size - 1) * stride for size, stride in zip(shape, strides, strict=True)]
    return sum(min(span, 0) for span in spans), sum(max(span, 0) for span in spans) + item_size


def is_broadcast(shape: tuple[int, ...], strides: tuple[int, ...]) -> bool:
    """Whether several elements lie at one address, along an axis of stride zero."""
    if 0 not in strides or 0 in shape:
        return False
    return any(size > 1 and not stride for size, stride in zip(shape, strides, strict=True))


def may_overlap(first: AnyArray, second: AnyArray) -> bool:
    """By their bounds alone, which is quick."""
    if isinstance(first, np.ndarray):
        return isinstance(second, np.ndarray) and np.may_share_memory(first, second)
    if isinstance(second, np.ndarray):
        return False
    low, high = _reach(first.shape, first.strides, first.dtype.itemsize)
    start, end = _reach(second.shape, second.strides, second.dtype.itemsize)
    distance = second._pointer - first._pointer
    return low < distance + end and distance + start < high


def clusters_of(arrays: Iterable[AnyArray]) -> list[list[Any]]:
    """The arrays that are not empty, with those whose bounds overlap put together."""
    clusters: list[list[AnyArray]] = []
    end = 0
    for array in sorted((a for a in arrays if 0 not in a.shape), key=bounds_of):
        low, high = bounds_of(array)
        if low >= end:
            clusters.append([])
        clusters[-1].append(array)
        end = max(end, high)
    return clusters


def element_name(dtype: np.dtype[Any]) -> str | None:
    """Text that tells a dtype from all others, or None if no kernel can hold its elements."""
    if dtype.names is None:
        return ELEMENT_TYPES.get(dtype)
    if dtype.hasobject or not dtype.names or not dtype.itemsize:
        return None
    return dtype.type.__name__ + _structure_name(dtype)


@functools.lru_cache(maxsize=256)
def _structure_name(dtype: np.dtype[Any]) -> str:
    fields_of: Any = dtype.fields
    fields = []
    for name in dtype.names or ():
        field, offset = fields_of[name][:2]
        fields.append((name, element_name(field.base) or field.base.str, field.shape, offset))
    return repr((fields, dtype.itemsize))


def alignment_of(dtype: np.dtype[Any]) -> int:
    """What the address of each element of an "aligned" array is a multiple of.

    NumPy asks nothing of a packed structure, though its fields are often aligned all the same.
    """
    if dtype.names is None:
        return dtype.alignment
    widest = max((alignment_of(dtype[name].base) for name in dtype.names), default=1)
    return math.gcd(widest, dtype.itemsize)


def useful_alignments(dtype: np.dtype[Any]) -> set[int]:
    """That of an element's parts, and the one that lets a GPU move several of them at once."""
    return {alignment_of(dtype), math.gcd(dtype.itemsize, WIDEST_ACCESS)}


def _alignment(array: AnyArray) -> int:
    """The greatest useful alignment that every element has, or 0 if they have none."""
    if isinstance(array, np.ndarray) and array.dtype.kind not in "cV":
        return alignment_of(array.dtype) if array.flags.aligned else 0
    steps = (stride for size, stride in zip(array.shape, array.strides, strict=True) if size > 1)
    common = 0 if 0 in array.shape else math.gcd(address_of(array), *steps)
    return max((n for n in useful_alignments(array.dtype) if common % n == 0), default=0)


def refusal(array: AnyArray) -> Unusable | None:
    """Why no kernel can take this array, or None if one can."""
    if type(array) is not np.ndarray and hasattr(array, "filled") and hasattr(array, "mask"):
        return Unusable(
            "a masked array", "Pass `.filled(value)`, or `.data` and `.mask` as two arrays."
        )
    if element_name(array.dtype) is not None:
        return None
    if not array.dtype.isnative:
        return Unusable(
            f"an array in non-native byte order ({array.dtype.str})",
            'Convert it with `.astype(a.dtype.newbyteorder("="))`.',
        )
    return Unusable(
        f"an array of {array.dtype}", "Convert it to a bool or number dtype with `.astype`."
    )


class ArrayFingerprint(NamedTuple):
    """The properties of an array that a kernel is specialised on: never the sizes themselves."""

    kind: str  # "array"
    name: str  # of its elements
    rank: int
    unit_stride: bool  # along the last axis
    alignment: int
    narrow: bool  # whether its offsets fit 32 bits
    device: str  # the kind
    is_sequence: bool  # whether it views one of Python's, whose operators are not NumPy's


def describe_array(array: AnyArray) -> ArrayFingerprint:
    """For one that has no `refusal`."""
    shape, strides, item_size = array.shape, array.strides, array.dtype.itemsize
    span = item_size
    for size, stride in zip(shape, strides, strict=True):
        # An axis of stride zero takes no bytes, but its indices must still fit.
        span += (size - 1) * (abs(stride) or 1) if size else 0
    unit_stride = bool(shape) and (strides[-1] == item_size or shape[-1] <= 1 or 0 in shape)
    fields = (
        "array",
        element_name(array.dtype),
        len(shape),
        unit_stride,
        _alignment(array),
        span <= NARROW_LIMIT,
        HOST if isinstance(array, np.ndarray) else array._device.kind,
        isinstance(array, np.ndarray) and isinstance(array.base, SequenceMemory),
    )
    return tuple.__new__(ArrayFingerprint, fields)  # Its constructor is slow for every launch.
