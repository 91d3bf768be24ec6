"""Spans, steps, saves and statuses."""

import math
from typing import NamedTuple

import numpy as np
import pytest
from scipy.integrate import solve_ivp

import treadle as tr
from treadle import ode
from treadle.compiler import compilation
from treadle.compiler.ir.traversal import definitions
from treadle.compiler.ir.types import FLOAT64
from treadle.interp import Interpolator
from treadle.ode import Status, batches

SQUARE, ROOT, DECAY, FAST, UNIT = range(5)


def several(t, y, which):
    """Many equations in one function, so that they share a kernel."""
    if which == SQUARE:
        return y[0] ** 2
    if which == ROOT:
        return -math.sqrt(y[0])
    return -y[0] if which == DECAY else -1e9 * y[0] if which == FAST else 1.0


def solve(cases, device, dtype=np.float64, **options):
    """Each case is an equation, a start value, a start time and an end time."""
    which, y0, t0, t1 = tr.to(tuple(np.array(column, dtype) for column in zip(*cases)), device)
    return tr.to(ode.solve(several, (t0, t1), y0[:, None], which, **options), "cpu")


ADAPTIVE = {"rtol": 1e-9, "dt": 1e3, "max_steps": 5000}


def test_each_trajectory_has_its_own_status(device):
    cases = [(SQUARE, 0.1, 0, 2), (SQUARE, 1, 0, 2), (SQUARE, math.nan, 0, 2), (FAST, 1, 0, 2)]
    cases += [(DECAY, 1, 0, math.nan), (ROOT, 1, 0, 3), (DECAY, 1, 0, math.inf)]
    with pytest.warns(ode.FailureWarning) as caught:
        sol = solve(cases, device, **ADAPTIVE)
    assert [Status(status).name for status in sol.status[:5]] == [
        "DONE",
        "STEP_UNDERFLOW",
        "NOT_FINITE",
        "TOO_MANY_STEPS",
        "NOT_FINITE",
    ]
    assert sol.success.tolist() == [True] + [False] * 6 and sol.failures == 6
    assert sol.y[0, 0] == pytest.approx(0.125, rel=1e-8) and np.isnan(sol.y[1:]).all()
    assert sol.t[[0, 1, 2, 5]] == pytest.approx([2, 1, 0, 2], abs=1e-4)
    assert sol.steps[3] + sol.rejected[3] == 5000
    (warning,) = caught
    assert str(warning.message).startswith("6 of 7 trajectories failed: 1 took too many steps")
    assert warning.filename == __file__
    alone = solve(cases[:1], device, **ADAPTIVE)
    assert (alone.y[0], alone.steps[0]) == (sol.y[0], sol.steps[0])


def test_a_first_step_far_too_long_backward_time_and_empty_spans(place):
    sol = solve([(ROOT, 1, 0, 1.9), (DECAY, 1, 1, -2), (DECAY, 3, 5, 5)], place, **ADAPTIVE)
    assert sol.y[:, 0] == pytest.approx([0.0025, math.exp(3), 3], rel=1e-6)
    assert sol.t.tolist() == [1.9, -2, 5] and sol.rejected[0] > 0 and sol.steps[2] == 0


@pytest.mark.slow
def test_fixed_steps_in_float32(device):
    cases = [(UNIT, 0, 0, 1), (UNIT, 0, 1, 0), (UNIT, 0, 0, 0.25), (UNIT, 0, 100, 101)]
    sol = solve(cases, device, np.float32, dt=0.1)
    assert sol.y.dtype == sol.t.dtype == np.float32
    assert sol.steps.tolist() == [10, 10, 3, 10] and sol.t.tolist() == [1, 0, 0.25, 101]
    assert sol.y[:, 0] == pytest.approx([1, -1, 0.25, 1], rel=1e-6)
    with pytest.warns(ode.FailureWarning):
        cases = [(UNIT, 0, 2**60, 2**61), (SQUARE, 1, 0, 9), (UNIT, 0, 2**24, 2**24 + 8)]
        sol = solve(cases, device, np.float32, dt=0.5)
    assert sol.status.tolist() == [Status.STEP_UNDERFLOW, Status.NOT_FINITE, Status.DONE]
    assert np.isnan(sol.y[:2]).all() and 0.5 <= sol.t[1] <= 2 and sol.y[2] == pytest.approx(8)


def test_many_fixed_steps_fail_at_the_step_that_goes_wrong(place):
    cases = [(ROOT, 1, 0, 3), (DECAY, 1, 0, 3), (DECAY, 1, 0, 5), (DECAY, 1, 0, 0.32)]
    with pytest.warns(ode.FailureWarning):
        sol = solve(cases, place, np.float32, dt=0.01, max_steps=300)
    assert sol.status.tolist() == [Status.NOT_FINITE, Status.DONE, Status.TOO_MANY_STEPS, 0]
    assert sol.t[0] == pytest.approx(2, abs=0.021) and sol.steps[1:].tolist() == [300, 300, 32]
    assert sol.y[[1, 3], 0] == pytest.approx(np.exp([-3, -0.32]), rel=1e-5)


