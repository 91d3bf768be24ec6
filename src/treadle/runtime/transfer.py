"""`tr.to`: moves arrays between devices, rebuilding the objects around them."""

import collections
import contextlib
import copy
import enum
import functools
import types
from collections.abc import Iterator
from typing import Any, Literal, TypeVar, overload

import numpy as np

from treadle.capture.adapters import adapted
from treadle.capture.arrays import (
    ARRAYS,
    AnyArray,
    DeviceArray,
    Tracked,
    Unusable,
    refusal,
    untracked,
)
from treadle.capture.fingerprints import needs_converting
from treadle.capture.objects import cells_of, children_of, slots_of
from treadle.registry import HOST
from treadle.runtime import aliasing
from treadle.runtime.devices import device_of, find_device

_Object = TypeVar("_Object")

_NESTING_LIMIT = 100
_LEAVES = (
    int,
    float,
    complex,
    str,
    type,
    types.ModuleType,
    np.generic,
    enum.Enum,
    type(None),
)


@overload
def to(obj: AnyArray, device: Literal["cpu"]) -> np.ndarray[Any, Any]: ...
@overload
def to(obj: AnyArray | tuple[Any, ...] | list[Any] | dict[Any, Any], device: str) -> Any: ...
@overload
def to(obj: _Object, device: str) -> _Object | Any: ...
def to(obj: Any, device: str) -> Any:
    """`obj` with its arrays on `device`: "cpu", "cuda", "opencl", "cuda:N", "auto" and so on.

    Containers, objects and closures are rebuilt around their moved arrays, and the original is
    left as it is. An array that appears twice is moved once, and views that share elements still
    share them. Whatever needs no moving is returned itself. Module globals are not followed.
    """
    if type(obj) is np.ndarray or isinstance(obj, DeviceArray):
        if getattr(obj, "device", None) == device:
            return obj
    mover = Mover(device)
    if isinstance(obj, DeviceArray):
        return mover.move_array(obj) if mover.must_move(obj, False) else obj
    return mover.moved_whole(obj)


def arrays_in(obj: Any) -> Iterator[tuple[Any, AnyArray]]:
    """Each array that `tr.to` would reach, as it was given and as a kernel sees it."""
    mover = Mover(HOST)
    mover.survey(obj)
    return (pair for pair in mover.views.values() if isinstance(pair[1], np.ndarray | DeviceArray))


def _shell_of(item: Any) -> Any:
    """An object to fill in like this one. One that cannot be copied stays, arrays and all."""
    if not isinstance(item, list | dict):
        with contextlib.suppress(TypeError):  # Its class is written in C.
            return object.__new__(type(item))
    try:
        return copy.copy(item)
    except Exception:
        return item


