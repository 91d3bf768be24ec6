"""What form everyday kernels take on a CPU, and when a launch gets code of its own."""

import re

import numpy as np
import pytest
from everyday import CASES

import treadle as tr
from treadle.backends.cpu import widths
from treadle.driver import specialise


def interior(name, target="cpu:x86-64-v3"):
    """The head of a kernel's IR, and its copy for whole vectors if it has one."""
    case = CASES[name]
    extents, *arguments = case.make(case.size)
    kernel = tr.kernel(case.function, fastmath=case.fastmath).over(extents)
    head, _, ir = re.sub(" +# line.*", "", kernel.compile_for(target, *arguments).ir).partition(
        "\n"
    )
    return head + ir.rpartition("whole_vector")[2].partition("\n  else\n")[0]


@pytest.mark.parametrize(
    "name, present, absent",
    [
        ("sobel_512", "store", "check|normalise_index"),
        ("periodic_diffusion_256", "store", r"check|normalise_index"),
        ("convolve", "multiply_add", "loop|check"),
        ("lattice_boltzmann", "store", "loop|select"),
        ("drift", "collapsed=3", "loop"),
        ("rgb_blur", r"store \S+\[.*\], %\d+, %\d+, %\d+", "loop|check"),
        ("product_256", "rows=4", "check"),
        ("transpose_1024", "rows=8", "loop"),
        ("batched_cholesky", "sqrt", "loop"),
        ("running_sum_1024", "transpose_in(.|\n)*transpose_out", "within_items"),
        ("row_argmax", "transpose_in", "check"),
        ("scale_rows", "within_items", "transpose"),
        ("matrix_vector_fastmath", "add_lanes", "transpose"),
        ("matrix_vector_1000", "transpose_in", "add_lanes"),
        ("transposed_vector", "width=64", "check"),
        ("knapsack", "within_items", "transpose"),
        ("insertion_sort", "width=1}", "normalise_index"),
        ("tree_traversal", "width=1}", "copies"),
        ("one_recurrence", "width=1}", "check"),
        ("rank_sort", "loop %\\d+: int32", "loop %\\d+: int64"),
        ("fnv_hash", "int32 = mul", "int64 = (xor|and)"),
    ],
)
def test_the_form_of_a_kernel(name, present, absent):
    text = interior(name)
    assert re.search(present, text) and not re.search(absent, text), text


def test_an_element_that_a_loop_updates_stays_in_a_register():
    loop = interior("product_in_place").rpartition("loop")[2].partition(" if ")[0]
    assert loop.count("float32 = add") == 4 and "store" not in loop


@pytest.mark.parametrize("target", ["cpu:x86-64", "cpu:x86-64-v4", "cpu:aarch64"])
@pytest.mark.parametrize("name", ["softmax_1000", "rgb_blur", "count_bright", "hash_lookup"])
def test_other_processors_get_code_too(name, target):
    assert "store" in interior(name, target)


def compiled():
    return tr.stats().compiled + tr.stats().disk_hits


def row_sums():
    @tr.kernel
    def add_up(out, x):
        for k in range(x.shape[1]):
            out[tr.index()] += x[tr.index(), k]

    def check(x):
        out = np.zeros(len(x))
        add_up(out, x)
        np.testing.assert_array_equal(out, x.sum(axis=1))

    return check


def whole_numbers(*shape):
    return np.random.default_rng(0).integers(0, 9, shape).astype(float)


def test_only_a_large_launch_with_a_short_axis_compiles_again(settled):
    check, before = row_sums(), compiled()
    for shape in [(5, 3), (1, 1), (900, 4), (700, 500), (3, 17)]:
        settled(lambda: check(whole_numbers(*shape)))
    assert compiled() == before + 1
    settled(lambda: check(whole_numbers(900, 4)))  # Its stub must not take the next.
    for rows in (100_000, 90_001, 7):
        settled(lambda: check(whole_numbers(rows, 3)))
    assert compiled() == before + 2