def test_adaptive_steps_in_float32_and_a_longest_step(place):
    cases = [(UNIT, 0, 2**24, 2**24 + 64), (DECAY, 1, 0, 3), (UNIT, 0, 0, 400), (DECAY, 0, 0, 1)]
    sol = solve(cases, place, np.float32, max_step=4.0, atol=0)
    assert sol.y[:, 0] == pytest.approx([64, math.exp(-3), 400, 0], rel=2e-4)
    assert 100 <= sol.steps[2] < 150


@pytest.mark.slow
def test_saves(device):
    times = np.array([0, 2, 0.5, 0.5, 1e-9, *np.linspace(0.7, 0.71, 50), 1.5])
    cases = [(DECAY, 1, 0, 2), (DECAY, 1, 2, 0), (DECAY, 1, 0.5, 0.5), (SQUARE, 1, 0, 2)]
    with pytest.warns(ode.FailureWarning):
        y = solve(cases, device, rtol=1e-9, t_eval=times).y[..., 0]
    np.testing.assert_allclose(y[:2], [np.exp(-times), np.exp(2 - times)], rtol=1e-8)
    assert y[0, 0] == y[1, 1] == 1
    np.testing.assert_array_equal(y[2], np.where(times == 0.5, 1, np.nan))
    np.testing.assert_allclose(y[3], np.where(times < 1, 1 / (1 - times), np.nan), rtol=1e-7)
    assert solve(cases[:1], device, rtol=1e-9, t_eval=[]).y.shape == (1, 0, 1)


@pytest.mark.slow
def test_a_jump_at_a_stop_costs_no_accuracy(place):
    def switched(t, y, p):
        return (1.0 if t < 1 else 0.0, 1.0 if t <= 1 else 0.0)

    sol = ode.solve(switched, ([0, 3], [3, 0]), [0, 0], t_stops=[7, 1, 1], device=place)
    np.testing.assert_allclose(sol.y, [[1, 1], [-1, -1]], rtol=1e-13)
    assert not sol.rejected.any()


class Spring(NamedTuple):
    stiffness: float
    damping: float


@pytest.mark.slow
def test_one_trajectory_with_shared_objects(place):
    knots = np.linspace(0, 4, 9)
    forces = np.cos(knots**2)

    def driven(t, y, spring, force):
        return np.array([y[1], force(t) - spring.stiffness * y[0] - spring.damping * y[1]])

    spring, force = Spring(4.0, 0.3), Interpolator(forces, axes=(knots,))
    sol = ode.solve(driven, (0, 4), (1, 0), spring, (force,), rtol=1e-10, device=place)
    args = (spring, lambda t: np.interp(t, knots, forces))
    expected = solve_ivp(driven, (0, 4), (1, 0), args=args, rtol=1e-12, atol=1e-13).y[:, -1]
    np.testing.assert_allclose(sol.y, expected, atol=1e-8)
    assert sol.y.shape == (2,) and sol.t == 4 and sol.status == Status.DONE and sol.success


def tabulated(t, y, p, table):
    return table(t)


@pytest.mark.parametrize("t_span", [(0.3, 0.9), (0.9, 0.3), (-0.1, 0.2)])
def test_a_table_need_only_cover_the_span(place, t_span):
    args = (Interpolator([1e-4, 3e-4], sorted(t_span)),)
    sol = ode.solve(tabulated, t_span, [1.0], args=args, device=place)
    assert sol.y[0] == pytest.approx(1 + 2e-4 * (t_span[1] - t_span[0]), rel=1e-12)


@pytest.fixture
def interpreted(monkeypatch):
    monkeypatch.setenv("TREADLE_INTERPRET", "1")
    monkeypatch.setattr(batches, "integrate", tr.kernel(batches.integrate.__wrapped__))


@pytest.mark.slow
def test_a_solve_runs_in_the_interpreter(interpreted):
    before = tr.stats().compiled
    sol = ode.solve(several, (0, 0.2), [1.0], DECAY, t_eval=[0.1])
    assert sol.y[0, 0] == pytest.approx(math.exp(-0.1)) and tr.stats().compiled == before


@pytest.mark.slow
def test_the_interpreter_stops_at_tables_and_can_be_debugged(interpreted, monkeypatch):
    def rates(t, y, p, table):
        breakpoint()
        return table(t)

    calls, rain = [], Interpolator(10.0 * (np.arange(101) == 60))
    monkeypatch.setattr("sys.breakpointhook", lambda: calls.append(1))
    sol = ode.solve(rates, (0, 100), [0], args=(rain,), rtol=1e-3, dt=50)
    assert sol.y[0] == pytest.approx(10) and calls


@pytest.mark.exhaustive
def test_the_interpreter_follows_jumps_events_and_constraints(interpreted):
    options = {"rtol": 1e-3, "dt": 2.0}
    sol = ode.solve(lambda t, y, p: float(t < p), (0, 2), [0], 0.98, sensitivity="p", **options)
    assert sol.dy_dp[0] == pytest.approx(1)
    sol = ode.solve(
        several, (0, 6.2), [0], DECAY, events=lambda t, y, p: math.sin(3 * t), **options
    )
    assert sol.events[0].count == 5
    options = {"mass": np.diag([1, 0]), "method": "rosenbrock23", "t_eval": [0], **options}
    sol = ode.solve(lambda t, y, p: (1, math.sqrt(y[1]) - y[0]), (0, 1e-3), [2, 0], **options)
    assert sol.y[0] == pytest.approx([2, 4], rel=1e-4)


