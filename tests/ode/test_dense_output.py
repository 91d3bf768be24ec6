"""Saves and events meet the tolerance, however long a step the ends alone would allow."""

import math

import numpy as np
import pytest

from treadle import ode

TIMES = np.linspace(0, 10, 1001)


def prothero_robinson(t, y, stiffness):
    return -stiffness * (y[0] - math.sin(t)) + math.cos(t)


@pytest.mark.slow
@pytest.mark.parametrize(
    "method",
    [
        "rosenbrock23",
        "rodas4",
        "rodas5p",
        "kvaerno3",
        "kvaerno5",
        pytest.param("Radau", marks=pytest.mark.exhaustive),
        pytest.param("BDF", marks=pytest.mark.exhaustive),
        pytest.param("LSODA", marks=pytest.mark.exhaustive),
    ],
)
def test_saves_of_a_stiff_problem(place, method):
    options = {"method": method, "rtol": 1e-6, "atol": 1e-6, "device": place}
    for times in (TIMES, TIMES[137::250]):
        stiffnesses = np.array([1e2, 1e4, 1e6, 1e10])
        sol = ode.solve(prothero_robinson, (0, 10), [0], stiffnesses, t_eval=times, **options)
        assert abs(sol.y[..., 0] - np.sin(times)).max() < 1e-5


@pytest.mark.slow
@pytest.mark.parametrize(
    "method",
    [
        "rosenbrock23",
        "rodas4",
        "rodas5p",
        pytest.param("Radau", marks=pytest.mark.exhaustive),
        pytest.param("BDF", marks=pytest.mark.exhaustive),
    ],
)
def test_saves_and_events_of_a_constraint(place, method):
    def wave(t, y, p):
        return -y[0], y[1] - math.sin(20 * t)

    options = {"mass": np.diag([1.0, 0.0]), "method": method, "atol": 1e-6, "device": place}
    event = ode.Event(lambda t, y, p: y[1] - 0.5, keep=64)
    sol = ode.solve(wave, (0, 10), [1, 0], t_eval=TIMES, events=event, **options)
    assert abs(sol.y[:, 1] - np.sin(20 * TIMES)).max() < 1e-5
    roots = (np.arange(32)[:, None] * 2 + [1 / 6, 5 / 6]).ravel() * math.pi / 20
    assert sol.events[0].count == 64 and abs(sol.events[0].t - roots).max() < 1e-6


@pytest.mark.slow
@pytest.mark.parametrize(
    "method",
    [
        "tsit5",
        "vern7",
        "vern9",
        pytest.param("RK23", marks=pytest.mark.exhaustive),
        pytest.param("DOP853", marks=pytest.mark.exhaustive),
    ],
)
def test_saves_of_an_explicit_method_at_its_limit_of_stability(place, method):
    def follower(t, y, p):
        return 1000 * (y[1] - y[0]), -0.3 * y[1]

    options = {"method": method, "rtol": 1e-5, "atol": 1e-5, "t_eval": TIMES, "device": place}
    sol = ode.solve(follower, (0, 10), [1000 / 999.7, 1], **options)
    assert abs(sol.y[:, 0] - 1000 / 999.7 * np.exp(-0.3 * TIMES)).max() < 5e-5
