"""The one idea of what a Python object holds, and the walk over all that it leads to."""

import contextlib
import functools
import types
from collections.abc import Callable, Iterable, Iterator
from typing import Any


def slots_of(instance: object) -> dict[str, Any]:
    found = {}
    for cls in type(instance).__mro__:
        for name, member in vars(cls).items() if "__slots__" in vars(cls) else ():
            if isinstance(member, types.MemberDescriptorType):
                with contextlib.suppress(AttributeError):
                    found[name] = member.__get__(instance)
    return found


def fields_of(instance: object) -> dict[str, Any]:
    """A proxy's `__getattr__` may answer for a `__dict__` that it does not have."""
    return {**(vars(instance) if type(instance).__dictoffset__ else {}), **slots_of(instance)}


def cells_of(function: types.FunctionType) -> dict[int, Any]:
    found = {}
    for position, cell in enumerate(function.__closure__ or ()):
        with contextlib.suppress(ValueError):  # The cell is empty.
            found[position] = cell.cell_contents
    return found


def children_of(item: Any) -> Iterable[Any]:
    """Its items, fields, cells or defaults. Globals and classes are not among them."""
    if isinstance(item, tuple):
        return tuple.__iter__(item)
    if isinstance(item, list):
        return item
    if isinstance(item, dict):
        return item.values()
    if isinstance(item, types.FunctionType):
        return (*cells_of(item).values(), item.__defaults__, item.__kwdefaults__)
    if isinstance(item, types.MethodType):
        return (item.__func__, item.__self__)
    if isinstance(item, functools.partial):
        return (item.func, item.args, item.keywords)
    return fields_of(item).values()


def reachable(root: Any, children: Callable[[Any], Iterable[Any]] = children_of) -> Iterator[Any]:
    """Each object once, breadth first. `children` may leave out some, or add others."""
    seen, pending = {id(root)}, [root]
    for item in pending:  # It grows, and keeps each alive so that no `id` comes twice.
        yield item
        for child in children(item):
            if id(child) not in seen:
                seen.add(id(child))
                pending.append(child)
