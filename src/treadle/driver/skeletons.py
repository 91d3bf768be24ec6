"""Takes the arrays out of a call's arguments, and later builds the same arguments around others.

It follows containers, objects, closures and the globals that functions name. What it builds is as
it was at the start, whatever has been changed since, so a derivative is that of the call as made.
"""

import collections
import dis
import functools
import sys
import types
import weakref
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from typing import Any, TypeAlias

import numpy as np

from treadle.capture.adapters import converted
from treadle.capture.arrays import DeviceArray, Unusable
from treadle.capture.fingerprints import is_versioned
from treadle.capture.objects import cells_of, fields_of
from treadle.capture.placeholders import Holder, Placeholder
from treadle.driver.kernel import Launch
from treadle.driver.wrappers import Wrapper
from treadle.tuples import NamedTuple

# For each step, whether it is to a field, and the name, key or index.
Path: TypeAlias = tuple[tuple[bool, Any], ...]

_ATOMS = frozenset({int, float, complex, bool, str, bytes, type(None), type, types.ModuleType})
_CONTAINERS = (list, dict, collections.OrderedDict)
# No compiled code looks into these packages' objects for arrays that vary.
_OPAQUE = frozenset(
    {"torch", "jax", "jaxlib", "numpy", "scipy", "cupy", "numba", *sys.stdlib_module_names}
)
_ARRAY_CLASSES = (("torch", "Tensor"), ("jax", "Array"), ("jax.core", "Tracer"))
_UNCHANGING = (tuple, np.ndarray, DeviceArray, types.MethodType, functools.partial)
_OF_FUNCTIONS = ("__defaults__", "__kwdefaults__", "__dict__")

# The latest copy of each NumPy array, which calls share for as long as the array stays the same.
_COPIES: weakref.WeakValueDictionary[int, np.ndarray[Any, Any]] = weakref.WeakValueDictionary()


def array_classes() -> tuple[type, ...]:
    found = (getattr(sys.modules.get(module), name, None) for module, name in _ARRAY_CLASSES)
    return tuple(cls for cls in found if cls is not None)


@functools.lru_cache(maxsize=1024)
def _globals_named(code: types.CodeType) -> tuple[str, ...]:
    own = [each.argval for each in dis.get_instructions(code) if each.opname == "LOAD_GLOBAL"]
    nested = (each for each in code.co_consts if isinstance(each, types.CodeType))
    return tuple(dict.fromkeys([*own, *(name for c in nested for name in _globals_named(c))]))


def _is_opaque(module: object) -> bool:
    return module != "__main__" and str(module).partition(".")[0] in _OPAQUE


def parts_of(item: Any) -> dict[Any, Any] | None:
    """What it holds, or None if it is not looked into."""
    cls: Any = type(item)
    if cls is list or isinstance(item, tuple):
        return dict(enumerate(item if cls is list else tuple.__iter__(item)))
    if cls in _CONTAINERS:
        return dict(item)
    if cls is types.FunctionType:
        space = item.__globals__
        if _is_opaque(space.get("__name__")):
            return None
        names = () if is_versioned(space.get("__name__")) else _globals_named(item.__code__)
        own = {(name,): getattr(item, name) for name in _OF_FUNCTIONS if getattr(item, name)}
        return {**cells_of(item), **{name: space[name] for name in names if name in space}, **own}
    if cls is types.MethodType:
        return {"__func__": item.__func__, "__self__": item.__self__}
    if cls is functools.partial:
        return {"func": item.func, "args": item.args, "keywords": item.keywords}
    if isinstance(item, Wrapper | Launch):
        return {"function": item._dispatcher.function}
    is_foreign = _is_opaque(cls.__module__) and cls is not types.SimpleNamespace
    if is_foreign or cls.__module__ == "treadle" or isinstance(item, type | Unusable):
        return None
    if cls.__new__ is not object.__new__ and cls is not types.SimpleNamespace:
        return None  # It may have state that Python does not show.
    return fields_of(item)


