"""Decoupled look-back (Merrill and Garland): groups pass totals on within one launch.

This is in the kernel language. The published method combines whichever totals happen to be ready,
so its rounding varies from run to run. Here they form a fixed Fenwick tree of radix 32. A part
whose number ends in k digits 31 posts the total of the last 32**k parts, and each digit of a number
counts the totals of that size which come before its part.

The `board` starts as zeros. Row 0 counts tickets, and each later one is a job's total. A word of it
holds 32 bits and a flag, which arrive together, so relaxed atomics need no fence.
"""

from collections.abc import Iterable
from typing import Any

import numpy as np

from treadle.language.atomics import atomic_add, atomic_or, atomic_swap
from treadle.language.groups import (
    SUBGROUP_SIZE,
    barrier,
    local_index,
    shared,
    subgroup_lane,
    subgroup_shuffle,
)
from treadle.language.items import unchecked
from treadle.language.values import bitcast, unroll

_POSTED, _LAST = 1 << 32, SUBGROUP_SIZE - 1
_UNSIGNED = {1: np.uint8, 2: np.uint16, 4: np.uint32}


def board_shape(jobs: int, dtypes: Iterable[np.dtype[Any]]) -> tuple[int, int]:
    return 1 + jobs, sum([-(-dtype.itemsize // 4) for dtype in dtypes])


def ticket(board: Any) -> Any:
    """A job for the group. Groups start in any order, but one waits only for those that have."""
    taken = shared(1, np.int64)
    with unchecked():
        if local_index() == 0:
            taken[0] = atomic_add(board, (0, 0), 1)
        barrier()
        return taken[0]


def total_before(fold: Any, board: Any, job: Any, part: Any, total: Any, is_last: Any) -> Any:
    """For a whole subgroup: post a part's `total`, and give that of the parts before it.

    Those are the jobs just before `job`. For the first part the result is blank.
    """
    lane, before, is_due = subgroup_lane(), fold.blank(), not is_last
    end, step = np.int64(job), np.int64(1)  # `before` is of the jobs from `end` on.
    while is_due or part > 0:
        digit = part & _LAST
        if is_due and digit < _LAST:
            is_due, whole = False, total if end == job else fold.combine(before, total)
            if lane == 0:
                _post(fold, board, 1 + job, whole)
        if digit > 0:
            state = fold.blank()
            if lane < digit:
                state = _awaited(fold, board, end - (digit - 1 - lane) * step)
            earlier = subgroup_shuffle(fold.along_subgroup(state, digit), digit - 1)
            before = earlier if end == job else fold.combine(earlier, before)
        part, end, step = part // SUBGROUP_SIZE, end - digit * step, step * SUBGROUP_SIZE
    return before


def _post(fold: Any, board: Any, row: Any, state: Any) -> None:
    for n, word in unroll(enumerate(_words(fold, state))):
        with unchecked():
            atomic_swap(board, (row, n), np.int64(word) | _POSTED)


def _awaited(fold: Any, board: Any, row: Any) -> Any:
    while True:
        words = [_read(board, row, n) for n in unroll(range(len(_words(fold, fold.blank()))))]
        if min(_POSTED, *words) == _POSTED:
            break
    numbers: Any = ()
    for zero in unroll(_numbers(fold, fold.blank())):
        reals: Any = ()
        for real in unroll(_reals(zero)):
            reals, words = (*reals, _joined(real, words)), words[len(_split(real)) :]
        numbers = (*numbers, type(zero)(complex(*reals)) if len(reals) > 1 else reals[0])
    return numbers if isinstance(fold.kind, tuple) else numbers[0]


def _read(board: Any, row: Any, column: int) -> Any:
    with unchecked():
        return atomic_or(board, (row, column), 0)


def _numbers(fold: Any, state: Any) -> Any:
    numbers = fold.each(lambda kind, number: kind(number), state)
    return numbers if isinstance(fold.kind, tuple) else (numbers,)


def _reals(number: Any) -> Any:
    return (number.real, number.imag) if isinstance(number, np.complexfloating) else (number,)


def _words(fold: Any, state: Any) -> Any:
    return [
        word for each in _numbers(fold, state) for real in _reals(each) for word in _split(real)
    ]


def _split(real: Any) -> Any:
    """Its bits, at most 32 at a time."""
    if real.dtype.itemsize < 8:
        return (bitcast(real, _UNSIGNED[real.dtype.itemsize]),)
    bits = bitcast(real, np.uint64)
    return np.uint32(bits), np.uint32(bits >> 32)


def _joined(like: Any, words: Any) -> Any:
    """The reverse of `_split`, from the low bits of the first word or two."""
    if like.dtype.itemsize < 8:
        return bitcast(_UNSIGNED[like.dtype.itemsize](words[0]), like.dtype)
    return bitcast(words[0] & _POSTED - 1 | words[1] << 32, like.dtype)
