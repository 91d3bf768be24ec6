"""`tr.reduce`: combines the elements along some axes with an associative function."""

import functools
import itertools
import math
from collections.abc import Callable, Hashable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.lib.array_utils import normalize_axis_tuple

from treadle.capture.adapters import adapted
from treadle.hooks import RESULT_FORMS
from treadle.runtime.layouts import packed_strides
from treadle.tensor import views
from treadle.tensor.operations import elementwise
from treadle.tensor.operations.operands import new_result, returned
from treadle.tensor.operations.reducers import Problem, ReadyPass, Strategy, problem_of
from treadle.tensor.placement import library_call
from treadle.tensor.reductions.passes import next_pass
from treadle.tensor.views import Axis, Sizes, is_packed, packed, restrided, sizes_of

_REPEATS_KEPT = 256
# Sizes on either side of the cost model's thresholds: for one reduced axis, and for the others.
_ROWS = [factor << bits for bits in range(25) for factor in (2, 3)]
_OTHERS, _RESIZED_AXES, _RESIZED_ELEMENTS = (2, 24, 2**11), 4, 2**27


@functools.lru_cache(maxsize=256)
def _arranged(
    shape: Sizes, strides: tuple[Sizes, ...], axes: Sizes, ordered: bool, keepdims: bool
) -> tuple[tuple[Axis, ...], Sizes, Sizes]:
    """What to plan for, and the result's shape and order in memory."""
    order = views.memory_order(shape, strides)
    if ordered:
        in_turn = iter(sorted(axes))
        order = tuple(next(in_turn) if axis in axes else axis for axis in order)
    kept = [axis for axis in range(len(shape)) if keepdims or axis not in axes]
    sizes = tuple(1 if axis in axes else shape[axis] for axis in kept)
    fewest = _fewest_axes(shape, strides, order, axes)
    return fewest, sizes, tuple(kept.index(axis) for axis in order if axis in kept)


def _fewest_axes(shape: Sizes, strides: Sequence[Sizes], *which: Sequence[int]) -> tuple[Axis, ...]:
    axes = views.merged(shape, strides, *which)
    absent = Axis(1, (0,) * len(strides))
    if not any(axis.reduced for axis in axes):
        axes.insert(-1, absent._replace(reduced=True))
    # There is always an axis outside the rows and columns, so that fewer kernels serve.
    return (absent, *axes) if len(axes) <= 1 + (not axes[-1].reduced) else tuple(axes)


@functools.lru_cache(maxsize=256)
def _plan(axes: Sequence[Axis], strategy: Strategy) -> list[ReadyPass]:
    """Each pass after the first reads what the one before has left."""
    how = next_pass(strategy.costs, axes, strategy.terms)
    shape = sizes_of(how.leaves)
    reduced = [n for n, axis in enumerate(how.leaves) if axis.reduced and axis.size > 1]
    if not reduced:
        return [strategy.step(how)]
    strides = [packed_strides(dtype, shape) for dtype in strategy.state.dtypes]
    axes = _fewest_axes(shape, strides, range(len(shape)), reduced)
    return [strategy.step(how), *_plan(axes, strategy.later)]


def _resized(axes: Sequence[Axis]) -> Iterator[tuple[Axis, ...]]:
    """The same layout with shorter and longer axes, which may call for other kernels."""
    choices = [_OTHERS if axis.size > 1 else (1,) for axis in axes]
    choices[:-_RESIZED_AXES] = [(axis.size,) for axis in axes[:-_RESIZED_AXES]]
    reduced = [n for n, axis in enumerate(axes) if axis.reduced and axis.size > 1]
    every = (itertools.product(*choices[:n], _ROWS, *choices[n + 1 :]) for n in reduced)
    for sizes in itertools.chain(itertools.product(*choices), *every):
        resized = [axis._replace(size=size) for axis, size in zip(axes, sizes, strict=True)]
        for n in reversed(range(len(axes) - 1)):
            if is_packed(axes[n], axes[n + 1]):
                size, strides, *_ = resized[n + 1]
                resized[n] = resized[n]._replace(strides=tuple([size * s for s in strides]))
        if math.prod(sizes) <= _RESIZED_ELEMENTS:
            yield tuple(resized)


def _run(problem: Problem, steps: Sequence[ReadyPass], results: Sequence[Any]) -> None:
    """With no `results`, the kernels are only compiled."""
    sources, mapping, runs = problem.operands, problem.map, bool(results)
    for step in steps:
        if step is not steps[-1]:
            init, targets = None, problem.scratch(step.shape, problem.strategy.state.dtypes, runs)
        else:
            init, targets = problem.init, [packed(result, step.shape) for result in results]
            targets = targets or problem.scratch(step.shape, problem.dtypes, runs)
        given = (*step.sources(sources, runs), *targets, *step.how.counts)
        step.launch(runs)(problem.function, mapping, init, *given)
        sources, mapping = targets, problem.later_map


