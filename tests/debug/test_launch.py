"""Interpreted launches: their types, groups, errors, overloads and GPU arrays."""

import math
import signal
import threading
import traceback
import types
from typing import NamedTuple

import numpy as np
import pytest

import treadle as tr
from treadle.capture.arrays import DeviceArray
from treadle.random import Philox
from treadle.runtime import staging

pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning")

TENTH = float(np.float32(0.1))


@pytest.fixture
def agreed(run, monkeypatch):
    """Runs a function interpreted and compiled, and gives its first array if the two are equal."""

    def both(function, shape, group, out, *rest):
        interpreted = run(tr.kernel(function).over(shape, group), out.copy(), *rest)[0]
        with monkeypatch.context() as patch:
            patch.delenv("TREADLE_INTERPRET")
            compiled = run(tr.kernel(fma=False)(function).over(shape, group), out.copy(), *rest)[0]
        np.testing.assert_array_equal(interpreted, compiled)
        return interpreted

    return both


def test_nothing_is_compiled_and_items_run_in_order_on_this_thread():
    seen, before = [], tr.stats().compiled

    @tr.kernel
    def visit(x):
        seen.append((tr.index(), threading.current_thread()))
        x[tr.index()] = 1

    visit(np.zeros((2, 2)))
    assert seen == [(index, threading.current_thread()) for index in np.ndindex(2, 2)]
    assert tr.stats().compiled == before
    with pytest.raises(RuntimeError, match="only be called inside a kernel"):
        tr.index()


class Pair(NamedTuple):
    first: float
    second: float


def or_tenth(x):
    return x if x > 0 else 0.1


def test_a_path_that_is_not_taken_still_decides_types(agreed):
    def joins(out, single, double):
        zero = single[0]
        v = w = 0.1
        if zero > 0:
            v = w = zero
        if zero > 1:
            w = double[0]
        total = 0.1
        for _ in range(int(zero)):
            total += zero
        pair = Pair(zero, 0.1) if zero > 0 else Pair(0.1, 0.1)
        found = v, w, total, pair.first, pair.second, or_tenth(zero), or_tenth(double[0])
        found += (0.1, zero)[int(zero)], zero or 0.1
        for array in (single, double, single):
            found += (array[0] if array[0] > 0 else 0.1,)
        for k, number in enumerate(found):
            out[:, k] = number, number + zero

    out = agreed(joins, 1, None, np.zeros((2, 12)), np.zeros(1, np.float32), np.zeros(1))
    assert (out[0] == 0.1).all()
    assert out[1].tolist() == [TENTH if letter == "s" else 0.1 for letter in "sdssssdsssds"]


def test_math_keeps_its_types_and_gives_nan_where_python_raises(agreed):
    def compute(out, x):
        zero = x[0]
        out[:4] = math.log(zero), math.sqrt(zero - 1), math.gamma(zero), math.acosh(zero)
        out[4:] = np.float32(0.1) * math.cos(zero) * 3, np.float32(0.1) * np.cos(zero) * 3

    out = agreed(compute, 1, None, np.zeros(6), np.zeros(1))
    expected = [-np.inf, np.nan, np.inf, np.nan, np.float32(0.1) * 3, TENTH * 3]
    np.testing.assert_array_equal(out, expected)


def test_groups_subgroups_and_atomics(agreed):
    def cooperate(out, x):
        i, local = tr.index(), tr.local_index()
        tile, count = tr.shared(40, np.float32), tr.shared(1, np.int32)
        tile[local] = x[i]
        if local == 0:
            count[0] = 0
        tr.barrier()
        tr.atomic_add(count, 0, x[i] > 0.5)
        out[i, :3] = tile[39 - local], tr.group_sum(x[i]), tr.group_scan(x[i], exclusive=True)
        out[i, 3:6] = count[0], tr.group_max(x[i]), tr.subgroup_shuffle(x[i], local ^ 1)
        out[i, 6:] = tr.subgroup_ballot(x[i] > 0.5), tr.subgroup_all(local >= 32), tr.group_index()

    x = np.random.default_rng(0).random(80, np.float32)
    out = agreed(cooperate, 80, 40, np.zeros((80, 9)), x)
    assert out[:40, 0].tolist() == x[39::-1].tolist()
    assert out[40, 3] == np.count_nonzero(x[40:] > 0.5)


