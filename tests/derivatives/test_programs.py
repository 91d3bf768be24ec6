"""Derivatives as those who know JAX write them, and through NumPy's and SciPy's routines."""

import dataclasses
import functools
import math
import pickle
import random
import threading

import numpy as np
import pytest
from differences import has_right_gradient, sample, slope
from scipy import fft, linalg, ndimage, optimize, signal
from scipy.spatial import distance

import treadle as tr

slow = pytest.mark.exhaustive
close = np.testing.assert_allclose


def rosenbrock(x, steep=100):
    return np.sum(steep * (x[1:] - x[:-1] ** 2) ** 2 + (1 - x[:-1]) ** 2)


def test_a_hessian_of_a_stencil(device):
    x = sample(300)
    found = tr.jacobian(tr.grad(rosenbrock), tr.to(x, device))
    close(tr.to(found, "cpu"), optimize.rosen_hess(x), atol=1e-10)


def test_scipy_minimises_with_it():
    both = tr.jit(tr.value_and_grad(rosenbrock))
    close(optimize.minimize(both, np.zeros(4), (50,), jac=True).x, 1, atol=1e-4)
    close(both(x := sample(4), steep=100)[1], optimize.rosen_der(x))


def test_a_jacobian_as_a_function_of_all_the_arguments():
    def decay(t, p, offset=0.0):
        return p[0] * np.exp(-p[1] * t) + offset * p[1]

    t, by_p = sample(9), tr.jacobian(decay, argnums=1)
    wanted = np.stack([np.exp(-3 * t), 0.5 - 2 * t * np.exp(-3 * t)], axis=1)
    close(by_p(t, np.array([2, 3]), offset=0.5), wanted)
    close(tr.jit(by_p)(t, (2, 3.0), offset=0.5), wanted)
    close(tr.jit(lambda t: tr.jacobian(decay, argnums=-1)(t, [2, 3], offset=0.5))(t), wanted)


@tr.kernel
def square(x):
    x[tr.index()] *= x[tr.index()]


def test_a_jacobian_of_launches_that_overwrite_their_argument(device):
    def columns(x):
        square(x)
        return x.sum(axis=0)

    x = sample(2, 3)
    given = tr.to(x.copy(), device)
    close(tr.to(tr.jacobian(columns, given), "cpu"), 2 * np.eye(3)[:, None] * x)
    close(tr.to(given, "cpu"), x)
    assert tr.jacobian(columns, tr.to(np.zeros((0, 3)), device)).shape == (3, 0, 3)


def test_jacobians_of_numbers_and_of_jacobians():
    assert tr.jacobian(math.sin, 0) == 1
    close(tr.jacobian(lambda t: (t, t * t), 3.0), [1, 6])
    close(tr.jacobian(tr.jacobian(lambda y: y[0] * y[1] ** 2))((2.0, 3.0)), [[0, 6], [6, 4]])


def test_a_jacobian_through_a_rule_for_reverse_mode():
    squared = tr.custom_vjp(lambda x: x * x)
    squared.defvjp(lambda x: (x * x, x), lambda x, g: (2 * x * g,))
    close(
        tr.jacobian(lambda x: squared(x)[1:] * (1 + 2j), x := sample(3)), np.diag(x)[1:] * (2 + 4j)
    )
    close(tr.jacobian(lambda p: squared(p[0]) * p[1], (3.0, 2.0)), [12, 9])


def test_long_and_nested_lists():
    def loss(p):
        return sum(n * q * q for n, q in enumerate(p["flat"])) + p["layers"][1][0][2][0] ** 2

    p = {"flat": sample(100).tolist(), "layers": [[[[1.0], [2.0], [3.0]]]] * 2, "name": "net"}
    found = tr.grad(loss)(p)
    close(found["flat"], 2 * np.arange(100) * p["flat"])
    assert found["layers"] == [[[[0], [0], [0]]], [[[0], [0], [6]]]]


def network(layers, x):
    for weights, bias in layers:
        x = np.tanh(x @ weights + bias)
    return np.mean(x**2)


