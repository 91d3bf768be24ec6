"""The methods of dicts and sets on the heap, in the kernel language.

A table's `entries` are each key's hash and the key, in the order of their insertion, and a dict's
`contents` are the values. A dead entry's hash is -1. The `slots` are searched by linear probing,
from the hash's home. At most half are taken: each has a hash, and below that
the number of its entry from 1.
"""

from collections.abc import Iterator
from typing import Any

import numpy as np

ROUNDING = "written"
_SETS: Any = (set, frozenset, type({}.keys()))


def _home(code: Any, mask: Any) -> Any:
    return (code * (mask + 1) >> 31) + (code & 7) & mask


def _find(table: Any, key: Any, code: Any) -> tuple[Any, Any]:
    """The place of a key's slot and its entry, or else the free place for it and -1."""
    slots, absent = table.slots, np.int64(-1)
    mask = np.int64(len(slots)) - 1
    if mask < 0:
        return absent, absent
    place = _home(code, mask)
    while word := slots.at(place):
        if word >> 32 == code:
            entry = (word & 0xFFFFFFFF) - 1
            if table.entries.at(entry)[1] == key:
                return place, entry
        place = (place + 1) & mask
    return place, absent


def _entry_of(table: Any, key: Any) -> Any:
    return _find(table, key, table.hash(key))[1]


def _add(table: Any, key: Any, code: Any, place: Any) -> None:
    """A dict's value comes first."""
    table.entries.push((code, key))
    table.set_count(np.int64(len(table)) + 1)
    number = np.int64(len(table.entries))
    if 2 * number > len(table.slots):
        table.rehash()
    else:
        table.slots.put(place, code << 32 | number)


def _remove(table: Any, hole: Any, entry: Any) -> None:
    """The slots that follow close the gap, so none is ever dead."""
    slots, entries = table.slots, table.entries
    entries.put(entry, (np.int64(-1), entries.at(entry)[1]))
    table.set_count(np.int64(len(table)) - 1)
    end, mask = np.int64(len(entries)), np.int64(len(slots)) - 1
    while end and entries.at(end - 1)[0] < 0:
        end -= 1
    entries.resize(end)
    table.contents.resize(end)
    place = (hole + 1) & mask
    while word := slots.at(place):
        if (place - _home(word >> 32, mask)) & mask >= (place - hole) & mask:
            slots.put(hole, word)
            hole = place
        place = (place + 1) & mask
    slots.put(hole, np.int64(0))


def _discard(table: Any, key: Any) -> bool:
    place, entry = _find(table, key, table.hash(key))
    if entry >= 0:
        _remove(table, place, entry)
    return bool(entry >= 0)


def _last_key(table: Any) -> Any:
    if not table:
        raise KeyError("cannot pop from what is empty")
    return table.entries.at(len(table.entries) - 1)[1]


def _live(table: Any, backwards: bool) -> Iterator[int]:
    entries, count, end = table.entries, len(table), len(table.entries)
    for turn in range(end):
        entry = end - 1 - turn if backwards else turn
        if entry < len(entries) and entries.at(entry)[0] >= 0:
            yield entry
            _keep_size(table, count)


def _keep_size(table: Any, count: int) -> None:
    if len(table) != count:
        raise RuntimeError("a dict or a set changed size during iteration")


def index_all(tables: Any) -> None:
    """For those that come from Python, with no hashes."""
    for table in tables:
        for entry, (_, key) in enumerate(table.entries):
            table.entries.put(entry, (table.hash(key), key))
        table.rehash()


class _Table:
    def __contains__(self: Any, key: Any) -> bool:
        return bool(_entry_of(self, key) >= 0)

    def __iter__(self: Any) -> Iterator[Any]:
        for entry in _live(self, False):
            yield self.entries.at(entry)[1]


class _Changing:
    def clear(self: Any, /) -> None:
        self.entries.resize(0)
        self.contents.resize(0)
        self.slots.resize(0)
        self.set_count(0)


