"""Gradients at the edges: errors, infinite slopes, shared memory, and the interpreter."""

import dataclasses
import math

import numpy as np
import pytest
from differences import has_right_gradient, sample
from scipy import linalg

import treadle as tr

close = np.testing.assert_allclose
X = sample(3)


def clears_bits(x):
    y = x * 2
    y.view(np.int64)[0] = 0
    return y.sum()


def round_trip(x):
    return x.view(np.int64).copy().view(np.float64).sum()


@pytest.mark.parametrize(
    ("attempt", "cause"),
    [
        (lambda: tr.grad(math.sin)(1), "gradient by an int"),
        (lambda: tr.grad(np.sum)(np.arange(3)), "gradient by a 1-D int64 array"),
        (lambda: tr.grad(np.sin)(X), "real number, not a 1-D float64 array"),
        (lambda: tr.grad(lambda x: x * 1j)(1.0), "real number, not a complex"),
        (lambda: tr.grad(math.sin, 1)(1.0), "`argnums` has 1, but"),
        (lambda: tr.grad(math.sin, "x"), "`argnums` must be an integer"),
        (lambda: tr.grad(math.sin, has_aux=True)(1.0), "must return a pair"),
        (lambda: tr.vjp(math.sin, 1.0, has_aux=True), "must return a pair"),
        (lambda: tr.vjp(3, 1.0), "takes a function, not int"),
        (lambda: tr.jvp(np.sin, X, X), "a tuple of arguments"),
        (lambda: tr.vjp(np.sin, X)[1](1.0), "a float cannot be the cotangent"),
        (lambda: tr.grad(tr.custom_vjp(lambda x: x))(1.0), "no rule for reverse mode"),
        (lambda: tr.grad(lambda x: linalg.hankel(x).sum())(X), "differentiate `hankel`"),
        (lambda: tr.grad(clears_bits)(X), "the bits of an array"),
        (lambda: tr.jvp(clears_bits, (X,), (X,)), "the bits of an array"),
        (lambda: tr.grad(round_trip)(X), "the bits of an array"),
        (lambda: tr.grad(lambda x: x.view(np.float32).sum())(X), "the bits of an array"),
        (lambda: tr.grad(lambda x: tr.bitcast(tr.bitcast(x, np.int64), float))(1.0), "bits"),
        (lambda: tr.grad(lambda x: np.random.beta(x, 1.0))(1.0), "draw by its parameters"),
    ],
)
def test_errors_name_the_cause_and_no_generated_code(attempt, cause):
    with pytest.raises(TypeError, match=cause) as caught:
        attempt()
    assert "<generated" not in str(caught.value)


def test_a_cotangent_must_have_the_shape_of_the_result():
    with pytest.raises(ValueError, match="cotangent has the wrong shape: sizes 3 and 4"):
        tr.vjp(np.sin, X)[1](sample(4))


def test_views_that_keep_the_numbers(device):
    def loss(x):
        signs = tr.stop_gradient(x).view(np.int64) > 0
        return np.sum(x.view(np.complex128) ** 2).real + np.sum(x * signs)

    close(tr.to(tr.grad(loss)(tr.to(np.array([1.0, -2.0]), device)), "cpu"), [3, 4])


@pytest.mark.slow
def test_zero_cancels_an_infinite_slope_where_it_is_exact(device):
    def terms(x):
        guarded = np.where(x[0] > 0, x[0] * np.log(x[0]), 0) + np.sqrt(np.maximum(x[1] - 1, 0))
        smooth = x[2] * np.sqrt(x[2]) + 1 / (1 + np.exp(1000 - x[3])) + np.cos(np.sqrt(x[4]))
        return (
            np.sum(guarded + smooth) + np.linalg.norm(x[5]) ** 2 + np.sqrt(x[6] + np.arange(2))[1]
        )

    found = tr.to(tr.grad(terms)(tr.to(np.zeros((7, 2)), device)), "cpu")
    np.testing.assert_array_equal(found, [[0, 0]] * 4 + [[np.nan] * 2, [0, 0], [0, 0.5]])


