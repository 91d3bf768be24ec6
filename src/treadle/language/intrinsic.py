"""Declares functions whose meaning the compiler or the interpreter supplies."""

import functools
from collections.abc import Callable, Mapping
from contextvars import ContextVar
from typing import Any, TypeVar, cast

_Function = TypeVar("_Function", bound=Callable[..., Any])

# What each function does, by name. Set only in a thread that is interpreting a kernel.
MEANINGS: ContextVar[Mapping[str, Callable[..., Any]]] = ContextVar("meanings")


def intrinsic(declaration: _Function) -> _Function:
    """Keep a declaration's signature and docstring, and refuse calls from outside a kernel."""

    @functools.wraps(declaration)
    def refuse(*args: Any, **kwargs: Any) -> Any:
        raise RuntimeError(f"tr.{declaration.__name__}() can only be called inside a kernel")

    return portable(cast(_Function, refuse))


def portable(function: _Function) -> _Function:
    """An intrinsic that runs as it is written outside a kernel, so that helpers can be tested."""

    @functools.wraps(function)
    def call(*args: Any, **kwargs: Any) -> Any:
        meanings = MEANINGS.get(None)
        return (function if meanings is None else meanings[function.__name__])(*args, **kwargs)

    return cast(_Function, call)


class Jitted:
    """What `tr.jit` makes. Compiled code calls its `__wrapped__`, with arrays that follow NumPy."""
