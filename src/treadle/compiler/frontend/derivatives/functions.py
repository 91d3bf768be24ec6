"""`tr.jvp`, and the options that the other derivatives share."""

import functools
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from typing import cast

from treadle.compiler.frontend import calls, elements, heap, operators, static_objects
from treadle.compiler.frontend.context import Context
from treadle.compiler.frontend.derivatives import leaves, parts, trees
from treadle.compiler.frontend.derivatives.enclosing import Enclosure
from treadle.compiler.frontend.registry import handles
from treadle.compiler.frontend.signatures import descendants
from treadle.compiler.frontend.static_arrays import vectors
from treadle.compiler.frontend.values import (
    NONE,
    AbstractValue,
    Array,
    Closure,
    Complex,
    Compound,
    Dict,
    Mutable,
    Partial,
    Record,
    Reference,
    Scalar,
    Stack,
    StaticObject,
    TaggedUnion,
    Tuple,
    Vector,
    is_none,
    literal,
    new_identity,
)
from treadle.compiler.ir.nodes import Constant, Operand
from treadle.compiler.ir.operations import constant
from treadle.compiler.passes.autodiff.chain_rule import Tangents
from treadle.compiler.passes.autodiff.forward_mode import differentiate
from treadle.compiler.passes.autodiff.host import Relocation
from treadle.compiler.passes.autodiff.pointers import Pointers
from treadle.language import derivatives


def positions(context: Context, argnums: Sequence[AbstractValue], count: int) -> list[int]:
    chosen = [operators.known_integer(context, each, "`argnums`") for each in argnums]
    if not all(-count <= n < count for n in chosen):
        given = "1 argument is" if count == 1 else f"{count} arguments are"
        context.fail(f"`argnums` has {max(chosen, key=abs)}, but {given} given by position")
    return [n % count for n in chosen]


def settings_of(context: Context, made: AbstractValue, *names: str) -> list[AbstractValue]:
    """The function of a derivative that Python, or the interpreter, has made, and its options."""
    if isinstance(made, Record):
        return [made.fields[name] for name in ("_function", *names)]
    follow = functools.partial(static_objects.follow, context, cast(StaticObject, made), "field")
    return [each or NONE for each in (follow("_function", "launch"), *map(follow, names))]


class Seeds:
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


def tangent_of(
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
    parts = [tangent_of(context, tangents, part, direction) for part in aval.children()]
    return aval.with_children([aval.tag, *parts[1:]] if isinstance(aval, TaggedUnion) else parts)


def apart(aval: AbstractValue, renamed: dict[int, frozenset[int]]) -> AbstractValue:
    """Tangents share memory with each other as their values do, but not with those values."""
    if not isinstance(aval, Vector | Array):
        aval = aval.with_children([apart(part, renamed) for part in aval.children()])
    if not isinstance(aval, Mutable):
        return aval
    identities = (renamed.setdefault(old, new_identity()) for old in aval.identities)
    return replace(aval, identities=frozenset[int]().union(*identities))


@handles(derivatives.jvp)
def jvp(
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
    seeds = Seeds(context)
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
    return Tuple((result, apart(tangent_of(context, seeds.tangents, result), {})))


_NO = literal(False)


@handles(derivatives.beside)
def _beside(
    context: Context, primal: AbstractValue, other: AbstractValue, is_shared: AbstractValue = _NO
) -> AbstractValue:
    arrays = [leaves.memory_of(aval) for aval in (primal, other)]
    if not (arrays[0] and arrays[1] and arrays[0].type_key() == arrays[1].type_key()):
        trees.mismatch(context, primal, other, "tangent")
    return Compound(trees.BESIDE, (arrays[0], arrays[1], is_shared))
