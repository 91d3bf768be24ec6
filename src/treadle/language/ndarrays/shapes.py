"""Functions that rearrange, extend and make arrays."""

import itertools
import math
from typing import Any

import numpy as np

from treadle.language.ndarrays.basis import (
    along,
    as_tuple,
    axes_of,
    axis_of,
    for_each,
    is_offloaded,
    is_one,
    is_small,
    known,
    on_elements,
    follows_numpy,
    on_host,
    rearranged,
    refuse,
    steps,
    stretched,
    tabulate,
    with_axis,
    with_item,
)
from treadle.language.values import unroll


def transpose(a: Any, axes: Any = None, *rest: Any) -> Any:
    a = np.asarray(a)
    if axes is None:
        return a.T
    order = axes_of(a.ndim, (axes, *rest) if rest else axes)
    if len(order) != a.ndim or not all(axis in order for axis in unroll(range(a.ndim))):
        refuse("the axes of a transpose must name each axis once")
    return rearranged(a, *[(axis,) for axis in order])


def swapaxes(a: Any, axis1: Any, axis2: Any) -> Any:
    first, second = axes_of(np.ndim(a), (axis1, axis2))
    return transpose(
        a, with_item(with_item(tuple(range(np.ndim(a))), first, second), second, first)
    )


def moveaxis(a: Any, source: Any, destination: Any) -> Any:
    moved, places = axes_of(np.ndim(a), source), axes_of(np.ndim(a), destination)
    order = tuple(axis for axis in unroll(range(np.ndim(a))) if axis not in moved)
    for place in unroll(range(np.ndim(a))):
        for axis, wanted in zip(moved, places, strict=True):
            order = (*order[:place], axis, *order[place:]) if wanted == place else order
    return transpose(a, order)


def matrix_transpose(x: Any, /) -> Any:
    return swapaxes(x, -1, -2)


def expand_dims(a: Any, axis: Any) -> Any:
    rank = np.ndim(a) + len(as_tuple(axis))
    new = axes_of(rank, axis)
    if np.ndim(a) == 0:
        return np.full((1,) * rank, a)
    return np.asarray(a)[tuple(None if n in new else slice(None) for n in unroll(range(rank)))]


def squeeze(a: Any, axis: Any = None) -> Any:
    if np.ndim(a) == 0:
        return a
    a = np.asarray(a)
    dropped = axes_of(a.ndim, axis)
    if axis is None:
        dropped = tuple(n for n in dropped if is_one(a.shape[n]))
    if any(a.shape[n] != 1 for n in dropped):
        raise ValueError("cannot squeeze out an axis whose size is not one")
    return a[tuple(0 if n in dropped else slice(None) for n in unroll(range(a.ndim)))]


def atleast_1d(a: Any, /) -> Any:
    return np.asarray(a) if np.ndim(a) else np.full(1, a)


def atleast_2d(a: Any, /) -> Any:
    return np.asarray(a) if np.ndim(a) > 1 else atleast_1d(a)[None]


def atleast_3d(a: Any, /) -> Any:
    return np.asarray(a) if np.ndim(a) > 2 else atleast_2d(a)[..., None]


def rollaxis(a: Any, axis: Any, start: Any = 0) -> Any:
    n, before = axis_of(np.ndim(a), axis), start + np.ndim(a) if start < 0 else start
    return moveaxis(a, n, before - (n < before))


def broadcast_to(array: Any, shape: Any) -> Any:
    if on_host():
        return stretched(np.asarray(array) if np.ndim(array) else np.array(array), shape)
    return np.full(shape, array)


def broadcast_shapes(*shapes: Any) -> Any:
    return np.shape(sum(broadcast_to(0, shape) for shape in shapes))


def flip(m: Any, axis: Any = None) -> Any:
    m = np.asarray(m)
    flipped = axes_of(m.ndim, axis)
    return m[tuple(slice(None, None, -1 if n in flipped else 1) for n in unroll(range(m.ndim)))]


def fliplr(m: Any) -> Any:
    return flip(m, 1)


def flipud(m: Any) -> Any:
    return flip(m, 0)


