"""Functions that join arrays, and split them."""

from typing import Any

import numpy as np

from treadle.language.ndarrays.basis import (
    along,
    follows_numpy,
    is_small,
    known,
    on_host,
    refuse,
    tabulate,
    with_axis,
    with_item,
)
from treadle.language.ndarrays.shapes import atleast_1d, atleast_2d, expand_dims, moveaxis
from treadle.language.values import unroll


def append(arr: Any, values: Any, axis: Any = None) -> Any:
    return np.concatenate((arr, values), axis=axis)


def _inserted(a: Any, n: int, given: Any, values: Any) -> Any:
    if len(given) == 1 and np.ndim(values) == 1 and a.ndim == 1:
        return insert(a, given[0], values)
    if np.any((given < -a.shape[n]) | (given > a.shape[n])):
        raise IndexError(f"an index is out of bounds for an axis of size {a.shape[n]}")
    places = np.where(given < 0, given + a.shape[n], given).astype(np.int64)
    places[np.argsort(places, stable=True)] += np.arange(len(places))
    out = np.empty(with_item(a.shape, n, a.shape[n] + len(places)), a.dtype)
    is_old = np.ones(out.shape[n], np.bool_)
    is_old[places] = False
    out[along(n, places)], out[along(n, is_old)] = values, a
    return out


def insert(arr: Any, obj: Any, values: Any, axis: Any = None) -> Any:
    a, n = with_axis(arr, axis)
    if np.ndim(obj) and follows_numpy():
        return _inserted(a, n, np.asarray(obj), values)
    if np.ndim(obj):
        refuse("in a kernel, `np.insert` takes one position")
    if not -a.shape[n] <= obj <= a.shape[n]:
        raise IndexError(f"index {obj} is out of bounds for an axis of size {a.shape[n]}")
    at, new = obj + a.shape[n] if obj < 0 else obj, atleast_1d(values)
    new = moveaxis(new[(None,) * (a.ndim - new.ndim) + (...,)], 0, n)
    count = new.shape[n]
    block = np.full(with_item(a.shape, n, count), new)

    def element(i: Any) -> Any:
        if at <= i[n] < at + count:
            return a.dtype.type(block[with_item(i, n, min(max(i[n] - at, 0), count - 1))])
        return a[with_item(i, n, min(i[n], a.shape[n] - 1) if i[n] < at else max(i[n] - count, 0))]

    return tabulate(with_item(a.shape, n, a.shape[n] + count), element, a)


def delete(arr: Any, obj: Any, axis: Any = None) -> Any:
    a, n = with_axis(arr, axis)
    if isinstance(obj, slice) or np.ndim(obj):
        kept = np.ones(a.shape[n], np.bool_)
        kept[obj] = False
        return a[along(n, kept)]
    if not -a.shape[n] <= obj < a.shape[n]:
        raise IndexError(f"index {obj} is out of bounds for an axis of size {a.shape[n]}")
    at, shape = obj + a.shape[n] if obj < 0 else obj, with_item(a.shape, n, a.shape[n] - 1)
    return tabulate(shape, lambda i: a[with_item(i, n, i[n] + (i[n] >= at))], a)


def _parts(a: Any, n: int, cuts: Any) -> Any:
    """A list of run-time length."""
    ends = [0, *cuts.tolist(), a.shape[n]]
    return [a[along(n, slice(ends[k], ends[k + 1]))] for k in range(len(cuts) + 1)]


def array_split(ary: Any, indices_or_sections: Any, axis: Any = 0) -> Any:
    a, n = with_axis(ary, axis)
    if on_host() and isinstance(indices_or_sections, np.ndarray):
        if not is_small(len(indices_or_sections), 16):
            return _parts(a, n, indices_or_sections)
    if np.ndim(indices_or_sections):
        cuts = (None, *indices_or_sections, None)
    else:
        count = known(indices_or_sections, "the number of parts")
        if count < 1:
            refuse("an array cannot be split into fewer than one part")
        each, extra = divmod(a.shape[n], count)
        cuts = tuple(k * each + min(k, extra) for k in unroll(range(count + 1)))
    return [a[along(n, slice(start, stop))] for start, stop in zip(cuts, cuts[1:])]  # noqa: B905, RUF007


def split(ary: Any, indices_or_sections: Any, axis: Any = 0) -> Any:
    parts = array_split(ary, indices_or_sections, axis)
    if np.ndim(indices_or_sections) == 0 and np.shape(ary)[axis] % len(parts):
        raise ValueError("array split does not result in an equal division")
    return parts


