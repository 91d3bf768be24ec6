"""The kinds of number in a kernel, and the kind that each operation gives.

A kind is the name of a dtype, or "int" or "float" for Python's own, weak, numbers. Narrow integers
compute exactly, so a result may lie outside the range of its narrow kind until it is stored.
"""

import functools

import numpy as np

NARROW = ("int8", "uint8", "int16", "uint16", "int32")
WIDE = ("uint32", "int64", "uint64")
INTEGERS = ("int", *NARROW, *WIDE)
FLOATS = ("float", "float32", "float64")
KINDS = ("bool", *INTEGERS, *FLOATS)

BITS = {kind: int(kind.lstrip("uint") or 64) for kind in INTEGERS}
LEAST = {kind: 0 if kind[0] == "u" else -(2 ** (bits - 1)) for kind, bits in BITS.items()}
MASK = {kind: 2**bits - 1 for kind, bits in BITS.items()}


def wrap(kind, value):
    least = LEAST[kind]
    return ((value - least) & MASK[kind]) + least


def fits(kind, value):
    """An "int" counts as an int64 here."""
    return 0 <= value - LEAST[kind] <= MASK[kind]


@functools.cache
def promoted(left, right="int"):
    """The kind of `left + right`."""
    pair = {left, right} - {"bool", "int"}
    if pair.isdisjoint(FLOATS):
        kind = np.result_type(*pair).name if pair else "int"
        return "int" if kind == "float64" else kind  # uint64 with a signed type is exact.
    pair -= {"float", *NARROW}
    return np.result_type(0.0, *pair).name if pair else "float"


def divided(left, right="int"):
    """The kind of `left / right`."""
    return promoted(promoted(left, right), "float")


def bitwise(left, right):
    """The kind of `left & right`."""
    return "bool" if left == right == "bool" else promoted(left, right)
