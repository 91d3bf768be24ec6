"""What NumPy calls advanced indexing: subscripts with arrays of indices, or with masks."""

import functools
from collections.abc import Callable, Sequence
from typing import Any, cast

import numpy as np

from treadle.compiler.frontend import calls, elements, subscripts
from treadle.compiler.frontend.context import Context
from treadle.compiler.frontend.static_arrays import indexing, masks, overlap, scratch, vectors
from treadle.compiler.frontend.static_arrays.vectors import Grid, Index, sizes_of
from treadle.compiler.frontend.values import (
    NONE,
    AbstractValue,
    Array,
    Compound,
    Scalar,
    Stack,
    StaticObject,
    Tuple,
    Vector,
    is_none,
    literal,
)
from treadle.compiler.ir.nodes import Operand
from treadle.compiler.ir.promotion import is_logical
from treadle.compiler.ir.types import INT64
from treadle.tuples import NamedTuple

_WHOLE = Compound("slice", (NONE, NONE, NONE))


class _Indices(NamedTuple):
    grid: AbstractValue
    position: int  # in the subscript
    axis: int  # of the owner
    kept: int  # the same axis, after the subscript's other items have been applied


class _Plan(NamedTuple):
    keys: list[AbstractValue]  # with a whole slice for each array of indices
    indices: list[_Indices]
    shape: tuple[Operand, ...]  # that those broadcast to
    place: int  # where that comes among the axes of the result


def _is_mask(aval: AbstractValue) -> bool:
    return (
        isinstance(aval, Vector | Array)
        and bool(sizes_of(aval))
        and is_logical(vectors.kind_of(aval))
    )


def _is_constant(mask: AbstractValue) -> bool:
    return isinstance(mask, Vector) and all(
        getattr(n, "known", None) is not None for n in mask.items or [NONE]
    )


def _as_indices(context: Context, item: AbstractValue) -> AbstractValue:
    if isinstance(item, Tuple) and not item.items:
        return vectors.duplicate(context, item, (INT64, False))
    if isinstance(item, Compound) and item.kind == "range":
        return calls.call(context, StaticObject(np.arange), item.arguments)
    is_list = isinstance(item, Tuple | Stack)
    return vectors.operand(context, item) if is_list else elements.unwrapped(context, item)


def _keys(context: Context, owner: Grid, key: AbstractValue, name: str) -> list[AbstractValue]:
    """One for each axis, and `None`s. A mask of some axes counts for each."""
    given = [_as_indices(context, item) for item in (key.items if type(key) is Tuple else (key,))]
    spread = [item for item in given for _ in range(len(sizes_of(item)) if _is_mask(item) else 1)]
    keys, skipped = subscripts.split_key(context, Tuple(tuple(spread)), len(sizes_of(owner)), name)
    return (
        keys
        if any(map(subscripts.is_ellipsis, keys)) or not skipped
        else [*keys, StaticObject(...)]
    )


def _positions(
    context: Context, mask: AbstractValue, sizes: Sequence[Operand]
) -> Sequence[AbstractValue]:
    """The indices that a mask stands for."""
    masks.matched(context, sizes, mask)
    if isinstance(mask, Vector) and _is_constant(mask):
        found = np.nonzero(np.reshape([getattr(n, "known", 0) for n in mask.items], mask.shape))
        if len(found[0]):
            return [
                vectors.from_numbers(context, (len(f),), [*map(literal, f.tolist())]) for f in found
            ]
    return calls.call(context, StaticObject(np.nonzero), (mask,)).children()


def _plan(context: Context, owner: Grid, keys: list[AbstractValue]) -> _Plan:
    sizes, pending = sizes_of(owner), list[AbstractValue]()
    skipped = len(sizes) - sum(not is_none(k) and not subscripts.is_ellipsis(k) for k in keys)
    basic, indices, axis, kept = list(keys), [], 0, 0
    for position, item in enumerate(keys):
        if subscripts.holds_indices(item):
            if _is_mask(item):
                pending = pending or list(_positions(context, item, sizes[axis:]))
                item = pending.pop(0)
            indices.append(_Indices(item, position, axis, kept))
            basic[position] = _WHOLE
        span = skipped if subscripts.is_ellipsis(item) else 1
        axis += 0 if is_none(item) else span
        kept += 0 if isinstance(item, Scalar) else span
    # Integers count as advanced too. If a slice parts any two, their axes come first.
    advanced = [
        n for n, k in enumerate(keys) if isinstance(k, Scalar) or subscripts.holds_indices(k)
    ]
    together = advanced[-1] - advanced[0] < len(advanced)
    shape = vectors.broadcast(context, [each.grid for each in indices], "IndexError")
    return _Plan(basic, indices, shape, indices[0].kept if together else 0)


def _whole_mask(context: Context, owner: Grid, keys: list[AbstractValue]) -> Grid | None:
    """The mask, if the subscript is one for all axes, after any integers."""
    rest = keys[next(n for n, item in enumerate(keys) if not isinstance(item, Scalar)) :]
    mask = rest[0]
    if not isinstance(mask, Vector | Array) or not _is_mask(mask) or _is_constant(mask):
        return None
    return mask if len(sizes_of(mask)) == len(rest) else None


def _before(context: Context, owner: Grid, keys: list[AbstractValue], name: str) -> Grid:
    integers = tuple(item for item in keys if isinstance(item, Scalar))
    part = subscripts.get(context, owner, Tuple(integers), name) if integers else owner
    assert isinstance(part, Vector | Array)
    return part


