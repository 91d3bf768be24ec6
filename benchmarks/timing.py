"""Times contenders against each other: interleaved, in one process, as medians."""

import statistics
import sys
import time
from collections.abc import Callable, Mapping
from pathlib import Path

import numpy as np

sys.path.insert(0, str(Path(__file__).parents[1] / "examples"))  # Some workloads are examples.

ROUNDS = 9

Run = Callable[[], object]


def wall_seconds(run: Run) -> float:
    """Time one call, once the previous contender's threads have stopped spinning."""
    time.sleep(0.15)
    for _ in range(2):  # The first wakes the threads, which is nothing beside a long call.
        start = time.perf_counter()
        run()
        seconds = time.perf_counter() - start
        if seconds > 0.5:
            break
    return seconds


def compare(
    name: str,
    contenders: Mapping[str, tuple[Run, Callable[[], np.ndarray]]],
    expected: np.ndarray,
    tolerance: float,
    measure: Callable[[Run], float] = wall_seconds,
) -> None:
    """Check each contender's result, time them in turn, and print ratios to the first."""
    for label, (run, result) in contenders.items():
        run()
        error = np.linalg.norm(result() - expected) / np.linalg.norm(expected)
        if not error <= tolerance:
            raise SystemExit(f"{name}: {label} is wrong, with a relative error of {error:.1e}")
    rounds = [[measure(run) for run, _ in contenders.values()] for _ in range(ROUNDS)]
    own, *others = (statistics.median(column) for column in zip(*rounds, strict=True))
    first, *labels = contenders
    peers = "".join(
        f"  {label} {1e3 * seconds:9.3f} ms (speed {seconds / own:.2f}x, time {own / seconds:.2f}x)"
        for label, seconds in zip(labels, others, strict=True)
    )
    print(f"{name:14} {first} {1e3 * own:9.3f} ms{peers}", flush=True)


def run_chosen(workloads: list[Callable[[], None]]) -> None:
    """Run the workloads named on the command line, or all of them."""
    known = {workload.__name__: workload for workload in workloads}
    for name in sys.argv[1:] or known:
        if name not in known:
            raise SystemExit(f"unknown workload {name!r}: choose from {', '.join(known)}")
        known[name]()
