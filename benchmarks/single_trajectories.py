"""One trajectory of a stiff or a large system beside SciPy with a Numba `f`, and many on a GPU.

Times are of whole calls, at equal error: each solver's tolerance is the loosest, in steps of 20%,
at which its error is no greater than that of `odeint` at 1e-6. Each side has its best method.
"""

import ctypes
import sys
import time
import tracemalloc
from functools import partial
from pathlib import Path

import numba
import numpy as np
import timing
from scipy.integrate import odeint, solve_ivp

import treadle as tr
from treadle import ode
from treadle.ode import sparsity

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))
from stiff_problems import PROBLEMS, REACTIONS, hires

RTOL = 1e-6


def brusselator(t, y, alpha):
    """Hairer and Wanner's, on a line. Its two fields alternate, so that its Jacobian is a band."""
    n = len(y) // 2
    c, dy = alpha * (n + 1) ** 2, np.empty_like(y)
    for i in range(n):
        u, v = y[2 * i], y[2 * i + 1]
        left_u, left_v = (y[2 * i - 2], y[2 * i - 1]) if i > 0 else (1.0, 3.0)
        right_u, right_v = (y[2 * i + 2], y[2 * i + 3]) if i < n - 1 else (1.0, 3.0)
        dy[2 * i] = 1 + u * u * v - 4 * u + c * (left_u - 2 * u + right_u)
        dy[2 * i + 1] = 3 * u - u * u * v + c * (left_v - 2 * v + right_v)
    return dy


