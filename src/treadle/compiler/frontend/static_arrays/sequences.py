"""NumPy's functions that search and look up in tables, and those of numbers with options."""

import functools
from collections.abc import Callable
from typing import Any

import numpy as np

from treadle.compiler.frontend import attributes, calls, elements, flow, operators, subscripts
from treadle.compiler.frontend.context import Context
from treadle.compiler.frontend.registry import handles
from treadle.compiler.frontend.static_arrays import routines, vectors
from treadle.compiler.frontend.static_arrays.functions import as_grid
from treadle.compiler.frontend.static_arrays.vectors import Grid, Index
from treadle.compiler.frontend.values import (
    NONE,
    AbstractValue,
    Array,
    Complex,
    Compound,
    Scalar,
    Stack,
    StaticObject,
    TaggedUnion,
    Tuple,
    Vector,
    is_none,
    literal,
    text_of,
)
from treadle.compiler.ir.nodes import integer
from treadle.compiler.ir.types import FLOAT64

_FALSE, _TRUE, _ZERO, _FIFTY = literal(False), literal(True), literal(0.0), literal(50)
_LEFT, _RELATIVE, _ABSOLUTE = StaticObject("left"), literal(1e-5), literal(1e-8)


def _line(context: Context, aval: AbstractValue, name: str) -> Grid:
    grid = as_grid(context, aval, f"np.{name}")
    if len(vectors.sizes_of(grid)) != 1:
        context.fail(f"in a kernel, `np.{name}` takes a vector with one axis")
    return grid


def _run(context: Context, routine: Callable[..., Any], *avals: AbstractValue) -> AbstractValue:
    with context.unchecked():
        return calls.routine(context, routine, *avals)


def _for_each(
    context: Context,
    routine: Callable[..., Any],
    fixed: tuple[AbstractValue, ...],
    *avals: AbstractValue,
) -> AbstractValue:
    """`routine(*fixed, *numbers)`, for numbers or for each element of vectors."""
    result = vectors.elementwise(context, functools.partial(_run, context, routine, *fixed), *avals)
    if any(isinstance(aval, Vector | Array) for aval in fixed):
        context.open_arrays.expressions.pop(result, None)  # It reads tables too.
    return result


def _takes_runs(context: Context, places: AbstractValue) -> bool:
    """Whether a CPU is to look up an array's elements in runs, which are often near each other."""
    is_real = isinstance(places, Array) and places.shape and places.dtype.kind in "iuf"
    is_plain = context.on_host and not (context.job.is_offloaded or context.derivative_order)
    return bool(is_real and is_plain)


@handles(np.searchsorted)
def _search_sorted(
    context: Context,
    a: AbstractValue,
    v: AbstractValue,
    side: AbstractValue = _LEFT,
    sorter: AbstractValue = NONE,
) -> AbstractValue:
    a = a if is_none(sorter) else calls.call(context, StaticObject(np.take), (a, sorter))
    if isinstance(side, TaggedUnion):
        return flow.for_each_alternative(context, side, lambda o: _search_sorted(context, a, v, o))
    if text_of(side) not in ("left", "right"):
        context.fail('the side of `np.searchsorted` must be "left" or "right"')
    fixed = (_line(context, a, "searchsorted"), literal(text_of(side) == "right"))
    if _takes_runs(context, v) and vectors.kind_of(fixed[0])[0].kind != "c":
        return calls.routine(context, routines.search_all, *fixed, v)
    return _for_each(context, routines.search_sorted, fixed, v)


@handles(np.interp)
def _interpolate(
    context: Context,
    x: AbstractValue,
    xp: AbstractValue,
    fp: AbstractValue,
    left: AbstractValue = NONE,
    right: AbstractValue = NONE,
    period: AbstractValue = NONE,
) -> AbstractValue:
    tables = (_line(context, xp, "interp"), _line(context, fp, "interp"))
    if vectors.kind_of(tables[1])[0].kind == "c":
        return calls.routine(context, routines.of_complex_values, x, *tables, left, right, period)
    if not is_none(period):
        return calls.routine(context, routines.periodic, x, *tables, period)
    if _takes_runs(context, x):
        return calls.routine(context, routines.interpolate_all, *tables, left, right, x)
    return _for_each(context, routines.interpolate, (*tables, left, right), x)