class _Repeat(NamedTuple):
    """A reduction of one NumPy array to a C-ordered one, for the next array of that layout."""

    steps: list[tuple[Callable[..., None], Any, Sizes, Sizes]]
    function: np.ufunc
    shape: Sizes
    dtype: np.dtype[Any]

    def run(self, x: Any) -> Any:
        steps, function, shape, dtype = self
        for launch, view, target, counts in steps:
            source, x = restrided(x, *view), np.empty(target, dtype)
            launch(function, elementwise.unchanged, None, source, x, *counts)
        return x.reshape(shape) if shape else x.flat[0]


_REPEATS: dict[Hashable, _Repeat] = {}


def _keep(key: Hashable, problem: Problem, steps: Sequence[ReadyPass], result: Any) -> None:
    """Only the known functions last for ever, with types that no global or field can change."""
    is_plain = (
        not problem.strategy.terms.ordered and problem.dtypes == problem.strategy.state.dtypes
    )
    if is_plain and not problem.placement.records and result.flags.c_contiguous:
        if len(_REPEATS) >= _REPEATS_KEPT:
            _REPEATS.clear()
        ready = [(s.launch(True), s.views[0], s.shape, s.how.counts) for s in steps]
        _REPEATS[key] = _Repeat(ready, problem.function, result.shape, result.dtype)


def _fill(problem: Problem, results: Sequence[Any]) -> None:
    """The result of combining nothing."""
    start = problem.init
    if start is None:
        if problem.strategy.terms.ordered or problem.function.identity is None:
            raise ValueError("cannot reduce an empty axis with this function: give `init`")
        start = np.array(problem.function.identity).astype(problem.strategy.state.dtypes[0])[()]
    elementwise.launch(elementwise.unchanged, [start], results, problem.strategy.state.single)


def solve(problem: Problem, axes: Sizes, keepdims: bool = False, key: Hashable = None) -> list[Any]:
    """The results of a reduction along some axes. Under a `key`, it may be kept to be repeated."""
    placement, shape, strategy = problem.placement, problem.shape, problem.strategy
    fewest, sizes, order = _arranged(shape, problem.strides, axes, strategy.terms.ordered, keepdims)
    results = [new_result(placement, sizes, order, dtype) for dtype in problem.dtypes]
    targets = [adapted(result) for result in results]
    if any(shape[number] == 0 for number in axes):
        _fill(problem, targets)
    elif 0 not in shape:
        _run(problem, steps := _plan(fewest, strategy), targets)
        if key is not None:
            _keep(key, problem, steps, results[0])
        if placement.records:
            plans = (_plan(other, strategy) for other in _resized(fewest))
            for plan in {tuple([step.kernel for step in plan]): plan for plan in plans}.values():
                _run(problem, plan, ())
    return results


@library_call
def reduce(
    function: Callable[[Any, Any], Any],
    x: Any,
    axis: int | tuple[int, ...] | None = None,
    init: Any = None,
    map: Callable[..., Any] | None = None,
    keepdims: bool = False,
    *,
    fma: bool | None = None,
) -> Any:
    """Combine the elements of `x` along some axes, or all, with an associative function.

    The operands keep their order, with `init` once before them. `map` is applied to each element
    first. If `x` is a tuple of arrays, they are broadcast together, and `map` takes one element of
    each. Values may be tuples of numbers, and the result is then a tuple of arrays.
    `fma` is as for `tr.kernel`.
    """
    key = None
    if type(x) is np.ndarray and init is None and map is None:
        if axis is None or type(axis) is int:
            key = id(function), x.shape, x.strides, x.dtype, axis, bool(keepdims), fma
            if (repeat := _REPEATS.get(key)) is not None:
                return repeat.run(x)
    problem = problem_of("tr.reduce", function, x, init, map, fma)
    if not (axis is None or isinstance(axis, int | np.integer | tuple | list)):
        raise TypeError(f"`axis` must be an int, a tuple of ints or None, not {axis!r:.40}")
    rank = len(problem.shape)
    axes = tuple(range(rank)) if axis is None else normalize_axis_tuple(axis, rank)
    return returned(solve(problem, axes, bool(keepdims), key), problem.strategy.state.single)


vars(reduce)["_result_form"] = lambda *args, **kwargs: RESULT_FORMS.load().reduce(*args, **kwargs)