@slow
def test_a_training_loop_is_compiled_whole():
    def train(layers, x, steps):
        losses = []
        for _ in range(steps):
            loss, slopes = tr.value_and_grad(network)(layers, x)
            layers = [[w - dw, b - db] for (w, b), (dw, db) in zip(layers, slopes, strict=True)]
            losses.append(loss)
        return losses

    given = [[sample(3, 4) - 1, sample(4) - 1], [sample(4, 2) - 1, sample(2) - 1]], sample(5, 3)
    has_right_gradient("cpu", network, *given)
    close(tr.jit(train)(*given, 20), train(*given, 20))


def lennard_jones(x, depth=1.0):
    first, second = np.triu_indices(len(x), 1)
    inverse = np.sum((x[:, None] - x) ** 2, axis=-1)[first, second] ** -3
    return 4 * depth * np.sum(inverse**2 - inverse)


@slow
def test_a_loss_on_forces(device):
    def loss(x, depth):
        return np.sum((tr.grad(lennard_jones)(x, depth=depth) - 1) ** 2)

    has_right_gradient(device, loss, sample(4, 3) + np.arange(4)[:, None], 0.9)


@dataclasses.dataclass(frozen=True)
class Chain:
    x: np.ndarray
    v: np.ndarray
    stiffness: float

    def rollout(self, steps):
        state, path = self, []
        for _ in range(steps):
            v = state.v + 0.05 * state.stiffness * (np.roll(state.x, 1) - state.x)
            state = dataclasses.replace(state, x=state.x + 0.05 * v, v=v)
            path.append(state.x)
        return np.sum(np.array(path) ** 2)


@slow
def test_a_method_by_its_own_object(device):
    has_right_gradient(device, Chain.rollout, Chain(sample(5), sample(5), 2.0), 20)


def test_a_fixed_point_by_the_implicit_function_theorem():
    @functools.partial(tr.custom_vjp, nondiff_argnums=(0,))
    def fixed(f, a):
        x = 1.0
        for _ in range(50):
            x = f(a, x)
        return x

    def backward(f, saved, g):
        by_a, by_x = tr.vjp(f, *saved)[1](1.0)
        return (g * by_a / (1 - by_x),)

    fixed.defvjp(lambda f, a: (fixed(f, a), (a, fixed(f, a))), backward)
    assert tr.grad(lambda a: fixed(lambda a, x: (x + a / x) / 2, a))(4.0) == pytest.approx(0.25)


@tr.custom_jvp
def through(x):
    return x


through.defjvp(lambda primals, tangents: (primals[0], 2 * tangents[0]))


class Gate:
    gain = 3.0

    @tr.custom_vjp
    def opened(self, x):
        return x

    opened.defvjp(lambda self, x: (x, self.gain), lambda gain, g: (None, gain * g))


def test_rules_of_methods_and_pickles():
    assert Gate().opened(1.5) == 1.5 and tr.grad(lambda x: Gate().opened(x))(1.0) == 3
    assert tr.grad(Gate().opened)(1.0) == 3
    assert pickle.loads(pickle.dumps(tr.jit(tr.grad(through))))(1.0) == 2


@dataclasses.dataclass
class Decay:
    u: np.ndarray

    def run(self, rate):
        for _ in range(3):
            self.u = self.u * rate
        return self.u.sum() + self.u[0]


def test_a_function_changes_the_fields_of_its_object():
    decay, log = Decay(np.ones(2)), []
    assert tr.grad(lambda rate: log.append(rate * 2) or decay.run(rate))(2.0) == 36
    assert log == [4] and decay.u[0] == 8
    close(tr.grad(Decay.run)(Decay(np.ones(2)), 2.0).u, [16, 8])
    with pytest.raises(
        tr.CompileError, match="a change to a list, a dict or an object from outside"
    ):
        tr.grad(lambda rate: log.append(rate * 2) or log[-1])(2.0)


SHIFT = np.zeros(3)


