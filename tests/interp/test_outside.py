"""What happens past the ends of the grid, and at NaN."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import interpolate

import treadle as tr
from treadle.interp import Interpolator

RULES = ("clamp", "linear", "periodic", "reflect", -7.0)


@tr.kernel
def tabulate(out, functions, x):
    i = tr.index()
    for n, function in enumerate(functions):
        out[n, 0, i], out[n, 1, i] = tr.jvp(function, (x[i],), (1.0,))


def table_of(run, functions, x):
    out = np.zeros((len(functions), 2, len(x)))
    return run(tabulate.over(len(x)), out, tuple(functions), x)[0]


def expected_for(rule, curve, x):
    """Values and slopes."""
    low, high = curve.x[[0, -1]]
    span, near = high - low, np.clip(x, low, high)
    if rule == "linear":
        return curve(near) + (x - near) * curve(near, 1), curve(near, 1)
    if rule == "periodic":
        wrapped = np.where(x == near, x, low + (x - low) % span)
        return curve(wrapped), curve(wrapped, 1)
    if rule == "reflect":
        back = (x - low) % (2 * span) - span
        mirrored = np.where(x == near, x, high - abs(back))
        return curve(mirrored), curve(mirrored, 1) * np.where(x == near, 1, -np.sign(back))
    values = curve(near) if rule == "clamp" else np.where(x == near, curve(near), rule)
    return values, curve(near, 1) * (x == near)


@pytest.mark.slow
def test_each_rule_on_each_side(run, knots, random):
    (points, axis), y = knots, random.random(11)
    curve = interpolate.CubicSpline(np.sort(points), y[np.argsort(points)])
    x = np.r_[points, points.mean() + np.ptp(points) * random.uniform(-4, 4, 100)]
    pairs = [(rule, rule) for rule in RULES] + [*zip(RULES, RULES[1:] + RULES[:1], strict=True)]
    found = table_of(run, [Interpolator(y, axis, "cubic", pair) for pair in pairs], x)
    for pair, result in zip(pairs, found, strict=True):
        below, above = (expected_for(rule, curve, x) for rule in pair)
        assert_allclose(result, np.where(x < points.mean(), below, above), atol=1e-10, err_msg=pair)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("kind", "dtype"),
    [("nearest", "f8"), ("linear", "f4"), ("quadratic", "f8"), ("lanczos", "f4"), ("pchip", "f4")],
)
def test_nan_infinity_and_huge_coordinates(run, kind, dtype):
    y = np.array([1, 2, 4, 8, 16], dtype)
    axis = [0, 1, 2, 3, 5] if kind == "quadratic" else np.linspace(0, 0.1, 5)
    axis = None if kind == "linear" else axis
    x = np.array([np.nan, -np.inf, np.inf, -3e38, 3e38, 1e19, -1e10], dtype)
    rules = ("clamp", "periodic", "reflect", -7.0, "linear")
    found = table_of(run, [Interpolator(y, axis, kind, rule) for rule in rules], x)
    assert np.isnan(found[:, :, 0]).all()
    assert_allclose(found[0, 0, 1:], [1, 16, 1, 16, 16, 1], rtol=1e-5)
    assert np.isnan(found[1:3, 0, 1:3]).all() and (abs(found[1:3, 0, 3:] - 8.5) < 9).all()
    assert_array_equal(found[3, 0, 1:], -7)


@pytest.mark.slow
def test_nan_wins_over_errors_and_fills_and_reaches_every_derivative(call):
    y, x = np.array([np.nan, np.nan, 9, 0.5]), np.array([0.5, 9, np.nan, np.nan])
    for outside in ("error", 0.0):
        image = Interpolator(np.ones((2, 2)), outside=outside)
        for function in (image, image.gradient, image.hessian):
            assert np.isnan(call(function, y, x)).all()


def test_a_fill_of_nan_has_no_slope_and_any_other_is_flat(run):
    found = table_of(run, [Interpolator([1, 3], outside=(np.nan, 5))], np.array([-1, 0.5, 2]))
    assert_array_equal(found[0], [[np.nan, 2, 5], [np.nan, 2, 0]])


def test_integer_coordinates_wrap_and_reflect(call):
    y, x = np.array([3, 1, 4, 1.5, 3]), np.arange(-8, 13)
    for rule, expected in (
        ("periodic", np.r_[np.tile(y[:-1], 5), 3]),
        ("reflect", np.pad(y, 8, "reflect")),
    ):
        assert_array_equal(call(Interpolator(y, kind="exact", outside=rule), x), expected)


def test_an_error_shows_the_coordinate_and_the_range(call, run):
    own = Interpolator(np.ones((4, 4)), (None, [1.5, 2, 4, 8]), "cubic", (0.0, ("clamp", "error")))
    assert_allclose(call(own, np.array([-1, 1.0]), np.array([2, -5.0])), [0, 1])
    with pytest.raises(ValueError, match="8.25 is outside the range 1.5 to 8.0 of axis 1"):
        call(own, np.array([-1, 1.0]), np.array([8.25, 2]))
    with pytest.raises(ValueError, match="-0.5 is outside the range 0 to 1 of axis 0") as caught:
        table_of(run, [Interpolator([1, 2])], np.r_[np.zeros(99), -0.5])
    assert "test_outside.py" in "".join(
        [str(caught.value), *getattr(caught.value, "__notes__", [])]
    )


def test_the_first_axis_that_is_outside_gives_the_fill(call):
    own = Interpolator(np.zeros((2, 2)), outside=((1, 2), (3, 4)))
    y, x = np.array([[-1], [0.5], [2]]), np.array([-1, 0.5, 2])
    assert call(own, y, x).tolist() == [[1, 1, 1], [3, 0, 4], [2, 2, 2]]


def test_linear_extrapolation_in_two_dimensions(call, random):
    axes, values = (np.array([0, 1, 3.0]), np.linspace(1, 2, 4)), random.random((3, 4))
    points = random.uniform(-3, 6, (2, 50))
    theirs = interpolate.RegularGridInterpolator(axes, values, bounds_error=False, fill_value=None)
    own = Interpolator(values, axes, outside="linear")
    assert_allclose(call(own, *points), theirs(points.T), atol=1e-12)


@pytest.mark.slow
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_the_last_knot_is_inside_however_it_rounds(call, random, dtype):
    for _ in range(30):
        count = random.integers(4, 200)
        points = np.linspace(*random.uniform(-9, 9, 2), count)
        y, ends = random.random(count).astype(dtype), points[[0, -1]].astype(dtype)
        for kind in ("previous", "next", "linear"):
            found = call(Interpolator(y, points, kind), ends)
            assert_allclose(found, y[[0, -1]], atol=1e4 * np.finfo(dtype).eps)


def test_float32_coordinates_on_an_axis_too_long_for_them(call):
    count = 2**24 + 4  # The last index rounds up in float32.
    values = np.zeros(count, np.uint8)
    values[-2:] = 3
    found = call(Interpolator(values), np.array([count - 1], np.float32))
    assert found.tolist() == [3]
