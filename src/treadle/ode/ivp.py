"""`solve_ivp`: SciPy's interface to one compiled solve.

The texts that programs compare or filter by are SciPy's too.
"""

import math
import time
import types
import warnings
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from treadle.capture.adapters import adapt
from treadle.driver.result_types import maker_of
from treadle.errors import CompileError
from treadle.language.overloads import overload
from treadle.ode import checks, ivp_options, methods, repeats
from treadle.ode.batches import allocated, integrated
from treadle.ode.events import Event
from treadle.ode.ivp_functions import Condition, Differenced, Rate, in_a_function
from treadle.ode.ivp_options import Settings
from treadle.ode.launching import maker
from treadle.ode.logs import Log, OdeSolution
from treadle.ode.model import DONE, EVENT, NOT_FINITE, STEP_UNDERFLOW, TOO_MANY_STEPS, Results
from treadle.ode.posing import posed
from treadle.registry import KINDS
from treadle.tensor.placement import HOST, Placement

_MESSAGES = {
    DONE: "The solver successfully reached the end of the integration interval.",
    EVENT: "A termination event occurred.",
    TOO_MANY_STEPS: "The steps were too many or too short, or an event's function too rough.",
    STEP_UNDERFLOW: "Required step size is less than spacing between numbers.",
    NOT_FINITE: "The solver met NaN or infinity, and no smaller step size avoided it.",
}
# A log starts with room for this many steps, unless that is too few numbers or too many.
# Memory that it does not fill costs nothing. A solve that needs more room runs again.
_STEPS, _FEW_NUMBERS, _MANY_NUMBERS = 8192, 1 << 18, 1 << 26
_OCCURRENCES = 64
# After a failed compilation, no other is tried for this many times as long.
_PATIENCE = 30
_REMEMBERED = 256
# By the maker of a right side: the room that its last solve lacked, and why it does not compile.
_ROOM: dict[object, tuple[int, int]] = {}
_REFUSED: dict[object, tuple[float, str]] = {}
_INEXACT: dict[object, bool] = {}  # those that cannot be differentiated
_MOST_DIFFERENCED = 300
# Small logs are used again, since the system takes longer to map one than a small solve takes.
_SPARE: dict[tuple[int, int, bool], Log] = {}
_SPARE_LOGS = 16


class FallbackWarning(RuntimeWarning):
    """`solve_ivp` could not compile a problem, and has left it to SciPy."""

    __module__ = "treadle.ode"


class OdeResult(dict[str, Any]):
    """What `solve_ivp` returns: a dict whose entries are attributes too."""

    __module__ = "treadle.ode"

    def __getattr__(self, name: str) -> Any:
        try:
            return self[name]
        except KeyError:
            raise AttributeError(name) from None

    def __setattr__(self, name: str, value: Any) -> None:
        self[name] = value

    def __dir__(self) -> list[str]:
        return list(self)

    def __repr__(self) -> str:
        width = max(map(len, self), default=0)
        with np.printoptions(threshold=12, edgeitems=2, precision=4):
            texts = {k: str(v).replace("\n", "\n" + " " * (width + 2)) for k, v in self.items()}
        return "\n".join(f"{name:>{width}}: {text}" for name, text in texts.items())


adapt(OdeResult, lambda result: types.SimpleNamespace(**result))  # for `first.sol(t)` in a kernel


class _Call(NamedTuple):
    rate: Any
    t0: float
    t1: float
    y0: Any
    args: tuple[Any, ...]
    t_eval: Any


def solve_ivp(
    fun: Callable[..., Any],
    t_span: Any,
    y0: Any,
    method: Any = "RK45",
    t_eval: Any = None,
    dense_output: bool = False,
    events: Any = None,
    vectorized: bool = False,
    args: Any = None,
    **options: Any,
) -> OdeResult:
    """Solve `dy/dt = fun(t, y, *args)` as `scipy.integrate.solve_ivp` does, but compiled.

    The result also has `t_last` and `y_last`: where it ended, and its last finite state.
    """
    t0, t1 = map(float, t_span)
    name, start = ivp_options.method_name(method), ivp_options.start(y0)
    extra = ivp_options.extra(args)
    times = None if t_eval is None else ivp_options.times(t_eval, t0, t1)
    watched = None if events is None else ivp_options.events(events)
    call = _Call(Rate(fun, "columns" if vectorized else None), t0, t1, start, extra, times)
    until, reason, began = 0.0, "", time.monotonic()
    if not name:
        until, reason = math.inf, "its method is a class of your own"
    elif _REFUSED:
        until, reason = _REFUSED.get(_outline(call, watched), (0, ""))
    if began >= until:
        checks.require_function(fun, "fun")
        settings = ivp_options.settings(name, options, t0, t1, len(start))
        try:
            result = _solved_somehow(call, name, settings, dense_output, watched)
            if "jac" in options and not (options["jac"] is None or callable(options["jac"])):
                result["njev"] = 0  # SciPy counts none where the Jacobian is said to be constant.
            return result
        # A routine such as `fsolve` raises the last where SciPy's own might do better.
        except (CompileError, checks.TooLargeError, NotImplementedError) as error:
            from importlib.util import find_spec

            if find_spec("scipy") is None:
                raise
            now, reason = time.monotonic(), str(error)
            _remember(_REFUSED, _outline(call, watched), (now + _PATIENCE * (now - began), reason))
    from scipy import integrate

    text = f"SciPy solves this problem, at its own speed, because it cannot be compiled: {reason}"
    warnings.warn(text, FallbackWarning, stacklevel=2)
    method = ivp_options.for_scipy(name) if name else method
    given = method, t_eval, dense_output, events, vectorized, None if args is None else extra
    theirs = integrate.solve_ivp(fun, (t0, t1), y0, *given, **options)
    # With `t_eval`, the last state that SciPy gives is the last save.
    t, y = (theirs.t[-1], theirs.y[:, -1]) if len(theirs.t) else (t0, start)
    return OdeResult(theirs, t_last=t, y_last=y)


