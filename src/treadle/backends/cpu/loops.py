"""The part of scheduling that only a kernel with loops needs, and so imports."""

from collections.abc import Mapping
from functools import partial

from treadle.backends.cpu.costs import Costs
from treadle.compiler.ir.loops import loops_in
from treadle.compiler.ir.nodes import (
    LANE_LIMIT,
    TOTAL,
    Atomic,
    Call,
    Effect,
    For,
    Kernel,
    Load,
    Loop,
    Operand,
    Statement,
    Store,
    Value,
)
from treadle.compiler.ir.traversal import uses, walk, work
from treadle.compiler.ir.types import INT64
from treadle.compiler.llvm.vector_memory import Simd
from treadle.compiler.passes.addresses import Aliases, element_size
from treadle.compiler.passes.axes import is_serial
from treadle.compiler.passes.bounds_check_elimination import eliminate_bounds_checks
from treadle.compiler.passes.conversion_versioning import version_conversions
from treadle.compiler.passes.dce import eliminate_dead_statements
from treadle.compiler.passes.licm import hoist_invariants
from treadle.compiler.passes.load_elimination import eliminate_loads
from treadle.compiler.passes.loop_collapsing import collapse_loops
from treadle.compiler.passes.loop_counting import count_loops
from treadle.compiler.passes.loop_splitting import split_loops
from treadle.compiler.passes.loop_vectorisation import (
    VectorLoop,
    plan_vectorisation,
    takes_turns,
    vectorise_loops,
)
from treadle.compiler.passes.partitioning import (
    in_interior,
    interior_of,
    is_partitioned,
    partition_loops,
    with_unit_strides,
)
from treadle.compiler.passes.predictive_commoning import common_loads
from treadle.compiler.passes.private_layout import interleave_private_memory
from treadle.compiler.passes.row_tiling import RowTiler, tile_rows
from treadle.compiler.passes.scalar_promotion import promote_scalars
from treadle.compiler.passes.search_vectorisation import SearchLoop
from treadle.compiler.passes.simplify import simplify
from treadle.compiler.passes.sum_speculation import speculate_sums
from treadle.compiler.passes.table_growth import narrow_tables
from treadle.compiler.passes.uniformity import Uniformity, analyse_uniformity
from treadle.compiler.passes.unroll_and_jam import unroll_and_jam
from treadle.compiler.passes.unrolling import unroll
from treadle.compiler.pipeline import run_passes
from treadle.compiler.requests import NATIVE, RUNTIME_CALLS

# What is left of the cost of a gather or a scatter once its rows are transposed in tiles.
_TILED = 0.45
_COLUMNS, _LIGHT_KERNEL = 512, 100  # the fewest items, and the most work, of a walk down columns
_ROW = 1000  # what sizes are taken to be, to see whether loops would be split
_ONCE = {"print", *RUNTIME_CALLS, *NATIVE}  # effects that run once for all the lanes of one item
_MARGIN = 1.15  # In a close call, one item at a time is the safer form, and the quicker to compile.


def with_counted_loops(kernel: Kernel) -> Kernel:
    if (counted := count_loops(kernel)) is kernel:
        return kernel
    return run_passes(simplify(counted), eliminate_bounds_checks, simplify, _hoisted, simplify)


def restructure(kernel: Kernel, typical: Mapping[Operand, int]) -> Kernel:
    """Copy, unroll and jam the interior's loops, and keep in registers what they load again."""
    inner = narrow_tables(kernel, typical) if kernel.buffers else kernel
    inner = partition_loops(inner, typical) if is_partitioned(kernel) else inner
    if (inner := version_conversions(inner)) is not kernel:
        kernel = run_passes(simplify(inner), eliminate_bounds_checks, simplify)
    if is_serial(kernel):
        kernel = run_passes(kernel, partial(with_unit_strides, typical=typical), simplify)
        collapsed = partial(collapse_loops, typical=typical)
        kernel = run_passes(
            kernel, _hoisted, simplify, eliminate_dead_statements, collapsed, simplify
        )
    return run_passes(
        kernel,
        *(_unrolled, simplify, _hoisted, simplify, promote_scalars, common_loads, simplify),
        *(eliminate_loads, simplify, _jammed, simplify, eliminate_dead_statements),
    )


def _unrolled(kernel: Kernel) -> Kernel:
    return in_interior(kernel, unroll)


def _hoisted(kernel: Kernel) -> Kernel:
    return hoist_invariants(kernel, checks_are_trusted=True)


def _split(kernel: Kernel, typical: Mapping[Operand, int]) -> Kernel:
    """Copy loops without what would keep one item's lanes from running along them."""
    if (
        split := run_passes(kernel, speculate_sums, simplify, partial(split_loops, typical=typical))
    ) is kernel:
        return kernel
    return run_passes(simplify(split), eliminate_dead_statements, _hoisted, simplify)