def brusselator_start(size):
    x = np.arange(1, size // 2 + 1) / (size // 2 + 1)
    return np.c_[1 + np.sin(2 * np.pi * x), 3 + 0 * x].ravel()


def heat(t, y, side):
    u = y.reshape(side)
    around = np.roll(u, 1, 0) + np.roll(u, -1, 0) + np.roll(u, 1, 1) + np.roll(u, -1, 1)
    return (100 * (around - 4 * u) + u - u**3).ravel()


def pleiades(t, y, p):
    dy = np.zeros(28)
    dy[:14] = y[14:]
    for i in range(7):
        for j in range(7):
            if j != i:
                dx, dz = y[j] - y[i], y[7 + j] - y[7 + i]
                square = dx * dx + dz * dz
                pull = (j + 1) / (square * np.sqrt(square))
                dy[14 + i] += pull * dx
                dy[21 + i] += pull * dz
    return dy


# fmt: off
PLEIADES = np.array([
    3, 3, -1, -3, 2, -2, 2, 3, -3, 2, 0, 0, -4, 4,
    0, 0, 0, 0, 0, 1.75, -1.5, 0, 0, 0, -1.25, 1, 0, 0,
])
# fmt: on
CONSTANTS = np.array([constant for constant, _, _ in REACTIONS])
TAKEN, MADE = (np.array([(*r[n], 0, 0)[:3] for r in REACTIONS]) - 1 for n in (1, 2))


def pollution(t, y, p):
    """For Numba, which cannot loop over tuples of different lengths."""
    rates = np.zeros(21)
    for n in range(25):
        rate = CONSTANTS[n] * y[TAKEN[n, 0]] * (y[TAKEN[n, 1]] if TAKEN[n, 1] >= 0 else 1.0)
        for k in range(3):
            rates[TAKEN[n, k]] -= rate
            rates[MADE[n, k]] += rate
    return rates[:20]


def _seconds(run):
    """Processor time, which a busy machine disturbs less. One trajectory takes one thread."""
    run()
    start = time.thread_time()
    run()
    return time.thread_time() - start


def _at_error(solve, error, goal):
    """The call at the loosest tolerance from which three in a row meet the goal."""
    met = []
    for rtol in 1000 * RTOL * 0.8 ** np.arange(80):
        met = [*met, rtol] if error(solve(rtol)) <= goal else []
        if len(met) == 3:
            return partial(solve, met[0])
    raise SystemExit("no tolerance meets the goal")


def _compare(name, f, peers_f, y0, end, p, atol, methods, peers=(), **band):
    y0, compiled = np.array(y0, float), numba.njit(peers_f)

    def with_odeint(rtol):
        options = {"rtol": rtol, "atol": rtol * atol, "tfirst": True, "mxstep": 10**6}
        return odeint(compiled, y0, [0, end], (p,), **options, **band)[-1]

    def with_scipy(method, rtol):
        options = {"args": (p,), "rtol": rtol, "atol": rtol * atol}
        return solve_ivp(compiled, (0, end), y0, method, **options).y[:, -1]

    def own(method, rtol):
        return ode.solve(f, (0, end), y0, p, method=method, rtol=rtol, atol=rtol * atol).y

    def error(y):
        return (abs(y - expected) / (atol + abs(expected))).max()

    expected = with_odeint(1e-12)
    goal = error(with_odeint(RTOL))
    runs = {"odeint": partial(with_odeint, RTOL)}
    runs |= {f"SciPy's {m}": _at_error(partial(with_scipy, m), error, goal) for m in peers}
    runs |= {m: _at_error(partial(own, m), error, goal) for m in methods}
    times = timing.medians({label: partial(_seconds, run) for label, run in runs.items()})
    print(f"{name}: error {goal:.1e};", *(f"{k} {timing.readable(t)};" for k, t in times.items()))
    peer = min(times.keys() - set(methods), key=times.get)
    timing.record(f"ODE: one {name}", min(map(times.get, methods)), peer, times[peer])


def brusselators():
    for size in (100, 1000):
        problem = brusselator, brusselator, brusselator_start(size), 10.0, 0.02, 1.0
        methods = "BDF", "Radau", "LSODA", "rodas5p"
        _compare(f"Brusselator of {size:,}", *problem, methods, ml=2, mu=2)


def classics():
    stiff = "BDF", "Radau", "LSODA", "rodas5p"
    for name, peers_f in (("HIRES", hires), ("Pollution", pollution)):
        f, y0, times, atol, *_ = PROBLEMS[name]
        _compare(name, f, peers_f, y0, times[-1], 0.0, atol, stiff, ("LSODA", "Radau"))
    explicit = "DOP853", "tsit5", "vern7", "LSODA"
    _compare("Pleiades", pleiades, pleiades, PLEIADES, 3.0, 0.0, 1.0, explicit, ("DOP853",))


def memory():
    """What a solve adds to the process at its peak, once it is compiled. Linux only."""
    if sys.platform != "linux":
        return

    def status(field):
        lines = Path("/proc/self/status").read_text().splitlines()
        return next(int(line.split()[1]) for line in lines if line.startswith(field)) * 1024

    cases = [("Brusselator", brusselator, brusselator_start(n), 0.02) for n in (1000, 10_000)]
    for side in (32, 100):
        y0 = np.random.default_rng(0).normal(size=side * side)
        cases.append(("grid", lambda t, y, p, side=side: heat(t, y, (side, side)), y0, None))
    for name, f, y0, p in cases:
        run = partial(ode.solve, f, (0, 10), y0, p, method="BDF", atol=RTOL)
        run()
        sparsity._FOUND.clear()
        tracemalloc.start()
        run()
        kept, analysis = tracemalloc.get_traced_memory()
        tracemalloc.stop()
        ctypes.CDLL(None).malloc_trim(0)
        Path("/proc/self/clear_refs").write_text("5")
        before, start = status("VmRSS"), time.perf_counter()
        run()
        seconds, peak = time.perf_counter() - start, status("VmHWM") - before
        print(
            f"{name} of {len(y0):,}: {timing.readable(seconds)}; solve {peak / 1e6:.1f} MB, "
            f"pattern {kept / 1e6:.1f} MB, its analysis {analysis / 1e6:.1f} MB; "
            f"one dense Jacobian {len(y0) ** 2 * 8 / 1e6:.0f} MB"
        )


def many(n=4096):
    alphas, y0 = np.linspace(0.01, 0.03, n), brusselator_start(200)
    run = partial(ode.solve, brusselator, (0, 10), y0, method="BDF", atol=RTOL)
    there, expected = tr.to(alphas, "cuda"), run(alphas[::128], rtol=1e-10, atol=1e-10).y
    contenders = {
        "Treadle": (partial(run, there), lambda: tr.to(run(there).y, "cpu")[::128]),
        "all cores": (partial(run, alphas), lambda: run(alphas).y[::128]),
    }
    name = f"ODE: {n:,} Brusselators of 200"
    timing.compare(name, contenders, expected, 1e-4, timing.wall_seconds)


if __name__ == "__main__":
    timing.run_chosen([brusselators, classics, memory], [many])
