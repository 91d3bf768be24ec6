"""Lists, dicts, sets and objects that host code makes."""

import bisect
import collections
import copy
import dataclasses
import enum
import heapq
from typing import NamedTuple

import numpy as np
import pytest

import treadle as tr

RANDOM = np.random.default_rng(5)
X, KEYS = RANDOM.normal(size=300), RANDOM.integers(0, 40, 300)


class Edge(NamedTuple):
    weight: float
    to: int


class Colour(enum.Enum):
    RED = 1
    BLUE = 2


@dataclasses.dataclass(order=True)
class Particle:
    energy: float
    hits: int = 0

    def hit(self):
        self.energy *= 0.5
        self.hits += 1


class Node:
    def __init__(self, key):
        self.key, self.left, self.right = key, None, None


def grows(n):
    squares, pairs, flags = [], [], [False] * n
    for i in range(n):
        squares.append(i * i)
        if i % 3 == 0:
            pairs.append((i, 0.5 * i, complex(i, 1)))
            flags[i] = True
    return squares, pairs, flags, [s for s in squares if s % 2], sum(squares)


def is_edited(n):
    a = list(range(n))
    b = a
    b.insert(2, -1)
    b.extend(a[1::3])
    a += [7, 8]
    a.extend(a)
    popped = a.pop(), a.pop(0), a.pop(-3)
    del a[1], a[3:5]
    a[2:4] = [9, 9, 9]
    a.remove(9)
    a.reverse()
    return (
        a,
        popped,
        a[::-2],
        [0, *a[:2]] + a[-2:] * 2,
        a.index(9),
        a.index(7, 1, 20),
        a is b,
        a == b[:],
        9 in a,
    )


def is_sorted(x, keys):
    pairs = [(keys[i], x[i]) for i in range(len(x))]
    pairs.sort(key=lambda pair: pair[0], reverse=True)
    return sorted(x), pairs


