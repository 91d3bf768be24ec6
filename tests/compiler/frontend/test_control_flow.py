"""Branches, loops, tuples and helpers, on items that take different paths within one vector."""

import operator

import numpy as np
import pytest
from oracle import ITEMS, assert_as_python, line_of, tabulated

import treadle as tr

DATA = np.random.default_rng(0).integers(-50, 50, ITEMS)
PROGRAMS = []


def program(function):
    PROGRAMS.append(function)
    return function


@program
def branches(i, x):
    if x[i] < -20:
        kind = 0
    elif x[i] < 0:
        kind = 1 if i % 2 else 2.5
    elif 0 <= x[i] < 10 != i:
        kind = 3
    else:
        kind = x[-i]
    return kind, i > 3 and x[i], x[i] % 3 or i % 2 or 9, not x[i], i in (1, 5), i not in (2, 3)


@program
def short_circuits(i, x):
    d = x[i] % 3
    return d != 0 and 7 // d, d == 0 or 7 % d, 7 // d if d else -1, i < 60 > i + 7 > x[i + 7]


@program
def divergent_while(i, x):
    n, steps, peak = i + 1, 0, 0
    while n != 1:
        n = n // 2 if n % 2 == 0 else 3 * n + 1
        steps += 1
        peak = max(peak, n)
    return steps, peak


@program
def break_and_continue(i, x):
    total, last = 0, -1
    for j in range(i):
        if x[j] < 0:
            continue
        for k in range(j):
            if k * k > j:
                break
            total += k
        if total > 5 * i:
            break
        last = j
    return total, last


@program
def loops_with_else(i, x):
    for j in range(2, i):
        if i % j == 0:
            factor = j
            break
    else:
        factor = -1
    n = i
    while n > 3:
        n -= 4
        if n == 9:
            break
    else:
        n += 100
    return factor, n


@program
def return_from_nested_loops(i, x):
    for a in range(9):
        b = 0
        while True:
            if a * b == i:
                return a, b
            b += 1
            if b > a:
                break
    return -1, -1


@program
def a_uniform_counter_left_at_different_times(i, x):
    j = 0
    while j < len(x):
        if x[j] > i - 10:
            break
        j += 1
    return j, x[j - 1]


@program
def ranges(i, x):
    up = down = stepped = empty = 0
    for j in range(-3, i, 4):
        up += j
    for j in range(i, -5, -3):
        down = down * 2 + j
    for j in range(x[i], 7, i % 5 - 2 or 3):
        stepped += j * j
    for j in range(i, i):
        empty += 1
    return up, down, stepped, empty, len(range(x[i], i, 3)), sum(reversed(range(i)))


@program
def the_loop_variable_outlives_and_does_not_steer_its_loop(i, x):
    j, count, stop = -1, 0, i % 7
    for j in range(stop):
        j, stop = j * 10, 0
        count += 1
    return j, count


@program
def arrays_enumerate_and_zip(i, x):
    a = b = c = d = 0
    for value in x[:i]:
        a += value
    for n, value in enumerate(x[i:], start=2):
        b += n * value
    for n, (p, q, r) in enumerate(zip(x, x[i:], range(40))):
        c += p * q - r * n
    for value in reversed(x[i : i + 5]):
        d = d * 3 + value
    return a, b, c, d, any(x[i : i + 1]), all(x[:i]), min(x[i:]), sum(x[:i], 5)


@program
def loops_over_tuples(i, x):
    total = 0
    for value in (1, 2.5, x[i], True):
        if value < 0:
            break
        total += value
    for n, (weight, value) in enumerate(zip((2, 3, 4), x[i:])):
        if n == i % 3:
            continue
        total += weight * value
    return (total,)


