"""Stores to static arrays that nothing reads are dropped, and no others."""

import numpy as np

import treadle as tr


def iterated(x, count):
    kept = unused = np.full(40, x)
    for n in range(count):
        if n % 2:
            kept, unused = kept + 1, unused * 12345.0
    return kept[count]


def test_an_array_that_only_feeds_itself(run):
    @tr.kernel
    def fill(out):
        out[tr.index()] = iterated(0.5, tr.index())

    assert run(fill, np.zeros(20))[0].tolist() == [iterated(0.5, n) for n in range(20)]
    assert "12345" not in fill.compile_for("cpu", np.zeros(20)).ir
