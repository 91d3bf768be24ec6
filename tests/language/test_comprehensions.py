"""Comprehensions, generators, lists and unrolled loops, against CPython."""

import math

import numpy as np
import pytest
from oracle import ITEMS, assert_as_python, tabulated

import treadle as tr

X = np.random.default_rng(0).integers(-9, 9, ITEMS).astype(float)


def test_lists_are_built_from_comprehensions(run):
    def compute(i, x):
        k = 100
        squares = [k * k + i for k in range(4)]
        pairs = [a * b for a, b in zip(squares, (x[i], 2)) for k in range(3) if k != 1]
        table = [[row * column + x[row] for column in range(row + 1)] for row in range(3)]
        first, second = (x[i - n] for n in (1, 2))
        return (
            *squares,
            *pairs,
            table[2][i % 3],
            first,
            second,
            k,
            *tuple(-n for n in pairs),
            *(n for n in (1, 2)),
        )

    assert_as_python(run, compute, X)


@pytest.mark.slow
def test_generators_of_any_length_are_reduced(run):
    def compute(i, x):
        return (
            sum(x[k] * k for k in range(i) if k % 3),
            sum((a * b for a in x[:i] for b in range(int(a))), 0.5),
            sum([x[k] for k in range(i)]),
            math.prod(1 + k % 2 for k in range(i % 9)),
            sum(sum(k * n for k in range(n)) for n in range(i % 5)),
            max(abs(value) for value in x[: i + 1]),
            min((k for k in range(i) if x[k] > 5), default=-1),
            max((k for k in range(i + 1)), key=lambda k: x[k]),
            min(3, -i, 2, key=abs),
            max((x[k], k) for k in range(i + 1))[1],
            any(x[k] == 8 for k in range(i)),
            all(value != 0 for value in x[i:]),
            sum(np.array([k, 1.0]) for k in range(i + 1))[0],
        )

    assert_as_python(run, compute, X)


def test_any_and_all_stop_at_the_answer(run):
    def compute(i, x):
        return any(x[k] == x[i] for k in range(10**6)), all(1 // (3 - k) < 1 for k in range(9))

    assert_as_python(run, compute, X)


def test_the_extreme_of_nothing_raises(run):
    with pytest.raises(ValueError, match="empty"):
        tabulated(run, lambda i, x: (max(value for value in x if value > 99),), X)


def test_a_long_comprehension_makes_a_matrix(run):
    def compute(i, x):
        m = np.array([[x[row] * column + i for column in range(3)] for row in range(30)])
        return m[i % 30, i % 3], m.sum()

    assert_as_python(run, compute, X)


def test_a_list_is_changed_in_place(run):
    def compute(i, x):
        counts, found = [0] * 4, []
        for value in x[:i]:
            counts[int(value) % 4] += 1
        for k in (1, 2):
            found.append(counts[k] * 0.5)
        found += (i, 2)
        first, *rest = found
        rest[-1] = first
        return *counts, *found, *rest, counts[:2] == [0, 0], [1] == (1,), isinstance(rest, list)

    assert_as_python(run, compute, X)


def test_an_unrolled_loop_has_a_constant_counter(run):
    def compute(unroll, i, x):
        total = 0.0
        for k in unroll(range(1, 30, 2)):
            if x[i] > k - 9:
                continue
            if total > 40:
                break
            total += np.arange(k).sum() if k < 9 else sum((1, 2, 3)[: k % 4])
        else:
            total = -total
        return (total,)

    actual = tabulated(run, lambda i, x: compute(tr.unroll, i, x), X)
    np.testing.assert_array_equal(actual, [compute(iter, i, X) for i in range(ITEMS)])


def a_generator_used_twice(x):
    values = (value for value in x)
    x[0] = sum(values) + sum(values)


def a_name_bound_inside(x):
    x[0] = sum((last := value) for value in x)
    x[1] = last


@pytest.mark.parametrize(
    ("function", "words"),
    [
        (lambda x: tuple(value for value in x[tr.index() :]), "needed here at compile time"),
        (lambda x: max(*[k for k in range(3) if x[k] > 0]), "only at run time"),
        (lambda x: print([k for k in range(10**12)]), "at most 1024"),
        (lambda x: print(sum(tr.unroll(range(1025)))), "at most 1024"),
        (lambda x: print(sum(tr.unroll(x[tr.index() :]))), "known at compile time"),
        (lambda x: print(max(x, size=2)), "`key` and `default`"),
        (a_generator_used_twice, "used up"),
        (a_name_bound_inside, ":="),
    ],
)
def test_what_cannot_be_compiled_is_explained(function, words):
    with pytest.raises(tr.CompileError) as raised:
        tr.kernel(function).over(1)(X)
    assert words in str(raised.value).splitlines()[0]
