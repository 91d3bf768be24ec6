"""Builds an interpolator in compiled code, where its values and its knots may be varying.

Python builds one in the same way from arrays that PyTorch or JAX is following.
"""

import math
from typing import Any, NamedTuple

import numpy as np

from treadle.driver.jit import jit
from treadle.driver.kernel import kernel
from treadle.interp import padding, splines
from treadle.interp.axes import ABRUPT, Axis, End, reach_of
from treadle.interp.bases import for_kind
from treadle.interp.knots import Counting, Even, Listed, Spaced
from treadle.interp.settings import BOUNDARIES, DEGREES, HERMITE, KINDS, RULES, STEPS, Setting
from treadle.language.items import Const, index
from treadle.language.values import unroll


class Samples(NamedTuple):
    """What an interpolator is made from, and so what its gradient has. `axes` is a tuple."""

    values: Any
    axes: Any
    slopes: Any


def settings_for(values: Any, axes: Any, kind: Any, boundary: Any, outside: Any) -> Any:
    """As `read_settings`, for compiled code. The knots stay as they are given."""
    if axes is None:
        each = (None,) * values.ndim
    elif isinstance(axes, (tuple, list)) and not isinstance(axes[0], (int, float, np.number)):
        each = tuple(axes)
    else:
        each = (axes,)
    count = len(each)
    if count > values.ndim:
        raise ValueError(f"the values have no axis {values.ndim}")
    if count == 1 and isinstance(outside, (tuple, list)) and len(outside) == 2:
        outside = (outside,)
    kinds, boundaries, rules = _each(kind, count), _each(boundary, count), _each(outside, count)
    return tuple(
        _setting(n, count, each[n], kinds[n], boundaries[n], rules[n]) for n in range(count)
    )


def _each(given: Any, count: int) -> Any:
    if not isinstance(given, (tuple, list)):
        return (given,) * count
    if len(given) != count:
        raise ValueError(f"a setting has {len(given)} entries, and the grid has {count} axes")
    return given


def _setting(number: int, count: int, knots: Any, kind: str, boundary: str, outside: Any) -> Any:
    if kind not in KINDS:
        raise ValueError(f'axis {number}: there is no kind "{kind}"')
    if boundary not in BOUNDARIES:
        raise ValueError(f'axis {number}: there is no boundary "{boundary}"')
    if kind in HERMITE and count > 1:
        raise ValueError(f'axis {number}: "{kind}" is for one dimension, and there are {count}')
    below, above = outside if isinstance(outside, (tuple, list)) else (outside, outside)
    if boundary == "grid-constant" and (isinstance(below, str) or isinstance(above, str)):
        raise ValueError(f'axis {number}: the boundary "grid-constant" needs a number as `outside`')
    points = None if knots is None else np.asarray(knots)
    return Setting(points, False, 0.0, kind, boundary, _end(number, below), _end(number, above))


def _end(number: int, side: Any) -> End:
    if not isinstance(side, str):
        return End("fill", side if isinstance(side, complex) else float(side))
    if side not in RULES:
        raise ValueError(f'axis {number}: `outside` cannot be "{side}"')
    return End(side)


def solves(settings: Any) -> bool:
    return any([each.kind in DEGREES or each.kind in HERMITE for each in settings])  # noqa: C419


@jit
def prepared(values: Any, slopes: Any, settings: Any) -> Any:
    """The table, and for each axis its list of knots and the reach of its ends, or None."""
    if (slopes is None) == (settings[0].kind == "hermite"):
        raise ValueError('axis 0: `slopes` and the kind "hermite" must be given together')
    rising: Any = ()
    for n in unroll(range(len(settings))):
        setting, count = settings[n], values.shape[n]
        is_knotless = setting.kind in DEGREES and setting.boundary == "not-a-knot"
        if count < (needed := DEGREES[setting.kind] + 1 if is_knotless else 2):
            raise ValueError(
                f'axis {n}: "{setting.kind}" needs {needed} points here, and has {count}'
            )
        points = setting.points
        if points is not None:
            if points.ndim != 1 or len(points) != count:
                raise ValueError(f"axis {n}: the knots must be as many as the {count} values")
            step = -1 if points[-1] < points[0] else 1
            flip = -step if setting.descending else step
            values, slopes = _flipped(values, n, flip), _flipped(slopes, n, flip)
            _require_knots.over(count - 1)(points[::step], n, setting.kind == "lanczos")
            points = points[::step].astype(np.float64)
        elif padding.width_of(setting) and (setting.kind in STEPS or setting.kind in HERMITE):
            points = np.arange(count) * 1.0
        rising = (*rising, setting._replace(points=_longer(points, setting), descending=False))
    table = solved(values, slopes, rising) if solves(settings) else values
    return table, tuple(_listed(setting) for setting in rising)


def _flipped(array: Any, axis: int, step: int) -> Any:
    return None if array is None else array[(slice(None),) * axis + (slice(None, None, step),)]


@kernel
def _require_knots(points: Any, number: Const, is_even: Const) -> None:
    i = index()
    if not 0 < points[i + 1] - points[i] < math.inf:
        raise ValueError(
            f"axis {number}: the knots must be finite, sorted and distinct, and two neighbours are "
            f"{points[i]} and {points[i + 1]}"
        )
    if is_even:
        step = (points[-1] - points[0]) / (len(points) - 1)
        if abs(points[i] - points[0] - i * step) > 1e-3 * step:
            raise ValueError(f'axis {number}: "lanczos" needs evenly spaced knots')


