"""What form everyday kernels take on a GPU, and that each form is right wherever arrays start."""

import re

import numpy as np
import pytest
from assembling import assemble
from everyday import CASES

import treadle as tr
from treadle.backends.gpu import scheduling
from treadle.backends.gpu.blocks import default_block
from treadle.compiler.job import Interface
from treadle.compiler.passes import outline, specialisation
from treadle.driver.specialise import Request


@pytest.fixture(autouse=True)
def large(monkeypatch):
    monkeypatch.setattr(specialisation, "_LARGE", 1)
    monkeypatch.setattr(scheduling, "_MANY_ITEMS", 1)


def compiled(name, target="cuda:sm_90"):
    case = CASES[name]
    extents, *arguments = case.make(case.size)
    return tr.kernel(case.function).over(extents).compile_for(target, *arguments)


@pytest.mark.parametrize(
    "name, present, absent",
    [
        ("convolve", "rows=4", "loop|check"),
        ("box_blur", "rows=4", "check"),
        ("product_256", "rows=4(.|\n)*wide", "check"),
        ("transpose_1024", r"rows=8(.|\n)*(%\d+: float32, ){7}", "loop"),
        ("periodic_diffusion_256", "rows=4", "rem|mod"),
        ("lattice_boltzmann", "store", "rows=|loop"),
        ("running_sum_1024", "load.*wide(.|\n)*store.*wide", "check"),
        ("fnv_hash", r"(%\d+: uint8, ){15}", "int64 = mul"),
        ("cell_list", "loop", "wide"),
        ("median_filter", "select", r"loop|(load|store) %\d+\[%\d+ \* 4\]"),
        ("time_warp", "loop", r"loop(.|\n)*loop"),
    ],
)
def test_the_form_of_the_interior(name, present, absent):
    head, _, ir = re.sub(" +# line.*", "", compiled(name).ir).partition("\n")
    copy = re.search(r"(%\d+): bool = whole_vector.*?\n  if \1\n(.*?)\n  else\n", ir, re.S)
    interior = head + (copy[2] if copy else ir)
    assert re.search(present, interior) and not re.search(absent, interior)


def test_threads_are_coarsened_though_the_edges_have_a_loop():
    assert compiled("find_pattern").llvm.count("@llvm.nvvm.vote.all.sync(") == 1 + 2


@tr.kernel
def mirrored(out, x, taps):
    i, j = tr.index()
    for c in range(3):
        out[i, j, c] = sum(taps[k] * x[abs(i + k - 2), j, c] for k in range(len(taps)))


def test_rows_that_are_mirrored_at_an_edge_and_stored_by_threes(run):
    x = np.random.default_rng(0).integers(0, 9, (45, 37, 3)).astype(np.float32)
    taps = np.arange(5, dtype=np.float32)
    out, *_ = run(mirrored.over((43, 37)), np.zeros((43, 37, 3), np.float32), x, taps)
    expected = sum(taps[k] * x[abs(np.arange(43) + k - 2)] for k in range(5))
    np.testing.assert_array_equal(out, expected)


def test_rows_are_blocked_without_checks_too():
    extents, *arguments = CASES["convolve"].make(500)
    unchecked = tr.kernel(CASES["convolve"].function, checks=False).over(extents)
    assert "rows=4" in unchecked.compile_for("cuda:sm_90", *arguments).ir


@pytest.mark.parametrize("generation, prefetches", [(75, False), (80, True), (90, True)])
def test_rows_are_loaded_16_bytes_at_a_time_past_the_stores(generation, prefetches):
    ptx = compiled("running_sum_1024", f"cuda:sm_{generation}").asm
    assert re.search(r"ld\.global\.nc(\.L2::256B)?\.v2\.[bf]64", ptx) and "st.global.v2" in ptx
    assert ("L2::256B" in ptx) == prefetches
    assemble(ptx, f"sm_{generation}")


