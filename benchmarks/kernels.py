"""Kernels beside Numba or CUDA C++, and beside themselves with other options.

Numba has float32 literals, and CUDA C++ is `baselines/kernels.cu`. Sizes are for a CPU, then a GPU:

- Radon: n angles, offsets and samples a ray, through a callable object. 512; 1,024, against blocks
  of 128 x 1.
- Mandelbrot: at most 256 iterations, on 2,048².
- Triad: `a = b + s * c`. 2²⁶; 2²⁸.
- Black-Scholes: 4 million calls.
- Tiled matrix product, with shared memory. 1,024²; 4,096².
- Histogram, with shared memory. 2²⁶ bytes; 2²⁸.
- N-body: all pairs. 2¹³ bodies; 2¹⁷.
- Stencil: seven points. 256³; 512³.
- Sparse product: compressed rows of 1 to 32 entries. 2²⁰ rows; 2²².
- Ray marching: three shapes, at most 128 steps. 1,024²; 4,096².
- Deposition: unsorted particles onto 512² cells. 2²³ particles; 2²⁴.
"""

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
OPTIONS = {"`checks=False`": {"checks": False}, "`fma=True`": {"fma": True}}
MEASURED: list[dict[str, float]] = []


def contender(problem, **options):
    out, *inputs = tr.to((problem.arguments[0].copy(), *problem.arguments[1:]), timing.DEVICE)
    return partial(problem.launch(**options), out, *inputs), lambda: tr.to(out, "cpu")[
        problem.checked
    ]


def measure(make):
    if timing.ON_GPU:
        from baselines.on_gpu import peers
    else:
        from baselines.on_cpu import peers

    problem = make(SIZES[make][timing.ON_GPU])
    others = peers(make.__name__, problem)
    contenders = {"own": contender(problem), **others}
    contenders |= {label: contender(problem, **options) for label, options in OPTIONS.items()}
    seconds = timing.checked_medians(problem.name, contenders, problem.expected, problem.tolerance)
    for peer in others:
        timing.record(problem.name, seconds["own"], peer, seconds[peer])
    for label in OPTIONS:
        print(f"{'':32} {timing.readable(seconds[label]):>8}  with {label}")
    MEASURED.append(seconds)


if __name__ == "__main__":
    every = [update_wrapper(partial(measure, make), make) for make in SIZES]
    timing.run_chosen(every, every)
    if len(MEASURED) == len(SIZES):
        own, peer = [*MEASURED[0]][:2]
        means = {
            label: statistics.geometric_mean(seconds[label] for seconds in MEASURED)
            for label in (own, peer, *OPTIONS)
        }
        for label in (peer, *OPTIONS):
            name = f"Geometric mean of the {len(SIZES)} kernels"
            timing.record(name, means[own], label, means[label])
