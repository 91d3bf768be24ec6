"""What a loaded kernel does on any GPU: it lays a range over a grid, and supplies its memory."""

import functools
import itertools
import math
import weakref
from collections.abc import Iterator, Sequence
from typing import Any, TypeAlias

import numpy as np

from treadle.backends.gpu import blocks
from treadle.backends.gpu.faults import Reporters
from treadle.capture.arrays import DeviceArray, alignment_of
from treadle.compiler.job import GPU_WORDS, TABLE_BYTES, Geometry, Interface
from treadle.runtime.memory import MemorySpace
from treadle.runtime.program import Program, site_of

# A launch may take this much for scratch arrays, or else half of what is free.
_SCRATCH_BYTES = 1 << 28
_SHORT_LINE = 1 << 16

# The groups along each dimension, and a group's threads across and down.
Grid: TypeAlias = tuple[tuple[int, int, int], tuple[int, int]]


def wave_of(grid: tuple[int, ...], groups: int, limits: Sequence[int]) -> tuple[int, ...]:
    """The largest part of a grid that has at most so many groups, and at least one."""
    wave: list[int] = []
    for count, limit in zip(grid, limits, strict=True):
        wave.append(max(min(count, limit, groups // math.prod(wave)), 1))
    return tuple(wave)


class GridProgram(Program):
    grid_limits: tuple[int, ...]  # the most groups that one call starts

    def __init__(
        self,
        device: MemorySpace,
        name: str,
        geometry: Geometry,
        interface: Interface,
        multiprocessors: int,
    ) -> None:
        super().__init__(device, name, geometry, interface, after=len(GPU_WORDS))
        self._multiprocessors = multiprocessors
        self._tables = [slot.read for slot in interface.slots if slot.part == "table"]
        self._scratch = {n: s.axis for n, s in enumerate(interface.slots) if s.part == "scratch"}
        self._numbers: dict[tuple[int, ...], int] = {}

    def _free_bytes(self) -> int:
        raise NotImplementedError

    def _number(self, reporters: Reporters, values: list[Any]) -> int:
        """What it reports under. A failure is raised later, so what describes it is kept."""
        sources = self.sources(values)
        key = tuple(map(id, sources.values()))
        if key not in self._numbers:
            number = reporters.enrol(functools.partial(site_of, self.interface.failures, sources))
            weakref.finalize(self, reporters.retire, number).atexit = False
            self._numbers[key] = number
        return self._numbers[key]

    def _pack_tables(self, values: list[Any]) -> tuple[bytearray, dict[int, int]]:
        """Copy host arrays into a parameter, widest first so that each stays aligned."""
        content, offsets, end = bytearray(TABLE_BYTES), {}, 0
        for read in sorted(self._tables, key=lambda read: -alignment_of(values[read].dtype)):
            values[read] = np.array(values[read], order="C")
            offsets[read], end = end, end + values[read].nbytes
            content[offsets[read] : end] = values[read].tobytes()
        return content, offsets

    def _block(self, extents: tuple[int, ...]) -> tuple[tuple[int, ...], tuple[int, ...]]:
        """The range and a block, with their axes in the order that the code has them."""
        extents, group = tuple(extents[axis] for axis in self.interface.order), self.geometry.group
        if group is None:
            group = blocks.default_block(extents, self.interface, self._multiprocessors)
        return extents, group

    def group_for(self, extents: tuple[int, ...]) -> tuple[int, ...]:
        sizes = zip(self.interface.order, self._block(extents)[1], strict=True)
        return tuple(size for _, size in sorted(sizes))

    def _grid(self, extents: tuple[int, ...]) -> Grid:
        extents, group = self._block(extents)
        long = blocks.thread_counts(extents, self.interface.tile)
        counts = (1, 1, *(-(-count // size) for count, size in zip(long, group, strict=False)))
        down = group[len(long) - 2] if self.geometry.group is None and len(long) > 1 else 1
        return (counts[-1], counts[-2], math.prod(counts[:-2])), (math.prod(group) // down, down)

    def schedule(self, extents: tuple[int, ...]) -> tuple[int, ...] | None:
        """The grid's three sizes and the group's two."""
        grid, threads = self._grid(extents)
        return (*grid, *threads) if all(map(int.__le__, grid, self.grid_limits)) else None

    def _arrays(self, values: list[Any]) -> list[int]:
        return [read for read in self.interface.arrays if isinstance(values[read], DeviceArray)]

    def _axes(self, extents: tuple[int, ...]) -> Iterator[tuple[int, int, int, int]]:
        """A block suits up to twice its extents, and down to half, or to any in a short line."""
        group, tile = self._block(extents)[1], self.interface.tile
        for axis, extent in enumerate(extents):
            place = self.interface.order.index(axis)
            if place >= len(tile):  # It lies whole within a block.
                yield extent, extent, extent, 0
                continue
            least = 1 if len(extents) == 1 and extent <= _SHORT_LINE else extent // 2 + 1
            yield least, 2 * extent, tile[place] * group[place], min(len(tile) - 1 - place, 2)

    def _waves(self, grid: Sequence[int], wave: Sequence[int]) -> Iterator[tuple[int, ...]]:
        """The first group of each. Usually there is one."""
        return itertools.product(*(range(0, n, most) for n, most in zip(grid, wave, strict=True)))

    def _supply_scratch(
        self, slots: list[Any], grid: tuple[int, ...], threads: int
    ) -> tuple[tuple[int, ...], list[DeviceArray]]:
        """Put memory in the slots that hold its capacities, for as many groups as run at once."""
        sizes = {n: max(slots[n], 1) * size * threads for n, size in self._scratch.items()}
        each, room = sum(sizes.values()), _SCRATCH_BYTES
        if each * math.prod(grid) > room:
            room = max(room, self._free_bytes() // 2)
        wave, memory = wave_of(grid, room // each, self.grid_limits), []
        for position, size in sizes.items():
            memory.append(self.device.allocate((size * math.prod(wave),), np.dtype(np.uint8)))
            slots[position] = memory[-1]._pointer
        return wave, memory

    def _memo(
        self, function: int, extents: tuple[int, ...], grid: Grid, reporting: Sequence[int]
    ) -> tuple[int, ...] | None:
        """For `queue.ll`, if one call will do for these extents."""
        if self._scratch or not all(map(int.__le__, grid[0], self.grid_limits)):
            return None
        axes = itertools.chain(*self._axes(extents))
        return function, len(extents), *grid[1], 0, 0, 0, *reporting, *axes
