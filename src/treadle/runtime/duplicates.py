"""Duplicates of the arrays that a kernel writes, so that it can run without changing them."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from treadle.capture.arrays import DeviceArray, address_of, bounds_of, clusters_of
from treadle.compiler.job import Interface
from treadle.runtime import layouts
from treadle.runtime.devices import empty, gpu_arrays

# A duplicate keeps its address's remainder by this, and so its alignment.
_PAGE = 4096
_BYTE = np.dtype(np.uint8)


def _view(array: Any, address: int, like: Any) -> Any:
    """An array with the type, shape and strides of `like`, at an address in another's memory."""
    if isinstance(array, np.ndarray):
        return layouts.array_at(address, like.dtype, like.shape, like.strides, owner=array)
    address += layouts.ORIGIN - address_of(array)
    return array._view(layouts.array_at(address, like.dtype, like.shape, like.strides))


class Duplicates:
    """`values` is what a launch reads, with the written arrays and all that overlap them moved."""

    def __init__(self, interface: Interface, values: Sequence[Any], device: str) -> None:
        self._pairs: list[tuple[Any, Any]] = []
        moved: dict[int, Any] = {}
        written = {id(values[read]) for read in interface.written}
        for cluster in clusters_of(values[read] for read in interface.arrays):
            if written.isdisjoint(map(id, cluster)):
                continue
            lows, highs = zip(*map(bounds_of, cluster), strict=True)
            memory = empty(max(highs) - lows[0] + _PAGE, _BYTE, device=device)
            shift = address_of(memory) + (lows[0] - address_of(memory)) % _PAGE - lows[0]
            for array, low, high in zip(cluster, lows, highs, strict=True):
                moved[id(array)] = _view(memory, address_of(array) + shift, array)
                span = layouts.layout(_BYTE, (high - low,), None)
                self._pairs.append((_view(memory, low + shift, span), _view(array, low, span)))
        self.values = [moved.get(id(value), value) for value in values]

    def refill(self) -> None:
        """Give the duplicates the contents of their originals."""
        for duplicate, original in self._pairs:
            if isinstance(duplicate, DeviceArray):
                gpu_arrays().copies.copy(duplicate, original)
            else:
                duplicate[:] = original
