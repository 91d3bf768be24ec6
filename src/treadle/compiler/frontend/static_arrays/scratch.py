"""New arrays whose sizes are known only at run time, and the fusion of their loops.

An expression is always computed into memory, and is an ordinary array from then on. What uses it
before its operands change computes its elements again, so `passes/scratch.py` can drop most loops.
"""

import functools
import math
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field, replace
from typing import TypeAlias

from treadle.compiler.frontend import accesses, elements, groups, heap, lifetimes
from treadle.compiler.frontend.context import Context, Unreachable
from treadle.compiler.frontend.open_arrays import Expression
from treadle.compiler.frontend.signatures import descendants
from treadle.compiler.frontend.static_arrays import vectors
from treadle.compiler.frontend.static_arrays.layouts import Order, packed_strides
from treadle.compiler.frontend.values import NONE, AbstractValue, Array, Number, Scalar, Vector
from treadle.compiler.ir.nodes import (
    Block,
    Buffer,
    Call,
    Check,
    Constant,
    Effect,
    Label,
    Let,
    Loop,
    Operand,
    Region,
    Statement,
    Store,
    Value,
    integer,
)
from treadle.compiler.ir.promotion import Kind
from treadle.compiler.ir.traversal import add_let, has_loops, walk, work, writes_memory
from treadle.compiler.ir.types import INT64, POINTER, Type
from treadle.compiler.passes.scratch import COPIES
from treadle.compiler.requests import ALLOCATE, ITEMS
from treadle.registry import KINDS

Index: TypeAlias = tuple[Operand, ...]

# Up to this many elements, an array with a constant bound lies in ordinary private memory.
_FIXED_ELEMENTS = 1024
# The most work for an element that is done again: if it has a name, and if it has none.
_CHEAP, _FUSED = 8, 1000
COSTLY = _FUSED + 1
# How many statements back an expression is looked for.
_RECENT = 400


@dataclass(eq=False, repr=False)
class Fused(Array):
    """An array whose elements are computed where they are needed. No variable ever holds one."""

    expression: Expression = field(kw_only=True)


class Anywhere(Array):
    """A view of which an expression may read any element, for each of its own."""


class Periodic(Anywhere):
    """One whose last subscript wraps. On a CPU, only a loop over elements gets an interior."""


def allocate(context: Context, sizes: Sequence[Operand], type: Type, order: Order = ()) -> Array:
    """A new array of sizes that are not negative, with unspecified contents.

    Only host code heeds the `order`.
    """
    if context.host:
        from treadle.compiler.frontend.host import memory

        if memory.is_available(context):
            return memory.allocate(context, sizes, type, order=order if context.on_host else ())
    known = [limit_of(context, size) for size in sizes]
    limits = tuple(limit for limit in known if limit is not None)
    if len(limits) == len(sizes) and math.prod(limits) <= _FIXED_ELEMENTS:
        make = functools.partial(groups.allocate, context, "private", limits, type)
    else:
        total = functools.reduce(functools.partial(context.let, "mul"), [integer(1), *sizes])
        count = add_let(context.body, context.at, "convert", total, type=INT64)
        if context.host and context.host.parallel_loop:
            context.host.scratch[context.at] = context.host.parallel_loop
        make = functools.partial(for_the_launch, context, tuple(sizes), type, count)
    read = [array for each in recent(context).values() for array in each.reads]
    return replace(lifetimes.unheld(context, make, type, read), shape=tuple(sizes))


def limit_of(context: Context, size: Operand) -> int | None:
    size = context.fixed_sizes.get(size, size)
    return int(size.value) if isinstance(size, Constant) else context.open_arrays.limits.get(size)


def for_the_launch(context: Context, sizes: tuple[Operand, ...], type: Type, count: Value) -> Array:
    pointer = Value(POINTER)
    context.buffers.append(Buffer(pointer, "private", type, 0, context.at, capacity=count))
    start, stride = _layout(context, type.size)
    strides = packed_strides(context, sizes, stride)
    return Array(type, pointer, start, sizes, strides, True, False, frozenset())


def _layout(context: Context, size: int) -> tuple[Operand, Operand]:
    """Items interleave, so that one element of each is one contiguous access."""
    known = context.open_arrays
    if context.job.target.device not in KINDS or context.job.options.shares_loops:
        return integer(0), integer(size)
    if size not in known.layouts:
        known.copies = known.copies or context.parameter(COPIES, INT64, (1, 1024))
        start, stride = (
            Let(Value(INT64), "mul", (factor, integer(size)), context.at)
            for factor in (context.linear_index, known.copies)
        )
        # They open the kernel, so no join may take them for values of its own.
        start.result.serial = stride.result.serial = context.linear_index.serial
        known.layouts[size] = start, stride
    start, stride = known.layouts[size]
    return start.result, stride.result


