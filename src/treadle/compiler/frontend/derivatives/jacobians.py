"""`tr.jacobian`: in an item by several tangents at once, and in host code by a loop."""

import functools
import itertools
import math
from collections.abc import Sequence
from typing import Any, cast

import numpy as np

from treadle.compiler.frontend import calls, elements, operators
from treadle.compiler.frontend.context import Context
from treadle.compiler.frontend.derivatives.functions import (
    Seeds,
    apart,
    jvp,
    positions,
    settings_of,
    tangent_of,
)
from treadle.compiler.frontend.open_arrays import MustBeInMemory
from treadle.compiler.frontend.registry import handles
from treadle.compiler.frontend.static_arrays import memory, vectors
from treadle.compiler.frontend.values import (
    NONE,
    AbstractValue,
    Array,
    Complex,
    List,
    Method,
    Number,
    Partial,
    Reference,
    Scalar,
    StaticObject,
    Tuple,
    Vector,
    is_none,
    literal,
)
from treadle.compiler.ir.nodes import Operand, integer
from treadle.compiler.ir.promotion import Kind, floating
from treadle.errors import CompileError, ErrorCode, code_of
from treadle.language import derivatives

_FIRST = literal(0)
# With a line and a column, it says among `in_memory` that a function has only reverse mode.
_BY_ROWS = -2


def _inexact(kind: Kind) -> Kind:
    return kind if kind[0].kind in "fc" else floating(kind)


def _outputs(context: Context, function: AbstractValue, x: AbstractValue) -> AbstractValue:
    """`function(x)` as one number or vector."""
    result = vectors.operand(context, calls.call(context, function, (x,)))
    if isinstance(result, Vector | Array):
        kind = vectors.kind_of(result)
        fits = isinstance(result, Vector) and kind == _inexact(kind)
        return result if fits else vectors.copy(context, result, _inexact(kind))
    number = elements.number(context, result, "the result that `tr.jacobian` differentiates")
    return elements.cast(context, number, _inexact(elements.kind_of(number)))


def _variable(context: Context, aval: AbstractValue) -> Number:
    number = elements.number(context, aval, "what `tr.jacobian` differentiates by")
    return elements.cast(context, number, _inexact(elements.kind_of(number)))


def _on_host(context: Context, function: AbstractValue, x: AbstractValue) -> AbstractValue:
    """Each column is a derivative of host code, so the function may launch kernels."""
    if isinstance(x, Vector | Array | List | Reference):
        grid = cast(Array, vectors.operand(context, x))
        x = vectors.copy(context, grid, _inexact(vectors.kind_of(grid)))
    elif isinstance(x, Tuple):
        x = x.with_children([_variable(context, item) for item in x.items])
    else:
        x = _variable(context, x)
    mark = (_BY_ROWS, context.at.line, context.at.column)
    if mark in context.open_arrays.in_memory:
        return calls.routine(context, _row_by_row, function, x)
    try:
        if isinstance(x, Scalar | Complex):
            return jvp(context, function, Tuple((x,)), Tuple((literal(1),))).children()[1]
        return calls.routine(context, _column_by_column, function, x)
    except CompileError as error:
        if code_of(error) is ErrorCode.NO_RULE:
            raise MustBeInMemory({mark}) from None
        raise


def _row_by_row(function: Any, x: Any) -> Any:
    y, pullback = derivatives.vjp(function, x.copy() if isinstance(x, np.ndarray) else x)
    shape = (len(x),) if isinstance(x, tuple) else np.shape(x)
    matrix = np.empty((np.size(y), *shape), np.ravel(y).dtype)
    for k in range(np.size(y)):
        unit = (np.arange(np.size(y)) == k).reshape(y.shape) if np.ndim(y) else 1.0
        matrix[k] = np.real(np.asarray(pullback(unit)[0]))
        if np.iscomplexobj(y):
            matrix[k] += 1j * np.real(np.asarray(pullback(-1j * unit)[0]))
    return matrix.reshape((*np.shape(y), *shape))


def _column_by_column(function: Any, x: Any) -> Any:
    shape = (len(x),) if isinstance(x, tuple) else x.shape
    count = math.prod(shape)
    for k in range(max(count, 1)):
        given, unit = x if isinstance(x, tuple) else x.copy(), np.arange(count) == k
        column = derivatives.jvp(function, (given,), (unit.reshape(shape),))[1]
        if k == 0:
            matrix = np.empty((*np.shape(column), count), np.ravel(column).dtype)
        if count:
            matrix[..., k] = column
    return matrix.reshape((*matrix.shape[:-1], *shape))


