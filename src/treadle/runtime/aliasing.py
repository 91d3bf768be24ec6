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
)
from treadle.runtime import layouts

# The exact test can take exponential time. Past this much work, two views count as sharing.
_WORK_LIMIT: Any = 10_000
_BYTE = np.dtype(np.uint8)


def sharing_elements(arrays: Iterable[AnyArray]) -> Iterator[list[AnyArray]]:
    """Each set of two or more arrays that are linked by common bytes, on one device."""
    by_device = defaultdict(list)
    for array in arrays:
        by_device[getattr(array, "_ordinal", None)].append(array)
    for cluster in (c for own in by_device.values() for c in clusters_of(own) if len(c) > 1):
        pending = {
            n: layouts.array_at(address_of(array), array.dtype, array.shape, array.strides)
            for n, array in enumerate(cluster)
        }
        while pending:
            linked = [pending.popitem()]
            for _, layout in linked:  # It grows as more are found.
                found = [n for n, other in pending.items() if _share(layout, other)]
                linked.extend((n, pending.pop(n)) for n in found)
            if len(linked) > 1:
                yield [cluster[n] for n, _ in linked]


def _share(first: np.ndarray[Any, Any], second: np.ndarray[Any, Any]) -> bool:
    return bool(np.may_share_memory(first, second, _WORK_LIMIT))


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
