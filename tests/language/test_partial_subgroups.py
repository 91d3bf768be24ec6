"""Shuffles and votes under conditions."""

import numpy as np
import pytest
from oracle import line_of

import treadle as tr


@tr.kernel
def guarded(x, condition):
    i = tr.index()
    if condition(i, tr.local_index(), tr.subgroup_lane(), x):
        x[i] = tr.subgroup_shuffle(x[i], 0)


@pytest.mark.parametrize(
    "condition",
    [
        lambda i, local, lane, x: lane < 16,
        lambda i, local, lane, x: i % 2,
        lambda i, local, lane, x: i > 0,
        lambda i, local, lane, x: local < 48,
        lambda i, local, lane, x: lane == 0 or lane == 5,
        lambda i, local, lane, x: x[i] > 0 and lane < 16,
    ],
)
def test_a_condition_that_splits_a_subgroup_is_refused(condition):
    lines = [line_of(guarded.__wrapped__, text) for text in ("subgroup_shuffle", "if condition")]
    message = "(?s)part of a subgroup.*line {}.*line {}".format(*lines)
    with pytest.raises(tr.CompileError, match=message):
        guarded.over(128, group=64)(np.arange(128), condition)


@pytest.mark.parametrize(
    "condition",
    [
        lambda i, local, lane, x: local < 32,
        lambda i, local, lane, x: i // 32 % 2,
        lambda i, local, lane, x: i < len(x) - 32,
        lambda i, local, lane, x: x[i] >= 64,
        lambda i, local, lane, x: lane < 16 or x[i] >= 0,
        lambda i, local, lane, x: x[i] >= 64 and i > 0,
        lambda i, local, lane, x: i < 1000,
    ],
)
def test_one_that_may_keep_subgroups_whole_is_not(run, condition):
    x = np.arange(128)
    expected = [i - i % 32 if condition(i, i % 64, i % 32, x) else i for i in range(128)]
    assert run(guarded.over(128, group=64), x, condition)[0].tolist() == expected


def leaves_early(x):
    if tr.subgroup_lane() > 7:
        return
    x[tr.index()] = tr.subgroup_any(x[tr.index()] > 0)


def loops_by_lane(x):
    for _ in range(tr.subgroup_lane()):
        x[tr.index()] += tr.subgroup_ballot(True)


def skips_turns(x):
    for k in range(len(x)):
        if tr.index() & 1:
            continue
        x[tr.index()] += tr.subgroup_all(k > 0)


@pytest.mark.parametrize("function", [leaves_early, loops_by_lane, skips_turns])
def test_jumps_count_too(function):
    with pytest.raises(tr.CompileError, match="part of a subgroup reaches this vote"):
        tr.kernel(function).over(32, group=32)(np.zeros(32, np.int64))


def test_items_that_meet_again_may_vote(run):
    @tr.kernel
    def count(x):
        i, total = tr.index(), 0
        for k in range(i):
            if k == 20:
                break
            total += 1
        if i % 2 and x[i] < 0:
            raise ValueError("negative")
        x[i] = total + tr.popcount(tr.subgroup_ballot(i % 2))

    out = run(count.over(32, group=32), np.zeros(32, np.int64))[0]
    assert out.tolist() == [min(i, 20) + 16 for i in range(32)]


def test_the_shape_of_the_group_decides(run):
    @tr.kernel
    def first_row(x):
        if tr.local_index()[0] == 0:
            x[tr.index()] = tr.subgroup_any(True)

    x = np.zeros((2, 32))
    assert run(first_row.over((2, 32), group=(2, 32)), x)[0].sum(axis=1).tolist() == [32, 0]
    with pytest.raises(tr.CompileError, match="part of a subgroup"):
        first_row.over((2, 32), group=(2, 16))(x)
