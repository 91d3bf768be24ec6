"""Derivatives of solves, beside closed forms and differences of SciPy's solutions."""

import dataclasses
import tracemalloc

import numpy as np
import pytest
from scipy.integrate import solve_ivp
from scipy.linalg import expm

import treadle as tr
from treadle import ode
from treadle.interp import Interpolator
from treadle.ode.adjoints import leaves, reels

slow = pytest.mark.exhaustive
TIMES = np.array([1.0, 0.0, 0.31, 0.3])
RATES = np.array([[-0.5, 2.0], [-1.5, -0.2]])


def differences(function, *arguments, step=1e-6):
    """Central ones, by each element of each argument. A complex gradient is as JAX has it."""
    gradients = []
    for n, argument in enumerate(map(np.asarray, arguments)):
        gradient = np.zeros_like(argument)
        for index in np.ndindex(argument.shape):
            for unit in (1, 1j) if argument.dtype.kind == "c" else (1,):
                move = np.zeros_like(argument)
                move[index] = step * unit
                up, down = (
                    (*arguments[:n], argument + d, *arguments[n + 1 :]) for d in (move, -move)
                )
                gradient[index] += np.conj(unit) * (function(*up) - function(*down)) / (2 * step)
        gradients.append(gradient)
    return gradients


def check(loss, exact, *arguments, place="cpu", tolerance=1e-5, forward=False):
    """The value and the gradient by every argument, and perhaps a tangent."""
    moved = tr.to(arguments, place)
    value, found = tr.to(tr.value_and_grad(loss, tuple(range(len(moved))))(*moved), "cpu")
    assert value == pytest.approx(exact(*arguments), rel=tolerance)
    wanted = differences(exact, *arguments)
    for own, expected in zip(found, wanted, strict=True):
        assert np.shape(own) == expected.shape
        np.testing.assert_allclose(own, expected, atol=tolerance * (1e-3 + abs(expected).max()))
    if forward:
        along = tuple(x * 0.5 + 0.25 for x in arguments)
        slope = sum(np.sum(g * d).real for g, d in zip(wanted, along, strict=True))
        assert tr.jvp(loss, moved, tr.to(along, place))[1] == pytest.approx(slope, rel=tolerance)


def by_scipy(f, end, y0, *args, times=None, method="DOP853"):
    found = solve_ivp(f, (0, end), y0, method, args=args, dense_output=True, rtol=1e-12, atol=1e-13)
    return found.y[:, -1] if times is None else found.sol(times).T


def coupled(t, y, p, rates):
    return rates @ y + p * np.sin(y[::-1] + t)


def saved(method, **options):
    def loss(y0, p, rates):
        sol = ode.solve(coupled, (0, 1), y0, p, (rates,), method, t_eval=TIMES, **options)
        return np.sum(sol.y**3)

    def exact(y0, p, rates):
        return sum(np.sum(by_scipy(coupled, 1, y0, x, rates, times=TIMES) ** 3) for x in p)

    return loss, exact, np.array([1.0, -0.5]), np.array([0.3, 1.0, 2.0]), RATES


@pytest.mark.slow
def test_by_the_start_a_sweep_and_shared_weights(device):
    check(*saved("tsit5", rtol=1e-9), place=device)


@slow
@pytest.mark.parametrize("method", [m.name for m in ode.methods.ORDINARY if m.error_power])
def test_every_method(method, place):
    check(*saved(method, rtol=1e-9), place=place, tolerance=1e-4, forward=True)


@slow
def test_a_stiff_problem_at_rest(place):
    """The state asks for no short steps, but its gradient does."""

    def loss(y0):
        sol = ode.solve(lambda t, y, p: (y[1], -25 * y[0] - y[1] ** 3), (0, 9), y0, method="BDF")
        return sol.y[0]

    check(
        loss,
        lambda y0: y0[0] * np.cos(45) + y0[1] * np.sin(45) / 5,
        np.zeros(2),
        place=place,
        tolerance=1e-4,
    )


def bounces(height, kept, gravity):
    floor = ode.Event(lambda t, y, p: y[0], lambda t, y, p: (y[0], -kept * y[1]), terminal=3)
    peak = ode.Event(lambda t, y, p: y[1], direction=-1)
    sol = ode.solve(lambda t, y, p: (y[1], -p), (0, 9), [height, 0], gravity, events=[floor, peak])
    return sol.t + sol.y[1] + sol.events[0].t[1] + sol.events[1].y[1, 0]


