"""Finds where event functions cross zero along dense output, in the kernel language.

One step may hold many roots, so its ends are not enough. The functions are sampled along it, at
strides that start small, at most double, and never go far past where a secant predicts a root.
"""

import math
from typing import Any, NamedTuple

import numpy as np

from treadle.ode.model import EVENT, RUNNING, STEP_UNDERFLOW
from treadle.ode.steppers.stages import Curve

# The least and the greatest stride, as shares of a step.
_FINEST, _COARSEST = 1 / 256, 1 / 4
_ITERATIONS = 200


class Watch(NamedTuple):
    """Vectors with an element for each event, and the next stride."""

    values: Any
    sides: Any  # the side of zero that each is on, or 0 if it has not left zero yet
    counts: Any
    acted: Any  # the clock when it last interrupted a step, or happened with one that did
    stride: Any


class Finder:
    def __init__(self, system: Any, records: Any, row: Any, sign: Any) -> None:
        self.system, self.records, self.row, self.sign = system, records, row, sign
        self.roots, self.real = system.model.roots, system.model.real

    def initial(self) -> Watch:
        zeros = np.zeros(len(self.roots), self.real)
        return Watch(zeros, zeros, zeros.astype(np.int32), zeros - math.inf, self.real(0))

    def _values(self, clock: Any, y: Any) -> Any:
        system, t = self.system, self.sign * clock
        state = system.state(y)
        return np.array([system.value(root.condition, t, state, system.p) for root in self.roots])

    def restart(self, watch: Watch, clock: Any, y: Any, velocity: Any, h: Any, end: Any) -> Watch:
        """Find the sides after the state has been set.

        A function at zero, or whose action has just run, is on the side that it is heading for.
        So a ball that bounces stays above the floor, and what passes through is not met again.
        Nothing is sampled past `end`, where the user's tables may stop.
        """
        values = self._values(clock, y)
        unsure = (values == 0) | (watch.acted == clock)
        sides = np.where(values == values, np.sign(values), 0)
        reach = max(h * _FINEST, 4 * np.finfo(self.real).eps * abs(clock))
        sides = np.where(unsure & (clock + reach > end), 0, sides)
        for _ in range(6):
            if not unsure.any() or clock + reach > end:
                break
            ahead = self._values(clock + reach, y + self.sign * reach * velocity)
            clear = unsure & (ahead != values) & (np.abs(ahead) > 0)
            sides, unsure = np.where(clear, np.sign(ahead), sides), unsure & ~clear
            reach *= 4
        return Watch(values, sides, watch.counts, watch.acted, self.real(0))

    def _margins(self, sides: Any, first: Any, values: Any) -> Any:
        """Positive until a function, coming from `first`, reaches zero in a direction that counts.

        One that is only heading for its side has not crossed back, nor has one still at zero.
        """
        directions = np.array([root.direction for root in self.roots], self.real)
        armed = (sides != 0) & (sides * directions <= 0) & (sides * first >= 0)
        moved = (values == values) & ((first != 0) | (values != 0))
        return np.where(armed & moved, sides * values, math.inf)

    def scan(self, watch: Watch, curve: Curve) -> Any:
        """Go along a step, to its end or to an event that interrupts it.

        It gives the watch, the clock, the state, whether it was interrupted, and the status.
        """
        values, sides, counts, acted, stride = watch
        clock, y, h = curve.start, curve.last, curve.end - curve.start
        finest = max(h * _FINEST, 2 * np.finfo(self.real).eps * max(abs(clock), abs(curve.end)))
        interrupted, status = False, RUNNING
        while clock < curve.end and not interrupted:
            before = clock
            clock = min(clock + max(min(stride, h * _COARSEST), finest), curve.end)
            ahead = self._values(clock, curve(clock))
            if self._margins(sides, values, ahead).min() > 0:
                to_root = (clock - before) * ahead / (values - ahead)
                stride = 2 * max(min(stride, h * _COARSEST), finest)
                stride = min(stride, 1.5 * np.where(to_root > 0, to_root, math.inf).min())
            else:
                before, clock, ahead = self._bracket(curve, sides, before, clock, values, ahead)
                fired = self._margins(sides, values, ahead) <= 0
                sides, stride = np.where(fired, 0, sides), self.real(0)
                counts = (counts + fired).astype(np.int32)
                acts = fired & np.array([root.action is not None for root in self.roots])
                ends = (fired & (counts == np.array([root.last for root in self.roots]))).any()
                interrupted = acts.any() or ends
                # An action gets the state just short of the root: a ball is never under the floor.
                clock = before if acts.any() else clock
                state = self._fire(fired, counts, clock, curve(clock), ends)
                if interrupted:
                    y, status = state, EVENT if ends else RUNNING
                    piled_up = clock - acted <= 32 * np.finfo(self.real).eps * abs(clock)
                    status = STEP_UNDERFLOW if (acts & piled_up).any() else status
                    acted = np.where(fired, clock, acted)
            nearing = (sides != 0) & (np.sign(ahead) * (ahead - values) <= 0)
            values, sides = ahead, np.where((np.abs(ahead) > 0) & ~nearing, np.sign(ahead), sides)
        return Watch(values, sides, counts, acted, stride), clock, y, interrupted, status

    def _bracket(self, curve: Curve, sides: Any, low: Any, high: Any, first: Any, last: Any) -> Any:
        """Close in on the first crossing, by the Illinois method with bisection as a safeguard."""
        above, below = (self._margins(sides, first, ends).min() for ends in (first, last))
        moved = 0
        for iteration in range(_ITERATIONS):
            resolution = np.finfo(self.real).eps * max(abs(low), abs(high))
            if high - low <= 2 * resolution:
                break
            share = above / (above - below)
            share = share if 0 < share <= 1 and iteration % 4 != 3 else 0.5
            clock = min(max(low + share * (high - low), low + resolution), high - resolution)
            values = self._values(clock, curve(clock))
            margin = self._margins(sides, first, values).min()
            if margin > 0:
                low, above, below, moved = clock, margin, below / 2 if moved < 0 else below, -1
            else:
                high, below, above, moved = clock, margin, above / 2 if moved > 0 else above, 1
                last = values
        return low, high, last

    def _fire(self, fired: Any, counts: Any, clock: Any, y: Any, ends: Any) -> Any:
        """Record the events that happen together, and apply their actions in order."""
        system, t = self.system, self.sign * clock
        for n, (root, record) in enumerate(zip(self.roots, self.records, strict=True)):
            if fired[n]:
                if counts[n] <= record.t.shape[1]:
                    record.t[self.row, counts[n] - 1] = t
                    record.y[self.row, counts[n] - 1] = system.state(y)
                if root.action is not None or counts[n] == root.last:
                    y = system.cross(root, t, y, counts[n] == root.last)
        return y

    def finish(self, watch: Watch) -> None:
        for n, record in enumerate(self.records):
            record.count[self.row] = watch.counts[n]
            for unused in range(watch.counts[n], record.t.shape[1]):
                record.t[self.row, unused] = math.nan
                record.y[self.row, unused] = math.nan
