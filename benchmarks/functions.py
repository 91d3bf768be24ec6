"""What a `tr.jit` function costs to call, to step through a small time loop, and in memory."""

import functools
import time
import tracemalloc

import numba
import numpy as np
import timing
from memory import peak_resident

import treadle as tr

_CALLS, _STEPS = 20_000, 20_000


def added(a, b):
    return a + b


def product(a, b):
    total = 0.0
    for i in range(len(a)):
        total += a[i] * b[i]
    return total


def fdtd(e, h, steps):
    for step in range(steps):
        h[:-1] += 0.5 * (e[1:] - e[:-1])
        e[1:] += 0.5 * (h[1:] - h[:-1])
        e[100] += np.exp(-(((step - 30) / 10) ** 2))


def fdtd_by_loops(e, h, steps):
    """Numba's quickest form."""
    for step in range(steps):
        for i in range(len(h) - 1):
            h[i] += 0.5 * (e[i + 1] - e[i])
        for i in range(1, len(e)):
            e[i] += 0.5 * (h[i] - h[i - 1])
        e[100] += np.exp(-(((step - 30) / 10) ** 2))


def each_call(function, *arguments):
    start = time.thread_time()
    for _ in range(_CALLS):
        function(*arguments)
    return (time.thread_time() - start) / _CALLS


def calls():
    a, b = np.random.default_rng(0).random((2, 8))
    for name, function in {"a new array": added, "a number": product}.items():
        compiled = {"own": tr.jit(function), "Numba": numba.njit(function)}
        assert all(np.allclose(each(a, b), function(a, b)) for each in compiled.values())
        timers = {label: functools.partial(each_call, f, a, b) for label, f in compiled.items()}
        own, theirs = timing.medians(timers).values()
        timing.record(f"Function: a call that gives {name}", own, "Numba", theirs)


def gpu_calls():
    import cupy

    def each_gpu_call(function):
        start = time.perf_counter()
        for _ in range(_CALLS // 10):
            function(a, b)
        cupy.cuda.Device().synchronize()
        return (time.perf_counter() - start) / (_CALLS // 10)

    a, b = map(cupy.asarray, np.random.default_rng(0).random((2, 8)))
    both = {"own": tr.jit(added), "CuPy": added}
    assert cupy.allclose(both["own"](a, b), a + b)
    timers = {label: functools.partial(each_gpu_call, f) for label, f in both.items()}
    own, theirs = timing.medians(timers).values()
    timing.record("Function: a call that gives a new array", own, "CuPy", theirs)


def steps():
    def each_step(function):
        fields, start = np.zeros((2, 200)), time.thread_time()
        function(*fields, _STEPS)
        return (time.thread_time() - start) / _STEPS

    compiled = {"own": tr.jit(fdtd), "Numba": numba.njit(fdtd)}
    compiled["Numba, as loops"] = numba.njit(fdtd_by_loops)
    wanted = np.zeros((2, 200))
    fdtd(*wanted, 500)
    for function in compiled.values():
        function(*(found := np.zeros((2, 200))), 500)
        assert np.allclose(found, wanted)
    timers = {label: functools.partial(each_step, f) for label, f in compiled.items()}
    (_, own), *peers = timing.medians(timers).items()
    for peer, theirs in peers:
        timing.record("Function: a step of 200-cell FDTD", own, peer, theirs)


def memory():
    def relax(u, steps):
        for _ in range(steps):
            old = u.copy()
            u[1:-1, 1:-1] = 0.25 * (old[:-2, 1:-1] + old[2:, 1:-1] + old[1:-1, :-2] + old[1:-1, 2:])
            u = u / np.abs(u - old).max(axis=1, keepdims=True).mean()
        return u

    compiled, rng = tr.jit(relax), np.random.default_rng(0)
    small, large = rng.random((20, 20)), rng.random((4000, 4000))
    for _ in range(100):
        compiled(small, 2)
    before = peak_resident()
    for _ in range(100_000):
        compiled(small, 2)
    print(f"100,000 calls add {peak_resident() - before} KiB")
    before = peak_resident()
    compiled(large, 4)
    own = 1024 * (peak_resident() - before)
    tracemalloc.start()
    relax(large, 4)
    theirs = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    print(f"The peak is {own / large.nbytes:.2f} arrays, and NumPy's {theirs / large.nbytes:.2f}")


if __name__ == "__main__":
    timing.run_chosen([memory, calls, steps], [gpu_calls])
