"""Sorting, and the statistics that follow from it."""

import math
from typing import Any

import numpy as np

from treadle.language.groups import private
from treadle.language.items import unchecked
from treadle.language.ndarrays.basis import (
    as_inexact,
    axes_of,
    axis_of,
    for_each,
    in_function_on_cpu,
    is_inexact,
    is_offloaded,
    is_small,
    known,
    on_host,
    on_lines,
    refuse,
    sort_by_library,
    steps,
    tabulate,
    with_axis,
    with_item,
)
from treadle.language.ndarrays.inexact import less
from treadle.language.values import unroll

ROUNDING = "exact"  # No option fuses or reorders this arithmetic.
MOST_SORTED = 1024  # elements, beyond which host code on a CPU has NumPy sort them
_METHODS = ("linear", "midpoint", "lower", "higher", "nearest")


def precedes(x: Any, y: Any) -> Any:
    """NumPy's order, in which NaN comes last."""
    is_less = less(x, y) if np.iscomplexobj(x) or np.iscomplexobj(y) else x < y
    return is_less | ((y != y) & (x == x))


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


def _entry(line: Any, places: Any, k: Any) -> Any:
    return (line[k],) if places is None else (line[k], places[k])


def _put(line: Any, places: Any, k: Any, entry: Any) -> None:
    line[k] = entry[0]
    if places is not None:
        places[k] = entry[1]


def _is_before(x: Any, y: Any) -> Any:
    """Equal keys go by their places, if they have any."""
    is_less = precedes(x[0], y[0])
    return is_less if len(x) == 1 else is_less | ((x[1] < y[1]) & ~precedes(y[0], x[0]))


def _partition(line: Any, places: Any, low: Any, high: Any, goes_first: Any) -> Any:
    """Lomuto's, with no branch on the data. Gives where the second part starts."""
    for k in range(low, high):
        x = _entry(line, places, k)
        _put(line, places, k, _entry(line, places, low))
        _put(line, places, low, x)
        low += int(goes_first(x))
    return low


def _split(line: Any, places: Any, low: Any, high: Any) -> Any:
    """Where the lesser elements end, and the greater start. The pivot's places are scattered."""
    third = (high - low) // 3
    first = low + (low * 7919 + high * 104729) % third
    x, y, z = [_entry(line, places, first + k * third) for k in (0, 1, 2)]
    x, y = (y, x) if _is_before(y, x) else (x, y)
    pivot = x if _is_before(z, x) else y if _is_before(y, z) else z
    middle = _partition(line, places, low, high, lambda x: _is_before(x, pivot))
    if middle > low:
        return middle, middle
    return low, _partition(line, places, low, high, lambda x: not _is_before(pivot, x))


def _quicksort(line: Any, places: Any = None) -> None:
    """For one line at a time. The longer part waits, so few do."""
    waiting, depth, low, high = private((64, 2), np.int64), 0, 0, len(line)
    with unchecked():
        while depth >= 0:
            if high - low > 12:
                end, start = _split(line, places, low, high)
                is_first = end - low < high - start
                waiting[depth, 0], waiting[depth, 1] = (start, high) if is_first else (low, end)
                low, high = (low, end) if is_first else (start, high)
                depth += 1
                continue
            for k in range(low + 1, high):
                x, place = _entry(line, places, k), k
                while place > low and _is_before(x, _entry(line, places, place - 1)):
                    _put(line, places, place, _entry(line, places, place - 1))
                    place -= 1
                _put(line, places, place, x)
            depth -= 1
            if depth >= 0:
                low, high = int(waiting[depth, 0]), int(waiting[depth, 1])


def _sort_lines(n: int, keys: Any, *places: Any) -> None:
    is_long = in_function_on_cpu() and not is_small(keys.shape[n], 64)
    on_lines(_quicksort if is_long else _sort_line, n, keys, *places)


def _copied(a: Any, axis: Any) -> Any:
    array, n = with_axis(a, axis)
    if array.dtype.kind == "c" and not on_host():
        refuse("a kernel cannot sort complex numbers")
    return array.copy(), n


def _merge(keys: Any, places: Any, n: int, width: Any) -> Any:
    """Merge each two runs of this width. An element bisects the other run for its rank."""
    size, merged = keys.shape[n], np.empty_like(keys)
    moved = None if places is None else np.empty_like(places)

    def move(i: Any) -> None:
        key, is_second = keys[i], i[n] & width
        first = min((i[n] & -width) ^ width, size)
        low, high = first, min(first + width, size)
        while low < high:
            middle = (low + high) >> 1
            other = keys[with_item(i, n, middle)]
            goes_before = not precedes(key, other) if is_second else precedes(other, key)
            low, high = (middle + 1, high) if goes_before else (low, middle)
        target = with_item(i, n, i[n] - is_second + low - first)
        merged[target] = key
        if moved is not None:
            moved[target] = places[i]

    for_each(keys.shape, move, 16)
    return merged, moved


