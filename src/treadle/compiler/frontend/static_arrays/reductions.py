"""NumPy's functions that reduce a vector or an array, whole or along one axis."""

import functools
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any, TypeAlias, cast

import numpy as np

from treadle.compiler.frontend import builtins, calls, elements, flow, operators, promotion
from treadle.compiler.frontend.context import Context
from treadle.compiler.frontend.registry import handles
from treadle.compiler.frontend.static_arrays import extremes, layouts, scratch, vectors
from treadle.compiler.frontend.static_arrays.functions import as_grid, axis_of
from treadle.compiler.frontend.static_arrays.summation import accumulate
from treadle.compiler.frontend.static_arrays.vectors import Grid, Index
from treadle.compiler.frontend.values import (
    NONE,
    AbstractValue,
    Array,
    Complex,
    Scalar,
    StaticObject,
    TaggedUnion,
    Tuple,
    Vector,
    is_none,
    literal,
)
from treadle.compiler.ir.nodes import Operand, integer
from treadle.compiler.ir.promotion import BOOL_SUM, is_logical
from treadle.compiler.ir.types import FLOAT16, FLOAT32, FLOAT64, UINT32, UINT64
from treadle.language.slopes import length

_ZERO, _FALSE = literal(0), literal(False)


def accumulating(context: Context, aval: AbstractValue) -> AbstractValue:
    """An element in the type that NumPy adds it up in."""
    wider = {FLOAT16: FLOAT32, UINT32: UINT64}.get(aval.type) if isinstance(aval, Scalar) else None
    return aval if wider is None else elements.cast(context, aval, (wider, False))


def widened(context: Context, aval: AbstractValue) -> AbstractValue:
    """A factor in the type that NumPy multiplies it in."""
    half = isinstance(aval, Scalar) and aval.type == FLOAT16
    return elements.cast(context, aval, (FLOAT32, False)) if half else aval


def times(context: Context, x: AbstractValue, y: AbstractValue) -> AbstractValue:
    """The product of two factors. Where arrays follow NumPy, integers wrap."""
    if context.follows_numpy:
        return vectors.apply(context, np.multiply, x, y)
    return operators.binary(context, "*", x, y)


def rounded(context: Context, total: AbstractValue, *grids: Grid) -> AbstractValue:
    """A float32 total as float16, if that is what it was made from."""
    kind = functools.reduce(elements.common_kind, map(vectors.kind_of, grids))
    return elements.cast(context, total, kind) if kind[0] == FLOAT16 else total


def as_product(context: Context, total: AbstractValue, *grids: Grid) -> AbstractValue:
    """The same for a sum of products, which NumPy also keeps as a bool."""
    if context.follows_numpy:  # `promoted` has given them one type.
        return elements.cast_explicitly(context, total, (vectors.kind_of(grids[0])[0], False))
    if all(is_logical(vectors.kind_of(grid)) for grid in grids):
        return elements.cast(context, total, BOOL_SUM)
    return rounded(context, total, *grids)


def promoted(context: Context, factors: Sequence[AbstractValue]) -> list[Any]:
    """Those of a product. Where arrays follow NumPy, they are first brought to one type."""
    if not context.follows_numpy:
        return list(factors)
    from treadle.compiler.frontend.static_arrays import dtypes

    numbers = [vectors.kind_of(f) if isinstance(f, Vector | Array) else None for f in factors]
    kinds = [
        kind or elements.kind_as_number(context, factor, "a factor")
        for kind, factor in zip(numbers, factors, strict=True)
    ]
    kind = (dtypes.result_type(kinds), False)
    pairs = zip(factors, numbers, strict=True)
    return [f if own in (None, kind) else vectors.duplicate(context, f, kind) for f, own in pairs]


def note_number(context: Context) -> None:
    """One number is being reduced. Under an inferred range, it was likely meant to be a row."""
    if context.reduced_number is None and not context.frame.library:
        context.reduced_number = context.site


Reducer: TypeAlias = Callable[
    [Context, tuple[Operand, ...], Callable[[Index], AbstractValue]], AbstractValue
]