def test_code_for_a_short_axis_serves_no_other_size_or_stride(settled):
    check, wide = row_sums(), whole_numbers(5000, 5)
    for x in (whole_numbers(5000, 3), wide, wide[:, :3], wide[::-1, :3], whole_numbers(5000, 2)):
        settled(lambda: check(x))


def test_short_axes_cost_a_bounded_number_of_compilations(monkeypatch):
    monkeypatch.setattr(specialise, "_SIZED_LIMIT", 3)
    check, before = row_sums(), compiled()
    for columns in range(2, 10):
        check(whole_numbers(140_000, columns))
    assert compiled() == before + 4


@pytest.mark.parametrize("items", [1, 40])
def test_code_for_arrays_that_keep_apart_does_not_serve_one_passed_twice(settled, items):
    @tr.kernel
    def carry(out, x):
        i = tr.index()
        for j in range(1, x.shape[1]):
            out[i, j] = x[i, j - 1] + 1

    x, out = np.zeros((2, items, 50))
    settled(lambda: carry.over(items)(out, x))
    assert out[-1].tolist() == [0] + [1] * 49
    carry.over(items)(x, x)
    assert x[-1].tolist() == list(range(50))


def test_the_last_vector_of_a_row_does_not_repeat_an_update_in_place():
    @tr.kernel
    def add_pairs(out, x, y):
        i = tr.index()
        out[i] = x[i] + y[2 * i] + y[2 * i + 1]

    x, y = np.ones(37), np.ones(74)
    add_pairs(x.copy(), x, y)
    add_pairs(x, x, y)
    assert x.tolist() == [3] * 37


@pytest.mark.parametrize("first", [0.0, -0.0, np.nan])
def test_a_maximum_along_a_row_keeps_the_first_of_equal_zeros(first, monkeypatch):
    monkeypatch.setattr(widths, "default_width", lambda *_: 1)

    @tr.kernel
    def greatest(out, x):
        i = tr.index()
        top = x[i, 0]
        for j in range(x.shape[1]):
            top = max(top, x[i, j])
        out[i] = top

    x, out = np.full((70, 70), -1.0), np.zeros(70)
    x[:, 40], x[:, 41], x[:, 64] = -first, np.nan, -first
    np.fill_diagonal(x, first)
    greatest(out, x)
    assert [*map(repr, out.tolist())] == [repr(max(row)) for row in x.tolist()]


