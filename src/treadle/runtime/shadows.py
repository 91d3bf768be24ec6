"""Shadow memory: what a launch keeps beside an array, some bytes for each of its elements.

"Claims" serve the run-time check of ownership. "Sums" let a GPU accumulate a float32 total in
float64, where so many terms meet in an element that float32 would lose them.
"""

import math
from collections.abc import Mapping, Sequence
from typing import Any, TypeAlias

import numpy as np

from treadle.capture.arrays import address_of, bounds_of, may_overlap
from treadle.compiler.job import CLAIM_BYTES, CLAIMING_GROUPS, Interface, Slot
from treadle.runtime.memory import MemorySpace
from treadle.tuples import NamedTuple

# Sums cost a launch two more steps. They are kept if it has this many items, and this many for each
# element; or if one element could get a quarter of the ones that float32 can count.
_LEAST_ITEMS, _LEAST_TERMS, _MANY_ITEMS = 1 << 16, 64, 1 << 22
# Items that add in a loop count this many times.
_ITERATIONS = 64
_CLAIM, _SUM = np.dtype(np.int64), np.dtype(np.float64)


class Shadow(NamedTuple):
    memory: Any
    word: int  # what the kernel is given


Shadows: TypeAlias = Mapping[Slot, Shadow]


def claims(
    slot: Slot,
    values: Sequence[Any],
    extents: Sequence[int],
    group: Sequence[int],
    device: MemorySpace,
) -> Shadow:
    """The slot's axis gives the bytes for each claim, or the claims for a shared array."""
    if slot.read < 0:
        groups = math.prod(-(-n // size) for n, size in zip(extents, group, strict=True))
        memory = device.zeros((slot.axis * min(groups, CLAIMING_GROUPS),), _CLAIM)
        return Shadow(memory, address_of(memory))
    array = values[slot.read]
    low, high = bounds_of(array)
    memory = device.zeros(((high - low) // slot.axis + 1,), _CLAIM)
    return Shadow(memory, address_of(memory) + (address_of(array) - low) // slot.axis * CLAIM_BYTES)


def is_crowded(slot: Slot, items: int, elements: int) -> bool:
    terms = items * (_ITERATIONS if slot.axis else 1)
    return items >= _MANY_ITEMS or terms >= max(_LEAST_ITEMS, _LEAST_TERMS * elements)


def sums(
    slot: Slot,
    interface: Interface,
    values: Sequence[Any],
    extents: Sequence[int],
    device: MemorySpace,
) -> Shadow | None:
    """The sum for the float32 at an address is at the word plus twice that address."""
    array = values[slot.read]
    others = (values[read] for read in interface.sharing.arrays if read != slot.read)
    if not is_crowded(slot, math.prod(extents), math.prod(array.shape)) or 0 in array.shape:
        return None
    if interface.sharing.overlaps and any(may_overlap(array, other) for other in others):
        return None
    low, high = bounds_of(array)
    memory = device.zeros(((high - low) // 4,), _SUM)
    return Shadow(memory, (address_of(memory) - 2 * low) % 2**64)
