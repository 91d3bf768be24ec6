"""Chooses how many items a CPU runs at once, or how many iterations of one item's loops."""

import math

from treadle.compiler.ir.loops import loops_in
from treadle.compiler.ir.nodes import (
    LANE_LIMIT,
    Effect,
    Kernel,
    Let,
    Load,
    Loop,
    Operand,
    Region,
    Statement,
    Store,
    Value,
)
from treadle.compiler.ir.traversal import regions, walk, work
from treadle.compiler.ir.types import FLOAT64
from treadle.compiler.llvm.vector_memory import LINE_BYTES, Simd
from treadle.compiler.passes.addresses import element_size
from treadle.compiler.passes.axes import last_extents
from treadle.compiler.passes.grid_stride import find_grid_stride_loads
from treadle.compiler.passes.partitioning import has_edges, interior_of, is_partitioned
from treadle.compiler.passes.uniformity import Uniformity, analyse_uniformity
from treadle.language.groups import SUBGROUP_SIZE

# Where a gather is a load for each lane, the addresses of more lanes than this overflow the
# registers. That matters unless there is this much other work for each gather.
_LOADED_LANES, _WORK_PER_GATHER = 8, 32
_FEW_ITEMS, _LONG_CHAIN = 8, 16
# So many operations in a row have work enough to overlap, and two registers for each would spill.
_LONG_RUN = 600
_DIVISIONS = ("floordiv", "mod", "udiv", "urem")
_HIDING = 16  # lanes that hide the latency of float32 well enough, where more have a price
# The most work for which narrow elements get a longer vector, and the longest that they get.
_LIGHT_KERNEL, _NARROW_LANES = 80, 32


def possible_widths(kernel: Kernel) -> tuple[int, ...]:
    if any(
        isinstance(statement, Effect) and statement.operation in ("shuffle", "ballot")
        for statement in walk(kernel.region)
    ):
        return (SUBGROUP_SIZE,)
    most = max(math.prod(kernel.group.shape), 4) if kernel.group else LANE_LIMIT
    return tuple(width for width in (1, 4, 8, 16, 32, LANE_LIMIT) if width < 2 * most)