def test_each_copy_of_a_call_has_its_own_shared_memory(agreed):
    def make():
        return tr.shared(2, np.int64)

    def exchange(out):
        i = tr.index()
        if i:
            make()[0] = 9
        tiles = [make() for _ in range(2)] + [make()]
        for k, tile in enumerate(tiles):
            tile[i] = 10 * k + i
        tr.barrier()
        out[i] = [tile[1 - i] for tile in tiles]

    assert agreed(exchange, 2, 2, np.zeros((2, 3))).tolist() == [[1, 11, 21], [0, 10, 20]]


def test_random_numbers(agreed):
    def draw(out):
        rng = Philox(7, tr.index())
        a, rng = rng.uniform(np.float32)
        b, rng = rng.integer(-5, 2**40)
        out[tr.index()] = a, b

    out = agreed(draw, 3, None, np.zeros((3, 2)))
    assert out[2, 0] == Philox(7, 2).uniform(np.float32)[0]


PARTICLE = np.dtype([("position", "f4", 3), ("charge", "c8"), ("mass", "f2"), ("flags", "u1")])


def test_vectors_records_complex_numbers_and_bits(agreed):
    def compute(out, particles):
        i = tr.index()
        p, seen = particles[i], particles[i].copy()
        v = np.array([0.1, 0.2, 0.3])
        if i > 5:
            v = tr.vector(p["position"], 3)
        v[1] = 0.7
        v += np.cross(v, p["position"])
        seen["mass"] += 0.1
        z = p["charge"] * 0.1j if i else 0.1
        large = np.array([k * v[0] for k in range(20)])
        large[1:] += large[:-1]
        out[i, :3] = np.linalg.solve(np.eye(3) + np.outer(v, v), tr.group_sum(v))
        out[i, 3:7] = z.real, z.imag, seen["mass"] - p["mass"], large.sum()
        out[i, 7] = tr.bitcast(tr.bitcast(np.uint32(0x7F800001), np.float32), np.int32)
        out[i, 8] = sum(tr.popcount(~p["flags"] >> k) for k in tr.unroll(range(3)) if k != i)
        tr.atomic_add(out[:, 9:], 0, np.array([1, i]))

    particles = np.array([((1, 2, k), k - 1j, k / 3, 7 * k) for k in range(4)], PARTICLE)
    out = agreed(compute, 4, 2, np.zeros((4, 11)), particles)
    assert out[0, [3, 7, 9, 10]].tolist() == [0.1, 0x7F800001, 4, 6]


def test_an_overload_is_used_unless_it_needs_the_hardware(run, device):
    def scale(x):
        return 2 * x

    def count(x):
        return x + 100

    tr.overload(scale, target=device)(lambda x: scale(x) + 1)
    tr.overload(scale, target="cuda" if device == "cpu" else "cpu")(lambda x: -x)
    tr.overload(count, target=device)(lambda x: tr.llvm_intrinsic("llvm.ctpop", np.int64, x))

    @tr.kernel
    def apply(x):
        x[tr.index()] = count(scale(x[tr.index()]))

    assert run(apply, np.arange(3))[0].tolist() == [101, 103, 105]


def test_every_kind_of_parameter():
    @tr.kernel
    def fill(out, /, first, *rest, n: tr.Const = 2, **more):
        scratch = tr.private(n, np.int64)
        scratch[:] = first
        out[tr.index()] = sum(scratch) + sum(rest)

    out = np.zeros(2)
    fill(out, 10, 1, 2, n=3)
    assert out.tolist() == [33, 33]


def test_an_exception_shows_only_the_users_frames_and_leaves_no_thread():
    def divide(n):
        return 1 / n

    @tr.kernel
    def fail(out):
        tr.barrier()
        out[tr.index()] = divide(tr.index() - 5)
        tr.barrier()

    threads = threading.active_count()
    with pytest.raises(ZeroDivisionError) as caught:
        fail.over(8, group=8)(np.zeros(8))
    assert [frame.name for frame in traceback.extract_tb(caught.tb)][-2:] == ["fail", "divide"]
    assert threading.active_count() == threads


def histogram(bins, data):
    tr.atomic_add(bins, data[tr.index()], 1)


def waits(x):
    tr.barrier()


def clear(x):
    x[0] = 0


def changes_a_list(items):
    items[0] = 1


def sets_field(pair):
    pair.first = 0


def stores_never(x):
    if x[0] > 0:
        x[0] = 1


def raises_to(x):
    x[0] = 2 ** int(x[0] - 1) // 2


