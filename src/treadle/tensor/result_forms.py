"""Arrays of the types and ranks that a library's call would give, found without running it.

A `tr.jit` function needs them to compile its request for that call.
"""

from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index, normalize_axis_tuple

from treadle.tensor.notation.arguments import Arguments
from treadle.tensor.notation.lowering import lower
from treadle.tensor.notation.syntax import parse
from treadle.tensor.operations.reducers import Problem, problem_of


def _like(rank: int, dtype: Any) -> Any:
    return np.zeros((1,) * rank, dtype)[()]


def _results(problem: Problem, rank: int) -> Any:
    results = tuple(_like(rank, dtype) for dtype in problem.dtypes)
    return results[0] if problem.strategy.state.single else results


def reduce(
    function: Any,
    x: Any,
    axis: Any = None,
    init: Any = None,
    map: Any = None,
    keepdims: bool = False,
    *,
    fma: bool | None = None,
) -> Any:
    problem = problem_of("tr.reduce", function, x, init, map, fma)
    rank = len(problem.shape)
    reduced = rank if axis is None else len(normalize_axis_tuple(axis, rank))
    return _results(problem, rank if keepdims else rank - reduced)


def scan(
    function: Any,
    x: Any,
    axis: Any = None,
    init: Any = None,
    map: Any = None,
    *,
    fma: bool | None = None,
) -> Any:
    problem = problem_of("tr.scan", function, x, init, map, fma)
    if axis is not None:
        normalize_axis_index(axis, len(problem.shape))
    return _results(problem, 1 if axis is None else len(problem.shape))


def output_of(text: str) -> str:
    """The name of a formula's output."""
    return parse(text).output


def formula(text: str, given: Mapping[str, Any]) -> Any:
    syntax = parse(text)
    arguments = {
        name: each for name, each in given.items() if name != "fma" or name in syntax.names
    }
    output = lower(syntax, Arguments(syntax, arguments)).output
    return _like(len(output.shape), output.dtype)