def _arithmetic(symbol: str) -> Reducer:
    return lambda context, sizes, item: accumulate(
        context, symbol, sizes, lambda index: accumulating(context, item(index))
    )


def _mean(
    context: Context,
    sizes: tuple[Operand, ...],
    item: Callable[[Index], AbstractValue],
    counted: tuple[Operand, ...] = (),
) -> AbstractValue:
    def real(index: Index) -> AbstractValue:
        aval = accumulating(context, item(index))
        whole = isinstance(aval, Scalar) and not aval.type.is_float
        if whole and context.follows_numpy:
            return elements.cast(context, aval, (FLOAT64, False))
        return operators.binary(context, "*", aval, literal(1.0)) if whole else aval

    return operators.binary(
        context, "/", accumulate(context, "+", sizes, real), _count(context, counted or sizes)
    )


def _count(context: Context, sizes: tuple[Operand, ...]) -> AbstractValue:
    count = Scalar(functools.reduce(functools.partial(context.let, "mul"), sizes), True)
    return elements.cast(context, count, (FLOAT64, True))


def _spread(ddof: AbstractValue, root: bool) -> Reducer:
    """The variance, or its square root, in two passes."""

    def reduce(
        context: Context, sizes: tuple[Operand, ...], item: Callable[[Index], AbstractValue]
    ) -> AbstractValue:
        binary, mean = functools.partial(operators.binary, context), _mean(context, sizes, item)

        def square(index: Index) -> AbstractValue:
            distance = binary("-", item(index), mean)
            squares = [binary("*", part, part) for part in distance.children() or (distance,)]
            return functools.reduce(functools.partial(binary, "+"), squares)

        freedom = binary("-", _count(context, sizes), ddof)
        divisor = builtins.extreme(context, "max", freedom, _ZERO)
        variance = binary("/", accumulate(context, "+", sizes, square), divisor)
        return vectors.apply(context, length, variance) if root else variance

    return reduce


def _count_nonzero(
    context: Context, sizes: tuple[Operand, ...], item: Callable[[Index], AbstractValue]
) -> AbstractValue:
    return accumulate(context, "+", sizes, lambda i: Scalar(operators.truth(context, item(i))))


def _logical(symbol: str) -> Reducer:
    def reduce(
        context: Context, sizes: tuple[Operand, ...], item: Callable[[Index], AbstractValue]
    ) -> AbstractValue:
        def truth(index: Index) -> AbstractValue:
            return Scalar(operators.truth(context, item(index)))

        def step(index: Index, so_far: AbstractValue) -> AbstractValue:
            return operators.binary(context, symbol, so_far, truth(index))

        if context.follows_numpy:
            from treadle.compiler.frontend.static_arrays import folds

            return folds.fold(context, "and" if symbol == "&" else "or", sizes, truth)
        return vectors.repeat(context, sizes, step, literal(symbol == "&"))

    return reduce


@dataclass(frozen=True)
class Extreme:
    """A `Reducer` to the "min" or "max" element, or to its position."""

    name: str
    gives_position: bool = False
    is_complex: bool = False

    def __call__(
        self, context: Context, sizes: tuple[Operand, ...], item: Callable[[Index], AbstractValue]
    ) -> AbstractValue:
        if context.follows_numpy:
            from treadle.compiler.frontend.static_arrays import folds

            folds.require_terms(context, sizes)
            if self.is_complex:
                return folds.of_complex(context, self.name, sizes, item).items[self.gives_position]
            if not self.gives_position:
                return folds.fold(context, self.name, sizes, item)
            if context.on_host or context.open_arrays.on_fold:
                return folds.position_of(context, self.name, sizes, item)
        return extremes.search(context, self.name, sizes, item).items[self.gives_position]


