"""Derivatives of derivatives, rules of one's own, and pullbacks that are kept."""

import math

import numpy as np
import pytest
from differences import Cases, direction_like, dot, has_right_gradient, sample, slope

import treadle as tr

CASES = Cases()
case = CASES.add


def energy(x, stiffness):
    return np.sum(stiffness * (x[1:] - x[:-1]) ** 4) + np.sum(np.cos(x))


@case(sample(40), 0.8)
def loss_on_forces(x, stiffness):
    v = np.zeros_like(x)
    for _ in range(10):
        v -= 0.05 * tr.grad(energy)(x, stiffness)
        x = x + 0.05 * v
    return np.sum(x**2)


def evolved(x, rate):
    for _ in range(10):
        x = np.sin(rate * x)
        x[1:] *= x[:-1] + 1
    return x.sum()


@case(sample(20), 0.8)
def gradient_of_a_time_loop(x, rate):
    by_x, by_rate = tr.grad(evolved, (0, 1))(x, rate)
    return np.sum(by_x**2) * by_rate


@case(sample(20), sample(20))
def gradient_of_a_tangent(x, v):
    return tr.jvp(evolved, (x, 0.8), (v, 1.0))[1]


def well(r, depth):
    total = 0.0
    for k in range(40):
        total = math.sin(total) + depth * (r @ r) / (k + 1)
    return total


@tr.kernel
def forces(out, x, depth):
    i = tr.index()
    out[i] = tr.grad(well)(tr.vector(x[i], 3), depth)


@case(sample(9, 3), 0.3)
def gradients_in_a_kernel(x, depth):
    out = np.empty_like(x)
    forces.over(len(x))(out, x, depth)
    return np.sum(out**2)


@tr.custom_jvp
def softplus(x):
    return np.log1p(np.exp(x))


@softplus.defjvp
def _(primals, tangents):
    return softplus(primals[0]), tangents[0] / (1 + np.exp(-primals[0]))


@tr.custom_vjp
def root(a, power):
    x = np.ones_like(a)
    for _ in range(30):
        x -= (x**power - a) / (power * x ** (power - 1))
    return x


root.defvjp(
    lambda a, power: (root(a, power), (a, power, root(a, power))),
    lambda saved, g: (
        g * saved[2] / (saved[0] * saved[1]),
        -np.sum(g * saved[2] * np.log(saved[0])) / saved[1] ** 2,
    ),
)


@tr.kernel
def soften(out, x):
    out[tr.index()] = softplus(x[tr.index()])


@case(sample(20), 0.4)
def own_forward_rule(x, y):
    out = np.empty_like(x)
    soften(out, x * y)
    return np.sum(softplus(out) * softplus(y)) * tr.grad(softplus)(y)


def through_roots(a, power):
    y = root(a, power)
    a *= 2
    return np.sum(root(y + a, 2.0))


@case(sample(5, 5) + 3 * np.eye(5), sample(5), sample(20, 20) + 9 * np.eye(20))
def solves(a, b, large):
    x = np.linalg.solve(a, b) + np.linalg.inv(a)[0]
    return (
        x @ x * np.linalg.det(a)
        + np.linalg.slogdet(large)[1]
        + np.linalg.solve(large, large.T).std()
    )


@case(sample(2, 4, 4) + 0.3j * sample(2, 4, 4) + 3 * np.diag(np.arange(1, 5)))
def hermitian_factors(a):
    values, v = np.linalg.eigh(a, "U")
    total = np.sum(np.abs(v) ** 2 * values[:, None] * a.real) + np.linalg.eigvalsh(a)[0, 1] ** 2
    return total + np.sum(np.linalg.cholesky(a) ** 3 + 1j * np.linalg.cholesky(a, upper=True)).real


@case(sample(3, 3) + 1j * sample(3, 3))
def determinants(a):
    sign, size = np.linalg.slogdet(a)
    return (sign * (1 + 2j) + np.linalg.det(a) * (2 - 1j)).real + size


def polar_factor(a):
    u, s, vh = np.linalg.svd(a, full_matrices=False)
    return np.sum((u @ vh) * a**2).real + s[0]


case(sample(5, 3) + 1j * sample(5, 3))(polar_factor)
case(sample(3, 5) + 1j * sample(3, 5))(polar_factor)


@case(sample(5, 3))
def full_factors(a):
    u, s, _ = np.linalg.svd(a)
    return np.sum(u[:, 0] ** 4) * s[1] + np.linalg.svd(a.T)[2][1, 2] ** 2


@case(sample(5, 3) + 1j * sample(5, 3))
def orthogonalises(a):
    q, r = np.linalg.qr(a)
    return (np.sum(q**2 * a) + np.sum(r**4) + np.sum(np.linalg.pinv(a).T * a**2)).real


@case(sample(6, 4), sample(6))
def fits(a, b):
    x, residuals, _, _ = np.linalg.lstsq(a, b)
    return x @ x + residuals.sum() + np.linalg.matrix_power(a.T @ a, 3).sum() / 1e4


@case(sample(12), sample(6, 7))
def transforms(x, image):
    spectrum = np.fft.ifft(np.fft.fft(x, 16) ** 2, norm="ortho")
    blurred = np.fft.irfft2(np.fft.rfft2(image) * np.arange(4) * (1 + 1j), image.shape)
    return np.abs(spectrum).sum() + np.sum(blurred**3) + np.fft.irfft(x + 1j * x**2).std()


@pytest.mark.parametrize(("function", "arguments"), CASES)
def test_both_modes_give_finite_differences(device, function, arguments):
    has_right_gradient(device, function, *arguments, forward=True)


