"""Writes a Python function that repeats a launch with arguments of the same types, quickly.

A shortcut serves only the common case, in which all is in order and no stream has to wait.
Otherwise it returns False and launches nothing, and the general path says what is wrong.
"""

import ctypes
import functools
import itertools
import struct
import sys
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from treadle.capture.adapters import EDITION
from treadle.capture.arrays import DeviceArray
from treadle.cuda.launch import Function, launch_shape, native
from treadle.cuda.parameters import Kind, Parameter, Passing
from treadle.runtime.cuda import driver, streams
from treadle.runtime.cuda.array import Array
from treadle.runtime.cuda.ordering import BLOCKING, HANDOVERS
from treadle.runtime.layouts import is_contiguous

# Takes the grid, the block, the arguments, the shared bytes and the stream.
Shortcut = Callable[[Any, Any, Sequence[Any], int, object], bool]

# A CUlaunchConfig: the grid, the block, the shared bytes, the stream, and no attributes.
_CONFIGURATION = struct.Struct("=7I4xQ16x")

# Only numbers and the fragments below go into it, and never a user's text.
_TEMPLATE = """
def shortcut(grid, block, args, shared, stream):
    {names}, = args
    before = HANDOVERS.value
    try:
        queue = choose(ordinal, stream)
        handle, shape = queue._handle, launch_shape(len(grid), *grid, *block)
        if not ({guards}) or 0 in shape or not 0 <= shared < 2**31:
            return False
        if faults[0] or module.variables is not None or EDITION.value != edition or not is_usable():
            return False
        buffers = spare.pop() if spare else new_buffers()
        pack_into(buffers[0], 0, *shape, shared, handle, {packed})
    except Exception:
        return False
    if push(context):
        return False
    try:
        if handle and (is_capturing(c_void_p(handle), buffers[2]) or buffers[2][0]):
            return False
        {recording}
        remember(name)
        status = launch(buffers[0], function, buffers[1], None)
        if status:
            raise failure(status, shape[3:], shared)
    finally:
        pop(None)
    spare.append(buffers)
    if HANDOVERS.value != before:
        {claiming}
    return True
"""

# For each library: what its array `a` must satisfy, and the array's address.
_ARRAYS = {
    "treadle": (
        "{a}._ordinal == ordinal and is_contiguous({a}.shape, {a}.strides, {size})",
        "{a}._pointer",
    ),
    "cupy": ("{a}._c_contiguous and {a}.data.device_id == ordinal", "{a}.data.ptr"),
    "torch": (
        "{a}.is_cuda and {a}.get_device() == ordinal and {a}.is_contiguous() "
        "and not {a}.is_neg() and not {a}.is_conj()",
        "{a}.data_ptr()",
    ),
}
# Another library's arrays need no ordering on that library's current stream.
_AT_HOME = {
    "treadle": "True",
    "cupy": "handle == cupy.cuda.get_current_stream(ordinal).ptr",
    "torch": "handle == torch._C._cuda_getCurrentRawStream(ordinal) "
    "and (queue._pytorch or not handle)",
}


def _library_of(given: Any, array: DeviceArray) -> str | None:
    if type(given) is Array and given is array:
        return "treadle"
    for name, cls in (("cupy", "ndarray"), ("torch", "Tensor")):
        if type(given) is getattr(sys.modules.get(name), cls, None):
            return name if getattr(array._memory, "owner", None) is given else None
    return None


def _packs_as_it_is(parameter: Parameter, given: Any) -> bool:
    """`struct` itself converts such a number, and checks its range."""
    if parameter.passing != Passing.VALUE or parameter.lanes > 1:
        return False
    if parameter.kind == Kind.REAL:
        return type(given) in (int, float, np.float32, np.float64)
    is_integer = type(given) is int or isinstance(given, np.integer)
    return is_integer and parameter.kind in (Kind.SIGNED, Kind.UNSIGNED)


@functools.lru_cache(maxsize=256)
def _compiled(text: str) -> Any:
    return compile(text, "<shortcut for a raw kernel>", "exec")