for _kind in KINDS:
    overload(solve_ivp, target=_kind)(in_a_function)


def _outline(call: _Call, watched: list[Event] | None) -> object:
    parts = call.rate.function, *call.args, *(event.condition for event in watched or ())
    return call.y0.dtype, *map(maker_of, parts)


def _remember(table: dict[object, Any], key: object, value: Any) -> None:
    if len(table) >= _REMEMBERED:
        table.clear()
    table[key] = value


def _solved_somehow(call: _Call, method: str, *rest: Any) -> OdeResult:
    """Newton's method can do without an exact Jacobian, but only that shows its sparsity."""
    made = maker(call.rate) if _INEXACT else None
    iterates = method in ("bdf", "radau", "lsoda") and len(call.y0) <= _MOST_DIFFERENCED
    if not (iterates and made in _INEXACT):
        try:
            return _solved(call, method, *rest)
        except CompileError:
            if not iterates:
                raise
    result = _solved(call._replace(rate=Differenced(call.rate)), method, *rest)
    _remember(_INEXACT, maker(call.rate), True)
    return result


def _solved(
    call: _Call, method: str, settings: Settings, is_dense: bool, watched: list[Event] | None
) -> OdeResult:
    _, t0, t1, y0, _, t_eval = call
    at_start, events, stops = _at_the_start(call, watched) if watched else ([], None, False)
    if stops or t0 == t1 or not len(y0):
        return _standing(call, is_dense, None if watched is None else at_start, stops)
    has_steps, is_complex = t_eval is None or is_dense, y0.dtype.kind == "c"
    layout = len(y0) << is_complex, methods.named(method).degree if is_dense else 0, has_steps
    results, log = _logged(call, method, settings, events, layout)
    status, count = results.status.item(), results.steps.item() + 1
    states, saves, last = log.states[:count].copy(), results.y[0], results.last[0]
    if is_complex:
        states, saves, last = states.view(complex), saves.view(complex), last.view(complex)
    if has_steps:
        ts = log.times[:count].copy()
    t = results.t[0]
    if t_eval is None:
        times, y, last = ts, states.T, states[-1].copy()
    else:
        times = t_eval if status == DONE else t_eval[(t_eval <= t) if t0 < t1 else (t_eval >= t)]
        times, y = (times, saves[: len(times)].T) if len(times) else ([], [])
    sol = t_events = y_events = None
    if is_dense and count == 1:
        sol = _constant(t0, t0, y0)
    elif is_dense:
        curves = log.curves[1:count].copy().view(y0.dtype)
        sol = OdeSolution(ts.copy(), states.copy(), log.ends[1:count], curves)
    if watched is not None:
        t_events, y_events = [], []
        for fired, (when, where, (number,)) in zip(at_start, results.events, strict=True):
            t_events.append(np.append([t0] * fired, when[0, :number]))
            y_events.append(np.array([*[y0] * fired, *where[0, :number].view(y0.dtype)]))
    work = log.work.tolist()
    if log.states.size <= _FEW_NUMBERS and len(_SPARE) < _SPARE_LOGS:
        _SPARE[layout] = log
    return _result(status, times, y, sol, t_events, y_events, work, t, last)


def _result(
    status: int, t: Any, y: Any, sol: Any, t_events: Any, y_events: Any, work: Any, *last: Any
) -> OdeResult:
    return OdeResult(
        message=_MESSAGES[status],
        success=status <= EVENT,
        status=status if status <= EVENT else -1,
        t=t,
        y=y,
        sol=sol,
        t_events=t_events,
        y_events=y_events,
        nfev=work[0],
        njev=work[1],
        nlu=work[2],
        t_last=last[0],
        y_last=last[1],
    )


