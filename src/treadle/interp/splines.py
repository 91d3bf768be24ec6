"""Spline coefficients and slopes in the kernel language, so that they can be differentiated.

`coefficients.py` has the same from SciPy, which needs no compiling. Samples have a row for each
knot. A spline is solved with flat ends, which is stable without pivoting, and with a unit slope at
each end. Its boundary then decides the two slopes.
"""

from typing import Any, NamedTuple

import numpy as np

from treadle.driver.kernel import kernel
from treadle.interp.bases import Spline
from treadle.language.items import Const, index
from treadle.language.values import unroll


def knot_vector(points: Any, degree: int) -> Any:
    """For `len(points) + 2` B-splines. Quadratics join midway between samples, to be stable."""
    joints = points[1:-1] if degree == 3 else points[:-1] + np.diff(points) / 2
    return np.concatenate((np.full(degree + 1, points[0]), joints, np.full(degree + 1, points[-1])))


class _InCell(NamedTuple):
    """Knots for a `Spline`, whose cell is known."""

    knots: Any
    cell: int

    def search(self, x: Any, skipped: int, cells: int) -> int:
        return self.cell

    def at(self, position: int) -> Any:
        return float(self.knots[position])


def _weights(knots: Any, degree: int, cell: int, x: Any, order: int) -> Any:
    return Spline(degree).stencil(_InCell(knots, cell), float(x), 0, order)[1]


@kernel
def _collocate(bands: Any, knots: Any, points: Any, degree: Const) -> None:
    """Sample `i` is a sum of coefficient `i` and the next two."""
    i = index()
    is_past = degree == 3 and i == len(points) - 1
    weights = _weights(knots, degree, i - int(is_past), points[i], 0)
    for k in unroll(range(3)):
        bands[i, k] = weights[k + degree - 2] if is_past else weights[k]


@kernel
def _describe_end(end: Any, knots: Any, point: Any, degree: Const, is_knotless: Const) -> None:
    """The weights of the first coefficients in the slope, and in what the boundary may set to 0."""
    slope = _weights(knots, degree, 0, point[0], 1)
    condition = _weights(knots, degree, 0, point[0], degree if is_knotless else 2)
    for k in unroll(range(degree + 1)):
        end[0, k], end[1, k] = slope[k], condition[k]
    if is_knotless:
        after = _weights(knots, degree, 1, point[0], degree)
        for k in unroll(range(degree + 1)):
            end[1, k + 1] -= after[k]


@kernel
def _factorise(factors: Any, bands: Any, first: Any, last: Any) -> None:
    """The slopes' rows eliminate the outermost coefficients, and leave a tridiagonal matrix."""
    count, ratio = len(bands), 0.0
    for i in range(count):
        lower, middle, upper = bands[i, 0], bands[i, 1], bands[i, 2]
        if i == 0:
            share = lower / first[0, 0]
            middle, upper = middle - share * first[0, 1], upper - share * first[0, 2]
        if i == count - 1:
            share = upper / last[0, 0]
            middle, lower = middle - share * last[0, 1], lower - share * last[0, 2]
        pivot = 1 / (middle - lower * ratio)
        ratio = upper * pivot
        factors[i, 0], factors[i, 1], factors[i, 2] = lower, pivot, ratio


@kernel
def _eliminate(halfway: Any, right: Any, factors: Any) -> None:
    j, carried = index(), right.dtype.type(0)
    for i in range(len(right)):
        carried = (right[i, j] - factors[i, 0] * carried) * factors[i, 1]
        halfway[i, j] = carried


@kernel
def _substitute(solution: Any, halfway: Any, factors: Any) -> None:
    j, carried = index(), halfway.dtype.type(0)
    for i in range(len(halfway) - 1, -1, -1):
        carried = halfway[i, j] - factors[i, 2] * carried
        solution[i, j] = carried


def _solution(right: Any, factors: Any, first: Any, last: Any) -> Any:
    """The coefficients for flat ends."""
    halfway = np.empty(right.shape, right.dtype)
    found = np.empty((len(right) + 2, right.shape[1]), right.dtype)
    _eliminate.over(right.shape[1])(halfway, right, factors)
    _substitute.over(right.shape[1])(found[1:-1], halfway, factors)
    _close.over(right.shape[1])(found, first, last)
    return found


@kernel
def _close(found: Any, first: Any, last: Any) -> None:
    j = index()
    found[0, j] = -(first[0, 1] * found[1, j] + first[0, 2] * found[2, j]) / first[0, 0]
    found[-1, j] = -(last[0, 1] * found[-2, j] + last[0, 2] * found[-3, j]) / last[0, 0]


@kernel
def _tilt(solved: Any, flat: Any, tilts: Any, first: Any, last: Any, is_periodic: Const) -> None:
    """`tilts` has the coefficients for zero samples and a unit slope at either end."""
    i, j = index()
    start, end = _condition(first, flat, j, 1), _condition(last, flat, j, -1)
    a, b = _condition(first, tilts, 0, 1), _condition(first, tilts, 1, 1)
    c, d = _condition(last, tilts, 0, -1), _condition(last, tilts, 1, -1)
    if is_periodic:
        left = (end - start) / (a - c - b + d)
        right = -left
    else:
        left, right = (
            (b * end - d * start) / (a * d - b * c),
            (c * start - a * end) / (a * d - b * c),
        )
    solved[i, j] = flat[i, j] + left * tilts[i, 0] + right * tilts[i, 1]


