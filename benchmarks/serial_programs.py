"""Serial programs under `tr.jit` and `numba.njit`: the first call, and later ones.

    python benchmarks/serial_programs.py [names]

Times are processor time, so set TREADLE_THREADS=1, and TREADLE_CACHE_DIR to an empty folder.
"""

import pathlib
import statistics
import sys
import time
import types

import numba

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
    ratios = []
    for function, (make, small, large) in serial_cases.CASES.items():
        if names and function.__name__ not in names:
            continue
        both, arguments = (tr.jit(function), with_numba(function.__name__)), make(large)
        first = [1e3 * seconds(each, make(small)) for each in both]
        rounds = [[1e3 * seconds(each, arguments) for each in both] for _ in range(7)]
        ours, theirs = map(min, zip(*rounds, strict=True))
        ratios.append((first[1] / first[0], theirs / ours))
        times = f"{first[0]:12.0f}{first[1]:8.0f}{ours:10.2f}{theirs:8.2f}"
        print(f"{function.__name__:20}{times}{theirs / ours:10.2f}", flush=True)
    first, later = (statistics.geometric_mean(each) for each in zip(*ratios, strict=True))
    print(f"Geometric means of the speed-ups: first call {first:.1f}, later {later:.2f}")


if __name__ == "__main__":
    main(sys.argv[1:])
