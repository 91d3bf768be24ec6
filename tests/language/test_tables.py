"""Lists and tuples of numbers, read at a run-time index."""

import numpy as np
import pytest
from oracle import Cases, assert_each_as_python

import treadle as tr

WEIGHTS = [0.1 * k for k in range(40)]
MIXED = (1, 2.5, -3, 4.25, 5, 0)
SIZES = [1 + 7 * k % 19 for k in range(20)]
ROWS = [[r + c / 8 for c in range(3)] for r in range(6)]
ROOTS = tuple(np.exp(2j * np.pi * np.arange(8) / 8).astype(np.complex64))
CASES = Cases()
CASES(lambda i: (WEIGHTS[7 * i % 40], WEIGHTS[-1 - i], MIXED[i % 6], SIZES[i] ** 3))
CASES(lambda i: (*ROWS[i % 6], ROWS[i % 5][i % 3], ROOTS[i % 8].imag))
CASES(lambda i: (WEIGHTS[9 * i] if i < 4 else 0.0, np.ones(SIZES[i]).sum()))
CASES(lambda i: (SIZES[SIZES[i]],))


def test_constants(run, kernel):
    assert_each_as_python(run, kernel, CASES)


def _entry(table, k):
    return table[k]


def _read(out, where, table):
    i = tr.index()
    out[i] = tr.jvp(lambda x: x * _entry(table, where[i]), (2.0,), (1.0,))[1]
    out[i] += _entry(table, where[-1 - i])


def test_an_argument_may_change_between_launches(run):
    read, where = tr.kernel(_read), np.arange(70) * 7 % 40
    for table in (WEIGHTS, WEIGHTS[::-1], SIZES * 2):
        found = run(read, np.zeros(70), where, table)[0]
        np.testing.assert_array_equal(found, np.take(table, where) + np.take(table, where[::-1]))
    assert read.compile_for("cpu", np.zeros(70), where, WEIGHTS).ir.count("lookup") >= 2
    with pytest.raises(IndexError, match="index 40 is out of range for a list of 40"):
        run(read, np.zeros(1), np.array([40]), WEIGHTS)


def _weighted(weight, table, k):
    return weight * table[k]


def test_a_helper_may_get_a_table_and_one_of_its_entries(run):
    @tr.kernel
    def both(out, table):
        i = tr.index()
        out[i] = _weighted(table[1], table, i) - _weighted(table[2], table, i)

    np.testing.assert_allclose(run(both, np.zeros(40), WEIGHTS)[0], -0.1 * np.array(WEIGHTS))


def test_a_row_still_belongs_to_all_items():
    @tr.kernel
    def change(out):
        ROWS[tr.index()][0] = out[tr.index()]

    with pytest.raises(tr.CompileError, match="outside the kernel"):
        change(np.zeros(3))
