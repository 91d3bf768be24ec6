"""Small vectors and matrices: making them, reading their elements, and broadcasting.

Everything is built from `element`, `build` and `repeat`, which unroll up to `REGISTER_LIMIT`
elements and emit loops beyond it. An array in memory can stand in for a vector as an operand.
"""

import functools
import itertools
import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any, TypeAlias

import numpy as np

from treadle.compiler.frontend import (
    accesses,
    calls,
    elements,
    flow,
    iteration,
    operators,
    remedies,
    subscripts,
)
from treadle.compiler.frontend.context import Context, Unreachable
from treadle.compiler.frontend.promotion import convert
from treadle.compiler.frontend.sizes import can_fix, fixed, stay_open
from treadle.compiler.frontend.static_arrays import arrangement, bools, layouts, memory, scratch
from treadle.compiler.frontend.values import (
    NONE,
    AbstractValue,
    Array,
    Complex,
    Compound,
    Number,
    Reference,
    Scalar,
    Stack,
    StaticObject,
    TaggedUnion,
    Tuple,
    Vector,
)
from treadle.compiler.ir.nodes import FALSE, Constant, Label, Operand, integer
from treadle.compiler.ir.promotion import Kind, is_logical
from treadle.compiler.ir.types import BOOL, FLOAT64, INT64

REGISTER_LIMIT = 16
SIZE_LIMIT, _SHARED_SIZE_LIMIT = 1 << 16, 1 << 26
_RANK_LIMIT = 8
_CARRIED = "<carried>"
_LOGICAL: dict[Any, str] = {
    **{np.add: "+", np.multiply: "*", np.absolute: "abs", np.invert: "~"},
    **{np.bitwise_and: "&", np.bitwise_or: "|", np.bitwise_xor: "^"},
}
DOES_NOT_FIT = "the value does not fit where it is stored"

Grid: TypeAlias = Vector | Array
Index: TypeAlias = tuple[Operand, ...]


def sizes_of(aval: AbstractValue) -> tuple[Operand, ...]:
    """The shape of a vector, an array or a number."""
    if isinstance(aval, Vector):
        return tuple(map(integer, aval.shape))
    return aval.shape if isinstance(aval, Array) else ()


def kind_of(grid: Grid) -> Kind:
    if isinstance(grid, Array):
        return (grid.dtype, grid.weak)
    return (grid.storage.dtype, grid.weak) if grid.storage else elements.kind_of(grid.items[0])


def known_sizes(context: Context, sizes: Sequence[Operand]) -> tuple[int, ...]:
    known = []
    for size in sizes:
        number = fixed(context, size)
        if number is None:
            context.fail(
                "the size of this view is not known at compile time, so it is no vector",
                "Copy it with `tr.vector(view, shape)`, which checks its size, or write the loop.",
            )
        known.append(number)
    return tuple(known)


def known_shape(context: Context, aval: AbstractValue) -> tuple[int, ...]:
    return known_sizes(context, sizes_of(aval))


def shape_from(context: Context, aval: AbstractValue) -> tuple[int, ...]:
    """The shape that an int or a tuple of ints gives."""
    sizes = aval.items if isinstance(aval, Tuple) else (aval,)
    return tuple(operators.known_integer(context, size, "the size of a vector") for size in sizes)


def sizes_from(context: Context, aval: AbstractValue) -> tuple[Operand, ...]:
    """The same, for sizes that may be known only at run time."""
    sizes = []
    if isinstance(aval, Array | Vector) and len(aval.shape) == 1:
        from treadle.compiler.frontend import iteration

        aval = Tuple(iteration.unpack(context, aval))
    for item in aval.items if isinstance(aval, Tuple) else (aval,):
        size = convert(
            context, operators.whole_number(context, item, "the size of an array"), INT64
        )
        if isinstance(size, Constant) and size.value < 0:
            context.fail(f"an array cannot have the size {size.value}")
        if size not in context.axes:
            some = context.let("le", integer(0), size)
            context.check(some, "ValueError", "negative dimensions are not allowed")
        sizes.append(size)
    return tuple(sizes)


