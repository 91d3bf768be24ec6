"""Writes a trajectory's steps, actions and jumps on a tape, in the kernel language.

A trajectory whose tape is full is paused, and leaves a checkpoint for the next launch.
"""

import math
from typing import Any, NamedTuple

import numpy as np

from treadle.language.derivatives import jvp, without_guards
from treadle.language.items import Const
from treadle.language.primitives import will_change
from treadle.language.values import unroll
from treadle.ode import methods
from treadle.ode.adjoints.variations import Directed, Varied
from treadle.ode.control import Adaptive, Fixed
from treadle.ode.legs import Parts
from treadle.ode.model import DONE, RUNNING
from treadle.ode.saving import Saver
from treadle.ode.tableaus import Explicit

PAUSED = RUNNING - 1
# The kinds of entry. Events come after their step.
STEP, DOSE, EVENTS, JUMP, PROJECTION = range(5)
# The columns of the ledger. The positions are those of the next save.
ENTRIES, STATUS, FIRST_SAVE, LAST_SAVE = range(4)
CLOCKS, MARKS = 6, 4
_LEAD = 900.0**2


class Tape(NamedTuple):
    """The first four have axes for the trajectory and the entry.

    An entry has a state, and these clocks, and these marks after its kind:
    `STEP`: those of its `Interval` and of `stepped`; its saves' positions, and its number.
    `DOSE`: the time; which `Timed`, and the place in it.
    `EVENTS`: the time, that of the `Arrival`, and the share of the step; the counts.
    `JUMP`: the time, and how far the leaves are moved; which switch.
    `PROJECTION`, onto the constraints: the time.
    Before `EVENTS` lies the arrival's lag, and before `JUMP` the jump over the switch's speed.
    """

    clocks: Any
    marks: Any
    states: Any
    rates: Any  # those of a step's stages up to its result, if the right side is worth saving
    ledger: Any
    flags: Any  # whether some trajectory is paused, and the entries of one that has too many
    full: int  # the number of entries at which to pause
    resumes: bool
    resumed: Any  # the checkpoints that it starts from
    paused: Any  # and those that it leaves
    is_whole: Const  # whether the states include the tangent


def _stored(row: Any, at: Any, value: Any) -> Any:
    """Put the numbers in nested tuples and vectors into a row, and give where they end."""
    if value is None:
        return at
    if isinstance(value, tuple):
        for item in value:
            at = _stored(row, at, item)
        return at
    if isinstance(value, np.ndarray):
        row[at : at + value.size] = value.ravel()
        return at + value.size
    row[at] = value
    return at + 1


def _loaded(row: Any, at: Any, like: Any) -> Any:
    if like is None:
        return None, at
    if isinstance(like, tuple):
        items: tuple[Any, ...] = ()
        for each in like:
            item, at = _loaded(row, at, each)
            items = (*items, item)
        return items if type(like) is tuple else type(like)(*items), at
    if isinstance(like, np.ndarray):
        value = np.zeros_like(like)
        value[...] = row[at : at + like.size].reshape(like.shape)
        return value, at + like.size
    return type(like)(row[at]), at + 1


class _Resuming(Fixed):
    """Rounding must not build up over the checkpoints, and add a step."""

    def restart(self, memory: Any, clock: Any, stop: Any, velocity: Any) -> Any:
        fresh, status = super().restart(memory, clock, stop, velocity)
        return memory if memory[0] + memory[1] * self.dt == clock else fresh, status


class _Guarding(Adaptive):
    """The tangent is there for where the state's error says little, as it does at rest.

    A tangent's error is commonly some times the state's, and steps are not shortened for that.
    It counts in full only at 900 times the state's, and not at all below 30 times.
    """

    def mean_square(self, error: Any, y: Any, other: Any) -> Any:
        if y.ndim == 1:  # The state alone is being moved onto the constraints.
            return super().mean_square(error, y, other)
        first, second = np.abs(y[0]), np.abs(other[0])
        weights = 1 / (self.atol + self.rtol * np.where(first > second, first, second))
        rows = error[0] * weights, error[1] * weights, self.rtol * other[1] * weights
        state, tangent, size = (np.dot(row, row) * (1 / len(row)) for row in rows)
        tangent = tangent / max(size, 1)  # The tangent's size is arbitrary.
        weighed = tangent * (tangent / (_LEAD * state)) if tangent < _LEAD * state else tangent
        return state if state > weighed or state != state else weighed


class _Passing(Saver):
    """The saves have been stored by the solve itself."""

    def put(self, position: Any, curve: Any, clock: Any) -> None:
        pass

    def blank(self, first: Any, last: Any, y: Any) -> None:
        pass


