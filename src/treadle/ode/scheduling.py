"""Hands batches to this machine's devices from one queue, sized by each one's measured speed."""

import contextlib
import math
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from treadle.driver.result_types import maker_of
from treadle.driver.statistics import stats
from treadle.ode.batches import Finished, Gathering, bytes_each, settled, solve_batch
from treadle.ode.checks import is_array
from treadle.ode.launching import MANY_STATES, group_size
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
# In a shorter solve than this, a CPU of unknown speed would hold a GPU up more than it could help.
_HEAD_START = 0.03
# A CPU's share of the speed before it is measured, and the share with which it surely pays.
_GUESSED_SHARE, _SURE_SHARE = 1 / 16, 1 / 5
# With less, it must be seen to save this share of the time, in a solve that is not brief.
_GAIN = 0.03
_BRIEF_SECONDS = 0.004
_TRIALS, _REMEMBERED = 3, 64


@dataclass(eq=False)
class Lane:
    """Takes one batch at a time. `least` and `most` bound their sizes, and `free` is its end."""

    placement: Placement
    least: int
    most: int
    size: int = 0
    speed: float = 0.0
    free: float = 0.0
    stream: Any = None
    done: int = 0
    busy: float = 0.0


class Queue:
    """The trajectories that no lane has taken yet."""

    def __init__(self, count: int, lanes: Sequence[Lane]) -> None:
        self.count, self.lanes, self.taken = count, lanes, 0

    def helps_gpu(self, lane: Lane) -> bool:
        return not lane.placement.is_gpu and any(other.placement.is_gpu for other in self.lanes)

    def _time_left(self, now: float) -> float:
        """Until the lanes of known speed would end together, after their batches under way."""
        work, speed, left = float(self.count - self.taken), 0.0, math.inf
        for lane in sorted(self.lanes, key=lambda lane: lane.free):
            wait = max(lane.free - now, 0)
            if lane.speed and wait < left:
                work, speed = work + lane.speed * wait, speed + lane.speed
                left = work / speed
        return left

    def _is_left_to_a_cpu(self, now: float) -> bool:
        """However few trajectories a GPU gets, it needs the time of one, on a slow thread."""
        gpus = [lane for lane in self.lanes if lane.placement.is_gpu and lane.speed]
        few = min((min(lane.least, lane.most) / 4 for lane in gpus), default=0)
        latency = few and few / sum(lane.speed for lane in gpus)
        return any(
            max(lane.free - now, 0) + (self.count - self.taken) / lane.speed < latency
            for lane in self.lanes
            if lane.done and not lane.placement.is_gpu
        )

    def take(self, lane: Lane, elapsed: float) -> range:
        """The lane's next batch, which is empty if there is nothing for it now."""
        lane.free, size = elapsed, float(lane.least)
        left, helps = self._time_left(elapsed), self.helps_gpu(lane)
        if self._is_left_to_a_cpu(elapsed):
            size = self.count * helps
        elif lane.speed:
            share = lane.speed * left
            # A CPU's speed may be only a guess, so it starts small.
            grown = _GROWTH * lane.size or (0 if helps else math.inf)
            size = max(min(lane.speed * _SECONDS, share / 2, grown), size)
            if helps and size > 0.8 * share:
                return range(0)  # It might end after the GPUs.
            if not helps and any(self.helps_gpu(other) and other.speed for other in self.lanes):
                size = min(size, max(share, min(lane.least / 8, self.count / 64)))
        elif helps and (elapsed < _HEAD_START or left < _HEAD_START):
            return range(0)
        lane.size = min(math.ceil(size), lane.most, self.count - self.taken)
        lane.free += lane.size / lane.speed if lane.speed else 0
        self.taken += lane.size
        return range(self.taken - lane.size, self.taken)


