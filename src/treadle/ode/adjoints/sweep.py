"""The backward kernel: each item goes over one trajectory's tape, from its last entry."""

import math
from typing import Any, NamedTuple

import numpy as np

from treadle.driver.kernel import kernel
from treadle.language.items import Const, index
from treadle.language.values import vector
from treadle.ode.adjoints import steps
from treadle.ode.adjoints.crossings import (
    interrupts,
    through_events,
    through_jump,
    through_projection,
)
from treadle.ode.adjoints.products import Products
from treadle.ode.adjoints.steps import Cotangents
from treadle.ode.adjoints.tapes import (
    DOSE,
    ENTRIES,
    EVENTS,
    FIRST_SAVE,
    JUMP,
    LAST_SAVE,
    PROJECTION,
    STATUS,
    STEP,
)
from treadle.ode.linear import is_finite
from treadle.ode.model import EVENT, Inputs, Model, Results
from treadle.ode.roots import Arrival
from treadle.ode.rows import own_model, parameters
from treadle.ode.steppers.stages import Interval
from treadle.ode.switching import outlines
from treadle.ode.system import System
from treadle.ode.trajectory import parts_of


class Sweep(NamedTuple):
    """What a launch reads besides the tape, and what it adds to."""

    cotangents: Results
    adjoints: Any  # the cotangent of what is integrated, where this part of the tape ends or starts
    gradients: Any
    is_guarded: Const  # whether a zero cancels an infinity
    doubtful: Any  # a flag that is set if it may have been needed
    has_end: bool  # whether this part is the last of the trajectories
    has_start: bool


@kernel
def sweep(model: Model, inputs: Inputs, given: Sweep, first: int) -> None:
    row, clock = index(), model.clock
    model = own_model(model, row)
    t0, t1 = (clock(t[row] if isinstance(t, np.ndarray) else t) for t in (inputs.t0, inputs.t1))
    sign = clock(-1 if t1 < t0 else 1)
    plain = System(model, parameters(model, inputs, row), first + row)
    parts = parts_of(plain, outlines(plain), given.cotangents, row, sign)
    system, ledger = parts.system, model.variation.tape.ledger[row]
    if model.variation.tape.is_whole and parts.jumps is not None:
        raise ValueError(
            "a solve has no second derivatives where f branches on the state or on what varies"
        )
    products, spoilt = Products(system, given.gradients, given.is_guarded), model.real(0)
    adjoint = _state(model, given.adjoints[row])
    if given.has_end:
        spoilt = model.real(math.nan if _is_spoilt(parts, given.cotangents, ledger) else 0)
        adjoint = np.full_like(adjoint, spoilt)
        adjoint += _cotangent(system, given.cotangents.last[row])
        if parts.saver is None:
            adjoint += _cotangent(system, given.cotangents.y[row])
    adjoint = _back(parts, products, given.cotangents, adjoint, int(ledger[ENTRIES]))
    if parts.saver is not None and given.has_start:
        for position in range(parts.saver.timetable.first_from(sign * t0), ledger[FIRST_SAVE]):
            adjoint = adjoint + _cotangent(system, given.cotangents.y[parts.saver._place(position)])
        if model.constraints is not None:  # Those saves come after the first entry.
            tape = model.variation.tape
            t, y = tape.clocks[row, 0, 0], _state(model, tape.states[row, 0])
            adjoint = through_projection(products, parts.control, t, y, adjoint)
    given.adjoints[row] = adjoint
    if not (given.is_guarded or spoilt != 0):
        if not (is_finite(adjoint) and products.are_finite()):
            given.doubtful[0] = 1
    products.finish(spoilt)


def _state(model: Model, array: Any) -> Any:
    return vector(array, (2, model.size) if array.ndim == 2 else model.size).copy()


def _cotangent(system: Any, array: Any) -> Any:
    return system.weighed(_state(system.model, array))