def set_parts(item: Any, parts: Mapping[Any, Any]) -> None:
    """Those of a list, a dict or an instance."""
    if type(item) is list:
        item[:] = parts.values()
    elif type(item) in _CONTAINERS:
        item.clear()
        item.update(parts)
    else:
        for name in (parts_of(item) or {}).keys() - parts.keys():
            object.__delattr__(item, name)
        slots = {name for name in parts if _is_slot(type(item), name)}
        for name in slots:
            object.__setattr__(item, name, parts[name])
        if len(slots) < len(parts):
            vars(item).update({name: parts[name] for name in parts if name not in slots})


def _is_slot(cls: type, name: str) -> bool:
    return isinstance(getattr(cls, name, None), types.MemberDescriptorType)


def _blank(function: types.FunctionType, space: dict[str, Any]) -> types.FunctionType:
    cells = tuple(types.CellType() for _ in function.__closure__ or ())
    new = types.FunctionType(function.__code__, space, closure=cells)
    for name in functools.WRAPPER_ASSIGNMENTS:
        setattr(new, name, getattr(function, name))
    return new


def _around(old: Any, function: types.FunctionType) -> Any:
    """A kernel, a launch or a `tr.jit` function with another function, for compiled code."""
    new = object.__new__(type(old))
    vars(new).update(vars(old), _dispatcher=old._dispatcher.with_function(function))
    vars(new).update(__wrapped__=function, _launches={}, _entry=getattr(new, "_dispatch", None))
    return new


def _is_same(now: Mapping[Any, Any] | None, then: Mapping[Any, Any]) -> bool:
    return now is not None and [*now] == [*then] and all(now[key] is then[key] for key in now)


class _Leaf(NamedTuple):
    number: int


class _Node:
    """`parts` has leaves and nodes in place of some of the values that were `found`."""

    def __init__(self, item: Any, found: dict[Any, Any], path: Path) -> None:
        self.item, self.found, self.path = item, found, path
        self.cls: Any = type(item)
        self.parts = dict(found)
        self.is_code = isinstance(item, types.FunctionType | Wrapper | Launch)
        self.is_plain = isinstance(item, tuple) or self.cls in _CONTAINERS
        self.copy: Any = None  # of an array


class Filled(NamedTuple):
    root: Any
    made: dict[_Node, tuple[Any, dict[Any, Any]]]  # each new mutable object, with its first parts

    def changes(self) -> Iterator[tuple[_Node, dict[Any, Any], list[Any]]]:
        """Each that has changed since, with its parts now, and the keys of those that are new."""
        for node, (made, then) in self.made.items():
            if not (node.is_code or _is_same(now := parts_of(made) or {}, then)):
                yield node, now, [key for key in now if now[key] is not then.get(key, self)]


