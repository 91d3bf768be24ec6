"""Rows of arrays act as vectors, and NumPy's functions of sequences work on both."""

import numpy as np
import pytest
from oracle import assert_as_python

import treadle as tr

ITEMS = 19  # A whole vector of lanes, and a tail.
RANDOM = np.random.default_rng(3)
STEPS = np.array([[0, 0], [1, 0], [0, 1], [-1, 0], [0, -1]])
WEIGHTS = np.array([2, 1, 1, 1, 1]) / 6
OPPOSITE = np.array([0, 3, 4, 1, 2])


def awkward(shape):
    """Numbers with ties, infinities and NaN."""
    return RANDOM.choice([-2.5, -1, 0, 0.5, 0.5, 1, 3, 7, np.inf, -np.inf, np.nan], shape)


@pytest.mark.slow
@pytest.mark.parametrize("width", [3, 20])
def test_arithmetic_on_rows_is_as_numpy(run, width):
    def compute(i, points, centre, links):
        gap = points[i] - centre
        own = np.zeros(points.shape[1])
        own += points[i].copy()
        return (
            *(np.sum(gap**2), np.linalg.norm(points[i] - points[0]), (points[i] > 0).sum()),
            *(own[-1], np.abs(points[i, 1:]).max(), sum([2 * x for x in centre])),
            *((WEIGHTS * i @ STEPS)[0], (points[i, :2] * centre[i % 2 : i % 2 + 2])[0]),
            *(WEIGHTS[OPPOSITE][1], gap[[2, -1, 0]][2], points[links[i]].sum(axis=0)[1]),
            *(points[i, [1, 0]][0], points[links[i], 1:][1, 0], np.size(gap), np.shape(points)[1]),
        )

    points, links = RANDOM.normal(size=(ITEMS, width)), RANDOM.integers(-9, 9, (ITEMS, 2))
    assert_as_python(run, compute, points, points[4] / 2, links, items=ITEMS, rtol=1e-12)


def test_stores_of_rows_are_as_numpy(run):
    @tr.kernel
    def shuffle(a, totals, labels):
        i = tr.index()
        tr.atomic_add(totals, labels[i], a[i, 0])
        a[i, 0] = a[i, 0, ::-1]
        a[i, 1, 1:] += a[i, 1, :-1]
        a[i, 2].fill(i)

    a, labels = RANDOM.integers(0, 99, (ITEMS, 3, 4)), RANDOM.integers(0, 2, ITEMS)
    expected = np.stack([a[:, 0, ::-1], a[:, 1], np.arange(ITEMS)[:, None] + [0] * 4], 1)
    expected[:, 1, 1:] += a[:, 1, :-1]
    sums = [a[labels == label, 0].sum(0) for label in (0, 1)]
    a, totals, _ = run(shuffle.over(ITEMS), a, np.zeros((2, 4), int), labels)
    np.testing.assert_array_equal(a, expected)
    np.testing.assert_array_equal(totals, sums)


@pytest.mark.slow
@pytest.mark.parametrize("width", [4, 17])
def test_functions_of_sequences_are_as_numpy(run, width):
    def compute(i, rows, odd, table):
        row, special = rows[i], odd[i]
        return (
            *(row.var(), np.std(row, ddof=1), np.count_nonzero(special), np.median(row)),
            *(np.median(special), *np.sort(special)[[0, 2, -1]], row.cumsum()[-2]),
            *(np.diff(row)[1], np.roll(row, i - 9)[1], np.polyval(row, 0.7), 0.5 in special),
            *(np.searchsorted(table, special[0]), table.searchsorted(special[:2], side="right")[1]),
            *(np.interp(special[0], table[:4], special[:4]), np.interp(row[0], table[:4], row[:4])),
            np.interp(row[:2], table[:4], row[:4], left=9)[1],
        )

    rows, table = RANDOM.normal(size=(ITEMS, width)), np.array([-1, 0, 0.5, 3, 3, np.nan])
    assert_as_python(run, compute, rows, awkward(rows.shape), table, items=ITEMS, rtol=1e-12)