def exact_bounces(height, kept, gravity):
    fall = np.sqrt(2 * height / gravity)
    times = fall * np.cumsum([1, 2 * kept, 2 * kept**2])
    return times[2] + gravity * fall * kept**3 + times[1] + height * kept**4


@pytest.mark.slow
def test_events_with_and_without_actions():
    check(bounces, exact_bounces, 1.3, 0.8, 9.8)


@slow
def test_tangents_and_second_derivatives_through_events():
    check(bounces, exact_bounces, 1.3, 0.8, 9.8, forward=True)

    def slope(height, kept, gravity):
        return tr.grad(bounces, 1)(height, kept, gravity)

    def exact(height, kept, gravity):
        return exact_bounces(height, kept + 1e-30j, gravity).imag / 1e-30

    check(slope, exact, 1.3, 0.8, 9.8, forward=True)


@slow
@pytest.mark.parametrize("method", ["tsit5", "rodas5p"])
@pytest.mark.parametrize("second", [0.7, 1.0])
def test_jumps_that_may_coincide(method, second, place):
    def f(t, y, p, levels):
        return -2.0 if y[0] > levels[0] else -0.5, -2.0 if y[1] > levels[1] else -p, t < p

    def loss(y0, levels, p):
        return np.sum(ode.solve(f, (0, 1), y0, p, (levels,), method, rtol=1e-9).y ** 2)

    def exact(y0, levels, p):
        ends = levels - np.array([0.5, p]) * (1 - (y0[:2] - levels) / 2)
        return np.sum(ends**2) + (y0[2] + p) ** 2

    check(
        loss,
        exact,
        np.array([1.0, second, 0.1]),
        np.array([0.4, 0.4]),
        0.8,
        place=place,
        forward=True,
    )


@slow
@pytest.mark.parametrize("kind", ["np.interp", "subscript", "Interpolator"])
def test_a_table_of_zeros(kind, place):
    knots = np.arange(41.0)
    f = {
        "np.interp": lambda t, y, p, u, knots: np.interp(t, knots, u) - y / 9,
        "subscript": lambda t, y, p, u, knots: u[int(t)] - y / 9,
        "Interpolator": lambda t, y, p, u, knots: u(t) - y / 9,
    }[kind]

    def loss(u, knots):
        table = Interpolator(u) if kind == "Interpolator" else u
        return ode.solve(f, (0, 40), [0.0], args=(table, knots)).y[0]

    fine = (np.arange(40_000) + 0.5) / 1000
    shares = (
        fine.astype(int) == knots[:, None]
        if kind == "subscript"
        else (1 - abs(fine - knots[:, None])).clip(0)
    )
    found = tr.to(tr.grad(loss)(*tr.to((np.zeros(41), knots), place)), "cpu")
    np.testing.assert_allclose(found, shares @ np.exp((fine - 40) / 9) / 1000, rtol=1e-5)


@slow
def test_each_trajectory_has_its_own_saves_doses_and_named_parameters(place):
    when, saves = np.array([[2.0, 0.5], [0.0, 1.0]]), np.array([[1.0, 3.0], [2.5, 0.5]])

    def loss(amounts, rates, volume):
        doses = ode.At(when, lambda t, y, p, amount: y + amount / p["volume"], amounts)
        p = {"rate": rates, "volume": volume}
        sol = ode.solve(
            lambda t, y, p: -p["rate"] * y,
            (0, 3),
            [0.0],
            p,
            t_eval=saves,
            events=doses,
            sweep="rate",
        )
        return np.sum(sol.y**2)

    def exact(amounts, rates, volume):
        since = saves[:, :, None] - when[:, None]
        left = (since > 0) * amounts[:, None] * np.exp(-rates[:, None, None] * since)
        return np.sum((left.sum(axis=2) / volume) ** 2)

    check(
        loss,
        exact,
        np.array([[1.0, 2], [3, 4]]),
        np.array([0.3, 0.9]),
        2.0,
        place=place,
        forward=True,
    )


