"""Finds where CuPy keeps an array's fields. Asking for them takes as long as CuPy's own launch."""

import ctypes
import functools
import itertools
from typing import Any

import numpy as np

from treadle.tuples import NamedTuple

# Numbers that nothing else in the sample is likely to hold. Its memory is never touched.
_POINTER, _DEVICE, _SHAPE = 0x123456789A00, 12345, (2, 3, 5, 7, 11)


class Fields(NamedTuple):
    """Offsets in bytes. The shape and the strides are C++ vectors: a start, and then an end."""

    shape: int
    strides: int
    is_contiguous: int  # a C int
    dtype: int
    data: int
    pointer: int  # within `data`
    device: int  # a C int within `data`


def _contents(value: object, kind: Any = ctypes.c_uint64) -> list[int]:
    count = type(value).__basicsize__ // ctypes.sizeof(kind)
    return [*(kind * count).from_address(id(value))]


def _vector(words: list[int], numbers: tuple[int, ...]) -> int:
    for n, (start, end) in enumerate(itertools.pairwise(words)):
        if end - start == 8 * len(numbers) and start > 2**16 and not start % 8:
            if tuple((ctypes.c_int64 * len(numbers)).from_address(start)) == numbers:
                return 8 * n
    raise ValueError


@functools.cache
def fields_of(cupy: Any) -> Fields | None:
    """By looking for the values of a sample in it. None if this version keeps them otherwise."""
    try:
        data = cupy.cuda.MemoryPointer(cupy.cuda.UnownedMemory(_POINTER, 2**20, None, _DEVICE), 0)
        sample, other = (cupy.ndarray(_SHAPE, np.int16, data, order=order) for order in "CF")
        words = _contents(sample)
        flags = zip(*(_contents(each, ctypes.c_uint32) for each in (sample, other)), strict=True)
        (flag,) = (4 * n for n, pair in enumerate(flags) if pair == (1, 0))
        return Fields(
            *(_vector(words, sample.shape), _vector(words, sample.strides), flag),
            *(8 * words.index(id(sample.dtype)), 8 * words.index(id(data))),
            8 * _contents(data).index(_POINTER),
            4 * _contents(data, ctypes.c_uint32).index(_DEVICE),
        )
    except Exception:
        return None