def _jammed(kernel: Kernel) -> Kernel:
    has_item_loops = kernel.mapping.rows > 1 or kernel.mapping.folded
    return in_interior(kernel, unroll_and_jam) if has_item_loops and not kernel.buffers else kernel


def use_lanes(kernel: Kernel, simd: Simd, typical: Mapping[Operand, int]) -> Kernel:
    """Once the width is chosen: tile the rows, or put one item's lanes along its loops."""
    if kernel.mapping.width > 1:
        return run_passes(kernel, tile_rows, simplify) if is_partitioned(kernel) else kernel
    kernel = _split(kernel, typical)
    width = _width_along_loops(kernel, simd)
    if width == 1:
        return kernel
    along = kernel._replace(mapping=kernel.mapping._replace(width=width, across_items=False))
    return simplify(vectorise_loops(along, not simd.mask_registers))


def walks_down_columns(kernel: Kernel, typical: Mapping[Operand, int]) -> bool:
    """Whether many items each do little but load a column, so that all waits on memory.

    The widest vector then fetches several cache lines of each row at a time.
    """
    region, uniformity = interior_of(kernel), analyse_uniformity(kernel)
    if kernel.mapping.rows > 1 or kernel.buffers or typical.get(kernel.extents[-1], 0) < _COLUMNS:
        return False
    statements = list(walk(region))
    if uniformity.masked or work(statements) > _LIGHT_KERNEL or not is_partitioned(kernel):
        return False
    accesses = [s for s in statements if isinstance(s, Load | Store | Atomic)]
    if any(uniformity.byte_stride(s.address) not in (0, element_size(s)) for s in accesses):
        return False
    counters = {
        loop.counter for loop in loops_in(region) if isinstance(loop, For) and not loop.trip_count
    }
    return any(
        index in counters and isinstance(stride, Value) and uniformity.byte_stride(access.address)
        for access in accesses
        for index, stride in zip(access.address.indices, access.address.strides, strict=True)
    )


def tiled_accesses(kernel: Kernel) -> set[Statement]:
    plans = RowTiler(kernel).plans(interior_of(kernel)) if is_partitioned(kernel) else {}
    return {access for rows in plans.values() for row in rows for access in row.offsets}


def is_quicker_alone(
    kernel: Kernel, uniformity: Uniformity, simd: Simd, width: int, tiled: set[Statement]
) -> bool:
    """Whether lanes that gather lose to one item at a time, with the lanes along its loops."""
    cheap = dict.fromkeys(tiled, _TILED)
    together = Costs(kernel, uniformity, simd, width, cheap).per_item(interior_of(kernel))
    typical: dict[Operand, int] = {
        p.value: _ROW for p in kernel.parameters if p.value.type == INT64
    }
    single = _split(interleave_private_memory(kernel, 1), typical)
    # Only `kernel` still shows that private memory differs between items, and so which loops do.
    plans = {plan.loop.at: plan for plan in _vector_loops(single) if not takes_turns(plan)}

    def gains(loop: Loop) -> bool:
        """It does not if only its own lanes would have to gather."""
        plan = plans.get(loop.at)
        if not (isinstance(plan, VectorLoop) and plan.payoff.gathers):
            return plan is not None
        accesses = (s for s in walk(loop.region) if isinstance(s, Load | Store))
        return any(uniformity.byte_stride(s.address) not in (0, element_size(s)) for s in accesses)

    along: dict[Statement, float] = {s: 1.5 / width for s in loops_in(kernel.region) if gains(s)}
    alone = Costs(kernel, uniformity, simd, 1, along).per_item(interior_of(kernel))
    return alone < _MARGIN * together


def _vector_loops(kernel: Kernel) -> list[VectorLoop | SearchLoop]:
    """Whatever is outside them must do once what it would do for each lane."""
    for s in walk(kernel.region):
        if isinstance(s, Atomic) and s.address.sharing == TOTAL:
            continue
        if isinstance(s, Atomic | Call) or (isinstance(s, Effect) and s.operation not in _ONCE):
            return []
    return [*plan_vectorisation(interior_of(kernel), Aliases(kernel)).values()]


def _width_along_loops(kernel: Kernel, simd: Simd) -> int:
    """For a kernel that runs one item at a time. Two registers hide some of their latency."""
    plans = _vector_loops(kernel) if kernel.linear_index not in uses(kernel.region) else []
    if not plans:
        return 1
    if any(isinstance(plan, VectorLoop) and plan.payoff.gathers for plan in plans):
        return simd.register_bits // 32  # The addresses of more lanes overflow the registers.
    sums = any(
        value.type.is_float
        for plan in plans
        if isinstance(plan, VectorLoop)
        for value in plan.reductions
    )
    accesses = (s for plan in plans for s in walk(plan.loop.region) if isinstance(s, Load | Store))
    maps = all(isinstance(plan, VectorLoop) and not plan.is_outer for plan in plans)
    is_wide = maps and min(map(element_size, accesses), default=0) == 8
    return min(simd.register_bits // 32 * (4 if sums else 1 if is_wide else 2), LANE_LIMIT)
