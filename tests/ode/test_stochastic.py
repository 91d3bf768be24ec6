"""Strong and weak orders, and noise that depends on nothing but the seed."""

import math

import numpy as np
import pytest
from scipy.linalg import expm

from treadle import ode
from treadle.random import Philox


def slope(steps, errors):
    return np.polyfit(np.log(steps), np.log(np.abs(errors)), 1)[0]


def growth(t, y, p):
    """Geometric Brownian motion, its Wiener process, and a sum of two."""
    return p[0] * y[0], 0, 0


def shared_noise(t, y, p):
    return (p[1] * y[0], 0), (1, 0), (1, 2)


def paths(device, dt, count=20_000, seed=1, **options):
    options = {"dt": dt, "seed": seed, "trajectories": count, "device": device, **options}
    return ode.solve_sde(growth, shared_noise, (0, 1), [1, 0, 0], (1.0, 0.8), **options).y


def test_the_strong_order_of_euler_maruyama_is_a_half(device):
    steps, errors = 2.0 ** -np.arange(5, 10), []
    for dt in steps:
        y = paths(device, dt, 4000)
        errors.append(np.abs(y[:, 0] - np.exp(1 - 0.32 + 0.8 * y[:, 1])).mean())
    assert slope(steps, errors) == pytest.approx(0.5, abs=0.08)
    np.testing.assert_allclose(np.cov(y[:, 1:].T), [[1, 1], [1, 5]], rtol=0.1)


def test_the_noise_depends_only_on_the_seed_the_trajectory_and_the_step(place):
    y = paths(place, 0.25, 300, seed=2**63 + 5)
    streams = [[Philox(2**63 + 5, n, step << 32) for step in range(4)] for n in range(300)]
    expected = [sum(rng.normal()[0] for rng in stream) / 2 for stream in streams]
    np.testing.assert_allclose(y[:, 1], expected, atol=1e-13)
    np.testing.assert_array_equal(paths(place, 0.25, 300, seed=2**63 + 5, batch=37), y)
    assert (paths(place, 0.25, 300, seed=None) != paths(place, 0.25, 300, seed=None)).all()


@pytest.mark.parametrize(("method", "order"), [("euler", 1), ("platen", 2)])
def test_weak_orders_on_geometric_brownian_motion(place, method, order):
    steps, means, squares = [1 / 4, 1 / 8, 1 / 16], [], []
    for dt in steps:
        options = {"dt": dt, "seed": 3, "trajectories": 400_000, "device": place}
        functions = lambda t, y, p: 2 * y, lambda t, y, p: 0.1 * y
        y = ode.solve_sde(*functions, (0, 1), [1], method=method, **options).y
        means.append(y.mean() - math.exp(2))
        squares.append((y**2).mean() - math.exp(4.01))
    assert slope(steps, means) == pytest.approx(order, abs=0.3)
    assert slope(steps, squares) == pytest.approx(order, abs=0.4)


@pytest.mark.slow
def test_platen_where_each_states_noise_is_the_other_state(device):
    """The second moments of one step must be right up to h**2, which takes the Levy areas."""
    functions = lambda t, y, p: (0, 0), lambda t, y, p: (y[1], y[0])
    options = {"dt": 0.5, "seed": 4, "trajectories": 1_000_000, "device": device}
    y = ode.solve_sde(*functions, (0, 0.5), np.float32([1, 0]), method="platen", **options).y
    rates = 0.5 * np.array([[0, 1], [1, 0]])
    expected = (np.eye(2) + rates + rates @ rates / 2)[0]
    assert abs(expected - expm(rates)[0]).max() < 0.03
    np.testing.assert_allclose((y.astype(float) ** 2).mean(axis=0), expected, atol=0.004)


@pytest.mark.slow
def test_saves_between_steps_have_the_full_variance_and_events_stop(place):
    events = ode.Event(lambda t, y, p: y[0] - 1, terminal=True)
    options = {"dt": 0.1, "seed": 5, "trajectories": 5000, "t_eval": [0.05, 1], "device": place}
    functions = lambda t, y, p: 0 * y, lambda t, y, p: 0 * y + 1
    sol = ode.solve_sde(*functions, (0, 1), np.zeros(17), events=events, **options)
    np.testing.assert_allclose(np.cov(sol.y[:, 0].T), 0.05 * np.eye(17), atol=0.005)
    stopped = sol.status == ode.Status.EVENT
    assert 0.2 < stopped.mean() < 0.32 and np.isnan(sol.y[stopped, 1]).all()
    np.testing.assert_allclose(sol.events[0].y[stopped, 0, 0], 1)


@pytest.mark.parametrize(
    ("text", "options"),
    [
        ("needs diagonal noise", {"method": "platen"}),
        ("for each of 3 state", {"noise": lambda t, y, p: (1, 2)}),
        ("cannot be solved backward", {"t_span": (1, 0)}),
        ("have no action", {"events": ode.Event(growth, growth)}),
        ("seed must be from 0", {"seed": -1}),
        ('choose from "euler", "platen"', {"method": "tsit5"}),
    ],
)
def test_bad_arguments(text, options):
    usual = {"noise": shared_noise, "t_span": (0, 1), "y0": [1, 0, 0], "p": (1.0, 0.8), "dt": 0.5}
    with pytest.raises(ValueError, match=text):
        ode.solve_sde(growth, **{**usual, **options})
