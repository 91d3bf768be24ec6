"""`Interpolator`: chooses the knots and the basis of each axis, and prepares the table."""

import copy
from collections.abc import Sequence
from typing import Any

import numpy as np

from treadle.interp import bases, building, padding, single_points
from treadle.interp.axes import ABRUPT, Axis, End, common_fill, reach_of
from treadle.interp.buckets import buckets_for
from treadle.interp.evaluation import in_kernels
from treadle.interp.knots import Counting, Even, Listed
from treadle.interp.settings import (
    DEGREES,
    HERMITE,
    STEPS,
    Setting,
    is_followed,
    numbers_in,
    read_settings,
)
from treadle.interp.splines import knot_vector
from treadle.interp.tables import Table
from treadle.language.values import unroll
from treadle.runtime.transfer import to
from treadle.tensor.placement import HOST, placement_of


class Interpolator(Table):
    """Samples on a grid as a function of real coordinates, for kernels and for whole arrays.

    `axes` has the knots of each axis, or None for 0, 1, 2, ...; further axes of `values` make each
    sample a vector. `kind`, `boundary` and `outside` hold for all axes, or have an entry for each.
    An entry of `outside` may be a pair (below, above). `slopes` is for the kind "hermite". The
    boundary "grid-constant" blends the edges into a number that `outside` gives.

    Kinds that solve for no coefficients use `values` in place, on whichever device it is.

    Knots may rise or fall. Even ones are looked up in constant time, and others through an index of
    16 bytes a knot. An axis may have one point; otherwise a not-a-knot spline needs three if it is
    quadratic, and four if cubic. "nearest" takes the lower sample at a tie. Past its ends "lanczos"
    repeats the end sample, unless `boundary` is "reflect" or "periodic". A coordinate is inside to
    within 16 epsilons of float64, or 4 of float32, times the knots' size, and 1/64 cell at most.
    """

    __module__ = "treadle.interp"

    adjoint_of: str | None
    """For `vjp` of a formula: the attribute that `add_adjoint` gives gradients for, if any."""
    _kinds: tuple[str, ...]
    _tensor_shape: tuple[int, ...] | None
    # For gradients: the values unless they are the table, the knots as given, and the slopes.
    _samples: tuple[Any, Any, Any] | None = None
    _settings: tuple[Setting, ...]  # without their knots

    def __init__(
        self,
        values: Any,
        axes: Any = None,
        kind: str | Sequence[str] = "linear",
        outside: str | complex | np.number[Any] | Sequence[Any] = "error",
        *,
        boundary: str | Sequence[str] = "not-a-knot",
        slopes: Any = None,
    ) -> None:
        vars(self).update(_fields(values, axes, kind, outside, boundary, slopes))

    @staticmethod
    def _flexible_fields(
        values: Any,
        axes: Any = None,
        kind: Any = "linear",
        outside: Any = "error",
        *,
        boundary: Any = "not-a-knot",
        slopes: Any = None,
    ) -> dict[str, Any]:
        """For `torch.compile`, which needs the same form from fake tensors as from real ones."""
        return _fields(values, axes, kind, outside, boundary, slopes, True)

    def __repr__(self) -> str:
        ranges = f"kind={self._kinds}, value shape={self._value_shape}"
        return f"<Interpolator: {ranges}, on {placement_of([self]).device}>"

    def add_adjoint(self, into: Any, weight: Any, *coordinates: Any) -> None:
        """In a kernel, add `weight` times the derivative of `self(*coordinates)` by `values`."""
        raise RuntimeError("`add_adjoint` can only be called inside a kernel")

    def _parts(self) -> building.Samples:
        """What it is differentiated by, in compiled code."""
        if self._samples is None:
            if self.adjoint_of is None:
                raise TypeError("to differentiate by this interpolator, build it in the function")
            return building.Samples(self._table, (None,) * self._ndim, None)
        values, knots, slopes = self._samples
        return building.Samples(self._table if values is None else values, knots, slopes)

    def _from_parts(self, parts: building.Samples) -> "Interpolator":
        made = copy.copy(self)
        if self.adjoint_of is not None and all([x is None for x in parts.axes]):  # noqa: C419
            object.__setattr__(made, "_table", parts.values)
            return made
        pairs = zip(self._settings, parts.axes, strict=True)
        _build(made, parts.values, parts.slopes, tuple(s._replace(points=x) for s, x in pairs))
        object.__setattr__(made, "_fill", self._fill)
        return made

    def _evaluate(self, coordinates: tuple[Any, ...], order: int) -> Any:
        # A subclass may read something that changes.
        if type(self) is Interpolator and type(self._table) is np.ndarray:
            result = single_points.evaluate(self, coordinates, order)
            if result is not None:
                return result
        return super()._evaluate(coordinates, order)

    def _folded(self, point: tuple[Any, ...]) -> tuple[Any, ...]:
        if self._tensor_shape is not None and self._table.shape != self._tensor_shape:
            raise ValueError("the interpolator's tensor of values has changed its shape")
        return super()._folded(point)


