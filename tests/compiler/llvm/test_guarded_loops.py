"""Short loops, which on a GPU have a copy without checks for when their bounds are ordinary."""

import numpy as np
import pytest

import treadle as tr


@tr.kernel
def sum_of_steps(out, x, start, stop):
    total = 0
    for k in range(start, stop):
        total += x[k + 1] - 2 * x[k - 1]
    out[tr.index()] = total


@tr.kernel
def count(out, start, limit):
    n = start
    while n < limit and n % 1000 != 7:
        n += 1
    out[tr.index()] = n


def test_one_copy_has_no_checks_and_counts_in_32_bits():
    x = np.zeros(9, np.int64)
    text = sum_of_steps.compile_for("cuda:sm_90", x, x, 1, 2).ir
    _, fast, original = text.split("loop ")
    assert "check" not in fast and "int32 =" in fast.partition("\n")[0]
    assert "check" in original


@pytest.mark.parametrize("start, stop", [(1, 9), (0, 9), (-9, 9), (-3, -1), (5, 5), (2**40, 3)])
def test_any_bounds_within_the_array_give_pythons_sum(run, start, stop):
    x = np.arange(10) ** 3
    out, *_ = run(sum_of_steps, np.zeros(3, np.int64), x, start, stop)
    assert list(out) == [sum(x[k + 1] - 2 * x[k - 1] for k in range(start, stop))] * 3


@pytest.mark.parametrize(
    "start, stop, index",
    [(1, 10, 10), (-10, 3, -11), (1, 2**63 - 1, 10), (2**32 + 1, 2**32 + 2, 2**32 + 2)],
)
def test_the_first_index_outside_is_reported(run, start, stop, index):
    with pytest.raises(IndexError, match=f"index {index} "):
        run(sum_of_steps, np.zeros(3, np.int64), np.arange(10), start, stop)


@pytest.mark.parametrize("start", [0, 2**30 - 2, 2**31 - 2, -(2**31) - 2, 2**40])
@pytest.mark.parametrize("limit", [5, 2**30, 2**31 + 1, 2**62, -(2**62)])
def test_a_counter_may_pass_32_bits(run, start, limit):
    expected = max(start, min(limit, start + (7 - start) % 1000))
    assert run(count, np.zeros(1, np.int64), start, limit)[0] == [expected]
