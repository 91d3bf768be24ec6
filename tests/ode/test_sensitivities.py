"""Forward sensitivities against closed forms, and against differences of SciPy's solutions."""

import math
from typing import NamedTuple

import numpy as np
import pytest
from scipy.integrate import solve_ivp

from treadle import ode


def differences(function, x, step=1e-5):
    """The derivative by each element of `x`, along the last axis."""
    x = np.array(x, float)
    shifts = np.diag(step * np.where(x, x, 1))
    return np.stack([(function(x + h) - function(x - h)) / (2 * h.sum()) for h in shifts], -1)


def predation(t, y, p):
    return p[0] * y[0] - p[1] * y[0] * y[1], y[0] * y[1] - p[2] * y[1] + math.sin(t)


@pytest.mark.slow
def test_to_swept_parameters_and_start_values(place):
    p, y0, times = np.array([[1.5, 1, 3], [1, 2, 2]]), [1.0, 2.0], [0, 1.3, 4]
    options = {"t_eval": times, "rtol": 1e-11, "atol": 1e-12}
    sol = ode.solve(predation, (0, 4), y0, p, sensitivity=("p", "y0"), device=place, **options)

    def reference(y0, p):
        return solve_ivp(predation, (0, 4), y0, "DOP853", args=(p,), **options).y.T

    assert sol.dy_dp.shape == (2, 3, 2, 3) and sol.dy_dy0.shape == (2, 3, 2, 2)
    np.testing.assert_allclose(sol.y[1], reference(y0, p[1]), atol=1e-9)
    by_p, by_y0 = (lambda x: reference(y0, x)), (lambda x: reference(x, p[1]))
    np.testing.assert_allclose(sol.dy_dp[1], differences(by_p, p[1]), atol=1e-5)
    np.testing.assert_allclose(sol.dy_dy0[1], differences(by_y0, y0), atol=1e-5)


class Rates(NamedTuple):
    first: float
    second: float


def robertson(t, y, k):
    slow, fast = k.first * y[0] - 1e4 * y[1] * y[2], k.second * y[1] ** 2
    return -slow, slow - fast, fast


@pytest.mark.slow
def test_a_stiff_problem_with_shared_parameters(place):
    def reference(k):
        options = {"args": (Rates(*k),), "rtol": 1e-12, "atol": 1e-16}
        return solve_ivp(robertson, (0, 100), [1, 0, 0], "LSODA", **options).y[:, -1]

    k = Rates(0.04, 30_000_000)
    options = {"method": "rodas4", "rtol": 1e-8, "atol": 1e-14, "device": place}
    sol = ode.solve(robertson, (0, 100), [1, 0, 0], k, sensitivity="p", **options)
    np.testing.assert_allclose(sol.dy_dp, differences(reference, k, 1e-4), rtol=1e-5)
    assert sol.steps < 1500 and sol.dy_dy0 is None


@pytest.mark.slow
def test_through_events(place):
    """A ball gets a kick that depends on gravity, bounces, and is stopped at its highest."""

    def exact(g, end):
        y, v = 1 - g * 0.1**2 / 2, -g * 0.1 + g / 20
        speed = math.sqrt(v * v + 2 * g * y)
        flight = min(end - 0.1 - (v + speed) / g, 0.8 * speed / g)
        return np.array([0.8 * speed * flight - g * flight**2 / 2, 0.8 * speed - g * flight])

    events = [
        ode.At([0.1], lambda t, y, g: (y[0], y[1] + g / 20)),
        ode.Event(lambda t, y, g: y[0], lambda t, y, g: (y[0], -0.8 * y[1])),
        ode.Event(lambda t, y, g: y[1], direction=-1, terminal=True),
    ]
    options = {"events": events, "sensitivity": "p", "device": place}
    sol = ode.solve(lambda t, y, g: (y[1], -g), (0, [0.6, 5]), [1, -1e-12], 9.81, **options)
    assert sol.status.tolist() == [ode.Status.DONE, ode.Status.EVENT]
    for row, end in enumerate([0.6, 5]):
        np.testing.assert_allclose(sol.y[row], exact(9.81, end), atol=1e-9)
        expected = differences(lambda g: exact(g[0], end), [9.81])[:, 0]
        np.testing.assert_allclose(sol.dy_dp[row], expected, atol=1e-8)


@pytest.mark.slow
@pytest.mark.parametrize(
    "method", ["rodas4", *(pytest.param(m, marks=pytest.mark.exhaustive) for m in ("radau", "bdf"))]
)
def test_sensitivities_meet_the_constraints(method):
    def f(t, y, p):
        return -y[1], y[1] - p * y[0]

    options = {"mass": np.diag([1.0, 0]), "t_eval": [0, 1], "sensitivity": ("p", "y0")}
    sol = ode.solve(f, (0, 1), [1, 7], 2.0, method=method, rtol=1e-8, **options)
    left = np.exp(-2)
    assert np.allclose(sol.dy_dp, [[0, 1], [-left, -left]], atol=1e-6)
    assert np.allclose(sol.dy_dy0, [[[1, 0], [2, 0]], [[left, 0], [2 * left, 0]]], atol=1e-6)
