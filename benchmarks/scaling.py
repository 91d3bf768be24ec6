"""How Mandelbrot's speed grows with threads, each pinned process having one on each of its cores.

Hardware threads that share a core share its arithmetic units, so only one of them is used.
"""

import os
import subprocess
import sys
from pathlib import Path

import problems
import timing

SIZE = 2048
_TIMED = "--timed"


def one_cpu_of_each_core() -> list[int]:
    cores = {}
    for cpu in sorted(os.sched_getaffinity(0)):
        siblings = Path(f"/sys/devices/system/cpu/cpu{cpu}/topology/thread_siblings_list")
        cores.setdefault(siblings.read_text(encoding="ascii") if siblings.exists() else cpu, cpu)
    return list(cores.values())


def answer_with_times() -> None:
    """Time a launch for each line of input."""
    problem = problems.mandelbrot(SIZE)
    for _ in sys.stdin:
        print(timing.wall_seconds(lambda: problem.kernel(*problem.arguments)), flush=True)


def timer_on(cpus: list[int]):
    process = subprocess.Popen(
        [sys.executable, __file__, _TIMED],
        env=os.environ | {"TREADLE_THREADS": str(len(cpus))},
        preexec_fn=lambda: os.sched_setaffinity(0, cpus),
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        text=True,
    )

    def timer() -> float:
        print(file=process.stdin, flush=True)
        return float(process.stdout.readline())

    timer()
    return timer


def mandelbrot() -> None:
    if not hasattr(os, "sched_setaffinity"):
        print("mandelbrot: skipped, because this system cannot pin a process to cores")
        return
    cpus = one_cpu_of_each_core()
    seconds = timing.medians({"all": timer_on(cpus), "one": timer_on(cpus[:1])})
    name = "Scaling: Mandelbrot, a thread on each core"
    timing.record(
        name, seconds["all"], "one thread's time over the cores", seconds["one"] / len(cpus)
    )
    print(f"{len(cpus)} cores")


if __name__ == "__main__":
    answer_with_times() if _TIMED in sys.argv else timing.run_chosen([mandelbrot])
