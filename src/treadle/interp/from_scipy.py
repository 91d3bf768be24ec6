"""What kernels and `tr.to` see in place of SciPy's interpolators.

A conversion runs at every launch. It only wraps the arrays that the object holds at that moment,
so nothing is solved, copied or remembered.
"""

import copy
import math
import sys
from collections.abc import Sequence
from typing import Any, NamedTuple, Self

import numpy as np

from treadle.capture.adapters import adapted
from treadle.capture.arrays import Unusable
from treadle.interp import bases
from treadle.interp.axes import Axis, End, common_fill, filled_with
from treadle.interp.evaluation import Interpolant, in_kernels, nan_at, spread
from treadle.interp.knots import Listed
from treadle.interp.tables import Table
from treadle.language.items import Const, unchecked
from treadle.language.ndarrays.basis import refuse
from treadle.language.primitives import follows_scipy
from treadle.language.values import unroll, vector

_ERROR, _EXTEND = End("error"), End("extend")
_BASES = {"nearest": bases.Step("nearest"), "linear": bases.Linear()}
_SPLINES = ("slinear", "cubic", "quintic")
REBUILD = "Build the interpolator again."


class _InDoublePrecision(Interpolant):
    def _result_type(self, coordinates: list[Any]) -> np.dtype[Any]:
        return np.result_type(np.float64, self._table.dtype)


class ScipyTable(_InDoublePrecision, Table):
    """A table whose coordinates are in double precision too."""

    @classmethod
    def of(cls, table: Any, axes: Sequence[Axis], **fields: Any) -> Self:
        made = cls()
        vars(made).update(
            _table=table,
            _axes=tuple(axes),
            _weak=table.dtype.kind in "biu",
            _fill=common_fill(axes),
            _ndim=len(axes),
            _value_shape=table.shape[len(axes) :],
            **fields,
        )
        return made

    def _at(self, point: tuple[Any, ...], component: tuple[int, ...], *orders: Any) -> Any:
        return super()._at(tuple(np.float64(x) for x in point), component, *orders)


class Curve(_InDoublePrecision):
    """A function of one variable. A subclass gives `_of_order(x, nu, component)`."""

    # Where the axes of the points go among those of a value.
    _axis: Const
    _nu: Const = 0

    def __call__(self, x: Any, nu: int = 0) -> Any:
        """The value, or the derivative of order `nu`."""
        derived = copy.copy(self)
        vars(derived)["_nu"] = nu
        result = derived._evaluate((x,), 0)
        if not self._axis:
            return result
        rank = result.ndim - len(self._value_shape)
        order = (
            *range(rank, rank + self._axis),
            *range(rank),
            *range(rank + self._axis, result.ndim),
        )
        return result.permute(order) if hasattr(result, "permute") else result.transpose(order)

    def derivative(self, nu: int = 1, *, n: int | None = None) -> Any:
        """The function that gives the derivative of this order."""
        return _Derivative(self, nu if n is None else n)

    def _at(self, point: tuple[Any, ...], component: tuple[int, ...]) -> Any:
        return self._checked(point[0], self._nu, component)

    def _point(self, coordinates: tuple[Any, ...]) -> tuple[Any, ...]:
        return super()._point(coordinates[:1] if len(coordinates) == 2 else coordinates)

    def _checked(self, x: Any, nu: int, component: tuple[int, ...]) -> Any:
        if nu < 0:
            raise ValueError(f"the order of a derivative cannot be negative, and is {nu}")
        return self._of_order(np.float64(x), nu, component)

    def _of_order(self, x: Any, nu: int, component: tuple[int, ...]) -> Any:
        raise NotImplementedError


@in_kernels(Curve.__call__)
def _value(self: Curve, x: Any, nu: int = 0) -> Any:
    if isinstance(x, (np.ndarray, list, tuple)) and np.ndim(x):
        values = np.array([self._checked(each, nu, ()) for each in np.ravel(x)])
        values = values.reshape(*np.shape(x), *self._value_shape)
        if len(self._value_shape) == 0 or not self._axis:
            return values
        if np.ndim(x) > 1:
            refuse("in a kernel, an interpolator along a later axis takes a line of points at most")
        return np.moveaxis(values, 0, self._axis)
    return self._checked(x, nu, ())


class _Derivative(NamedTuple):
    curve: Curve
    order: Const

    def __call__(self, x: Any, nu: int = 0) -> Any:
        return self.curve(x, self.order + nu)


