"""Each trajectory's own saves, stops and doses, and the last state of one that fails."""

import math

import numpy as np
import pytest

import treadle as tr
from treadle import ode

RATES = np.array([0.5, 1.0, 2.0])
DOSES, AMOUNTS = [[3, 0, 1], [], [2.5]], [[1, 2, 4], [], [8]]
VISITS = np.array([[4, 0.5, 2], [1, math.nan, 3], [2.5, 2.6, math.nan]])


def decay(t, y, rate):
    return -rate * y


def dose(t, y, rate, amount):
    return y + amount


def level(rate, t, doses, amounts):
    given = zip(doses, amounts, strict=True)
    return np.exp(-rate * t) + sum(a * np.exp(-rate * (t - at)) * (t > at) for at, a in given)


@pytest.mark.slow
def test_own_visits_doses_and_amounts(device):
    options = {"events": ode.At(DOSES, dose, AMOUNTS), "t_eval": VISITS, "rtol": 1e-10}
    sol = ode.solve(decay, (0, 4), [1], tr.to(RATES, device), sensitivity="p", batch=2, **options)
    sol = tr.to(sol, "cpu")

    def exact(rates):
        return np.array([*map(level, rates, VISITS, DOSES, AMOUNTS)])

    np.testing.assert_allclose(sol.y[..., 0], exact(RATES), rtol=1e-8)
    slopes = (exact(RATES + 1e-6) - exact(RATES - 1e-6)) / 2e-6
    np.testing.assert_allclose(sol.dy_dp[..., 0], slopes, rtol=1e-6)


def test_own_stops_backward_and_amounts_with_parts(place):
    def into(t, y, p, amount):
        y[int(amount[0])] += amount[1]
        return y

    amounts = np.array([[[0, 1], [1, 2]], [[1, 4], [1, 8]]])
    options = {"events": ode.At([0.75, 0.25], into, amounts), "t_stops": [[0.1, 0.6], [0.3]]}
    sol = ode.solve(lambda t, y, p: 0 * y, (1, 0), [0, 0], dt=1.0, device=place, **options)
    assert sol.y.tolist() == [[1, 2], [0, 12]] and sol.steps.tolist() == [5, 4]


@pytest.mark.exhaustive
def test_own_saves_with_an_output_and_with_noise(device):
    def at_first_visit(t, y, rate):
        return y[0, 0] / math.exp(-rate * t[0])

    options = {"t_eval": VISITS, "device": device, "batch": 2}
    sol = ode.solve(decay, (0, 4), [1], RATES, output=at_first_visit, **options)
    np.testing.assert_allclose(sol.y, 1, rtol=1e-5)
    sol = ode.solve_sde(decay, lambda t, y, p: 0 * y, (0, 4), [1], RATES, dt=1e-4, **options)
    np.testing.assert_allclose(sol.y[..., 0], np.exp(-RATES[:, None] * VISITS), rtol=1e-3)


@pytest.mark.exhaustive
def test_own_doses_keep_their_times_in_float32():
    times = np.array([[1000, 1000.001], [3, 4]])
    on = ode.At(times, lambda t, y, p, amount: (y[0], amount), [1000, 0])
    sol = ode.solve(lambda t, y, p: (y[1], 0), (0, 2000), np.zeros(2, "f4"), events=on)
    np.testing.assert_allclose(sol.y[:, 0], [1, 1000], rtol=1e-4)


@pytest.mark.parametrize(
    ("text", "options"),
    [
        ("p has 3, t_eval has 2", {"t_eval": VISITS[:2]}),
        ("t_eval has 8.0, outside", {"t_eval": 2 * VISITS}),
        (r"write amounts\[:, None\]", {"events": ode.At([1, 2], dose, RATES)}),
        (r"events\[0\].amounts has 2", {"events": ode.At([1], dose, [[1], [2]])}),
        (r"called with 4: \(t, y, p, \*args, amount\)", {"events": ode.At([1], decay, [1])}),
    ],
)
def test_bad_timetables(text, options):
    with pytest.raises((ValueError, TypeError), match=text):
        ode.solve(decay, (0, 4), [1], RATES, **options)


@pytest.mark.parametrize("batch", [None, 2])
def test_the_last_finite_state_of_a_failure(batch, place):
    def f(t, y, limit):
        return 1 + 0 * math.sqrt(limit - y[0])

    with pytest.warns(ode.FailureWarning):
        sol = ode.solve(f, (0, 1), [0], np.array([2, 3, 0.5]), batch=batch, device=place)
    np.testing.assert_allclose(sol.y[:, 0], [1, 1, math.nan])
    np.testing.assert_allclose([sol.y_last[:, 0], sol.t], [[1, 1, 0.5]] * 2)


@pytest.mark.slow
def test_the_last_finite_state_is_from_before_an_action():
    def spoil(t, y, p):
        return y * math.nan

    events = [ode.At([[0.25], [9]], spoil), ode.Event(lambda t, y, p: y[0] - 0.5, spoil)]
    with pytest.warns(ode.FailureWarning):
        sol = ode.solve(lambda t, y, p: 1, (0, 1), [0], events=events)
    np.testing.assert_allclose([sol.y_last[:, 0], sol.t], [[0.25, 0.5]] * 2)


@pytest.mark.exhaustive
@pytest.mark.parametrize("method", ["BDF", "Radau", "LSODA", "DOP853"])
def test_named_stiff_patients_with_own_doses(method, place):
    def absorbed(t, y, p, amount):
        return y + p["share"] * amount

    rates, options = np.array([1, 1e3, 3]), {"method": method, "rtol": 1e-9, "device": place}
    options |= {
        "events": ode.At(DOSES, absorbed, AMOUNTS),
        "t_eval": VISITS,
        "sensitivity": "share",
    }
    sol = ode.solve(lambda t, y, p: -p["k"] * y, (0, 4), [1], {"k": rates, "share": 1}, **options)
    exact = np.array([*map(level, rates, VISITS, DOSES, AMOUNTS)])
    np.testing.assert_allclose(sol.y[..., 0], exact, atol=1e-7)
    dosed = exact - np.exp(-rates[:, None] * VISITS)
    np.testing.assert_allclose(sol.dy_dp["share"][..., 0], dosed, atol=1e-7)
