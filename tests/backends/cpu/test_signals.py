"""Python's signal handlers run during a launch, and one that raises ends it.

Each launch that must end would otherwise run for hours, so none of this depends on a clock.
"""

import _thread
import contextlib
import io
import os
import signal
import subprocess
import sys
import threading

import numpy as np
import pytest

import treadle as tr
from treadle.backends.cpu import device

AGES = 10**15


@pytest.fixture(params=["one thread", "all threads"])
def threads(request, monkeypatch):
    if request.param == "one thread":
        monkeypatch.setattr(device, "thread_count", lambda: 1)


def press_ctrl_c():
    if sys.platform == "win32":  # There `os.kill` ends the process.
        signal.raise_signal(signal.SIGINT)
    else:
        os.kill(os.getpid(), signal.SIGINT)


@contextlib.contextmanager
def soon(action=press_ctrl_c):
    timer = threading.Timer(0.05, action)
    timer.start()
    try:
        yield
    finally:
        timer.join()


def one_item_spins(out, table, n):
    i, x = tr.index(), 0.5
    while i == len(out) - 1 and n > 1:
        x = 3.9 * x * (1 - x)
    out[i] = 1 + 0 * x


def counts(out, table, n):
    x = 0.5
    for _ in range(n):
        x = 3.9 * x * (1 - x)
    out[tr.index()] = 1 + 0 * x


def passes_over_an_array(out, table, n):
    total = 0.0
    for _ in range(n):
        for k in range(len(table)):
            total += table[k]
    out[tr.index()] = 1 + total


def nests_short_loops(out, table, n):
    x = 0.5
    if n > 1:
        for _ in range(2000):
            for _ in range(2000):
                for _ in range(2000):
                    for _ in range(2000):
                        x = 3.9 * x * (1 - x)
    out[tr.index()] = 1 + 0 * x


def _leaves(depth):
    return 1 if depth == 0 else _leaves(depth - 1) + _leaves(depth - 1)


def recurses(out, table, n):
    out[tr.index()] = _leaves(min(n - 1, 60))


def _logistic(x, n):
    for _ in range(n):
        x = 3.9 * x * (1 - x) / (1 + x * x) ** 0.5
    return x


def loops_out_of_line(out, table, n):
    x = table[0]
    for _ in tr.unroll(range(200)):
        x = _logistic(x, n)
    out[tr.index()] = 1 + 0 * x


def meets_at_barriers(out, table, n):
    tile = tr.shared(64, np.float64)
    for _ in range(n):
        tile[tr.local_index()] = 1
        tr.barrier()
        out[tr.index()] = tile[0]
        tr.barrier()


def has_private_memory(out, table, n):
    own = tr.private(30_000, np.float64)
    own[0] = 0
    for k in range(n):
        own[k % 30_000] = 1
    out[tr.index()] = own[0]


def prints(out, table, n):
    for _ in range(n):
        if tr.index() == 0:
            print(end="")
    out[tr.index()] = 1


@pytest.mark.parametrize(
    "function",
    [
        *(one_item_spins, counts, passes_over_an_array, nests_short_loops),
        *(meets_at_barriers, has_private_memory, prints, recurses, loops_out_of_line),
    ],
)
def test_ctrl_c_ends_a_launch_and_the_next_one_works(function, threads):
    out, table = np.zeros(1024), np.zeros(100)
    launch = tr.kernel(function).over(1024, 64 if function is meets_at_barriers else None)
    launch.bind(out[::1], table, 1)  # Compiling is not what is to be interrupted.
    for _ in range(2):
        with pytest.raises(KeyboardInterrupt), soon():
            launch(out, table, AGES)
        out[:] = 0
        launch(out, table, 1)
        assert (out == 1).all()


def stores_once(out):
    if tr.index() == 5:
        out[0] = 1


def tallies(out):
    out[tr.index() % 4] += 1


@pytest.mark.parametrize("function", [stores_once, tallies])
def test_a_kernel_without_loops_is_stopped_between_items(function, threads):
    launch = tr.kernel(function).over(AGES).bind(np.zeros(4))
    with pytest.raises(KeyboardInterrupt), soon():
        launch()


