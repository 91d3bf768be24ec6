"""The time to a first kernel, to the next, and for a launch.

The first kernel is a whole process that imports, runs saxpy on 1,024 floats and checks it; cold is
with an empty cache. The next is another saxpy in that process. A launch has three arrays, and its
time is the mean of 20,000.
"""

import importlib
import itertools
import os
import runpy
import subprocess
import sys
import tempfile
import time
import timeit
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np
import timing
from timing import DEVICE, ON_GPU

import treadle as tr

HERE = Path(__file__).parent
SCRATCH = tempfile.TemporaryDirectory()
NUMBERS = itertools.count(2)
LAUNCHES = 20_000
HOST = np.random.default_rng(0).random(1024, np.float32)


def _fresh(suffix=""):
    return os.path.join(SCRATCH.name, f"fresh{next(NUMBERS)}{suffix}")


os.environ.update(TREADLE_CACHE_DIR=_fresh(), CUPY_CACHE_DIR=_fresh(), CUDA_CACHE_DISABLE="1")
# Every contender's process gets to keep its bytecode, as an installed package would.
os.environ.update(PYTHONPYCACHEPREFIX=_fresh(), PYTHONDONTWRITEBYTECODE="")


def _report(own, peers):
    """Each timer checks its own result, and returns seconds. `own` has one for each workload."""
    for timer in (own | peers).values():
        timer()
    seconds = timing.medians(own | peers)
    for workload, peer in itertools.product(own, peers):
        timing.record(workload, seconds[workload], peer, seconds[peer])


def _process(*arguments, cold=False, **variables):
    if cold:
        variables.update(TREADLE_CACHE_DIR=_fresh(), CUPY_CACHE_DIR=_fresh())
    start = time.perf_counter()
    subprocess.run([sys.executable, *arguments], env=os.environ | variables, check=True)
    return time.perf_counter() - start


def first_kernel():
    program, bundle = (HERE / "first_kernel.py", DEVICE), _fresh()
    _process("-m", "treadle", "precompile", *program, "--target", DEVICE, "-o", bundle)
    bundled = {"cold": True, "TREADLE_BUNDLE": bundle, "TREADLE_NO_COMPILE": "1"}
    warm = {
        "First kernel, warm": partial(_process, *program),
        "First kernel, from a bundle": partial(_process, *program, **bundled),
    }
    cold = {"First kernel, cold": partial(_process, *program, cold=True)}
    if ON_GPU:
        importlib.import_module("cupy")
        peer = partial(_process, HERE / "baselines" / "first_kernel_with_cupy.py")
        _report(warm, {"CuPy": peer})
        _report(cold, {"CuPy": partial(peer, cold=True)})
    else:
        _report(warm | cold, {"`import numpy`": partial(_process, "-c", "import numpy")})


def _defined(text):
    """The function `saxpy` from a new file."""
    path = Path(_fresh(".py"))
    path.write_text(f"import numba, numpy as np, treadle as tr\n{text}")
    return runpy.run_path(str(path))["saxpy"]


def _time_next(make):
    """`make(number)` gives a call that has not been compiled, of `y = 2 x + y + number`."""
    number = next(NUMBERS)
    call, (y, x) = make(number), tr.to((HOST.copy(), HOST), DEVICE)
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
    label, peer = ("CuPy", _cupy_saxpy) if ON_GPU else ("serial Numba", _numba_saxpy)
    own = {"Next kernel": partial(_time_next, _treadle_saxpy)}
    _report(own, {label: partial(_time_next, peer)})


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


def _treadle_launches():
    a, b, c = tr.to([HOST.copy() for _ in range(3)], DEVICE)
    return {
        "Launch": partial(_time_launches, a, add, a, b, c),
        "Launch, with an object": partial(_time_launches, a, tabulate, a, Sum(b, c)),
        "Launch, bound": partial(_time_launches, a, add.bind(a, b, c)),
    }


def launch():
    import numba

    @numba.njit(parallel=True, fastmath=True)
    def with_numba(a, b, c):
        for i in numba.prange(len(a)):
            a[i] = b[i] + c[i]

    arrays = [HOST.copy() for _ in range(3)]
    _report(_treadle_launches(), {"Numba": partial(_time_launches, arrays[0], with_numba, *arrays)})


def host_tensor_launch():
    import torch

    arrays = [HOST.copy() for _ in range(3)]
    own, peer = (
        partial(_time_launches, given[0], add, *given)
        for given in ([*map(torch.tensor, arrays)], arrays)
    )
    _report({"Launch, PyTorch's tensors": own}, {"NumPy's arrays": peer})


def automatic_device():
    """With no GPU, where "auto" is the CPU."""

    def allocations(device):
        return timeit.timeit(partial(tr.zeros, 16, device=device), number=LAUNCHES) / LAUNCHES

    if "cuda:0" not in tr.devices():
        own = {'`tr.zeros` on "auto"': partial(allocations, "auto")}
        _report(own, {'on "cpu"': partial(allocations, "cpu")})


def cupy_launch():
    import cupy

    arrays = tuple(cupy.asarray(HOST) for _ in range(3))
    kernel = _cupy_kernel("float* a, float* b, float* c", "a[i] = b[i] + c[i]")
    borrowed = {"Launch, CuPy's arrays": partial(_time_launches, arrays[0], add, *arrays)}
    peer = {"CuPy": partial(_time_launches, arrays[0], kernel, (4,), (256,), arrays)}
    _report(_treadle_launches() | borrowed, peer)


def pytorch_launch():
    import torch
    from baselines import with_triton

    tensors = [torch.tensor(HOST, device="cuda") for _ in range(3)]
    own, peer = (
        partial(_time_launches, tensors[0], f, *tensors) for f in (add, with_triton.add[4,])
    )
    _report({"Launch, PyTorch's tensors": own}, {"Triton": peer})


def compile_time():
    """Straight-line code with a branch in every tenth statement."""

    def seconds(count):
        number = next(NUMBERS)
        steps = [f"u = u * 0.5 + x[(i + {n}) % 1024]" for n in range(count)]
        steps[9::10] = [f"u = u - {number} if u > {number + n} else u" for n in range(count // 10)]
        body = "\n ".join(("i, u = tr.index(), 0.0", *steps, "y[i] = u"))
        kernel = _defined(f"@tr.kernel\ndef saxpy(y, x):\n {body}")
        y, x = tr.to((HOST.copy(), HOST), DEVICE)
        start = time.perf_counter()
        kernel(y, x)
        taken, expected = time.perf_counter() - start, 0.0
        for n in (n for n in range(count) if n % 10 != 9):
            expected = expected * 0.5 + np.roll(HOST, -n).astype(np.float64)
        np.testing.assert_allclose(tr.to(y, "cpu"), expected, rtol=1e-5)
        return taken

    seconds(10)
    for count in (100, 1000, 10_000):
        taken = seconds(count)
        print(
            f"{count:7,} statements {taken:7.2f} s, {1e3 * taken / count:.2f} ms each", flush=True
        )


if __name__ == "__main__":
    both = [first_kernel, next_kernel, compile_time]
    timing.run_chosen(
        [*both, launch, host_tensor_launch, automatic_device], [*both, cupy_launch, pytorch_launch]
    )