@program
def tuples_and_unpacking(i, x):
    a, (b, c), *rest = i, (x[i], 2), 3, 4, 5
    a, b = b, a
    both = (a, b) + (c,) * 2
    pair = (0, 1)
    for _ in range(i % 20):
        pair = pair[1], pair[0] + pair[1]
    first, second = x[i // 2 : i // 2 + 2]
    chosen = (1, 2) if a > 0 else (3, b)
    return *both, *pair, both[-1], both[i % 4], *both[1:3], len(rest), first - second, *chosen


@program
def tuples_compare_in_order(i, x):
    p, q = (i % 3, x[i]), (1, 0)
    return p == q, p != q, p < q, p >= q, *max(p, q)


@program
def a_variable_is_promoted_where_paths_join(i, x):
    value = 1
    for _ in range(i % 4):
        value = value / 2
    again = i
    again = again * 0.5
    return value, again


@program
def assignments_of_every_form(i, x):
    a = b = i
    a += 3
    a *= 5
    a -= 1
    a //= 2
    a %= 37
    a <<= 3
    a >>= 1
    a |= 3
    a &= 126
    a ^= 9
    a **= 2
    b /= 4
    c: int = (d := i + 1) * 2
    return a, b, c, d


def affine(value, /, scale=2, *others, shift=0.5, **ignored):
    return value * scale + shift + sum(others)


def choose(value, table=None):
    if table is None:
        return value
    return table[value]


@program
def helpers_with_keywords_and_defaults(i, x):
    return (
        *(affine(i), affine(i, 3), affine(i, shift=1), affine(i, shift=x[i], scale=-1)),
        *(affine(*(i, 1, 2, 3)), choose(i), choose(i, table=x), operator.mul(i, 3)),
    )


@program
def inner_functions_see_the_latest_values(i, x):
    def scaled(value, by=i):
        return value * by + offset

    offset = 1
    before = scaled(2)
    offset = x[i]
    twice = lambda f, value: f(f(value))
    return before, scaled(2), twice(scaled, 3)


@program
def builtins_of_numbers(i, x):
    v = x[i]
    return min(v, i, 7), max(v, 2.5), abs(v), pow(v, 2), int(v / 3), float(v), max((v, i, -1))


@pytest.mark.parametrize("function", PROGRAMS)
def test_agrees_with_python(run, function):
    assert_as_python(run, function, DATA)


def test_an_early_return_stores_nothing(run):
    @tr.kernel
    def some(out, x):
        i = tr.index()
        if x[i] < 0:
            return
        for j in range(5):
            out[i] += 1
            if x[i] % 7 == j:
                return None

    expected = np.where(DATA < 0, 0, np.minimum(DATA % 7 + 1, 5))
    np.testing.assert_array_equal(run(some, np.zeros_like(DATA), DATA)[0], expected)


class Overdrawn(Exception):
    pass


def test_raise_carries_its_class_message_and_line(run):
    def spend(i, x):
        if i == 41:
            raise Overdrawn(f"item {i} holds {x[i] / 4:.2f}")
        return (i,)

    with pytest.raises(Overdrawn) as raised:
        tabulated(run, spend, DATA)
    assert str(raised.value) == f"item 41 holds {DATA[41] / 4:.2f}"
    assert raised.value.__notes__[0] == f'  File "{__file__}", line {line_of(spend, "raise")}'
    assert_as_python(run, spend, DATA, items=41)


def test_assert(run):
    def checked(i, limit):
        assert i < limit, "too far"
        assert limit > 0
        return (i,)

    assert_as_python(run, checked, ITEMS)
    with pytest.raises(AssertionError, match="too far"):
        tabulated(run, checked, ITEMS - 1)


def test_a_check_in_a_loop_that_never_runs_does_not_fire(run):
    def idle(i, x, count, zero):
        total = 0
        for _ in range(count):
            total += x[1000] + 1 // zero
        for j in range(3):
            if j > i + 5:
                total += x[1000] + 1 // zero
        return (total,)

    assert_as_python(run, idle, DATA, 0, 0)


def test_a_zero_step_raises(run):
    with pytest.raises(ValueError, match="must not be zero"):
        tabulated(run, lambda i: (sum(range(0, 5, i)),))


def test_a_test_for_none_tells_what_a_variable_holds(run):
    def search(i, x):
        best = pair = None
        for value in x[:i]:
            if best is None or value > best:
                best = value
            if value < 0:
                pair = (value, 2, 3) if value < -2 else (value, 1)
        found = best is not None and best > 3 and best < 8
        if not (pair is None or best is None):
            best += pair[-1]
        return found, -99 if best is None else best * 2

    assert_as_python(run, search, np.arange(67.0) * 7 % 19 - 4)


@pytest.mark.slow
def test_an_index_that_a_search_may_not_find(run):
    def find(x, level):
        for j in range(len(x)):
            if x[j] > level:
                return j

    def row(x, level):
        j = find(x, level)
        parts = x[:j], x[j:], x[j::-1], x[:j:-2], x[:: find(x, level + 1)]
        return [part @ part for part in parts] + [x[find(x, 1.5)], sum(range(find(x, 2.5)))]

    @tr.kernel
    def tabulate(table, x):
        table[tr.index()] = row(x, 2 * tr.index())

    x = np.arange(5.0)
    table, _ = run(tabulate.over(3), np.zeros((3, 7)), x)
    assert table.tolist() == [row(x, level) for level in (0, 2, 4)]
    with pytest.raises(TypeError, match="'NoneType' object cannot be interpreted as an integer"):
        run(tabulate.over(3), table, -x)
