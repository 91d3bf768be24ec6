"""Gives the solver's results the shapes and the names that the user's inputs had."""

from typing import Any

from treadle.ode import summaries
from treadle.ode.model import Occurrences, Results
from treadle.ode.problem import Problem
from treadle.ode.solution import Solution


def solution(
    problem: Problem, results: Results | None, single: bool, failures: int, moments: Any
) -> Solution:
    model, form, statistics = problem.model, problem.model.form, None
    if moments is not None:
        if form is not None and problem.output is None:
            moments = form._replace(real=float).shown(moments)
        statistics = summaries.statistics(moments)
    if results is None:
        return Solution(statistics=statistics, failures=failures)
    y, t, status, success, steps, rejected, dy_dp, dy_dy0, last, events = results
    if single:
        y, t, status, success = y[0], t[0], status[0], success[0]
        steps, rejected, last = steps[0], rejected[0], last[0]
        dy_dp, dy_dy0 = (
            (None if dy_dp is None else dy_dp[0]),
            (None if dy_dy0 is None else dy_dy0[0]),
        )
        if events:
            events = tuple(Occurrences(*(array[0] for array in event)) for event in events)
    by_imaginary = None
    if form is not None:
        y, last = form.shown(y) if problem.output is None else y, form.shown(last)
        events = tuple(event._replace(y=form.shown(event.y)) for event in events)
        dy_dp = None if dy_dp is None else form.shown_with_directions(dy_dp)
        if dy_dy0 is not None:
            dy_dy0, by_imaginary = _by_start(form, form.shown_with_directions(dy_dy0))
    if dy_dp is not None and model.names is not None:
        dy_dp = model.names.shown(problem.inputs.p, dy_dp)
    elif dy_dp is not None and not (model.p_size or isinstance(problem.inputs.p, tuple)):
        dy_dp = dy_dp[..., 0]
    made = object.__new__(Solution)  # A frozen class's own `__init__` is slow beside a small solve.
    vars(made).update(
        y=y,
        t=t,
        status=status,
        success=success,
        steps=steps,
        rejected=rejected,
        dy_dp=dy_dp,
        dy_dy0=dy_dy0,
        events=events,
        statistics=statistics,
        failures=failures,
        y_last=last,
        dy_dy0_imag=by_imaginary,
    )
    return made


def _by_start(form: Any, array: Any) -> tuple[Any, Any]:
    """The derivatives by the real parts of the start values, and by any imaginary ones."""
    shape = (*array.shape[:-1], *form.shape)
    if form.is_complex:
        return array[..., 0::2].reshape(shape), array[..., 1::2].reshape(shape)
    return array.reshape(shape), None