@in_kernels(Interpolator.add_adjoint)
def _add_adjoint(self: Interpolator, into: Any, weight: Any, *coordinates: Any) -> None:
    if self.adjoint_of is None:
        raise TypeError("coefficients that are solved for have no gradient for the values")
    if into.shape != self._table.shape:
        raise ValueError("`add_adjoint` needs an array with the shape of the values")
    self._add_adjoint(into, weight, self._point(coordinates))


def _fields(
    given: Any,
    axes: Any,
    kind: Any,
    outside: Any,
    boundary: Any,
    slopes: Any,
    flexible: bool = False,
) -> dict[str, Any]:
    """If it is `flexible`, or its knots are followed, nothing is chosen by looking at them."""
    values = numbers_in(given, "`values`")
    settings = read_settings(values, axes, kind, boundary, outside)
    kinds = tuple(str(setting.kind) for setting in settings)
    if (slopes is None) == (kinds[0] == "hermite"):
        raise ValueError('axis 0: `slopes` and the kind "hermite" must be given together')
    solves = any(kind in DEGREES or kind in HERMITE for kind in kinds)
    device = placement_of([values]).device
    # Autograd has to find a tensor itself, and a view of another library's GPU array holds only
    # for the stream that is current. Of other arrays, a view's shape cannot be changed.
    is_lent = hasattr(given, "requires_grad") or is_followed(given)
    is_lent = is_lent or (device != HOST.device and values is not given)
    own, samples = given if is_lent else values[...], None
    if slopes is not None and not hasattr(slopes, "requires_grad") and not is_followed(slopes):
        slopes = numbers_in(slopes, "`slopes`")
    bare = tuple(each._replace(points=None, descending=False, precision=0.0) for each in settings)
    if flexible or any(is_followed(setting.points) for setting in settings):
        there = [s if is_followed(s.points) else to(s, device) for s in settings]
        table, lists = building.prepared(own, slopes, tuple(there))
        planned: Any = building.axes_for(values.shape, settings, lists)
    else:
        follows = is_followed(given) or is_followed(slopes)
        table, planned = _planned(own, values, slopes, settings, solves, follows, device)
        if not (solves and follows):
            knots = [s.points[::-1].copy() if s.descending else s.points for s in settings]
            kept = [None if x is None or not solves else _copied(x) for x in (values, slopes)]
            samples = to((kept[0], tuple(knots), kept[1]), device)
    return {
        "_table": table,
        "_axes": planned,
        "_weak": values.dtype.kind in "biu",
        "_fill": common_fill(planned),
        "_ndim": len(settings),
        "_value_shape": values.shape[len(settings) :],
        "_kinds": kinds,
        "_tensor_shape": values.shape if is_lent and table is given else None,
        "adjoint_of": None if solves else "_table",
        "_samples": samples,
        "_settings": bare,
    }


def _copied(array: Any) -> Any:
    return numbers_in(array, "an array").copy()


def _planned(
    own: Any,
    values: Any,
    slopes: Any,
    settings: list[Setting],
    solves: bool,
    follows: bool,
    device: str,
) -> tuple[Any, Any]:
    """The table and the axes. `own` is the array that `values` is a view of."""
    is_whole = values.dtype.kind in "biu"
    dtype = np.dtype(np.float64) if is_whole else np.result_type(values.dtype, np.float32)
    settings = [_extended(each, values.shape[n], dtype) for n, each in enumerate(settings)]
    planned = [_plan_axis(n, each, values.shape[n], dtype) for n, each in enumerate(settings)]
    planned = _with_margins(planned, settings, values.shape)
    if not solves:
        return own, to(tuple(planned), device)
    # Only the unevenness of a spline's knots counts.
    settings = [
        each
        if each.kind in HERMITE or isinstance(axis.basis, bases.Spline)
        else each._replace(points=None)
        for each, axis in zip(settings, planned, strict=True)
    ]
    if follows:
        table = building.solved(own, slopes, to(tuple(settings), device))
    else:
        with np.errstate(over="ignore", invalid="ignore"):
            table = np.ascontiguousarray(_solved(to(values, "cpu"), slopes, settings, dtype), dtype)
        if not np.isfinite(table).all():
            raise ValueError(f"the coefficients overflow {dtype}: rescale the values")
        table = to(table, device)
    return table, to(tuple(axis._replace(descending=False, padding=0) for axis in planned), device)


