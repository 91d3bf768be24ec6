"""Derivatives that Python asks for. Each is a `tr.jit` function that takes the user's function."""

import ast
import copy
import functools
import re
import types
from collections.abc import Callable
from typing import Any

from treadle.capture.generated import function_from
from treadle.capture.objects import reachable
from treadle.compiler.job import Options
from treadle.driver.jit import Function
from treadle.driver.kernel import options_from
from treadle.driver.wrappers import Wrapper
from treadle.language import derivatives
from treadle.runtime.transfer import arrays_in

# Each takes the function first. `settings` is compiled in.
_BODIES = {
    "grad": "d.differentiated(function, *settings, args, more)",
    "jvp": "d.jvp(function, args, more)",
    "jacobian": "d.jacobian(function, args)",
    "value": "function(*args)",
    "vjp": "d.pulled_back(function, args, settings, *more)",
}


def _innermost(function: Any) -> Any:
    while isinstance(function, derivatives.Gradient | derivatives.Custom | functools.partial):
        function = function.func if isinstance(function, functools.partial) else function._function
    return function.__func__ if isinstance(function, types.MethodType) else function


def _compiled(kind: str, function: Any, settings: Any = None) -> Callable[..., Any]:
    """A lambda that is made again and again has one, and one entry in the cache."""
    inner = _innermost(function)
    options = inner._dispatcher.options if isinstance(inner, Function) else None
    code = getattr(getattr(inner, "__wrapped__", inner), "__code__", None)
    name = f"{code.co_qualname}_{code.co_firstlineno}" if code else type(inner).__qualname__
    return _function(kind, name, code, settings, repr(settings), options)


@functools.lru_cache(maxsize=1024)
def _function(
    kind: str, name: str, _code: object, settings: Any, _spelled: str, options: Options | None
) -> Callable[..., Any]:
    definition = ast.parse(f"def derivative(function, args, more): return {_BODIES[kind]}").body[0]
    assert isinstance(definition, ast.FunctionDef)
    definition.name = re.sub(r"[^0-9A-Za-z]+", "_", f"{kind}_of_{name}")
    made = function_from(definition, {"d": derivatives, "settings": settings})
    plain = options_from(True, False, None, None, None)._replace(is_function=True)
    compiled: Function[..., Any] = Function(made, options or plain)
    compiled._dispatcher._interpreted = False  # Python itself cannot differentiate.
    return compiled


def gradient(function: Any, settings: tuple[Any, ...], args: Any, kwargs: Any) -> Any:
    __tracebackhide__ = True
    return _compiled("grad", function, settings)(function, args, kwargs)


def jvp(function: Any, primals: Any, tangents: Any) -> Any:
    __tracebackhide__ = True
    given = (tuple(each) if isinstance(each, list) else each for each in (primals, tangents))
    return _compiled("jvp", function)(function, *given)


def jacobian(function: Any, x: Any) -> Any:
    __tracebackhide__ = True
    return _compiled("jacobian", function)(function, x, None)


def vjp(function: Any, primals: tuple[Any, ...], has_aux: bool) -> tuple[Any, ...]:
    """The pullback runs the function again, on copies of the arguments as they were."""
    __tracebackhide__ = True
    saved = _copy(primals)
    result = _compiled("value", function)(function, primals, None)
    if has_aux and not (isinstance(result, tuple | list) and len(result) == 2):
        raise TypeError("with `has_aux`, the function must return a pair")
    first = _copy(result[0] if has_aux else result)

    def pullback(cotangent: Any) -> Any:
        __tracebackhide__ = True
        return _compiled("vjp", function, bool(has_aux))(function, _copy(saved), (cotangent, first))

    return (result[0], pullback, result[1]) if has_aux else (result, pullback)


def _copy(given: Any) -> Any:
    """Each array stays of its own kind."""
    arrays = (array for array, _ in arrays_in(given))
    made = {id(a): a.clone() if hasattr(a, "clone") else a.copy() for a in arrays}
    kernels = {id(each): each for each in reachable(given) if isinstance(each, Wrapper)}
    return copy.deepcopy(given, made | kernels)
