"""Kernels beside Numba or CUDA C++, and beside themselves without bounds checks."""

import statistics
from functools import partial, update_wrapper

import problems
import timing

import treadle as tr

# The sizes on a CPU and on a GPU.
SIZES = {
    problems.radon: (512, 1024),
    problems.mandelbrot: (2048, 2048),
    problems.triad: (2**26, 2**28),
    problems.black_scholes: (4_000_000, 4_000_000),
    problems.matmul: (1024, 4096),
    problems.histogram: (2**26, 2**28),
    problems.nbody: (2**13, 2**17),
    problems.stencil: (256, 512),
    problems.sparse_product: (2**20, 2**22),
    problems.ray_march: (1024, 4096),
    problems.deposit: (2**23, 2**24),
}
MEASURED: list[dict[str, float]] = []


def contender(problem, checks=True):
    out, *inputs = tr.to((problem.arguments[0].copy(), *problem.arguments[1:]), timing.DEVICE)
    return partial(problem.launch(checks), out, *inputs), lambda: tr.to(out, "cpu")[problem.checked]


def measure(make):
    if timing.ON_GPU:
        from baselines.on_gpu import peers
    else:
        from baselines.on_cpu import peers

    problem = make(SIZES[make][timing.ON_GPU])
    others = peers(make.__name__, problem)
    contenders = {"own": contender(problem), "unchecked": contender(problem, False), **others}
    seconds = timing.checked_medians(problem.name, contenders, problem.expected, problem.tolerance)
    for peer in others:
        timing.record(problem.name, seconds["own"], peer, seconds[peer])
    print(f"{'':32} {timing.readable(seconds['unchecked']):>8}  with checks=False")
    MEASURED.append(seconds)


if __name__ == "__main__":
    every = [update_wrapper(partial(measure, make), make) for make in SIZES]
    timing.run_chosen(every, every)
    if len(MEASURED) == len(SIZES):
        own, unchecked, theirs = (
            statistics.geometric_mean([*seconds.values()][n] for seconds in MEASURED)
            for n in range(3)
        )
        name = f"Geometric mean of the {len(SIZES)} kernels"
        timing.record(name, own, [*MEASURED[0]][2], theirs)
        timing.record(name, own, "`checks=False`", unchecked)
