"""NPBench's NumPy programs under `tr.jit`, unchanged, beside NumPy and Numba, or beside CuPy.

`python benchmarks/npbench.py FOLDER [--gpu] [--preset M] [name ...]`, where FOLDER is a checkout of
NPBench (github.com/spcl/npbench). With `TREADLE_THREADS=1` times are processor times, and BLAS
should be given one thread too. With more, Numba's time is the better of serial and parallel.

Each program has a process. Those compile side by side, on preset S, and then are timed in turn.

A time is the median of up to seven calls, and a first call has a new process and an empty cache.
Numba has its default options. For the recorded run of preset M, it had 70 s to compile.
"""

import argparse
import contextlib
import copy
import functools
import inspect
import json
import math
import multiprocessing
import os
import runpy
import signal
import statistics
import tempfile
import time
import warnings
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import numpy as np
import timing

import treadle as tr
from treadle.backends.cpu.pool import thread_count
from treadle.runtime.system import usable_cpus

_CACHE = tempfile.TemporaryDirectory()
_ROUNDS, _TOLERANCE = 7, 1e-5
_PAUSE = 0.04  # seconds, after which the previous contender's threads have stopped spinning
_ALONE = thread_count() == 1 and not timing.ON_GPU

if timing.ON_GPU:
    import cupy
else:
    import numba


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


class Late(BaseException):
    """A peer has used up its time. Numba's compiler would catch an `Exception`."""


@contextlib.contextmanager
def within(seconds: float) -> Iterator[None]:
    def interrupt(*_: object) -> None:
        raise Late

    signal.signal(signal.SIGALRM, interrupt)
    signal.setitimer(signal.ITIMER_REAL, seconds if math.isfinite(seconds) else 0, 0.1)
    try:
        yield
    finally:
        signal.setitimer(signal.ITIMER_REAL, 0)


def timed(
    function: Callable[..., Any], arguments: list[Any], changed: list[int], limit: float = math.inf
) -> tuple[float, list[Any]]:
    """The seconds of one call, and what it returns and leaves in copies of the changed arrays."""
    own = [each.copy() if n in changed else each for n, each in enumerate(arguments)]
    clock = time.process_time if _ALONE else time.perf_counter
    wait = cupy.cuda.Device().synchronize if timing.ON_GPU else int
    wait()
    start = clock()
    try:
        with within(limit):
            start = clock()
            found = function(*own)
            wait()
            seconds = clock() - start
    except Late:
        raise Late(clock() - start) from None
    found = [] if found is None else [*found] if isinstance(found, tuple) else [found]
    found = [cupy.asarray(each) if isinstance(each, tr.Array) else each for each in found]
    return seconds, found + [own[n] for n in changed]


def are_same(found: list[Any], wanted: list[Any]) -> bool:
    for ours, theirs in zip(found, wanted, strict=True):
        size = np.abs(theirs * 1.0).max()
        if not np.abs(ours * 1.0 - theirs).max() <= _TOLERANCE * size and size == size:
            return False
    return True


def placed(values: list[Any]) -> list[Any]:
    moves = np.ndarray if timing.ON_GPU else ()
    return [cupy.asarray(each) if isinstance(each, moves) else each for each in values]


def contenders(program: Program) -> dict[str, Callable[..., Any]]:
    """The second is the reference."""
    if timing.ON_GPU:
        own = program.under(tr.jit(device="cuda"))
        return {"own": own, "CuPy": program.under(lambda f: f, cupy)}
    found = {"own": program.under(tr.jit), "NumPy": program.under(lambda f: f)}
    found["Numba"] = program.under(numba.njit)
    return found if _ALONE else found | {"parallel": program.under(numba.njit(parallel=True))}