def make_shortcut(
    function: Function, args: Sequence[Any], values: Sequence[Any]
) -> Shortcut | None:
    """For the types of `args`, which have just been launched as `values`."""
    signature, scope = function.signature, _scope(function)
    guards, packed, libraries, recorded, claimed = [], [], {}, [], []
    for n, (parameter, given, value) in enumerate(
        zip(signature.parameters, args, values, strict=True)
    ):
        if not isinstance(value, DeviceArray):
            if given is not value or hasattr(given, "__dict__"):  # Its like could be an array.
                return None
            scope[f"convert{n}"] = signature.converters[n]
            packed.append(f"a{n}" if _packs_as_it_is(parameter, given) else f"convert{n}(a{n})")
            continue
        library = _library_of(given, value)
        if library is None or parameter.passing not in (Passing.POINTER, Passing.CONST_POINTER):
            return None
        fit, address = (t.format(a=f"a{n}", size=value.dtype.itemsize) for t in _ARRAYS[library])
        scope[f"dtype{n}"], libraries[library] = given.dtype, _AT_HOME[library]
        guards += [f"a{n}.dtype == dtype{n}", fit, f"(p{n} := {address})"]
        guards.append(f"not p{n} % {parameter.alignment}")
        if library == "torch":
            recorded.append(f"handle and a{n}.record_stream(queue._pytorch)")
        elif library == "treadle" and parameter.passing == Passing.POINTER:
            guards.append(f"a{n}._writable and a{n}._memory.streams == queue._alone")
        elif library == "treadle":
            guards.append(f"queue in a{n}._memory.streams")
        if library == "treadle":
            claimed.append(f"a{n}._memory.claim(queue, {parameter.passing == Passing.POINTER})")
        packed.append(f"p{n}")
    if BLOCKING or not libraries:  # Without an array, the current GPU has to be asked for.
        return None
    text = _TEMPLATE.format(
        names=", ".join(f"a{n}" for n in range(len(args))),
        guards=" and ".join([*libraries.values(), *guards]),
        packed=", ".join(packed),
        recording="; ".join(recorded),
        claiming="; ".join(claimed) or "pass",
    )
    exec(_compiled(text), scope)
    shortcut: Shortcut = scope.pop("shortcut")
    return shortcut


def _scope(function: Function) -> dict[str, Any]:
    gpu, signature = function.gpu, function.signature
    layout = struct.Struct(_CONFIGURATION.format + signature.layout.format[1:])

    def new_buffers() -> tuple[Any, Any, Any]:
        """The configuration and the arguments, the arguments' addresses, and room for an answer."""
        data = (ctypes.c_uint64 * (layout.size // 8 + 1))()
        first = ctypes.addressof(data) + _CONFIGURATION.size
        addresses = [*itertools.accumulate(signature.sizes, initial=first)]
        return data, (ctypes.c_void_p * len(addresses))(*addresses), (ctypes.c_int * 1)()

    return {
        **{name: sys.modules.get(name) for name in ("cupy", "torch")},
        **{"EDITION": EDITION, "edition": EDITION.value, "is_usable": driver.is_usable},
        **{"choose": streams.choose, "launch_shape": launch_shape, "is_contiguous": is_contiguous},
        **{"ordinal": gpu.ordinal, "faults": gpu.faults.words, "module": function.module},
        **{"spare": [], "new_buffers": new_buffers, "pack_into": layout.pack_into},
        **{"remember": driver.RECENT.append, "name": function.name, "failure": function.failure},
        **{"push": native("cuCtxPushCurrent"), "pop": native("cuCtxPopCurrent")},
        **{"is_capturing": native("cuStreamIsCapturing"), "launch": native("cuLaunchKernelEx")},
        **{"context": ctypes.c_void_p(gpu.context), "function": ctypes.c_void_p(function.ptr)},
        **{"c_void_p": ctypes.c_void_p, "HANDOVERS": HANDOVERS},
    }
