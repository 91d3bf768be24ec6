"""Solves one batch on one device, and gathers the batches of a solve."""

import math
import threading
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from treadle.ode import summaries
from treadle.ode.checks import on_host
from treadle.ode.features import table_stops
from treadle.ode.model import TABLES, Occurrences, Results, Stepping
from treadle.ode.problem import Problem
from treadle.ode.trajectory import integrate
from treadle.runtime.devices import zeros
from treadle.runtime.transfer import to
from treadle.tensor.fusing import with_fma
from treadle.tensor.placement import HOST, Placement

# Trajectories end at different times, and a small group gives its place to the next one sooner.
_GPU_GROUP = 64
_BYTE, _BOOL, _COUNT = map(np.dtype, (np.uint8, np.bool_, np.int32))

Allocate = Callable[[tuple[int, ...], np.dtype[Any]], Any]


def allocated(problem: Problem, count: int, make: Allocate) -> Results:
    """Room for what the kernel gives for `count` trajectories."""
    model = problem.model
    real, size, time = np.dtype(model.real), model.size, problem.time_dtype
    states = (count, size) if problem.t_eval is None else (count, len(problem.t_eval), size)
    arrays = [
        make(states, real),
        *(make((count,), dtype) for dtype in (time, _BYTE, _BOOL, _COUNT, _COUNT)),
        *(make((*states, n), real) if n else None for n in (model.by_p, model.by_y0)),
    ]
    events = tuple(
        Occurrences(make((count, n), time), make((count, n, size), real), make((count,), _COUNT))
        for n in problem.kept
    )
    return Results._make([*arrays, events])


def bytes_each(problem: Problem) -> int:
    """What a trajectory's inputs and results take."""
    sizes = allocated(problem, 1, lambda shape, dtype: math.prod(shape) * dtype.itemsize).arrays()
    return int(sum(sizes) + 8 * (2 + problem.model.size + max(problem.model.p_size, 1)))


class Finished(NamedTuple):
    """What is left of a batch once its rows are in place. `results` is for a sink, on the host."""

    start: int
    stop: int
    failures: Any
    moments: Any
    results: Results | None


class Gathering:
    """Where batches go: into whole arrays at `placement`, to a sink, or only into statistics."""

    def __init__(
        self,
        problem: Problem,
        placement: Placement,
        keeps: bool,
        sink: Callable[[Finished], None] | None,
        summarises: bool,
    ) -> None:
        self.placement, self.keeps, self.sink, self.summarises = placement, keeps, sink, summarises
        self._count, self._lock = problem.trajectories, threading.Lock()
        self.failures = np.zeros(TABLES, np.int64)
        self.table_stops: dict[Placement, Any] = {}  # from the first batch that needs them
        self.moments: Any = None
        self.results: Results | None = None
        if keeps and problem.output is None:
            self.results = allocated(problem, self._count, placement.result)

    def rows(self, start: int, stop: int) -> Results:
        assert self.results is not None
        whole = stop - start == self._count
        return self.results if whole else self.results.map(lambda array: array[start:stop])

    def put(self, start: int, stop: int, batch: Results) -> None:
        """Copy a batch into place. Any thread may."""
        with self._lock:
            if self.results is None:  # Only a batch tells how wide an output function's result is.
                make = self.placement.result
                self.results = batch.map(lambda a: make((self._count, *a.shape[1:]), a.dtype))
        for whole, part in zip(self.rows(start, stop).arrays(), batch.arrays(), strict=True):
            if isinstance(whole, np.ndarray) and isinstance(part, np.ndarray):
                whole[...] = part
            else:
                from treadle.tensor.operations.copying import copy_to

                copy_to(whole, part)

    def add(self, batch: Finished) -> None:
        """Count a batch in, on the thread that called the solver."""
        self.failures += batch.failures
        if self.moments is None:
            self.moments = batch.moments
        else:
            with np.errstate(invalid="ignore", over="ignore"):
                self.moments = np.array(summaries.merged(self.moments, batch.moments))
        if self.sink is not None:
            self.sink(batch)


def settled(problem: Problem, device: str, everything: bool) -> Problem:
    """The problem with what trajectories share on a device.

    The user's own arrays move only with `everything`: no copy of them should be hidden.
    """
    model, inputs = problem.model, problem.inputs
    if everything:
        shared = {k: v for k, v in inputs._asdict().items() if k not in problem.swept}
        parts = to((model, shared, problem.t_eval, problem.output), device)
        inputs = inputs._replace(**parts[1])
        return problem._replace(model=parts[0], inputs=inputs, t_eval=parts[2], output=parts[3])
    if device == HOST.device:
        return problem

    def moved(value: Any) -> Any:
        return to(value, device) if isinstance(value, np.ndarray) else value

    model = model._replace(
        stepping=Stepping(*map(moved, model.stepping)),
        saves=model.saves and to(model.saves, device),
        timed=tuple(timed._replace(times=moved(timed.times)) for timed in model.timed),
        mass=moved(model.mass),
        constraints=moved(model.constraints),
    )
    inputs = inputs if "y0" in problem.swept else inputs._replace(y0=moved(inputs.y0))
    t_eval = problem.t_eval if problem.output is None else moved(problem.t_eval)
    return problem._replace(model=model, inputs=inputs, t_eval=t_eval)


def _moved(array: Any, placement: Placement) -> Any:
    return (
        array
        if getattr(array, "device", HOST.device) == placement.device
        else to(array, placement.device)
    )


def _launch(problem: Problem, results: Results, placement: Placement, stops: Any) -> Any:
    model = problem.model if stops is None else problem.model._replace(table_stops=stops)
    failures = zeros(TABLES + 1, np.int64, device=placement.device)
    group = _GPU_GROUP if placement.is_gpu else None
    launch = with_fma(integrate, problem.fma).over(problem.trajectories, group)
    launch(model, problem.inputs, results, failures, problem.first)
    found = np.array(on_host(failures))
    if found[:TABLES].any():  # A count in the kernel would take a copy for each thread.
        found[:TABLES] *= np.bincount(on_host(results.status), minlength=TABLES)
    return found


def solve_batch(
    whole: Problem, start: int, stop: int, placement: Placement, into: Gathering
) -> Finished:
    """Solve some trajectories of a problem that is `settled` at `placement`, and wait for them."""
    problem, count = whole.part(start, stop), stop - start
    rows = {name: _moved(getattr(problem.inputs, name), placement) for name in problem.swept}
    problem = problem._replace(inputs=problem.inputs._replace(**rows))
    direct = into.keeps and problem.output is None and into.placement.device == placement.device
    results = into.rows(start, stop) if direct else allocated(problem, count, placement.scratch)
    failures = _launch(problem, results, placement, into.table_stops.get(placement))
    if failures[TABLES]:
        stops = table_stops(problem, int(failures[TABLES]), placement)
        failures = _launch(problem, results, placement, stops)
        into.table_stops[placement] = stops
    if problem.output is not None:
        results = results._replace(y=summaries.outputs(problem, results, placement))
    moments = summaries.moments(results.y) if into.summarises else None
    if into.keeps and not direct:
        into.put(start, stop, results)
    sunk = None if into.sink is None else results.map(on_host)
    return Finished(start, stop, failures[:TABLES], moments, sunk)
