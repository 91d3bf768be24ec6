"""The shape of the code that the passes and the lane vectoriser make."""

import re

import numpy as np
import pytest
from golden import assert_golden
from oracle import ITEMS, assert_as_python
from workloads import Bilinear, radon, sparse_product

import treadle as tr
from treadle.backends.cpu import entry
from treadle.compiler.llvm.vector_memory import Simd

LINE, SQUARE, WHOLES = np.zeros(9, np.float32), np.zeros((9, 9), np.float32), np.zeros(9, np.int32)
AVX2, AVX512 = "cpu:x86-64-v3", "cpu:x86-64-v4"


def compiled(function, *arguments, target=AVX512):
    return tr.kernel(function).over(9).compile_for(target, *arguments)


def scale(out, x):
    i = tr.index()
    out[i] = x[0] * x[i]


def row_sums(out, rows):
    i = tr.index()
    total = 0.0
    for j in range(rows.shape[1]):
        total += rows[i, j]
    out[i] = total


@pytest.mark.parametrize(("target", "lanes"), [(AVX2, 8), (AVX512, 16)])
def test_affine_accesses_are_contiguous_with_a_masked_tail(target, lanes):
    llvm = compiled(scale, LINE, LINE, target=target).llvm
    width = int(re.search(r"= load <(\d+) x float>, ptr %v", llvm)[1])
    assert width % lanes == 0
    assert f"store <{width} x float>" in llvm and "llvm.masked.store" in llvm
    assert "= load float, ptr" in llvm  # `x[0]` is uniform.
    assert "gather" not in llvm and "scatter" not in llvm


def test_varying_accesses_are_gathers_and_scatters():
    def permute(out, x, where):
        j = where[tr.index()]
        out[j] = x[j]

    assembly = compiled(permute, LINE, LINE, WHOLES).asm
    assert "gather" in assembly and "scatter" in assembly


def test_neighbouring_gathers_merge():
    ir = radon.compile_for(AVX2, SQUARE, Bilinear(SQUARE), LINE, LINE, 4).ir
    assert len(re.findall(r"%\d+: float32, %\d+: float32 = load", ir)) >= 2


@pytest.mark.parametrize("dtype", [np.uint8, np.int16, np.float32, np.float64])
def test_merged_gathers_are_right_at_the_edges_and_where_indices_wrap(run, dtype):
    def neighbours(i, x, where):
        j = where[i]
        return x[j - 1], x[j], x[j + 1], x[j + 2]

    where = np.concatenate([np.arange(64) * 7 % 27 + 1, np.arange(-29, 28)])
    assert_as_python(run, neighbours, np.arange(30).astype(dtype), where, items=len(where))


def test_indices_are_narrowed_only_where_the_arrays_are_small():
    huge = np.broadcast_to(np.float32(0), (2**32,))
    assert ": int32 = " in compiled(scale, LINE, LINE).ir
    assert ": int32 = " not in tr.kernel(scale).compile_for(AVX512, huge, huge).ir


def test_narrow_integers_compute_in_32_bits_only_where_that_is_exact(run):
    def product(out, x):
        i = tr.index()
        out[i] = x[i] * x[i] // 3

    assert "int32 = mul" in compiled(product, WHOLES, WHOLES.astype(np.uint8)).ir
    x = np.full(ITEMS, 2**31 - 1, np.int32)
    assert (run(tr.kernel(product), np.zeros(ITEMS, int), x)[0] == (2**31 - 1) ** 2 // 3).all()


def test_checks_that_cannot_fail_are_removed():
    def guarded(x, where):
        i = tr.index()
        if i < len(where):
            j = where[i]
            if 0 <= j < len(x):
                x[j] = sum(where)
        for k in range(len(x)):
            with tr.owned():
                x[k] += 1

    assert "check" not in compiled(guarded, LINE, WHOLES).ir


def test_an_invariant_check_leaves_the_loop():
    loop = compiled(row_sums, LINE, SQUARE).ir.partition("loop ")[2].partition("yield")[0]
    assert "load" in loop and "check" not in loop


def test_lanes_that_are_off_neither_store_nor_raise(run):
    @tr.kernel
    def masked(out, x):
        i = tr.index()
        if x[i] != 0:
            assert x[i] > 0
            out[i * x[i] // x[i] + 10**9 * (x[i] == 0)] = 60 // x[i]

    x = np.arange(ITEMS) % 4
    out, _ = run(masked.over(ITEMS - 2), np.full(ITEMS, -1), x)
    assert out.tolist() == [60 // v if v else -1 for v in x[:-2]] + [-1, -1]


def test_only_light_walks_along_lists_run_one_item_at_a_time():
    def forces(out, starts, others, x):
        i = tr.index()
        for k in range(starts[i], starts[i + 1]):
            out[i] += 1 / (x[others[k]] - x[i])

    assert (
        " x float>" not in sparse_product.compile_for(AVX2, LINE, WHOLES, WHOLES, LINE, LINE).llvm
    )
    assert " x float>" in compiled(forces, LINE, WHOLES, WHOLES, LINE).llvm


@pytest.mark.parametrize(("fast_gather", "lanes"), [(True, 16), (False, 8)])
def test_gathers_made_of_loads_get_fewer_lanes(monkeypatch, fast_gather, lanes):
    def look_up(out, x, where):
        out[tr.index()] = x[where[tr.index()]]

    monkeypatch.setattr(entry, "simd_of", lambda target: Simd(512, True, fast_gather))
    assert f"store <{lanes} x float>" in compiled(look_up, LINE, LINE, WHOLES).llvm
    assert "store <16 x float>" in compiled(scale, LINE, LINE).llvm


def test_one_item_at_a_time_wraps_and_checks_its_indices(run):
    starts, values = np.array([-3, 0, 2, 3]), np.array([1.0, 2.0, 3.0])
    y, *_ = run(sparse_product, np.zeros(3), starts, np.array([-1, 0, -2]), values, 10 * values)
    assert y.tolist() == [110, 50, 60]
    with pytest.raises(IndexError, match="-4"):
        run(sparse_product, np.zeros(3), starts, np.array([-1, -4, 0]), values, values)


def test_a_loop_that_leaps_fetches_ahead(run):
    def totals(i, x):
        total = 0
        for k in range(i, len(x), tr.extent()):
            total += x[k]
        return (total,)

    def store(out, x):
        out[tr.index()] = totals(tr.index(), x)[0]

    # A vector of 128 bytes lies on three cache lines, and the edge's of 64 on two.
    assert compiled(store, LINE, LINE).llvm.count("@llvm.prefetch.p0(ptr %") == 3 + 2
    assert "prefetch" not in compiled(row_sums, LINE, SQUARE).llvm
    x = np.arange(1000)
    out, _ = run(tr.kernel(store), np.zeros(ITEMS, int), x)
    assert out.tolist() == [x[i::ITEMS].sum() for i in range(ITEMS)]


@pytest.mark.parametrize("function", [scale, row_sums])
def test_printed_ir(function):
    ir = compiled(function, LINE, LINE if function is scale else SQUARE).ir
    first = function.__code__.co_firstlineno
    relative = re.sub(r"line (\d+)", lambda found: f"line +{int(found[1]) - first}", ir)
    assert_golden(f"{function.__name__}.ir", relative)
