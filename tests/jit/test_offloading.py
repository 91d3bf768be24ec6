"""Functions whose arrays are on an accelerator: what stays there, and when the host waits."""

import ctypes
import sys
from types import SimpleNamespace

import numpy as np
import pytest
import scipy.fft
import scipy.linalg
import scipy.ndimage
from agreeing import agrees_on, assert_same
from emulated_gpu import emulating
from hardware import HAS_CUDA

import treadle as tr
from treadle.backends.cuda.program import CudaProgram
from treadle.backends.gpu import queue
from treadle.compiler.frontend.host import products

RNG = np.random.default_rng(0)
WEIGHTS = np.array([1.0, 2.0, 1.0])


def conjugate_gradients(a, b, steps):
    x, r = np.zeros_like(b), b.copy()
    p, size = r.copy(), r @ r
    for _ in range(steps):
        product = (a * p).sum(axis=1)
        step = size / (p @ product)
        x += step * p
        r -= step * product
        size, earlier = r @ r, size
        p = r + size / earlier * p
    return x


def system(n):
    return np.eye(n) * n + 1 / (1 + np.add.outer(np.arange(n), np.arange(n))), RNG.random(n)


def test_floats_stay_on_the_device_through_loops():
    with emulating() as gpu:
        a, b = system(40)
        given, before = tr.to((a, b), "cuda"), gpu.waits
        x = tr.jit(conjugate_gradients)(*given, 12)
        assert gpu.waits == before
        np.testing.assert_allclose(a @ tr.to(x, "cpu"), b)


@pytest.mark.slow
def test_reductions_feed_later_kernels(agrees):
    agrees(conjugate_gradients, *system(300), 6, rtol=1e-9)


def test_control_flow_waits_for_what_it_needs(agrees):
    def halve(x, limit):
        turns, first, second = 0, x[0], x[1]
        while x.max() > limit:
            x[x > limit] /= 2
            first, second = second, first + x[turns % len(x)]
            turns += 1
            if first > 40:
                x[0] = second
                break
        return turns, first, second, x[int(x[2]) :]

    for limit in (0.5, 20.0, 1000.0):
        agrees(halve, np.linspace(1, 100, 50), limit)


def test_serial_loops_are_one_kernel():
    @tr.jit
    def running(x):
        for i in range(1, len(x)):
            x[i] += x[i - 1] / 2

    with emulating() as gpu:
        x, before = tr.to(np.ones(50), "cuda"), gpu.launches
        running(x)
        assert gpu.launches == before + 1 and tr.to(x, "cpu")[-1] == pytest.approx(2)


def test_the_arithmetic_around_a_short_sum_shares_its_last_kernel(agrees):
    def substitute(a, x):
        for i in range(len(x)):
            old = x[i - 1]
            x[:i] *= 0.5
            x[i] = (x[i] + old - a[i, :i] @ x[:i]) / a[i, i]

    agrees(substitute, *system(100))
    with emulating() as gpu:
        given, before = tr.to(system(100), "cuda"), gpu.launches
        tr.jit(substitute)(*given)
        assert gpu.launches - before <= 4 * 100


def test_a_bad_index_stops_the_launches_that_would_use_it(agrees):
    def clear(rows, which):
        rows[which[0]] = 0
        rows[which[1]] += rows[which[2]]

    rows = np.ones((4, 100))
    agrees(clear, rows, np.array([1, -1, 2]))
    assert isinstance(agrees(clear, rows, np.array([1, 10**12, 2])), IndexError)


def test_a_function_of_numbers_runs_on_the_device_that_it_names(place):
    @tr.jit(device=place)
    def table(n):
        return np.arange(n)[:, None] * WEIGHTS

    found = table(50)
    assert isinstance(found, np.ndarray if place == "cpu" else tr.Array)
    np.testing.assert_array_equal(tr.to(found, "cpu"), np.arange(50)[:, None] * WEIGHTS)
    assert isinstance(tr.jit(lambda x: x + 1, device=place)(np.ones(3)), np.ndarray)


def test_results_are_the_arguments_views_of_them_or_new(place):
    parts = tr.jit(lambda x: (x, x[1:, ::-2], (x + 1).T))
    x = tr.to(np.arange(12.0).reshape(3, 4), place)
    same, view, new = parts(x)
    x[2, 3] = -1
    assert same is x
    assert tr.to(view, "cpu").tolist() == [[7, 5], [-1, 9]]
    assert tr.to(new, "cpu")[3].tolist() == [4, 8, 12]