class Dict(_Table, _Changing):
    def __getitem__(self: Any, key: Any) -> Any:
        if (entry := _entry_of(self, key)) < 0:
            self.lacks(key)
        return self.contents.at(entry)

    def __setitem__(self: Any, key: Any, value: Any) -> None:
        code = self.hash(key)
        self.entries.admit((code, key))
        place, entry = _find(self, key, code)
        if entry < 0:
            self.contents.push(value)
            _add(self, key, code, place)
        else:
            self.contents.put(entry, value)

    def __delitem__(self: Any, key: Any) -> None:
        if not _discard(self, key):
            self.lacks(key)

    def __reversed__(self: Any) -> Iterator[Any]:
        for entry in _live(self, True):
            yield self.entries.at(entry)[1]

    def __eq__(self: Any, other: Any) -> bool:
        if not isinstance(other, dict) or len(self) != len(other):
            return False
        return all(key in self and self[key] == value for key, value in other.items())

    def __or__(self: Any, other: Any) -> Any:
        return self.copy().__ior__(other)

    def __ror__(self: Any, other: Any) -> Any:
        return self.new("dict").__ior__(other).__ior__(self)

    def __ior__(self: Any, other: Any) -> Any:
        Dict.update(self, other)
        return self

    def copy(self: Any, /) -> Any:
        new = self.new()
        Dict.update(new, self)
        return new

    def get(self: Any, key: Any, default: Any = None, /) -> Any:
        entry = _entry_of(self, key)
        return default if entry < 0 else self.contents.at(entry)

    def items(self: Any, /) -> Any:
        return self.view("items")

    def keys(self: Any, /) -> Any:
        return self.view("keys")

    def values(self: Any, /) -> Any:
        return self.view("values")

    def pop(self: Any, key: Any, /, *default: Any) -> Any:
        place, entry = _find(self, key, self.hash(key))
        if entry < 0:
            return default[0] if default else self.lacks(key)
        value = self.contents.at(entry)
        _remove(self, place, entry)
        return value

    def popitem(self: Any, /) -> Any:
        key = _last_key(self)
        return key, self.pop(key)

    def setdefault(self: Any, key: Any, default: Any = None, /) -> Any:
        return _found_or_made(self, key, lambda: default)

    def update(self: Any, other: Any = (), /, **named: Any) -> None:
        for key, value in other.items() if isinstance(other, dict) else other:
            self[key] = value
        for key, value in named.items():
            self[key] = value


def _found_or_made(table: Any, key: Any, make: Any) -> Any:
    if (entry := _entry_of(table, key)) < 0:
        table[key] = make()
        entry = np.int64(len(table.contents)) - 1
    return table.contents.at(entry)


class DefaultDict(Dict):
    def __getitem__(self: Any, key: Any) -> Any:
        if self.default_factory is None:
            return Dict.__getitem__(self, key)
        return _found_or_made(self, key, self.default_factory)


class Counter(Dict):
    def __getitem__(self: Any, key: Any) -> Any:
        return self.get(key, 0)

    def __delitem__(self: Any, key: Any) -> None:
        _discard(self, key)

    __or__ = __ror__ = __ior__ = None  # type: ignore[assignment]

    def most_common(self: Any, n: Any = None) -> Any:
        pairs = sorted(self.items(), key=lambda pair: pair[1], reverse=True)
        return pairs if n is None else pairs[: max(n, 0)]

    def total(self: Any, /) -> Any:
        return sum(self.values())

    def subtract(self: Any, other: Any = (), /) -> None:
        _count(self, other, -1)

    def update(self: Any, other: Any = (), /) -> None:  # type: ignore[override]
        _count(self, other, 1)


def _count(counter: Any, other: Any, sign: int) -> None:
    if isinstance(other, dict):
        for key, count in other.items():
            counter[key] += sign * count
    else:
        for key in other:
            counter[key] += sign


def _as_set(table: Any, items: Any) -> Any:
    return items if isinstance(items, _SETS) else _gaining(table.new("set"), items)


def _gaining(table: Any, items: Any) -> Any:
    for item in _Table.__iter__(items) if isinstance(items, (set, frozenset)) else items:
        Set.add(table, item)
    return table


def _blank(table: Any) -> Any:
    return table.new("frozenset" if isinstance(table, frozenset) else "set")


def _selected(table: Any, other: Any, wanted: bool) -> Any:
    others = _as_set(table, other)
    return _gaining(_blank(table), (k for k in _Table.__iter__(table) if (k in others) == wanted))


def _is_within(first: Any, second: Any) -> bool:
    return len(first) <= len(second) and all(item in second for item in _Table.__iter__(first))


