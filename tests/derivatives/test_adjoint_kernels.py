"""What the adjoints of parallel regions become, and that each form gives the right gradient."""

import math

import numpy as np
import pytest
from differences import has_right_gradient

import treadle as tr

RANDOM = np.random.default_rng(0)


def weighted(a, b):
    return np.sum(np.sin(a * b) * a)


@pytest.mark.parametrize("shape", [(70, 80), (1, 80), (1, 1)])
def test_broadcasting_that_only_the_run_shows(place, shape):
    a, b = RANDOM.random((70, 80)), RANDOM.random(shape)
    by_a, by_b = tr.to(tr.grad(weighted, (0, 1))(*tr.to((a, b), place)), "cpu")
    np.testing.assert_allclose(by_a, np.cos(a * b) * a * b + np.sin(a * b))
    stretched = tuple(axis for axis, size in enumerate(shape) if size == 1)
    np.testing.assert_allclose(by_b, (np.cos(a * b) * a * a).sum(stretched, keepdims=True))


@tr.kernel
def potentials(out, x, charge):
    i = tr.index()
    total = 0.0
    for j in range(len(x)):
        distance = math.sqrt((x[i] - x[j]) ** 2)
        total += np.where(i != j, charge[j] / distance, 0.0)
    out[i] = total


def energy(x, charge):
    out = np.empty_like(x)
    potentials.over(len(x))(out, x, charge)
    return np.sum(out * charge)


@pytest.mark.slow
def test_a_pair_that_is_left_out_gives_no_nan(place):
    x, charge = np.arange(9.0) ** 1.5, RANDOM.random(9)
    by_x, by_charge = tr.to(tr.grad(energy, (0, 1))(*tr.to((x, charge), place)), "cpu")
    apart = x[:, None] - x + np.diag(np.full(9, np.inf))
    np.testing.assert_allclose(by_x, -2 * charge * (np.sign(apart) / apart**2 @ charge))
    np.testing.assert_allclose(by_charge, 2 * (1 / abs(apart)) @ charge)


@tr.kernel
def smooth(out, u):
    i = tr.index()
    left = u[i - 1] if i > 0 else 0.0
    out[i] = left * u[i] + u[i - 2] ** 2 + u[min(i + 1, len(u) - 1)] ** 3


def smoothed(u):
    out = np.empty_like(u)
    smooth.over(len(u))(out, u)
    return np.sum(np.sin(out))


@pytest.mark.slow
def test_guarded_wrapped_and_clamped_neighbours(place):
    has_right_gradient(place, smoothed, RANDOM.random(37))


def upwind(y):
    rate = -2 * y
    rate[1:] += y[:-1]
    return rate


def test_a_long_vector_that_is_returned(run):
    @tr.kernel
    def pull(out, y, cotangent):
        out[:] = tr.vjp(upwind, tr.vector(y, 20).copy())[1](tr.vector(cotangent, 20))[0]

    y, cotangent, out = RANDOM.random((3, 20))
    out, *_ = run(pull.over(1), out, y, cotangent)
    np.testing.assert_allclose(out, [upwind(unit) @ cotangent for unit in np.eye(20)])


def test_a_bare_pullback_keeps_the_checks_of_the_function(place):
    def picked(x, where):
        return x[where] * 2

    pull = tr.jit(lambda x, where, cotangent: tr.vjp(lambda x: picked(x, where), x)[1](cotangent))
    x, cotangent = tr.to((np.ones(4), np.ones(3)), place)
    (gradient,) = pull(x, tr.to(np.array([0, 3, 3]), place), cotangent)
    assert tr.to(gradient, "cpu").tolist() == [2, 0, 0, 4]
    with pytest.raises(IndexError):
        tr.to(pull(x, tr.to(np.array([0, 4, 3]), place), cotangent), "cpu")


def test_long_float32_sums_in_a_gradient(place):
    x = np.full((2**21, 2), 0.1, np.float32)
    given = tr.to((np.ones(2, np.float32), np.float32(1), x), place)
    gradient = tr.grad(lambda w, scale, x: np.sum(np.abs(w * x * scale)), (0, 1))(*given)
    by_w, by_scale = tr.to(gradient, "cpu")
    np.testing.assert_allclose([*by_w, by_scale / 2], 0.1 * 2**21, rtol=1e-5)


