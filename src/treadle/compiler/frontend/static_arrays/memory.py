"""Gives large vectors private memory, and stores vectors there and in arrays."""

import functools
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import cast

from treadle.compiler.frontend import accesses, groups
from treadle.compiler.frontend.context import Context, Unreachable
from treadle.compiler.frontend.static_arrays import overlap, vectors
from treadle.compiler.frontend.values import NONE, AbstractValue, Array, Vector
from treadle.compiler.ir.nodes import Address, Constant, LifetimeStart, Operand, integer
from treadle.compiler.ir.promotion import Kind
from treadle.compiler.ir.types import Type


def allocate(context: Context, shape: tuple[int, ...], type: Type) -> Array:
    """Private memory for a vector. A `LifetimeMarker` must come before each new content."""
    storage = groups.allocate(context, "private", shape, type)
    context.vector_memory.add(storage.pointer)
    return storage


class LifetimeMarker:
    """Marks where a new vector begins to need memory, which may be before its type is known."""

    def __init__(self, context: Context) -> None:
        self._context = context
        self._marker = LifetimeStart(context.at)
        self._made: Vector | None = None
        context.emit(self._marker)

    def reuse(self, storage: Array) -> None:
        self._context.lifetime_starts[self._marker] = storage.pointer

    def storage(self, shape: tuple[int, ...], kind: Kind) -> Array:
        """The new vector's memory. A loop may be compiled twice: the last request counts."""
        if self._made is None or (self._made.shape, vectors.kind_of(self._made)) != (shape, kind):
            vectors.require_shape(self._context, shape)
            self._made = Vector(shape, (), allocate(self._context, shape, kind[0]), kind[1])
        assert self._made.storage is not None
        self.reuse(self._made.storage)
        return self._made.storage

    def vector(self) -> Vector:
        if self._made is None:  # Every item raises on the way.
            raise Unreachable
        return self._made


def store(
    context: Context, storage: Array, index: Sequence[Operand], number: AbstractValue
) -> None:
    address = accesses.address_of(storage, index, storage.strides)
    accesses.store(context, storage, address, number)


def visit(
    context: Context,
    target: Array,
    source: AbstractValue,
    use: Callable[[Address, AbstractValue], object],
) -> None:
    """`use` each address of `target` with its element of a source that broadcasts to it."""

    def step(index: Sequence[Operand], _: AbstractValue) -> AbstractValue:
        use(
            accesses.address_of(target, index, target.strides),
            vectors.element(context, source, index),
        )
        return NONE

    # A small source is unrolled even where only a check has fixed the target's shape.
    sizes = list(target.shape)
    for axis, size in enumerate(reversed(vectors.sizes_of(source)), 1):
        sizes[-axis] = sizes[-axis] if size == integer(1) else size
    vectors.repeat(context, sizes, step)


def write(context: Context, target: Array, source: AbstractValue) -> None:
    """Store a number or a grid that broadcasts to `target` and does not overlap it."""
    if context.on_host:
        from treadle.compiler.frontend.host import loops, stores

        return stores.write(context, target, source, loops.APART)
    return visit(context, target, source, functools.partial(accesses.store, context, target))


def assign(context: Context, target: Array, value: AbstractValue) -> None:
    """`target[...] = value`."""
    source = vectors.assignable(context, target.shape, value)
    if context.on_host:
        from treadle.compiler.frontend.host import stores

        own = (*[integer(1)] * len(target.shape), *vectors.sizes_of(source))[::-1]
        pairs = zip(target.shape[::-1], own, strict=False)
        shape = [n if isinstance(n, Constant) and n.value > 1 else room for room, n in pairs]
        return stores.assign(context, replace(target, shape=tuple(shape[::-1])), source)
    return overlap.visit(
        context, target, source, functools.partial(accesses.store, context, target)
    )


def at_each_address(
    context: Context,
    target: Array,
    values: Sequence[AbstractValue],
    compute: Callable[..., AbstractValue],
) -> AbstractValue:
    """The vector of `compute(address, *elements)`, for values that have the shape of `target`."""
    values = [vectors.copy(context, v) if isinstance(v, Array) else v for v in values]
    shape = vectors.known_sizes(context, vectors.broadcast(context, values))
    if len(shape) != len(target.shape):
        context.fail(f"a value of shape {shape} does not match {target.describe()}")
    for size, room in zip(shape, target.shape, strict=True):
        vectors.require_equal(context, integer(size), room, vectors.DOES_NOT_FIT)

    def each(index: Sequence[Operand]) -> AbstractValue:
        numbers = (vectors.element(context, value, index) for value in values)
        return compute(accesses.address_of(target, index, target.strides), *numbers)

    return vectors.build(context, shape, each)


def copy_at_once(context: Context, pairs: Sequence[tuple[Vector, Vector]]) -> None:
    """Give each target in private memory what its source held before any of them changed."""
    pending = [
        (target.storage, source)
        for target, source in pairs
        if target.storage and target.storage is not source.storage
    ]
    while pending:
        read = {source.storage.pointer for _, source in pending if source.storage}
        free = [n for n, (target, _) in enumerate(pending) if target.pointer not in read]
        if free:
            target, source = pending.pop(free[0])
            LifetimeMarker(context).reuse(target)
            write(context, target, source)
            continue
        written = {target.pointer for target, _ in pending}
        for position, (target, source) in enumerate(pending):
            if source.storage and source.storage.pointer in written:  # Break a cycle.
                pending[position] = (target, cast(Vector, vectors.copy(context, source)))
                break
