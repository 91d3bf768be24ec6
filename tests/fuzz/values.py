"""Numbers and arrays whose operators follow `rules`, and keep every result that is right."""

import functools
import itertools
import operator

import numpy as np
from fuzz import rules
from fuzz.kinds import FLOATS
from fuzz.rules import Reading, Unspecified

_MOST_READINGS = 30


class Either(Exception):
    """One store has two faults, and nothing says which is found first. Holds both classes."""


def apply(rule, *numbers):
    """The number that has each result of a rule on each reading of its operands."""
    results, errors = {}, []
    for readings in itertools.product(*(number.readings for number in numbers)):
        try:
            found = rule(*readings)
        except (ArithmeticError, ValueError) as error:
            errors.append(error)
        else:
            for reading in found if type(found) is list else (found,):
                results[reading.kind, str(reading.value)] = reading  # as text, for NaN and -0.0
    if len(results) > _MOST_READINGS or (errors and results) or len({*map(type, errors)}) > 1:
        raise Unspecified
    if errors:
        raise errors[0]
    return Number(*results.values())


class Number:
    """Usually it has one reading."""

    __slots__ = ("readings",)

    def __init__(self, *readings):
        self.readings = readings

    def settled(self, function=operator.attrgetter("value")):
        """What `function` gives for every reading."""
        first, *others = map(function, self.readings)
        if any(other != first and (first == first or other == other) for other in others):
            raise Unspecified
        return first

    def certain(self):
        """Itself, for a step that is not monotonic, and so turns no interval into an interval."""
        self.settled()
        return self

    def __bool__(self):
        return self.settled(lambda reading: bool(rules.use(reading)))

    def __index__(self):
        return self.settled(rules.word)

    def __truediv__(self, other):
        return apply(rules.divide, self, other)

    def __floordiv__(self, other):
        return apply(
            functools.partial(rules.arithmetic, "floordiv"), self.certain(), other.certain()
        )

    def __mod__(self, other):
        return apply(functools.partial(rules.arithmetic, "mod"), self.certain(), other.certain())


def _method(rule):
    return lambda *numbers: apply(rule, *numbers)


for _names, _rule in (
    ("neg pos abs invert", rules.unary),
    ("add sub mul pow and or xor lshift rshift", rules.arithmetic),
    ("lt le gt ge eq ne", rules.compare),
):
    for _name in _names.split():
        setattr(Number, f"__{_name}__", _method(functools.partial(_rule, _name)))


def make(kind, value, literal=False):
    return Number(Reading(kind, value, literal))


def join(number, kinds):
    """A number where other paths bring numbers of these kinds."""
    for kind in kinds:
        number = apply(functools.partial(rules.joined, kind), number)
    return number


def extreme(choose):
    """`min` or `max`, which joins its arguments. It may compare as NumPy does, or exactly."""
    name = "lt" if choose is min else "gt"

    def rule(a, b):
        wins = {reading.value for reading in rules.compare(name, b, a)}
        wins.add(getattr(operator, name)(b.value, a.value))
        pairs = ((b, a) if each else (a, b) for each in wins)
        return [found for best, other in pairs for found in rules.joined(other.kind, best)]

    return lambda left, right: apply(rule, left, right)


def _position(part):
    return part if isinstance(part, slice) else part.__index__()


class Array:
    """A NumPy array whose elements are `Number`s.

    An output that is never sliced has `choices`: the elements for which several values are right.
    """

    def __init__(self, data, choices=None):
        self.data, self.kind, self.choices = data, data.dtype.name, choices

    @property
    def shape(self):
        return tuple(make("int", size) for size in self.data.shape)

    def __len__(self):
        return len(self.data)

    def __iter__(self):
        return (self[make("int", position)] for position in range(len(self)))

    def __reversed__(self):
        return iter(self[::-1])

    def _place(self, key):
        place = tuple(map(_position, key if type(key) is tuple else (key,)))
        if any(type(part) is int and not -(2**63) <= part < 2**63 for part in place):
            raise IndexError(place)
        return place

    def __getitem__(self, key):
        place = self._place(key)
        if self.choices and place in self.choices:
            return self.choices[place]
        found = self.data[place]
        return Array(found) if type(found) is np.ndarray else make(self.kind, found.item())

    def __setitem__(self, key, number):
        try:
            number = number if self.kind in FLOATS else _certain_float(number)
            number = apply(functools.partial(rules.stored, self.kind), number)
        except (ValueError, OverflowError) as error:
            try:
                self[key]
            except IndexError:
                raise Either(IndexError, type(error)) from None
            raise
        place = self._place(key)
        self.data[place] = number.readings[0].value
        if self.choices is not None and (len(number.readings) > 1 or place in self.choices):
            self.choices[place] = number
        elif len(number.readings) > 1:
            raise Unspecified


def _certain_float(number):
    return number.certain() if number.readings[0].kind in FLOATS else number
