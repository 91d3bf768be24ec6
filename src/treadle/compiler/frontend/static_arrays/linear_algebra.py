"""Products, norms and linear systems of small vectors and matrices."""

import functools
import math
from collections.abc import Callable
from typing import Any

import numpy as np

from treadle.compiler.frontend import calls, elements, operators
from treadle.compiler.frontend.context import Context
from treadle.compiler.frontend.registry import handles
from treadle.compiler.frontend.static_arrays import (
    bools,
    elimination,
    layouts,
    reductions,
    routines,
    scratch,
    vectors,
)
from treadle.compiler.frontend.static_arrays.functions import as_grid
from treadle.compiler.frontend.static_arrays.reductions import as_product, widened
from treadle.compiler.frontend.static_arrays.reshaping import as_line
from treadle.compiler.frontend.static_arrays.summation import accumulate
from treadle.compiler.frontend.static_arrays.vectors import Grid, Index, element, sizes_of
from treadle.compiler.frontend.values import (
    NONE,
    AbstractValue,
    Array,
    Complex,
    Scalar,
    StaticObject,
    Tuple,
    is_none,
    literal,
)
from treadle.compiler.ir.nodes import Operand, integer
from treadle.compiler.ir.promotion import PYTHON_FLOAT, Kind
from treadle.compiler.ir.types import FLOAT16, FLOAT64
from treadle.language.slopes import length

_FALSE = literal(False)


def _matrices(context: Context, name: str, *avals: AbstractValue) -> list[Grid]:
    grids = [as_grid(context, aval, name) for aval in avals]
    if any(len(sizes_of(grid)) > 2 for grid in grids):
        context.fail(f"in a kernel, `{name}` takes one or two axes", "Loop over the others.")
    return grids


def matmul(
    context: Context, left: AbstractValue, right: AbstractValue, *, conjugate: bool = False
) -> AbstractValue:
    """`left @ right`."""
    a, b = reductions.promoted(context, [as_grid(context, aval, "@") for aval in (left, right)])
    if context.on_host and not conjugate:
        from treadle.compiler.frontend.host import products

        return products.multiply(context, a, b, lambda: _by_loops(context, a, b, False))
    return _by_loops(context, a, b, conjugate)


def _by_loops(context: Context, a: Grid, b: Grid, conjugate: bool) -> AbstractValue:
    if max(len(sizes_of(a)), len(sizes_of(b))) > 2:
        from treadle.compiler.frontend.static_arrays import contraction

        return contraction.stacked_product(context, a, b)
    rows, columns = sizes_of(a)[:-1], sizes_of(b)[1:]
    inner = vectors.require_equal(
        context, sizes_of(a)[-1], sizes_of(b)[0], "the inner axes of a product must match"
    )

    first = a if columns else scratch.fused(context, a)
    second = b if rows else scratch.fused(context, b)

    def entry(index: Index) -> AbstractValue:
        def product(along: Index) -> AbstractValue:
            x = element(context, first, (*index[: len(rows)], *along))
            y = element(context, second, (*along, *index[len(rows) :]))
            x = elements.conjugate(context, x) if conjugate else x
            return reductions.times(context, widened(context, x), widened(context, y))

        return as_product(context, accumulate(context, "+", (inner,), product), a, b)

    matrix = b if columns else a
    is_turned = isinstance(matrix, Array) and bool(layouts.order_of(matrix))
    is_innermost = bool(columns) == is_turned
    return reductions.of_folds(context, rows + columns, entry, (first, second), is_innermost)


handles(np.matmul, np.linalg.matmul)(lambda context, a, b, /: matmul(context, a, b))


@handles(np.dot)
def _dot(context: Context, a: AbstractValue, b: AbstractValue) -> AbstractValue:
    numbers = [isinstance(aval, Scalar | Complex) for aval in (a, b)]
    if all(numbers):
        reductions.note_number(context)
    if any(numbers):
        if context.follows_numpy:
            a, b = (
                scratch.as_element(context, n) if isinstance(n, Scalar | Complex) else n
                for n in (a, b)
            )
        return vectors.elementwise(context, functools.partial(bools.operate, context, "*"), a, b)
    return _over_last(context, "np.dot", a, b, 2)


def _over_last(
    context: Context, name: str, a: AbstractValue, b: AbstractValue, back: int
) -> AbstractValue:
    """The product over the last axis of `a`, and the one of `b` that is so far from its end."""
    x, y = (as_grid(context, aval, name) for aval in (a, b))
    if len(sizes_of(y)) <= back:
        return matmul(context, x, y)
    from treadle.compiler.frontend.static_arrays import contraction

    return contraction.over_axes(context, x, y, (-1,), (-back,))


def _lines(context: Context, name: str, *avals: AbstractValue) -> list[Grid]:
    grids = (as_grid(context, aval, name) for aval in avals)
    return [
        g if len(sizes_of(g)) == 1 else as_grid(context, as_line(context, g), name) for g in grids
    ]


handles(np.vdot)(
    lambda context, a, b, /: matmul(context, *_lines(context, "np.vdot", a, b), conjugate=True)
)
handles(np.inner)(lambda context, a, b, /: _over_last(context, "np.inner", a, b, 1))


@handles(np.outer, np.linalg.outer)
def _outer(context: Context, a: AbstractValue, b: AbstractValue) -> AbstractValue:
    x, y = _lines(context, "np.outer", a, b)
    return vectors.make(
        context,
        sizes_of(x) + sizes_of(y),
        lambda i: bools.operate(
            context, "*", element(context, x, i[:1]), element(context, y, i[1:])
        ),
        (x, y),
    )