def test_a_pullback_keeps_what_its_function_saw(monkeypatch):
    monkeypatch.setitem(globals(), "SHIFT", np.zeros(3))
    rng, lock, x, pullbacks = np.random.default_rng(0), threading.Lock(), np.zeros(3), []
    for gain in (2.0, 3.0):
        pullbacks += tr.vjp(lambda x: lock and x * (gain + SHIFT + rng.random()), x)[1:]  # noqa: B023
        SHIFT[:] += 10
    draws = np.random.default_rng(0).random(3)
    for pullback, wanted in zip(pullbacks * 2, (draws[:2] + [2, 13]).tolist() * 2, strict=True):
        close(pullback(np.ones(3))[0], wanted)
    assert rng.random() == draws[2]


def paths(p, wide):
    rng, own = np.random.default_rng(1), random.Random(1)
    total = np.mean(rng.normal(p[0], p[1], 9) ** 2) + rng.uniform(high=p[2]) * rng.gamma(2.0, p[0])
    total += rng.lognormal(p, 0.1).sum() + rng.exponential(wide, (2, 3)).sum()
    total += own.gauss(p[0], wide) * own.uniform(0, p[1]) * own.expovariate(wide)
    total += np.sum(rng.multivariate_normal(p, np.eye(3), 2) ** 2)
    return total + rng.laplace(scale=wide) * rng.poisson(p[0]) + rng.normal()


@slow
def test_draws_follow_their_parameters(device):
    has_right_gradient(device, paths, sample(3), 0.7)
    with pytest.raises(ValueError, match="scale < 0"):
        tr.grad(paths)(tr.to(sample(3), device), -1.0)


def triangles(a, b):
    x = linalg.solve_triangular(a, b, lower=True) + linalg.solve_triangular(a, b, "T")
    y = linalg.solve_triangular(a * (1 + 2j), a + 1j, trans=2, unit_diagonal=True)
    return x @ x + np.sum(y * (1 + 1j)).real


def bands(a, b):
    ab = a[:4] + 9 * (np.arange(4) == 1)[:, None]
    return np.sum(linalg.solve_banded((2, 1), ab, a[:, :2] * b[0], overwrite_b=True) ** 2)


def likelihood(a, b):
    fit = b @ linalg.cho_solve(linalg.cho_factor(a), b) + linalg.cholesky(a, lower=True).sum()
    return fit + linalg.solve(a, b, assume_a="pos") @ linalg.solve(a, b)


def spectra(a, b):
    values, v = linalg.eigh(a, lower=False)
    return values @ (v.T @ b) ** 2 + linalg.eigvalsh(a)[0] * linalg.svdvals(a)[1]


def propagator(a, b):
    return np.abs(linalg.expm(1j * a) @ b)[0] + linalg.expm(-a).sum()


def convolutions(a, b):
    total = np.sum(signal.convolve2d(a, a[:2, :3], mode="same") ** 2)
    total += np.sum(signal.fftconvolve(b[:2], a.ravel(), "valid") ** 2)
    total += np.sum(signal.convolve(b[:4], a[0], mode="same") ** 2)
    return total + np.abs(signal.correlate(a[0] + 1j * b, b[:4] * (1 + 2j), "same") + 1).sum()


def blurs(a, b):
    line = ndimage.gaussian_filter1d(b, 0.8, mode="constant", cval=2.0)
    return np.sum(ndimage.gaussian_filter(a, 1.5) ** 2 * line)


def filters(a, b):
    image = ndimage.convolve(a, a[:2, :3]) + ndimage.laplace(a, mode="nearest")
    line = ndimage.correlate(b, [1, 2, -1, 3], mode="constant", cval=2.0)
    return np.sum(image * line * signal.convolve2d(a, a[:3, :2], "same", boundary="wrap"))


def cosines(a, b):
    total = np.sum(fft.dctn(a, norm="ortho") ** 3) + np.sum(fft.idst(b, 3, norm="ortho") ** 3)
    return total + np.abs(fft.rfft(x=b, workers=1)).sum()


def distances(a, b):
    total = distance.cdist(a, a).sum() + distance.pdist(a * b, "sqeuclidean").std()
    return total + distance.cdist(np.eye(2), np.eye(2), "cosine").sum()


def polynomials(a, b):
    return np.sum(np.polyfit(b + np.arange(5), a[0], 2) ** 2)


