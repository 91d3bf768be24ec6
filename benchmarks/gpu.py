"""The GPU workloads beside plain CUDA, built by CuPy: `python benchmarks/gpu.py [workload ...]`."""

from functools import partial
from pathlib import Path

import cupy
import numpy as np
import references
import timing
import workloads
from references import RANDOM, SAMPLED

import treadle as tr

PLAIN = cupy.RawModule(code=(Path(__file__).parent / "baselines" / "kernels.cu").read_text())
_LAUNCHES = 5


def _gpu_seconds(run):
    """Time launches between events, queued behind another so that the GPU never waits."""
    start, stop = cupy.cuda.Event(), cupy.cuda.Event()
    run()
    start.record()
    for _ in range(_LAUNCHES):
        run()
    stop.record()
    stop.synchronize()
    return cupy.cuda.get_elapsed_time(start, stop) / 1e3 / _LAUNCHES


def _compare(name, launch, own, plain, theirs, expected, tolerance, checked=SAMPLED):
    """The first argument on each side is the output. `plain` is a name, a grid and a block."""
    own = tr.to(own, "cuda")
    theirs = tuple(cupy.asarray(a) if isinstance(a, np.ndarray) else a for a in theirs)
    contenders = {
        "Treadle": (partial(launch, *own), lambda: tr.to(own[0], "cpu")[checked]),
        "CUDA": (
            partial(PLAIN.get_function(plain[0]), *plain[1:], theirs),
            lambda: theirs[0].get()[checked],
        ),
    }
    timing.compare(name, contenders, expected, tolerance, _gpu_seconds)


def radon(n=1024):
    image, angles, zs, expected = references.radon_problem(n)
    sino, size = np.zeros_like(image), np.int32(n)
    own = (sino, workloads.Bilinear(image), angles, zs, n // 2)
    plain, theirs = ("radon", (n // 128, n), (128,)), (sino, image, size, angles, size, zs, size)
    _compare("Radon 1024", workloads.radon, own, plain, theirs, expected, 1e-4)


def triad(n=2**28):
    arrays = (np.zeros(n, np.float32), *(RANDOM.random(n, np.float32) for _ in range(2)))
    expected = arrays[1][SAMPLED] + 3 * arrays[2][SAMPLED].astype(np.float64)
    plain, theirs = ("triad", (n // 256,), (256,)), (*arrays, np.float32(3), np.int64(n))
    _compare("triad", workloads.triad, (*arrays, 3.0), plain, theirs, expected, 1e-6)


def matmul(n=4096):
    from matmul import TILE, matmul

    arrays = (np.zeros((n, n), np.float32), *RANDOM.standard_normal((2, n, n), np.float32))
    launch, plain = (
        matmul.over((n, n), group=(TILE, TILE)),
        ("matmul_tiled", (n // 32, n // 32), (32, 32)),
    )
    expected = arrays[1][SAMPLED].astype(np.float64) @ arrays[2]
    _compare("matmul 4096", launch, arrays, plain, (*arrays, np.int32(n)), expected, 1e-5)


def histogram(n=2**28):
    from histogram import histogram

    arrays = (np.zeros(256, np.int32), RANDOM.integers(0, 256, n, np.uint8))
    launch, plain = histogram.over(2048 * 256, group=256), ("histogram", (2048,), (256,))
    expected = np.bincount(arrays[1])
    _compare("histogram", launch, arrays, plain, (*arrays, np.int64(n)), expected, 0, slice(None))


def nbody(n=2**17):
    from nbody import accelerate, reference

    arrays = (np.zeros((n, 3), np.float32), RANDOM.standard_normal((n, 3), np.float32))
    plain, theirs = ("nbody", (n // 256,), (256,)), (*arrays, np.int32(n))
    _compare(
        "N-body",
        accelerate.over(n),
        arrays,
        plain,
        theirs,
        reference(arrays[1], 32),
        1e-4,
        slice(32),
    )


if __name__ == "__main__":
    print(cupy.cuda.runtime.getDeviceProperties(0)["name"].decode())
    timing.run_chosen([radon, triad, matmul, histogram, nbody])
