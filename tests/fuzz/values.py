"""Numbers and arrays that act as CPython's and NumPy's do, but for the documented departures."""

import math
import operator
import struct

import numpy as np
from fuzz.kinds import BITS, FLOATS, bitwise, divided, joined, promoted, wrap

_SINGLE = struct.Struct("f")


class Either(Exception):
    """One store has two faults, and nothing says which is found first. Holds both classes."""


def _single(value):
    if not isinstance(value, float):  # Going through float64 would round twice.
        return float(np.float32(np.int64(value) if value < 0 else np.uint64(value)))
    try:
        return _SINGLE.unpack(_SINGLE.pack(value))[0]
    except OverflowError:
        return math.copysign(math.inf, value)


def convert(kind, value):
    """A Python number as a cast or a store leaves it."""
    if kind in BITS:
        return wrap(kind, int(value))
    if kind == "bool":
        return bool(value)
    return _single(value) if kind == "float32" else float(value)


class Number:
    """A Python number that is exactly representable in its kind."""

    __slots__ = ("kind", "value")

    def __init__(self, kind, value):
        self.kind, self.value = kind, value

    def to(self, kind):
        return self.value if kind == self.kind else convert(kind, self.value)

    def __bool__(self):
        return bool(self.value)

    def __index__(self):
        return operator.index(self.value) + 0

    def __neg__(self):
        return make(promoted(self.kind), -self.value)

    def __pos__(self):
        return make(promoted(self.kind), self.value)

    def __abs__(self):
        return make(promoted(self.kind), abs(self.value))

    def __invert__(self):
        if self.kind == "bool":
            return Number("bool", not self.value)
        return make(promoted(self.kind), ~self.value)

    def __truediv__(self, other):
        kind = divided(self.kind, other.kind)
        left, right = self.to(kind), other.to(kind)
        if right == 0 and promoted(self.kind, other.kind) in FLOATS:
            return make(kind, float(np.float64(left) / right))
        return make(kind, left / right)

    def __divmod__(self, other):
        return self // other, self % other

    def __pow__(self, other):
        kind = promoted(self.kind, other.kind)
        base = self.to(kind)
        if kind in FLOATS:  # Other powers are not correctly rounded, so they have no one answer.
            return make(kind, {0: 1.0, 1: base, 2: base * base}[other.value])
        if other.value < 0:
            raise ValueError("an integer to a negative power")
        return make(kind, pow(base, other.value, 2**64))


def make(kind, value):
    return Number(kind, convert(kind, value))


def _plain(function, result_kind):
    # float64 has over twice the digits of float32, so rounding to it first changes nothing.
    def method(left, right):
        kind = result_kind(left.kind, right.kind)
        return Number(kind, convert(kind, function(left.to(kind), right.to(kind))))

    return method


def _flooring(function):
    def method(left, right):
        kind = promoted(left.kind, right.kind)
        if kind not in FLOATS:
            return make(kind, function(left.to(kind), right.to(kind)))
        real = np.float32 if kind == "float32" else np.float64
        return Number(kind, float(function(real(left.to(kind)), real(right.to(kind)))))

    return method


def _shifting(function):
    def method(left, right):
        kind = promoted(left.kind, right.kind)
        return make(kind, function(left.to(kind), min(right.value, 64)))

    return method


def _comparing(function):
    def method(left, right):
        kind = promoted(left.kind, right.kind)
        if kind in ("float32", "float64"):
            return Number("bool", function(left.to(kind), right.to(kind)))
        return Number("bool", function(left.value, right.value))

    return method


for _names, _method in (
    ("add sub mul", lambda function: _plain(function, promoted)),
    ("and or xor", lambda function: _plain(function, bitwise)),
    ("floordiv mod", _flooring),
    ("lshift rshift", _shifting),
    ("lt le gt ge eq ne", _comparing),
):
    for _name in _names.split():
        setattr(Number, f"__{_name}__", _method(getattr(operator, f"__{_name}__")))


def extreme(choose):
    """`min` or `max`, whose result has the kind of a join of its arguments, and never wraps."""

    def function(left, right):
        kind, value = joined(left.kind, right.kind), choose(left, right).value
        if kind in BITS and wrap(kind, int(value)) != value:
            raise OverflowError(value)
        return make(kind, value)

    return function


def _position(part):
    if isinstance(part, slice):
        return part
    if part.value >= 2**63:
        raise IndexError(part.value)
    return part.__index__()


class Array:
    """A NumPy array whose elements are `Number`s."""

    def __init__(self, data, kind):
        self.data, self.kind = data, kind

    @property
    def shape(self):
        return tuple(Number("int", size) for size in self.data.shape)

    def __len__(self):
        return len(self.data)

    def __iter__(self):
        return (self[Number("int", position)] for position in range(len(self)))

    def __reversed__(self):
        return iter(self[::-1])

    def __getitem__(self, key):
        found = self.data[tuple(map(_position, key)) if type(key) is tuple else _position(key)]
        if type(found) is np.ndarray:
            return Array(found, self.kind)
        return Number(self.kind, found.item())

    def __setitem__(self, key, number):
        try:
            value = number.to(self.kind)
        except (ValueError, OverflowError) as error:
            try:
                self[key]
            except IndexError:
                raise Either(IndexError, type(error)) from None
            raise
        self.data[tuple(map(_position, key)) if type(key) is tuple else _position(key)] = value
