"""Which variable a name means, by Python's scoping rules."""

import ast
import functools
import itertools
import types
from collections.abc import Iterable, Iterator
from dataclasses import replace
from typing import Any

from treadle.compiler.frontend import heap, joins, refinement, static_objects
from treadle.compiler.frontend.context import Context, Frame
from treadle.compiler.frontend.definite_assignment import read_while_unset
from treadle.compiler.frontend.values import (
    UNSET,
    AbstractValue,
    Array,
    Cell,
    Closure,
    DeferredError,
    Mutable,
    rebuilt,
)
from treadle.errors import ErrorCode
from treadle.tuples import NamedTuple


def assigned_names(nodes: Iterable[ast.AST]) -> Iterator[str]:
    """The variables that some statements may bind in their own function."""
    pending = list(nodes)  # A long sum is too deep a tree for recursion.
    while pending:
        node = pending.pop()
        if isinstance(node, ast.Name):
            if not isinstance(node.ctx, ast.Load):
                yield node.id
        elif isinstance(node, ast.FunctionDef):
            yield node.name
        elif isinstance(node, ast.alias):
            yield imported_name(node)
        elif isinstance(node, ast.comprehension):  # Its target is its own.
            pending.extend(node.ifs)
        elif not isinstance(node, ast.Lambda):
            if isinstance(node, ast.pattern | ast.ExceptHandler):
                yield from filter(None, (getattr(node, "name", ""), getattr(node, "rest", "")))
            pending.extend(ast.iter_child_nodes(node))


def imported_name(alias: ast.alias) -> str:
    return alias.asname or alias.name.partition(".")[0]


class LoopNames(NamedTuple):
    """The variables that a loop may change."""

    assigned: frozenset[str]
    updated: frozenset[str]  # as by `+=`, or by assigning to an item
    rebound: frozenset[str]  # assigned in any way but by an update


@functools.lru_cache(maxsize=256)
def loop_names(loop: ast.stmt) -> LoopNames:
    updates, updated, rebound = set[ast.AST](), set[str](), set[str]()
    for node in _own_nodes(loop):  # A statement comes before its parts.
        if type(node) is ast.AugAssign:
            updates.add(node.target)
        elif isinstance(node, ast.Name | ast.Subscript) and type(node.ctx) is not ast.Load:
            root = node
            while isinstance(root, ast.Subscript):
                root = root.value  # type: ignore[assignment]
            if isinstance(root, ast.Name):
                (rebound if root is node and node not in updates else updated).add(root.id)
    return LoopNames(*map(frozenset, (assigned_names([loop]), updated, rebound)))


def parameter_names(definition: ast.FunctionDef | ast.Lambda) -> list[str]:
    arguments = definition.args
    named = (*arguments.posonlyargs, *arguments.args, arguments.vararg, *arguments.kwonlyargs)
    return [parameter.arg for parameter in (*named, arguments.kwarg) if parameter is not None]


@functools.lru_cache(maxsize=256)
def local_names(definition: ast.FunctionDef | ast.Lambda) -> frozenset[str]:
    body: Any = definition.body if isinstance(definition.body, list) else [definition.body]
    names = frozenset((*parameter_names(definition), *assigned_names(body)))
    return names - _nonlocals(_own_nodes(body)) if ast.Nonlocal in _kinds(definition) else names


def _nonlocals(nodes: Iterable[ast.AST]) -> set[str]:
    return {name for node in nodes if type(node) is ast.Nonlocal for name in node.names}


@functools.lru_cache(maxsize=256)
def _kinds(definition: ast.FunctionDef | ast.Lambda) -> frozenset[type]:
    """The classes of a function's own nodes."""
    return frozenset(map(type, _own_nodes(definition.body)))


def _own_nodes(body: ast.AST | list[ast.stmt]) -> Iterator[ast.AST]:
    """The statements and expressions in some code, without those of the functions in it."""
    pending: list[ast.AST] = [*body] if isinstance(body, list) else [body]
    while pending:
        yield (node := pending.pop())
        if not isinstance(node, ast.FunctionDef | ast.Lambda):
            pending += ast.iter_child_nodes(node)


def yields(body: ast.AST | list[ast.stmt]) -> bool:
    return any(type(node) in (ast.Yield, ast.YieldFrom) for node in _own_nodes(body))


def is_generator(definition: ast.FunctionDef | ast.Lambda) -> bool:
    return not _kinds(definition).isdisjoint((ast.Yield, ast.YieldFrom))


def has_cells(definition: ast.FunctionDef | ast.Lambda) -> bool:
    """Whether an inner function assigns to one of this one's variables."""
    return bool(_declared(definition)[1])


@functools.lru_cache(maxsize=256)
def _declared(definition: ast.FunctionDef | ast.Lambda) -> tuple[list[str], list[str]]:
    """The variables that may be read while unset, and those that inner functions assign."""
    own, has_inner = local_names(definition), ast.FunctionDef in _kinds(definition)
    cells = _nonlocals(ast.walk(definition)) if has_inner else set()
    if len(own) == len(parameter_names(definition)) and ast.Delete not in _kinds(definition):
        return [], sorted(cells & own)
    unset = read_while_unset(definition.body, parameter_names(definition))
    return sorted(unset & own), sorted(cells & own)


