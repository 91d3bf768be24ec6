"""Unrolls the short loops that build a list, or that read a list of constants by their counter."""

import ast
import functools

from treadle.compiler.frontend import iteration, scopes
from treadle.compiler.frontend.context import Context, Variables
from treadle.compiler.frontend.values import OUTSIDE, AbstractValue, Compound, List

_MOST_TURNS, _FEW_TURNS, _MOST_NESTED = 32, 8, 2


def for_lists(context: Context, loop: ast.For, iterable: AbstractValue) -> AbstractValue:
    """The iterable of a loop, marked if the loop is to be unrolled."""
    is_range = isinstance(iterable, Compound) and iterable.kind == "range"
    if is_range and context.host and context.host.inference.unrolls and not context.frame.library:
        if len(context.turns) < _MOST_NESTED:
            return iteration.unrolled_if_short(context, iterable, _FEW_TURNS)
    if is_range and any(_is_outside_list(context, name) for name in _subscripted(loop)):
        return iteration.unrolled_if_short(context, iterable, _MOST_TURNS)
    if _always_appends(context.frame.variables, loop):
        most = _MOST_TURNS if len(loop.body) == 1 and type(loop.body[0]) is ast.Expr else _FEW_TURNS
        return iteration.unrolled_if_short(context, iterable, most)
    return iterable


def _always_appends(variables: Variables, loop: ast.For) -> bool:
    """Whether each turn appends to a list, whose length stays known if the loop is unrolled."""
    for node in loop.body:
        match node:
            case ast.Expr(ast.Call(ast.Attribute(ast.Name(name), "append"))):
                if isinstance(variables.get(name), List):
                    return True
            case ast.For() if _always_appends(variables, node):
                return True
    return False


@functools.lru_cache(maxsize=256)
def _subscripted(loop: ast.For) -> tuple[str, ...]:
    """The variables that the counter of an innermost loop subscripts."""
    names = []
    for node in ast.walk(loop):
        match node, loop.target:
            case ast.For() | ast.While(), _ if node is not loop:
                return ()
            case ast.Subscript(ast.Name(name), ast.Name(key)), ast.Name(counter) if key == counter:
                names.append(name)
    return tuple(names)


def _is_outside_list(context: Context, name: str) -> bool:
    found = scopes.peek(context, name)
    return isinstance(found, List) and OUTSIDE in found.identities
