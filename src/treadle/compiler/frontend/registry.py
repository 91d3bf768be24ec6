"""The table from Python's, NumPy's and Treadle's functions to the code that compiles them."""

import sys
import types
from collections import deque
from collections.abc import Callable, Iterator
from operator import attrgetter, itemgetter
from typing import TypeAlias, TypeVar

import numpy as np

from treadle.compiler.frontend.values import AbstractValue

# Takes the context, then the call's arguments as values.
Handler: TypeAlias = Callable[..., AbstractValue]
_Handler = TypeVar("_Handler", bound=Handler)

# By identity, since a callee need not be hashable. The function is kept to keep its id taken.
HANDLERS: dict[int, tuple[object, Handler]] = {}

_FUNCTIONS = (types.FunctionType, types.BuiltinFunctionType, type(np.dot))
_PACKAGES = ("numpy.fft", "numpy.polynomial", "scipy.integrate", "scipy.linalg")
_SUBPACKAGES = "fft interpolate ndimage optimize signal spatial.distance"
_OF_SCIPY = tuple(f"scipy.{name}" for name in _SUBPACKAGES.split())
_OF_NUMPY = (np.errstate, np.vectorize, np.ndarray, np.broadcast, np.nditer, np.poly1d)
_STANDARD = (map, filter, np.ndindex, np.ndenumerate, deque, attrgetter, itemgetter)


def handles(*functions: object) -> Callable[[_Handler], _Handler]:
    """Make the decorated function what a call to any of `functions` compiles to."""

    def register(handler: _Handler) -> _Handler:
        HANDLERS.update({id(function): (function, handler) for function in functions})
        return handler

    return register


def _on_demand(package: str) -> Iterator[types.ModuleType]:
    """Imports, in turn, the handlers of a package's functions that most kernels do without."""
    module: types.ModuleType
    match package:
        case "builtins":
            import treadle.compiler.frontend.reductions as module

            yield module
            import treadle.compiler.frontend.standard_library as module

            yield module
        case "itertools" | "_heapq" | "heapq" | "_bisect" | "_functools" | "functools":
            import treadle.compiler.frontend.standard_library as module

            yield module
        case "copy" | "dataclasses":
            import treadle.compiler.frontend.copies as module

            yield module
        case "math":
            import treadle.compiler.frontend.reductions as module

            yield module
            import treadle.compiler.frontend.additions as module

            yield module
            import treadle.compiler.frontend.standard_library as module

            yield module
        case "_operator":
            import treadle.compiler.frontend.additions as module

            yield module
        case "cmath":
            import treadle.compiler.frontend.complexes.functions as module

            yield module
        case "numpy" | "numpy.linalg" | "numpy.lib.stride_tricks":
            import treadle.compiler.frontend.static_arrays.functions as module

            yield module
            import treadle.compiler.frontend.static_arrays.reshaping as module

            yield module
            import treadle.compiler.frontend.static_arrays.reductions as module

            yield module
            import treadle.compiler.frontend.static_arrays.linear_algebra as module

            yield module
            import treadle.compiler.frontend.complexes.functions as module

            yield module
            import treadle.compiler.frontend.bits as module

            yield module
            import treadle.compiler.frontend.static_arrays.sequences as module

            yield module
            import treadle.compiler.frontend.static_arrays.contraction as module

            yield module
            import treadle.compiler.frontend.static_arrays.library as module

            yield module
        case "treadle.language.ndarrays.basis":
            import treadle.compiler.frontend.static_arrays.library as module

            yield module
        case _ if package.startswith(_PACKAGES):
            import treadle.compiler.frontend.static_arrays.packages as module

            yield from module.register(package)
            yield from module.register_routines(package)
        case _ if package.startswith(_OF_SCIPY):
            import treadle.compiler.frontend.static_arrays.packages as module

            yield from module.register_routines(package)
        case "scipy.special":
            import treadle.compiler.frontend.special_functions as module

            yield module
        case "treadle.language.derivatives":
            import treadle.compiler.frontend.derivatives.functions as module

            yield module
            import treadle.compiler.frontend.derivatives.jacobians as module

            yield module
            import treadle.compiler.frontend.derivatives.pullbacks as module

            yield module
            import treadle.compiler.frontend.derivatives.custom as module

            yield module
        case "treadle.language.parts":
            import treadle.compiler.frontend.parts as module

            yield module
        case "treadle.language.sparsity":
            import treadle.compiler.frontend.sparsity as module

            yield module
        case "treadle.language.placeholders":
            import treadle.compiler.frontend.placeholders as module

            yield module
        case "treadle.language.switches":
            import treadle.compiler.frontend.switches.functions as module

            yield module
        case "treadle.language.values":
            import treadle.compiler.frontend.bits as module

            yield module
            import treadle.compiler.frontend.static_arrays.functions as module

            yield module


def package_of(function: object) -> str:
    """SciPy's ufuncs do not say where they are from, and SciPy is never imported to find out."""
    if any(function is cls for cls in _OF_NUMPY):
        return "numpy"
    if isinstance(function, type):
        return "itertools" if function.__module__ == "itertools" or function in _STANDARD else ""
    if type(function).__module__ == "uarray":  # as those of `scipy.fft` are
        return function.__module__
    if not isinstance(function, (np.ufunc, *_FUNCTIONS)):
        return ""
    special = sys.modules.get("scipy.special")
    if special and vars(special).get(function.__name__) is function:
        return "scipy.special"
    return "numpy" if isinstance(function, np.ufunc) else function.__module__ or ""


def handler_for(function: object) -> Handler | None:
    for _ in () if id(function) in HANDLERS else _on_demand(package_of(function)):
        if id(function) in HANDLERS:
            break
    entry = HANDLERS.get(id(function))
    return entry and entry[1]
