"""The schedules of a scan, in the kernel language. They take what those of a reduction do."""

from typing import Any

import numpy as np

from treadle.language.groups import (
    SUBGROUP_SIZE,
    barrier,
    group_index,
    group_size,
    local_index,
    shared,
    subgroup_lane,
    subgroup_shuffle,
)
from treadle.language.values import unroll
from treadle.tensor.reductions import look_back
from treadle.tensor.reductions.folds import digits, position


def _continued(fold: Any, totals: Any, outer: Any, part: Any, inner: Any) -> Any:
    """Gives the function from a running state within a part to that of the whole axis.

    A part is summed on its own: a large total would round away each small value in turn.
    """
    arrays = totals if isinstance(fold.kind, tuple) else totals[0]
    before = fold.load(arrays, (*outer, part - 1, *inner)) if part > 0 else fold.blank()
    return lambda state: fold.extended(before, state, part == 0)


def by_items(
    fold: Any, terms: Any, store: Any, span: int, has_columns: bool, totals: Any, *counts: int
) -> None:
    """Each item takes a part. Without columns, neighbouring items take neighbouring parts.

    Without `totals`, it stores its part's. With them, scanned, it stores a state for each row.
    """
    (rows, parts, _), at = counts, position()
    if has_columns:
        outer, part, inner = at[:-2], at[-2], at[-1:]
    else:
        slab, part = divmod(at[-1], max(parts, 1))
        outer, inner = (*at[:-1], slab), ()
    # Unsigned rows need no checks for overflow, and no test for counting from the end.
    first, term = np.uint64(part) * span, terms(*outer, *inner)
    size = min(span, rows - int(np.int64(first)))
    if totals is None:
        store(fold.run(term, first, 1, size), *outer, part, *inner)
        return
    overall, running = _continued(fold, totals, outer, part, inner), fold.blank()
    for n in range(size):
        running = fold.extended(running, term(first + n), n == 0)
        store(overall(running), *outer, first + n, *inner)


def by_subgroups(fold: Any, terms: Any, store: Any, _: Any, rows: int, slabs: int) -> None:
    """A subgroup takes all of a short last axis, so that a GPU's neighbours read neighbours."""
    slab = position()[-1] // SUBGROUP_SIZE
    if slab >= slabs:
        return
    outer, lane = (*position()[:-1], slab), subgroup_lane()
    size, term, running = min(rows, 2**20), terms(*outer), fold.blank()
    for start in range(0, size, 4 * SUBGROUP_SIZE):
        own = [start + n * SUBGROUP_SIZE + lane for n in (0, 1, 2, 3)]
        states = [term(row) if row < size else fold.blank() for row in own]
        for row, state in zip(own, states, strict=True):
            state = fold.along_subgroup(state, size - row + lane)
            if row < size:
                state = fold.extended(running, state, row < SUBGROUP_SIZE)
                store(state, *outer, row)
            running = subgroup_shuffle(state, SUBGROUP_SIZE - 1)


def by_tiles(
    fold: Any, terms: Any, store: Any, each: int, boards: Any, rows: int, *sizes: int
) -> None:
    """A single pass: a group takes each part of the last axis, and looks back for the earlier ones.

    `sizes` are `(*outer, parts)`. Neighbouring items load and store neighbouring rows. In between,
    the part is in shared memory, where an item has a run of `each`.
    """
    own, items, (board,) = local_index(), group_size(), boards
    job = int(look_back.ticket(board) if sizes[-1] > 1 else np.int64(group_index())) & 2**31 - 1
    *outer, part = digits(job, sizes)
    first, term, span = min(part * items * each, rows), terms(*outer), items * each
    size, tile = min(span, rows - first), fold.each(lambda kind: shared(_padded(span), kind))

    def place(row: Any, n: Any) -> Any:
        """Of `row + n * items`, in a form whose second term folds."""
        return _padded(row) + n * _padded(items)

    if size == span:
        batch = min(fold.steps[-1], each)
        for start in range(0, each, batch):
            states = [term(first + (start + n) * items + own) for n in unroll(range(batch))]
            for n, state in unroll(enumerate(states)):
                fold.store(tile, place(own, start + n), state)
    else:
        for row in range(own, size, items):
            fold.store(tile, _padded(row), term(first + row))
    barrier()
    running = fold.blank()

    def each_row(visit: Any, count: Any) -> None:
        if size == span:
            for n in range(each):
                visit(n)
        else:
            for n in range(min(count, each)):
                visit(n)

    def accumulate(n: Any) -> None:
        nonlocal running
        running = fold.extended(running, fold.load(tile, _padded(own * each) + n), n == 0)
        fold.store(tile, _padded(own * each) + n, running)

    each_row(accumulate, size - own * each)
    running = fold.along_group(running, (size - 1) // each + 1)
    totals = fold.each(lambda kind: shared(items + 1, kind))  # of all before each item's run
    fold.store(totals, own + 1, running)
    if own >= items - SUBGROUP_SIZE:
        total = subgroup_shuffle(running, SUBGROUP_SIZE - 1)
        earlier = look_back.total_before(fold, board, job, part, total, part == sizes[-1] - 1)
        if own == items - 1:
            fold.store(totals, 0, earlier)
    barrier()
    before = fold.load(totals, 0)

    def finish(n: Any) -> None:
        row, state = n * items + own, fold.load(tile, place(own, n))
        state = fold.extended(
            fold.load(totals, own // each + n * (items // each)), state, row < each
        )
        store(fold.extended(before, state, part == 0), *outer, first + row)

    each_row(finish, (size - own + items - 1) // items)


def _padded(row: Any) -> Any:
    """A gap after each 32 rows puts the items' runs in different banks of shared memory."""
    return row + row // SUBGROUP_SIZE
