"""The functions of `np.fft`, `np.polynomial` and parts of SciPy, once a kernel reaches one."""

import functools
import sys
from collections.abc import Callable, Iterator
from types import ModuleType
from typing import Any

import numpy as np

from treadle.compiler.frontend import calls, operators
from treadle.compiler.frontend.context import Context
from treadle.compiler.frontend.registry import HANDLERS, handles
from treadle.compiler.frontend.static_arrays import library, vectors
from treadle.compiler.frontend.values import AbstractValue, StaticObject, Tuple, is_none, literal
from treadle.compiler.ir.types import FLOAT64
from treadle.language.ndarrays import fourier, matrices, polynomials, statistics

_WRITTEN = {
    fourier: "fft ifft fft2 ifft2 rfft irfft fftfreq rfftfreq fftshift ifftshift",
    polynomials: "polyval chebval legval hermval",
    statistics: "trapezoid cumulative_trapezoid",
    matrices: "solve solve_triangular cholesky cho_factor cho_solve expm",
}
_AS_IN_NUMPY = ("det", "inv", "norm")
_QUADRATURES = ("chebgauss", "hermegauss", "hermgauss", "laggauss", "leggauss")
_MOST_NODES = 100  # NumPy has tested no more.


def _quadrature(rule: Callable[[int], Any], context: Context, deg: AbstractValue) -> AbstractValue:
    """NumPy works out the nodes and weights at compile time."""
    count = operators.known_integer(context, deg, "the number of nodes")
    if not 1 <= count <= _MOST_NODES:
        context.fail(f"in a kernel, a quadrature has 1 to {_MOST_NODES} nodes")
    rows = ([*map(literal, row.tolist())] for row in rule(count))
    return Tuple(tuple(vectors.from_numbers(context, (count,), r, (FLOAT64, False)) for r in rows))


def _as_in_numpy(
    name: str, context: Context, /, *avals: AbstractValue, **named: AbstractValue
) -> AbstractValue:
    return calls.call(context, StaticObject(getattr(np.linalg, name)), avals, named)


def register(package: str) -> Iterator[ModuleType]:
    """Say what the functions of a module compile to."""
    module = sys.modules[package.partition("._")[0]]
    handlers: dict[str, Callable[..., AbstractValue]] = {
        name: functools.partial(library.call, getattr(routines, name))
        for routines, names in _WRITTEN.items()
        for name in names.split()
    }
    handlers |= {name: functools.partial(_as_in_numpy, name) for name in _AS_IN_NUMPY}
    for name, function in vars(module).items():
        if name in _QUADRATURES or name in handlers:
            handles(function)(handlers.get(name) or functools.partial(_quadrature, function))
    yield module


def _of_scipy(
    routine: Callable[..., Any], context: Context, /, *avals: AbstractValue, **named: AbstractValue
) -> AbstractValue:
    found = library.call(routine, context, *avals, **named)
    if is_none(found):
        context.fail("in a kernel, this function of SciPy does not take such arguments")
    return found


def register_routines(package: str) -> Iterator[ModuleType]:
    """Likewise for those of `scipy_routines.py` that have no meaning yet."""
    if package.startswith("scipy."):
        from treadle.language.ndarrays.scipy_routines import ROUTINES

        module = sys.modules[package.partition("._")[0]]
        for name, function in vars(module).items():
            routine = ROUTINES.get(f"scipy.{package.split('.')[1]}.{name}")
            if routine and id(function) not in HANDLERS:
                handles(function)(functools.partial(_of_scipy, routine))
        yield module
