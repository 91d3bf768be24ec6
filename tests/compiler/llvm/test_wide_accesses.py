"""A GPU moves the parts of a complex number or a record at once, but only if that is aligned."""

import re

import numpy as np
import pytest
from reinterpreting import viewed_as

import treadle as tr

BODY = np.dtype([(name, np.float32) for name in "xyzm"])
# The complex number is 8 bytes into a record of 32, so only its parts are aligned.
SHIFTED = np.dtype([("tag", np.int64), ("z", np.complex128), ("rest", np.int64)])


@tr.kernel
def rotate(z):
    z[tr.index()] *= 1j


@tr.kernel
def rotate_rows(z):
    for row in z[::-1]:
        row[tr.index()] *= 1j


@tr.kernel
def rotate_field(records):
    records[tr.index()]["z"] *= 1j


@tr.kernel
def cycle(bodies):
    x, y, z, m = bodies[tr.index()]
    bodies[tr.index()] = y, z, m, x


def access_bytes(launch, *arguments):
    """The widths of the loads and stores of arrays."""
    ptx = launch.compile_for("cuda:sm_90", *arguments).asm
    found = re.findall(r"\b(?:ld|st)\.global(?:\.v(\d))?\.[bfu](\d+)", ptx)
    assert found
    return {int(count or 1) * int(bits) // 8 for count, bits in found}


@pytest.mark.parametrize("dtype", [np.complex64, np.complex128])
def test_complex_numbers_move_whole_where_they_are_aligned(dtype):
    z = np.zeros((6, 10), dtype)
    for view in (z[0], z, z[::-1, ::3], z.T):
        assert access_bytes(rotate, view) == {z.itemsize}
    assert access_bytes(rotate_rows.over(10), z) == {z.itemsize}
    assert access_bytes(rotate, z.view(z.real.dtype)[0, 1:-1].view(dtype)) == {z.itemsize // 2}
    odd_rows = np.zeros((6, 21), z.real.dtype)[:, :-1].view(dtype)
    assert access_bytes(rotate, odd_rows) == {z.itemsize // 2}
    assert access_bytes(rotate_rows.over(10), odd_rows) == {z.itemsize // 2}


def test_fields_move_together_as_far_as_they_are_aligned():
    assert access_bytes(cycle, np.zeros(9, BODY)) == {16}
    assert access_bytes(cycle, np.zeros(37, np.float32)[1:].view(BODY)) == {4}
    assert access_bytes(rotate_field, np.zeros(9, SHIFTED)) == {8}


@pytest.mark.parametrize("dtype", [np.complex64, np.complex128])
@pytest.mark.parametrize(("width", "start"), [(602, 0), (602, 1), (601, 0)])
def test_complex_numbers_at_each_alignment(device, dtype, width, start):
    expected = np.arange(6 * width, dtype=np.finfo(dtype).dtype).reshape(6, width)
    parts, key = tr.to(expected.copy(), device), np.s_[:, start : start + 600]
    rotate(viewed_as(parts[key], dtype))
    rotate_rows.over(300)(viewed_as(parts[key], dtype))
    expected[key] *= -1
    np.testing.assert_array_equal(tr.to(parts, "cpu"), expected)


def test_records_at_each_alignment(device):
    expected = np.arange(4004, dtype=np.float32)
    numbers = tr.to(expected.copy(), device)
    for start in range(4):
        cycle(viewed_as(numbers[start : start + 4000], BODY))
        rows = expected[start : start + 4000].reshape(-1, 4)
        rows[:] = np.roll(rows, -1, axis=1)
    np.testing.assert_array_equal(tr.to(numbers, "cpu"), expected)


def test_a_field_that_is_less_aligned_than_its_record(run):
    records = np.zeros(1000, SHIFTED)
    records["z"] = np.arange(1000) + 2j
    expected = records["z"] * 1j
    np.testing.assert_array_equal(run(rotate_field, records)[0]["z"], expected)


def test_a_table_inside_a_launch_is_not_taken_for_aligned(device):
    odd, table = np.ones(1), np.arange(5) * (1 + 2j)

    @tr.kernel
    def look_up(out):
        out[tr.index()] = odd[0] * table[tr.index()]

    out = tr.zeros(5, complex, device=device)
    look_up(out)
    np.testing.assert_array_equal(tr.to(out, "cpu"), table)
