"""Tables of dynamic programming are computed in 32 bits only while they are sure to fit."""

import numpy as np
import pytest

import treadle as tr


def climb(steps, start, gain, doubles, dtype):
    row = tr.private(3, dtype)
    for j in range(3):
        row[j] = start - j
    for letter in steps:
        for j in range(1, 3):
            other = row[j - 1] if doubles else gain * letter
            row[j] = max(row[j] + other, row[j - 1] - 1)
        row[0] = row[2]
    return row[2]


def by_python(steps, start, gain, doubles):
    row = [start - j for j in range(3)]
    for letter in steps.tolist():
        for j in range(1, 3):
            row[j] = max(row[j] + (row[j - 1] if doubles else gain * letter), row[j - 1] - 1)
        row[0] = row[2]
    return row[2]


def kernel_for(doubles):
    @tr.kernel
    def each(out, steps, start, gain):
        out[tr.index()] = climb(steps[tr.index()], start, gain, doubles, np.int64)

    return each


def launch(length, start, gain):
    steps = np.random.default_rng(0).integers(-20, 128, (40, length)).astype(np.int8)
    return np.zeros(40, np.int64), steps, start, gain


def test_later_launches_may_pass_32_bits(run):
    each = kernel_for(False)
    for target in ("cpu", "cuda:sm_90"):
        assert "int32 = max" in each.compile_for(target, *launch(50, 5, 2)).ir
    for case in [
        (50, 5, 2),
        (50, 2**31 - 99, 2),
        (50, -(2**40), 2),
        (50, 5, 2**20),
        (900, 5, 2**15),
    ]:
        out, steps, *_ = run(each, *launch(*case))
        assert out.tolist() == [by_python(row, *case[1:], False) for row in steps]


@pytest.mark.parametrize("doubles, case", [(True, (25, 5, 2)), (False, (900, 2**30, 2**15))])
def test_a_first_launch_may_too(run, doubles, case):
    out, steps, *_ = run(kernel_for(doubles), *launch(*case))
    assert out.tolist() == [by_python(row, *case[1:], doubles) for row in steps]
    assert out.max() > 2**31
