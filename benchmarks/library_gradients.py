"""Gradients through interpolators and formulas, beside hand-written adjoints and each other."""

import math
from functools import partial

import numpy as np
import timing
import workloads
from problems import RANDOM
from timing import DEVICE, ON_GPU

import treadle as tr
from treadle.interp import Interpolator


def _compare(name, runs, tolerance):
    """The last of the runs is the reference."""
    contenders = {
        label: (run, lambda run=run: np.asarray(tr.to(run(), "cpu"), np.float64))
        for label, run in runs.items()
    }
    timing.compare(name, contenders, [*contenders.values()][-1][1](), tolerance)


@tr.kernel
def _spread(sino, gradient, image, angles, zs, mid):
    t, s = tr.index()
    sin, cos = math.sin(angles[t]), math.cos(angles[t])
    for z in zs:
        y, x = zs[s] * sin - z * cos + mid, zs[s] * cos + z * sin + mid
        image.add_adjoint(gradient, sino[t, s], y, x)


def _projected(values, angles, zs):
    sino = np.empty((len(angles), len(zs)), values.dtype)
    workloads.radon(sino, Interpolator(values, outside=0.0), angles, zs, len(zs) // 2)
    return sino


@tr.jit
def _pulled_back(values, sino, angles, zs):
    return tr.vjp(lambda values: _projected(values, angles, zs), values)[1](sino)[0]


def _misfit(values, sino, angles, zs):
    return 0.5 * np.sum((_projected(values, angles, zs) - sino) ** 2)


def radon():
    n = 1024 if ON_GPU else 256
    values, sino = RANDOM.random((2, n, n), np.float32)
    angles = np.linspace(0, np.pi, n, endpoint=False, dtype=np.float32)
    given = tr.to((values, sino, angles, np.arange(-n // 2, n // 2, dtype=np.float32)), DEVICE)
    values, sino, angles, zs = given
    image, forward = Interpolator(values, outside=0.0), tr.empty((n, n), np.float32, device=DEVICE)

    def adjoint(weights):
        gradient = tr.zeros((n, n), np.float32, device=DEVICE)
        _spread(weights, gradient, image, angles, zs, n // 2)
        return gradient

    def by_hand():
        workloads.radon(forward, image, angles, zs, n // 2)
        return adjoint(forward - sino)

    runs = {"Treadle": partial(tr.grad(_misfit), *given), "a hand-written adjoint": by_hand}
    _compare(f"Gradient of Radon {n}'s misfit", runs, 1e-4)
    runs = {
        "Treadle": partial(_pulled_back, *given),
        "a hand-written adjoint": partial(adjoint, sino),
    }
    _compare(f"Pullback of Radon {n}", runs, 1e-4)


def _same(value):
    return value


def _planned_and_compiled(name, text, x, w):
    """A formula that calls a function, even one that does nothing, is compiled in."""
    planned, compiled = tr.formula(text.replace("f(", "(")), tr.formula(text)
    x, w = tr.to((x, w), DEVICE)
    by_planner = tr.grad(lambda x, w: np.sum(planned(x=x, w=w) ** 2))
    by_compiler = tr.grad(lambda x, w: np.sum(compiled(x=x, w=w, f=_same) ** 2))
    runs = {"Treadle": partial(by_planner, x, w), "compiled in": partial(by_compiler, x, w)}
    _compare(f"Gradient of a formula: {name}", runs, 1e-3)


def formulas():
    x, w = RANDOM.random((2, 512, 512), np.float32)
    _planned_and_compiled("matrix product", "y[i,j] = f(x[i,k]) * w[k,j]", x, w)
    _planned_and_compiled("5 x 5 convolution", "y[i,j] = f(x[i+a,j+b]) * w[a,b]", x, w[:5, :5])
    _planned_and_compiled(
        "distances", "y[i,j] = sqrt(sum((f(x[i,k]) - w[j,k])**2))", x[:, :16], w[:, :16]
    )
    _planned_and_compiled("sum of X log W.T", "y = f(x[i,j]) * log(w[j,i] + 1)", x, w)


if __name__ == "__main__":
    timing.run_chosen([radon, formulas], [radon, formulas])
