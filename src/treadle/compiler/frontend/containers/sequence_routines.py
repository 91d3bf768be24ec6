"""The methods of lists and deques on the heap, in the kernel language."""

from collections import deque
from typing import Any

import numpy as np

from treadle.compiler.frontend import iteration_routines, list_routines

ROUNDING = "written"
_RUN = 8  # The length of the runs that a sort starts from.


def _span(items: Any, key: Any) -> range:
    if key.step is not None and key.step == 0:
        raise ValueError("slice step cannot be zero")
    return range(*list_routines.slice_bounds(len(items), key.start, key.stop, key.step))


def _append_all(target: Any, source: Any, places: range) -> Any:
    """Those of the items of a list on the heap, which may be the target."""
    if places:
        end = len(target)
        target.admit(source.at(places.start))
        target.reserve(end + len(places))
        for k in range(len(places)):
            target.put(end + k, source.at(places.start + k * places.step))
        target.resize(end + len(places))
    return target


def sliced(items: Any, key: Any) -> Any:
    return _append_all(items.new(), items, _span(items, key))


def assign_slice(items: Any, key: Any, values: Any) -> None:
    places, new = _span(items, key), items.like()
    new.extend(values)
    if places.step == 1:
        start, stop = places.start, max(places.start, places.stop)
        length = len(items) + len(new) - (stop - start)
        items.reserve(length)
        items.move(start + len(new), stop, len(items) - stop)
        items.resize(length)
    elif len(places) != len(new):
        raise ValueError(
            f"attempt to assign sequence of size {len(new)} to extended slice of size {len(places)}"
        )
    for k, value in enumerate(new):
        items.put(places.start + k * places.step, value)


def repeated(result: Any, items: Any, times: int) -> Any:
    """Fills an empty list."""
    if times > 0 and len(items):
        result.admit(items[0])
        result.reserve(min(times, 1 << 41) * len(items))
        for k, item in enumerate(items):
            for turn in range(times):
                result.put(turn * len(items) + k, item)
        result.resize(times * len(items))
    return result


def _insertion_sort(items: Any, precedes: Any) -> None:
    """Of each run."""
    for end in range(1, len(items)):
        item, k = items.at(end), np.int64(end)
        while k % _RUN and precedes(item, items.at(k - 1)):
            items.put(k, items.at(k - 1))
            k -= 1
        items.put(k, item)


def _merge_sort(items: Any, precedes: Any) -> Any:
    """Gives the list or its spare, whichever has the items in the end. It is stable."""
    _insertion_sort(items, precedes)
    length, width = np.int64(len(items)), np.int64(_RUN)
    if length <= _RUN:
        return items
    spare = items.like()
    spare.reserve(length)
    while width < length:
        for begin in range(0, length, 2 * width):
            start = np.int64(begin)
            middle, stop = min(start + width, length), min(start + 2 * width, length)
            left, right, k = start, middle, start
            while left < middle and right < stop:
                # No branch depends on the comparison, since none could be predicted.
                overtakes = np.int64(bool(precedes(items.at(right), items.at(left))))
                spare.put(k, items.at(left + ((right - left) & -overtakes)))
                left, right, k = left + 1 - overtakes, right + overtakes, k + 1
            shift = (left if left < middle else right) - k
            while k < stop:
                spare.put(k, items.at(k + shift))
                k += 1
        spare.resize(length)
        items, spare, width = spare, items, 2 * width
    return items


def _precedes(first: Any, second: Any, or_equals: bool) -> Any:
    for a, b in zip(first, second):  # noqa: B905
        if a != b:
            return a < b
    return len(first) < len(second) + or_equals