def select(context: Context, condition: Operand, then: Number, otherwise: Number) -> Number:
    """One of two numbers of the same kind."""
    if isinstance(then, Complex):
        assert isinstance(otherwise, Complex)
        pairs = zip(then.children(), otherwise.children(), strict=True)
        return then.with_children([select(context, condition, *pair) for pair in pairs])
    assert isinstance(otherwise, Scalar)
    return Scalar(context.let("select", condition, then.operand, otherwise.operand), then.weak)


def element(context: Context, grid: AbstractValue, index: Sequence[Operand]) -> AbstractValue:
    """The element at an index that is in bounds. Axes of size 1 and missing axes broadcast."""
    if not isinstance(grid, Vector | Array):
        return grid
    sizes = sizes_of(grid)
    pairs = zip(index[len(index) - len(sizes) :], sizes, strict=True)
    index = [integer(0) if size == integer(1) else position for position, size in pairs]
    if isinstance(grid, scratch.Fused):
        spared = context.open_arrays.spared
        if spared is None or grid.expression.fill is None:
            return grid.expression.compute(tuple(index))
        spared.append(grid.expression.work - 1)
    if isinstance(grid, Array):
        return accesses.load(context, grid, accesses.address_of(grid, index, grid.strides))
    if grid.storage is not None:
        return elements.cast(context, element(context, grid.storage, index), kind_of(grid))
    items = grid.items
    for position, size in zip(index, grid.shape, strict=True):
        step = len(items) // size
        if isinstance(position, Constant):
            items = items[int(position.value) * step :][:step]
            continue
        chosen = items[:step]
        for candidate in range(1, size):
            taken = context.let("eq", position, integer(candidate))
            row = zip(items[candidate * step :], chosen, strict=False)
            chosen = tuple(select(context, taken, new, old) for new, old in row)
        items = chosen
    return items[0]


def repeat(
    context: Context,
    sizes: Sequence[Operand],
    step: Callable[[Index, AbstractValue], AbstractValue],
    carried: AbstractValue = NONE,
) -> AbstractValue:
    """`carried = step(index, carried)` for each index of a shape, in C order."""
    known = [int(size.value) for size in sizes if isinstance(size, Constant)]
    if len(known) == len(sizes) and math.prod(known) <= REGISTER_LIMIT:
        for index in itertools.product(*map(range, known)):
            carried = step(tuple(map(integer, index)), carried)
        return carried
    return repeat_by_loops(context, sizes, step, carried)


def repeat_by_loops(
    context: Context,
    sizes: Sequence[Operand],
    step: Callable[[Index, AbstractValue], AbstractValue],
    carried: AbstractValue,
    outer: Index = (),
) -> AbstractValue:
    """The same, but never unrolled."""
    if not sizes:
        return step(outer, carried)
    frame, done = context.frame, Label()

    def body(position: Operand) -> None:
        before = frame.variables[_CARRIED]
        result = repeat_by_loops(context, sizes[1:], step, before, (*outer, position))
        frame.variables[_CARRIED] = result

    def run() -> None:
        changes = flow.Changes({_CARRIED}, {})
        iteration.counted_loop(context, integer(0), sizes[0], integer(1), changes, done, body)

    # None of the function's own variables can change here, so they need not pass through.
    variables, frame.variables = frame.variables, {_CARRIED: carried}
    try:
        flow.statement_block(context, done, run)
        return frame.variables[_CARRIED]
    finally:
        frame.variables = variables


def require_shape(context: Context, shape: tuple[int, ...]) -> None:
    limit = _SHARED_SIZE_LIMIT if context.job.options.shares_loops else SIZE_LIMIT
    if min(shape, default=0) < 1 or math.prod(shape) > limit or len(shape) > _RANK_LIMIT:
        context.fail(
            f"a vector cannot have the shape {shape}",
            f"It holds 1 to {limit:,} elements, along at most {_RANK_LIMIT} axes.",
        )