def declare(frame: Frame) -> None:
    """Prepare the variables of a function that is about to start."""
    unset, cells = _declared(frame.definition)
    frame.variables = {**dict.fromkeys(unset, UNSET), **frame.variables}
    frame.variables |= {name: Cell(frame.variables.get(name, UNSET)) for name in cells}


@functools.lru_cache(maxsize=256)
def mentioned_names(node: ast.AST) -> frozenset[str]:
    return frozenset(inner.id for inner in ast.walk(node) if isinstance(inner, ast.Name))


def mangled(code: types.CodeType, name: str) -> str:
    """An attribute's name as Python compiled it: `__x` in a class means `_Class__x`."""
    if not name.startswith("__") or name.endswith("__"):
        return name
    pairs = itertools.pairwise(code.co_qualname.split("."))
    classes = [part for part, inner in pairs if part.isidentifier() and inner != "<locals>"]
    innermost = classes[-1].lstrip("_") if classes else ""
    return f"_{innermost}{name}" if innermost else name


def _holder(context: Context, name: str) -> AbstractValue | None:
    """What a variable of the kernel or its helpers holds, or None if the name is not theirs."""
    frame: Frame | None = context.frame
    while frame is not None:
        if name in frame.local_names:
            return frame.variables.get(name) or joins.unset(name)
        if name in frame.captured:
            return frame.captured[name]
        frame = frame.enclosing
    return None


def look_up(context: Context, name: str) -> AbstractValue:
    """The value that a name has in the current function."""
    frame = context.frame
    if (held := _holder(context, name)) is not None:
        aval = heap.current(context, held)
        aval = aval.contents if isinstance(aval, Cell) else aval
        if not refinement.may_be_unset(aval):
            return aval
        if aval is UNSET and not context.loops:  # In a loop, a later turn may find it set.
            return joins.unset(name)
        exception = "UnboundLocalError" if name in frame.local_names else "NameError"
        aval = refinement.require_set(context, aval, exception, f"`{name}` has not been assigned")
        if name in frame.local_names and not isinstance(held, Cell):
            frame.variables[name] = aval
        return aval
    return peek(context, name)


def peek(context: Context, name: str) -> AbstractValue:
    """What a name holds, with no check that it is set, and perhaps not up to date."""
    frame = context.frame
    if (held := _holder(context, name)) is not None:
        return held
    if name in frame.code.co_freevars:
        found = static_objects.follow(context, frame.function, "cell", name, "cell")
    else:
        found = static_objects.follow(context, frame.function, "global", name, "global")
    return found or DeferredError(f"name `{name}` is not defined", "")


def bind(context: Context, name: str, aval: AbstractValue) -> None:
    """`name = aval`."""
    frame = context.frame
    held = _holder(context, name) if name.isidentifier() else None
    if isinstance(held, Cell):
        heap.change(context, held, lambda _: Cell(aval))
    elif name in frame.local_names or not name.isidentifier():
        frame.variables[name] = aval
    else:
        context.fail(
            f"cannot assign to `{name}`, which belongs to a function outside the kernel",
            "All items share it. Store the value in an array.",
            ErrorCode.MUTATION,
        )


def seal(context: Context, aval: AbstractValue) -> AbstractValue:
    """What leaves a function, with the closures in it holding the variables that they need.

    Closures may also leave in the fields of its caller's objects.
    """
    frame, seen = context.frame, set[Mutable]()
    if _kinds(frame.definition).isdisjoint((ast.FunctionDef, ast.Lambda, ast.GeneratorExp)):
        return aval

    def sealed(aval: AbstractValue, depth: int = 0) -> AbstractValue:
        if depth > 16:
            return DeferredError("a function that refers to itself cannot be returned", "")
        if isinstance(aval, Array) and context.host:  # Fusion knows it by its identity.
            return aval
        if isinstance(aval, Mutable):
            if aval.first not in seen:
                seen.add(aval.first)
                old = context.heap.get(aval.first, aval)
                new = rebuilt(old, [sealed(part, depth) for part in old.children()])
                if new is not old:
                    context.heap[aval.first] = new
            return aval
        aval = rebuilt(aval, [sealed(part, depth + 1) for part in aval.children()])
        if isinstance(aval, Closure) and _encloses(frame, aval.frame):
            used = mentioned_names(aval.definition)
            visible = {**frame.captured, **frame.variables}
            needed = (used & visible.keys()) - local_names(aval.definition) - aval.captured.keys()
            if needed:
                captured = {name: sealed(visible[name], depth + 1) for name in sorted(needed)}
                return replace(aval, captured=captured | aval.captured)
        return aval

    for first in [first for first in context.heap if first.born < frame.born]:
        sealed(first)
    return sealed(aval)


def _encloses(outer: Frame, inner: Frame | None) -> bool:
    while inner is not None and inner is not outer:
        inner = inner.enclosing
    return inner is outer
