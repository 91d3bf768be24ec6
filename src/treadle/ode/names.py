"""Parameters that have names: the fields of a dict, a dataclass, a named tuple or a record.

A *path* is the keys, positions and attribute names that lead to one of them.
"""

import copy
import dataclasses
import math
import types
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from treadle.capture.adapters import adapted
from treadle.capture.arrays import ARRAYS, DeviceArray
from treadle.language.items import Const
from treadle.ode.states import is_number

Path = tuple[Any, ...]

_NESTING_LIMIT = 8


class Record:
    """The fields of a structured array, which read as those of one of its records do."""

    def __init__(self, names: tuple[str, ...], values: tuple[Any, ...], sweeps: bool) -> None:
        self._names, self._values, self._sweeps = names, values, sweeps

    def __getitem__(self, key: Any) -> Any:
        if isinstance(key, str) and key not in self._names:
            raise KeyError(key)
        return self._values[self._names.index(key) if isinstance(key, str) else key]

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_") or name not in self._names:
            raise AttributeError(f"p has no field {name}")
        return self[name]

    def __len__(self) -> int:
        return len(self._values)

    def __iter__(self) -> Iterator[Any]:
        yield from self._values


def record_of(array: Any) -> Record:
    """Fields that are not numbers, such as labels, are left out."""
    names = tuple(name for name in array.dtype.names if array.dtype[name].base.kind in "biufcV")
    there: Any = array if isinstance(array, DeviceArray) else None
    views = [array[n] if there is None else there._view(there._layout()[n]) for n in names]
    fields = [record_of(view) if view.dtype.names else view for view in views]
    values = tuple(x[()] if getattr(x, "shape", None) == () else x for x in fields)
    return Record(names, values, array.ndim > 0)


def has_names(p: Any) -> bool:
    if isinstance(p, tuple):
        return hasattr(p, "_fields")
    is_dataclass = hasattr(type(p), "__dataclass_fields__")
    return is_dataclass or isinstance(p, (dict, Record, types.SimpleNamespace))


def children(node: Any) -> list[tuple[Any, Any, Any]]:
    """The name, the key in a path, and the value of each field or item."""
    if isinstance(node, dict):
        return [(key, key, value) for key, value in node.items()]
    if isinstance(node, Record):
        return list(zip(node._names, range(len(node)), node._values, strict=True))
    if not has_names(node):
        return [(n, n, item) for n, item in enumerate(node)]
    if isinstance(node, types.SimpleNamespace):
        return children(vars(node))
    names = getattr(node, "_fields", None) or [field.name for field in dataclasses.fields(node)]
    return [(name, name, getattr(node, name, None)) for name in names]


class Leaf(NamedTuple):
    name: str  # with dots, if it is nested
    path: Path
    value: Any


def leaves(node: Any, name: str = "", path: Path = ()) -> Iterator[Leaf]:
    """The numbers, arrays and lists of numbers."""
    for own, key, child in children(node) if len(path) < _NESTING_LIMIT else ():
        leaf = Leaf(f"{name}.{own}" if name else str(own), (*path, key), adapted(child))
        if is_number(leaf.value) or _is_numeric(leaf.value):
            yield leaf
        elif has_names(child) or isinstance(child, (tuple, list)):
            yield from leaves(child, leaf.name, leaf.path)


def _is_numeric(value: Any) -> bool:
    if type(value) is list:
        try:
            value = np.array(value)
        except (TypeError, ValueError):
            return False
    return isinstance(value, ARRAYS) and value.dtype.kind in "biufc"


def field(node: Any, key: Any) -> Any:
    is_item = isinstance(node, dict) or not isinstance(key, str)
    return node[key] if is_item else getattr(node, key)


def at(node: Any, path: Any) -> Any:
    """What a path leads to. This works in kernels too, as does `replaced`."""
    return at(field(node, path[0]), path[1:]) if len(path) else node


def replaced(node: Any, path: Any, value: Any) -> Any:
    """A copy with another value at a path. No `__init__` of the user's runs."""
    if not len(path):
        return value
    key = path[0]
    value = replaced(field(node, key), path[1:], value)
    if isinstance(node, dict):
        return {**node, key: value}
    if isinstance(node, Record):
        return Record(node._names, replaced(node._values, (key,), value), node._sweeps)
    if not isinstance(key, str):
        return (*node[:key], value, *node[key + 1 :])
    if isinstance(node, tuple):
        return node._replace(**{key: value})  # type: ignore[attr-defined]
    other = copy.copy(node)
    object.__setattr__(other, key, value)
    return other


class Entry(NamedTuple):
    """A field, and the shape that one trajectory sees: None for a row that is read in place."""

    path: Const
    shape: Const


class Names(NamedTuple):
    """The fields that have a row for each trajectory, and those that have sensitivities."""

    columns: tuple[Entry, ...]
    varied: tuple[Entry, ...] = ()

    @property
    def count(self) -> int:  # type: ignore[override]
        return sum(math.prod(entry.shape) for entry in self.varied)

    def filled(self, p: Any, numbers: Any) -> Any:
        """In a kernel, `p` with these numbers in the fields that vary."""
        start = 0
        for path, shape in self.varied:
            old, stop = at(p, path), start + math.prod(shape)
            new = numbers[start:stop].reshape(shape) if shape else numbers[start]
            # A complex parameter varies along the real axis.
            new = new + 1j * old.imag if np.iscomplexobj(old) else new
            p, start = replaced(p, path, new), stop
        return p

    def shown(self, p: Any, sensitivities: Any) -> Any:
        """`p`, with each field's share of the last axis in its place, or None."""
        found, start = {}, 0
        for path, shape in self.varied:
            stop = start + math.prod(shape)
            part = sensitivities[..., start:stop]
            found[path], start = part.reshape(*part.shape[:-1], *shape), stop
        return _with_only(p, (), found)


def _with_only(node: Any, path: Path, found: dict[Path, Any]) -> Any:
    if not any(each[: len(path)] == path for each in found) or path in found:
        return found.get(path)
    fields = children(node)
    values = [_with_only(child, (*path, key), found) for _, key, child in fields]
    if isinstance(node, Record):
        return dict(zip(node._names, values, strict=True))
    for (_, key, _), value in zip(fields, values, strict=True):
        node = replaced(node, (key,), value)
    return node


class Packed(NamedTuple):
    """Named parameters under sensitivities. Only `numbers` vary, and stand for those fields."""

    numbers: Any
    rest: Any
