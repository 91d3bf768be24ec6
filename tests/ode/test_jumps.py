"""Sensitivities across jumps in the right side, against closed forms."""

import math
from typing import NamedTuple

import numpy as np
import pytest

from treadle import ode
from treadle.interp import Interpolator
from treadle.ode import Status


def infusion(t, y, p):
    return (1.0 if t < p else 0.0) - y[0]


def at_p(t, y, p):
    return t - p


def same(t, y, p):
    return y


MARKS = {
    "unmarked": {},
    "event": {"events": at_p},
    "action": {"events": ode.Event(at_p, same)},
    "stop": {"t_stops": [0.98, 1, 0.3]},
    "fixed steps": {"dt": 0.01, "events": ode.Event(at_p, same)},
    "stiff": {"method": "rodas4"},
}


@pytest.mark.slow
@pytest.mark.parametrize("mark", MARKS)
def test_an_infusion_that_stops_at_a_parameter(place, mark):
    ends, times = np.array([0.98, 1, 0.3, 1 / 3]), np.array([0.2, 1.5, 2])
    options = {"sensitivity": "p", "t_eval": times, "device": place, **MARKS[mark]}
    sol = ode.solve(infusion, (0, 2), [0], ends, **options)
    expected = np.exp(ends[:, None] - times) * (times > ends[:, None])
    np.testing.assert_allclose(sol.dy_dp[..., 0], expected, atol=2e-6)


def switched(t, y, a, steps):
    return (
        1.0 if y[0] < a else 3.0,
        0.0 if y[1] >= a / 2 else 1.0,
        np.sign(t - a),
        math.floor(t / a),
        1.0 if t % a < 0.25 else 0.0,
        steps(t - a),
        max(t - a, 0),
    )


@pytest.mark.slow
def test_switches_that_no_event_marks(place):
    steps = Interpolator([0, 2, 5, 5], [-1, 0, 1, 2], "previous")
    options = {"sensitivity": "p", "method": "dopri5", "device": place}
    sol = ode.solve(switched, (0, 2), np.zeros(7), 0.6, (steps,), **options)
    expected = [-2, 0.5, -2, -6, -3, -5, -1.4]
    np.testing.assert_allclose(sol.dy_dp, expected, rtol=1e-5)
    for level in np.linspace(0.41, 0.93, 27).tolist():  # The first falls an ulp from the others.
        sol = ode.solve(switched, (0, 2), np.zeros(7), level, (steps,), **options)
        np.testing.assert_allclose(sol.dy_dp[:3], expected[:3], rtol=1e-5)


@pytest.mark.slow
def test_a_switch_in_the_state_both_ways_and_by_the_start(place):
    def two_rates(t, y, level):
        return -y[0] if y[0] > level else -3 * y[0]

    def exact(y0, level, end):
        first, second = (1, 3) if end > 0 else (3, 1)
        return level * math.exp(-second * (end - math.log(y0 / level) / first))

    y0, ends = np.array([[1], [0.1]]), np.array([1.0, -1.0])
    options = {"sensitivity": ("p", "y0"), "rtol": 1e-9, "device": place}
    sol = ode.solve(two_rates, (0, ends), y0, 0.5, **options)
    for row, ((start,), end) in enumerate(zip(y0, ends)):
        by_p = (exact(start, 0.5 + 1e-6, end) - exact(start, 0.5 - 1e-6, end)) / 2e-6
        by_y0 = (exact(start + 1e-6, 0.5, end) - exact(start - 1e-6, 0.5, end)) / 2e-6
        assert [sol.dy_dp[row, 0], sol.dy_dy0[row, 0, 0]] == pytest.approx([by_p, by_y0], 1e-7)


class Schedule(NamedTuple):
    off: float
    on: float


