"""Time keeps its meaning in float32, spans may be endless, and `f` is called only within them."""

import math

import numpy as np
import pytest

import treadle as tr
from treadle import ode
from treadle.ode import Status, methods

EPOCH = 1.7e9
ZERO = np.zeros(1, np.float32)


def driven(t, y, start):
    return math.cos(t - start) + 0 * y[0]


@pytest.mark.slow
@pytest.mark.parametrize(
    "options", [{}, {"dt": 0.05}, {"method": "rodas4"}, {"method": "kvaerno5"}], ids=str
)
def test_a_span_far_from_zero(device, options):
    times, event = np.array([0.3, 31.7, 60]), ode.Event(lambda t, y, p: y[0] - 0.5, keep=1)
    options = {"t_eval": EPOCH + 1 + times, "events": event, "device": device, **options}
    sol = ode.solve(driven, (EPOCH + 1, EPOCH + 61), ZERO, EPOCH + 1, **options)
    assert sol.y.dtype == np.float32 and sol.t == EPOCH + 61
    np.testing.assert_allclose(sol.y[:, 0], np.sin(times), atol=2e-3)
    assert sol.events[0].t[0] - (EPOCH + 1) == pytest.approx(math.pi / 6, abs=1e-3)


def test_a_span_and_a_time_for_each_trajectory(place):
    starts = EPOCH + np.array([0, 7.5, 1e6])
    sol = ode.solve(driven, (starts, starts + [1, -2, 0.01]), ZERO, starts, device=place)
    np.testing.assert_allclose(sol.y[:, 0], np.sin([1, -2, 0.01]), rtol=1e-3)
    assert sol.t.tolist() == (starts + [1, -2, 0.01]).tolist()


@pytest.mark.slow
def test_stops_that_float32_would_merge_and_sensitivities(place):
    def pulse(t, y, p):
        return p[1] if p[0] <= t < 1e5 + 1e-3 else 0.0

    options = {"t_stops": [1e5, 1e5 + 1e-3], "sensitivity": "p", "device": place}
    sol = ode.solve(pulse, (0, 2e5), ZERO, (1e5, 1000), **options)
    np.testing.assert_allclose([sol.y[0], *sol.dy_dp[0]], [1, -1000, 1e-3], rtol=1e-4)


def test_a_stochastic_equation_far_from_zero(place):
    functions, span = (driven, lambda t, y, p: 0 * y), (EPOCH, EPOCH + 1)
    sol = ode.solve_sde(*functions, span, ZERO, EPOCH, method="platen", dt=0.01, device=place)
    assert sol.y[0] == pytest.approx(math.sin(1), abs=1e-4)


def fenced(t, y, p):
    if not (0.1 <= np.float64(t) <= 0.3):
        raise ValueError("outside the span")
    return math.cos(40 * t) + 0 * y[0]


@pytest.mark.slow
@pytest.mark.parametrize("method", [method.name for method in methods.ORDINARY])
def test_no_method_calls_f_outside_the_span(place, method):
    """float32 rounds 0.3 upward."""
    steps = {"dt": 0.007} if method in ("rk4", "kvaerno3") else {}
    for span in [(0.1, 0.3), (0.3, 0.1)]:
        sol = ode.solve(fenced, span, ZERO, method=method, device=place, **steps)
        expected = (math.sin(40 * span[1]) - math.sin(40 * span[0])) / 40
        assert sol.y[0] == pytest.approx(expected, abs=1e-4)


@pytest.mark.slow
def test_kvaerno5_keeps_to_each_side_of_a_stop_and_keeps_its_order(place):
    def sided(t, y, p, late):
        tr.atomic_add(late, 0, int((t > 1) != (y[1] > 0.5)))
        return math.cos(3 * t) * y[0], 0.0

    late, turn = tr.zeros(1, np.int64, device=place), ode.At([1.0], lambda t, y, p, _: (y[0], 1))
    errors = [
        ode.solve(sided, (0, 2), [1, 0], None, (late,), "kvaerno5", dt=dt, events=turn).y[0]
        for dt in (1 / 16, 1 / 32)
    ]
    first, second = (abs(tr.to(y, "cpu") - math.exp(math.sin(6) / 3)) for y in errors)
    assert tr.to(late, "cpu")[0] == 0 and first / second > 20


def decay(t, y, rate):
    return -rate * y


@pytest.mark.slow
@pytest.mark.parametrize("options", [{}, {"dt": 0.01, "max_steps": 1000}], ids=str)
@pytest.mark.parametrize("dtype", [np.float64, np.float32])
def test_an_endless_span(place, dtype, options):
    half, y0 = ode.Event(lambda t, y, p: y[0] - 0.5, terminal=True), np.ones(1, dtype)
    options = {"events": half, "device": place, **options}
    for end in (math.inf, -math.inf):
        with pytest.warns(ode.FailureWarning, match="1 of 3"):
            sol = ode.solve(decay, (0, end), y0, np.sign(end) * np.array([1, 0.25, 0]), **options)
        assert sol.status[:2].tolist() == [Status.EVENT] * 2 and np.isnan(sol.y[2])
        np.testing.assert_allclose(abs(sol.t[:2]), math.log(2) * np.array([1, 4]), rtol=1e-3)


def test_an_endless_span_needs_a_terminal_event():
    with pytest.raises(ValueError, match="unless there is a terminal event"):
        ode.solve(decay, (0, math.inf), [1], 1.0, events=lambda t, y, p: y[0])
    with pytest.raises(ValueError, match="t_span must be finite"):
        ode.solve(decay, (-math.inf, 0), [1], 1.0, events=ode.Event(driven, terminal=True))


@pytest.mark.slow
def test_first_passage_in_an_endless_span(place):
    functions = lambda t, y, p: 1.0, lambda t, y, p: 0.1
    options = {"dt": 1e-3, "seed": 0, "trajectories": 1000, "device": place}
    level = ode.Event(lambda t, y, p: y[0] - 1, terminal=True)
    sol = ode.solve_sde(*functions, (0, math.inf), [0], events=level, **options)
    assert sol.t.mean() == pytest.approx(1, abs=0.015)
