"""BDF, Radau and LSODA, which carry a history, a Jacobian and factors from step to step."""

import math

import numpy as np
import pytest

from treadle import ode

METHODS = ["BDF", "Radau", "LSODA"]
LATER = [METHODS[0], *(pytest.param(m, marks=pytest.mark.exhaustive) for m in METHODS[1:])]


def released(t, y, stiffness):
    """The second state is held at 1 until the first passes 1, and then relaxes slowly to 0."""
    return 1.0, -stiffness * (y[1] - 1) if y[0] < 1 else -y[1], math.cos(40 * y[0])


def resting(t, y, stiffness):
    """It is pressed against a stop until t = pi, and then pulled away."""
    return math.sin(t) - stiffness * max(y[0], 0.0), 0.0, 0.0


OTHERS = [pytest.param(m, marks=pytest.mark.exhaustive) for m in ("rosenbrock23", "kvaerno5")]


@pytest.mark.slow
@pytest.mark.parametrize("method", ["rodas5p", *LATER, *OTHERS])
def test_an_old_jacobian_does_not_hold_a_state_still(place, method):
    options = {"method": method, "rtol": 1e-7, "atol": 1e-7, "device": place}
    stiffnesses, f = np.array([1e9, 1e12, 1e18]), lambda t, y, k, n: (released, resting)[n](t, y, k)
    sol = ode.solve(f, (0, 2), [0, 1, 0], stiffnesses, (0,), **options)
    assert abs(sol.y - [2, math.exp(-1), math.sin(80) / 40]).max() < 3e-5
    sol = ode.solve(f, (0, 5), [0, 0, 0], stiffnesses[:2], (1,), **options)
    assert abs(sol.y[:, 0] + 1 + math.cos(5)).max() < 3e-5


def follower(t, y, peak):
    """It is stiff only around t = 5."""
    return -peak * math.exp(-((t - 5) ** 2)) * (y[0] - y[1]) + y[2], y[2], -y[1]


@pytest.mark.exhaustive
def test_each_trajectory_switches_for_itself(place):
    times, peaks = np.linspace(0, 200, 41), np.array([0, 1e3, 1e9])
    options = {"rtol": 1e-8, "atol": 1e-8, "t_eval": times, "device": place}
    sol = ode.solve(follower, (0, 200), [0, 0, 1], peaks, method="LSODA", **options)
    assert abs(sol.y[..., 0] - np.sin(times)).max() < 2e-6
    # BDF alone takes over 4,000 steps, and an explicit method hundreds of millions.
    assert sol.steps[0] < 2500 and sol.steps.max() < sol.steps[0] + 400


@pytest.mark.slow
@pytest.mark.parametrize("method", LATER)
def test_doses_backward_spans_and_sensitivities(place, method):
    def decay(t, y, k):
        return -k * y[0], 1e5 * (y[0] - y[1])

    dose = ode.At([1, 2], lambda t, y, k: (y[0] + 1, y[1]))
    options = {"method": method, "rtol": 1e-8, "events": dose, "device": place}
    sol = ode.solve(decay, (0, 3), [1, 1], 0.5, sensitivity="p", **options)
    ages = np.array([3, 2, 1])
    np.testing.assert_allclose(sol.y, np.exp(-ages / 2).sum(), rtol=1e-5)
    np.testing.assert_allclose(sol.dy_dp[0], -(ages * np.exp(-ages / 2)).sum(), rtol=1e-6)
    options = {"method": method, "rtol": 1e-8, "t_eval": [0.5, 2.5], "device": place}
    back = ode.solve(
        lambda t, y, k: k * (y - math.sin(t)) + math.cos(t), (3, 0), [0], 1e6, **options
    )
    np.testing.assert_allclose(back.y[:, 0], np.sin([0.5, 2.5]), atol=1e-7)


@pytest.mark.parametrize("method", ["BDF", "LSODA"])
def test_a_variable_order_needs_a_tolerance(method):
    with pytest.raises(ValueError, match="cannot take fixed steps"):
        ode.solve(follower, (0, 1), [0, 0, 1], 1.0, method=method, dt=0.1)
