"""Analyses the pattern of a sparse Jacobian: colours its columns, and plans its elimination."""

import heapq
import itertools
from typing import Any, NamedTuple

import numpy as np

from treadle.language.items import Const

NO_ENTRY = 2**32 - 1
# A group's factors have a size that is compiled in, rounded up to the first, up to the second.
_ROOM, _MOST_ROOM = 128, 1024
# In multiply-adds, what it costs a group to share one entry's work.
_SHARING = 3


class Schedule(NamedTuple):
    """How a group of threads divides the work on the factors."""

    levels: Any  # where each run of rows begins that can be factored at once
    is_wide: Any  # for each, whether it divides the rows, or else the work within each row
    # For a solve: in each round, each thread's entry of `L` or `NO_ENTRY`, its row and its column.
    # No two of a round have a row or a column in common.
    rounds: Any
    threads: Const


class Elimination(NamedTuple):
    """The structure of the factors, which is that of `J + J.T` with its fill.

    States are numbered by their place in `order`. An entry of `L` stands for its mirror in `U` too.
    """

    order: Any
    later_starts: Any  # for each column of `L`, where its entries begin in `later`
    later: Any  # their rows, ascending
    columns: Any
    earlier_starts: Any  # for each row, where its entries begin in the next three
    earlier: Any  # their columns, ascending
    places: Any  # their positions in `later`
    sources: Any  # the entry of the Jacobian at each and at its mirror, or `NO_ENTRY`
    diagonal: Any  # the entry of the Jacobian for each pivot
    schedule: Schedule | None = None
    room: Const = 0  # for a group's few entries, a size that lets them lie in shared memory


class Sparsity(NamedTuple):
    """The entries of a Jacobian that may be other than zero, row by row, and all its diagonal."""

    row_starts: Any
    rows: Any
    columns: Any
    diagonal: Any
    colours: Any  # of each column
    colour_starts: Any  # where the entries of each colour begin in `coloured`
    coloured: Any
    elimination: Elimination


def analysed(keys: Any, size: int, threads: int, most: int) -> Sparsity | None:
    """`keys` are `row * size + column`. None if the factors would have more entries than `most`.

    `threads` are those of a group that shares the work, or 0.
    """
    keys = np.union1d(keys, np.arange(size) * (size + 1))
    rows, columns = np.divmod(keys, size)
    found = _minimum_degree(
        _lists(rows, columns, size), _lists(columns, rows, size), threads > 0, most
    )
    if found is None:
        return None
    colours = _coloured(_lists(columns, rows, size))
    arrays = (
        *(_starts(rows, size), rows, columns, np.flatnonzero(rows == columns), colours),
        *(
            _starts(colours[columns], colours.max() + 1),
            np.argsort(colours[columns], kind="stable"),
        ),
    )
    plan = _planned(keys, size, *found, threads)
    return Sparsity._make([*map(_narrow, arrays), plan])


def _narrow(array: Any) -> Any:
    """Unsigned, so that a subscript need not allow for counting from the end."""
    return np.ascontiguousarray(array).astype(np.uint32)


def _starts(groups: Any, count: int) -> Any:
    return np.r_[0, np.cumsum(np.bincount(groups, minlength=count))]


def _lists(groups: Any, items: Any, count: int) -> list[list[int]]:
    ordered = items[np.argsort(groups, kind="stable")].tolist()
    return [ordered[a:b] for a, b in itertools.pairwise(_starts(groups, count).tolist())]


def _coloured(columns: list[list[int]]) -> Any:
    """Each column gets the first colour that none of its rows has (Curtis, Powell and Reid)."""
    taken, colours = [0] * len(columns), []
    for rows in columns:
        barred = 0
        for row in rows:
            barred |= taken[row]
        free = ~barred & (barred + 1)
        for row in rows:
            taken[row] |= free
        colours.append(free.bit_length() - 1)
    return np.array(colours)


