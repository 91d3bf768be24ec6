"""Takes apart the structures that derivatives are given and give: JAX calls them pytrees.

A *leaf* is a number, a vector or an array, of floats or of complex numbers.
"""

from collections.abc import Callable, Iterator, Sequence
from typing import NoReturn

from treadle.compiler.frontend import attributes, copies, heap, iteration, operators
from treadle.compiler.frontend.context import Context
from treadle.compiler.frontend.static_arrays import vectors
from treadle.compiler.frontend.values import (
    NONE,
    AbstractValue,
    Array,
    Complex,
    Compound,
    DeferredError,
    Dict,
    Fields,
    Mutable,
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
)

BESIDE = "beside"  # the kind of `Compound` that the intrinsic of that name gives
_BRANCHES = (Tuple, Dict, Record, Fields)
_DEEPEST = 32


def is_leaf(aval: AbstractValue) -> bool:
    if isinstance(aval, Vector | Array):
        return vectors.kind_of(aval)[0].kind in "fc"
    if isinstance(aval, Compound):
        return aval.kind == BESIDE
    return isinstance(aval, Complex) or (isinstance(aval, Scalar) and aval.type.is_float)


def as_record(context: Context, instance: StaticObject) -> AbstractValue:
    """An object from outside, as one whose fields are what it is differentiated by."""
    return copies.as_record(context, instance)


def _close(context: Context, avals: Sequence[AbstractValue]) -> None:
    if context.host and any(isinstance(aval, Reference) for aval in avals):
        from treadle.compiler.frontend.containers import arguments

        arguments.close(context, avals)


def opened(context: Context, aval: AbstractValue, depth: int = 0) -> AbstractValue:
    """A structure in which every leaf can be reached by `children`."""
    aval = heap.current(context, aval)
    if depth > _DEEPEST:
        context.fail(f"cannot differentiate a structure that is nested more than {_DEEPEST} deep")
    if isinstance(aval, Reference | Stack | TaggedUnion):
        _close(context, (aval,))
        context.fail(
            f"a derivative cannot take or give {aval.describe()}",
            "Make an array of it, with `np.array` or `np.stack`."
            if not isinstance(aval, TaggedUnion)
            else "Give it one type on every path.",
        )
    if isinstance(aval, Array) and aval.dtype.kind == "V":
        context.fail(
            f"a derivative cannot take or give {aval.describe()}", "Use a tuple of its fields."
        )
    whole = as_record(context, aval) if isinstance(aval, StaticObject) else aval
    if not isinstance(whole, _BRANCHES):
        return aval
    _close(context, whole.children())  # all at once, since each time the front end starts again
    parts = [opened(context, part, depth + 1) for part in whole.children()]
    whole = whole.with_children(parts)
    return whole if any(True for _ in leaves(whole)) or not isinstance(aval, StaticObject) else aval


def leaves(tree: AbstractValue) -> Iterator[AbstractValue]:
    if is_leaf(tree):
        yield tree
    for part in tree.children() if isinstance(tree, _BRANCHES) else ():
        yield from leaves(part)


def mapped(
    tree: AbstractValue,
    change: Callable[[AbstractValue], AbstractValue],
    other: Callable[[AbstractValue], AbstractValue] = lambda aval: aval,
) -> AbstractValue:
    """A new structure, with `change` applied to each leaf in the order of `leaves`."""
    if is_leaf(tree):
        return change(tree)
    if not isinstance(tree, _BRANCHES):
        return other(tree)
    new = tree.with_children([mapped(part, change, other) for part in tree.children()])
    return _unplaced(new)


def _unplaced(new: AbstractValue) -> AbstractValue:
    if isinstance(new, Mutable):
        new = new.renamed()
    return new


def filled(tree: AbstractValue, given: Sequence[AbstractValue]) -> AbstractValue:
    """The derivative of a structure. Numbers that are no floats have `None` for theirs."""
    supply = iter(given)
    return mapped(
        tree,
        lambda _: next(supply),
        lambda aval: aval if isinstance(aval, StaticObject) and aval.path else NONE,
    )


def matching(
    context: Context, tree: AbstractValue, given: AbstractValue, role: str
) -> list[AbstractValue]:
    """What a tangent or a cotangent has for each leaf. That may be `None`."""
    given = operators.usable(context, heap.current(context, given))
    count = sum(1 for _ in leaves(tree))
    if is_none(given) or not count:
        return [NONE] * count
    if is_leaf(tree):
        return [given]
    _close(context, (given,))
    parts: Sequence[AbstractValue] = ()
    if isinstance(tree, Tuple) and isinstance(given, Tuple | Vector | Array | Reference | Stack):
        parts = (
            given.items
            if isinstance(given, Tuple)
            else iteration.unpack(context, given, len(tree.items))
        )
    elif (
        isinstance(tree, Dict)
        and isinstance(given, Dict)
        and tree.items.keys() == given.items.keys()
    ):
        parts = [given.items[key] for key in tree.items]
    elif isinstance(tree, Fields) and tree.type_key() == given.type_key():
        parts = given.children()
    elif (
        isinstance(tree, Record)
        and getattr(attributes.class_of(context, given), "value", None) is tree.cls.value
    ):
        own = as_record(context, given) if isinstance(given, StaticObject) else given
        fields = own.fields if isinstance(own, Record) else {}
        parts = [fields.get(name, NONE) for name in sorted(tree.fields)] if fields else ()
    if len(parts) != len(tree.children()):
        mismatch(context, tree, given, role)
    pairs = (
        (part, own)
        for part, own in zip(tree.children(), parts, strict=True)
        if not isinstance(part, DeferredError)
    )
    return [found for pair in pairs for found in matching(context, *pair, role)]


def mismatch(context: Context, like: AbstractValue, given: AbstractValue, role: str) -> NoReturn:
    context.fail(
        f"{given.describe()} cannot be the {role} of {like.describe()}",
        f"Give numbers, arrays and tuples a {role} of their own shape, and all else `None`.",
    )


def shaped_like(
    context: Context, leaf: AbstractValue, given: AbstractValue, role: str
) -> AbstractValue:
    """An operand whose elements go with those of a leaf, after checking its shape."""
    if isinstance(given, Tuple):  # Some of its numbers may be missing.
        given = given.with_children([literal(0) if is_none(n) else n for n in given.items])
    grid, sizes = vectors.operand(context, given), vectors.sizes_of(leaf)
    if not isinstance(grid, Scalar | Complex | Vector | Array) or len(
        vectors.sizes_of(grid)
    ) != len(sizes):
        mismatch(context, leaf, given, role)
    for size, own in zip(sizes, vectors.sizes_of(grid), strict=True):
        vectors.require_equal(context, size, own, f"a {role} has the wrong shape")
    return grid
