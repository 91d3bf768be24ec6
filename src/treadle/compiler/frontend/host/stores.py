"""Stores to whole arrays, as if the right side were read first."""

import functools
from collections.abc import Callable, Sequence

from treadle.compiler.frontend import accesses, flow
from treadle.compiler.frontend.context import Context
from treadle.compiler.frontend.host import loops, memory
from treadle.compiler.frontend.static_arrays import dtypes, layouts, overlap, scratch, vectors
from treadle.compiler.frontend.static_arrays.vectors import Index
from treadle.compiler.frontend.values import AbstractValue, Array
from treadle.compiler.ir.nodes import FALSE, TRUE, Operand


def store(
    context: Context,
    target: Array,
    index: Sequence[Operand],
    source: AbstractValue,
    number: AbstractValue,
) -> None:
    """An element of an array is cast as by `astype`. A single number must fit."""
    if isinstance(source, Array):
        number = dtypes.converted(context, number, target.dtype)
    accesses.store(context, target, accesses.address_of(target, index, target.strides), number)


def write(context: Context, target: Array, source: AbstractValue, traits: str = "") -> None:
    """Store a number or an array of the target's shape, where no item disturbs another."""

    def step(index: Index) -> None:
        store(context, target, index, source, vectors.element(context, source, index))

    for_each_element(context, target, step, traits)


def for_each_element(
    context: Context, array: Array, step: Callable[[Index], object], traits: str = ""
) -> None:
    """Neighbouring items take neighbouring elements."""
    order = layouts.order_of(array)
    sizes = layouts.permuted(array.shape, order)
    loops.for_each(context, sizes, layouts.in_order(order, step), traits)


def assign(context: Context, target: Array, source: AbstractValue) -> None:
    """For a source that fits. One kernel stores it, to a copy if the two overlap."""
    reads = scratch.arrays_in(source)
    if target.read_only or all(overlap.are_apart(context, target, read) for read in reads):
        return write(context, target, source, loops.APART)
    safe = overlap.is_safe(context, target, reads)
    if safe == TRUE:
        return write(context, target, source)
    order = layouts.order_of(target)
    make = functools.partial(memory.allocate, context, target.shape, target.dtype, order=order)
    if context.is_reversed and any(read.pointer is target.pointer for read in reads):
        safe = FALSE  # The adjoints are quicker for knowing that there is a copy.
    first = flow.choose(context, safe, lambda: target, make)
    assert isinstance(first, Array)
    write(context, first, source)
    return flow.branch(
        context, safe, lambda: None, lambda: write(context, target, first, loops.APART)
    )
