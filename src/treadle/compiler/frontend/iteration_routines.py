"""The iterators of the builtins, `itertools` and NumPy, as generators in the kernel language."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from treadle.compiler.frontend.list_routines import slice_bounds
from treadle.language.values import unroll

ROUNDING = "written"


class Once:
    """An iterator of the item in `found`, which is None if there is none."""

    found: Any

    def __next__(self) -> Any:
        found = self.found
        if found is None:
            raise StopIteration
        return found[0]


def item_of_range(span: range, position: int) -> int:
    if not -len(span) <= position < len(span):
        raise IndexError("range object index out of range")
    return span.start + span.step * (position + len(span) if position < 0 else position)


def part_of_range(span: range, part: slice) -> range:
    first, last, step = slice_bounds(len(span), part.start, part.stop, part.step)
    return range(span.start + first * span.step, span.start + last * span.step, step * span.step)


def is_in_range(span: range, x: Any) -> Any:
    is_between = span.start <= x < span.stop if span.step > 0 else span.stop < x <= span.start
    return is_between and (x - span.start) % span.step == 0


def by_position(sequence: Any, /) -> Iterator[Any]:
    for position in range(len(sequence)):
        yield sequence[position]


def backwards(items: Any, /) -> Iterator[Any]:
    return _from_end(items, len(items))


def _from_end(items: Any, length: int) -> Iterator[Any]:
    for position in range(length - 1, -1, -1):
        if position >= len(items):
            return
        yield items[position]


def numbered(items: Any, count: int) -> Iterator[Any]:
    for item in items:
        yield count, item
        count += 1


def zipped(before: Any, items: Any, after: Any, following: Any) -> Iterator[Any]:
    """`zip(*before, items, *after)`, where `following` advances each of the others."""
    if (first := _advanced(before, following)) is None:
        return
    for item in items:
        if (last := _advanced(after, following)) is None:
            return
        yield (*first, item, *last)
        if (again := _advanced(before, following)) is None:
            return
        first = again


def _advanced(iterators: Any, following: Any) -> Any:
    found: tuple[Any, ...] = ()
    for iterator in iterators:
        if (item := following(iterator)) is None:
            return None
        found += item
    return found


def _column(rows: Any, position: Any) -> Any:
    return [row[position] for row in rows]


def columns(rows: Any) -> Any:
    if not rows:
        return ()
    if isinstance(rows[0], tuple):  # Its items may differ in type.
        return tuple([_column(rows, n) for n in unroll(range(len(rows[0])))])
    return [_column(rows, n) for n in range(min(len(row) for row in rows))]


def zip_longest(*iterables: Any, fillvalue: Any = None) -> Iterator[Any]:
    pools = tuple(_pool(items) for items in iterables)
    for n in range(max([0] + [len(pool) for pool in pools])):
        yield tuple(pool[n] if n < len(pool) else fillvalue for pool in pools)


def groupby(iterable: Any, key: Any = None) -> Iterator[Any]:
    """Each group is a list, which is given once it is complete."""
    group: list[Any] = []
    last = None
    for item in iterable:
        own = item if key is None else key(item)
        if last is not None and own != last[0]:
            yield last[0], group
            group, last = [], None
        if last is None:
            last = (own,)
        group.append(item)
    if last is not None:
        yield last[0], group


def maketrans(old: Any, new: Any, /) -> Any:
    if len(old) != len(new):
        raise ValueError("the first two maketrans arguments must have equal length")
    return {ord(a): ord(b) for a, b in zip(old, new)}  # noqa: B905


def following_or(iterator: Any, following: Any, default: Any) -> Any:
    item = following(iterator)
    return default if item is None else item[0]


def mapped(function: Any, first: Any, /, *others: Any) -> Iterator[Any]:
    if others:
        for items in zip(first, *others):  # noqa: B905
            yield function(*items)
    else:
        for item in first:
            yield function(item)


def filtered(function: Any, items: Any, /) -> Iterator[Any]:
    for item in items:
        if item if function is None else function(item):
            yield item


def _product(pools: Any) -> Iterator[Any]:
    if pools:
        for head in _product(pools[:-1]):
            for item in pools[-1]:
                yield (*head, item)
    else:
        yield ()


def _pool(items: Any) -> Any:
    """Something that can be gone through again."""
    return items if isinstance(items, (range, tuple, list, np.ndarray)) else list(items)


def product(*iterables: Any, repeat: int = 1) -> Iterator[Any]:
    return _product(tuple(_pool(items) for items in iterables) * repeat)


def ndindex(*shape: Any) -> Iterator[Any]:
    sizes = shape[0] if len(shape) == 1 and isinstance(shape[0], tuple) else shape
    for size in sizes:
        if size < 0:
            raise ValueError("negative dimensions are not allowed")
    return _product(tuple(range(size) for size in sizes))


def ndenumerate(arr: Any) -> Iterator[Any]:
    for index in ndindex(arr.shape):
        yield index, arr[index]


def _ascending(length: int, slots: Any, gap: int) -> Iterator[Any]:
    """A position below `length` for each slot, each at least `gap` beyond the one before."""
    if slots:
        for head in _ascending(length, slots[1:], gap):
            for position in range(head[-1] + gap if head else 0, length):
                yield (*head, position)
    else:
        yield ()


def _chosen(pool: Any, count: int, gap: int) -> Iterator[Any]:
    for positions in _ascending(len(pool), (None,) * count, gap):
        yield tuple(pool[position] for position in positions)


def combinations(iterable: Any, r: int) -> Iterator[Any]:
    return _chosen(_pool(iterable), r, 1)


def combinations_with_replacement(iterable: Any, r: int) -> Iterator[Any]:
    return _chosen(_pool(iterable), r, 0)


def _arrangements(length: int, slots: Any) -> Iterator[Any]:
    if slots:
        for head in _arrangements(length, slots[1:]):
            for position in range(length):
                if position not in head:
                    yield (*head, position)
    else:
        yield ()


def _arranged(pool: Any, count: int) -> Iterator[Any]:
    for positions in _arrangements(len(pool), (None,) * count):
        yield tuple(pool[position] for position in positions)


def permutations(iterable: Any, r: int | None = None) -> Iterator[Any]:
    pool = _pool(iterable)
    return _arranged(pool, len(pool) if r is None else r)


def chain(*iterables: Any) -> Iterator[Any]:
    for items in iterables:
        yield from items


def from_iterable(iterables: Any, /) -> Iterator[Any]:
    for items in iterables:
        yield from items


def fromkeys(keys: Any, value: Any = None, /) -> Any:
    return {key: value for key in keys}  # noqa: C420


def starmap(function: Any, items: Any, /) -> Iterator[Any]:
    for arguments in items:
        yield function(*arguments)


def compress(data: Any, selectors: Any) -> Iterator[Any]:
    for item, keeps in zip(data, selectors):  # noqa: B905
        if keeps:
            yield item


def cycle(items: Any, /) -> Iterator[Any]:
    pool = _pool(items)
    while len(pool):
        yield from pool


def dropwhile(predicate: Any, items: Any, /) -> Iterator[Any]:
    drops = True
    for item in items:
        drops = drops and bool(predicate(item))
        if not drops:
            yield item


def count(start: Any = 0, step: Any = 1) -> Iterator[Any]:
    while True:
        yield start
        start = start + step


def repeat(object: Any, times: Any = None) -> Iterator[Any]:
    for _ in count() if times is None else range(times):
        yield object


def islice(items: Any, /, *bounds: Any) -> Iterator[Any]:
    where = slice(*bounds)
    start, step = 0 if where.start is None else where.start, 1 if where.step is None else where.step
    if start < 0 or step < 1 or (where.stop is not None and where.stop < 0):
        raise ValueError("the bounds of islice() must not be negative, nor its step zero")
    end = None if where.stop is None else max(start, where.stop)
    if end == 0:
        return
    for position, item in enumerate(items):
        if position >= start and (position - start) % step == 0:
            yield item
        if position + 1 == end:
            return


def takewhile(predicate: Any, items: Any, /) -> Iterator[Any]:
    for item in items:
        if not predicate(item):
            return
        yield item


def pairwise(items: Any, /) -> Iterator[Any]:
    last = None
    for item in items:
        if last is not None:
            yield last[0], item
        last = (item,)


def accumulate(iterable: Any, func: Any = None, *, initial: Any = None) -> Iterator[Any]:
    total = initial
    if total is not None:
        yield total
    for item in iterable:
        total = item if total is None else total + item if func is None else func(total, item)
        yield total


def reduce(function: Any, items: Any, /, *initial: Any) -> Any:
    total = initial if initial else None
    for item in items:
        total = (item if total is None else function(total[0], item),)
    if total is None:
        raise TypeError("reduce() of an empty iterable with no initial value")
    return total[0]
