"""Keeps Ctrl-C from breaking what cannot simply be started again."""

import functools
import gc
import sys
import types
from collections.abc import Callable, Iterator
from typing import Any, ParamSpec, TypeVar

_P = ParamSpec("_P")
_Result = TypeVar("_Result")


def interruptible(function: Callable[_P, _Result]) -> Callable[_P, _Result]:
    """Repair what Ctrl-C breaks in imports, before it leaves `function`."""

    @functools.wraps(function)
    def guarded(*args: _P.args, **kwargs: _P.kwargs) -> _Result:
        __tracebackhide__ = True  # from IPython and pytest
        try:
            return function(*args, **kwargs)
        except BaseException as interrupt:  # Python 3.11 wraps one that comes as a class is made.
            _finish(_half_made(interrupt))
            raise

    return guarded


def _frames(interrupt: BaseException) -> Iterator[types.FrameType]:
    entry = interrupt.__traceback__  # The `traceback` module would slow `import treadle`.
    while entry is not None:
        yield entry.tb_frame
        entry = entry.tb_next


def _half_made(interrupt: BaseException) -> list[types.ModuleType]:
    """The compiler's modules whose import it has ended, outermost first."""
    return [
        _owner(frame.f_globals)
        for frame in _frames(interrupt)
        if frame.f_code.co_name == "<module>"
        and (name := str(frame.f_globals.get("__name__"))) not in sys.modules
        and name.partition(".")[0] == "treadle"
    ]


def _owner(namespace: dict[str, Any]) -> types.ModuleType:
    """If no other module holds the one that had this namespace, a copy will do."""
    held = [item for item in gc.get_referrers(namespace) if isinstance(item, types.ModuleType)]
    module = held[0] if held else types.ModuleType("")
    vars(module).update(namespace)
    return module


def _finish(modules: list[types.ModuleType]) -> None:
    """Run each again in its own namespace, so that each finds the others as it did before.

    Python would forget a half-made module and later make another. But modules that import each
    other, as the front end's do, would go on using the first, and so would what it had registered.
    """
    while modules:
        sys.modules.update({module.__name__: module for module in modules})
        module: Any = modules[-1]
        try:
            module.__spec__.loader.exec_module(module)
        except KeyboardInterrupt as again:
            modules += _half_made(again)
            continue
        except Exception:  # The next import of it will say why.
            del sys.modules[module.__name__]
        else:
            package, _, name = module.__name__.rpartition(".")
            if package in sys.modules:
                setattr(sys.modules[package], name, module)
        modules.pop()
