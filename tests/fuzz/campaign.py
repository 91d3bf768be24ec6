"""Compares many generated kernels with CPython, in worker processes that may crash or hang.

    PYTHONPATH=src python tests/fuzz/campaign.py --programs 20000 --workers 16 --seed 0

Programs have consecutive seeds, so `--programs 1 --seed N` repeats the failure of seed N. Those of
`--generator numbers` test arithmetic and control flow, those of `sharing` test items that share
memory, and those of `state` test mutation, aliasing and generators. By default they take turns.
Those of `item-gradients` and `host-gradients` test derivatives, in kernels and of whole functions,
those of `call-gradients` through NumPy's functions, and those of `second-derivatives` nest them.
"""

import argparse
import itertools
import multiprocessing
import os
import sys
import tempfile
import threading
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

sys.path[0] = str(Path(__file__).resolve().parents[1])

from fuzz import compare, gradients, programs, serial, sharing, smooth, state  # noqa: E402
from fuzz.compare import NOT_RUN, PASSED, Verdict, nearest_width  # noqa: E402
from fuzz.shrink import report, shrink  # noqa: E402

_PATIENCE = 30  # seconds for one program
_GENERATORS = {"numbers": (programs,), "sharing": (sharing,), "state": (state,)}
_GENERATORS["all"] = (programs, sharing, state)
_GENERATORS |= {"item-gradients": (smooth.items,), "host-gradients": (smooth.hosts,)}
_GENERATORS |= {"second-derivatives": (smooth.curvatures,), "call-gradients": (smooth.numpy_calls,)}
_CHECKS = {
    programs.Program: compare.check,
    sharing.Program: serial.check,
    state.Program: state.check,
    smooth.Program: gradients.check,
}


def _generate(generator, seed):
    modules = _GENERATORS[generator]
    return modules[seed % len(modules)].generate(seed)


def _serve(connection, generator, device, lanes):
    if lanes:
        from treadle.backends.cpu import widths

        widths.default_width = nearest_width(lanes)
    while (request := connection.recv()) is not None:
        program = _generate(generator, request) if isinstance(request, int) else request
        try:
            compile(program.source, "<program>", "exec")
        except SyntaxError as error:
            connection.send((Verdict("not Python", str(error)), program.source))
        else:
            connection.send((_CHECKS[type(program)](program, device), program.source))


class Worker:
    """A process that checks programs, and is replaced when it dies."""

    def __init__(self, options):
        self.settings, self.process = (options.generator, options.device, options.lanes), None

    def check(self, request):
        """The verdict on a program or a seed, and its source if the process survived."""
        if self.process is None:
            context = multiprocessing.get_context("spawn")
            self.connection, theirs = context.Pipe()
            self.process = context.Process(
                target=_serve, args=(theirs, *self.settings), daemon=True
            )
            self.process.start()
            theirs.close()
        try:
            self.connection.send(request)
            answer = self.connection.recv() if self.connection.poll(_PATIENCE) else None
        except (EOFError, OSError):
            self.process.join(_PATIENCE)
            return Verdict("crashed", f"exit code {self.stop()}"), None
        if answer is None or answer[0].status.startswith("DeviceError"):
            self.stop()  # A GPU context does not recover from a bad access.
        return answer or (Verdict("hung", f"no answer in {_PATIENCE} s"), None)

    def stop(self):
        process, self.process = self.process, None
        if process is not None:
            process.kill()
            process.join()
            return process.exitcode


class Campaign:
    def __init__(self, options):
        self.options = options
        self.seeds = itertools.count(options.seed)
        self.deadline = time.monotonic() + options.seconds
        self.lock = threading.Lock()
        self.started = 0  # not counting programs that were set aside or seen before
        self.sources = set()
        self.counts = Counter()
        self.failures = []

    def explore(self, worker):
        while time.monotonic() < self.deadline:
            with self.lock:
                if self.started >= self.options.programs:
                    return
                self.started += 1
                seed = next(self.seeds)
            verdict, source = worker.check(seed)
            with self.lock:
                if verdict.failed:
                    self.failures.append((seed, verdict))
                elif hash(source) in self.sources:
                    verdict = Verdict("repeated")
                self.started -= verdict.status in (*NOT_RUN, "repeated")
                self.sources.add(hash(source))
                self.counts[verdict.status] += 1

    def chosen_failures(self):
        """One failure of each sort first, since many usually share a cause."""
        seen, ranked = Counter(), []
        for seed, verdict in sorted(self.failures):
            seen[verdict.status] += 1
            ranked.append((seen[verdict.status], seed, verdict))
        return [failure[1:] for failure in sorted(ranked)]

    def explain(self, worker, failures):
        for seed, verdict in failures:

            def still_fails(smaller):
                nonlocal verdict
                found, _ = worker.check(smaller)
                same = found.status == verdict.status
                if same and found.status == "did not compile":
                    same = found.detail[:20] == verdict.detail[:20]
                verdict = found if same else verdict
                return same

            program = _generate(self.options.generator, seed)
            # Cutting a program whose items share memory could give it a race.
            if verdict.status != "hung" and not isinstance(program, sharing.Program):
                program = shrink(program, still_fails, self.options.shrink_seconds)
            with self.lock:
                print(report(program, verdict), flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--programs", type=int, default=200, help="how many distinct ones to run")
    parser.add_argument("--generator", default="all", choices=_GENERATORS)
    parser.add_argument("--device", default="cpu", choices=("cpu", "cuda", "opencl"))
    parser.add_argument("--lanes", type=int, default=0, help="of a CPU vector, if not the default")
    parser.add_argument("--interpret", action="store_true", help="evaluate IR: for item-gradients")
    parser.add_argument("--workers", type=int, default=1)
    parser.add_argument("--seed", type=int, default=0, help="the seed of the first program")
    parser.add_argument("--seconds", type=float, default=float("inf"), help="start none after this")
    parser.add_argument("--show", type=int, default=16, help="how many failures to cut and print")
    parser.add_argument("--shrink-seconds", type=float, default=8, help="for each one shown")
    options = parser.parse_args()
    if options.workers < 1 or options.programs < 1:
        parser.error("--workers and --programs must be at least 1")

    began, campaign = time.monotonic(), Campaign(options)
    workers = [Worker(options) for _ in range(options.workers)]
    with tempfile.TemporaryDirectory() as cache, ThreadPoolExecutor(len(workers)) as threads:
        os.environ.update(TREADLE_CACHE_DIR=cache, TREADLE_VERIFY="1", OPENBLAS_NUM_THREADS="1")
        os.environ.setdefault("TREADLE_THREADS", "2")
        os.environ["TREADLE_INTERPRET"] = str(int(options.interpret))
        try:
            list(threads.map(campaign.explore, workers))
            elapsed, failures = time.monotonic() - began, campaign.chosen_failures()
            shares = [failures[n : options.show : len(workers)] for n in range(len(workers))]
            list(threads.map(campaign.explain, workers, shares))
        finally:
            campaign.deadline = 0
            for worker in workers:
                worker.stop()
    for status in dict.fromkeys(verdict.status for _, verdict in failures):
        print(f"{status}: seeds", *[seed for seed, its in failures if its.status == status][:100])
    passed = sum(campaign.counts[status] for status in PASSED)
    print(f"outcomes: {dict(campaign.counts.most_common())}")
    place = "in the interpreter" if options.interpret else f"compiled on {options.device}"
    print(
        f"{passed} distinct programs ran {place} and matched CPython "
        f"in {elapsed:.0f} s; {len(failures)} failed"
    )
    return 1 if failures or not passed else 0


if __name__ == "__main__":
    sys.exit(main())
