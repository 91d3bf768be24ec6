"""Recursion in host code."""

import functools

import numpy as np
import pytest

import treadle as tr

X = np.random.default_rng(2).normal(size=256)


def quicksort(a):
    if len(a) > 1:
        pivot, low = a[-1], 0
        for i in range(len(a)):
            if a[i] <= pivot:
                a[i], a[low] = a[low], a[i]
                low += 1
        quicksort(a[: low - 1])
        quicksort(a[low:])


def merge_sort(a):
    if len(a) <= 1:
        return a.copy()
    left, right = merge_sort(a[: len(a) // 2]), merge_sort(a[len(a) // 2 :])
    out, i = np.empty_like(a), 0
    for k in range(len(a)):
        if k - i == len(right) or (i < len(left) and left[i] <= right[k - i]):
            out[k] = left[i]
            i += 1
        else:
            out[k] = right[k - i]
    return out


def fft(x):
    n = len(x)
    if n == 1:
        return x
    even, odd = fft(x[::2]), fft(x[1::2])
    turned = np.exp(-2j * np.pi * np.arange(n // 2) / n) * odd
    return np.concatenate((even + turned, even - turned))


def subsets(n):
    if n == 0:
        return [[]]
    smaller = subsets(n - 1)
    return smaller + [[*subset, n] for subset in smaller]


def paths(n, memo):
    if n not in memo:
        memo[n] = 1 if n < 2 else (paths(n - 1, memo) + paths(n - 2, memo)) % 1009
    return memo[n]


def queens(n):
    columns, found = [], []

    def place(row):
        if row == n:
            found.append(columns[:])
        for column in range(n):
            if all(c != column and abs(c - column) != row - r for r, c in enumerate(columns)):
                columns.append(column)
                place(row + 1)
                columns.pop()

    place(0)
    return found


class Tree:
    def __init__(self, depth):
        self.children = [Tree(depth - 1) for _ in range(depth)]

    def size(self):
        return 1 + sum(child.size() for child in self.children)


@pytest.mark.parametrize(
    ("function", "arguments"),
    [
        (quicksort, (X,)),
        (merge_sort, (X,)),
        (subsets, (5,)),
        (paths, (300, {})),
        (queens, (6,)),
        (lambda depth: Tree(depth).size(), (5,)),
    ],
    ids=lambda value: getattr(value, "__name__", ""),
)
def test_recursion(agrees_on_cpu, function, arguments):
    agrees_on_cpu(function, *arguments)


@pytest.mark.slow
def test_arrays_are_passed_made_and_returned(agrees):
    agrees(fft, X[:16] + 0j)


@tr.jit
def depth(n):
    return 0 if n == 0 else 1 + depth(n - 1)


def test_depth():
    assert depth(100_000) == 100_000
    with pytest.raises(RecursionError, match="1,000,000 calls deep"):
        depth(-1)


@functools.cache
def routes(rows, columns):
    return 1 if min(rows, columns) == 0 else routes(rows - 1, columns) + routes(rows, columns - 1)


def test_a_cached_recursion_remembers():
    def run(n):
        @functools.lru_cache(maxsize=None)  # noqa: UP033
        def fibonacci(k):
            return k if k < 2 else fibonacci(k - 1) + fibonacci(k - 2)

        return fibonacci(3 * n), [routes(k, k) for k in range(n)]

    assert tr.jit(run)(30) == run(30)