def build(
    context: Context, shape: tuple[int, ...], compute: Callable[[Index], AbstractValue]
) -> AbstractValue:
    """A new vector whose elements are `compute(index)`, or a number if it has no axes."""
    if not shape:
        return compute(())
    if context.on_host:
        return scratch.computed(context, tuple(map(integer, shape)), compute)
    require_shape(context, shape)
    if math.prod(shape) <= REGISTER_LIMIT:
        indices = itertools.product(*(map(integer, range(size)) for size in shape))
        return from_numbers(context, shape, [compute(index) for index in indices])
    lifetime = memory.LifetimeMarker(context)

    def step(index: Index, _: AbstractValue) -> AbstractValue:
        number = elements.number(context, compute(index), "an element of a vector")
        memory.store(context, lifetime.storage(shape, elements.kind_of(number)), index, number)
        return NONE

    repeat(context, tuple(map(integer, shape)), step)
    return lifetime.vector()


def make(
    context: Context,
    sizes: Sequence[Operand],
    compute: Callable[[Index], AbstractValue],
    operands: Sequence[AbstractValue] | None = None,
    in_step: bool = False,
    order: layouts.Order = (),
) -> AbstractValue:
    """As `build`, or as `scratch.computed` if the sizes stay open."""
    if sizes and stay_open(context, sizes):
        return scratch.computed(context, sizes, compute, operands, in_step, order)
    if not sizes and context.follows_numpy:
        found = compute(())
        return scratch.as_element(context, found) if isinstance(found, Number) else found
    shape = known_sizes(context, sizes)
    fuses = context.is_in_users_code or context.job.options.shares_loops is not None  # a solver
    if math.prod(shape) <= REGISTER_LIMIT or operands is None or not fuses:
        return build(context, shape, compute)
    return scratch.computed_vector(context, shape, compute, operands, in_step)


def from_numbers(
    context: Context,
    shape: tuple[int, ...],
    avals: Sequence[AbstractValue],
    kind: Kind | None = None,
) -> Grid:
    """A new vector of the given elements, brought to one kind. Host code has no vectors."""
    require_shape(context, shape)
    numbers = [elements.number(context, aval, "an element of a vector") for aval in avals]
    if context.follows_numpy:
        from treadle.compiler.frontend.static_arrays import dtypes

        type = dtypes.result_type([kind] if kind else [*map(elements.kind_of, numbers)], False)
        numbers, kind = [dtypes.as_type(context, n, type) for n in numbers], (type, False)
    kind = kind or elements.kind_of_all(numbers)
    items = tuple(elements.cast(context, number, kind) for number in numbers)
    indices = itertools.product(*(map(integer, range(size)) for size in shape))
    if context.on_host:
        return _listed(context, tuple(map(integer, shape)), dict(zip(indices, items, strict=True)))
    if len(items) <= REGISTER_LIMIT:
        return Vector(shape, items)
    lifetime = memory.LifetimeMarker(context)
    for index, item in zip(indices, items, strict=True):
        memory.store(context, lifetime.storage(shape, kind), index, item)
    return lifetime.vector()


def _listed(context: Context, sizes: Index, items: dict[Index, Number]) -> Array:
    if len(items) <= REGISTER_LIMIT:
        numbers = Vector(known_sizes(context, sizes), tuple(items.values()))
        return scratch.computed(context, sizes, functools.partial(element, context, numbers), ())
    array = scratch.allocate(context, sizes, elements.kind_of(next(iter(items.values())))[0])
    for index, item in items.items():
        memory.store(context, array, index, item)
    return array


def without_first_axes(context: Context, grid: AbstractValue, count: int) -> AbstractValue:
    """For axes that have one element."""
    return subscripts.get(context, grid, Tuple((Scalar(integer(0), True),) * count))