@slow
@pytest.mark.parametrize("method", ["tsit5", "BDF"])
def test_a_complex_matrix(method, place):
    def loss(rho, h):
        sol = ode.solve(
            lambda t, y, p, h: -1j * (h @ y - y @ h),
            (0, 1),
            rho,
            None,
            (h,),
            method,
            1e-9,
            state_shape=(2, 2),
        )
        return abs(sol.y[0, 1]) ** 2 + sol.y[1, 1].imag

    def exact(rho, h):
        y = expm(-1j * h) @ rho @ expm(1j * h)
        return abs(y[0, 1]) ** 2 + y[1, 1].imag

    check(loss, exact, np.array([[0.8, 0.1j], [0.3, 0.2]]), RATES + 0.2j, place=place, forward=True)


@slow
@pytest.mark.parametrize("method", ["BDF", "tsit5"])
def test_a_large_sparse_system(method, place):
    size = 200
    second = np.eye(size, k=1) + np.eye(size, k=-1) - 2 * np.eye(size)

    def heat(t, y, p, source):
        rate = source - 2 * p * y
        rate[1:] += p * y[:-1]
        rate[:-1] += p * y[1:]
        return rate

    def loss(y0, source, p):
        return np.sum(ode.solve(heat, (0, 1), y0, p, (source,), method, 1e-8).y ** 2) / 2

    y0, source = np.random.default_rng(0).normal(size=(2, size))
    growth = expm(30 * second)
    gain = np.linalg.solve(30 * second, growth - np.eye(size))
    end = growth @ y0 + gain @ source
    by_p = end @ (second @ growth @ y0 + (growth - gain) @ source / 30)
    found = tr.to(tr.grad(loss, (0, 1, 2))(*tr.to((y0, source), place), 30.0), "cpu")
    for own, wanted in zip(found, (growth @ end, gain @ end, by_p), strict=True):
        np.testing.assert_allclose(own, wanted, atol=1e-6)


@slow
def test_constraints():
    def f(t, y, p):
        return -p[0] * y[1], y[1] - p[1] * y[0]

    def loss(y0, a, b):
        refill = ode.Event(lambda t, y, p: y[1] - 1, lambda t, y, p: 2 * y, terminal=2)
        sol = ode.solve(
            f,
            (0, 9),
            y0,
            (a, b),
            method="radau",
            mass=np.diag([1.0, 0]),
            t_eval=[0, 0.1],
            events=refill,
            rtol=1e-9,
        )
        return np.sum(sol.y) + sol.t + np.sum(sol.y_last)

    def exact(y0, a, b):
        saves = y0[0] * (1 + b) * (1 + np.exp(-0.1 * a * b))
        return saves + np.log(2 * b * y0[0]) / (a * b) + 2 + 2 / b

    check(loss, exact, np.array([1.0, 5.0]), 0.4, 3.0, forward=True)


@slow
def test_an_output_function_and_an_object(place):
    @dataclasses.dataclass
    class Decay:
        rates: np.ndarray

        def __call__(self, t, y, p):
            return -self.rates * y

    def loss(rates, scale):
        sol = ode.solve(
            Decay(rates).__call__,
            (0, 1),
            np.ones((3, 2)),
            t_eval=TIMES,
            output=lambda t, y, p: scale * np.sum(y**2),
        )
        return np.sum(sol.y)

    def exact(rates, scale):
        return 3 * scale * np.exp(-2 * np.outer(TIMES, rates)).sum()

    check(loss, exact, np.array([0.5, 2.0]), 1.5, place=place, forward=True)


def growth(y0, drift, volatility, method="euler"):
    f, noise = (lambda t, y, p: p[0] * y), (lambda t, y, p: p[1] * y)
    options = {"dt": 0.01, "seed": 4, "trajectories": 5, "t_eval": [0.255, 1]}
    return np.sum(
        ode.solve_sde(f, noise, (0, 1), y0, (drift, volatility), (), method, **options).y ** 2
    )


@slow
@pytest.mark.parametrize("method", ["euler", "platen"])
def test_stochastic_paths(method, place, monkeypatch):
    """Checkpoints must not change the noise."""
    monkeypatch.setattr(reels, "THREAD_BYTES", 1 << 10)
    monkeypatch.setattr(reels, "GPU_BYTES", 1 << 12)

    def loss(y0, drift, volatility):
        return growth(y0, drift, volatility, method)

    check(loss, loss, np.array([1.0, 2.0]), 0.1, 0.3, place=place, forward=method == "platen")


