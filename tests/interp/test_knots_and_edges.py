"""Samples at their own knots, coordinates at the edges, blending, and axes of one point."""

import gc
import math
import pickle
import weakref
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import interpolate, ndimage

import treadle as tr
from treadle.interp import Interpolator

HOLED = np.array([1, 2, np.inf, 4, np.nan, 6, 1e30, 8, -np.inf, np.nan, 11])


@tr.kernel
def tabulate(out, function, x):
    i = tr.index()
    out[0, i], out[1, i] = function(x[i]), function.gradient(x[i])[0]


@pytest.mark.parametrize("dtype", [np.float64, np.float32])
def test_a_knot_gives_its_own_sample(call, knots, dtype):
    (points, axis), y = knots, HOLED.astype(dtype)
    even = np.ptp(np.diff(points)) < 1e-9
    for kind in ("linear", "lanczos") if even else ("linear",):
        assert_array_equal(call(Interpolator(y, axis, kind), points.astype(dtype)), y)


def test_knots_of_any_even_grid_give_their_samples(call, random):
    for _ in range(40):
        count = random.integers(2, 300)
        start, step = random.choice([0, -1, 1e9]) * random.random(), random.random()
        y = np.where(random.random(count) < 0.5, np.nan, 1.0)
        for points in (start + step * np.arange(count), np.linspace(start, start + step, count)):
            assert_array_equal(call(Interpolator(y, points), points), y)


def test_small_coordinates_keep_their_digits(call):
    line, x = Interpolator(np.linspace(0, 1, 11), np.linspace(0, 1, 11)), np.array([1e-300, 1e-17])
    assert_allclose(call(line, x), x, rtol=1e-15)


def test_coarse_coordinates_are_not_moved_to_a_far_knot(call):
    points, y = 2.0**30 + 256 * np.arange(9), np.arange(9, dtype=np.float32)
    x = (2.0**30 + 128 * np.arange(17)).astype(np.float32)
    assert_array_equal(call(Interpolator(y, points), x), np.arange(17) / 2)


def test_between_knots_it_is_as_np_interp(run):
    points, x = np.arange(11.0) ** 1.5, np.arange(0, 31, 0.7)
    found = run(tabulate.over(len(x)), np.zeros((2, len(x))), Interpolator(HOLED, points), x)[0]
    assert_allclose(found[0], np.interp(x, points, HOLED), rtol=1e-14)


@pytest.mark.parametrize("shape", [(), (3,), (20,)])
def test_masked_pixels_do_not_spread(call, random, shape):
    image = random.random((12, 9, *shape)) * (1j if shape == (3,) else 1)
    image[random.random(image.shape) < 0.2] = np.nan
    found = call(Interpolator(image, (None, None)), *np.indices((12, 9), float))
    assert_array_equal(np.isnan(found), np.isnan(image))
    assert_array_equal(np.nan_to_num(found), np.nan_to_num(image))


def test_slopes_beside_a_hole_are_right_or_nan(kernel, run):
    @kernel
    def slopes(out, image):
        out[0], out[1:] = image(0.0, 0.5), image.gradient(0.0, 0.5)

    image = Interpolator(np.array([[1, 3], [np.nan, 5]]))
    assert_array_equal(run(slopes.over(1), np.zeros(3), image)[0], [2, np.nan, 2])


@tr.kernel
def turn(out, image, angle):
    i, j = tr.index()
    like, c, s = type(angle), math.cos(angle), math.sin(angle)
    y, x = like(i - (len(out) - 1) / 2), like(j - (out.shape[1] - 1) / 2)
    out[i, j] = image((len(out) - 1) / 2 + c * y - s * x, (out.shape[1] - 1) / 2 + s * y + c * x)


