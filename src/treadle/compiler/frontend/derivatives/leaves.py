"""The memory of the arrays that a derivative is taken by, and what is added to it."""

import functools
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import cast

from treadle.compiler.frontend import elements, flow, groups, operators
from treadle.compiler.frontend.context import Context
from treadle.compiler.frontend.derivatives.by_rule import marked
from treadle.compiler.frontend.derivatives.enclosing import Enclosure
from treadle.compiler.frontend.static_arrays import layouts, memory, scratch, striding, vectors
from treadle.compiler.frontend.values import (
    NONE,
    AbstractValue,
    Array,
    Complex,
    Compound,
    Number,
    Scalar,
    Vector,
    literal,
)
from treadle.compiler.ir.builder import Builder
from treadle.compiler.ir.nodes import TRUE, Address, Operand, integer
from treadle.compiler.ir.promotion import Kind
from treadle.compiler.passes.autodiff.host import Relocation

Element = Callable[[Sequence[Operand]], AbstractValue]


def memory_of(leaf: AbstractValue) -> Array | None:
    found = leaf.storage if isinstance(leaf, Vector) else leaf
    return found if isinstance(found, Array) else None


def ports(leaf: AbstractValue) -> list[Operand]:
    """What stands for it in the IR: its pointer, or its real numbers."""
    if array := memory_of(leaf):
        return [array.pointer]
    return (
        [leaf.operand]
        if isinstance(leaf, Scalar)
        else [p for part in leaf.children() for p in ports(part)]
    )


def with_ports(leaf: AbstractValue, given: Callable[[], Operand]) -> AbstractValue:
    """A new leaf like it, with the next of some operands in each place."""
    if isinstance(leaf, Scalar):
        return Scalar(given(), leaf.weak)
    if isinstance(leaf, Array):
        return replace(leaf, pointer=given(), origins=frozenset(), narrow=False)
    if isinstance(leaf, Vector) and leaf.storage:
        return Vector(leaf.shape, (), replace(leaf.storage, pointer=given()), leaf.weak)
    new = leaf.with_children([with_ports(part, given) for part in leaf.children()])
    return new.renamed() if isinstance(new, Vector) else new


def kind_of(leaf: AbstractValue) -> Kind:
    return (
        vectors.kind_of(leaf)
        if isinstance(leaf, Vector | Array)
        else elements.kind_of(cast(Number, leaf))
    )


def conjugate(context: Context, number: AbstractValue) -> AbstractValue:
    """A cotangent is the conjugate of the pair of real adjoints."""
    if not isinstance(number, Complex):
        return number
    return Complex(number.real, Scalar(context.let("neg", number.imag.operand), number.imag.weak))


def tabulated(context: Context, like: AbstractValue, compute: Element) -> AbstractValue:
    """A new leaf with the shape and the type of another. Its elements are computed just once."""
    kind = kind_of(like)

    def element(index: Sequence[Operand]) -> AbstractValue:
        found = compute(index)
        found = found.real if isinstance(found, Complex) and kind[0].kind != "c" else found
        return elements.cast(context, found, kind)

    if isinstance(like, Array):
        return (
            scratch.computed(context, like.shape, element)
            if like.shape or context.on_host
            else element(())
        )
    return vectors.build(context, like.shape, element) if isinstance(like, Vector) else element(())


def copied(context: Context, leaf: AbstractValue) -> AbstractValue:
    if not memory_of(leaf):
        return leaf
    return tabulated(
        context, leaf, functools.partial(vectors.element, context, scratch.fused(context, leaf))
    )


def zeros(context: Context, like: AbstractValue) -> AbstractValue:
    return tabulated(context, like, lambda _: literal(0))


def for_each(context: Context, array: Array, step: Callable[[Sequence[Operand]], object]) -> None:
    if context.on_host:
        from treadle.compiler.frontend.host import stores

        stores.for_each_element(context, array, step)
    else:
        vectors.repeat(context, array.shape, lambda index, _: (step(index), NONE)[1])


