"""Treadle's libraries mean in a `tr.jit` function what they mean in Python."""

import math
import operator
import random

import numpy as np
import pytest
from agreeing import assert_same
from projects import Project

import treadle as tr

RNG = np.random.default_rng(0)
X, M = RNG.uniform(0, 5, 40), RNG.normal(size=(6, 40))
TABLE = np.arange(3.0)

lerp = tr.elementwise(lambda a, b, t: a + (b - a) * t if a > 0 else 0.0)
polar = tr.elementwise(lambda a, b: (math.hypot(a, b), a > b))
looked_up = tr.elementwise(lambda k: TABLE[k % 3] + k + k)
product = tr.formula("y[i] = A[i,k] * x[k]")


def elementwise(x, m):
    out, shift = np.empty_like(m), x[0]
    lerp(x, m, 0.25, out=out)
    lerp(x[:-1], 1.0, 0.5, out=x[1:])
    own = tr.elementwise(lambda a: max(a, shift))
    small = (x * 40).astype(np.uint8)
    return (
        out,
        polar(x, m),
        looked_up(small),
        own(x) * 2,
        tr.elementwise(operator.add)(small, small),
    )


def merge(a, b):
    return a[0] + b[0], max(a[1], b[1])


def reductions(x, m):
    scale = x[1]
    return (
        tr.reduce(max, m, axis=0, init=0.0, map=abs),
        tr.reduce(operator.add, (x, m), map=lambda a, b: a * b * scale) + 1,
        tr.reduce(merge, m, axis=1, map=lambda v: (1, v), keepdims=True),
        tr.scan(lambda a, b: a + b, m * 2, axis=1),
    )


def formulas(x, m):
    y, total = np.zeros(len(m)), 0.0
    for _ in range(3):
        product(y=y, A=m, x=x)
        x = x + tr.compute("z[k] = A[i,k] * y[i] * s", A=m, y=y, s=0.01)
        total += tr.formula("t = f(x[k])")(f=lambda v: v * v, x=x)
    return x, y, total, product(A=m, x=x)


def creation(x, m):
    return tr.zeros(3, np.int32), tr.full((len(x), 2), 1.5), tr.empty(m.shape).shape


@pytest.mark.parametrize("function", [elementwise, reductions, formulas, creation])
def test_operations(agrees, function):
    agrees(function, X, M)


@pytest.mark.slow
def test_interpolators(place):
    line = tr.interp.Interpolator(np.sin(np.arange(7.0)), kind="cubic")
    field = tr.interp.Interpolator(RNG.normal(size=(6, 6, 2)).astype(np.float32), (None, None))

    def run(line, field, x):
        total = 0.0
        for i in tr.prange(len(x)):
            total += line(x[i])
        column = x[:3, None]
        on_numbers = line(x[0]), field(x[0], 1.5), line.gradient(x[1])
        return total, on_numbers, line(x + 0.5) * 2, field(x, column), field.gradient(x, 2.0)

    found = tr.jit(run)(*tr.to((line, field, X), place))
    assert_same(tr.to(found, "cpu"), run(line, field, X), 1e-12)


def test_scipys_interpolators(agrees_on_cpu):
    interpolate = pytest.importorskip("scipy.interpolate")
    spline = interpolate.CubicSpline(np.arange(7.0), np.cos(np.arange(7.0)))
    grid = interpolate.RegularGridInterpolator((np.arange(6.0),) * 2, M[:, :6])
    agrees_on_cpu(lambda x: (spline(x), spline(x, 1), grid(x.reshape(-1, 2)), grid((x, x))), X)


def test_derivatives_and_vectors(place):
    def f(v):
        return np.array([v[0] * v[1], math.sin(v[0])])

    @tr.jit
    def run(x):
        v = tr.vector(x[:2], 2)
        jacobian = tr.jacobian(f, v)
        whole = tr.jvp(lambda u: u * u.sum(), (x,), (np.ones_like(x),))[1]
        return tr.jvp(math.exp, (x[0],), (2.0,))[1], jacobian + 0, whole, v

    wanted = [2 * math.exp(X[0]), [[X[1], X[0]], [math.cos(X[0]), 0]], X.sum() + X * len(X), X[:2]]
    for found, value in zip(tr.to(run(tr.to(X, place)), "cpu"), wanted, strict=True):
        np.testing.assert_allclose(found, value, 1e-13)


def test_treadles_generator(agrees):
    def run(x, seed):
        rng = tr.random.Generator(seed)
        for i in tr.prange(len(x)):
            x[i] += tr.random.Generator(seed, i).normal()
        return rng.random(), rng.normal(size=len(x)), rng.integers(9, size=3), rng.permutation(5)

    agrees(run, X, 3)


@pytest.mark.parametrize(
    ("function", "text"),
    [
        (lambda x: tr.zeros(3, device="cuda"), 'cannot make an array on "cuda"'),
        (lambda x: tr.compute("y[i] = x[i,k]", x=x), "x"),
        (lambda x: lerp(x, x, 0.5, out=x.astype(int)), "cannot be stored in an `out` of int64"),
        (lambda x: tr.reduce(max, x, axis=2), "axis 2"),
    ],
)
def test_errors(function, text):
    with pytest.raises(tr.CompileError, match=f"(?s){text}.*test_driving.py"):
        tr.jit(function)(X)


CACHED = """
import random

@tr.jit
def run(x, d):
    for i in tr.prange(4):
        x[i + d] = x[i]
    random.seed(1)
    drawn = np.random.default_rng(1).integers(99) + random.randrange(99)
    return drawn + tr.reduce(lambda a, b: a + b, x) + tr.compute("s = x[i]", x=x)

print(run(np.arange(8), 4), tr.stats().compiled > 0)
try:
    run(np.arange(8), 1)
except tr.CompileError as error:
    print("x[i + d] = x[i]" in str(error))
"""


@pytest.mark.slow
def test_its_requests_work_from_the_cache(tmp_path):
    project = Project(tmp_path)
    project.write("main.py", CACHED)
    total = np.random.default_rng(1).integers(99) + random.Random(1).randrange(99) + 24
    assert project.run().split() == [str(total), "True", "True"]
    assert project.run().split() == [str(total), "False", "True"]