@pytest.mark.parametrize(
    ("launch", "error", "message"),
    [
        (lambda: tr.kernel(histogram)(np.zeros(4), np.zeros(9, int)), ValueError, r"\.over\("),
        (lambda: tr.kernel(waits)(3), ValueError, "no array argument"),
        (lambda: tr.kernel(waits).over(4)(3), ValueError, "group="),
        (lambda: tr.kernel(waits).over(6, 4)(3), ValueError, "multiple of its group"),
        (lambda: tr.kernel(clear).over(1)(np.zeros(1, ">f8")), tr.CompileError, "`x` is an array"),
        (lambda: tr.kernel(changes_a_list).over(1)([0]), tr.CompileError, "all items share"),
        (lambda: tr.kernel(sets_field).over(1)(Pair(1, 2)), tr.CompileError, "_replace"),
        (lambda: tr.kernel(lambda: 1).over(1)(), tr.CompileError, "cannot return"),
        (lambda: tr.kernel(stores_never).over(1)(np.frombuffer(bytes(8))), ValueError, "read-only"),
        (lambda: tr.kernel(raises_to).over(1)(np.zeros(1)), ValueError, "negative power"),
        (lambda: tr.kernel(checks=False)(raises_to).over(1)(np.zeros(0)), IndexError, "`x`"),
    ],
)
def test_what_a_compiled_launch_refuses(launch, error, message):
    with pytest.raises(error, match=message):
        launch()


def test_a_kernel_that_does_not_compile_runs_with_a_warning():
    table = {0: 5, 1: 200}

    @tr.kernel
    def look_up(x):
        try:
            x[tr.index()] = np.uint8(table[tr.index()]) * np.uint8(2)
        except KeyError:
            x[tr.index()] = -1

    x = np.zeros(3)
    with pytest.warns(RuntimeWarning, match="does not compile.*`try` cannot be used"):
        look_up(x)
    assert x.tolist() == [10, 400, -1]


def test_installed_libraries_and_new_arrays_are_left_to_python():
    from scipy.special import logsumexp

    @tr.kernel
    def reduce(out, x):
        row = np.ma.filled(x[tr.index()]).copy()
        row[0] = tr.index()
        out[tr.index()] = logsumexp(row)

    out, x = np.zeros(3), np.ones((3, 2))
    with pytest.warns(RuntimeWarning, match="`filled` cannot be called"):
        reduce(out, x)
    np.testing.assert_allclose(out, np.logaddexp(np.arange(3), 1))


@pytest.mark.skipif(not hasattr(signal, "pthread_kill"), reason="needs POSIX signals")
def test_an_interrupt_stops_items_on_other_threads():
    @tr.kernel
    def spin():
        tr.barrier()
        if tr.index():
            signal.pthread_kill(main, signal.SIGINT)
            for _ in range(2**60):
                pass
        tr.barrier()

    main, threads = threading.get_ident(), threading.active_count()
    with pytest.raises(KeyboardInterrupt):
        spin.over(3, group=3)()
    assert threading.active_count() == threads


def overlapping(evens, odds, backwards, same):
    evens[0], odds[0] = 10, 11
    same[5] = backwards[-1] + backwards[-2]


def test_views_of_one_array_overlap(device):
    x = tr.to(np.arange(6.0), device)
    tr.kernel(overlapping).over(1)(x[::2], x[1::2], x[:4][::-1], x)
    assert tr.to(x, "cpu").tolist() == [10, 11, 2, 3, 4, 21]


def test_copies_are_copied_over_and_only_changed_ones_back(monkeypatch):
    gpu = types.SimpleNamespace(kind="cuda")

    class Pretend(DeviceArray):
        _memory = None

        def __init__(self, host):
            self.host, self._pointer, self._device = host, host.ctypes.data, gpu
            self.dtype, self.shape, self.strides = host.dtype, host.shape, host.strides

    def write_back(array, content):
        sent.append(array)
        array.host[...] = content

    monkeypatch.setattr(staging, "download", lambda array: array.host.copy())
    monkeypatch.setattr(staging, "write_back", write_back)
    x, sent, ones = np.arange(6.0), [], Pretend(np.ones(1))

    @tr.kernel
    def outer(*views):
        overlapping(*views)
        views[3][4] += ones[0]

    outer.over(1)(*map(Pretend, (x[::2], x[1::2], x[:4][::-1], x)))
    assert x.tolist() == [10, 11, 2, 3, 5, 21]
    assert ones not in sent