@pytest.mark.parametrize(
    "extents, loops, threads, tile, block",
    [
        ((10**6,), True, 256, (1,), (256,)),
        ((10**4,), True, 256, (1,), (32,)),
        ((10**4,), False, 256, (4,), (256,)),
        ((1024, 1024), False, 256, (1, 1), (1, 256)),
        ((1024, 1024), True, 256, (1, 1), (16, 16)),
        ((4096, 1024), True, 256, (4, 1), (8, 32)),
        ((10**6, 2), False, 256, (1, 1), (128, 2)),
        ((10**6, 3), False, 256, (4,), (85, 3)),
        ((9, 999, 999, 3), False, 256, (1, 4, 1), (1, 2, 42, 3)),
        ((1024, 1024), True, 8, (1, 1), (1, 8)),
        ((), False, 256, (), ()),
    ],
)
def test_the_default_block(extents, loops, threads, tile, block):
    code = Interface(*[()] * 6, False, "", threads, int(not loops), tile=tile)
    assert default_block(extents, code, 132) == block


@tr.kernel
def along_rows(out, x, first):
    i = tr.index()
    total = 0
    for j in range(first, x.shape[1]):
        total = (total + int(x[i, j])) % 50
        out[i, j] = total
    for j in range(x.shape[1] - 2, first - 1, -1):
        out[i, j] += x[i, j + 1]


@pytest.mark.parametrize("source, result", [("u1", "u1"), ("u1", "f4"), ("f4", "f4"), ("f8", "i2")])
def test_rows_may_start_anywhere(device, source, result):
    whole = np.random.default_rng(0).integers(0, 9, (37, 208)).astype(source)
    for width, start, lead, first in [(192, 0, 0, 0), (192, 1, 1, 3), (77, 3, 0, 1), (3, 5, 2, 2)]:
        expected = np.full((37, 208 - lead), 99, result)
        out, moved = tr.to((expected.copy(), whole), device)
        x, part = whole[:, start : start + width], expected[:, lead : lead + width]
        part[:, first:] = np.cumsum(x[:, first:], axis=1) % 50
        part[:, first:-1] += x[:, first + 1 :].astype(result)
        along_rows.over(37)(out[:, lead : lead + width], moved[:, start : start + width], first)
        np.testing.assert_array_equal(tr.to(out, "cpu"), expected)


@tr.kernel
def transposed(out, x):
    i, j = tr.index()
    out[j, i] = x[i, j] + i


@pytest.mark.parametrize("shape", [(64, 48), (67, 45), (40, 3)])
def test_a_transpose_runs_along_its_stores(device, shape):
    whole = np.arange(70 * 52, dtype=np.float32).reshape(70, 52)
    for start in (0, 1):
        part = np.s_[: shape[0], start : start + shape[1]]
        out = tr.zeros(shape[::-1], np.float32, device=device)
        transposed.over(shape)(out, tr.to(whole, device)[part])
        np.testing.assert_array_equal(tr.to(out, "cpu"), whole[part].T + np.arange(shape[0]))


@tr.kernel
def numbered(out):
    out[tr.index()] += 1 + sum(index * 100**axis for axis, index in enumerate(tr.index()))


@pytest.mark.parametrize("shape", [(99, 3), (50, 4, 4), (5, 70, 3), (33, 2, 5, 7), (40, 16, 16)])
@pytest.mark.parametrize("step", [1, -1])
def test_each_item_runs_once_whatever_the_order_of_the_axes(device, shape, step):
    out = tr.zeros(shape[::step], np.int64, device=device)
    out = out if step == 1 else out.T
    numbered(out)
    numbered.over(shape, group=(2,) * len(shape))(out)
    expected = 1 + sum(index * 100**axis for axis, index in enumerate(np.indices(shape)))
    np.testing.assert_array_equal(tr.to(out, "cpu"), 2 * expected)


@tr.kernel
def divided(out, a, b):
    i = tr.index()
    out[i, 0], out[i, 1] = a[i] // b[i], a[i] % b[i]


def test_division_on_both_sides_of_32_bits(run):
    numbers = [sign * (2**bits + n) for sign in (1, -1) for bits in (1, 31, 32) for n in (-1, 0, 1)]
    a, b = (grid.ravel() for grid in np.meshgrid([0, *numbers], numbers))
    out, *_ = run(divided.over(len(a)), np.zeros((len(a), 2), np.int64), a, b)
    np.testing.assert_array_equal(out.T, np.divmod(a, b))


