"""`tr.scan`: running totals along an axis.

The axis is cut into parts. One launch totals each part, those totals are scanned in the same way,
and a second launch walks each part again from the total of all that comes before it. Along a GPU's
last axis, one launch does it all.
"""

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index

from treadle.capture.adapters import adapted
from treadle.capture.arrays import ARRAYS
from treadle.hooks import RESULT_FORMS
from treadle.runtime.layouts import packed_strides
from treadle.tensor.costs import SUBGROUP_SPAN
from treadle.tensor.operations.operands import returned
from treadle.tensor.operations.reducers import Problem, ReadyPass, Strategy, problem_of
from treadle.tensor.placement import library_call
from treadle.tensor.reductions.look_back import board_shape
from treadle.tensor.reductions.passes import scan_pass
from treadle.tensor.reductions.scans import by_tiles
from treadle.tensor.views import Axis, Sizes, merged, restrided, sizes_of


@functools.lru_cache(maxsize=256)
def _axes(shape: Sizes, strides: tuple[Sizes, ...], axis: int) -> tuple[Axis, ...]:
    """One outer axis at least, then the rows, and then the columns if there are any."""
    later = merged(shape, strides, range(axis + 1, len(shape)))
    outer = [*merged(shape, strides, range(axis)), *later[:-1]] or [Axis(1, (0,) * len(strides))]
    return (*outer, Axis(shape[axis], tuple([each[axis] for each in strides]), True), *later[-1:])


def _looks_back(step: ReadyPass) -> bool:
    return step.how.schedule.function is by_tiles


@functools.lru_cache(maxsize=256)
def _plan(axes: Sequence[Axis], strategy: Strategy) -> list[ReadyPass]:
    """A step for these axes, and then those for the totals of its parts."""
    step = strategy.step(scan_pass(strategy.costs, axes, strategy.terms))
    if step.shape[at := step.how.schedule.rows] == 1 or _looks_back(step):
        return [step]
    strides = zip(
        *[packed_strides(each, step.shape) for each in strategy.state.dtypes], strict=True
    )
    totals = [Axis(step.shape[n], steps, n == at) for n, steps in enumerate(strides)]
    return [step, *_plan(tuple(totals), strategy.later)]


def _scan(problem: Problem, steps: Sequence[ReadyPass], targets: Sequence[Any], runs: bool) -> None:
    step, *later = steps
    launch, counts = step.launch(runs), step.how.counts
    sources, shape = step.sources(problem.operands, runs), step.shape
    dtypes = problem.strategy.state.dtypes
    if _looks_back(step):
        word, size = np.dtype(np.int64), board_shape(math.prod(shape), dtypes)
        waits, place = runs and shape[-1] > 1, problem.placement
        totals = [place.zeros(size, word) if waits else place.scratch((0, 1), word)]
    else:
        totals = problem.scratch(shape if later else (0, *shape[1:]), dtypes, runs)
    if later:
        launch(problem.function, problem.map, None, *sources, *totals, None, *counts)
        rest = problem._replace(operands=totals, map=problem.later_map, init=None)
        _scan(rest, later, totals, runs)
    launch(problem.function, problem.map, problem.init, *sources, *targets, (*totals,), *counts)


def _flattened(problem: Problem) -> Problem:
    """Copies only the arrays whose strides do not allow a flat view."""
    strides = iter(problem.strides)
    operands = [
        restrided(x, problem.shape, next(strides)).reshape(-1) if isinstance(x, ARRAYS) else x
        for x in problem.operands
    ]
    flat = tuple([x.strides for x in operands if isinstance(x, ARRAYS)])
    return problem._replace(operands=operands, shape=(math.prod(problem.shape),), strides=flat)


def _run(problem: Problem, axis: int, results: Sequence[Any]) -> None:
    packed = [packed_strides(result.dtype, problem.shape) for result in results]
    axes = _axes(problem.shape, (*problem.strides, *packed), axis)
    shape, strides = sizes_of(axes), [*zip(*[axis.strides for axis in axes], strict=True)]
    targets = [restrided(x, shape, strides[n - len(results)]) for n, x in enumerate(results)]
    _scan(problem, _plan(axes, problem.strategy), targets, runs=True)
    for rows in (2, SUBGROUP_SPAN, 2 * SUBGROUP_SPAN**2) if problem.placement.records else ():
        resized = tuple([axis._replace(size=rows) if axis.reduced else axis for axis in axes])
        _scan(problem, _plan(resized, problem.strategy), targets, runs=False)


@library_call
def scan(
    function: Callable[[Any, Any], Any],
    x: Any,
    axis: int | None = None,
    init: Any = None,
    map: Callable[..., Any] | None = None,
    *,
    fma: bool | None = None,
) -> Any:
    """For each element, what `tr.reduce` gives for it and those before it along `axis`.

    With no axis, `x` is flattened first, as in `np.cumsum`. `fma` is as for `tr.kernel`.
    """
    problem = problem_of("tr.scan", function, x, init, map, fma)
    if not (axis is None or isinstance(axis, int | np.integer)):
        raise TypeError(f"`axis` must be an int or None, not {axis!r:.40}")
    if axis is None:
        problem, axis = problem if len(problem.shape) == 1 else _flattened(problem), 0
    axis = normalize_axis_index(axis, len(problem.shape))
    results = [problem.placement.result(problem.shape, dtype) for dtype in problem.dtypes]
    if 0 not in problem.shape:
        _run(problem, axis, [adapted(result) for result in results])
    return returned(results, problem.strategy.state.single)


vars(scan)["_result_form"] = lambda *args, **kwargs: RESULT_FORMS.load().scan(*args, **kwargs)
