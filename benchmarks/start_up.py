"""The import and the first kernel, beside those of another release.

`python benchmarks/start_up.py FOLDER`, where FOLDER is a checkout of that release. The times are
the processor's, within a new process that has already imported NumPy. The kernel's include the
import, and cold is with an empty cache.
"""

import os
import statistics
import subprocess
import sys
import tempfile
from collections import defaultdict
from pathlib import Path

import timing

HERE = Path(__file__).parent
ROUNDS = 31
PROGRAM = """
import pkgutil, runpy, sys, time, numpy
start = time.process_time()
import treadle
imported = time.process_time()
runpy.run_path(sys.argv.pop(1))
print(treadle.__version__, imported - start, time.process_time() - start)
"""


def started(checkout: Path, cache: str, bytecode: str) -> tuple[str, float, float]:
    """Its version, and the seconds until it is imported and until the kernel has run."""
    variables = {"PYTHONPATH": str(checkout / "src"), "TREADLE_CACHE_DIR": cache}
    variables |= {"PYTHONPYCACHEPREFIX": bytecode, "PYTHONDONTWRITEBYTECODE": ""}
    variables["OPENBLAS_NUM_THREADS"] = "1"  # Its idle threads would count.
    command = [sys.executable, "-c", PROGRAM, HERE / "first_kernel.py", "cpu"]
    version, *times = subprocess.check_output(command, env=os.environ | variables).split()
    return version.decode(), float(times[0]), float(times[1])


def main(other: Path) -> None:
    seconds: dict[tuple[str, Path], list[float]] = defaultdict(list)
    with tempfile.TemporaryDirectory() as bytecode:
        for _ in range(ROUNDS):
            for checkout in (HERE.parent, other):
                with tempfile.TemporaryDirectory() as cache:
                    for state in ("cold", "warm"):
                        version, importing, whole = started(checkout, cache, bytecode)
                        seconds["Start: import", checkout].append(importing)
                        seconds[f"Start: first kernel, {state}", checkout].append(whole)
    for workload in dict.fromkeys(workload for workload, _ in seconds):
        own, theirs = (statistics.median(seconds[workload, each]) for each in (HERE.parent, other))
        timing.record(workload, own, f"Treadle {version}", theirs)


if __name__ == "__main__":
    main(Path(sys.argv[1]))
