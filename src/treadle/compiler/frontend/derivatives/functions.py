"""`tr.jvp` and `tr.jacobian`: what their arguments and results are made of."""

import functools
import itertools
import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from typing import Any, NoReturn

from treadle.compiler.frontend import calls, elements, iteration, operators
from treadle.compiler.frontend.context import Context, Unreachable
from treadle.compiler.frontend.derivatives.by_rule import marked, spelled_out
from treadle.compiler.frontend.registry import handles
from treadle.compiler.frontend.sizes import stay_open
from treadle.compiler.frontend.static_arrays import memory, scratch, vectors
from treadle.compiler.frontend.values import (
    NONE,
    AbstractValue,
    Array,
    Closure,
    Complex,
    Fields,
    Method,
    Mutable,
    Number,
    Partial,
    Record,
    Scalar,
    Stack,
    TaggedUnion,
    Tuple,
    Vector,
    is_none,
    literal,
    new_identity,
)
from treadle.compiler.ir.nodes import Operand, Region, Statement, integer
from treadle.compiler.ir.operations import constant
from treadle.compiler.ir.promotion import Kind, floating
from treadle.compiler.passes.autodiff.chain_rule import Tangents
from treadle.compiler.passes.autodiff.forward_mode import differentiate
from treadle.language import derivatives


def _differentiated(
    context: Context, tangents: Tangents, compute: Callable[[], AbstractValue]
) -> AbstractValue:
    """The result of `compute`, after which `tangents` has those of all that it is made of."""
    at, first_buffer = context.at, len(context.buffers)
    body: list[Statement] = []
    result = None
    order = context.derivative_order
    with context.in_place(overrides={}):
        context.derivative_order = order + 1
        try:
            with context.appending_to(body):
                result = compute()
        finally:
            context.derivative_order = order
        own = context.buffers[first_buffer:]
        region = differentiate(
            context, Region(body, None), tangents, own, list(_numbers_in(result))
        )
    context.body.extend((region if order else spelled_out(context, region)).body)
    context.at = at
    if result is None:
        raise Unreachable
    return result


def _numbers_in(aval: AbstractValue | None) -> Iterator[Operand]:
    if isinstance(aval, Scalar):
        yield aval.operand
    for part in aval.children() if aval and not isinstance(aval, Scalar) else ():
        yield from (number for number in _numbers_in(part) if number.type.is_float)


def _seeded(
    context: Context,
    tangents: Tangents,
    primal: AbstractValue,
    tangent: AbstractValue,
    direction: int = 0,
) -> AbstractValue:
    """A copy of `primal` that has this tangent. The original stays constant for closures."""
    primal, tangent = operators.usable(context, primal), operators.usable(context, tangent)
    if is_none(tangent):
        return primal
    if isinstance(primal, Scalar | Complex):
        kind = elements.kind_of(primal)
        if kind[0].kind not in "fc":
            return primal
        tangent = elements.cast(context, tangent, kind, f"the tangent of {primal.describe()}")
        if isinstance(primal, Scalar) and isinstance(tangent, Scalar):
            if tangent.known == 0:
                return primal
            copy = marked(context, "convert", primal)
            tangents[copy.operand] = {direction: tangent.operand}
            return copy
        given = tangent.children()
    elif isinstance(primal, Vector | Array):
        kind = vectors.kind_of(primal)
        if kind[0].kind in "biu":
            return primal
        if isinstance(primal, Array) and primal.shape and stay_open(context, primal.shape):
            return _seeded_array(context, tangents, primal, tangent, direction)
        primal = vectors.copy(context, vectors.operand(context, primal))
        if not isinstance(primal, Vector):
            return _seeded(context, tangents, primal, tangent, direction)
        if isinstance(tangent, Tuple) and not primal.storage and len(primal.shape) == 1:
            given = tangent.items  # Some of them may be None.
        else:
            shaped = _shaped_like(context, primal, tangent)
            if primal.storage and shaped.storage:
                tangents[primal.storage.pointer] = {direction: shaped.storage.pointer}
                return primal
            given = shaped.items
    elif isinstance(primal, Tuple) and isinstance(tangent, Tuple | Vector | Array):
        given = iteration.unpack(context, tangent, len(primal.items))
    elif isinstance(primal, Record | Fields) and primal.type_key() == tangent.type_key():
        given = tangent.children()
    else:
        _mismatch(context, primal, tangent)
    if len(given) != len(primal.children()):
        _mismatch(context, primal, tangent)
    pairs = zip(primal.children(), given, strict=True)
    copied = primal.with_children([_seeded(context, tangents, *pair, direction) for pair in pairs])
    return copied.renamed() if isinstance(copied, Mutable) else copied