def hsplit(ary: Any, indices_or_sections: Any) -> Any:
    return split(ary, indices_or_sections, min(np.ndim(ary) - 1, 1))


def vsplit(ary: Any, indices_or_sections: Any) -> Any:
    return split(ary, indices_or_sections, -np.ndim(ary) if np.ndim(ary) > 1 else 1)


def stack(arrays: Any, axis: Any = 0) -> Any:
    if isinstance(arrays, np.ndarray) or np.ndim(arrays[0]) == 0:
        return moveaxis(np.array(arrays), 0, axis)
    return np.concatenate([expand_dims(each, axis) for each in arrays], axis=axis)


def vstack(tup: Any) -> Any:
    if isinstance(tup, np.ndarray):  # A list of run-time length comes as one.
        return (
            np.concatenate(tup) if tup.ndim > 2 else (tup if tup.ndim > 1 else tup[:, None]).copy()
        )
    return np.concatenate([atleast_2d(each) for each in tuple(tup)])


def hstack(tup: Any) -> Any:
    if isinstance(tup, np.ndarray) and tup.ndim <= 2:
        return tup.flatten()
    arrays = [atleast_1d(each) for each in tuple(tup)]
    return np.concatenate(arrays, axis=min(arrays[0].ndim - 1, 1))


def column_stack(tup: Any) -> Any:
    return np.concatenate([a if np.ndim(a) > 1 else atleast_2d(a).T for a in tuple(tup)], axis=1)


def dstack(tup: Any) -> Any:
    return np.concatenate(
        [a if np.ndim(a) > 2 else atleast_2d(a)[..., None] for a in tuple(tup)], axis=2
    )


def _depth(arrays: Any) -> int:
    return 1 + _depth(arrays[0]) if isinstance(arrays, list) else 0


def _of_matrices(rows: Any) -> Any:
    """Each is copied once, straight to its place."""
    height, width = sum(len(row[0]) for row in rows), sum(each.shape[1] for each in rows[0])
    out, top = np.empty((height, width), np.result_type(*[a for row in rows for a in row])), 0
    for row in rows:
        if sum(each.shape[1] for each in row) != width or any(len(a) != len(row[0]) for a in row):
            raise ValueError("`np.block` needs rows of one width, whose arrays have one height")
        left = 0
        for each in row:
            out[top : top + len(each), left : left + each.shape[1]] = each
            left += each.shape[1]
        top += len(row[0])
    return out


def block(arrays: Any) -> Any:
    if _depth(arrays) == 1:
        return np.concatenate([atleast_1d(each) for each in arrays], axis=-1)
    if _depth(arrays) != 2:
        refuse("in a kernel, `np.block` takes a list, or a list of lists")
    if on_host() and max(np.ndim(each) for row in arrays for each in row) <= 2:
        return _of_matrices([[atleast_2d(each) for each in row] for row in arrays])
    return np.concatenate([block([atleast_2d(each) for each in row]) for row in arrays], axis=-2)


def _spelled_out(item: Any) -> Any:
    """An item of `np.r_` or `np.c_`."""
    if isinstance(item, str):
        refuse("in a kernel, `np.r_` and `np.c_` take no string")
    if not isinstance(item, slice):
        return atleast_1d(item)
    start = 0 if item.start is None else item.start
    if isinstance(item.step, complex):
        return np.linspace(start, item.stop, int(abs(item.step.imag)))
    return np.arange(start, item.stop, 1 if item.step is None else item.step)


def joined_by_rows(*items: Any) -> Any:
    parts = [_spelled_out(item) for item in items]
    if not follows_numpy():
        return np.concatenate(parts)
    kinds = [item if np.isscalar(item) else part for item, part in zip(items, parts, strict=True)]
    return np.concatenate([np.asarray(part, np.result_type(*kinds)) for part in parts])


def joined_by_columns(*items: Any) -> Any:
    return column_stack([_spelled_out(item) for item in items])


def open_grid(*slices: Any) -> Any:
    lines = [joined_by_rows(each) for each in slices]
    zero = sum(np.sum(line[:0]) for line in lines)  # They all get one type.
    grids = np.meshgrid(*[line + zero for line in lines], indexing="ij", sparse=True)
    return grids if len(slices) > 1 else grids[0]


def dense_grid(*slices: Any) -> Any:
    grids = open_grid(*slices)
    return np.stack(np.broadcast_arrays(*grids)) if len(slices) > 1 else grids


def dsplit(ary: Any, indices_or_sections: Any) -> Any:
    return split(ary, indices_or_sections, 2)


def unstack(x: Any, /, *, axis: Any = 0) -> Any:
    return tuple(moveaxis(x, axis, 0))
