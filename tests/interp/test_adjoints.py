"""Interpolators in formulas, and the gradients that `vjp` gives for values and coordinates."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import interpolate, ndimage

import treadle as tr
from treadle.interp import Interpolator

RADON = (
    "sino[t,s] = image(z[s]*sin(a[t]) - z[k]*cos(a[t]) + m, z[s]*cos(a[t]) + z[k]*sin(a[t]) + m)"
)
LOOKUP = "out[i] = f(y[i], x[i])"


def applied(text, device, cotangent, **arguments):
    formula, (cotangent, arguments) = tr.formula(text), tr.to((cotangent, arguments), device)
    return tr.to((formula(**arguments), formula.vjp(cotangent, **arguments)), "cpu")


@pytest.mark.slow
def test_the_adjoint_of_the_radon_formula_is_back_projection(device, random):
    image, weights = random.random((24, 24)), random.standard_normal((15, 37))
    a, z = np.linspace(0.01, np.pi, 15, endpoint=False), np.arange(-18.0, 19)
    own = Interpolator(image, outside=0.0)
    sinogram, gradients = applied(RADON, device, weights, image=own, a=a, z=z, m=11.5)
    t, s, k = np.meshgrid(a, z, z, indexing="ij")
    points = [s * np.sin(t) - k * np.cos(t) + 11.5, s * np.cos(t) + k * np.sin(t) + 11.5]

    def project(pixels):
        return ndimage.map_coordinates(pixels, points, order=1).sum(axis=2)

    assert_allclose(sinogram, project(image), atol=1e-12)
    for other in (image, *random.standard_normal((3, 24, 24))):
        assert_allclose(np.vdot(other, gradients["image"]), np.vdot(project(other), weights), 1e-11)


@pytest.mark.parametrize(
    ("kind", "outside"),
    [
        (("linear", "linear"), ("linear", "reflect")),
        (("previous", "lanczos"), ("clamp", "periodic")),
        (("nearest", "next"), 0.0),
    ],
)
@pytest.mark.exhaustive
def test_the_adjoint_identity_on_descending_axes(device, random, kind, outside):
    axes = (np.array([3, 2.5, 1, 0.2, 0]), np.linspace(2, 0, 6))
    values, weights = random.random((5, 6)), random.standard_normal(300)
    y, x = random.uniform(-1, 4, (2, 300))
    gradients = applied(
        LOOKUP, device, weights, f=Interpolator(values, axes, kind, outside), y=y, x=x
    )[1]
    units = np.eye(30).reshape(30, 5, 6)
    matrix = np.array([Interpolator(unit, axes, kind, outside)(y, x) for unit in units])
    assert_allclose(gradients["f"].ravel(), matrix @ weights, atol=1e-11)


@pytest.mark.exhaustive
def test_a_spline_gives_gradients_for_the_coordinates_and_the_values(device, random):
    axes, values = (np.array([0, 0.2, 1, 2.5, 3]), np.arange(6.0)), random.random((5, 6))
    weights, y, x = random.uniform(0, 3, (3, 50))
    theirs, own = (
        interpolate.RectBivariateSpline(*axes, values),
        Interpolator(values, axes, "cubic"),
    )
    out, gradients = applied(LOOKUP, device, weights, f=own, y=y, x=x)
    assert_allclose(np.vdot(gradients["f"], values), weights @ theirs.ev(y, x))  # It is linear.
    assert_allclose(out, theirs.ev(y, x), atol=1e-12)
    assert_allclose(gradients["y"], weights * theirs.ev(y, x, dx=1), atol=1e-11)
    assert_allclose(gradients["x"], weights * theirs.ev(y, x, dy=1), atol=1e-11)


def test_scipys_spline_in_a_formula_and_elementwise(device, random):
    curve, (weights, x) = interpolate.CubicSpline(range(6), random.random(6)), random.random((2, 9))
    out, gradients = applied("out[i] = f(x[i])", device, weights, f=curve, x=x)
    assert_allclose(out, curve(x))
    assert_allclose(gradients["x"], weights * curve(x, 1))
    moved, there = tr.to((curve, x), device)
    assert_allclose(tr.to(tr.elementwise(lambda at: 2 * moved(at))(there), "cpu"), 2 * curve(x))


@tr.kernel
def spread_one(into, function, x):
    function.add_adjoint(into, np.array([1.0, 10.0]), x)


def test_add_adjoint_in_a_kernel(run):
    own = Interpolator(np.zeros((3, 2)), (None,))
    found = run(spread_one.over(4), np.zeros((3, 2)), own, 1.25)[0]
    assert found.tolist() == [[0, 0], [3, 30], [1, 10]]
    with pytest.raises(ValueError, match="outside the range"):
        run(spread_one.over(1), np.zeros((3, 2)), own, 2.5)
    with pytest.raises(ValueError, match="shape of the values"):
        run(spread_one.over(1), np.zeros((4, 2)), own, 1.0)
    spline = Interpolator(np.zeros((4, 2)), (None,), "cubic")
    with pytest.raises(TypeError, match="no gradient"):
        run(spread_one.over(1), np.zeros((4, 2)), spline, 1.0)


def test_gradients_for_float16_values_are_gathered_wider(device):
    arguments = tr.to({"f": Interpolator(np.ones(2, np.float16)), "t": np.zeros(3000)}, device)
    found = tr.formula("s = f(t[i])").vjp(1.0, ["f"], **arguments)
    assert tr.to(found["f"], "cpu").tolist() == [3000, 0]


@pytest.mark.slow
def test_autograd_reaches_the_values_and_the_coordinates(device):
    torch = pytest.importorskip("torch")
    values = torch.tensor([0.0, 2.0, 8.0], device=device, requires_grad=True)
    x = torch.tensor([0.25, 1.5], device=device, requires_grad=True)
    own = Interpolator(values)
    tr.compute("out[i] = f(x[i])", f=own, x=x).sum().backward()
    assert values.grad.tolist() == [0.75, 0.75, 0.5] and x.grad.tolist() == [2, 6]
    with torch.no_grad():
        assert own(x).tolist() == [0.5, 5]
    values.data = values.data[:1]
    with pytest.raises(ValueError, match="changed its shape"), torch.no_grad():
        own(0.0)