def test_parameters_that_were_meant_as_one_vector():
    def unpacked(t, y, p):
        growth, limit = p
        return growth * y * (1 - y / limit)

    for f in (unpacked, lambda t, y, p: p[0] * y):
        with pytest.raises(tr.CompileError, match=r"each of its 2 numbers.*pass tuple\(p\)"):
            ode.solve(f, (0, 1), [1], np.array([1.0, 2.0]))


def test_no_trajectories(place):
    empty = tr.to(np.zeros(0), place)
    sol = ode.solve(several, (empty, empty), empty[:, None], empty, **ADAPTIVE)
    assert sol.y.shape == (0, 1) and sol.t.shape == (0,)


def test_a_right_side_of_the_wrong_length(place):
    with pytest.raises(ValueError, match=r"f returns 2 derivative\(s\) for 3 state\(s\)"):
        ode.solve(lambda t, y, p: (y[1], y[0]), (0, 1), [1, 2, 3], device=place)
    with pytest.raises(TypeError, match="returns None"):
        ode.solve(lambda t, y, p: None, (0, 1), [1, 2, 3], device=place)


@pytest.mark.parametrize(
    ("error", "text", "options"),
    [
        (ValueError, "float32 cannot meet rtol=1e-08", {"y0": np.ones(1, "f4"), "rtol": 1e-8}),
        (ValueError, "float64 cannot meet rtol=0", {"rtol": 0}),
        (ValueError, "atol cannot be negative", {"atol": -1}),
        (ValueError, "atol must be one number or one for each of the 1", {"atol": [1, 2]}),
        (ValueError, "rtol must be finite", {"rtol": math.nan}),
        (ValueError, "t_eval has 1.5, outside the span", {"t_eval": [0.5, 1.5]}),
        (ValueError, "t_eval must be one list", {"t_eval": [[[0.5]]]}),
        (ValueError, "dt must be a positive", {"dt": -0.1}),
        (ValueError, "max_step must be a positive", {"max_step": np.ones(2)}),
        (ValueError, "t_span must be finite", {"t_span": (0, math.inf)}),
        (ValueError, "t_span must be a start and an end", {"t_span": (0, 1, 2)}),
        (ValueError, "t_span is a list of pairs", {"t_span": [(0, 1), (0, 2)]}),
        (ValueError, "unknown method 'gear': choose from \"rk23\"", {"method": "gear"}),
        (ValueError, '"rk4" takes fixed steps', {"method": "rk4"}),
        (ValueError, '"tsit5" cannot use a mass matrix', {"mass": [[1]]}),
        (ValueError, r"mass must have shape \(1, 1\)", {"mass": [1], "method": "rodas4"}),
        (ValueError, "mass must have shape", {"y0": np.ones(5000), "mass": 1, "method": "BDF"}),
        (ValueError, "y0 has 2, p has 3. To share", {"y0": np.ones((2, 1)), "p": np.ones(3)}),
        (ValueError, r"y0 must have shape \(states,\)", {"y0": 1.0}),
        (ValueError, "p must have shape", {"p": np.ones((1, 1, 1))}),
        (ValueError, "sensitivity must be", {"sensitivity": True}),
        (ValueError, "unknown device 'gpu'", {"device": "gpu"}),
        (ValueError, "batch must be from 1", {"batch": 0}),
        (TypeError, "max_steps must be an int", {"max_steps": 1.5}),
        (TypeError, "t_span must be real", {"t_span": (0, 1j)}),
        (TypeError, "y0 is float16", {"y0": np.ones(1, "f2")}),
        (TypeError, "f takes 3 argument.s., but is called with 4", {"args": (1,)}),
        (TypeError, "args must be a tuple", {"args": np.ones(3)}),
        (TypeError, "for sensitivities, p must be", {"sensitivity": "p"}),
        (TypeError, "an event's condition must be a function", {"events": [1.0]}),
    ],
)
def test_bad_arguments(error, text, options):
    with pytest.raises(error, match=text):
        ode.solve(several, **{"t_span": (0, 1), "y0": [1.0], **options})


@pytest.mark.parametrize("method", ["tsit5", "rodas5p", "kvaerno3"])
def test_a_float32_solve_compiles_to_float32(monkeypatch, method):
    def spring(t, y, p):
        return y[1], -3 * y[0] * y[0] * y[0]

    compiled, optimise = [], compilation.optimise

    def watched(*arguments):
        compiled.append(optimise(*arguments))
        return compiled[-1]

    monkeypatch.setattr(compilation, "optimise", watched)
    assert ode.solve(spring, (0, 1), np.ones((9, 2), np.float32), method=method).success.all()
    lets = [let for kernel in compiled for let in definitions(kernel.region).values()]
    assert lets and not any(let.result.type == FLOAT64 for let in lets)
