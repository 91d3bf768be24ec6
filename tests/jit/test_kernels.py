"""A `tr.jit` function launches kernels, which mean what they do when Python launches them."""

import signal
import threading

import numpy as np
import pytest
from agreeing import assert_same

import treadle as tr

RNG = np.random.default_rng(0)
X, M = RNG.normal(size=256), RNG.normal(size=(32, 24))


@pytest.fixture
def drives(place):
    """Compares a compiled function with the same launches from Python."""

    def check(function, *arguments):
        ours, theirs = ([a.copy() if np.ndim(a) else a for a in arguments] for _ in range(2))
        ours = tr.to(ours, place)
        found = tr.jit(function)(*ours)
        wanted = function(*theirs)
        assert_same(tr.to((found, ours), "cpu"), (wanted, theirs))

    return check


@tr.kernel
def magnetic(h, e, rate=0.5):
    i = tr.index()
    h[i] += rate * (e[i + 1] - e[i])


@tr.kernel(checks=False, fastmath=True)
def electric(e, h):
    i = tr.index()
    e[i] += 0.5 * (h[i] - h[i - 1])


@tr.kernel
def smooth(out, u):
    i, j = tr.index()
    out[i, j] = (u[i - 1, j] + u[i, j - 1] + u[i, j] * tr.extent()[0]) / 40


TWO = magnetic.over(2)


def test_time_loops(drives):
    def run(e, u, steps):
        h, v = np.zeros(len(e) - 1), np.zeros_like(u)
        for step in range(steps):
            magnetic(h, e)
            TWO(e=e, h=h, rate=0.1)
            electric.over(range(1, len(h)))(e, h)
            e[100] += np.sin(step)
            smooth.over((range(1, len(u), 2), u.shape[1]))(v, u)
            u, v = v, u
        magnetic.over(0)(h, e)
        return h, u

    drives(run, X, M, 5)


def with_slices(e, h, steps):
    for step in range(steps):
        h[:-1] += 0.5 * (e[1:] - e[:-1])
        e[1:] = 0.5 * (h[1:] - h[:-1]) + e[:-1]
        e[0] = step


def with_kernels(e, h, steps):
    for _ in range(steps):
        magnetic.over(len(h) - 1)(h, e)


@pytest.mark.parametrize("function", [with_slices, with_kernels])
def test_short_and_long_launches_in_a_loop_agree(function):
    compiled, long = tr.jit(function), np.tile(X, 5)
    for sizes in ((2, 2), (200, 200), (513, 513), (514, 514), (1280, 1280)):
        ours, theirs = ([long[:n].copy() for n in sizes] for _ in range(2))
        compiled(*ours, 3), function(*theirs, 3)
        assert_same(ours, theirs, 0)
    with pytest.raises((IndexError, ValueError)):
        compiled(long[:9].copy(), long[:99].copy(), 3)


def test_a_short_launch_that_broadcasts(agrees_on_cpu):
    def run(x, y):
        for _ in range(3):
            x += y * 2

    agrees_on_cpu(run, X, X[:1])


class Heater:
    def __init__(self, rate):
        self.rate = rate

    @tr.kernel
    def warm(self, x):
        x[tr.index()] += self.rate


def test_a_kernel_that_is_a_method(drives):
    heater = Heater(2.5)

    def run(x):
        heater.warm(x)
        heater.warm.over(3)(x)
        Heater(x[0]).warm(x)

    drives(run, X)


@tr.jit
def centred(row, weights):
    wrapped = np.full(3, 200, np.uint8) + np.full(3, 100, np.uint8)
    grid = (row - row.mean())[:, None] * weights
    return grid.sum(axis=0).max() + wrapped[0] + (row.astype(np.float32) * 0.1).sum()


@pytest.mark.parametrize("shape", [(32, 24), (5, 3)])
def test_a_kernel_calls_a_function_that_follows_numpy(device, shape):
    @tr.kernel
    def each_row(out, m, weights):
        out[tr.index()] = centred(m[tr.index()], weights)

    m = M[: shape[0], : shape[1]].copy()
    for weights in (X[:7], X[:1]):
        out = tr.zeros(len(m), device=device)
        each_row(out, *tr.to((m, weights), device))
        wanted = [centred.__wrapped__(row, weights) for row in m]
        np.testing.assert_allclose(tr.to(out, "cpu"), wanted, 1e-6)


@tr.kernel
def block_sums(sums, x):
    tile, own = tr.shared(32, np.float64), tr.local_index()
    tile[own] = x[tr.index()]
    tr.barrier()
    total = tr.group_sum(tile[31 - own] * own)
    if own == 0:
        sums[tr.group_index()] = total