def test_the_first_launch_goes_through_python_and_is_stopped_too():
    kernel = tr.kernel(counts)
    kernel(np.zeros(1), None, 1)
    kernel._dispatcher.inline_cache(None).misses = -9
    with pytest.raises(KeyboardInterrupt), soon(_thread.interrupt_main):  # as notebooks on Windows
        kernel(np.zeros(1), None, AGES)


@tr.kernel
def until_told(out, told, x):
    i, turns = tr.index(), 0
    a, b, c = x[i], 2 * x[i], np.float32(x[i])
    with tr.racy():
        while tr.atomic_add(told, 0, 0) < 3:
            a, b, c = b, a, -c
            turns += 1
    out[i] = (a, b, c) if turns % 2 == 0 else (b, a, -c)


@contextlib.contextmanager
def handling(number, handler):
    previous = signal.signal(number, handler)
    try:
        yield
    finally:
        signal.signal(number, previous)


def test_a_handler_that_returns_leaves_the_launch_and_its_registers_alone(threads):
    x, out, told = np.random.default_rng(0).random(256), np.zeros((256, 3)), np.zeros(1, int)

    def handler(*_):
        assert np.isfinite(np.sin(x) @ x)  # It uses the vector registers, and so does a launch.
        tr.kernel(counts)(np.zeros(1024), None, 100)
        told[0] += 1
        if told[0] < 3:
            threading.Timer(0.01, _thread.interrupt_main).start()

    launch = until_told.over(256).bind(out, told, x)
    with handling(signal.SIGINT, handler), soon():
        launch()
    np.testing.assert_array_equal(out, np.stack([x, 2 * x, x.astype(np.float32)], axis=1))


def test_any_handlers_exception_comes_out(threads):
    def handler(*_):
        raise TimeoutError("too long")

    launch = tr.kernel(counts).bind(np.zeros(1024), None, AGES)
    with handling(signal.SIGINT, handler), pytest.raises(TimeoutError, match="too long"), soon():
        launch()


def test_a_failure_to_print_ends_the_launch(threads):
    closed = io.StringIO()
    closed.close()
    with contextlib.redirect_stdout(closed), pytest.raises(ValueError, match="closed file"):
        tr.kernel(prints)(np.zeros(1024), None, AGES)


@pytest.mark.skipif(device.thread_count() < 2, reason="needs two threads")
def test_a_failed_item_ends_one_that_loops_for_ever_on_another_thread():
    @tr.kernel
    def wait_or_fail(out, n):
        i, x = tr.index(), 0.5
        while i == 0 and n > 1:
            x = 3.9 * x * (1 - x)
        out[i + 1] = x

    with pytest.raises(IndexError):
        wait_or_fail.over(1024)(np.zeros(1024), AGES)


def test_ctrl_c_ends_a_solve():
    def rate(t, y, p):
        x = 0.5
        while p > 1:
            x = 3.9 * x * (1 - x)
        return (-y[0] + 0 * x,)

    def solve(p):
        return tr.ode.solve(rate, (0, 1), [1.0], np.full(100, p), device="cpu").y

    solve(0.0)
    with pytest.raises(KeyboardInterrupt), soon():
        solve(2.0)
    np.testing.assert_allclose(solve(0.0), np.exp(-1), 1e-2)


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
def test_the_thread_that_forked_is_the_childs_main_one(tmp_path):
    (tmp_path / "job.py").write_text(
        """import os, signal, threading, numpy as np, treadle as tr
@tr.kernel
def spin(out, n):
    while n:
        out[tr.index()] += 1
def fork():
    if child := os.fork():
        os._exit(os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]))
    signal.signal(signal.SIGALRM, lambda *_: 1 / 0)
    signal.setitimer(signal.ITIMER_REAL, 0.05)
    try:
        spin(np.zeros(1), 1)
    except ZeroDivisionError:
        os._exit(7)
spin(np.zeros(1), 0)
threading.Thread(target=fork).start()
"""
    )
    assert subprocess.run([sys.executable, tmp_path / "job.py"], timeout=100).returncode == 7
