"""Restructures a user's kernel for a GPU: what a thread holds, and how it accesses memory."""

import math
from collections.abc import Mapping

from treadle.backends.gpu.blocks import WARP, long_axes
from treadle.compiler.ir.loops import loops_in, with_depths
from treadle.compiler.ir.nodes import (
    Atomic,
    Call,
    Constant,
    Effect,
    For,
    Group,
    ItemLoop,
    Kernel,
    Let,
    Load,
    Loop,
    Operand,
    Statement,
    Store,
    integer,
)
from treadle.compiler.ir.traversal import definitions, walk, work
from treadle.compiler.passes.addresses import difference, element_size
from treadle.compiler.passes.axes import block_rows
from treadle.compiler.passes.bounds_check_elimination import eliminate_bounds_checks
from treadle.compiler.passes.dce import eliminate_dead_statements
from treadle.compiler.passes.interior import ITERATIONS
from treadle.compiler.passes.licm import hoist_invariants
from treadle.compiler.passes.load_elimination import eliminate_loads
from treadle.compiler.passes.partitioning import (
    in_interior,
    interior_of,
    is_partitioned,
    partition,
    without_edges,
)
from treadle.compiler.passes.predictive_commoning import common_loads
from treadle.compiler.passes.scalar_promotion import promote_scalars
from treadle.compiler.passes.scalar_replacement import replace_private_arrays
from treadle.compiler.passes.simplify import simplify
from treadle.compiler.passes.table_growth import narrow_tables
from treadle.compiler.passes.tail_merging import merge_arms
from treadle.compiler.passes.uniformity import analyse_dependence, analyse_uniformity
from treadle.compiler.passes.unroll_and_jam import unroll_and_jam
from treadle.compiler.passes.unrolling import unroll
from treadle.compiler.passes.view_offsets import split_view_offsets
from treadle.compiler.passes.wide_accesses import merge_stores, widen_accesses
from treadle.compiler.pipeline import run_passes

_ROWS, _TRANSPOSED_ROWS = 4, 8
# Rows are blocked in a kernel of at most this much work, over at least this many items.
_LIGHT_KERNEL, _MANY_ITEMS = 400, 1 << 17
_LINE, _CLEARLY_BETTER = 128, 0.6


def schedule(kernel: Kernel, typical: Mapping[Operand, int], threads: int) -> Kernel:
    """`typical` are numbers for the parameters. A block has up to so many `threads`.

    If that is 0, the launch names its group, and each thread runs the item that this gives it.
    """
    kernel = run_passes(kernel, split_view_offsets, eliminate_dead_statements)
    kernel = with_best_axis_last(kernel, typical, threads) if threads else kernel
    return _within_threads(kernel, typical, threads)


