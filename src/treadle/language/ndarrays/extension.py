"""Functions that repeat, roll and pad arrays."""

import math
from typing import Any

import numpy as np

from treadle.language.ndarrays.basis import (
    along,
    as_tuple,
    axes_of,
    follows_numpy,
    for_each,
    is_offloaded,
    is_small,
    on_elements,
    on_host,
    periodic,
    refuse,
    tabulate,
    with_axis,
    with_item,
)
from treadle.language.ndarrays.shapes import atleast_1d, broadcast_to
from treadle.language.values import unroll

_RUNS, _SHORT_RUN, _NEAR = 256, 4, 4


def _rolled_in_parts(a: Any, moves: Any) -> Any:
    """SIMD lanes would gather across the place where a row wraps, so each side gets a loop."""
    out, last = np.empty(a.shape, a.dtype), moves[-1]

    def copy(start: Any, source: Any) -> None:
        def step(i: Any) -> None:
            rows = tuple(k - move for k, move in zip(i[:-1], moves))  # noqa: B905
            out[..., start:][i] = source[(*rows, i[-1])]

        for_each(source.shape, step)

    copy(0, a[..., a.shape[-1] - last :])
    copy(last, a[..., : a.shape[-1] - last])
    return out


def roll(a: Any, shift: Any, axis: Any = None) -> Any:
    a = np.asarray(a)
    if axis is None and a.ndim != 1:
        return roll(with_axis(a, None)[0], shift, 0).reshape(a.shape)
    axes, shifts, moves = axes_of(a.ndim, axis), as_tuple(shift), (0,) * a.ndim
    if len(axes) != len(shifts) and min(len(axes), len(shifts)) != 1:
        refuse("`np.roll` needs one shift for each axis")
    for k in unroll(range(max(len(axes), len(shifts)))):
        n = axes[k % len(axes)]
        moves = with_item(moves, n, moves[n] + int(shifts[k % len(shifts)] | 0))
    near = moves[-1]
    moves = tuple(
        move % max(size, 1) if move else 0 for move, size in zip(moves, a.shape, strict=True)
    )
    # As in a periodic stencil, whose loop gets an interior without the wraps.
    is_near = on_host() and a.ndim - 1 in axes and is_small(abs(near), _NEAR)
    if on_host() and not (is_offloaded() or is_near) and a.ndim - 1 in axes:
        return _rolled_in_parts(a, moves)

    def element(i: Any) -> Any:
        place = tuple(k - move for k, move in zip(i, moves))  # noqa: B905
        return a[(*place[:-1], (i[-1] - near) % max(a.shape[-1], 1)) if is_near else place]

    return tabulate(a.shape, element, a, (periodic(a) if is_near else a,))


def _blocks(outer: Any, inner: Any, element: Any, like: Any) -> Any:
    """An array of blocks, from `element(block, index in it)`. It needs no division."""
    pairs = tuple(zip(outer, inner, strict=True))
    made = tabulate(sum(pairs, ()), lambda i: element(i[::2], i[1::2]), like)
    return made.reshape(tuple(count * size for count, size in pairs))


def _each_repeated(a: Any, repeats: Any) -> Any:
    """A loop for each element, since there may be too few repeats to fill SIMD lanes."""
    flat = np.ravel(a)
    out = np.empty((len(flat), repeats), a.dtype)

    def spread(i: Any) -> None:
        value = flat[i]
        for k in range(repeats):
            out[i[0], k] = value

    for_each(flat.shape, spread, repeats, True)
    return out


def _repeated(a: Any, n: int, repeats: Any) -> Any:
    counts = broadcast_to(repeats, a.shape[n])
    if np.any(counts < 0):
        raise ValueError("np.repeat takes no negative count")
    if is_offloaded() or not on_host():
        ends = np.cumsum(counts, dtype=np.int64)
        total = int(ends[-1]) if len(ends) else 0
        return a[along(n, np.searchsorted(ends, np.arange(total), "right"))]
    if a.ndim == 1:
        return _in_runs(counts, lambda k: a[k], a.dtype)
    return a[along(n, _in_runs(counts, lambda k: k, np.int64))]


