"""The kinds of number in a kernel, and the kind that each operation gives.

A kind is the name of a dtype, or "int" or "float" for Python's own, weak, numbers.
"""

import functools

NARROW = ("bool", "int8", "uint8", "int16", "uint16", "int32")
INTEGERS = ("int", "int8", "uint8", "int16", "uint16", "int32", "uint32", "int64", "uint64")
FLOATS = ("float", "float32", "float64")
KINDS = ("bool", *INTEGERS, *FLOATS)

BITS = {kind: int(kind.lstrip("uint") or 64) for kind in INTEGERS}
LEAST = {kind: 0 if kind[0] == "u" else -(2 ** (bits - 1)) for kind, bits in BITS.items()}
MASK = {kind: 2**bits - 1 for kind, bits in BITS.items()}


def wrap(kind, value):
    least = LEAST[kind]
    return ((value - least) & MASK[kind]) + least


@functools.cache
def promoted(left, right="int"):
    """The kind of `left + right`."""
    pair = {"int" if kind in NARROW else kind for kind in (left, right)}
    if pair <= {"int", "float"}:
        return "float" if "float" in pair else "int"
    if pair <= {"int", "float", "float32"}:
        return "float32"
    if not pair.isdisjoint(FLOATS):
        return "float64"
    return next(kind for kind in ("uint64", "int64", "uint32") if kind in pair)


def joined(left, right):
    """The kind of a variable that holds one or the other."""
    return left if left == right else promoted(left, right)


def divided(left, right="int"):
    """The kind of `left / right`."""
    return promoted(promoted(left, right), "float")


def bitwise(left, right):
    """The kind of `left & right`."""
    return "bool" if left == right == "bool" else promoted(left, right)