class Skeleton:
    """`leaves` are the instances of some classes, by default PyTorch's and JAX's arrays."""

    def __init__(self, root: Any, classes: tuple[type, ...] = (), in_code: bool = True) -> None:
        self.leaves: list[Any] = []
        self.paths: list[Path] = []
        self._holders: dict[_Leaf | _Node, list[_Node]] = collections.defaultdict(list)
        self._nodes = [_Node((root,), {0: root}, ())]
        classes = classes or array_classes()
        known: dict[int, _Leaf | _Node | None] = {}
        held = []  # so that no `id` comes twice
        for node in self._nodes:  # It grows.
            for key, item in node.found.items() if in_code or not node.is_code else ():
                if type(item) in _ATOMS and not isinstance(item, classes):
                    continue
                path = (*node.path, (not node.is_plain, key)) if node is not self._nodes[0] else ()
                if id(item) not in known or type(item) in _ATOMS or isinstance(item, np.generic):
                    held.append(item)
                    known[id(item)] = self._add(item, classes, path)
                if (part := known[id(item)]) is not None:
                    node.parts[key] = part
                    self._holders[part].append(node)
        self._always = self._with_holders([*map(_Leaf, range(len(self.leaves)))])

    def _with_holders(
        self, parts: Sequence[_Leaf | _Node], through_code: bool = True
    ) -> set[_Node]:
        """The nodes among some parts, and all that lead to one."""
        found: set[Any] = set()
        pending = list(parts)
        while pending:
            part = pending.pop()
            if part not in found and (through_code or not getattr(part, "is_code", False)):
                found.add(part)
                pending += self._holders.get(part, ())
        return {part for part in found if isinstance(part, _Node)}

    def _add(self, item: Any, classes: tuple[type, ...], path: Path) -> _Leaf | _Node | None:
        try:
            is_leaf = isinstance(seen := converted(item), classes)
        except Exception:  # Compiled code that reads it will meet this again.
            return None
        if is_leaf:
            self.leaves.append(seen)
            self.paths.append(path)
            return _Leaf(len(self.leaves) - 1)
        is_array = isinstance(seen, np.ndarray | DeviceArray)
        parts = {} if is_array else parts_of(seen)
        if parts is None:
            return None
        self._nodes.append(_Node(seen, parts, path))
        return self._nodes[-1]

    @property
    def arrays(self) -> list[Any]:
        """Those that are no leaves."""
        return [n.item for n in self._nodes if issubclass(n.cls, np.ndarray | DeviceArray)]

    def mentions(self, leaf: Any) -> int:
        """In how many places it is."""
        return sum(len(self._holders[_Leaf(n)]) for n, x in enumerate(self.leaves) if x is leaf)

    def watch(self) -> None:
        """From now on build all objects anew, so that any change to one shows."""
        mutable = (n for n in self._nodes[1:] if not (n.is_code or issubclass(n.cls, _UNCHANGING)))
        self._always |= self._with_holders([*mutable])

    @property
    def is_overwritten(self) -> bool:
        """Whether one of the NumPy arrays that it keeps has been."""
        return any(isinstance(n.copy, np.ndarray) and _is_stale(n) for n in self._nodes)

    def keep(self, arrays: Collection[int]) -> None:
        """Copy those of its other arrays whose `id` is given, so that they may be overwritten."""
        for node in self._nodes:
            if id(array := node.item) not in arrays:
                continue
            if isinstance(array, DeviceArray):
                node.copy = array.copy()  # type: ignore[attr-defined]
            elif type(array) is np.ndarray:
                node.copy = _COPIES.get(id(array))
                if node.copy is None or not _holds_the_same(array, node.copy):
                    node.copy = _COPIES[id(array)] = array.copy()

    def release(self) -> None:
        """Let go of the leaves. One of them may come to hold this, through its derivative."""
        self.leaves = []
        for node in self._always:
            node.found = {key: _name_only(node, key) for key in node.found}
            if node.cls is types.FunctionType:
                node.item = _blank(node.item, node.item.__globals__)
            elif not node.is_code:
                node.item = None

    def fill(
        self,
        leaves: Sequence[Any],
        is_fresh: bool = False,
        move: Callable[[Any], Any] | None = None,
        changed: Collection[_Node] = (),
    ) -> Filled:
        """It reuses all that needs no change. Nothing has changed if it `is_fresh`.

        `move` gives what is to replace each NumPy array that it keeps, such as a copy on a GPU.
        Compiled code is to have its own of what is `changed`, and of what holds a placeholder.
        """
        stale = (
            [] if is_fresh else [n for n in self._nodes if n not in self._always and _is_stale(n)]
        )
        arrays = {node: node.item if node.copy is None else node.copy for node in stale}
        for node in self._nodes if move else ():
            if move and node.cls is np.ndarray and node.copy is not None:
                arrays[node] = move(arrays.get(node, node.item))
                stale += [node] * (arrays[node] is not node.item)
        varying = [_Leaf(n) for n, leaf in enumerate(leaves) if isinstance(leaf, Placeholder)]
        opened = self._with_holders([*varying, *changed], through_code=False)
        opened = {node for node in opened if not node.is_plain or node in changed}
        numbers = (
            {node: n for n, node in enumerate(self._nodes) if node in opened} if opened else {}
        )
        builder = _Builder(leaves, self._always | self._with_holders(stale), arrays, numbers)
        root = builder.value(self._nodes[0].parts[0])
        return Filled(root, builder.finished())