def uses_heapq_and_bisect(n):
    heap, ordered = [Edge(0.5, 0)], []
    for i in range(n):
        heapq.heappush(heap, Edge(i * 7919 % 101 / 8, i))
        bisect.insort(ordered, i * 31 % 17)
    return [heapq.heappop(heap) for _ in range(n // 2)], ordered


def uses_deques(n):
    queue, latest = collections.deque([1]), collections.deque(maxlen=3)
    for i in range(n):
        queue.append(i)
        queue.appendleft(-i)
        if i % 3 == 0:
            latest.append(queue.popleft() + queue.pop())
    queue.rotate(5)
    return queue, latest, queue[-1]


def nests(n):
    rows = [[] for _ in range(n)]
    for i in range(3 * n):
        row = rows[i * i % n]
        row.append(i)
    shared = [[0.0] * 2] * n
    shared[0][1] = 2.5
    return rows, shared, sorted(rows), np.array(shared)


def holds_arrays(x, n):
    parts = [x[:2]]
    for i in range(n):
        parts.append(x[i : 2 * i] * i)
    parts[1:][-1][:] = 4
    rows = [x[:3] + i for i in range(n)]
    return parts, np.concatenate(parts), np.array(rows), np.vstack(rows), np.stack(rows, axis=1)


def becomes_arrays(keys):
    rows, places, none = [], [], []
    for _ in range(2):
        rows.append(np.array(places).sum())
        for i in range(len(keys)):
            if keys[i] > 35:
                places.append(i)
    pairs = np.array([(i, keys[i]) for i in places])
    return keys[places], pairs, np.array(none), np.mean(places), keys.tolist(), int(rows[1])


def holds_objects(n):
    particles = [Particle(1.0 + i) for i in range(n)]
    first = particles[0]
    particles.append(first)
    for particle in particles:
        particle.hit()
    twin = copy.copy(first)
    twin.hits = -1
    return particles, first, twin, min(particles), first is particles[-1]


def builds_a_tree(n):
    root = Node(50)
    for i in range(n):
        node, key = root, i * 37 % 101
        while (child := node.left if key < node.key else node.right) is not None:
            node = child
        if key < node.key:
            node.left = Node(key)
        else:
            node.right = Node(key)
    return root


def holds_choices(n):
    found = [None] * n
    for i in range(0, n, 2):
        found[i] = ("even", Colour.RED) if i % 4 else ("fourfold", Colour.BLUE)
    pairs = [[0.5 * i, i + 2**60] for i in range(n)]
    kinds = [[x for _ in range(n)] for x in (1, 0.5)]
    return found, pairs, found[pairs[2][1] - 2**60], kinds, Colour.RED, f"{n} by {n / 7:.2f}"


def counts(keys):
    seen, last = {}, {}
    for i, key in enumerate(keys):
        seen[key] = seen.get(key, 0) + 1
        last[key % 3, i % 2] = 0.5 * i
        if i % 7 == 0 and (key + 1) in seen:
            del seen[key + 1]
    swapped = {count: key for key, count in seen.items()}
    return seen, last, swapped, sum(last.values()), list(reversed(seen)), seen.pop(-1, None)


def groups(n):
    lists, totals, plain = collections.defaultdict(list), collections.defaultdict(float), {}
    for i in range(n):
        lists[i % 5].append(i)
        totals[i / 2 % 3] += i
        plain.setdefault(i % 4, set()).add(i % 6)
    counter = collections.Counter(i * i % 7 for i in range(n))
    return lists, totals, plain, counter, counter.most_common(2), 1 in totals, plain.popitem()


def uses_sets(n):
    a, b = {i * i % 31 for i in range(n)}, set(range(0, n, 3))
    c = {1, n}
    c |= a
    c.discard(4)
    return a & b, a | b, a - b, a ^ b, c, a <= c, a.isdisjoint(b), a == set(list(a))


def churns(n):
    table, total = {0: 0}, 0
    for i in range(n):
        key = i * 7919 % 257
        if key in table:
            total += table.pop(key)
        else:
            table[key] = i
    return table, total


@pytest.mark.parametrize(
    ("function", "arguments"),
    [
        (grows, (2000,)),
        (is_edited, (12,)),
        (uses_heapq_and_bisect, (400,)),
        (uses_deques, (50,)),
        (nests, (7,)),
        (holds_objects, (20,)),
        (builds_a_tree, (300,)),
        (holds_choices, (9,)),
        (groups, (40,)),
        (uses_sets, (30,)),
        (churns, (3000,)),
        (is_sorted, (X, KEYS)),
        (counts, (KEYS,)),
    ],
    ids=lambda value: getattr(value, "__name__", ""),
)
def test_containers(agrees_on_cpu, function, arguments):
    agrees_on_cpu(function, *arguments)


@pytest.mark.slow
def test_lists_and_arrays(agrees):
    agrees(holds_arrays, X[:12], 5)
    agrees(becomes_arrays, KEYS[:40])


def test_errors_are_pythons(agrees_on_cpu):
    @tr.jit
    def fails(n, which):
        items, table = list(range(n)), {i: i for i in range(n)}
        if which == 0:
            return items[n]
        if which == 1:
            return table[n]
        if which == 2:
            return items[n:].pop()
        if which == 3:
            return len(np.array([items[:i] for i in range(n)]))
        for key in table:
            table[key + n] = 0
        return len([0] * (n << 50))

    for which in range(4):
        assert isinstance(agrees_on_cpu(fails, 3, which), Exception)
    with pytest.raises(RuntimeError, match="changed size"):
        fails(3, 4)


def test_what_cannot_be_held_is_refused_at_its_line():
    @tr.jit
    def closures(x):
        return [lambda i=i: i for i in range(x[0])][0]()

    @tr.jit
    def as_tuple(x):
        return tuple([0] * x[0])

    with pytest.raises(tr.CompileError, match=r"(?s)function cannot be kept.*lambda i=i"):
        closures(KEYS)
    with pytest.raises(tr.CompileError, match="known only at run time"):
        as_tuple(KEYS)


def test_memory_goes_when_it_dies(place):
    resource = pytest.importorskip("resource")

    @tr.jit(device=place)
    def window(steps, size):
        latest, total = [], 0.0
        for step in range(steps):
            latest.append((np.full(size, 1.0 * step), [step] * size))
            if len(latest) > 3:
                array, items = latest.pop(0)
                total += array[-1] + items[0]
        return total

    window(5, 5)
    before = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    assert window(1000, 100_000) == 997 * 996  # 1.6 GB in all
    assert place != "cpu" or window(200_000, 10) == 199_997 * 199_996
    assert resource.getrusage(resource.RUSAGE_SELF).ru_maxrss < 1.2 * before


def iterations_have_their_own(sizes):
    graph, out = {n: list(range(n)) for n in range(40)}, np.zeros(len(sizes))
    for i in tr.prange(len(sizes)):
        many = [j for j in range(20 * sizes[i]) if j % 3]
        kinds = {j * j % 11 for j in graph[sizes[i]]}
        out[i] = len(kinds) + (np.array(many) * 2).sum()
    return out


def iterations_share_one(n):
    rows, found = [np.zeros(0)] * n, [0]
    for i in tr.prange(n):
        rows[i] = np.arange(1.0 * i)
        found.append(i)
        found[0] += i
    return rows, found


def test_containers_in_a_prange(agrees, agrees_on_cpu):
    agrees_on_cpu(iterations_have_their_own, KEYS)
    assert "launch" in tr.jit(iterations_have_their_own).compile_for("cpu", KEYS).ir
    agrees(iterations_share_one, 4)


def test_patterns_stars_and_print(agrees_on_cpu, capsys):
    def takes_apart(n):
        first, *rest, last = list(range(n))
        table = dict(zip(rest, rest[::-1]))  # noqa: B905
        print(table, [rest[:2]] * n)
        match rest, table:
            case [a, *others], {1: b}:
                return first, last, a, others, b

    agrees_on_cpu(takes_apart, 5)
    theirs, ours = capsys.readouterr().out.splitlines()
    assert ours == theirs


def follows_orders(orders, items, queue, table):
    total = 0
    for row in orders:
        order, a, b = int(row[0]), int(row[1]), int(row[2])
        if order < 3:
            items.insert(a, b)
            queue.append(a)
            table[a, b % 3] = b
        elif order == 3 and items:
            total += items.pop(a % len(items)) + items[-1:].count(b)
        elif order == 4:
            items[a : a + b % 5] = items[b : b + 3]
        elif order == 5:
            queue.appendleft(b)
        elif order == 6 and len(queue) > 1:
            total += queue.popleft() - queue.pop()
        elif order == 7:
            total += table.pop((a, b % 3), 0)
        elif order == 8 and table:
            total += table.popitem()[1]
        elif order == 9 and table:
            del table[next(iter(table))]
    return total


def test_random_operations(agrees_on_cpu):
    compiled, random = tr.jit(follows_orders), np.random.default_rng(1)
    for spread in (3, 30, 3000):
        orders = random.integers((0, -spread, -spread), (10, spread, spread), (4000, 3))
        agrees_on_cpu(compiled, orders, [1, 2], collections.deque([3]), {(0, 0): 4})
