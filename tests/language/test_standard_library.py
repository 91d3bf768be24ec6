"""Strings, enums, imports, and the parts of Python's library that simulations reach for."""

import bisect
import collections
import dataclasses
import enum
import heapq
import itertools
import math

import numpy as np
import pytest
from oracle import Cases, assert_each_as_python

import treadle as tr

case = Cases()
State = enum.IntEnum("State", "WELL ILL")
Colour = enum.Enum("Colour", {"RED": 0.1, "GREEN": 0.5})
REACTIONS = [{"A": 2}, {"A": 1, "B": 3}, {}]


@dataclasses.dataclass
class Point:
    x: float
    y: float

    def __iter__(self):
        yield from (self.x, self.y)


@case
def strings(i, method="RK4"):
    amounts = dict(zip("SIR", (i, 2, 3)))
    is_rk = method.lower().startswith("rk") and "K" in method
    return amounts["S"], is_rk, len(method + "5"), "GATC"[i % 4] == "T", ord("GATC"[::-1][i % 4])


@case
def enums(i):
    colour = Colour(0.5 if i % 2 else 0.1)
    total = sum(each.value for each in Colour) + len(State)
    return total, State(1 + i % 2).value, Colour(colour) is Colour["RED"]


@case
def imports(i):
    from math import sin as sine

    import numpy as xp

    return sine(i), xp.cos(i), callable(sine), callable(i), (i / 2).is_integer(), pow(-3, i, 11)


@case
def orders(i):
    edges = [1, 4, 4, 9]
    bisect.insort(edges, i)
    best = max(range(5), key=edges.__getitem__)
    return bisect.bisect(edges, 4), bisect.bisect_left(edges, 4), *heapq.nlargest(2, edges), best


@case
def iterators(i):
    turns = itertools.islice(itertools.cycle((1, 5)), i)
    tail = itertools.dropwhile(lambda k: k % 5, range(20)[i::3])
    products = itertools.starmap(max, zip(range(i)[::-1], range(9)))
    kept = itertools.compress(range(3), (i % 2, 1, i > 4))
    return sum(turns), sum(tail), sum(itertools.chain.from_iterable((products, kept)))


@case
def containers(i):
    latest, counts = collections.deque(maxlen=3), dict.fromkeys("AB", 5)
    for k in range(i):
        latest.append(k * k)
    for name, number in REACTIONS[i % 3].items():
        counts[name] -= number
    return sum(latest), len(latest), *counts.values()


@case
def objects(i):
    p = Point(*(a * b for a, b in zip(Point(i, 2.0), Point(3.0, i))))
    return *dataclasses.astuple(p), dataclasses.asdict(p)["y"]


@case
def numpys_habits(i):
    x, counts = np.arange(9.0).reshape(3, 3) - i, [0, 1] * (i + 1)
    x[range(3), range(2, -1, -1)] = 0
    total, positive = x.sum(), x[x > 0].tolist()
    return sum(counts), sum(positive), total.clip(0, 9), (total > 0).any(), bool(x[0, :1])


def parts(z):
    return (*parts(z.real), *parts(z.imag)) if isinstance(z, np.complexfloating) else (z,)


case(lambda i: parts(np.complex64(i + 2j)))


@pytest.mark.parametrize("functions", case.batches(4))
def test_as_in_python(run, kernel, functions):
    assert_each_as_python(run, kernel, functions, 7)


def test_fsum_is_exact(run):
    @tr.kernel
    def totals(out, rows):
        out[tr.index()] = math.fsum(rows[tr.index()])

    random = np.random.default_rng(0)
    rows = random.integers(-2, 3, (2000, 6)) * 2.0 ** random.choice([0, -53, -106, 60], (2000, 6))
    rows[0, 2] = math.inf
    assert run(totals, np.zeros(len(rows)), rows)[0].tolist() == [*map(math.fsum, rows)]


def message(k, x):
    return "%d%% of %6.2f, %s" % (x, x, k) + " {} {y:.1e} ".format(k, y=x) + str(k)  # noqa: UP031, UP032


def test_older_ways_to_format_a_message(run):
    @tr.kernel
    def fail(x):
        raise ValueError(message(tr.index(), x[tr.index()]))

    with pytest.raises(ValueError) as caught:
        run(fail, np.array([12.345]))
    assert str(caught.value).startswith(message(0, 12.345))
