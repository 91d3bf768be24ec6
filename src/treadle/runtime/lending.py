"""Gives a function's results as arrays of the library whose arrays came in."""

import sys
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from treadle.capture.adapters import adapted
from treadle.capture.arrays import ARRAYS, ELEMENT_TYPES, AnyArray, DeviceArray, address_of
from treadle.registry import HOST
from treadle.runtime.transfer import Mover, arrays_in

# Each library's module and class of arrays, and the module with its `from_dlpack`.
_LIBRARIES = (
    ("torch", "Tensor", "torch"),
    ("cupy", "ndarray", "cupy"),
    ("jax", "Array", "jax.numpy"),
)
_PLAIN = frozenset({np.ndarray, int, float, bool})

Lender = tuple[Any, AnyArray, str]  # an array, its view, and the module with its `from_dlpack`


def _library_of(value: object) -> str | None:
    for name, cls, own in _LIBRARIES:
        if name in sys.modules and isinstance(value, getattr(sys.modules[name], cls, ())):
            return own
    return None


def lenders_in(arguments: Sequence[Any]) -> list[Lender]:
    """Each array of those libraries."""
    is_loaded = any(name in sys.modules for name, *_ in _LIBRARIES)
    if not is_loaded or _PLAIN.issuperset(map(type, arguments)):
        return []
    return lenders_among(arrays_in(tuple(arguments)))


def lenders_among(pairs: Iterable[tuple[Any, AnyArray]]) -> list[Lender]:
    return [(given, view, own) for given, view in pairs if (own := _library_of(given))]


def are_among(lenders: Sequence[Lender], views: Sequence[AnyArray]) -> bool:
    return {_layout(view) for _, view, _ in lenders} <= {*map(_layout, views)}


def as_lent(result: Any, lenders: Sequence[Lender]) -> Any:
    """The result, with its arrays as the first lender's library has them. They are not copied."""
    if isinstance(result, ARRAYS) and result.dtype.names is None:
        return _lent(result, lenders)
    return (
        result
        if isinstance(result, float | np.generic)
        else _Converter(lenders).moved_whole(result)
    )


def _lent(array: Any, lenders: Sequence[Lender]) -> Any:
    """DLPack's borrowers take no array that runs backwards, or that they could not write."""
    layout, library = _layout(array), lenders[0][2]
    for given, view, _ in lenders:
        if _layout(view) == layout:
            return given
    is_fixed = isinstance(array, np.ndarray) and not array.flags.writeable
    if is_fixed or min((0, *array.strides)) < 0:
        array = array.copy()
    owner = getattr(array._memory, "owner", None) if isinstance(array, DeviceArray) else None
    own = _VIEWERS[library](owner, array) if _library_of(owner) == library else None
    return sys.modules[library].from_dlpack(array) if own is None else own


def _cupy_view(owner: Any, array: DeviceArray) -> Any:
    start = owner.data + (array._pointer - owner.data.ptr)
    return sys.modules["cupy"].ndarray(array.shape, array.dtype, start, array.strides)


def _pytorch_view(owner: Any, array: DeviceArray) -> Any:
    """None unless it lies on whole elements of the tensor's storage."""
    torch, storage, size = sys.modules["torch"], owner.untyped_storage(), array.dtype.itemsize
    steps = (array._pointer - storage.data_ptr(), *array.strides)
    if any(step % size for step in steps):
        return None
    offset, *strides = (step // size for step in steps)
    view = torch.empty(0, dtype=getattr(torch, ELEMENT_TYPES[array.dtype]), device=owner.device)
    return view.set_(storage, offset, array.shape, strides)


# These view the memory of one of the library's own arrays.
_VIEWERS = {"cupy": _cupy_view, "torch": _pytorch_view}


def _layout(array: AnyArray) -> tuple[Any, ...]:
    return address_of(array), array.dtype, array.shape, array.strides


class _Converter(Mover):
    def __init__(self, lenders: Sequence[Lender]) -> None:
        super().__init__(HOST)
        self._lenders = lenders

    def look_at(self, item: Any) -> tuple[Any, list[Any]]:
        return (None, []) if adapted(item) is not item else super().look_at(item)

    def must_move(self, array: AnyArray, in_field: bool) -> bool:
        return array.dtype.names is None

    def move_aliases(self) -> None:
        """Views need no care, since nothing is copied."""

    def move_array(self, array: Any) -> Any:
        return _lent(array, self._lenders)
