"""The queue of one call of a `tr.jit` function."""

import contextlib
import ctypes
from collections.abc import Iterator, Sequence
from typing import Any, cast

from treadle.backends.gpu.queue import Memos
from treadle.backends.opencl import native
from treadle.backends.opencl.context import Context
from treadle.backends.opencl.program import OpenclProgram
from treadle.capture.arrays import DeviceArray
from treadle.runtime import staging
from treadle.runtime.program import Program


class OpenclQueue:
    def __init__(self, device: Context, memos: Memos, values: list[Any]) -> None:
        self._device, self._memos, self._values = device, memos, values
        self.native = 0, 0
        if functions := native.functions():
            self._own = native.words_of(device)
            address = ctypes.addressof(self._own)
            calls = (functions[name] for name in ("launch", "fetch", "wait"))
            serve, self._words = memos.server((*calls, address, address + 8 * native.FAILURE_WORD))
            self.native = serve, self._words.buffer_info()[0]

    def launch(
        self, site: int, kernel: Program, extents: tuple[int, ...], slots: Sequence[int]
    ) -> None:
        memo = None
        if 0 not in extents:
            memo = cast(OpenclProgram, kernel).start_with(slots, extents, self._values)
        self._memos.note(site, extents, memo)

    def fetch(self, array: DeviceArray | None) -> bytes:
        if self.native[0]:  # Host code may catch the exception, and go on.
            self._own[native.FAILURE_WORD] = 0
        if array is None:
            self._device.settle()
        return b"" if array is None else staging.download(array).tobytes()


@contextlib.contextmanager
def open_queue(
    device: Context, function: Program, arrays: Sequence[DeviceArray], values: list[Any]
) -> Iterator[OpenclQueue]:
    memos = Memos(function, values)
    with device.using(arrays, f"`{function.name}`"):
        try:
            yield OpenclQueue(device, memos, values)
        finally:
            memos.leave()
            device.commands.flush()
