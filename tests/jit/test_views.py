"""Views that forbid stores, and NumPy's routines that change or fill an array without a copy."""

import numpy as np
import pytest
from numpy.lib.stride_tricks import as_strided, sliding_window_view

import treadle as tr

RNG = np.random.default_rng(0)
M = RNG.random((6, 6))


def through_a_view(m, view, store):
    if view == 0:
        change(np.broadcast_to(m[0], (4, 6))[1], store)
    elif view == 1:
        change(np.diag(m), store)
    elif view == 2:
        change(sliding_window_view(m[0], 3).T[0], store)
    elif view == 3:
        change(as_strided(m, (3,), (16,), writeable=False), store)
    elif view == 4:
        change(sliding_window_view(m[0], 3, writeable=True)[1], store)
    else:
        line = np.broadcast_to(m[0], 6)
        for turn in range(2):
            if turn:
                change(line, store)
            line = line + m.diagonal().copy()
        m[1] = line


def change(line, store):
    if store == 0:
        line[1] = 2
    elif store == 1:
        line += 1
    else:
        line[line > 0] = 0


def test_a_store_through_a_read_only_view_raises(agrees, place):
    compiled = tr.jit(through_a_view)
    for view in range(6):
        for store in range(3):
            assert isinstance(agrees(compiled, M, view, store), ValueError) == (view < 4)


@pytest.mark.parametrize("shape", [(3, 40), (50, 70)])
def test_a_sort_in_place_shows_in_other_views_but_not_in_earlier_results(agrees, shape):
    def ordered(m):
        doubled, first, own = m * 2, m[0, 1], m[::-1] + 1
        m[:, 1:].sort()
        own.T.sort(axis=1)
        return doubled + 1, first, m[0, 1], own * 2

    agrees(ordered, RNG.random(shape))


def test_argsort_in_a_parallel_loop_is_stable(agrees):
    def orders(m):
        out = np.empty(m.shape, np.int64)
        for i in tr.prange(len(m)):
            out[i] = np.argsort(m[i], kind="stable")
        return out

    m = RNG.integers(0, 20, (9, 300)) * 1.0
    m[m == 7], m[0], m[1] = np.nan, 1, np.arange(300)
    agrees(orders, m)


@pytest.mark.slow
def test_blocks_and_flat_stores(agrees):
    def filled(m, k, n):
        joined = np.block([[m, k[:6, None]], [k[:n], 0.5]])
        np.put(m, k, k * 0.5)
        np.putmask(m, m < 0.5, m.T)
        m.flat[::6] = m[0]
        return joined

    compiled, k = tr.jit(filled), RNG.integers(-36, 36, 20)
    agrees(compiled, M, k, 6)
    assert isinstance(agrees(compiled, M, k, 5), ValueError)
    assert isinstance(agrees(compiled, M, k + 100, 6), IndexError)


@pytest.mark.slow
def test_products_and_scans_go_straight_to_out(agrees):
    @tr.jit
    def into(a, b, shift):
        twice, line = b * 2, a.ravel()
        same = np.matmul(a, a, out=b)[1:]
        np.dot(b, a, out=np.empty((len(a), len(a) - shift % 2)))
        np.cumsum(b, axis=1, out=b)
        np.cumsum(line[: len(line) - shift], out=line[shift:])
        b[0].partition(5)
        return same, twice + 1, b[0, 5], np.sort(b[0]), np.divide(b[0], np.inf, out=b[0])

    for size, shift in (9, 0), (130, 0), (130, 2), (130, 1):
        found = agrees(into, *RNG.random((2, size, size)), shift)
        assert isinstance(found, ValueError) == (shift == 1)


def test_a_read_only_view_stays_so_when_it_is_returned(place):
    views = tr.jit(lambda a: (np.broadcast_to(a, a.shape), np.diagonal(a + 1), a[1:]))
    whole, diagonal, plain = views(tr.to(np.eye(3), place))
    plain[...] = 2
    for view in (whole, diagonal):
        with pytest.raises(ValueError, match="read-only"):
            view[...] = 0