@handles(np.cross, np.linalg.cross)
def _cross(context: Context, a: AbstractValue, b: AbstractValue) -> AbstractValue:
    grids = [as_grid(context, aval, "np.cross") for aval in (a, b)]
    if any(len(sizes_of(grid)) > 1 for grid in grids):
        from treadle.compiler.frontend.static_arrays import library
        from treadle.language.ndarrays import matrices

        return library.call(matrices.cross, context, *grids)
    for grid in grids:
        vectors.require_equal(context, sizes_of(grid)[0], integer(3), "np.cross needs 3 elements")
    x, y = ([element(context, grid, (integer(axis),)) for axis in range(3)] for grid in grids)
    binary = functools.partial(operators.binary, context)
    items = [
        binary("-", binary("*", x[first], y[second]), binary("*", x[second], y[first]))
        for first, second in ((1, 2), (2, 0), (0, 1))
    ]
    return vectors.from_numbers(context, (3,), items)


handles(np.linalg.trace)(
    lambda context, x, /: calls.call(
        context, StaticObject(np.trace), (x, *map(literal, (0, -2, -1)))
    )
)


def _inexact(*grids: Grid) -> Kind:
    """The float or complex kind that `np.linalg` works in."""
    kinds = (vectors.kind_of(grid) for grid in grids)
    floats = (kind if kind[0].kind in "fc" else (FLOAT64, kind[1]) for kind in kinds)
    return functools.reduce(elements.common_kind, floats, PYTHON_FLOAT)


@handles(np.linalg.norm)
def _norm(
    context: Context,
    x: AbstractValue,
    ord: AbstractValue = NONE,
    axis: AbstractValue = NONE,
    keepdims: AbstractValue = _FALSE,
) -> AbstractValue:
    if context.follows_numpy and isinstance(x, Scalar | Complex) and is_none(ord) and is_none(axis):
        x = Tuple((x,))
    grid = as_grid(context, x, "np.linalg.norm")
    if not is_none(ord) and (
        isinstance(axis, Tuple) or (is_none(axis) and len(sizes_of(grid)) > 1)
    ):
        if not is_none(axis) or keepdims is not _FALSE:
            context.fail("in a kernel, a matrix's norm of some order takes no `axis` or `keepdims`")
        return calls.call(context, StaticObject(np.linalg.matrix_norm), (grid,), {"ord": ord})
    order = 2 if is_none(ord) else elements.real(context, ord, "the order of a norm").known
    if order is None:
        return calls.routine(context, routines.norm_of_any_order, grid, ord, axis, keepdims)
    binary, kind = functools.partial(operators.binary, context), _inexact(grid)

    def reduce(
        _: Context, sizes: tuple[Operand, ...], item: Callable[[Index], AbstractValue]
    ) -> AbstractValue:
        def aval(index: Index) -> AbstractValue:
            number = widened(context, elements.cast(context, item(index), kind))
            if order == 2:
                squares = [binary("*", part, part) for part in number.children() or (number,)]
                return functools.reduce(functools.partial(binary, "+"), squares)
            size = operators.unary(context, "abs", number)
            if order == 0:
                return binary("!=", size, literal(0))
            return size if math.isinf(order) else binary("**", size, literal(order))

        if math.isinf(order):
            total = reductions.Extreme("max" if order > 0 else "min")(context, sizes, aval)
        else:
            total = accumulate(context, "+", sizes, aval)
        if order == 2:
            total = vectors.apply(context, length, total)
        elif order and math.isfinite(order):
            total = calls.routine(context, routines.root, total, literal(order))
        return elements.cast(context, total, (elements.part_type(kind[0]), kind[1]))

    return reductions.along(context, grid, axis, reduce, keepdims)


def _working_copies(context: Context, name: str, *avals: AbstractValue) -> list[AbstractValue]:
    """A square matrix and any right-hand side, as vectors of one inexact kind."""
    grids = _matrices(context, name, *avals)
    if len(sizes_of(grids[0])) != 2:
        context.fail(f"`{name}` needs a square matrix, not {grids[0].describe()}")
    size = sizes_of(grids[0])[1]
    for other in [sizes_of(grid)[0] for grid in grids]:
        size = vectors.require_equal(context, size, other, f"{name} needs a square system")
    kind = _inexact(*grids)
    if kind[0] == FLOAT16:
        context.fail(f"`{name}` does not take float16", "Convert it with `.astype(np.float32)`.")

    def copy(grid: Grid) -> AbstractValue:
        rest = sizes_of(grid)[1:]
        sizes = (size, size) if grid is grids[0] else (size, *rest)
        return vectors.make(
            context,
            sizes,
            lambda index: elements.cast(context, element(context, grid, index), kind),
        )

    return [copy(grid) for grid in grids]


def _solver(
    function: Any, routine: Callable[..., Any], arity: int, differentiable: Any = None
) -> None:
    name = f"np.linalg.{function.__name__}"

    @handles(function)
    def handler(context: Context, *avals: AbstractValue) -> AbstractValue:
        if len(avals) != arity:
            context.fail(f"`{name}` takes {arity} argument(s), not {len(avals)}")
        if len(sizes_of(first := vectors.operand(context, avals[0]))) > 2:
            from treadle.language.ndarrays.matrices import for_each_matrix

            return calls.routine(
                context, for_each_matrix, StaticObject(function), first, *avals[1:]
            )
        copies = _working_copies(context, name, first, *avals[1:])
        chosen = differentiable if differentiable and context.derivative_order else routine
        with context.unchecked():
            return calls.routine(context, chosen, *copies)


_solver(np.linalg.solve, elimination.solve, 2)
_solver(np.linalg.inv, elimination.inverse, 1)
_solver(np.linalg.det, elimination.determinant, 1, elimination.differentiable_determinant)
