"""A value with its gradient, beside the value alone, and beside JAX and Warp's tape.

With `TREADLE_THREADS=1` times are processor times. Warp's CPU has one thread, and so should JAX.

The gradient is by both arguments, in float64. On a CPU and a GPU, the workloads are 100 steps of a
spring mesh (128², 1,024²), 100 of a diffusion as NumPy in place and as a kernel (256², 2,048²), and
10 of all-pairs gravity (1,024 and 16,384 bodies). JAX uses `scan`, and Warp's arrays are made
beforehand.
"""

import functools
import importlib.util
import math
import sys
import time

import numpy as np
import timing

import treadle as tr
from treadle.backends.cpu.pool import thread_count

_STEPS, _DT, _SOFTENING = 100, 0.01, 0.1
_NEIGHBOURS = ((0, 1), (1, 0), (0, -1), (-1, 0))


@tr.kernel
def cloth_step(new_x, new_v, x, v, stiffness):
    i, j = tr.index()
    here, force = tr.vector(x[i, j], 3), np.zeros(3)
    for di, dj in _NEIGHBOURS:
        if 0 <= i + di < x.shape[0] and 0 <= j + dj < x.shape[1]:
            d = x[i + di, j + dj] - here
            force += stiffness[i, j] * (1 - 1 / math.sqrt(d @ d)) * d
    new_v[i, j] = speed = v[i, j] + _DT * force
    new_x[i, j] = here + _DT * speed


def spring_mesh(stiffness, x):
    v = np.zeros_like(x)
    for _ in range(_STEPS):
        new_x, new_v = np.empty_like(x), np.empty_like(x)
        cloth_step.over(stiffness.shape)(new_x, new_v, x, v, stiffness)
        x, v = new_x, new_v
    return np.sum(v**2)


@tr.kernel
def diffuse(new, u, diffusivity):
    i, j = tr.index()
    if 0 < i < u.shape[0] - 1 and 0 < j < u.shape[1] - 1:
        around = u[i - 1, j] + u[i + 1, j] + u[i, j - 1] + u[i, j + 1]
        new[i, j] = u[i, j] + diffusivity[i, j] * (around - 4 * u[i, j])
    else:
        new[i, j] = u[i, j]


def stencil_kernel(diffusivity, u):
    for _ in range(_STEPS):
        new = np.empty_like(u)
        diffuse.over(u.shape)(new, u, diffusivity)
        u = new
    return np.sum(u**2)


def stencil(diffusivity, start):
    u = start.copy()
    for _ in range(_STEPS):
        around = u[:-2, 1:-1] + u[2:, 1:-1] + u[1:-1, :-2] + u[1:-1, 2:]
        u[1:-1, 1:-1] += diffusivity[1:-1, 1:-1] * (around - 4 * u[1:-1, 1:-1])
    return np.sum(u**2)


@tr.kernel
def attract(acceleration, x, mass):
    i = tr.index()
    here, total = tr.vector(x[i], 3), np.zeros(3)
    for j in range(len(x)):
        d = x[j] - here
        inverse = 1 / math.sqrt(d @ d + _SOFTENING)
        total += mass[j] * inverse * inverse * inverse * d
    acceleration[i] = total


def n_body(mass, x):
    v = np.zeros_like(x)
    for _ in range(10):
        acceleration = np.empty_like(x)
        attract.over(len(x))(acceleration, x, mass)
        v = v + _DT * acceleration
        x = x + _DT * v
    return np.sum(v**2)


def workloads():
    """Each is differentiated by both of its arguments."""
    rng = np.random.default_rng(0)
    mesh, grid, bodies = (1024, 2048, 16384) if timing.ON_GPU else (128, 256, 1024)
    flat = np.stack([*np.indices((mesh, mesh)), np.zeros((mesh, mesh))], axis=-1)
    yield spring_mesh, 50 + rng.random((mesh, mesh)), flat + 0.1 * rng.random(flat.shape)
    for form in (stencil, stencil_kernel):
        yield form, 0.1 + 0.1 * rng.random((grid, grid)), rng.random((grid, grid))
    yield n_body, rng.random(bodies) / bodies, rng.random((bodies, 3))


def seconds(run):
    if thread_count() > 1 and not timing.ON_GPU:
        return timing.wall_seconds(run)
    clock = time.perf_counter if timing.ON_GPU else time.process_time
    start = clock()
    run()
    tr.synchronize()
    return clock() - start


def peers():
    import gradient_peers

    found = {"JAX": ("jax", gradient_peers.with_jax), "Warp": ("warp", gradient_peers.with_warp)}
    wanted = (pair for pair in found.items() if "--alone" not in sys.argv)
    return {name: make for name, (package, make) in wanted if importlib.util.find_spec(package)}


def main():
    for function, *given in workloads():
        name, arguments = function.__name__.replace("_", " "), tr.to(given, timing.DEVICE)
        if {*sys.argv[1:]} - {"--gpu", "--alone"} and function.__name__ not in sys.argv:
            continue
        both = functools.partial(tr.value_and_grad(function, (0, 1)), *arguments)
        runs = {"own": both, "Value alone": functools.partial(tr.jit(function), *arguments)}
        value, gradients = tr.to(both(), "cpu")
        assert np.isclose(runs["Value alone"](), value)
        for peer, make in peers().items():
            runs[peer] = make(function.__name__.removesuffix("_kernel"), *given)
            for ours, theirs in zip(gradients, runs[peer](), strict=True):
                theirs = theirs.numpy() if peer == "Warp" else np.asarray(theirs)
                np.testing.assert_allclose(ours, theirs, atol=1e-8 * np.abs(ours).max())
        times = timing.medians(
            {label: functools.partial(seconds, run) for label, run in runs.items()}
        )
        for peer in (label for label in times if label != "own"):
            timing.record(f"Gradient: {name}", times["own"], peer, times[peer])


if __name__ == "__main__":
    main()