def correlated(weights, image):
    out = np.zeros((len(image) - len(weights) + 1, image.shape[1] - weights.shape[1] + 1))
    for i in tr.prange(len(out)):
        for j in range(out.shape[1]):
            for a in range(len(weights)):
                for b in range(weights.shape[1]):
                    out[i, j] += weights[a, b] * image[i + a, j + b]
    return np.sum(out**2) / 2


@pytest.mark.parametrize("shape", [(3, 5), (18, 70), (1, 1), (0, 2)])
def test_few_weights_that_every_item_reads(place, shape):
    """Their sums are split into pieces."""
    weights, image = RANDOM.random(shape), RANDOM.random((90, 80))
    found = tr.to(tr.grad(correlated, (0, 1))(*tr.to((weights, image), place)), "cpu")
    windows = np.lib.stride_tricks.sliding_window_view(image, shape)
    out, by_image = np.einsum("ijab,ab->ij", windows, weights), np.zeros_like(image)
    for a, b in np.ndindex(shape):
        by_image[a : a + len(out), b : b + out.shape[1]] += weights[a, b] * out
    np.testing.assert_allclose(found[0], np.einsum("ijab,ij->ab", windows, out))
    np.testing.assert_allclose(found[1], by_image)


@tr.kernel
def swing(x, v, clock, gravity):
    i = tr.index()
    while clock[i] < 1:
        for _ in range(i % 3 + 1):
            v[i] -= 1e-3 * gravity * math.sin(x[i])
        x[i] += 1e-3 * v[i]
        clock[i] += 1 / (999.5 + 40 * i)


@pytest.mark.slow
def test_a_long_loop_that_ends_by_what_it_stores(device):
    def swung(x, v, gravity):
        swing.over(len(x))(x, v, np.zeros(len(x)), gravity)
        return x @ v

    x, v, step = *RANDOM.random((2, 20)), 1e-6
    gradient = tr.to(tr.grad(swung, 2)(*tr.to((x.copy(), v.copy()), device), 1.5), "cpu")
    above, below = (swung(x.copy(), v.copy(), 1.5 + change) for change in (step, -step))
    np.testing.assert_allclose(gradient, (above - below) / (2 * step), rtol=1e-6)


@pytest.mark.exhaustive
def test_long_float32_sums_for_many_weights(place):
    def total(w, x):
        out = np.zeros_like(x)
        for i in tr.prange(len(x)):
            for j in range(len(w)):
                out[i] += w[j] * x[i]
        return out.sum()

    given = tr.to((np.ones(1100, np.float32), np.full(2**20, 0.1, np.float32)), place)
    np.testing.assert_allclose(tr.to(tr.grad(total)(*given), "cpu"), 0.1 * 2**20, rtol=3e-5)


def each_pair_once(x, charge):
    energy = 0.0
    for i in tr.prange(len(x)):
        for j in range(i):
            energy += charge[i] * charge[j] / np.linalg.norm(x[i] - x[j])
        for j in range(i + 2, len(x) - 1):
            energy += math.sin(x[i, 0] * x[j + 1, 1])
    return energy


@pytest.mark.slow
def test_triangular_loops(place):
    for count in (70, 2, 3):
        has_right_gradient(place, each_pair_once, RANDOM.random((count, 3)), RANDOM.random(count))


@pytest.mark.slow
def test_rows_that_lie_far_apart(place):
    def orthogonalised(a):
        for i in range(len(a)):
            for j in range(i + 1):
                a[i] -= 0.01 * (a[i] @ a[j]) * a[j]
        return np.sum(a**3)

    has_right_gradient(place, orthogonalised, RANDOM.random((6, 40)))


@tr.kernel
def dense(out, x, weights):
    i, j = tr.index()
    total = 0.0
    for k in range(len(weights)):
        total += x[i, k] * weights[k, j]
    out[i, j] *= math.tanh(total / 9) if total > 4 else 0.1 * total


@pytest.mark.slow
def test_an_activation_after_a_sum(place):
    def layer(out, x, weights):
        dense.over(out.shape)(out, x, weights)
        return np.sum(out**2)

    has_right_gradient(place, layer, *map(RANDOM.random, ((30, 7), (30, 19), (19, 7))))
