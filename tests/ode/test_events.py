"""Events at roots and at set times."""

import math

import numpy as np
import pytest

from treadle import ode
from treadle.interp import Interpolator
from treadle.ode import Status


def unit(t, y, p):
    return 1.0


def cubic(t, y, p):
    return (y[0] - 1) * (y[0] - 2) * (y[0] - 3)


def watched(direction=0, terminal=False, keep=4):
    return [ode.Event(cubic, direction=direction, terminal=terminal, keep=keep)]


def found(t_span, y0, device, events, **options):
    sol = ode.solve(unit, t_span, [y0], events=events, device=device, **options)
    times = sol.events[0].t
    return times[~np.isnan(times)].tolist(), sol


@pytest.mark.parametrize("end", [3.5, 10, 1e6])
def test_all_roots_are_found_however_long_the_steps(device, end):
    times, sol = found((0, end), 0, device, watched())
    assert times == pytest.approx([1, 2, 3], abs=1e-13) and sol.events[0].count == 3
    assert sol.events[0].y[:3, 0] == pytest.approx([1, 2, 3]) and np.isnan(sol.events[0].y[3])
    assert sol.status == Status.DONE and sol.y[0] == pytest.approx(end)


def test_directions_ends_and_limits(place):
    assert found((0, 9), 0, place, watched(1))[0] == pytest.approx([1, 3])
    assert found((0, 9), 0, place, watched(-1))[0] == pytest.approx([2])
    assert found((9, 0), 9, place, watched(-1))[0] == pytest.approx([3, 1])
    assert found((1, 9), 1, place, watched())[0] == pytest.approx([2, 3])
    times, sol = found((0, 9), 0, place, watched(terminal=2))
    assert sol.status == Status.EVENT and sol.success and sol.t == times[-1] == pytest.approx(2)
    assert sol.y[0] == pytest.approx(2)
    times, sol = found((0, 9), 0, place, watched(keep=2))
    assert times == pytest.approx([1, 2]) and sol.events[0].count == 3


@pytest.mark.slow
def test_a_root_on_a_step_boundary_counts_once(place):
    def first(t, y, p):
        return t - 1

    def second(t, y, p):
        return 2 - t

    second.terminal, second.direction = True, -1.0
    events = [first, ode.Event(first), second]
    times, sol = found((0, 3), 0, place, events, dt=0.25, t_eval=[1.9, 2, 2.1])
    assert times == [1] and [event.count for event in sol.events] == [1, 1, 1] and sol.t == 2
    np.testing.assert_allclose(sol.y[:, 0], [1.9, 2, math.nan])


@pytest.mark.slow
def test_an_action_that_passes_through_runs_once(place):
    """Also where the root is the end of the span, or the state moves by a rounding unit a step."""

    def level(t, y, speed):
        return y[0] - 1000

    events = [ode.Event(level, lambda t, y, speed: (y[0], y[1] + 1)), ode.Event(level)]
    y0, speeds = (
        np.float32([[999, 0], [999, 0], [999.99, 0], [1000, 0]]),
        np.array([1, 1, 2e-4, 1e-3]),
    )
    span, options = (0, [1, 3, 99, 9]), {"events": events, "dt": 0.25, "device": place}
    sol = ode.solve(lambda t, y, speed: (speed, 0), span, y0, speeds, **options)
    assert sol.y[:, 1].tolist() == sol.events[1].count.tolist() == [1, 1, 1, 0]


def fall(t, y, p):
    return y[1], -9.81


def height(t, y, p):
    return y[0] - p[0]


def bounce(t, y, p):
    return y[0], -p[1] * y[1]


@pytest.mark.slow
@pytest.mark.parametrize("dtype", [np.float64, np.float32])
def test_a_bouncing_ball_is_never_below_the_floor(place, dtype):
    # Each row is a floor, and the share of its speed that the ball keeps. The last goes through.
    p = np.array([[0, 0.5], [3, 0.5], [-1, 0], [0, 1], [0, -0.5]], dtype)
    y0 = np.c_[p[:, 0] + 1, np.zeros(5, dtype)]
    options = {"t_eval": np.linspace(0, 3, 3001), "max_steps": 2000, "device": place}
    with pytest.warns(ode.FailureWarning, match="3 of 5"):
        sol = ode.solve(fall, (0, 3), y0, p, events=ode.Event(height, bounce), **options)
    drop, (bounces,) = math.sqrt(2 / 9.81), sol.events
    assert sol.success.tolist() == [False, False, False, True, True]
    assert (np.nanmin(sol.y[:4, :, 0], axis=1) >= p[:4, 0]).all()
    assert sol.status[0] == Status.STEP_UNDERFLOW and sol.t[0] == pytest.approx(3 * drop, 1e-4)
    exact = drop * (3 - 2 * 0.5 ** np.arange(6))
    np.testing.assert_allclose(bounces.t[0, :6], exact, rtol=1000 * np.finfo(dtype).eps)
    assert bounces.count[3:].tolist() == [3, 1]


