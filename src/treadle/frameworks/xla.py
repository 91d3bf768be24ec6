"""The handler through which XLA runs an `Operator`, by its foreign function interface (0.1).

The operator gets views of XLA's own buffers. On a GPU its work is queued on XLA's stream.
"""

import atexit
import contextlib
import ctypes
import functools
import itertools
import os
import traceback
import types
import weakref
from collections.abc import Sequence
from ctypes import POINTER, c_char_p, c_int, c_int64, c_size_t, c_void_p
from typing import Any

from treadle.capture.adapters import adapted
from treadle.frameworks.operators import Operator
from treadle.registry import ACCELERATORS, HOST
from treadle.runtime import layouts
from treadle.runtime.devices import find_device

_NAME = "treadle"
_METADATA, _UNKNOWN_ERROR = 1, 2


def _structure(**fields: Any) -> Any:
    """Each of XLA's starts with its size and a list of extensions."""
    own = [("size", c_size_t), ("extension", c_void_p), *fields.items()]
    return type("Structure", (ctypes.Structure,), {"_fields_": own})


class _Extension(ctypes.Structure):
    _fields_ = (("size", c_size_t), ("type", c_int), ("next", c_void_p), ("metadata", c_void_p))


_Function = ctypes.CFUNCTYPE(c_void_p, c_void_p)
_Version = _structure(major=c_int, minor=c_int)
_Api = _structure(
    version=_Version,
    internal=c_void_p,
    **dict.fromkeys(("new_error", "message", "drop_error", "register", "stream"), _Function),
)
_List = _structure(count=c_int64, types=c_void_p, items=POINTER(c_void_p))
_Attributes = _structure(count=c_int64, types=c_void_p, names=c_void_p, items=POINTER(c_void_p))
_Frame = _structure(
    api=POINTER(_Api),
    context=c_void_p,
    stage=c_int,
    arguments=_List,
    results=_List,
    attributes=_Attributes,
)
_Buffer = _structure(dtype=c_int, data=c_void_p)
_NewError = _structure(message=c_char_p, code=c_int)
_GetStream = _structure(context=c_void_p, stream=c_void_p)

# A key starts anywhere, so that XLA's persistent cache never finds code with another process's.
_KEYS = itertools.count(int.from_bytes(os.urandom(7)))
_TARGETS: weakref.WeakValueDictionary[int, "Target"] = weakref.WeakValueDictionary()


class Target:
    """One call in a program of XLA's, which must keep it alive."""

    def __init__(
        self, operator: Operator, arguments: Sequence[Any], results: Sequence[Any]
    ) -> None:
        self.operator, self.arguments, self.results = operator, arguments, results
        self.key = next(_KEYS)
        _TARGETS[self.key] = self


def _view(buffer: int, aval: Any, stream: int | None, writable: bool) -> Any:
    address, shape = _Buffer.from_address(buffer).data or 0, tuple(aval.shape)
    if stream is None:
        return layouts.array_at(address, aval.dtype, shape, None, None, writable)
    interface = {"shape": shape, "typestr": aval.dtype.str, "data": (address, not writable)}
    return adapted(types.SimpleNamespace(__cuda_array_interface__=interface | {"stream": stream}))


def _stream_of(frame: Any) -> int:
    request = _GetStream(ctypes.sizeof(_GetStream), None, frame.context, None)
    if frame.api.contents.stream(ctypes.addressof(request)):
        raise RuntimeError("XLA has given no stream")
    return int(request.stream or 0)


def _execute(frame: Any, kind: str) -> None:
    key = c_void_p.from_address(frame.attributes.items[0] + ctypes.sizeof(c_void_p)).value
    target = _TARGETS[c_int64.from_address(key or 0).value]
    stream = None if kind == HOST else _stream_of(frame)
    # The current GPU is XLA's. Choosing the queue first makes sure that Treadle has opened it.
    with find_device(kind).queue(None if stream is None else types.SimpleNamespace(ptr=stream)):
        arrays, outputs = (
            [_view(buffers.items[n], aval, stream, writable) for n, aval in enumerate(avals)]
            for buffers, avals, writable in (
                (frame.arguments, target.arguments, False),
                (frame.results, target.results, True),
            )
        )
        for output, result in zip(outputs, target.operator(*arrays), strict=True):
            result = adapted(result)
            shape = tuple(getattr(result, "shape", ()))
            if shape != output.shape and (output.shape or shape != (1,)):
                raise ValueError(
                    f"a result of `{target.operator.name}` has the shape {shape}, and it was "
                    f"traced with {output.shape}: its shape depends on the data"
                )
            (output if shape == output.shape else output[None])[...] = result


def _handle(kind: str, address: int) -> int | None:
    frame = _Frame.from_address(address)
    if (
        frame.extension
        and (extension := _Extension.from_address(frame.extension)).type == _METADATA
    ):
        version = _Version.from_address(extension.metadata + ctypes.sizeof(c_size_t))
        version.size, version.major, version.minor = ctypes.sizeof(_Version), 0, 1
        return None
    try:
        _execute(frame, kind)
    except BaseException as error:  # It cannot pass through XLA.
        text = "".join(traceback.format_exception_only(error)).encode(errors="replace")
        request = _NewError(ctypes.sizeof(_NewError), None, text, _UNKNOWN_ERROR)
        return frame.api.contents.new_error(ctypes.addressof(request))  # type: ignore[no-any-return]
    return None


_HANDLERS = {kind: _Function(functools.partial(_handle, kind)) for kind in (HOST, ACCELERATORS[0])}


@functools.cache
def registered(jax: Any) -> str:
    """The name of the handler."""
    for kind, handler in _HANDLERS.items():
        platform = kind if kind == HOST else kind.upper()
        jax.ffi.register_ffi_target(_NAME, jax.ffi.pycapsule(handler), platform=platform)
    atexit.register(_drain, jax)
    return _NAME


def _drain(jax: Any) -> None:
    """XLA's threads cannot call Python once that has begun to shut down."""
    for array in jax.live_arrays():
        with contextlib.suppress(RuntimeError):
            array.block_until_ready()
