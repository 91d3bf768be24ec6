"""Functions that pick elements by conditions and by indices."""

import math
from typing import Any

import numpy as np

from treadle.language.ndarrays.basis import (
    along,
    as_tuple,
    axis_of,
    is_numeric,
    is_offloaded,
    is_small,
    on_host,
    refuse,
    steps,
    tabulate,
    with_axis,
    with_item,
)
from treadle.language.values import unroll

_NESTED = 12  # calls, well within the limit on their depth


def select(condlist: Any, choicelist: Any, default: Any = 0) -> Any:
    conditions, choices, chosen = tuple(condlist), tuple(choicelist), default
    if len(conditions) != len(choices) or not conditions:
        refuse("`np.select` needs one choice for each condition, and at least one")
    for end in unroll(range(len(conditions), 0, -_NESTED)):
        part = slice(max(end - _NESTED, 0), end)
        chosen = _first_of(conditions[part], choices[part], chosen)
    return chosen


def _first_of(conditions: Any, choices: Any, default: Any) -> Any:
    """One expression, whose parts have no names and so are fused."""
    if not conditions:
        return default
    return np.where(conditions[0], choices[0], _first_of(conditions[1:], choices[1:], default))


def piecewise(x: Any, condlist: Any, funclist: Any) -> Any:
    """Each function sees all of `x`, so it must act on each element alone."""
    conditions = tuple(condlist) if isinstance(condlist, (list, tuple)) else (condlist,)
    pieces = [each if is_numeric(each) else each(x) for each in funclist]
    if len(pieces) - len(conditions) not in (0, 1):
        refuse("`np.piecewise` needs one function for each condition, or one more")
    default = pieces[-1] if len(pieces) > len(conditions) else 0
    chosen = select(conditions[::-1], pieces[: len(conditions)][::-1], default)
    return np.full_like(x, chosen) if np.ndim(x) else type(x)(chosen)


def _within(indices: Any, size: Any, mode: str) -> Any:
    """Indices after a mode has brought them within a size, if it does."""
    if mode not in ("raise", "wrap", "clip"):
        refuse('the mode must be "raise", "wrap" or "clip"')
    if mode == "raise":
        return indices
    return np.mod(indices, size) if mode == "wrap" else np.clip(indices, 0, size - 1)


def choose(a: Any, choices: Any, *, mode: str = "raise") -> Any:
    options = tuple(choices)
    a = _within(a, len(options), mode)
    if np.any(np.less(a, 0) | np.greater_equal(a, len(options))):
        raise ValueError("invalid entry in choice array")
    return select([np.equal(a, k) for k in unroll(range(len(options)))], options, options[0])


def take(a: Any, indices: Any, axis: Any = None, mode: str = "raise") -> Any:
    a, n = with_axis(a, axis)
    taken = a[along(n, _within(indices, a.shape[n], mode))]
    return taken.copy() if np.ndim(taken) and not np.ndim(indices) else taken


def _along_axis(a: Any, n: int, indices: Any) -> Any:
    grids = np.meshgrid(*[np.arange(size) for size in a.shape], indexing="ij", sparse=True)
    return with_item(grids, n, indices)


def take_along_axis(arr: Any, indices: Any, axis: Any = -1) -> Any:
    a, n = with_axis(arr, axis)
    return a[_along_axis(a, n, indices)]


def put_along_axis(arr: Any, indices: Any, values: Any, axis: Any) -> None:
    arr[_along_axis(arr, axis_of(arr.ndim, axis), indices)] = values


def ix_(*args: Any) -> Any:
    lines = [np.flatnonzero(a) if np.asarray(a).dtype == np.bool_ else a for a in args]
    return np.meshgrid(*lines, indexing="ij", sparse=True)


def flatnonzero(a: Any) -> Any:
    flat = with_axis(a, None)[0]
    return np.arange(len(flat))[flat != 0]


def _slowest_first(items: Any, order: str) -> Any:
    if order not in ("C", "F"):
        refuse('the order must be "C" or "F"')
    return items if order == "C" else items[::-1]


def unravel_index(indices: Any, shape: Any, order: str = "C") -> Any:
    sizes, rest = _slowest_first(as_tuple(shape), order), indices
    if np.any(np.less(indices, 0) | np.greater_equal(indices, math.prod(sizes))):
        raise ValueError(f"an index is out of bounds for an array of size {math.prod(sizes)}")
    found: tuple[Any, ...] = ()
    for size in sizes[:0:-1]:
        found, rest = (rest % size, *found), rest // size
    return _slowest_first((rest, *found), order)


def _coordinates(a: Any, n: int) -> Any:
    return tabulate(a.shape, lambda i: np.int64(i[n]), None, ())[a != 0]


def nonzero(a: Any) -> Any:
    if on_host() and np.ndim(a) > 1:
        return tuple(_coordinates(np.asarray(a), n) for n in unroll(range(np.ndim(a))))
    return (flatnonzero(a),) if np.ndim(a) == 1 else unravel_index(flatnonzero(a), np.shape(a))