@pytest.mark.slow
def test_a_reset_and_doses(device):
    def leak(t, y, current):
        return current - y[0], -y[1]

    spike = ode.Event(lambda t, y, p: y[0] - 1, lambda t, y, p: (0, y[1]), direction=1)
    doses = ode.At([2.0, 0.0, 1.0, 1.0, 5.0, -1.0], lambda t, y, p: (y[0], y[1] + 1))
    currents, times = np.array([0.5, 1.5, 3.0]), np.array([0, 0.5, 1, 1.5, 5])
    options = {"events": [doses, spike], "t_eval": times, "rtol": 1e-10, "device": device}
    sol = ode.solve(leak, (0, 5), [0, 0], currents, **options)
    periods = np.log(currents[1:] / (currents[1:] - 1))
    assert sol.events[0].count.tolist() == [0, *(5 // periods)]
    np.testing.assert_allclose(sol.events[0].t[1:, :4], np.outer(periods, [1, 2, 3, 4]), rtol=1e-8)
    levels = sum(np.exp(dose - times) * (times > dose) for dose in (0, 1, 1, 2))
    np.testing.assert_allclose(sol.y[..., 1], [levels] * 3, rtol=1e-8)


@pytest.mark.slow
def test_a_condition_is_not_sampled_past_the_span(place):
    def rate(t, y, p, table):
        return 1.0

    event = ode.Event(lambda t, y, p, table: table(t), lambda t, y, p, table: y + 10)
    for samples, count in [([0.0, 0.0], 0), ([-1.0, 0.0], 1)]:
        args = (Interpolator(samples),)
        sol = ode.solve(rate, (0, 1), [0], args=args, dt=0.5, events=event, device=place)
        assert sol.status == Status.DONE and sol.events[0].count == count
        assert sol.y[0] == pytest.approx(1 + 10 * count)


@pytest.mark.parametrize("sign", [1, -1])
def test_a_save_at_a_root_comes_before_its_action(place, sign):
    times = roots = sign * np.arange(1, 30) / 10
    for terminal, later in [(False, times + 10), (True, math.nan)]:
        event = ode.Event(lambda t, y, p: t - p, lambda t, y, p: y + 10, terminal=terminal)
        sol = ode.solve(unit, (0, 3 * sign), [0], roots, t_eval=times, events=event, device=place)
        expected = np.where(abs(times) <= abs(roots)[:, None], times, later)
        np.testing.assert_allclose(sol.y[..., 0], expected, atol=1e-12)


def test_terminal_may_be_a_numpy_bool(place):
    times, sol = found((0, 10), 0.0, place, watched(terminal=np.True_))
    assert times == pytest.approx([1]) and sol.status == Status.EVENT


def test_bad_events(place):
    with pytest.raises(ValueError, match="direction must be -1, 0 or 1"):
        ode.Event(cubic, direction=2)
    with pytest.raises(ValueError, match="keep must be from 0"):
        ode.Event(cubic, keep=-1)
    with pytest.raises(TypeError, match="action of `At` must be a function"):
        ode.At([1.0], 5)
    with pytest.raises(TypeError, match="must return a number that crosses zero"):
        ode.solve(unit, (0, 1), [0], dt=1, events=lambda t, y, p: y[0] > 0, device=place)
    with pytest.raises(ValueError, match=r"an action returns 2 value\(s\) for 1 state"):
        ode.solve(unit, (0, 1), [0], dt=1, events=ode.At(0, lambda t, y, p: (1, 2)), device=place)


def periodic(t, y, p):
    """`p` is a kind, a frequency, a phase and a level."""
    turns = p[1] * t + p[2]
    if p[0] == 0:
        return math.sin(2 * math.pi * turns) - p[3]
    if p[0] == 1:
        return math.sin(2 * math.pi * (p[1] * y[1] + p[2])) - p[3]
    return turns % 1 - 0.5 - p[3] / 2 if p[0] == 2 else 1.0 if turns % 1 > 0.99 else -1.0


@pytest.mark.slow
@pytest.mark.parametrize("action", [None, lambda t, y, p: (y[0] + 1, y[1])])
def test_a_quiet_state_hides_no_periodic_root(place, action):
    rng, count = np.random.default_rng(0), 96
    p = np.c_[np.arange(count) % 4, 10 ** rng.uniform(-2, 0.7, count), rng.random((count, 2))]
    p[:, 3] = 1.98 * p[:, 3] - 0.99
    p[:8, 1:] = 1, 0.25, 0
    rising = np.arcsin(p[:, 3]) / (2 * math.pi)
    rising = np.choose(p[:, 0].astype(int), [rising, rising, 0.5 + p[:, 3] / 2, 0.99])
    expected = np.floor(365.1 * p[:, 1] + p[:, 2] - rising) - np.floor(p[:, 2] - rising)
    options = {"events": ode.Event(periodic, action, direction=1), "device": place}
    sol = ode.solve(lambda t, y, p: (0, 1), (0, 365.1), [0, 0], p, **options)
    np.testing.assert_array_equal(sol.events[0].count, expected)
    np.testing.assert_allclose(sol.y[:, 0], expected * (action is not None))


@pytest.mark.slow
def test_awkward_conditions(place):
    """Two close roots, one just before NaN, a fast wave in one fixed step, and rounding noise."""

    def awkward(t, y, which):
        if which == 0:
            return (t - 70) ** 2 - 1e-10
        if which == 1:
            return math.sqrt(80 - t) - 0.01
        return math.sin(100 * t) if which == 2 else y[0] + y[1] - 1 if which == 3 else t**3

    def mixing(t, y, which):
        return 0.01 * y[1], -0.01 * y[1]

    for options in ({}, {"dt": 100}):
        options = {"events": awkward, "device": place, **options}
        sol = ode.solve(mixing, (0, 100), [0.3, 0.7], np.arange(5), **options)
        assert sol.events[0].count[[0, 1, 2, 4]].tolist() == [2, 1, 3183, 0]
        np.testing.assert_allclose(sol.events[0].t[0, :2], [70 - 1e-5, 70 + 1e-5], rtol=1e-12)