class Mover:
    """First finds what leads to an array that must move, so that cycles need no special care."""

    def __init__(self, device: str) -> None:
        self.device = find_device(device)
        self.to_host = self.device.description.is_host
        self.views: dict[int, tuple[Any, Any]] = {}  # each original, and what `adapt` makes of it
        self.affected: set[int] = set()
        self.moved: dict[int, Any] = {}
        self.unfilled: list[tuple[Any, Any]] = []  # copies of mutable objects, with the originals
        self.refused: Unusable | None = None  # something that is no field, and cannot move

    def moved_whole(self, root: Any) -> Any:
        self.survey(root)
        if self.refused is not None:
            raise TypeError(f"tr.to cannot move {self.refused.what}. {self.refused.remedy}")
        self.move_aliases()
        moved = self.move(root, 0)
        while self.unfilled:
            self.fill(*self.unfilled.pop())
        return moved

    def must_move(self, array: AnyArray, in_field: bool) -> bool:
        home = device_of(array)
        # A field that no kernel can hold, such as an array of names, matters only if it is read.
        return home is not self.device and not (
            in_field and home.description.is_host and refusal(array)
        )

    def look_at(self, item: Any) -> tuple[Any, list[Any]]:
        """What a kernel would see in its place, and what that holds."""
        view = adapted(item)
        if isinstance(view, Unusable) and not view.is_array:
            view = item  # No kernel takes it, but it may hold arrays all the same.
        if (labelled := needs_converting(view)) is not None:
            return item if self.to_host else labelled, []
        return view, [] if isinstance(view, (*ARRAYS, Unusable)) else [*children_of(view)]

    def survey(self, root: Any) -> None:
        """A field that cannot move stays as it is, and matters only if a kernel reads it."""
        holders: dict[int, list[int]] = {}
        pending, found = collections.deque([(root, False)]), []
        while pending:
            item, in_field = pending.popleft()
            if id(item) in self.views or issubclass(type(item), _LEAVES):
                continue
            if in_field and type(item) is bytes:  # It is more often a name than a table.
                continue
            try:
                view, children = self.look_at(item)
            except Exception:  # The conversion of its class has refused it, or it is a proxy.
                if not in_field:
                    raise
                continue
            self.views[id(item)] = (item, untracked(view))
            if isinstance(view, ARRAYS):
                found += [id(item)] * self.must_move(view, in_field)
            elif isinstance(view, Unusable) and not in_field:
                stays = isinstance(view, Tracked) and not self.must_move(view.view, False)
                self.refused = self.refused or (None if stays else view)
            for child in children:
                holders.setdefault(id(child), []).append(id(item))
                pending.append((child, in_field or type(view) not in (tuple, list, dict)))
        while found:
            key = found.pop()
            if key not in self.affected:
                self.affected.add(key)
                found.extend(holders.get(key, ()))

    def move_aliases(self) -> None:
        """Move the arrays that share elements, as views of one copy of all that they span."""
        arrays = {key: view for key, (_, view) in self.views.items() if key in self.affected}
        arrays = {key: a for key, a in arrays.items() if isinstance(a, ARRAYS) and not refusal(a)}
        moved: dict[int, Any] = {}
        for aliases in aliasing.sharing_elements(arrays.values()) if len(arrays) > 1 else ():
            copies = aliasing.copied_together(aliases, self.move_array)
            moved.update(zip(map(id, aliases), copies, strict=True))
        self.moved |= {key: moved[id(a)] for key, a in arrays.items() if id(a) in moved}

    def move(self, item: Any, depth: int) -> Any:
        if id(item) not in self.affected:
            return item
        if depth > _NESTING_LIMIT:
            raise ValueError(f"tr.to follows tuples and closures at most {_NESTING_LIMIT} deep")
        if id(item) not in self.moved:
            rebuilt = self.rebuild(id(item), self.views[id(item)][1], depth + 1)
            self.moved.setdefault(id(item), rebuilt)
        return self.moved[id(item)]

    def rebuild(self, key: int, item: Any, depth: int) -> Any:
        move = functools.partial(self.move, depth=depth)
        if isinstance(item, np.ndarray | DeviceArray):
            return self.move_array(item)
        if isinstance(item, tuple):
            return tuple.__new__(type(item), map(move, children_of(item)))
        if isinstance(item, types.MethodType):
            return types.MethodType(move(item.__func__), move(item.__self__))
        if isinstance(item, functools.partial):
            return type(item)(move(item.func), *move(item.args), **move(item.keywords))
        if isinstance(item, types.FunctionType):
            return self.rebuild_function(key, item, depth)
        # What is mutable is filled in later, so cycles and long chains need no recursion.
        new = _shell_of(item)
        if new is not item:
            self.unfilled.append((new, item))
        return new

    def fill(self, new: Any, item: Any) -> None:
        if isinstance(item, dict):
            for key, value in dict.items(item):
                dict.__setitem__(new, key, self.move(value, 0))
        elif isinstance(item, list):
            list.__setitem__(new, slice(None), [self.move(value, 0) for value in item])
        else:
            for name, value in getattr(item, "__dict__", {}).items():
                vars(new)[name] = self.move(value, 0)
            for name, value in slots_of(item).items():
                object.__setattr__(new, name, self.move(value, 0))

    def move_array(self, array: Any) -> Any:
        return self.device.upload(device_of(array).download(array))

    def rebuild_function(self, key: int, old: types.FunctionType, depth: int) -> types.FunctionType:
        moving = {n: value for n, value in cells_of(old).items() if id(value) in self.affected}
        # Other cells stay shared, so that the copy still sees variables being rebound.
        cells = tuple(
            types.CellType() if n in moving else c for n, c in enumerate(old.__closure__ or ())
        )
        new = self.moved[key] = types.FunctionType(old.__code__, old.__globals__, closure=cells)
        for position, value in moving.items():
            cells[position].cell_contents = self.move(value, depth)
        for name in (*functools.WRAPPER_ASSIGNMENTS, "__defaults__", "__kwdefaults__", "__dict__"):
            setattr(new, name, self.move(getattr(old, name), depth))
        return new
