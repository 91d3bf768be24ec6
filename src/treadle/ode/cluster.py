"""Spreads batches over the workers of a Dask cluster.

Every task can be run again from what the scheduler holds, and nothing is scattered, so a worker
that dies loses only time.
"""

import contextlib
import io
import itertools
import marshal
import pickle
import types
from collections.abc import Callable
from typing import Any

from treadle.capture import shipping
from treadle.ode import placements
from treadle.ode.batches import Finished, Gathering, bytes_each, with_last
from treadle.ode.checks import on_host
from treadle.ode.problem import Problem
from treadle.ode.scheduling import solve_here
from treadle.runtime.transfer import to
from treadle.tensor.placement import HOST

_TASK_BYTES = 1 << 26
# Enough that a slow or a lost worker holds up little.
_TASKS_PER_THREAD = 4


def _packed(problem: Problem) -> bytes:
    """What all tasks share, with the source text of each function that goes by value."""
    import cloudpickle

    files: set[str] = set()

    class Pickler(cloudpickle.Pickler):  # type: ignore[misc]
        def reducer_override(self, obj: Any) -> Any:
            if isinstance(obj, types.CodeType):
                files.add(obj.co_filename)
                return marshal.loads, (marshal.dumps(obj),)  # cloudpickle would drop its file.
            return super().reducer_override(obj)

    shared = problem.with_rows([None] * len(problem.columns))
    content = io.BytesIO()
    Pickler(content).dump(to(shared, "cpu"))
    return pickle.dumps((shipping.texts_of(files), content.getvalue()))


def _solve_task(
    packed: bytes, rows: list[Any], span: range, device: Any, keeps: bool, summarises: bool
) -> Finished:
    texts, content = pickle.loads(packed)
    shipping.install(texts)
    shared: Problem = pickle.loads(content)
    problem = shared.with_rows(rows)._replace(first=span.start, trajectories=len(span))
    into = Gathering(problem, HOST, keeps, None, summarises)
    solve_here(problem, placements.chosen(device), True, into, None, lambda count: None)
    results = into.results
    if results is not None and problem.output is None:
        results = with_last(problem, results, bool(into.failures.any()))
    return Finished(span.start, span.stop, into.failures, into.moments, results)


def solve_on_cluster(
    problem: Problem,
    client: Any,
    device: Any,
    into: Gathering,
    batch: int | None,
    advance: Callable[[int], None],
) -> None:
    """Solve all of a problem. `device` is for each worker to resolve, on its own machine."""
    if not (hasattr(client, "submit") and hasattr(client, "nthreads")):
        raise TypeError(f"client must be a dask.distributed.Client, not {type(client).__name__}")
    from distributed import as_completed

    count, threads = problem.trajectories, max(sum(client.nthreads().values()), 1)
    share = -(-count // (_TASKS_PER_THREAD * threads))
    size = batch or max(min(_TASK_BYTES // bytes_each(problem), share), 1)
    packed = client.submit(bytes, _packed(problem), pure=False)
    wanted = device, into.keeps or into.sink is not None, into.summarises

    def submit(start: int) -> Any:
        span = range(start, min(start + size, count))
        part = problem.part(span.start, span.stop)
        rows = [on_host(array) for array in part.rows()]
        return client.submit(_solve_task, packed, rows, span, *wanted, pure=False)

    # Only so many are under way at once, which bounds the memory of every process.
    starts = iter(range(0, max(count, 1), size))
    running: set[Any] = set()
    completed = as_completed(loop=client.loop)

    def refill() -> None:
        room = 2 * max(sum(client.nthreads().values()), threads) - len(running)
        for future in map(submit, itertools.islice(starts, max(room, 0))):
            running.add(future)
            completed.add(future)

    try:
        refill()
        for future in completed:
            finished: Finished = future.result()
            running.remove(future)
            future.release()
            refill()
            if into.keeps and finished.results is not None:
                into.put(finished.start, finished.stop, finished.results)
            into.add(finished)
            advance(finished.stop - finished.start)
    finally:
        with contextlib.suppress(OSError):  # A lost connection must not hide the first error.
            client.cancel([packed, *running])