def _among_many(a: Any, among: Any) -> Any:
    """By a table if they are integers that lie close together, and otherwise by bisection."""
    if a.dtype.kind == "i" and among.dtype.kind == "i":
        low, high = int(among.min()), int(among.max())
        if high / 8 - low / 8 < a.size + len(among):
            table = np.zeros(high - low + 1, np.bool_)
            table[among - np.int64(low)] = True
            return tabulate(
                a.shape,
                lambda i: (low <= a[i] <= high) & table[min(max(int(a[i]), low), high) - low],
            )
    ordered = np.sort(among)
    return ordered[np.minimum(np.searchsorted(ordered, a), len(ordered) - 1)] == a


def isin(
    element: Any, test_elements: Any, assume_unique: bool = False, invert: bool = False
) -> Any:
    among = with_axis(test_elements, None)[0]
    if np.ndim(element) == 0:
        return (element in among) != invert
    a = np.asarray(element)
    if on_host() and not is_small(len(among), 16) and len(among) > 16 and a.size > 16:
        return _among_many(a, among) != invert
    return tabulate(a.shape, lambda i: (a[i] in among) != invert)


def array_equal(a1: Any, a2: Any, equal_nan: bool = False) -> Any:
    if np.shape(a1) != np.shape(a2):
        return False
    return np.all(
        np.equal(a1, a2) | (np.isnan(a1) & np.isnan(a2)) if equal_nan else np.equal(a1, a2)
    )


def array_equiv(a1: Any, a2: Any) -> Any:
    pairs = zip(np.shape(a1)[::-1], np.shape(a2)[::-1], strict=False)
    return all(m == n or m == 1 or n == 1 for m, n in pairs) and np.all(np.equal(a1, a2))


def mask_indices(n: int, mask_func: Any, k: Any = 0) -> Any:
    return nonzero(mask_func(np.ones((n, n), np.int64), k) != 0)


def digitize(x: Any, bins: Any, right: bool = False) -> Any:
    edges = np.asarray(bins)
    if len(edges) > 1 and edges[0] > edges[-1]:
        return len(edges) - np.searchsorted(edges[::-1], x, "left" if right else "right")
    return np.searchsorted(edges, x, "left" if right else "right")


def outer_of(ufunc: Any, a: Any, b: Any, /) -> Any:
    """`ufunc.outer`."""
    if np.ndim(a) == 0:
        return ufunc(a, b)
    return ufunc(np.asarray(a)[(...,) + (None,) * np.ndim(b)], b)


def reduce_of(
    ufunc: Any, array: Any, axis: Any = 0, *, keepdims: bool = False, identity: Any
) -> Any:
    """`ufunc.reduce`, for those that have no function of their own."""
    a, n = with_axis(array, axis)
    if on_host() and identity is not None and a.shape[n] == 0:
        a = np.full(with_item(a.shape, n, 1), identity).astype(a.dtype)
    if a.shape[n] == 0:
        raise ValueError("zero-size array to a reduction operation")
    if on_host():
        totals = ufunc.reduceat(a, [0], n)
        return (
            totals.reshape((1,) * np.ndim(array))
            if keepdims and axis is None
            else totals
            if keepdims
            else totals[along(n, 0)]
        )
    total = +a[along(n, 0)] if a.dtype != np.bool_ else a[along(n, 0)] | False
    for k in steps(a.shape[n], 16, 1, a.shape[n]):
        total = ufunc(total, a[along(n, k)])
    if keepdims:
        return np.full((1,) * np.ndim(array), total) if axis is None else np.expand_dims(total, n)
    return total


def at_of(ufunc: Any, a: Any, indices: Any, b: Any = None, /) -> None:
    """`ufunc.at`. Each step is an update like `a[k] += x`, so no item's is lost."""
    keys = indices if isinstance(indices, tuple) else (indices,)
    if all(isinstance(key, slice) or np.ndim(key) == 0 for key in keys):
        a[keys] = ufunc(a[keys]) if b is None else ufunc(a[keys], b)
        return
    spread: Any = sum(np.zeros(np.shape(key), int) for key in keys)
    lines = [np.full(spread.shape, key).reshape(-1) for key in keys]
    rest = a.shape[len(keys) :]
    values = None if b is None else np.full(spread.shape + rest, b).reshape((spread.size, *rest))
    for k in steps(spread.size, 16, spread.size):
        at_of(ufunc, a, tuple(line[k] for line in lines), None if values is None else values[k])


def argwhere(a: Any) -> Any:
    return np.stack(nonzero(a), axis=-1)


def compress(condition: Any, a: Any, axis: Any = None) -> Any:
    return take(a, flatnonzero(condition), axis)


def extract(condition: Any, arr: Any) -> Any:
    return compress(condition, arr)


def ravel_multi_index(multi_index: Any, dims: Any, mode: str = "raise", order: str = "C") -> Any:
    position = 0
    for given, size in _slowest_first(
        tuple(zip(tuple(multi_index), as_tuple(dims), strict=True)), order
    ):
        index = _within(given, size, mode)
        if np.any(np.atleast_1d(np.less(index, 0) | np.greater_equal(index, size))):
            raise ValueError("invalid entry in coordinates array")
        position = np.add(position * size, index)
    return position