def _minimum_degree(
    across: list[list[int]], down: list[list[int]], is_grouped: bool, most: int
) -> tuple[list[int], list[Any]] | None:
    """An order that makes little fill, and the later neighbours of each state in it.

    Each round eliminates states of least degree that are not neighbours (Liu, 1985). For a group it
    takes those of up to twice that degree, which turns a band's long chain into cyclic reduction.
    """
    graph = [{*a, *b} - {n} for n, (a, b) in enumerate(zip(across, down, strict=True))]
    heap = sorted((len(neighbours), n) for n, neighbours in enumerate(graph))
    order: list[int] = []
    later: list[Any] = []
    left, entries = set(range(len(graph))), len(graph)
    while left:
        touched, limit = set[int](), -1
        while heap and (limit < 0 or heap[0][0] <= limit):
            degree, pivot = heapq.heappop(heap)
            if pivot not in left or pivot in touched or degree != len(graph[pivot]):
                continue
            limit = limit if limit >= 0 else 2 * degree if is_grouped else degree
            clique = graph[pivot]
            if entries + degree * degree > most:
                return None
            # A neighbour that has no others goes next, and makes no more fill.
            clique.add(pivot)
            others = clique - touched if is_grouped else clique
            gone = [pivot, *sorted(n for n in others if n != pivot and graph[n] <= clique)]
            rest = clique.difference(gone)
            members = np.array([*gone, *rest], np.int32)
            for count, state in enumerate(gone, 1):
                later.append(members[count:])
                graph[state], entries = set(), entries + 2 * len(later[-1])
            for neighbour in rest:
                graph[neighbour] |= rest
                graph[neighbour].difference_update(gone, (neighbour,))
            order += gone
            left.difference_update(gone)
            touched |= rest
        for state in touched:
            heapq.heappush(heap, (len(graph[state]), state))
    return order, later


def _planned(
    keys: Any, size: int, chosen: list[int], later: list[Any], threads: int
) -> Elimination:
    """Sorted by height in the elimination tree, the states have the same fill."""
    position, heights = np.argsort(chosen), [0] * size
    for n, neighbours in enumerate(later):
        if len(neighbours):
            parent = position[neighbours].min()
            heights[parent] = max(heights[parent], heights[n] + 1)
    order = np.array(chosen)[np.argsort(heights, kind="stable")]
    position = np.argsort(order)
    pairs = np.repeat(position[chosen] * size, [*map(len, later)]) + position[np.concatenate(later)]
    columns, rows = np.divmod(np.sort(pairs), size)
    places = np.argsort(rows, kind="stable")

    def entries(rows: Any, columns: Any) -> Any:
        wanted = order[rows] * size + order[columns]
        found = np.minimum(np.searchsorted(keys, wanted), len(keys) - 1)
        return np.where(keys[found] == wanted, found, NO_ENTRY)

    sources = np.stack([entries(rows, columns)[places], entries(columns, rows)[places]], axis=1)
    arrays = (
        *(order, _starts(columns, size), rows, columns, _starts(rows, size), columns[places]),
        *(places, sources, entries(np.arange(size), np.arange(size))),
    )
    plan = Elimination(*map(_narrow, arrays))
    if not threads:
        return plan
    room = (len(rows) // _ROOM + 1) * _ROOM
    schedule = _scheduled(plan, _starts(heights, 1), threads)
    return plan._replace(schedule=schedule, room=room if room <= _MOST_ROOM else 0)


def _scheduled(plan: Elimination, levels: Any, threads: int) -> Schedule:
    """Each entry of a solve goes in the first round that is free after those that it needs."""
    ready, rounds = np.zeros(len(plan.order), int), np.zeros(len(plan.later), int)
    for column, (first, last) in enumerate(itertools.pairwise(plan.later_starts.tolist())):
        rows, steps = plan.later[first:last], np.arange(last - first)
        earliest = np.maximum(ready[rows] - steps, ready[column])
        rounds[first:last] = np.maximum.accumulate(earliest) + steps
        ready[rows] = rounds[first:last] + 1
    places = np.argsort(rounds, kind="stable")
    sizes = np.bincount(rounds, minlength=1)
    padding = -sizes % threads
    seats = np.arange(len(places)) + np.repeat(np.cumsum(padding) - padding, sizes)
    table = np.full((3, len(places) + padding.sum()), NO_ENTRY)
    table[:, seats] = places, plan.later[places], plan.columns[places]
    table = table.reshape(3, table.shape[1] // threads, threads).swapaxes(0, 1)
    ends, counts = plan.earlier_starts[levels].astype(int), np.diff(levels)
    work = np.diff(np.r_[0, np.cumsum(plan.places - plan.later_starts[plan.earlier])][ends])
    is_wide = work / np.minimum(counts, threads) <= _SHARING * np.diff(ends)
    return Schedule(_narrow(levels), _narrow(is_wide), _narrow(table), threads)
