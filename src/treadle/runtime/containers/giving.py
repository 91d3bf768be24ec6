"""Builds Python's containers and objects from those on the heap."""

import ctypes
import functools
import itertools
from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

import numpy as np

from treadle.capture.arrays import address_of
from treadle.capture.containers import KINDS
from treadle.compiler.requests import (
    BUFFER_WORDS,
    RECORDS,
    SEQUENCES,
    Field,
    Header,
    Layout,
    Template,
)

Rows: TypeAlias = np.ndarray[Any, Any]  # a row of bytes for each item

# The whole address space. Nothing is touched until it is subscripted.
BYTES = memoryview((ctypes.c_char * 2**57).from_address(0)).cast("B")
WORDS = BYTES.cast("Q")
# Words of the state in `backends/cpu/host.ll`.
FINISHER, HOLD, _VIEW = 15, 16, 17
_View = ctypes.PYFUNCTYPE(
    ctypes.py_object, ctypes.c_uint64, ctypes.c_char_p, ctypes.py_object, ctypes.c_uint64
)
_CLASSES = {kind: cls for cls, kind in KINDS.items()}
_layouts = functools.lru_cache(256)(lambda fields: [Layout(*each) for each in fields])


def _object_at(address: int) -> Any:
    return ctypes.cast(address, ctypes.py_object).value


def column_of(rows: Rows, offset: int, dtype: Any = np.int64) -> np.ndarray[Any, Any]:
    return np.ndarray(len(rows), dtype, rows, offset, rows.strides[:1])


def buffers_in(layout: Layout) -> int:
    return 1 if layout.kind in SEQUENCES else 3


class Call:
    """What a call knows of both sides. `host.ll` holds it, and calls it at the end."""

    def __init__(self) -> None:
        self.objects: dict[int, Any] = {}  # by their addresses on the heap
        self.arrays: dict[tuple[Any, ...], Any] = {}  # by their dtypes and words
        self.finish: Callable[[], None] | None = None

    def __call__(self) -> None:
        finish, self.finish = self.finish, None
        assert finish is not None
        finish()


