"""`functools.cache` on a recursive helper, which without it might take exponential time.

Its table lasts as long as the outermost call.
"""

import ast
import re
from collections.abc import Sequence

from treadle.compiler.frontend import calls, list_routines, scopes
from treadle.compiler.frontend.context import Context, Frame
from treadle.compiler.frontend.values import AbstractValue, Method, Scalar, StaticObject

_DECORATOR = re.compile(r"(functools\.)?(lru_)?cache\b")


def applies(frame: Frame, arguments: Sequence[AbstractValue]) -> bool:
    definition = frame.definition
    assert isinstance(definition, ast.FunctionDef)
    return (
        any(_DECORATOR.match(ast.unparse(each)) for each in definition.decorator_list)
        and definition.name in scopes.mentioned_names(definition)
        and all(isinstance(aval, Scalar) for aval in arguments)
    )


def call(
    context: Context, function: StaticObject, arguments: Sequence[AbstractValue]
) -> AbstractValue:
    assert context.host is not None
    memos, key = context.host.memos, id(function.value)
    if key in memos:
        return calls.call(context, memos[key], arguments)
    plain = Method(lambda context, *given: calls.call_function(context, function, given, {}, False))
    memos[key] = calls.routine(context, list_routines.cache, plain)
    try:
        with context.holding(memos[key]):
            return calls.call(context, memos[key], arguments)
    finally:
        del memos[key]
