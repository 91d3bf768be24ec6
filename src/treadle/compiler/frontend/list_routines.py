"""The methods of lists and dicts that are written in the kernel language, `heapq` and `bisect`.

They assign to items only to put them in another order, which `lists.put` counts on.
"""

from typing import Any

from treadle.language.values import unroll

ROUNDING = "written"


def copy(items: Any, /) -> Any:
    result = []
    for item in items:
        result.append(item)
    return result


def extend(items: Any, more: Any, /) -> None:
    for item in list(more) if isinstance(more, list) and more is items else more:
        items.append(item)


def concatenated(first: Any, second: Any) -> Any:
    result = copy(first)
    extend(result, second)
    return result


def repeated(items: Any, times: int) -> Any:
    result: list[Any] = []
    for _ in range(times):
        extend(result, items)
    return result


def _bound(given: Any, default: int, length: int, least: int) -> Any:
    if given is None:
        return default
    return min(max(given + length if given < 0 else given, least), length + least)


def slice_bounds(length: int, start: Any, stop: Any, step: Any) -> Any:
    step = 1 if step is None else step
    least = 0 if step > 0 else -1
    first = _bound(start, 0 if step > 0 else length - 1, length, least)
    return first, _bound(stop, length if step > 0 else -1, length, least), step


def sliced(items: Any, start: Any, stop: Any, step: Any) -> Any:
    return [items[k] for k in range(*slice_bounds(len(items), start, stop, step))]


def are_equal(first: Any, second: Any) -> bool:
    return len(first) == len(second) and all(a == b for a, b in zip(first, second))  # noqa: B905


def count(items: Any, wanted: Any, /) -> int:
    return sum(1 for item in items if item == wanted)


def index(items: Any, wanted: Any, start: Any = None, stop: Any = None, /) -> int:
    first, last, _ = slice_bounds(len(items), start, stop, None)
    for position, item in enumerate(items):
        if (start is None or first <= position < last) and item == wanted:
            return position
    raise ValueError("the value is not in the list")


def _swap(items: Any, first: int, second: int) -> None:
    items[first], items[second] = items[second], items[first]


def insert(items: Any, position: int, item: Any, /) -> None:
    position = _bound(position, 0, len(items), 0)
    items.append(item)
    for k in range(len(items) - 1, position, -1):
        _swap(items, k, k - 1)


def pop(items: Any, position: int, /) -> Any:
    if not -len(items) <= position < len(items):
        raise IndexError("pop index out of range")
    for k in range(position % len(items), len(items) - 1):
        _swap(items, k, k + 1)
    return items.pop()


class BoundedDeque:
    """A `deque` with a `maxlen`."""

    def __init__(self, maxlen: int) -> None:
        if maxlen < 0:
            raise ValueError("maxlen must be non-negative")
        self.maxlen, self._items = maxlen, []  # type: ignore[var-annotated]

    def append(self, item: Any, /) -> None:
        if len(self._items) == self.maxlen > 0:
            self.popleft()
        if self.maxlen:
            self._items.append(item)

    def popleft(self) -> Any:
        return pop(self._items, 0)

    def __len__(self) -> int:
        return len(self._items)

    def __getitem__(self, position: int) -> Any:
        return self._items[position]


def deque(iterable: Any = (), maxlen: int | None = None) -> Any:
    if maxlen is None:
        return list(iterable)
    latest = BoundedDeque(maxlen)
    for item in iterable:
        latest.append(item)
    return latest


def appendleft(items: Any, item: Any, /) -> None:
    insert(items, 0, item)


def popleft(items: Any, /) -> Any:
    return pop(items, 0)


def remove(items: Any, wanted: Any, /) -> None:
    pop(items, index(items, wanted))


