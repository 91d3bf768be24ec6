"""Arrays of any rank and layout, their views, and their bounds checks."""

import ctypes
import mmap
import os
import sys

import numpy as np
import pytest
from oracle import ITEMS, assert_as_python, line_of, tabulated

import treadle as tr


@tr.kernel
def double(out, x):
    i = tr.index()
    out[i] = 2 * x[i]


def test_shape_size_ndim_and_len(run):
    def describe(i, a, scalar):
        return *a.shape, a.size, a.ndim, len(a), len(a[0]), a[0].size, *a.T.shape, scalar[()]

    assert_as_python(run, describe, np.zeros((2, 3, 4)), np.array(7.0))


def test_rows_columns_and_negative_indices(run):
    def read(i, a):
        j, k = i % 5 - 2, i % 7 - 7
        row, where = a[j], (j, 1, k)
        return (
            *(a[j, -1, k], a[j][2][k], row[1, k], a[where], a[:, 1][j, k], a[..., k][j, 0]),
            *(a.T[k, 0, j], a[j, ::-1, 1:][0, 0], sum(a[:, 2, k]), a[None, j][0, 1, 1]),
        )

    assert_as_python(run, read, np.arange(5.0 * 3 * 7).reshape(5, 3, 7))


def test_slices_clamp_as_in_python(run):
    def digest(view):
        total = len(view)
        for value in view:
            total = total * 7 + value
        return total

    def read(i, x, cases):
        start, stop, step = cases[i]
        views = x[start:stop:step], x[start:], x[:stop], x[::step], x[start::step][1:-1]
        return digest(views[0]), digest(views[1]), digest(views[2]), digest(views[3]), len(views[4])

    ends = (-9, -6, -2, 0, 1, 5, 6, 9)
    cases = np.array([(a, b, step) for a in ends for b in ends for step in (-4, -1, 1, 2)])
    assert_as_python(run, read, np.arange(1, 7), cases, items=len(cases))


def test_stores_through_views(run):
    def fill(row, value):
        for j in range(len(row)):
            row[j] = value + j

    def body(i, a):
        row = a[i]
        fill(row[1::2], i)
        row[-1] += 100
        a[i, :3:2] = 7

    actual, expected = np.zeros((2, ITEMS, 8))
    for i in range(ITEMS):
        body(i, expected)
    actual = run(tr.kernel(lambda a: body(tr.index(), a)).over(ITEMS), actual)[0]
    np.testing.assert_array_equal(actual, expected)


def test_an_array_chosen_at_run_time(run):
    def read(i, a, b):
        chosen = a if i % 3 else b[::2]
        for _ in range(i % 4):
            a, b = b, a
        return chosen[-1], len(chosen), a[1], len(b)

    assert_as_python(run, read, np.arange(5.0), np.arange(10.0, 19))


@pytest.mark.parametrize("dtype", [np.int8, np.uint8, np.int32, np.uint32, np.uint64])
def test_indices_of_any_integer_type(run, dtype):
    where = (np.arange(ITEMS) * 37 % 256).astype(dtype)
    assert_as_python(run, lambda i, x, where: (x[where[i]],), np.arange(256.0), where)


def test_one_array_as_input_and_output(run):
    x = np.arange(ITEMS * 1.0)
    np.testing.assert_array_equal(run(double, x, x)[0], 2 * np.arange(ITEMS))


def test_a_load_sees_a_store_through_another_name(run):
    @tr.kernel
    def interleave(a, b):
        i = tr.index()
        for _ in range(3):
            before = b[i]
            a[i] = before + 1
            a[i] = before + b[i]

    x = np.zeros(ITEMS)
    assert (run(interleave, x, x)[0] == 7).all()


def test_overlapping_views_in_a_serial_loop(device):
    def smear(to, source):
        for j in range(len(to)):
            to[j] = source[j] + 1

    expected, x = np.zeros(100), tr.zeros(100, device=device)
    smear(expected[1:], expected[:-1])
    tr.kernel(smear).over(1)(x[1:], x[:-1])
    np.testing.assert_array_equal(tr.to(x, "cpu"), expected)