def _seeded_array(
    context: Context, tangents: Tangents, primal: Array, tangent: AbstractValue, direction: int
) -> Array:
    grid, kind = vectors.operand(context, tangent), vectors.kind_of(primal)
    if len(vectors.sizes_of(grid)) != len(primal.shape):
        _mismatch(context, primal, tangent)
    for size, own in zip(primal.shape, vectors.sizes_of(grid), strict=True):
        vectors.require_equal(context, size, own, "a tangent does not fit its vector")

    def copied(source: AbstractValue) -> Array:
        item = functools.partial(vectors.element, context, source)
        return scratch.computed(
            context, primal.shape, lambda i: elements.cast(context, item(i), kind)
        )

    copy, shadow = copied(vectors.operand(context, primal)), copied(grid)
    tangents[copy.pointer] = {direction: shadow.pointer}
    return copy


def _mismatch(context: Context, primal: AbstractValue, tangent: AbstractValue) -> NoReturn:
    context.fail(
        f"{tangent.describe()} cannot be the tangent of {primal.describe()}",
        "Give numbers, vectors and tuples a tangent of their own shape, and all else `None`.",
    )


def _shaped_like(context: Context, primal: Vector, tangent: AbstractValue) -> Vector:
    grid = vectors.operand(context, tangent)
    sizes, kind = vectors.sizes_of(grid), vectors.kind_of(primal)
    if len(sizes) != len(primal.shape):
        _mismatch(context, primal, tangent)
    for size, wanted in zip(sizes, primal.shape, strict=True):
        vectors.require_equal(context, integer(wanted), size, "a tangent does not fit its vector")
    shaped = vectors.build(
        context,
        primal.shape,
        lambda index: elements.cast(context, vectors.element(context, grid, index), kind),
    )
    assert isinstance(shaped, Vector)
    return shaped


def _by_value(context: Context, aval: AbstractValue) -> AbstractValue:
    """A result with copies in place of its arrays."""
    aval = operators.for_numpy(context, operators.usable(context, aval))
    if isinstance(aval, Array | Stack):
        return vectors.duplicate(context, vectors.operand(context, aval))
    if isinstance(aval, Closure | Partial):
        context.fail("cannot differentiate a function that returns a function", "Call it inside.")
    if isinstance(aval, Tuple | Record):
        return aval.with_children([_by_value(context, part) for part in aval.children()])
    return aval


def _tangent_of(
    context: Context, tangents: Tangents, aval: AbstractValue, direction: int = 0
) -> AbstractValue:
    if isinstance(aval, Scalar):
        found = tangents.get(aval.operand, {}).get(direction)
        return Scalar(found or constant(aval.type, 0), aval.weak)
    if isinstance(aval, Array):
        own = {buffer.pointer for buffer in context.buffers} | context.open_arrays.chosen
        if aval.pointer not in own:
            context.fail("cannot differentiate an array that only some paths return", "Copy it.")
        if (shadow := tangents.get(aval.pointer, {}).get(direction)) is not None:
            return replace(aval, pointer=shadow)
        nothing = elements.cast(context, literal(0), vectors.kind_of(aval))
        return vectors.make(context, aval.shape, lambda _: nothing, ())
    if isinstance(aval, Vector) and aval.storage:
        shadow = tangents.get(aval.storage.pointer, {}).get(direction)
        if shadow is None:
            zero = elements.cast(context, literal(0), vectors.kind_of(aval))
            return vectors.build(context, aval.shape, lambda _: zero)
        aval = replace(aval, storage=replace(aval.storage, pointer=shadow))
    parts = [_tangent_of(context, tangents, part, direction) for part in aval.children()]
    return aval.with_children([aval.tag, *parts[1:]] if isinstance(aval, TaggedUnion) else parts)