@pytest.mark.exhaustive
def test_values_that_coincide_have_a_gradient_if_their_vectors_are_not_used():
    def spread(a):
        return np.sum(np.linalg.eigh(a)[0] ** 2) + np.linalg.svd(a)[1].sum()

    close(tr.grad(spread)(np.eye(3)), 3 * np.eye(3))


def doubles(a, b):
    a *= 2
    return np.sum(a * b)


@pytest.mark.exhaustive
def test_arguments_that_are_one_array_vary_apart_unless_one_is_written(device):
    x = tr.to(X.copy(), device)
    close(tr.to(tr.grad(lambda a, b: np.sum(a * a * b), (0, 1))(x, x), "cpu"), [2 * X**2, X**2])
    close(tr.to(tr.grad(lambda a: np.sum(a * x))(x), "cpu"), X)
    close(tr.to(tr.grad(doubles, (0, 1))(x, x), "cpu"), [8 * X, 8 * X])


@pytest.mark.parametrize("argnums", [(0, 1), (1,)])
@pytest.mark.exhaustive
def test_columns_of_one_array_may_be_written(device, argnums):
    whole = sample(5, 4)
    given = tr.to(whole.copy(), device)
    found = tr.to(tr.grad(doubles, argnums)(given[:, :2], given[:, 2:]), "cpu")
    close(found, [2 * whole[:, 2:], 2 * whole[:, :2]][-len(argnums) :])
    close(tr.to(given, "cpu"), whole * [2, 2, 1, 1])
    for first, second in [(given[:, :2], given[:, 1:3]), (given[1:, :2], given[:-1, :2])]:
        with pytest.raises(ValueError, match="partly overlaps"):
            tr.grad(doubles, argnums)(first, second)


def test_negative_strides():
    a, b = sample(2, 5)
    written = a.copy()
    close(tr.grad(doubles)(written[::-1], b[::-1]), 2 * b[::-1])
    close(written, 2 * a)
    close(tr.grad(doubles, 1)(a.copy()[::-1], b), 2 * a[::-1])
    with pytest.raises(ValueError, match="negative strides"):
        tr.grad(lambda b, out: np.multiply(b, b, out=out).sum())(b, a[::-1])


@tr.kernel
def climb(height, x):
    i = tr.index()
    while height[i] < 500:
        height[i] += 1 + 0.001 * math.sin(height[i] * x[i])


@pytest.mark.slow
def test_a_loop_that_ends_by_what_it_stores(device):
    def final(x):
        height = np.zeros_like(x)
        climb(height, x)
        return height.sum()

    has_right_gradient(device, final, X / 100, rtol=1e-4)


@dataclasses.dataclass
class Spring:
    stiffness: float
    rest: float


def stored_energy(spring, x, power=2):
    for _ in range(3):
        x = x * 0.5
    return spring.stiffness * (x @ x - spring.rest) ** power


@tr.custom_jvp
def steep(x):
    return x


steep.defjvp(lambda primals, tangents: (primals[0], 5 * tangents[0]))
_OUTSIDE = tr.value_and_grad(lambda x: (steep(x) + x * tr.stop_gradient(x), 7), has_aux=True)


def test_gradients_in_a_kernel(kernel, run):
    @kernel
    def slopes(out, x):
        i = tr.index()
        here = tr.vector(x[i], 2)
        spring, by_x = tr.grad(stored_energy, (0, 1))(Spring(3.0, 0.5), here, power=2)
        (_, seven), own = _OUTSIDE(x[i, 0])
        second = tr.grad(tr.grad(lambda t: t**3 * x[i, 1]))(2.0)
        row = tr.jacobian(lambda a, y: a * y * y, argnums=1)(2.0, here)[1, 1]
        _, pullback, extra = tr.vjp(lambda t: (t * x[i, 0], t), 4.0, has_aux=True)
        out[i] = spring.rest, by_x[0], own + seven, second, row, pullback(extra)[0]

    x = sample(3, 2)
    (a, b), gap = x.T, (x**2).sum(axis=1) / 64 - 0.5
    out, _ = run(slopes.over(3), np.empty((3, 6)), x)
    close(out.T, [-6 * gap, 6 * gap * a / 32, 12 + a, 12 * b, 4 * b, 4 * a])