@tr.kernel
def transposed(out, m):
    tile, (a, b), (i, j) = tr.shared((8, 8), np.float64), tr.local_index(), tr.index()
    tile[a, b] = m[i, j]
    tr.barrier()
    out[j - b + a, i - a + b] = tile[b, a]


def with_groups(x, m):
    sums, out = np.zeros(len(x) // 32), np.empty(m.shape[::-1])
    block_sums.over(len(x), group=32)(sums, x)
    transposed.over(m.shape, group=(8, 8))(out, m)
    return sums, out


def test_groups(drives, place):
    drives(with_groups, X, M)
    with pytest.raises(ValueError, match="range of 250 must be a multiple of its group's 32"):
        tr.jit(with_groups)(*tr.to((X[:250], M), place))


@tr.kernel
def reverse(out, x):
    out[tr.index()] = x[-1 - tr.index()]


@tr.kernel
def double(out, x):
    out[tr.index()] = 2 * x[tr.index()]


@tr.kernel
def summarise(x, total, counts):
    total[0] += x[tr.index()]
    counts[int(abs(x[tr.index()])) % 4] += 1


def test_overlaps_and_accumulations(drives):
    def run(x, m, flag):
        reverse(x, x)
        double(x, x)
        double(x[1:], x[:-1])
        reverse(m[0], m[1])
        reverse(x, x if flag else x.copy())
        total, counts = np.zeros(1), np.zeros(4, int)
        summarise(x, total, counts)
        return total, counts

    drives(run, X, M, True)


@tr.kernel
def running_sum(x):
    x[tr.index() + 1] += x[tr.index()]


@tr.kernel
def no_barrier(x):
    tile = tr.shared(32, np.float64)
    tile[tr.local_index()] = x[tr.index()]
    x[tr.index()] = tile[31 - tr.local_index()]


@tr.kernel
def nothing_of(first, x):
    x[tr.index()] = first[0]


def nested(x):
    for _ in tr.prange(3):
        double(x, x)


@pytest.mark.parametrize(
    ("function", "error", "text"),
    [
        (lambda x: running_sum.over(9)(x), tr.CompileError, "data race"),
        (lambda x: no_barrier.over(64, group=32)(x), tr.CompileError, "tr.barrier"),
        (lambda x: no_barrier(x), tr.CompileError, "group="),
        (lambda x: block_sums.over(64, group=(2, 2))(x, x), tr.CompileError, "one size for each"),
        (lambda x: double.over(300)(x, x * 2), IndexError, "out of bounds"),
        (lambda x: double.over(len(x) - 300)(x, x), ValueError, "negative"),
        (lambda x: nothing_of(x, x), tr.CompileError, "Give the range"),
        (nested, tr.CompileError, "cannot be launched from a parallel loop"),
    ],
)
def test_errors(function, error, text):
    with pytest.raises(error, match=text):
        tr.jit(function)(X.copy())


def launching(x, steps):
    for _ in range(steps):
        double.over(4)(x, x[4:])


def in_parallel(x, steps):
    for _ in range(steps):
        for i in tr.prange(len(x)):
            x[i] = 1


def in_one_item(x, steps):
    for i in tr.prange(len(x)):
        for _ in range(steps):
            x[i] = np.sin(x[i])


def drawing(x, steps):
    for _ in range(steps):
        x[0] = np.random.normal()


def asking(x, steps):
    for _ in range(steps):
        x[0] = tr.reduce(max, x)


@pytest.mark.parametrize("function", [launching, in_parallel, in_one_item, drawing, asking])
def test_ctrl_c_from_another_thread_stops_a_loop(function):
    compiled, x = tr.jit(function), X.copy()
    compiled(x, 2)
    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        with pytest.raises(KeyboardInterrupt):
            threading.Timer(0.05, signal.raise_signal, [signal.SIGINT]).start()
            compiled(x, 2**62)
    finally:
        signal.signal(signal.SIGINT, before)
    again = threading.Thread(target=compiled, args=(x, 2))  # No lock is left held.
    again.start()
    again.join()


@pytest.mark.parametrize(
    ("limit", "text"),
    [({"max_registers": 40}, ".maxnreg 40"), ({"launch_bounds": (64, 3)}, ".minnctapersm 3")],
)
def test_a_launch_keeps_its_kernels_limit_on_registers(limit, text):
    limited = tr.kernel(double.__wrapped__, **limit)

    @tr.jit
    def both(out, x):
        limited(out, x)
        double(x, out)

    assert both.compile_for("cuda:sm_90", X.copy(), X.copy()).asm.count(text) == 1
    if "launch_bounds" in limit:
        with pytest.raises(tr.CompileError, match="launch_bounds"):
            tr.jit(lambda out, x: limited.over(256, group=128)(out, x))(X.copy(), X)
