"""Fills the heap with the containers that a function is given, and copies back their changes."""

import collections
import ctypes
import functools
import itertools
import struct
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from treadle.capture.adapters import adapted
from treadle.capture.arrays import ARRAYS, address_of
from treadle.capture.containers import KINDS, kind_of
from treadle.capture.fingerprints import number_type
from treadle.capture.objects import fields_of
from treadle.compiler.requests import (
    BUFFER_WORDS,
    RECORDS,
    SEQUENCES,
    Contents,
    Field,
    Header,
    Layout,
    Template,
)
from treadle.runtime.containers.giving import (
    FINISHER,
    HOLD,
    WORDS,
    Giver,
    Rows,
    buffers_in,
    column_of,
    key_of,
)
from treadle.runtime.native import pieces
from treadle.runtime.text import codes_of, text_from
from treadle.tuples import NamedTuple

_HEADER = struct.Struct("=5q")  # up to its count
_native = functools.cache(ctypes.PYFUNCTYPE(ctypes.c_bool, *[ctypes.c_uint64] * 6))
_keep = pieces.python_function("Py_IncRef", None, ctypes.py_object)


class _Taken(NamedTuple):
    """Some containers of one layout, with their memory as it was filled."""

    number: int
    objects: Sequence[Any]
    pointers: Sequence[int]
    memory: Sequence[tuple[Rows, bytes]]  # their blocks, and then the items of each part


