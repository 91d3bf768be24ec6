"""The 8-byte words in which a region's items add up floats.

They hold float64. Where a device lacks that, a sum of float32 is a pair of them instead: adding to
the first, as a `TOTAL`, may leave rounding errors in the second, and a reader adds the two.
"""

from treadle.compiler.ir.nodes import Address, integer
from treadle.compiler.ir.types import FLOAT32, FLOAT64, Type


def total_type(terms: Type, has_float64: bool) -> Type:
    return FLOAT64 if has_float64 or terms.size > FLOAT32.size else FLOAT32


def total_parts(word: Address, type: Type) -> list[Address]:
    if type is not FLOAT32:
        return [word]
    indices, strides = (*word.indices, integer(1)), (*word.strides, integer(type.size))
    return [word, word._replace(indices=indices, strides=strides)]
