"""Array operations beside their peers.

Arrays are 8,192² on a CPU, and 16,384² on a GPU. A sum in order has a function that is not known to
commute.
"""

import operator
from functools import partial

import numpy as np
import timing
from problems import RANDOM, SAMPLED

import treadle as tr

triad = tr.elementwise(lambda b, c, s: b + s * c)
SUMS = {"sum": None, "row sums": 1, "column sums": 0}


def _numba_kernels():
    import numba

    compiled = numba.njit(parallel=True, fastmath=True)

    @compiled
    def numba_triad(a, b, c, s):
        for i in numba.prange(len(a)):
            a[i] = b[i] + s * c[i]
        return a

    @compiled
    def total(x):
        return x.ravel().sum()

    @compiled
    def rows(x):
        out = np.empty(len(x), x.dtype)
        for i in numba.prange(len(x)):
            out[i] = x[i].sum()
        return out

    @compiled
    def columns(x):
        out = np.zeros(x.shape[1], x.dtype)
        for i in numba.prange(len(x)):
            out += x[i]
        return out

    return numba_triad, {None: total, 1: rows, 0: columns}


def _compare(name, runs, fetch, expected):
    contenders = {label: (run, lambda run=run: fetch(run())) for label, run in runs.items()}
    timing.compare(f"Operation: {name}", contenders, expected, 1e-3)


def cpu(n=2**13):
    numba_triad, numba_sums = _numba_kernels()
    a, b, c = (RANDOM.random(n * n, np.float32) for _ in range(3))
    runs = {
        "Treadle": partial(triad, b, c, 3.0, out=a),
        "Numba": partial(numba_triad, a, b, c, np.float32(3)),
        "NumPy": lambda: np.add(b, np.multiply(c, 3, out=a), out=a),
    }
    _compare("triad", runs, lambda y: y[SAMPLED], b[SAMPLED] + 3 * c[SAMPLED].astype(float))
    x = b.reshape(n, n)
    for name, axis in SUMS.items():
        runs = {
            "Treadle": partial(tr.reduce, operator.add, x, axis),
            "Numba": partial(numba_sums[axis], x),
            "NumPy": partial(x.sum, axis),
        }
        _compare(name, runs, np.asarray, x.sum(axis, float))
    runs = {"Treadle": partial(tr.scan, operator.add, x, 1), "NumPy": partial(x.cumsum, 1)}
    _compare("row scans", runs, lambda y: y[:, -1], x.sum(1, float))


def gpu(n=2**14):
    import torch

    a, b, c = (torch.rand(n * n, device="cuda") for _ in range(3))

    def compare(name, own, theirs, expected, part=...):
        runs, expected = {"Treadle": own, "PyTorch": theirs}, expected.cpu().numpy()
        _compare(name, runs, lambda y: y[part].cpu().numpy(), expected)

    own, theirs = partial(triad, b, c, 3.0, out=a), partial(torch.add, b, c, alpha=3, out=a)
    compare("triad", own, theirs, b[SAMPLED] + 3 * c[SAMPLED].double(), SAMPLED)
    x = b.reshape(n, n)
    for name, axis in SUMS.items():
        own, theirs = partial(tr.reduce, operator.add, x, axis), partial(x.sum, axis)
        compare(name, own, theirs, x.sum(axis, dtype=torch.float64))
    own, theirs = partial(tr.reduce, lambda p, q: p + q, b), b.sum
    compare("sum in order", own, theirs, b.sum(dtype=torch.float64))
    own, theirs = partial(tr.scan, operator.add, b), partial(b.cumsum, 0)
    compare("scan", own, theirs, b.sum(dtype=torch.float64), -1)


if __name__ == "__main__":
    timing.run_chosen([cpu], [gpu])
