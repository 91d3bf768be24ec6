"""`vjp` against finite differences, and formulas in PyTorch's autograd."""

import decimal
import math
from dataclasses import dataclass

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import ndimage

import treadle as tr

RNG = np.random.default_rng(2)
A, B = RNG.uniform(0.2, 1, (4, 5)), RNG.uniform(0.2, 1, (5, 3))
X, W = RNG.uniform(0.2, 1, 9), RNG.uniform(0.2, 1, 3)
PICKS = np.array([3, -1, 0, 3])

RADON = """
    y = zs[s] * sin(angles[t]) - zs[z] * cos(angles[t]) + mid
    x = zs[s] * cos(angles[t]) + zs[z] * sin(angles[t]) + mid
    sino[t,s] = image(y, x)
"""


@dataclass
class Bilinear:
    values: np.ndarray
    adjoint_of = "values"

    def corners(self, y, x):
        rows, columns = self.values.shape
        i, j = min(int(y), rows - 2), min(int(x), columns - 2)
        down, across = y - i, x - j
        return (
            (i, j, (1 - down) * (1 - across)),
            (i, j + 1, (1 - down) * across),
            (i + 1, j, down * (1 - across)),
            (i + 1, j + 1, down * across),
        )

    def covers(self, y, x):
        return 0 <= y <= self.values.shape[0] - 1 and 0 <= x <= self.values.shape[1] - 1

    def __call__(self, y, x):
        if not self.covers(y, x):
            return 0.0
        return sum(weight * self.values[i, j] for i, j, weight in self.corners(y, x))

    def add_adjoint(self, gradient, cotangent, y, x):
        if self.covers(y, x):
            for i, j, weight in self.corners(y, x):
                tr.atomic_add(gradient, (i, j), weight * cotangent)


def soft(value, count):
    for _ in range(count):
        value = math.log1p(math.exp(value))
    return value


CASES = [
    ("s = x[i] * log(y[i])", {"x": X, "y": X[::-1]}),
    ("y[i] = tanh(sum(a * A[i,k] * B[k,0]) + b) ** 2", {"A": A, "B": B, "a": 0.5, "b": -0.3}),
    ("C[i,j] = min(A[i,k] + B[k,j])", {"A": A, "B": B}),
    ("s = max(A[i,j] ** a, init=b) / min(x[k], init=b)", {"A": A, "x": X, "a": 1.5, "b": 0.1}),
    ("e = exp(A[i,j] - max(A[i,k]))\np[i,j] = e / sum(e, over=j)", {"A": A}),
    ("y[i] = prod(A[i,j])", {"A": np.array([[2.0, 3, 4], [0, 3, 4], [0, 0, 4]])}),
    ("y[i] = w[k] * x[clamp(i+k-1)] * x[pad(i-k, fill=a)]", {"x": X, "w": W, "a": 0.7}),
    ("y[i] = x[p[i]] * x[2*i] % 0.3", {"x": X, "p": PICKS}),
    ("y[i] = log(x[p[i]]) if p[i] < 9 else abs(-a)", {"x": X, "p": np.array([1, 99]), "a": 2.0}),
    (
        "y[i] = f(x[i], 2) * f(x[i], 1+1) * max(x[i], 0.5) + atan2(x[i], a)",
        {"x": X, "f": soft, "a": 0.4},
    ),
    ("d = sum(A[i,k] * x[i])\ny[i] = d * d if d > 2 else d / a", {"A": A, "x": X[:4], "a": 3.0}),
    ("c[i+j] = x[i] * w[j]", {"x": X, "w": W}),
    ("h[p[i]] = h[i] * A[i,k]", {"h": X, "p": PICKS, "A": A, "i": range(4)}),
    ("x[i] += sin(x[i-1])", {"x": X}),
]


@pytest.mark.parametrize(("text", "given"), CASES, ids=[text for text, _ in CASES])
def test_against_finite_differences(compute, text, given):
    def output(changed):
        copies = {n: v.copy() if isinstance(v, np.ndarray) else v for n, v in changed.items()}
        return compute(text, **copies)

    cotangent = RNG.uniform(-1, 1, np.shape(output(given)))
    gradients = compute.vjp(text, cotangent, **given)
    assert set(gradients) == {n for n, value in given.items() if np.asarray(value).dtype == float}
    for name, gradient in gradients.items():
        right = np.zeros(np.shape(given[name]))
        for place in np.ndindex(right.shape):
            step = np.zeros(right.shape)
            step[place] = 1e-6
            up, down = (output(given | {name: given[name] + s}) for s in (step, -step))
            right[place] = ((up - down) * cotangent).sum() / 2e-6
        assert_allclose(gradient, right, rtol=1e-5, atol=1e-7, strict=True)


def test_the_first_of_equal_extremes_takes_the_gradient(compute):
    found = compute.vjp("s = max(x[i])", 2.0, x=np.array([1, 3, 3], np.float32))["x"]
    assert found.tolist() == [0, 2, 0] and found.dtype == np.float32


@pytest.mark.parametrize("chosen", ["max(A[i,k])", "A[i,clamp(i)]"])
def test_what_a_condition_skips_has_a_gradient_of_zero(compute, chosen):
    # The first call leaves ones in the memory that the second is likely to be given.
    for c in (np.ones(3, bool), np.array([True, False, True])):
        found = compute.vjp(f"y[i] = {chosen} if c[i] else 0.0", np.ones(3), A=A[:3, :1], c=c)
        assert found["A"].ravel().tolist() == c.tolist()
        del found