class Grid(ScipyTable):
    """A `RegularGridInterpolator`. It takes one point, as SciPy does, or its coordinates."""

    # A fill value with one number for each component, which is added to a fill of zero. Or None.
    _fill_array: Any

    def _unpacked(self, given: tuple[Any, ...]) -> tuple[Any, ...]:
        if len(given) != 1 or isinstance(given[0], int | float | np.generic):
            return given
        if isinstance(given[0], tuple):
            return given[0]
        points = np.asarray(given[0]) if isinstance(given[0], list) else given[0]
        shape = adapted(points).shape
        if shape[-1:] != (self._ndim,) or (self._ndim == 1 and len(shape) == 1):
            return (points,)
        return tuple(points[..., axis] for axis in range(self._ndim))

    def _point(self, coordinates: tuple[Any, ...]) -> tuple[Any, ...]:
        if len(coordinates) == 1 and isinstance(coordinates[0], (tuple, list)):
            return super()._point(tuple(coordinates[0]))
        if len(coordinates) == 1 and isinstance(coordinates[0], np.ndarray):
            return tuple(vector(coordinates[0], self._ndim))
        return super()._point(coordinates)

    def _in_kernel(self, coordinates: tuple[Any, ...]) -> Any:
        """SciPy takes a list or an array for points in rows, even if it is just one."""
        if len(coordinates) == 1 and isinstance(coordinates[0], (list, np.ndarray)):
            points = np.asarray(coordinates[0])
            if points.ndim > 1 or follows_scipy():
                rows = points.reshape(-1, self._ndim)
                values = np.array([self._at(self._point((row,)), ()) for row in rows])
                return values.reshape(*(points.shape[:-1] or (-1,)), *self._value_shape)
        return super()._in_kernel(coordinates)

    def _outside(self, point: Any, limits: Any, component: tuple[int, ...], shape: Any) -> Any:
        if self._axes[0].below.rule == "error":  # SciPy counts NaN as out of bounds.
            for number in unroll(range(self._ndim)):
                if math.isnan(point[number]):
                    raise ValueError(f"nan is outside the range of axis {number}")
        result = super()._outside(point, limits, component, shape)
        return result if self._fill_array is None else result + self._fill_array[component]


class Pieces(Curve):
    """A `PPoly`, such as a `CubicSpline`. `_table[k, cell]` goes with the k-th highest power."""

    _knots: Listed
    _terms: Const
    _extrapolate: str  # "periodic", "extend" or "nan"

    def _of_order(self, x: Any, nu: int, component: tuple[int, ...]) -> Any:
        shape: Any = () if len(component) else self._value_shape
        cells = self._table.shape[1]
        low, high = self._knots.bounds(cells + 1)
        if self._extrapolate == "periodic":
            x = low + (x - low) % (high - low)
        if not (x == x if self._extrapolate == "extend" else low <= x <= high):
            return spread(nan_at((x,)), shape)
        cell = self._knots.search(x, 0, cells)
        distance, total = x - self._knots.at(cell), spread(np.float64(0), shape)
        for term in unroll(range(self._terms)):
            power, factor = self._terms - 1 - term, 1.0
            for lost in unroll(range(power)):
                factor *= power - lost if lost < nu else 1
            with unchecked():
                entry = self._table[(term, cell, *component)]
            entry = entry if len(shape) == 0 else vector(entry, shape)
            if power >= nu:
                total = (total * distance if term else total) + factor * entry
        return total


def from_regular_grid(given: Any) -> Grid | Unusable:
    if refused := overridden(given, "RegularGridInterpolator"):
        return refused
    method, grid, table = given.method, given.grid, given.values
    spline = getattr(given, "_spline", None) if method in _SPLINES else None
    if spline is None and method not in _BASES:
        return Unusable(
            f'a RegularGridInterpolator with the method "{method}" and no stored coefficients',
            'Build it with "nearest", "linear", "slinear", "cubic" or "quintic".',
        )
    fill, fill_array = given.fill_value, None
    if given.bounds_error or fill is None:
        end = _ERROR if given.bounds_error else _EXTEND
    else:
        if not isinstance(fill, float):
            fill = np.asarray(fill)
            if fill.ndim:
                fill_array = np.broadcast_to(fill, table.shape[len(grid) :])
            fill = 0.0 if fill.ndim else fill.item() + 0.0
        end = filled_with(fill)

    # Any grid may be even, and a wrong guess at a cell costs little beside the search that follows.
    if spline is None:
        sizes, basis = tuple(map(len, grid)), _BASES[method]
        axes = [
            Axis(Listed(knots, True), basis if len(knots) > 1 else bases.Single(), end, end)
            for knots in grid
        ]
    else:
        table, pairs = spline.c, list(zip(spline.t, map(int, spline.k), strict=True))
        sizes = tuple([len(knots) - degree - 1 for knots, degree in pairs])
        axes = [Axis(Listed(t, True), bases.Spline(degree), end, end) for t, degree in pairs]
    if not isinstance(table, np.ndarray) or table.shape[: len(sizes)] != sizes or 0 in sizes:
        return Unusable("a RegularGridInterpolator whose values do not fit its grid", REBUILD)
    return Grid.of(table, axes, _fill_array=fill_array)


def from_piecewise(given: Any) -> Pieces | Unusable:
    if refused := overridden(given, "PPoly"):
        return refused
    table, knots, extrapolate = given.c, given.x, given.extrapolate
    if table.ndim < 2 or 0 in table.shape[:2] or knots.shape != (table.shape[1] + 1,):
        return Unusable(f"a {type(given).__name__} whose `c` does not fit its `x`", REBUILD)
    if knots[-1] < knots[0]:
        return Unusable("a PPoly with descending breakpoints", "Build it with rising ones.")
    rule = "periodic" if extrapolate == "periodic" else "extend" if extrapolate else "nan"
    converted = Pieces()
    vars(converted).update(
        _table=table,
        _knots=Listed(knots, True),
        _terms=len(table),
        _extrapolate=rule,
        _axis=given.axis,
        _ndim=1,
        _value_shape=table.shape[2:],
    )
    return converted


def overridden(given: Any, base: str) -> Unusable | None:
    if type(given).__call__ is getattr(sys.modules["scipy.interpolate"], base).__call__:
        return None
    return Unusable(
        f"a {type(given).__name__}, a SciPy interpolator with a `__call__` of its own",
        "Register a conversion for it with `tr.adapt`.",
    )
