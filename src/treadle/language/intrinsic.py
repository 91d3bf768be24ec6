"""Declares functions whose meaning the compiler supplies."""

import functools
from collections.abc import Callable
from typing import Any, TypeVar, cast

_Function = TypeVar("_Function", bound=Callable[..., Any])


def intrinsic(declaration: _Function) -> _Function:
    """Keep a declaration's signature and docstring, and refuse calls from outside a kernel."""

    @functools.wraps(declaration)
    def refuse(*args: Any, **kwargs: Any) -> Any:
        raise RuntimeError(f"tr.{declaration.__name__}() can only be called inside a kernel")

    return cast(_Function, refuse)
