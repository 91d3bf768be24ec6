"""Hands batches to this machine's devices from one queue, sized by each one's measured speed."""

import contextlib
import math
import threading
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from treadle.driver.statistics import stats
from treadle.ode.batches import Finished, Gathering, bytes_each, settled, solve_batch
from treadle.ode.checks import is_array
from treadle.ode.launching import MANY_STATES, group_size, maker
from treadle.ode.problem import Problem
from treadle.runtime.devices import find_device, host
from treadle.tensor.placement import HOST, Placement

# Batches this long keep Ctrl-C and the progress bar prompt, and cost next to nothing to start.
_SECONDS = 0.1
_GROWTH = 16
# A speed is that of about so many seconds.
_MEMORY = 0.4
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


@dataclass
class Pace:
    """A device's speed, which its batches under way share, in turn or side by side.

    It has finished `done` trajectories in the `busy` seconds up to `since`, and has more `pending`.
    """

    speed: float = 0.0
    done: float = 0.0
    busy: float = 0.0
    since: float = 0.0
    pending: int = 0

    def give(self, count: int, now: float) -> None:
        self.busy += now - self.since if self.pending else 0
        self.since, self.pending = now, self.pending + count

    def finish(self, count: int, now: float, is_typical: bool) -> None:
        self.give(-count, now)
        if not is_typical:
            self.done = self.busy = 0
            return
        self.done, self.busy = self.done + count, max(self.busy, 1e-6)
        # Any part of what is pending may have been done too.
        least, most = self.done / self.busy, (self.done + self.pending) / self.busy
        self.speed = min(max(self.speed or (least + most) / 2, least), most)
        if self.busy > _MEMORY:  # Trajectories may grow harder along a sweep.
            self.done, self.busy = self.done / 2, self.busy / 2

    def wait(self, now: float) -> float:
        """Until it has nothing left to do."""
        if not (self.pending and self.speed):
            return 0
        return max((self.done + self.pending) / self.speed - self.busy - (now - self.since), 0)


@dataclass(eq=False)
class Lane:
    """Takes one batch at a time. `least` and `most` bound their sizes."""

    placement: Placement
    least: int
    most: int
    size: int = 0
    stream: Any = None


class Queue:
    """The trajectories that no lane has taken yet. Times are in seconds from the start."""

    def __init__(
        self, count: int, lanes: Sequence[Lane], paces: Mapping[Placement, Pace] | None = None
    ) -> None:
        self.count, self.lanes, self.taken, self.is_typical = count, lanes, 0, True
        self.paces = {x.placement: (paces or {}).get(x.placement) or Pace() for x in lanes}
        self.gpus = [pace for place, pace in self.paces.items() if place.is_gpu]
        self.helpers = [self.paces[x.placement] for x in lanes if self.helps_gpu(x)]

    def helps_gpu(self, lane: Lane) -> bool:
        return bool(self.gpus) and not lane.placement.is_gpu

    def _time_left(self, now: float) -> float:
        """Until the devices of known speed would end together, after their batches under way."""
        work, speed, left = float(self.count - self.taken), 0.0, math.inf
        for wait, own in sorted((pace.wait(now), pace.speed) for pace in self.paces.values()):
            if own and wait < left:
                work, speed = work + own * wait, speed + own
                left = work / speed
        return left

    def _is_left_to_a_cpu(self, now: float) -> bool:
        """However few trajectories a GPU gets, it needs the time of one, on a slow thread."""
        few = min((min(x.least, x.most) / 4 for x in self.lanes if x.placement.is_gpu), default=0)
        speed = max((pace.speed for pace in self.gpus), default=0)
        return speed > 0 and any(
            pace.wait(now) + (self.count - self.taken) / pace.speed < few / speed
            for pace in self.helpers
            if pace.done
        )

    def take(self, lane: Lane, now: float) -> range:
        """The lane's next batch, which is empty if there is nothing for it now."""
        pace, size = self.paces[lane.placement], float(lane.least)
        left, helps = self._time_left(now), self.helps_gpu(lane)
        if self._is_left_to_a_cpu(now):
            size = self.count * helps
        elif pace.speed:
            share = pace.speed * (left - pace.wait(now))
            twins = sum(other.placement == lane.placement for other in self.lanes)
            # A CPU's speed may be only a guess, so it starts small.
            grown = _GROWTH * lane.size or (0 if helps and not pace.done else math.inf)
            size = max(min(min(pace.speed * _SECONDS, share / 2) / twins, grown), size)
            if helps and size > 0.8 * share:
                return range(0)  # It might end after the GPUs.
            if not helps and any(helper.speed for helper in self.helpers):
                # It leaves some of its share until the speeds are better known.
                share *= 0.6 if share > lane.least / 4 else 1
                size = min(size, max(share, min(lane.least / 8, self.count / 64)) * (share > 0))
        elif helps and (now < _HEAD_START or left < _HEAD_START):
            return range(0)
        lane.size = min(math.ceil(size), lane.most, self.count - self.taken)
        pace.give(lane.size, now)
        self.taken += lane.size
        return range(self.taken - lane.size, self.taken)

    def finish(self, lane: Lane, now: float, is_typical: bool = True) -> None:
        """A batch that had to compile or load a kernel says nothing of the speed."""
        self.paces[lane.placement].finish(lane.size, now, is_typical)
        self.is_typical &= is_typical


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

    def queue(self, count: int, lanes: Sequence[Lane]) -> Queue:
        """With the lanes that are worth using, and their speeds."""
        if self.speeds and not self._cpu_pays():
            return Queue(count, [lane for lane in lanes if lane.placement.is_gpu])
        paces = {place: Pace(speed) for place, speed in self.speeds.items()}
        for place in (lane.placement for lane in lanes if not lane.placement.is_gpu):
            # A known speed counts as a measurement, which one short batch does not overturn.
            known = self.speeds.get(place, 0)
            guess = _GUESSED_SHARE * sum(self.speeds.values())
            paces[place] = Pace(known, known * _SECONDS, _SECONDS) if known else Pace(guess)
        return Queue(count, lanes, paces)

    def note(self, queue: Queue, seconds: float) -> None:
        if queue.is_typical:
            times = self.helped if any(pace.speed for pace in queue.helpers) else self.alone
            times[:] = [*times, seconds][-_TRIALS:]
        self.speeds |= {place: pace.speed for place, pace in queue.paces.items() if pace.done}


