"""Hands batches to this machine's devices from one queue, sized by each one's measured speed."""

import contextlib
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from treadle.ode.batches import Finished, Gathering, bytes_each, settled, solve_batch
from treadle.ode.problem import Problem
from treadle.runtime.devices import find_device, host
from treadle.tensor.placement import HOST, Placement

# Batches this long keep Ctrl-C and the progress bar prompt, and cost next to nothing to start.
_SECONDS = 0.1
_GROWTH = 16
_CPU_BYTES, _GPU_BYTES = 1 << 26, 1 << 29
# A GPU needs about a million trajectories to stay full until near the end of a launch.
_RESIDENT_ITEMS, _STREAMED_ITEMS, _ITEMS_PER_THREAD = 1 << 20, 1 << 17, 64
# One lane's kernel runs while the others copy in and out.
_GPU_LANES = 3
# In a shorter solve than this, a CPU would hold a GPU up by more than it could help.
_HEAD_START = 0.03


@dataclass(eq=False)
class Lane:
    """Takes one batch at a time. `least` and `most` bound their sizes."""

    placement: Placement
    least: int
    most: int
    size: int = 0
    speed: float = 0.0
    stream: Any = None


class Queue:
    """The trajectories that no lane has taken yet."""

    def __init__(self, count: int, lanes: Sequence[Lane]) -> None:
        self.count, self.lanes, self.taken = count, lanes, 0

    def helps_gpu(self, lane: Lane) -> bool:
        return not lane.placement.is_gpu and any(other.placement.is_gpu for other in self.lanes)

    def take(self, lane: Lane, elapsed: float) -> range:
        """The lane's next batch, which is empty if there is nothing for it now."""
        remaining, size = self.count - self.taken, 0.0
        if self.helps_gpu(lane) and elapsed < _HEAD_START:
            return range(0)
        if lane.speed:
            # Lanes should end together, so none takes more than its share of what is left.
            seconds = min(_SECONDS, remaining / sum(other.speed for other in self.lanes))
            if self.helps_gpu(lane):
                seconds = min(seconds / 2, elapsed / 16)
            size = min(lane.speed * seconds + 1, _GROWTH * lane.size)
        lane.size = min(max(int(size), lane.least), lane.most, remaining)
        self.taken += lane.size
        return range(self.taken - lane.size, self.taken)


def _lanes(
    problem: Problem, placements: list[Placement], into: Gathering, batch: int | None
) -> list[Lane]:
    each, lanes = bytes_each(problem), []
    homes = {getattr(array, "device", HOST.device) for array in problem.rows()}
    for placement in sorted(placements, key=lambda placement: not placement.is_gpu):
        most = batch or max((_GPU_BYTES if placement.is_gpu else _CPU_BYTES) // each, 1)
        copies = into.sink is not None or (into.keeps and into.placement.device != placement.device)
        if not placement.is_gpu:
            lanes.append(Lane(placement, _ITEMS_PER_THREAD * host().threads, most))
        elif placement.records or not (copies or homes - {placement.device} or len(placements) > 1):
            lanes.append(Lane(placement, _RESIDENT_ITEMS, most))
        else:
            lanes += [Lane(placement, _STREAMED_ITEMS, most) for _ in range(_GPU_LANES)]
    # Every GPU gets a batch before any gets a second.
    devices = [lane.placement for lane in lanes]
    return [
        lanes[n] for n in sorted(range(len(lanes)), key=lambda n: n - devices.index(devices[n]))
    ]


def is_one_batch(problem: Problem, placement: Placement) -> bool:
    """Whether a solve whose results stay on its device needs no queue."""
    count = problem.trajectories
    return count <= (_RESIDENT_ITEMS if placement.is_gpu else _ITEMS_PER_THREAD)


def solve_here(
    problem: Problem,
    placements: list[Placement],
    moves: bool,
    into: Gathering,
    batch: int | None,
    advance: Callable[[int], None],
) -> None:
    """Solve all of a problem. `moves` allows the user's shared arrays to be copied to a device."""
    queue = Queue(problem.trajectories, _lanes(problem, placements, into, batch))
    ready: dict[Placement, Problem] = {}

    def prepare(lane: Lane) -> None:
        if lane.placement not in ready:
            ready[lane.placement] = settled(problem, lane.placement.device, moves)

    def run(lane: Lane, rows: range) -> Finished:
        began = time.perf_counter()
        with lane.stream or contextlib.nullcontext():
            finished = solve_batch(
                ready[lane.placement], rows.start, rows.stop, lane.placement, into
            )
        lane.speed = len(rows) / max(time.perf_counter() - began, 1e-6)
        return finished

    def finish(finished: Finished) -> None:
        into.add(finished)
        advance(finished.stop - finished.start)

    lane = queue.lanes[0]
    if len(queue.lanes) > 1 and queue.count > min(lane.least, lane.most):
        return _in_threads(queue, prepare, run, finish)
    prepare(lane)
    finish(run(lane, queue.take(lane, 0)))  # Even an empty one, which gives the results' shapes.
    while rows := queue.take(lane, 0):
        finish(run(lane, rows))
    return None


def _in_threads(
    queue: Queue,
    prepare: Callable[[Lane], None],
    run: Callable[[Lane, range], Finished],
    finish: Callable[[Finished], None],
) -> None:
    """An exception or Ctrl-C stops the handing out, and then waits for the batches under way."""
    from concurrent.futures import FIRST_COMPLETED, Future, ThreadPoolExecutor, wait

    began = time.perf_counter()
    running: dict[Future[Finished], Lane] = {}
    with ThreadPoolExecutor(len(queue.lanes), "treadle-ode") as threads:
        while running or queue.taken < queue.count:
            for lane in queue.lanes:
                if lane not in running.values():
                    if rows := queue.take(lane, time.perf_counter() - began):
                        prepare(lane)
                        lane.stream = lane.stream or find_device(lane.placement.device).new_queue()
                        running[threads.submit(run, lane, rows)] = lane
            for future in wait(running, _HEAD_START, FIRST_COMPLETED).done:
                del running[future]
                finish(future.result())