def along(
    context: Context,
    whole: Grid,
    axis: AbstractValue,
    reduce: Reducer,
    keepdims: AbstractValue = _FALSE,
) -> AbstractValue:
    """Reduce a whole grid to a number, or some of its axes."""
    sizes, grid = vectors.sizes_of(whole), scratch.fused(context, whole)
    axes = list(range(len(sizes)))
    if not is_none(axis):
        axes = sorted(
            axis_of(context, whole, n) for n in (axis.items if isinstance(axis, Tuple) else (axis,))
        )
    if len(set(axes)) < len(axes) or not (axes or context.follows_numpy):
        context.fail("a reduction needs an axis, and takes each only once")
    keeps = operators.known_integer(context, keepdims, "`keepdims`")
    terms, order = tuple(sizes[axis] for axis in axes), [*range(len(sizes))]
    if context.follows_numpy:
        from treadle.compiler.frontend.static_arrays import folds

        if isinstance(reduce, Extreme):
            folds.require_terms(context, terms)
            reduce = replace(reduce, is_complex=vectors.kind_of(whole)[0].kind == "c")
        if isinstance(whole, Array):
            order = [*layouts.order_of(whole)] or order
        if not getattr(reduce, "gives_position", False):
            axes = [axis for axis in order if axis in axes]
        terms = folds.collapsed(context, grid, axes) or (integer(1),)

    def line(reduce: Reducer, outer: Index) -> AbstractValue:
        rest = [n for axis, n in enumerate(outer) if not (keeps and axis in axes)]

        def item(inner: Index) -> AbstractValue:
            index = list(rest)
            for axis, position in sorted(zip(axes, inner, strict=False)):
                index.insert(axis, position)
            return vectors.element(context, grid, index)

        return reduce(context, terms, item)

    kept = [
        integer(1) if n in axes else size for n, size in enumerate(sizes) if keeps or n not in axes
    ]
    if (
        isinstance(reduce, Extreme)
        and not context.follows_numpy
        and extremes.asks_for_both(context.frame.definition, reduce.name)
    ):
        key, own = (whole, reduce.name, *axes, keeps), reduce.gives_position
        if found := extremes.left_over(context, (*key, own)):
            return found
        name = reduce.name
        search = functools.partial(line, lambda _, *given: extremes.search(context, name, *given))
        both = extremes.tabulated(context, whole, kept, search) if kept else search(()).children()
        extremes.leave_over(context, (*key, not own), both[not own], whole)
        return both[own]
    if getattr(reduce, "is_complex", False):
        return vectors.make(context, kept, functools.partial(line, reduce), (grid,))
    if context.on_host and keeps and len(axes) == len(sizes):
        total = line(reduce, ())
        return vectors.make(context, kept, lambda _: total, ())
    return of_folds(context, kept, functools.partial(line, reduce), (grid,), order[-1] in axes)


def of_folds(
    context: Context,
    sizes: Sequence[Operand],
    compute: Callable[[Index], AbstractValue],
    operands: Sequence[AbstractValue],
    is_innermost: bool,
) -> AbstractValue:
    """As `vectors.make`, where each element is a reduction, perhaps of neighbours in memory."""
    if not context.on_host:
        return vectors.make(context, sizes, compute, operands)
    from treadle.compiler.frontend.host import split_reductions

    return split_reductions.tabulated(context, sizes, compute, operands, is_innermost)


def _under_mask(
    context: Context, function: Any, grid: Grid, reduce: Reducer
) -> AbstractValue | None:
    """Reduce what a mask selects, where it lies."""
    if not isinstance(grid, Array) or not getattr(
        context.open_arrays.expressions.get(grid), "mask", None
    ):
        return None
    from treadle.compiler.frontend.static_arrays import masks

    whole = masks.as_whole(context, function, grid)
    if whole is None:
        return None
    sizes, item, keeps = whole
    if function not in (np.mean, np.min, np.max):
        return reduce(context, sizes, item)
    if function is np.mean and context.on_host and grid.dtype in (FLOAT32, FLOAT64):

        def counted(index: Index) -> AbstractValue:  # One pass gives the sum and the count.
            parts = item(index), Scalar(keeps(index))
            return Complex(
                *(promotion.cast(context, cast(Scalar, n), (grid.dtype, False)) for n in parts)
            )

        total, count = accumulate(context, "+", sizes, counted).children()
        return operators.binary(context, "/", total, count)
    count = elements.real(context, _count_nonzero(context, sizes, lambda i: Scalar(keeps(i))), "")
    if function is np.mean:
        return _mean(context, sizes, item, (count.operand,))
    context.check(operators.truth(context, count), "ValueError", extremes.EMPTY)
    return reduce(context, sizes, item)


