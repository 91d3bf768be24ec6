"""SciPy's `interp1d` and B-splines as arguments of kernels and of ODEs."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import interpolate
from scipy.interpolate import BSpline, RectBivariateSpline, UnivariateSpline, interp1d

import treadle as tr
from treadle import ode
from treadle.capture.adapters import adapted

X = np.array([0, 0.25, 1, 1.5, 3, 4, 4.5])
Y = np.array([1, -2, 0.5, 3, 2.5, -1, 0.25])
# Knots, midpoints, and points on both sides of the range.
POINTS = np.r_[X, (X[1:] + X[:-1]) / 2, 0.1, 3.9, -2.2, -0.3, 4.6, 11]


@tr.kernel
def values(out, curves, x):
    i = tr.index()
    for n, curve in enumerate(curves):
        out[i, n] = curve(x[i])


@tr.kernel
def orders(out, curves, x):
    i = tr.index()
    for n, curve in enumerate(curves):
        for nu in range(out.shape[2] - 1):
            out[i, n, nu] = curve(x[i], nu=nu)
        out[i, n, -1] = tr.jvp(curve, (x[i],), (1.0,))[1]


@pytest.fixture
def same(run):
    def assert_same(curves, x=POINTS):
        expected = np.array([[curve(point) for curve in curves] for point in x])
        found = run(values.over(len(x)), np.zeros_like(expected), tuple(curves), x)[0]
        assert_allclose(found, expected, rtol=1e-12, atol=1e-12)

    return assert_same


KINDS = ("linear", "nearest", "nearest-up", "previous", "next", "zero", "slinear", "cubic", 5)


@pytest.mark.slow
@pytest.mark.parametrize("fill", [(7, np.nan), "extrapolate"])
def test_each_kind_of_interp1d(same, fill):
    same([interp1d(X[::-1], Y, kind, bounds_error=False, fill_value=fill) for kind in KINDS])


def test_interp1d_of_awkward_data(same):
    holed = np.where(Y == 3, np.nan, Y)
    options = {"bounds_error": False}
    same(
        [
            interp1d([0, 1, 1, 4, 4], [0, 0, 5, 5, 9], fill_value=0, **options),
            interp1d([1.0], [2.0], **options),
            interp1d(X, holed, **options),
            interp1d(X, holed, "quadratic", fill_value=None, **options),
            interp1d(X, Y.astype(np.float32), "previous", **options),
        ]
    )


@pytest.mark.slow
def test_interp1d_of_vectors(same, random):
    y = random.random((2, 7, 3)) + 1j
    fills = [0.5, (random.random(3), 2), "extrapolate"]
    kinds = ("linear", "quadratic", "next")
    same([interp1d(X, y, kind, 1, True, False, fill) for kind, fill in zip(kinds, fills)])


@pytest.mark.parametrize("curve", [interp1d(X, Y), UnivariateSpline(X, Y, ext="raise")])
def test_what_scipy_refuses_raises(run, curve):
    with pytest.raises(ValueError, match="4.6 is outside the range 0.0 to 4.5"):
        run(values.over(1), np.zeros((1, 1)), (curve,), np.array([4.6]))


@pytest.mark.slow
def test_splines_and_their_derivatives(run, random):
    uniform = np.linspace(-1, 6, 11), random.random(9), 3
    curves = [BSpline(*uniform, extrapolate) for extrapolate in (True, False, "periodic")]
    curves += [interpolate.make_interp_spline(X, Y, degree) for degree in (0, 1)]
    curves += [interpolate.make_interp_spline(X, np.r_[Y[:-1], Y[0]], bc_type="periodic")]
    curves += [BSpline([0, 0, 0, 1, 1, 1, 3, 4, 4, 4], Y, 2)]
    curves += [UnivariateSpline(X, Y, k=4, s=2), UnivariateSpline(X, Y, k=4, s=0, ext="zeros")]
    x = np.r_[POINTS, np.nan]
    expected = np.array([[curve(x, nu) for nu in (0, 1, 2, 3, 4, 1)] for curve in curves])
    expected = np.where(np.isnan(x), np.nan, expected).transpose(2, 0, 1)
    found = run(orders.over(len(x)), np.zeros_like(expected), tuple(curves), x)[0]
    assert_allclose(found, expected, rtol=1e-10, atol=1e-10)


def test_a_spline_that_is_constant_outside_has_no_slope_there(run):
    curve, x = UnivariateSpline(X, Y, s=0, ext="const"), np.array([-1, 2, 9.0])
    found = run(orders.over(3), np.zeros((3, 1, 3)), (curve,), x)[0][:, 0]
    assert_allclose(found.T, [curve(x), *[[0, curve(2, 1), 0]] * 2])


def test_ends_that_repeat_more_than_they_need(run):
    curve, x = BSpline([0, 0, 0, 1, 2, 2, 2], [9, 1, 3, 2, 9], 1), np.array([-1, 0, 1.5, 2, 3])
    found = run(values.over(5), np.zeros((5, 1)), (curve,), x)[0]
    assert_allclose(found[:, 0], [-1, 1, 2.5, 2, 1])


def test_splines_of_vectors(same, random):
    y = random.random((3, 7)) * 1j
    same([interpolate.make_interp_spline(X, y, axis=1)])


def test_surfaces(run, random):
    @tr.kernel
    def spell(out, f, x, y):
        i = tr.index()
        out[:, i] = f(x[i], y[i])[0, 0], f(x[i], y[i], grid=False), f.ev(x[i], y[i], dx=1, dy=2)

    surface = RectBivariateSpline(X, X[:5], random.random((7, 5)), kx=2)
    x, y = random.uniform(-1, 5, (2, 20))
    found = run(spell.over(20), np.zeros((3, 20)), surface, x, y)[0]
    assert_allclose(found, [*[surface.ev(x, y)] * 2, surface.ev(x, y, 1, 2)], atol=1e-12)


@pytest.mark.slow
def test_what_tr_to_gives_is_called_as_scipys_object_is(device, random):
    def moved(given):
        return adapted(tr.to(given, device))

    y, x = random.random((2, 7, 3)), np.sort(random.uniform(0, 4, 4))
    for curve in (interp1d(X, y, axis=1), interpolate.make_interp_spline(X, y, axis=1)):
        assert_allclose(tr.to(moved(curve)(moved(x)), "cpu"), curve(x))
    assert_allclose(tr.to(moved(curve)(moved(x), 2), "cpu"), curve(x, 2))
    surface = RectBivariateSpline(X, X, random.random((7, 7)))
    assert_allclose(tr.to(moved(surface)(moved(x), moved(x), dy=1), "cpu"), surface(x, x, dy=1))


def test_changes_to_the_object_show_at_the_next_launch(same):
    line, spline = interp1d(X, Y, bounds_error=False), interpolate.make_interp_spline(X, Y)
    for _ in range(3):
        same([line, spline])
        line.y *= 2
        line.fill_value, spline.c = 3.0, spline.c + 1


def test_a_subclass_with_its_own_call_is_refused():
    class Doubled(UnivariateSpline):
        def __call__(self, x):
            return 2 * super().__call__(x)

    with pytest.raises(tr.CompileError, match="`__call__` of its own"):
        values.over(1)(np.zeros((1, 1)), (Doubled(X, Y),), X)


def test_in_the_interpreter_too(kernel, run):
    @kernel
    def read(out, line, spline, x):
        out[:] = line(x), spline(x), spline(x, 1)

    line, spline = interp1d(X, Y), UnivariateSpline(X, Y)
    found = run(read.over(1), np.zeros(3), line, spline, 2.0)[0]
    assert_allclose(found, [line(2), spline(2), spline(2, 1)])


FORCING = interpolate.make_interp_spline(X, Y)


@pytest.mark.exhaustive
def test_forcing_in_an_ode(device):
    line, smooth = interp1d(X, Y), UnivariateSpline(X, Y, s=1)

    def rates(t, y, p, given):
        return FORCING(t), line(t), given(t), FORCING(t, 1)

    options = {"rtol": 1e-9, "atol": 1e-9, "device": device}
    solution = ode.solve(rates, (0, 4.5), np.zeros(4), args=(smooth,), **options)
    integrals = FORCING.integrate(0, 4.5), np.trapezoid(Y, X), smooth.integral(0, 4.5)
    assert_allclose(tr.to(solution.y, "cpu"), [*integrals, Y[-1] - Y[0]], rtol=1e-6)
