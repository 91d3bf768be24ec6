"""Solves one batch on one device, and gathers the batches of a solve."""

import math
import threading
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from treadle.driver.kernel import always_compiled, kernel
from treadle.language.items import index
from treadle.ode import summaries
from treadle.ode.checks import on_host
from treadle.ode.features import table_stops
from treadle.ode.launching import launcher
from treadle.ode.model import (
    NOT_FINITE,
    TABLES,
    Model,
    Occurrences,
    Results,
    Saves,
    Stepping,
    Timed,
)
from treadle.ode.problem import Problem
from treadle.ode.sparsity import may_need_pivoting, with_sparsity
from treadle.ode.trajectory import integrate
from treadle.runtime.devices import host
from treadle.runtime.transfer import to
from treadle.tensor.placement import HOST, Placement

_BYTE, _BOOL, _COUNT = map(np.dtype, (np.uint8, np.bool_, np.int32))
FLAGS = (TABLES + 1,), np.dtype(np.int64)

Allocate = Callable[[tuple[int, ...], np.dtype[Any]], Any]


def allocated(problem: Problem, count: int, make: Allocate) -> Results:
    """Room for what the kernel gives for `count` trajectories."""
    model, rows = problem.model, (count,)
    real, size, time = np.dtype(model.real), model.size, problem.time_dtype
    states = (count, size) if problem.t_eval is None else (count, problem.t_eval.shape[-1], size)
    events = [
        Occurrences(make((count, n), time), make((count, n, size), real), make(rows, _COUNT))
        for n in problem.kept
    ]
    return Results(
        make(states, real),
        make(rows, time),
        make(rows, _BYTE),
        make(rows, _BOOL),
        make(rows, _COUNT),
        make(rows, _COUNT),
        make((*states, model.by_p), real) if model.by_p else None,
        make((*states, model.by_y0), real) if model.by_y0 else None,
        make((count, size), real),
        tuple(events),
    )


def bytes_each(problem: Problem) -> int:
    """What a trajectory's inputs and results take."""
    sizes = allocated(problem, 1, lambda shape, dtype: math.prod(shape) * dtype.itemsize).arrays()
    sizes += [math.prod(array.shape[1:]) * array.dtype.itemsize for array in problem.rows()]
    return int(sum(sizes))


class Found(NamedTuple):
    """Fields of a `Model` that the first batch on a device finds, and the others take from it."""

    sparsity: Any
    table_stops: Any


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
        self.known: dict[Placement, Found] = {}
        self.moments: Any = None
        self.results: Results | None = None
        if keeps and problem.output is None:
            self.results = allocated(problem, self._count, placement.result)

    def rows(self, start: int, stop: int) -> Results:
        assert self.results is not None
        whole = stop - start == self._count
        return self.results if whole else self.results.map(lambda array: array[start:stop])

    def put(self, start: int, stop: int, batch: Results, has_last: bool = True) -> None:
        """Copy a batch into place, with its last states if they are needed. Any thread may."""
        with self._lock:
            if self.results is None:  # Only a batch tells how wide an output function's result is.
                make = self.placement.result
                self.results = batch.map(lambda a: make((self._count, *a.shape[1:]), a.dtype))
        for whole, part in zip(self.rows(start, stop).arrays(), batch.arrays(), strict=True):
            if part is batch.last and not has_last and part is not batch.y:
                continue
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
            self.moments = summaries.combined(self.moments, batch.moments)
        if self.sink is not None:
            self.sink(batch)


def settled(problem: Problem, device: str, everything: bool) -> Problem:
    """The problem with what trajectories share on a device.

    The user's own arrays move only with `everything`: no copy of them should be hidden.
    """
    if everything:
        return problem.changing_shared(lambda shared: to(shared, device))
    if device == HOST.device:
        return problem

    def placed(value: Any) -> Any:
        return to(value, device) if isinstance(value, np.ndarray) else value

    def with_settings_moved(shared: Problem) -> Problem:
        model, inputs = shared.model, shared.inputs
        model = model._replace(
            stepping=Stepping(*map(placed, model.stepping)),
            saves=model.saves and Saves(*map(placed, model.saves)),
            timed=tuple(Timed(*map(placed, timed)) for timed in model.timed),
            mass=model.mass if model.mass is None else to(model.mass, device),
            constraints=None if model.constraints is None else to(model.constraints, device),
        )
        t_eval = shared.t_eval if shared.output is None else placed(shared.t_eval)
        inputs = inputs._replace(y0=placed(inputs.y0))
        return shared._replace(model=model, inputs=inputs, t_eval=t_eval)

    model = problem.model
    has_arrays = model.saves or model.timed or model.mass is not None
    if not (has_arrays or np.ndarray in map(type, (*model.stepping, problem.inputs.y0))):
        return problem
    return problem.changing_shared(with_settings_moved)


