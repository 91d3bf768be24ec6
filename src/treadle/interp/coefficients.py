"""Solves for spline coefficients and slopes. It is the one module that imports SciPy."""

from typing import Any

import numpy as np

from treadle.interp.splines import knot_vector

try:
    from scipy.interpolate import Akima1DInterpolator, BSpline, PchipInterpolator
    from scipy.linalg import solve_banded
except ImportError as error:
    raise ImportError(
        'the kinds "quadratic", "cubic", "pchip" and "akima" need SciPy: `pip install scipy`'
    ) from error

# The furthest from the diagonal that an end condition reaches.
_BAND = 4


def slopes_for(kind: str, points: Any, values: Any) -> Any:
    """The slopes at the knots that "pchip" or "akima" chooses, for each complex part alone."""
    if values.dtype.kind == "c":
        return slopes_for(kind, points, values.real) + 1j * slopes_for(kind, points, values.imag)
    # A line is what both give for two points, which older versions of Akima's refuse.
    method = Akima1DInterpolator if kind == "akima" and len(points) > 2 else PchipInterpolator
    return np.asarray(method(points, values)(points, 1))


def solve(values: Any, axis: int, points: Any, degree: int, boundary: str) -> Any:
    """Replace the samples along one axis by coefficients. `points` is None on an even axis."""
    count = values.shape[axis]
    if points is None:
        points = np.arange(count, dtype=np.float64)
        knots = np.arange(count + degree + 3) - (degree + 3) / 2
    else:
        knots = knot_vector(points, degree)
    first, last = (_End(knots, degree, points, side) for side in (0, -1))

    bands = np.zeros((2 * _BAND + 1, count + 2))
    design = BSpline.design_matrix(points, knots, degree).tocoo()
    bands[_BAND + design.row + 1 - design.col, design.col] = design.data
    for row, end in ((0, first), (count + 1, last)):
        bands[_BAND + row - end.columns, end.columns] = end.condition(boundary)

    samples = np.moveaxis(values, axis, 0)
    right = np.zeros((count + 2, samples[0].size), values.dtype, order="F")
    right[1:-1] = samples.reshape(count, -1)
    solution = solve_banded((_BAND, _BAND), bands, right, overwrite_b=True, check_finite=False)
    if boundary == "periodic":
        # So far both ends are flat. Give them the one slope that makes their curvatures agree.
        tilt = np.zeros(count + 2)
        tilt[0], tilt[-1] = first.width, last.width
        tilt = solve_banded((_BAND, _BAND), bands, tilt)
        mismatch, response = (first.curvature(c) - last.curvature(c) for c in (solution, tilt))
        solution -= np.outer(tilt, mismatch / response)
    return np.moveaxis(solution.reshape(count + 2, *samples.shape[1:]), 0, axis)


class _End:
    """The few B-splines that reach the two cells at one end of an axis."""

    def __init__(self, knots: Any, degree: int, points: Any, side: int) -> None:
        total = len(knots) - degree - 1
        used = min(degree + 2, total)
        start = 0 if side == 0 else total - used
        self.columns = np.arange(start, start + used)
        self.splines = BSpline(knots[start : start + used + degree + 1], np.eye(used), degree)
        self.point = points[side]
        self.width = np.diff(points[:2] if side == 0 else points[-2:])[0]

    def condition(self, boundary: str) -> Any:
        """Weights whose sum with the coefficients is zero, scaled to be near 1 in any units."""
        splines = self.splines
        if boundary == "natural":
            return splines(self.point, 2) * self.width**2
        if boundary != "not-a-knot":
            return splines(self.point, 1) * self.width
        starts = splines.t[splines.k : splines.k + 2]
        before, after = splines(starts, splines.k)
        return (after - before) / np.abs(after - before).max()

    def curvature(self, coefficients: Any) -> Any:
        return self.splines(self.point, 2) @ coefficients[self.columns]