def _logged(
    call: _Call, method: str, settings: Settings, events: Any, layout: tuple[int, int, bool]
) -> tuple[Results, Log]:
    """Solve, and again if the steps or the events did not fit."""
    made = maker(call.rate)
    steps, occurrences = _ROOM.get(made, (0, _OCCURRENCES))
    while True:
        log = _SPARE.pop(layout, None)
        if log is None or (layout[2] and len(log.times) < steps):
            log = _new_log(steps, *layout)
        log.work.fill(0)
        results = _integrated(call, method, settings, events, log, occurrences)
        needed = results.steps.item() + 1 if layout[2] else 0
        met = max([event.count.item() for event in results.events]) if events else 0
        if needed <= len(log.times) and met <= occurrences:
            return results, log
        steps, occurrences = max(steps, 2 * needed), max(occurrences, 2 * met)
        _remember(_ROOM, made, (steps, occurrences))


def _new_log(steps: int, size: int, degree: int, has_steps: bool) -> Log:
    width = 2 + size * (1 + degree)
    rows = max(steps, _FEW_NUMBERS // width, min(_STEPS, _MANY_NUMBERS // width)) * has_steps
    ends, curves = (np.empty(rows), np.empty((rows, degree, size))) if degree else (None, None)
    return Log(np.empty(3, np.int64), np.empty(rows), np.empty((rows, size)), ends, curves)


def _integrated(
    call: _Call, method: str, settings: Settings, events: Any, log: Log, occurrences: int
) -> Results:
    rate, t0, t1, y0, args, t_eval = call
    t_eval, key = None if t_eval is None else t_eval.astype(float, copy=False), None
    if events is None:
        key, start = repeats.key_of(rate, (t0, t1), y0, None, args, t_eval, (*settings, method))
        repeat = repeats.KNOWN.get(key)
        if repeat and (outcome := repeat(rate, t0, t1, start, None, args, t_eval, log)):
            return outcome[0]
    first_step, max_steps, rtol, atol, max_step = settings
    given = method, rtol, atol, first_step, t_eval, events
    problem = posed(rate, (t0, t1), y0, None, args, *given, max_step=max_step, max_steps=max_steps)
    kept = (occurrences,) * len(problem.kept)
    logged = problem._replace(model=problem.model._replace(log=log), kept=kept)
    results = allocated(logged, 1, np.empty)
    tables: dict[Placement, Any] = {}
    integrated(logged, results, HOST, tables)
    if key and not tables:
        repeats.learn(key, logged, HOST)
    return results


def _at_the_start(call: _Call, watched: list[Event]) -> tuple[list[bool], list[Event], bool]:
    """In SciPy a zero at the start is an event.

    This gives which are, the events for the solver, and whether one ends the solve at once.
    """
    rate, t0, t1, y0, args, _ = call
    fired, events, stops = [], [], False
    for event in watched:
        condition: Any = Condition(event.condition)
        happens = condition(t0, y0, None, *args) == 0
        if happens and event.direction and t0 != t1:
            h = math.copysign(min(1e-6 + 8 * math.ulp(t0), abs(t1 - t0) / 1024), t1 - t0)
            middle = y0 + h / 2 * rate(t0, y0, None, *args)
            ahead = y0 + h * rate(t0 + h / 2, middle, None, *args)
            happens = condition(t0 + h, ahead, None, *args) * event.direction >= 0
        fired.append(happens)
        stops = stops or (happens and event.terminal == 1)
        last = max(event.terminal - happens, 0)
        events.append(Event(condition, direction=event.direction, terminal=last))
    return fired, events, stops


def _constant(t0: float, t1: float, y: Any) -> OdeSolution:
    curves = np.zeros((1, 1, len(y)), y.dtype)
    return OdeSolution(np.array([t0, t1]), np.array([y, y]), np.array([t0]), curves)


def _standing(call: _Call, is_dense: bool, fired: list[bool] | None, stops: bool) -> OdeResult:
    """The result where the state has no time to change, or no numbers."""
    _, t0, t1, y0, _, t_eval = call
    t1 = t0 if stops else t1
    t = np.array([t0, t1]) if t_eval is None else t_eval[t_eval == t0] if stops else t_eval
    t, y = (t, np.repeat(y0[:, None], len(t), 1)) if len(t) else ([], [])
    t_events = None if fired is None else [np.array([t0] * each) for each in fired]
    y_events = None if fired is None else [np.array([y0] * each) for each in fired]
    sol = _constant(t0, t1, y0) if is_dense else None
    status = EVENT if stops else DONE
    return _result(status, t, y, sol, t_events, y_events, (0, 0, 0), t1, y0.copy())
