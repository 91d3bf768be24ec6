"""Chooses how the axes of a range are laid over a CPU's lanes, which run along the last of them.

A short last axis is collapsed into the one before it, or else becomes a loop within each item. The
axis before the lanes' may be blocked, as on a GPU, so that a few rows share what they load.
"""

from collections import Counter
from dataclasses import replace

from treadle.compiler.ir.loops import counted_loop, is_innermost, loops_in
from treadle.compiler.ir.nodes import (
    NOWHERE,
    Address,
    Atomic,
    Call,
    Check,
    Constant,
    Effect,
    For,
    ItemLoop,
    Kernel,
    Let,
    Load,
    Region,
    Statement,
    Store,
    Value,
    integer,
)
from treadle.compiler.ir.traversal import (
    add_let,
    operands,
    split_prologue,
    substituted,
    uses,
    walk,
    with_regions,
    work,
)
from treadle.compiler.passes.addresses import element_size
from treadle.compiler.passes.uniformity import analyse_dependence, analyse_uniformity

# The most work in a loop, and in a kernel, whose rows are blocked.
_LIGHT_LOOP, _LIGHT_KERNEL = 32, 150
# With 16 registers, four rows of two vectors leave room for the operands.
_ROWS, _TRANSPOSED_ROWS = 4, 8
_FEW_ITEMS = 8


def last_extents(kernel: Kernel) -> tuple[int, int]:
    """The least and the greatest that the last axis may be."""
    bounds = (p.bounds for p in kernel.parameters if p.value in kernel.extents[-1:] and p.bounds)
    return next(bounds, (1, 1))


def is_serial(kernel: Kernel) -> bool:
    """Whether it has too few items for a vector, so that only its loops can fill one."""
    return (
        kernel.group is None and len(kernel.indices) <= 1 and last_extents(kernel)[1] < _FEW_ITEMS
    )


def constant_extent(kernel: Kernel) -> int | None:
    low, high = last_extents(kernel)
    return low if low == high else None


def collapse_last_axes(kernel: Kernel, extent: int) -> Kernel | None:
    """Loop collapsing: one index for both, if they only ever go together into contiguous memory.

    Needs `hoist_bounds_checks` and `eliminate_dead_code`. The index then passes its extent, so no
    later pass may draw on that.
    """
    row, column = kernel.indices[-2:]
    flat: dict[Statement, Address] = {}
    for access in walk(kernel.region):
        if isinstance(access, Load | Store) and access.address.indices[-2:] == (row, column):
            *others, outer, inner = access.address.strides
            if isinstance(inner, Constant) and outer == integer(int(inner.value) * extent):
                indices = access.address.indices[:-1]
                flat[access] = access.address._replace(indices=indices, strides=(*others, inner))
    counts = Counter(uses(kernel.region))
    if not counts[row] == counts[column] == len(flat) or kernel.mapping.folded:
        return None

    def rewrite(region: Region) -> Region:
        body = [
            replace(s, address=flat[s]) if isinstance(s, Load | Store) and s in flat else s
            for s in region.body
        ]
        return Region([with_regions(statement, rewrite) for statement in body], region.yields)

    return kernel._replace(
        indices=kernel.indices[:-1],
        extents=kernel.extents[:-1],
        region=rewrite(kernel.region),
        mapping=kernel.mapping._replace(collapsed=extent),
    )


def fold_last_axis(kernel: Kernel, extent: int) -> Kernel:
    """Make the last axis of the range, whose extent is constant, a loop within each item."""
    *indices, last = kernel.indices
    ahead, rest = split_prologue(kernel)

    def item(counter: Value, _: object) -> Region:
        return substituted(rest, {last: counter})

    loop = counted_loop((integer(0), integer(extent), 1), (), item, NOWHERE, ItemLoop)
    mapping = kernel.mapping._replace(folded=(extent, *kernel.mapping.folded))
    region = Region((*ahead, loop), ())
    return kernel._replace(
        indices=tuple(indices), extents=kernel.extents[:-1], region=region, mapping=mapping
    )


def block_rows(kernel: Kernel, rows: int, axis: int = -2) -> Kernel:
    """Register tiling: let an item run its own row of the range, and those that follow it."""
    first, (body, rest) = kernel.indices[axis], split_prologue(kernel)
    left = add_let(body, NOWHERE, "sub", kernel.extents[axis], first)
    count = add_let(body, NOWHERE, "min", left, integer(rows))

    def item(counter: Value, _: object) -> Region:
        ahead: list[Statement] = []
        inner = substituted(rest, {first: add_let(ahead, NOWHERE, "add", first, counter)})
        return Region((*ahead, *inner.body), inner.yields)

    body.append(counted_loop((integer(0), count, 1), (), item, NOWHERE, ItemLoop))
    return kernel._replace(region=Region(body, ()), mapping=kernel.mapping._replace(rows=rows))


def rows_to_block(kernel: Kernel) -> int:
    """Several if they keep in step, and share what light loops load, or the lines of a gather."""
    if (
        len(kernel.indices) < 2
        or kernel.buffers
        or kernel.mapping.folded
        or kernel.mapping.collapsed
    ):
        return 1
    statements = list(walk(kernel.region))
    if work(statements) > _LIGHT_KERNEL or any(
        isinstance(s, Atomic | Effect | Call) for s in statements
    ):
        return 1
    row, column = kernel.indices[-2:]
    loops = [loop for loop in loops_in(kernel.region) if is_innermost(loop)]
    if not loops:
        transposed = (
            s
            for s in statements
            if isinstance(s, Load | Store) and s.address.indices[-2:] == (column, row)
            if s.address.strides[-2] != integer(element_size(s))
        )
        is_plain = all(isinstance(s, Let | Load | Store | Check) for s in statements)
        return _TRANSPOSED_ROWS if is_plain and any(transposed) else 1
    rows, lanes = analyse_dependence(kernel.region, row), analyse_uniformity(kernel)
    if rows.masked or lanes.masked:
        return 1

    def is_shared(load: Load) -> bool:
        same = all(rows.lane_stride(operand) == 0 for operand in operands(load))
        return same and lanes.byte_stride(load.address) != 0

    shares = all(
        work(inside := [*walk(loop.region)]) <= _LIGHT_LOOP
        and not (isinstance(loop, For) and loop.trip_count and loop.trip_count <= _LIGHT_LOOP)
        and any(isinstance(statement, Load) and is_shared(statement) for statement in inside)
        for loop in loops
    )
    return _ROWS if shares else 1
