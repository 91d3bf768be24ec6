"""Library routines and math functions that a loop calls on a few numbers at a time."""

import math

import numpy as np
import pytest

import treadle as tr

RNG = np.random.default_rng(0)


def orders(rows):
    return [
        (np.argsort(v), v.argsort(kind="stable"), np.unique(v, return_counts=True)) for v in rows
    ]


def ranks(rows):
    return [(np.percentile(v, 30), np.nanquantile(v, [0.1, 1]), np.nanmedian(v)) for v in rows]


def moments(rows):
    return [(np.cov(v, v * v, ddof=0), np.corrcoef(v[::-1], v)) for v in rows]


def factors(matrices):
    found = []
    for a in matrices:
        sign, size = np.linalg.slogdet(a * 1e30)
        q, r = np.linalg.qr(a)
        found.append((np.linalg.cholesky(a), sign, size, q, r, np.linalg.matrix_power(a, -2)))
    return found


@pytest.mark.parametrize("dtype", ["f8", "f", "i"])
@pytest.mark.parametrize("function", [orders, ranks, moments])
@pytest.mark.exhaustive
def test_statistics_of_rows(agrees_on_cpu, function, dtype):
    compiled = tr.jit(function)
    for length in (9, 60, 5000):
        rows = RNG.normal(0, 1000, (3, length)).astype(dtype)
        rows[1] //= 700  # ties
        rows[2, 1] = np.nan if dtype != "i" else 0
        agrees_on_cpu(compiled, rows)


@pytest.mark.slow
@pytest.mark.parametrize("dtype", ["f8", pytest.param("f4", marks=pytest.mark.exhaustive)])
def test_factors_of_matrices(agrees_on_cpu, dtype):
    compiled = tr.jit(factors)
    for n in (1, 3, 8, 30):
        a = RNG.random((2, n, n))
        agrees_on_cpu(compiled, (a @ a.mT + n * np.eye(n)).astype(dtype))
    for bad in (-np.eye(3), np.ones((2, 3))):
        assert isinstance(agrees_on_cpu(compiled, bad[None].astype(dtype)), np.linalg.LinAlgError)


@pytest.mark.exhaustive
def test_partitions(agrees_on_cpu):
    @tr.jit
    def nearest(rows, k):
        return [(np.partition(v, k)[k], np.sort(np.argpartition(v, k)[:k])) for v in rows]

    for length, k in ((9, 3), (9, -9), (9, 9), (200, 5)):
        agrees_on_cpu(nearest, RNG.random((2, length)), k)


def test_a_chaotic_recurrence_has_pythons_own_bits():
    @tr.jit(fma=False)
    def orbit(x, n):
        for _ in range(n):
            x = abs(math.sin(40 * x)) ** 1.7 + math.log(math.exp(x) + 1)
        return x

    assert orbit(0.3, 500) == orbit.__wrapped__(0.3, 500)


def test_a_function_gives_one_result_for_a_number_and_an_array():
    @tr.jit
    def both(x):
        whole = np.exp(x)
        return [np.exp(x[i]) == whole[i] for i in range(len(x))]

    assert all(both(RNG.normal(size=500)))


def test_an_element_that_a_loop_updates_and_may_read_again(agrees):
    def relax(table, row):
        for j in range(len(table)):
            for k in range(len(table)):
                table[row, j] = max(table[row, j], table[row, k] - table[k, j] // 2)

    agrees(relax, RNG.integers(-50, 50, (7, 7)), 3)


def test_look_ups_in_runs(agrees_on_cpu):
    @tr.jit
    def look_up(x, knots, values):
        sides = np.searchsorted(knots, x), np.searchsorted(knots, x, "right")
        return sides, np.interp(x, knots, values, left=-1)

    for count in (1, 2, 37):
        knots, values = np.sort(RNG.integers(0, 30, count)) * 1.0, RNG.random(count)
        values[count // 2] = np.inf
        x = np.concatenate((np.arange(-4, 130) / 4, RNG.random(200) * 40 - 5, [np.nan, np.inf]))
        agrees_on_cpu(look_up, x, knots, values)
    agrees_on_cpu(look_up, x[:0], knots, values)
