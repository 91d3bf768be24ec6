"""The type of a function's result, from the front end alone. Nothing is compiled or launched.

An answer rests on recorded reads, as a kernel's code does. So it follows the function's globals and
fields, and is kept wherever code is: behind a stub's guards, in a bundle, and on disk.
"""

import functools
import json
import os
import types
from collections.abc import Sequence
from typing import Any, TypeAlias

import numpy as np

from treadle.capture.reads import Read, changed_numbers, replay
from treadle.compiler.job import Geometry, Interface, Options
from treadle.driver import following
from treadle.driver.dispatcher import InlineCache
from treadle.driver.kernel import kernel
from treadle.driver.specialise import Request, through_front_end
from treadle.errors import CompileError, ErrorCode, code_of
from treadle.language.introspection import report_type
from treadle.language.items import Const
from treadle.runtime.cache import bundles, kernels
from treadle.runtime.devices import Device, host
from treadle.runtime.native import toolchain

# A number's class, a subarray dtype for a small vector or matrix, a tuple of these, or else None.
ResultType: TypeAlias = Any

_NAMES = ["result_type", "receive", "function", "arguments", "constants"]
_PYTHONS = {"bool": bool, "int": int, "float": float, "complex": complex}
_FUNCTIONS_KEPT, _ANSWERS_KEPT = 1024, 64


def _call(receive: Any, function: Any, arguments: Any, constants: Const) -> None:
    given = [x[()] if isinstance(x, np.ndarray) and x.ndim == 0 else x for x in arguments]
    if constants:
        given = [x if c is None else c for x, c in zip(given, constants, strict=True)]
    _ = receive(function(*given))


class _Answer:
    def __init__(self, found: ResultType, reads: Sequence[Read]) -> None:
        self.type, self.reads, self.guards = found, reads, InlineCache()

    def add_stub(self, roots: Sequence[Any]) -> None:
        from treadle.runtime.stubs import assembler, guards

        if guards.layouts_are_known() and assembler.has_machine():
            code = assembler.Assembler()
            try:
                guards.Guards(code, self.reads, roots)
            except guards.ChangedError:
                return
            code.emit("move", code.number(1), into=assembler.STARTED)
            self.guards.add(code.finish())


_ANSWERS: dict[object, tuple[_Answer, ...]] = {}


def maker_of(function: Any) -> object:
    """What closures and objects that are made afresh for each call have in common."""
    cls = type(function)
    if cls is functools.partial:
        return maker_of(function.func)
    if cls is types.FunctionType or cls is types.MethodType:
        return getattr(function, "__code__", cls)
    return function.__name__ if cls is types.BuiltinFunctionType or cls is np.ufunc else cls


def result_type(
    function: Any,
    arguments: tuple[Any, ...],
    constants: tuple[Any, ...] = (),
    device: Device | None = None,
) -> ResultType:
    """The type that `function(*arguments)` has in a kernel on a device, by default the host.

    An array with no axes stands for its element. `constants`, unless it is empty, has an entry for
    each argument: a number to compile in instead, or None.
    """
    given = (report_type, function, arguments, constants)
    for answer in _ANSWERS.get((maker_of(function), device), ()) if not host().recording else ():
        for stub in answer.guards.stubs:
            if stub(_call, given, None, None):
                return answer.type
    return _resolve((_call, *given), device)[0]


def values_reached(function: Any, arguments: tuple[Any, ...], constants: Any = ()) -> list[Any]:
    """All that the same call would read, through closures and globals too."""
    return _resolve((_call, report_type, function, arguments, constants), None)[1]


def _resolve(roots: tuple[Any, ...], device: Device | None) -> tuple[ResultType, list[Any]]:
    key, recording = (maker_of(roots[2]), device), host().recording
    known = _ANSWERS.get(key, ())
    for answer in known:
        if (values := replay(answer.reads, roots)) is not None:
            if not recording and answer.guards.miss():
                answer.add_stub(roots)
            return answer.type, values
    following.refuse_followed(roots[2:])
    request = Request(
        roots, _NAMES, (False,) * 3 + (True,), Geometry(1, True, None), Options(), None
    )
    if os.environ.get("TREADLE_INTERPRET") == "1":
        return _interpreted(request, device or host())
    for answer in known[:1]:
        request.history.changing |= changed_numbers(answer.reads, roots)
    with toolchain.LOCK:
        code, reads, values = _stored_or_lowered(request, device or host())
    if len(_ANSWERS) >= _FUNCTIONS_KEPT:
        _ANSWERS.clear()
    answer = _Answer(_decoded(json.loads(code)), reads)
    _ANSWERS[key] = (answer, *known[: _ANSWERS_KEPT - 1])
    return answer.type, values


def _stored_or_lowered(request: Request, device: Device) -> tuple[bytes, Sequence[Read], list[Any]]:
    roots, recording = request.roots, host().recording
    group = kernels.group_of(request.job(device.target), "types")
    if not recording:  # It must see for itself which captured numbers change.
        if match := bundles.find(request.job(host().target), roots, host().runs, lambda *_: True):
            return match.codes[0], match.interface.reads, match.values
        entry = kernels.find(group, roots, lambda *_: True)
        if entry and (values := replay(entry.interface.reads, roots)):
            return entry.code, entry.interface.reads, values
    name = getattr(roots[2], "__name__", type(roots[2]).__name__)
    found, reads, values = _lowered(request, device, lenient=False)
    toolchain.permit_compiling(f"`{name}`", "no bundle or cache holds the type of its result")
    interface = Interface(tuple(reads), (), (), (), (), (), False, "", 0, 0)
    code = json.dumps(found, default=_encoded).encode()
    kernels.save(group, kernels.Entry(interface, code), roots, f"the result type of {name}")
    if recording:
        recording.add_result_type(request, interface, values, code)
    return code, reads, values


def _lowered(request: Request, device: Device, lenient: bool) -> tuple[Any, list[Read], list[Any]]:
    def lower() -> Any:
        from treadle.compiler.frontend.result_types import reported_type

        job, changing = request.job(device.target), request.history.changing
        return reported_type(job, request.roots, request.names, changing, lenient)

    found, recorder = through_front_end(lower, request.names[0])
    return found, recorder.reads, recorder.values


def _interpreted(request: Request, device: Device) -> tuple[ResultType, list[Any]]:
    """The interpreter also takes a function that does not compile. That one has to be run."""
    try:
        return _lowered(request, device, lenient=True)[::2]
    except CompileError as error:
        if code_of(error) is not ErrorCode.UNSUPPORTED:
            raise
    results: list[Any] = []
    kernel(_call).over(1)(results.append, *request.roots[2:])
    return _type_of(results[0]), []


def _type_of(value: Any) -> ResultType:
    if isinstance(value, tuple):
        return tuple(map(_type_of, value))
    if isinstance(value, np.ndarray):
        return np.dtype((value.dtype, value.shape))
    if isinstance(value, bool | np.bool_):
        return bool
    return type(value) if isinstance(value, int | float | complex | np.number) else None


def _encoded(found: ResultType) -> Any:
    if isinstance(found, np.dtype):
        return {"dtype": found.base.name, "shape": found.shape}
    return np.dtype(found).name if issubclass(found, np.generic) else found.__name__


def _decoded(item: Any) -> ResultType:
    if isinstance(item, list):
        return tuple(map(_decoded, item))
    if isinstance(item, dict):
        return np.dtype((item["dtype"], tuple(item["shape"])))
    return item and (_PYTHONS.get(item) or np.dtype(item).type)
