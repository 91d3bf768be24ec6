"""The OpenCL back end on an NVIDIA GPU: the everyday kernels beside the CUDA back end's, and the
time of a launch beside PyOpenCL's own. It runs only with `--gpu`.

Times are wall times of queued launches, as medians of five. The launch is saxpy on 256 floats.
"""

import statistics
import time
from functools import partial

import numpy as np
import timing
from everyday import CASES
from everyday.cases import Case

import treadle as tr
from treadle.runtime.devices import find_device

DEVICES = ("opencl", "cuda")
_SECONDS, _LAUNCHES = 0.004, 2000
_SAXPY = """kernel void saxpy(global float *y, float a, global const float *x, int n)
{ int i = get_global_id(0); if (i < n) y[i] += a * x[i]; }"""


def queued_seconds(run: timing.Run, wait: timing.Run, count: int) -> float:
    """For each of so many launches, from an idle device to an idle device."""
    run()  # The GPU changes to this back end's context.
    wait()
    start = time.perf_counter()
    for _ in range(count):
        run()
    wait()
    return (time.perf_counter() - start) / count


def prepared(case: Case) -> dict[str, timing.Run]:
    """Its launch on each device, once both have given the same result."""
    (extents, *arguments), runs, results = case.make(case.gpu_size), {}, []
    for device in DEVICES:
        own = tr.to(tuple(arguments), device)
        runs[device] = partial(tr.kernel(case.function, fastmath=case.fastmath).over(extents), *own)
        runs[device]()
        results.append(tr.to(own[0], "cpu").astype(float))
    if not np.linalg.norm(results[0] - results[1]) <= 1e-3 * np.linalg.norm(results[1]):
        raise SystemExit(f"{case.name}: the two back ends disagree")
    return runs


def timer(device: str, run: timing.Run) -> partial[float]:
    seconds = partial(queued_seconds, run, find_device(device).drain)
    return partial(seconds, int(_SECONDS / seconds(2)) + 1)


def timed(name: str, runs: dict[str, timing.Run]) -> tuple[float, float]:
    own, theirs = timing.medians({key: timer(key, run) for key, run in runs.items()}).values()
    print(f"{name:24} {timing.readable(own):>8} {theirs / own:6.2f} times CUDA's speed", flush=True)
    return own, theirs


def summarise(measured: dict[str, tuple[float, float]]) -> None:
    count, peer = f"{len(measured)} everyday kernels through OpenCL", "Treadle on CUDA"
    own, theirs = map(statistics.geometric_mean, zip(*measured.values(), strict=True))
    worst = min(measured, key=lambda name: measured[name][1] / measured[name][0])
    timing.record(f"Geometric mean of {count}", own, peer, theirs)
    timing.record(f"Worst of {count}", measured[worst][0], peer, measured[worst][1])
    print(f"The worst is {worst}.")


def everyday() -> None:
    summarise({name: timed(name, prepared(case)) for name, case in CASES.items()})


@tr.kernel
def saxpy(y, a, x):
    i = tr.index()
    y[i] += a * x[i]


def launch() -> None:
    import pyopencl as cl

    from treadle.backends.opencl.driver import hardware

    context, ones = cl.Context(hardware()[:1]), np.ones(256, np.float32)
    queue, kernel = (
        cl.CommandQueue(context),
        cl.Kernel(cl.Program(context, _SAXPY).build(), "saxpy"),
    )
    kernel.set_scalar_arg_dtypes([None, np.float32, None, np.int32])
    flags = cl.mem_flags.READ_WRITE | cl.mem_flags.COPY_HOST_PTR
    y, x = (cl.Buffer(context, flags, hostbuf=ones) for _ in range(2))
    bare = partial(kernel, queue, (256,), (256,), y, 2.0, x, 256)
    own = partial(saxpy, tr.to(ones, "opencl"), 2.0, tr.to(ones, "opencl"))
    timers = {"own": (own, tr.synchronize), "bare": (bare, queue.finish)}
    seconds = timing.medians({k: partial(queued_seconds, *v, _LAUNCHES) for k, v in timers.items()})
    cl.enqueue_copy(queue, ones, y)
    if not (ones == tr.to(own.args[0], "cpu")).all():
        raise SystemExit("launch: the results differ")
    timing.record("A launch through OpenCL", seconds["own"], "PyOpenCL", seconds["bare"])


if __name__ == "__main__":
    timing.run_chosen((), (everyday, launch) if "opencl:0" in tr.devices() else ())
