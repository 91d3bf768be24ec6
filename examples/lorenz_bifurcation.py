"""Draws the bifurcation diagram of Lorenz's equations: the peaks of z, against rho.

Run `python examples/lorenz_bifurcation.py [picture.png]`. It uses a GPU if there is one.
"""

import sys

import numpy as np

from treadle import ode


def lorenz(t, state, rho):
    x, y, z = state
    return 10 * (y - x), x * (rho - z) - y, x * y - 8 / 3 * z


def climb(t, state, rho):
    """The rate of z, which falls through zero at each peak. It ignores the start-up transient."""
    return lorenz(t, state, rho)[2] if t > 40 else -1.0


def peaks(rhos, count=64, device="auto"):
    """The heights of `count` peaks for each rho."""
    peak = ode.Event(climb, direction=-1, terminal=count)
    sol = ode.solve(lorenz, (0, 200), [1, 0, 0], rhos, rtol=1e-8, events=peak, device=device)
    return sol.events[0].y[..., 2]


def draw(rhos, heights, path):
    from matplotlib.figure import Figure

    figure = Figure(figsize=(10, 6), layout="constrained")
    axes = figure.subplots()
    axes.plot(rhos.repeat(heights.shape[1]), (heights / rhos[:, None]).ravel(), "k,", alpha=0.15)
    axes.set(xlabel="rho", ylabel="peaks of z / rho", title="Lorenz's equations")
    figure.savefig(path, dpi=150)


def main(path="lorenz_bifurcation.png", count=8000):
    rhos = np.linspace(25, 325, count)
    heights = peaks(rhos)
    draw(rhos, heights, path)
    print(f"drew {np.isfinite(heights).sum():,} peaks in {path}")


if __name__ == "__main__":
    main(*sys.argv[1:2])
