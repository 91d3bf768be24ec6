"""Stores states at the times of `t_eval`, and walks lists of times, in the kernel language."""

import math
from typing import Any, NamedTuple

import numpy as np

from treadle.ode.model import Model, Results


class Timetable(NamedTuple):
    """Ascending times, in the order that a trajectory going in direction `sign` meets them."""

    times: Any
    sign: Any

    def place(self, position: Any) -> Any:
        return position if self.sign > 0 else len(self.times) - 1 - position

    def clock(self, position: Any) -> Any:
        if position < len(self.times):
            return self.sign * self.times[self.place(position)]
        return math.inf

    def first_from(self, clock: Any) -> Any:
        position = 0
        while self.clock(position) < clock:
            position += 1
        return position


def store(model: Model, results: Results, place: Any, y: Any) -> None:
    if y.ndim == 1:
        results.y[place] = y
        return
    results.y[place] = y[0]
    if model.by_p:
        results.dy_dp[place] = y[1 : 1 + model.by_p].T
    if model.by_y0:
        results.dy_dy0[place] = y[1 + model.by_p :].T


class Saver:
    """A cursor is the position of the next save, and its clock."""

    def __init__(self, model: Any, results: Any, row: Any, sign: Any) -> None:
        self.model, self.results, self.row = model, results, row
        self.timetable = Timetable(model.saves.times, sign)

    def _place(self, position: Any) -> Any:
        return self.row, self.model.saves.slots[self.timetable.place(position)]

    def put(self, position: Any, curve: Any, clock: Any) -> None:
        store(self.model, self.results, self._place(position), curve(clock))

    def begin(self, clock: Any, y: Any) -> Any:
        first = self.timetable.first_from(clock)
        self.blank(0, first, y)
        return self.save((first, self.timetable.clock(first)), clock, lambda _: y)

    def save(self, cursor: Any, until: Any, curve: Any) -> Any:
        position, clock = cursor
        while clock <= until and position < len(self.timetable.times):
            self.put(position, curve, clock)
            position += 1
            clock = self.timetable.clock(position)
        return position, clock

    def save_before_action(self, cursor: Any, reached: Any, curve: Any) -> Any:
        """An action runs just short of its root, but a save at the root must still come first."""
        root = min(reached + 4 * np.finfo(self.model.clock).eps * abs(reached), curve.end)
        return self.save(cursor, root, lambda clock: curve(min(clock, reached)))

    def blank(self, first: Any, last: Any, y: Any) -> None:
        for position in range(first, last):
            store(self.model, self.results, self._place(position), y * math.nan)
