"""The value and gradient of an ODE's loss, beside the solve alone and beside diffrax.

The loss is on 21 saves of 10 states, by shared weights, for one trajectory or 2¹⁰ (2¹⁴ on a GPU).
Lorenz has 2¹⁶ trajectories and is differentiated by each `rho`, at tolerances of 1e-6, beside
diffrax with `max_steps=128`.
"""

import os
from functools import partial

import numpy as np
import timing
from scipy.integrate import solve_ivp

import treadle as tr
from treadle import ode

os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
TIMES = np.linspace(0, 10, 21)


def community(t, y, p, growth, interaction):
    return y * (growth + interaction @ y)


def network(t, y, p, inner, outer):
    return outer @ np.tanh(inner @ y) - 0.1 * y


def lorenz(t, y, rho):
    return 10 * (y[1] - y[0]), y[0] * (rho - y[2]) - y[1], y[0] * y[1] - 8 / 3 * y[2]


def _loss(f, end, weights, y0):
    return np.sum(ode.solve(f, (0, end), y0, args=weights, t_eval=TIMES * (end / 10)).y ** 2)


def _waiting(function, *arguments):
    def run():
        found = function(*arguments)
        tr.synchronize()
        return found

    return run


def _against_a_solve(name, f, end, weights, y0):
    """The gradient is checked along one direction, by a difference of SciPy's solutions."""
    rng = np.random.default_rng(1)
    along, few = (
        [rng.normal(size=w.shape) * abs(w).mean() for w in weights],
        y0[:2] if y0.ndim == 2 else y0,
    )

    def by_scipy(step):
        moved = None, *(w + step * d for w, d in zip(weights, along, strict=True))
        options = {"args": moved, "t_eval": TIMES * (end / 10), "rtol": 1e-12, "atol": 1e-13}
        return sum(
            np.sum(solve_ivp(f, (0, end), y, "DOP853", **options).y ** 2)
            for y in few.reshape(-1, 10)
        )

    both = tr.value_and_grad(_loss, 2)
    found = tr.to(both(f, end, *tr.to((weights, few), timing.DEVICE))[1], "cpu")
    slope = sum(np.sum(g * d) for g, d in zip(found, along, strict=True))
    if not np.isclose(slope, (by_scipy(1e-6) - by_scipy(-1e-6)) / 2e-6, rtol=1e-3):
        raise SystemExit(f"{name}: the gradient is wrong")
    weights, y0 = tr.to((weights, y0), timing.DEVICE)
    solve = partial(ode.solve, f, (0, end), y0, args=weights, t_eval=TIMES * (end / 10))
    runs = {"gradient": _waiting(both, f, end, weights, y0), "solve": _waiting(solve)}
    seconds = timing.medians({k: partial(timing.wall_seconds, run) for k, run in runs.items()})
    timing.record(f"ODE gradient: {name}", seconds["gradient"], "a solve", seconds["solve"])


def _ten_states(size, f, weights):
    """With 21 saves, and weights that all trajectories share."""
    count = 2**14 if timing.ON_GPU else 2**10
    y0 = np.random.default_rng(2).uniform(0.8, 1.2, (count, 10))
    _against_a_solve(f"{size} parameters, {count:,} trajectories", f, 10.0, weights, y0)
    if not timing.ON_GPU:
        _against_a_solve(f"{size} parameters, one trajectory", f, 30.0, weights, y0[0])


def species():
    skew = np.random.default_rng(0).normal(size=(10, 10))
    interaction = skew - skew.T - 0.01 * np.eye(10)
    _ten_states("110", community, (-interaction.sum(axis=1), interaction))


def neural():
    inner, outer = np.random.default_rng(0).normal(size=(2, 100, 10))
    _ten_states("2,000", network, (inner / 3, outer.T.copy() / 10))


def _squares(rhos, start):
    return np.sum(ode.solve(lorenz, (0, 1), start, rhos, rtol=1e-6, atol=1e-6).y ** 2)


def diffrax(count=2**16):
    from baselines import ensembles_with_diffrax as peer

    def by_scipy(rho):
        found = solve_ivp(lorenz, (0, 1), [1, 0, 0], "DOP853", args=(rho,), rtol=1e-12, atol=1e-13)
        return np.sum(found.y[:, -1] ** 2)

    rhos, checked = np.linspace(0, 21, count), slice(None, None, count // 16)
    expected = np.array([(by_scipy(x + 1e-5) - by_scipy(x - 1e-5)) / 2e-5 for x in rhos[checked]])
    own = _waiting(tr.grad(_squares), *tr.to((rhos, np.eye(3)[0]), timing.DEVICE))
    theirs = partial(peer.lorenz_gradient(1e-6, 1e-6, 128), peer.on_device(rhos))
    contenders = {
        "Treadle": (own, lambda: tr.to(own(), "cpu")[checked]),
        "diffrax": (theirs, lambda: np.array(theirs())[checked]),
    }
    timing.compare("ODE gradient: Lorenz", contenders, expected, 1e-4, timing.wall_seconds)


if __name__ == "__main__":
    timing.run_chosen([species, neural, diffrax], [species, neural, diffrax])
