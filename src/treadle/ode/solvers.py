"""The two entry points, which pose a problem, have it solved, and report."""

import os
from collections.abc import Callable, Sequence
from typing import Any

from treadle.driver.result_types import maker_of
from treadle.errors import CompileError, ErrorCode, code_of
from treadle.ode import checks, placements, posing, presenting, readings, repeats, timetables
from treadle.ode.batches import Finished, Gathering, allocated, integrated, settled, with_last
from treadle.ode.events import At, Event
from treadle.ode.posing import posed
from treadle.ode.problem import Problem
from treadle.ode.progress import Progress
from treadle.ode.scheduling import is_one_batch, solve_here
from treadle.ode.solution import FailureWarning, Solution, Status
from treadle.runtime.requests import warn
from treadle.tensor.placement import HOST, Placement, joins, placement_of, plain_placement

_IS_INTERPRETED = os.environ.get("TREADLE_INTERPRET") == "1"
_TROUBLES = {
    Status.TOO_MANY_STEPS: "took too many steps (raise max_steps, or try a stiff method)",
    Status.STEP_UNDERFLOW: "needed a step too short for the precision",
    Status.NOT_FINITE: "met NaN or infinity",
}

Sink = Callable[[slice, Solution], object]
Events = Event | At | Callable[..., Any] | Sequence[Event | At | Callable[..., Any]]


def _followed(entry: Any, /, *args: Any, **kwargs: Any) -> tuple[Any, ...]:
    from treadle.ode.adjoints import tracing

    return tracing.entry_of(entry, args, kwargs)


@joins(_followed)
def solve(
    f: Callable[..., Any],
    t_span: Any,
    y0: Any,
    p: Any = None,
    args: Sequence[Any] = (),
    method: str = "tsit5",
    rtol: Any = None,
    atol: Any = None,
    dt: float | None = None,
    t_eval: Any = None,
    events: Events | None = None,
    device: str | Sequence[str] | None = None,
    *,
    t_stops: Any = None,
    max_step: float | None = None,
    max_steps: int | None = None,
    mass: Any = None,
    sensitivity: str | Sequence[str] | None = None,
    output: Callable[..., Any] | None = None,
    statistics: bool = False,
    sink: Sink | None = None,
    batch: int | None = None,
    progress: bool | None = None,
    client: Any = None,
    fma: bool | None = None,
    state_shape: Sequence[int] | None = None,
    sweep: str | Sequence[str] | None = None,
) -> Solution:
    """Solve `dy/dt = f(t, y, p, *args)` over `t_span`, for each row of `y0` or of an array `p`.

    `dt` with no tolerance means fixed steps. The result holds the states at the end, or at
    `t_eval`, in the precision of `y0` and where the inputs lay. Each trajectory has its own status.
    `fma` is as for `tr.kernel`, and False also keeps the solver's own arithmetic from fusing.

    Times. `t_span` may be an `(n, 2)` array. `t_eval` may be in any order, and is read from dense
    output. A time outside a shared span is a ValueError, and one outside a trajectory's own span
    saves NaN. `f` is never called outside the span or across a stop. Times for each trajectory
    are a list of lists, or an `(n, m)` array that is padded with NaN.

    A float32 solve keeps its times in float64 if the span lies over 16 of its lengths from zero,
    if each trajectory has its own span and no shared end is zero, or if rounding would change the
    gap between two stops by over 1e-5 of it. `t` and the floats of `p` then reach `f` as Python
    floats, and the solution's times are float64, unless the spans were float32 arrays. In a
    `tr.jit` function they are always float64.

    Steps. A step's error is the root mean square of its parts over `atol + rtol * abs(y)`, and
    `rtol` is at least four times the machine epsilon. The stiff methods, "DOP853" and Verner's
    hold dense output to that too, so `t_eval` and events can shorten their steps, though not those
    of "BDF" and "LSODA". `max_steps` counts rejected steps and stops; its default is a million,
    plus what fixed steps need. Fixed steps end at switches in `f` only if there are sensitivities.

    Stiff methods. Jacobians come from autodiff, with a secant for a slope that is not finite.
    Where `f` is NaN, a state within `atol` below zero is taken as zero. "Radau", "BDF" and "LSODA"
    keep a Jacobian for up to 50 steps. "BDF" starts again at order 1 after each stop and action.

    Shapes. A 3-D `y0` is a matrix for each trajectory. A 2-D one is a vector for each, unless only
    the whole works with `f`, it is a density matrix, or `f` is of Lyapunov's or Riccati's kind.
    `state_shape` settles it. A `tr.jit` function settles this, and which fields of `p` sweep, when
    it is compiled. Tolerances may have the state's shape, and `mass` acts on it in C order.

    Sensitivities have the same tolerances as the states. Those by a complex number are along the
    real axis; see also `Solution.dy_dy0_imag`. A trajectory fails where they do not exist.
    """
    key = None
    is_plain = events is t_stops is sensitivity is mass is output is None
    is_plain = is_plain and state_shape is None and sweep is None
    is_plain = is_plain and batch is client is fma is None and not (sink or statistics or progress)
    if is_plain and (plain := plain_placement((f, p, args))):
        times = None if t_eval is None else timetables.listed(t_eval, "t_eval")
        settings = dt, max_steps, method, rtol, atol, max_step, device, plain.device
        key, start = repeats.key_of(f, t_span, y0, p, args, times, settings)
        if repeat := repeats.KNOWN.get(key):
            if solution := _repeated(repeat, f, t_span, start, p, args, times):
                return solution

    def pose() -> Problem:
        return posed(
            f, t_span, y0, p, args, method, rtol, atol, dt, t_eval, events,
            t_stops, max_step, max_steps, mass, sensitivity, output, fma, state_shape, sweep,
        )  # fmt: skip

    home = placement_of((f, t_span, y0, p, args))
    return _run(f, pose, home, device, client, statistics, sink, batch, progress, key)


