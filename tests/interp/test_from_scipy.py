"""SciPy's own interpolators as arguments of kernels."""

import os
import subprocess
import sys
import tracemalloc
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.interpolate import (
    Akima1DInterpolator,
    CubicSpline,
    PchipInterpolator,
    PPoly,
    RegularGridInterpolator,
)

import treadle as tr
from treadle.capture.adapters import adapted

AXES = (np.array([0, 0.25, 1, 1.5, 3, 4]), np.linspace(2, -1, 7))


@tr.kernel
def on_curve(out, curve, x):
    i = tr.index()
    out[0, i] = curve(x[i])
    for nu in range(1, 5):
        out[nu, i] = curve(x[i], nu)
    out[5, i] = tr.jvp(curve, (x[i],), (1.0,))[1]


@tr.kernel
def on_grid(out, grid, points):
    i = tr.index()
    out[i] = grid(points[i])


def assert_same_curve(run, curve, x):
    expected = np.array([np.moveaxis(curve(x, nu), curve.axis, 0) for nu in (0, 1, 2, 3, 4, 1)])
    found = run(on_curve.over(len(x)), np.zeros_like(expected), curve, x)[0]
    assert_allclose(found, expected, rtol=1e-11, atol=1e-11)


def assert_same_grid(run, grid, points):
    expected = grid(points)
    found = run(on_grid.over(len(points)), np.zeros_like(expected), grid, points)[0]
    assert_allclose(found, expected, rtol=1e-12, atol=1e-12)


@pytest.mark.parametrize("extrapolate", [None, True, False, "periodic"])
def test_curves_inside_and_outside(run, random, extrapolate):
    for points in (AXES[0], np.linspace(0, 4, 6)):
        x = np.r_[points, np.nan, random.uniform(-6, 9, 60)]
        for cls in (CubicSpline, PchipInterpolator, Akima1DInterpolator):
            assert_same_curve(run, cls(points, random.random(6), extrapolate=extrapolate), x)


@pytest.mark.slow
def test_curves_of_complex_vectors_and_of_other_degrees(run, random):
    values, x = random.random((2, 6, 3)) + 1j, random.uniform(-1, 5, 9).astype(np.float32)
    curve = CubicSpline(AXES[0], values, axis=1)
    assert_same_curve(run, curve, x)
    assert_same_curve(run, CubicSpline(AXES[0], random.random(6)).antiderivative(), x)


@pytest.mark.parametrize("method", ["nearest", "linear", "cubic", "quintic"])
@pytest.mark.parametrize("fill", [np.nan, None])
def test_grids_inside_and_outside(run, random, method, fill):
    grid = RegularGridInterpolator(AXES, random.random((6, 7)), method, False, fill)
    corners = np.stack(np.meshgrid(*AXES), axis=-1).reshape(-1, 2)
    special = [[0.125, 0.25], [np.nan, 0], [9, np.nan]]
    assert_same_grid(run, grid, np.r_[corners, special, random.uniform(-2, 5, (100, 2))])


@pytest.mark.slow
def test_grids_of_integers_and_vectors_and_with_one_point(run, random):
    points = np.r_[random.uniform(-2, 5, (60, 2)), [[1, 0.5], [np.nan, 0]]]
    for axes, values, fill in [
        (AXES, random.integers(0, 255, (6, 7), np.uint8), 3),
        (AXES, random.random((6, 7, 3)).astype(np.float32), [1, 2, 3]),
        (AXES, random.random((6, 7)) * 1j, 2 + 1j),
        (([1.0], AXES[1]), random.random((1, 7)), None),
    ]:
        assert_same_grid(run, RegularGridInterpolator(axes, values, "linear", False, fill), points)


def test_bounds_error_raises_as_scipy_does(run):
    grid = RegularGridInterpolator(AXES, np.ones((6, 7)))
    for point, words in (([1, 2.5], "2.5 is outside the range -1.0 to 2.0"), ([1, np.nan], "nan")):
        with pytest.raises(ValueError):
            grid(point)
        with pytest.raises(ValueError, match=f"{words}.* of axis 1"):
            run(on_grid.over(1), np.zeros(1), grid, np.array([point]))