def as_element(context: Context, aval: AbstractValue) -> Number:
    """A number of the one kind that an array of it has."""
    if context.follows_numpy:
        from treadle.compiler.frontend.static_arrays import dtypes

        return dtypes.strong(context, aval)
    number = elements.number(context, aval, "an element of an array")
    return elements.cast(context, number, elements.kind_of(number))


def computing(like: Array, compute: Callable[[Index], AbstractValue]) -> Fused:
    """An operand with the shape and the type of another, which reads nothing that is changed."""
    return Fused(**vars(like), expression=Expression(compute, None, (), 0))


def tried(
    context: Context, rank: int, compute: Callable[[Index], AbstractValue]
) -> tuple[Callable[[Index], Number], Kind, int]:
    """`compute` as of this place in the source, the kind of number that it gives, and its work."""
    at, site = context.at, context.site

    def element(index: Index) -> Number:
        before, (context.at, context.site) = (context.at, context.site), (at, site)
        with context.in_region():
            number = as_element(context, compute(index))
        context.at, context.site = before
        return number

    sample, trial, spared, known = None, list[Statement](), list[int](), context.open_arrays
    outer, known.spared = known.spared, spared if context.host else None
    try:
        with context.appending_to(trial):
            sample = element(tuple(Value(INT64) for _ in range(rank)))
    finally:
        known.spared = outer
    if sample is None:
        raise Unreachable
    statements = list(walk(Region(trial, ())))
    cost = work(statements) + sum(spared) + _CHEAP * has_loops(statements)
    return element, elements.kind_of(sample), cost


def is_harmless(context: Context, rank: int, compute: Callable[[Index], object]) -> bool:
    """Whether an element can be left out, or computed in vain: it neither raises nor loops."""
    with context.appending_to(trial := list[Statement]()):
        compute(tuple(Value(INT64) for _ in range(rank)))
    return not any(isinstance(s, Call | Check | Effect | Loop) for s in walk(Region(trial, ())))


def filled(context: Context, store: Callable[[], AbstractValue | None]) -> Block:
    """Emit the stores to a new array, as a block that goes if nothing needs them.

    If `store` gives a number, or a tuple of them, so does the block.
    """
    body, yields = list[Statement](), None
    with context.appending_to(body):
        given = descendants(store() or NONE)
        yields = tuple(part.operand for part in given if isinstance(part, Scalar))
    results = tuple(Value(each.type) for each in yields or ())
    context.emit(fill := Block(results, Label(), Region(body, yields), context.at))
    if yields is None:
        raise Unreachable
    context.open_arrays.fills.add(fill.label)
    return fill


def computed(
    context: Context,
    sizes: Sequence[Operand],
    compute: Callable[[Index], AbstractValue],
    operands: Sequence[AbstractValue] | None = None,
    in_step: bool = False,
    order: Order = (),
) -> Array:
    """A new array of `compute(index)`. If that reads only `operands`, it may be called again.

    `in_step` says that it reads each of them only at that index, as broadcasting does.
    """
    element, (type, weak), cost = tried(context, len(sizes), compute)
    array = replace(allocate(context, sizes, type, order), weak=weak)
    fill = _fill(context, array, element)
    if operands is not None:
        reads = _reads(operands, in_step)
        pointwise = in_step and all(map(is_pointwise, operands))
        expression = Expression(element, fill, reads, cost, is_pointwise=pointwise)
        context.open_arrays.expressions[array] = expression
    return array


def is_pointwise(aval: AbstractValue) -> bool:
    return aval.expression.is_pointwise if isinstance(aval, Fused) else not isinstance(aval, Vector)


def computed_vector(
    context: Context,
    shape: tuple[int, ...],
    compute: Callable[[Index], AbstractValue],
    operands: Iterable[AbstractValue],
    in_step: bool,
) -> AbstractValue:
    """The same for a vector that is too large for registers."""
    (element, _, cost), made = tried(context, len(shape), compute), list[AbstractValue]()
    fill = filled(context, lambda: made.append(vectors.build(context, shape, element)))
    reads = _reads(operands, in_step)
    context.open_arrays.expressions[made[0]] = Expression(element, fill, reads, cost)
    return made[0]