def _repeated(
    repeat: repeats.Repeat, f: Any, t_span: Any, y0: Any, p: Any, args: Any, t_eval: Any
) -> Solution | None:
    try:
        outcome = repeat(f, t_span[0], t_span[1], y0, p, args, t_eval)
    except CompileError:  # The usual way knows the remedies.
        return None
    if outcome is None:
        return None
    (results, failures), problem = outcome, repeat.problem
    if failures:
        _warn(failures, problem.trajectories)
    results = with_last(problem, results, bool(failures))
    return presenting.solution(problem, results, problem.is_single, sum(failures), None)


@joins(_followed)
def solve_sde(
    f: Callable[..., Any],
    noise: Callable[..., Any],
    t_span: Any,
    y0: Any,
    p: Any = None,
    args: Sequence[Any] = (),
    method: str = "euler",
    *,
    dt: float,
    seed: int | None = None,
    trajectories: int | None = None,
    t_eval: Any = None,
    events: Events | None = None,
    device: str | Sequence[str] | None = None,
    t_stops: Any = None,
    max_steps: int | None = None,
    output: Callable[..., Any] | None = None,
    statistics: bool = False,
    sink: Sink | None = None,
    batch: int | None = None,
    progress: bool | None = None,
    client: Any = None,
    fma: bool | None = None,
    state_shape: Sequence[int] | None = None,
    sweep: str | Sequence[str] | None = None,
) -> Solution:
    """Solve the Ito equation `dy = f(t, y, p, *args) dt + noise(t, y, p, *args) dW`.

    `noise` returns a number for each state, or a matrix with a column for each Wiener process.
    A `seed` gives each trajectory the same noise on any device, however the work is split.
    Time runs forward. Steps stop at `t_eval`, since interpolating would lose variance. "euler" has
    strong order 1/2 and weak order 1; "platen" has weak order 2, for `4 d + 1` calls of `noise`.
    `fma` is as for `tr.kernel`.
    """
    checks.require_function(noise, "noise")
    key = (
        int.from_bytes(os.urandom(8)) if seed is None else checks.whole(seed, "seed", 0, 2**64 - 1)
    )

    def pose() -> Problem:
        return posed(
            f,
            t_span,
            y0,
            p,
            args,
            method,
            dt=dt,
            t_eval=t_eval,
            events=events,
            t_stops=t_stops,
            max_steps=max_steps,
            output=output,
            fma=fma,
            state_shape=state_shape,
            sweep=sweep,
            noise=noise,
            seed=key,
            trajectories=trajectories,
        )

    home = placement_of((f, noise, t_span, y0, p, args))
    return _run(f, pose, home, device, client, statistics, sink, batch, progress)