@handles(derivatives.jacobian)
def _jacobian(
    context: Context,
    function: AbstractValue,
    x: AbstractValue = NONE,
    *,
    argnums: AbstractValue = _FIRST,
) -> AbstractValue:
    if is_none(x):
        return Partial(Method(_by_argument), (function, argnums), {})
    x = operators.usable(context, x)
    if context.on_host:
        return _on_host(context, Partial(Method(_outputs), (function,), {}), x)
    if isinstance(x, Vector | Array):
        x = vectors.copy(context, vectors.operand(context, x), _inexact(vectors.kind_of(x)))
    if isinstance(x, Vector) and x.storage:
        return _by_columns(context, function, x)
    seeds = Seeds(context)

    def seeded(direction: int, aval: AbstractValue) -> AbstractValue:
        return seeds.add(_variable(context, aval), literal(1), direction)

    if isinstance(x, Vector | Tuple):
        shape = x.shape if isinstance(x, Vector) else (len(x.items),)
        vectors.require_shape(context, shape)
        argument = x.with_children(list(itertools.starmap(seeded, enumerate(x.items))))
    else:
        shape, argument = (), seeded(0, x)
    result = seeds.run(lambda: _outputs(context, function, argument), function)
    columns = [tangent_of(context, seeds.tangents, result, n) for n in range(math.prod(shape))]
    if not shape:
        return apart(columns[0], {})
    if isinstance(result, Vector) and result.storage:
        matrix = _Matrix(context, shape)
        for index, column in zip(itertools.product(*map(range, shape)), columns, strict=True):
            matrix.set_column(tuple(map(integer, index)), column)
        return matrix.lifetime.vector()
    rows = zip(*(c.items if isinstance(c, Vector) else (c,) for c in columns), strict=True)
    numbers = [number for row in rows for number in row]
    return vectors.from_numbers(context, (*vectors.known_shape(context, result), *shape), numbers)


def _by_argument(
    context: Context,
    function: AbstractValue,
    argnums: AbstractValue,
    /,
    *args: AbstractValue,
    **kwargs: AbstractValue,
) -> AbstractValue:
    (n,) = positions(context, (argnums,), len(args))
    bound = (function, Tuple(args[:n]), Tuple(args[n + 1 :]))
    return _jacobian(context, Partial(StaticObject(derivatives.between), bound, kwargs), args[n])


@handles(derivatives.Jacobian.__call__)
def _call_jacobian(
    context: Context, made: AbstractValue, /, *args: AbstractValue, **kwargs: AbstractValue
) -> AbstractValue:
    function, argnums = settings_of(context, made, "argnums")
    return _by_argument(context, function, argnums, *args, **kwargs)


class _Matrix:
    """A Jacobian in private memory, whose shape and type its first column tells."""

    def __init__(self, context: Context, inputs: tuple[int, ...]) -> None:
        self.context, self.inputs, self.lifetime = context, inputs, memory.LifetimeMarker(context)

    def set_column(self, index: Sequence[Operand], column: AbstractValue) -> None:
        context = self.context
        assert isinstance(column, Vector | Scalar | Complex)
        kind = vectors.kind_of(column) if isinstance(column, Vector) else elements.kind_of(column)
        storage = self.lifetime.storage((*vectors.known_shape(context, column), *self.inputs), kind)

        def store(row: vectors.Index, _: AbstractValue) -> AbstractValue:
            memory.store(context, storage, (*row, *index), vectors.element(context, column, row))
            return NONE

        vectors.repeat(context, vectors.sizes_of(column), store)


def _each(count: int, step: Any) -> None:
    for position in range(count):
        step(position)


def _by_columns(context: Context, function: AbstractValue, x: Vector) -> AbstractValue:
    """One directional derivative for each element of a large vector, in a loop."""
    matrix, let = _Matrix(context, x.shape), context.let

    def column(context: Context, position: Scalar) -> AbstractValue:
        index: list[Operand] = []
        rest = position.operand
        for size in map(integer, reversed(x.shape[1:])):
            index, rest = [let("urem", rest, size), *index], let("udiv", rest, size)
        index.insert(0, rest)

        def unit(other: vectors.Index) -> AbstractValue:
            equal = (let("eq", a, b) for a, b in zip(index, other, strict=True))
            return Scalar(functools.reduce(functools.partial(let, "and"), equal))

        seeds = Seeds(context)
        argument = seeds.add(x, vectors.build(context, x.shape, unit))
        result = seeds.run(lambda: _outputs(context, function, argument), function)
        matrix.set_column(index, tangent_of(context, seeds.tangents, result))
        return NONE

    calls.routine(context, _each, literal(math.prod(x.shape)), Method(column))
    return matrix.lifetime.vector()
