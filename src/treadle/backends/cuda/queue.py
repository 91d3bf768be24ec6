"""The queue of one call of a `tr.jit` function, on a stream."""

import contextlib
import ctypes
from collections.abc import Iterator, Sequence
from typing import Any, cast

from treadle.backends.cuda import driver, streams
from treadle.backends.cuda.context import Context
from treadle.backends.cuda.ordering import BLOCKING, using
from treadle.backends.cuda.program import CudaProgram
from treadle.backends.gpu.queue import Memos
from treadle.capture.arrays import DeviceArray
from treadle.runtime import staging
from treadle.runtime.program import Program

_CALLS = ("cuLaunchKernel", "cuMemcpyDtoHAsync", "cuStreamSynchronize")


class CudaQueue:
    def __init__(
        self, gpu: Context, stream: streams.Stream, memos: Memos, values: list[Any]
    ) -> None:
        self._gpu, self._stream, self._memos, self._values = gpu, stream, memos, values
        words = (*map(driver.address, _CALLS), stream._handle, ctypes.addressof(gpu.faults.words))
        serve, self._words = memos.server(words)
        self.native = 0 if BLOCKING else serve, self._words.buffer_info()[0]

    def launch(
        self, site: int, kernel: Program, extents: tuple[int, ...], slots: Sequence[int]
    ) -> None:
        self._gpu.poll()
        memo = None
        if 0 not in extents:
            memo = cast(CudaProgram, kernel).start_with(slots, extents, self._values, self._stream)
        self._memos.note(site, extents, memo)
        if BLOCKING:
            self._stream.synchronize()

    def fetch(self, array: DeviceArray | None) -> bytes:
        if array is None:
            self._stream.synchronize()
        return b"" if array is None else staging.download(array).tobytes()


@contextlib.contextmanager
def open_queue(
    gpu: Context,
    function: Program,
    arrays: Sequence[DeviceArray],
    written: Sequence[DeviceArray],
    values: list[Any],
) -> Iterator[CudaQueue]:
    stream, memos = streams.choose(gpu.ordinal), Memos(function, values)
    with stream, using(stream, arrays, written, function):
        driver.RECENT.append(function.name)
        try:
            yield CudaQueue(gpu, stream, memos, values)
            failure = None
        except BaseException as error:  # Work has been queued all the same, and must be ordered.
            failure = error
        stream._note_work()
    memos.leave()
    if failure is not None:
        raise failure