@slow
def test_checkpoints_amid_events(monkeypatch, place):
    monkeypatch.setattr(reels, "THREAD_BYTES", 1)
    monkeypatch.setattr(reels, "GPU_BYTES", 1)
    check(bounces, exact_bounces, 1.3, 0.8, 9.8)
    check(*saved("tsit5", rtol=1e-9), place=place)


@slow
def test_a_long_solve_takes_little_memory(monkeypatch):
    monkeypatch.setattr(reels, "THREAD_BYTES", 1 << 12)
    monkeypatch.setattr(reels, "_SPARE", [])

    @tr.grad
    def slope(speed, end):
        return ode.solve(lambda t, y, p: (-p * y[1], p * y[0]), (0, end), [1, 0], speed, dt=0.01).y[
            1
        ]

    slope(1.0, 1.0)
    tracemalloc.start()
    found = slope(1.0, 10_000.0)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert found == pytest.approx(10_000 * np.cos(10_000), rel=1e-6)
    assert peak < 4e6  # A million steps would take 80 MB.


@slow
def test_a_failed_trajectory_spoils_only_a_loss_that_uses_it():
    def loss(y0, rate, rows):
        return np.sum(ode.solve(lambda t, y, p: p * y**2, (0, 1), y0, rate).y[:rows])

    y0 = np.array([[0.5], [2.0]])
    with pytest.warns(ode.FailureWarning, match="1 of 2 trajectories failed"):
        assert tr.grad(loss, 1)(y0, 1.0, 1) == pytest.approx(1, rel=1e-4)
    with pytest.warns(ode.FailureWarning) as caught:
        assert np.isnan(tr.grad(loss, 1)(y0, 1.0, 2))
    assert "have no gradient" in str(caught[-1].message)


def decay(t, y, p):
    return -y


def test_a_solve_in_compiled_code():
    @tr.jit
    def solved(y0, end):
        return ode.solve(decay, (0, end), y0, events=[])

    sol = solved(np.ones(1), 2.0)
    assert isinstance(sol, ode.Solution) and (sol.t, sol.failures, sol.events) == (2, 0, ())
    assert sol.y == pytest.approx([np.exp(-2)], rel=1e-5)
    with pytest.raises(TypeError, match="no derivative by t_span"):
        tr.grad(lambda end: ode.solve(decay, (0, end), [1.0]).y[0])(2.0)


@slow
def test_what_has_no_derivative_raises():
    with pytest.raises(TypeError, match="seed"):
        tr.grad(lambda x: ode.solve_sde(decay, decay, (0, 1), [x], dt=0.1).y[0])(1.0)
    with pytest.raises(TypeError, match="sensitivity="):
        tr.grad(lambda x: ode.solve(decay, (0, 1), [x], sensitivity="y0").dy_dy0[0, 0])(1.0)
    with pytest.raises(ValueError, match="no second derivatives"):
        tr.grad(tr.grad(lambda x: ode.solve(lambda t, y, p: 1 + (y[0] > 2), (0, 2), [x]).y[0]))(1.0)
    with pytest.raises(tr.CompileError, match="unknown method"):
        tr.jit(lambda: ode.solve(decay, (0, 1), [1.0], method="guess"))()


@slow
def test_float32(device):
    loss, exact, *arguments = saved("tsit5")
    found = tr.grad(loss, (0, 1, 2))(*tr.to([x.astype(np.float32) for x in arguments], device))
    for own, wanted in zip(tr.to(found, "cpu"), differences(exact, *arguments), strict=True):
        assert own.dtype == np.float32
        np.testing.assert_allclose(own, wanted, atol=2e-3 * abs(wanted).max())


@slow
def test_a_table_that_is_too_large_to_copy(place):
    def loss(field, y0):
        return np.sum(
            ode.solve(
                lambda t, y, p, a: (1.0, a[0, 7] * y[0] + a[3, 1] ** 2), (0, 2), y0, args=(field,)
            ).y
        )

    wanted = np.zeros((400, 400))
    wanted[0, 7], wanted[3, 1] = 2 * 3000, 12 * 3000
    found = tr.grad(loss)(*tr.to((np.full((400, 400), 3.0), np.zeros((3000, 2))), place))
    np.testing.assert_allclose(tr.to(found, "cpu"), wanted, rtol=1e-9)


