"""Formulas, reductions and scans within differentiated functions, against finite differences."""

import operator

import numpy as np
import pytest

import treadle as tr

RANDOM = np.random.default_rng(0)
GIVEN = RANDOM.random((3, 5)) + 0.5, RANDOM.random(5) + 0.5
DIRECTIONS = RANDOM.normal(size=(3, 5)), RANDOM.normal(size=5)
BINS = np.array([0, 2, 0, 2, 1])
SOFTMAX = tr.formula("e = exp(A[i,j] - max(A[i,k]))\np[i,j] = x[j] * e / sum(e, over=j)")


def then(first, second):
    return first[0] * second[0], first[1] * second[0] + second[1]


CASES = {
    "product": lambda A, x, b: tr.compute("y[i] = A[i,k] * x[k]", A=A, x=x),
    "sum": lambda A, x, b: tr.reduce(np.add, (A, x), axis=0, init=1.0, map=operator.mul),
    "softmax": lambda A, x, b: SOFTMAX(A=A, x=x),
    "closure": lambda A, x, b: tr.compute(
        "s = a * f(x[i]) * x[wrap(i-1)] * x[-1]", x=x, a=A[0, 0], f=lambda v: v * A[1, 1]
    ),
    "convolution": lambda A, x, b: tr.compute("c[i+j] = A[0,i] * x[j]", A=A, x=x),
    "largest": lambda A, x, b: tr.compute("h[b[i]] = max(x[i])", x=x, b=b, h=A[0].copy()),
    "mean": lambda A, x, b: tr.compute("h[b[i]] = mean(x[i])", x=x, b=b, h=A[0].copy()),
    "shifted": lambda A, x, b: tr.compute(
        "y[i] += y[i-n] * x[i]", x=x, y=A[0].copy(), n=len(A) - 1
    ),
    "distances": lambda A, x, b: tr.compute(
        "d[i] = sum(sqrt(sum((A[i,k] - A[j,k]) ** 2, over=k)))", A=A * x, j=range(1, 3)
    ),
    "own reducer": lambda A, x, b: tr.compute(
        "y[i] = reduce(f, A[i,k] * x[k], init=1.0)", A=A, x=x, f=operator.mul
    ),
    "max": lambda A, x, b: tr.reduce(max, A * x, axis=-1, keepdims=True),
    "prod": lambda A, x, b: tr.reduce(operator.mul, (A + x) / 2),
    "pairs": lambda A, x, b: tr.reduce(then, (A, x), axis=1, init=(1, 0.5))[1],
    "scan": lambda A, x, b: tr.scan(then, (A, x), axis=0)[1],
    "flat scan": lambda A, x, b: tr.scan(np.add, A * x, init=2),
}
QUICK = ("product", "sum")


def slope(function, step=1e-6):
    ahead, behind = (
        function(*(x + sign * step * d for x, d in zip(GIVEN, DIRECTIONS, strict=True)))
        for sign in (1, -1)
    )
    return (np.asarray(ahead) - behind) / (2 * step)


@pytest.mark.slow
@pytest.mark.parametrize(
    "name", [pytest.param(n, marks=[pytest.mark.exhaustive] * (n not in QUICK)) for n in CASES]
)
def test_both_modes(device, name):
    call = CASES[name]

    def loss(A, x, bins):
        return np.sum(np.sin(call(A, x, bins)))

    @tr.jit
    def both(given, directions, bins):
        forward = tr.jvp(lambda A, x: loss(A, x, bins), given, directions)
        return forward, tr.grad(loss, (0, 1))(*given, bins)

    (value, tangent), gradients = tr.to(both(*tr.to((GIVEN, DIRECTIONS, BINS), device)), "cpu")
    wanted = slope(lambda A, x: loss(A, x, BINS))
    assert value == pytest.approx(loss(*GIVEN, BINS), 1e-10)
    assert tangent == pytest.approx(wanted, 1e-6)
    assert sum(map(np.vdot, gradients, DIRECTIONS)) == pytest.approx(wanted, 1e-6)


@pytest.mark.exhaustive
def test_a_hessian_vector_product_through_a_formula(device):
    gradient = tr.grad(lambda A, x: np.sum(SOFTMAX(A=A, x=x) ** 2), 1)
    found = tr.jvp(gradient, *tr.to((GIVEN, DIRECTIONS), device))[1]
    np.testing.assert_allclose(tr.to(found, "cpu"), slope(gradient), 1e-6, 1e-8)


def test_kernels_of_two_widths_each_transpose_their_own_rows():
    x, w = RANDOM.random((2, 64, 16), np.float32)
    distances = tr.formula("y[i,j] = sqrt(sum((f(x[i,k]) - w[j,k])**2))")
    found = tr.grad(lambda x, w: np.sum(distances(x=x, w=w, f=abs) ** 2))(x, w)
    np.testing.assert_allclose(found, 2 * (len(w) * x - w.sum(0)), atol=1e-3)
