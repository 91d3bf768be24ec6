"""Objects, lists, dicts and vectors made in a kernel change in place, as they do in Python."""

import collections
import copy
import dataclasses
import heapq
import math
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
import pytest
from oracle import Cases, assert_each_as_python

import treadle as tr

pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning")
case = Cases()


@dataclass
class Photon:
    z: float
    weight: float = 1.0
    bounces: int = 0

    def move(self, step):
        self.z += step
        if self.z < 0:
            self.z = -self.z
            self.bounces += 1
        return self.z


@dataclass
class Body:
    position: np.ndarray
    velocity: np.ndarray = field(default_factory=lambda: np.zeros(3))
    trail: list = field(default_factory=list)
    steps: int = field(default=0, init=False)

    def kick(self, dv):
        self.velocity += dv
        self.position = self.position + self.velocity
        self.trail.append(self.position[0])
        self.steps += 1


class Counter:
    def __init__(self, start=0):
        self._count = start

    def __call__(self):
        self._count += 1
        return self._count

    @property
    def count(self):
        return self._count

    @count.setter
    def count(self, value):
        self._count = 2 * value

    def __iadd__(self, other):
        self._count += other
        return self


class Hit(NamedTuple):
    t: float
    primitive: int


@dataclass(frozen=True)
class Scaled:
    x: float

    def __post_init__(self):
        object.__setattr__(self, "x", 3 * self.x)


def add_into(target, source):
    for k in range(len(target)):
        target[k] += source[k]


def scale(vector, factor):
    vector *= factor


@case
def fields_in_loops(i):
    photon = Photon(1.0)
    for k in range(i):
        photon.move(-0.75 if k % 3 else 1.0)
        while photon.weight > 0.5 * photon.z:
            photon.weight *= 0.5
            if photon.weight < 0.01:
                break
    return photon.z, photon.weight, photon.bounces


@case
def second_names(i):
    a = Photon(1.0)
    b, pair = a, (a, Photon(2.0))
    b.z += i
    pair[0].weight = 5.0
    pair[i % 2].bounces += 7
    return a.z, b.weight, a.bounces, pair[1].bounces, a is b, pair[i % 2] is a


@case
def chosen_at_run_time(i):
    a, b = Photon(1.0), Photon(2.0)
    chosen = a if i % 3 == 0 else b if i % 3 == 1 else Photon(3.0)
    chosen.move(10.0)
    a.weight = 0.25
    return a.z, b.z, chosen.z, chosen.weight, chosen is b, (a if i % 2 else a).weight


@case
def kept_from_an_earlier_turn(i):
    best = last = Photon(0.0)
    for k in range(i):
        last = Photon(float(k))
        if k % 4 == 1:
            best = last
        last.weight += k
        best.bounces += 1
    return best.z, best.weight, best.bounces, last.bounces, best is last


@case
def swapped(i):
    old, new = np.zeros(20), np.ones(20)
    first = old
    for k in range(i):
        for j in range(20):
            new[j] = old[j - 1] + k + j
        old, new = new, old
    return old.sum(), new.sum(), first.sum()


@case
def helpers_fill_vectors(i):
    small, large = np.ones(3), np.ones(40)
    same = small
    for _ in range(i % 4):
        add_into(small, np.array([1.0, 2.0, i]))
        scale(large, 2.0)
    add_into(large[10:13], small)
    return *same, large.sum(), large[12]


@case
def views(i):
    m = np.arange(9).reshape(3, 3) * 1.0
    row, column, flat = m[i % 3], m.T[1], m.ravel()
    row[1] = 100.0
    m[2, 1] += 0.5
    flat[0] = -1.0
    for each in m:
        scale(each, 2.0)
    column += 1
    m[1][::2] *= 3
    return *row, *column, *flat


@case
def views_of_large_vectors(i):
    m = np.zeros((6, 5))
    row, block = m[i % 6], m[1:5]
    row += 1
    m[:, 2] = i
    block[0, 0] = 7.0
    block *= 2
    scale(m[3], 5.0)
    m[i % 2][4] = 0.5
    return *row, block.sum(), m.sum()


@case
def operands_are_read_after_the_change(i):
    def bump(v):
        v[0] += i
        return 1.0

    v, counter = np.ones(2), Counter(i)
    total = v + bump(v)
    both = (v, bump(v))
    return *total, both[0][0], counter() * 10 + counter(), min(3, 2, key=lambda x: counter())


