"""Host code's whole arrays of records, which it makes and moves as arrays of words.

Words have no derivative, so a function that is being differentiated moves each field.
"""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any, cast

from treadle.compiler.frontend import accesses, elements, records, subscripts
from treadle.compiler.frontend.context import Context
from treadle.compiler.frontend.host import memory
from treadle.compiler.frontend.static_arrays import striding
from treadle.compiler.frontend.values import (
    NONE,
    AbstractValue,
    Array,
    Compound,
    StaticObject,
    Tuple,
    literal,
)
from treadle.compiler.ir.nodes import Operand, integer
from treadle.compiler.ir.types import UINT8, UINT32, UINT64, Type


def _word_of(record: Type) -> Type:
    return next(word for word in (UINT64, UINT32, UINT8) if record.size % word.size == 0)


def _words(array: Array) -> Array:
    """A view with one more axis. A record may be less aligned than its words would be."""
    word = _word_of(array.dtype)
    shape = (*array.shape, integer(array.dtype.size // word.size))
    strides = (*array.strides, integer(word.size))
    return replace(array, dtype=word, shape=shape, strides=strides, aligned=False, narrow=False)


def _as_records(context: Context, words: AbstractValue, type: Type) -> Array:
    packed = striding.contiguous(context, cast(Array, words))
    return replace(packed, dtype=type, shape=packed.shape[:-1], strides=packed.strides[:-1])


def _pieces(context: Context, array: Array) -> list[Array]:
    """Views that between them have all that the records hold, each with axes of its own last."""
    layout: Any = elements.numpy_dtype(array.dtype)
    if not (context.derivative_modes and layout.names):
        return [_words(array) if layout.names else array]
    found = []
    for name in layout.names:
        dtype, offset = layout.fields[name][:2]
        if elements.type_of(dtype.base):
            found += _pieces(context, records.view(context, array, StaticObject(name)))
        else:
            shape, strides = (*array.shape, integer(dtype.itemsize)), (*array.strides, integer(1))
            start = context.let("add", array.offset, integer(offset))
            found.append(replace(array, dtype=UINT8, offset=start, shape=shape, strides=strides))
    return found


def _within(key: AbstractValue, array: Array, piece: Array) -> Tuple:
    own = [Compound("slice", (NONE,) * 3)] * (len(piece.shape) - len(array.shape))
    return Tuple((*(key.items if type(key) is Tuple else (key,)), *own))


def make(context: Context, sizes: Sequence[Operand], type: Type, is_zeroed: bool) -> Array:
    array = memory.allocate(context, sizes, type)
    for piece in _pieces(context, array) if is_zeroed else ():
        accesses.fill(context, piece, literal(0))
    return array


def _joined(context: Context, like: Array, pieces: Sequence[AbstractValue]) -> Array:
    """A new array from new pieces, of which the first tells its shape."""
    if not context.derivative_modes:
        return _as_records(context, pieces[0], like.dtype)
    shape, own = (
        cast(Array, pieces[0]).shape,
        len(_pieces(context, like)[0].shape) - len(like.shape),
    )
    array = memory.allocate(context, shape[: len(shape) - own], like.dtype)
    for pair in zip(_pieces(context, array), pieces, strict=True):
        accesses.fill(context, *pair)
    return array


def copied(context: Context, array: Array) -> Array:
    return _joined(context, array, [striding.copied(context, p) for p in _pieces(context, array)])


def assign(context: Context, target: Array, source: Array) -> None:
    for pair in zip(_pieces(context, target), _pieces(context, source), strict=True):
        accesses.fill(context, *pair)


def get(context: Context, array: Array, key: AbstractValue, name: str) -> Array:
    """`array[key]`, for a key with a mask or an array of indices."""
    pieces = _pieces(context, array)
    taken = [subscripts.get(context, piece, _within(key, array, piece), name) for piece in pieces]
    return _joined(context, array, taken)


def put(context: Context, array: Array, key: AbstractValue, source: Array, name: str) -> None:
    if context.derivative_modes and isinstance(key, Array):  # It may be one of the fields.
        key = striding.copied(context, key)
    for piece, new in zip(_pieces(context, array), _pieces(context, source), strict=True):
        subscripts.put(context, piece, _within(key, array, piece), new, name)
