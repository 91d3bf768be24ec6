"""Histograms, and other updates at places that may repeat."""

import math
from typing import Any

import numpy as np

from treadle.language.atomics import atomic_add, atomic_max
from treadle.language.ndarrays.basis import (
    follows_numpy,
    for_each,
    is_inexact,
    is_offloaded,
    on_elements,
    on_host,
    refuse,
    steps,
    with_axis,
    with_item,
)

ROUNDING = "exact"  # No option fuses or reorders this arithmetic.

# Each copy of the bins is for at least so many entries in all, and so many for each bin.
_ENTRIES, _FOR_EACH_BIN, _MOST_COPIES = 1 << 15, 8, 64


def _copies(size: Any, count: Any) -> Any:
    return max(min(count // max(_FOR_EACH_BIN * size, _ENTRIES), _MOST_COPIES), 1)


def _binned(size: Any, dtype: Any, count: Any, entry: Any) -> Any:
    """The sums of weights by bin, where `entry(k)` gives a bin and a weight. Bin -1 is none.

    Copies of the bins spare a CPU all atomics, and an accelerator most of their collisions.
    """
    if not on_host():
        bins = np.zeros(size, dtype)
        for k in steps(count, 16, count):
            place, weight = entry(k)
            if place >= 0:
                bins[place] += weight
        return bins
    copies = _copies(size, count)
    totals, share = np.zeros((copies, size), dtype), (count + copies - 1) // copies

    def one_entry(i: Any) -> None:
        place, weight = entry(i[0])
        if place >= 0:
            atomic_add(totals, (i[0] // 256 % copies, place), weight)

    def one_copy(i: Any) -> None:
        own = totals[i[0]]
        for k in range(i[0] * share, min((i[0] + 1) * share, count)):
            place, weight = entry(k)
            if place >= 0:
                own[place] = on_elements(np.add, own[place], own.dtype.type(weight))

    if is_offloaded():
        for_each((count,), one_entry)
    else:
        for_each((copies,), one_copy, share, True)
    return totals[0] if copies == 1 else totals.sum(0, dtype)


def is_crowded(a: Any, count: Any) -> Any:
    return _copies(len(a), count) > 1


def add_bins(a: Any, count: Any, entry: Any) -> None:
    a += _binned(len(a), a.dtype, count, entry)


def only_last(places: Any, size: Any, others: Any, update: Any) -> None:
    """`update(k, index)` for each index of a shape, and the last `k` with each of some places."""
    last = np.empty(size + 1, np.int64)

    def place(k: Any) -> Any:
        """After a bad index, whose error comes later on an accelerator, it may be anything."""
        return min(max(places[k], 0), size)

    def clear(i: Any) -> None:
        last[place(i[0])] = -1

    def take(i: Any) -> None:
        if last[place(i[0])] == i[0]:
            update(i[0], i[1:])

    for_each(places.shape, clear)
    for_each(places.shape, lambda i: atomic_max(last, place(i[0]), i[0]))
    for_each((len(places), *others), take)


def in_turn(places: Any, size: Any, others: Any, update: Any) -> None:
    """The same for every `k`, of which one item takes all that have one place."""
    order = np.argsort(places, stable=True)

    def take(i: Any) -> None:
        k, place = i[0], places[order[i[0]]]
        if k == 0 or places[order[k - 1]] != place:
            while k < len(order) and places[order[k]] == place:
                update(order[k], i[1:])
                k += 1

    for_each((len(places), *others), take, 4)


def bincount(x: Any, /, weights: Any = None, minlength: Any = None) -> Any:
    """A kernel needs a bound on the result's size, so there `minlength` is also the most."""
    bins, shares = np.asarray(x), None if weights is None else np.asarray(weights)
    if bins.ndim != 1 or is_inexact(bins):
        refuse("`np.bincount` takes integers along one axis")
    if shares is not None and len(shares) != len(bins):
        raise ValueError("np.bincount needs one weight for each element")
    size = minlength
    if follows_numpy():
        size = 0 if minlength is None else minlength
        # As unsigned numbers, negative ones are the greatest.
        most = np.int64(bins.astype(np.uint64).max()) if len(bins) else np.int64(0)
        if size < 0 or most < 0:
            raise ValueError("np.bincount takes no negative elements, and no negative `minlength`")
        size = max(size, int(most) + (len(bins) > 0))
    elif minlength is None:
        refuse("in a kernel, `np.bincount` needs `minlength`, which gives the number of bins")
    else:
        for k in steps(len(bins), 16, len(bins)):
            if not 0 <= bins[k] < minlength:
                raise ValueError(f"in a kernel, np.bincount needs 0 <= {bins[k]} < minlength")
    dtype = np.int64 if shares is None else np.float64
    return _binned(
        size, dtype, len(bins), lambda k: (int(bins[k]), 1 if shares is None else shares[k])
    )


def _edges(data: Any, bins: Any, span: Any, dtype: Any) -> Any:
    if isinstance(bins, str):
        refuse("here a histogram takes a number of bins or their edges, and no rule's name")
    if np.ndim(bins):
        edges = np.array(bins)
        if len(edges) < 1 + (not follows_numpy()) or np.any(edges[:-1] > edges[1:]):
            raise ValueError("a histogram needs at least one bin, and edges that increase")
        return edges
    if span is not None:
        low, high = span[0] * 1.0, span[1] * 1.0
    elif len(data):
        low, high = data.min() * 1.0, data.max() * 1.0
    else:
        low, high = 0.0, 1.0
    if bins < 1 or not (-math.inf < low <= high < math.inf):
        raise ValueError("a histogram needs at least one bin, and finite edges that increase")
    edges = np.linspace(low - (low == high) / 2, high + (low == high) / 2, bins + 1)
    return edges.astype(dtype) if follows_numpy() else edges


def _finder(edges: Any, is_even: bool) -> Any:
    """A function from a number to its bin, or to -1. Even edges give a guess that is seldom off."""
    count = len(edges) - 1
    low, high = edges[0], edges[count]
    scale = count / (float(high) - float(low)) if is_even else 0.0

    def find(value: Any) -> Any:
        if not low <= value <= high:
            return -1
        if is_even:
            share = (float(value) - float(low)) * scale
            guess = int(share) if share < count else count - 1
            if edges[guess] <= value < edges[guess + 1]:
                return guess
        return min(int(np.searchsorted(edges, value, "right")), count) - 1

    return find


def _counted(size: Any, count: Any, place: Any, weights: Any) -> Any:
    if weights is None:
        return _binned(size, np.int64, count, lambda k: (place(k), 1))
    shares = with_axis(weights, None)[0]
    if len(shares) != count:
        raise ValueError("weights should have the same shape as a.")
    dtype = np.result_type(shares, np.float64) if is_inexact(shares) else np.int64
    return _binned(
        size, dtype if follows_numpy() else shares.dtype, count, lambda k: (place(k), shares[k])
    )


def histogram_bin_edges(a: Any, bins: Any = 10, range: Any = None) -> Any:
    data = with_axis(a, None)[0]
    return _edges(data, bins, range, data.dtype if is_inexact(data) else np.float64)


def histogram(
    a: Any, bins: Any = 10, range: Any = None, density: Any = None, weights: Any = None
) -> Any:
    data = with_axis(a, None)[0]
    edges = histogram_bin_edges(data, bins, range)
    find = _finder(edges, np.ndim(bins) == 0)
    counts = _counted(len(edges) - 1, len(data), lambda k: find(data[k]), weights)
    if weights is not None and follows_numpy():
        counts = np.asarray(counts, np.asarray(weights).dtype)
    if not density:
        return counts, edges
    return counts / np.asarray(
        np.diff(edges), np.float64 if follows_numpy() else None
    ) / counts.sum(), edges


def histogramdd(
    sample: Any, bins: Any = 10, range: Any = None, density: Any = None, weights: Any = None
) -> Any:
    columns = tuple(sample if isinstance(sample, (tuple, list)) else np.atleast_2d(sample.T))
    each = tuple(bins) if isinstance(bins, (tuple, list)) else (bins,) * len(columns)
    spans = (None,) * len(columns) if range is None else range
    dtype: Any = np.result_type(*[np.asarray(column) for column in columns])
    lines = [np.asarray(column, dtype) for column in columns]
    if any(len(line) != len(lines[0]) for line in lines):
        raise ValueError("all coordinates must have the same length")
    dtype = dtype if is_inexact(lines[0]) and range is None else np.float64
    edges = [_edges(*given, dtype) for given in zip(lines, each, spans, strict=True)]
    finders = [_finder(own, np.ndim(count) == 0) for own, count in zip(edges, each, strict=True)]
    shape = tuple(len(own) - 1 for own in edges)

    def place(k: Any) -> Any:
        position, least = 0, 0
        for find, line, size in zip(finders, lines, shape, strict=True):
            found = find(line[k])
            position, least = position * size + found, min(least, found)
        return -1 if least < 0 else position

    flat = _counted(math.prod(shape), len(lines[0]), place, weights)
    counts = flat.reshape(shape) * np.float64(1)
    if density:
        total = counts.sum()
        for axis, own in enumerate(edges):
            counts = counts / np.diff(own)[with_item((None,) * len(shape), axis, slice(None))]
        counts = counts / total
    return counts, edges


def histogram2d(
    x: Any, y: Any, bins: Any = 10, range: Any = None, density: Any = None, weights: Any = None
) -> Any:
    pair = bins if isinstance(bins, (tuple, list)) and len(bins) == 2 else (bins, bins)
    counts, (rows, columns) = histogramdd((x, y), pair, range, density, weights)
    return counts, rows, columns
