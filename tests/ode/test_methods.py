"""Measured orders of convergence, and hard problems against SciPy."""

import math

import numpy as np
import pytest
from scipy.integrate import solve_ivp

import treadle as tr
from treadle import ode
from treadle.driver import specialise
from treadle.runtime.targets import parse_target


def spiral(t, y, p):
    """Nonlinear, and depends on time. The angle is sin(t), and the radius 1 / sqrt(1 + t)."""
    turn, shrink = math.cos(t), (y[0] ** 2 + y[1] ** 2) / 2
    return -shrink * y[0] - turn * y[1], turn * y[0] - shrink * y[1]


def exact_spiral(t):
    return np.stack([np.cos(np.sin(t)), np.sin(np.sin(t))], -1) / np.sqrt(1 + np.c_[t])


@pytest.mark.slow
@pytest.mark.parametrize(
    ("method", "order", "dense_order", "dt"),
    [
        ("RK23", 3, 3, 1 / 64),
        ("DOP853", 8, 7, 1 / 4),
        ("Radau", 5, 3, 1 / 16),
        ("rk4", 4, 3, 1 / 32),
        ("tsit5", 5, 4, 1 / 32),
        ("RK45", 5, 4, 1 / 32),
        ("vern7", 7, 6, 1 / 8),
        ("vern9", 9, 9, 1 / 2),
        ("rosenbrock23", 2, 2, 1 / 64),
        ("rodas4", 4, 3, 1 / 32),
        ("rodas5p", 5, 4, 1 / 32),
        ("kvaerno3", 3, 3, 1 / 64),
        ("kvaerno5", 5, 4, 1 / 32),
    ],
)
def test_orders_of_convergence(place, method, order, dense_order, dt):
    def error(dt, times):
        sol = ode.solve(spiral, (0, 4), [1, 0], method=method, dt=dt, t_eval=times, device=place)
        assert sol.steps == 4 / dt
        return np.abs(sol.y - exact_spiral(times)).max()

    ends = [error(h, np.arange(1.0, 5)) for h in (dt, dt / 2)]
    # Verner's leading error terms are so small that the next ones dominate down to rounding.
    surplus = 2.5 if method.startswith("vern") else 1.3
    assert order - 0.3 < math.log2(ends[0] / ends[1]) < order + surplus
    # Within the first step the error is local, which is one order higher.
    insides = [error(h, h * np.array([0.2, 0.5, 0.8])) for h in (dt, dt / 2)]
    assert math.log2(insides[0] / insides[1]) > dense_order + 1 - 0.5


def stiff(t, y, p):
    """Robertson's kinetics if `p[0]` is 0, else Van der Pol's oscillator, to share one kernel."""
    if p[0] == 0:
        slow, fast = p[1] * y[0] - 1e4 * y[1] * y[2], 3e7 * y[1] ** 2
        return -slow, slow - fast, fast
    return y[1], p[1] * (1 - y[0] ** 2) * y[1] - y[0], 0.0


STIFF_CASES = [(1e5, [1, 0, 0], [0, 0.04]), (2000, [2, 0, 0], [1, 1000])]
STIFF_TIMES = np.array([0.01, 1, 100, 500, 1200, 2000, 1e5])


@pytest.fixture(scope="module")
def stiff_references():
    return [
        solve_ivp(
            stiff, (0, end), y0, "LSODA", times, args=(p,), rtol=1e-12, atol=[1e-14, 1e-18, 1e-14]
        ).y.T
        for end, y0, p in STIFF_CASES
        for times in [STIFF_TIMES[STIFF_TIMES <= end]]
    ]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("method", "rtol", "error", "steps"),
    [
        ("rosenbrock23", 1e-8, 2e-4, 100_000),
        ("rodas4", 1e-10, 1e-7, 50_000),
        ("rodas5p", 1e-10, 1e-7, 10_000),
        ("kvaerno3", 1e-8, 1e-4, 100_000),
        ("kvaerno5", 1e-10, 3e-6, 10_000),
        pytest.param("Radau", 1e-8, 1e-7, 10_000, marks=pytest.mark.exhaustive),
        pytest.param("BDF", 1e-10, 3e-6, 10_000, marks=pytest.mark.exhaustive),
        pytest.param("LSODA", 1e-10, 3e-6, 10_000, marks=pytest.mark.exhaustive),
    ],
)
def test_robertson_and_van_der_pol(place, stiff_references, method, rtol, error, steps):
    ends, y0, p = (np.array(column, float) for column in zip(*STIFF_CASES))
    options = {"rtol": rtol, "atol": rtol * np.array([1e-2, 1e-6, 1e-2]), "t_eval": STIFF_TIMES}
    sol = ode.solve(stiff, (0, ends), y0, p, method=method, device=place, **options)
    np.testing.assert_allclose(sol.y[0], stiff_references[0], rtol=error)
    np.testing.assert_allclose(sol.y[1, :-1], stiff_references[1], rtol=error)
    assert np.isnan(sol.y[1, -1]).all() and sol.t.tolist() == [1e5, 2000]
    assert sol.steps.max() < steps and (sol.rejected < sol.steps / 10).all()
    assert abs(sol.y[0].sum(axis=1) - 1).max() < 1e-11


