"""The schedules of a reduction, in the kernel language. Each shortens one axis, that of the rows.

They know nothing of arrays. `terms(*kept)` gives the function from a row to its state, for a point
of the other axes, and `store(state, *at)` takes a result. The rows are cut into parts of `span`,
and each part has its own results. No count is negative, and range analysis can see that.
"""

from typing import Any

from treadle.language.groups import (
    SUBGROUP_SIZE,
    barrier,
    group_size,
    local_index,
    private,
    shared,
    subgroup_lane,
)
from treadle.language.items import index
from treadle.language.values import unroll
from treadle.tensor.reductions.folds import LANE_BITS, digits, position


def by_items(fold: Any, terms: Any, store: Any, span: int, after: int, rows: int) -> None:
    """An item for each result. The range has `after` axes past the parts: columns, or none."""
    at = position()
    term = terms(*at[:-2], at[-1]) if after else terms(*at[:-1])
    first = min(at[-1 - after], 2**40) * span
    if fold.steps == (span,):  # It was compiled for just so many rows.
        store(fold.batch(fold.blank(), term, 0, 1, span, True), *at)
    else:
        store(fold.run(term, first, 1, min(span, rows - first)), *at)


def _interleaved(fold: Any, terms: Any, span: int, lanes: int, rows: int) -> Any:
    """Interleaved partial sums, which reorder the terms. The last part has the odd rows too."""
    *outer, part, lane = position()
    term, (vectors, odd) = terms(*outer), divmod(rows, lanes)
    count, first = min(span, vectors - part * span), min(part * span * lanes, rows)
    return fold.run(term, first + lane, lanes, count, odd if part * span + count == vectors else 0)


def by_groups(fold: Any, terms: Any, store: Any, span: int, rows: int) -> None:
    """A CPU's vector for each `(*outer, part)`, along contiguous rows. Its lanes are a group."""
    lanes, lane = group_size()[-1], local_index()[-1]
    posted = fold.each(lambda kind: shared(lanes, kind))
    fold.store(posted, lane, _interleaved(fold, terms, span, lanes, rows))
    barrier()
    if lane == 0:
        store(fold.pairwise([fold.load(posted, n) for n in unroll(range(lanes))]), *index()[:-1])


def by_packed_rows(
    fold: Any, terms: Any, store: Any, span: int, size: int, copies: int, columns: int
) -> None:
    """A row is shorter than a vector, so the lanes take `copies` of them at once.

    Rows and columns are one axis of `size` terms. Results are for `(*outer, part, copy, column)`.
    """
    columns = min(max(columns, 1), 2**8)
    state = _interleaved(fold, terms, span, min(max(copies, 1), 2**8) * columns, size)
    store(state, *index()[:-1], *divmod(index()[-1], columns))


def by_sweeps(
    fold: Any, terms: Any, store: Any, span: int, lanes: int, each: int, rows: int, columns: int
) -> None:
    """For rows that lie far apart: a CPU prefetches well only if it follows a few at a time.

    So the lanes pass along a tile, with `each` columns apiece, once for each batch of rows.
    """
    *outer, part, tile, lane = index()
    first, left = min(part * span, rows), min(tile * each * lanes, columns)
    stop, totals = min(first + span, rows), fold.each(lambda kind: private(each, kind))

    def sweep(row: int, count: int) -> None:
        for n in range(min(each, (columns - left + lanes - 1) // lanes)):
            column = left + n * lanes + lane
            if column < columns:
                total = fold.load(totals, n) if row > first else fold.blank()
                total = fold.batch(total, terms(*outer, column), row, 1, count, row == first)
                if row + count == stop:
                    store(total, *outer, part, column)
                else:
                    fold.store(totals, n, total)

    whole = stop - (stop - first) % fold.steps[-1]
    for row in range(first, whole, fold.steps[-1]):
        sweep(row, fold.steps[-1])
    for row in range(max(whole, 0), stop):
        sweep(row, 1)


def by_blocks(
    fold: Any, terms: Any, store: Any, in_order: bool, has_columns: bool, *counts: int
) -> None:
    """A GPU's block reduction, for results of shape `sizes`: `(*outer, parts[, columns])`.

    Neighbouring items take `2**width_bits` columns. Then come the `2**member_bits` members that
    share each column's part, with `each` rows apiece. Those are interleaved unless `in_order`.
    """
    rows, each, width_bits, member_bits, *sizes = counts
    *outer, parts, columns = sizes if has_columns else (*sizes, 1)
    width_bits, member_bits = width_bits & 15 if has_columns else 0, member_bits & 15
    item, each = index(), min(each, 2**12)
    member, job = (item >> width_bits) & ((1 << member_bits) - 1), item >> width_bits + member_bits
    job, tile = divmod(job, max(((columns - 1) >> width_bits) + 1, 1))
    column = (tile << width_bits) + (item & ((1 << width_bits) - 1))
    at, last = digits(job, (*outer, parts)), (column,) if has_columns else ()
    top = min(min(at[-1], 2**34) * (each << member_bits), rows)
    size = min(each << member_bits, rows - top) if at[0] < sizes[0] and column < columns else 0
    gap, shift = (each, 0) if in_order else (1, member_bits)
    first = min(top + member * gap, rows)
    count = min(((size - member * gap - 1) >> shift) + 1, each)
    state = fold.blank()
    if count > 0:
        term = terms(*at[:-1], *last)
        state = fold.run(term, first, 1 << shift, count)
    state = fold.across_group(
        state, member, member_bits, 1 << width_bits, lambda other: other * gap < size
    )
    if member == 0 and size > 0:
        store(state, *at, *last)


def by_subgroups(fold: Any, terms: Any, store: Any, *counts: int) -> None:
    """As `by_blocks` in order, without columns. But the members are whole subgroups.

    An item that walked along rows of its own would touch another cache line than its neighbours.
    """
    rows, each, _, item_bits, *sizes = counts
    item_bits, span = max(item_bits & 15, LANE_BITS), min(each, 2**12) * SUBGROUP_SIZE
    member, at = (index() & (1 << item_bits) - 1) >> LANE_BITS, digits(index() >> item_bits, sizes)
    whole = span << item_bits - LANE_BITS
    top = min(min(at[-1], 2**34) * whole, rows)
    size, state = min(whole, rows - top) if at[0] < sizes[0] else 0, fold.blank()
    if member * span < size:
        first, count = min(top + member * span, rows), min(size - member * span, span)
        state = fold.run_together(terms(*at[:-1]), first, count)
    state = fold.across_group(
        state, member, item_bits - LANE_BITS, SUBGROUP_SIZE, lambda other: other * span < size
    )
    if member == 0 and subgroup_lane() == 0 and size > 0:
        store(state, *at)
