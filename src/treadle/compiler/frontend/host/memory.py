"""Arrays on the heap. `passes/roots.py` later tells each allocation which of them are live."""

import functools
from collections.abc import Sequence

from treadle.compiler.frontend import elements
from treadle.compiler.frontend.context import Context
from treadle.compiler.frontend.open_arrays import Expression
from treadle.compiler.frontend.static_arrays import layouts, scratch
from treadle.compiler.frontend.static_arrays.layouts import Order
from treadle.compiler.frontend.values import Array, literal
from treadle.compiler.ir.nodes import (
    Address,
    Constant,
    Effect,
    Load,
    Operand,
    Store,
    Value,
    integer,
)
from treadle.compiler.ir.totals import total_parts
from treadle.compiler.ir.types import FLOAT64, INT64, POINTER, Type
from treadle.compiler.requests import ALLOCATE, CREATE

# No machine has so many bytes, so an array whose size would overflow asks for this and fails.
_TOO_MANY = 1 << 62


def is_available(context: Context) -> bool:
    """Whether new arrays lie on a heap: that of host code, or that of a thread in a `prange`."""
    host = context.host
    return context.on_host or bool(host and host.parallel_loop in host.inference.with_heaps)


def call_runtime(
    context: Context, operation: str, arguments: Sequence[Operand], types: Sequence[Type] = ()
) -> tuple[Value, ...]:
    """Emit an `Effect`. That of an allocation says how it fails."""
    assert context.host is not None
    context.host.calls += 1
    results = tuple(map(Value, types))
    message = ("no room for " + "an array of " * (operation == ALLOCATE), *arguments[:1], " bytes")
    detail = context.failure("MemoryError", *message)[0] if operation in (ALLOCATE, CREATE) else ""
    context.emit(Effect(results, operation, tuple(arguments), context.at, detail))
    return results


def packed(
    context: Context, pointer: Operand, sizes: Sequence[Operand], type: Type, order: Order = ()
) -> Array:
    """The array at a pointer that the runtime has just given."""
    context.open_arrays.chosen.add(pointer)
    layout = tuple(sizes), layouts.packed_strides(context, sizes, integer(type.size), order)
    return Array(type, pointer, integer(0), *layout, True, False, frozenset())


def blank(
    context: Context, sizes: Sequence[Operand], type: Type, zeroed: bool, order: Order = ()
) -> Array:
    """`np.zeros` or `np.empty`. What is only read, and at once, needs no memory."""
    array = allocate(context, sizes, type, zeroed, order)
    zero = elements.cast(context, literal(0), (type, False))
    mark = scratch.filled(context, lambda: None)
    context.open_arrays.expressions[array] = Expression(
        lambda _: zero, mark, (), 0, is_pointwise=True
    )
    return array


def allocate(
    context: Context, sizes: Sequence[Operand], type: Type, zeroed: bool = False, order: Order = ()
) -> Array:
    """A new array of sizes that are not negative."""
    let, multiply = context.let, functools.partial(context.let, "mul", exact=True)
    factors = [integer(type.size), *sizes]
    estimate = functools.reduce(multiply, (let("convert", n, type=FLOAT64) for n in factors))
    fits = let("lt", estimate, Constant(FLOAT64, float(_TOO_MANY)))
    size = let("select", fits, functools.reduce(multiply, factors), integer(_TOO_MANY))
    (pointer,) = call_runtime(context, ALLOCATE, (size, Constant(INT64, int(zeroed))), (POINTER,))
    return packed(context, pointer, sizes, type, order)


def store_total(context: Context, word: Address, first: Operand) -> None:
    """Start one of the words of `ir/totals.py`. Adding -0.0 changes nothing."""
    own, *rest = total_parts(word, first.type)
    context.body.append(Store(own, first, context.at))
    context.body += (Store(part, Constant(first.type, -0.0), context.at) for part in rest)


def load_total(context: Context, word: Address, type: Type) -> Operand:
    loads = [Load((Value(type),), part, context.at) for part in total_parts(word, type)]
    context.body += loads
    first, *rest = (load.results[0] for load in loads)
    return context.let("add", first, *rest) if rest else first
