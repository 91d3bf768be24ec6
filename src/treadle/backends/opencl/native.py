"""Loads `launch.ll`, and finds for it the OpenCL functions that PyOpenCL calls."""

import ctypes
import functools
import os
from typing import Any

from treadle.backends.opencl import driver
from treadle.backends.opencl.context import Context
from treadle.backends.opencl.manifest import MOST_BUFFERS, OFFSET_BITS, OFFSET_MASK
from treadle.backends.opencl.memory import HANDLES, locate
from treadle.errors import CompileError
from treadle.runtime.native import pieces

_CALLS = ("clSetKernelArg", "clEnqueueNDRangeKernel", "clEnqueueReadBuffer", "clFlush")
FAILURE_WORD = 7  # of a device's words


def _constants(target: object) -> str:
    given = {
        "offset_bits": OFFSET_BITS,
        "offset_mask": OFFSET_MASK,
        "last_buffer": MOST_BUFFERS - 1,
    }
    return "".join(f"@{name} = private constant i64 {number}\n" for name, number in given.items())


PIECE = pieces.Piece("opencl", os.path.dirname(__file__), ("launch.ll",), _constants)


@functools.cache
def functions() -> Any:
    """`launch`, `fetch` and `wait`, or None if launches must keep to Python."""
    try:
        return _addresses() and pieces.load(PIECE, ("launch", "fetch", "wait"))
    except (CompileError, OSError, AttributeError):
        return None


@functools.cache
def _addresses() -> tuple[int, ...]:
    """A search of PyOpenCL's own library goes on to the loader that it was linked with."""
    library = ctypes.CDLL("OpenCL" if os.name == "nt" else driver.api()._cl.__file__)
    return tuple(ctypes.cast(library[name], ctypes.c_void_p).value or 0 for name in _CALLS)


def words_of(device: Context) -> Any:
    """Each user has its own, since the last is written."""
    status = locate(device.status.address)[0].int_ptr
    own = device.commands.int_ptr, HANDLES.ctypes.data, status, 0
    return (ctypes.c_uint64 * (FAILURE_WORD + 1))(*_addresses(), *own)