def _reduced(
    context: Context,
    function: Any,
    a: AbstractValue,
    axis: AbstractValue,
    keepdims: AbstractValue,
    reduce: Reducer,
    rounds: bool,
) -> AbstractValue:
    if isinstance(a, TaggedUnion):
        return flow.for_each_alternative(
            context, a, lambda one: _reduced(context, function, one, axis, keepdims, reduce, rounds)
        )
    if isinstance(a, Scalar | Complex) or (isinstance(a, Array) and not a.shape):
        note_number(context)
        a, keepdims = Tuple((vectors.element(context, a, ()),)), _FALSE
    grid = as_grid(context, a, f"np.{function.__name__}")

    def finished(total: AbstractValue) -> AbstractValue:
        return rounded(context, total, grid) if rounds else total

    if (
        is_none(axis)
        and keepdims is _FALSE
        and (total := _under_mask(context, function, grid, reduce))
    ):
        return finished(total)
    each: Reducer = (lambda *given: finished(reduce(*given))) if rounds else reduce
    return along(context, grid, axis, each, keepdims)


def _with_options(
    context: Context,
    function: Any,
    a: AbstractValue,
    axis: AbstractValue,
    named: dict[str, AbstractValue],
) -> AbstractValue:
    """For `initial` and `where`."""
    from treadle.compiler.frontend.static_arrays import library
    from treadle.language.ndarrays.statistics import with_options

    return library.call(with_options, context, StaticObject(function), a, axis, **named)


def _reduction(function: Any, reduce: Reducer) -> None:
    @handles(function)
    def handler(
        context: Context,
        a: AbstractValue,
        axis: AbstractValue = NONE,
        *,
        keepdims: AbstractValue = _FALSE,
        **options: AbstractValue,
    ) -> AbstractValue:
        if options:
            return _with_options(context, function, a, axis, options | {"keepdims": keepdims})
        return _reduced(context, function, a, axis, keepdims, reduce, False)


def _total(function: Any, reduce: Reducer) -> None:
    @handles(function)
    def handler(
        context: Context,
        a: AbstractValue,
        axis: AbstractValue = NONE,
        dtype: AbstractValue = NONE,
        *,
        keepdims: AbstractValue = _FALSE,
        **options: AbstractValue,
    ) -> AbstractValue:
        def typed(aval: AbstractValue) -> AbstractValue:
            return (
                aval
                if is_none(dtype)
                else calls.call(context, StaticObject(np.astype), (aval, dtype))
            )

        if options:
            return typed(
                _with_options(context, function, typed(a), axis, options | {"keepdims": keepdims})
            )
        return typed(_reduced(context, function, typed(a), axis, keepdims, reduce, True))


def _statistic(function: Any, root: bool) -> None:
    @handles(function)
    def handler(
        context: Context,
        a: AbstractValue,
        axis: AbstractValue = NONE,
        *,
        ddof: AbstractValue = _ZERO,
        keepdims: AbstractValue = _FALSE,
    ) -> AbstractValue:
        return _reduced(context, function, a, axis, keepdims, _spread(ddof, root), True)


_statistic(np.var, root=False)
_statistic(np.std, root=True)
_total(np.sum, _arithmetic("+"))
_total(np.prod, _arithmetic("*"))
_total(np.mean, _mean)
_EXACT: dict[Any, Reducer] = {
    **dict.fromkeys((np.min, np.amin), Extreme("min")),
    **dict.fromkeys((np.max, np.amax), Extreme("max")),
    np.argmin: Extreme("min", gives_position=True),
    np.argmax: Extreme("max", gives_position=True),
    np.count_nonzero: _count_nonzero,
    np.any: _logical("|"),
    np.all: _logical("&"),
}
for _function, _reducer in _EXACT.items():
    _reduction(_function, _reducer)
