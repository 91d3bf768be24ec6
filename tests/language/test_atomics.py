"""Atomics, with many lanes of one vector on one address."""

import numpy as np
import pytest

import treadle as tr

INTEGERS = [np.int8, np.uint16, np.int32, np.uint32, np.int64, np.uint64]


def update_all(bins, slot, value, with_bits):
    tr.atomic_add(bins, (0, slot), value)
    tr.atomic_min(bins[1], slot, value)
    tr.atomic_max(bins, (2, slot - 5), value)
    if with_bits:
        tr.atomic_and(bins, (3, slot), value | 0x55)
        tr.atomic_or(bins, (4, slot), value & 0x55)
        tr.atomic_xor(bins, (5, slot), value)


@tr.kernel
def on_global(bins, slots, values, with_bits: tr.Const):
    update_all(bins, slots[tr.index()], values[tr.index()], with_bits)


@tr.kernel
def on_shared(bins, slots, values, with_bits: tr.Const):
    own = tr.local_index()
    local = tr.shared((6, 5), bins.dtype)
    if own < 30:
        local[own // 5, own % 5] = bins[own // 5, own % 5]
    tr.barrier()
    for i in range(own, len(values), 64):
        update_all(local, slots[i], values[i], with_bits)
    tr.barrier()
    if own < 30:
        bins[own // 5, own % 5] = local[own // 5, own % 5]


@pytest.mark.parametrize("dtype", [*INTEGERS, np.float32, np.float64])
@pytest.mark.parametrize(
    "launch", [on_global.over(20_001), on_shared.over(64, group=64)], ids=["global", "shared"]
)
def test_updates_match_numpy(run, launch, dtype):
    random = np.random.default_rng(0)
    slots = random.integers(0, 5, 20_001)
    values = random.integers(-100, 100, 20_001).astype(dtype)
    expected = np.full((6, 5), 59, dtype)
    bins, *_ = run(launch, expected.copy(), slots, values, dtype in INTEGERS)
    for row, function in enumerate((np.add, np.minimum, np.maximum)):
        function.at(expected[row], slots, values)
    if dtype in INTEGERS:
        np.bitwise_and.at(expected[3], slots, values | 0x55)
        np.bitwise_or.at(expected[4], slots, values & 0x55)
        np.bitwise_xor.at(expected[5], slots, values)
    np.testing.assert_array_equal(bins, expected)


def test_old_values_are_all_different(run):
    @tr.kernel
    def draw(tickets, previous, counters):
        i = tr.index()
        if i % 3:
            tickets[i] = tr.atomic_add(counters, 0, 1)
        previous[i] = tr.atomic_swap(counters, 1, i + 1)

    count = 90_000
    tickets, previous, counters = run(
        draw, np.full(count, -1), np.zeros(count, int), np.zeros(2, int)
    )
    np.testing.assert_array_equal(np.sort(tickets)[count // 3 :], np.arange(60_000))
    np.testing.assert_array_equal(np.sort([*previous, counters[1]]), np.arange(count + 1))


@pytest.mark.parametrize("dtype", [np.int16, np.int64, np.float32])
def test_a_compare_and_swap_loop(run, dtype):
    @tr.kernel
    def increment(cell):
        guess = 0
        while (seen := tr.atomic_cas(cell, 0, guess, guess + 1)) != guess:
            guess = seen

    (cell,) = run(increment.over(1000), np.zeros(1, dtype))
    assert cell[0] == 1000


def test_min_and_max_prefer_numbers_to_nan(run):
    @tr.kernel
    def extremes(out, x):
        tr.atomic_min(out, 0, x[tr.index()])
        tr.atomic_max(out, 1, x[tr.index()])

    out, _ = run(extremes.over(4), np.full(2, np.nan), np.array([3, np.nan, -2, np.nan]))
    assert out.tolist() == [-2, 3]


def test_indices_are_checked(run):
    @tr.kernel
    def count(bins):
        tr.atomic_add(bins, tr.index(), 1)

    with pytest.raises(IndexError, match="index 4 is out of bounds"):
        run(count.over(5), np.zeros(4))


@pytest.mark.parametrize(
    ("update", "message"),
    [
        (lambda a: tr.atomic_or(a, (0, 0), 1), "takes an array of integers, not"),
        (lambda a: tr.atomic_add(a, 0, 1), "the index of one element"),
        (lambda a: tr.atomic_add(a[0, 0], 0, 1), "takes an array first"),
    ],
)
def test_misuse(run, update, message):
    @tr.kernel
    def call(a, update):
        update(a)

    with pytest.raises(tr.CompileError, match=message):
        run(call.over(1), np.zeros((2, 2)), update)


def test_a_read_only_array_is_refused():
    @tr.kernel
    def count(bins):
        tr.atomic_add(bins, 0, 1)

    with pytest.raises(ValueError, match="read-only"):
        count.over(1)(np.broadcast_to(0, 1))
