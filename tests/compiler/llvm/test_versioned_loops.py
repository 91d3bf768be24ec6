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
    text = sum_of_steps.over(9, group=9).compile_for("cuda:sm_90", x, x, 1, 2).ir
    _, fast, original = text.split("loop ")
    assert "check" not in fast and "int32 =" in fast.partition("\n")[0]
    assert "check" in original
    interior = sum_of_steps.compile_for("cuda:sm_90", x, x, 1, 2).ir.split("loop ")[1]
    assert "check" not in interior and "int32 =" in interior.partition("\n")[0]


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


@tr.kernel
def sum_of_chosen(out, x, chosen, enough):
    total = 0
    for k in range(len(chosen)):
        total += 60 // x[chosen[k]]
        if total >= enough:
            break
    out[tr.index()] = total


def chosen_sum(run, x, chosen, enough=1000):
    arguments = np.zeros(1, np.int64), np.array(x, np.int64), np.array(chosen, np.int32), enough
    return run(sum_of_chosen, *arguments)[0][0]


def test_a_loop_that_only_reads_has_a_copy_that_never_raises():
    x = np.zeros(9, np.int64)
    _, fast, original = sum_of_chosen.compile_for("cuda:sm_90", x, x, x, 1).ir.split("loop ")
    assert "check" not in fast and "IndexError" in original


def test_indices_that_are_looked_up_may_be_negative_or_never_reached(run):
    assert chosen_sum(run, [1, 2, 3], [0, -1, 1, -3, 2]) == 60 + 20 + 30 + 60 + 20
    assert chosen_sum(run, [1, 2, 3], [0, 1, 99], enough=90) == 90
    assert chosen_sum(run, [], []) == 0


@pytest.mark.parametrize(
    "x, chosen, enough, error, text",
    [
        ([1, 2, 3], [0, 3, 7, 1], 1000, IndexError, "index 3 "),
        ([1, 2, 3], [0, -4, -9], 1000, IndexError, "index -4 "),
        ([1, 2, 3], [5, 0], 1, IndexError, "index 5 "),
        ([1, 2, 0], [0, 5], 1000, IndexError, "index 5 "),
        ([1, 0, 3], [1, 5], 1000, ZeroDivisionError, "zero"),
        ([], [0], 1000, IndexError, "index 0 "),
    ],
)
def test_what_a_clamped_index_reads_never_shows(run, x, chosen, enough, error, text):
    with pytest.raises(error, match=text):
        chosen_sum(run, x, chosen, enough)
