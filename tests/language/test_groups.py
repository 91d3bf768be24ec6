"""Groups: indices, shared and private memory, barriers, collectives and subgroups."""

import numpy as np
import pytest

import treadle as tr


@pytest.mark.parametrize(
    ("shape", "group"),
    [
        ((70,), (16,)),
        ((9, 37), (4, 8)),
        ((6, 10), (3, 5)),
        ((4, 3, 5, 64), (2, 1, 2, 32)),
        ((5, 4), (5, 1)),
    ],
)
def test_indices_also_where_the_range_is_no_multiple(run, shape, group):
    def axes(value):
        return value if isinstance(value, tuple) else (value,)

    @tr.kernel
    def record(out):
        for axis, parts in enumerate(
            zip(axes(tr.local_index()), axes(tr.group_index()), axes(tr.group_size()))
        ):
            out[(*axes(tr.index()), axis)] = parts

    (out,) = run(record.over(shape, group=group), np.full((*shape, len(shape), 3), -1))
    index = np.moveaxis(np.indices(shape), 0, -1)
    expected = np.stack(np.broadcast_arrays(index % group, index // group, group), axis=-1)
    np.testing.assert_array_equal(out, expected)


def test_each_item_adds_its_mirror(run):
    @tr.kernel
    def mirror(out):
        own = tr.local_index()
        numbers = tr.shared(tr.group_size(), np.int64)
        kept = out[tr.index()]
        numbers[own] = kept
        tr.barrier()
        out[tr.index()] = kept + numbers[7 - own]

    (out,) = run(mirror.over(24, group=8), np.arange(24) % 8)
    assert out.tolist() == [7] * 24


def wait():
    tr.barrier()


def wait_if(needed):
    if needed:
        tr.barrier()


@pytest.mark.parametrize("pause", [lambda _: tr.barrier(), lambda _: wait(), wait_if])
def test_halving_sum(run, pause):
    @tr.kernel
    def total(out, data, pause):
        own = tr.local_index()
        sums = tr.shared(64, np.int32)
        sums[own] = data[tr.index()]
        step = 32
        while step > 0:
            pause(len(data) > 0)
            if own < step:
                sums[own] += sums[own + step]
            step //= 2
        if own != 0:
            return
        out[tr.group_index()] = sums[0]

    out, *_ = run(total.over(192, group=64), np.zeros(3, int), np.arange(192) % 64 + 1, pause)
    assert out.tolist() == [2080] * 3


def test_an_item_that_raises_before_a_barrier(run):
    @tr.kernel
    def fail(out):
        if tr.index() == 77:
            raise ValueError(f"item {tr.index()}")
        tr.barrier()
        out[tr.index()] = 1

    with pytest.raises(ValueError, match="item 77"):
        run(fail.over(256, group=64), np.zeros(256))


def under_if(out):
    if tr.local_index() < 4:
        tr.barrier()


def after_return(out):
    if out[tr.index()] > 0:
        return
    wait()


def in_uneven_loop(out):
    for _ in range(tr.local_index()):
        tr.barrier()


def after_break(out):
    for k in range(4):
        tr.barrier()
        if out[tr.index()] > k:
            break


def by_private_memory(out):
    own = tr.private(1, np.int64)
    own[0] = tr.index()
    if own[0]:
        tr.barrier()


def by_ballot(out):
    if tr.subgroup_any(tr.index() == 0):
        tr.barrier()


@pytest.mark.parametrize(
    "body", [under_if, after_return, in_uneven_loop, after_break, by_private_memory, by_ballot]
)
def test_a_barrier_that_only_some_reach_is_refused(run, body):
    with pytest.raises(tr.CompileError, match="only some items would reach the barrier") as caught:
        run(tr.kernel(body).over(64, group=64), np.zeros(64))
    assert f"in {body.__name__}" in str(caught.value)


@pytest.mark.parametrize("group", [5, 32, 48])
def test_values_live_across_barriers_in_shared_control_flow(run, group):
    @tr.kernel
    def rotate(out, rounds):
        own, size = tr.local_index(), tr.group_size()
        if tr.group_index() == 1:
            return
        ring = tr.shared(size, np.float64)
        a, b, odd = out[tr.index()], 1.0, own % 2 == 1
        for round in range(10):
            if round == rounds[tr.group_index()]:
                break
            ring[own] = a
            tr.barrier()
            a, b = b + ring[own - 1], a
            tr.barrier()
            if odd:
                continue
            a += round
        out[tr.index()] = a - b

    start, rounds = np.arange(4.0 * group), np.array([3, 2, 0, 20])
    out, _ = run(rotate.over(4 * group, group=group), start.copy(), rounds)
    for number, (a, got) in enumerate(zip(start.reshape(4, -1), out.reshape(4, -1))):
        b = np.ones(group) * (number != 1)
        for round in range(min(rounds[number], 10) * (number != 1)):
            a, b = b + np.roll(a, 1) + round * (1 - np.arange(group) % 2), a
        np.testing.assert_array_equal(got, a - b)


def test_a_loop_that_a_shared_value_ends(run):
    @tr.kernel
    def halve_until_small(x):
        value = x[tr.index()]
        while tr.group_max(value) > 1:
            value /= 2
        x[tr.index()] = value

    x = np.random.default_rng(0).random((3, 40)) * [[1], [10], [1000]]
    (out,) = run(halve_until_small.over(120, group=40), x.ravel().copy())
    expected = x / 2 ** np.ceil(np.log2(x.max(axis=1, keepdims=True)))
    np.testing.assert_array_equal(out, expected.ravel())


def test_a_row_for_each_group_may_return_early(run):
    @tr.kernel
    def row_sums(out, x):
        row, column = tr.index()
        if row >= len(out):
            return
        total = tr.group_sum(x[row, column])
        if column == 0:
            out[row] = total

    x = np.arange(3 * 64).reshape(3, 64)
    out, _ = run(row_sums.over((5, 64), group=(1, 64)), np.zeros(3, int), x)
    np.testing.assert_array_equal(out, x.sum(axis=1))


@pytest.mark.parametrize(
    ("dtype", "group"),
    [(np.uint8, (1, 1)), (np.uint8, (3, 7)), (np.float32, (16, 16)), (np.int64, (1, 1024))],
)
def test_sum_min_max_and_scan(run, dtype, group):
    @tr.kernel
    def combine(out, x):
        value = x[tr.index()]
        out[tr.index()] = (
            *(tr.group_sum(value), tr.group_min(value), tr.group_max(value)),
            *(tr.group_scan(value), tr.group_scan(value, exclusive=True)),
        )

    shape = (2 * group[0], group[1])
    x = np.random.default_rng(0).integers(0, 256, shape).astype(dtype)
    out, _ = run(combine.over(shape, group=group), np.zeros((*shape, 5)), x)
    for values, got in zip(x.reshape(2, -1).astype(float), out.reshape(2, -1, 5)):
        sums = values.cumsum()
        expected = np.broadcast_arrays(
            values.sum(), values.min(), values.max(), sums, sums - values
        )
        np.testing.assert_array_equal(got.T, expected)


@pytest.mark.parametrize("group", [(1, 64), (8, 8), (1, 40)])
def test_subgroups_are_32_items_in_row_major_order(run, group):
    @tr.kernel
    def exchange(moved, votes, x):
        i = tr.index()
        lane = tr.subgroup_lane()
        moved[i] = tr.subgroup_shuffle((x[i], np.float32(x[i]), x[i] > 0, np.int8(lane)), lane ^ 5)
        votes[i] = (
            tr.subgroup_ballot(x[i] > 0),
            tr.subgroup_any(x[i] > 2),
            tr.subgroup_all(x[i] > -2),
        )

    x = np.random.default_rng(3).standard_normal(group)
    moved, votes, _ = run(
        exchange.over(group, group=group), np.zeros((*group, 4)), np.zeros((*group, 3), int), x
    )
    flat, source = x.ravel(), np.arange(x.size) ^ 5
    expected = [flat[source], flat[source].astype(np.float32), flat[source] > 0, source % 32]
    np.testing.assert_array_equal(moved.reshape(-1, 4).T, expected)
    for seat, got in enumerate(votes.reshape(-1, 3)):
        part = flat[seat // 32 * 32 :][:32]
        ballot = sum(1 << lane for lane, value in enumerate(part) if value > 0)
        assert got.tolist() == [ballot, (part > 2).any(), (part > -2).all()]


def test_a_reduction_that_only_the_first_subgroup_finishes(run):
    def across_subgroup(value):
        for distance in (16, 8, 4, 2, 1):
            value += tr.subgroup_shuffle(value, tr.subgroup_lane() ^ distance)
        return value

    @tr.kernel
    def total(out, x):
        own = tr.local_index()
        partial = tr.shared(4, np.int64)
        value = across_subgroup(x[tr.index()])
        if tr.subgroup_lane() == 0:
            partial[own // tr.subgroup_size()] = value
        tr.barrier()
        if own < 32:
            value = across_subgroup(partial[own] if own < 4 else 0)
            if own == 0:
                out[tr.group_index()] = value

    x = np.random.default_rng(0).integers(-(2**50), 2**50, 384)
    out, _ = run(total.over(384, group=128), np.zeros(3, int), x)
    np.testing.assert_array_equal(out, x.reshape(3, -1).sum(axis=1))


@pytest.mark.parametrize("group", [None, 100])
def test_private_memory_sorts_a_row(run, group):
    @tr.kernel
    def sort_rows(x, pause: tr.Const):
        row = x[tr.index()]
        own = tr.private(7, x.dtype)
        for count, value in enumerate(row):
            while count > 0 and own[count - 1] > value:
                own[count] = own[count - 1]
                count -= 1
            own[count] = value
        wait_if(pause)
        for k in range(7):
            row[k] = own[k]

    x = np.random.default_rng(0).random((300, 7), np.float32)
    out, _ = run(sort_rows.over(300, group=group), x.copy(), group is not None)
    np.testing.assert_array_equal(out, np.sort(x))


def test_shared_memory_is_bounds_checked(run):
    @tr.kernel
    def overrun(out):
        tile = tr.shared(8, np.float32)
        tile[tr.local_index()] = 1
        tr.barrier()
        out[tr.index()] = tile[0]

    with pytest.raises(IndexError, match=r"index 8 .* `tile` with shape \(8,\)"):
        run(overrun.over(9, group=9), np.zeros(9))


def test_a_group_is_needed_and_must_divide_the_range(run):
    @tr.kernel
    def pause(out):
        tr.barrier()
        out[tr.index()] = 1

    with pytest.raises(ValueError, match=r"pause\.over\(shape, group=\.\.\.\)"):
        run(pause, np.zeros(8))
    with pytest.raises(ValueError, match="must be a multiple of its group"):
        run(pause.over(9, group=4), np.zeros(9))


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda n: tr.shared(n + tr.index(), np.float32), "known at compile time"),
        (lambda n: tr.shared(12289, np.float32), "limit is 49,152"),
        (lambda n: tr.private(66_000, np.float32), "limit is 262,144"),
        (lambda n: tr.shared((2, -1), np.float32), "cannot be the shape"),
        (lambda n: tr.shared(4, "text"), "not a dtype"),
    ],
)
def test_bad_group_memory(run, make, message):
    @tr.kernel
    def use(out, make):
        memory = make(len(out))
        memory[tr.index()] = 1
        out[tr.index()] = memory[0]

    with pytest.raises(tr.CompileError, match=message):
        run(use.over(4, group=4), np.zeros(4), make)


def test_private_memory_is_limited_for_a_group_that_is_only_a_shape():
    @tr.kernel
    def hoard(out):
        mine = tr.private(4096, np.float64)
        mine[tr.index()] = 1
        out[tr.index()] = mine[tr.index()]

    with pytest.raises(tr.CompileError, match="private memory"):
        hoard.over(4096, group=1024)(np.zeros(4096))


def test_private_memory_too_large_for_a_stack(run):
    @tr.kernel
    def mirror(out):
        mine = tr.private(10_000, np.float64)
        for n in range(len(mine)):
            mine[n] = n * tr.index()
        out[tr.index()] = mine[-1 - tr.index()]

    items = np.arange(100)
    np.testing.assert_array_equal(run(mirror, np.zeros(100))[0], items * (9999 - items))
