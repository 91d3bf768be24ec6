"""Conversions from foreign classes to objects that a kernel can hold."""

import ctypes
import functools
import operator
import sys
import types
from collections.abc import Callable
from typing import Any, TypeVar, overload

import numpy as np

from treadle.capture import torch_modules
from treadle.capture.arrays import DeviceArray, Unusable
from treadle.capture.overrides import refusal_of
from treadle.hooks import FOREIGN_ARRAYS, SCIPY_INTERPOLATORS, SCIPY_SPLINES

_Convert = TypeVar("_Convert", bound=Callable[[Any], Any])

_CONVERSIONS: dict[type, Callable[[Any], Any]] = {}
# Rises with each registration, so that prepared launches notice.
EDITION = ctypes.c_uint64()

# The classes of `scipy.interpolate` that need no registration, with where their conversions are.
_OF_SCIPY = {
    "PPoly": (SCIPY_INTERPOLATORS, "from_piecewise"),
    "RegularGridInterpolator": (SCIPY_INTERPOLATORS, "from_regular_grid"),
    "interp1d": (SCIPY_SPLINES, "from_interp1d"),
    "BSpline": (SCIPY_SPLINES, "from_b_spline"),
    "UnivariateSpline": (SCIPY_SPLINES, "from_univariate"),
    "BivariateSpline": (SCIPY_SPLINES, "from_bivariate"),
}
_FROZEN = ("rv_continuous_frozen", "rv_discrete_frozen")  # of `scipy.stats`
_UNNAMED = Unusable("a distribution that `scipy.stats` does not name", "Write out its formula.")

_CACHED, _WRAPPED = type(functools.cache(id)), operator.attrgetter("__wrapped__")
_PROTOCOLS = ("__dlpack__", "__cuda_array_interface__", "__array_interface__")
# These have buffers, but are single values.
_C_VALUES = (ctypes.Structure, ctypes.Union, ctypes._SimpleCData, ctypes._Pointer)
_has_buffer = ctypes.PYFUNCTYPE(ctypes.c_int, ctypes.py_object)(
    ("PyObject_CheckBuffer", ctypes.pythonapi)
)

_PLAIN = frozenset(
    {int, float, bool, str, tuple, type, types.FunctionType, types.ModuleType, np.ndarray}
)


@overload
def adapt(cls: type) -> Callable[[_Convert], _Convert]: ...
@overload
def adapt(cls: type, convert: _Convert) -> _Convert: ...
def adapt(cls: type, convert: Callable[[Any], Any] | None = None) -> Any:
    """Register `convert(instance)` as what kernels and `tr.to` see for `cls` and its subclasses.

    Usable as a decorator. The conversion runs at every launch, so it should not copy data.
    """
    if not isinstance(cls, type):
        raise TypeError(f"tr.adapt takes a class first, not {type(cls).__name__}")
    if convert is None:
        return lambda function: adapt(cls, function)
    _CONVERSIONS[cls] = convert
    EDITION.value += 1
    return convert


def conversion_for(value: Any) -> Callable[[Any], Any] | None:
    """The conversion registered for a value's class, or a viewer of another library's array.

    For a class whose own methods a kernel would ignore, it gives `Unusable`.
    """
    if _CONVERSIONS and (convert := _registered(type(value))):
        return lambda instance: _viewed(convert(instance))
    return _viewer(value)


def _registered(cls: type) -> Callable[[Any], Any] | None:
    return next((_CONVERSIONS[base] for base in cls.__mro__ if base in _CONVERSIONS), None)


def converted(value: Any) -> Any:
    """As `adapted`, but another library's array stays as it is."""
    convert = _registered(type(value)) if _CONVERSIONS else None
    value = value if convert is None else convert(value)
    return torch_modules.as_plain(value) if torch_modules.is_module(type(value)) else value


def _viewer(value: Any) -> Callable[[Any], Any] | None:
    cls = type(value)
    if cls in _PLAIN:
        return None
    if str(cls.__module__).startswith("numba."):
        from treadle.capture import numba_objects

        if of_numba := numba_objects.conversion_for(cls):
            return of_numba
    if issubclass(cls, DeviceArray | type):
        return None
    if issubclass(cls, getattr(sys.modules.get("torch"), "Tensor", ())):
        of_tensor: Callable[[Any], Any] = FOREIGN_ARRAYS.load().viewer(cls)
        return of_tensor
    if (refused := refusal_of(cls)) is not None:
        return lambda instance: refused
    if issubclass(cls, np.void) and value.dtype.names:
        return np.asarray  # a view with no axes
    if issubclass(cls, np.ndarray | np.generic):
        return None
    if torch_modules.is_module(cls):
        return torch_modules.as_plain
    if cls is _CACHED:
        return _WRAPPED
    for name, (home, function) in _OF_SCIPY.items() if "scipy.interpolate" in sys.modules else ():
        if issubclass(cls, getattr(sys.modules.get("scipy.interpolate"), name, ())):
            convert: Callable[[Any], Any] = getattr(home.load(), function)
            return convert
    if cls is np.poly1d or str(cls.__module__).startswith("numpy.polynomial."):
        from treadle.language import polynomial_objects

        return polynomial_objects.from_numpy if cls in polynomial_objects.CLASSES else None
    if cls.__name__ in _FROZEN and cls.__module__.startswith("scipy.stats."):
        from treadle.language import distributions

        return lambda frozen: distributions.from_scipy(frozen) or _UNNAMED
    sparse = sys.modules.get("scipy.sparse")
    if issubclass(cls, (getattr(sparse, "spmatrix", ()), getattr(sparse, "sparray", ()))):
        from treadle.language.sparse_matrices import from_scipy

        return from_scipy
    own = getattr(value, "__dict__", ()) if cls.__dictoffset__ else ()
    lends = any(hasattr(cls, name) or name in own for name in _PROTOCOLS)
    lends = lends or issubclass(cls, getattr(sys.modules.get("pyopencl.array"), "Array", ()))
    if not (lends or (_has_buffer(value) and not issubclass(cls, _C_VALUES))):
        return None
    viewer: Callable[[Any], Any] = FOREIGN_ARRAYS.load().viewer(cls)
    return viewer


def _viewed(value: Any) -> Any:
    view = _viewer(value)
    return value if view is None else view(value)


def adapted(value: Any) -> Any:
    """The value after its class's conversion, or the value itself."""
    convert = conversion_for(value)
    return value if convert is None else convert(value)
