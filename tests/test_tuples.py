"""The quick `NamedTuple` behaves as Python's."""

import pickle
import typing

import pytest

from treadle import tuples


class Ours(tuples.NamedTuple):
    first: int
    second: "str" = "b"

    def twice(self):
        return 2 * self.first


class Pythons(typing.NamedTuple):
    first: int
    second: "str" = "b"

    def twice(self):
        return 2 * self.first


def observed(cls):
    one = cls(first=1)
    match one._replace(second="c"):
        case cls(first, second):
            matched = first, second
    for misuse in (cls, lambda: cls(1, third=3), lambda: one._replace(third=3)):
        with pytest.raises((TypeError, ValueError)):
            misuse()
    assert type(pickle.loads(pickle.dumps(one))) is cls and not hasattr(one, "__dict__")
    shown = repr(one).removeprefix(cls.__name__)
    return one, matched, one.twice(), one._asdict(), cls._make("xy").second, cls._fields, shown


def test_it_behaves_as_pythons():
    assert observed(Ours) == observed(Pythons)
