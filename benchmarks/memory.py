"""Shows that neither a launch nor a dropped kernel holds memory, and how much a gradient does."""

import os
import resource
import runpy
import tempfile
import tracemalloc
from pathlib import Path

import numpy as np
import timing
from timing import DEVICE
from workloads import triad

import treadle as tr
from treadle.backends.cuda import driver
from treadle.runtime.devices import find_device


def free_on_gpu() -> int:
    if not timing.ON_GPU:
        return 0
    with find_device(DEVICE).current():
        return driver.call("cuMemGetInfo")[0]


def peak_resident() -> int:
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss


def launches() -> None:
    arrays = [tr.full(2**27, 1, np.float32, device=DEVICE) for _ in range(3)]
    for _ in range(2):  # Compile, start the threads and make the stub.
        triad.over(2**20)(*arrays, 3.0)
    tr.synchronize()
    for count in (2**10, 2**20, 2**27):
        resident, free = peak_resident(), free_on_gpu()
        tracemalloc.start()
        triad.over(count)(*arrays, 3.0)
        taken = free - free_on_gpu()
        tr.synchronize()
        _, peak = tracemalloc.get_traced_memory()
        tracemalloc.stop()
        print(
            f"{count:>11,} items: Python's peak {peak:,} bytes, "
            f"peak resident memory +{peak_resident() - resident:,} KB, GPU +{taken:,} bytes"
        )


def dropped_kernels() -> None:
    out, peaks = tr.zeros(100, device=DEVICE), []
    with tempfile.TemporaryDirectory() as folder:
        os.environ["TREADLE_CACHE_DIR"] = folder
        for number in range(1, 2001):
            path = Path(folder, f"kernel{number}.py")
            text = f"def fill(a): a[tr.index()] = {number}"
            path.write_text(f"import treadle as tr\n{text}")
            fill = tr.kernel(runpy.run_path(str(path))["fill"])
            for _ in range(3):
                fill(out)
            assert (tr.to(out, "cpu") == number).all()
            peaks += [peak_resident() // 1024] * (number % 250 == 0)
    print(f"peak resident MiB after each 250 kernels: {peaks}")


def diffused(conductivity, u, steps):
    for _ in range(steps):
        around = u[:-2, 1:-1] + u[2:, 1:-1] + u[1:-1, :-2] + u[1:-1, 2:]
        u[1:-1, 1:-1] += conductivity * (around - 4 * u[1:-1, 1:-1])
    return np.sum(u**2)


def checkpoints() -> None:
    """The host's memory for a gradient. It must come first, while the process's peak is low."""
    rng, gradient = np.random.default_rng(0), tr.grad(diffused)
    conductivity, start = 0.1 + 0.1 * rng.random((254, 254)), rng.random((256, 256))
    value = tr.jit(diffused)
    gradient(conductivity, start.copy(), 1), value(conductivity, start.copy(), 1)
    resident = peak_resident()
    for steps in (250, 1000, 4000, 16000):
        found = gradient(conductivity, start.copy(), steps).sum()
        states = (peak_resident() - resident) * 1024 / start.nbytes
        near = [value(conductivity + h, start.copy(), steps) for h in (1e-6, -1e-6)]
        assert np.isclose(found, (near[0] - near[1]) / 2e-6, rtol=1e-3)
        print(f"{steps:>6,} steps: {states:,.0f} states, {states / steps**0.5:.1f} times the root")


if __name__ == "__main__":
    timing.run_chosen([checkpoints, dropped_kernels, launches], [dropped_kernels, launches])