class Keys(_Table):
    __reversed__ = Dict.__reversed__

    def __and__(self: Any, other: Any) -> Any:
        return _selected(self, other, True)

    def __or__(self: Any, other: Any) -> Any:
        return _gaining(_gaining(_blank(self), self), other)

    def __sub__(self: Any, other: Any) -> Any:
        return _selected(self, other, False)

    def __xor__(self: Any, other: Any) -> Any:
        return _gaining(self - other, (item for item in other if item not in self))

    def __eq__(self: Any, other: Any) -> bool:
        return isinstance(other, _SETS) and len(self) == len(other) and _is_within(self, other)

    def __le__(self: Any, other: Any) -> bool:
        return _is_within(self, _as_set(self, other))

    def __ge__(self: Any, other: Any) -> bool:
        return all(item in self for item in other)

    def __lt__(self: Any, other: Any) -> bool:
        return len(self) < len(other) and _is_within(self, other)

    def __gt__(self: Any, other: Any) -> bool:
        return len(self) > len(other) and _is_within(other, self)

    def isdisjoint(self: Any, other: Any, /) -> bool:
        return not any(item in self for item in other)


def _bound_of_disorder(table: Any) -> Any:
    """A bound on the keys, if they are small ints that are not in ascending order. Otherwise 0."""
    greatest, is_ordered = np.int64(-1), True
    for code, key in table.entries:
        if not isinstance(key, (int, np.integer)):
            return np.int64(0)
        if code >= 0:
            if not 0 <= key < max(2 * len(table.slots), 8):
                return np.int64(0)
            is_ordered = is_ordered and bool(key > greatest)
            greatest = max(greatest, np.int64(key))
    return np.int64(0) if is_ordered else greatest + 1


class FrozenSet(Keys):
    issubset, issuperset, symmetric_difference = Keys.__le__, Keys.__ge__, Keys.__xor__
    __reversed__ = None  # type: ignore[assignment]

    def __iter__(self: Any) -> Iterator[Any]:
        """Programs lean on CPython's giving small ints in ascending order."""
        entries, count, bound = self.entries, len(self), _bound_of_disorder(self)
        for turn in range(bound or len(entries)):
            entry = _entry_of(self, turn) if bound else turn
            if 0 <= entry < len(entries) and entries.at(entry)[0] >= 0:
                yield entries.at(entry)[1]
                _keep_size(self, count)

    def copy(self: Any, /) -> Any:
        return _gaining(_blank(self), self)

    def union(self: Any, /, *others: Any) -> Any:
        new = self.copy()
        Set.update(new, *others)
        return new

    def intersection(self: Any, first: Any, /, *others: Any) -> Any:
        return (self & first).intersection(*others) if others else self & first

    def difference(self: Any, first: Any, /, *others: Any) -> Any:
        return (self - first).difference(*others) if others else self - first


class Set(FrozenSet, _Changing):
    def add(self: Any, item: Any, /) -> None:
        code = self.hash(item)
        self.entries.admit((code, item))
        place, entry = _find(self, item, code)
        if entry < 0:
            _add(self, item, code, place)

    def discard(self: Any, item: Any, /) -> None:
        _discard(self, item)

    remove = Dict.__delitem__

    def pop(self: Any, /) -> Any:
        item = _last_key(self)
        _discard(self, item)
        return item

    def update(self: Any, /, *others: Any) -> None:
        for other in others:
            _gaining(self, other)

    def difference_update(self: Any, /, *others: Any) -> None:
        for other in others:
            for item in list(other):
                _discard(self, item)

    def intersection_update(self: Any, /, *others: Any) -> None:
        for other in others:
            self.difference_update(self - other)

    def symmetric_difference_update(self: Any, other: Any, /) -> None:
        for item in _gaining(_blank(self), other):
            if not _discard(self, item):
                self.add(item)

    def __ior__(self: Any, other: Any) -> Any:
        return _gaining(self, other)

    def __iand__(self: Any, other: Any) -> Any:
        self.intersection_update(other)
        return self

    def __isub__(self: Any, other: Any) -> Any:
        self.difference_update(other)
        return self

    def __ixor__(self: Any, other: Any) -> Any:
        self.symmetric_difference_update(other)
        return self


class Values:
    def __iter__(self: Any) -> Iterator[Any]:
        for entry in _live(self, False):
            yield self.contents.at(entry)

    def __reversed__(self: Any) -> Iterator[Any]:
        for entry in _live(self, True):
            yield self.contents.at(entry)


class Items:
    def __iter__(self: Any) -> Iterator[Any]:
        for entry in _live(self, False):
            yield self.entries.at(entry)[1], self.contents.at(entry)

    def __reversed__(self: Any) -> Iterator[Any]:
        for entry in _live(self, True):
            yield self.entries.at(entry)[1], self.contents.at(entry)