class Taping(Varied):
    """`count` is the number of entries before the step under way, and `extra` of its events."""

    def __init__(self, *given: Any) -> None:
        super().__init__(*given)
        self.count = self.extra = self.position = 0

    def adapted(self, parts: Parts) -> Parts:
        parts, model = super().adapted(parts), self.model
        if parts.saver is not None:
            parts = parts._replace(saver=_Passing(model, None, self.row, parts.sign))
        tableau = parts.method.tableau
        is_judged = parts.control.adapts and not (
            isinstance(tableau, Explicit) and not tableau.extra
        )
        if parts.finder is None and parts.jumps is None and not is_judged:  # No curve is needed.
            parts = parts._replace(method=parts.method._replace(dense=lambda *_: ()))
        if parts.control.adapts:
            is_whole, power = model.variation.tape.is_whole, parts.method.error_power
            return parts if is_whole else parts._replace(control=_Guarding(self, power))
        if parts.jumps is None and not model.variation.tape.is_whole:  # A tangent would do nothing.
            plain = Taping(model, self.given, self.number, self.is_steep)
            plain.copies, parts = 3 * self.copies, parts._replace(system=plain)
            if parts.finder is not None:
                parts.finder.system = plain
        return parts._replace(control=_Resuming(model))

    def expect_changes(self) -> None:
        will_change(self, "count", "extra", "position")

    def _write(self, entry: Any, clocks: Any, marks: Any, y: Any) -> None:
        """What does not fit is only counted, and the launch is then repeated with more room."""
        tape, row = self.model.variation.tape, self.row
        if entry < tape.states.shape[1]:
            for n, clock in enumerate(clocks):
                tape.clocks[row, entry, n] = clock
            for n, mark in enumerate(marks):
                tape.marks[row, entry, n] = mark
            tape.states[row, entry] = y if tape.is_whole or y.ndim == 1 else y[0]

    def _count_in(self) -> None:
        tape = self.model.variation.tape
        tape.ledger[self.row, ENTRIES] = self.count
        if self.count > tape.states.shape[1]:
            tape.flags[1] = self.count

    def entered(self, now: Any, end: Any) -> Any:
        tape = self.model.variation.tape
        if tape.resumes:
            now, self.count = _loaded(tape.resumed[self.row], 0, now)[0], 0
            if now.status == PAUSED:
                now = now._replace(status=DONE if now.clock >= end else RUNNING)
        if now.cursor is not None:
            self.position = tape.ledger[self.row, FIRST_SAVE] = int(now.cursor[0])
        return now

    def stepped(
        self, status: Any, interval: Any, clocks: Any, y: Any, step: Any, cursor: Any
    ) -> Any:
        model, marks = self.model, (STEP, self.position, self.position, interval.number)
        if cursor is not None:
            marks, self.position = (*marks[:2], cursor[0], interval.number), int(cursor[0])
        times = (interval.start, interval.end, interval.h, *clocks)
        self._write(self.count, times, marks, y)
        if (rates := model.variation.tape.rates) is not None and self.count < rates.shape[1]:
            for n in unroll(range(len(methods.named(model.stepping.method).tableau.a))):
                rates[self.row, self.count, n] = self.state(step.stages[n])
        self.count, self.extra = self.count + 1 + self.extra, 0
        # At a clock where doses have been given, going on would give them again.
        is_full = self.count >= model.variation.tape.full and clocks[2] > clocks[0]
        return PAUSED if status == RUNNING and is_full else status

    def dosed(self, which: Any, place: Any, t: Any, y: Any) -> Any:
        self._write(self.count, (t,), (DOSE, which, place), y)
        self.count += 1
        return super().dosed(which, place, t, y)

    def constrained(self, control: Any, t: Any, y: Any, state: Any) -> Any:
        self._write(self.count, (t,), (PROJECTION,), state)
        self.count += 1
        self._count_in()  # It may come after `left`.
        return super().constrained(control, t, y, state)

    def arrived(self, finder: Any, arrival: Any, curve: Any, clock: Any, counts: Any) -> Any:
        arrival, entry = super().arrived(finder, arrival, curve, clock, counts), self.count + 1
        clocks = finder.sign * clock, arrival.t, (clock - curve.start) / (curve.end - curve.start)
        self._write(entry + self.extra, (), (), arrival.lag)
        self._write(entry + self.extra + 1, clocks, (EVENTS, *counts), arrival.y)
        self.extra += 2
        return arrival

    def left(self, now: Any) -> Any:
        tape, row = self.model.variation.tape, self.row
        _stored(tape.paused[row], 0, now)
        tape.ledger[row, STATUS], tape.ledger[row, LAST_SAVE] = now.status, self.position
        self._count_in()
        if now.status == PAUSED:
            tape.flags[0] = 1
        return now._replace(status=DONE if now.status == PAUSED else now.status)


class DirectedTaping(Taping, Directed):
    def rate(self, t: Any, y: Any) -> Any:
        """The last bits of a tangent that only guards the steps do not matter."""
        if self.model.variation.tape.is_whole:
            return super().rate(t, y)
        return without_guards(lambda: self._pushed(self.tolerant, t, y))

    def _met(self, read: Any, point: Any, size: Any, crossed: Any, before: Any, jump: Any) -> None:
        moved = (*point, self._moved(size, 1))
        (_, _, margins), (_, _, closing) = jvp(read, moved, (1, before, None))
        distances = np.abs(margins / closing)
        which = np.where(crossed & (distances == distances), distances, math.inf).argmin()
        self._write(self.count, (), (), jump / closing[which])
        self._write(self.count + 1, (point[0], size), (JUMP, which), point[1])
        self.count += 2
