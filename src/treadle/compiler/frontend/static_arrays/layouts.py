"""The order of an array's axes in memory. As in NumPy, a result takes that of its operands."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import TypeAlias, TypeVar

from treadle.compiler.frontend import sizes as known_sizes
from treadle.compiler.frontend.context import Context
from treadle.compiler.frontend.values import AbstractValue, Array
from treadle.compiler.ir.nodes import TRUE, Constant, Operand, integer

# The axes, from the outermost to that along which elements are neighbours. Empty is C order.
Order: TypeAlias = tuple[int, ...]
_Item = TypeVar("_Item")
_ONE = integer(1)


def fortran(rank: int) -> Order:
    return tuple(range(rank))[::-1] if rank > 1 else ()


def permuted(items: Sequence[_Item], order: Order) -> tuple[_Item, ...]:
    return tuple(items[axis] for axis in order) if order else tuple(items)


def restored(items: Sequence[_Item], order: Order) -> tuple[_Item, ...]:
    """The inverse of `permuted`."""
    return permuted(items, tuple(map(order.index, range(len(order)))))


def _long_axes(array: Array) -> list[int]:
    return [axis for axis, size in enumerate(array.shape) if size != _ONE]


def order_of(array: Array) -> Order:
    """As far as its constant strides show."""
    axes, rank = _long_axes(array), len(array.shape)
    steps = ((n, array.strides[n]) for n in axes)
    unit = [n for n, s in steps if isinstance(s, Constant) and abs(s.value) == array.dtype.size]
    if not unit or unit[-1] == axes[-1]:
        return ()
    return fortran(rank) if unit[0] == axes[0] else (*sorted({*range(rank)} - {unit[0]}), unit[0])


def common_order(avals: Sequence[AbstractValue], rank: int) -> Order:
    """That of some operands' result. Where they differ, it is C's."""
    orders = {order_of(a) for a in avals if isinstance(a, Array) and len(_long_axes(a)) > 1}
    order = orders.pop() if len(orders) == 1 else ()
    return order if len(order) == rank else ()


def packed_strides(
    context: Context, sizes: Sequence[Operand], step: Operand, order: Order = ()
) -> tuple[Operand, ...]:
    strides = [step]
    for size in permuted(sizes, order)[:0:-1]:
        strides.insert(0, context.let("mul", strides[0], size))
    return restored(strides[: len(sizes)], order)


def are_equal(context: Context, first: Operand, second: Operand) -> Operand:
    """For sizes and strides, which are often the same product worked out twice."""
    is_same = known_sizes.spelling(context, first) == known_sizes.spelling(context, second)
    return TRUE if is_same else context.let("eq", first, second)


def is_packed(context: Context, array: Array, order: Order = ()) -> Operand:
    """NumPy's `c_contiguous`, or that for another order."""
    let, holds, is_empty = context.let, list[Operand](), list[Operand]()
    wanted = packed_strides(context, array.shape, integer(array.dtype.size), order)
    for size, own, stride in zip(array.shape, array.strides, wanted, strict=True):
        if (same := are_equal(context, own, stride)) != TRUE:
            holds.append(let("or", same, let("eq", size, _ONE)))
        is_empty.append(let("eq", size, integer(0)))
    result: Operand = TRUE
    for each in holds:
        result = let("and", result, each)
    for each in is_empty:
        result = let("or", result, each)
    return result


def as_packed(context: Context, array: Array, shape: Sequence[Operand], order: Order = ()) -> Array:
    """A view of a packed array, in a shape of the same size."""
    strides = packed_strides(context, shape, integer(array.dtype.size), order)
    return replace(array, shape=tuple(shape), strides=strides)


def in_order(
    order: Order, step: Callable[[tuple[Operand, ...]], _Item]
) -> Callable[[tuple[Operand, ...]], _Item]:
    """A function of an index, as one of that index `permuted`."""
    return lambda index: step(restored(index, order))
