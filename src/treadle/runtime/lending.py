"""Gives a function's results as arrays of the library whose arrays came in."""

import sys
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from treadle.capture.adapters import adapted
from treadle.capture.arrays import AnyArray, address_of
from treadle.registry import HOST
from treadle.runtime.transfer import Mover, arrays_in

# Each library's module and class of arrays, and the module with its `from_dlpack`.
_LIBRARIES = (
    ("torch", "Tensor", "torch"),
    ("cupy", "ndarray", "cupy"),
    ("jax", "Array", "jax.numpy"),
)
_PLAIN = frozenset({np.ndarray, int, float, bool})

Lender = tuple[Any, AnyArray, Callable[[Any], Any]]


def lenders_in(arguments: Sequence[Any]) -> list[Lender]:
    """Each array of those libraries, with its view, and what makes another like it."""
    loaded = [(getattr(sys.modules.get(name), cls, None), own) for name, cls, own in _LIBRARIES]
    classes = {cls: sys.modules[own].from_dlpack for cls, own in loaded if cls is not None}
    if not classes or _PLAIN.issuperset(map(type, arguments)):
        return []
    pairs = arrays_in(tuple(arguments))
    return [
        (a, view, make) for a, view in pairs for cls, make in classes.items() if isinstance(a, cls)
    ]


def as_lent(result: Any, lenders: Sequence[Lender]) -> Any:
    """The result, with its arrays as the first lender's library has them. They are not copied."""
    return _Converter(lenders).moved_whole(result)


def _layout(array: AnyArray) -> tuple[Any, ...]:
    return address_of(array), array.dtype, array.shape, array.strides


class _Converter(Mover):
    def __init__(self, lenders: Sequence[Lender]) -> None:
        super().__init__(HOST)
        self._given = {_layout(view): array for array, view, _ in lenders}
        self._make = lenders[0][2]

    def look_at(self, item: Any) -> tuple[Any, list[Any]]:
        return (None, []) if adapted(item) is not item else super().look_at(item)

    def must_move(self, array: AnyArray, in_field: bool) -> bool:
        return array.dtype.names is None

    def move_aliases(self) -> None:
        """Views need no care, since nothing is copied."""

    def move_array(self, array: Any) -> Any:
        """DLPack's borrowers take no array that runs backwards, or that they could not write."""
        if (given := self._given.get(_layout(array))) is not None:
            return given
        is_fixed = isinstance(array, np.ndarray) and not array.flags.writeable
        return self._make(array.copy() if is_fixed or min((0, *array.strides)) < 0 else array)
