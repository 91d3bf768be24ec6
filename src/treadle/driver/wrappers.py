"""What `tr.kernel` and `tr.jit` both make of a function: its name, its pickle and its reloading."""

import functools
import sys
import types
from collections.abc import Callable
from typing import Any

from treadle.capture import texts
from treadle.compiler.job import Options
from treadle.driver.dispatcher import Dispatcher


class Wrapper:
    """A subclass is made from a function and its `Options`."""

    __name__: str
    __qualname__: str
    _dispatcher: Dispatcher
    _dispatching = Dispatcher

    def _wrap(self, function: object, options: Options, maker: str, remedy: str) -> None:
        if not isinstance(function, types.FunctionType):
            cause = f"{maker} takes a function or a lambda, not {type(function).__name__}."
            raise TypeError(f"{cause} {remedy}")
        functools.update_wrapper(self, function)  # type: ignore[arg-type]
        self._dispatcher = self._dispatching(function, options)
        texts.keep_for_kernel(function)
        _join_autoreload()

    def _become(self, new: "Wrapper") -> None:
        """Take on the meaning that a reloaded module gives this name."""
        old = self._dispatcher.function
        self._dispatcher.replace(new._dispatcher.function, new._dispatcher.options)
        if old is not new._dispatcher.function:
            old.__code__ = old.__code__.replace()  # So the stubs that `bind` holds no longer fit.
        functools.update_wrapper(self, new._dispatcher.function)  # type: ignore[arg-type]
        vars(self).pop("_function", None)

    def __reduce__(self) -> str | tuple[Any, ...]:
        """By name if a module has it. A script's goes with its function and source text."""
        from treadle.capture import shipping

        function: Any = sys.modules.get(self.__module__)
        for name in self.__qualname__.split("."):
            function = getattr(function, name, None)
        if function is self and self.__module__ != "__main__":
            return str(self.__qualname__)
        function = self._function if function is self else self._dispatcher.function
        files = shipping.files_behind(function)
        options = self._dispatcher.options
        shipped = shipping.texts_of(files.values())
        return functools.partial(unpickled, type(self)), (function, options, files, shipped)

    @functools.cached_property
    def _function(self) -> types.FunctionType:
        """A copy of the function, under a name by which `pickle` can find it."""
        old = self._dispatcher.function
        new = types.FunctionType(old.__code__, old.__globals__, None, None, old.__closure__)
        for name in (*functools.WRAPPER_ASSIGNMENTS, "__defaults__", "__kwdefaults__"):
            setattr(new, name, getattr(old, name))
        new.__qualname__ += "._function"
        return new


_AUTORELOAD_RULE = (
    lambda old, new: isinstance(old, Wrapper) and type(old) is type(new),
    Wrapper._become,
)


def _join_autoreload() -> None:
    """IPython updates the old objects of a module by these rules, once it has made the new ones."""
    rules = getattr(sys.modules.get("IPython.extensions.autoreload"), "UPDATE_RULES", None)
    if rules is not None and _AUTORELOAD_RULE not in rules:
        rules.append(_AUTORELOAD_RULE)


def unpickled(
    make: Callable[..., Wrapper],
    function: Any,
    options: Options,
    files: dict[str, str],
    shipped: dict[str, texts.Text],
) -> Wrapper:
    from treadle.capture import shipping

    shipping.install(shipped)
    shipping.restore_files(function, files)
    made = make(function, options)
    made.__qualname__ = made.__qualname__.removesuffix("._function")
    return made