_HISTORIES: dict[object, History] = {}
# By device. Memory that a lane has freed is reused only on the same stream.
_SPARE_STREAMS: dict[str, list[Any]] = {}


def _history(problem: Problem, *circumstances: object) -> History:
    model = problem.model
    numbers = [x for x in (*model.stepping, *problem.inputs[:2]) if not is_array(x)]
    key = maker(model.f), problem.trajectories, bytes_each(problem)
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
    if queue.helpers and not host().recording:
        history = _history(problem, *placements, into.keeps, into.placement, batch)
        queue = history.queue(queue.count, queue.lanes)
    ready: dict[Placement, Problem] = {}
    lock = threading.Lock()

    def take(lane: Lane) -> range:
        with lock:
            rows = queue.take(lane, time.perf_counter() - began)
        if lane.placement not in ready and (rows or not queue.count):
            ready[lane.placement] = settled(problem, lane.placement.device, moves)
        return rows

    def run(lane: Lane, rows: range) -> Finished:
        compiled = stats()
        with lane.stream or contextlib.nullcontext():
            finished = solve_batch(
                ready[lane.placement], rows.start, rows.stop, lane.placement, into
            )
        with lock:
            queue.finish(lane, time.perf_counter() - began, stats() == compiled)
        return finished

    def finish(finished: Finished) -> None:
        into.add(finished)
        advance(finished.stop - finished.start)

    lane = queue.lanes[0]
    is_shared = queue.paces[lane.placement].speed > 0 or queue.count > min(lane.least, lane.most)
    if len(queue.lanes) > 1 and is_shared:
        # A GPU's lanes sleep while it works, but the CPU's kernels must not hold up their copies.
        with host().sparing(len(queue.gpus)) if queue.helpers else contextlib.nullcontext():
            _in_threads(queue, take, run, finish)
    else:
        finish(run(lane, take(lane)))  # Even an empty one, which gives the shapes.
        while rows := take(lane):
            finish(run(lane, rows))
    if history is not None:
        history.note(queue, time.perf_counter() - began)


def _stream(device: str) -> Any:
    try:
        return _SPARE_STREAMS[device].pop()
    except LookupError:
        return find_device(device).new_queue()


def _in_threads(
    queue: Queue,
    take: Callable[[Lane], range],
    run: Callable[[Lane, range], Finished],
    finish: Callable[[Finished], None],
) -> None:
    """An exception or Ctrl-C stops the handing out, and then waits for the batches under way."""
    from concurrent.futures import FIRST_COMPLETED, Future, ThreadPoolExecutor, wait

    running: dict[Future[Finished], Lane] = {}
    with ThreadPoolExecutor(len(queue.lanes), "treadle-ode") as threads:
        while running or queue.taken < queue.count:
            for lane in queue.lanes:
                if lane not in running.values() and (rows := take(lane)):
                    lane.stream = lane.stream or _stream(lane.placement.device)
                    running[threads.submit(run, lane, rows)] = lane
            for future in wait(running, _HEAD_START, FIRST_COMPLETED).done:
                del running[future]
                finish(future.result())
    for lane in reversed(queue.lanes):
        if lane.stream is not None:
            _SPARE_STREAMS.setdefault(lane.placement.device, []).append(lane.stream)
