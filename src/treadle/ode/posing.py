"""Turns the arguments of a solve into a `Problem`, or says what is wrong with them."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from treadle.driver.result_types import maker_of
from treadle.ode import checks, methods, names, readings, states, timetables, trials
from treadle.ode.ensembles import Ensemble, Reading, ensemble, in_precision, span
from treadle.ode.events import At, Event, listed
from treadle.ode.model import Inputs, Model, Root, Timed
from treadle.ode.problem import Problem, mass_matrix, method_named, stepping

_DEFAULT_KEPT = 16
_USUAL = Reading()
_NAMELESS = frozenset({type(None), int, float, np.float64, tuple, list})

# The times of an `At` or of `t_stops`, their name, an action and its amounts.
_Stops = tuple[Any, str, Any, Any]


def posed(
    f: Any,
    t_span: Any,
    y0: Any,
    p: Any = None,
    args: Any = (),
    method: Any = "tsit5",
    rtol: Any = None,
    atol: Any = None,
    dt: Any = None,
    t_eval: Any = None,
    events: Any = None,
    t_stops: Any = None,
    max_step: Any = None,
    max_steps: Any = None,
    mass: Any = None,
    sensitivity: Any = None,
    output: Any = None,
    fma: bool | None = None,
    state_shape: Any = None,
    sweep: Any = None,
    noise: Any = None,
    seed: int = 0,
    trajectories: Any = None,
) -> Problem:
    """The arguments are those of `solve`, or with `noise` those of `solve_sde`."""
    if not isinstance(args, (tuple, list)):
        raise TypeError(f"args must be a tuple, not {type(args).__name__}: write args=(value,)")
    args, y0 = tuple(args), checks.number_array(y0, "y0")
    counts: dict[str, int] = {}
    watched: list[Event] = []
    stops: list[_Stops] = []
    checks.require_signature(f, "f", len(args))
    if not (events is t_stops is output is noise is None):
        watched, stops = _happenings(listed(events), t_stops, len(args), output, noise, counts)
    if t_eval is not None:
        t_eval = timetables.listed(t_eval, "t_eval")
        if t_eval.ndim == 2:
            counts["t_eval"] = len(t_eval)
    if trajectories is not None:
        counts["trajectories"] = checks.whole(trajectories, "trajectories", 0, 2**62)

    reading, trial = _USUAL, None
    if type(p) not in _NAMELESS and hasattr(type(p), "to_records"):  # a table of pandas
        p = p.to_records(index=False)
    if type(p) not in _NAMELESS and getattr(getattr(p, "dtype", None), "names", None):
        p = names.record_of(np.asarray(p) if isinstance(p, np.void) else p)
    is_usual = y0.ndim == 1 and state_shape is sweep is None
    is_usual = is_usual and (type(p) in _NAMELESS or not names.has_names(p))
    if not is_usual or (readings.WIDENING and maker_of(f) in readings.WIDENING):
        functions = _functions(f, args, watched, stops, noise, output if t_eval is None else None)
        trial = trials.Trial(functions, t_span, y0, p)
        rows = {len(x) for x in (*span(t_span), checks.as_array(p)) if getattr(x, "ndim", 0)}
        reading = readings.reading_of(trial, state_shape, sweep, rows | set(counts.values()))
    given = ensemble(t_span, y0, p, reading, [each[0] for each in stops] if stops else [], counts)
    inputs, swept, count, real, clock, size, form, named = given

    chosen = method_named(method, methods.ORDINARY if noise is None else methods.STOCHASTIC)
    if form is not None:
        rtol = states.flat_tolerance(form, rtol, "rtol")
        atol = states.flat_tolerance(form, atol, "atol")
        mass = (
            None
            if mass is None
            else states.flat_mass(form, checks.on_host(checks.number_array(mass, "mass")))
        )
        f, noise = states.ToState(f, form), noise and states.ToNoise(noise, form)
        if form.is_complex and chosen.name == "platen":
            raise ValueError('"platen" takes no complex states: use "euler"')
    steps = stepping(given, chosen, dt, max_steps, rtol, atol, max_step)
    mass, constraints = (None, None) if mass is None else mass_matrix(given, chosen, mass)
    saves = None if t_eval is None else timetables.saves(t_eval, clock, inputs.t0, inputs.t1)
    timed = _timed(stops, given) if stops else ()
    if noise is not None and saves is not None:
        timed += (Timed(saves.times, None),)  # Interpolating would lose some of the variance.
    roots, kept = _roots(watched, form) if watched else ((), ())
    if "t1" not in swept and math.isinf(inputs.t1) and not any(root.last for root in roots):
        raise ValueError("t_span must be finite, unless there is a terminal event to end it")
    by_p = by_y0 = 0
    if sensitivity is not None:
        inputs, named, by_p, by_y0 = _sensitivities(given, sensitivity, trial, reading)
    p_size = inputs.p.shape[1] if "p" in swept and inputs.p.ndim == 2 else 0
    model = Model(
        f, args, real, clock, size, steps, saves, roots, timed, mass, constraints,
        noise, seed - (seed >> 63 << 64), p_size, by_p, by_y0, form, named,
    )  # fmt: skip
    if output is not None and count == 0:
        raise ValueError("an output function needs at least one trajectory, to find its width")
    if output is not None and t_eval is not None:
        t_eval = t_eval.astype(clock)
    columns = () if count is None else _columns(model, swept, output is not None)
    total = 1 if count is None else count
    return Problem(
        model, inputs, swept, 0, total, kept, t_eval, output, fma, columns, count is None
    )


def turns_complex(problem: Problem, pose: Callable[[], Problem]) -> bool:
    """Whether the functions make a real state complex. If so, `pose` now allows for that."""
    f, form = problem.model.f, problem.model.form
    maker = maker_of(f if form is None else f.function)
    if form is not None and form.is_complex:
        return False
    readings.forget()
    readings.WIDENING.add(maker)
    form = pose().model.form
    if form is None or not form.is_complex:
        readings.WIDENING.discard(maker)
        return False
    return True


def _happenings(
    events: list[Event | At], t_stops: Any, extra: int, output: Any, noise: Any, counts: Any
) -> tuple[list[Event], list[_Stops]]:
    """The events at roots, and the stops. Those with a row for each trajectory join `counts`."""
    watched = [event for event in events if isinstance(event, Event)]
    optional = [("noise", noise), ("output", output), *(("an action", e.action) for e in watched)]
    for name, function in optional + [("a condition", event.condition) for event in watched]:
        if function is not None:
            checks.require_signature(function, name, extra)
    if noise is not None and any(event.action is not None for event in watched):
        raise ValueError("in a stochastic equation an Event can record or stop, but have no action")
    stops: list[_Stops] = []
    for n, event in enumerate(events):
        if isinstance(event, At):
            name, amounts = "the times of `At`", event.amounts
            checks.require_signature(
                event.action, "an action", extra, "amount" * (amounts is not None)
            )
            times = timetables.listed(event.times, name)
            amounts = None if amounts is None else timetables.amounts_of(amounts, times)
            for part, array in (("times", times), ("amounts", amounts)):
                if array is not None and array.ndim > 1:
                    counts[f"events[{n}].{part}"] = len(array)
            stops.append((times, name, event.action, amounts))
    if t_stops is not None:
        stops.append((times := timetables.listed(t_stops, "t_stops"), "t_stops", None, None))
        if times.ndim == 2:
            counts["t_stops"] = len(times)
    return watched, stops


def _functions(
    f: Any, args: Any, watched: list[Event], stops: list[_Stops], noise: Any, output: Any
) -> trials.Functions:
    actions = [event.action for event in watched if event.action is not None]
    for _, _, action, amounts in stops:
        if amounts is not None and amounts.size:
            first = amounts[0] if amounts.ndim == 1 else amounts[0, 0]
            actions.append(Timed(None, action, [first]).action_at(0))
        elif action is not None and amounts is None:
            actions.append(action)
    conditions = tuple(event.condition for event in watched)
    noises, outputs = (() if each is None else (each,) for each in (noise, output))
    return trials.Functions(f, args, tuple(actions), conditions, noises, outputs)


def _timed(stops: list[_Stops], given: Ensemble) -> tuple[Timed, ...]:
    timed = []
    for times, name, action, amounts in stops:
        if given.form is not None and action is not None:
            action = states.ToState(action, given.form)
        timed.append(timetables.timed(times, name, given.clock, action, amounts, given.real))
    return tuple(timed)


def _roots(watched: list[Event], form: Any) -> tuple[tuple[Root, ...], tuple[int, ...]]:
    """With how many occurrences of each are stored."""
    roots, kept = [], []
    for event in watched:
        condition: Any = event.condition
        action: Any = event.action
        if form is not None:
            condition = states.OfState(condition, form)
            action = None if action is None else states.ToState(action, form)
        roots.append(Root(condition, action, int(event.direction), int(event.terminal)))
        kept.append(int(event.terminal) or _DEFAULT_KEPT if event.keep is None else event.keep)
    return tuple(roots), tuple(kept)


def _sensitivities(
    given: Ensemble, wanted: Any, trial: trials.Trial | None, reading: Reading
) -> tuple[Inputs, Any, int, int]:
    """The inputs and names to use, and how many sensitivities there are to `p` and to `y0`."""
    asked = list(wanted) if isinstance(wanted, (tuple, list)) else [wanted]
    inputs, p = given.inputs, given.inputs.p
    # A named tuple of numbers has its sensitivities along an axis, as any tuple does.
    is_named = names.has_names(p) and not (
        isinstance(p, tuple) and all(map(states.is_number, p)) and set(asked) <= {"p", "y0"}
    )
    if not all(isinstance(name, str) and (is_named or name in ("p", "y0")) for name in asked):
        raise ValueError(f'sensitivity must be "p", "y0" or a tuple of both, not {wanted!r:.40}')
    by_y0, asked = given.size * ("y0" in asked), [name for name in asked if name != "y0"]
    if not asked:
        return inputs, given.names, 0, by_y0
    if is_named:
        assert trial is not None
        named, varied = given.names or names.Names(()), []
        for name, path, value in readings.varied(trial, reading, asked):
            array = checks.number_array(value, f"p's {name}")
            varied.append(names.Entry(path, array.shape[path in reading.columns :]))
            if type(value) is list and path not in reading.columns:
                p = names.replaced(p, path, array)
        named = named._replace(varied=tuple(varied))
        if not named.count:
            raise TypeError("for sensitivities, p must have a field of floats")
        return inputs._replace(p=p), named, named.count, by_y0
    if "p" in given.swept and p.dtype.kind != "c":
        return inputs, None, math.prod(p.shape[1:]), by_y0
    number = given.real if given.clock is given.real else float
    p = in_precision(p, number, (int, np.integer))
    items = p if isinstance(p, tuple) else (p,)
    if not items or not all(isinstance(item, number) for item in items):
        raise TypeError(
            "for sensitivities, p must be a real array, a real number, a tuple of those numbers, "
            "a dict or a dataclass"
        )
    return inputs._replace(p=p), None, len(items), by_y0


def _columns(model: Model, swept: tuple[str, ...], has_output: bool) -> tuple[names.Path, ...]:
    paths: list[names.Path] = [("inputs", name) for name in swept]
    if model.names is not None:
        paths += [("inputs", "p", *entry.path) for entry in model.names.columns]
    if model.saves is not None and model.saves.times.ndim == 2:
        paths += [("model", "saves", "times")] + [("t_eval",)] * has_output
        paths += [("model", "saves", "slots")] * (model.saves.slots.ndim == 2)
    for n, timed in enumerate(model.timed):
        for part in ("times", "amounts"):
            paths += [("model", "timed", n, part)] * (np.ndim(getattr(timed, part)) > 1)
    return tuple(paths)
