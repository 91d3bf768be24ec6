"""Copies a function and its arguments, so that a later call sees them as they are now."""

import copy
import functools
import inspect
import types
from collections.abc import Iterable, Iterator
from typing import Any

from treadle.capture.fingerprints import is_versioned
from treadle.capture.generated import generated_digest
from treadle.capture.objects import cells_of, children_of, reachable
from treadle.driver.wrappers import Wrapper
from treadle.runtime.transfer import arrays_in


def snapshot(root: Any) -> Any:
    """A deep copy that includes the user's closures and the globals that they name.

    Each array stays of its own kind. Kernels, and whatever refuses to be copied, are shared.
    """
    items = [*reachable(root, _children)]
    made: dict[int, Any] = {
        id(item): item for item in items if isinstance(item, Wrapper | types.ModuleType)
    }
    for array, _ in arrays_in([item for item in items if hasattr(type(item), "__dlpack__")]):
        made[id(array)] = array.clone() if hasattr(array, "clone") else array.copy()
    functions = [item for item in items if _is_users(item)]
    scopes: dict[int, dict[str, Any]] = {}
    cells: dict[int, types.CellType] = {}
    for old in functions:
        if id(old.__globals__) not in scopes:
            scopes[id(old.__globals__)] = old.__globals__.copy()
        closure = tuple(cells.setdefault(id(c), types.CellType()) for c in old.__closure__ or ())
        made[id(old)] = types.FunctionType(
            old.__code__, scopes[id(old.__globals__)], closure=closure
        )
    for method in (item for item in items if isinstance(item, types.MethodType)):
        made[id(method)] = types.MethodType(
            made.get(id(method.__func__), method.__func__), _copied(method.__self__, made)
        )
    for old in functions:
        new = made[id(old)]
        for name in functools.WRAPPER_ASSIGNMENTS:
            setattr(new, name, getattr(old, name))
        new.__defaults__, new.__kwdefaults__ = _copied((old.__defaults__, old.__kwdefaults__), made)
        for position, value in cells_of(old).items():
            new.__closure__[position].cell_contents = _copied(value, made)
        new.__globals__.update({name: _copied(value, made) for name, value in _globals_of(old)})
    return _copied(root, made)


def _copied(item: Any, made: dict[int, Any]) -> Any:
    count = len(made)
    try:
        return copy.deepcopy(item, made)
    except Exception:  # It holds a lock or a file, say. The half-made copies must not be found.
        for key in [*made][count:]:
            del made[key]
    return tuple(_copied(part, made) for part in item) if type(item) is tuple else item


def _is_users(item: Any) -> bool:
    """The compiler may know a library's function, or one that is marked, by its identity."""
    return (
        isinstance(item, types.FunctionType)
        and not (is_versioned(item.__module__) or generated_digest(item) or vars(item))
        and "-packages" not in item.__code__.co_filename
    )


def _names_in(code: types.CodeType) -> Iterator[str]:
    yield from code.co_names
    for inner in filter(inspect.iscode, code.co_consts):
        yield from _names_in(inner)


def _globals_of(function: types.FunctionType) -> list[tuple[str, Any]]:
    scope = function.__globals__
    return [(name, scope[name]) for name in {*_names_in(function.__code__)} if name in scope]


def _children(item: Any) -> Iterable[Any]:
    if _is_users(item):
        return (*children_of(item), *(value for _, value in _globals_of(item)))
    is_shared = isinstance(item, Wrapper | types.ModuleType | types.FunctionType | type)
    return () if is_shared else children_of(item)
