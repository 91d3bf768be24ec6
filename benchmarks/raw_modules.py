"""CUDA C++ modules beside CuPy's.

It loads 96 instances of a quantum gate's template (medians of eight), runs the 420 gates of
`examples/quantum.py` on 2²⁸ amplitudes in Python and in C++, and launches a `RawKernel` with three
arrays of 1,024 floats.
"""

import importlib
import os
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import numpy as np
import timing

import treadle as tr

NAMES = [
    f"apply_gate<complex<{real}>, {targets}, {controls}>"
    for real in ("float", "double")
    for targets in range(1, 5)
    for controls in range(12)
]
# Each round adds another of the eight kinds of instance.
ADDED = [name.replace(" 0>", " 12>") for name in NAMES[::12]]
ROUNDS = len(ADDED)


def _load_templates(library: str, *added: str) -> None:
    """Print the time until every instance is on the GPU, which is open before the clock starts."""
    import quantum

    if library == "CuPy":
        from cupy import RawModule, asarray
    else:
        from treadle.cuda import RawModule

        asarray = partial(tr.to, device="cuda")
    random = np.random.default_rng(0)
    start = quantum.random_state(2, np.complex128, random)
    state = asarray(start)
    code = "#include <cupy/complex.cuh>\n" + quantum.CPP_SOURCE.read_text(encoding="utf-8")
    names = [*NAMES, *added]

    began = time.perf_counter()
    module = RawModule(code=code, name_expressions=names)
    module.compile()
    registers = [module.get_function(name).num_regs for name in names]
    seconds = time.perf_counter() - began

    gate = random.standard_normal((4, 8)).view(complex)
    tables = (gate, np.int64([1, 2]), np.arange(4, dtype=np.int64))
    by_value = (table.reshape(-1).view(f"V{table.nbytes}") for table in tables)
    check = module.get_function("apply_gate<complex<double>, 2, 0>")
    check((1,), (1,), (state, np.int64(1), *by_value))
    np.testing.assert_allclose(tr.to(state, "cpu"), gate @ start)
    assert all(registers)
    print(seconds)


def _in_new_process(library: str, cache: str, *added: str) -> float:
    variables = {"TREADLE_CACHE_DIR": cache, "CUPY_CACHE_DIR": cache, "CUDA_CACHE_DISABLE": "1"}
    command = [sys.executable, __file__, "--load", library, *added]
    return float(subprocess.check_output(command, env=os.environ | variables))


def templates():
    """Each time is from a process of its own.

    CuPy compiles on one core, so its compiles run side by side where there are cores to spare.
    Treadle's, which use every core, and all the warm starts run one at a time.
    """
    importlib.import_module("cupy")
    with tempfile.TemporaryDirectory() as folder:
        own, theirs = ([f"{folder}/{side}{n}" for n in range(ROUNDS)] for side in "ab")
        with ThreadPoolExecutor(max(1, min(ROUNDS, (os.cpu_count() or 1) // 2))) as pool:
            their_cold = [*pool.map(partial(_in_new_process, "CuPy"), theirs)]
            copies = [shutil.copytree(cache, f"{cache}-copy") for cache in theirs]
            their_added = [*pool.map(partial(_in_new_process, "CuPy"), copies, ADDED)]
        cold = [_in_new_process("Treadle", cache) for cache in own]
        warm = [
            (_in_new_process("Treadle", mine), _in_new_process("CuPy", other))
            for mine, other in zip(own, theirs, strict=True)
        ]
        added = [*map(partial(_in_new_process, "Treadle"), own, ADDED)]
    for label, (own_times, their_times) in {
        "all 96 cold": (cold, their_cold),
        "one name added": (added, their_added),
        "warm": zip(*warm, strict=True),
    }.items():
        mine, other = statistics.median(own_times), statistics.median(their_times)
        timing.record(f"Templates: {label}", mine, "CuPy", other)


def fourier(qubits=28):
    """The state is a product of two random halves, so that its transform is cheap to check."""
    import quantum

    random, half = np.random.default_rng(0), 1 << qubits // 2
    for dtype in (np.complex64, np.complex128):
        high = quantum.random_state(qubits - qubits // 2, dtype, random)
        low = quantum.random_state(qubits // 2, dtype, random)
        step = half + 1
        sampled = np.arange(0, 1 << qubits, step)[:256]
        phases = np.exp(2j * np.pi / 2**qubits * np.outer(sampled, np.arange(half)))
        expected = np.fft.ifft(high.astype(complex), norm="ortho")[sampled % len(high)]
        expected *= phases @ low / np.sqrt(half)
        start = np.outer(high, low).reshape(-1)
        contenders = {}
        for label, kind in (("Python", quantum.Register), ("CUDA C++", quantum.CppRegister)):
            register = kind(start, "cuda")
            sample = partial(tr.to, register.state[: 256 * step : step], "cpu")
            contenders[label] = (partial(quantum.fourier_transform, register), sample)
        name, tolerance = f"{qubits}-qubit QFT, {dtype.__name__}", 1000 * np.finfo(dtype).eps
        timing.compare(name, contenders, expected, tolerance, _synchronized_seconds)


def _synchronized_seconds(run):
    tr.synchronize()
    start = time.perf_counter()
    run()
    tr.synchronize()
    return time.perf_counter() - start


def launch(count=20_000):
    import cupy

    from treadle.cuda import RawKernel

    code = """extern "C" __global__ void add(float* a, const float* b, const float* c) {
      a[threadIdx.x] = b[threadIdx.x] + c[threadIdx.x];
    }"""
    arrays = np.random.default_rng(0).random((3, 1024), np.float32)

    def contender(kind, move):
        kernel, args = kind(code, "add"), tuple(map(move, arrays))

        def run():
            for _ in range(count):
                kernel((1,), (1024,), args)

        return run, partial(tr.to, args[0], "cpu")

    contenders = {
        "Treadle": contender(RawKernel, partial(tr.to, device="cuda")),
        "CuPy": contender(cupy.RawKernel, cupy.asarray),
    }
    expected = arrays[1] + arrays[2].astype(np.float64)
    timing.compare(f"{count:,} raw launches", contenders, expected, 1e-6, _synchronized_seconds)


if __name__ == "__main__":
    if sys.argv[1:2] == ["--load"]:
        _load_templates(*sys.argv[2:])
    else:
        timing.run_chosen([], [templates, fourier, launch])