class Contest:
    """One program's contenders, compiled. A peer that fails, or compiles for too long, is out."""

    def __init__(self, name: str, options: argparse.Namespace) -> None:
        self.name, self.options = name, options
        program = Program(options.checkout, name, "S")
        given, after = program.arguments, copy.deepcopy(program.arguments)
        program.under(lambda f: f)(*after)
        self.changed = [n for n, a in enumerate(after) if not np.array_equal(a, given[n])]
        wanted = placed(timed(program.under(lambda f: f), given, self.changed)[1])
        self.functions, self.firsts = contenders(program), {}
        if not timing.ON_GPU:
            numba.set_num_threads(1)  # They would spin against the other processes'.
        for label, function in [*self.functions.items()]:
            limit = math.inf if label == "own" else options.compiling
            try:
                self.firsts[label], found = timed(function, placed(given), self.changed, limit)
                if label == "own":
                    if not are_same(found, wanted):
                        raise SystemExit(f"{name} is wrong")
                    for _ in range(2):  # Later calls take a stub, which these make.
                        timed(function, placed(given), self.changed)
            except (Exception, Late) as error:
                if label == "own":
                    raise
                del self.functions[label]
                if isinstance(error, Late):
                    print(f"{name}: {label} did not compile in {limit:g} s", flush=True)
        self.arguments = placed(Program(options.checkout, name, options.preset).arguments)

    def medians(self) -> dict[str, float]:
        """A peer is stopped once it is past both the cutoff and Treadle, and counts as if done."""
        if not timing.ON_GPU:
            numba.set_num_threads(thread_count())
        patience, pause = self.options.patience, 0 if _ALONE or timing.ON_GPU else _PAUSE
        times: dict[str, list[float]] = {label: [] for label in self.functions}
        results = {}
        for _ in range(_ROUNDS):
            for label, taken in times.items():
                is_settled = len(taken) > 1 or sum(taken) > self.options.cutoff  # or else cold
                if is_settled and sum(taken) + pause * len(taken) >= patience:
                    continue
                stops = label in ("NumPy", "CuPy")  # Numba's code cannot be interrupted.
                own = min(times["own"], default=math.inf) if stops else math.inf
                limit, compiled = max(self.options.cutoff, own), tr.stats().compiled
                results.pop(label, None)  # Its memory serves the next call.
                time.sleep(pause)
                try:
                    seconds, results[label] = timed(
                        self.functions[label], self.arguments, self.changed, limit
                    )
                except Late as late:
                    (seconds,) = late.args
                if tr.stats().compiled == compiled:  # An array of over 2 GB gets other code.
                    taken.append(seconds)
        if stopped := times.keys() - results.keys():
            print(f"{self.name}: stopped {', '.join(stopped)}", flush=True)
        checked = [results[label] for label in ("own", "NumPy", "CuPy") if label in results]
        if len(checked) == 2 and not are_same(*checked):
            # Preset S has been checked. At larger ones, nbody and mandelbrot1 are chaotic.
            print(f"{self.name} differs from its peer", flush=True)
        tr.synchronize()
        medians = {label: statistics.median_low(taken) for label, taken in times.items()}
        if "parallel" in medians:
            medians["Numba"] = min(medians.pop("parallel"), medians.get("Numba", math.inf))
        return medians


def serve(name: str, options: argparse.Namespace, cores: Any, line: Any) -> None:
    warnings.simplefilter("ignore")
    os.environ["TREADLE_CACHE_DIR"] = os.path.join(_CACHE.name, name)  # Each starts with nothing.
    with cores:
        contest = Contest(name, options)
    line.send(None)
    line.recv()
    with cores:
        line.send((contest.medians(), contest.firsts))


def measure(names: list[str], options: argparse.Namespace) -> Iterator[tuple[str, Any]]:
    """Each program's median times, and those of its first calls."""
    context = multiprocessing.get_context("fork")
    cores, lines = context.Semaphore(options.jobs), {}
    for name in names:
        lines[name], theirs = context.Pipe()
        context.Process(target=serve, args=(name, options, cores, theirs), daemon=True).start()
        theirs.close()
    for line in lines.values():
        with contextlib.suppress(EOFError):
            line.recv()
    failed = []
    for name, line in lines.items():
        try:
            line.send(None)
            yield name, line.recv()
        except (EOFError, OSError):
            failed.append(name)
    if failed:
        raise SystemExit(f"these failed: {', '.join(failed)}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("checkout", type=Path)
    parser.add_argument("names", nargs="*")
    parser.add_argument("--preset", default="S")
    parser.add_argument("--gpu", action="store_true")
    parser.add_argument("--jobs", type=int, default=usable_cpus(), help="compiling at once")
    parser.add_argument("--patience", type=float, default=2, help="seconds for a contender's calls")
    parser.add_argument("--cutoff", type=float, default=math.inf, help="for one call of a peer")
    parser.add_argument("--compiling", type=float, default=math.inf, help="for a peer's first")
    options = parser.parse_intermixed_args()
    every = sorted(path.stem for path in (options.checkout / "bench_info").glob("*.json"))
    results = {}
    for name, found in measure(options.names or every, options):
        results[name] = times, firsts = found
        gains = (f"{peer} {t / times['own']:.2f}" for peer, t in times.items() if peer != "own")
        first = ", ".join(f"{label} {seconds:.2f}" for label, seconds in firsts.items())
        shown = f"{timing.readable(times['own']):>9}  {', '.join(gains):28}first call: {first}"
        print(f"{name:26}{shown}", flush=True)
    for peer in ("NumPy", "Numba", "CuPy"):
        if both := [(t["own"], t[peer]) for t, _ in results.values() if peer in t]:
            programs = f"{len(both)} NPBench programs, preset {options.preset}"
            programs += ", one thread" * _ALONE
            record = functools.partial(timing.record, peer=peer)
            own, theirs = map(statistics.geometric_mean, zip(*both, strict=True))
            record(f"Geometric mean of {programs}", own, theirs=theirs)
            own, theirs = min(both, key=lambda pair: pair[1] / pair[0])
            record(f"Worst of {programs}", own, theirs=theirs)
    if _ALONE and (both := [(f["own"], f["Numba"]) for _, f in results.values() if "Numba" in f]):
        own, theirs = map(statistics.median, zip(*both, strict=True))
        timing.record(f"Median first call of {len(both)} NPBench programs", own, "Numba", theirs)


if __name__ == "__main__":
    main()
