"""ODE ensembles beside Numba, plain CUDA and diffrax.

Treadle's time is that of the whole `solve` call. Where steps adapt, its tolerance is the
loosest, in steps of 20%, at which its error is no greater than the peer's.

- Lorenz: 1,000 float32 steps, or float64 to the peer's error at tolerances of 1e-8. A CPU has 2¹⁶
  trajectories, and a GPU 2²⁰. The first solve is timed once.
- Robertson: 2¹⁶ stiff trajectories, to t = 10⁵.
- Tiny: a repeated call with two states, by processor time.
- GPU and CPU: inputs and results are on the host, after eight calls in which the pair measures its
  speeds.
"""

import importlib
import os
import subprocess
import sys
import tempfile
import time
import timeit
from functools import partial

import numpy as np
import timing

import treadle as tr
from treadle import ode

os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
_CHECKED = 32


def lorenz(t, y, rho):
    return 10 * (y[1] - y[0]), y[0] * (rho - y[2]) - y[1], y[0] * y[1] - 8 / 3 * y[2]


def robertson(t, y, k):
    slow, fast = k * y[0] - 1e4 * y[1] * y[2], 3e7 * y[1] ** 2
    return -slow, slow - fast, fast


def _solver(f, end, p, **options):
    return partial(ode.solve, f, (0.0, end), np.array([1, 0, 0], p.dtype), p, **options)


