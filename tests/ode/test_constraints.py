"""Systems with a singular mass matrix start, and go on, from states that meet the constraints."""

import math

import numpy as np
import pytest
from hardware import HAS_CUDA
from scipy.optimize import brentq

from treadle import ode
from treadle.ode import Status

ALGEBRAIC = {"mass": np.diag([1.0, 0.0]), "method": "rodas4"}
LINEAR, DIODE, ARCTANGENT, IMPOSSIBLE, ROOT = range(5)


def constrained(t, y, which):
    x, z = y
    if which == DIODE:
        return -x, (x - z) / 1e3 - 1e-14 * math.expm1(z / 0.026)
    if which == ARCTANGENT:
        return -x, math.atan(z - x)
    if which == IMPOSSIBLE:
        return -x, z * z + 1
    return -x, math.sqrt(z) - x if which == ROOT else z - 2 * x


@pytest.mark.slow
def test_an_inconsistent_start_is_corrected_or_fails(device):
    which = np.array([LINEAR, DIODE, ARCTANGENT, ROOT, ROOT, IMPOSSIBLE])
    y0, times = np.c_[np.ones(6), [50, 5, 30, 0, 1e-200, 0.3]], np.array([0, 1e-7, 1])
    with pytest.warns(ode.FailureWarning, match="1 of 6"):
        sol = ode.solve(constrained, (0, 1), y0, which, t_eval=times, device=device, **ALGEBRAIC)
    x = np.exp(-times)
    diode = [brentq(lambda z, v=v: constrained(0, (v, z), DIODE)[1], 0, 1) for v in x]
    np.testing.assert_allclose(sol.y[:5, :, 1], [2 * x, diode, x, x * x, x * x], rtol=1e-5)
    assert (sol.y[:5, 0, 0] == 1).all()
    assert sol.status[5] == Status.NOT_FINITE and np.isnan(sol.y[5]).all()


def test_the_correction_keeps_what_the_mass_matrix_holds(place):
    """A capacitor between two nodes keeps its voltage, whichever way the rows are mixed."""

    def nodes(t, y, p):
        return 1 - y[0], -y[1]

    options = {"method": "rodas4", "t_eval": [0, 2e-9], "device": place}
    sol = ode.solve(nodes, (0, 2e-9), [7, 4], mass=[[1e-9, -1e-9], [-1e-9, 1e-9]], **options)
    np.testing.assert_allclose(sol.y, [[2, -1], [1 + math.exp(-1), -math.exp(-1)]], rtol=1e-5)


@pytest.mark.slow
@pytest.mark.parametrize("terminal", [False, True])
def test_actions_and_switches_are_followed_by_a_correction(place, terminal):
    def switched(t, y, p):
        return -y[0], y[1] - (2 if t < 0.5 else 3) * y[0]

    def dose(t, y, p):
        return y[0] + 1, y[1]

    events = [ode.At([0.25], dose), ode.Event(lambda t, y, p: t - 1, dose, terminal=terminal)]
    times = np.array([0.25 + 1e-9, 0.5 + 1e-9, 1 + 1e-9, 2])
    options = {"events": events, "t_eval": None if terminal else times, "device": place}
    sol = ode.solve(switched, (0, 2), [1, 2], **options, **ALGEBRAIC)
    x = sum(np.exp(at - times) * (times > at) for at in (0, 0.25, 1))
    expected = np.c_[x, [2, 3, 3, 3] * x]
    np.testing.assert_allclose(sol.y, expected[2] if terminal else expected, rtol=1e-5)


@pytest.mark.slow
def test_an_action_on_a_constrained_state_runs_once_for_each_root(place):
    def wave(t, y, p):
        return 0.0, y[1] ** 3 + y[1] - math.sin(20 * t)

    count = ode.Event(lambda t, y, p: y[1] - 0.5, lambda t, y, p: (y[0] + 1, y[1]))
    sol = ode.solve(wave, (0, 10), [0, 0], events=count, device=place, **ALGEBRAIC)
    assert sol.y[0] == pytest.approx(64) and sol.events[0].count == 64


@pytest.mark.parametrize(
    "place", ["cpu", pytest.param("cuda", marks=pytest.mark.whole_gpu)][: 1 + HAS_CUDA]
)
@pytest.mark.exhaustive
def test_a_hundred_states_fit(place):
    def chain(t, y, p):
        return np.arange(100) % 2 * np.sqrt(np.roll(y, 1) + 1) - y

    mass = np.diag(1.0 - np.arange(100) % 2)
    sol = ode.solve(chain, (0, 1), np.ones(100), mass=mass, method="rosenbrock23", device=place)
    np.testing.assert_allclose(sol.y, [math.exp(-1), math.sqrt(math.exp(-1) + 1)] * 50, rtol=1e-4)
