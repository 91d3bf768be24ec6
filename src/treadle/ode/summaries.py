"""Shrinks a batch's results on its device: the output function, and running statistics."""

import math
from typing import Any

import numpy as np

from treadle.driver.kernel import kernel
from treadle.driver.result_types import result_type
from treadle.language.items import index
from treadle.language.values import vector
from treadle.ode.model import Inputs, Model, Results
from treadle.ode.problem import Problem
from treadle.ode.rows import as_given, own_times, parameters
from treadle.ode.solution import Statistics
from treadle.ode.states import Form, complex_type, is_number
from treadle.runtime.devices import find_device
from treadle.runtime.transfer import to
from treadle.tensor.costs import CALL_WEIGHT
from treadle.tensor.fusing import with_fma
from treadle.tensor.placement import Placement

_NO_MOMENTS = (0.0, 0.0, 0.0, math.inf, -math.inf)


def _output(
    row: Any, output: Any, model: Model, inputs: Inputs, results: Results, t_eval: Any
) -> Any:
    """A number, or a vector."""
    p = as_given(model, parameters(model, inputs, row))
    return reported(output, model, p, row, t_eval, results.t[row], results.y[row])


def reported(output: Any, model: Model, p: Any, row: Any, t_eval: Any, t: Any, y: Any) -> Any:
    """The same, from a trajectory's last time, and its last state or its saves."""
    if t_eval is None:
        shape = model.size if model.form is None else model.form.shape
        result = output(t, vector(y, shape), p, *model.args)
    else:
        result = output(own_times(t_eval, row), y, p, *model.args)
    if result is None:
        raise TypeError("the output function returns None: it must return its numbers")
    values = np.array([result] if is_number(result) else result).ravel()
    values = values.astype(complex_type(model.real) if np.iscomplexobj(values) else model.real)
    return values[0] if is_number(result) else values


@kernel
def _apply(
    out: Any, output: Any, model: Model, inputs: Inputs, results: Results, t_eval: Any
) -> None:
    row = index()
    values = _output(row, output, model, inputs, results, t_eval)
    out[row] = values if results.success[row] else values * math.nan


def _given(problem: Problem, results: Results) -> tuple[Any, ...]:
    if problem.model.form is not None:
        results = results._replace(y=problem.model.form.shown(results.y))
    return problem.output, problem.model, problem.inputs, results, problem.t_eval


def output_type(problem: Problem, results: Results, placement: Placement) -> np.dtype[Any]:
    given, device = _given(problem, results), find_device(placement.device)
    return np.dtype(result_type(_output, (0, *given), device=device) or problem.model.real)


def outputs(problem: Problem, results: Results, placement: Placement) -> Any:
    """The output function's result for each trajectory of a problem that is on the device."""
    given, found = _given(problem, results), output_type(problem, results, placement)
    out = placement.scratch((problem.trajectories, *found.shape), found.base)
    with_fma(_apply, problem.fma).over(problem.trajectories)(out, *given)
    return out


def _moments_of(value: Any) -> Any:
    number = float(value)
    if number != number:
        return _NO_MOMENTS
    return 1.0, number, 0.0, number, number


def merged(first: Any, second: Any) -> Any:
    """The moments of two sets together, as in Chan, Golub and LeVeque (1979). Arrays work too."""
    count, shift = first[0] + second[0], second[1] - first[1]
    step = shift * (second[0] / np.maximum(count, 1.0))
    squares = first[2] + second[2] + first[0] * step * shift
    extremes = np.minimum(first[3], second[3]), np.maximum(first[4], second[4])
    return count, first[1] + step, squares, *extremes


def moments(values: Any) -> Any:
    """The count, mean, sum of squared deviations, least and greatest over the first axis."""
    from treadle.tensor.operations import reduce, reducers

    if values.dtype.kind == "c":
        parts = moments(Form((1,), True, None).flat(values[..., None]))
        return np.ascontiguousarray(parts).view(complex)[..., 0]
    problem = reducers.problem_of("tr.reduce", merged, values, _NO_MOMENTS, _moments_of, None)
    # Merging commutes, and is too slow to be worth unrolling.
    terms = problem.strategy.terms._replace(ordered=False, weight=CALL_WEIGHT)
    problem = problem._replace(strategy=problem.strategy._replace(terms=terms))
    return np.array(to(reduce.solve(problem, (0,)), "cpu"))


def combined(first: Any, second: Any) -> Any:
    """On the host. The moments of complex numbers are those of their two parts."""
    if first.dtype.kind == "c":
        return combined(first[..., None].view(float), second[..., None].view(float)).view(complex)[
            ..., 0
        ]
    with np.errstate(invalid="ignore", over="ignore"):
        return np.array(merged(first, second))


def statistics(total: Any) -> Statistics:
    if total.dtype.kind == "c":
        parts = statistics(total[..., None].view(float))
        mean, least, greatest = (x.view(complex)[..., 0][()] for x in (parts[1], *parts[3:]))
        return Statistics(parts.count[..., 0][()], mean, parts.variance.sum(-1), least, greatest)
    count = total[0]
    mean, squares, least, greatest = np.where(count > 0, total[1:], math.nan)
    with np.errstate(invalid="ignore", over="ignore"):  # Running means turn an infinity into NaN.
        mean = np.where(np.isinf(least) | np.isinf(greatest), least + greatest, mean)[()]
    return Statistics(count.astype(np.int64), mean, squares / np.maximum(count, 1), least, greatest)