@pytest.mark.parametrize("dtype", ["int8", "uint16", "int32", "uint32", "int64", "uint64"])
@pytest.mark.parametrize("bits", [7, 31, 51, 52, 64])
def test_vectors_divide_exactly(dtype, bits):
    @tr.kernel
    def divide(quotient, remainder, real, a, b):
        i = tr.index()
        quotient[i], remainder[i], real[i] = a[i] // b[i], a[i] % b[i], a[i]

    random, limits = np.random.default_rng(bits), np.iinfo(dtype)
    low, high = max(limits.min + 1, -(2**bits)), min(limits.max, 2**bits - 1)
    a, b = random.integers(low, high, (2, 4000), dtype, endpoint=True)
    b >>= random.integers(0, min(bits, limits.bits), 4000).astype(dtype)
    b[b == 0] = 1
    a[::3] = np.where(a % b == a, a, a - a % b)[::3] if limits.min == 0 else a[::3]
    a[:4], a[4:8] = low, high
    divide(*(found := (a * 0, a * 0, a * 0.0)), a, b)
    for got, expected in zip(found, (a // b, a % b, a.astype(float)), strict=True):
        np.testing.assert_array_equal(got, expected)


@pytest.mark.parametrize("odd", [3.5, 2.0**30, 1e12, -1.5, np.nan, -1e12])
def test_a_subscript_by_a_float_of_any_size(odd):
    def count(counts, x, i):
        for j in range(x.shape[1]):
            counts[i, min(int(x[i, j]), 7)] += 1

    def outcome(run):
        counts = np.zeros((20, 8), int)
        try:
            run(counts)
        except (IndexError, ValueError) as error:
            return type(error)
        return counts.tolist()

    x = whole_numbers(20, 30)
    x[9, 11] = odd
    kernel = tr.kernel(lambda counts, x: count(counts, x, tr.index())).over(20)
    assert outcome(lambda c: kernel(c, x)) == outcome(lambda c: [count(c, x, i) for i in range(20)])


def test_binding_an_empty_range_leaves_no_stub_for_arrays_that_overlap():
    @tr.kernel
    def running_sum(out, x):
        i = tr.index()
        for j in range(1, x.shape[1]):
            out[i, j] = x[i, j - 1] + x[i, j]

    x = np.ones((4, 6))
    running_sum.over(4)(x.copy(), x)
    running_sum.over(0).bind(x, x)()
    running_sum.over(4)(x, x)
    assert x[-1].tolist() == [1, 2, 3, 4, 5, 6]


def test_a_deep_nest_of_constant_loops_is_not_run_by_the_compiler():
    @tr.kernel
    def search(out):
        for a in range(8):
            for b in range(8):
                for c in range(8):
                    for d in range(8):
                        for e in range(8):
                            for f in range(8):
                                for g in range(8):
                                    for h in range(a):
                                        if a * b * c * d * e * f * g * h == 6 * 7**7:
                                            out[tr.index()] = a + h

    search(out := np.zeros(1, int))
    assert out[0] == 13


def test_a_race_between_the_items_of_a_short_axis_is_refused():
    @tr.kernel
    def mark(out, x, seen):
        i, j = tr.index()
        was = seen[i]
        seen[i] = True
        out[i, j] = x[i, j] if was else 0.0

    with pytest.raises(tr.CompileError, match="data race"):
        mark(*np.zeros((2, 5000, 3)), np.zeros(5000, bool))


@tr.kernel
def walk_away(out, starts, stride: tr.Const):
    i = tr.index()
    x, steps = int(starts[i]), 0
    while x * x >= 0 and steps < 3000:
        x += stride if steps % 3 else -1
        steps += 2
    out[i] = x


@pytest.mark.parametrize("stride, is_checked", [(5, False), (2**20, False), (2**22, True)])
def test_a_count_bounds_the_other_variables_of_a_while(run, stride, is_checked):
    out, starts = np.zeros(19, np.int64), np.arange(-9, 10, dtype=np.int8)
    ir = walk_away.compile_for("cpu", out, starts, stride).ir
    assert ("OverflowError" in ir) == is_checked
    if is_checked:
        with pytest.raises(OverflowError):
            run(walk_away, out, starts, stride)
    else:
        assert run(walk_away, out, starts, stride)[0].tolist() == [
            start + 1000 * stride - 500 for start in starts.tolist()
        ]


@tr.kernel
def update_rows(out, x):
    i = tr.index()
    for j in range(x.shape[1]):
        out[i, j] = 3 * out[i, j] + x[i, j]
    for j in range(x.shape[1] - 1, 0, -1):
        out[i, j] += x[i, j - 1]


@pytest.mark.parametrize("length", [0, 14, 15, 16, 33, 47, 48])
def test_a_last_vector_that_steps_back_updates_each_element_once(length):
    out, x = np.random.default_rng(0).integers(0, 99, (2, 9, length + 17)).astype(np.float32)
    expected = 3 * out + x
    expected[:, 1:] += x[:, :-1]
    update_rows.over(9)(out, x)
    np.testing.assert_array_equal(out, expected)


def test_lanes_stay_across_items_that_all_read_the_same_rows():
    @tr.kernel(fastmath=True)
    def potentials(out, x, order):
        here, total = x[order[tr.index()]], 0.0
        for j in range(len(x)):
            total += 1 / np.sqrt((x[j, 0] - here[0]) ** 2 + (x[j, 1] - here[1]) ** 2 + 1)
        out[tr.index()] = total

    given = np.zeros(1000), np.zeros((1000, 2)), np.zeros(1000, int)
    assert "within_items" not in potentials.compile_for("cpu:x86-64-v3", *given).ir