@in_kernels(Interpolator.__init__)
def _initialise(
    self: Interpolator,
    values: Any,
    axes: Any = None,
    kind: Any = "linear",
    outside: Any = "error",
    *,
    boundary: Any = "not-a-knot",
    slopes: Any = None,
) -> None:
    values = np.asarray(values)
    settings = building.settings_for(values, axes, kind, boundary, outside)
    _build(self, values, None if slopes is None else np.asarray(slopes), settings)
    if not isinstance(outside, (str, tuple, list)):
        object.__setattr__(self, "_fill", settings[0].below.fill)


def _build(self: Interpolator, values: Any, slopes: Any, settings: Any) -> None:
    table, lists = building.prepared(values, slopes, settings)
    knots = tuple(setting.points for setting in settings)
    for name, field in unroll(
        (
            ("_table", table),
            ("_axes", building.axes_for(values.shape, settings, lists)),
            ("_weak", values.dtype.kind in "biu"),
            ("_fill", None),
            ("_ndim", len(settings)),
            ("_value_shape", values.shape[len(settings) :]),
            ("_kinds", tuple(setting.kind for setting in settings)),
            ("_tensor_shape", None),
            ("adjoint_of", None if building.solves(settings) else "_table"),
            ("_samples", (values, knots, slopes)),
            ("_settings", tuple(setting._replace(points=None) for setting in settings)),
        )
    ):
        object.__setattr__(self, name, field)


def _extended(setting: Setting, count: int, dtype: np.dtype[Any]) -> Setting:
    if not padding.width_of(setting):
        return setting
    is_even = setting.points is None or _evenness(setting, dtype)[0]
    return padding.with_more_knots(setting, count, is_even)


def _plan_knots(setting: Setting, dtype: np.dtype[Any]) -> Any:
    points, kind = setting.points, setting.kind
    if points is None:
        return Counting()
    is_even, nearly_even = _evenness(setting, dtype)
    if is_even and kind not in STEPS and kind not in HERMITE:
        first, last = float(points[0]), float(points[-1])
        even = Even(first, last, (len(points) - 1) / (last - first))
        return even if kind in DEGREES else even._replace(rounding=_rounding(even, points))
    if kind in DEGREES:
        degree = DEGREES[kind]
        points = knot_vector(points, degree)
        return Listed(points, False, buckets_for(points[degree:-degree]))
    return Listed(
        points, nearly_even, None if nearly_even or len(points) < 2 else buckets_for(points)
    )


def _rounding(even: Even, points: Any) -> float:
    """The least with which `Even.cell` knows each of these knots, and a rounding to spare."""
    positions = (points[1:] - even.first) * even.cells_per_unit
    errors = np.abs(positions - np.arange(1, len(points)))
    scales = abs(even.first) * even.cells_per_unit + 2 * positions
    return float((errors / scales).max() + np.finfo(np.float64).eps / 2)


def _plan_axis(number: int, setting: Setting, count: int, dtype: np.dtype[Any]) -> Axis:
    kind, knots, width = setting.kind, _plan_knots(setting, dtype), padding.width_of(setting)
    count += 2 * width
    basis = bases.for_kind(str(kind), str(setting.boundary), isinstance(knots, Listed))
    ends = setting.below, setting.above
    if kind in STEPS:
        below, above = (End("clamp") if end.rule == "linear" else end for end in ends)
        ends = below, above
    if count == 1:
        basis = bases.Single() if kind in STEPS else bases.Tangent()
    if kind == "lanczos" and isinstance(knots, Listed):
        raise ValueError(f'axis {number}: "lanczos" needs evenly spaced knots')
    return Axis(knots, basis, *ends, setting.descending, width)