def with_best_axis_last(kernel: Kernel, typical: Mapping[Operand, int], threads: int) -> Kernel:
    """Loop interchange: let a warp run along the axis on which its accesses are nearest."""
    last = long_axes(kernel, threads) - 1
    accesses = [(s, d) for s, d in with_depths(kernel.region) if isinstance(s, Load | Store)]

    def cost(axis: int) -> int:
        """Roughly the cache lines that a warp would touch. A store counts double."""
        moving, total = analyse_dependence(kernel.region, kernel.indices[axis]), 0
        for access, depth in accesses:
            step = sum(
                abs(
                    int(stride.value)
                    if isinstance(stride, Constant)
                    else typical.get(stride, _LINE)
                )
                for index, stride in zip(*access.address[1:3], strict=True)
                if moving.lane_stride(index) != 0
            )
            lines = max(min(step, _LINE) * WARP // _LINE, 1)
            total += lines * (1 + isinstance(access, Store)) * ITERATIONS**depth
        return total

    costs = [cost(axis) for axis in range(last + 1)] if last > 0 else [0]
    best = costs.index(min(costs))
    if costs[best] >= _CLEARLY_BETTER * costs[-1] or typical.get(kernel.extents[best], 0) < WARP:
        return kernel
    order = [axis for axis in range(len(kernel.indices)) if axis != best]
    order.insert(last, best)
    indices, extents = (tuple(each[n] for n in order) for each in (kernel.indices, kernel.extents))
    return kernel._replace(indices=indices, extents=extents)


def _within_threads(kernel: Kernel, typical: Mapping[Operand, int], threads: int) -> Kernel:
    row = long_axes(kernel, threads) - 2 if threads else -1
    multiples: dict[Operand, int] = {}
    for rows in _rows_to_try(kernel, row, typical):
        new = _restructured(simplify(block_rows(kernel, rows, row)), typical)
        if not any(isinstance(loop, ItemLoop) for loop in loops_in(interior_of(new))):
            multiples[kernel.indices[row]] = rows
            break
    else:
        new = _restructured(kernel, typical)
    new = run_passes(new, replace_private_arrays, simplify)
    return without_edges(new, lambda inner: widen_accesses(inner, typical, multiples))


def _rows_to_try(kernel: Kernel, axis: int, typical: Mapping[Operand, int]) -> tuple[int, ...]:
    """Several rows to a thread pay if they keep in step, and have loads or loops in common."""
    statements = list(walk(kernel.region))
    if axis < 0 or kernel.buffers or work(statements) > _LIGHT_KERNEL:
        return ()
    if math.prod(typical.get(extent, 1) for extent in kernel.extents) < _MANY_ITEMS:
        return ()
    if any(isinstance(statement, Atomic | Effect | Call) for statement in statements):
        return ()
    row, loops = kernel.indices[axis], [*loops_in(kernel.region)]
    if not all(isinstance(loop, For) for loop in loops):
        return ()
    accesses = [s for s in statements if isinstance(s, Load | Store)]
    if not loops and any(_is_contiguous_along(row, access) for access in accesses):
        return (_TRANSPOSED_ROWS,)
    rows = analyse_dependence(kernel.region, row)
    lets = definitions(kernel.region)
    lengths = (difference(each.stop, each.start, lets) for each in loops if isinstance(each, For))
    clamps = {value for value, let in lets.items() if let.operation in ("min", "max")}
    if any(rows.lane_stride(v) != 0 for length in lengths for v in length.variables - clamps):
        return ()  # The rows' loops differ in length in the interior too, and would run in turn.
    places: dict[Operand, set[Operand]] = {}
    for load, depth in with_depths(kernel.region):
        if isinstance(load, Load):
            moving = {index for index in load.address.indices if rows.lane_stride(index) != 0}
            places.setdefault(load.address.pointer, set()).update(moving)
            if len(places[load.address.pointer]) > 1 or (depth and moving != {row}):
                return _ROWS, _ROWS // 2
    return ()


def _is_contiguous_along(index: Operand, access: Load | Store) -> bool:
    terms = [*zip(access.address.indices, access.address.strides, strict=True)]
    return len(terms) > 1 and (index, integer(element_size(access))) in terms


def _restructured(kernel: Kernel, typical: Mapping[Operand, int]) -> Kernel:
    """The kernel with a copy for the interior, whose loops are unrolled and jammed."""
    if not any(map(_has_boundaries, walk(kernel.region))):
        return kernel
    # Each thread pays for what it does with any index, where a CPU's lanes share all but the last.
    as_group = kernel._replace(group=Group(tuple(2 for _ in kernel.indices), (), ()))
    varying = analyse_uniformity(as_group, whole_group=True)
    parted = partition(kernel, typical, False, varying)

    def jammed(new: Kernel) -> Kernel:
        is_blocked = new.mapping.rows > 1
        return in_interior(merge_stores(new, typical), unroll_and_jam) if is_blocked else new

    def rewrite(new: Kernel) -> Kernel:
        if is_partitioned(new):
            new = run_passes(simplify(new), eliminate_bounds_checks, simplify)
        if not any(loops_in(new.region)):
            return new
        new = run_passes(new, merge_arms, simplify)
        if new.buffers and (narrowed := narrow_tables(new, typical)) is not new:
            new = run_passes(simplify(narrowed), eliminate_bounds_checks, simplify)
        return run_passes(
            new,
            *(_unrolled, simplify, _hoisted, simplify, promote_scalars, common_loads, simplify),
            *(eliminate_loads, simplify, jammed, simplify, eliminate_dead_statements),
        )

    return without_edges(parted, rewrite)


def _has_boundaries(statement: Statement) -> bool:
    """Other than bounds checks that run once, for which a second copy is not worth compiling."""
    wraps = isinstance(statement, Let) and statement.operation in ("mod", "urem")
    return wraps or isinstance(statement, Loop)


def _unrolled(kernel: Kernel) -> Kernel:
    return in_interior(kernel, unroll)


def _hoisted(kernel: Kernel) -> Kernel:
    return hoist_invariants(kernel, checks_are_trusted=True)