class History:
    """What earlier solves of one problem have shown of a CPU beside GPUs.

    A short solve is over before speeds can be measured, and a CPU may cost more than it gives.
    """

    def __init__(self) -> None:
        self.speeds: dict[Placement, float] = {}  # of each device
        self.helped: list[float] = []  # the seconds of the latest solves with the CPU
        self.alone: list[float] = []

    def _cpu_pays(self) -> bool:
        if min(self.alone, default=math.inf) < _BRIEF_SECONDS:
            return False
        cpu = sum(speed for place, speed in self.speeds.items() if not place.is_gpu)
        if len(self.helped) < _TRIALS or cpu > _SURE_SHARE * sum(self.speeds.values()):
            return True
        return len(self.alone) == _TRIALS and min(self.helped) < (1 - _GAIN) * min(self.alone)

    def lanes(self, lanes: Sequence[Lane]) -> list[Lane]:
        """Those that are worth using, with their speeds."""
        if self.speeds and not self._cpu_pays():
            return [lane for lane in lanes if lane.placement.is_gpu]
        for lane in lanes:
            guess = 0 if lane.placement.is_gpu else _GUESSED_SHARE * sum(self.speeds.values())
            twins = sum(other.placement == lane.placement for other in lanes)
            lane.speed = self.speeds.get(lane.placement, guess) / twins
        return list(lanes)

    def note(self, queue: Queue, seconds: float) -> None:
        helpers = [lane for lane in queue.lanes if queue.helps_gpu(lane)]
        if sum(lane.done for lane in queue.lanes) == queue.count:  # Else it had to compile.
            times = self.helped if any(lane.speed for lane in helpers) else self.alone
            times[:] = [*times, seconds][-_TRIALS:]
        for place in {lane.placement for lane in queue.lanes if lane.done}:
            own = [lane for lane in queue.lanes if lane.placement == place]
            self.speeds[place] = sum(lane.done for lane in own) / max(lane.busy for lane in own)


_HISTORIES: dict[object, History] = {}


def _history(problem: Problem, *circumstances: object) -> History:
    model = problem.model
    numbers = [x for x in (*model.stepping, *problem.inputs[:2]) if not is_array(x)]
    key = maker_of(getattr(model.f, "function", model.f)), problem.trajectories, bytes_each(problem)
    if len(_HISTORIES) >= _REMEMBERED:
        _HISTORIES.clear()
    return _HISTORIES.setdefault((*key, *numbers, *circumstances), History())


def _lanes(
    problem: Problem, placements: list[Placement], into: Gathering, batch: int | None
) -> list[Lane]:
    each, lanes = bytes_each(problem), []
    homes = {getattr(array, "device", HOST.device) for array in problem.rows()}
    # A group of threads shares a large system, so that far fewer fill a GPU.
    threads = group_size(problem.model, True) if problem.model.size > MANY_STATES else 1
    for placement in sorted(placements, key=lambda placement: not placement.is_gpu):
        most = batch or max((_GPU_BYTES if placement.is_gpu else _CPU_BYTES) // each, 1)
        copies = into.sink is not None or (into.keeps and into.placement.device != placement.device)
        if not placement.is_gpu:
            least = _ITEMS_PER_THREAD * host().threads
            if len(placements) > 1:  # Few trajectories that take long can be shared too.
                least = min(least, max(problem.trajectories // 256, host().threads))
            lanes.append(Lane(placement, least, most))
        elif placement.records or not (copies or homes - {placement.device} or len(placements) > 1):
            lanes.append(Lane(placement, _RESIDENT_ITEMS, most))
        else:
            lanes += [Lane(placement, _STREAMED_ITEMS // threads, most) for _ in range(_GPU_LANES)]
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
    history, began = None, time.perf_counter()
    if any(map(queue.helps_gpu, queue.lanes)) and not host().recording:
        history = _history(problem, *placements, into.keeps, into.placement, batch)
        queue.lanes = history.lanes(queue.lanes)
    ready: dict[Placement, Problem] = {}

    def prepare(lane: Lane) -> None:
        if lane.placement not in ready:
            ready[lane.placement] = settled(problem, lane.placement.device, moves)

    def run(lane: Lane, rows: range) -> Finished:
        start, compiled = time.perf_counter(), stats()
        with lane.stream or contextlib.nullcontext():
            finished = solve_batch(
                ready[lane.placement], rows.start, rows.stop, lane.placement, into
            )
        seconds = max(time.perf_counter() - start, 1e-6)
        if stats() == compiled:  # Compiling or loading a kernel says nothing of the speed.
            lane.done, lane.busy = lane.done + len(rows), lane.busy + seconds
            lane.speed = len(rows) / seconds
        return finished

    def finish(finished: Finished) -> None:
        into.add(finished)
        advance(finished.stop - finished.start)

    lane = queue.lanes[0]
    is_shared = lane.speed > 0 or queue.count > min(lane.least, lane.most)
    if len(queue.lanes) > 1 and is_shared:
        # Each of a GPU's lanes keeps a core busy, which the CPU's kernels must not compete for.
        feeders = sum(lane.placement.is_gpu for lane in queue.lanes)
        with host().sparing(feeders) if feeders < len(queue.lanes) else contextlib.nullcontext():
            _in_threads(queue, prepare, run, finish)
    else:
        prepare(lane)
        finish(run(lane, queue.take(lane, 0)))  # Even an empty one, which gives the shapes.
        while rows := queue.take(lane, 0):
            finish(run(lane, rows))
    if history is not None:
        history.note(queue, time.perf_counter() - began)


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