def test_later_calls_take_a_stub(place, monkeypatch):
    @tr.jit
    def parts(x, y, n):
        y[n] += 1
        return x, x[1:], (x * y)[::2], (x * y).sum()

    def check(size, n):
        given = RNG.random((2, size))
        x, y = (tr.to(row.copy(), place) for row in given)
        found = parts(x, y, n)
        assert found[0] is x
        assert_same(tr.to(found, "cpu"), parts.__wrapped__(*given, n))

    for _ in range(3):
        check(50, 2)
    monkeypatch.setattr(type(parts._dispatcher), "_run_in_python", None)
    check(700, 600)
    with pytest.raises(IndexError, match="test_offloading"):
        check(40, 40)


def test_a_result_keeps_its_memory(place):
    @tr.jit
    def powers(x, n):
        for _ in range(n):
            x = x[::-1] * 2
        return x

    results = [powers(tr.to(np.ones(500), place), n) for n in range(1, 8)]
    assert [set(tr.to(each, "cpu")) for each in results] == [{2**n} for n in range(1, 8)]


@pytest.mark.parametrize(
    "shapes",
    [
        [(70, 50), (50, 60)],
        [(300, 400), (400,)],
        [(300,), (300, 400)],
        [(6, 30, 40), (6, 40, 20)],
        [(5, 6, 1, 40), (40, 50)],
        [(30, 40), (6, 40, 20)],
        [(3, 1, 30, 40), (2, 40, 20)],
        [(3, 4), (4, 2)],
    ],
)
def test_products(agrees, shapes, monkeypatch):
    monkeypatch.setattr(products, "_ON_A_DEVICE", 1 << 13)  # So that these go to its BLAS.
    a, b = map(RNG.random, shapes)
    agrees(lambda a, b: a @ b, a, b)
    if b.ndim < 3:
        agrees(lambda a, b: a[..., ::2] @ b[::2], a, b)


def test_heavy_routines(agrees, place):
    if place == "cuda" and HAS_CUDA:
        pytest.importorskip("cupy")

    def solve(a, b):
        lower = np.linalg.cholesky(a)
        return np.linalg.solve(a, b), lower * 2, np.linalg.det(a / 20), np.fft.rfft(b)

    agrees(solve, *system(20), rtol=1e-9)
    failure = agrees(lambda a: np.linalg.cholesky(-a), system(20)[0])
    assert isinstance(failure, np.linalg.LinAlgError)


def test_options_that_cupy_lacks(monkeypatch):
    """Its routines are played by NumPy's, with CuPy's parameters."""
    from treadle.tensor.operations import namesakes

    linalg = SimpleNamespace(
        cholesky=lambda a: np.linalg.cholesky(a),
        pinv=lambda a, rcond=1e-15: np.linalg.pinv(a, rcond),
        matrix_rank=lambda M, tol=None: np.linalg.matrix_rank(M, tol),  # noqa: N803
        svd=lambda a, full_matrices=True, compute_uv=True: np.linalg.svd(a, True, compute_uv),
        eigh=lambda a: np.linalg.eigh(a),
    )
    monkeypatch.setitem(sys.modules, "cupy", SimpleNamespace(linalg=linalg))
    a = np.diag([9.0, 4.0, 1e-3]) + np.diag([1.0, 0.01], -1)
    for function, arguments, keywords in [
        (np.linalg.cholesky, (a.T,), {"upper": True}),
        (np.linalg.cholesky, (a,), {"upper": False}),
        (np.linalg.pinv, (a,), {"hermitian": True, "rtol": 0.01}),
        (np.linalg.matrix_rank, (), {"A": a, "rtol": 0.01}),
        (np.linalg.svd, (a, True, False, True), {}),
        (np.linalg.svdvals, (a,), {}),
    ]:
        found = namesakes.call(function, arguments, keywords)
        np.testing.assert_allclose(found, function(*arguments, **keywords), atol=1e-12)
    with pytest.raises(namesakes.LackingError, match="`eigh` that takes `UPLO=`"):
        namesakes.call(np.linalg.eigh, (a, "U"), {})


def test_options_and_scipy_on_a_gpu():
    pytest.importorskip("cupy")
    if not HAS_CUDA:
        pytest.skip("needs a GPU")

    def routines(a, b):
        rank = np.linalg.matrix_rank(a, rtol=0.5, hermitian=True)
        inverse = np.linalg.pinv(a, hermitian=True, rtol=1e-9)
        lower = scipy.linalg.solve_triangular(a, b, lower=True, check_finite=False)
        others = scipy.linalg.solve(a, b), scipy.fft.dct(b), scipy.ndimage.uniform_filter(a, 3)
        return np.linalg.cholesky(a, upper=True), rank, inverse, lower, others

    agrees_on("cuda", routines, *system(20), rtol=1e-9)
    with pytest.raises(tr.DeviceError, match="`solve` that takes `assume_a=`"):
        agrees_on("cuda", lambda a, b: scipy.linalg.solve(a, b, assume_a="pos"), *system(20))