def diag_indices(n: int, ndim: int = 2) -> Any:
    return (np.arange(n),) * ndim


def _places(rows: int, columns: Any, keeps: Any) -> Any:
    """They are constants, if the arguments are and the matrix is small."""
    shape = (rows, rows if columns is None else columns)
    if not is_small(shape[0] * shape[1], 256):
        return nonzero(tabulate(shape, lambda i: keeps(i[1] - i[0])))
    pairs = [
        (r, c) for r in unroll(range(shape[0])) for c in unroll(range(shape[1])) if keeps(c - r)
    ]
    return np.array([r for r, _ in pairs], np.int64), np.array([c for _, c in pairs], np.int64)


def triu_indices(n: int, k: int = 0, m: Any = None) -> Any:
    return _places(n, m, lambda offset: offset >= k)


def tril_indices(n: int, k: int = 0, m: Any = None) -> Any:
    return _places(n, m, lambda offset: offset <= k)


def isposinf(x: Any) -> Any:
    return np.equal(x, math.inf)


def isneginf(x: Any) -> Any:
    return np.equal(x, -math.inf)


def isscalar(element: Any) -> bool:
    return isinstance(element, (int, float, complex, str, np.generic))


class Flat:
    """`array.flat`."""

    def __init__(self, array: Any) -> None:
        self._array = array

    def _treadle_array(self, function: str) -> Any:
        return np.ravel(self._array)

    def _place(self, k: Any) -> Any:
        if isinstance(k, slice):
            return unravel_index(np.arange(len(self))[k], self._array.shape)
        if np.any(np.less(k, -len(self)) | np.greater_equal(k, len(self))):
            raise IndexError(f"an index is out of bounds for an array of size {len(self)}")
        return unravel_index(np.mod(k, len(self)), self._array.shape)

    def __len__(self) -> Any:
        return self._array.size

    def __getitem__(self, k: Any) -> Any:
        return self._array[self._place(k)]

    def __setitem__(self, k: Any, value: Any) -> None:
        if on_host() and np.ndim(value) == 0 and self._array.flags.c_contiguous:
            self._array.ravel()[k] = value
            return
        if on_host() and np.ndim(value) == 1 and self._array.flags.c_contiguous:
            line, values = self._array.ravel(), np.asarray(value)
            count = len(line[k]) if isinstance(k, slice) else np.size(k)
            if (isinstance(k, slice) or np.ndim(k) == 1) and len(values) == count:
                line[k] = values
                return
        place = self._place(k)
        self._array[place] = np.resize(value, np.shape(place[0])) if np.ndim(value) else value


def copyto(dst: Any, src: Any, casting: Any = None, where: Any = None) -> None:
    dst[...] = src if where is None else np.where(where, src, dst)


def putmask(a: Any, mask: Any, values: Any) -> None:
    if on_host() and np.ndim(values) == a.ndim and np.shape(values) == a.shape:
        copyto(a, values, where=mask)
    else:
        copyto(a, np.resize(values, a.shape) if np.ndim(values) else values, where=mask)


def put(a: Any, ind: Any, v: Any, mode: str = "raise") -> None:
    a.flat[_within(ind, a.size, mode)] = v


def place(arr: Any, mask: Any, vals: Any) -> None:
    if not on_host() or is_offloaded():
        put(arr, flatnonzero(mask), vals)
        return
    chosen, values, k = np.reshape(mask, arr.shape), np.ravel(vals), 0
    if len(values) == 0 and np.any(chosen):
        raise ValueError("Cannot insert from an empty array!")
    for i in np.ndindex(arr.shape):
        if chosen[i]:
            arr[i], k = values[k], k + 1 if k + 1 < len(values) else 0


def trim_zeros(filt: Any, trim: str = "fb") -> Any:
    a, trim = np.asarray(filt), trim.lower()
    if a.ndim != 1 or trim not in ("f", "b", "fb", "bf"):
        refuse('here `np.trim_zeros` takes one axis, and "f", "b" or "fb"')
    kept = flatnonzero(a)
    if len(kept) == 0:
        return a[:0]
    return a[0 if trim == "b" else kept[0] : len(a) if trim == "f" else kept[-1] + 1]


def iscomplex(x: Any) -> Any:
    return np.imag(x) != 0


def isreal(x: Any) -> Any:
    return np.imag(x) == 0


def diag_indices_from(arr: Any) -> Any:
    if min(arr.shape) != max(arr.shape):
        raise ValueError("All dimensions of input must be of equal length")
    return diag_indices(len(arr), arr.ndim)


def triu_indices_from(arr: Any, k: int = 0) -> Any:
    return triu_indices(len(arr), k, arr.shape[1])


def tril_indices_from(arr: Any, k: int = 0) -> Any:
    return tril_indices(len(arr), k, arr.shape[1])
