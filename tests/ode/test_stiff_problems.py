"""The digits reached on classic stiff problems, at the saves and at the end."""

import functools

import numpy as np
import pytest
from scipy.integrate import solve_ivp
from scipy.linalg import null_space
from stiff_problems import PROBLEMS

from treadle import ode


def without_constraints(problem):
    """Differentiating each constraint once gives an ordinary equation for SciPy."""
    mass, constraints = problem.mass, null_space(problem.mass.T).T

    def rates(t, y, p):
        def f(y):
            return np.array(problem.f(t, y, p))

        jacobian = np.array([f(y + 1e-30j * unit).imag for unit in np.eye(8)]).T / 1e-30
        drift = -0.02 * np.pi * np.cos(200 * np.pi * t) * np.eye(8)[0]
        matrix = np.r_[1e6 * mass, 1e3 * constraints @ jacobian]
        return np.linalg.lstsq(matrix, np.r_[1e6 * f(y), -1e3 * constraints @ drift])[0]

    return rates


@functools.cache
def reference(name):
    """SciPy's solution at the saves, and the published one at the end."""
    problem = PROBLEMS[name]
    f = problem.f if problem.mass is None else without_constraints(problem)
    times = problem.times if problem.published is None else problem.times[:-1]
    rtol = 1e-9 if name in ("ring modulator", "amplifier") else 1e-12
    options = {"args": (None,), "rtol": rtol, "atol": rtol * problem.atol}
    saves = solve_ivp(f, (0, times[-1]), problem.y0, "LSODA", times, **options).y.T
    return saves if problem.published is None else np.r_[saves, [problem.published]]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "method", "asked", "at_saves", "at_end"),
    [
        ("HIRES", "rodas5p", 8, 7.5, 8.5),
        ("HIRES", "kvaerno5", 8, 7, 8),
        ("Pollution", "rodas4", 8, 7.5, 8.5),
        ("Oregonator", "rodas5p", 8, 7.5, 8),
        ("Oregonator", "kvaerno3", 8, 5.8, 6.5),
        ("Van der Pol", "rodas4", 8, 7, 8.5),
        ("Van der Pol", "rosenbrock23", 8, 4.5, 6),
        # Rounding at E5's peak limits its late values, which are 1e-10 of that. A Rosenbrock
        # method has no iteration to correct it, and reaches 2.9 or 4.4 digits as its steps fall.
        ("E5", "rodas5p", 8, 2.5, 2.5),
        ("E5", "kvaerno5", 8, 5, 5),
        ("ring modulator", "rodas5p", 5, 4.5, 3),
        ("amplifier", "rodas5p", 7, 6, 7),
        ("HIRES", "LSODA", 8, 6, 6.5),
        pytest.param("Oregonator", "BDF", 8, 5, 6, marks=pytest.mark.exhaustive),
        pytest.param("E5", "BDF", 8, 4.5, 4.5, marks=pytest.mark.exhaustive),
        pytest.param("E5", "Radau", 8, 5, 5, marks=pytest.mark.exhaustive),
        pytest.param("Van der Pol", "LSODA", 8, 5, 6.5, marks=pytest.mark.exhaustive),
        pytest.param("ring modulator", "Radau", 5, 4.5, 3, marks=pytest.mark.exhaustive),
        pytest.param("amplifier", "Radau", 7, 6, 7, marks=pytest.mark.exhaustive),
    ],
)
def test_digits(place, name, method, asked, at_saves, at_end):
    """They are the test set's mixed significant digits."""
    problem, expected, rtol = PROBLEMS[name], reference(name), 10.0**-asked
    options = {"rtol": rtol, "atol": rtol * problem.atol, "mass": problem.mass, "device": place}
    span = 0, problem.times[-1]
    sol = ode.solve(problem.f, span, problem.y0, method=method, t_eval=problem.times, **options)
    digits = -np.log10((abs(sol.y - expected) / (problem.atol + abs(expected))).max(axis=1))
    assert digits[:-1].min() > at_saves and digits[-1] > at_end
