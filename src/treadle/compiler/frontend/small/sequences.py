"""NumPy's functions that sort, search and run along vectors, and those of numbers with options."""

import functools
from collections.abc import Callable
from typing import Any

import numpy as np

from treadle.compiler.frontend import attributes, calls, elements, operators
from treadle.compiler.frontend.context import Context
from treadle.compiler.frontend.registry import handles
from treadle.compiler.frontend.small import reductions, routines, vectors
from treadle.compiler.frontend.small.functions import as_grid
from treadle.compiler.frontend.small.vectors import Grid, Index
from treadle.compiler.frontend.values import (
    NONE,
    Complex,
    Outside,
    Scalar,
    Term,
    Tuple,
    literal,
    text_of,
)
from treadle.compiler.ir.nodes import integer
from treadle.compiler.ir.promotion import PYTHON_INT
from treadle.compiler.ir.types import FLOAT64

_FALSE, _TRUE, _ZERO, _FIFTY = literal(False), literal(True), literal(0.0), literal(50)
_LEFT, _RELATIVE, _ABSOLUTE = Outside("left"), literal(1e-5), literal(1e-8)


def _line(context: Context, term: Term, name: str) -> Grid:
    grid = as_grid(context, term, f"np.{name}")
    if len(vectors.sizes_of(grid)) != 1:
        context.fail(f"in a kernel, `np.{name}` takes a vector with one axis")
    return grid


def _run(context: Context, routine: Callable[..., Any], *terms: Term) -> Term:
    with context.unchecked():
        return calls.routine(context, routine, *terms)


def _for_each(
    context: Context, routine: Callable[..., Any], fixed: tuple[Term, ...], *terms: Term
) -> Term:
    """`routine(*fixed, *numbers)`, for numbers or for each element of vectors."""
    return vectors.elementwise(context, functools.partial(_run, context, routine, *fixed), *terms)


def _flat_copy(context: Context, term: Term, name: str) -> Term:
    copy = vectors.copy(context, as_grid(context, term, f"np.{name}"))
    return calls.call(context, Outside(np.ravel), (copy,))


@handles(np.sort)
def _sort(context: Context, a: Term) -> Term:
    return _run(context, routines.sort, vectors.copy(context, _line(context, a, "sort")))


handles(np.median)(
    lambda context, a: _run(context, routines.median, _flat_copy(context, a, "median"))
)


@handles(np.cumsum)
def _cumulative_sum(context: Context, a: Term) -> Term:
    def widened(number: Term) -> Term:
        if isinstance(number, Scalar) and not number.type.is_float:
            return operators.unary(context, "+", reductions.accumulating(context, number))
        return number

    terms = vectors.elementwise(context, widened, _flat_copy(context, a, "cumsum"))
    return _run(context, routines.cumulative_sum, terms)


@handles(np.diff)
def _difference(context: Context, a: Term) -> Term:
    return _run(context, routines.difference, vectors.copy(context, _line(context, a, "diff")))


@handles(np.roll)
def _roll(context: Context, a: Term, shift: Term) -> Term:
    grid = _line(context, a, "roll")
    (size,) = vectors.known_shape(context, grid)
    vectors.require_shape(context, (size,))
    count = operators.whole_number(context, shift, "the shift of `np.roll`")
    places = operators.binary(context, "%", count, literal(size))
    moved = elements.cast(context, places, PYTHON_INT)
    assert isinstance(moved, Scalar)

    def item(index: Index) -> Term:
        source = context.let("wrap", context.let("sub", index[0], moved.operand), integer(size))
        return vectors.element(context, grid, (source,))

    return vectors.build(context, (size,), item)


@handles(np.searchsorted)
def _search_sorted(context: Context, a: Term, v: Term, side: Term = _LEFT) -> Term:
    if text_of(side) not in ("left", "right"):
        context.fail('the side of `np.searchsorted` must be "left" or "right"')
    fixed = (_line(context, a, "searchsorted"), literal(text_of(side) == "right"))
    return _for_each(context, routines.search_sorted, fixed, v)


@handles(np.interp)
def _interpolate(
    context: Context, x: Term, xp: Term, fp: Term, left: Term = NONE, right: Term = NONE
) -> Term:
    tables = (_line(context, xp, "interp"), _line(context, fp, "interp"))
    return _for_each(context, routines.interpolate, (*tables, left, right), x)


@handles(np.polyval)
def _polynomial(context: Context, p: Term, x: Term) -> Term:
    return _for_each(context, routines.polynomial, (_line(context, p, "polyval"),), x)


@handles(np.linspace)
def _evenly_spaced(
    context: Context, start: Term, stop: Term, num: Term = _FIFTY, endpoint: Term = _TRUE
) -> Term:
    count = operators.known_integer(context, num, "the size of a vector")
    gaps = max(count - operators.known_integer(context, endpoint, "`endpoint`"), 1)
    ends = [elements.number(context, end, "an end of `np.linspace`") for end in (start, stop)]
    type = functools.reduce(elements.common_kind, map(elements.kind_of, ends))[0]
    kind = (type if type.kind in "fc" else FLOAT64, False)

    def item(index: Index) -> Term:
        number = _run(context, routines.evenly_spaced, *ends, literal(gaps), Scalar(index[0], True))
        return elements.cast(context, number, kind)

    return vectors.build(context, (count,), item)


@handles(np.isclose)
def _is_close(
    context: Context,
    a: Term,
    b: Term,
    rtol: Term = _RELATIVE,
    atol: Term = _ABSOLUTE,
    equal_nan: Term = _FALSE,
) -> Term:
    return _for_each(context, routines.is_close, (rtol, atol, equal_nan), a, b)


@handles(np.allclose)
def _all_close(context: Context, a: Term, b: Term, *tolerances: Term, **named: Term) -> Term:
    close = calls.call(context, Outside(np.isclose), (a, b, *tolerances), named)
    return calls.call(context, Outside(np.all), (close,))


@handles(np.nan_to_num)
def _nan_to_number(
    context: Context, x: Term, *, nan: Term = _ZERO, posinf: Term = NONE, neginf: Term = NONE
) -> Term:
    return _for_each(context, routines.nan_to_number, (nan, posinf, neginf), x)


def _property(name: str, of_number: Term) -> None:
    @handles(getattr(np, name))
    def handler(context: Context, a: Term) -> Term:
        if isinstance(a, Scalar | Complex):
            return of_number
        grid = vectors.operand(context, a) if isinstance(a, Tuple) else a
        return attributes.attribute(context, grid, name)


for _name, _answer in {"shape": Tuple(()), "size": literal(1), "ndim": literal(0)}.items():
    _property(_name, _answer)