@handles(np.polyval)
def _polynomial(context: Context, p: AbstractValue, x: AbstractValue) -> AbstractValue:
    routine = routines.polynomial_of_elements if context.follows_numpy else routines.polynomial
    return _for_each(context, routine, (_line(context, p, "polyval"),), x)


@handles(np.linspace)
def _evenly_spaced(
    context: Context,
    start: AbstractValue,
    stop: AbstractValue,
    num: AbstractValue = _FIFTY,
    endpoint: AbstractValue = _TRUE,
    retstep: AbstractValue = _FALSE,
) -> AbstractValue:
    (count,) = vectors.sizes_from(context, num)
    spare = integer(operators.known_integer(context, endpoint, "`endpoint`"))
    gaps = Scalar(context.let("max", context.let("sub", count, spare), integer(1)), True)
    ends = [vectors.operand(context, end) for end in (start, stop)]
    kinds = (
        vectors.kind_of(end)
        if isinstance(end, Vector | Array)
        else elements.kind_as_number(context, end, "an end of `np.linspace`")
        for end in ends
    )
    type = functools.reduce(elements.common_kind, kinds)[0]
    kind = (type if type.kind in "fc" else FLOAT64, False)

    shape = vectors.broadcast(context, ends)
    grids = [vectors.stretched(context, end, shape) for end in ends]

    def item(index: Index) -> AbstractValue:
        own = (vectors.element(context, end, index[1:]) for end in grids)
        number = _run(context, routines.evenly_spaced, *own, gaps, Scalar(index[0], True))
        return elements.cast(context, number, kind)

    points = vectors.make(context, (count, *shape), item, grids)
    if not operators.known_integer(context, retstep, "`retstep`"):
        return points
    span = operators.binary(context, "-", ends[1], ends[0])
    return Tuple((points, operators.binary(context, "/", span, gaps)))


@handles(np.isclose)
def _is_close(
    context: Context,
    a: AbstractValue,
    b: AbstractValue,
    rtol: AbstractValue = _RELATIVE,
    atol: AbstractValue = _ABSOLUTE,
    equal_nan: AbstractValue = _FALSE,
) -> AbstractValue:
    return _for_each(context, routines.is_close, (rtol, atol, equal_nan), a, b)


@handles(np.allclose)
def _all_close(
    context: Context,
    a: AbstractValue,
    b: AbstractValue,
    *tolerances: AbstractValue,
    **named: AbstractValue,
) -> AbstractValue:
    close = calls.call(context, StaticObject(np.isclose), (a, b, *tolerances), named)
    return calls.call(context, StaticObject(np.all), (close,))


@handles(np.nan_to_num)
def _nan_to_number(
    context: Context,
    x: AbstractValue,
    *,
    nan: AbstractValue = _ZERO,
    posinf: AbstractValue = NONE,
    neginf: AbstractValue = NONE,
) -> AbstractValue:
    return _for_each(context, routines.nan_to_number, (nan, posinf, neginf), x)


def _property(name: str, of_number: AbstractValue) -> None:
    @handles(getattr(np, name))
    def handler(context: Context, a: AbstractValue, axis: AbstractValue = NONE) -> AbstractValue:
        if not is_none(axis):
            if name != "size":
                context.fail(f"`np.{name}` takes no axis")
            return subscripts.get(context, calls.call(context, StaticObject(np.shape), (a,)), axis)
        if isinstance(a, Scalar | Complex):
            return of_number
        if name == "ndim" and isinstance(a, Tuple):  # Its items need not be made into an array.
            inner = handler(context, a.items[0]) if a.items else of_number
            return operators.binary(context, "+", inner, literal(1))
        if name == "ndim" and isinstance(a, Compound) and a.kind == "range":
            return literal(1)
        grid = vectors.operand(context, a) if isinstance(a, Tuple | Stack) else a
        return attributes.attribute(context, grid, name)


for _name, _answer in {"shape": Tuple(()), "size": literal(1), "ndim": literal(0)}.items():
    _property(_name, _answer)
