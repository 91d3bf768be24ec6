"""Makes arrays of lists on the heap, in the kernel language."""

from typing import Any

import numpy as np

ROUNDING = "written"
_NOTHING = "need at least one array to concatenate"
_RAGGED = "setting an array element with a sequence: the items of this list differ in shape"


def _shape(items: Any, rank: int) -> Any:
    if isinstance(items, np.ndarray):
        return items.shape
    if rank == 1:
        return (len(items),)
    return (len(items), *(_shape(items[0], rank - 1) if len(items) else (0,) * (rank - 1)))


def _fill(target: Any, items: Any) -> None:
    if isinstance(items, np.ndarray):
        if items.shape != target.shape:
            raise ValueError(_RAGGED)
        target[...] = items
        return
    if len(items) != len(target):
        raise ValueError(_RAGGED)
    for k in range(len(items)):
        if target.ndim == 1:
            target[k] = items[k]
        else:
            _fill(target[k], items[k])


def as_array(items: Any, rank: int, dtype: Any) -> Any:
    result = np.empty(_shape(items, rank), dtype)
    _fill(result, items)
    return result


def _flatten(numbers: Any, items: Any, shape: Any, dtype: Any) -> None:
    if len(items) != shape[0]:
        raise ValueError(_RAGGED)
    for item in items:
        if len(shape) == 1:
            numbers.append(dtype(item))
        else:
            _flatten(numbers, item, shape[1:], dtype)


def uploaded(items: Any, rank: int, dtype: Any, numbers: Any, upload: Any) -> Any:
    """The same by one copy to an accelerator, of the list `numbers`, which starts empty."""
    shape = _shape(items, rank)
    _flatten(numbers, items, shape, dtype)
    return upload(numbers).reshape(shape)


def _joined(arrays: Any, axis: int, prepared: Any) -> Any:
    if not arrays:
        raise ValueError(_NOTHING)
    first = prepared(np.asarray(arrays[0]))
    axis = axis % first.ndim
    total = 0
    for array in arrays:
        total += prepared(np.asarray(array)).shape[axis]
    result = np.empty((*first.shape[:axis], total, *first.shape[axis + 1 :]), first.dtype)
    start = 0
    for array in arrays:
        part = prepared(np.asarray(array))
        stop = start + part.shape[axis]
        place = result[(*(slice(None),) * axis, slice(start, stop))]
        if place.shape != part.shape:
            raise ValueError("the arrays' dimensions must match, but for that of the concatenation")
        place[...] = part
        start = stop
    return result


def concatenate(arrays: Any, /, axis: Any = 0) -> Any:
    return _joined(arrays, 0, np.ravel) if axis is None else _joined(arrays, axis, lambda a: a)


def hstack(tup: Any) -> Any:
    if not tup:
        raise ValueError(_NOTHING)
    return _joined(tup, int(np.asarray(tup[0]).ndim > 1), np.atleast_1d)


def vstack(tup: Any) -> Any:
    return _joined(tup, 0, np.atleast_2d)


def column_stack(tup: Any) -> Any:
    return _joined(tup, 1, lambda a: a[:, None] if a.ndim == 1 else a)


def dstack(tup: Any) -> Any:
    return _joined(tup, 2, np.atleast_3d)


def stack(arrays: Any, axis: int = 0) -> Any:
    return _joined(arrays, axis, lambda a: np.expand_dims(a, axis))
