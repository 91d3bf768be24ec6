"""Loads from and stores to elements of arrays, each checked for bounds and for races."""

from typing import Any

import numpy as np

from treadle.compiler.ir.promotion import Weak
from treadle.compiler.ir.types import Type
from treadle.debug import frames, races, scalars
from treadle.debug.races import Array
from treadle.runtime.layouts import array_at


class Vector(np.ndarray[Any, Any]):
    """A small vector or matrix, or a copied record. It is a value, so it takes part in no race."""

    weak: Weak  # whether its elements are Python numbers

    seen: Any  # the class of its elements, if a join has made that another than its memory's

    def __array_finalize__(self, source: Any) -> None:
        self.weak, self.seen = getattr(source, "weak", False), getattr(source, "seen", None)

    def seen_as(self, kind: Any) -> "Vector":
        """With elements of another class, in the same memory if that holds them."""
        if not self.holds(kind):
            return Vector.of(self, kind)
        view = self.view()
        view.seen = kind
        return view

    def holds(self, kind: Any) -> bool:
        """Whether its memory has room for any number of a class."""
        dtype = np.dtype(int if issubclass(kind, scalars.Exact) else kind)
        return bool(dtype.kind == self.dtype.kind and dtype.itemsize <= self.dtype.itemsize)

    def plain(self) -> "Vector":
        """With the memory that its elements call for, and so perhaps a copy."""
        return self if self.seen is None else Vector.of(self, self.seen)

    @classmethod
    def of(cls, numbers: Any, kind: Any) -> "Vector":
        weak = scalars.kind_of(kind)[1]
        dtype = np.dtype(int if issubclass(kind, scalars.Exact) else kind)
        vector = np.array(numbers, dtype if weak else None).astype(dtype).view(cls)
        vector.weak, vector.seen = weak, None
        return vector

    @property
    def kind(self) -> Any:
        if self.seen is not None:
            return self.seen
        if isinstance(self.weak, Type):
            return scalars.exact_class(self.weak)
        number = self.dtype.type()
        return scalars.kind_of_class(type(number.item() if self.weak else number))


def is_record(value: Any) -> bool:
    """As in NumPy, one element of a structured array is a view."""
    return isinstance(value, np.ndarray) and not value.ndim and value.dtype.names is not None


def holds_indices(key: Any) -> bool:
    """Whether a subscript has an array of indices, or a mask."""
    parts = key if isinstance(key, tuple) else (key,)
    return any(isinstance(part, list | range | tuple | np.ndarray) for part in parts)


def locate(array: Array, key: Any, name: str) -> tuple[Array, tuple[int, ...] | None]:
    """An array and the index of a number in it, or else the view that a subscript selects.

    `name` is what the source calls the array, if it has a plain name.
    """
    if is_record(array) and isinstance(key, int | np.integer):
        key = (array.dtype.names or ())[key]
    if isinstance(key, str):
        field = array[key]
        return field, None if field.ndim or field.dtype.names else ()
    keys = key if isinstance(key, tuple) else (key,)
    used = sum(part is not None and part is not Ellipsis for part in keys)
    if used > array.ndim:
        raise IndexError(f"too many indices: {used}, for an array of shape {array.shape}")
    index: list[int] = []
    axis = 0
    for part in keys:
        if part is Ellipsis:
            axis += array.ndim - used
        elif part is not None:
            if not isinstance(part, slice):
                index.append(_position(array, axis, part, name))
            axis += 1
    if not len(index) == len(keys) == array.ndim:
        return array[keys], None
    return (element_view(array, tuple(index)), None) if array.dtype.names else (array, tuple(index))


def element_view(array: Any, index: tuple[int, ...]) -> Any:
    return array[(*index, ...)]


def _position(array: Array, axis: int, given: Any, name: str) -> int:
    if not isinstance(given, int | np.integer) or isinstance(given, bool):
        raise TypeError(f"an index must be an integer, not {type(given).__name__}")
    position, size = int(given), array.shape[axis]
    if not -size <= position < size:
        raise out_of_bounds(
            f"index {position} is out of bounds for axis {axis} of {called(name)} with shape "
            f"{array.shape}"
        )
    return int(position % size)


def out_of_bounds(message: str) -> Exception:
    place = frames.here()
    return frames.located(IndexError(f'{message}\n  File "{place.file}", line {place.line}'))


def called(name: str) -> str:
    return f"`{name}`" if name else "an array"


def load(array: Array, index: tuple[int, ...], name: str) -> Any:
    if isinstance(array, Vector):
        return array.kind(array[index])
    races.record(races.READ, array, index, name)
    number = array[index]
    return bool(number) if isinstance(number, np.bool_) else number


def store(array: Array, index: tuple[int, ...], value: Any, name: str) -> None:
    require_writable(array, name)
    number = scalars.convert(value, array.dtype.type)
    if not isinstance(array, Vector):
        races.record(races.WRITE, array, index, name, number)
    array[index] = number


def require_writable(array: Array, name: str) -> None:
    if not array.flags.writeable:
        raise ValueError(
            f"{called(name)} is read-only, but the kernel stores to it. Pass a writable copy."
        )


def view(
    array: Array,
    offset: int,
    dtype: np.dtype[Any],
    shape: tuple[int, ...],
    strides: tuple[int, ...],
) -> Array:
    """Another layout on an array's memory, starting `offset` bytes from its first element."""
    address, read_only = array.__array_interface__["data"]
    new = array_at(address + offset, dtype, shape, strides, array, not read_only).view(type(array))
    new.__array_finalize__(array)
    return new