def add_to(context: Context, target: Array, term: Element) -> None:
    """For a target none of whose elements is another."""

    def step(index: Sequence[Operand]) -> None:
        found = term(index)
        found = found.real if isinstance(found, Complex) and target.dtype.kind != "c" else found
        new = elements.cast(context, found, (target.dtype, False))
        memory.store(
            context,
            target,
            index,
            operators.binary(context, "+", vectors.element(context, target, index), new),
        )

    for_each(context, target, step)


def is_plain(context: Context, array: Array) -> Operand:
    """Whether it is packed in C order from its pointer on."""
    starts = context.let("eq", array.offset, integer(0))
    return context.let("and", starts, layouts.is_packed(context, array))


def packed(context: Context, array: Array) -> Array:
    """Host code's array, or else a copy of it that is so."""
    same = replace(layouts.as_packed(context, array, array.shape), offset=integer(0))
    if (holds := is_plain(context, array)) == TRUE:
        return same
    found = flow.choose(context, holds, lambda: same, lambda: striding.copied(context, array))
    return replace(same, pointer=cast(Array, found).pointer, narrow=False)


def seeded(enclosure: Enclosure, leaf: AbstractValue) -> AbstractValue:
    """The same under names of its own, so that a closure's use of the original stays constant.

    An item's function gets a copy of an array. Host code's gets the array.
    """
    context = enclosure.context
    if isinstance(leaf, Array) and not context.on_host:
        leaf = vectors.duplicate(context, leaf)
        context.open_arrays.expressions.pop(leaf, None)
        if isinstance(leaf, Array):
            return leaf
    if isinstance(leaf, Vector) and leaf.storage:
        return copied(context, leaf)
    if isinstance(leaf, Array | Compound):
        given = cast(Array, leaf.arguments[0]) if isinstance(leaf, Compound) else leaf
        own = given if isinstance(leaf, Compound) else packed(context, given)
        own = replace(own, pointer=marked(context, "convert", Scalar(own.pointer)).operand)
        enclosure.seeds[own.pointer] = own, given
        return own
    if isinstance(leaf, Scalar):
        return replace(marked(context, "convert", leaf), variant=None)
    new = leaf.with_children([seeded(enclosure, part) for part in leaf.children()])
    return new.renamed() if isinstance(new, Vector) else new


def copy_back(enclosure: Enclosure, written: set[Operand]) -> None:
    """What the function has changed in a copy of its argument reaches that."""
    context = enclosure.context
    for own, given in (pair for p, pair in enclosure.seeds.items() if p in written):
        if not context.on_host:
            context.fail("this function changes an array that it must only read")
        store = functools.partial(memory.write, context, given, own)
        flow.branch(context, is_plain(context, given), lambda: None, store)


def blank_like(context: Context, leaf: AbstractValue) -> Array:
    """An item's memory with the layout of a leaf's, which nothing else will ever use."""
    array = cast(Array, memory_of(leaf))
    if isinstance(leaf, Vector):
        return groups.allocate(context, "private", leaf.shape, array.dtype)
    return scratch.allocate(context, array.shape, array.dtype)


def relocation(context: Context, pair: Compound) -> Relocation:
    """For `beside`: from an address in the first array to that in the second."""
    let, (ours, theirs) = context.let, cast(tuple[Array, Array], pair.arguments[:2])
    sharing = "" if cast(Scalar, pair.arguments[2]).known else "owned"
    what = "these arrays must have one shape, and strides in proportion"
    scale = let("floordiv", theirs.strides[-1], ours.strides[-1]) if ours.shape else integer(1)
    for size, own, stride, step in zip(
        ours.shape, theirs.shape, ours.strides, theirs.strides, strict=True
    ):
        follows = let("or", let("le", size, integer(1)), let("eq", let("mul", stride, scale), step))
        context.check(let("and", let("eq", size, own), follows), "ValueError", what)
    start = let("sub", theirs.offset, let("mul", ours.offset, scale))

    def moved(builder: Builder, address: Address) -> Address:
        strides = (builder.let("mul", stride, scale) for stride in address.strides)
        terms = (start, *address.indices), (integer(1), *strides)
        return Address(theirs.pointer, *terms, theirs.aligned, False, sharing)

    return moved
