"""Solutions with the shapes and the types that a call would give, found without solving."""

import contextlib
from collections.abc import Mapping
from typing import Any

import numpy as np

from treadle.driver.result_types import result_type
from treadle.errors import CompileError
from treadle.ode import posing, presenting, summaries, timetables
from treadle.ode.batches import allocated
from treadle.ode.ensembles import span
from treadle.ode.model import Inputs, Model, Occurrences
from treadle.ode.problem import Problem
from treadle.ode.rows import as_given, parameters
from treadle.ode.solution import Solution
from treadle.tensor.placement import HOST

# What says how to run a solve, and not what the problem is; and what no shape depends on.
_RUNNING = ("device", "statistics", "sink", "batch", "progress", "client")
_SETTINGS = ("max_step", "max_steps", "mass", "rtol", "atol")


def posed(arguments: Mapping[str, Any]) -> Problem:
    """The problem of `solve` or of `solve_sde`, given all their arguments by name."""
    given = {name: value for name, value in arguments.items() if name not in _RUNNING}
    if "noise" in given:
        given = {"method": "euler", **given, "seed": int(given.get("seed") or 0)}
    return posing.posed(**given)


def floats_of(solution: Solution) -> list[Any]:
    """The results that have derivatives."""
    return [solution.y, solution.t, solution.y_last, *(x for e in solution.events for x in e[:2])]


def for_a_trace(arguments: Mapping[str, Any]) -> Solution:
    with contextlib.suppress(ValueError):  # Traced times are only zeros.
        return _solution(arguments, None)
    return _solution(_with_any_times(arguments), None)


def for_compiled_code(arguments: Mapping[str, Any]) -> Solution:
    """Its times are float64, since only their values would tell whether float32 holds them."""
    return _solution(_with_any_times(arguments), np.float64)


def _with_any_times(arguments: Mapping[str, Any]) -> dict[str, Any]:
    given = {name: value for name, value in arguments.items() if name not in _SETTINGS}
    start, end = map(np.shape, span(given["t_span"]))
    given["t_span"] = np.zeros(start), np.ones(end)
    if given.get("t_eval") is not None:
        given["t_eval"] = np.ones(timetables.listed(given["t_eval"], "t_eval").shape)
    if "noise" in given or given.get("dt") is not None:
        given |= {"dt": 1.0, "method": "euler" if "noise" in given else "rk4"}
    return given


def _solution(arguments: Mapping[str, Any], time: Any) -> Solution:
    problem = posed(arguments)
    if _may_turn_complex(problem) and posing.turns_complex(problem, lambda: posed(arguments)):
        problem = posed(arguments)
    results = allocated(problem, problem.trajectories, np.zeros)
    if time is not None:
        events = (Occurrences(np.zeros(e.t.shape, time), *e[1:]) for e in results.events)
        results = results._replace(t=np.zeros(results.t.shape, time), events=tuple(events))
    if problem.output is not None:
        found = summaries.output_type(problem, results, HOST)
        results = results._replace(y=np.zeros((problem.trajectories, *found.shape), found.base))
    moments = summaries.moments(results.y[:1]) if arguments.get("statistics") else None
    kept = results if moments is None and arguments.get("sink") is None else None
    return presenting.solution(problem, kept, problem.is_single, 0, moments)


def _may_turn_complex(problem: Problem) -> bool:
    """The front end alone can tell that most right sides are real."""
    with contextlib.suppress(CompileError):
        found = result_type(_rate, (problem.model, problem.inputs))
        return not isinstance(found, np.dtype) or found.base.kind == "c"
    return True


def _rate(model: Model, inputs: Inputs) -> Any:
    p = as_given(model, parameters(model, inputs, 0))
    return np.array(model.f(0.0, np.zeros(model.size), p, *model.args)).ravel()[:1]