class Places(NamedTuple):
    """The elements that a subscript with arrays of indices selects."""

    part: AbstractValue  # what its other items select
    sizes: tuple[Operand, ...]  # of the selection
    indexed: slice  # those of them that the arrays of indices broadcast to
    axes: list[int]  # of `part`, to which those apply
    grids: list[AbstractValue]
    locate: Callable[[Index], list[Operand]]  # from an index of the selection to one of `part`


def _places(
    context: Context,
    owner: Grid,
    plan: _Plan,
    name: str,
    read: Callable[[AbstractValue], AbstractValue],
) -> Places:
    is_whole = all(item is _WHOLE or subscripts.is_ellipsis(item) for item in plan.keys)
    part = owner if is_whole else subscripts.get(context, owner, Tuple(tuple(plan.keys)), name)
    own, taken = sizes_of(part), [each.kept for each in plan.indices]
    others = [size for axis, size in enumerate(own) if axis not in taken]
    grids = [vectors.stretched(context, read(each.grid), plan.shape) for each in plan.indices]
    end, checks = plan.place + len(plan.shape), context.frame.checks

    def locate(index: Index) -> list[Operand]:
        inner = [*index[: plan.place], *index[end:]]
        for each, grid in zip(plan.indices, grids, strict=True):
            given = vectors.element(context, grid, index[plan.place : end])
            inner.insert(
                each.kept,
                subscripts.checked_index(context, sizes_of(owner), each.axis, given, name, checks),
            )
        return inner

    sizes = (*others[: plan.place], *plan.shape, *others[plan.place :])
    return Places(part, sizes, slice(plan.place, end), taken, grids, locate)


def scatter(
    context: Context,
    owner: Array,
    key: AbstractValue,
    value: AbstractValue | None,
    name: str,
    ufunc: Any = None,
) -> None:
    """In host code, `owner[key] = value`, or `ufunc.at(owner, key, value)`."""
    from treadle.compiler.frontend.host import scatters

    keys = _keys(context, owner, key, name)
    read = functools.partial(scatters.apart, context, owner)
    places = _places(context, owner, _plan(context, owner, keys), name, read)
    given = {item for item in keys if subscripts.holds_indices(item)}
    is_unique = len(given) == 1 and _is_mask(given.pop())
    scatters.scatter(context, places, value, ufunc, is_unique)


def get(context: Context, owner: Grid, key: AbstractValue, name: str) -> AbstractValue:
    """`owner[key]`, which is a copy."""
    keys = _keys(context, owner, key, name)
    if mask := _whole_mask(context, owner, keys):
        return masks.get(context, _before(context, owner, keys, name), mask)
    read = functools.partial(scratch.fused, context)
    part, sizes, *_, grids, locate = _places(
        context, owner, _plan(context, owner, keys), name, read
    )
    return vectors.make(
        context, sizes, lambda index: vectors.element(context, part, locate(index)), (part, *grids)
    )


def put(context: Context, owner: Grid, key: AbstractValue, value: AbstractValue, name: str) -> Grid:
    """The owner after `owner[key] = value`. Of indices that repeat, the last counts."""
    keys = _keys(context, owner, key, name)
    if mask := _whole_mask(context, owner, keys):
        part = _before(context, owner, keys, name)
        changed = masks.put(context, part, mask, value)
        if part is owner or scratch.arrays_in(part):
            return changed if part is owner else owner
        assert isinstance(owner, Vector)
        return indexing.replaced(
            context, owner, Tuple(tuple(k for k in keys if isinstance(k, Scalar))), changed, name
        )
    if context.on_host and isinstance(owner, Array):
        scatter(context, owner, key, value, name)
        return owner
    plan = _plan(context, owner, keys)
    own = sizes_of(subscripts.get(context, owner, Tuple(tuple(plan.keys)), name))
    others = [
        size for axis, size in enumerate(own) if all(axis != each.kept for each in plan.indices)
    ]
    sizes = (*others[: plan.place], *plan.shape, *others[plan.place :])
    value = vectors.assignable(context, sizes, value)

    def apart(aval: AbstractValue, shape: Sequence[Operand]) -> AbstractValue:
        """Its elements as they are now, in a shape that it broadcasts to."""
        pairs = (
            (ours, theirs)
            for ours in scratch.arrays_in(owner)
            for theirs in scratch.arrays_in(aval)
        )
        if all(overlap.are_apart(context, *pair) for pair in pairs) and sizes_of(aval) in (
            (),
            shape,
        ):
            return aval
        return vectors.make(context, shape, functools.partial(vectors.element, context, aval))

    grids = [apart(each.grid, sizes_of(each.grid)) for each in plan.indices]
    grids = [vectors.stretched(context, grid, plan.shape) for grid in grids]
    value = apart(value, sizes if others else sizes_of(value))

    def step(index: Index, target: AbstractValue) -> AbstractValue:
        chosen = list(plan.keys)
        for each, grid in zip(plan.indices, grids, strict=True):
            chosen[each.position] = vectors.element(context, grid, index)
        if others and sizes_of(value):
            where = (*[_WHOLE] * plan.place, *(Scalar(n, True) for n in index))
            piece = subscripts.get(context, value, Tuple(where))
        else:
            piece = vectors.element(context, value, index)
        if isinstance(target, Vector):
            return indexing.replaced(context, target, Tuple(tuple(chosen)), piece, name)
        return subscripts.put(context, memory[0], Tuple(tuple(chosen)), piece, name)

    memory = scratch.arrays_in(owner)
    if memory:
        vectors.repeat(context, plan.shape, step)
        return owner
    return cast(Vector, vectors.repeat(context, plan.shape, step, vectors.copy(context, owner)))
