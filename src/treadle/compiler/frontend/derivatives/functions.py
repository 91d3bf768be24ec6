"""`tr.jvp` and `tr.jacobian`: what their arguments and results are made of."""

import functools
import itertools
import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from typing import Any

from treadle.compiler.frontend import calls, elements, heap, operators
from treadle.compiler.frontend.context import Context
from treadle.compiler.frontend.derivatives import leaves, parts, trees
from treadle.compiler.frontend.derivatives.enclosing import Enclosure
from treadle.compiler.frontend.registry import handles
from treadle.compiler.frontend.signatures import descendants
from treadle.compiler.frontend.static_arrays import memory, vectors
from treadle.compiler.frontend.values import (
    NONE,
    AbstractValue,
    Array,
    Closure,
    Complex,
    Compound,
    Dict,
    Method,
    Mutable,
    Number,
    Partial,
    Record,
    Reference,
    Scalar,
    Stack,
    TaggedUnion,
    Tuple,
    Vector,
    is_none,
    literal,
    new_identity,
)
from treadle.compiler.ir.nodes import Constant, Operand, integer
from treadle.compiler.ir.operations import constant
from treadle.compiler.ir.promotion import Kind, floating
from treadle.compiler.passes.autodiff.chain_rule import Tangents
from treadle.compiler.passes.autodiff.forward_mode import differentiate
from treadle.compiler.passes.autodiff.host import Relocation
from treadle.compiler.passes.autodiff.pointers import Pointers
from treadle.language import derivatives


class _Seeds:
    """The tangents of one derivative: of its arguments at first, and then of all its values."""

    def __init__(self, context: Context) -> None:
        self.context, self.enclosure = context, Enclosure(context, "forward")
        self.tangents: Tangents = {}
        self._elsewhere: dict[Operand, Relocation] = {}

    def add(
        self, primal: AbstractValue, tangent: AbstractValue, direction: int = 0
    ) -> AbstractValue:
        """A copy of `primal` that has this tangent. The original stays constant for closures."""
        context, primal = self.context, operators.usable(self.context, primal)
        if isinstance(primal, Tuple) and isinstance(tangent, Tuple) and not primal.cls:
            if len(primal.items) == len(tangent.items) and type(primal) is Tuple:
                return Tuple(
                    tuple(
                        self.add(*pair, direction)
                        for pair in zip(primal.items, tangent.items, strict=True)
                    )
                )
        if is_none(tangent) and not any(
            isinstance(each, Compound) for each in trees.leaves(primal)
        ):
            return primal
        tree = trees.opened(context, primal)
        given = iter(trees.matching(context, tree, tangent, "tangent"))
        if not any(True for _ in trees.leaves(tree)) and not isinstance(
            tree, Scalar | Vector | Array | Tuple
        ):
            trees.mismatch(context, primal, tangent, "tangent")
        return trees.mapped(tree, lambda leaf: self._leaf(leaf, next(given), direction))

    def _leaf(self, leaf: AbstractValue, tangent: AbstractValue, direction: int) -> AbstractValue:
        context = self.context
        if is_none(tangent) and not isinstance(leaf, Compound):
            return leaf
        seed = leaves.seeded(self.enclosure, leaf)
        if isinstance(leaf, Compound):
            (pointer,) = leaves.ports(seed)
            self._elsewhere[pointer], self.tangents[pointer] = (
                leaves.relocation(context, leaf),
                {direction: pointer},
            )
            return seed
        own: AbstractValue
        if isinstance(seed, Scalar | Complex):
            own = elements.cast(
                context,
                operators.usable(context, tangent),
                elements.kind_of(seed),
                f"the tangent of {leaf.describe()}",
            )
        else:
            grid = trees.shaped_like(context, seed, tangent, "tangent")
            own = leaves.tabulated(context, seed, functools.partial(vectors.element, context, grid))
        for port, change in zip(leaves.ports(seed), leaves.ports(own), strict=True):
            if not (isinstance(change, Constant) and change.value == 0):
                self.tangents[port] = {direction: change}
        return seed

    def run(self, compute: Callable[[], AbstractValue], *held: AbstractValue) -> AbstractValue:
        """The result of `compute`, after which `tangents` has those of all that it is made of."""
        enclosure, context = self.enclosure, self.context
        region, result = enclosure.lower(compute)
        with enclosure.transforming(region, *held):
            code = differentiate(
                enclosure, region, self.tangents, [*_numbers_in(result)], self._elsewhere
            )
        enclosure.emit(code.body)
        if context.on_host and enclosure.seeds:
            known = Pointers(region, (), enclosure.are_apart)
            leaves.copy_back(enclosure, {root for _, p in known.writes for root in known.roots(p)})
        return result


