"""The expressions that make a container on the heap at once."""

import ast
import functools

from treadle.compiler.frontend import (
    attributes,
    calls,
    comprehensions,
    expressions,
    iteration,
    operators,
)
from treadle.compiler.frontend.containers import (
    buffers,
    methods,
    objects,
    placement,
    sequence_routines,
)
from treadle.compiler.frontend.context import Context
from treadle.compiler.frontend.signatures import descendants
from treadle.compiler.frontend.values import (
    NONE,
    AbstractValue,
    Array,
    List,
    Method,
    Reference,
    Scalar,
    Tuple,
)


def _call(
    context: Context, owner: AbstractValue, name: str, *given: AbstractValue
) -> AbstractValue:
    return calls.call(context, attributes.attribute(context, owner, name), given)


def sequence(context: Context, node: ast.List | ast.Set) -> AbstractValue:
    """`{a, b}`, or a list with a `*` in it."""
    avals = expressions.in_turn(
        context, [getattr(p, "value", p) if type(p) is ast.Starred else p for p in node.elts]
    )
    context.locate(node)
    pairs = zip(node.elts, avals, strict=True)
    parts = [
        iteration.take(context, a) if type(p) is ast.Starred else Tuple((a,)) for p, a in pairs
    ]
    if type(node) is ast.Set:
        return methods.filled(context, "set", *parts)
    if all(iteration.is_lazy(part) or iteration.has_known_length(context, part) for part in parts):
        if not any(
            isinstance(aval, Reference)
            for p, aval in zip(node.elts, avals, strict=True)
            if type(p) is ast.Starred
        ):
            items = [item for part in parts for item in iteration.unpack(context, part)]
            return operators.make_tuple(context, items, List)
    result = methods.filled(context, "list")
    for part in parts:
        _call(context, result, "extend", part)
    return result


@functools.lru_cache(maxsize=256)
def _as_generator(node: ast.SetComp) -> ast.GeneratorExp:
    return ast.copy_location(ast.GeneratorExp(node.elt, node.generators), node)


def set_of(context: Context, node: ast.SetComp) -> AbstractValue:
    generator = comprehensions.begin(context, _as_generator(node))
    result = methods.filled(context, "set")
    comprehensions.fold(context, generator, NONE, lambda _, x: _call(context, result, "add", x))
    return result


def for_comprehension(context: Context, outermost: AbstractValue) -> AbstractValue:
    """The empty list that it starts from."""
    if iteration.is_lazy(outermost) or iteration.has_known_length(context, outermost):
        return placement.made(context, List(()))
    return buffers.empty(context, "list")


def repeated(context: Context, items: List, count: Scalar) -> AbstractValue:
    """`items * count`."""
    times = operators.whole_number(context, count, "the count that repeats a list")
    given = buffers.empty(context, "list"), Tuple(items.items), times
    return calls.routine(context, sequence_routines.repeated, *given)


def deep_copy(context: Context, owner: Reference) -> AbstractValue:
    """Of what holds nothing that could be there twice."""
    held = [item.used() or NONE for item in owner.form.listed().values()]
    if any(isinstance(part, Array | Reference) for phi in held for part in descendants(phi)):
        context.fail(
            f"cannot `deepcopy` {owner.describe()} that holds arrays or containers",
            "Write a comprehension, as in `[row.copy() for row in rows]`.",
        )
    return objects.copied(context, owner) if owner.cls else _call(context, owner, "copy")


def _empty_list(
    context: Context, /, *types: AbstractValue, **named: AbstractValue
) -> AbstractValue:
    return buffers.empty(context, "list")


def _empty_dict(
    context: Context, /, *types: AbstractValue, **named: AbstractValue
) -> AbstractValue:
    return buffers.empty(context, "dict")


# As when Numba is switched off, its typed containers are Python's, and their types do not count.
_OF_NUMBA = {("List", "empty_list"): Method(_empty_list), ("Dict", "empty"): Method(_empty_dict)}


def of_numba(cls: type, name: str) -> AbstractValue | None:
    return _OF_NUMBA.get((cls.__name__, name))


def ignores_arguments(callee: AbstractValue) -> bool:
    return callee in _OF_NUMBA.values()
