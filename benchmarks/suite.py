"""The everyday kernels beside the same loops in Numba, on as many threads, or in CUDA C++.

With `TREADLE_THREADS=1` Numba is serial, and times are processor times, as a shared machine needs.

They are in `everyday/`: linear algebra, statistics of rows, stencils, image filters, dynamic
programming, searching, sorting, hashing, particles, lattices, trees and Monte Carlo. Numba has
`fastmath` only where Treadle does, and results are checked against Numba's. A GPU gets larger
sizes, against `baselines/everyday.cu`.
"""

import statistics
import time
from functools import partial

import numpy as np
import timing
from everyday import CASES
from everyday.cases import Case, as_loops

import treadle as tr
from treadle.backends.cpu.pool import thread_count

MEASURED: dict[str, dict[str, float]] = {}
PEER = "CUDA C++" if timing.ON_GPU else "Numba"


def with_numba(case: Case, parallel: bool):
    import numba

    jit = partial(numba.njit, error_model="numpy", fastmath=case.fastmath)
    loops = as_loops(case.function, numba.prange if parallel else range, jit(inline="always"))
    return jit(parallel=parallel)(loops)


def processor_seconds(run: timing.Run) -> float:
    """Of this thread alone: BLAS's threads spin on for a while after a result is checked."""
    run()
    start = time.thread_time()
    run()
    return time.thread_time() - start


def on_cpu(case: Case, kernels: dict[str, tr.Kernel]) -> dict[str, float]:
    extents, *arguments = case.make(case.size)

    def contender(launch):
        own = [a.copy() if isinstance(a, np.ndarray) else a for a in arguments]
        return partial(launch, *own), lambda: own[0].astype(float)

    parallel = thread_count() > 1
    run, result = contender(partial(with_numba(case, False), extents))
    run()
    contenders = {label: contender(kernel.over(extents)) for label, kernel in kernels.items()}
    contenders[PEER] = contender(partial(with_numba(case, parallel), extents))
    clock = timing.wall_seconds if parallel else processor_seconds
    return timing.checked_medians(case.name, contenders, result(), 1e-3, clock)


def on_gpu(case: Case, kernels: dict[str, tr.Kernel]) -> dict[str, float]:
    import cupy
    from baselines.everyday_with_cuda import peer

    extents, *arguments = case.make(case.gpu_size)

    def contender(bind):
        own = [cupy.asarray(a) if isinstance(a, np.ndarray) else a for a in arguments]
        return bind(*own), lambda: own[0].get()

    plain = partial(peer, case.function, extents)
    run, result = contender(plain)
    run()
    contenders = {
        label: contender(partial(partial, kernel.over(extents)))
        for label, kernel in kernels.items()
    }
    contenders[PEER] = contender(plain)
    return timing.checked_medians(case.name, contenders, result().astype(float), 1e-3)


def measure(case: Case) -> None:
    kernel = partial(tr.kernel, case.function, fastmath=case.fastmath)
    kernels = {"own": kernel(), "unchecked": kernel(checks=False)}
    MEASURED[case.name] = seconds = (on_gpu if timing.ON_GPU else on_cpu)(case, kernels)
    own, unchecked, theirs = seconds.values()
    speed = f"{timing.readable(own):>8} {theirs / own:6.2f} times {PEER}'s speed"
    print(f"{case.name:24} {speed}; checks cost {own / unchecked - 1:+.0%}", flush=True)


def summarise() -> None:
    means = (statistics.geometric_mean(s[who] for s in MEASURED.values()) for who in ("own", PEER))
    worst = min(MEASURED, key=lambda name: MEASURED[name][PEER] / MEASURED[name]["own"])
    alone = thread_count() == 1 and not timing.ON_GPU
    count = f"{len(CASES)} everyday kernels" + ", one thread" * alone
    timing.record(f"Geometric mean of {count}", next(means), PEER, next(means))
    timing.record(f"Worst of {count}", MEASURED[worst]["own"], PEER, MEASURED[worst][PEER])
    print(f"The worst is {worst}.")


if __name__ == "__main__":
    every = [partial(measure, case) for case in CASES.values()]
    for workload, name in zip(every, CASES, strict=True):
        workload.__name__ = name
    timing.run_chosen(every, every)
    if len(MEASURED) == len(CASES):
        summarise()
