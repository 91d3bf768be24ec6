"""Containers and objects that are passed to a function, and changed by it."""

import collections
import dataclasses
from typing import NamedTuple

import numpy as np
import pytest

import treadle as tr


class Point(NamedTuple):
    x: float
    y: int


@dataclasses.dataclass
class Body:
    x: float
    v: float
    name: str = "body"


class Model:
    def __init__(self, n):
        self.t, self.steps, self.x, self.history = 0.0, 0, np.arange(1.0 * n), []
        self.options = {"dt": 0.25, "calls": 0}

    @tr.jit
    def step(self, v):
        self.t += self.options["dt"]
        self.x = self.x + v
        self.history.append(self.t)

    @tr.jit
    def run(self, v, count):
        for _ in range(count):
            self.step(v)
            self.steps += 1
        self.options["calls"] += 1
        self.last = Point(self.t, self.steps)
        return self


def test_fields_change(agrees):
    agrees(Model.run, Model(5), np.ones(5), 4)


def test_a_method_is_called_again():
    model = Model(3)
    for _ in range(4):
        assert model.run(np.ones(3), 2) is model
    assert (model.t, model.steps, model.options["calls"], model.last) == (2.0, 8, 4, (2.0, 8))
    assert model.history == [0.25 * n for n in range(1, 9)] and model.x.tolist() == [8, 9, 10]


def test_one_object_under_two_names():
    @tr.jit
    def both(a, b, items, others):
        a.x += 1
        items.append(a.x)
        return b.x, len(others)

    one, items = Body(0.0, 0.0), [1.0]
    for _ in range(3):
        assert both(one, one, items, items) == (one.x, len(items))
        assert both(one, Body(-1.0, 0.0), items, [1.0]) == (-1.0, 1)


def edits(numbers, pairs, rows, table, seen, queue, empty, record):
    numbers.append(sum(numbers))
    pairs[-1] = Point(pairs[0].x, 7)
    rows[1].append(rows[0].pop())
    table[len(table), 0] = table.pop((1, 2))
    seen.add(len(numbers))
    queue.appendleft(queue.pop())
    empty.extend([(n, n > 2) for n in numbers])
    record[0] += 1
    return numbers


@pytest.mark.slow
def test_containers_change_at_any_length(agrees_on_cpu):
    compiled = tr.jit(edits)
    for n in (2, 3, 3000):
        numbers, pairs = [*range(n)], [Point(0.5 * i, i) for i in range(n)]
        rows, table = [[1.0 * i] for i in range(n)], {(i, i + 1): np.float32(i) for i in range(n)}
        given = (numbers, pairs, rows, table, {-1}, collections.deque(numbers, 5000), [], [1, 2.5])
        before = tr.stats().compiled
        agrees_on_cpu(compiled, *given)
        assert n == 2 or tr.stats().compiled == before
    row = rows[1]
    assert compiled(*given) is numbers and rows[1] is row and row == [1.0, 0.0]


def test_lists_of_arrays_and_objects(agrees_on_cpu):
    @tr.jit
    def advance(bodies, arrays):
        for body in bodies:
            body.x += body.v
        arrays[0][:] = arrays[1]  # They overlap.
        arrays.append(2 * arrays[0])
        return arrays[::2]

    bodies, whole = [Body(1.0 * i, 0.5) for i in range(2000)], np.arange(40.0)
    arrays = [whole[1:], whole[:-1]]
    found = advance(bodies, arrays)
    assert found[0] is arrays[0] and found[1] is arrays[2]
    assert whole.tolist() == [0, *range(39)] and arrays[2].tolist() == [*range(0, 78, 2)]
    assert bodies == [Body(i + 0.5, 0.5) for i in range(2000)]


def test_a_list_of_arrays_has_any_length(agrees):
    @tr.jit
    def scales(arrays):
        for array in arrays:
            array *= 2
        return arrays[-1][1:]

    agrees(scales, [np.ones(2)])
    before = tr.stats().compiled
    assert agrees(scales, [np.arange(2.0 + n % 3) for n in range(1100)]).tolist() == [2, 4]
    assert tr.stats().compiled == before


def test_a_captured_list_changes():
    log = [0]

    @tr.jit
    def notes(n):
        log.append(log[-1] + n)

    notes(1)
    before = tr.stats().compiled
    for n in range(2, 5):
        notes(n)
    assert log == [0, 1, 3, 6, 10] and tr.stats().compiled == before


def test_changes_outlast_an_exception():
    @tr.jit
    def fails(body, items, table, x):
        for i in range(10):
            body.x += 1
            items.append(i)
            table[i] = x[i]

    body, items, table = Body(0.0, 0.0), [], {}
    with pytest.raises(IndexError):
        fails(body, items, table, np.arange(2))
    assert (body.x, items, table) == (3.0, [0, 1, 2], {0: 0, 1: 1})


def test_a_short_list_can_be_a_shape(agrees):
    agrees(lambda shape, scales: np.ones(shape) * scales[1], [2, 3], [0.5, 1.5])


def test_a_change_that_is_missed_is_an_error():
    @tr.jit
    def twice(rows, row):
        row.append(1)
        return len(rows[0])

    rows = [[1], [2]]
    with pytest.raises(ValueError, match="reached both"):
        twice(rows, rows[0])


def test_numbas_typed_containers():
    numba = pytest.importorskip("numba")
    from numba.typed import Dict, List

    @tr.jit
    def ported(n):
        table = Dict.empty(key_type=numba.int64, value_type=numba.float64[:])
        items, more = List(), List.empty_list(numba.int64)
        for i in range(n):
            table[i] = np.zeros(i)
            items.append(i)
            more.append(len(table[i]))
        return items, more, len(table)

    assert ported(3) == ([0, 1, 2], [0, 1, 2], 3)


@pytest.mark.parametrize("number", [int, float, np.float32, np.uint8])
def test_flat_lists(agrees_on_cpu, number):
    def extends(numbers, found, others):
        numbers.append(numbers[0])
        found.extend([(x, [x]) for x in others])
        return [numbers for _ in others], {x: numbers for x in others}

    numbers = [*map(number, range(5))]
    agrees_on_cpu(compiled := tr.jit(extends), numbers, [], numbers[:2])
    rows, table = compiled(numbers, [], numbers[:2])
    assert rows[1] is table[0] is numbers and len(numbers) == 6
    if number is int:
        with pytest.raises(OverflowError):
            compiled([1 << 70], [], [1])