def copy(context: Context, source: AbstractValue, kind: Kind | None = None) -> AbstractValue:
    """`np.array(source)`."""
    if isinstance(source, TaggedUnion):
        return flow.for_each_alternative(
            context, source, lambda option: copy(context, option, kind)
        )
    if isinstance(source, Scalar | Complex | Vector | Array):
        source = scratch.fused(context, source)

        def converted(index: Index) -> AbstractValue:
            item = element(context, source, index)
            return item if kind is None else elements.cast(context, item, kind)

        return build(context, known_shape(context, source), converted)
    rows = iteration.unpack(context, source)
    if not any(isinstance(row, Tuple | Vector | Array) for row in rows):
        return from_numbers(context, (len(rows),), rows, kind)
    if context.on_host and (nested := _nested_numbers(Tuple(tuple(rows)))):
        return from_numbers(context, *nested, kind)
    grids = [operand(context, row) for row in rows]
    if context.on_host and all(map(sizes_of, grids)):
        whole = calls.call(context, StaticObject(np.stack), (Tuple(tuple(grids)),))
        return whole if kind is None else duplicate(context, whole, kind)
    shapes = {known_shape(context, grid) for grid in grids}
    if len(shapes) > 1:
        listed = ", ".join(map(str, sorted(shapes)))
        context.fail(f"these rows differ in shape: {listed}", remedies.for_number(source))
    if shapes == {()}:
        return from_numbers(context, (len(rows),), [element(context, g, ()) for g in grids], kind)
    stacked = [arrangement.with_axis(grid) for grid in grids if isinstance(grid, Vector | Array)]
    return arrangement.concatenate(context, stacked, kind)


def _nested_numbers(aval: AbstractValue) -> tuple[tuple[int, ...], list[AbstractValue]] | None:
    """The shape and the numbers of lists within lists, if they are regular."""
    if not isinstance(aval, Tuple):
        return ((), [aval]) if isinstance(aval, Number) else None
    rows = [*map(_nested_numbers, aval.items)]
    if not rows or not rows[0] or any(row is None or row[0] != rows[0][0] for row in rows):
        return None
    return (len(rows), *rows[0][0]), [number for row in rows if row for number in row[1]]


def operand(context: Context, aval: AbstractValue) -> AbstractValue:
    """A value as NumPy takes it: tuples and lists turn into vectors."""
    if isinstance(aval, Array) and aval.dtype.kind == "V":
        context.fail(f"cannot compute with {aval.describe()}", "Select one of its fields.")
    if isinstance(aval, Reference | Compound):
        return operators.for_numpy(context, aval)
    return (
        duplicate(context, aval)
        if isinstance(aval, Tuple | Stack)
        else operators.usable(context, aval)
    )


def require_equal(
    context: Context, first: Operand, second: Operand, what: str, exception: str = "ValueError"
) -> Operand:
    """The size that two axes must share, as a constant if either is one."""
    if isinstance(first, Constant) and isinstance(second, Constant) and first != second:
        if context.follows_numpy:
            context.check(FALSE, exception, f"{what}: sizes ", first, " and ", second, " differ")
            raise Unreachable
        context.fail(f"{what}: sizes {first.value} and {second.value} differ")
    if context.frame.checks and first != second:
        same = context.let("eq", first, second)
        context.check(same, exception, f"{what}: sizes ", first, " and ", second, " differ")
    return better_known(context, first, second)


def better_known(context: Context, first: Operand, second: Operand) -> Operand:
    """Of two sizes that are equal, a constant, or else one that can be compiled in."""
    return max(second, first, key=lambda size: (isinstance(size, Constant), can_fix(context, size)))


