"""Slices of vectors with run-time bounds.

Such a slice is an array, which does not follow changes to the vector. So where either is changed,
the kernel is lowered again, with arrays in place of the vectors of that shape.
"""

import functools
from dataclasses import replace
from typing import NoReturn

from treadle.compiler.frontend import heap, sizes, subscripts
from treadle.compiler.frontend.context import Context
from treadle.compiler.frontend.open_arrays import BORROWED, MustBeInMemory
from treadle.compiler.frontend.signatures import descendants
from treadle.compiler.frontend.static_arrays import scratch, vectors
from treadle.compiler.frontend.values import AbstractValue, Array, Compound, Scalar, Tuple, Vector
from treadle.errors import ErrorCode


def has_open_slice(context: Context, key: AbstractValue) -> bool:
    """Whether a subscript has a slice with a bound that cannot be compiled in."""
    slices = (k for k in (key.items if type(key) is Tuple else (key,)) if isinstance(k, Compound))
    bounds = (part for each in slices for part in each.arguments if isinstance(part, Scalar))
    return any(
        not bound.type.is_float and sizes.fixed(context, bound.operand) is None for bound in bounds
    )


def get(context: Context, vector: Vector, key: AbstractValue, name: str) -> AbstractValue:
    """`vector[key]`."""
    return subscripts.get(context, as_array(context, vector), key, name)


def as_array(context: Context, vector: Vector) -> Array:
    item = functools.partial(vectors.element, context, vector)
    whole = vector.storage or scratch.computed(context, vectors.sizes_of(vector), item)
    known = context.open_arrays
    origin = known.borrowed.setdefault(vector.identities, BORROWED - len(known.borrowed))
    known.lenders.setdefault(origin, set()).update(_shapes(context, vector))
    return replace(whole, origins=frozenset({origin}), weak=vectors.kind_of(vector)[1])


def _shapes(context: Context, vector: Vector) -> set[tuple[int, ...]]:
    """Its own, and those of what it may be a view of."""
    return {v.shape for v in (vector, *heap.aliases(context, vector)) if isinstance(v, Vector)}


def move_to_memory(context: Context, shapes: set[tuple[int, ...]]) -> NoReturn:
    if not shapes <= context.open_arrays.in_memory:
        raise MustBeInMemory(shapes)
    context.fail(
        "cannot change this vector, or a slice of it, where the slice has run-time bounds",
        "Slice and change a `.copy()` of the vector.",
        ErrorCode.MUTATION,
    )


def refuse_store(context: Context, vector: Vector) -> NoReturn:
    move_to_memory(context, _shapes(context, vector))


def before_change(context: Context, vector: Vector) -> None:
    """Start again if a slice of it is still in use."""
    known = context.open_arrays
    origins = {n for identities, n in known.borrowed.items() if identities & vector.identities}
    for aval in heap.roots(context) if origins else ():
        for part in descendants(heap.current(context, aval)):
            if isinstance(part, Array) and part.origins & origins:
                refuse_store(context, vector)
