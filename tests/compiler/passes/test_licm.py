"""Loads that do not change leave a loop over pairs, though one iteration skips them."""

import re

import numpy as np
import pytest

import treadle as tr


@tr.kernel
def by_branch(out, x, own, start, stop):
    i = tr.index()
    total = 0.0
    for j in range(start, stop):
        if j != i:
            total += x[j] * own[i]
    out[i] = total


@tr.kernel
def by_continue(out, x, own, start, stop):
    i = tr.index()
    total = 0.0
    for j in range(stop - 1, start - 1, -1):
        if i == j:
            continue
        total += x[j] * own[i]
    out[i] = total


@tr.kernel
def by_break(out, x, own, start, stop):
    i = tr.index()
    total = 0.0
    for j in range(start, stop):
        if i == j:
            break
        total += x[j] * own[i]
    out[i] = total


@pytest.mark.parametrize("kernel", [by_branch, by_continue])
def test_an_items_own_element_is_loaded_once(run, kernel):
    x, own = np.arange(20.0), np.arange(1.0, 21.0)
    ir = kernel.compile_for("cuda:sm_90", np.zeros(20), x, own, 0, 20).ir
    body = re.search(r"\n( +)loop .*((?:\n\1 .*)+)", ir)[2]
    assert body.count("load") == 1
    assert run(kernel, np.zeros(20), x, own, 0, 20)[0].tolist() == ((x.sum() - x) * own).tolist()


@pytest.mark.parametrize("kernel, stop", [(by_branch, 20), (by_continue, 20), (by_break, 30)])
def test_an_item_that_never_gets_there_reads_nothing(run, kernel, stop):
    x, own = np.arange(30.0), np.ones(19)
    expected = [x[19:stop].sum()] * 19 + [0]
    assert run(kernel, np.zeros(20), x, own, 19, stop)[0].tolist() == expected
    with pytest.raises(IndexError, match="index 19 "):
        run(kernel, np.zeros(20), x, own, 18, stop)