@pytest.mark.exhaustive
def test_a_rule_for_reverse_mode_sees_arguments_as_they_were(device):
    has_right_gradient(device, through_roots, sample(20), 3.0)
    with pytest.raises(tr.CompileError, match="no rule for forward mode"):
        tr.jvp(through_roots, (sample(20), 3.0), (sample(20), 1.0))


@tr.custom_vjp
def clipped(x, limit):
    return x


clipped.defvjp(lambda x, limit: (x, limit), lambda limit, g: (np.clip(g, -limit, limit), None))


def test_a_rule_and_a_stop_replace_the_true_derivative(device):
    def loss(x):
        return np.sum(5 * clipped(x, 2.0)) + np.sum(x * tr.stop_gradient(x)) + clipped(x[0], 0.5)

    x = sample(20)
    wanted = 2 + x + 0.5 * (np.arange(20) == 0)
    np.testing.assert_allclose(tr.to(tr.grad(loss)(tr.to(x, device)), "cpu"), wanted)


@pytest.mark.exhaustive
def test_a_hessian_times_a_vector(device):
    x, v = sample(30), sample(30)
    gradient = tr.grad(evolved)
    _, found = tr.to(tr.jvp(gradient, tr.to((x, 0.8), device), tr.to((v, None), device)), "cpu")
    np.testing.assert_allclose(found, slope(gradient, (x, 0.8), (v, 0.0)), rtol=1e-5)


def test_third_derivatives_of_a_number():
    third = tr.grad(tr.grad(tr.grad(lambda x: math.sin(x) * x**2)))
    assert third(0.0) == 6 and third(1.0) == pytest.approx(5 * math.cos(1) - 6 * math.sin(1))


def test_a_zero_residual_keeps_its_curvature():
    hessian = tr.jacobian(tr.grad(lambda x: np.sum((x * x - 1) ** 2)), np.ones(3))
    np.testing.assert_allclose(hessian, 8 * np.eye(3))


def model(x, table):
    x *= table
    return {"wave": np.sin(x) * table, "norm": np.sum(x**2)}


@tr.jit
def jacobian_by_rows(x, table):
    found, pullback = tr.vjp(lambda x: model(x, table), x)
    x[:], table[:], found["wave"][:] = 0, 0, 0
    rows = np.empty((len(x), len(x)))
    for i in range(len(x)):
        rows[i] = pullback({"wave": np.arange(len(x)) == i, "norm": 1.0})[0]
    return rows


@pytest.mark.exhaustive
def test_a_pullback_outlasts_changes_and_runs_many_times(device):
    x, table = sample(20), sample(20)
    wanted = np.diag(np.cos(x * table) * table**2) + 2 * x * table**2
    found = jacobian_by_rows(*tr.to((x.copy(), table.copy()), device))
    np.testing.assert_allclose(tr.to(found, "cpu"), wanted)


@pytest.mark.exhaustive
def test_a_pullback_in_python(device):
    x, table = sample(20), sample(20)
    cotangent, direction = direction_like(model(x.copy(), table)), direction_like((x, table), 1)
    given = tr.to((x.copy(), table), device)
    found, pullback = tr.vjp(model, *given)
    np.testing.assert_allclose(tr.to(given[0], "cpu"), x * table)
    wanted = slope(lambda *a: dot(cotangent, model(*a)), (x, table), direction)
    for _ in range(2):
        assert dot(tr.to(pullback(tr.to(cotangent, device)), "cpu"), direction) == pytest.approx(
            wanted
        )


def test_a_pullback_in_python_notices_that_its_function_has_changed():
    _, pullback = tr.vjp(lambda x: x * np.random.random(), 1.0)
    with pytest.raises(RuntimeError, match="another result"):
        pullback(1.0)


def test_pullbacks_in_a_kernel(kernel, run):
    @kernel
    def rows(out, x, weights):
        def layer(y, gain):
            return np.tanh(weights @ y) * gain, y[0]

        (first, _), pullback = tr.vjp(layer, tr.vector(x[tr.index()], 3), 2.0)
        for k in range(3):
            by_y, by_gain = pullback((np.arange(3) == k, None))
            out[tr.index(), k] = by_y * by_gain

    x, weights = sample(4, 3), sample(3, 3) / 3
    out, *_ = run(rows.over(4), np.empty((4, 3, 3)), x, weights)
    y = np.tanh(x @ weights.T)
    np.testing.assert_allclose(out, (2 * (1 - y**2) * y)[:, :, None] * weights)


@pytest.mark.slow
def test_an_item_differentiates_by_an_array_without_copying_it(run):
    from treadle.language.derivatives import beside

    def net(weights, x):
        total = 0.0
        for k in range(len(weights)):
            total += weights[k, 0] * math.sin(weights[k, 1] * x)
        return total

    @tr.kernel
    def both(out, shared, weights, change):
        i, own = tr.index(), np.zeros(weights.shape)
        tr.vjp(net, beside(weights, shared), 1.0 * i)[1](1.0)
        tr.vjp(net, beside(weights, own), 1.0 * i)[1](1.0)
        out[i] = (
            tr.jvp(net, (beside(weights, change), 1.0 * i), (None, None))[1],
            np.sum(own * change),
        )

    weights, change, x = sample(50, 2), sample(50, 2), np.arange(9.0)[:, None]
    out, shared, *_ = run(both.over(9), np.empty((9, 2)), np.zeros((50, 2)), weights, change)
    each = np.stack(
        [np.sin(weights[:, 1] * x), weights[:, 0] * x * np.cos(weights[:, 1] * x)], axis=-1
    )
    np.testing.assert_allclose(shared, each.sum(axis=0))
    np.testing.assert_allclose(out.T, [(each * change).sum(axis=(1, 2))] * 2)
