"""Lays a range over the blocks of a grid, where the launch names no group.

The threads of a block run along the last two axes. Short last axes that were compiled in come
first, so that a warp covers neighbouring elements of an (N, 3) array.
"""

import math
from typing import TYPE_CHECKING

from treadle.compiler.job import Interface

if TYPE_CHECKING:
    from treadle.compiler.ir.nodes import Kernel

WARP, _SQUARE = 32, 16
_MOST_PACKED = 64  # items of short axes
# Blocks of a kernel with loops shrink until each multiprocessor has this many, to even their load.
_BLOCKS_EACH = 8


def short_axes(kernel: "Kernel", threads: int) -> tuple[int, ...]:
    """The extents of the last axes that lie whole within a block of so many threads."""
    bounds = {parameter.value: parameter.bounds for parameter in kernel.parameters}
    short: list[int] = []
    for extent in kernel.extents[:0:-1]:
        low, high = bounds.get(extent) or (0, 1)
        if low != high or math.prod(short) * high > min(_MOST_PACKED, threads):
            break
        short.insert(0, high)
    return tuple(short)


def long_axes(kernel: "Kernel", threads: int) -> int:
    """How many axes come before the short ones."""
    return len(kernel.indices) - len(short_axes(kernel, threads))


def thread_counts(extents: tuple[int, ...], tile: tuple[int, ...]) -> tuple[int, ...]:
    """How many threads each long axis needs. `tile` has a thread's items along each of those."""
    return tuple(-(-extent // items) for extent, items in zip(extents, tile, strict=False))


def default_block(
    extents: tuple[int, ...], code: Interface, multiprocessors: int
) -> tuple[int, ...]:
    """Its threads along each axis.

    A kernel without loops streams memory, and wants long rows. One with loops usually revisits
    what its neighbours read, and a square tile keeps more of that in the cache.
    """
    counts, threads, has_loops = thread_counts(extents, code.tile), code.lanes, not code.cost
    short = extents[len(counts) :]
    enough = math.prod((*counts, *short)) // (multiprocessors * _BLOCKS_EACH)
    while has_loops and threads > enough and threads % (2 * WARP) == 0:
        threads //= 2
    threads = max(threads // math.prod(short), 1)
    is_blocked = max(code.tile[:-1], default=1) > 1
    across = code.across or (WARP if is_blocked else _SQUARE if has_loops else threads)
    rows, columns = map(_round_up, (1, 1, *counts)[-2:])
    down = min(threads // min(across, threads, columns), rows)
    return (*(*[1] * len(counts), down, min(threads // down, columns))[2:], *short)


def _round_up(size: int) -> int:
    return 1 << (size - 1).bit_length()
