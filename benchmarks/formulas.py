"""Index notation beside its peers.

`s = X[i,j] * log(X[j,i])` is on 4,096², and the correlation, with `clamp`, on 2,048².
"""

import timeit
from functools import partial

import numpy as np
import problems
import timing
import workloads
from problems import RANDOM, SAMPLED
from timing import DEVICE, ON_GPU

import treadle as tr

RADON = """
y = zs[s] * sin(angles[t]) - zs[z] * cos(angles[t]) + mid
x = zs[s] * cos(angles[t]) + zs[z] * sin(angles[t]) + mid
sino[t,s] = image(y, x)
"""


def _on_host(result):
    return np.asarray(tr.to(result, "cpu"), np.float64)


def _compare(name, text, arguments, peers, expected, tolerance, checked=()):
    """Each peer is a function that returns its result."""
    runs = {"Treadle": partial(tr.formula(text), **tr.to(arguments, DEVICE)), **peers}
    contenders = {
        label: (run, lambda run=run: _on_host(run())[checked]) for label, run in runs.items()
    }
    timing.compare(f"Formula: {name}", contenders, expected, tolerance)


def entropy(n=4096):
    x = RANDOM.random((n, n), np.float32) + np.float32(0.01)
    if ON_GPU:
        import torch

        tensor = torch.from_numpy(x).cuda()
        peers = {"PyTorch": lambda: (tensor * tensor.T.log()).sum()}
    else:
        peers = {"NumPy": lambda: (x * np.log(x.T)).sum()}
    expected = (x * np.log(x.T.astype(np.float64))).sum()
    _compare("sum of X log X.T", "s = X[i,j] * log(X[j,i])", {"X": x}, peers, expected, 1e-5)


def convolution(n=2048):
    from scipy import ndimage

    x, w = RANDOM.random((n, n), np.float32), RANDOM.random((7, 7), np.float32)
    if ON_GPU:
        import cupy
        from cupyx.scipy.ndimage import correlate

        peers = {"cupyx": partial(correlate, cupy.asarray(x), cupy.asarray(w), mode="nearest")}
    else:
        peers = {"SciPy": partial(ndimage.correlate, x, w, mode="nearest")}
    expected = ndimage.correlate(x.astype(np.float64), w, mode="nearest")
    text = "y[i,j] = w[a,b] * x[clamp(i+a-3), clamp(j+b-3)]"
    _compare("7 x 7 correlation", text, {"w": w, "x": x}, peers, expected, 1e-6)


def _min_plus_with_numba():
    import numba

    @numba.njit(parallel=True, fastmath=True)
    def rows_outermost(a, b):
        c = np.full((len(a), b.shape[1]), np.float32(3e38))
        for i in numba.prange(len(a)):
            best = c[i]
            for k in range(len(b)):
                left, right = a[i, k], b[k]
                for j in range(len(best)):
                    total = left + right[j]
                    best[j] = total if total < best[j] else best[j]
        return c

    return rows_outermost


def min_plus():
    n = 4096 if ON_GPU else 1024
    a, b = RANDOM.random((2, n, n), np.float32)
    if ON_GPU:
        import cupy
        from baselines.on_gpu import PLAIN

        arrays = (cupy.empty((n, n), np.float32), cupy.asarray(a), cupy.asarray(b))
        launch = partial(PLAIN.get_function("min_plus"), (n // 32, n // 8), (32, 8))
        peers = {"CUDA C++": lambda: launch((*arrays, np.int32(n))) or arrays[0]}
    else:
        peers = {"Numba": partial(_min_plus_with_numba(), a, b)}
    rows = slice(None, None, n // 8 + 1)
    expected = np.array([(row[:, None] + b).min(axis=0) for row in a[rows]])
    text = "C[i,j] = min(A[i,k] + B[k,j])"
    _compare(f"min-plus {n}", text, {"A": a, "B": b}, peers, expected, 1e-6, rows)


def radon():
    for n in (200, 1024 if ON_GPU else 512):
        problem = problems.radon(n)
        arguments = dict(zip(("image", "angles", "zs", "mid"), problem.arguments[1:], strict=True))
        peers = {"a Treadle kernel": partial(_by_hand, *tr.to(problem.arguments, DEVICE))}
        _compare(problem.name, RADON, arguments, peers, problem.expected, 1e-4, SAMPLED)


def _by_hand(sino, *arguments):
    workloads.radon(sino, *arguments)
    return sino


def small(calls=2000):
    a, x = RANDOM.random((4, 4), np.float32), RANDOM.random(4, np.float32)
    text = "y[i] = A[i,k] * x[k]"
    product = tr.formula(text)
    runs = {
        "tr.formula": lambda: product(A=a, x=x),
        "tr.compute": lambda: tr.compute(text, A=a, x=x),
        "np.einsum": lambda: np.einsum("ik,k->i", a, x),
    }
    contenders = {label: (run, run) for label, run in runs.items()}
    seconds = timing.checked_medians(
        "small", contenders, a @ x, 1e-6, lambda run: timeit.timeit(run, number=calls) / calls
    )
    for own in ("tr.formula", "tr.compute"):
        timing.record(f"Formula: 4 x 4, `{own}`", seconds[own], "`np.einsum`", seconds["np.einsum"])


if __name__ == "__main__":
    both = [entropy, convolution, min_plus, radon]
    timing.run_chosen([*both, small], both)
