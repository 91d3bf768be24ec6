"""Lanes that are switched off keep their private memory, whoever reads it."""

import numpy as np
import pytest

import treadle as tr
from treadle.backends.cpu import widths
from treadle.compiler.passes import inline


def weighed(v):
    total = 0.0
    for k in range(len(v)):
        total += (k + 1) * v[k]
    return total


def steps(x, count):
    v = np.zeros(20)
    v[3] = x
    for n in range(count):
        if (n + count) % 3:
            v[n] = weighed(v) % 7
        else:
            v = v + weighed(v) % 5
    return weighed(v)


@pytest.mark.parametrize("lanes", [1, 8, 32])
def test_lanes_diverge_around_a_function_that_reads_it(monkeypatch, lanes):
    monkeypatch.setattr(widths, "default_width", lambda *_: lanes)
    for name in ("_SMALL_KERNEL", "_GROWTH", "_GROWTH_IN_LOOPS"):
        monkeypatch.setattr(inline, name, -(10**6))

    @tr.kernel
    def walk(out, counts):
        i = tr.index()
        out[i] = steps(i + lanes, counts[i])

    out, counts = np.zeros(75), np.random.default_rng(0).integers(0, 20, 75)
    ir = walk.compile_for("cpu", out, counts).ir
    assert "call weighed" in ir and "copies=64" not in ir
    walk(out, counts)
    assert out.tolist() == [steps(i + lanes, int(count)) for i, count in enumerate(counts)]