@pytest.mark.parametrize("dtype", [np.uint8, np.float32, np.float64])
def test_views_after_a_contiguous_call(device, dtype):
    views = [
        lambda a: a,
        lambda a: a[::-1, ::-1],
        lambda a: a[:, ::3],
        lambda a: a.T,
        lambda a: a[1:-1, 5:-7],
        lambda a: a[:, 3:4],
    ]
    source = (np.arange(40 * 40) % 101).astype(dtype).reshape(40, 40)
    for view in views:
        expected, out = np.ones_like(source), tr.full(source.shape, 1, dtype, device=device)
        view(expected)[...] = 2 * view(source)
        double(view(out), view(tr.to(source, device)))
        np.testing.assert_array_equal(tr.to(out, "cpu"), expected)


def test_zero_strides(run):
    for x in (np.arange(ITEMS * 1.0), np.arange(3.0)[:, None], np.array(5.0)):
        x = np.broadcast_to(x, (3, ITEMS))
        np.testing.assert_array_equal(run(double, np.zeros(x.shape), x)[0], 2 * x)


@pytest.mark.parametrize("gap", [0, 3])
def test_unaligned_views(run, gap):
    out, x = np.zeros((2, ITEMS * (8 + gap) + 1), np.uint8)[:, 1:]
    out, x = (np.ndarray(ITEMS, float, memory, 0, 8 + gap) for memory in (out, x))
    x[:] = np.arange(ITEMS)
    assert not out.flags.aligned
    np.testing.assert_array_equal(run(double, out, x)[0], 2 * x)


@pytest.mark.parametrize(("shape", "items"), [((0,), 0), ((3, 0), 0), ((), 1)])
def test_empty_and_scalar_shapes(run, shape, items):
    @tr.kernel
    def count(out, counter):
        out[tr.index()] = 1
        counter[0] += 1

    out, counter = run(count, np.zeros(shape), np.zeros(1))
    assert out.sum() == counter[0] == items


@pytest.mark.skipif(sys.platform == "win32", reason="uses mprotect")
@pytest.mark.parametrize("checks", [True, False])
def test_nothing_is_read_beyond_an_array_between_unmapped_pages(checks):
    @tr.kernel(checks=checks)
    def neighbours(out, x, order, n):
        i = tr.index()
        j = order[i]
        out[i] = i + 1 < n and x[i + 1] > 0
        if i > 0:
            out[i] += x[i - 1]
        out[i] += x[j] + (x[j + 1] if j + 1 < n else 0)

    page = mmap.PAGESIZE
    memory = np.frombuffer(mmap.mmap(-1, 3 * page), np.uint8)
    for start in (0, 2 * page):
        address = ctypes.c_void_p(memory.ctypes.data + start)
        assert ctypes.CDLL(None).mprotect(address, ctypes.c_size_t(page), 0) == 0
    for dtype in (np.uint8, np.float32):
        whole = memory[page : 2 * page].view(dtype)
        whole[:] = 1
        for x in (whole, whole[-ITEMS:], whole[:ITEMS], whole[-1:]):
            n = len(x)
            out, i = np.zeros(n), np.arange(n)
            neighbours(out, x, i[::-1], n)
            np.testing.assert_array_equal(out, 1 + (i + 1 < n) + 2 * (i > 0))


def test_a_guard_keeps_an_index_in_bounds(run):
    rising = lambda i, x: (i + 1 < len(x) and x[i + 1] > 0,)
    assert_as_python(run, rising, np.arange(ITEMS) % 3)


@pytest.mark.parametrize(
    ("bad", "remedy"),
    [
        (np.arange(4, dtype=">f8"), "astype"),
        (np.ma.masked_less(np.arange(4.0), 2), "filled"),
        ([0.0] * 1025, "np.asarray"),
        (np.array(list("abcd")), "astype"),
    ],
    ids=["big-endian", "masked", "list", "strings"],
)
def test_what_is_not_a_plain_array_is_named_with_a_remedy(bad, remedy):
    out = np.zeros(4)
    double(out, np.arange(4.0))
    with pytest.raises(tr.CompileError, match="`x`") as raised:
        double(out, bad)
    assert remedy in str(raised.value)


