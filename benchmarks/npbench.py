"""NPBench's NumPy programs under `tr.jit`, unchanged, beside NumPy and Numba, or beside CuPy.

`python benchmarks/npbench.py FOLDER [--gpu] [--preset M] [name ...]`, where FOLDER is a checkout of
NPBench (github.com/spcl/npbench). With `TREADLE_THREADS=1` times are processor times, and BLAS
should be given one thread too. With more, Numba's time is the better of serial and parallel.
"""

import argparse
import copy
import functools
import inspect
import json
import os
import runpy
import statistics
import tempfile
import time
import warnings
from collections.abc import Callable
from pathlib import Path
from typing import Any

os.environ["TREADLE_CACHE_DIR"] = (_CACHE := tempfile.TemporaryDirectory()).name

import numpy as np
import timing

import treadle as tr
from treadle.backends.cpu.pool import thread_count

# A contender is called up to seven times, or until it has taken this long.
_PATIENCE = 2.0
_TOLERANCE = 1e-5


class Program:
    def __init__(self, checkout: Path, name: str, preset: str) -> None:
        about = json.loads((checkout / "bench_info" / f"{name}.json").read_text())["benchmark"]
        stem = checkout / "npbench" / "benchmarks" / about["relative_path"] / about["module_name"]
        self.source, self.entry = f"{stem}_numpy.py", about["func_name"]
        known = dict(about["parameters"][preset])
        if maker := about.get("init"):
            make = runpy.run_path(f"{stem}.py")[maker["func_name"]]
            made, names = make(*map(known.get, maker["input_args"])), maker["output_args"]
            known.update(zip(names, made if len(names) > 1 else [made], strict=True))
        self.arguments = [known[name] for name in about["input_args"]]

    def under(self, decorator: Callable[..., Any], library: Any = np) -> Callable[..., Any]:
        """Its entry, with each function of its file decorated, and `library` for NumPy."""
        names = runpy.run_path(self.source)[self.entry].__globals__
        scope = {**names, "np": library}
        for name, function in names.items():
            if inspect.isfunction(function):
                own = type(function)(function.__code__, scope, name, function.__defaults__)
                scope[name] = decorator(own)
        return scope[self.entry]


def timed(function: Callable[..., Any], arguments: list[Any]) -> tuple[float, list[Any]]:
    """The seconds of one call on copies, and all that it returns or may have changed."""
    own = copy.deepcopy(arguments)
    clock = time.process_time if thread_count() == 1 and not timing.ON_GPU else time.perf_counter
    tr.synchronize()
    start = clock()
    found = function(*own)
    tr.synchronize()
    seconds = clock() - start
    found = [] if found is None else [*found] if isinstance(found, tuple) else [found]
    return seconds, found + [each for each in own if getattr(each, "ndim", 0)]


def require_same(name: str, found: list[Any], wanted: list[Any]) -> None:
    for ours, theirs in zip(found, wanted, strict=True):
        size = abs(theirs * 1.0).max()
        if not abs(ours * 1.0 - theirs).max() <= _TOLERANCE * size and size == size:
            raise SystemExit(f"{name} is wrong")


def contenders(program: Program) -> dict[str, Callable[..., Any]]:
    """The first is the reference."""
    if timing.ON_GPU:
        import cupy

        return {
            "CuPy": program.under(lambda f: f, cupy),
            "own": program.under(tr.jit(device="cuda")),
        }
    import numba

    found = {"NumPy": program.under(lambda f: f), "own": program.under(tr.jit)}
    found["Numba"] = program.under(numba.njit)
    if thread_count() > 1:
        found["parallel"] = program.under(numba.njit(parallel=True))
    return found


def measure(name: str, program: Program) -> tuple[dict[str, float], dict[str, float]]:
    """Each contender's median time, and that of its first call. A peer that fails is left out."""
    arguments, functions = program.arguments, contenders(program)
    if timing.ON_GPU:
        import cupy

        arguments = [cupy.asarray(a) if isinstance(a, np.ndarray) else a for a in arguments]
    firsts, wanted = {}, None
    for label, function in functions.items():
        try:
            firsts[label], found = timed(function, arguments)
            wanted = wanted or found
            require_same(name, found, wanted) if label == "own" else None
        except Exception:
            if label == "own":
                raise
    times: dict[str, list[float]] = {label: [] for label in firsts}
    for _ in range(7):
        for label, taken in times.items():
            if sum(taken) < _PATIENCE:
                time.sleep(
                    0.1 * (thread_count() > 1 and not timing.ON_GPU)
                )  # Others stop spinning.
                taken.append(timed(functions[label], arguments)[0])
    medians = {label: statistics.median(taken) for label, taken in times.items()}
    if "parallel" in medians:
        medians["Numba"] = min(medians.pop("parallel"), medians.get("Numba", np.inf))
    return medians, firsts


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("checkout", type=Path)
    parser.add_argument("names", nargs="*")
    parser.add_argument("--preset", default="S")
    parser.add_argument("--gpu", action="store_true")
    options = parser.parse_intermixed_args()
    warnings.simplefilter("ignore")
    every = sorted(path.stem for path in (options.checkout / "bench_info").glob("*.json"))
    results = {}
    for name in options.names or every:
        results[name] = times, _ = measure(name, Program(options.checkout, name, options.preset))
        gains = (f"{peer} {t / times['own']:.2f}" for peer, t in times.items() if peer != "own")
        print(f"{name:26}{timing.readable(times['own']):>9}  {', '.join(gains)}", flush=True)
    alone = ", one thread" * (thread_count() == 1 and not options.gpu)
    for peer in ("NumPy", "Numba", "CuPy"):
        if both := [(t["own"], t[peer]) for t, _ in results.values() if peer in t]:
            programs = f"{len(both)} NPBench programs, preset {options.preset}{alone}"
            record = functools.partial(timing.record, peer=peer)
            own, theirs = map(statistics.geometric_mean, zip(*both, strict=True))
            record(f"Geometric mean of {programs}", own, theirs=theirs)
            own, theirs = min(both, key=lambda pair: pair[1] / pair[0])
            record(f"Worst of {programs}", own, theirs=theirs)
    if both := [(f["own"], f["Numba"]) for _, f in results.values() if "Numba" in f]:
        own, theirs = map(statistics.median, zip(*both, strict=True))
        timing.record("Median first call of those", own, "Numba", theirs)


if __name__ == "__main__":
    main()