def revise(
    context: Context,
    target: Vector | Array,
    reads: Sequence[Array],
    change: Callable[[Fused], Callable[[Index], AbstractValue]],
) -> bool:
    """Change an expression's array by making a longer expression of it. False if it is none.

    `change(old)` gives the new elements. Beside `old` it may load from `reads`.
    """
    old, known = fused(context, target), context.open_arrays
    if not isinstance(old, Fused) or context.on_host:
        return False
    (array,), reads = arrays_in(target), (*reads, *old.expression.reads)

    def may_read_it(views: Iterable[Array]) -> bool:
        pointers = (view.pointer for view in views)
        return any(p is array.pointer or not _is_definite(context, p) for p in pointers)

    if may_read_it(reads):
        return False
    element, _, cost = tried(context, len(array.shape), change(old))
    # `recent` counts on a fill changing nothing that was there before.
    for other, expression in [*known.expressions.items()]:
        if may_read_it(expression.reads):
            del known.expressions[other]
    known.expressions[target] = Expression(element, _fill(context, array, element), reads, cost)
    return True


def _is_definite(context: Context, pointer: Operand) -> bool:
    """Whether it is to memory that goes by no other pointer, so far."""
    return context.is_input(pointer) or _is_own(context, pointer)


def _is_own(context: Context, pointer: Operand) -> bool:
    private = [buffer.pointer for buffer in context.buffers if buffer.space == "private"]
    return pointer in context.open_arrays.chosen or pointer in private


def is_own(context: Context, array: Array) -> bool:
    """Whether it is certain that no other item can reach it."""
    return _is_own(context, array.pointer)


def _fill(context: Context, array: Array, element: Callable[[Index], AbstractValue]) -> Block:
    if context.on_host:
        from treadle.compiler.frontend.host import loops, stores

        source = computing(array, element)
        return filled(context, lambda: stores.write(context, array, source, loops.APART))

    def store(index: Index, _: AbstractValue) -> AbstractValue:
        address = accesses.address_of(array, index, array.strides)
        accesses.store(context, array, address, element(index))
        return NONE

    return filled(context, lambda: vectors.repeat(context, array.shape, store))


def _reads(operands: Iterable[AbstractValue], in_step: bool) -> tuple[Array, ...]:
    arrays = (each for operand in operands for each in arrays_in(operand))
    return tuple(
        each if in_step or type(each) is Periodic else Anywhere(**vars(each)) for each in arrays
    )


def arrays_in(aval: AbstractValue) -> Sequence[Array]:
    """The views that reading its elements loads from."""
    if isinstance(aval, Fused):
        return aval.expression.reads
    array = aval.storage if isinstance(aval, Vector) else aval
    return [array] if isinstance(array, Array) else []


def recent(context: Context, only: AbstractValue | None = None) -> dict[AbstractValue, Expression]:
    """The expressions for which nothing that they read can have changed, on any path."""
    known, stores, found = (
        context.open_arrays,
        dict[Operand, Type](),
        dict[AbstractValue, Expression](),
    )
    wanted = known.expressions if only is None else {only} & known.expressions.keys()
    by_fill = {known.expressions[array].fill: array for array in wanted}
    buffers = {buffer.pointer for buffer in context.buffers} if by_fill else set()

    def is_own(pointer: Operand) -> bool:
        return pointer in buffers or pointer in known.chosen

    def is_untouched(array: Array) -> bool:
        pointer, part = array.pointer, elements.part_type(array.dtype)
        if is_own(pointer) or context.is_input(pointer):
            return pointer not in stores
        return not stores if context.follows_numpy else part not in stores.values()

    for statement in reversed(context.body[-_RECENT:]):
        if not by_fill:
            break
        if isinstance(statement, Let):
            continue
        if isinstance(statement, Block) and statement.label in known.fills:
            if array := by_fill.pop(statement, None):
                reads = (*arrays_in(array), *known.expressions[array].reads)
                if not stores or all(map(is_untouched, reads)):
                    found[array] = known.expressions[array]
            continue
        for inner in filter(writes_memory, walk(Region((statement,), None))):
            if isinstance(inner, Effect) and inner.operation in (ALLOCATE, ITEMS):
                continue
            if not isinstance(inner, Store) or not is_own(inner.address.pointer):
                return found
            if stores.setdefault(inner.address.pointer, inner.value.type) != inner.value.type:
                return found
    return found


def is_named(context: Context, aval: AbstractValue) -> bool:
    variables = (held for frame in context.frames for held in frame.variables.values())
    return any(
        part is aval for held in variables for part in descendants(heap.current(context, held))
    )


def fused(context: Context, aval: AbstractValue, is_map: bool = False) -> AbstractValue:
    """An operand for a loop that is about to read each of its elements once.

    One that `is_map` has an item for each.
    """
    expression = context.open_arrays.expressions.get(aval)
    if expression is None or expression.mask or not recent(context, aval):
        return aval
    if expression.work > (_CHEAP if is_named(context, aval) else _FUSED):
        return aval
    if not (is_map or context.job.is_offloaded) and Periodic in map(type, expression.reads):
        return aval
    assert isinstance(aval, Vector | Array)
    return Fused(**vars(replace(arrays_in(aval)[0], weak=aval.weak)), expression=expression)
