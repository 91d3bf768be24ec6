"""Eight threads mix CPU kernels, GPU kernels, PyTorch and garbage collection.

`python benchmarks/soak.py [seconds]` checks every result, and prints memory use as it goes.

A GPU's memory follows the most streams that were ever alive at once: the driver keeps 0.55 MiB for
each, and reuses it.
"""

import gc
import os
import random
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import torch
from workloads import triad

import treadle as tr
from treadle.backends.cuda.memory import POOLS
from treadle.cuda import RawKernel

SIZES = (1, 1000, 100_000, 1 << 20)
TRIPLE = RawKernel(
    """extern "C" __global__ void triple(double* a, const double* b, int size) {
      int i = blockIdx.x * blockDim.x + threadIdx.x;
      if (i < size) a[i] = 3 * b[i];
    }""",
    "triple",
)


def on_cpu(size, value):
    a, b = np.empty(size), np.full(size, value)
    triad(a, b, b, 2.0)
    return (a == 3 * value).all()


def on_own_streams(size, value):
    with tr.Stream():
        cycle = [tr.full(size, value, device="cuda"), tr.empty(size, device="cuda")]
        cycle.append(cycle)
    triad.over(size, stream=tr.Stream())(cycle[1], cycle[0], cycle[0], 2.0)
    return (tr.to(cycle[1][::-1].copy(), "cpu") == 3 * value).all()


def with_pytorch(size, value, streams=[torch.cuda.Stream() for _ in range(4)]):  # noqa: B006, B008
    with torch.cuda.stream(random.choice([None, *streams])):
        a = torch.zeros(size, device="cuda", dtype=torch.float64)
        triad(a, a + value, tr.full(size, value, device="cuda"), 2.0)
        return bool((a == 3 * value).all())


def lent_to_pytorch(size, value):
    a, b = tr.empty(size, device="cuda"), tr.to(np.full(size, value), "cuda")
    triad(a, b, b, 2.0)
    return bool((torch.from_dlpack(a) == 3 * value).all())


def in_cpp(size, value):
    a, b = (
        torch.empty(size, device="cuda", dtype=torch.float64),
        tr.full(size, value, device="cuda"),
    )
    TRIPLE((-(-size // 256),), (256,), (a, b, size), stream=random.choice([None, tr.Stream()]))
    return bool((a == 3 * value).all())


def work(until):
    count = 0
    while time.monotonic() < until:
        job = random.choice([on_cpu, on_own_streams, with_pytorch, lent_to_pytorch, in_cpp])
        if not job(random.choice(SIZES), float(random.randrange(1000))):
            raise AssertionError(f"{job.__name__} gave a wrong result")
        count += 1
        if count % 50 == 0:
            gc.collect()
    return count


def gpu_mebibytes():
    """Before and after emptying both libraries' pools, which keep the most that was ever needed."""
    gc.collect()
    tr.synchronize()
    before, total = torch.cuda.mem_get_info()
    torch.cuda.empty_cache()
    for pool in POOLS.values():
        pool.empty()
    return total - before >> 20, total - torch.cuda.mem_get_info()[0] >> 20


def main(seconds=120):
    gc.freeze()  # Each collection would otherwise spend most of its time on PyTorch's modules.
    with ThreadPoolExecutor(8) as threads:
        for stage in range(1, 7):
            count = sum(threads.map(work, [time.monotonic() + seconds / 6] * 8))
            with_spare, in_use = gpu_mebibytes()
            pages = int(Path("/proc/self/statm").read_text().split()[1])
            print(
                f"{stage * seconds / 6:4.0f} s: {count:,} right results; "
                f"host {pages * os.sysconf('SC_PAGE_SIZE') >> 20:,} MiB, "
                f"GPU {in_use:,} MiB, or {with_spare:,} with the pools' spare blocks",
                flush=True,
            )


if __name__ == "__main__":
    main(*map(float, sys.argv[1:]))