@pytest.mark.parametrize("text", ["s = max(x[i], init=0.0)", "s = min(x[0], x[1], x[2])"])
def test_a_nan_that_wins_takes_the_gradient(compute, text):
    assert compute.vjp(text, 1.0, x=np.array([1, np.nan, 3]))["x"].tolist() == [0, 1, 0]


@pytest.mark.parametrize(("dtype", "large"), [("float64", 1e160), ("float32", 1e25)])
def test_a_product_that_is_out_of_range_still_has_gradients(compute, dtype, large):
    small, inf, nan = 1 / large, math.inf, math.nan
    rows = [[small, small, -3, 1], [large, -large, -3, 2], [small, small, large, large]]
    rows += [[inf, 2, -3, 1], [inf, -inf, 2, 1], [inf, 0, 2, 1], [nan, 2, 3, 1], [0, large, 2, -5]]
    a = np.array(rows, dtype)
    with decimal.localcontext(traps=[]), np.errstate(over="ignore"):
        exact = [[decimal.Decimal(x) for x in row] for row in a.tolist()]
        others = [[math.prod(row[:n] + row[n + 1 :]) for n in range(4)] for row in exact]
        expected = np.array(others, float).astype(dtype)
    found = compute.vjp("y[i] = prod(A[i,j])", np.ones(len(a), dtype), A=a)["A"]
    limits = np.finfo(dtype)
    assert_allclose(found, expected, 1e-12 + limits.eps, limits.smallest_subnormal, strict=True)


def test_choosing_gradients():
    product = tr.formula("s = x[i] * y[i] * n")
    assert list(product.vjp(1.0, ["y"], x=X, y=X, n=2)) == ["y"]
    with pytest.raises(TypeError, match="`n` has no gradient"):
        product.vjp(1.0, ["n"], x=X, y=X, n=2)
    with pytest.raises(ValueError, match=r"output has shape \(\), but the cotangent has shape"):
        product.vjp(X, x=X, y=X, n=2)
    with pytest.raises(TypeError, match="the cotangent is of type list"):
        product.vjp([1.0], x=X, y=X, n=2)


@pytest.mark.parametrize(
    ("text", "given", "cause"),
    [
        ("s = argmax(x[i])", {}, "real float output"),
        ("s = abs(x[i] * 1j)", {}, "complex"),
        ("s = reduce(f, x[i], init=0.0)", {"f": math.hypot}, "reduce"),
    ],
)
def test_what_has_no_gradient(text, given, cause):
    with pytest.raises(TypeError, match=cause):
        tr.formula(text).vjp(1.0, x=X, **given)


def radon_problem():
    image = np.pad(RNG.random((10, 10)), 1)
    return image, {"angles": np.linspace(0.1, 3, 7), "zs": np.arange(-5.0, 6), "mid": 5.37}


@pytest.mark.slow
def test_the_adjoint_of_radon_is_back_projection(compute):
    def project(image, angles, zs, mid):
        t, s, z = np.meshgrid(angles, zs, zs, indexing="ij")
        points = [s * np.sin(t) - z * np.cos(t) + mid, s * np.cos(t) + z * np.sin(t) + mid]
        return ndimage.map_coordinates(image, points, order=1).sum(2)

    image, rays = radon_problem()
    sinogram = RNG.random((7, 11))
    assert_allclose(compute(RADON, image=Bilinear(image), **rays), project(image, **rays))
    found = compute.vjp(RADON, sinogram, image=Bilinear(image), **rays)
    pixels = np.eye(image.size).reshape(-1, *image.shape)
    right = [(project(pixel, **rays) * sinogram).sum() for pixel in pixels]
    assert_allclose(found["image"].ravel(), right, atol=1e-12)
    up, down = (project(image, **rays | {"angles": rays["angles"] + s}) for s in (1e-7, -1e-7))
    assert_allclose(found["angles"], ((up - down) * sinogram).sum(1) / 2e-7, rtol=1e-5)


@pytest.fixture
def torch():
    return pytest.importorskip("torch")


@pytest.mark.parametrize(("text", "given"), CASES, ids=[text for text, _ in CASES])
def test_gradcheck(torch, device, text, given):
    def as_tensor(value):
        if not isinstance(value, np.ndarray | float):
            return value
        tensor = torch.tensor(np.array(value), device=device)
        return tensor.requires_grad_(tensor.is_floating_point())

    given = {name: as_tensor(value) for name, value in given.items()}
    names = [name for name, value in given.items() if getattr(value, "requires_grad", False)]

    def function(*tensors):
        return tr.compute(text, **given | {n: t.clone() for n, t in zip(names, tensors)})

    assert torch.autograd.gradcheck(function, [given[name] for name in names], nondet_tol=1e-12)


def test_a_tensor_within_a_callable(torch, device):
    image, rays = radon_problem()
    image = torch.tensor(image, device=device, requires_grad=True)
    rays |= {name: torch.tensor(rays[name], device=device) for name in ("angles", "zs")}
    function = lambda values: tr.compute(RADON, image=Bilinear(values), **rays)
    assert torch.autograd.gradcheck(function, [image], nondet_tol=1e-12)


def test_tensors_in_give_tensors_out(torch, device):
    x = torch.tensor(X, device=device, requires_grad=True)
    with torch.no_grad():
        total = tr.compute("s = x[i]", x=x)
    assert total.device == x.device and not total.requires_grad
    assert total.item() == pytest.approx(X.sum())


def test_autograd_notices_a_store(torch, device):
    x, y = torch.ones(3, device=device, requires_grad=True), torch.ones(3, device=device)
    total = (x * y).sum()
    tr.compute("y[i] += 1", y=y)
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        total.backward()
