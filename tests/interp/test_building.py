"""Interpolators that compiled code builds, against Python's, and their gradients by differences."""

import numpy as np
import pytest

import treadle as tr
from treadle.interp import Interpolator

RANDOM = np.random.default_rng(0)
UNEVEN, EVEN = np.array([0.0, 0.4, 1.1, 1.5, 2.3, 3.0]), np.linspace(0, 3, 6)
VALUES, POINTS = np.array([1.0, 0.3, 0.9, 2.0, 2.4, 1.0]), np.linspace(-0.43, 3.37, 12)


def slow(*case):
    return pytest.param(*case, marks=pytest.mark.exhaustive)


def differences(function, array, step=1e-6):
    found = np.zeros(array.shape)
    for place in np.ndindex(array.shape):
        nudge = np.zeros(array.shape)
        nudge[place] = step
        found[place] = (function(array + nudge) - function(array - nudge)) / (2 * step)
    return found


@pytest.mark.slow
@pytest.mark.parametrize(
    "kind, boundary, outside, knots",
    [
        ("linear", "not-a-knot", "linear", UNEVEN[::-1]),
        slow("previous", "not-a-knot", "clamp", UNEVEN),
        slow("cubic", "not-a-knot", "linear", UNEVEN),
        slow("cubic", "natural", "reflect", EVEN),
        slow("cubic", "grid-constant", 0.5, UNEVEN[::-1]),
        slow("quadratic", "not-a-knot", "clamp", UNEVEN),
        slow("quadratic", "flat", 0.0, UNEVEN),
        slow("pchip", "not-a-knot", "periodic", UNEVEN),
        slow("akima", "not-a-knot", "linear", UNEVEN),
        slow("hermite", "grid-constant", 1.0, UNEVEN[::-1]),
    ],
)
def test_gradients_by_values_and_knots(device, kind, boundary, outside, knots):
    def loss(values, knots, points):
        slopes = np.cos(values) if kind == "hermite" else None
        curve = Interpolator(values, knots, kind, outside, boundary=boundary, slopes=slopes)
        return np.sum(curve(points) ** 2)

    given = tr.to((VALUES, knots.copy(), POINTS), device)
    value, (by_values, by_knots) = tr.to(tr.value_and_grad(loss, (0, 1))(*given), "cpu")
    assert value == pytest.approx(loss(VALUES, knots, POINTS), 1e-12)
    wanted = differences(lambda values: loss(values, knots, POINTS), VALUES)
    np.testing.assert_allclose(by_values, wanted, 1e-6, 1e-7)
    wanted = differences(lambda knots: loss(VALUES, knots, POINTS), knots)
    np.testing.assert_allclose(by_knots, wanted, 1e-6, 1e-7)


@pytest.mark.exhaustive
def test_periodic_splines_and_lanczos_which_must_keep_their_form(device):
    def loss(free, ends, points):
        values, knots = np.append(free, free[:1]), np.linspace(ends[0], ends[1], 6)
        spline = Interpolator(values, knots, "cubic", "periodic", boundary="periodic")
        return np.sum(spline(points) * Interpolator(values, knots, "lanczos", "clamp")(points))

    free, ends = VALUES[:5], np.array([0.0, 3.0])
    found = tr.to(tr.grad(loss, (0, 1))(*tr.to((free, ends, POINTS), device)), "cpu")
    np.testing.assert_allclose(found[0], differences(lambda x: loss(x, ends, POINTS), free), 1e-6)
    np.testing.assert_allclose(found[1], differences(lambda x: loss(free, x, POINTS), ends), 1e-6)


@pytest.mark.exhaustive
def test_an_interpolator_as_the_argument_has_a_gradient_by_what_it_was_made_from(device):
    def loss(image, points):
        return np.sum(image(points, 0.9 * points) ** 2)

    def made(values, knots):
        return Interpolator(values, (knots, None), ("cubic", "linear"), "clamp")

    values, knots = RANDOM.random((6, 4)), UNEVEN[::-1]
    found = tr.to(tr.grad(loss)(*tr.to((made(values, knots), POINTS), device)), "cpu")
    wanted = differences(lambda values: loss(made(values, knots), POINTS), values)
    np.testing.assert_allclose(found.values, wanted, 1e-6, 1e-7)
    wanted = differences(lambda knots: loss(made(values, knots), POINTS), knots)
    np.testing.assert_allclose(found.axes[0], wanted, 1e-6, 1e-7)
    assert found.axes[1] is found.slopes is None


@pytest.mark.exhaustive
def test_a_formula_has_the_gradient_of_a_spline(device):
    formula = tr.formula("s = f(t[i]) ** 2")

    def made(values):
        return {"f": Interpolator(values, EVEN, "cubic", "clamp"), "t": POINTS}

    found = tr.to(formula.vjp(1.0, **tr.to(made(VALUES), device)), "cpu")
    wanted = differences(lambda values: formula(**made(values)), VALUES)
    np.testing.assert_allclose(found["f"], wanted, 1e-6, 1e-7)


@pytest.mark.slow
def test_a_hole_spoils_only_the_gradients_that_it_touches(device):
    def total(image, y, x):
        return np.sum(Interpolator(image, outside=2.0, boundary="grid-constant")(y, x))

    image, y, x = np.array([[1.0, 3.0], [np.nan, 5.0]]), np.zeros(2), np.array([0.25, 1.5])
    found = tr.to(tr.value_and_grad(total, (0, 2))(*tr.to((image, y, x), device)), "cpu")
    assert found[0] == 4 and found[1][0].tolist() == [[0.75, 0.75], [0, 0]]
    assert found[1][1].tolist() == [2, -1]


def test_bad_knots_are_refused_as_it_runs():
    build = tr.jit(lambda values, knots: Interpolator(values, knots)(0.5))
    assert build(VALUES, UNEVEN) == pytest.approx(np.interp(0.5, UNEVEN, VALUES))
    with pytest.raises(ValueError, match="axis 0: the knots must be finite, sorted and distinct"):
        build(VALUES, UNEVEN[[0, 2, 1, 3, 4, 5]])
    with pytest.raises(ValueError, match="axis 0: the knots must be as many as the 6 values"):
        build(VALUES, UNEVEN[1:])
    with pytest.raises(ValueError, match="needs 2 points here, and has 1"):
        build(VALUES[:1], UNEVEN[:1])
