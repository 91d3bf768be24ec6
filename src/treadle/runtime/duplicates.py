"""Duplicates of the arrays that a kernel writes, so that it can run without changing them."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from treadle.capture.arrays import DeviceArray, address_of, bounds_of, clusters_of
from treadle.compiler.job import Interface
from treadle.runtime import layouts
from treadle.runtime.aliasing import view_at
from treadle.runtime.devices import empty, gpu_arrays

# A duplicate keeps its address's remainder by this, and so its alignment.
_PAGE = 4096
_BYTE = np.dtype(np.uint8)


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
                moved[id(array)] = view_at(memory, address_of(array) + shift, array)
                span = layouts.layout(_BYTE, (high - low,), None)
                self._pairs.append((view_at(memory, low + shift, span), view_at(array, low, span)))
        self.values = [moved.get(id(value), value) for value in values]

    def refill(self) -> None:
        """Give the duplicates the contents of their originals."""
        for duplicate, original in self._pairs:
            if isinstance(duplicate, DeviceArray):
                gpu_arrays().copies.copy(duplicate, original)
            else:
                duplicate[:] = original