@case
def nested_objects(i):
    start = np.array([1.0, 2.0, 3.0])
    body = Body(start)
    velocity = body.velocity
    for k in range(i):
        body.kick(np.array([k, 1.0, 0.0]))
    body.position[2] = 9.0
    return *start, *velocity, *body.position, sum(body.trail), body.steps


@case
def properties_and_operators(i):
    counter = other = Counter()
    counter.count = i
    counter += 3
    counter.count += 1
    return other.count, Scaled(i).x


@case
def cells(i):
    total, calls = 0.0, 0

    def add(x):
        nonlocal total, calls
        total += x
        calls += 1

    def make():
        count = i

        def step():
            nonlocal count
            count += 2
            return count

        return step

    first, second = make(), make()
    for k in range(i):
        if k % 2:
            add(first())
        total *= 0.5
    return total, calls, first(), second()


@case
def copies(i):
    body = Body(np.ones(3))
    shallow, deep = copy.copy(body), copy.deepcopy(body)
    body.velocity += i
    body.steps = 4
    photon = dataclasses.replace(Photon(2.0), weight=i)
    hit = Hit(1.0, 2)._replace(t=i)
    return shallow.velocity[0], deep.velocity[0], shallow.steps, photon.z, photon.weight, *hit


@case
def a_field_on_some_paths(i):
    counter = Counter()
    if i % 2:
        counter.extra = i
    return getattr(counter, "extra", -1), hasattr(counter, "extra"), counter.extra if i % 2 else 0


@case
def a_list_as_a_stack(i):
    stack, visited, total = [(0, 1.0)], 0, 0.0
    while stack:
        node, weight = stack.pop()
        visited += 1
        total += node * weight
        for child in (2 * node + 1, 2 * node + 2):
            if child < i:
                stack.append((child, weight / 2))
    return visited, total


def collect_into(found, limit):
    for k in range(limit):
        if k % 3 != 1:
            found.append(k * k % 7)


@case
def list_methods(i):
    found = []
    collect_into(found, i)
    found += [5, i]
    found.insert(1, 9)
    found.remove(5)
    ordered = sorted(found, key=lambda x: x % 4, reverse=True)
    found.reverse()
    del found[0]
    weigh = lambda items: sum(k * x for k, x in enumerate(items, 1))  # noqa: E731
    tail = weigh(found[1:] + found[::-2])
    return weigh(found), weigh(ordered), tail, found.count(4), 2 in found, max(found), found[-1]