def broadcast(
    context: Context, avals: Sequence[AbstractValue], exception: str = "ValueError"
) -> tuple[Operand, ...]:
    """The shape that operands broadcast to. Each must then go through `stretched`.

    In a kernel, a size that is known only at run time never stretches.
    """
    if context.follows_numpy:
        from treadle.compiler.frontend.static_arrays import broadcasting

        return broadcasting.common_shape(context, [*map(sizes_of, avals)], exception)
    shape = []
    backwards = (reversed(sizes_of(aval)) for aval in avals)
    for sizes in itertools.zip_longest(*backwards, fillvalue=integer(1)):
        first, *rest = [size for size in sizes if size != integer(1)] or [integer(1)]
        for size in rest:
            first = require_equal(
                context, first, size, "operands cannot be broadcast together", exception
            )
        shape.append(first)
    return tuple(reversed(shape))


def stretched(context: Context, aval: AbstractValue, sizes: Sequence[Operand]) -> AbstractValue:
    """An operand whose elements are to be read by the indices of a shape that it broadcasts to."""
    if not context.follows_numpy:
        return aval
    from treadle.compiler.frontend.static_arrays import broadcasting

    return broadcasting.stretched(context, aval, sizes)


def elementwise(
    context: Context, compute: Callable[..., AbstractValue], *avals: AbstractValue
) -> AbstractValue:
    """`compute` on numbers, or on each element of vectors broadcast together."""
    choices = [(n, aval) for n, aval in enumerate(avals) if isinstance(aval, TaggedUnion)]
    if choices:
        position, choice = choices[0]
        before, after = avals[:position], avals[position + 1 :]
        return flow.for_each_alternative(
            context, choice, lambda option: elementwise(context, compute, *before, option, *after)
        )
    grids = [operand(context, aval) for aval in avals]
    if any(getattr(context.open_arrays.expressions.get(g), "mask", None) for g in grids):
        from treadle.compiler.frontend.static_arrays import masks

        if (selected := masks.elementwise(context, compute, grids)) is not None:
            return selected
    grids = [_stretchable(context, g, [*map(sizes_of, grids)]) for g in grids]
    sizes = broadcast(context, grids)
    grids = [scratch.fused(context, g, True) if _is_read_once(g, sizes) else g for g in grids]
    order = layouts.common_order(grids, len(sizes))
    grids = [stretched(context, grid, sizes) for grid in grids]

    def item(index: Index) -> AbstractValue:
        return compute(*(element(context, grid, index) for grid in grids))

    return make(context, sizes, item, grids, True, order)


def _stretchable(
    context: Context, aval: AbstractValue, others: Sequence[Sequence[Operand]]
) -> AbstractValue:
    """`a[k : k + 1]` with a constant length, where it meets an axis that may be longer."""
    if not isinstance(aval, Array) or context.follows_numpy:
        return aval
    shape = list(aval.shape)
    for back, size in enumerate(reversed(aval.shape), 1):
        if not isinstance(size, Constant) and context.open_arrays.limits.get(size) == 1:
            if any(
                scratch.limit_of(context, each[-back]) != 1 for each in others if back <= len(each)
            ):
                shape[-back] = require_equal(
                    context, size, integer(1), "a slice cannot be broadcast"
                )
    return aval if tuple(shape) == aval.shape else replace(aval, shape=tuple(shape))


def _is_read_once(aval: AbstractValue, sizes: Sequence[Operand]) -> bool:
    own = sizes_of(aval)
    return len(own) == len(sizes) and own.count(integer(1)) == sizes.count(integer(1))


def duplicate(context: Context, source: AbstractValue, kind: Kind | None = None) -> AbstractValue:
    """As `copy`, which need not be a vector."""
    if isinstance(source, TaggedUnion):
        return flow.for_each_alternative(context, source, lambda o: duplicate(context, o, kind))
    if isinstance(source, Stack) and source.slots:
        return _of_stack(context, source, source.slots.capacity, kind)
    if isinstance(source, Tuple) and source.items and isinstance(source.items[0], Array):
        if source.items[0].shape and stay_open(context, source.items[0].shape):
            source = calls.call(context, StaticObject(np.stack), (source,))
    if isinstance(source, Tuple) and not source.items:
        return scratch.allocate(context, (integer(0),), kind[0] if kind else FLOAT64)
    if isinstance(source, Array) and source.dtype.kind == "V" and context.on_host and not kind:
        from treadle.compiler.frontend.host import record_arrays

        return record_arrays.copied(context, source)
    if not isinstance(source, Vector | Array) or kind_of(source)[0].kind == "V":
        source = copy(context, source, kind)
        if not isinstance(source, Vector) or source.shape not in context.open_arrays.in_memory:
            return source
    if context.follows_numpy and kind:
        from treadle.compiler.frontend.static_arrays import dtypes

        return elementwise(context, lambda x: dtypes.converted(context, x, kind[0]), source)
    return elementwise(context, lambda x: elements.cast(context, x, kind) if kind else x, source)