def _condition(end: Any, coefficients: Any, column: int, direction: int) -> Any:
    """Where an axis has fewer coefficients than weights, the rest of those are zero."""
    last, total = len(coefficients) - 1, 0.0
    for k in unroll(range(5)):
        row = min(k, last) if direction > 0 else max(last - k, 0)
        total = total + end[1, k] * coefficients[row, column]
    return total


def solve(samples: Any, given: Any, degree: int, boundary: str) -> Any:
    """The coefficients. `given` are the knots, or None on an even axis."""
    count = len(samples)
    if given is None:
        points, knots = np.arange(count) * 1.0, np.arange(count + degree + 3) - (degree + 3) / 2
    else:
        points = (given - given[0]) / (given[-1] - given[0])  # so that no power of them overflows
        knots = knot_vector(points, degree)
    bands, factors = np.empty((count, 3)), np.empty((count, 3))
    first, last, is_knotless = np.zeros((2, 5)), np.zeros((2, 5)), boundary == "not-a-knot"
    _collocate.over(count)(bands, knots, points, degree)
    _describe_end.over(1)(first, knots, points, degree, is_knotless)
    _describe_end.over(1)(last, -knots[::-1], -points[::-1], degree, is_knotless)
    _factorise.over(1)(factors, bands, first, last)
    flat = _solution(samples, factors, first, last)
    if boundary not in ("not-a-knot", "natural", "periodic"):
        return flat
    unit = np.zeros((count, 2))
    unit[0, 0], unit[-1, 1] = -bands[0, 0] / first[0, 0], -bands[-1, 2] / last[0, 0]
    tilts = _solution(unit, factors, first, last)
    tilts[0, 0] += 1 / first[0, 0]
    tilts[-1, 1] += 1 / last[0, 0]
    solved = np.empty(flat.shape, flat.dtype)
    _tilt.over(solved.shape)(solved, flat, tilts, first, last, boundary == "periodic")
    return solved


def slopes_for(kind: str, points: Any, samples: Any) -> Any:
    """Those that "pchip" or "akima" chooses, for each complex part alone."""
    if samples.dtype.kind == "c":
        return _real_slopes(kind, points, samples.real) + 1j * _real_slopes(
            kind, points, samples.imag
        )
    return _real_slopes(kind, points, samples)


def _real_slopes(kind: str, points: Any, samples: Any) -> Any:
    widths = np.diff(points)
    secants, slopes = np.diff(samples, axis=0) / widths[:, None], np.empty(samples.shape)
    if kind == "pchip":
        _pchip.over(slopes.shape)(slopes, secants, widths)
    else:
        changes = np.empty(samples.shape)
        _measure_changes.over(slopes.shape)(changes, secants)
        _akima.over(slopes.shape)(slopes, secants, 1e-9 * changes.max())
    return slopes


@kernel
def _pchip(slopes: Any, secants: Any, widths: Any) -> None:
    """Fritsch and Butland's harmonic mean, and at the ends a parabola that keeps the shape."""
    (i, j), last = index(), len(secants)
    if last == 1:
        slope = secants[0, j]
    elif i == 0 or i == last:
        near, far = (0, 1) if i == 0 else (last - 1, last - 2)
        own, other = secants[near, j], secants[far, j]
        slope = own + (own - other) * widths[near] / (widths[near] + widths[far])
        if np.sign(slope) != np.sign(own):
            slope = np.float64(0)
        elif np.sign(own) != np.sign(other) and abs(slope) > 3 * abs(own):
            slope = 3 * own
    elif np.sign(secants[i - 1, j]) * np.sign(secants[i, j]) > 0:
        before, after = 2 * widths[i] + widths[i - 1], widths[i] + 2 * widths[i - 1]
        slope = (before + after) / (before / secants[i - 1, j] + after / secants[i, j])
    else:
        slope = np.float64(0)
    slopes[i, j] = slope


def _four_secants(secants: Any, i: int, j: int) -> Any:
    """Those around a knot. Past an end they go on in a line."""
    last = len(secants) - 1

    def secant(k: int) -> Any:
        near = max(min(k, last), 0)
        inner = min(1, last) if k < 0 else max(last - 1, 0)
        return secants[near, j] + abs(k - near) * (secants[near, j] - secants[inner, j])

    return secant(i - 2), secant(i - 1), secant(i), secant(i + 1)


@kernel
def _measure_changes(changes: Any, secants: Any) -> None:
    i, j = index()
    a, b, c, d = _four_secants(secants, i, j)
    changes[i, j] = abs(d - c) + abs(b - a)


@kernel
def _akima(slopes: Any, secants: Any, least: Any) -> None:
    i, j = index()
    a, b, c, d = _four_secants(secants, i, j)
    after, before = abs(d - c), abs(b - a)
    slopes[i, j] = (
        (after * b + before * c) / (after + before) if after + before > least else (a + d) / 2
    )
