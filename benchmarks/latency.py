"""The time to a first kernel, to the next, and for a launch: `python benchmarks/latency.py`.

GPU workloads need CuPy, and `pytorch_launch` needs Triton.
"""

import itertools
import os
import runpy
import statistics
import subprocess
import sys
import tempfile
import time
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np
import timing

import treadle as tr

HERE = Path(__file__).parent
SCRATCH = tempfile.TemporaryDirectory()
NUMBERS = itertools.count(2)
LAUNCHES = 20_000
HOST = np.random.default_rng(0).random(1024, np.float32)
ON_GPU = len(tr.devices()) > 1


def _fresh(suffix=""):
    return os.path.join(SCRATCH.name, f"fresh{next(NUMBERS)}{suffix}")


os.environ.update(TREADLE_CACHE_DIR=_fresh(), CUPY_CACHE_DIR=_fresh(), CUDA_CACHE_DISABLE="1")
# Every contender's process gets to keep its bytecode, as an installed package would.
os.environ.update(PYTHONPYCACHEPREFIX=_fresh(), PYTHONDONTWRITEBYTECODE="")


def _report(name, contenders, unit="ms"):
    """Each contender checks its own result, and returns seconds. Ratios are to the first."""
    rounds = [[run() for run in contenders.values()] for _ in range(1 + timing.ROUNDS)][1:]
    medians = [statistics.median(column) for column in zip(*rounds, strict=True)]
    for label, seconds in zip(contenders, medians, strict=True):
        shown = seconds * {"ms": 1e3, "us": 1e6}[unit]
        print(f"{name:19} {label:25} {shown:8.2f} {unit}  {seconds / medians[0]:5.2f}x", flush=True)


def _process(*arguments, cold=False, **variables):
    if cold:
        variables.update(TREADLE_CACHE_DIR=_fresh(), CUPY_CACHE_DIR=_fresh())
    start = time.perf_counter()
    subprocess.run([sys.executable, *arguments], env=os.environ | variables, check=True)
    return time.perf_counter() - start


def _first_kernels(device):
    program, bundle = (HERE / "first_kernel.py", device), _fresh()
    _process("-m", "treadle", "precompile", *program, "--target", device, "-o", bundle)
    bundled = {"cold": True, "TREADLE_BUNDLE": bundle, "TREADLE_NO_COMPILE": "1"}
    return {
        "Treadle, warm": partial(_process, *program),
        "Treadle, from a bundle": partial(_process, *program, **bundled),
        "Treadle, cold": partial(_process, *program, cold=True),
    }


def first_kernel():
    floor = {"import numpy": partial(_process, "-c", "import numpy")}
    _report("CPU first kernel", floor | _first_kernels("cpu"))
    if ON_GPU:
        peer = partial(_process, HERE / "baselines" / "first_kernel_with_cupy.py")
        peers = {"CuPy, warm": peer, "CuPy, cold": partial(peer, cold=True)}
        _report("GPU first kernel", peers | _first_kernels("cuda"))


def _defined(text):
    """The function `saxpy` from a new file."""
    path = Path(_fresh(".py"))
    path.write_text(f"import numba, numpy as np, treadle as tr\n{text}")
    return runpy.run_path(str(path))["saxpy"]


def _time_next(make, device):
    """`make(number)` gives a call that has not been compiled, of `y = 2 x + y + number`."""
    number = next(NUMBERS)
    call, (y, x) = make(number), tr.to((HOST.copy(), HOST), device)
    start = time.perf_counter()
    call(y, x)
    tr.synchronize()
    seconds = time.perf_counter() - start
    np.testing.assert_allclose(tr.to(y, "cpu"), 3 * HOST + number, rtol=1e-6)
    return seconds


def _treadle_saxpy(number):
    body = f"i = tr.index(); y[i] = a * x[i] + y[i] + {number}"
    return partial(_defined(f"@tr.kernel\ndef saxpy(y, x, a):\n {body}"), a=2.0)


def _numba_saxpy(number):
    body = f"for i in range(len(y)): y[i] = a * x[i] + y[i] + np.float32({number})"
    text = f"@numba.njit(fastmath=True)\ndef saxpy(y, x, a):\n {body}"
    return partial(_defined(text), a=np.float32(2))


def _cupy_kernel(parameters, statement):
    import cupy

    head = "int i = blockIdx.x * blockDim.x + threadIdx.x; if (i < 1024)"
    return cupy.RawKernel(
        f'extern "C" __global__ void f({parameters}) {{{head} {statement};}}', "f"
    )


