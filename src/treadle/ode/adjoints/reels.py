"""Gives batches of trajectories their tape, and checkpoints those that do not fit on it.

The tape has a fixed size, or else grows with the number of checkpoints. So memory grows no faster
than the square root of the steps, and no step is taken more than twice.
"""

import math
from typing import Any, NamedTuple

import numpy as np

from treadle.ode import methods
from treadle.ode.adjoints.sweep import Sweep, sweep
from treadle.ode.adjoints.tapes import CLOCKS, ENTRIES, MARKS, Tape
from treadle.ode.adjoints.variations import Directed, Varied
from treadle.ode.batches import Found, allocated, bytes_each, integrated
from treadle.ode.checks import on_host
from treadle.ode.launching import launcher
from treadle.ode.model import Results
from treadle.ode.problem import Problem
from treadle.ode.states import viewed
from treadle.ode.tableaus import Explicit
from treadle.runtime.devices import host
from treadle.tensor.placement import Placement

# What a batch's tape may take: for each of a CPU's threads, and on a GPU.
THREAD_BYTES, GPU_BYTES = 1 << 24, 1 << 30
# So many trajectories keep a device busy.
_ITEMS_PER_THREAD, _GPU_ITEMS = 16, 1 << 15
# A batch is not made so large that each has fewer entries than this.
_FEWEST = 64
# With so many parameters for each state, to read a rate is quicker than to compute it again.
_COSTLY = 16
_BYTE, _COUNT, _DOUBLE = map(np.dtype, (np.uint8, np.int32, np.float64))

# The host's last tape. To map fresh pages would take as long as to fill them.
_SPARE: list[Any] = []


class _Part(NamedTuple):
    """A stretch of a batch's trajectories: how many entries, and the checkpoints at its start."""

    full: int
    resumed: Any


def _rates(problem: Problem, shape: tuple[int, ...], sums: int) -> list[tuple[Any, Any]]:
    """A column for the stages' rates, if a right side of so many numbers costs more than that."""
    model, real = problem.model, np.dtype(problem.model.real)
    tableau = methods.named(model.stepping.method).tableau
    is_costly = sums // real.itemsize + model.p_size >= _COSTLY * model.size
    is_kept = is_costly and isinstance(tableau, Explicit) and len(shape) == 1
    return [((len(tableau.a), *shape), real)] if is_kept else []