def test_an_index_error_in_the_very_last_item_is_never_lost(run):
    n = 1_000_003
    for _ in range(10):
        with pytest.raises(IndexError) as raised:
            run(double, np.zeros(n, np.int8), np.zeros(n - 1, np.int8))
        assert f"index {n - 1} " in str(raised.value) and f"({n - 1},)" in str(raised.value)
        assert f'"{__file__}", line {line_of(double, "out[i]")}' in str(raised.value)


@pytest.mark.parametrize("bad", [5, -6, 2**32, 2**32 + 1, -(2**32), 2**63 - 1, -(2**63)])
def test_a_wild_index_raises_and_the_store_does_not_happen(device, bad):
    @tr.kernel
    def scatter(out, where):
        out[where[tr.index()]] = 1

    memory, where = tr.zeros(25, device=device), np.zeros(ITEMS, int)
    where[40] = bad
    with pytest.raises(IndexError, match=f"index {bad} "):
        scatter.over(ITEMS)(memory[10:15], tr.to(where, device))
        tr.synchronize()
    assert not np.delete(tr.to(memory, "cpu"), 10).any()


@pytest.mark.parametrize(
    "read",
    [
        lambda i, a: (a[0, i],),
        lambda i, a: (a[i][0],),
        lambda i, a: (a[1, 2:5][i],),
        lambda i, a: (a[:0, 0][-1],),
        lambda i, a: (a[0, np.uint64(i - 1)],),
        lambda i, a: ((1.0, 2.0, 3.0)[i],),
    ],
)
def test_each_axis_and_view_has_its_own_bounds(run, read):
    with pytest.raises(IndexError):
        tabulated(run, read, np.zeros((6, 6)), items=7)


def test_unchecked_code_still_wraps_negative_indices(run):
    def block(out, x):
        i = tr.index()
        with tr.unchecked():
            out[i] = x[i - 3]

    def whole(out, x):
        i = tr.index()
        out[i] = x[i - 3]

    x = np.arange(ITEMS * 1.0)
    for kernel in (tr.kernel(block), tr.kernel(checks=False)(whole)):
        np.testing.assert_array_equal(run(kernel, np.zeros(ITEMS), x)[0], np.roll(x, 3))
        assert "IndexError" not in kernel.compile_for("cpu", x, x).ir


def test_callees_and_later_lines_keep_their_checks(run):
    def fetch(x, i):
        return x[i]

    def callee(i, x):
        with tr.unchecked():
            return (fetch(x, i),)

    def later(i, x):
        with tr.unchecked():
            first = x[0]
        return (first + x[i],)

    for function in (callee, later):
        with pytest.raises(IndexError):
            tabulated(run, function, np.zeros(ITEMS - 1))


def test_a_store_to_a_read_only_array_is_refused_before_the_kernel_starts():
    @tr.kernel
    def both(first, second):
        i = tr.index()
        first[i] = 1
        second[1:][0] = 1

    first, second = np.zeros((2, 4))
    both(first.copy(), second.copy())
    second.flags.writeable = False
    with pytest.raises(ValueError, match="`second` is read-only"):
        both(first, second)
    assert not first.any()


@pytest.mark.slow
def test_the_last_byte_of_an_array_past_2_gigabytes(device):
    if device == "opencl" and os.environ.get("TREADLE_OPENCL_PROFILE") == "apple":
        pytest.skip("no array is so large there")

    @tr.kernel
    def mark(data, rows):
        i = tr.index()
        data[len(data) - 1 - i] = i + 1
        data[-9 - i] = rows[-1, 0] + 10

    size = 2**31 + 5
    data = tr.zeros(size, np.uint8, device=device)  # Untouched pages take no host memory.
    mark.over(3)(data[:100], tr.zeros((1, 1), np.uint8, device=device))
    data_rows = data[size - 1 :: -(2**30)][::-1][:, None]
    mark.over(1)(data, data_rows)
    mark.over(3)(data, data_rows)
    assert tr.to(data[-11:], "cpu").tolist() == [11, 11, 11, 0, 0, 0, 0, 0, 3, 2, 1]
