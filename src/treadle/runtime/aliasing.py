"""Finds the arrays that share elements, and copies them so that they still do."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

import numpy as np

from treadle.capture.arrays import (
    WIDEST_ACCESS,
    AnyArray,
    DeviceArray,
    address_of,
    bounds_of,
    clusters_of,
    may_overlap,
)
from treadle.runtime import layouts

# The exact test can take exponential time. Past this much work, two views count as sharing.
_WORK_LIMIT: Any = 10_000
_BYTE = np.dtype(np.uint8)


def sharing_elements(arrays: Iterable[AnyArray]) -> Iterator[list[AnyArray]]:
    """Each set of two or more arrays that are linked by common bytes, on one device."""
    by_device = defaultdict(list)
    for array in arrays:
        by_device[getattr(array, "_device", None)].append(array)
    for cluster in (c for own in by_device.values() for c in clusters_of(own) if len(c) > 1):
        pending = dict(enumerate(map(_on_host, cluster)))
        while pending:
            linked = [pending.popitem()]
            for _, layout in linked:  # It grows as more are found.
                found = [n for n, other in pending.items() if share_elements(layout, other)]
                linked.extend((n, pending.pop(n)) for n in found)
            if len(linked) > 1:
                yield [cluster[n] for n, _ in linked]


def _on_host(array: AnyArray) -> np.ndarray[Any, Any]:
    """An array at the same addresses, for NumPy to compare and never to read."""
    if isinstance(array, np.ndarray):
        return array
    return layouts.array_at(address_of(array), array.dtype, array.shape, array.strides)


def share_elements(first: AnyArray, second: AnyArray) -> bool:
    """Whether two arrays have a byte in common."""
    if not may_overlap(first, second):
        return False
    return bool(np.may_share_memory(_on_host(first), _on_host(second), _WORK_LIMIT))


def is_same_view(first: AnyArray, second: AnyArray) -> bool:
    """Whether each subscript reaches the same bytes of both."""
    ours, theirs = ((address_of(a), a.shape, a.strides, a.dtype.itemsize) for a in (first, second))
    return ours == theirs


def copied_together(arrays: Sequence[Any], copy: Callable[[Any], Any]) -> list[Any]:
    """Copies that overlap as the arrays do. `copy` makes a packed copy of one array."""
    if len({(address_of(a), a.dtype, a.shape, a.strides) for a in arrays}) == 1:
        return [copy(arrays[0])] * len(arrays)
    lows, highs = zip(*map(bounds_of, arrays), strict=True)
    # Starting on a boundary keeps each view's alignment. The extra bytes are in the same page.
    low = min(lows) - min(lows) % WIDEST_ACCESS
    whole = copy(view_at(arrays[0], low, layouts.layout(_BYTE, (max(highs) - low,), None)))
    if isinstance(whole, DeviceArray):
        return [view_at(whole, address_of(whole) + address_of(a) - low, a) for a in arrays]
    views = (np.ndarray(a.shape, a.dtype, whole, address_of(a) - low, a.strides) for a in arrays)
    return [view.view(type(whole)) for view in views]


def view_at(array: Any, address: int, like: Any) -> Any:
    """An array with the type, shape and strides of `like`, at an address in another's memory."""
    if isinstance(array, np.ndarray):
        return layouts.array_at(address, like.dtype, like.shape, like.strides, owner=array)
    address += layouts.ORIGIN - address_of(array)
    return array._view(layouts.array_at(address, like.dtype, like.shape, like.strides))
