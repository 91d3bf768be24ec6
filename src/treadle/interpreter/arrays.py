"""Loads from and stores to elements of arrays, each checked for bounds and for races."""

import types
from typing import Any

import numpy as np

from treadle.interpreter import frames, races, scalars
from treadle.interpreter.races import Array


def locate(array: Array, key: Any, name: str) -> tuple[int, ...] | Array:
    """The index of the element, or the view, that a subscript selects.

    `name` is what the source calls the array, if it has a plain name.
    """
    keys = key if isinstance(key, tuple) else (key,)
    used = sum(part is not None and part is not Ellipsis for part in keys)
    if used > array.ndim:
        raise IndexError(f"too many indices: {used}, for an array of shape {array.shape}")
    index, axis = [], 0
    for part in keys:
        if part is Ellipsis:
            axis += array.ndim - used
        elif part is not None:
            if not isinstance(part, slice):
                index.append(_position(array, axis, part, name))
            axis += 1
    return tuple(index) if len(index) == len(keys) == array.ndim else array[keys]


def _position(array: Array, axis: int, given: Any, name: str) -> int:
    if not isinstance(given, int | np.integer) or isinstance(given, bool):
        raise TypeError(f"an index must be an integer, not {type(given).__name__}")
    position, size = int(given), array.shape[axis]
    if not -size <= position < size:
        place = frames.here()
        raise IndexError(
            f"index {position} is out of bounds for axis {axis} of {_called(name)} with shape "
            f'{array.shape}\n  File "{place.file}", line {place.line}'
        )
    return int(position % size)


def _called(name: str) -> str:
    return f"`{name}`" if name else "an array"


def load(array: Array, index: tuple[int, ...], name: str) -> Any:
    races.record(races.READ, array, index, name)
    return element(array, index)


def element(array: Array, index: tuple[int, ...]) -> Any:
    number = array[index]
    return bool(number) if isinstance(number, np.bool_) else number


def store(array: Array, index: tuple[int, ...], value: Any, name: str) -> None:
    require_writable(array, name)
    number = scalars.convert(value, array.dtype.type)
    races.record(races.WRITE, array, index, name, number)
    array[index] = number


def require_writable(array: Array, name: str) -> None:
    if not array.flags.writeable:
        raise ValueError(
            f"{_called(name)} is read-only, but the kernel stores to it. Pass a writable copy."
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
    interface = {"version": 3, "shape": shape, "strides": strides, "typestr": f"|V{dtype.itemsize}"}
    interface["data"] = (address + offset, read_only)
    holder = types.SimpleNamespace(__array_interface__=interface, owner=array)
    new = np.asarray(holder).view(dtype, type(array))
    if isinstance(new, races.Scratch):
        new.__array_finalize__(array)
    return new