def _is_spoilt(parts: Any, cotangents: Results, ledger: Any) -> Any:
    """Whether the trajectory has failed short of something that has a cotangent."""
    if ledger[STATUS] <= EVENT:
        return False
    row, saver = parts.system.row, parts.saver
    found = cotangents.t[row] != 0 or (cotangents.last[row] != 0).any()
    found = found or (saver is None and (cotangents.y[row] != 0).any())
    for position in range(ledger[LAST_SAVE], 0 if saver is None else len(saver.timetable.times)):
        found = found or (saver is not None and (cotangents.y[saver._place(position)] != 0).any())
    for record in cotangents.events:
        found = found or (record.t[row] != 0).any() or (record.y[row] != 0).any()
    return found


def _back(parts: Any, products: Products, cotangents: Results, adjoint: Any, entry: Any) -> Any:
    system, model = parts.system, parts.system.model
    tape, row = model.variation.tape, system.row
    acts = any([timed.action is not None for timed in model.timed])  # noqa: C419
    has_kinds = acts or not (parts.finder is parts.jumps is model.constraints is None)
    is_dense = not (parts.saver is parts.finder is parts.jumps is None)
    curve = Cotangents(parts.method.degree if is_dense else None, adjoint)
    while entry > 0:
        entry -= 1
        clocks, marks = tape.clocks[row, entry], tape.marks[row, entry]
        y, kind = _state(model, tape.states[row, entry]), marks[0] if has_kinds else STEP
        if kind == STEP:
            _add_saves(parts, cotangents, curve, clocks, marks, adjoint)
            start, end = clocks[0], clocks[1]
            known = None if tape.rates is None else tape.rates[row, entry]
            interval = Interval(start, end, model.real(clocks[2]), int(marks[3]), end)
            adjoint = steps.transposed(parts, products, interval, y, curve, known)
            curve.clear()
        elif model.constraints is not None and kind == PROJECTION:
            adjoint = through_projection(products, parts.control, clocks[0], y, adjoint)
        elif acts and kind == DOSE:
            adjoint = _through_dose(products, clocks[0], y, marks, adjoint)
        elif parts.finder is not None and kind == EVENTS:
            entry -= 1
            lag = _state(model, tape.states[row, entry])
            arrival, counts = Arrival(y, clocks[1], system.state(lag)), marks[1:]
            ends, zeros = interrupts(model.roots, counts), np.zeros_like(adjoint)
            after, adjoint = (adjoint, zeros) if ends else (zeros, adjoint)
            before = through_events(products, clocks[0], arrival, counts, after, cotangents)
            curve.add(clocks[2], before)
        elif parts.jumps is not None and not tape.is_whole and kind == JUMP:
            entry -= 1
            weight = -np.dot(adjoint, _state(model, tape.states[row, entry]))
            p = system._moved(model.real(clocks[1]), 1)
            adjoint = adjoint + through_jump(products, clocks[0], y, p, marks[1], weight)
    return adjoint


def _add_saves(
    parts: Any, cotangents: Results, curve: Cotangents, clocks: Any, marks: Any, adjoint: Any
) -> None:
    """Add the cotangents of a step's saves, and of the state that it reached."""
    start, end, reached, saver = clocks[3], clocks[4], clocks[5], parts.saver
    for position in range(marks[1], marks[2]) if saver is not None else ():
        x = (min(saver.timetable.clock(position), reached) - start) / (end - start)
        curve.add(x, _cotangent(parts.system, cotangents.y[saver._place(position)]))
    is_whole = parts.finder is None and parts.jumps is None
    curve.add(1 if is_whole else (reached - start) / (end - start), adjoint)


def _through_dose(products: Products, t: Any, y: Any, marks: Any, adjoint: Any) -> Any:
    place = int(marks[2])
    for n, timed in enumerate(products.system.model.timed):
        if timed.action is not None and marks[1] == n:
            adjoint = products.pulled(lambda s, y, n=n: s.dosed(n, place, t, y), y, adjoint)
    return adjoint