def _with_rows_at(problem: Problem, placement: Placement) -> Problem:
    return problem.with_rows([to(x, placement.device) for x in problem.rows()])


def prepared(problem: Problem, placement: Placement) -> Any:
    """The solver's launch, for a problem whose Jacobian's sparsity is known or not needed."""
    return launcher(integrate, problem, problem.model, placement.is_gpu)


def _launch(problem: Problem, model: Model, results: Results, placement: Placement) -> list[int]:
    while True:
        flags = placement.zeros(*FLAGS)
        launch = launcher(integrate, problem, model, placement.is_gpu)
        launch(model, problem.inputs, results, flags, problem.first)
        found = on_host(flags).tolist()
        if not (found[NOT_FINITE] and may_need_pivoting(model)):
            return counted(found, results)
        model = model._replace(sparsity=None)


def counted(flags: list[int], results: Results) -> list[int]:
    """With how many failed in each way. A count in the kernel would take a copy for each thread."""
    if not any(flags[:TABLES]):
        return flags
    counts = np.bincount(on_host(results.status), minlength=TABLES)
    return [*(counts * flags[:TABLES]).tolist(), flags[TABLES]]


def integrated(
    problem: Problem, results: Results, placement: Placement, known: dict[Placement, Found]
) -> list[int]:
    """Fill in the results, and count the failures of each status."""
    problem = _with_rows_at(problem, placement) if problem.columns else problem
    model, found = problem.model, known.get(placement)
    # With named columns, the next batch may have other tables.
    if found is None or model.names is not None:
        found = Found(with_sparsity(model, problem.inputs, placement).sparsity, None)
    while True:
        if found.sparsity is not None or found.table_stops is not None:
            known[placement], model = found, model._replace(**found._asdict())
        failures = _launch(problem, model, results, placement)
        if not failures[TABLES]:
            return failures[:TABLES]
        found = found._replace(table_stops=table_stops(problem, failures[TABLES], placement))


@always_compiled
@kernel
def _complete(last: Any, y: Any, success: Any) -> None:
    row, n = index()
    if success[row]:
        last[row, n] = y[row, n]


def with_last(problem: Problem, results: Results, any_failed: bool) -> Results:
    """With no saves and no failure, the last states are `y`, so that nothing is copied twice."""
    if problem.t_eval is not None:
        return results
    if any_failed or host().recording:
        _complete.over(tuple(results.y.shape))(results.last, results.y, results.success)
        return results
    return Results(*results[:-2], results.y, results.events)


def solve_batch(
    whole: Problem, start: int, stop: int, placement: Placement, into: Gathering
) -> Finished:
    """Solve some trajectories of a problem that is `settled` at `placement`, and wait for them."""
    problem, count = whole.part(start, stop), stop - start
    problem = _with_rows_at(problem, placement)
    direct = into.keeps and problem.output is None and into.placement.device == placement.device
    results = into.rows(start, stop) if direct else allocated(problem, count, placement.scratch)
    failures = integrated(problem, results, placement, into.known)
    if problem.output is not None or into.sink is not None:
        results = with_last(problem, results, any(failures))
    if problem.output is not None:
        results = results._replace(y=summaries.outputs(problem, results, placement))
    moments = summaries.moments(results.y) if into.summarises else None
    if into.keeps and not direct:
        has_last = any(failures) or problem.t_eval is not None or problem.output is not None
        into.put(start, stop, results, has_last)
    sunk = None if into.sink is None else results.map(on_host)
    return Finished(start, stop, failures, moments, sunk)