@pytest.mark.slow
def test_switches_that_coincide_each_have_their_own_jump(place):
    def rates(t, y, p):
        return (2.0 if t < p.off else 0.0) + (5.0 if t >= p.on else 0.0) + (7.0 if t < 1 else 0.0)

    sol = ode.solve(rates, (0, 2), [0], Schedule(1.0, 1.0), sensitivity="p", device=place)
    np.testing.assert_allclose(sol.dy_dp[0], [2, -5], rtol=1e-6)


@pytest.mark.slow
def test_so_do_those_of_one_comparison_in_a_loop(place):
    def rates(t, y, p):
        result = np.ones_like(y)
        for n in range(3):
            result[n] += n + 1 if y[n] > p else 0
        return result

    options = {"sensitivity": ("p", "y0"), "device": place}
    sol = ode.solve(rates, (0, 2), np.zeros(3), 0.7, **options)
    np.testing.assert_allclose(sol.dy_dp, [-1, -2, -3], atol=1e-5)
    np.testing.assert_allclose(sol.dy_dy0, np.diag([2, 3, 4]), atol=1e-5)


@pytest.mark.slow
def test_a_terminal_event_at_a_jump(device):
    def filling(t, y, p):
        return (p[0] if y[0] < p[1] else 0.0), 1.0

    full = ode.Event(lambda t, y, p: y[0] - p[1], terminal=True)
    sol = ode.solve(
        filling, (0, 9), [0, 0], (2.0, 3.0), events=full, sensitivity="p", device=device
    )
    np.testing.assert_allclose(sol.dy_dp, [[0, 1], [-3 / 4, 1 / 2]], atol=1e-6)


@pytest.mark.slow
def test_events_that_coincide_where_the_first_moves_the_state_away(place):
    def level(t, y, p):
        return y[0] - p

    events = [ode.Event(level, lambda t, y, p: (0, y[1] + p)), ode.Event(level, terminal=True)]
    options = {"events": events, "sensitivity": "p", "device": place}
    sol = ode.solve(lambda t, y, p: (2, 1), (0, 9), [0, 0], 3.0, **options)
    np.testing.assert_allclose(sol.dy_dp, [0, 1.5], atol=1e-9)


@pytest.mark.exhaustive
def test_tables_that_jump_and_a_dense_one_that_does_not(place):
    knots = np.linspace(-1, 4, 50_001)

    def rates(t, y, p, step, dense, short):
        return np.interp(t - p, step[0], step[1]), dense(y[1]) * p, short(t - p)

    step = np.array([[-9, 0.5, 0.5, 9], [0, 0, 3, 3]])
    args = step, Interpolator(1 + knots, knots), Interpolator([2, 2], [0, 9], outside=0.0)
    sol = ode.solve(rates, (0, 2), [0, 0, 0], 0.7, args, sensitivity="p", device=place)
    np.testing.assert_allclose(sol.dy_dp, [-3, 2 * math.exp(1.4), -2], rtol=1e-5)
    assert sol.steps < 60


@pytest.mark.slow
def test_a_state_that_slides_along_a_switch_fails(place):
    def friction(t, y, p):
        return -p if y[0] > 0 else p

    with pytest.warns(ode.FailureWarning, match="1 of 2"):
        sol = ode.solve(friction, (0, 2), [[1], [3]], 1.0, sensitivity="p", device=place)
    assert sol.status.tolist() == [Status.NOT_FINITE, Status.DONE]
    assert sol.dy_dp[1] == pytest.approx(-2)


@pytest.mark.slow
def test_a_kink_that_is_left_with_no_speed(place):
    def rates(t, y, p):
        return p * (t - 1), (y[0] if y[0] > 0 else 0.0) + (t - 1)

    sol = ode.solve(rates, (1, 2), [0, 0], 3.0, sensitivity=("p", "y0"), device=place)
    np.testing.assert_allclose(sol.dy_dp, [1 / 2, 1 / 6], rtol=1e-6)
    np.testing.assert_allclose(sol.dy_dy0, [[1, 0], [1, 1]], atol=1e-5)
