"""`tr.jit`, which compiles a whole function."""

import functools
import types
from collections.abc import Callable
from typing import Any, Generic, ParamSpec, TypeVar, overload

from treadle.capture import texts
from treadle.compiler.job import Options
from treadle.driver.dispatcher import Compilation, Dispatcher, Range
from treadle.language.intrinsic import Jitted

P = ParamSpec("P")
R = TypeVar("R")


class Function(Jitted, Generic[P, R]):
    """A function that runs compiled, where its arrays are."""

    __name__: str
    __qualname__: str
    __wrapped__: Callable[P, R]

    def __init__(self, function: Callable[P, R], options: Options) -> None:
        if not isinstance(function, types.FunctionType):
            raise TypeError(
                f"tr.jit takes a function or a lambda, not {type(function).__name__}. "
                "Give options by keyword."
            )
        functools.update_wrapper(self, function)
        self._dispatcher = Dispatcher(function, options)
        self._stubs = self._dispatcher.inline_cache(None)
        texts.keep_for_kernel(function)

    def __call__(self, /, *args: P.args, **kwargs: P.kwargs) -> R:
        """Run it."""
        __tracebackhide__ = True
        found: list[Any] = []
        if kwargs or not self._stubs.first(self._dispatcher.function, args, b"", found):
            self._dispatcher.launch(Range(self._stubs, (), None, found), args, kwargs)
        return found[-1] if found else None  # type: ignore[return-value]

    def __repr__(self) -> str:
        return f"<treadle function {self.__qualname__}>"

    def __get__(self, instance: object, owner: type | None = None) -> Any:
        return self if instance is None else types.MethodType(self, instance)

    def compile_for(self, target: str, /, *args: P.args, **kwargs: P.kwargs) -> Compilation:
        """As for a kernel: compile for any target, without running."""
        return self._dispatcher.compile_for(target, Range(self._stubs, ()), args, kwargs)


@overload
def jit(
    function: Callable[P, R], /, *, checks: bool = ..., fastmath: bool = ..., fma: bool | None = ...
) -> Function[P, R]: ...
@overload
def jit(
    *, checks: bool = ..., fastmath: bool = ..., fma: bool | None = ...
) -> Callable[[Callable[P, R]], Function[P, R]]: ...
def jit(
    function: Callable[..., Any] | None = None,
    /,
    *,
    checks: bool = True,
    fastmath: bool = False,
    fma: bool | None = None,
    device: str | None = None,
) -> Any:
    """Compile a function of NumPy code and loops, at its first call for each argument type.

    Its array expressions are fused, and use all the cores. The options are those of `tr.kernel`.
    """
    flags = (bool(checks), bool(fastmath), None if fma is None else bool(fma))
    options = Options(*flags, is_function=True, device=device)
    return (
        functools.partial(Function, options=options)
        if function is None
        else Function(function, options)
    )
