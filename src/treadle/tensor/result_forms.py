"""Arrays of the types and shapes that a library's call would give, found without running it.

A `tr.jit` function needs them to compile its request for that call, and so does a trace.
"""

import math
from collections.abc import Mapping, Sequence
from typing import Any

from numpy.lib.array_utils import normalize_axis_index, normalize_axis_tuple

from treadle.capture.arrays import stand_in
from treadle.tensor.notation.arguments import Arguments
from treadle.tensor.notation.lowering import lower
from treadle.tensor.notation.syntax import parse
from treadle.tensor.operations.reducers import Problem, problem_of


def _results(problem: Problem, shape: Sequence[int]) -> Any:
    results = tuple(stand_in(shape, dtype)[()] for dtype in problem.dtypes)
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
    reduced = range(rank) if axis is None else normalize_axis_tuple(axis, rank)
    sizes = enumerate(problem.shape)
    return _results(
        problem, [1 if n in reduced else s for n, s in sizes if keepdims or n not in reduced]
    )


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
    return _results(problem, [math.prod(problem.shape)] if axis is None else problem.shape)


def output_of(text: str) -> str:
    """The name of a formula's output."""
    return parse(text).output


def names_fma(text: str) -> bool:
    return "fma" in parse(text).names


def formula(text: str, given: Mapping[str, Any]) -> Any:
    syntax = parse(text)
    arguments = {
        name: each for name, each in given.items() if name != "fma" or name in syntax.names
    }
    output = lower(syntax, Arguments(syntax, arguments)).output
    return stand_in(output.shape, output.dtype)[()]