def _run(f: Any, pose: Callable[[], Problem], *options: Any) -> Solution:
    try:
        problem = pose()
        # The interpreter would only drop the imaginary parts.
        if _IS_INTERPRETED and posing.turns_complex(problem, pose):
            problem = pose()
        try:
            return solved(problem, *options)
        except CompileError as error:
            # Asking every right side whether it is complex would slow the many that are not.
            if not posing.turns_complex(problem, pose):
                _hint_at_a_vector(problem, error)
                raise
        return solved(pose(), *options)
    except (CompileError, ValueError) as error:
        readings.forget()
        if doubts := readings.DOUBTS.pop(maker_of(f), ""):
            error.add_note(f"The inputs can be read in no other way either.\n{doubts}")
        raise


def solved(
    problem: Problem,
    home: Placement,
    device: Any = None,
    client: Any = None,
    statistics: bool = False,
    sink: Sink | None = None,
    batch: int | None = None,
    progress: bool | None = None,
    key: object = None,
) -> Solution:
    """`home` is where the inputs lay, and the results will. `key` is for `repeats`."""
    is_remote = client is not None and not home.records
    where = [] if is_remote else placements.of(problem, home, device)
    is_plain = not (statistics or progress) and sink is None and batch is problem.output is None
    if is_plain and len(where) == 1 and where[0][0] == home[0] and is_one_batch(problem, home):
        results = allocated(problem, problem.trajectories, home.allocator())
        tables: dict[Placement, Any] = {}
        ready = settled(problem, home.device, device is not None)
        failures = integrated(ready, results, home, tables)
        if key and not tables and (home is HOST or device is None):
            repeats.learn(key, problem, home)
        kept: Any = results
        moments = None
    else:
        into = _gathered(problem, home, where, device, client, statistics, sink, batch, progress)
        kept, failures, moments = into.results, into.failures.tolist(), into.moments
    failed = sum(failures)
    if failed:
        _warn(failures, problem.trajectories)
    if kept is not None and problem.output is None:
        kept = with_last(problem, kept, failed > 0)
    return presenting.solution(problem, kept, problem.is_single, failed, moments)


def _gathered(
    problem: Problem,
    home: Placement,
    where: list[Placement],
    device: Any,
    client: Any,
    statistics: bool,
    sink: Sink | None,
    batch: int | None,
    progress: bool | None,
) -> Gathering:
    def pour(part: Finished) -> None:
        assert sink is not None
        solution = presenting.solution(problem, part.results, False, int(sum(part.failures)), None)
        sink(slice(part.start, part.stop), solution)

    batch = None if batch is None else checks.whole(batch, "batch", 1, 2**62)
    if sink is not None:
        checks.require_function(sink, "sink")
    keeps = sink is None and not statistics
    into = Gathering(problem, home, keeps, None if sink is None else pour, bool(statistics))
    bar = Progress(problem.trajectories, progress)
    try:
        if where:
            solve_here(problem, where, device is not None, into, batch, bar.advance)
        else:
            from treadle.ode.cluster import solve_on_cluster

            solve_on_cluster(problem, client, device or "auto", into, batch, bar.advance)
    finally:
        bar.close()
    return into


def _hint_at_a_vector(problem: Problem, error: CompileError) -> None:
    """SciPy's users pass their parameters as one array, which here is a sweep."""
    is_number = "p" in problem.swept and not problem.model.p_size
    if is_number and code_of(error) is ErrorCode.NOT_A_VECTOR:
        hint = (
            f"p is a 1-D array, so each of its {problem.trajectories:,} numbers is the p of one "
            "trajectory. If it is one vector of parameters, pass tuple(p), or p[None] for an "
            "ensemble of one."
        )
        error.args = (f"{error}\n{hint}",)


def _warn(failures: Any, count: int) -> None:
    causes = [
        f"{failures[status]:,} {text}" for status, text in _TROUBLES.items() if failures[status]
    ]
    warn(f"{sum(failures):,} of {count:,} trajectories failed: {'; '.join(causes)}", FailureWarning)
