"""Serial programs under `tr.jit` and `numba.njit`: the first call, and later ones.

`python benchmarks/serial_programs.py [name ...]`. Times are processor times, on one thread.

They are in `tests/serial_cases.py`, and are in the styles of Numba's users.
"""

import os
import pathlib
import statistics
import sys
import tempfile
import time
import types

os.environ.update(
    TREADLE_THREADS="1", TREADLE_CACHE_DIR=(_CACHE := tempfile.TemporaryDirectory()).name
)

import numba
import timing

import treadle as tr

sys.path.append(str(pathlib.Path(__file__).parents[1] / "tests"))
import serial_cases


def with_numba(name):
    """Numba needs a decorator on the helpers too."""
    namespace = dict(vars(serial_cases))
    for key, value in vars(serial_cases).items():
        if isinstance(value, types.FunctionType):
            copy = types.FunctionType(value.__code__, namespace, key, value.__defaults__)
            namespace[key] = numba.njit(copy)
    return namespace[name]


def seconds(function, arguments):
    start = time.process_time()
    function(*arguments)
    return time.process_time() - start


def main(names):
    for decorate in (tr.jit, numba.njit):  # Neither pays for its imports.
        decorate(lambda n: len([0] * n))(1)
    print(f"{'ms':20}{'first call':>12}{'Numba':>8}{'later':>10}{'Numba':>8}{'speed-up':>10}")
    firsts, laters = [], []
    for function, (make, small, large) in serial_cases.CASES.items():
        if names and function.__name__ not in names:
            continue
        both, arguments = (tr.jit(function), with_numba(function.__name__)), make(large)
        first = [1e3 * seconds(each, make(small)) for each in both]
        rounds = [[1e3 * seconds(each, arguments) for each in both] for _ in range(7)]
        ours, theirs = map(statistics.median, zip(*rounds, strict=True))
        firsts.append(first)
        laters.append((ours, theirs))
        times = f"{first[0]:12.0f}{first[1]:8.0f}{ours:10.2f}{theirs:8.2f}"
        print(f"{function.__name__:20}{times}{theirs / ours:10.2f}", flush=True)
    means = [
        [*map(statistics.geometric_mean, zip(*each, strict=True))] for each in (laters, firsts)
    ]
    worst = min(laters, key=lambda pair: pair[1] / pair[0])
    titles = "Geometric mean", "First call, geometric mean", "Worst"
    for title, (own, theirs) in zip(titles, (*means, worst), strict=True):
        timing.record(f"{title} of {len(laters)} serial programs", own / 1e3, "Numba", theirs / 1e3)


if __name__ == "__main__" and not timing.ON_GPU:
    main(sys.argv[1:])
