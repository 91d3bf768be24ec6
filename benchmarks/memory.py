"""Shows that a launch allocates nothing that grows with its range."""

import resource
import tracemalloc

import numpy as np
from workloads import triad

import treadle as tr
from treadle.runtime.cuda import driver
from treadle.runtime.devices import find_gpu


def free_on_gpu(device: str) -> int:
    gpu = find_gpu(device)
    if gpu is None:
        return 0
    with gpu.current():
        return driver.call("cuMemGetInfo")[0]


def peak_resident() -> int:
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss


for device in tr.devices()[:2]:
    arrays = [tr.full(2**27, 1, np.float32, device=device) for _ in range(3)]
    for _ in range(2):  # Compile, start the threads and make the plan.
        triad.over(2**20)(*arrays, 3.0)
    tr.synchronize()
    for count in (2**10, 2**20, 2**27):
        resident, free = peak_resident(), free_on_gpu(device)
        tracemalloc.start()
        triad.over(count)(*arrays, 3.0)
        taken = free - free_on_gpu(device)
        tr.synchronize()
        _, peak = tracemalloc.get_traced_memory()
        tracemalloc.stop()
        print(
            f"{device:7} {count:>11,} items: Python's peak {peak:,} bytes, peak resident memory "
            f"+{peak_resident() - resident:,} KB, GPU memory +{taken:,} bytes"
        )
