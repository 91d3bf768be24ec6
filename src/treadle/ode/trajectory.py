"""The solver's kernel: each item follows one trajectory, leg by leg."""

import math
from typing import Any

import numpy as np

from treadle.driver.kernel import kernel
from treadle.language.items import index
from treadle.language.values import vector
from treadle.ode import methods
from treadle.ode.constraints import consistent
from treadle.ode.control import Fixed
from treadle.ode.features import tables_read
from treadle.ode.legs import (
    Parts,
    Progress,
    Trail,
    as_left,
    expect_changes,
    follow,
    has_stops,
    just_after,
)
from treadle.ode.linear import is_finite
from treadle.ode.model import (
    DONE,
    EVENT,
    NOT_FINITE,
    RUNNING,
    TABLES,
    Inputs,
    Model,
    Results,
)
from treadle.ode.roots import Finder
from treadle.ode.rows import own_model, parameters
from treadle.ode.saving import Saver, Timetable, store
from treadle.ode.sensitivities import Sensitive
from treadle.ode.switching import Switches, outlines
from treadle.ode.system import System


@kernel
def integrate(model: Model, inputs: Inputs, results: Results, failures: Any, first: int) -> None:
    """`first` is the number of this batch's first trajectory. `failures` flags each status.

    If there are tables whose stops have not been found, it only says how many.
    """
    row, clock = index(), model.clock
    model = own_model(model, row)
    t0, t1 = (clock(t[row] if isinstance(t, np.ndarray) else t) for t in (inputs.t0, inputs.t1))
    sign = clock(-1 if t1 < t0 else 1)
    if model.noise is not None and t1 < t0:
        raise ValueError("a stochastic equation cannot be solved backward in time")
    plain = System(model, parameters(model, inputs, row), first + row)
    known = outlines(plain)
    if model.table_stops is None and (tables := len(tables_read(model, *known))):
        failures[TABLES] = tables
        return
    parts = parts_of(plain, known, results, row, sign)
    system, _, control, saver, finder = parts[:5]

    own = isinstance(inputs.y0, np.ndarray) and inputs.y0.ndim == 2
    y0 = system.start(vector(inputs.y0[row] if own else inputs.y0, model.size).astype(model.real))
    begin = just_after(parts, sign * t0, sign * t1)
    y = consistent(system, control, sign * begin, as_left(parts, sign * begin, y0))
    if model.log is not None:
        model.log.step(0, t0, y)
    cursor = None if saver is None else saver.begin(sign * t0, y)
    watch = None if finder is None else finder.initial()
    trail = None if parts.jumps is None else Trail(begin, system.state(y), clock(0), clock(0))
    status = (DONE if t0 == t1 else RUNNING) if _has_an_end(model, t0, t1) else NOT_FINITE
    now = Progress(sign * t0, y, status, 0, 0, control.initial(), cursor, watch, clock(0), trail)
    now = system.left(_legs(parts, system.entered(now, sign * t1), sign * t1))

    y = now.y
    if any([root.action is not None for root in model.roots]) and now.status == EVENT:  # noqa: C419
        y = consistent(system, control, sign * now.clock, y)
    status = now.status if is_finite(y) else NOT_FINITE
    if saver is not None or status > EVENT:
        last = y  # Only constraints that cannot be met spoil it.
        if model.constraints is not None and not is_finite(y):
            last = now.y if is_finite(now.y) else y0
        results.last[row] = system.state(last)
    if saver is None:
        store(model, results, row, y if status <= EVENT else y * math.nan)
    else:
        saver.blank(now.cursor[0], len(saver.timetable.times), y)
    if finder is not None:
        finder.finish(now.watch)
    results.t[row] = sign * now.clock
    results.status[row], results.success[row] = status, status <= EVENT
    results.steps[row], results.rejected[row] = now.steps, now.rejected
    if status > EVENT:
        failures[status] = 1


def _has_an_end(model: Model, t0: Any, t1: Any) -> Any:
    terminal = False
    for root in model.roots:
        terminal = terminal or root.last > 0
    return is_finite(t1 - t0) or (terminal and is_finite(t0) and t1 == t1)


def parts_of(plain: System, known: Any, results: Results, row: Any, sign: Any) -> Parts:
    """`known` has its `outlines`."""
    model, (timed, by_state) = plain.model, known
    method, sensitive = methods.named(model.stepping.method), model.by_p + model.by_y0 > 0
    kind = Sensitive if sensitive else System
    kind = kind if model.variation is None else model.variation.kind
    system = kind(model, plain.p, plain.number, timed.is_steep and method.is_stiff)
    system.copies = timed.copies // 3 if sensitive else timed.copies
    is_fixed = model.stepping.rtol is None
    control = Fixed(model) if is_fixed else method.controller(system, method.error_power)
    saver = None if model.saves is None else Saver(model, results, row, sign)
    finder = Finder(system, results.events, row, sign) if len(model.roots) else None
    timer = (
        Switches(system, False) if timed.has_switches and (control.adapts or sensitive) else None
    )
    jumps = Switches(system, True) if sensitive and by_state.has_switches else None
    parts = Parts(system, method, control, saver, finder, timer, jumps, timed, sign)
    return parts if model.variation is None else model.variation.adapted(parts)


def _legs(parts: Parts, now: Progress, end: Any) -> Progress:
    system, model, sign = parts.system, parts.system.model, parts.sign
    tables = tuple(Timetable(timed.times, sign) for timed in model.timed)
    positions = tuple(table.first_from(now.clock) for table in tables)
    expect_changes(parts)
    while now.status == RUNNING:
        y, stop = now.y, end
        moved: tuple[Any, ...] = ()
        for table, position in zip(tables, positions, strict=True):
            while table.clock(position) <= now.clock:
                position += 1
            moved, stop = (*moved, position), min(stop, table.clock(position))
        start = just_after(parts, now.clock, stop)
        if parts.jumps is not None:
            seen, state, _, h = now.trail
            y = system.switch(parts.jumps, (sign * seen, state), sign * start, y, sign, h)
        for n, timed in enumerate(model.timed):
            if timed.action is not None:
                for due in range(positions[n], moved[n]):
                    y = system.dosed(n, tables[n].place(due), sign * now.clock, y)
        positions = moved
        now = follow(parts, now, y, start, stop, end)
        status = DONE if now.status == RUNNING and now.clock >= end else now.status
        now = Progress(now.clock, now.y, status, *now[3:])
        if not (has_stops(parts) or len(model.roots)):
            break
    return now