def _sample(y):
    return tr.to(y, "cpu")[:: len(y) // _CHECKED]


def _reference(f, end, p):
    from scipy.integrate import solve_ivp

    options = {"method": "DOP853" if f is lorenz else "LSODA", "rtol": 1e-13, "atol": 1e-16}
    cases = _sample(p).tolist()
    return np.array(
        [solve_ivp(f, (0, end), [1, 0, 0], args=(x,), **options).y[:, -1] for x in cases]
    )


def _seconds(run):
    """As `timing.wall_seconds`, but a long call needs no warming up."""
    time.sleep(0.05)
    for _ in range(2):
        start = time.perf_counter()
        run()
        if (seconds := time.perf_counter() - start) > 0.1:
            break
    return seconds


def _compare(name, own, label, theirs, result, expected, tolerances=None):
    def error(y):
        return np.linalg.norm(_sample(y) - expected) / np.linalg.norm(expected)

    theirs()
    peer, note = error(result()), ""
    for scale in 0.8 ** np.arange(-4, 30) if tolerances else ():
        own = partial(own, rtol=scale * tolerances[0], atol=scale * tolerances[1])
        note = f" at {scale:.2f} of the tolerances"
        if error(own().y) <= peer:
            break
    print(f"{name}: error {error(own().y):.2e}{note}; {label} {peer:.2e}")
    contenders = {
        "Treadle": (own, lambda: _sample(own().y)),
        label: (theirs, lambda: _sample(result())),
    }
    timing.compare(f"ODE: {name}", contenders, expected, min(2 * peer, 1e-4), _seconds)


def cpu(n=2**16):
    from baselines import lorenz_with_numba as peer

    for name, real, options, tolerances, run, settings in (
        ("Lorenz fixed", np.float32, {"dt": 1e-3}, None, peer.fixed, (np.float32(1e-3), 1000)),
        ("Lorenz adaptive", np.float64, {}, (1e-8, 1e-8), peer.adaptive, (1e-8,)),
    ):
        rhos, out = np.linspace(0, 21, n, dtype=real), np.zeros((n, 3), real)
        own = _solver(lorenz, 1.0, rhos, method="dopri5", **options)
        theirs, expected = partial(run, out, rhos, *settings), _reference(lorenz, 1, rhos)
        _compare(name, own, "Numba", theirs, out.view, expected, tolerances)


def gpu(n=2**20):
    import cupy
    from baselines.on_gpu import PLAIN

    def launch(method, *args):
        PLAIN.get_function(f"lorenz_{method}")((n // 128,), (128,), args)
        cupy.cuda.Device().synchronize()

    for name, real, method, options, tolerances, settings in (
        ("Lorenz fixed", "f4", "tsit5", {"dt": 1e-3}, None, (np.float32(1e-3), np.int32(1000))),
        ("Lorenz adaptive", "f8", "dopri5", {}, (1e-8, 1e-8), (np.float64(1e-8),)),
    ):
        rhos, out = np.linspace(0, 21, n, dtype=real), cupy.zeros((n, 3), real)
        own = _solver(lorenz, 1.0, tr.to(rhos, "cuda"), method=method, **options)
        theirs = partial(launch, method, out, cupy.asarray(rhos), np.int32(n), *settings)
        _compare(name, own, "CUDA C++", theirs, out.get, _reference(lorenz, 1, rhos), tolerances)


def stiff(n=2**16):
    from baselines import ensembles_with_diffrax as peer

    rates = np.linspace(0.02, 0.06, n)
    own = _solver(robertson, 1e5, tr.to(rates, "cuda"), method="rodas5p")
    theirs = partial(peer.robertson, peer.on_device(rates))
    result, expected = np.array(theirs()), _reference(robertson, 1e5, rates)
    _compare("Robertson", own, "diffrax", theirs, result.view, expected, (1e-6, 1e-10))


def _on_devices(name, run, devices, expected):
    """The seconds on each, once a pair has had the calls in which it measures its speeds."""
    runs = {label: partial(run, device=device) for label, device in devices.items()}
    for _ in range(8):
        run(device=["cuda", "cpu"])
    contenders = {label: (each, lambda r=each: _sample(r().y)) for label, each in runs.items()}
    return timing.checked_medians(name, contenders, expected, 1e-4, _seconds).values()


def together(cases=((2**20, 1e-3), (2**24, 1e-3), (2**22, 1e-4))):
    """With inputs and results on the host."""
    for n, dt in cases:
        rhos, name = np.linspace(0, 21, n, dtype=np.float32), f"ODE: GPU and CPU, {n:,} by {dt}"
        run, expected = _solver(lorenz, 1.0, rhos, dt=dt), _reference(lorenz, 1, rhos)
        pair, alone = _on_devices(name, run, {"pair": ["cuda", "cpu"], "GPU": "cuda"}, expected)
        timing.record(name, pair, "the GPU alone", alone)


def summed(n=2**13):
    """Large stiff systems, at which a CPU has a good share of a GPU's speed."""
    from single_trajectories import brusselator, brusselator_start

    alphas, y0 = np.linspace(0.01, 0.03, n), brusselator_start(200)
    run = partial(ode.solve, brusselator, (0, 10), y0, method="BDF", atol=1e-6)
    expected = run(_sample(alphas).copy(), rtol=1e-10, atol=1e-10).y
    name = f"ODE: GPU and CPU, {n:,} Brusselators"
    devices = {"pair": ["cuda", "cpu"], "GPU": "cuda", "CPU": "cpu"}
    pair, on_gpu, on_cpu = _on_devices(name, partial(run, alphas), devices, expected)
    timing.record(name, pair, "the GPU alone", on_gpu)
    timing.record(name, pair, "the sum of their rates", 1 / (1 / on_gpu + 1 / on_cpu))


def tiny():
    """The whole of a call that takes a few steps."""
    from scipy.integrate import solve_ivp

    def decay(t, y, rate):
        return -rate * y[0], y[0] - y[1]

    def timer(run):
        assert abs(run() - np.exp(-0.5)) < 1e-3
        return lambda: min(timeit.repeat(run, timer=time.process_time, number=100)) / 100

    call = decay, (0, 1), [1.0, 0.0]
    own, drop_in, theirs = timing.medians(
        {
            "solve": timer(lambda: ode.solve(*call, 0.5).y[0]),
            "solve_ivp": timer(lambda: ode.solve_ivp(*call, args=(0.5,)).y[0, -1]),
            "SciPy": timer(lambda: solve_ivp(*call, args=(0.5,)).y[0, -1]),
        }
    ).values()
    timing.record("ODE: tiny solve", own, "SciPy", theirs)
    timing.record("ODE: tiny solve_ivp", drop_in, "SciPy", theirs)


def first():
    """The first call in a new process with empty caches, after imports and the device's start."""
    importlib.import_module("diffrax")

    def seconds(library):
        with tempfile.TemporaryDirectory() as cache:
            environment = {**os.environ, "TREADLE_CACHE_DIR": cache, "CUDA_CACHE_DISABLE": "1"}
            command = [sys.executable, __file__, "--first", library]
            return float(subprocess.check_output(command, env=environment))

    timing.record("ODE: first solve", seconds("Treadle"), "diffrax", seconds("diffrax"))


def _first_call(library):
    rhos = np.linspace(0, 21, 1024)
    if library == "Treadle":
        run = _solver(lorenz, 1.0, tr.to(rhos, "cuda"), rtol=1e-8, atol=1e-8)
    else:
        from baselines import ensembles_with_diffrax as peer

        run = partial(peer.lorenz, peer.on_device(rhos).block_until_ready())
    start = time.perf_counter()
    run()
    print(time.perf_counter() - start)


if __name__ == "__main__":
    if sys.argv[1:2] == ["--first"]:
        _first_call(sys.argv[2])
    else:
        timing.run_chosen([cpu, tiny], [gpu, stiff, together, summed, first])
