"""Finds the stream of a launch, in a stub."""

import functools
import sys
from collections.abc import Callable

from treadle.backends.cuda import streams
from treadle.backends.cuda.context import Context
from treadle.runtime.stubs.assembler import STREAM, Assembler


class StreamRegisters:
    """The registers that describe the stream of a launch. `chosen` is today's `stream=`.

    The stub is shorter if it can count on the default stream, which is then every library's.
    """

    def __init__(self, code: Assembler, gpu: Context, chosen: object) -> None:
        self._code, self._ordinal = code, gpu.ordinal
        self._checked: set[object] = set()
        default, self._today = streams.adopt(gpu.ordinal, 0), streams.choose(gpu.ordinal, chosen)
        self.is_default = chosen is None and self._today is default and _expect_default(code, gpu)
        if self.is_default:
            self.stream, self.alone = code.object(default), code.object(default._alone)
            self.handle = code.number(0)
        else:
            self.stream = code.apply(functools.partial(streams.choose, gpu.ordinal), STREAM)
            self.alone = code.attribute(self.stream, "_alone")
            self.handle = code.call("PyLong_AsVoidPtr", code.attribute(self.stream, "_handle"))

    def mark(self) -> int | None:
        """The event to record after the launch, if the stream is another library's."""
        if self.is_default:
            return None
        code, is_lent = self._code, self._today._is_lent
        code.expect_object(code.attribute(self.stream, "_is_lent"), is_lent)
        return code.integer(code.attribute(self.stream, "_mark")) if is_lent else None

    def expect_current(self, of_library: Callable[[int], streams.Stream]) -> None:
        """Guard that it is a library's current stream."""
        if not self.is_default and of_library not in self._checked:
            self._checked.add(of_library)
            code = self._code
            code.compare(code.apply(of_library, code.object(self._ordinal)), self.stream)


def _expect_default(code: Assembler, gpu: Context) -> bool:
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
        code.expect_object(code.call_without_arguments(torch.cuda.is_initialized), False)
    if cupy and of_cupy:
        current = code.apply(of_cupy, ordinal)
        with code.unless_at(code.emit("locate", current), 0, code.object(cupy.cuda.Stream.null)):
            code.expect_object(code.attribute(current, "ptr"), 0)
    return True
