"""Generators, iterator objects, `itertools`, `match` and polymorphism, against CPython."""

import enum
import functools
import itertools
from dataclasses import dataclass

import numpy as np
import pytest
from oracle import Cases, assert_each_as_python

pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning")
case = Cases()


def neighbours(cell, size):
    for step in (-1, 1):
        if 0 <= cell + step < size:
            yield cell + step
    yield from range(cell + 3, size, 4)


def two_steps(cell, size):
    yield cell
    for near in neighbours(cell, size):
        yield from neighbours(near, size)


def collatz(n):
    while n > 1:
        yield n
        if n == 16:
            return
        n = n // 2 if n % 2 == 0 else 3 * n + 1


class Countdown:
    def __init__(self, n):
        self.n = n

    def __iter__(self):
        return self

    def __next__(self):
        if self.n <= 0:
            raise StopIteration
        self.n -= 1
        return self.n


class Cells:
    def __init__(self, n):
        self.n = n

    def __iter__(self):
        for k in range(self.n):
            yield k, k * k


class Squares:
    def __len__(self):
        return 4

    def __getitem__(self, k):
        if k >= 4:
            raise IndexError
        return k * k


@case
def loops(i):
    total, last = 0, -1
    for j in two_steps(i, 15):
        if j % 5 == 0:
            continue
        total += j
        last = j
        if total > 60:
            break
    else:
        total = -total
    return total, last


def first_above(items, limit):
    for item in items:
        if item > limit:
            return item
    return -1


@case
def reductions(i):
    return (
        sum(neighbours(i, 15)),
        max(collatz(i), default=0),
        min(two_steps(i, 19)),
        any(n == 10 for n in collatz(i)),
        len(list(collatz(i))),
        first_above(collatz(i), 20),
        sum(k * n for k, n in enumerate(collatz(i), 1)),
        5 in collatz(i),
    )


@case
def expressions(i):
    scale = 2
    scaled = (scale * n for n in collatz(i) if n % 2)
    total = 0
    for x in scaled:
        total += x
        scale += 1
    a, b = (k + i for k in range(2))
    return total, a, b, next((k for k in range(i) if k * k > i), -1)


@case
def a_generator_changes_what_its_loop_sees(i):
    def fill(buffer):
        for k in range(i):
            buffer[k % 3] += k
            yield buffer

    total, own = np.zeros(3), np.zeros(3)
    for seen in fill(own):
        total = total + seen
        seen[0] *= 0.5
    return *total, *own


@case
def objects(i):
    countdown, total = Countdown(i), 0
    for n in countdown:
        if n == 5:
            break
        total += n
    rest = sum(countdown)
    return total, rest, next(countdown, -7), sum(a * b for a, b in Cells(i)), sum(Squares())


@case
def advanced_by_hand(i):
    numbers, total = neighbours(i, 19), 0
    first = next(numbers)
    for _ in range(i % 4):
        total += next(numbers, 100)
    nested = (a * b for a, b in ((1, 2), (3, 4)) for _ in range(i % 3))
    total += sum(next(nested, 0) for _ in range(i % 5))
    rows = iter(range(i, 30))
    next(rows)
    return first, total, sum(numbers), next(rows), sum(rows)


def in_order(node, size):
    if node < size:
        yield from in_order(2 * node + 1, size)
        yield node
        yield from in_order(2 * node + 2, size)


def doubled(size):
    for node in in_order(0, size):
        yield 2 * node


@case
def recursive(i):
    total, last, seen = 0, np.zeros(2), []
    for node in doubled(i):
        if node == 4:
            continue
        total = (3 * total + node) % 1001
        last = last + node
        seen.append(node)
    return total, last[0], sum(seen[::2]), max(in_order(1, i), default=-1)


@case
def zipped(i):
    pairs = zip(range(9), collatz(i), neighbours(i, 15), Countdown(4), strict=False)
    return (sum(a + 2 * b + 3 * c + 4 * d for a, b, c, d in pairs),)


@case
def grids(i):
    total = 0
    for a, b in np.ndindex(i % 4, 3):
        total = 2 * total + a - b
    for dx, dy, dz in itertools.product((-1, 0, 1), repeat=3):
        total += (dx + 2 * dy + 3 * dz + i) % 5
    for n, x in itertools.product(range(i), collatz(5)):
        total += n * x
    located = sum(r * x + c for (r, c), x in np.ndenumerate(np.eye(2) * i))
    return total, located, sum(a * b - b for a, b in itertools.combinations(range(i), 2))


@case
def other_iterators(i):
    odd = filter(lambda n: n % 2, map(abs, itertools.chain(range(-i, 0), (1, 2))))
    some = itertools.islice(itertools.count(i, 3), 1, 6, 2)
    sums = itertools.takewhile(lambda s: s < 40, itertools.accumulate(collatz(i)))
    gaps = sum(abs(a - b) for a, b in itertools.pairwise(collatz(i)))
    return (
        sum(odd),
        sum(some),
        sum(sums),
        gaps,
        functools.reduce(lambda a, b: 2 * a + b, range(i), 1),
    )


class Kind(enum.Enum):
    WALL = 1
    FLUID = 2


@dataclass
class Lambert:
    albedo: float

    def shade(self, x):
        return self.albedo * x


@dataclass
class Glass:
    ior: float
    rough: bool = False

    def shade(self, x):
        return self.ior - x

    def rays(self):
        yield self.ior
        yield -self.ior


class Light:
    def shade(self, x):
        return np.ones(2).sum()


MATERIALS = [Lambert(10.0), Glass(20.0), Light(), Lambert(0.5)]


def classify(value):
    match value:
        case 0 | 1:
            return 1
        case int(n) if n % 2:
            return -n
        case (a, 0) | (0, a):
            return 10 + a
        case (a, *rest):
            return a + 100 * sum(rest)
        case Lambert(albedo):
            return albedo
        case Glass(ior=20.0, rough=False):
            return 77
        case {"mass": mass, **others}:
            return mass + len(others)
        case Kind.FLUID:
            return 55
        case None:
            return -1
    return 0


@case
def patterns(i):
    kind = Kind.WALL if i % 2 else Kind.FLUID
    things = i, (i % 3, i % 2), [1, i, 2], MATERIALS[i % 4], {"mass": i, "x": 0}, kind
    return *(classify(thing) for thing in things), classify(None if i % 2 else 1.0)


MANY = [Lambert(k) if k % 3 else Glass(k) for k in range(90)]


@case
def polymorphism(i):
    material = MATERIALS[i % 4]
    made = Lambert(i) if i % 3 else Glass(i)
    if isinstance(made, Glass):
        made.ior += 1
    own = material.ior if isinstance(material, Glass) else 0
    rays = sum(abs(ray) for ray in material.rays()) if i % 4 == 1 else 0
    shade = made.shade
    return (
        material.shade(MANY[5 * i - 1].shade(3.0)),
        shade(2.0),
        own,
        rays,
        hasattr(material, "albedo"),
    )


@pytest.mark.slow
@pytest.mark.parametrize("batch", case.batches(6), ids=lambda batch: batch[0].__name__)
def test_as_python(run, kernel, batch):
    assert_each_as_python(run, kernel, batch)
