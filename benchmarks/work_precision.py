"""Draws `docs/work-precision.svg`: the time of one trajectory against its error at the end.

SciPy gets a Numba `f`, and the Brusselator's band or pattern. diffrax is compiled with `jax.jit`.
"""

import statistics
import time
from functools import partial
from pathlib import Path

import diffrax
import jax
import jax.numpy as jnp
import matplotlib.pyplot as plt
import numba
import numpy as np
from scipy.integrate import odeint, solve_ivp
from single_trajectories import PLEIADES, PROBLEMS, brusselator, brusselator_start, hires, pleiades

from treadle import ode

jax.config.update("jax_enable_x64", True)
jax.config.update("jax_platforms", "cpu")
TOLERANCES = 10.0 ** -np.arange(3, 11, 1.5)
COLOURS = {"Treadle": "#1f6fb4", "SciPy": "#d9730d", "diffrax": "#3a9a4a"}


def jax_hires(t, y, p):
    return jnp.stack(hires(t, y, p))


def jax_pleiades(t, y, p):
    gaps = y[:14].reshape(2, 1, 7) - y[:14].reshape(2, 7, 1)
    squares = (gaps**2).sum(axis=0) + jnp.eye(7)
    pulls = jnp.arange(1, 8) * gaps / (squares * jnp.sqrt(squares))
    return jnp.concatenate([y[14:], pulls.sum(axis=2).ravel()])


def jax_brusselator(t, y, alpha):
    w, edge = y.reshape(-1, 2), jnp.array([[1.0, 3.0]])
    (u, v), padded = w.T, jnp.concatenate([edge, w, edge])
    reaction = jnp.stack([1 + u * u * v - 4 * u, 3 * u - u * u * v], axis=1)
    return (reaction + alpha * (len(w) + 1) ** 2 * (padded[2:] - 2 * w + padded[:-2])).ravel()


def solvers(f, jax_f, y0, end, p, atol, own, scipys, solver, band=None):
    """For each library and method, a function of the tolerance."""
    y0, compiled = np.array(y0, float), numba.njit(f)

    def with_treadle(method, rtol):
        return ode.solve(f, (0, end), y0, p, method=method, rtol=rtol, atol=rtol * atol).y

    def with_scipy(method, rtol):
        options = {"args": (p,), "rtol": rtol, "atol": rtol * atol}
        if method == "odeint":
            options |= {"tfirst": True, "mxstep": 10**6, "ml": band, "mu": band}
            return odeint(compiled, y0, [0, end], **options)[-1]
        if band:
            options["jac_sparsity"] = sum(np.eye(len(y0), k=k) for k in range(-band, band + 1))
        return solve_ivp(compiled, (0, end), y0, method, **options).y[:, -1]

    @jax.jit
    def with_diffrax(rtol):
        controller = diffrax.PIDController(rtol=rtol, atol=rtol * atol)
        problem = diffrax.ODETerm(jax_f), solver(), 0.0, end, None, y0, p
        return diffrax.diffeqsolve(*problem, stepsize_controller=controller, max_steps=10**5).ys[-1]

    return {
        **{("Treadle", method): partial(with_treadle, method) for method in own},
        **{("SciPy", method): partial(with_scipy, method) for method in scipys},
        ("diffrax", solver.__name__): lambda rtol: np.asarray(with_diffrax(rtol)),
    }


def seconds(run):
    """The median processor time of seven batches of calls."""
    start = time.perf_counter()
    run()
    calls, times = int(0.01 / (time.perf_counter() - start)) + 1, []
    for _ in range(7):
        start = time.process_time()
        for _ in range(calls):
            run()
        times.append((time.process_time() - start) / calls)
    return statistics.median(times)


def main():
    _, y0, times, atol, *_ = PROBLEMS["HIRES"]
    stiff = ("BDF", "Radau", "rodas5p"), ("odeint", "Radau"), diffrax.Kvaerno5
    smooth = ("DOP853", "tsit5"), ("odeint", "DOP853"), diffrax.Dopri8
    large = brusselator, jax_brusselator, brusselator_start(100), 10.0, 0.02, 1.0
    problems = {
        "HIRES: 8 states, stiff": (hires, jax_hires, y0, times[-1], 0.0, atol, *stiff),
        "Pleiades: 28 states": (pleiades, jax_pleiades, PLEIADES, 3.0, 0.0, 1.0, *smooth),
        "Brusselator: 100 states, stiff": (*large, *stiff, 2),
    }
    plt.rcParams.update({"svg.fonttype": "none", "svg.hashsalt": "", "font.size": 9})
    figure, panels = plt.subplots(1, 3, figsize=(11, 4.4), sharey=True, layout="constrained")
    for panel, (title, problem) in zip(panels, problems.items(), strict=True):
        runs = solvers(*problem)
        expected = [run for (library, _), run in runs.items() if library == "SciPy"][-1](3e-13)
        for ((library, method), run), marker in zip(runs.items(), "os^Dvx", strict=False):
            errors = [abs(run(r) - expected) / (problem[5] + abs(expected)) for r in TOLERANCES]
            errors = np.max(errors, axis=1)
            costs = [1e3 * seconds(partial(run, rtol)) for rtol in TOLERANCES]
            label = f"{library} {method}"
            print(
                title, label, *(f"{e:.0e}: {c:.2f} ms," for e, c in zip(errors, costs, strict=True))
            )
            panel.loglog(errors, costs, marker=marker, ms=4, color=COLOURS[library], label=label)
        panel.set(title=title, xlabel="Greatest relative error at the end")
        panel.grid(alpha=0.3)
        panel.legend(loc="upper center", bbox_to_anchor=(0.5, -0.17), ncols=2, frameon=False)
    panels[0].set_ylabel("Time of the whole call (ms)")
    figure.savefig(Path(__file__).parents[1] / "docs/work-precision.svg", metadata={"Date": None})
    return figure


if __name__ == "__main__":
    main()