@case
def a_queue_that_grows_as_it_is_read(i):
    queue = [i]
    for x in queue:
        if x > 1:
            queue.append(x // 2)
    frontier, levels = [0], 0
    while frontier:
        following = [c for node in frontier for c in (2 * node + 1, 2 * node + 2) if c < i]
        frontier = following
        levels += 1
    for x in reversed(queue):
        levels += 10 * (queue.pop() - x if x > 2 else x)
    return len(queue), sum(queue), levels


@case
def a_stack_of_objects(i):
    photon = Photon(float(i))
    pending, total = [photon], 0.0
    while pending:
        photon = pending.pop()
        photon.weight *= 0.5
        total += photon.weight * photon.z
        if photon.z > 2:
            pending.append(Photon(photon.z / 2, photon.weight))
            photon.z /= 3
            pending.append(photon)
    return (total,)


@case
def objects_in_a_growing_list(i):
    bodies = [Hit(1.0, Photon(float(k))) for k in range(i % 5 + 1)]
    rows = [np.array([k, 1.0]) for k in range(i % 3 + 1)]
    for _, a in bodies:
        for _, b in bodies:
            a.z += 0.5 * b.z if a is not b else 1.0
            b.weight *= 0.5
    for row in rows:
        row[:1] += rows[0][0] + 1
    return sum(p.z * p.weight for _, p in bodies), rows[-1][0]


@case
def lists_meet_numpy(i):
    known, counts, queue = [], [0.0] * 20, collections.deque([i])
    for k in range(3):
        known.append(k * i)
    while queue:
        if (n := queue.popleft()) > 1:
            counts[n] += 1
            queue.extend((n // 2, n // 3))
    squares = [k * k for k in range(i + 1)]
    return *np.array(known), np.dot(counts, np.arange(20)), np.mean(squares), i in {1, 4}


@case
def an_optional_field(i):
    hit = Body(None)
    if i % 2:
        hit.position = np.ones(2)
    if hit.position is None:
        return (0.0,)
    hit.position *= i
    return (math.sqrt(hit.position[0]),)


@case
def a_heap(i):
    nearest = []
    for k in range(i + 1):
        entry = (-abs(math.sin(k)), k)
        if len(nearest) < 3:
            heapq.heappush(nearest, entry)
        else:
            heapq.heappushpop(nearest, entry)
    heapq.heapify(nearest)
    return heapq.heappop(nearest)[1], sum(k for _, k in nearest)


@dataclass(order=True)
class Event:
    time: float
    kind: int = field(compare=False)


@case
def a_queue_of_events(i):
    queue, order, path = [], 0, []
    for k in range(i + 1):
        heapq.heappush(queue, Event(round(math.sin(3 * k), 1), k))
    while queue:
        event = heapq.heappop(queue)
        order = (2 * order + event.kind) % 1001
        path.append(np.array([event.time, order]))
        if event.time < 0:
            event.time += 1
            heapq.heappush(queue, event)
    return order, *np.max(path, axis=0)


@case
def lists_of_known_length(i):
    counts, grid = [0] * 20, [[0, 0], [0, 0]]
    shift = [0.0] * 18
    for k in range(i):
        counts[k * k % 20] += 1
        grid[k % 2][k % 3 % 2] += k
        for j in tr.unroll(range(17, 0, -1)):
            shift[j] = shift[j - 1]
        shift[0] = k
    return counts[4], max(counts), grid[1][0], grid[0][1], shift[17], shift[2]


@case
def dicts(i):
    state = {"x": 1.0, "n": 0, 3: 4}
    alias = state
    for k in range(i):
        alias["x"] *= 1.5
        state["n"] += k
        if k == 7:
            state["late"] = k
    squares = {k: k * k for k in range(4)}
    squares[i % 4] += 1
    for k, square in squares.items():
        squares[(k + 1) % 4] += square
    merged = {**squares, 9: i} | dict(z=2)  # noqa: C408
    late = state.get("late", -1), "late" in state
    return state["x"], alias["n"], *late, squares.get(i, -1), sum(merged.values()), len(merged)


def visit(node, limit, counter, order):
    if node < limit:
        visit(2 * node + 1, limit, counter, order)
        order.append(node * counter())
        visit(2 * node + 2, limit, counter, order)


def shade(depth, photon):
    photon.weight *= 0.5
    if depth == 0:
        return np.ones(2)
    inner = Photon(photon.z + 1)
    colour = shade(depth - 1, inner)
    colour *= inner.weight + inner.bounces
    photon.bounces = inner.bounces + 1
    return colour


@case
def recursion(i):
    counter, order, photon = Counter(), [], Photon(0.0)
    visit(0, i, counter, order)
    colour = shade(i % 5, photon)
    return counter.count, sum(order), order[-1] if order else -1, photon.bounces, colour[1]


@case
def a_closure_in_a_field(i):
    counter = Counter(i)
    counter.twice = lambda: 2 * counter.count
    counter()
    return (counter.twice(),)


@case
def unset_on_some_paths(i):
    if i % 2:
        odd = i
    total = 0
    for k in range(i):
        if k:
            total += previous  # noqa: F821
        previous = k * k  # noqa: F841
    return odd if i % 2 else -1, total, k if i else -1


@pytest.mark.slow
@pytest.mark.parametrize("batch", case.batches(), ids=lambda batch: batch[0].__name__)
def test_as_python(run, kernel, batch):
    assert_each_as_python(run, kernel, batch)


def test_derivatives_pass_through_objects_lists_and_generators(run, kernel):
    def energy(x, steps):
        photon, heights, v = Photon(x), [x], np.array([x, x * x])
        for _ in range(steps):
            photon.z += photon.weight * x
            photon.weight *= x
            scale(v, photon.z)
            heights.append(photon.z)
        squares = (z * z for z in heights)
        return sum(squares) + v[1] + heights.pop()

    def slopes(out):
        out[tr.index()] = tr.jvp(energy, (0.7, tr.index()), (1.0, None))[1]

    expected = [energy(0.7 + 1e-30j, steps).imag * 1e30 for steps in range(6)]
    np.testing.assert_allclose(run(kernel(slopes), np.zeros(6))[0], expected, rtol=1e-13)


def _appending(n):
    items = []
    for k in range(n):
        items.append(k)


def _extending(n):
    items = [0]
    while len(items) < n:
        items += [1]
    return items


@pytest.mark.parametrize("grow", [_appending, _extending, lambda n: [k for k in range(n)]])
def test_a_list_has_one_capacity_compiled_and_interpreted(kernel, run, grow):
    @kernel
    def fill(n):
        grow(n[0])

    run(fill.over(1), np.array([256]))
    with pytest.raises(OverflowError, match="holds 256 items at most"):
        run(fill.over(1), np.array([257]))