class Reel:
    """`shape` is that of a state on the tape, and `sums` the bytes of a trajectory's gradients.

    `fails` says whether some trajectory has failed.
    """

    def __init__(
        self, problem: Problem, shape: tuple[int, ...], sums: int, place: Placement
    ) -> None:
        model, self._place, self.fails = problem.model, place, False
        self._columns = (
            ((CLOCKS,), np.dtype(model.clock)),
            (shape, np.dtype(model.real)),
            *_rates(problem, shape, sums),
            ((max(MARKS, 1 + len(model.roots)),), _COUNT),
        )
        self._entry = sum(math.prod(own) * dtype.itemsize for own, dtype in self._columns)
        self._width = 3 * model.size + 8 * len(model.roots) + 32  # of a checkpoint
        few = problem.trajectories == 1
        results = 0 if few else bytes_each(problem._replace(t_eval=None, columns=()))
        self._others = 3 * results + 16 * self._width + sums
        self._budget = GPU_BYTES if place.is_gpu else THREAD_BYTES * host().threads
        self._busy = _GPU_ITEMS if place.is_gpu else _ITEMS_PER_THREAD * host().threads
        self._slack, self._longest = 8 + 2 * len(model.roots), 0
        self._is_whole, self._known = len(shape) == 2, dict[Placement, Found]()
        self._memory: Any = None

    def batch(self) -> int:
        """The size of the next, by the longest trajectory so far."""

        def fitting(entries: int) -> int:
            return int(self._budget // ((entries + self._slack) * self._entry + self._others))

        # A GPU's batches are too large to spend one on finding out.
        entries = 2 * max(self._longest, _FEWEST if self._place.is_gpu else 0)
        least = max(min(self._busy, fitting(_FEWEST)), 1)
        return max(fitting(entries), least) if entries else least

    def _room(self, count: int, entries: int) -> list[Any]:
        """On a GPU, neighbouring trajectories' entries lie side by side."""
        needed, place = count * entries * self._entry + 16, self._place
        if self._memory is None and not place.is_gpu:
            self._memory = next((_SPARE.pop() for _ in _SPARE[:1]), None)
        if self._memory is None or len(self._memory) < needed:
            self._memory = None
            self._memory = place.scratch((needed,), _BYTE)
        arrays, start = [], 0
        for shape, dtype in self._columns:
            size = count * entries * math.prod(shape) * dtype.itemsize
            array = viewed(self._memory[start : start + size], dtype)
            if place.is_gpu:
                array = array.reshape(entries, *shape, count).transpose(-1, *range(1 + len(shape)))
            arrays.append(array if place.is_gpu else array.reshape(count, entries, *shape))
            start += -(-size // 8) * 8
        return arrays

    def put_back(self) -> None:
        if isinstance(self._memory, np.ndarray) and len(self._memory) <= 2 * self._budget:
            _SPARE[:] = [self._memory]

    def _checkpoints(self, count: int) -> Any:
        if self._place.is_gpu:
            return self._place.scratch((self._width, count), _DOUBLE).T
        return self._place.scratch((count, self._width), _DOUBLE)

    def _record(self, problem: Problem, results: Results, part: _Part) -> tuple[Problem, bool]:
        """The problem with that stretch on its tape, and whether there is more."""
        count, model, place = problem.trajectories, problem.model, self._place
        ledger, resumes = place.zeros((count, 4), _COUNT), part.resumed is not None
        ends = part.resumed if resumes else self._checkpoints(count), self._checkpoints(count)
        while True:
            clocks, states, *kept, marks = self._room(count, part.full + self._slack)
            rates, flags = kept[0] if kept else None, place.zeros((2,), _COUNT)
            columns = clocks, marks, states, rates, ledger, flags
            tape = Tape(*columns, part.full, resumes, *ends, self._is_whole)
            variation = model.variation._replace(tape=tape)
            taped = problem._replace(model=model._replace(variation=variation))
            self.fails |= any(integrated(taped, results, place, self._known))
            is_paused, needed = on_host(flags).tolist()
            if not needed:
                return taped, bool(is_paused)
            self._slack = 2 * (needed - part.full)

    def reverse(self, problem: Problem, given: Sweep, is_last: bool) -> None:
        """Sweep a batch from its end to its start."""
        count = problem.trajectories
        results = allocated(problem._replace(t_eval=None), count, self._place.scratch)
        parts = [_Part(max(self._budget // (count * self._entry) - self._slack, 1), None)]
        while True:
            taped, is_paused = self._record(problem, results, parts[-1])
            tape = taped.model.variation.tape
            if not is_paused:
                break
            kept = len(parts) * 8 * self._width // self._entry
            parts.append(_Part(max(parts[0].full, kept), tape.paused))
        if not is_last:
            earlier = sum(part.full for part in parts[:-1])
            self._longest = max(
                self._longest, earlier + int(on_host(tape.ledger)[:, ENTRIES].max())
            )
        has_end, kind = True, Directed if self._is_whole else Varied
        while parts:
            part = parts.pop()
            taped = taped if has_end else self._record(problem, results, part)[0]
            variation = taped.model.variation._replace(kind=kind)
            found = self._known.get(self._place, Found(None, None))
            model = taped.model._replace(variation=variation, **found._asdict())
            own = given._replace(has_end=has_end, has_start=not parts)
            launcher(sweep, taped, model, self._place.is_gpu)(model, taped.inputs, own, taped.first)
            has_end = False