def test_differences_of_bools_and_searches_for_floats_are_as_numpy(run):
    def compute(i, rows, table):
        return np.diff(rows[i] > 0).sum(), np.searchsorted(table, i / 10, side="right")

    table = (np.arange(ITEMS) / 10).astype(np.float32)
    assert_as_python(run, compute, RANDOM.normal(size=(ITEMS, 5)), table, items=ITEMS)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_functions_with_options_are_as_numpy(run, dtype):
    def compute(i, rows, odd):
        x, (y, z) = rows[i, 0], odd[i]
        return (
            *(np.clip(y, 0, None), np.clip(y, a_min=None, a_max=1), rows[i].clip(max=0.1)[1]),
            *(np.round(x, 2), np.round(rows[i] * 99, decimals=-1)[1], np.round(x), x.item() / 3),
            *(np.isclose(y, z), np.isclose(y, z, atol=1, equal_nan=True), np.allclose(odd[i], y)),
            *(np.nan_to_num(y), np.nan_to_num(odd[i], nan=4, neginf=-4)[1]),
            *np.linspace(x, 9, 3),
            *(np.linspace(0, i, 20, endpoint=False)[-1], np.linspace(2, 3, 1)[0]),
        )

    rows, odd = RANDOM.normal(size=(ITEMS, 2)).astype(dtype), awkward((ITEMS, 2)).astype(dtype)
    assert_as_python(run, compute, rows, odd, items=ITEMS, rtol=np.finfo(dtype).eps * 4)


def test_stacking_is_as_numpy(run):
    def compute(i, blocks):
        block, ones = blocks[i], np.ones(3)
        wide = np.column_stack([ones, block])
        wide[0, 1] = i
        return (
            *(*wide.ravel(), *np.hstack((block, 2 * block))[1], *np.hstack([i, ones, block[0]])),
            *(*np.vstack([block, block[0]])[:, 1], *np.vstack((ones,) * 6).shape),
            np.column_stack((block,) * 3)[2, 3],
        )

    assert_as_python(run, compute, RANDOM.normal(size=(ITEMS, 3, 2)), items=ITEMS)


def test_helpers_that_use_vectors_and_bits_run_outside_a_kernel_as_numpy(run):
    def compute(i, rows):
        doubled = [2 * x for x in tr.unroll(tr.vector(rows[i], 2))]
        return *doubled, tr.popcount(-i), tr.popcount(np.int8(-i)), tr.bitcast(1.5 * i, np.int64)

    assert_as_python(run, compute, RANDOM.normal(size=(ITEMS, 2)), items=ITEMS)
    with pytest.raises(ValueError, match=r"\(2,\), not \(3,\)"):
        tr.vector((1, 2), 3)


@tr.kernel
def distances(out, points, centre):
    out[tr.index()] = np.sum((points[tr.index()] - centre) ** 2)


def test_only_the_size_that_fixes_a_shape_is_compiled_in(run):
    before = tr.stats().compiled
    # Each comes often enough to be launched through a plan.
    for count, width in [(5, 2), (6, 2), (7, 2), (7, 3), (8, 3), (9, 3), (7, 2)]:
        points = RANDOM.normal(size=(count, width))
        out = run(distances, np.zeros(count), points, points[0])[0]
        np.testing.assert_allclose(out, ((points - points[0]) ** 2).sum(1))
    assert tr.stats().compiled - before == 2
    with pytest.raises(ValueError, match="sizes 4 and 3 differ"):
        run(distances, np.zeros(2), np.zeros((2, 4)), np.zeros(3))


def test_a_size_may_depend_on_a_number_that_changes(run):
    for extra in (1, 2, 3):

        @tr.kernel
        def count(x):
            x[tr.index()] = np.ones(len(x) + extra).sum()

        assert run(count, np.zeros(2))[0][0] == 2 + extra


def test_shared_memory_may_have_the_size_of_an_array(run):
    @tr.kernel
    def reverse(x):
        tile = tr.shared(len(x), x.dtype)
        tile[tr.index()] = x[tr.index()]
        tr.barrier()
        x[tr.index()] = tile[-1 - tr.index()]

    assert run(reverse.over(3, group=3), np.arange(3))[0].tolist() == [2, 1, 0]


def test_a_long_row_is_computed_with_but_not_taken_for_a_vector(run):
    assert run(distances, np.zeros(2), np.ones((2, 1089)), np.zeros(1089))[0][1] == 1089
    with pytest.raises(tr.CompileError, match="1,025 is too large"):
        tr.kernel(lambda x: print(tuple(x))).over(1)(np.zeros(1025))


def test_indices_are_checked_in_loads_and_in_stores(run):
    def read(x, indices):
        x[0] = x[indices].sum()

    def update(x, indices):
        v = np.zeros(40)
        v[indices] += 1
        x[:] = v[-3:]

    with pytest.raises(IndexError, match="index 3 is out of bounds for axis 0 of `x`"):
        run(tr.kernel(read).over(1), np.zeros(3), np.arange(4))
    launch = tr.kernel(update).over(1)
    assert run(launch, np.zeros(3), np.arange(19, 39))[0].tolist() == [1, 1, 0]
    with pytest.raises(IndexError, match="index 40 is out of bounds for axis 0 of `v`"):
        run(launch, np.zeros(3), np.arange(21, 41))