def _cupy_saxpy(number):
    import cupy

    kernel = _cupy_kernel("float* y, float* x, float a", f"y[i] = a * x[i] + y[i] + {number}")
    return lambda y, x: kernel((4,), (256,), (cupy.asarray(y), cupy.asarray(x), np.float32(2)))


def next_kernel():
    for device, label, peer in [
        ("cpu", "serial Numba", _numba_saxpy),
        ("cuda", "CuPy", _cupy_saxpy),
    ]:
        if device == "cpu" or ON_GPU:
            sides = {label: peer, "Treadle": _treadle_saxpy}
            contenders = {name: partial(_time_next, make, device) for name, make in sides.items()}
            _report(f"{'CPU' if device == 'cpu' else 'GPU'} next kernel", contenders)


@tr.kernel
def add(a, b, c):
    i = tr.index()
    a[i] = b[i] + c[i]


@dataclass
class Sum:
    b: np.ndarray
    c: np.ndarray

    def __call__(self, i):
        return self.b[i] + self.c[i]


@tr.kernel
def tabulate(a, function):
    a[tr.index()] = function(tr.index())


def _time_launches(out, call, *arguments):
    out[...] = 0
    time.sleep(0.15)  # The previous contender's threads stop spinning.
    start = time.perf_counter()
    for _ in range(LAUNCHES):
        call(*arguments)
    tr.synchronize()
    seconds = (time.perf_counter() - start) / LAUNCHES
    assert (tr.to(out, "cpu") == 2 * HOST).all()
    return seconds


def _treadle_launches(a, b, c):
    return {
        "Treadle": partial(_time_launches, a, add, a, b, c),
        "Treadle, with an object": partial(_time_launches, a, tabulate, a, Sum(b, c)),
        "Treadle, bound": partial(_time_launches, a, add.bind(a, b, c)),
    }


def launch():
    import numba

    @numba.njit(parallel=True, fastmath=True)
    def with_numba(a, b, c):
        for i in numba.prange(len(a)):
            a[i] = b[i] + c[i]

    arrays = [HOST.copy() for _ in range(3)]
    peer = {"parallel Numba": partial(_time_launches, arrays[0], with_numba, *arrays)}
    _report("CPU launch", peer | _treadle_launches(*arrays), "us")
    if ON_GPU:
        import cupy

        theirs = tuple(map(cupy.asarray, arrays))
        kernel = _cupy_kernel("float* a, float* b, float* c", "a[i] = b[i] + c[i]")
        peer = {"CuPy RawKernel": partial(_time_launches, theirs[0], kernel, (4,), (256,), theirs)}
        borrowed = {"Treadle, CuPy's arrays": partial(_time_launches, theirs[0], add, *theirs)}
        _report("GPU launch", peer | _treadle_launches(*tr.to(arrays, "cuda")) | borrowed, "us")


def pytorch_launch():
    if ON_GPU:
        import torch
        from baselines import with_triton

        tensors = [torch.tensor(HOST, device="cuda") for _ in range(3)]
        sides = {"Triton": with_triton.add[(4,)], "Treadle": add}
        contenders = {n: partial(_time_launches, tensors[0], f, *tensors) for n, f in sides.items()}
        _report("PyTorch launch", contenders, "us")


def compile_time():
    """Straight-line code with a branch in every tenth statement."""

    def seconds(count, device):
        number = next(NUMBERS)
        steps = [f"u = u * 0.5 + x[(i + {n}) % 1024]" for n in range(count)]
        steps[9::10] = [f"u = u - {number} if u > {number + n} else u" for n in range(count // 10)]
        body = "\n ".join(("i, u = tr.index(), 0.0", *steps, "y[i] = u"))
        kernel = _defined(f"@tr.kernel\ndef saxpy(y, x):\n {body}")
        y, x = tr.to((HOST.copy(), HOST), device)
        start = time.perf_counter()
        kernel(y, x)
        taken, expected = time.perf_counter() - start, 0.0
        for n in (n for n in range(count) if n % 10 != 9):
            expected = expected * 0.5 + np.roll(HOST, -n).astype(np.float64)
        np.testing.assert_allclose(tr.to(y, "cpu"), expected, rtol=1e-5)
        return taken

    for device in tr.devices()[:2]:
        seconds(10, device)
        for count in (100, 1000, 10_000):
            taken = seconds(count, device)
            each = f"{1e3 * taken / count:.2f} ms each"
            print(f"{device:7}{count:7,} statements {taken:7.2f} s, {each}", flush=True)


if __name__ == "__main__":
    timing.run_chosen([first_kernel, next_kernel, launch, pytorch_launch, compile_time])