class _Sequence:
    count, index = list_routines.count, list_routines.index
    __reversed__ = iteration_routines.backwards

    def __contains__(self: Any, wanted: Any) -> bool:
        return any(item == wanted for item in self)

    def __delitem__(self: Any, key: Any) -> None:
        if not isinstance(key, slice):
            List.pop(self, key)
        elif key.step is None:
            assign_slice(self, key, ())
        else:
            places, kept = _span(self, key), 0
            for k, item in enumerate(self):
                if k not in places:
                    self.put(kept, item)
                    kept += 1
            self.resize(kept)

    def __iadd__(self: Any, more: Any) -> Any:
        self.extend(more)
        return self

    def clear(self: Any, /) -> None:
        self.resize(0)

    def copy(self: Any, /) -> Any:
        new = _append_all(self.new(), self, range(len(self)))
        new.set_count(self.get_count() * isinstance(self, deque))
        return new

    def insert(self: Any, position: int, item: Any, /) -> None:
        length = len(self)
        if self.get_count() == length + 1 and isinstance(self, deque):
            raise IndexError("deque already at its maximum size")
        position = min(max(position + length if position < 0 else position, 0), length)
        self.push(item)
        self.move(position + 1, position, length - position)
        self.put(position, item)

    def remove(self: Any, wanted: Any, /) -> None:
        List.pop(self, self.index(wanted))

    def reverse(self: Any, /) -> None:
        last = len(self) - 1
        for k in range(len(self) // 2):
            item = self.at(k)
            self.put(k, self.at(last - k))
            self.put(last - k, item)


class List(_Sequence):
    def __add__(self: Any, other: Any) -> Any:
        return self.copy().__iadd__(other) if isinstance(other, list) else NotImplemented

    def __radd__(self: Any, other: Any) -> Any:
        if not isinstance(other, list):
            return NotImplemented
        return self.new().__iadd__(other).__iadd__(self)

    def __mul__(self: Any, times: int) -> Any:
        return repeated(self.new(), self, times)

    __rmul__ = __mul__

    def __imul__(self: Any, times: int) -> Any:
        self[:] = self * times
        return self

    def __eq__(self: Any, other: Any) -> bool:
        return isinstance(other, list) and list_routines.are_equal(self, other)

    def __lt__(self: Any, other: Any) -> Any:
        return _precedes(self, other, False) if isinstance(other, list) else NotImplemented

    def __le__(self: Any, other: Any) -> Any:
        return _precedes(self, other, True) if isinstance(other, list) else NotImplemented

    def __gt__(self: Any, other: Any) -> Any:
        return _precedes(other, self, False) if isinstance(other, list) else NotImplemented

    def __ge__(self: Any, other: Any) -> Any:
        return _precedes(other, self, True) if isinstance(other, list) else NotImplemented

    def extend(self: Any, more: Any, /) -> None:
        if hasattr(more, "admit"):
            if isinstance(more, (list, deque)):
                _append_all(self, more, range(len(more)))
                return
        for item in more:
            self.push(item)

    def pop(self: Any, position: Any = None, /) -> Any:
        last = len(self) - 1
        if last < 0:
            raise IndexError("pop from empty list")
        if position is None:
            self.resize(last)
            return self.at(last)
        if not -last - 1 <= position <= last:
            raise IndexError("pop index out of range")
        position = position + last + 1 if position < 0 else position
        item = self.at(position)
        if position == 0:
            self.drop_first()
        else:
            self.move(position, position + 1, last - position)
            self.resize(last)
        return item

    def sort(self: Any, /, *, key: Any = None, reverse: bool = False) -> None:
        if key is None:
            ordered = _merge_sort(self, lambda a, b: b < a if reverse else a < b)
            for k in range(len(self)):
                self.put(k, ordered.at(k))
        else:
            pairs = self.new()
            for item in self:
                pairs.push((key(item), item))
            pairs = _merge_sort(pairs, lambda a, b: b[0] < a[0] if reverse else a[0] < b[0])
            for k in range(min(len(self), len(pairs))):
                self.put(k, pairs.at(k)[1])


def bound(items: Any, maxlen: int) -> None:
    if maxlen < 0:
        raise ValueError("maxlen must be non-negative")
    items.set_count(maxlen + 1)


class Deque(_Sequence):
    """Its count is the length that is one too many, or else 0."""

    def __eq__(self: Any, other: Any) -> bool:
        return isinstance(other, deque) and list_routines.are_equal(self, other)

    def append(self: Any, item: Any, /) -> None:
        self.push(item)
        if len(self) == self.get_count():
            self.drop_first()

    def appendleft(self: Any, item: Any, /) -> None:
        self.admit(item)
        self.add_first()
        self.put(0, item)
        if len(self) == self.get_count():
            self.resize(len(self) - 1)

    def extend(self: Any, more: Any, /) -> None:
        for item in list(more) if isinstance(more, deque) else more:
            self.append(item)

    def extendleft(self: Any, more: Any, /) -> None:
        for item in list(more) if isinstance(more, deque) else more:
            self.appendleft(item)

    def pop(self: Any, /) -> Any:
        if not self:
            raise IndexError("pop from an empty deque")
        self.resize(len(self) - 1)
        return self.at(len(self))

    def popleft(self: Any, /) -> Any:
        if not self:
            raise IndexError("pop from an empty deque")
        item = self.at(0)
        self.drop_first()
        return item

    def rotate(self: Any, n: int = 1, /) -> None:
        turns = n % max(len(self), 1)
        if 2 * turns <= len(self):
            for _ in range(turns):
                self.appendleft(self.pop())
        else:
            for _ in range(len(self) - turns):
                self.append(self.popleft())