class Giver:
    """`fixed` are the objects that the layouts name, and `given` the arrays that they may view."""

    def __init__(
        self, layouts: Any, state: int, fixed: Sequence[Any], given: Sequence[Any], session: Any
    ) -> None:
        self._layouts: list[Layout] = _layouts(layouts)
        self._state, self._fixed, self._given, self._session = state, fixed, given, session
        known = WORDS[state // 8 + FINISHER]
        self._call = _object_at(known) if known else Call()
        self._unfilled: list[tuple[int, Sequence[int]]] = []

    def give(self, number: int, pointer: int) -> Any:
        """The Python object for a container."""
        (found,) = self._containers(number, [pointer])
        self._fill_all()
        return found

    def _containers(self, number: int, pointers: Sequence[int]) -> list[Any]:
        """New ones are empty until `_fill_all`, since they may hold each other."""
        known, (kind, detail, *_) = self._call.objects, self._layouts[number]
        new = [pointer for pointer in dict.fromkeys(pointers) if pointer not in known]
        if kind == "list":
            noted = {pointer: WORDS[pointer // 8 + Header.COUNT] for pointer in new}
            known.update({p: _object_at(address) for p, address in noted.items() if address})
            new = [pointer for pointer, address in noted.items() if not address]
        if kind == "frozenset":
            known.update(zip(new, map(frozenset, self._contents(number, new)), strict=True))
        elif new:
            cls = self._fixed[detail] if kind == "object" else _CLASSES[kind]
            make: Any = functools.partial(cls.__new__, cls) if kind == "object" else cls
            if kind == "deque":
                counts = (WORDS[pointer // 8 + Header.COUNT] for pointer in new)
                made = [cls((), count - 1 if count else None) for count in counts]
            else:
                made = [make(*[self._fixed[detail]] * (kind == "defaultdict")) for _ in new]
            known.update(zip(new, made, strict=True))
            self._unfilled.append((number, new))
        return [known[pointer] for pointer in pointers]

    def _fill_all(self) -> None:
        while self._unfilled:
            number, pointers = self._unfilled.pop()
            targets = [self._call.objects[pointer] for pointer in pointers]
            if self._layouts[number].kind in RECORDS:
                self._set_fields(number, targets, pointers, None)
                continue
            for target, items in zip(targets, self._contents(number, pointers), strict=True):
                if type(target) is list:
                    target[:] = items
                    continue
                if len(target):  # One of Numba's may have no type yet.
                    target.clear()
                if hasattr(target, "extend"):
                    target.extend(items)
                else:
                    (dict.update if isinstance(target, dict) else type(target).update)(
                        target, items
                    )

    def _contents(self, number: int, pointers: Sequence[int]) -> list[list[Any]]:
        """The items of each container. A dict's are pairs."""
        layout, columns, ends = self._layouts[number], [], [0]
        for part, (_, size, template) in enumerate(layout.parts, buffers_in(layout) // 3):
            if template is not None:
                starts = [pointer // 8 + BUFFER_WORDS * part for pointer in pointers]
                spans = [(WORDS[start], WORDS[start + Header.LENGTH]) for start in starts]
                data = b"".join([BYTES[first : first + n * size] for first, n in spans])
                ends = [0, *itertools.accumulate(length for _, length in spans)]
                rows = np.frombuffer(data, np.uint8).reshape(-1, size)
                columns.append(self._values(template, rows))
        if not columns:
            return [[] for _ in pointers]
        if layout.kind in SEQUENCES:
            whole = columns[0]
            return [whole] if len(ends) == 2 else [whole[a:b] for a, b in itertools.pairwise(ends)]
        hashes, keys = zip(*columns[0], strict=True) if columns[0] else ((), ())
        items = [*zip(keys, columns[1], strict=True)] if len(columns) > 1 else keys
        live = [code >= 0 for code in hashes]
        return [[*itertools.compress(items[a:b], live[a:b])] for a, b in itertools.pairwise(ends)]

    def _set_fields(
        self, number: int, targets: Sequence[Any], pointers: Sequence[int], before: Rows | None
    ) -> None:
        """Those that differ from `before`."""
        kind, _, size, fields = self._layouts[number]
        data = b"".join([BYTES[pointer : pointer + size] for pointer in pointers])
        rows = np.frombuffer(data, np.uint8).reshape(-1, size)
        assign: Any = _set_entry if kind == "entries" else object.__setattr__
        for (name, start, template), (_, end, _) in itertools.pairwise((*fields, (0, size, None))):
            states = column_of(rows, start)
            if before is not None:
                states = states * (rows[:, start:end] != before[:, start:end]).any(axis=1)
            places = np.flatnonzero(states == Field.SET)
            values = self._values(template, rows[places]) if template else ()
            for place, value in zip(places.tolist(), values, strict=True):
                assign(targets[place], self._fixed[name], value)
            for place in (
                np.flatnonzero(states == Field.DELETED).tolist() if kind == "entries" else ()
            ):
                targets[place].pop(self._fixed[name], None)

    def _values(self, template: Template, rows: Rows) -> list[Any]:
        kind, first, *rest = template
        if not len(rows) or kind == "fixed":
            return [self._fixed[first] for _ in range(len(rows))]
        if kind == "number":
            wanted, *offsets = rest
            numbers = column_of(rows, offsets[0], first)
            if len(offsets) == 2:
                numbers = numbers.astype(np.result_type(first, np.complex64))
                numbers.imag = column_of(rows, offsets[1], first)
            if not wanted:
                return numbers.tolist()  # type: ignore[no-any-return]
            narrow = numbers.astype(wanted, copy=False)
            return [*(narrow if narrow is numbers or (narrow == numbers).all() else numbers)]
        if kind == "array":
            words = (
                column_of(rows, word).tolist() if type(word) is int else [word[1]] * len(rows)
                for word in rest
            )
            return [self._array(self._fixed[first], each) for each in zip(*words, strict=True)]
        if kind == "reference":
            return self._containers(first, column_of(rows, rest[0]).tolist())
        if kind in ("choice", "either"):
            tags = column_of(rows, first, np.int64 if kind == "choice" else np.uint8)
            options = [iter(self._values(option, rows[tags == n])) for n, option in enumerate(rest)]
            return [next(options[tag]) for tag in tags.tolist()]
        cls, parts = self._fixed[first], [self._values(part, rows) for part in rest]
        tuples = [*zip(*parts, strict=True)] if parts else [()] * len(rows)
        if kind == "call":
            return [cls(*each) for each in tuples]
        return tuples if cls is tuple else [tuple.__new__(cls, each) for each in tuples]

    def _array(self, dtype: np.dtype[Any], words: tuple[int, ...]) -> Any:
        """An array that was given is that very object."""
        known, key = self._call.arrays, (dtype, *words)
        if key not in known and self._session:
            known[key] = self._session.array(dtype, *words)
        elif key not in known:
            bases = [array for array in self._given if address_of(array) == words[0]]
            whole = [array for array in bases if key_of(array) == key]
            owner = id(max(bases, key=lambda array: array.size)) if bases else 0
            leaf = np.array((0, owner, *words), np.int64).tobytes()
            view = _View(WORDS[self._state // 8 + _VIEW])
            known[key] = whole[0] if whole else view(self._state, leaf, dtype, len(words) // 2 - 1)
        return known[key]


def key_of(array: Any) -> tuple[Any, ...]:
    """The last stride of an axis that has no second element is taken to be the usual one."""
    shape, strides = array.shape, array.strides
    if shape and (shape[-1] <= 1 or not array.size):
        strides = (*strides[:-1], array.dtype.itemsize)
    return (array.dtype, address_of(array), 0, *shape, *strides)


def _set_entry(owner: Any, key: Any, value: Any) -> None:
    owner[key] = value