def arenstorf(t, y, mu):
    x, z, u, v = y
    near, far = (math.sqrt((x + mu - body) ** 2 + z * z) ** 3 for body in (0, 1))
    return [
        u,
        v,
        x + 2 * v - (1 - mu) * (x + mu) / near - mu * (x - 1 + mu) / far,
        z - 2 * u - (1 - mu) * z / near - mu * z / far,
    ]


@pytest.mark.parametrize(
    ("method", "steps"),
    [
        ("dopri5", 4000),
        ("vern7", 900),
        ("vern9", 400),
        pytest.param("DOP853", 600, marks=pytest.mark.exhaustive),
    ],
)
def test_the_arenstorf_orbit_closes(place, method, steps):
    y0, period, mu = [0.994, 0, 0, -2.00158510637908252240537862224], 17.06521656015796, 0.012277471
    tight = {"rtol": 1e-13, "atol": 1e-13}
    sol = ode.solve(arenstorf, (0, (period, 5)), y0, mu, method=method, device=place, **tight)
    expected = solve_ivp(arenstorf, (0, 5), y0, "DOP853", args=(mu,), **tight).y[:, -1]
    np.testing.assert_allclose(sol.y[0], y0, atol=1e-7)
    np.testing.assert_allclose(sol.y[1], expected, atol=1e-9)
    assert sol.steps[0] < steps


def constrained(t, y, p):
    """Robertson's kinetics with conservation in place of the third equation, and mixed rows."""
    slow, fast = p * y[0] - 1e4 * y[1] * y[2], 3e7 * y[1] ** 2
    return y[0] + y[1] + y[2] - 1, -slow, -slow + 2 * (slow - fast)


@pytest.mark.slow
@pytest.mark.parametrize(
    "method",
    [
        "rosenbrock23",
        "rodas5p",
        pytest.param("Radau", marks=pytest.mark.exhaustive),
        pytest.param("BDF", marks=pytest.mark.exhaustive),
    ],
)
def test_a_singular_mass_matrix(place, stiff_references, method):
    mass = [[0, 0, 0], [1, 0, 0], [1, 2, 0]]
    options = {"rtol": 1e-8, "atol": 1e-12, "t_eval": STIFF_TIMES, "mass": mass, "device": place}
    sol = ode.solve(constrained, (0, 1e5), [1, 0, 0], 0.04, method=method, **options)
    np.testing.assert_allclose(sol.y, stiff_references[0], rtol=1e-4)


def chain(t, y, p):
    n = len(y)
    return np.array([p * (y[i - 1] - 2 * y[i] + y[(i + 1) % n]) - y[i] ** 3 for i in range(n)])


@pytest.mark.slow
def test_a_stiff_system_in_private_memory(place):
    y0 = np.random.default_rng(0).random((3, 6))
    sol = ode.solve(chain, (0, 1), tr.to(y0, place), 1e4, method="rodas4", rtol=1e-8)
    expected = solve_ivp(chain, (0, 1), y0[2], "LSODA", args=(1e4,), rtol=1e-11, atol=1e-12)
    np.testing.assert_allclose(tr.to(sol.y, "cpu")[2], expected.y[:, -1], rtol=1e-7)


@pytest.mark.slow
def test_the_code_does_not_grow_with_the_number_of_states(place, monkeypatch):
    sizes, compiled = [], specialise._compiled

    def measured(call, changing):
        sizes.append(len(call.compile(parse_target("cpu"), changing, placeholders=True).llvm))
        return compiled(call, changing)

    monkeypatch.setattr(specialise, "_compiled", measured)
    for size in (4, 40, 400):
        y0 = np.sin(np.arange(size))
        sol = ode.solve(chain, (0, 1), y0, 2.0, rtol=1e-9, device=place)
        expected = solve_ivp(chain, (0, 1), y0, "DOP853", args=(2.0,), rtol=1e-11, atol=1e-12)
        np.testing.assert_allclose(sol.y, expected.y[:, -1], atol=1e-8)
    assert sizes[1] < 10 * sizes[0] and sizes[2] < 1.2 * sizes[1]


def test_the_right_side_may_be_a_column(device):
    def spring(t, y, k):
        return np.array([[y[1]], [-k * y[0]]])

    found = ode.solve(spring, (0, 1), [1.0, 0.0], 4.0, rtol=1e-8, atol=1e-8, device=device).y
    np.testing.assert_allclose(found, [np.cos(2), -2 * np.sin(2)], rtol=1e-6)
