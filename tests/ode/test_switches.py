"""Branches and tables in time end steps, with no help from the user."""

import functools
import math
from dataclasses import dataclass

import numpy as np
import pytest
from scipy import interpolate

import treadle as tr
from treadle import ode
from treadle.interp import Interpolator

DAYS = np.arange(101.0)
RAIN = 10.0 * (DAYS == 60)
GLOBAL = Interpolator(RAIN)


def pulses(t, y, which):
    """Each has an integral of 1 from 0 to 100."""
    if which == 0:
        return 1.0 if 60 < t < 61 else 0.0
    if which == 1:
        return 2.5 if t % 24 > 23.9 else 0.0
    if which == 2:
        return max(0.0, 1 - abs(t - 70))
    if which == 3:
        return float(math.floor(t) == 77)
    if which == 4:
        return 1 / (32 * math.acos(0.999)) if math.sin(t) > 0.999 else 0.0
    if which == 5:
        return sum(2.5 for start in range(11, 90, 20) if start <= t <= start + 0.1)
    if which == 6:
        return np.interp(t, (50, 50.5, 51), (0, 2, 0))
    if y[1] > 0:
        return np.heaviside(t - which, 0.5) - np.heaviside(t - which - 1, 0.5)
    return 0.0


@pytest.mark.slow
def test_no_pulse_is_stepped_over(place):
    def rates(t, y, which):
        return pulses(t, y, which), 0.0

    which = np.array([*range(8), 33.3, 80] * 2)
    spans = np.repeat([[0, 100], [100, 0]], 10, axis=0)
    sol = ode.solve(rates, spans, [0, 1], which, device=place)
    np.testing.assert_allclose(sol.y[:, 0], np.repeat([1, -1], 10), rtol=1e-11)
    assert sol.steps.max() < 120


@pytest.mark.slow
def test_rounding_noise_and_iterations_are_no_switches(place):
    level = Interpolator(np.full(11, 0.3), np.linspace(0, 7, 11))

    def noisy(t, y, p):
        anomaly, change = t, 1.0
        while abs(change) > 1e-15 * t:
            change = (anomaly - 0.3 * math.sin(anomaly) - t) / (1 - 0.3 * math.cos(anomaly))
            anomaly -= change
        return math.cos(anomaly), max(3 * (level(t) - 0.3), 0), min(level(round(t, 9)), 0.3)

    sol = ode.solve(noisy, (0, 2 * math.pi), [0, 0, 0], rtol=1e-8, device=place)
    np.testing.assert_allclose(sol.y, [-0.3 * math.pi, 0, 0.6 * math.pi], atol=1e-7)
    assert sol.steps < 300


def through(t, y, p, table):
    return table(t)


TABLES = {
    "descending": lambda: Interpolator(RAIN[::-1], DAYS[::-1]),
    "uneven": lambda: Interpolator([0, 0, 10, 0, 0], [0, 59, 60, 61, 100]),
    "nearest": lambda: Interpolator(RAIN.astype(np.uint8), DAYS, "nearest"),
    "cubic": lambda: Interpolator(RAIN, DAYS, "cubic"),
    "pchip": lambda: Interpolator(RAIN, DAYS, "pchip"),
    "short": lambda: Interpolator([10, 10], [60, 61], outside=0.0),
    "periodic": lambda: Interpolator(2 * RAIN[50:71] / 10, outside="periodic"),
    "CubicSpline": lambda: interpolate.CubicSpline(DAYS, RAIN),
    "interp1d": lambda: interpolate.interp1d(DAYS, RAIN),
    "BSpline": lambda: interpolate.make_interp_spline(DAYS, RAIN, k=1),
    "PPoly": lambda: interpolate.PPoly(RAIN[None, :-1], DAYS),
}


@pytest.mark.slow
@pytest.mark.parametrize("kind", TABLES)
def test_a_pulse_in_each_kind_of_table(place, kind):
    sol = ode.solve(through, (0, 100), [0], args=(TABLES[kind](),), device=place)
    assert sol.y[0] == pytest.approx(10, rel=1e-3 if "ubic" in kind else 1e-9)


