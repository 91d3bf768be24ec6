"""Memos of a `tr.jit` function's launches, by which `queue.ll` repeats them without Python."""

import ctypes
import functools
import os
import weakref
from array import array as PackedNumbers  # noqa: N812
from collections.abc import Sequence
from typing import Any

from treadle.runtime.native import pieces
from treadle.runtime.program import Program

PIECE = pieces.Piece("queue", os.path.dirname(__file__), ("queue.ll",))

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


class Memos:
    """Those of one call. `values` are what its reads found."""

    def __init__(self, function: Program, values: list[Any]) -> None:
        # A memo names the source of its kernel's failures, which a reloaded module changes.
        self._function, self._sources = function, [getattr(v, "__code__", 0) for v in values]
        known, memos = _spare.pop(function, (None, None))
        if known != self._sources:
            memos = (ctypes.c_uint64 * _MEMO_WORDS * function.interface.launch_sites)()
        self._memos: Any = memos

    def server(self, words: Sequence[int]) -> tuple[int, Any]:
        """The native function, and a queue for it that starts with these five words."""
        place = len(self._memos), ctypes.addressof(self._memos)
        return _server(), PackedNumbers("Q", (*words, *place))

    def note(self, site: int, extents: tuple[int, ...], memo: Sequence[int] | None) -> None:
        if 0 in extents and not self._memos[site][0]:
            memo = memo_of_nothing(extents)
        if memo and len(extents) <= _MOST_AXES:
            self._memos[site][: len(memo)] = memo

    def leave(self) -> None:
        """Hand them on to the function's next call."""
        _spare[self._function] = self._sources, self._memos
