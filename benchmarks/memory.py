"""Shows that a launch allocates nothing that grows with its range, and that dropped kernels go."""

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


if __name__ == "__main__":
    timing.run_chosen([dropped_kernels, launches], [dropped_kernels, launches])
