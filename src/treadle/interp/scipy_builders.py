"""What a `tr.jit` function runs in place of the constructors of SciPy's interpolators.

SciPy fits the coefficients, and the result is what `from_scipy.py` would make of its object.
"""

import math
from collections.abc import Callable
from typing import Any

import numpy as np
from scipy import interpolate

from treadle.interp import bases
from treadle.interp.axes import Axis, End
from treadle.interp.from_scipy import Pieces
from treadle.interp.knots import Listed
from treadle.interp.scipy_splines import Samples
from treadle.language.ndarrays.basis import in_library, refuse

_DEGREES = {"slinear": 1, "quadratic": 2, "cubic": 3}


def scipy_interpolate(name: str, /, *given: Any, **named: Any) -> Any:
    """Python runs this. It gives the knots and the coefficients."""
    made = getattr(interpolate, name)(*given, **named)
    return (made.t if isinstance(made, interpolate.BSpline) else made.x), made.c


def _line(y: Any) -> Any:
    if np.ndim(y) != 1:
        refuse("build an interpolator of several curves beforehand, or use `treadle.interp`")
    return np.asarray(y)


def _curve(cls: Any, **fields: Any) -> Any:
    made = cls()
    for name, value in (fields | {"_axis": 0, "_ndim": 1, "_value_shape": ()}).items():
        object.__setattr__(made, name, value)
    return made


def _cubic(name: str, extrapolate: Any, x: Any, y: Any, **named: Any) -> Any:
    knots, table = in_library(scipy_interpolate, name, x, _line(y), **named)
    rule = extrapolate if isinstance(extrapolate, str) else "extend" if extrapolate else "nan"
    return _curve(Pieces, _table=table, _knots=Listed(knots, True), _terms=4, _extrapolate=rule)


def _cubic_spline(x: Any, y: Any, *, bc_type: Any = "not-a-knot", extrapolate: Any = None) -> Any:
    if isinstance(bc_type, str) and bc_type == "periodic":
        refuse("build a periodic spline beforehand, or use `treadle.interp`")
    return _cubic(
        "CubicSpline", True if extrapolate is None else extrapolate, x, y, bc_type=bc_type
    )


def _pchip(x: Any, y: Any, *, extrapolate: Any = None) -> Any:
    return _cubic("PchipInterpolator", True if extrapolate is None else extrapolate, x, y)


def _akima(x: Any, y: Any, *, extrapolate: Any = None) -> Any:
    return _cubic("Akima1DInterpolator", False if extrapolate is None else extrapolate, x, y)


def _ends(bounds_error: Any, fill_value: Any) -> Any:
    if isinstance(fill_value, str):
        if bounds_error or fill_value != "extrapolate":
            raise ValueError("Cannot extrapolate and raise at the same time.")
        return End("extend"), End("extend")
    if bounds_error is None or bounds_error:
        return End("error"), End("error")
    below, above = fill_value if isinstance(fill_value, tuple) else (fill_value, fill_value)
    return End("fill", float(below)), End("fill", float(above))


def _interp1d(
    x: Any, y: Any, kind: Any = "linear", *, bounds_error: Any = None, fill_value: Any = math.nan,
    assume_sorted: Any = False,
) -> Any:  # fmt: skip
    if len(x) != len(y) or len(x) < 2:
        raise ValueError("x and y must be equal in length, with at least two entries.")
    order = np.arange(len(x)) if assume_sorted else np.argsort(x, kind="stable")
    knots, table = np.asarray(x, np.float64)[order], _line(y)[order] * np.float64(1)
    basis: Any = bases.Linear()
    if kind in _DEGREES:
        basis = bases.Spline(_DEGREES[kind])
        knots, table = in_library(
            scipy_interpolate, "make_interp_spline", knots, table, basis.degree
        )
    elif kind != "linear":
        refuse("build an `interp1d` of this kind beforehand, or use `treadle.interp`")
    axes = (Axis(Listed(knots, True), basis, *_ends(bounds_error, fill_value)),)
    return _curve(Samples, _table=table, _axes=axes, _weak=False, _fill=None, _fill_arrays=None)


BUILDERS: dict[type, Callable[..., Any]] = {
    interpolate.CubicSpline: _cubic_spline,
    interpolate.PchipInterpolator: _pchip,
    interpolate.Akima1DInterpolator: _akima,
    interpolate.interp1d: _interp1d,
}
