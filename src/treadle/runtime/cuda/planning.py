"""The end of a plan that launches on a GPU.

Any need to order streams, to report a failure or to join a graph is left to the Python path.
"""

import ctypes
import functools
import sys
from collections.abc import Callable, Mapping, Sequence

from treadle.capture.arrays import DeviceArray
from treadle.runtime.cuda import driver, streams
from treadle.runtime.cuda.device import Gpu
from treadle.runtime.cuda.ordering import HANDOVERS, Memory
from treadle.runtime.plans.assembler import LOW_HALF, STREAM, Assembler


def plan_launch(
    code: Assembler,
    gpu: Gpu,
    name: str,
    function: int,
    check: Callable[[int], None],
    shape: Sequence[int],
    data: int,
    arrays: Mapping[int, bool],
    chosen: object,
) -> None:
    """`arrays` says of each array's register whether it is written. `chosen` is today's stream.

    `check` raises the exception for the driver's status, if there is one.
    The plan is shorter if it can count on the default stream, or on the context being current.
    """
    zero, default = code.number(0), streams.adopt(gpu.ordinal, 0)
    code.expect_at(code.number(ctypes.addressof(gpu.faults.words)), 0, zero)
    if chosen is None and streams.choose(gpu.ordinal) is default and _expect_default(code, gpu):
        stream, alone, handle = code.object(default), code.object(default._alone), zero
    else:
        stream = code.apply(functools.partial(streams.choose, gpu.ordinal), STREAM)
        alone = code.attribute(stream, "_alone")
        handle = code.call("PyLong_AsVoidPtr", code.attribute(stream, "_handle"))
    handovers = code.number(ctypes.addressof(HANDOVERS))
    before = code.load(handovers, 0)
    for array, written in arrays.items():
        users = code.slot(code.slot(array, DeviceArray, "_memory"), Memory, "streams")
        if written:
            code.compare(users, alone)
        else:
            code.expect(code.call("PySequence_Contains", users, stream), 1, LOW_HALF)

    def ask(question: str, *arguments: int) -> tuple[int, int]:
        answer = code.words(0)
        return code.call(driver.address(question), *arguments, code.emit("locate", answer)), answer

    is_current = int(driver.call("cuCtxGetCurrent")) == gpu.context
    if is_current:
        code.expect(ask("cuCtxGetCurrent")[1], gpu.context)
    if handle != zero:
        status, capturing = ask("cuStreamIsCapturing", handle)
        code.expect(status, 0, LOW_HALF)
        code.expect(capturing, 0)
    code.apply(driver.RECENT.append, code.object(name))
    parameters = code.emit("locate", code.emit("locate", data))
    if not is_current:
        status = code.call(driver.address("cuCtxPushCurrent"), code.number(gpu.context))
        code.expect(status, 0, LOW_HALF)
    launch = code.number(driver.address("cuLaunchKernel"))
    status = code.launch(launch, code.number(function), *shape, zero, handle, parameters, zero)
    if not is_current:
        ask("cuCtxPopCurrent")
    code.emit("doubt", before, code.load(handovers, 0), status)
    code.apply(lambda word: check(word & LOW_HALF), code.take("PyLong_FromLongLong", status))
    for array, written in arrays.items():
        memory = code.slot(array, DeviceArray, "_memory")
        claim = code.attribute(memory, "claim_to_write" if written else "claim_to_read")
        code.take("PyObject_CallOneArg", claim, stream)


def _expect_default(code: Assembler, gpu: Gpu) -> bool:
    """Guard, without running Python code, that `streams.choose` still gives the default stream."""
    torch, cupy = modules = [sys.modules.get(name) for name in ("torch", "cupy")]
    try:
        of_pytorch = torch and torch.cuda.is_initialized() and torch._C._cuda_getCurrentRawStream
        of_cupy = cupy and cupy.cuda.get_current_stream
    except AttributeError:
        return False
    if streams.ENTERED.get() or (of_cupy and of_cupy(gpu.ordinal).ptr):
        return False
    ordinal = code.object(gpu.ordinal)
    code.expect_object(STREAM, None)
    code.expect_object(code.apply(streams.ENTERED.get, code.object(())), ())
    for name, module in zip(("torch", "cupy"), modules, strict=True):
        if module is None:
            code.expect(code.call("PyDict_GetItem", code.object(sys.modules), code.object(name)), 0)
    if of_pytorch:
        code.expect_object(code.apply(of_pytorch, ordinal), 0)
    elif torch:
        started = code.take("PyObject_CallNoArgs", code.object(torch.cuda.is_initialized))
        code.expect_object(started, False)
    if of_cupy:
        code.expect_object(code.attribute(code.apply(of_cupy, ordinal), "ptr"), 0)
    return True