def reverse(items: Any, /) -> None:
    for k in range(len(items) // 2):
        _swap(items, k, -1 - k)


def _precedes(x: Any, y: Any, key: Any) -> Any:
    return x < y if key is None else key(x) < key(y)


def sort(items: Any, /, *, key: Any = None, reverse: bool = False) -> None:
    """Insertion sort, which is stable as Python's is."""
    for end in range(1, len(items)):
        item, k = items[end], end
        while k > 0 and (
            _precedes(items[k - 1], item, key) if reverse else _precedes(item, items[k - 1], key)
        ):
            items[k] = items[k - 1]
            k -= 1
        items[k] = item


def sort_objects(items: Any, /, *, key: Any = None, reverse: bool = False) -> None:
    """Each swap of two objects would choose among them all, so their positions are sorted."""
    keys = [item if key is None else key(item) for item in items]
    order = list(range(len(items)))
    sort(order, key=lambda k: keys[k], reverse=reverse)
    items[:] = [items[order[k]] for k in unroll(range(len(items)))]


def sorted_copy(items: Any, /, *, key: Any = None, reverse: bool = False) -> Any:
    result = list(items)
    result.sort(key=key, reverse=reverse)
    return result


def cache(function: Any, /) -> Any:
    table = {}

    def remembered(*arguments: Any) -> Any:
        if arguments not in table:
            table[arguments] = function(*arguments)
        return table[arguments]

    return remembered


def lru_cache(maxsize: Any = None) -> Any:
    """It never forgets."""
    return cache(maxsize) if callable(maxsize) else cache


def item_getter(key: Any, /, *more: Any) -> Any:
    return lambda items: tuple(items[k] for k in (key, *more)) if more else items[key]


def attribute_getter(name: str, /, *more: str) -> Any:
    return lambda x: tuple(getattr(x, n) for n in (name, *more)) if more else getattr(x, name)


def merged(first: Any, second: Any) -> Any:
    return {**first, **second}


def have_equal_entries(first: Any, second: Any) -> bool:
    if len(first) != len(second):
        return False
    return all(key in second and second[key] == value for key, value in first.items())


def get(entries: Any, key: Any, default: Any = None, /) -> Any:
    return entries[key] if key in entries else default  # noqa: SIM401


def setdefault(entries: Any, key: Any, default: Any = None, /) -> Any:
    if key not in entries:
        entries[key] = default
    return entries[key]


def update(entries: Any, other: Any = (), /, **named: Any) -> None:
    for key, value in dict(other, **named).items():
        entries[key] = value


def _rise(heap: Any, top: int, position: int, item: Any) -> None:
    while position > top and item < heap[(position - 1) >> 1]:
        heap[position] = heap[(position - 1) >> 1]
        position = (position - 1) >> 1
    heap[position] = item


def _sink(heap: Any, top: int, item: Any) -> None:
    """The hole goes down to a leaf before the item rises from there, so ties fall as in CPython."""
    position = top
    while (child := 2 * position + 1) < len(heap):
        if child + 1 < len(heap) and not heap[child] < heap[child + 1]:
            child += 1
        heap[position] = heap[child]
        position = child
    _rise(heap, top, position, item)


def heappush(heap: Any, item: Any, /) -> None:
    heap.append(item)
    _rise(heap, 0, len(heap) - 1, item)


def heappop(heap: Any, /) -> Any:
    _swap(heap, 0, -1)
    least = heap.pop()
    if heap:
        _sink(heap, 0, heap[0])
    return least


def heapreplace(heap: Any, item: Any, /) -> Any:
    if not heap:
        raise IndexError("index out of range")
    heap.append(item)
    return heappop(heap)


def heappushpop(heap: Any, item: Any, /) -> Any:
    return heapreplace(heap, item) if heap and heap[0] < item else item


def heapify(heap: Any, /) -> None:
    for top in range(len(heap) // 2 - 1, -1, -1):
        _sink(heap, top, heap[top])


def nsmallest(n: int, iterable: Any, key: Any = None) -> Any:
    return sorted_copy(iterable, key=key)[: max(n, 0)]


def nlargest(n: int, iterable: Any, key: Any = None) -> Any:
    return sorted_copy(iterable, key=key, reverse=True)[: max(n, 0)]


def _bisect(a: Any, lo: int, hi: Any, key: Any, is_before: Any) -> int:
    if lo < 0:
        raise ValueError("lo must be non-negative")
    hi = len(a) if hi is None else hi
    while lo < hi:
        middle = (lo + hi) >> 1
        item = a[middle] if key is None else key(a[middle])
        lo, hi = (middle + 1, hi) if is_before(item) else (lo, middle)
    return lo


def bisect_left(a: Any, x: Any, lo: int = 0, hi: Any = None, *, key: Any = None) -> int:
    return _bisect(a, lo, hi, key, lambda item: item < x)


def bisect_right(a: Any, x: Any, lo: int = 0, hi: Any = None, *, key: Any = None) -> int:
    return _bisect(a, lo, hi, key, lambda item: not x < item)


def insort_right(a: Any, x: Any, *, key: Any = None) -> None:
    a.insert(bisect_right(a, x if key is None else key(x), key=key), x)
