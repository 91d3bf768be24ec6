"""Sorting, and the statistics that follow from it."""

import math
from typing import Any

import numpy as np

from treadle.language.items import unchecked
from treadle.language.ndarrays.basis import (
    as_inexact,
    known,
    on_lines,
    refuse,
    steps,
    tabulate,
    with_axis,
)

ROUNDING = "exact"  # No option fuses or reorders this arithmetic.


def precedes(x: Any, y: Any) -> Any:
    """NumPy's order, in which NaN comes last."""
    return (x < y) | ((y != y) & (x == x))


def _exchange(i: Any, j: Any, line: Any, places: Any) -> None:
    x, y = line[i], line[j]
    swaps = precedes(y, x)
    if places is not None:
        first, second = places[i], places[j]
        swaps |= (second < first) & ~precedes(x, y)
        places[i], places[j] = (second, first) if swaps else (first, second)
    line[i], line[j] = (y, x) if swaps else (x, y)


def _sort_line(line: Any, places: Any = None) -> None:
    """Batcher's merge exchange. Its subscripts do not depend on the data, which suits SIMD."""
    n = len(line)
    levels = max(n - 1, 0).bit_length()
    with unchecked():
        for level in steps(n, 16, levels - 1, -1, -1):
            bit = 1 << level
            for merge in steps(n, 16, levels, level, -1):
                gap, side = (bit, 0) if merge == levels else ((1 << merge) - bit, bit)
                for start in steps(n, 16, side, n - gap, 2 * bit):
                    for i in steps(n, 16, start, min(start + bit, n - gap)):
                        _exchange(i, i + gap, line, places)


def _copied(a: Any, axis: Any) -> Any:
    array, n = with_axis(a, axis)
    if array.dtype.kind == "c":
        refuse("a kernel cannot sort complex numbers")
    return array.copy(), n


def sort(a: Any, axis: Any = -1, kind: Any = None, *, stable: Any = None) -> Any:
    ordered, n = _copied(a, axis)
    on_lines(_sort_line, n, ordered)
    return ordered


def sort_in_place(a: Any, axis: Any = -1, kind: Any = None, *, stable: Any = None) -> None:
    a[...] = sort(a, axis)


def argsort(a: Any, axis: Any = -1, kind: Any = None, *, stable: Any = None) -> Any:
    """It is always stable."""
    ordered, n = _copied(a, axis)
    places = tabulate(ordered.shape, lambda i: np.int64(i[n]))
    on_lines(_sort_line, n, ordered, places)
    return places


def partition(a: Any, kth: Any, axis: Any = -1) -> Any:
    """A sorted array is one of the results that NumPy allows."""
    return sort(a, axis)


def argpartition(a: Any, kth: Any, axis: Any = -1) -> Any:
    return argsort(a, axis)


def unique(
    ar: Any, return_index: bool = False, return_inverse: bool = False, return_counts: bool = False
) -> Any:
    ordered = sort(ar, None)
    is_new = tabulate(ordered.shape, lambda i: i[0] == 0 or precedes(ordered[i[0] - 1], ordered[i]))
    found: Any = (ordered[is_new],)
    if known(return_index, "an option of `np.unique`"):
        found += (argsort(ar, None)[is_new],)
    if known(return_inverse, "an option of `np.unique`"):
        found += (np.searchsorted(found[0], ar),)
    if known(return_counts, "an option of `np.unique`"):
        found += (np.diff(np.flatnonzero(is_new), append=len(ordered)),)
    return found if len(found) > 1 else found[0]


def lexsort(keys: Any) -> Any:
    order = np.arange(len(keys[0]))
    for key in keys:
        order = order[argsort(np.asarray(key)[order])]
    return order


def _of_lines(a: Any, axis: Any, statistic: Any, skips_nan: bool) -> Any:
    """`statistic(line, count)` for each sorted line, of which so many elements count."""
    array, n = with_axis(as_inexact(a), axis)
    ordered, size = sort(array, n), array.shape[n]

    def element(i: Any) -> Any:
        line = ordered[(*i[:n], slice(None), *i[n:])]
        count = int(np.sum(line == line)) if skips_nan else size
        if count == 0 or line[count - 1] != line[count - 1]:
            return math.nan
        return statistic(line, count)

    return tabulate(array.shape[:n] + array.shape[n + 1 :], element, array)


def _middle(line: Any, count: Any) -> Any:
    return line[count // 2] if count % 2 else (line[count // 2 - 1] + line[count // 2]) / 2


def median(a: Any, axis: Any = None) -> Any:
    return _of_lines(a, axis, _middle, False)


def nanmedian(a: Any, axis: Any = None) -> Any:
    return _of_lines(a, axis, _middle, True)


def _quantile(a: Any, q: Any, axis: Any, skips_nan: bool) -> Any:
    if np.ndim(q):
        return np.stack([_quantile(a, each, axis, skips_nan) for each in tuple(q)])
    if not 0 <= q <= 1:
        raise ValueError("a quantile must lie between 0 and 1, and a percentile between 0 and 100")

    def between(line: Any, count: Any) -> Any:
        place = float(q) * (count - 1)
        low, high, part = line[int(place)], line[min(int(place) + 1, count - 1)], place - int(place)
        return low + (high - low) * part if part < 0.5 else high - (high - low) * (1 - part)

    return _of_lines(a, axis, between, skips_nan)


def quantile(a: Any, q: Any, axis: Any = None) -> Any:
    return _quantile(a, q, axis, False)


def nanquantile(a: Any, q: Any, axis: Any = None) -> Any:
    return _quantile(a, q, axis, True)


def percentile(a: Any, q: Any, axis: Any = None) -> Any:
    return _quantile(a, np.divide(q, 100), axis, False)


def nanpercentile(a: Any, q: Any, axis: Any = None) -> Any:
    return _quantile(a, np.divide(q, 100), axis, True)