@pytest.mark.parametrize(("dtype", "tolerance"), [(np.float64, 1e-12), (np.float32, 1e-3)])
@pytest.mark.parametrize(
    ("kind", "outside"), [("linear", 0.0), ("nearest", "error"), ("cubic", "periodic")]
)
def test_a_half_turn_keeps_the_border(run, random, dtype, tolerance, kind, outside):
    for shape in ((64, 64), (4, 1500)):
        image = random.uniform(1, 2, shape)
        own = Interpolator(image, kind=kind, outside=outside)
        found = run(turn, np.zeros(shape), own, dtype(math.pi))[0]
        assert_allclose(found, image[::-1, ::-1], atol=tolerance)


def test_an_end_within_rounding_has_its_sample_and_its_slope(run, knots):
    (points, axis), y = knots, np.arange(11.0) ** 2
    ends, steps = points[[0, -1]], points[[0, -1]] - points[[1, -2]]
    x = np.r_[ends + 2e-15 * steps, ends + 1e-9 * steps]
    found = run(tabulate.over(4), np.zeros((2, 4)), Interpolator(y, axis, outside=-7), x)[0]
    assert_array_equal(found[0], [0, 100, -7, -7])
    assert_allclose(found[1], [*((y[[0, -1]] - y[[1, -2]]) / steps), 0, 0])


def test_the_margin_is_small_beside_the_last_cell(call):
    own = Interpolator(np.arange(31.0), np.geomspace(1e-30, 1, 31), outside=np.nan)
    assert np.isnan(call(own, np.array([0, 5e-31, -1e-17]))).all()


@pytest.mark.parametrize(
    ("order", "kind"), list(enumerate(["nearest", "linear", "quadratic", "cubic"]))
)
def test_blending_is_grid_constant(call, random, order, kind):
    image, points = random.random((5, 7)), random.uniform(-3, 9, (2, 300))
    expected = ndimage.map_coordinates(image, points, order=order, mode="grid-constant", cval=2.5)
    options = {"kind": kind, "outside": 2.5, "boundary": "grid-constant"}
    assert_allclose(call(Interpolator(image, **options), *points), expected, atol=1e-10)
    scaled = Interpolator(image[::-1], (np.linspace(3, 1, 5), np.arange(7) / 3), **options)
    assert_allclose(call(scaled, 1 + points[0] / 2, points[1] / 3), expected, atol=1e-10)


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["linear", "lanczos", "previous", "pchip"])
def test_blending_is_a_grid_with_more_samples(run, random, kind):
    points = np.linspace(1, 2, 6) if kind == "lanczos" else np.cumsum(random.uniform(0.1, 1, 6))
    y, steps, more = random.integers(0, 9, 6).astype(np.uint8), np.diff(points), np.arange(1, 9)
    longer = np.r_[points[0] - steps[0] * more[::-1], points, points[-1] + steps[-1] * more]
    padded = Interpolator(np.r_[[-1.0] * 8, y, [3] * 8], longer, kind)
    own = Interpolator(y[::-1], points[::-1], kind, (-1, 3), boundary="grid-constant")
    x = random.uniform(longer[3], longer[-4], 200)
    found, expected = (run(tabulate.over(200), np.zeros((2, 200)), f, x)[0] for f in (own, padded))
    assert_allclose(found, expected, atol=1e-10)


def test_blending_into_nan_keeps_the_inside(call):
    own = Interpolator(np.ones((2, 1, 3)), (None, None), outside=np.nan, boundary="grid-constant")
    found = call(own, np.array([-0.5, 0, 0.5, 1, 1.5]), np.zeros(5))
    assert_array_equal(found.T, [[np.nan, 1, 1, 1, np.nan]] * 3)