def test_the_ways_to_spell_a_point(run, random):
    @tr.kernel
    def spell(out, grid, y, x):
        out[:] = grid((y, x)), grid([y, x]), grid(np.array([y, x])), grid(y, x)

    grid = RegularGridInterpolator(AXES, random.random((6, 7)))
    assert_allclose(run(spell.over(1), np.zeros(4), grid, 2, 0.3)[0], grid((2, 0.3)))


def test_what_tr_to_gives_is_called_as_scipys_object_is(device, random):
    def moved(given):
        return adapted(tr.to(given, device))  # For the CPU, `tr.to` has nothing to do.

    grid = RegularGridInterpolator(AXES, random.random((6, 7)))
    points = random.random((4, 3, 2))
    there = moved(points)
    for given in (there, (there[..., 0], there[..., 1])):
        assert_allclose(tr.to(moved(grid)(given), "cpu"), grid(points))
    curve = CubicSpline(AXES[0], random.random((2, 6, 3)), axis=1)
    assert_allclose(tr.to(moved(curve)(there, 1), "cpu"), curve(points, 1))


@pytest.mark.slow
def test_changes_to_the_object_show_at_the_next_launch(run, random):
    x, curve = random.uniform(-1, 7, 20), CubicSpline(AXES[0], random.random(6))
    grid = RegularGridInterpolator(AXES[:1], random.random(6), bounds_error=False)
    changes = [
        lambda: None,
        lambda: None,
        lambda: (curve.c.__imul__(2), grid.values.__imul__(2)),
        lambda: (setattr(curve, "x", curve.x + 1), setattr(grid, "fill_value", 3.0)),
        lambda: (curve.extend(np.ones((4, 1)), [6.0]), setattr(grid, "method", "nearest")),
        lambda: (setattr(curve, "extrapolate", False), setattr(grid, "fill_value", None)),
    ]
    for change in changes:
        change()
        assert_same_curve(run, curve, x)
        assert_same_grid(run, grid, x[:, None])


@pytest.mark.slow
def test_a_launch_copies_nothing(random):
    points, out = random.random((1, 2)), np.zeros(1)
    axis = np.linspace(0, 1, 50_000)
    grid = RegularGridInterpolator((axis, [0, 1]), random.random((50_000, 2)))
    cubic = RegularGridInterpolator((axis[::499],) * 2, random.random((101, 101)), "cubic")
    curve = CubicSpline(axis, np.sin(axis))

    def launch():
        on_grid(out, grid, points)
        on_grid(out, cubic, points)
        on_curve.over(1)(np.zeros((6, 1)), curve, points[0])

    for _ in range(5):
        launch()
    tracemalloc.start()
    try:
        launch()
        assert tracemalloc.get_traced_memory()[1] < 40_000
    finally:
        tracemalloc.stop()


def test_what_cannot_be_converted_is_refused_with_the_cause():
    class Doubled(CubicSpline):
        def __call__(self, x):
            return 2 * super().__call__(x)

    shortened = CubicSpline(AXES[0], np.ones(6))
    shortened.x = AXES[0][:3]
    for curve, words in [
        (Doubled(AXES[0], np.ones(6)), "`__call__` of its own"),
        (shortened, "`c` does not fit its `x`"),
        (PPoly(np.ones((2, 1)), [1, 0]), "descending"),
        (RegularGridInterpolator(AXES[:1], np.ones(6), "pchip"), 'method "pchip"'),
    ]:
        with pytest.raises(tr.CompileError, match=f"`curve` is .*{words}"):
            on_curve.over(1)(np.zeros((6, 1)), curve, np.zeros(1))


def test_no_import_or_registration_is_needed(tmp_path):
    script = tmp_path / "script.py"
    script.write_text(
        "import sys\n"
        "import numpy as np\n"
        "import treadle as tr\n"
        "assert not {'scipy', 'treadle.interp'} & set(sys.modules)\n"
        "from scipy.interpolate import CubicSpline\n"
        "CURVE = CubicSpline([0, 1, 2, 3], [0, 1, 8, 27])\n"
        "@tr.kernel\n"
        "def tabulate(out):\n"
        "    out[tr.index()] = CURVE(tr.index() / 2)\n"
        "tabulate(out := np.zeros(9))\n"
        "assert np.allclose(out, (np.arange(9) / 2) ** 3)\n"
    )
    source = {"PYTHONPATH": str(Path(tr.__file__).parents[1])}
    subprocess.run([sys.executable, script], env=os.environ | source, check=True)
