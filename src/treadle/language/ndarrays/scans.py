"""Running totals of ufuncs, and totals over segments."""

from typing import Any

import numpy as np

from treadle.language.items import unchecked
from treadle.language.ndarrays.basis import (
    along,
    follows_numpy,
    for_each,
    is_inexact,
    is_offloaded,
    on_elements,
    on_host,
    on_lines,
    steps,
    tabulate,
    with_axis,
    with_item,
)

ROUNDING = "written"  # This arithmetic is the user's.

# The elements that an item scans: on an accelerator, and on a CPU that has too few lines to share.
_SHORT, _LONG, _FEW_LINES = 32, 1 << 15, 32


def _type_for(ufunc: Any, a: Any, dtype: Any) -> Any:
    """That in which NumPy reduces."""
    if dtype is not None:
        return dtype
    if (ufunc is np.add or ufunc is np.multiply) and not is_inexact(a):
        return np.uint64 if a.dtype.kind == "u" else np.int64
    return ufunc(a, a).dtype


def _may_regroup(ufunc: Any, out: Any) -> Any:
    """A CPU keeps NumPy's order where another would change more than the last digits."""
    if ufunc is np.add or ufunc is np.multiply:
        is_double = out.real.itemsize == 8 and ufunc is np.add
        return is_offloaded() or is_double or not is_inexact(out)
    logical = (np.logical_and, np.logical_or, np.logical_xor)
    return ufunc in (
        np.maximum,
        np.minimum,
        np.fmax,
        np.fmin,
        np.bitwise_and,
        np.bitwise_or,
        np.bitwise_xor,
        *logical,
    )


def _within_groups(ufunc: Any, source: Any, out: Any, n: int, width: Any) -> None:
    size = out.shape[n]

    def run(i: Any) -> None:
        first = i[n] * width
        out[with_item(i, n, first)] = source[with_item(i, n, first)]
        total = out[with_item(i, n, first)]
        for k in range(first + 1, min(first + width, size)):
            total = on_elements(ufunc, total, out.dtype.type(source[with_item(i, n, k)]))
            out[with_item(i, n, k)] = total

    groups = with_item(out.shape, n, (size + width - 1) // width)
    for_each(groups, run, min(width, size), n == out.ndim - 1)


def _carry(ufunc: Any, out: Any, n: int, width: Any) -> None:
    """The last element of each group is final. The next group's others then follow from it."""
    size = out.shape[n]

    def mend(i: Any) -> None:
        first = (i[n] + 1) * width
        if first + i[n + 1] < size:
            before = out[(*i[:n], first - 1, *i[n + 2 :])]
            place = (*i[:n], first + i[n + 1], *i[n + 2 :])
            out[place] = on_elements(ufunc, before, out[place])

    for_each((*out.shape[:n], max(size - 1, 0) // width, width - 1, *out.shape[n + 1 :]), mend)


def _scan(ufunc: Any, source: Any, out: Any, n: int) -> None:
    """Brent and Kung's scan, with a large radix. Groups' last elements make the next level."""
    size = out.shape[n]
    if not _may_regroup(ufunc, out):
        _within_groups(ufunc, source, out, n, max(size, 1))
        return
    width = _SHORT if is_offloaded() else _LONG if out.size < _FEW_LINES * size else max(size, 1)
    _within_groups(ufunc, source, out, n, width)
    if size <= width:
        return
    if is_offloaded():
        gap = width
        while 2 * gap <= size:
            ends = out[along(n, slice(gap - 1, None, gap))]
            _within_groups(ufunc, ends, ends, n, width)
            gap *= width
        while gap > width:
            gap //= width
            _carry(ufunc, out[along(n, slice(gap - 1, None, gap))], n, width)
    else:
        ends = out[along(n, slice(width - 1, None, width))]
        _within_groups(ufunc, ends, ends, n, size)
    _carry(ufunc, out, n, width)


def add_up(counts: Any) -> None:
    """A running sum in place, of far fewer numbers than the caller goes on to move."""
    if is_offloaded():
        _scan(np.add, counts, counts, 0)
        return
    total = np.int64(0)
    with unchecked():
        for k in range(len(counts)):
            counts[k] = total = on_elements(np.add, total, counts[k])


def accumulate_into(ufunc: Any, source: Any, axis: Any, out: Any) -> None:
    """For host code, and two arrays of one shape and type that are the same or apart."""
    _scan(ufunc, source, out, with_axis(source, axis)[1])


def accumulate_of(ufunc: Any, array: Any, axis: Any = 0, dtype: Any = None) -> Any:
    """`ufunc.accumulate`."""
    if on_host():
        a, n = with_axis(array, axis)
        out = np.empty(a.shape, _type_for(ufunc, a, dtype))
        _scan(ufunc, a if dtype is None else np.asarray(a, dtype), out, n)
        return out
    a, n = with_axis(array if dtype is None else np.astype(np.asarray(array), dtype), axis)
    if follows_numpy():
        a = np.asarray(a, _type_for(ufunc, a, dtype))
    elif ufunc is np.add or ufunc is np.multiply:
        a = a if is_inexact(a) else a.astype(np.uint64) if a.dtype == np.uint32 else a + 0
    running = ufunc(a, True) if ufunc is np.divide else a.copy()

    def run(line: Any) -> None:
        with unchecked():
            for k in steps(len(line), 16, 1, len(line)):
                line[k] = on_elements(ufunc, line[k - 1], line[k])

    on_lines(run, n, running)
    return running


def reduceat_of(ufunc: Any, array: Any, indices: Any, axis: Any = 0, dtype: Any = None) -> Any:
    """`ufunc.reduceat`."""
    (a, n), starts = with_axis(array, axis), np.asarray(indices)
    if np.any((starts < 0) | (starts >= a.shape[n])):
        raise IndexError(
            f"an index of `reduceat` is out of bounds for an axis of size {a.shape[n]}"
        )
    like = np.empty(1, _type_for(ufunc, a, dtype))

    def element(i: Any) -> Any:
        first = starts[i[n]]
        end = starts[i[n] + 1] if i[n] + 1 < len(starts) else a.shape[n]
        if follows_numpy() and ufunc is np.add and dtype is None:  # in any order
            return a[with_item(i, n, slice(first, max(end, first + 1)))].sum()
        total = like.dtype.type(a[with_item(i, n, first)])
        for k in range(first + 1, end):
            total = on_elements(ufunc, total, like.dtype.type(a[with_item(i, n, k)]))
        return total

    return tabulate(with_item(a.shape, n, len(starts)), element, like)