def modes(a, b):
    values, vectors = np.linalg.eig(a - a.T * b)
    real = np.linalg.eig(a + a.T + np.outer(b, b**2) / 9)
    total = (np.sum(vectors**3 * (values + 1j)) + np.sum(real.eigenvectors**3 * real[0])).real
    return total + np.abs(np.linalg.eigvals(a + 1j * b)).max() + linalg.eigvals(a).real.max()


def complex_modes(a, b):
    values, vectors = linalg.eig(a + 1j * a.T * b)
    return np.sum(vectors**3 * values).imag + linalg.sqrtm(a - 6 * np.diag(b)).sum().imag


def pencils(a, b):
    values, vectors = linalg.eigh(a + a.T, a @ a.T + np.diag(b))
    return (
        np.sum(vectors**3 * values) + np.sum(linalg.sqrtm(a).real ** 3) + linalg.pinv(a[1:]).sum()
    )


def factors(a, b):
    lu = linalg.lu_factor(a[::-1] * b)
    total = np.sum(lu[0] ** 3) + linalg.lu_solve(lu, b) @ b + np.sum(linalg.lu_solve(lu, a, 1) ** 2)
    return total + np.linalg.cond(a) + np.linalg.cond(a, 1)


def patterns(a, b):
    square = linalg.toeplitz(b) * linalg.circulant(a[0]) * a
    return np.sum(square**2) + linalg.toeplitz(b, a[1, :3]).std() + linalg.block_diag(a, b).std()


def signals(a, b):
    same = signal.correlate2d(a, a[:2, :3], "same") * signal.correlate2d(a, a[1:], "same", "symm")
    total = np.sum(same * b) + signal.correlate2d(a, a[:2, 1:], "valid").std()
    total += signal.correlate2d(a[:2, 1:], a, "valid")[0, 1] ** 2
    return total + np.sum(signal.lfilter(b[:2], [4, b[2], b[3]], a, 0) ** 2 * b)


def resamples(a, b):
    places = np.array([b * 3.3 - 2.5, a[0, ::-1] * b])
    outside = ndimage.map_coordinates(a, places, order=1, cval=2.0)
    return np.sum(outside * ndimage.map_coordinates(a.T, places, order=1, mode="nearest") ** 2)


@slow
@pytest.mark.parametrize(
    "function",
    [
        *(modes, complex_modes, pencils, factors, patterns, signals, resamples),
        triangles,
        bands,
        likelihood,
        spectra,
        propagator,
        convolutions,
        blurs,
        filters,
        cosines,
        distances,
        polynomials,
    ],
)
def test_scipys_routines(function):
    a = sample(5, 5) + np.diag(np.arange(4.0, 9))
    has_right_gradient("cpu", function, a, sample(5), forward=True)


def test_a_blur_is_not_differentiated_where_its_rule_would_be_wrong():
    with pytest.raises(tr.CompileError, match="cannot differentiate `gaussian_filter`"):
        tr.grad(lambda sigma: ndimage.gaussian_filter(np.eye(9) * sigma, sigma)[0, 0])(1.0)

    def edge(x):
        return ndimage.gaussian_filter(x, 1.0, mode="nearest")[0]

    with pytest.raises(ValueError, match="needs the mode"):
        tr.grad(edge)(x := sample(9))
    assert tr.jvp(edge, (x,), (x**2,))[1] == pytest.approx(slope(edge, (x,), (x**2,)))


@tr.kernel
def shift(x):
    x[tr.index()] *= SHIFT[tr.index()]


def test_a_pullback_repeats_no_effect_and_keeps_its_kernels_globals(monkeypatch):
    monkeypatch.setitem(globals(), "SHIFT", np.arange(3.0))
    log, calls = [], np.zeros(1)

    def launches(x):
        shift(x)
        calls[0] += 1
        log.append(1)
        return x.sum()

    _, pullback = tr.vjp(launches, np.zeros(3))
    SHIFT[:] = 9
    close([pullback(1.0)[0], pullback(1.0)[0]], [np.arange(3)] * 2)
    assert calls[0] == 1 and log == [1]
