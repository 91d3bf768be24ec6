"""Each kind's values and derivatives: against SciPy, or else by its order of convergence."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import interpolate, ndimage

import treadle as tr
from treadle.interp import Interpolator


@tr.kernel
def tabulate(out, functions, x):
    i = tr.index()
    for n, function in enumerate(functions):
        out[n, i] = function(x[i])


@tr.kernel
def differentiate(out, function, x):
    i = tr.index()
    out[0, i], out[1, i] = tr.jvp(function, (x[i],), (1.0,))
    out[2, i] = function.hessian(x[i])[0, 0]


def rising(points, *arrays):
    return [array[np.argsort(points)] for array in (points, *arrays)]


def assert_agrees(run, own, theirs, x):
    found = run(differentiate.over(len(x)), np.zeros((3, len(x))), own, x)[0]
    for order, row in enumerate(found):
        expected = theirs(x, order)
        assert_allclose(row, expected, rtol=0, atol=1e-12 * max(np.abs(expected).max(), 1))


def between(points, random):
    return np.r_[random.uniform(points.min(), points.max(), 60), points.min(), points.max()]


def test_steps_at_between_and_just_beside_the_knots(run, knots, random):
    (points, axis), y = knots, random.random(11)
    ordered = np.sort(points)
    beside = np.r_[np.nextafter(ordered[1:], -np.inf), np.nextafter(ordered[:-1], np.inf)]
    x, kinds = np.r_[points, beside, between(points, random)], ("nearest", "previous", "next")
    own = tuple(Interpolator(y, axis, kind) for kind in kinds)
    found = run(tabulate.over(len(x)), np.zeros((3, len(x))), own, x)[0]
    values = rising(points, y)[1]
    assert_array_equal(found[0], interpolate.interp1d(points, y, "nearest")(x))
    assert_array_equal(found[1], values[np.searchsorted(ordered, x, "right") - 1])
    assert_array_equal(found[2], values[np.searchsorted(ordered, x, "left")])


def test_nearest_takes_the_lower_knot_at_a_tie(call):
    x = np.array([0.5, 1.5])
    assert call(Interpolator([10, 20, 30], kind="nearest"), x).tolist() == [10, 20]


@pytest.mark.slow
def test_splines_and_lines(run, knots, random):
    (points, axis), y = knots, random.random(11)
    x, (ordered, values) = between(points, random), rising(points, y)
    for kind, degree in (("linear", 1), ("quadratic", 2), ("cubic", 3)):
        theirs = interpolate.make_interp_spline(ordered, values, degree)
        assert_agrees(run, Interpolator(y, axis, kind), theirs, x)


def test_the_boundaries_of_cubic_splines(run, knots, random):
    (points, axis), y = knots, random.random(11)
    y[-1] = y[0]
    names = {"natural": "natural", "flat": "clamped", "reflect": "clamped", "periodic": "periodic"}
    for boundary, name in names.items():
        theirs = interpolate.CubicSpline(*rising(points, y), bc_type=name)
        own = Interpolator(y, axis, "cubic", boundary=boundary)
        assert_agrees(run, own, theirs, np.r_[points, between(points, random)])


def test_the_boundaries_of_quadratic_splines(run, knots, random):
    (points, axis), y = knots, random.random(11)
    y[-1] = y[0]
    x, (ordered, values) = between(points, random), rising(points, y)
    joints = np.r_[[ordered[0]] * 3, (ordered[1:] + ordered[:-1]) / 2, [ordered[-1]] * 3]
    for boundary, name in (("natural", "natural"), ("flat", "clamped")):
        theirs = interpolate.make_interp_spline(ordered, values, 2, joints, name)
        assert_agrees(run, Interpolator(y, axis, "quadratic", boundary=boundary), theirs, x)
    # In the middle of many periods, the ends of an ordinary spline no longer show.
    repeated = np.concatenate([ordered[:-1] + n * np.ptp(ordered) for n in range(-4, 5)])
    theirs = interpolate.make_interp_spline(repeated, np.tile(values[:-1], 9), 2)
    assert_agrees(run, Interpolator(y, axis, "quadratic", boundary="periodic"), theirs, x)


@pytest.mark.parametrize(("kind", "order"), [("quadratic", 2), ("cubic", 3)])
def test_mirrored_and_wrapped_images_are_those_of_ndimage(call, random, kind, order):
    image, points = random.random((40, 45)), random.uniform(-90, 90, (2, 200))
    mirrored = Interpolator(image, None, kind, "reflect", boundary="reflect")
    expected = ndimage.map_coordinates(image, points, order=order, mode="mirror")
    assert_allclose(call(mirrored, *points), expected, atol=1e-12)
    closed = np.pad(image, (0, 1), "wrap")
    wrapped = Interpolator(closed, None, kind, "periodic", boundary="periodic")
    expected = ndimage.map_coordinates(image, points, order=order, mode="grid-wrap")
    assert_allclose(call(wrapped, *points), expected, atol=1e-12)


def test_hermite_kinds(run, knots, random):
    (points, axis), (y, slopes) = knots, random.random((2, 11))
    x, (ordered, values, tilts) = between(points, random), rising(points, y, slopes)
    pchip, akima = interpolate.PchipInterpolator, interpolate.Akima1DInterpolator
    assert_agrees(run, Interpolator(y, axis, "pchip"), pchip(ordered, values), x)
    assert_agrees(run, Interpolator(y, axis, "akima"), akima(ordered, values), x)
    theirs = interpolate.CubicHermiteSpline(ordered, values, tilts)
    assert_agrees(run, Interpolator(y, axis, "hermite", slopes=slopes), theirs, x)


@pytest.mark.slow
@pytest.mark.parametrize("axis", [None, [0.0, 0.3, 1.7, 3.0]])
def test_the_fewest_points(call, axis):
    y, x = np.array([1.0, -2.0, 0.5, 4.0]), np.linspace(0, 0.3, 7)
    points = np.array(axis or range(4), float)
    cases = [("cubic", "not-a-knot", 4, 3), ("quadratic", "not-a-knot", 3, 2)]
    cases += [(kind, "natural", 2, 1) for kind in ("cubic", "quadratic", "pchip", "akima")]
    for kind, boundary, count, degree in cases:
        own = Interpolator(y[:count], axis and axis[:count], kind, boundary=boundary)
        polynomial = np.polyfit(points[:count], y[:count], degree)
        assert_allclose(call(own, x), np.polyval(polynomial, x), atol=1e-12)
    for kind in ("cubic", "quadratic"):
        assert_allclose(call(Interpolator([2, 2], kind=kind, boundary="periodic"), x), 2)
    assert call(Interpolator([5.0], kind="nearest", outside="clamp"), x).tolist() == [5] * 7


@pytest.mark.parametrize("scale", [1e-12, 1e12])
def test_knots_that_span_many_magnitudes(call, random, scale):
    points = scale * np.logspace(0, 6, 30)
    y, x = np.log(points), scale * 10 ** random.uniform(0, 6, 100)
    for boundary in ("not-a-knot", "natural"):
        expected = interpolate.CubicSpline(points, y, bc_type=boundary)(x)
        assert_allclose(
            call(Interpolator(y, points, "cubic", boundary=boundary), x), expected, 1e-12
        )


def test_float32_coordinates_far_from_zero_lose_only_their_own_rounding(call, random):
    points = 1000 + np.cumsum(random.uniform(0.05, 0.2, 30))
    y, x = (300 + np.sin(points)).astype(np.float32), points[1:-1].astype(np.float32) + 0.01
    expected = interpolate.CubicSpline(points, y.astype(float))(x)
    assert_allclose(call(Interpolator(y, points, "cubic"), x), expected, rtol=0, atol=3e-4)


def test_nearly_even_knots_are_not_taken_for_even_ones(call, random):
    y = random.random(50)
    rounded = np.linspace(0, 1, 50, dtype=np.float32)
    for points in (np.arange(50) + random.uniform(-1e-9, 1e-9, 50), rounded):
        x = np.r_[points, between(points, random)]
        assert_allclose(call(Interpolator(y, points), x), np.interp(x, points, y), 0, 1e-14)


@pytest.mark.slow
@pytest.mark.parametrize("count", [2, 9])
@pytest.mark.parametrize("boundary", ["not-a-knot", "reflect", "periodic"])
def test_lanczos_against_its_definition(run, random, boundary, count):
    y = random.random(count)
    y[-1] = y[0] if boundary == "periodic" else y[-1]
    if boundary == "periodic":
        padded = np.pad(y[:-1], (4, 5), "wrap")
    else:
        padded = np.pad(y, 4, "reflect" if boundary == "reflect" else "edge")

    def definition(x):
        distance = x[:, None] - np.arange(-4, count + 4)
        weights = np.sinc(distance) * np.sinc(distance / 3) * (abs(distance.real) < 3)
        return weights @ padded / weights.sum(axis=1)

    x = np.r_[np.arange(count), 1e-9, random.uniform(0.01, count - 1.01, 40)]
    own = Interpolator(y, kind="lanczos", boundary=boundary)
    found = run(differentiate.over(len(x)), np.zeros((3, len(x))), own, x)[0]
    assert_allclose(found[0], definition(x), atol=1e-14)
    assert_allclose(found[1], (definition(x + 1e-7) - definition(x - 1e-7)) / 2e-7, atol=1e-7)
    assert_allclose(found[2, 0], found[2, count], atol=1e-7)
    x, step = x[count + 1 :], 1e-4
    curvature = (definition(x + step) - 2 * definition(x) + definition(x - step)) / step**2
    assert_allclose(found[2, count + 1 :], curvature, atol=1e-6)


@pytest.mark.parametrize(
    ("kind", "order"),
    [("previous", 1), ("lanczos", 1), ("linear", 2), ("quadratic", 3), ("cubic", 4)],
)
def test_the_order_of_convergence(call, kind, order):
    x, errors = np.linspace(0, 2 * np.pi, 20011), []
    for count in (401, 801):
        points = np.linspace(0, 2 * np.pi, count)
        own = Interpolator(np.sin(points), points, kind, boundary="periodic")
        errors.append(np.abs(call(own, x) - np.sin(x)).max())
    assert np.log2(errors[0] / errors[1]) == pytest.approx(order, abs=0.1)


@pytest.mark.slow
def test_a_kind_and_knots_for_each_axis(call, random):
    axes = (np.sort(random.random(6))[::-1], np.linspace(2, 1, 5), np.sort(random.random(7)))
    values = random.random((6, 5, 7))
    points = np.array([random.uniform(axis.min(), axis.max(), 30) for axis in axes])
    own = Interpolator(values, axes, ("cubic", "linear", "quadratic"))
    table, vectors = values[::-1, ::-1], []
    for number, degree in enumerate((3, 1, 2)):
        spline = interpolate.make_interp_spline(np.sort(axes[number]), table, degree, axis=number)
        table = np.moveaxis(spline.c, 0, number)
        vectors.append(spline.t)
    theirs, unit = interpolate.NdBSpline(tuple(vectors), table, (3, 1, 2)), np.eye(3, dtype=int)
    assert_allclose(call(own, *points), theirs(points.T), atol=1e-12)
    assert_allclose(call(own.gradient, *points), [theirs(points.T, nu=a) for a in unit], atol=1e-10)
    expected = [[theirs(points.T, nu=a + b) for b in unit] for a in unit]
    assert_allclose(call(own.hessian, *points), expected, atol=1e-8)


@pytest.mark.slow
@pytest.mark.parametrize(("kind", "ndim"), [("linear", 8), ("cubic", 5)])
def test_many_dimensions(call, random, kind, ndim):
    size, slopes = 2 if kind == "linear" else 4, np.arange(1.0, ndim + 1)
    own = Interpolator(np.tensordot(slopes, np.indices((size,) * ndim), 1), kind=kind)
    points = random.uniform(0, size - 1, (ndim, 20))
    assert_allclose(call(own, *points), slopes @ points)
    if kind == "cubic":
        assert_allclose(call(own.gradient, *points), np.repeat(slopes[:, None], 20, 1))


@pytest.mark.slow
def test_an_exact_axis(call, run, random):
    values, x = random.random((3, 4)), random.uniform(0, 3, 6)
    rows = np.array([2, 0, 1, 1, 2, 0])
    expected = [np.interp(at, range(4), values[row]) for row, at in zip(rows, x, strict=True)]
    counted = Interpolator(values, kind=("exact", "linear"))
    assert_allclose(call(counted, rows, x), expected)
    assert_array_equal(call(counted.gradient, rows, x)[0], 0)
    labels = np.array([0.1, 0.2, 0.3])
    labelled = Interpolator(values, (labels, None), ("exact", "linear"))
    assert_allclose(call(labelled, labels[rows], x), expected)
    with pytest.raises(ValueError, match="0.25 is not one of the knots"):
        call(labelled, np.array([0.25]), x)
    with pytest.raises(ValueError, match="-1 is outside the range 0 to 2 of axis 0"):
        call(counted, rows - 1, x)