def _longer(points: Any, setting: Setting) -> Any:
    if points is None or not padding.width_of(setting):
        return points
    return padding.continued(points, points[1] - points[0], points[-1] - points[-2], setting)


def _listed(setting: Setting) -> Any:
    points = setting.points
    if points is None:
        return None
    ends = np.empty((2, 2))
    _find_reach.over(1)(ends, points)
    is_spline = setting.kind in DEGREES
    return splines.knot_vector(points, DEGREES[setting.kind]) if is_spline else points, ends


@kernel
def _find_reach(ends: Any, points: Any) -> None:
    scale = max(abs(points[0]), abs(points[-1]))
    ends[0, 0], ends[0, 1] = reach_of(points[0], -1, scale, points[1] - points[0])
    ends[1, 0], ends[1, 1] = reach_of(points[-1], 1, scale, points[-1] - points[-2])


@jit
def solved(values: Any, slopes: Any, settings: Any) -> Any:
    """The table of a kind that keeps its own. The knots rise, and are None where they are even."""
    dtype = np.float64 if values.dtype.kind in "biu" else np.result_type(values.dtype, np.float32)
    table = _rising(values, settings)
    _require_finite.over(table.size)(table.ravel(), "values")
    table = padding.with_more_samples(table, settings)
    first = settings[0]
    if first.kind in HERMITE:
        if slopes is None:
            points = np.arange(len(table)) * 1.0 if first.points is None else first.points
            found = splines.slopes_for(first.kind, points, table.reshape(len(table), -1))
        elif slopes.ndim != values.ndim or slopes.shape != values.shape:
            raise ValueError("axis 0: the slopes must have the shape of the values")
        else:
            flat = first._replace(below=End("fill", 0.0), above=End("fill", 0.0))
            found = padding.with_more_samples(_rising(slopes, settings), (flat,))
            _require_finite.over(found.size)(found.ravel(), "slopes")
        pairs = np.empty((len(table), 2, *table.shape[1:]), dtype)
        pairs[:, 0], pairs[:, 1] = table, found.reshape(table.shape)
        return pairs.reshape(-1, *table.shape[1:])
    for n in unroll(range(len(settings))):
        if settings[n].kind in DEGREES:
            table = _solved_along(table, n, settings[n], np.finfo(dtype).eps)
    return np.ascontiguousarray(table).astype(dtype)


def _rising(array: Any, settings: Any) -> Any:
    """In double precision."""
    return array[
        tuple(slice(None, None, -1 if s.descending else 1) for s in settings)
    ] * np.float64(1)


@kernel
def _require_finite(numbers: Any, name: Const) -> None:
    if not np.isfinite(numbers[index()]):
        raise ValueError(f"this kind needs finite {name}, and one is {numbers[index()]}")


def _solved_along(table: Any, axis: int, setting: Setting, rounding: float) -> Any:
    samples = np.ascontiguousarray(np.moveaxis(table, axis, 0))
    if setting.boundary == "periodic":
        if np.abs(samples[0] - samples[-1]).max() > 64 * rounding * np.abs(samples).max():
            raise ValueError(
                f'axis {axis}: the boundary "periodic" needs the first and last values to be '
                "equal. Repeat the first sample at the end."
            )
    rows, degree = samples.reshape(len(samples), -1), DEGREES[setting.kind]
    found = splines.solve(rows, setting.points, degree, setting.boundary)
    return np.moveaxis(found.reshape(len(found), *samples.shape[1:]), 0, axis)


def axes_for(shape: tuple[int, ...], settings: Any, lists: Any) -> tuple[Axis, ...]:
    """`lists` are from `prepared`, for values of this shape."""
    longest = max([shape[n] * (lists[n] is None) for n in range(len(lists))])
    return tuple(
        _axis(settings[n], lists[n], shape[n], longest, solves(settings)) for n in range(len(lists))
    )


def _axis(setting: Setting, listed: Any, count: int, longest: int, is_solved: bool) -> Axis:
    kind, width = setting.kind, padding.width_of(setting)
    if listed is None:
        low, high = float(-width), float(count - 1 + width)
        knots: Any = Even(low, high, 1.0, 2.0**-52) if width else Counting()
        reach = reach_of(low, -1, longest, 1.0), reach_of(high, 1, longest, 1.0)
    else:
        knots = Spaced(listed[0]) if kind == "lanczos" else Listed(listed[0], kind not in DEGREES)
        reach = listed[1][0], listed[1][1]
    below, above = (
        _reaching(setting.below, kind, reach[0]),
        _reaching(setting.above, kind, reach[1]),
    )
    basis = for_kind(kind, setting.boundary, listed is not None)
    return Axis(knots, basis, below, above, False, 0 if is_solved else width)


def _reaching(end: End, kind: str, reach: Any) -> End:
    if end.rule == "linear" and kind in STEPS:
        return End("clamp")
    return End(end.rule, end.fill, reach) if end.rule in ABRUPT else end