def _apart(aval: AbstractValue, renamed: dict[int, frozenset[int]]) -> AbstractValue:
    """Tangents share memory with each other as their values do, but not with those values."""
    if not isinstance(aval, Vector | Array):
        aval = aval.with_children([_apart(part, renamed) for part in aval.children()])
    if not isinstance(aval, Mutable):
        return aval
    identities = (renamed.setdefault(old, new_identity()) for old in aval.identities)
    return replace(aval, identities=frozenset[int]().union(*identities))


@handles(derivatives.jvp)
def _jvp(
    context: Context, function: AbstractValue, primals: AbstractValue, tangents: AbstractValue
) -> AbstractValue:
    if not isinstance(primals, Tuple) or not isinstance(tangents, Tuple):
        context.fail(
            "`tr.jvp` takes a tuple of arguments and a tuple of tangents",
            "For one argument, write `tr.jvp(f, (x,), (dx,))`.",
        )
    if len(primals.items) != len(tangents.items):
        counts = f"{len(primals.items)} argument(s) and {len(tangents.items)} tangent(s)"
        context.fail(f"`tr.jvp` got {counts}", "The tangent of a constant is `None`.")
    known: Tangents = {}
    arguments = _seeded(context, known, primals, tangents).children()
    result = _differentiated(
        context, known, lambda: _by_value(context, calls.call(context, function, arguments))
    )
    return Tuple((result, _apart(_tangent_of(context, known, result), {})))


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


@handles(derivatives.jacobian)
def _jacobian(context: Context, function: AbstractValue, x: AbstractValue) -> AbstractValue:
    x = operators.usable(context, x)
    if isinstance(x, Vector | Array):
        x = vectors.copy(context, vectors.operand(context, x), _inexact(vectors.kind_of(x)))
    if isinstance(x, Vector) and x.storage:
        return _by_columns(context, function, x)
    known: Tangents = {}

    def seeded(direction: int, aval: AbstractValue) -> AbstractValue:
        number: Number = elements.number(context, aval, "what `tr.jacobian` differentiates by")
        number = elements.cast(context, number, _inexact(elements.kind_of(number)))
        return _seeded(context, known, number, literal(1), direction)

    if isinstance(x, Vector | Tuple):
        shape = x.shape if isinstance(x, Vector) else (len(x.items),)
        vectors.require_shape(context, shape)
        argument = x.with_children(list(itertools.starmap(seeded, enumerate(x.items))))
    else:
        shape, argument = (), seeded(0, x)
    result = _differentiated(context, known, lambda: _outputs(context, function, argument))
    columns = [_tangent_of(context, known, result, n) for n in range(math.prod(shape))]
    if not shape:
        return _apart(columns[0], {})
    if isinstance(result, Vector) and result.storage:
        matrix = _Matrix(context, shape)
        for index, column in zip(itertools.product(*map(range, shape)), columns, strict=True):
            matrix.set_column(tuple(map(integer, index)), column)
        return matrix.lifetime.vector()
    rows = zip(*(c.items if isinstance(c, Vector) else (c,) for c in columns), strict=True)
    numbers = [number for row in rows for number in row]
    return vectors.from_numbers(context, (*vectors.known_shape(context, result), *shape), numbers)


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

        known: Tangents = {}
        argument = _seeded(context, known, x, vectors.build(context, x.shape, unit))
        result = _differentiated(context, known, lambda: _outputs(context, function, argument))
        matrix.set_column(index, _tangent_of(context, known, result))
        return NONE

    calls.routine(context, _each, literal(math.prod(x.shape)), Method(column))
    return matrix.lifetime.vector()
