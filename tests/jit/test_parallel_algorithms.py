"""Compaction, scans, scatters, sorting and split reductions, at sizes that use all their stages."""

import numpy as np
import pytest

import treadle as tr

RNG = np.random.default_rng(0)
SIZES = [0, 1, 31, 33, 1025, 140_001]


@pytest.mark.slow
def test_compaction(agrees):
    @tr.jit
    def select(x, y, limit):
        mask = x < limit
        kept = x[mask] * y[mask]
        y[mask] = x[::-1][: len(kept)]
        return kept, np.nonzero(x[: len(x) // 3 * 3].reshape(3, len(x) // 3) < limit)

    for size in SIZES:
        for limit in (0.01, 0.6, 1.0):
            agrees(select, RNG.random(size), RNG.random(size), limit)


def test_scans(agrees):
    @tr.jit
    def running(x):
        return x.cumsum(), np.maximum.accumulate(x, axis=0)

    for shape in [(0, 3), (1, 1), (32, 32), (1025, 2), (70_001, 3), (2, 32_768)]:
        agrees(running, RNG.integers(-(2**62), 2**62, shape))


def test_indices_that_repeat_count_in_order(agrees):
    @tr.jit
    def scatter(x, places, values):
        last, total, alternating = x.copy(), x.copy(), x.astype(np.int8)
        last[places] = values
        np.add.at(total, places, values)
        np.subtract.at(alternating, places[:999], 1)
        return last, total, alternating, np.bincount(places % len(x), values)

    for size in SIZES[1:]:
        agrees(scatter, np.zeros(50), RNG.integers(-50, 50, size), RNG.random(size))


def test_a_histogram_follows_its_rounded_edges(agrees):
    counted = tr.jit(lambda x: np.histogram(x, 30))
    for size in SIZES:
        agrees(counted, (RNG.integers(0, 31, size) / 10).astype(np.float32))


def test_sorting_is_stable_and_puts_nan_last(agrees):
    ordered = tr.jit(lambda x: (np.argsort(x, stable=True), np.median(x[:, ::2], axis=0)))
    for shape in [(2, 1), (3, 5), (2, 1025), (70, 33)]:
        agrees(ordered, np.where(RNG.random(shape) < 0.01, np.nan, RNG.integers(0, 9, shape)))


@pytest.mark.slow
def test_few_results_of_many_terms(agrees):
    @tr.jit
    def statistics(x):
        return x.var(axis=0), x.argmin(axis=1), x.argmax(), (x * x).sum()

    for shape in [(50_001, 3), (3, 50_001), (1, 40_000), (40_000, 1), (2, 2)]:
        agrees(statistics, RNG.integers(0, 9999, shape) / 8)


def test_contractions_by_blas(agrees):
    @tr.jit
    def products(a, b):
        stacked = a[:, ::2, None] @ b[0]
        return np.einsum("bij,kjb->kbi", a, b), np.tensordot(a, b, ([0, 2], [2, 1])), stacked

    for size in (2, 50):
        agrees(products, RNG.random((3, size, size + 1)), RNG.random((size + 2, size + 1, 3)))


def test_reshape_gives_a_view_whenever_numpy_does():
    @tr.jit
    def reshaped(x, first, second):
        return x.reshape(first, second, -1)

    whole = np.arange(4 * 6 * 8).reshape(4, 6, 8)
    views = [whole, whole[::2], whole[:, :3], whole[..., :4], whole[..., ::2], whole[:, :, :1]]
    for x in [*views, whole[:, :1], whole.T, whole.transpose(1, 0, 2), whole[::-1, :, ::-1]]:
        for sizes in [(1, 1), (2, 2), (4, 1), (2, 1), (1, 4), (len(x), x.shape[1]), (2, 6)]:
            if x.size % (sizes[0] * sizes[1]) == 0:
                found, wanted = reshaped(x, *sizes), x.reshape(*sizes, -1)
                np.testing.assert_array_equal(found, wanted)
                assert np.shares_memory(found, x) == np.shares_memory(wanted, x)


def test_one_function_takes_each_order_in_turn():
    doubled, x = tr.jit(lambda x: x * 2), RNG.random((6, 8))
    for given in [x.T, x[::2, ::2], np.asfortranarray(x)[::2], x] * 3:
        np.testing.assert_array_equal(doubled(given), given * 2)
    assert doubled(x.T).flags.f_contiguous


@pytest.mark.parametrize("dtype", [np.complex64, np.complex128])
def test_the_size_of_a_complex_number_does_not_overflow(agrees_on_cpu, dtype):
    limits = np.finfo(dtype)
    parts = np.array([0, 3, -4, limits.tiny, limits.max / 2, np.inf, np.nan], limits.dtype)
    z = np.empty((len(parts),) * 2, dtype)
    z.real, z.imag = parts, parts[:, None]
    np.testing.assert_allclose(agrees_on_cpu(lambda z: abs(z), z), abs(z), 2 * limits.eps)


def test_a_change_between_statements_is_not_fused_over(agrees):
    def changed(x):
        table = x + 1
        picked = np.vectorize(lambda v: table[0] * v)(x)
        rolled = np.roll(table, 1)
        table.view(np.int64)[:] = 0
        return picked + 1, rolled + table

    agrees(changed, RNG.random(40))


@pytest.mark.slow
def test_short_lines_are_sorted_without_the_library(agrees_on_cpu):
    @tr.jit
    def medians(rows):
        out = np.empty(len(rows))
        for k in tr.prange(len(rows)):
            out[k] = np.median(rows[k])
        return out, np.sort(rows[0]), np.sort(rows[1]), np.sort(rows[2])

    for size in (1, 12, 13, 100, 1024, 1025):
        holed = np.where(RNG.random(size) < 0.3, np.nan, RNG.random(size))
        rising = np.arange(size)
        agrees_on_cpu(
            medians, np.array([holed, RNG.integers(0, 3, size), rising[::-1], rising % 7])
        )


def test_small_systems_are_solved_without_the_library(agrees):
    solved = tr.jit(lambda a, b: (np.linalg.solve(a, b), np.linalg.det(a)))
    for n in (1, 3, 16):
        agrees(solved, (RNG.random((5, n, n)) + 2 * np.eye(n)[::-1]), RNG.random((1, n, 2)))
    agrees(solved, np.ones((2, 3, 3)), np.ones((2, 3, 1)))


def test_columns_are_summed_in_bands(agrees):
    down = tr.jit(lambda x: (x.sum(axis=0), x.max(axis=0)))
    for shape in [(16, 5000), (17, 5000), (1003, 700), (40, 9)]:
        x = RNG.random(shape, np.float32)
        x[-1, 3] = np.nan
        agrees(down, x)


def test_short_rows_of_a_large_argument_may_change(agrees):
    unit = tr.jit(lambda p: p / np.linalg.norm(p, axis=1, keepdims=True))
    for shape in [(2000, 3), (5, 3), (3000, 2), (2000, 7), (2000, 3)]:
        agrees(unit, RNG.random(shape))