def _merge_sort(keys: Any, places: Any, n: int) -> Any:
    width = 1
    while width < keys.shape[n]:
        keys, places = _merge(keys, places, n, width)
        width *= 2
    return keys, places


def sort(a: Any, axis: Any = -1, kind: Any = None, *, stable: Any = None) -> Any:
    ordered, n = _copied(a, axis)
    if is_offloaded():
        return _merge_sort(ordered, None, n)[0]
    _sort_lines(n, ordered)
    return ordered


def sort_in_place(a: Any, axis: Any = -1, kind: Any = None, *, stable: Any = None) -> None:
    if not on_host() or is_offloaded():
        a[...] = sort(a, axis)
    elif a.size <= MOST_SORTED and a.dtype.kind in ("i", "u", "f"):
        _sort_lines(axis_of(a.ndim, axis), a)
    else:
        sort_by_library(a, axis_of(a.ndim, axis))


def argsort(a: Any, axis: Any = -1, kind: Any = None, *, stable: Any = None) -> Any:
    """It is always stable."""
    ordered, n = _copied(a, axis)
    places = tabulate(ordered.shape, lambda i: np.int64(i[n]))
    if is_offloaded():
        return _merge_sort(ordered, places, n)[1]
    _sort_lines(n, ordered, places)
    return places


def argsort_if_unique(a: Any, *, kind: Any = None) -> Any:
    """Of a line, and whether NumPy's gives the same. It orders equal keys in its own way."""
    keys, places = a.copy(), np.empty(len(a), np.int64)
    for k in range(len(a)):
        places[k] = k
    _quicksort(keys, places)
    is_unique = True
    if kind not in ("stable", "mergesort"):
        for k in range(1, len(a)):
            is_unique &= keys[k - 1] < keys[k]
    return places, is_unique


def _require_rank(a: Any, kth: Any) -> None:
    if not np.all(np.greater_equal(kth, -len(a)) & np.less(kth, len(a))):
        raise ValueError("kth is out of bounds")


def partition_of_line(a: Any, kth: Any) -> Any:
    """NumPy too sorts a short one."""
    _require_rank(a, kth)
    return sort(a)


def argpartition_if_unique(a: Any, kth: Any) -> Any:
    _require_rank(a, kth)
    return argsort_if_unique(a)


def partition(a: Any, kth: Any, axis: Any = -1) -> Any:
    """A sorted array is one of the results that NumPy allows."""
    return sort(a, axis)


def argpartition(a: Any, kth: Any, axis: Any = -1) -> Any:
    return argsort(a, axis)


def _distinct_slices(a: Any, n: int) -> Any:
    """The order that sorts the slices along an axis, and which of them then start a new value."""
    rows = np.moveaxis(a, n, 0).reshape(a.shape[n], math.prod(a.shape[:n] + a.shape[n + 1 :]))
    order = lexsort(rows.T[::-1])
    is_new = np.ones(len(order), np.bool_)
    is_new[1:] = np.any(rows[order[1:]] != rows[order[:-1]], 1)
    return order, is_new


def unique(
    ar: Any,
    return_index: bool = False,
    return_inverse: bool = False,
    return_counts: bool = False,
    axis: Any = None,
) -> Any:
    if axis is None:
        ordered = sort(ar, None)
        is_new = tabulate(
            ordered.shape, lambda i: i[0] == 0 or precedes(ordered[i[0] - 1], ordered[i])
        )
        found: Any = (ordered[is_new],)
    else:
        order, is_new = _distinct_slices(*with_axis(ar, axis))
        found = (np.take(ar, order[is_new], axis),)
    if known(return_index, "an option of `np.unique`"):
        found += ((argsort(ar, None) if axis is None else order)[is_new],)
    if known(return_inverse, "an option of `np.unique`"):
        if axis is None:
            inverse = np.searchsorted(found[0], ar)
        else:
            inverse = np.empty_like(order)
            inverse[order] = np.cumsum(is_new) - 1
        found += (inverse,)
    if known(return_counts, "an option of `np.unique`"):
        found += (np.diff(np.flatnonzero(is_new), append=len(is_new)),)
    return found if len(found) > 1 else found[0]


def unique_values(x: Any) -> Any:
    return np.unique(x)


def union1d(ar1: Any, ar2: Any) -> Any:
    return np.unique(np.concatenate((ar1, ar2), axis=None))


def intersect1d(
    ar1: Any, ar2: Any, assume_unique: bool = False, return_indices: bool = False
) -> Any:
    first = np.unique(ar1)
    both = np.asarray(first[np.isin(first, ar2)], np.result_type(first, np.asarray(ar2)))
    if not known(return_indices, "`return_indices`"):
        return both
    pairs = [np.unique(each, return_index=True) for each in (ar1, ar2)]
    return both, *[places[np.searchsorted(values, both)] for values, places in pairs]


