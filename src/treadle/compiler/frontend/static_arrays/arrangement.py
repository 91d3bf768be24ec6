"""Joins vectors and arrays, and gives views of them with their axes in another order."""

import functools
import itertools
import math
from collections.abc import Sequence
from dataclasses import replace

from treadle.compiler.frontend import (
    elements,
)
from treadle.compiler.frontend.aliases import strides_of
from treadle.compiler.frontend.context import Context
from treadle.compiler.frontend.static_arrays import memory, vectors
from treadle.compiler.frontend.values import (
    AbstractValue,
    Array,
    Vector,
    literal,
)
from treadle.compiler.ir.nodes import Operand, integer
from treadle.compiler.ir.promotion import Kind


def with_axis(grid: Vector | Array) -> Vector | Array:
    """`grid[None]`."""
    if isinstance(grid, Array):
        return replace(grid, shape=(integer(1), *grid.shape), strides=(integer(0), *grid.strides))
    storage = grid.storage and with_axis(grid.storage)
    assert not isinstance(storage, Vector)
    return replace(grid, shape=(1, *grid.shape), storage=storage)


def concatenate(
    context: Context, grids: Sequence[Vector | Array], kind: Kind | None = None
) -> Vector | Array:
    """Grids that agree on their other axes, one after another along the first."""
    shapes = [vectors.known_shape(context, grid) for grid in grids]
    shape = (sum(each[0] for each in shapes), *shapes[0][1:])
    vectors.require_shape(context, shape)
    kind = kind or common_kind(context, grids)
    if math.prod(shape) <= vectors.REGISTER_LIMIT:
        numbers = [
            vectors.element(context, grid, tuple(map(integer, index)))
            for grid, own in zip(grids, shapes, strict=True)
            for index in itertools.product(*map(range, own))
        ]
        return vectors.from_numbers(context, shape, numbers, kind)
    lifetime = memory.LifetimeMarker(context)
    write_in_turn(context, lifetime.storage(shape, kind), grids)
    return lifetime.vector()


def common_kind(context: Context, grids: Sequence[Vector | Array]) -> Kind:
    """The kind that holds the elements of them all."""
    if context.follows_numpy:
        from treadle.compiler.frontend.static_arrays import dtypes

        return (dtypes.result_type([*map(vectors.kind_of, grids)], False), False)
    small = [item for g in grids if isinstance(g, Vector) for item in g.items]
    kinds = [vectors.kind_of(g) for g in grids if isinstance(g, Array) or g.storage]
    small += [elements.cast(context, literal(0), each) for each in kinds if not each[1]]
    kinds += [elements.kind_of_all(small)] if small else []
    return functools.reduce(elements.joined_kind, kinds)


def write_in_turn(
    context: Context, rest: Array, grids: Sequence[AbstractValue], axis: int = 0
) -> None:
    """Store grids one after another along an axis."""
    for grid in grids:
        sizes = vectors.sizes_of(grid)
        memory.write(context, replace(rest, shape=sizes), grid)
        passed = context.let("mul", sizes[axis], rest.strides[axis])
        rest = replace(rest, offset=context.let("add", rest.offset, passed))


def transposed(context: Context, vector: Vector) -> AbstractValue:
    """`vector.T`, which is a view."""
    return rearranged(context, vector, [[axis] for axis in reversed(range(len(vector.shape)))])


def rearranged(
    context: Context, grid: Vector | Array, groups: Sequence[Sequence[int]]
) -> Vector | Array:
    """A view, each of whose axes runs along a group of the grid's at once, as a diagonal does."""

    def merged(operation: str, parts: Sequence[Operand]) -> tuple[Operand, ...]:
        combine = functools.partial(context.let, operation)
        return tuple(functools.reduce(combine, [parts[n] for n in group]) for group in groups)

    if [list(group) for group in groups] == [[axis] for axis in range(len(grid.shape))]:
        return grid
    sizes = merged("min", vectors.sizes_of(grid))
    if isinstance(grid, Array):
        return replace(grid, shape=sizes, strides=merged("add", grid.strides))
    shape = vectors.known_sizes(context, sizes)
    if grid.storage is not None and math.prod(shape) > vectors.REGISTER_LIMIT:
        storage = replace(grid.storage, shape=sizes, strides=merged("add", grid.storage.strides))
        view = replace(grid, shape=shape, storage=storage)
    else:
        places = {axis: n for n, group in enumerate(groups) for axis in group}
        order = [places[axis] for axis in sorted(places)]
        view = vectors.view_of(
            grid,
            vectors.build(
                context, shape, lambda i: vectors.element(context, grid, [i[n] for n in order])
            ),
        )
    view.location = grid.location._replace(strides=merged("add", strides_of(grid)))
    return view
