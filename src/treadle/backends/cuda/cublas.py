"""Multiplies matrices with cuBLAS, where it is installed."""

import ctypes
import functools
import threading
from collections.abc import Sequence
from typing import Any

import numpy as np

from treadle.backends.cuda import streams
from treadle.backends.cuda.ordering import using
from treadle.capture.arrays import DeviceArray
from treadle.errors import DeviceError

_LETTERS = {"f": "S", "d": "D", "F": "C", "D": "Z"}
_lock = threading.Lock()


@functools.cache
def _library() -> ctypes.CDLL | None:
    try:
        from cuda import pathfinder

        return ctypes.CDLL(pathfinder.load_nvidia_dynamic_lib("cublas").abs_path)
    except (ImportError, OSError, RuntimeError):
        return None


def is_installed() -> bool:
    return _library() is not None


def _call(name: str, *arguments: Any) -> None:
    if status := getattr(_library(), name)(*arguments):
        raise DeviceError(f"{name} failed with cuBLAS status {status}")


@functools.cache
def _handle(ordinal: int) -> ctypes.c_void_p:
    """The GPU's context must be current."""
    handle = ctypes.c_void_p()
    _call("cublasCreate_v2", ctypes.byref(handle))
    return handle


@functools.cache
def _one_and_zero(dtype: np.dtype[Any]) -> list[bytes]:
    return [np.array(number, dtype).tobytes() for number in (1, 0)]


def multiply(operands: Sequence[tuple[DeviceArray, Any]]) -> bool:
    arrays, (product, first, second) = zip(*operands, strict=True)
    dtype, ordinal = arrays[0].dtype, arrays[0]._device.ordinal
    if not is_installed() or any(array._pointer % dtype.itemsize for array in arrays):
        return False

    def described(array: DeviceArray, matrices: Any) -> tuple[Any, ...]:
        leading = matrices.strides[1 if matrices.is_row_major else 2]
        return ctypes.c_void_p(array._pointer), leading, ctypes.c_longlong(matrices.strides[0])

    # cuBLAS is column-major, so it is asked for the transpose: right.T @ left.T.
    result, left, right = (described(*operand) for operand in operands)
    count, rows, columns = product.shape
    turned = (int(not second.is_row_major), int(not first.is_row_major))
    sizes = (columns, rows, first.shape[2])
    one, zero = _one_and_zero(dtype)
    stream = streams.choose(ordinal)
    with _lock, using(stream, arrays[1:], arrays[:1]):
        handle = _handle(ordinal)
        _call("cublasSetStream_v2", handle, ctypes.c_void_p(stream.handle))
        name, head = f"cublas{_LETTERS[dtype.char]}gemm", (handle, *turned, *sizes, one)
        if count == 1:  # This routine has more kernels to choose from, for thin products.
            _call(f"{name}_v2", *head, *right[:2], *left[:2], zero, *result[:2])
        else:
            _call(f"{name}StridedBatched", *head, *right, *left, zero, *result, count)
    return True
