"""Describes a container by the types of its items, so that one compilation serves every length.

An *option* is a tuple that starts with a kind. A container's, a tuple's and an object's go on with
the number of their class or factory, if they need one, and then each part's options.
"""

import collections
import enum
import itertools
import math
import sys
import types
from collections.abc import Collection, Iterable, Sequence
from typing import Any, TypeAlias

import numpy as np

from treadle.capture.arrays import ELEMENT_TYPES, DeviceArray, is_writable
from treadle.capture.objects import fields_of
from treadle.tuples import NamedTuple

Options: TypeAlias = tuple[tuple[Any, ...], ...]

KINDS: dict[type, str] = {
    **{list: "list", dict: "dict", set: "set", frozenset: "frozenset"},
    **{collections.deque: "deque", collections.defaultdict: "defaultdict"},
    collections.Counter: "Counter",
}
# Up to this length, a list or a dict that has objects, or items of several types, is a record.
SHORT = 16
_NUMBERS = {bool: "bool", int: "int", float: "float", complex: "complex"}
_NUMBERS |= {dtype.type: name for dtype, name in ELEMENT_TYPES.items()}
_DEEPEST, _MOST_OPTIONS = 8, 8
# So many strings are compiled in, and so is a dict of up to so many, whose keys may be names.
_FEW_STRINGS, _NAMES = 64, 1024


class Description(NamedTuple):
    option: tuple[Any, ...]
    named: Sequence[Any]  # the classes and factories, by their numbers
    arrays: Sequence[Any]  # which are on one device
    has_text: bool = False


class _IrregularError(Exception):
    pass


def kind_of(cls: type) -> str | None:
    """Numba's typed containers count as Python's."""
    typed = sys.modules.get("numba.typed") if cls not in KINDS else None
    if typed and cls in (getattr(typed, "List", None), getattr(typed, "Dict", None)):
        return cls.__name__.lower()
    return KINDS.get(cls)


def has_only_fields(cls: type) -> bool:
    """Whether an instance's state is all in its dictionary and its slots."""
    if cls is types.SimpleNamespace:
        return True
    is_pythons = all(base.__flags__ & 1 << 9 for base in cls.__mro__[:-1])  # made by `class`
    return (
        is_pythons
        and all("__new__" not in vars(b) for b in cls.__mro__[:-1])
        and not issubclass(cls, enum.Enum)
    )


class _Describer:
    def __init__(self) -> None:
        self.named: list[Any] = []
        self.arrays: list[Any] = []
        self.is_varied = self.has_text = False

    def _number_of(self, named: Any) -> int:
        self.named += [named] * all(named is not each for each in self.named)
        return next(n for n, each in enumerate(self.named) if each is named)

    def options(self, items: Collection[Any], depth: int) -> Options:
        classes = sorted(set(map(type, items)), key=lambda cls: (cls.__name__, cls.__module__))
        if classes and (depth > _DEEPEST or len(classes) > _MOST_OPTIONS):
            raise _IrregularError
        found: list[tuple[Any, ...]] = []
        for cls in classes:
            alike = items if len(classes) == 1 else [item for item in items if type(item) is cls]
            found += self._of_class(cls, alike, depth + 1)
        floats = {option[1].startswith("float") for option in found if option[0] == "number"}
        self.is_varied |= len(floats) + sum(option[0] != "number" for option in found) > 1
        return tuple(found)

    def _of_class(self, cls: type, items: Collection[Any], depth: int) -> list[tuple[Any, ...]]:
        if cls in _NUMBERS:
            return [("number", _NUMBERS[cls])]
        if cls is types.NoneType:
            return [("none",)]
        if cls is str and len(items) > _FEW_STRINGS:
            self.has_text = True
            return [("text",)]
        if cls is np.ndarray or issubclass(cls, DeviceArray):
            self.arrays += items
            return sorted({*map(_of_array, items)})
        if issubclass(cls, tuple):
            if len(set(map(len, items))) > 1 or not (cls is tuple or hasattr(cls, "_fields")):
                raise _IrregularError
            number = None if cls is tuple else self._number_of(cls)
            return [("tuple", number, *(self.options(c, depth) for c in zip(*items, strict=True)))]
        if kind := kind_of(cls):
            return [self._of_containers(kind, items, depth)]
        if not has_only_fields(cls) or str(cls.__module__).startswith("treadle"):
            raise _IrregularError
        self.is_varied, columns = True, collections.defaultdict(list)
        for name, value in itertools.chain.from_iterable(fields_of(i).items() for i in items):
            columns[name].append(value)
        fields = ((name, self._if_regular(column, depth)) for name, column in columns.items())
        return [("object", self._number_of(cls), *fields)]

    def _if_regular(self, items: Collection[Any], depth: int) -> Options | None:
        try:
            return self.options(items, depth) if depth <= _DEEPEST // 2 else None
        except _IrregularError:
            return None

    def _of_containers(self, kind: str, items: Collection[Any], depth: int) -> tuple[Any, ...]:
        first, number = next(iter(items)), None
        if kind == "defaultdict":
            if any(each.default_factory is not first.default_factory for each in items):
                raise _IrregularError
            number = self._number_of(first.default_factory)
        parts = [first if len(items) == 1 and type(first) is list else _chained(items)]
        if hasattr(first, "values"):
            parts.append(_chained(each.values() for each in items))
        return (kind, number, *(self.options(part, depth) for part in parts))


def _chained(groups: Iterable[Iterable[Any]]) -> list[Any]:
    return list(itertools.chain.from_iterable(groups))


def _of_array(array: Any) -> tuple[Any, ...]:
    dtype, shape, is_hosts = array.dtype, array.shape, type(array) is np.ndarray
    if dtype not in ELEMENT_TYPES or not is_writable(array):
        raise _IrregularError
    if not (
        array.flags.aligned
        if is_hosts
        else math.gcd(array._pointer, *array.strides) % dtype.itemsize == 0
    ):
        raise _IrregularError
    is_packed = array.strides[-1:] == (dtype.itemsize,) or shape[-1:] <= (1,) or 0 in shape
    is_view = is_hosts and isinstance(array.base, np.ndarray)
    return ("array", ELEMENT_TYPES[dtype], len(shape), is_packed, is_view, is_hosts)


def describe(container: Any) -> Description | None:
    """None if it is better read item by item."""
    if type(container) is list and len(classes := set(map(type, container))) == 1:
        if name := _NUMBERS.get(classes.pop()):  # The commonest case, quickly.
            return Description(("list", None, (("number", name),)), (), ())
    describer = _Describer()
    try:
        (option,) = describer.options((container,), 0)
    except _IrregularError:
        return None
    is_record = describer.is_varied and type(container) in (list, dict) and len(container) <= SHORT
    is_record |= describer.has_text and type(container) is dict and len(container) <= _NAMES
    is_scattered = len({getattr(array, "_device", None) for array in describer.arrays}) > 1
    return (
        None
        if is_record or is_scattered
        else Description(option, describer.named, describer.arrays, describer.has_text)
    )