def test_blending_has_an_adjoint(device, random):
    image, points, weights = (
        random.random((3, 4)),
        random.uniform(-2, 5, (2, 50)),
        random.random(50),
    )
    own = Interpolator(image, outside=1.0, boundary="grid-constant")
    given = tr.to({"f": own, "y": points[0], "x": points[1]}, device)
    found = tr.formula("v[i] = f(y[i], x[i])").vjp(tr.to(weights, device), ["f"], **given)["f"]
    pixels = np.eye(12).reshape(-1, 3, 4)
    shares = [ndimage.map_coordinates(p, points, order=1, mode="grid-constant") for p in pixels]
    assert_allclose(tr.to(found, "cpu").ravel(), shares @ weights, atol=1e-12)


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["linear", "cubic"])
def test_an_axis_of_one_point(call, random, kind):
    y, x = random.random(5), np.array([2.0, 3.2, 6])
    line = call(Interpolator(y, np.arange(2.0, 7), kind), x)
    for outside in ("error", "periodic", "linear"):
        own = Interpolator(y[None], ([1.0], np.arange(2.0, 7)), kind, outside)
        at = np.full(3, 1.0 if outside == "error" else 4.0)
        assert_allclose(call(own, at, x), line)
    assert not call(own.gradient, at, x)[0].any()
    with pytest.raises(ValueError, match="1.5 is outside the range 1.0 to 1.0"):
        call(Interpolator([3], [1.0], kind), np.array([1.5]))


def test_a_curve_of_one_point(call):
    x = np.array([1.0, 2.0])
    assert call(Interpolator([3], [1.0], "pchip", "clamp"), x).tolist() == [3, 3]
    assert call(Interpolator([3], [1.0], "hermite", "linear", slopes=[2]), x).tolist() == [3, 5]


SPACINGS = {
    "random": np.sort(np.random.default_rng(0).normal(size=300)),
    "geometric": np.geomspace(1e-30, 1e30, 300),
    "crowded above": -np.geomspace(1, 1e-9, 300),
    "two": np.array([0, 1e-9, 1.0]),
}


@pytest.mark.parametrize("spacing", SPACINGS)
@pytest.mark.parametrize("dtype", [np.float64, np.float32])
def test_uneven_knots_are_found_in_any_order(call, run, random, spacing, dtype):
    points = SPACINGS[spacing]
    y, count = random.random(len(points)), len(points)
    x = np.interp(random.uniform(0, count - 1, 5000), np.arange(count), points)
    near = [np.nextafter(points, way) for way in (-np.inf, np.inf)]
    x = np.sort(np.r_[x, points, *near, -np.inf, np.inf, np.nan]).astype(dtype)
    x = np.r_[x, x[::-1], random.permutation(x)]
    for kind in ("linear", "previous"):
        own = Interpolator(y, points, kind, "clamp")
        theirs = interpolate.interp1d(points, y, kind, bounds_error=False, fill_value=(y[0], y[-1]))
        expected = np.where(np.isnan(x), np.nan, theirs(x.astype(float)))
        assert_allclose(call(own, x), expected, atol=1e-12)
        found = run(tabulate.over(len(x)), np.zeros((2, len(x))), own, x)[0]
        assert_allclose(found[0], expected, atol=1e-12)


@pytest.mark.slow
def test_many_calls_at_single_points():
    y = np.array([[0, 1], [10, 11]], np.float32)
    own = Interpolator(y, ([0, 2.0], None))
    for n in range(40):
        y[0, 0] = n
        assert own(0, 0.0) == n and own.gradient(2, 0.25)[1] == 1
        assert type(own(1.0, 1)) is np.float32 and type(own(np.float64(1), 1)) is np.float64
        if n in (3, 30):
            with pytest.raises(ValueError, match="2.5 is outside"):
                own(2.5, 0.0)
    first, second = own.gradient(0, 0.0), own.gradient(2, 1.0)
    assert (first.tolist(), second.tolist()) == ([-14.5, -38], [5, 1])
    assert pickle.loads(pickle.dumps(own))(2, 1) == 11
    alive = weakref.ref(own)
    del own
    gc.collect()
    assert alive() is None


def test_single_points_from_several_threads():
    line, x = Interpolator([0, 1, 3.0], [0, 1, 3.0]), np.linspace(0, 3, 20_000).tolist()
    with ThreadPoolExecutor(4) as pool:
        for found in pool.map(lambda _: list(map(line, x)), range(4)):
            assert_allclose(found, x, rtol=1e-15)