class Copier(Giver):
    def __init__(self, *given: Any) -> None:
        super().__init__(*given)
        self._pointers: dict[tuple[int, int], int] = {}  # by layout and `id`
        self._taken: list[_Taken] = []
        self._kept: list[Any] = []

    def take(
        self, numbers: Sequence[int], objects: Sequence[Any], tables: Sequence[int], others: Any
    ) -> bytes:
        """The pointer for each object, and then to a list of all those with each of some layouts.

        The function also reads `others`, in another way.
        """
        self._call.finish = functools.partial(self._finish, others)
        _keep(self._call)
        WORDS[self._state // 8 + FINISHER] = id(self._call)
        pointers = [self._placed(n, [each])[0] for n, each in zip(numbers, objects, strict=True)]
        for number in tables:
            found = [p for taken in self._taken if taken.number == number for p in taken.pointers]
            items = np.array([0] * BUFFER_WORDS + found, np.int64)
            items[:2] = address_of(items) + 8 * BUFFER_WORDS, len(found)
            self._kept.append(items)
            pointers.append(address_of(items))
        return struct.pack(f"={len(pointers)}Q", *pointers)

    def _hold(self, array: Any, contents: Contents) -> int:
        """Have the heap know an array's memory as a block, to the end of the call."""
        address, hold = address_of(array), _native(WORDS[self._state // 8 + HOLD])
        if not hold(self._state, address, array.nbytes, 0, id(array), contents + Contents.LASTS):
            raise MemoryError
        _keep(array)
        return address

    def _placed(self, number: int, objects: Sequence[Any]) -> list[int]:
        layout, known = self._layouts[number], self._pointers
        new = [*{id(each): each for each in objects if (number, id(each)) not in known}.values()]
        if new:
            is_record = layout.kind in RECORDS
            size = layout.size if is_record else 8 * BUFFER_WORDS * buffers_in(layout)
            blocks = np.zeros((len(new), size), np.uint8)
            start = self._hold(blocks, Contents.FIELDS if is_record else Contents.BUFFERS)
            pointers = range(start, start + blocks.size, size)
            known.update(zip([(number, id(each)) for each in new], pointers, strict=True))
            self._call.objects.update(zip(pointers, new, strict=True))
            memory = [blocks]
            if layout.kind == "object":
                self._put_fields(layout, new, blocks)
            elif not is_record:
                memory += self._put_items(layout, new, blocks)
            self._taken.append(_Taken(number, new, pointers, [(m, m.tobytes()) for m in memory]))
        return [known[number, id(each)] for each in objects]

    def _put_fields(self, layout: Layout, objects: Sequence[Any], blocks: Rows) -> None:
        fields = [*map(fields_of, objects)]
        for number, start, template in layout.parts:
            name = self._fixed[number]
            places = [n for n, own in enumerate(fields) if name in own and template]
            if places and template:
                rows = blocks[places]
                column_of(rows, start)[:] = Field.SET
                self._put(template, [fields[n][name] for n in places], rows)
                blocks[places] = rows

    def _put_items(self, layout: Layout, objects: Sequence[Any], blocks: Rows) -> Iterator[Rows]:
        lengths, words = [*map(len, objects)], blocks.data.cast("B").cast("q")
        items, step = [*itertools.chain.from_iterable(objects)], len(words) // len(objects)
        columns, counts = [items], []
        if layout.kind not in SEQUENCES:
            values = (each.values() for each in objects if hasattr(each, "values"))
            columns = [[*zip(itertools.repeat(0), items)], [*itertools.chain.from_iterable(values)]]
            counts = lengths
        elif layout.kind == "list":
            counts = [*map(id, objects)]
        else:
            counts = [0 if each.maxlen is None else each.maxlen + 1 for each in objects]
        for number, count in enumerate(counts):
            words[number * step + Header.COUNT] = count
        for part, (is_traced, size, template) in enumerate(layout.parts):
            if template and columns[part]:
                rows = np.zeros((len(items), size), np.uint8)
                self._put(template, columns[part], rows)
                first, data = BUFFER_WORDS * (part + buffers_in(layout) // 3), address_of(rows)
                for start, length in zip(range(first, len(words), step), lengths, strict=True):
                    _HEADER.pack_into(words, 8 * start, data, length, length, 0, size * is_traced)
                    data += size * length
                yield rows

    def _put(self, template: Template, values: Sequence[Any], rows: Rows) -> None:
        kind, first, *rest = template
        if kind == "number" and len(rest) == 2:
            column_of(rows, rest[1], first)[:] = np.fromiter(values, first, len(rows))
        elif kind == "number":
            numbers = np.array(values, np.complex128)
            for offset, part in zip(rest[1:], (numbers.real, numbers.imag), strict=True):
                column_of(rows, offset, first)[:] = part
        elif kind == "array":
            keys = [self._lent(adapted(array))[1:] for array in values]
            for word, column in zip(rest, zip(*keys, strict=True), strict=True):
                if type(word) is int:
                    column_of(rows, word)[:] = column
        elif kind == "reference":
            column_of(rows, rest[0])[:] = self._placed(first, values)
        elif kind == "either":
            are_whole = [isinstance(value, int | np.integer) for value in values]
            column_of(rows, first, np.uint8)[:] = are_whole
            self._put(rest[0], values, rows)
            self._put(
                rest[1],
                [v if is_whole else 0 for v, is_whole in zip(values, are_whole, strict=True)],
                rows,
            )
        elif kind == "choice":
            tags = np.array([[self._fits(t, v) for t in rest].index(True) for v in values])
            for tag in np.unique(tags).tolist():
                chosen = rows[tags == tag]
                column_of(chosen, first)[:] = tag
                self._put(rest[tag], [*itertools.compress(values, tags == tag)], chosen)
                rows[tags == tag] = chosen
        elif kind == "call" and self._fixed[first] is text_from:
            sizes = np.fromiter(map(len, values), np.int64, len(rows))
            codes = codes_of("".join(values) + " ")
            words = (self._lent(codes)[1], 4 * (np.cumsum(sizes) - sizes), sizes, 4)
            for word, given in zip(rest[0][2:], words, strict=True):
                if type(word) is int:
                    column_of(rows, word)[:] = given
        elif kind != "fixed":
            tuples = [(v.start, v.stop, v.step) for v in values] if kind == "call" else values
            for part, column in zip(rest, zip(*tuples, strict=True), strict=True):
                self._put(part, column, rows)

    def _lent(self, array: Any) -> tuple[Any, ...]:
        if (key := key_of(array)) not in self._call.arrays:
            self._call.arrays[key] = array
            if not self._session:
                self._hold(array, Contents.NUMBERS)
        return key

    def _fits(self, template: Template, value: Any) -> bool:
        kind, first, *rest = template
        if kind in ("number", "either"):
            return number_type(value) is not None
        if kind == "array":
            array, wanted = adapted(value), (self._fixed[first], len(rest) // 2 - 1)
            return isinstance(array, ARRAYS) and (array.dtype, len(array.shape)) == wanted
        if kind == "reference":
            own, detail, *_ = self._layouts[first]
            return type(value) is self._fixed[detail] or own == kind_of(type(value))
        if kind == "fixed":
            return value is self._fixed[first] or (
                type(value) is str and value == self._fixed[first]
            )
        if self._fixed[first] is text_from:
            return type(value) is str
        return type(value) is self._fixed[first] and (kind == "call" or len(value) == len(rest))

    def _finish(self, others: Sequence[Any]) -> None:
        """Copy back what has changed."""
        changed: list[Any] = []
        for taken in self._taken:
            layout = self._layouts[taken.number]
            if not (places := self._changed(layout, taken)):
                continue
            targets, pointers = ([each[n] for n in places] for each in taken[1:3])
            changed += targets if layout.kind in (*KINDS.values(), "object") else ()
            if layout.kind in RECORDS:
                before = np.frombuffer(taken.memory[0][1], np.uint8).reshape(-1, layout.size)
                self._set_fields(taken.number, targets, pointers, before[places])
            else:
                self._unfilled.append((taken.number, pointers))
        self._fill_all()
        if changed and (others or len(self._taken) > 1):
            ways = collections.Counter([*(own for _, own in self._pointers), *{*map(id, others)}])
            if shared := [each for each in changed if ways[id(each)] > 1]:
                raise ValueError(
                    f"a {type(shared[0]).__name__} that the function changed was reached both "
                    "within a container and in another way, so one of those missed the change.\n"
                    "Pass its index or its key."
                )

    def _changed(self, layout: Layout, taken: _Taken) -> list[int]:
        """Which of them differ from what was taken. A table's hashes and slots do not count."""
        (blocks, first), *parts = taken.memory
        is_table = layout.kind not in (*SEQUENCES, *RECORDS)
        if not is_table and all(rows.tobytes() == old for rows, old in taken.memory):
            return []
        if len(blocks) == 1 and not is_table:
            return [0]
        now, before = blocks.view(np.int64), np.frombuffer(first, np.int64).reshape(len(blocks), -1)
        words = slice(Header.COUNT, 2 * BUFFER_WORDS) if is_table else slice(None)
        differs = (now[:, words] != before[:, words]).any(axis=1)
        owners = (
            np.repeat(range(len(now)), before[:, Header.COUNT if is_table else Header.LENGTH])
            if parts
            else now
        )
        for part, (rows, old) in enumerate(parts):
            skipped = 8 * (is_table and part == 0)
            unequal = rows != np.frombuffer(old, np.uint8).reshape(rows.shape)
            differs[owners[unequal[:, skipped:].any(axis=1)]] = True
        return np.flatnonzero(differs).tolist()
