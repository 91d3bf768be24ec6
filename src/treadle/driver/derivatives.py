"""Derivatives that Python asks for. Each is a `tr.jit` function that takes the user's function."""

import ast
import collections
import copy
import functools
import re
import sys
import types
from collections.abc import Callable
from typing import Any

import numpy as np

from treadle.capture.arrays import DeviceArray
from treadle.capture.generated import function_from
from treadle.compiler.job import Options
from treadle.driver.jit import Function
from treadle.driver.kernel import options_from
from treadle.driver.skeletons import Skeleton, array_classes
from treadle.language import derivatives

# Each takes the function first. `settings` is compiled in.
_BODIES = {
    "grad": "d.differentiated(function, *settings, args, more)",
    "jvp": "d.jvp(function, args, more)",
    "jacobian": "d.jacobian(function, args)",
    "value": "function(*args)",
    "vjp": "d.pulled_back(function, args, settings, *more)",
}

# The classes with a state of their own, of modules that may not have been imported.
_COPIED = (
    *(("numpy.random", name) for name in ("Generator", "RandomState")),
    *(("random", "Random"), ("collections", "Counter"), ("cupy", "ndarray")),
)


def _innermost(function: Any) -> Any:
    if isinstance(function, functools.partial):
        return _innermost(
            function.args[0] if function.func is derivatives.between else function.func
        )
    if isinstance(function, derivatives.Gradient | derivatives.Jacobian | derivatives.Custom):
        return _innermost(function._function)
    return function.__func__ if isinstance(function, types.MethodType) else function


def _named(kind: str, function: Any) -> tuple[str, object]:
    """A name for what is generated around a function, which errors leave out, and its code."""
    inner = _innermost(function)
    code = getattr(getattr(inner, "__wrapped__", inner), "__code__", None)
    name = f"{code.co_qualname}_{code.co_firstlineno}" if code else type(inner).__qualname__
    return re.sub(r"[^0-9A-Za-z]+", "_", f"_{kind}_of_{name}"), code


def _generated(name: str, text: str, **bindings: Any) -> types.FunctionType:
    definition = ast.parse(f"def {name}{text}").body[0]
    assert isinstance(definition, ast.FunctionDef)
    return function_from(definition, bindings)


def as_function(derivative: Any) -> types.FunctionType:
    """A plain function that calls it, for `tr.jit(tr.grad(f))`."""
    text = "(*args, **kwargs): return function(*args, **kwargs)"
    return _generated(_named("call", derivative)[0], text, function=derivative)


def _compiled(kind: str, function: Any, settings: Any = None) -> Callable[..., Any]:
    """A lambda that is made again and again has one, and one entry in the cache."""
    inner = _innermost(function)
    options = inner._dispatcher.options if isinstance(inner, Function) else None
    return _function(kind, *_named(kind, function), settings, repr(settings), options)


@functools.lru_cache(maxsize=1024)
def _function(
    kind: str, name: str, _code: object, settings: Any, _spelled: str, options: Options | None
) -> Callable[..., Any]:
    text = f"(function, args, more): return {_BODIES[kind]}"
    made = _generated(name, text, d=derivatives, settings=settings)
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
    """The pullback runs the function again, on a copy of all that it could reach, as that was."""
    __tracebackhide__ = True
    saved = _frozen((function, primals))
    result = _compiled("value", function)(function, primals, None)
    if has_aux and not (isinstance(result, tuple | list) and len(result) == 2):
        raise TypeError("with `has_aux`, the function must return a pair")
    first = _frozen(result[0] if has_aux else result)

    def pullback(cotangent: Any) -> Any:
        __tracebackhide__ = True
        return _compiled("vjp", function, bool(has_aux))(*saved(), (cotangent, first()))

    return (result[0], pullback, result[1]) if has_aux else (result, pullback)


def _frozen(root: Any) -> Callable[[], Any]:
    """Each call of this gives a new copy of it as it is now, with all that its functions reach."""
    others = (getattr(sys.modules.get(module), name, None) for module, name in _COPIED)
    classes = (np.ndarray, DeviceArray, set, collections.deque, collections.defaultdict)
    skeleton = Skeleton(root, (*classes, *array_classes(), *filter(None, others)))
    skeleton.watch()
    saved = [*map(_copy, skeleton.leaves)]
    skeleton.release()
    return lambda: skeleton.fill([*map(_copy, saved)]).root


def _copy(leaf: Any) -> Any:
    """An array stays of its own kind."""
    if not hasattr(leaf, "shape"):
        return copy.deepcopy(leaf)
    return leaf.clone() if hasattr(leaf, "clone") else leaf.copy()
