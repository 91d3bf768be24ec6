"""Times contenders against each other: interleaved, in one process, as medians.

A script measures the CPU, or with `--gpu` the GPU. Other arguments name the workloads to run.

On a CPU each timing follows a pause and 3 ms of calls, which wake the threads.
"""

import json
import os
import statistics
import sys
import time
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path

import numpy as np

sys.path.insert(0, str(Path(__file__).parents[1] / "examples"))  # Some workloads are examples.

ROUNDS = 9
ON_GPU = "--gpu" in sys.argv
DEVICE = "cuda" if ON_GPU else "cpu"
# Names the file to which `report.py` has the figures appended.
FIGURES = "TREADLE_BENCH_FIGURES"
_GPU_LAUNCHES, _WAKING_SECONDS = 5, 0.003
_OPTIONAL_PEERS = ("cupy", "diffrax", "jax", "torch", "triton")

Run = Callable[[], object]


def wall_seconds(run: Run) -> float:
    """Time one call, once the previous contender's threads have stopped spinning."""
    time.sleep(0.15)
    awake = None  # The first calls wake the threads, which is nothing beside a long call.
    while True:
        start = time.perf_counter()
        run()
        end = time.perf_counter()
        if end - start > 0.5 or (awake and start > awake):
            return end - start
        awake = awake or start + _WAKING_SECONDS


def gpu_seconds(run: Run) -> float:
    """Time launches between events, queued behind another so that the GPU never waits."""
    import cupy

    start, stop = cupy.cuda.Event(), cupy.cuda.Event()
    run()
    start.record()
    for _ in range(_GPU_LAUNCHES):
        run()
    stop.record()
    stop.synchronize()
    return cupy.cuda.get_elapsed_time(start, stop) / 1e3 / _GPU_LAUNCHES


def readable(seconds: float) -> str:
    """A time to three figures."""
    seconds = float(f"{seconds:.3g}")
    unit, scale = ("s", 1) if seconds >= 1 else ("ms", 1e3) if seconds >= 1e-3 else ("µs", 1e6)
    return f"{seconds * scale:#.3g}".removesuffix(".") + f" {unit}"


def record(workload: str, own: float, peer: str, theirs: float) -> None:
    """Report Treadle's seconds and a peer's."""
    ratios = f"speed {theirs / own:.2f}x, time {own / theirs:.2f}x"
    print(f"{workload:32} {readable(own):>8}  {peer} {readable(theirs)} ({ratios})", flush=True)
    if FIGURES in os.environ:
        with open(os.environ[FIGURES], "a", encoding="utf-8") as file:
            print(json.dumps([workload, own, peer, theirs]), file=file)


def medians(timers: Mapping[str, Callable[[], float]]) -> dict[str, float]:
    """The median of the seconds that each gives, when they are called in turn."""
    rounds = [[timer() for timer in timers.values()] for _ in range(ROUNDS)]
    return dict(zip(timers, map(statistics.median, zip(*rounds, strict=True)), strict=True))


def checked_medians(
    name: str,
    contenders: Mapping[str, tuple[Run, Callable[[], np.ndarray]]],
    expected: np.ndarray,
    tolerance: float,
    measure: Callable[[Run], float] = gpu_seconds if ON_GPU else wall_seconds,
) -> dict[str, float]:
    """A contender is a call and a way to get its result, which is checked before any is timed."""
    for label, (run, result) in contenders.items():
        run()
        error = np.linalg.norm(result() - expected) / np.linalg.norm(expected)
        if not error <= tolerance:
            raise SystemExit(f"{name}: {label} is wrong, with a relative error of {error:.1e}")
    return medians({label: lambda r=run: measure(r) for label, (run, _) in contenders.items()})


def compare(name: str, *arguments) -> None:
    """Record the first of `checked_medians`' contenders against each of the others."""
    (_, own), *peers = checked_medians(name, *arguments).items()
    for peer, theirs in peers:
        record(name, own, peer, theirs)


def run_chosen(cpu: Sequence[Callable[[], None]], gpu: Sequence[Callable[[], None]] = ()) -> None:
    """Run the workloads named on the command line, or all of the device's."""
    known = {workload.__name__: workload for workload in (gpu if ON_GPU else cpu)}
    named = [argument for argument in sys.argv[1:] if argument != "--gpu"]
    for name in named or known:
        if name not in known:
            raise SystemExit(f"unknown workload {name!r}: choose from {', '.join(known)}")
        try:
            known[name]()
        except ModuleNotFoundError as error:
            if named or error.name not in _OPTIONAL_PEERS:
                raise
            print(f"{name}: skipped, because {error.name} is not installed")
