"""Turns a function that host code defines into one of Python's, for a library to compile."""

import types
from collections.abc import Iterator

from treadle.compiler.frontend import heap, static_objects
from treadle.compiler.frontend.context import Context
from treadle.compiler.frontend.values import NONE, AbstractValue, Closure, StaticObject, Tuple


def _nested(
    code: types.CodeType, path: tuple[int, ...]
) -> Iterator[tuple[tuple[int, ...], types.CodeType]]:
    for position, inner in enumerate(code.co_consts):
        if isinstance(inner, types.CodeType):
            yield (*path, position), inner
            yield from _nested(inner, (*path, position))


def _is_of(code: types.CodeType, closure: Closure) -> bool:
    """Several lambdas may start on one line, so the columns of their instructions decide."""
    node = closure.definition
    first, last = (node.lineno, node.col_offset), (node.end_lineno, node.end_col_offset)
    spans = [((a, c), (b, d)) for a, b, c, d in code.co_positions() if a and (c or d)]
    is_inside = all(first <= start and end <= last for start, end in spans)
    is_named = code.co_name == getattr(node, "name", "<lambda>")
    return is_named and code.co_firstlineno == node.lineno and is_inside


def _variable(context: Context, closure: Closure, name: str) -> AbstractValue:
    frame, found = closure.frame, closure.captured.get(name)
    while found is None:
        found = frame.variables.get(name) if name in frame.local_names else frame.captured.get(name)
        if frame.enclosing is None:
            break
        frame = frame.enclosing
    found = found or static_objects.follow(context, frame.function, "cell", name, "cell")
    return heap.current(context, found or NONE)


def parts_of(context: Context, closure: Closure) -> Tuple:
    """The arguments of `compiler/requests.py:closure`."""
    function = closure.frame.function
    found = (each for each in _nested(function.value.__code__, ()) if _is_of(each[1], closure))
    path, code = next(found, ((), None))
    if code is None or closure.defaults:
        context.fail("this function cannot be handed to Python", "Define it outside.")
    cells = tuple(_variable(context, closure, name) for name in code.co_freevars)
    if closure in cells:
        context.fail(
            "a function that calls itself cannot be handed to Python", "Define it outside."
        )
    return Tuple((function, Tuple(tuple(map(StaticObject, path))), *cells))