def _of_stack(context: Context, stack: Stack, capacity: int, kind: Kind | None) -> AbstractValue:
    """The array of a list whose length is known only at run time."""
    length = stack.length.operand
    context.open_arrays.bound(length, capacity)

    def row(position: Operand) -> AbstractValue:
        return copy(context, iteration.item(context, stack, position), kind)

    return make(
        context,
        (length, *sizes_of(row(integer(0)))),
        lambda index: element(context, row(index[0]), index[1:]),
    )


def apply(context: Context, function: Any, *avals: AbstractValue) -> AbstractValue:
    """One of NumPy's functions on elements. Python's numbers stay weak within a vector."""
    if context.follows_numpy:
        from treadle.compiler.frontend.static_arrays import dtypes

        return dtypes.apply(context, function, avals)
    if function in _LOGICAL and len(avals) == function.nin:
        if all(isinstance(n, Scalar) and is_logical(elements.kind_of(n)) for n in avals):
            return bools.operate(context, _LOGICAL[function], *avals)
    result = calls.call(context, StaticObject(function), avals)
    kinds = [elements.kind_as_number(context, aval, "an element") for aval in avals]
    if isinstance(result, Scalar | Complex) and all(weak or t == BOOL for t, weak in kinds):
        type = elements.kind_of(result)[0]
        result = elements.cast(context, result, (type, type.bits >= 64))
    if function in (np.where, np.maximum, np.minimum, np.fmax, np.fmin, np.conjugate):
        return bools.kept(result, *avals[function is np.where :])
    return result


def universal(context: Context, function: Any, avals: Sequence[AbstractValue]) -> AbstractValue:
    """One of NumPy's functions of numbers, on vectors that are broadcast together."""
    if getattr(function, "nout", 1) == 2:
        return Tuple(
            tuple(
                elementwise(context, functools.partial(_result, context, function, n), *avals)
                for n in (0, 1)
            )
        )
    return elementwise(context, functools.partial(apply, context, function), *avals)


def _result(context: Context, function: Any, which: int, *avals: AbstractValue) -> AbstractValue:
    return apply(context, function, *avals).children()[which]


def assignable(context: Context, sizes: Sequence[Operand], value: AbstractValue) -> AbstractValue:
    """A value to assign to a place of the given shape, after checking that it broadcasts."""
    value = _stretchable(context, operand(context, value), [sizes])
    if context.follows_numpy:
        from treadle.compiler.frontend.static_arrays import broadcasting

        return broadcasting.fitted(context, value, sizes)
    own = sizes_of(value)
    if len(own) > len(sizes):
        context.fail(f"cannot store {value.describe()} in a place with {len(sizes)} axes")
    for size, room in zip(reversed(own), reversed(sizes), strict=False):
        if size != integer(1):
            require_equal(context, size, room, DOES_NOT_FIT)
    return value


def view_of(vector: Vector, part: AbstractValue, keeps_order: bool = False) -> Vector:
    """Mark a new vector as one that, in NumPy, would share memory with another.

    Unless it `keeps_order` or is given a location, a change to either makes the other unusable.
    """
    assert isinstance(part, Vector)
    is_whole = keeps_order and vector.location.strides is None
    return part.renamed(vector.identities, vector.location if is_whole else None)
