"""The CPU workloads beside Numba, Dr.Jit and NumPy: `python benchmarks/cpu.py [workload ...]`."""

import math
from functools import partial

import numba
import numpy as np
import references
import timing
import workloads
from baselines import with_numba
from references import RANDOM, RATE, SAMPLED, VOLATILITY

from treadle.runtime.cpu.pool import thread_count
from treadle.targets.names import host_target


def _pair(name, out, own, theirs, checked=SAMPLED):
    """Treadle's and Numba's versions of a workload, each with an output of its own."""
    sides = {"Treadle": (workloads, out, own), "Numba": (with_numba, out.copy(), theirs)}
    return {
        label: (
            partial(getattr(module, name), result, *arguments),
            partial(result.__getitem__, checked),
        )
        for label, (module, result, arguments) in sides.items()
    }


def radon(n=512):
    image, angles, zs, expected = references.radon_problem(n)
    own, theirs = (
        (workloads.Bilinear(image), angles, zs, n // 2),
        (image, angles, zs, np.float32(n // 2)),
    )
    timing.compare("Radon 512", _pair("radon", np.zeros_like(image), own, theirs), expected, 1e-4)


def mandelbrot(n=2048):
    xs, ys, expected = references.mandelbrot_problem(n, 256)
    contenders = _pair("mandelbrot", np.zeros((n, n), np.int32), (xs, ys, 256), (xs, ys, 256))
    timing.compare("Mandelbrot", contenders, expected, 2e-2)  # The set's edge is chaotic.


def triad(n=2**26):
    b, c = (RANDOM.random(n, np.float32) for _ in range(2))
    contenders = _pair("triad", np.zeros_like(b), (b, c, 3.0), (b, c, np.float32(3)))
    timing.compare("triad", contenders, b[SAMPLED] + 3 * c[SAMPLED].astype(np.float64), 1e-6)


def _black_scholes_with_drjit(inputs):
    try:
        import drjit as dr
        from drjit.llvm import Float
    except ImportError:
        dr = None
    if dr is None or not dr.has_backend(dr.JitBackend.LLVM):
        print("Dr.Jit, or the LLVM library that it needs, is not installed")
        return {}
    dr.set_thread_count(thread_count())
    spot, strike, years = map(Float, inputs)

    def cdf(x):
        return 0.5 * (1 + dr.erf(x * math.sqrt(0.5)))

    def price():
        spread = VOLATILITY * dr.sqrt(years)
        d1 = (dr.log(spot / strike) + (RATE + 0.5 * VOLATILITY**2) * years) / spread
        prices = spot * cdf(d1) - strike * dr.exp(-RATE * years) * cdf(d1 - spread)
        dr.eval(prices)
        dr.sync_thread()
        return prices

    return {"Dr.Jit": (price, lambda: np.array(price()))}


def black_scholes(n=4_000_000):
    inputs, expected = references.black_scholes_problem(n)
    own, theirs = (*inputs, RATE, VOLATILITY), (*inputs, np.float32(RATE), np.float32(VOLATILITY))
    contenders = _pair("black_scholes", np.zeros(n, np.float32), own, theirs, slice(None))
    timing.compare("Black-Scholes", contenders | _black_scholes_with_drjit(inputs), expected, 1e-5)


def matmul(n=1024):
    from matmul import TILE, matmul

    a, b = RANDOM.standard_normal((2, n, n), np.float32)
    own, theirs = np.zeros((2, n, n), np.float32)
    contenders = {
        "Treadle": (partial(matmul.over((n, n), group=(TILE, TILE)), own, a, b), own.view),
        "NumPy": (partial(np.matmul, a, b, out=theirs), theirs.view),
    }
    timing.compare("matmul 1024", contenders, a.astype(np.float64) @ b, 1e-5)


if __name__ == "__main__":
    numba.set_num_threads(min(thread_count(), numba.get_num_threads()))
    print(f"{host_target().processor}, {thread_count()} threads (Numba: {numba.get_num_threads()})")
    timing.run_chosen([radon, mandelbrot, triad, black_scholes, matmul])