@pytest.fixture
def travelling(monkeypatch):
    """The code that is built for sm_90, where captured arrays stay on the host as tables."""
    built, compile_for = [], Request.compile

    def is_argument(recorder, read):
        return recorder.reads[read].parent < 0

    def with_tables(request, target, changing=None, placeholders=False):
        compiled = compile_for(request, target, changing, placeholders and is_argument)
        built.extend([compiled] * (target.device == "cuda"))
        return compiled

    monkeypatch.setattr(Request, "compile", with_tables)
    return built


def test_a_table_with_short_axes_may_have_any_strides(run, travelling):
    @tr.kernel
    def weighted(out):
        i = tr.index()
        for k in range(3):
            out[i, k] = table[i % 2, i % 3, k]

    whole, i = np.arange(24.0).reshape(2, 4, 3), np.arange(50)
    for table in whole, whole[:, :3], np.asfortranarray(whole), np.tile(whole, 2)[..., :3]:
        (out,) = run(weighted.over(50), np.zeros((50, 3)))
        np.testing.assert_array_equal(out, table[i % 2, i % 3])
    for compiled in travelling:
        (read,) = (slot.read for slot in compiled.interface.slots if slot.part == "table")
        passed = {s.axis for s in compiled.interface.slots if s[:2] == (read, "stride")}
        assert compiled.values[read].flags.c_contiguous or {0, 1} <= passed


def test_a_huge_kernel_reads_a_table_one_element_at_a_time(run, travelling, monkeypatch):
    table = np.arange(300, dtype=np.float32).reshape(3, 100)

    @tr.kernel
    def row_sums(out):
        i, total = tr.index(), np.float32(0)
        for k in range(100):
            total += table[i % 3, k]
        out[i] = total

    monkeypatch.setattr(outline, "_HUGE_KERNEL", 10)
    monkeypatch.setattr(outline, "_PIECE", 60)
    np.testing.assert_array_equal(run(row_sums, np.zeros(6))[0], [*table.sum(axis=1)] * 2)
    assert not any("align 16" in compiled.llvm for compiled in travelling)


FLAGGED = np.dtype([("flag", "?"), ("count", "u1")])


@tr.kernel
def flag_one(out, x):
    i = tr.index()
    own = tr.private(3, FLAGGED)
    for k in range(3):
        own[k] = False, x[i, k]
    own[i % 3]["flag"] = True
    for k in range(3):
        out[i, k] = own[k]["count"] + 100 * own[k]["flag"]


def test_a_store_to_a_private_record_leaves_its_other_fields(run):
    x = np.arange(99, dtype=np.uint8).reshape(33, 3)
    out, _ = run(flag_one.over(33), np.zeros((33, 3), int), x)
    np.testing.assert_array_equal(out, x + 100 * np.tile(np.eye(3), (11, 1)))
    assert "select" not in flag_one.over(33).compile_for("cuda:sm_90", out, x).ir


@pytest.mark.parametrize("dtype", ["f4,f4", "f8,i4,u1", [("a", "f4", (2, 16))], "c8"])
@pytest.mark.parametrize("length", [5, None])
def test_private_elements_with_several_parts(run, dtype, length):
    def rotated(out, x):
        i = tr.index()
        own = tr.private(x.shape[1] if length is None else 5, x.dtype)
        for k in range(5):
            own[k] = x[i, k]
        for k in range(5):
            out[i, k] = own[(k + i) % 5]

    dtype = np.dtype(dtype)
    x = np.random.default_rng(0).integers(0, 60, (37, 5 * dtype.itemsize), np.uint8).view(dtype)
    out, _ = run(tr.kernel(rotated).over(37), np.zeros_like(x), x)
    np.testing.assert_array_equal(out, [np.roll(row, -i) for i, row in enumerate(x)])


@pytest.mark.slow
def test_only_so_many_loops_of_a_kernel_run_in_strips():
    def passes(out, x, count: tr.Const):
        i = tr.index()
        for factor in tr.unroll(range(count)):
            for j in range(x.shape[1]):
                out[i, j] += factor * x[i, j]

    kernel, arrays = tr.kernel(passes).over(100), np.zeros((2, 100, 200), np.float32)
    few, many = (kernel.compile_for("cuda:sm_90", *arrays, n).ir.count("wide") for n in (1, 24))
    assert 0 < few < many < 20 * few
