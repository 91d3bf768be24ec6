"""What the functions of arrays are built from. Sizes may be constants or run-time numbers."""

from typing import Any

import numpy as np

from treadle.language.intrinsic import intrinsic
from treadle.language.items import unchecked
from treadle.language.values import unroll


@intrinsic
def tabulated(shape: tuple[int, ...], element: Any, like: Any, reads: Any) -> Any:
    """Only for `tabulate`, whose own variables the loops may hide."""


@intrinsic
def in_parallel(shape: tuple[int, ...], step: Any, turns: Any, alone: bool) -> Any:
    """Likewise for `for_each`."""


@intrinsic
def on_host() -> Any:
    """Whether this is the host code of a `tr.jit` function, whose plain loops are serial."""


@intrinsic
def is_offloaded() -> Any:
    """Whether it is, and its arrays are on an accelerator."""


@intrinsic
def follows_numpy() -> Any:
    """Whether this is any part of a `tr.jit` function, where results have NumPy's types."""


@intrinsic
def in_function_on_cpu() -> Any:
    """Whether it is, and that function was called to run on a CPU."""


@intrinsic
def on_elements(ufunc: Any, *numbers: Any) -> Any:
    """What a ufunc gives for these numbers as elements of arrays."""


@intrinsic
def stretched(a: Any, shape: Any) -> Any:
    """`np.broadcast_to`, as a view."""


@intrinsic
def read_only(a: Any) -> Any:
    """In a `tr.jit` function, a view to which a store raises."""


@intrinsic
def periodic(a: Any) -> Any:
    """Among what a `tabulate` reads, an array whose last subscript wraps at its ends."""


@intrinsic
def sort_by_library(a: Any, axis: int) -> None:
    """NumPy's `a.sort(axis)`, in host code on a CPU."""


def is_small(size: Any, limit: int, *others: Any) -> Any:
    """Whether `size` is a constant up to `limit`, and the other numbers can be constants."""
    return False


@intrinsic
def known(number: Any, role: str) -> Any:
    """An integer as a constant. It is an error if it cannot be one."""


@intrinsic
def is_one(size: Any) -> Any:
    """Whether a size is 1, as a constant."""


@intrinsic
def is_numeric(value: Any) -> Any:
    """Whether it is a number or an array, and so no function."""


@intrinsic
def refuse(cause: str) -> Any:
    """Raise a `CompileError` at the user's call."""


@intrinsic
def in_library(function: Any, /, *given: Any, **named: Any) -> Any:
    """Have Python call one of Treadle's functions as a heavy routine. Only host code can."""


@intrinsic
def rearranged(a: Any, *groups: tuple[int, ...]) -> Any:
    """A view, each of whose axes runs along a group of those of `a` at once."""


def tabulate(shape: Any, element: Any, like: Any = None, reads: Any = None) -> Any:
    """A new array of `element(index)`, with no bounds checks, and the type of any `like`.

    It can be fused with what follows, given all the arrays that it `reads`.
    """
    with unchecked():
        return tabulated(shape, element, like, reads)


def for_each(shape: Any, step: Any, turns: Any = 1, alone: bool = False) -> None:
    """`step(index)` in any order or at once, with no bounds checks.

    Each step's loops make about so many `turns`. If it is `alone`, SIMD lanes go along those.
    """
    with unchecked():
        in_parallel(shape, step, turns, alone)


def steps(size: Any, limit: int, *bounds: Any) -> Any:
    """`range(*bounds)`, unrolled if `size` is a constant up to `limit`, to keep to registers."""
    return unroll(range(*bounds)) if is_small(size, limit, *bounds) else range(*bounds)


def as_tuple(items: Any) -> Any:
    return tuple(items) if np.ndim(items) else (items,)


def axis_of(rank: int, axis: Any) -> int:
    number: int = known(axis, "an axis")
    if not -rank <= number < rank:
        refuse(f"an array of {rank} dimension(s) has no axis {number}")
    return number % rank


def axes_of(rank: int, axes: Any) -> tuple[int, ...]:
    """All of them, for None."""
    return tuple(axis_of(rank, axis) for axis in (range(rank) if axes is None else as_tuple(axes)))


def with_item(items: tuple[Any, ...], position: int, item: Any) -> tuple[Any, ...]:
    return (*items[:position], item, *items[position + 1 :])


def along(axis: int, key: Any) -> tuple[Any, ...]:
    """The subscript that applies `key` to one axis."""
    return (*(slice(None),) * axis, key)


def with_axis(a: Any, axis: Any) -> tuple[Any, int]:
    """An array and one of its axes. None stands for the only axis of the flattened array."""
    array = np.atleast_1d(a)
    if axis is None:
        return (array if array.ndim == 1 else array.ravel() if on_host() else array.flatten()), 0
    return array, axis_of(array.ndim, axis)


def on_lines(change: Any, axis: int, *arrays: Any) -> None:
    """`change(*lines)`, for each line that runs along an axis of arrays of one shape."""
    first = arrays[0]
    if first.ndim == 1:
        change(*arrays)
        return
    other = 0 if axis else first.ndim - 1
    for k in steps(first.size, 16, first.shape[other]):
        on_lines(change, max(axis - 1, 0), *[array[along(other, k)] for array in arrays])


def is_inexact(a: Any) -> bool:
    return a.dtype.kind in ("f", "c")


def as_inexact(a: Any) -> Any:
    array = np.asarray(a)
    return array if is_inexact(np.atleast_1d(array)) else array * 1.0
