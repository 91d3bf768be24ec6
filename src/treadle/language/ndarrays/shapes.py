"""Functions that rearrange and make arrays."""

import itertools
import math
from typing import Any

import numpy as np

from treadle.language.ndarrays.basis import (
    along,
    as_tuple,
    axes_of,
    axis_of,
    follows_numpy,
    for_each,
    is_one,
    is_small,
    known,
    on_host,
    read_only,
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


def _at_least(rank: int, arrays: Any) -> Any:
    def widened(given: Any) -> Any:
        a = np.asarray(given) if np.ndim(given) else np.full(1, given)
        a = a[None] if a.ndim == 1 < rank else a
        return a[..., None] if a.ndim == 2 < rank else a

    return widened(arrays[0]) if len(arrays) == 1 else tuple(widened(a) for a in arrays)


def atleast_1d(*arrays: Any) -> Any:
    return _at_least(1, arrays)


def atleast_2d(*arrays: Any) -> Any:
    return _at_least(2, arrays)


def atleast_3d(*arrays: Any) -> Any:
    return _at_least(3, arrays)


def rollaxis(a: Any, axis: Any, start: Any = 0) -> Any:
    n, before = axis_of(np.ndim(a), axis), start + np.ndim(a) if start < 0 else start
    return moveaxis(a, n, before - (n < before))


def broadcast_to(array: Any, shape: Any) -> Any:
    return read_only(_broadcast(array, shape))


def _broadcast(array: Any, shape: Any) -> Any:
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
    return read_only(_diagonal(a, offset, axis1, axis2))


def _diagonal(a: Any, offset: Any, axis1: Any, axis2: Any) -> Any:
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
        _diagonal(matrix, k, 0, 1)[:] = v
        return matrix
    return tabulate(
        (size, size), lambda i: v[min(min(i), len(v) - 1)] if i[1] - i[0] == k else False, v
    )


def fill_diagonal(a: Any, val: Any, wrap: bool = False) -> None:
    if wrap and a.ndim == 2:
        places = np.arange(0, a.size, a.shape[1] + 1)
        a.flat[places] = np.resize(np.ravel(val), len(places))
        return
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


def indices(dimensions: Any, dtype: Any = int, sparse: bool = False) -> Any:
    if not (sparse or on_host()):
        return fromfunction(lambda *grids: np.stack(grids), dimensions, dtype=dtype)
    lines = meshgrid(*[np.arange(n, dtype=dtype) for n in dimensions], indexing="ij", sparse=True)
    if sparse:
        return lines
    grids = np.empty((len(lines), *dimensions), dtype)
    for axis, line in enumerate(lines):
        grids[axis] = line
    return grids


def tri(N: int, M: Any = None, k: int = 0, dtype: Any = float) -> Any:  # noqa: N803
    return tril(np.ones((max(N, 0), max(N if M is None else M, 0)), dtype), k)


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
    return tuple(_broadcast(each, shape) for each in args)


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
        view = _windows(np.asarray(x), as_tuple(window_shape), axes_of(np.ndim(x), axis))
        return view if writeable else read_only(view)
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
