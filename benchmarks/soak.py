"""Eight threads mix kernels, functions, gradients, solves, errors, PyTorch and garbage collection.

`python benchmarks/soak.py [seconds]` checks every result, and prints memory use as it goes. It uses
any NVIDIA GPU too.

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
HAS_GPU = "cuda:0" in tr.devices()
DEVICES = ["cpu", "cuda"][: 1 + HAS_GPU]
STREAMS = [None, *(torch.cuda.Stream() for _ in range(4 * HAS_GPU))]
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


def with_pytorch(size, value):
    with torch.cuda.stream(random.choice(STREAMS)):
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


@tr.jit
def tally(x, shift):
    """It makes arrays and containers, and with a `shift` it fails while it holds them."""
    parts, counts = [np.sort(x + k) for k in range(min(len(x), 3))], {}
    for k in range(100):
        counts[k % 7] = counts.get(k % 7, 0) + len(parts)
    return parts[0][np.arange(len(x)) + shift].sum(), len(counts)


def energy(x, steps):
    for _ in range(steps):
        x = np.roll(x, 1) * 2
    return np.sum(x * x)


ENERGY, SLOPE = tr.jit(energy), tr.grad(energy)


def as_a_function(size, value):
    x = tr.full(size, value, device=random.choice(DEVICES))
    try:
        float(tally(x, 1)[0])
    except IndexError:
        return tr.to(tally(x, 0), "cpu") == (size * value, 7)
    return False


def differentiated(size, value):
    slope = SLOPE(tr.full(size, value, device=random.choice(DEVICES)), 5)
    return (tr.to(slope, "cpu") == 2 * 4**5 * value).all()


def under_autograd(size, value):
    x = torch.full((size,), value, dtype=torch.float64, device=random.choice(DEVICES))
    ENERGY(x.requires_grad_(), 2).backward()
    return bool((x.grad == 2 * 4**2 * value).all())


def decay(t, y, p):
    return -p * y


def solved(size, value):
    y0, method = np.full((min(size, 1000), 2), value), random.choice(["tsit5", "BDF"])
    options = {"method": method, "rtol": 1e-8, "device": random.choice(DEVICES)}
    y = tr.to(tr.ode.solve(decay, (0, 1), y0, 1.0, **options).y, "cpu")
    return np.allclose(y, y0 / np.e)


JOBS = [on_cpu, as_a_function, differentiated, under_autograd, solved]
JOBS += [on_own_streams, with_pytorch, lent_to_pytorch, in_cpp] * HAS_GPU


def work(until):
    count = 0
    while time.monotonic() < until:
        job = random.choice(JOBS)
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
            with_spare, in_use = gpu_mebibytes() if HAS_GPU else (0, 0)
            pages = int(Path("/proc/self/statm").read_text().split()[1])
            print(
                f"{stage * seconds / 6:4.0f} s: {count:,} right results; "
                f"host {pages * os.sysconf('SC_PAGE_SIZE') >> 20:,} MiB, "
                f"GPU {in_use:,} MiB, or {with_spare:,} with the pools' spare blocks",
                flush=True,
            )


if __name__ == "__main__":
    main(*map(float, sys.argv[1:]))