def _with_margins(axes: list[Axis], settings: list[Setting], shape: tuple[int, ...]) -> list[Axis]:
    """Axes that count share their unit, so each has the rounding error of the longest."""
    longest = max(shape[n] * (setting.points is None) for n, setting in enumerate(settings))
    widened = []
    for axis, setting, count in zip(axes, settings, shape, strict=False):
        if setting.points is None:
            bounds, cells, scale = (0, count - 1), np.ones(1), longest
        else:
            bounds = setting.points[[0, -1]]
            cells, scale = np.diff(setting.points), np.abs(bounds).max()
        widths = cells[[0, -1]] if len(cells) else (np.inf, np.inf)
        ends = []
        for end, bound, width, side in zip(
            (axis.below, axis.above), bounds, widths, (-1, 1), strict=True
        ):
            with np.errstate(over="ignore"):
                reach = reach_of(bound, side, scale, width)
            ends.append(end._replace(reach=reach) if end.rule in ABRUPT else end)
        widened.append(axis._replace(below=ends[0], above=ends[1]))
    return widened


def _evenness(setting: Setting, dtype: np.dtype[Any]) -> tuple[bool, bool]:
    """Whether knots are even to within rounding, and whether they are so roughly."""
    points = setting.points
    if len(points) < 2:
        return False, False
    even, step = np.linspace(points[0], points[-1], len(points), retstep=True)
    deviation = np.abs(points - even).max()
    # Moving a knot must cost no more than the knots and the values have both lost already.
    precision = min(setting.precision, float(np.finfo(dtype).eps))
    rounding = min(4 * precision * np.abs(points).max(), precision**0.5 * step)
    return bool(deviation <= rounding), bool(deviation <= 0.01 * step)


def _solved(values: Any, slopes: Any, settings: list[Setting], dtype: np.dtype[Any]) -> Any:
    """The table, in double precision and with every axis rising."""
    number = next(n for n, each in enumerate(settings) if each.kind in (*DEGREES, *HERMITE))
    _require_finite(values, "values", number, settings[number].kind)
    rising = tuple(slice(None, None, -1 if each.descending else 1) for each in settings)
    table = values[rising].astype(np.result_type(dtype, np.float64))
    table = padding.with_more_samples(table, settings)
    if settings[0].kind in HERMITE:
        if slopes is None:
            from treadle.interp.coefficients import slopes_for

            points = settings[0].points
            points = np.arange(float(len(table))) if points is None else points
            slopes = slopes_for(settings[0].kind, points, table)
        else:
            flat = settings[0]._replace(below=End("fill", 0), above=End("fill", 0))
            slopes = padding.with_more_samples(_given_slopes(slopes, values)[rising], [flat])
        return np.stack([table, slopes], axis=1).reshape(-1, *table.shape[1:])

    from treadle.interp.coefficients import solve

    splines = [(n, each) for n, each in enumerate(settings) if each.kind in DEGREES]
    for number, setting in splines:
        if setting.boundary == "periodic":
            gap = np.abs(table.take(0, number) - table.take(-1, number)).max()
            if gap > 64 * np.finfo(dtype).eps * np.abs(table).max():
                raise ValueError(
                    f'axis {number}: the boundary "periodic" needs the first and last values to be '
                    f"equal, and they differ by {gap:.3g}. Repeat the first sample at the end."
                )
    for number, setting in splines:
        table = solve(table, number, setting.points, DEGREES[setting.kind], setting.boundary)
    return table


def _given_slopes(given: Any, values: Any) -> Any:
    slopes = to(numbers_in(given, "`slopes`"), "cpu")
    if slopes.shape != values.shape:
        raise ValueError(f"axis 0: the slopes have shape {slopes.shape}, the values {values.shape}")
    if slopes.dtype.kind == "c" and values.dtype.kind != "c":
        raise ValueError("axis 0: the slopes are complex, and the values are real")
    _require_finite(slopes, "slopes", 0, "hermite")
    return slopes


def _require_finite(array: Any, name: str, number: int, kind: str) -> None:
    finite = np.isfinite(array)
    if not finite.all():
        where = tuple(map(int, np.unravel_index(finite.argmin(), array.shape)))
        raise ValueError(
            f'axis {number}: "{kind}" needs finite {name}, '
            f"and {name}[{', '.join(map(str, where))}] is {array[where]}"
        )
