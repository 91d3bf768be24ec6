"""Vectors touch no memory that their items would not, and keep the order within an item."""

import ctypes
import math
import mmap
import sys

import numpy as np
import pytest

import treadle as tr
from treadle.backends.cpu import widths


def before_a_guard_page(array):
    """A copy, past whose end any access faults."""
    if sys.platform == "win32":
        pytest.skip("needs mprotect")
    size = -(-array.nbytes // mmap.PAGESIZE) * mmap.PAGESIZE
    whole = np.frombuffer(mmap.mmap(-1, size + mmap.PAGESIZE), np.uint8)
    assert ctypes.CDLL(None).mprotect(ctypes.c_void_p(whole.ctypes.data + size), 1, 0) == 0
    copy = whole[size - array.nbytes : size].view(array.dtype).reshape(array.shape)
    copy[...] = array
    return copy


@pytest.fixture(params=[0, 1, 8])
def lanes(request, monkeypatch):
    if request.param:
        monkeypatch.setattr(widths, "default_width", lambda *_: request.param)


def test_a_short_row_is_not_read_as_far_as_a_long_one(lanes):
    @tr.kernel
    def row_sums(out, x, starts):
        i, total = tr.index(), 0.0
        for element in x[starts[i] : starts[i + 1]]:
            total += element
        out[i] = total

    lengths, out = np.array([1] * 62 + [5000, 1]), np.zeros(64)
    row_sums(out, before_a_guard_page(np.ones(lengths.sum())), np.r_[0, lengths.cumsum()])
    assert out.tolist() == lengths.tolist()


@pytest.mark.parametrize("checks", [True, False])
def test_a_row_is_not_read_past_where_its_loop_raises(lanes, checks):
    @tr.kernel(checks=checks)
    def smooth(out, x, columns):
        i, level = tr.index(), 0.0
        for j in range(columns):
            if j >= x.shape[1]:
                raise ValueError(f"row {i} has no column {j + 1}")
            level = level / 2 + x[i, j]
        out[i] = level

    with pytest.raises(ValueError, match="no column 21"):
        smooth(np.zeros(16), before_a_guard_page(np.ones((16, 20))), 50)


def test_an_unchecked_search_stops_at_its_sentinel(lanes):
    def length(out, text):
        for j in range(100_000):
            if text[j] == 0:
                out[tr.index()] = j
                break

    def in_a_block(out, text):
        with tr.unchecked():
            for j in range(100_000):
                if text[j] == 0:
                    out[tr.index()] = j
                    break

    text = before_a_guard_page(np.array([65] * 94 + [0], np.uint8))
    for kernel in (tr.kernel(length, checks=False), tr.kernel(in_a_block)):
        kernel(out := np.zeros(1, int), text)
        assert out[0] == 94


def test_an_iteration_reads_what_the_one_before_stored():
    def shift(a, out):
        for j in range(1, len(out)):
            u = a[j, 0]
            a[j, 0] = math.sin(u) + math.exp(u) + math.cos(u) + math.log(u + 2) + math.atan(u)
            out[j] = a[j - 1, 0] + a[j - 1, 1]

    a, (found, expected) = np.random.default_rng(0).random((5000, 2)), np.zeros((2, 5000))
    tr.kernel(shift).over(1)(a.copy(), found)
    shift(a, expected)
    np.testing.assert_allclose(found, expected)


@pytest.mark.parametrize("start", [0, 2**31 - 30_011])
def test_a_cast_that_wraps_along_a_row_is_no_edge(lanes, start):
    @tr.kernel
    def clipped(out, start):
        i = tr.index()
        rising, falling = np.int32(i * 10007 + start), np.int32(100 - start - i * 9001)
        out[i] = (rising if rising >= 0 else 0) + (1 if falling < 50 else 0)

    clipped(out := np.zeros(250_000, int), start)
    i = np.arange(len(out))
    rising, falling = (i * 10007 + start).astype("i4"), (100 - start - i * 9001).astype("i4")
    np.testing.assert_array_equal(out, np.maximum(rising, 0).astype(int) + (falling < 50))


def test_the_items_of_a_short_axis_share_a_call(monkeypatch):
    for limit in ("_SMALL_KERNEL", "_GROWTH", "_GROWTH_IN_LOOPS"):
        monkeypatch.setattr(f"treadle.compiler.passes.inline.{limit}", -(10**9))

    def pair(v, w):
        return math.sin(v) / (1 + v * v), math.cos(v * w)

    @tr.kernel
    def weigh(out, x, w):
        i, c = tr.index()
        out[i, c] = (sum(pair(x[i], x[i])) + pair(x[i], w[c])[0] * 2) * w[c]

    x, w = np.linspace(0, 1, 2000), np.arange(3.0)
    weigh(out := np.zeros((2000, 3)), x, w)
    np.testing.assert_allclose(out, np.outer(3 * np.sin(x) / (1 + x * x) + np.cos(x * x), w))


@pytest.mark.parametrize("dtype", [np.uint8, np.int16])
def test_bytes_that_a_branch_skips_may_lie_on_a_missing_page(lanes, dtype):
    @tr.kernel
    def padded(out, x, lengths):
        i = tr.index()
        out[i] = x[i] if i < lengths[i] else 7

    for length in (0, 5, 37, 4096 + 13):
        x, out = (np.arange(length) % 100).astype(dtype), np.zeros(4200, dtype)
        padded(out, before_a_guard_page(x) if length else x, np.full(4200, length))
        assert out.tolist() == [*x.tolist(), *[7] * (4200 - length)]