def _in_runs(counts: Any, value_of: Any, dtype: Any) -> Any:
    """Each block of counts is an item. Short runs overshoot, which spares them a branch."""
    blocks = (len(counts) + _RUNS - 1) // _RUNS
    ends = np.zeros(blocks + 1, np.int64)

    def measure(i: Any) -> None:
        ends[i[0] + 1] = np.sum(counts[i[0] * _RUNS : (i[0] + 1) * _RUNS], dtype=np.int64)

    for_each((blocks,), measure, _RUNS, True)
    for block in range(blocks):
        ends[block + 1] += ends[block]
    out = np.empty(ends[blocks], dtype)

    def spread(i: Any) -> None:
        start, last = ends[i], ends[i[0] + 1]
        for run in range(i[0] * _RUNS, min((i[0] + 1) * _RUNS, len(counts))):
            value, end = value_of(run), start + np.int64(counts[run])
            if start + _SHORT_RUN <= last:
                for k in unroll(range(_SHORT_RUN)):
                    out[start + k] = value
                start += _SHORT_RUN
            for k in range(start, end):
                out[k] = value
            start = end

    for_each((blocks,), spread, _RUNS + len(out) // max(blocks, 1), True)
    return out


def tile(A: Any, reps: Any) -> Any:  # noqa: N803
    counts, a = as_tuple(reps), atleast_1d(A)
    a = a[(None,) * (len(counts) - a.ndim) + (...,)]
    counts = (1,) * (a.ndim - len(counts)) + counts
    shape = tuple(size * count for size, count in zip(a.shape, counts, strict=True))
    if on_host():
        return _blocks(counts, a.shape, lambda _, inner: a[inner], a)
    return tabulate(shape, lambda i: a[tuple(k % n for k, n in zip(i, a.shape))], a)  # noqa: B905


def repeat(a: Any, repeats: Any, axis: Any = None) -> Any:
    a, n = with_axis(a, axis)
    if np.ndim(repeats) == 0:
        shape = with_item(a.shape, n, a.shape[n] * repeats)
        if on_host() and n == a.ndim - 1 and not (is_offloaded() or is_small(repeats, 4)):
            return _each_repeated(a, repeats).reshape(shape)
        if on_host():
            return _blocks(a.shape, with_item((1,) * a.ndim, n, repeats), lambda i, _: a[i], a)
        return tabulate(shape, lambda i: a[with_item(i, n, i[n] // repeats)], a)
    if follows_numpy():
        return _repeated(a, n, repeats)
    counts = as_tuple(repeats)
    if len(counts) != a.shape[n] or min(counts) < 0:
        raise ValueError("np.repeat needs one count for each element, and none may be negative")
    ends = np.cumsum(counts)
    shape = with_item(a.shape, n, sum(counts))
    return tabulate(shape, lambda i: a[with_item(i, n, int(np.sum(ends <= i[n])))], a)


def _for_each_axis(given: Any, rank: int) -> Any:
    """A pair for each axis, from a number, a pair, or pairs."""
    rows = tuple(as_tuple(row) for row in given) if np.ndim(given) == 2 else (as_tuple(given),)
    if len(rows) not in (1, rank) or len(rows[0]) not in (1, 2):
        refuse("`np.pad` takes a number, a pair, or a pair for each axis")
    return tuple((row[0], row[-1]) for row in rows) * (rank // len(rows))


def _folded(k: Any, size: Any, mode: str) -> Any:
    """The element that padding repeats at position `k`."""
    if mode == "wrap":
        return k % size
    if mode in ("reflect", "symmetric"):
        period = 2 * size if mode == "symmetric" else max(2 * size - 2, 1)
        return min(k % period, period - (mode == "symmetric") - k % period)
    return min(max(k, 0), size - 1)


def _padding(a: Any, i: Any, widths: Any, mode: str) -> Any:
    return a[tuple(_folded(i[n] - widths[n][0], a.shape[n], mode) for n in unroll(range(a.ndim)))]


def _pad_ends(out: Any, a: Any, n: int, widths: Any, values: Any, mode: str) -> None:
    def store(i: Any) -> None:
        is_before = i[n] < widths[n][0]
        place = with_item(i, n, i[n] if is_before else i[n] + a.shape[n])
        out[place] = (
            (values[0] if is_before else values[1])
            if mode == "constant"
            else _padding(a, place, widths, mode)
        )

    for_each(with_item(out.shape, n, sum(widths[n])), store)


def _with_statistics(a: Any, widths: Any, statistic: Any) -> Any:
    """Each axis in turn gets those of its lines, which the earlier padding has made more."""
    for n in unroll(range(a.ndim)):
        found = statistic(a, axis=n, keepdims=True)
        found = np.astype(np.round(found) if a.dtype.kind in ("i", "u") else found, a.dtype)
        before, after = [np.repeat(found, width, n) for width in widths[n]]
        a = np.concatenate((before, a, after), axis=n)
    return a


def _with_ramps(a: Any, widths: Any, ends: Any) -> Any:
    for n in unroll(range(a.ndim)):
        before, after = [
            np.moveaxis(np.linspace(end, np.take(a, edge, n), width, False, dtype=a.dtype), 0, n)
            for end, edge, width in zip(ends[n], (0, -1), widths[n], strict=True)
        ]
        a = np.concatenate((before, a, np.flip(after, n)), axis=n)
    return a


def pad(
    array: Any,
    pad_width: Any,
    mode: str = "constant",
    *,
    constant_values: Any = 0,
    end_values: Any = 0,
) -> Any:
    a = np.asarray(array)
    if mode == "linear_ramp":
        return _with_ramps(a, *[_for_each_axis(each, a.ndim) for each in (pad_width, end_values)])
    statistics = {"maximum": np.max, "minimum": np.min, "mean": np.mean, "median": np.median}
    if mode in statistics:
        return _with_statistics(a, _for_each_axis(pad_width, a.ndim), statistics[mode])
    if mode not in ("constant", "edge", "wrap", "reflect", "symmetric"):
        refuse(f"in a kernel, `np.pad` has no mode {mode}")
    widths, values = _for_each_axis(pad_width, a.ndim), _for_each_axis(constant_values, a.ndim)
    if any(min(pair) < 0 for pair in widths) or (mode != "constant" and a.size == 0):
        raise ValueError("np.pad cannot take a negative width, or extend an empty array")
    shape = tuple(size + sum(pair) for size, pair in zip(a.shape, widths, strict=True))
    if on_host():
        out = np.empty(shape, a.dtype)
        out[
            tuple(
                slice(pair[0], pair[0] + size) for size, pair in zip(a.shape, widths, strict=True)
            )
        ] = a
        for n in unroll(range(a.ndim)):
            _pad_ends(out, a, n, widths, values[n], mode)
        return out
    if mode == "constant":
        for n in unroll(range(a.ndim)):  # Corners go to the last axis.
            before, after = (
                np.full_like(a, value, shape=with_item(a.shape, n, width))
                for width, value in zip(widths[n], values[n], strict=True)
            )
            a = np.concatenate((before, a, after), axis=n)
        return a
    return tabulate(shape, lambda i: _padding(a, i, widths, mode), a)


def kron(a: Any, b: Any) -> Any:
    x, y = atleast_1d(a), atleast_1d(b)
    x, y = x[(None,) * (y.ndim - x.ndim) + (...,)], y[(None,) * (x.ndim - y.ndim) + (...,)]
    if on_host():
        return _blocks(x.shape, y.shape, lambda i, j: on_elements(np.multiply, x[i], y[j]), None)

    def element(i: Any) -> Any:
        pairs = [divmod(k, size) for k, size in zip(i, y.shape, strict=True)]
        return x[tuple(pair[0] for pair in pairs)] * y[tuple(pair[1] for pair in pairs)]

    shape = tuple(m * n for m, n in zip(x.shape, y.shape, strict=True))
    return tabulate(shape, element, x[(slice(1),) * x.ndim] * y[(slice(1),) * y.ndim])


def resize(a: Any, new_shape: Any) -> Any:
    flat, shape = with_axis(a, None)[0], as_tuple(new_shape)
    repeated = tabulate(
        (math.prod(shape),), lambda i: flat[i[0] % len(flat)] if len(flat) else False, flat
    )
    return repeated.reshape(shape)