class FakeDriver:
    """The words of a queue, with Python functions in place of the driver's."""

    def __init__(self):
        word, self.calls, self.status = ctypes.c_uint64, [], 0

        def launch(function, *rest):
            slots = word.from_address(rest[8]).value
            self.calls.append((function, *(n % 2**32 for n in rest[:7]), rest[7]))
            self.calls.append([*(word * 9).from_address(slots)])
            return self.status

        def copy(target, source, size, stream):
            ctypes.memmove(target, source, size)
            return self.status

        pairs = (launch, 11), (copy, 4), (lambda stream: self.status, 1)
        self.kept = [ctypes.CFUNCTYPE(ctypes.c_int, *[word] * n)(f) for f, n in pairs]
        self.record, self.memos = word(0), (word * 43 * 2)()
        self.memos[1][:19] = (77, 2, 32, 8, *range(101, 108), 31, 120, 16, 1, 36, 140, 32, 0)
        functions = (ctypes.cast(each, ctypes.c_void_p).value for each in self.kept)
        rest = 99, ctypes.addressof(self.record), 2, ctypes.addressof(self.memos)
        self.queue = (word * 7)(*functions, *rest)

    def serve(self, *given):
        word = ctypes.c_uint64
        self.words = (word * 32)(0, *given)
        entry = ctypes.CFUNCTYPE(ctypes.c_int, word, word, word)(queue._library()["serve"])
        return entry(ctypes.addressof(self.queue), ctypes.addressof(self.words), 1 + len(given))


def test_the_native_queue_repeats_a_launch_that_it_remembers():
    driver = FakeDriver()
    assert driver.serve(3, 1, 0, 1, 60, 70, 11, 12)
    assert driver.calls == [(77, 3, 4, 1, 32, 8, 1, 0, 99), [11, 12, *range(101, 108)]]
    for other in [(3, 0, 0, 1, 60, 70), (3, 1, 0, 1, 60, 141), (3, 2, 0, 1, 60, 70), (1, 0, 0)]:
        assert not driver.serve(*other)
    driver.status = 2
    assert not driver.serve(3, 1, 0, 1, 60, 70, 11, 12)
    assert driver.words[:9] == [0, 3, 1, 0, 1, 60, 70, 11, 12]


def test_the_native_queue_skips_an_empty_launch():
    driver = FakeDriver()
    driver.memos[0][:19] = queue.memo_of_nothing((5, 0))
    assert driver.serve(3, 0, 0, 1, 9, 0) and driver.serve(3, 1, 0, 1, 0, 70)
    assert not driver.serve(3, 0, 0, 1, 5, 1) and not driver.calls


@pytest.mark.parametrize(
    ("order", "tile", "group"),
    [
        ((0,), (4,), None),
        ((1, 0), (4, 2), None),
        ((0, 1), (1,), None),
        ((2, 0, 3, 1), (1, 1, 8, 1), None),
        ((0, 1, 2), (1, 1, 1), (2, 4, 8)),
    ],
)
def test_the_native_queue_covers_other_extents_with_the_same_block(order, tile, group):
    program, driver, rank = object.__new__(CudaProgram), FakeDriver(), len(order)
    program.interface = SimpleNamespace(order=order, tile=tile, lanes=256, cost=1, across=0)
    program.geometry, program._multiprocessors = SimpleNamespace(group=group), 9
    first = (3000, 3, 50, 700)[:rank]
    block, axes = program._block(first)[1], [*program._axes(first)]
    driver.memos[0][: 11 + 4 * rank] = (
        77,
        rank,
        *program._grid(first)[1],
        *[0] * 7,
        *sum(axes, ()),
    )
    program._block = lambda extents: (tuple(extents[axis] for axis in order), block)
    for _ in range(50):
        extents = tuple(int(RNG.integers(least, most + 1)) for least, most, *_ in axes)
        grid, threads = program._grid(extents)
        assert driver.serve(3, 0, 0, 1, *extents) and driver.calls[-2][1:6] == (*grid, *threads)


def test_ranges_that_grow_and_shrink(agrees):
    def corners(a):
        for n in range(len(a)):
            a[:n, n:] += a[n, n:] / 100
            a[n, :n] -= a[:n, :n].sum(axis=0) / 1000 + a[n:, n].sum() / 1000

    agrees(corners, RNG.random((150, 600)))


def test_the_native_queue_fetches_unless_a_kernel_has_failed():
    driver, scalars = FakeDriver(), np.arange(5, dtype=np.uint64)
    assert driver.serve(4, scalars.ctypes.data, 16, 24) and driver.words[:3] == [2, 3, 4]
    assert driver.serve(4, 0, 0, 0)
    driver.record.value = 1
    assert not driver.serve(4, scalars.ctypes.data, 16, 24)