def _name_only(node: _Node, key: Any) -> Any:
    return None if isinstance(node.parts[key], _Leaf | _Node) else node.found[key]


def _holds_the_same(array: Any, copy: Any) -> bool:
    return (array.shape, array.dtype) == (copy.shape, copy.dtype) and np.array_equal(array, copy)


def _is_stale(node: _Node) -> bool:
    if node.copy is not None:
        return isinstance(node.copy, DeviceArray) or not _holds_the_same(node.item, node.copy)
    is_fixed = issubclass(node.cls, tuple | np.ndarray | DeviceArray)
    return not (is_fixed or _is_same(parts_of(node.item), node.found))


class _Builder:
    """What is mutable is filled in last, so that cycles and long chains need no recursion."""

    def __init__(
        self,
        leaves: Sequence[Any],
        rebuilt: set[_Node],
        arrays: Mapping[_Node, Any],
        opened: Mapping[_Node, int],
    ) -> None:
        self._leaves, self._rebuilt, self._arrays, self._opened = leaves, rebuilt, arrays, opened
        self._values: dict[_Node, Any] = {}
        self._unfilled: list[tuple[_Node, Any]] = []

    def value(self, part: Any) -> Any:
        if type(part) is _Leaf:
            return self._leaves[part.number]
        if type(part) is not _Node:
            return part
        if part not in self._rebuilt:
            return part.item
        if part not in self._values:
            self._values[part] = self._made(part)
        return self._values[part]

    def _made(self, node: _Node) -> Any:
        cls, parts = node.cls, map(self.value, node.parts.values())
        if issubclass(cls, np.ndarray | DeviceArray):
            return self._arrays[node]
        if issubclass(cls, tuple):
            return tuple.__new__(cls, parts)
        if cls is types.MethodType:
            return cls(*parts)
        if cls is functools.partial:
            function, arguments, _ = parts
            self._unfilled.append((node, made := cls(function, *arguments)))
            return made
        if issubclass(cls, Wrapper | Launch):
            return _around(node.item, *parts)
        new = _blank(node.item, self._globals(node)) if node.is_code else cls.__new__(cls)
        self._unfilled.append((node, new))
        return Holder(self._opened[node], new) if node in self._opened else new

    def _globals(self, node: _Node) -> dict[str, Any]:
        """A copy would be of no use to the launch stubs, so it is made only if it will differ."""
        space: dict[str, Any] = node.item.__globals__
        for name, part in node.parts.items():
            if isinstance(name, str):
                is_new = type(part) is _Leaf or (type(part) is _Node and part in self._rebuilt)
                if is_new or space.get(name, self) is not self.value(part):
                    return dict(space)
        return space

    def finished(self) -> dict[_Node, tuple[Any, dict[Any, Any]]]:
        made, partials = {}, []
        for node, new in self._unfilled:  # It grows.
            parts = {key: self.value(part) for key, part in node.parts.items()}
            if node.cls is functools.partial:
                partials.append((new, parts["keywords"]))
            elif node.is_code:
                _set_in_function(new, parts)
            else:
                set_parts(new, parts)
                made[node] = new, parts
        for new, keywords in partials:
            new.keywords.update(keywords)
        return made


def _set_in_function(function: Any, parts: Mapping[Any, Any]) -> None:
    for key, value in parts.items():
        if isinstance(key, int):
            function.__closure__[key].cell_contents = value
        elif isinstance(key, tuple):
            setattr(function, key[0], value)
        elif function.__globals__.get(key, function) is not value:
            function.__globals__[key] = value
