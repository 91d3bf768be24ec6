"""Array expressions in `tr.jit` functions: broadcasting, overlap, views and reductions."""

import itertools

import numpy as np
import pytest

import treadle as tr

RNG = np.random.default_rng(0)


def test_the_stencil_of_the_manual(agrees):
    def relax(u, steps):
        for _ in range(steps):
            u[1:-1, 1:-1] = 0.25 * (u[:-2, 1:-1] + u[2:, 1:-1] + u[1:-1, :-2] + u[1:-1, 2:])
        return u.mean(), np.abs(u).max(axis=1)

    agrees(relax, RNG.random((70, 301)), 3)


def test_any_axis_of_one_element_stretches(agrees):
    @tr.jit
    def combine(a, b, c):
        return (a + b) * c - a, np.sum(a * b), (b / c).max(axis=1)

    shapes = [(5, 19), (1, 19), (5, 1), (1, 1), (4, 19)]
    for three in itertools.product(shapes, repeat=3):
        agrees(combine, *(1 + RNG.random(shape) for shape in three))


def test_a_length_of_one_that_only_the_data_give(agrees):
    @tr.jit
    def shifted(x, n, m):
        x[:n] += x[:m]
        return x[:n] * x[x > 11.5][:m]

    for n, m in itertools.product((0, 1, 3, 12), repeat=2):
        agrees(shifted, np.arange(13.0), n, m)


@pytest.mark.parametrize("size", [3, 40, 100_000])
def test_the_right_side_is_read_first(agrees, size):
    def shuffle(x, m):
        x[1:] = x[:-1]
        x[:-1] += x[1:]
        x[:] = x[::-1] * 2
        x -= x[0]
        m[:] = m.T + m[0]
        m -= m[:, :1]

    agrees(shuffle, RNG.random(size), RNG.random((min(size, 300),) * 2))


def test_arguments_that_overlap():
    @tr.jit
    def add(out, x):
        out += x

    for ours, theirs in [
        (np.s_[:50], np.s_[50:]),
        (np.s_[1:], np.s_[:-1]),
        (np.s_[:], np.s_[:]),
    ] * 3:
        x, wanted = np.arange(100.0), np.arange(100.0)
        add(x[ours], x[theirs])
        wanted[ours] += wanted[theirs]
        np.testing.assert_array_equal(x, wanted)


def test_results_are_the_arguments_views_of_them_or_new():
    @tr.jit
    def parts(x):
        y = x + 1
        return x, x[1:, ::-2], y, y.T

    for _ in range(3):
        x = np.arange(12.0).reshape(3, 4)
        same, view, new, turned = parts(x)
        assert same is x and view.base is x.base and np.shares_memory(view, x)
        assert np.shares_memory(new, turned) and not np.shares_memory(new, x)
        np.testing.assert_array_equal(view, x[1:, ::-2])
        np.testing.assert_array_equal(turned, x.T + 1)
    x.flags.writeable = False
    assert [each.flags.writeable for each in parts(x)] == [False, False, True, True]


@pytest.mark.slow
@pytest.mark.parametrize("dtype", [bool, np.uint8, np.int32, np.float32, np.float64])
def test_reductions(agrees, dtype):
    @tr.jit
    def statistics(x):
        whole = x.sum(), x.mean(), x.min(), x.argmax(), x.any(), x.std()
        return whole, x.sum(axis=0), x.max(axis=1), x.argmin(axis=0)

    for shape in [(3, 5), (1, 70), (300, 101), (0, 4)]:
        agrees(statistics, RNG.integers(0, 100, shape).astype(dtype))


def test_a_long_float32_sum_is_accurate(agrees):
    agrees(lambda x: x.sum(), np.full(5_000_000, 0.1, np.float32), rtol=1e-6)


def test_nan_is_the_extreme(agrees):
    x = RNG.random(20_000)
    x[[15_000, 17_000]] = np.nan
    agrees(lambda x: (x.max(), x.min(), x.argmax(), x.argmin()), x)


def test_one_compilation_serves_all_sizes():
    total = tr.jit(lambda a, b: (a * b + 1).sum(axis=0))
    total(np.ones((3, 4)), np.ones((3, 4)))
    before = tr.stats().compiled
    for shape in [(1, 1), (2, 3), (5, 1), (0, 7), (500, 300)]:
        assert total(np.ones(shape), np.ones(shape)).tolist() == [2 * shape[0]] * shape[1]
    assert tr.stats().compiled == before


def test_a_selection_that_is_only_stored_to(agrees):
    def positive(x):
        return x.copy() if len(x) < 2 else x[x > 0]

    def count(x):
        kept = positive(x)
        kept[0] = 1
        return len(kept)

    agrees(count, RNG.normal(size=50))


@pytest.mark.parametrize("dtype", ["f4", "i8"])
def test_a_norm_whose_order_is_an_argument(agrees_on_cpu, dtype):
    norms = tr.jit(lambda x, p: (np.linalg.norm(x[0], p), np.linalg.norm(x, ord=p, axis=1)))
    for order in (2.0, 1.0, 0.0, np.inf, -np.inf, 3.0, 0.5, -1.0):
        agrees_on_cpu(norms, RNG.integers(1, 9, (3, 5)).astype(dtype) - 10, order)


def test_numpys_looser_arguments(agrees):
    def loose(x):
        row = np.array(x[0], copy=None, ndmin=2)
        row[0, 1] = np.inf
        np.nan_to_num(x, copy=False, posinf=7)
        shifted = x[1] + range(np.size(x, 1)), np.sqrt(range(np.size(x, axis=0)))
        return row, shifted, np.linalg.norm(x[1, 0] - 2)

    agrees(loose, RNG.random((3, 5)))


def test_a_negative_power_of_integers_raises(agrees):
    assert isinstance(agrees(lambda k: k**-1, np.arange(1, 30)), ValueError)
