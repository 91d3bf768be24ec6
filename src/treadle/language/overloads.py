"""Per-target implementations of a helper, and the escape hatches that they may use."""

import types
from collections.abc import Callable
from typing import Any, TypeVar

from treadle.language.intrinsic import intrinsic
from treadle.registry import KINDS

_Function = TypeVar("_Function", bound=Callable[..., Any])

# Put before a device's name when the interpreter stands in for it.
INTERPRETED = "interpreted "

# A reloader may give a function new code and empty its dictionary, without running its module
# again. So the overloads of a module's own functions are here too, each with that run's `__spec__`.
_DECLARED: dict[tuple[Callable[..., Any], str], tuple[object, Callable[..., Any]]] = {}


def overload(function: Callable[..., Any], *, target: str) -> Callable[[_Function], _Function]:
    """Make the decorated function what kernels for one kind of device call for `function`.

    Other targets go on calling `function` itself, and so does the interpreter if the overload
    calls `inline_ptx` or `llvm_intrinsic`.
    """
    if target not in KINDS:
        kinds = " or ".join(f'"{kind}"' for kind in KINDS)
        raise ValueError(f"target must be {kinds}, not {target!r}")
    if not isinstance(function, types.FunctionType):
        raise TypeError(
            f"tr.overload takes a function written in Python, not {function!r}. "
            "Wrap it in a helper, and overload that."
        )

    def register(implementation: _Function) -> _Function:
        setattr(function, overload_attribute(target), (function.__code__, implementation))
        if "<locals>" not in function.__qualname__:
            _DECLARED[function, target] = (function.__globals__.get("__spec__"), implementation)
        return implementation

    return register


def overload_attribute(device: str) -> str:
    return f"_treadle_{device}"


def overload_of(function: types.FunctionType, device: str) -> Any:
    """The implementation for a device, or None. `functools.wraps` does not pass one on."""
    real = device.removeprefix(INTERPRETED)
    code, implementation = function.__dict__.get(overload_attribute(real), (None, None))
    if code is not function.__code__:
        spec, declared = _DECLARED.get((function, real), (None, None))
        if declared is None or spec is not function.__globals__.get("__spec__"):
            return None
        implementation = overload(function, target=real)(declared)
    if real != device and isinstance(implementation, types.FunctionType):
        if {"inline_ptx", "llvm_intrinsic"} & set(implementation.__code__.co_names):
            return None
    return implementation


@intrinsic
def inline_ptx(template: str, dtype: Any, *operands: Any) -> Any:
    """Run PTX on a GPU. `$0` is the result, of type `dtype`, and the operands follow.

    With `dtype=None` there is no result, and the operands start at `$0`.
    """


@intrinsic
def llvm_intrinsic(name: str, dtype: Any, *operands: Any) -> Any:
    """Call an LLVM intrinsic such as "llvm.bitreverse" on numbers, giving a number of `dtype`."""
