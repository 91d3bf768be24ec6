"""A group that shares one item's loops computes what the item would, and divides what it can."""

import numpy as np
import pytest

import treadle as tr
from treadle.compiler.job import Options
from treadle.compiler.passes import work_sharing
from treadle.driver.kernel import Kernel


def loops(out, x, order):
    row = tr.index()
    y = tr.vector(x[row], 96)
    pairs, halves, table = np.zeros(96), np.zeros(96), np.zeros((12, 8))
    for i in range(0, 96, 2):
        pairs[i], pairs[i + 1] = y[i + 1], y[i]
    for i in range(47, -1, -1):
        halves[i], halves[48 + i] = pairs[i] + 1, pairs[i] * 2
    for i in range(12):
        for j in range(8):
            table[i, j] = halves[8 * i + j] - i
    z = np.array([table[n // 8, n % 8] for n in range(96)]) / np.sum(y)
    # Each of these meets another iteration's element.
    for i in range(1, 96):
        z[i] += z[i - 1]
    for i in range(95):
        z[i] = z[i + 1] - z[i]
    for i in range(49):
        z[47 + i] += z[i]
    for i in range(96):
        z[order[i]] += y[i]
    if (z > 2).any():
        z[0] = max(z[n] for n in range(96))
    out[row] = z


def test_it_agrees_with_numpy(device, monkeypatch):
    rng, shared = np.random.default_rng(0), []
    x, order, expected = rng.random((3, 96)), rng.integers(9, size=96), np.empty((3, 96))
    with monkeypatch.context() as patch:
        patch.setattr(tr, "vector", lambda row, size: row)
        for row in range(3):
            patch.setattr(tr, "index", lambda row=row: row)
            loops(expected, x, order)

    def share(self, plan, body, original=work_sharing._Sharer.share):
        shared.append(plan.loop.at.line - loops.__code__.co_firstlineno)
        original(self, plan, body)

    monkeypatch.setattr(work_sharing._Sharer, "share", share)
    out, x, order = tr.to((np.empty((3, 96)), x, order), device)
    Kernel(loops, Options(shares_loops=True)).over(3 * 32, 32)(out, x, order)
    assert tr.to(out, "cpu") == pytest.approx(expected)
    assert {4, 6, 8, 11} <= {*shared} and not {13, 15, 17, 19} & {*shared}