def test_pytorch(place):
    torch = pytest.importorskip("torch")
    _, exact, *arguments = saved("tsit5")
    y0, p, rates = (torch.tensor(x, requires_grad=True, device=place) for x in arguments)
    sol = ode.solve(coupled, (0, 1), y0, p, (rates,), t_eval=TIMES, rtol=1e-9)
    (sol.y**3).sum().backward()
    for own, wanted in zip((y0, p, rates), differences(exact, *arguments), strict=True):
        np.testing.assert_allclose(own.grad.cpu(), wanted, rtol=1e-5)


@slow
@pytest.mark.parametrize("options", [{"dt": 0.25}, {"method": "rodas4", "rtol": 1e-9}])
def test_pytorch_checks_the_gradients_of_captured_tensors(options, place):
    torch = pytest.importorskip("torch")

    def solved(y0, p, rates):
        return ode.solve(
            lambda t, y, p: coupled(t, y, p, rates), (0, 1), y0, p, t_eval=TIMES, **options
        ).y

    given = [torch.tensor(x, requires_grad=True, device=place) for x in ([1, 0.5], 0.3, RATES)]
    given = [x.double().detach().requires_grad_() for x in given]
    assert torch.autograd.gradcheck(solved, given, check_forward_ad=True)
    assert torch.autograd.gradgradcheck(solved, given, check_fwd_over_rev=True)


@slow
def test_jax():
    jax = pytest.importorskip("jax")
    _, exact, *arguments = saved("tsit5")

    def loss(y0, p, rates):
        return (ode.solve(coupled, (0, 1), y0, p, (rates,), t_eval=TIMES).y ** 3).sum()

    found = jax.jit(jax.grad(loss, (0, 1, 2)))(*map(jax.numpy.asarray, arguments))
    for own, wanted in zip(found, differences(exact, *arguments), strict=True):
        np.testing.assert_allclose(own, wanted, atol=2e-3 * abs(wanted).max())


@slow
@pytest.mark.parametrize("method", ["tsit5", "vern7"])
def test_a_list_of_a_networks_layers(method, place):
    """It has enough weights for the stages' rates to be kept."""

    def net(t, y, p, layers):
        for weights in layers[:-1]:
            y = np.tanh(weights @ y)
        return layers[-1] @ y

    def loss(first, second):
        sol = ode.solve(net, (0, 1), [1, 0.5], None, ([first, second],), method, 1e-8, t_eval=TIMES)
        return np.sum(sol.y**2)

    def exact(*layers):
        return np.sum(by_scipy(net, 1, [1, 0.5], None, layers, times=TIMES) ** 2)

    first, second = np.random.default_rng(0).normal(size=(2, 9, 2))
    check(loss, exact, first, second.T / 3, place=place)


@slow
def test_an_infinite_slope_that_the_loss_does_not_use():
    def loss(y0):
        return ode.solve(lambda t, y, p: (-y[0], 0.0, np.sqrt(y[1])), (0, 1), [y0, 0, 0]).y[0]

    assert tr.grad(loss)(2.0) == pytest.approx(np.exp(-1), rel=1e-5)


@slow
def test_sums_that_go_straight_to_memory(place, monkeypatch):
    """As they do on a GPU. The root's slope is infinite at the start, and needs the guards."""
    monkeypatch.setattr(leaves, "_has_quick_atomics", lambda place: True)
    starts = np.random.default_rng(0).uniform(0.5, 1, (3, 5))

    def mixing(t, y, p, rates):
        return np.sin(rates @ y) + np.where(t < 0, np.sqrt(0 * rates[0]), 0)

    def loss(rates):
        return np.sum(ode.solve(mixing, (0, 1), starts, args=(rates,), rtol=1e-9).y ** 2)

    def exact(rates):
        return sum(np.sum(by_scipy(mixing, 1, y0, None, rates) ** 2) for y0 in starts)

    check(loss, exact, np.random.default_rng(1).normal(size=(5, 5)), place=place)
