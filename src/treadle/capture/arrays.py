"""What the compiler and the launcher need to know about an array, on any device."""

from typing import Any, TypeAlias

import numpy as np

# Sizes and byte offsets up to this limit are handled in 32 bits. The gap below 2**31 keeps
# `index + small constant`, and the lanes past the end of a range, from overflowing.
NARROW_LIMIT = 2**31 - 2**21

ELEMENT_TYPES = {
    np.dtype(name): name
    for name in (
        *("bool", "int8", "int16", "int32", "int64"),
        *("uint8", "uint16", "uint32", "uint64", "float32", "float64"),
    )
}


class DeviceArray:
    """The layout of an array in a GPU's memory. Strides are in bytes, as in NumPy."""

    __slots__ = ("_ordinal", "_pointer", "dtype", "shape", "strides")

    _ordinal: int
    _pointer: int
    dtype: np.dtype[Any]
    shape: tuple[int, ...]
    strides: tuple[int, ...]


AnyArray: TypeAlias = np.ndarray[Any, Any] | DeviceArray


def address_of(array: AnyArray) -> int:
    """The address of the element whose indices are all zero."""
    if isinstance(array, DeviceArray):
        return array._pointer
    address: int = array.ctypes.data
    return address


def refusal(array: AnyArray) -> str | None:
    """Why no kernel can take this array, as `cause|remedy`; None if one can."""
    if type(array) is not np.ndarray and hasattr(array, "filled") and hasattr(array, "mask"):
        return "a masked array|Pass `.filled(value)`, or `.data` and `.mask` as two arrays."
    if array.dtype in ELEMENT_TYPES:
        return None
    if not array.dtype.isnative:
        return (
            f"an array in non-native byte order ({array.dtype.str})|"
            'Convert it with `.astype(a.dtype.newbyteorder("="))`.'
        )
    return f"an array of {array.dtype}|Convert it to a bool, integer or float dtype with `.astype`."


def describe_array(array: AnyArray) -> tuple[Any, ...]:
    """The properties that a kernel is specialised on: never the sizes themselves."""
    reason = refusal(array)
    if reason is not None:
        return ("refused", reason)
    shape, strides, item_size = array.shape, array.strides, array.dtype.itemsize
    span = item_size
    for size, stride in zip(shape, strides, strict=True):
        # An axis of stride zero takes no bytes, but its indices must still fit.
        span += (size - 1) * (abs(stride) or 1) if size else 0
    unit_stride = bool(shape) and (strides[-1] == item_size or shape[-1] <= 1 or 0 in shape)
    on_gpu = isinstance(array, DeviceArray)
    return (
        "array",
        ELEMENT_TYPES[array.dtype],
        len(shape),
        unit_stride,
        isinstance(array, DeviceArray) or array.flags.aligned,
        span <= NARROW_LIMIT,
        "cuda" if on_gpu else "cpu",
    )
