"""Stores to whole arrays, as if the right side were read first."""

import functools

from treadle.compiler.frontend import accesses, flow
from treadle.compiler.frontend.context import Context
from treadle.compiler.frontend.host import loops, memory
from treadle.compiler.frontend.static_arrays import overlap, scratch, vectors
from treadle.compiler.frontend.static_arrays.vectors import Index
from treadle.compiler.frontend.values import AbstractValue, Array
from treadle.compiler.ir.nodes import TRUE


def write(context: Context, target: Array, source: AbstractValue, traits: str = "") -> None:
    """Store a number or an array of the target's shape, where no item disturbs another."""

    def store(index: Index) -> None:
        address = accesses.address_of(target, index, target.strides)
        accesses.store(context, target, address, vectors.element(context, source, index))

    loops.for_each(context, target.shape, store, traits)


def assign(context: Context, target: Array, source: AbstractValue) -> None:
    """For a source that fits. One kernel stores it, to a copy if the two overlap."""
    reads = scratch.arrays_in(source)
    if all(overlap.are_apart(context, target, read) for read in reads):
        return write(context, target, source, loops.APART)
    safe = overlap.is_safe(context, target, reads)
    if safe == TRUE:
        return write(context, target, source)
    make = functools.partial(memory.allocate, context, target.shape, target.dtype)
    first = flow.choose(context, safe, lambda: target, make)
    assert isinstance(first, Array)
    write(context, first, source)
    return flow.branch(
        context, safe, lambda: None, lambda: write(context, target, first, loops.APART)
    )