def setdiff1d(ar1: Any, ar2: Any, assume_unique: bool = False) -> Any:
    first = np.ravel(ar1) if assume_unique else np.unique(ar1)
    return first[np.isin(first, ar2, invert=True)]


def setxor1d(ar1: Any, ar2: Any, assume_unique: bool = False) -> Any:
    return np.sort(np.concatenate((setdiff1d(ar1, ar2), setdiff1d(ar2, ar1))))


def lexsort(keys: Any) -> Any:
    order = np.arange(len(keys[0]))
    for key in keys:
        order = order[argsort(np.asarray(key)[order])]
    return order


def _of_lines(
    a: Any, axis: Any, keepdims: bool, statistic: Any, skips_nan: bool, rows: Any = ()
) -> Any:
    """`statistic(line, count, *row)` for each sorted line, of which so many elements count.

    The result begins with the axes `rows`.
    """
    array = as_inexact(a)
    axes = axes_of(np.ndim(array), axis)
    shape = tuple(1 if n in axes else np.shape(array)[n] for n in unroll(range(np.ndim(array))))
    if isinstance(axis, tuple):
        array = np.moveaxis(array, axes, tuple(range(-len(axes), 0)))
        array, axis = (
            array.reshape((*array.shape[: -len(axes)], math.prod(array.shape[-len(axes) :]))),
            -1,
        )
    array, n = with_axis(array, axis)
    ordered, size, first = sort(array, n), array.shape[n], len(rows)

    def element(i: Any) -> Any:
        line = ordered[(*i[first : first + n], slice(None), *i[first + n :])]
        count = int(np.searchsorted(line, math.nan)) if skips_nan else size
        if count == 0 or line[count - 1] != line[count - 1]:
            return math.nan
        return statistic(line, count, *i[:first])

    found = tabulate(rows + array.shape[:n] + array.shape[n + 1 :], element, array)
    return np.reshape(found, rows + shape) if keepdims else found


def _middle(line: Any, count: Any) -> Any:
    return line[count // 2] if count % 2 else (line[count // 2 - 1] + line[count // 2]) / 2


def median(a: Any, axis: Any = None, *, keepdims: bool = False) -> Any:
    return _of_lines(a, axis, keepdims, _middle, False)


def nanmedian(a: Any, axis: Any = None, *, keepdims: bool = False) -> Any:
    return _of_lines(a, axis, keepdims, _middle, True)


def _quantile(a: Any, q: Any, axis: Any, keepdims: bool, skips_nan: bool, method: str) -> Any:
    if method not in _METHODS or not (method in _METHODS[:2] or is_inexact(np.atleast_1d(a))):
        refuse("the methods are linear and midpoint, and for floats lower, higher and nearest")
    shares = np.asarray(q)
    if not np.all(np.greater_equal(shares, 0) & np.less_equal(shares, 1)):
        raise ValueError("a quantile must lie between 0 and 1, and a percentile between 0 and 100")

    def between(line: Any, count: Any, *row: Any) -> Any:
        place = float(shares[row] if row else q) * (count - 1)
        if method not in _METHODS[:2]:
            rounded: Any = {"lower": math.floor, "higher": math.ceil, "nearest": round}[method]
            return line[rounded(place)]
        place = place if method == "linear" else (math.floor(place) + math.ceil(place)) / 2
        low, high, part = line[int(place)], line[min(int(place) + 1, count - 1)], place - int(place)
        return low + (high - low) * part if part < 0.5 else high - (high - low) * (1 - part)

    array = a
    if on_host() and method in _METHODS[:2]:
        array = np.asarray(a, np.result_type(as_inexact(np.atleast_1d(a)), shares))
    return _of_lines(array, axis, keepdims, between, skips_nan, np.shape(shares))


def _shares(q: Any) -> Any:
    return np.divide(q, 100) if np.ndim(q) else q / 100


def quantile(
    a: Any, q: Any, axis: Any = None, *, method: str = "linear", keepdims: bool = False
) -> Any:
    return _quantile(a, q, axis, keepdims, False, method)


def nanquantile(
    a: Any, q: Any, axis: Any = None, *, method: str = "linear", keepdims: bool = False
) -> Any:
    return _quantile(a, q, axis, keepdims, True, method)


def percentile(
    a: Any, q: Any, axis: Any = None, *, method: str = "linear", keepdims: bool = False
) -> Any:
    return _quantile(a, _shares(q), axis, keepdims, False, method)


def nanpercentile(
    a: Any, q: Any, axis: Any = None, *, method: str = "linear", keepdims: bool = False
) -> Any:
    return _quantile(a, _shares(q), axis, keepdims, True, method)
