"""Restructures a kernel for a CPU: what its lanes hold, and how its loops and accesses are run."""

from collections.abc import Mapping

from treadle.backends.cpu import widths
from treadle.compiler.ir.loops import loops_in
from treadle.compiler.ir.nodes import LANE_LIMIT, For, Kernel, Operand
from treadle.compiler.llvm.vector_memory import Simd
from treadle.compiler.passes import axes
from treadle.compiler.passes.bounds_check_elimination import eliminate_bounds_checks
from treadle.compiler.passes.dce import eliminate_dead_statements
from treadle.compiler.passes.load_elimination import eliminate_loads
from treadle.compiler.passes.partitioning import (
    interior_of,
    partition,
    without_edges,
)
from treadle.compiler.passes.private_layout import interleave_private_memory
from treadle.compiler.passes.simplify import simplify
from treadle.compiler.passes.tail_merging import merge_arms
from treadle.compiler.passes.view_offsets import split_view_offsets
from treadle.compiler.pipeline import run_passes

# A last axis of this length fills a vector well enough.
_LONG_ENOUGH = 8
# One of this length wastes little of a vector that is widened to hide latency.
_LONG_ROW = 256


def schedule(
    kernel: Kernel, simd: Simd, typical: Mapping[Operand, int], lanes: int, is_across: bool = False
) -> Kernel:
    """`typical` are numbers for the parameters. With `lanes` 0 the width is chosen here."""
    if kernel.group is not None or len(widths.possible_widths(kernel)) == 1:
        return _with_width(kernel, lanes or widths.default_width(kernel, simd))
    if any(not isinstance(loop, For) for loop in loops_in(kernel.region)):
        from treadle.backends.cpu.loops import with_counted_loops

        kernel = with_counted_loops(kernel)
    kernel = run_passes(kernel, split_view_offsets, eliminate_dead_statements, _with_long_last_axis)
    if lanes != 1 and (rows := axes.rows_to_block(kernel)) > 1:
        kernel = simplify(axes.block_rows(kernel, rows))
    kernel = _with_interior(kernel, simd, typical)
    width = lanes or widths.default_width(kernel, simd, is_across)
    if not any(loops_in(interior_of(kernel))):
        is_long = kernel.extents and typical.get(kernel.extents[-1], 0) >= _LONG_ROW
        if not lanes and width == 16 and is_long and widths.is_one_long_chain(kernel):
            width = 32
        return _with_width(kernel, width)
    from treadle.backends.cpu.loops import use_lanes, walks_down_columns

    if not lanes and width > 1 and walks_down_columns(kernel, typical):
        width = LANE_LIMIT
    return use_lanes(_with_width(kernel, width), simd, typical)


def _with_width(kernel: Kernel, width: int) -> Kernel:
    kernel = interleave_private_memory(kernel, width)
    return kernel._replace(mapping=kernel.mapping._replace(width=width))


def _with_long_last_axis(kernel: Kernel) -> Kernel:
    while len(kernel.indices) > 1 and (extent := axes.constant_extent(kernel)):
        if collapsed := axes.collapse_last_axes(kernel, extent):
            return collapsed
        if extent >= _LONG_ENOUGH:
            break
        kernel = simplify(axes.fold_last_axis(kernel, extent))
    return kernel


def _with_interior(kernel: Kernel, simd: Simd, typical: Mapping[Operand, int]) -> Kernel:
    """The kernel with a copy for the interior, on which the other passes then work."""
    is_whole = kernel.mapping.collapsed  # Its index is no longer what range analysis takes it for.
    parted = kernel if is_whole else partition(kernel, typical, not simd.mask_registers)

    def rewrite(new: Kernel) -> Kernel:
        if parted is not kernel:
            new = run_passes(simplify(new), eliminate_bounds_checks, simplify)
        new = run_passes(new, merge_arms, simplify)
        if not any(loops_in(new.region)):
            return run_passes(new, eliminate_loads, simplify)
        from treadle.backends.cpu.loops import restructure

        return restructure(new, typical)

    return without_edges(parted, rewrite)
