"""The queue of one call of a `tr.jit` function: a stream, and memos of launches for `queue.ll`."""

import contextlib
import ctypes
import functools
import os
import weakref
from array import array as PackedNumbers  # noqa: N812
from collections.abc import Iterator, Sequence
from typing import Any, cast

from treadle.backends.cuda import driver, streams
from treadle.backends.cuda.context import Context
from treadle.backends.cuda.ordering import BLOCKING, using
from treadle.backends.cuda.program import CudaProgram
from treadle.capture.arrays import DeviceArray
from treadle.runtime import staging
from treadle.runtime.native import pieces
from treadle.runtime.program import Program

PIECE = pieces.Piece("queue", os.path.dirname(__file__), ("queue.ll",))

_CALLS = ("cuLaunchKernel", "cuMemcpyDtoHAsync", "cuStreamSynchronize")
_MEMO_WORDS, _MOST_AXES = 43, 8
# What each function's last call left. While a call has them, other threads make their own.
_spare: weakref.WeakKeyDictionary[Program, tuple[object, Any]] = weakref.WeakKeyDictionary()


@functools.cache
def _library() -> Any:
    return pieces.load(PIECE, ("serve",))


@functools.cache
def _server() -> int:
    return int(_library()["serve"])


def memo_of_nothing(extents: tuple[int, ...]) -> tuple[int, ...]:
    """It serves only ranges with no items, since no extent suits an axis that is empty now."""
    axes = (word for extent in extents for word in (1, 2**63 if extent else 0, 1, 0))
    return 1, len(extents), *[0] * 9, *axes


class CudaQueue:
    def __init__(self, gpu: Context, stream: streams.Stream, memos: Any, values: list[Any]) -> None:
        self._gpu, self._stream, self._memos, self._values = gpu, stream, memos, values
        words = (*map(driver.address, _CALLS), stream._handle, ctypes.addressof(gpu.faults.words))
        self._words = PackedNumbers("Q", (*words, len(memos), ctypes.addressof(memos)))
        self.native = 0 if BLOCKING else _server(), self._words.buffer_info()[0]

    def launch(
        self, site: int, kernel: Program, extents: tuple[int, ...], slots: Sequence[int]
    ) -> None:
        self._gpu.poll()
        if 0 not in extents:
            memo = cast(CudaProgram, kernel).start_with(slots, extents, self._values, self._stream)
        else:
            memo = None if self._memos[site][0] else memo_of_nothing(extents)
        if memo and len(extents) <= _MOST_AXES:
            self._memos[site][: len(memo)] = memo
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
    """A memo names the source of its kernel's failures, which a reloaded module changes."""
    stream, sources = streams.choose(gpu.ordinal), [getattr(v, "__code__", 0) for v in values]
    known, memos = _spare.pop(function, (None, None))
    if known != sources:
        memos = (ctypes.c_uint64 * _MEMO_WORDS * function.interface.launch_sites)()
    with stream, using(stream, arrays, written, function):
        driver.RECENT.append(function.name)
        try:
            yield CudaQueue(gpu, stream, memos, values)
            failure = None
        except BaseException as error:  # Work has been queued all the same, and must be ordered.
            failure = error
        stream._note_work()
    _spare[function] = sources, memos
    if failure is not None:
        raise failure
