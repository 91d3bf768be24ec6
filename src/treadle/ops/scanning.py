"""`tr.scan`: running totals along an axis.

The axis is cut into parts. One kernel totals each part, those totals are scanned in the same way,
and a second kernel walks each part again from the total of all that comes before it.
"""

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from numpy.lib.array_utils import normalize_axis_index

from treadle.capture.adapters import adapted
from treadle.dispatch.kernel import kernel
from treadle.language.items import Const, index
from treadle.ops.combining import Problem, problem_of
from treadle.ops.folding import Fold
from treadle.ops.operands import Sizes, merged, restrided, returned
from treadle.ops.places import library_call
from treadle.ops.result_types import ARRAYS
from treadle.runtime import rehearsal
from treadle.runtime.layouts import packed_strides

# Not a power of two on a CPU, where the lanes would then compete for a few sets of the cache.
_CPU_SPAN, _GPU_SPAN = 56, 16


class _Parts(NamedTuple):
    """Arrays are `(*outer, rows, columns)`. Without `columns`, neighbouring items take parts."""

    rows: int
    span: int
    number: int
    columns: Const

    def own(self) -> Any:
        """The item's outer index, part and column."""
        if self.columns:
            return index()[:-2], index()[-2], index()[-1]
        slab, part = divmod(index()[-1], max(self.number, 1))
        return (*index()[1:-1], slab), part, 0


@kernel
def _total_parts(totals: Any, fold: Any, sources: Any, parts: _Parts) -> None:
    outer, part, column = parts.own()
    first = part * parts.span
    count = min(parts.span, parts.rows - first)
    total = fold.run(lambda row: fold.read(sources, (*outer, first + row, column)), count)
    fold.write(totals, (*outer, part, column), total, False)


@kernel
def _scan_parts(targets: Any, fold: Any, sources: Any, parts: _Parts, totals: Any) -> None:
    """`totals` are already scanned, from `init`. The targets may be the sources."""
    outer, part, column = parts.own()
    first = part * parts.span
    before = fold.blank() if fold.init is None else fold.init
    if part > 0:
        before = fold.stored(totals, (*outer, part - 1, column))
    running = fold.blank()
    for turn in range(min(parts.span, parts.rows - first)):
        at = (*outer, first + turn, column)
        value = fold.read(sources, at)
        # A large total would round away each small value that was added to it in turn.
        running = value if turn == 0 else fold.combine(running, value)
        alone = part == 0 and fold.init is None
        fold.write(targets, at, running if alone else fold.combine(before, running), False)


def _scan(problem: Problem, fold: Fold, sources: Any, targets: Any, depth: int = 0) -> None:
    place = problem.place
    *outer, rows, columns = targets[0].shape
    span = _GPU_SPAN if place.is_gpu else _CPU_SPAN
    parts = _Parts(rows, span, -(-rows // span), columns > 1)
    shape = (*outer, parts.number, columns)
    extents = shape if columns > 1 else (1, *outer[:-1], outer[-1] * parts.number)
    # A bundle needs the kernels that a longer axis would use.
    needed = parts.number > 1 or (rehearsal.active and depth < 2)
    totals = tuple([place.scratch(shape if needed else (0,) * len(shape), t) for t in fold.dtypes])
    if needed:
        _total_parts.over(extents)(totals, fold, sources, parts)
        _scan(problem, problem.later_fold, totals, totals, depth + 1)
    _scan_parts.over(extents)(targets, fold, sources, parts, totals)


@functools.lru_cache(maxsize=256)
def _views(shape: Sizes, strides: tuple[Sizes, ...], axis: int) -> list[tuple[Sizes, Sizes]]:
    later = merged(shape, strides, range(axis + 1, len(shape)))
    outer = [*merged(shape, strides, range(axis)), *later[:-1]]
    absent: list[tuple[int, Any]] = [(1, None)]
    runs = [*(outer or absent), (shape[axis], axis), *(later[-1:] or absent)]
    sizes = tuple(size for size, _ in runs)
    return [(sizes, tuple(0 if n is None else steps[n] for _, n in runs)) for steps in strides]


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
    views = iter(_views(problem.shape, (*problem.strides, *packed), axis))
    sources = [restrided(x, *next(views)) if isinstance(x, ARRAYS) else x for x in problem.operands]
    targets = [restrided(result, *next(views)) for result in results]
    _scan(problem, problem.fold, tuple(sources), tuple(targets))


@library_call
def scan(
    function: Callable[[Any, Any], Any],
    x: Any,
    axis: int | None = None,
    init: Any = None,
    map: Callable[..., Any] | None = None,
) -> Any:
    """For each element, what `tr.reduce` gives for it and those before it along `axis`.

    With no axis, `x` is flattened first, as in `np.cumsum`.
    """
    problem = problem_of("tr.scan", function, x, init, map)
    if axis is None:
        problem, axis = _flattened(problem), 0
    axis = normalize_axis_index(axis, len(problem.shape))
    results = [problem.place.result(problem.shape, dtype) for dtype in problem.dtypes]
    if 0 not in problem.shape:
        _run(problem, axis, [adapted(result) for result in results])
    return returned(results, problem.fold.single)