def rot90(m: Any, k: int = 1, axes: Any = (0, 1)) -> Any:
    turns = known(k, "the number of turns") % 4
    if turns % 2 == 0:
        return flip(m, axes if turns else ())
    return swapaxes(flip(m, axes[1] if turns == 1 else axes[0]), *axes)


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
    if axis is None:
        return roll(a, shift, 0) if a.ndim == 1 else roll(with_axis(a, None)[0], shift, 0).reshape(a.shape)
    axes, shifts, moves = axes_of(a.ndim, axis), as_tuple(shift), (0,) * a.ndim
    if len(axes) != len(shifts) and min(len(axes), len(shifts)) != 1:
        refuse("`np.roll` needs one shift for each axis")
    for k in unroll(range(max(len(axes), len(shifts)))):
        n = axes[k % len(axes)]
        moves = with_item(moves, n, moves[n] + int(shifts[k % len(shifts)] | 0))
    moves = tuple(move % max(size, 1) for move, size in zip(moves, a.shape, strict=True))
    if on_host() and not is_offloaded() and a.ndim - 1 in axes:
        return _rolled_in_parts(a, moves)
    return tabulate(a.shape, lambda i: a[tuple(k - move for k, move in zip(i, moves))], a, (a,))  # noqa: B905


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
    ends = np.cumsum(counts, dtype=np.int64)
    total = int(ends[-1]) if len(ends) else 0
    if is_offloaded() or not on_host():
        return a[along(n, np.searchsorted(ends, np.arange(total), "right"))]
    source = a if a.ndim == 1 else np.arange(len(ends))
    out = np.empty(total, source.dtype)

    def spread(i: Any) -> None:
        value = source[i]
        for k in range(ends[i] - int(counts[i]), ends[i]):
            out[k] = value

    for_each(ends.shape, spread, total // max(len(ends), 1), True)
    return out if a.ndim == 1 else a[along(n, out)]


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


def pad(array: Any, pad_width: Any, mode: str = "constant", *, constant_values: Any = 0) -> Any:
    a = np.asarray(array)
    if mode not in ("constant", "edge", "wrap", "reflect", "symmetric"):
        refuse("in a kernel, `np.pad` has the modes constant, edge, wrap, reflect and symmetric")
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


def meshgrid(*xi: Any, indexing: str = "xy", sparse: bool = False, copy: bool = True) -> Any:
    if indexing not in ("xy", "ij"):
        refuse('the indexing of `np.meshgrid` must be "xy" or "ij"')
    lines, axes = [with_axis(x, None)[0] for x in xi], tuple(range(len(xi)))
    axes = (1, 0, *axes[2:]) if indexing == "xy" and len(xi) > 1 else axes
    shape = tuple(len(lines[n]) for n in axes)

    def spread(line: Any, n: int) -> Any:
        own = with_item((1,) * len(shape), n, len(line)) if sparse else shape
        return tabulate(own, lambda i: line[i[n]], line, (line,))

    return tuple(spread(line, n) for line, n in zip(lines, axes, strict=True))


def evenly_stepped(start: Any, stop: Any, step: Any) -> Any:
    """`np.arange`, with floats."""
    count, gap = max(math.ceil((stop - start) / step), 0), np.float64(start + step - start)
    return tabulate((count,), lambda i: start + i[0] * gap)


def logspace(start: Any, stop: Any, num: int = 50, endpoint: bool = True, base: Any = 10.0) -> Any:
    return base ** np.linspace(start, stop, num, endpoint)


def fromfunction(function: Any, shape: Any, *, dtype: Any = float) -> Any:
    return function(*meshgrid(*[np.arange(size, dtype=dtype) for size in shape], indexing="ij"))


def diagonal(a: Any, offset: Any = 0, axis1: Any = 0, axis2: Any = 1) -> Any:
    first, second = axes_of(np.ndim(a), (axis1, axis2))
    if first == second:
        refuse("a diagonal needs two different axes")
    a = np.asarray(a)[along(first, slice(max(-offset, 0), None))]
    a = a[along(second, slice(max(offset, 0), None))]
    others = [(n,) for n in unroll(range(a.ndim)) if n not in (first, second)]
    return rearranged(a, *others, (first, second))


def diag(v: Any, k: Any = 0) -> Any:
    v = np.asarray(v)
    if v.ndim == 2:
        return diagonal(v, k)
    if v.ndim != 1:
        refuse("`np.diag` needs a vector or a matrix")
    size = len(v) + abs(k)
    if on_host() and not is_small(size, 4):
        matrix = np.zeros((size, size), v.dtype)
        diagonal(matrix, k)[:] = v
        return matrix
    return tabulate(
        (size, size), lambda i: v[min(min(i), len(v) - 1)] if i[1] - i[0] == k else False, v
    )


def fill_diagonal(a: Any, val: Any) -> None:
    values = with_axis(val, None)[0].copy()
    if on_host():

        def store(i: Any) -> None:
            a[i * a.ndim] = values[i[0] % len(values)]

        for_each((min(a.shape) if len(values) else 0,), store)
        return
    for k in steps(a.size, 16, min(a.shape)):
        a[(k,) * a.ndim] = values[k % len(values)]


def _triangle(m: Any, keeps: Any) -> Any:
    m = np.asarray(m)
    m = m if m.ndim > 1 else np.full((len(m), len(m)), m)
    return tabulate(m.shape, lambda i: m[i] if keeps(i[-1] - i[-2]) else False, m, (m,))


def triu(m: Any, k: Any = 0) -> Any:
    return _triangle(m, lambda offset: offset >= k)


def tril(m: Any, k: Any = 0) -> Any:
    return _triangle(m, lambda offset: offset <= k)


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


def indices(dimensions: Any, dtype: Any = int, sparse: bool = False) -> Any:
    if sparse:
        return meshgrid(
            *[np.arange(n, dtype=dtype) for n in dimensions], indexing="ij", sparse=True
        )
    return fromfunction(lambda *grids: np.stack(grids), dimensions, dtype=dtype)


def tri(N: int, M: Any = None, k: int = 0, dtype: Any = float) -> Any:  # noqa: N803
    return tril(np.ones((N, N if M is None else M), dtype), k)


def vander(x: Any, N: Any = None, increasing: bool = False) -> Any:  # noqa: N803
    count = len(x) if N is None else N
    dtype = np.result_type(np.asarray(x), np.int64) if follows_numpy() else np.asarray(x).dtype
    powers = np.ones((len(x), count), dtype)
    for k in steps(count, 16, 1, count):
        powers[:, k] = powers[:, k - 1] * x
    return powers if increasing else powers[:, ::-1].copy()


def geomspace(start: Any, stop: Any, num: int = 50, endpoint: bool = True) -> Any:
    points = start * np.divide(stop, start) ** np.linspace(0, 1, num, endpoint)
    if endpoint and len(points) > 1:
        points[-1] = stop
    return points


def trace(a: Any, offset: Any = 0, axis1: Any = 0, axis2: Any = 1) -> Any:
    return np.sum(diagonal(a, offset, axis1, axis2), -1)


def diagflat(v: Any, k: Any = 0) -> Any:
    return diag(with_axis(v, None)[0], k)


def broadcast_arrays(*args: Any) -> Any:
    shape = np.shape(sum(np.asarray(each) for each in args))
    return tuple(broadcast_to(each, shape) for each in args)


def _windows(a: Any, sizes: Any, axes: Any) -> Any:
    if len(sizes) != len(axes):
        refuse("a sliding window needs one size for each of its axes")
    shape = a.shape
    for size, n in zip(sizes, axes, strict=True):
        if not 0 <= size <= shape[n]:
            raise ValueError("a window cannot be longer than its array")
        shape = with_item(shape, n, shape[n] - size + 1)
    strides = a.strides + tuple(a.strides[n] for n in axes)
    return np.lib.stride_tricks.as_strided(a, shape + sizes, strides)


def sliding_window_view(
    x: Any, window_shape: Any, axis: Any = None, *, writeable: bool = False
) -> Any:
    if on_host():
        return _windows(np.asarray(x), as_tuple(window_shape), axes_of(np.ndim(x), axis))
    if np.ndim(window_shape) or (axis is None and np.ndim(x) > 1):
        refuse("in a kernel, a sliding window runs along one axis")
    a, n = with_axis(x, axis)
    if not 0 <= window_shape <= a.shape[n]:
        raise ValueError("a window cannot be longer than its array")
    shape = (*with_item(a.shape, n, a.shape[n] - window_shape + 1), window_shape)
    return tabulate(shape, lambda i: a[with_item(i[:-1], n, i[n] + i[-1])], a)


def map_rows(function: Any, *arrays: Any) -> Any:
    """The results for the rows of some arrays, stacked. It is called once for each."""
    first = function(*[a[0] for a in arrays])
    results = np.full((len(arrays[0]), *np.shape(first)), first)
    for k in range(1, len(results)):
        results[k] = function(*[a[k] for a in arrays])
    return results


def _on_last_axis(function: Any, a: Any) -> Any:
    return function(a) if a.ndim == 1 else map_rows(lambda row: _on_last_axis(function, row), a)


def apply_along_axis(func1d: Any, axis: Any, arr: Any, *args: Any, **kwargs: Any) -> Any:
    a, n = with_axis(arr, axis)
    found = _on_last_axis(lambda line: func1d(line, *args, **kwargs), moveaxis(a, n, -1))
    own = tuple(range(a.ndim - 1, np.ndim(found)))
    return moveaxis(found, own, tuple(range(n, n + len(own)))) if own else found


def fromiter(iter: Any, dtype: Any, count: int = -1) -> Any:
    if count < 0:
        return np.array(list(iter), dtype)
    numbers, filled = np.empty(count, dtype), 0
    for number in itertools.islice(iter, count):
        numbers[filled] = number
        filled += 1
    if filled < count:
        raise ValueError("iterator too short")
    return numbers


class Flags:
    """`array.flags`."""

    def __init__(self, c_contiguous: Any, f_contiguous: Any) -> None:
        self.c_contiguous = self.contiguous = c_contiguous
        self.f_contiguous = f_contiguous

    def __getitem__(self, name: str) -> Any:
        if name not in ("C", "C_CONTIGUOUS", "F", "F_CONTIGUOUS"):
            refuse("of an array's flags, only those for contiguity can be read")
        return self.c_contiguous if name in ("C", "C_CONTIGUOUS") else self.f_contiguous
