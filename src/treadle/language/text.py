"""The methods of strings that are known only at run time, which are arrays of code points."""

from typing import Any

import numpy as np

from treadle.language.intrinsic import intrinsic
from treadle.language.items import unchecked
from treadle.language.ndarrays.basis import steps


@intrinsic
def codes(text: Any) -> Any:
    """An array, or a tuple for a short string that is compiled in."""


@intrinsic
def of_codes(array: Any) -> Any:
    """The array must never change."""


@intrinsic
def number_in(text: Any, *base: Any) -> Any:
    """By Python: an int if it has a base, or else a float."""


@intrinsic
def single_spaced(text: Any) -> Any:
    """By Python: its words, with a space between each two."""


def _matches(text: Any, part: Any, start: Any) -> Any:
    """Of two sequences of codes, where the first has room for the second."""
    with unchecked():
        for k in steps(len(part), 8, len(part)):
            if text[start + k] != part[k]:
                return False
    return True


def _order(ours: Any, theirs: Any) -> Any:
    for k in range(min(len(ours), len(theirs))):
        if ours[k] != theirs[k]:
            return int(ours[k]) - int(theirs[k])
    return len(ours) - len(theirs)


def _span(text: Any, start: Any, end: Any) -> Any:
    """As a slice takes its bounds, but that the start may lie past the end."""
    size, low = len(text), 0 if start is None else int(start)
    high = size if end is None else int(end)
    low, high = max(low + size, 0) if low < 0 else low, max(high + size, 0) if high < 0 else high
    return low, min(high, size)


def _write(out: Any, start: Any, text: Any) -> Any:
    given = codes(text)
    for k in steps(len(given), 8, len(given)):
        out[start + k] = given[k]
    return start + len(given)


def hashed(text: Any) -> Any:
    """Python runs this too, on the codes of a string that is compiled in."""
    total = 0
    for code in text:
        total = (total * 1021 + int(code) + 1) & 0xFFFFFFFFFFFFF
    return total


def character(code: Any) -> Any:
    if not 0 <= code < 0x110000:
        raise ValueError("chr() arg not in range(0x110000)")
    return of_codes(np.full(1, code, np.uint32))


def code_of(text: Any) -> int:
    if len(text) != 1:
        raise TypeError("ord() expected a character")
    return int(codes(text)[0])


def digits(number: Any, base: int, width: int, prefix: str) -> Any:
    """After the sign and the prefix come zeros, up to the width."""
    sign, out = int(number < 0), np.empty(max(width, 67), np.uint32)
    rest = np.uint64(-(number + 1)) + np.uint64(1) if sign else np.uint64(number)
    start = len(out)
    while rest or len(out) - start < max(width - sign - len(prefix), 1):
        digit, rest, start = int(rest % np.uint64(base)), rest // np.uint64(base), start - 1
        out[start] = digit + (ord("0") if digit < 10 else ord("a") - 10)
    start -= sign + len(prefix)
    out[start] = ord("-") if sign else out[start]
    if prefix:
        _write(out, start + sign, prefix)
    return of_codes(out[start:])


def integer_in(text: Any, base: Any) -> Any:
    """Plain digits that cannot overflow are read here."""
    total, is_plain = np.int64(0), len(text) > 0 and 2 <= base <= 10
    for code in codes(text):
        digit = np.int64(code) - ord("0")
        is_plain = is_plain and 0 <= digit < base and total < 2**59
        total = total * base + digit if is_plain else total
    return int(total) if is_plain else number_in(text, base)


class Methods:
    """`self` is such a string, or one that is compiled in. So is any other."""

    def __len__(self: Any) -> int:
        return len(codes(self))

    def __getitem__(self: Any, key: Any) -> Any:
        return of_codes(codes(self)[key] if isinstance(key, slice) else codes(self)[int(key), None])

    def __reversed__(self: Any) -> Any:
        return iter(self[::-1])

    def __eq__(self: Any, other: Any) -> Any:
        if not isinstance(other, str):
            return NotImplemented
        ours, theirs = codes(self), codes(other)
        return len(ours) == len(theirs) and _matches(ours, theirs, 0)

    def __lt__(self: Any, other: Any) -> Any:
        return _order(codes(self), codes(other)) < 0

    def __le__(self: Any, other: Any) -> Any:
        return _order(codes(self), codes(other)) <= 0

    def __gt__(self: Any, other: Any) -> Any:
        return _order(codes(self), codes(other)) > 0

    def __ge__(self: Any, other: Any) -> Any:
        return _order(codes(self), codes(other)) >= 0

    def __contains__(self: Any, part: Any) -> Any:
        return Methods.find(self, part) >= 0

    def __add__(self: Any, other: Any) -> Any:
        out = np.empty(len(self) + len(other), np.uint32)
        _write(out, _write(out, 0, self), other)
        return of_codes(out)

    def translate(self: Any, table: Any) -> Any:
        out = np.empty(len(self), np.uint32)
        for n, code in enumerate(codes(self)):
            out[n] = table.get(int(code), int(code))
        return of_codes(out)

    def __radd__(self: Any, other: Any) -> Any:
        return Methods.__add__(other, self)

    def __mul__(self: Any, count: Any) -> Any:
        out = np.empty(len(self) * max(count, 0), np.uint32)
        for turn in range(count):
            _write(out, turn * len(self), self)
        return of_codes(out)

    __rmul__ = __mul__

    def find(self: Any, part: Any, start: Any = None, end: Any = None) -> Any:
        text, wanted = codes(self), codes(part)
        low, high = _span(text, start, end)
        for place in range(low, high - len(wanted) + 1):
            if _matches(text, wanted, place):
                return place
        return -1

    def index(self: Any, part: Any, start: Any = None, end: Any = None) -> Any:
        place = Methods.find(self, part, start, end)
        if place < 0:
            raise ValueError("substring not found")
        return place

    def count(self: Any, part: Any, start: Any = None, end: Any = None) -> Any:
        text, wanted, total = codes(self), codes(part), 0
        place, high = _span(text, start, end)
        while place + len(wanted) <= high:
            is_there = _matches(text, wanted, place)
            total, place = total + int(is_there), place + (max(len(wanted), 1) if is_there else 1)
        return total

    def startswith(self: Any, part: Any, start: Any = None) -> Any:
        if isinstance(part, tuple):
            return any(Methods.startswith(self, each, start) for each in part)
        low, high = _span(self, start, None)
        return low + len(part) <= high and _matches(codes(self), codes(part), low)

    def endswith(self: Any, part: Any) -> Any:
        if isinstance(part, tuple):
            return any(Methods.endswith(self, each) for each in part)
        start = len(self) - len(part)
        return start >= 0 and _matches(codes(self), codes(part), start)

    def split(self: Any, sep: Any = None) -> Any:
        if sep is None:
            spaced = single_spaced(self)
            return [word for word in Methods.split(spaced, " ") if len(word)]
        if len(sep) == 0:
            raise ValueError("empty separator")
        parts, start = [], 0
        while (place := Methods.find(self, sep, start)) >= 0:
            parts.append(self[start:place])
            start = place + len(sep)
        parts.append(self[start:])
        return parts

    def join(self: Any, items: Any) -> Any:
        parts, size, place = list(items), 0, 0
        for part in parts:
            size += len(part)
        out = np.empty(size + len(self) * max(len(parts) - 1, 0), np.uint32)
        for number, part in enumerate(parts):
            place = _write(out, _write(out, place, self) if number else place, part)
        return of_codes(out)
