"""Stiff methods where the Jacobian, or the slope in time, is infinite or NaN."""

import numpy as np
import pytest
from scipy.integrate import solve_ivp

from treadle import ode

TANKS, HILL, FORCED, INVERSE, LEVELS, FULL = range(6)


def singular(t, y, which, start=0.0):
    """Many equations in one function, so that they share a kernel."""
    if which == TANKS:
        flows = np.sqrt(y)
        return 1 - flows[0], flows[0] - flows[1], flows[1] - flows[2]
    if which == HILL:
        return 1 - y[0], y[0] ** 0.3 / (1 + y[0] ** 0.3) - y[1], y[1] ** 0.3 - y[2]
    if which == FORCED:
        return np.sqrt(t - start) - y[0], 0.0, 0.0
    if which == INVERSE:
        return 1 - y[0], 1 / (1 + (0.5 / y[0]) ** 2) - y[1], 0.0
    if which == LEVELS:
        flow = np.sign(y[0] - y[1]) * np.sqrt(abs(y[0] - y[1]))
        return 1 - flow, flow - 0.1 * y[1], 0.0
    return np.sqrt(1 - y[0]) - 1, 0.0, 0.0


CASES = [
    *((TANKS, [level] * 3) for level in (0, 1e-300, 1e-30, 1e-18)),
    *((which, [0, 0, 0]) for which in (HILL, FORCED, INVERSE, LEVELS)),
    (LEVELS, [1 + 2e-16, 1, 0]),
    (FULL, [1, 0, 0]),
    (FULL, [1 - 1e-16, 0, 0]),
]
TIMES = np.array([0.015625, 1, 5])


@pytest.fixture(scope="module")
def expected():
    def solved(which, y0):
        def rates(t, y):
            return singular(t, np.abs(y), which)

        return solve_ivp(rates, (0, 5), y0, "DOP853", TIMES, rtol=1e-11, atol=1e-13).y.T

    with np.errstate(divide="ignore"):
        return np.array([solved(*case) for case in CASES])


@pytest.mark.slow
@pytest.mark.parametrize(
    ("method", "dtype", "error"),
    [
        ("rosenbrock23", np.float64, 5e-5),
        ("rodas4", np.float64, 3e-6),
        ("rodas5p", np.float32, 3e-4),
        ("kvaerno3", np.float64, 3e-6),
        ("kvaerno5", np.float32, 3e-4),
        pytest.param("Radau", np.float64, 3e-6, marks=pytest.mark.exhaustive),
        pytest.param("BDF", np.float32, 1e-3, marks=pytest.mark.exhaustive),
        pytest.param("LSODA", np.float64, 3e-5, marks=pytest.mark.exhaustive),
    ],
)
def test_a_start_at_or_near_a_singular_point(place, expected, method, dtype, error):
    """The first step is long, and the start is late, so that no short step slips past."""
    which, y0 = (np.array(column, dtype) for column in zip(*CASES))
    options = {"method": method, "dt": 1.0, "t_eval": 1 + TIMES, "device": place}
    rtol = 1e-6 if dtype == np.float64 else 1e-4
    sol = ode.solve(singular, (1, 6), y0, which, (1.0,), rtol=rtol, **options)
    np.testing.assert_allclose(sol.y, expected, atol=error)
    assert (sol.steps + sol.rejected).max() < 600


def test_a_lag_that_the_clock_cannot_resolve_is_no_failure(place, expected):
    options = {"method": "rodas5p", "dt": 1.0, "t_eval": 1 + TIMES, "device": place}
    which, y0 = (np.array(column, np.float32) for column in zip(*CASES))
    for rtol in np.linspace(1e-4, 1.3e-4, 8).tolist():
        sol = ode.solve(singular, (1, 6), y0, which, (1.0,), rtol=rtol, **options)
        np.testing.assert_allclose(sol.y, expected, atol=4e-4)


def tank(t, y, inflow):
    return inflow - np.sqrt(y)


def filled(inflow, end=5):
    return solve_ivp(tank, (0, end), [0], args=(inflow,), rtol=1e-12, atol=1e-14).y[0, -1]


@pytest.mark.slow
@pytest.mark.parametrize(
    "method", ["rodas4", "kvaerno3", pytest.param("Radau", marks=pytest.mark.exhaustive)]
)
def test_fixed_steps(device, method):
    sol = ode.solve(tank, (0, 5), [[0], [1e-200]], 1.0, method=method, dt=0.01, device=device)
    np.testing.assert_allclose(sol.y, filled(1.0), atol=1e-4)


@pytest.mark.slow
def test_sensitivities_of_an_empty_tank_and_one_that_drains(place):
    options = {"method": "rodas4", "rtol": 1e-8, "sensitivity": "p", "device": place}
    sol = ode.solve(tank, (0, 5), [0], 1.0, **options)
    assert sol.dy_dp[0] == pytest.approx((filled(1.0001) - filled(0.9999)) / 2e-4, rel=1e-6)
    drained = ode.solve(tank, (0, 3), [1], 0.0, method="rodas4", t_eval=[1, 3], device=place)
    np.testing.assert_allclose(drained.y[:, 0], [0.25, 0], atol=1e-6)
