"""Host code's whole arrays of records, which it makes and moves as arrays of words."""

from collections.abc import Sequence
from dataclasses import replace
from typing import cast

from treadle.compiler.frontend import accesses, subscripts
from treadle.compiler.frontend.context import Context
from treadle.compiler.frontend.host import memory
from treadle.compiler.frontend.static_arrays import striding
from treadle.compiler.frontend.values import NONE, AbstractValue, Array, Compound, Tuple, literal
from treadle.compiler.ir.nodes import Operand, integer
from treadle.compiler.ir.types import UINT8, UINT32, UINT64, Type


def _word_of(records: Type) -> Type:
    return next(word for word in (UINT64, UINT32, UINT8) if records.size % word.size == 0)


def _words(array: Array) -> Array:
    """A view with one more axis. A record may be less aligned than its words would be."""
    word = _word_of(array.dtype)
    shape = (*array.shape, integer(array.dtype.size // word.size))
    strides = (*array.strides, integer(word.size))
    return replace(array, dtype=word, shape=shape, strides=strides, aligned=False, narrow=False)


def _as_records(context: Context, words: AbstractValue, type: Type) -> Array:
    packed = striding.contiguous(context, cast(Array, words))
    return replace(packed, dtype=type, shape=packed.shape[:-1], strides=packed.strides[:-1])


def _of_each_word(key: AbstractValue) -> Tuple:
    return Tuple((*(key.items if type(key) is Tuple else (key,)), Compound("slice", (NONE,) * 3)))


def make(context: Context, sizes: Sequence[Operand], type: Type, is_zeroed: bool) -> Array:
    array = memory.allocate(context, sizes, type)
    if is_zeroed:
        accesses.fill(context, _words(array), literal(0))
    return array


def copied(context: Context, array: Array) -> Array:
    return _as_records(context, striding.copied(context, _words(array)), array.dtype)


def assign(context: Context, target: Array, source: Array) -> None:
    accesses.fill(context, _words(target), _words(source))


def get(context: Context, array: Array, key: AbstractValue, name: str) -> Array:
    """`array[key]`, for a key with a mask or an array of indices."""
    taken = subscripts.get(context, _words(array), _of_each_word(key), name)
    return _as_records(context, taken, array.dtype)


def put(context: Context, array: Array, key: AbstractValue, source: Array, name: str) -> None:
    subscripts.put(context, _words(array), _of_each_word(key), _words(source), name)