@dataclass
class Weather:
    rain: object

    def hourly(self, hours):
        return self.rain(hours / 24)


@pytest.mark.exhaustive
def test_a_table_is_found_wherever_it_is_kept():
    """The global keeps this on the CPU. Each pulse is at another time."""
    closed, weather = interpolate.PchipInterpolator(DAYS, np.roll(RAIN, 5)), Weather(GLOBAL)
    shifted = functools.partial(lambda table, t: table(t - 20), Interpolator(RAIN, outside=0.0))
    columns = np.c_[DAYS, np.roll(RAIN, -10), np.roll(RAIN, -20)]

    def rates(t, y, lag):
        return (
            closed(t) if t > 2 else 0.0,
            weather.hourly(20 * t) / 1.2,
            shifted(t + lag),
            np.interp(t, columns[:, 0], columns[:, 1 + int(lag)]),
            np.interp(x=t + 30, fp=RAIN, xp=DAYS),
            RAIN[min(int(t) + 40, 100)],
        )

    sol = ode.solve(rates, (0, 100), np.zeros(6), np.array([0, 1.37]))
    np.testing.assert_allclose(sol.y, 10, rtol=1e-9)


@pytest.mark.exhaustive
def test_a_table_in_a_condition_and_one_that_also_reads_the_state(device):
    field = Interpolator(np.outer([1, 2, 3], RAIN))

    def rates(t, y, p, field, rain):
        return field(y[1], t), 0.0

    def flood(t, y, p, field, rain):
        return rain(t) - 9.9

    args = field, Interpolator(np.roll(RAIN, 20))
    sol = ode.solve(rates, (0, 100), [0, 0.5], args=args, events=flood, device=device)
    assert sol.y[0] == pytest.approx(15) and sol.events[0].count == 2
    np.testing.assert_allclose(sol.events[0].t[:2], [79.99, 80.01])


def tabulated(t, y, p, knots, values):
    return np.interp(t, knots, values) - p * y[0]


@pytest.mark.slow
def test_features_of_any_width_in_dense_tables(place):
    rng, knots = np.random.default_rng(1), np.linspace(0, 100, 20_001)
    for background in (0 * knots, 3 + 0.02 * knots, 2 + np.sin(knots / 9)):
        for width in (0.002, 0.02, 0.3):
            values = background + 0.01 / width * np.exp(
                -(((knots - rng.uniform(5, 95)) / width) ** 2)
            )
            sol = ode.solve(tabulated, (0, 100), [0], 0.0, (knots, values), rtol=1e-8, device=place)
            assert sol.y[0] == pytest.approx(np.trapezoid(values, knots), abs=5e-4)


def test_a_table_that_changes_in_place(place):
    knots, values = tr.to((DAYS, np.zeros(101)), place)
    for day in (20, 70):
        tr.copy_to(values, 1.0 * (DAYS == day))
        sol = ode.solve(tabulated, (0, 100), [0], 0.0, (knots, values))
        assert tr.to(sol.y, "cpu")[0] == pytest.approx(1)


@pytest.mark.slow
def test_smooth_dense_tables_take_few_more_steps(place):
    plain = ode.solve(lambda t, y, p: math.sin(t) - y[0], (0, 100), [0], device=place)
    even = np.linspace(0, 100, 100_001)
    uneven = np.sort(np.r_[0, 100, 100 * np.random.default_rng(2).random(100_000)])
    for knots, dtype in ((even, float), (uneven, float), (even, np.float32)):
        args = knots, np.sin(knots).astype(dtype)
        sol = ode.solve(tabulated, (0, 100), [0], 1.0, args, device=place)
        assert sol.y == pytest.approx(plain.y, abs=1e-5)
        assert sol.steps + sol.rejected < 1.25 * (plain.steps + plain.rejected)