def _numbers_in(aval: AbstractValue) -> Iterator[Operand]:
    """Its floats, and the pointers to its arrays."""
    for part in descendants(aval):
        if isinstance(part, Scalar) and part.type.kind in "fp":
            yield part.operand


def _by_value(context: Context, aval: AbstractValue) -> AbstractValue:
    """A result with copies in place of its arrays."""
    aval = operators.for_numpy(context, operators.usable(context, heap.current(context, aval)))
    if isinstance(aval, Array | Stack):
        return vectors.duplicate(context, vectors.operand(context, aval))
    if isinstance(aval, Closure | Partial):
        context.fail("cannot differentiate a function that returns a function", "Call it inside.")
    if isinstance(aval, Reference):
        trees.opened(context, aval)
    if isinstance(aval, Tuple | Record | Dict):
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
        if aval.pointer not in own and not context.on_host:
            context.fail("cannot differentiate an array that only some paths return", "Copy it.")
        if (shadow := tangents.get(aval.pointer, {}).get(direction)) is not None:
            return replace(aval, pointer=shadow, origins=frozenset())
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
    seeds = _Seeds(context)
    pairs = zip(primals.items, tangents.items, strict=True)
    whole = Tuple(
        tuple(
            trees.opened(context, x) if context.on_host and not is_none(t) else x for x, t in pairs
        )
    )
    kept = [is_none(tangent) for tangent in tangents.items]
    split = (
        x if stays else parts.split(context, x) for x, stays in zip(whole.items, kept, strict=True)
    )
    given = seeds.add(Tuple(tuple(split)), Tuple(tangents.items))

    def call() -> AbstractValue:
        each = zip(whole.items, given.children(), kept, strict=True)
        arguments = [x if stays else parts.joined(context, like, x) for like, x, stays in each]
        return _by_value(context, calls.call(context, function, arguments))

    result = seeds.run(call, function, given)
    return Tuple((result, _apart(_tangent_of(context, seeds.tangents, result), {})))


_NO = literal(False)


@handles(derivatives.beside)
def _beside(
    context: Context, primal: AbstractValue, other: AbstractValue, is_shared: AbstractValue = _NO
) -> AbstractValue:
    arrays = [leaves.memory_of(aval) for aval in (primal, other)]
    if not (arrays[0] and arrays[1] and arrays[0].type_key() == arrays[1].type_key()):
        trees.mismatch(context, primal, other, "tangent")
    return Compound(trees.BESIDE, (arrays[0], arrays[1], is_shared))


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
    seeds = _Seeds(context)

    def seeded(direction: int, aval: AbstractValue) -> AbstractValue:
        number: Number = elements.number(context, aval, "what `tr.jacobian` differentiates by")
        number = elements.cast(context, number, _inexact(elements.kind_of(number)))
        return seeds.add(number, literal(1), direction)

    if isinstance(x, Vector | Tuple):
        shape = x.shape if isinstance(x, Vector) else (len(x.items),)
        vectors.require_shape(context, shape)
        argument = x.with_children(list(itertools.starmap(seeded, enumerate(x.items))))
    else:
        shape, argument = (), seeded(0, x)
    result = seeds.run(lambda: _outputs(context, function, argument), function)
    columns = [_tangent_of(context, seeds.tangents, result, n) for n in range(math.prod(shape))]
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

        seeds = _Seeds(context)
        argument = seeds.add(x, vectors.build(context, x.shape, unit))
        result = seeds.run(lambda: _outputs(context, function, argument), function)
        matrix.set_column(index, _tangent_of(context, seeds.tangents, result))
        return NONE

    calls.routine(context, _each, literal(math.prod(x.shape)), Method(column))
    return matrix.lifetime.vector()