def default_width(kernel: Kernel, simd: Simd, is_across: bool = False) -> int:
    """A register of float32, or more where a loop would otherwise wait on its own results."""
    possible = possible_widths(kernel)
    if len(possible) == 1:
        return possible[0]
    if any(buffer.is_stack for buffer in kernel.buffers):
        return 1  # Lanes would be at different depths, and run every part of the recursion in turn.
    most = (
        last_extents(kernel)[1] * (kernel.mapping.collapsed or 1)
        if kernel.group is None
        else LANE_LIMIT
    )
    if most < _FEW_ITEMS:
        return 1
    width, uniformity = simd.register_bits // 32, analyse_uniformity(kernel)
    region = interior_of(kernel)
    loops = [*loops_in(region)]
    tiled: set[Statement] = set()
    if loops and kernel.group is None:
        from treadle.backends.cpu.loops import is_quicker_alone, tiled_accesses

        tiled = tiled_accesses(kernel)
    gathers = [s for s in _gathers(region, uniformity) if s not in tiled]
    if width > _LOADED_LANES and not simd.fast_gather:
        width = _LOADED_LANES if len(gathers) * _WORK_PER_GATHER > work(walk(region)) else width
    if loops and kernel.group is None and (gathers or tiled) and not is_across:
        if is_quicker_alone(kernel, uniformity, simd, width, tiled):
            return 1
    if loops and all(_is_light(loop, uniformity, tiled) for loop in loops):
        width = SUBGROUP_SIZE if kernel.group else min(2 * width, _HIDING if tiled else LANE_LIMIT)
        # A grid-stride load should use all of the cache line that it fetches.
        striding = [load for loop in loops for load in find_grid_stride_loads(loop, uniformity)]
        width = max([width, *(LINE_BYTES // load.results[0].type.size for load in striding)])
    elif not (loops or gathers or kernel.group or uniformity.masked):
        if _is_single_precision(region) and is_partitioned(kernel) and not has_edges(kernel):
            width = min(2 * width, _HIDING)
        if work(walk(region)) <= _LIGHT_KERNEL:
            width = max(width, min(_filling(region, uniformity, simd), _NARROW_LANES))
    if not (loops or gathers or kernel.group) and uniformity.masked:
        width = max(width, min(_filling(region, uniformity, simd), _NARROW_LANES))
    if any(isinstance(s, Store) and element_size(s) == 8 for s in tiled):
        width = min(width, _FEW_ITEMS)  # Tiles of more rows overflow the registers and the cache.
    if is_across and not simd.mask_registers and _is_mostly_one_run(region):
        width = min(width, simd.register_bits // 64)
    if most < width:
        width = 1 << (most - 1 if simd.mask_registers else most // 2).bit_length()
    if kernel.group is not None:
        # A vector that stays within one row of the group can use contiguous accesses.
        row, total = (1, *kernel.group.shape)[-1], math.prod(kernel.group.shape)
        fitting = 1 << (row - 1).bit_length() if row == total else row & -row
        width = min(width, max(fitting, 4)) if fitting >= 4 or row == total else width
    return width


def _is_mostly_one_run(region: Region) -> bool:
    total = sum(isinstance(s, Let) and s.result.type == FLOAT64 for s in walk(region))
    return _longest_run(region) > max(_LONG_RUN, total // 3)


def _longest_run(region: Region) -> int:
    """The most operations in float64 that follow each other with no loop or branch between."""
    longest = run = 0
    for statement in region.body:
        if inner := regions(statement):
            longest, run = max(longest, *map(_longest_run, inner)), 0
        elif isinstance(statement, Let) and statement.result.type == FLOAT64:
            longest = max(longest, run := run + 1)
    return longest


def _gathers(region: Region, uniformity: Uniformity) -> list[Load | Store]:
    accesses = (statement for statement in walk(region) if isinstance(statement, Load | Store))
    return [access for access in accesses if uniformity.byte_stride(access.address) is None]


def _is_single_precision(region: Region) -> bool:
    """Then two registers of lanes halve the tests for the interior, and hide latency."""
    loads = (statement for statement in walk(region) if isinstance(statement, Load))
    return all(load.results[0].type.bits <= 32 for load in loads)


def is_one_long_chain(kernel: Kernel) -> bool:
    """Whether most float operations each wait for the one before, as in a filter's sum."""
    depths: dict[Operand, int] = {}
    for let in interior_of(kernel).body:
        if isinstance(let, Let) and let.result.type.is_float:
            depths[let.result] = 1 + max(depths.get(argument, 0) for argument in let.arguments)
    return max(depths.values(), default=0) >= max(_LONG_CHAIN, len(depths) // 2)


def _filling(region: Region, uniformity: Uniformity, simd: Simd) -> int:
    """The lanes at which the widest of its elements fill a register."""
    accesses = (statement for statement in walk(region) if isinstance(statement, Load | Store))
    sizes = (element_size(s) for s in accesses if uniformity.byte_stride(s.address) != 0)
    return simd.register_bits // 8 // max(sizes, default=4)


def _is_light(loop: Loop, uniformity: Uniformity, tiled: set[Statement]) -> bool:
    """Whether a loop leaves registers and load ports free for a second vector."""
    carried = sum(
        value.type.bits for value in loop.carried if uniformity.lane_stride(value) is None
    )
    stores = any(isinstance(s, Store) and s in tiled for s in loop.region.body)
    divides = any(
        isinstance(s, Let)
        and s.operation in _DIVISIONS
        and isinstance(s.arguments[1], Value)
        and uniformity.lane_stride(s.result) is None
        for s in loop.region.body
    )
    is_busy = stores or divides
    return carried <= 4 * 32 and not is_busy and tiled.issuperset(_gathers(loop.region, uniformity))
