"""Finds where event functions cross zero along dense output, in the kernel language.

One step may hold many roots, so its ends are not enough. The functions are sampled along it in
strides, which also never go far past where a secant predicts a root.
"""

import math
from typing import Any, NamedTuple

import numpy as np

from treadle.ode import sampling
from treadle.ode.linear import is_finite
from treadle.ode.model import EVENT, NOT_FINITE, RUNNING, STEP_UNDERFLOW, TOO_MANY_STEPS
from treadle.ode.steppers.stages import Curve

# The first stride and the greatest, as shares of a step.
_FIRST, _COARSEST = 1 / 256, 1 / 2
# The most parts into which the states are split, to see what rounding each part does.
_NUDGES = 61


class Arrival(NamedTuple):
    """How a trajectory comes to an event: `y` is before any action.

    The right side may jump at the root. It is the old one at `t`, with `lag` added to a state.
    """

    y: Any
    t: Any
    lag: Any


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
        self.eps = np.finfo(system.model.clock).eps

    def initial(self) -> Watch:
        zeros, clock = np.zeros(len(self.roots), self.real), self.system.model.clock
        never = (zeros - math.inf).astype(clock)
        return Watch(zeros * math.nan, zeros, zeros.astype(np.int32), never, clock(0))

    def _values(self, clock: Any, y: Any) -> Any:
        return self._of_state(clock, self.system.state(y))

    def _of_state(self, clock: Any, state: Any) -> Any:
        system, t = self.system, self.sign * clock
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
        sides = np.where((values == watch.values) & ~unsure, watch.sides, sides)
        stride = watch.stride if watch.stride > 0 else h * _FIRST
        rounding = 4 * self.eps * abs(clock)
        usual = max(min(h, 4 * stride) * _FIRST, rounding)
        sides = np.where(unsure & (clock + usual > end), 0, sides)
        for attempt in range(7):
            # A function that has not changed may be a brief pulse, or else very slow.
            reach = 16 * rounding if attempt == 1 else usual * (1 << 2 * max(attempt - 1, 0))
            if not unsure.any() or clock + reach > end:
                break
            ahead = self._values(clock + reach, y + self.real(self.sign * reach) * velocity)
            clear = unsure & (ahead != values) & (np.abs(ahead) > 0)
            sides, unsure = np.where(clear, np.sign(ahead), sides), unsure & ~clear
        return Watch(values, sides, watch.counts, watch.acted, stride)

    def _margins(self, sides: Any, first: Any, values: Any) -> Any:
        """Positive until a function, coming from `first`, reaches zero in a direction that counts.

        One that is only heading for its side has not crossed back, nor has one still at zero.
        """
        directions = np.array([root.direction for root in self.roots], self.real)
        armed = (sides != 0) & (sides * directions <= 0) & (sides * first >= 0)
        moved = (values == values) & ((first != 0) | (values != 0))
        return np.where(armed & moved, sides * values, math.inf)

    def _noise(self, curve: Curve) -> Any:
        """How far the rounding of the states that change along a step moves each function."""
        first, last = self.system.state(curve.first), self.system.state(curve.last)
        rounding = 8 * np.finfo(self.real).eps * np.maximum(np.abs(first), np.abs(last))
        nudges = np.clip(first - last, -rounding, rounding)
        values = noise = np.zeros(len(self.roots), self.real)
        for n in range(min(len(last), _NUDGES) + 1):
            nudged = last + np.where(np.arange(len(last)) % _NUDGES == n - 1, nudges, 0)
            found = self._of_state(curve.end, nudged)
            values, noise = (values, noise + np.abs(found - values)) if n else (found, noise)
        return np.where(noise == noise, noise, 0) + np.finfo(self.real).tiny

    def scan(self, watch: Watch, curve: Curve, until: Any, first: Any, last: Any) -> Any:
        """Go along a step, to `until` or to an event that interrupts it.

        It gives the watch, the clock, the state, whether it was interrupted, and the status.
        The right side is that of this step from the clock `first` to `last`.
        """
        values, sides, counts, acted, stride = watch
        model, clock, h = self.system.model, curve.start, curve.end - curve.start
        least = sampling.shortest(model, max(abs(clock), abs(curve.end)), h)
        y, noise, strides = curve(until), np.zeros(len(self.roots), self.real), 0
        interrupted, status = False, RUNNING
        while clock < until and not interrupted:
            strides += 1
            if strides > sampling.allowance(model):
                y, interrupted, status = curve(clock), True, TOO_MANY_STEPS
                break
            before, length = clock, max(min(stride, h * _COARSEST), least)
            end = min(clock + length, until)
            middle = sampling.inner(clock, end)
            inside, ahead = self._values(middle, curve(middle)), self._values(end, curve(end))
            rough = sampling.roughness((clock, middle, end), (values, inside, ahead), noise)
            # A root may lie just before a function turns NaN.
            worst = np.where((values == values) == (ahead == ahead), rough, math.inf).max()
            if worst > 1 and length > least and not noise.any():
                noise = self._noise(curve)
                continue
            stride = sampling.next_stride(stride, end - clock, worst)
            if worst > 1 and length > least:
                continue
            clock = end
            if self._margins(sides, values, ahead).min() > 0:
                to_root = (clock - before) * ahead / (values - ahead)
                near = (to_root > 0) & (np.abs(ahead) > noise)
                stride = min(stride, max(1.5 * np.where(near, to_root, math.inf).min(), length / 4))
            else:
                before, clock, ahead = self._bracket(curve, sides, before, clock, values, ahead)
                fired = self._margins(sides, values, ahead) <= 0
                sides, counts = np.where(fired, 0, sides), (counts + fired).astype(np.int32)
                acts = fired & np.array([root.action is not None for root in self.roots])
                ends = (fired & (counts == np.array([root.last for root in self.roots]))).any()
                interrupted = acts.any() or ends
                # An action gets the state just short of the root: a ball is never under the floor.
                clock = before if acts.any() else clock
                state, t = curve(clock), self.sign * min(max(before, first), last)
                arrival = Arrival(state, t, self.system.state(curve(before) - state))
                arrival = self.system.arrived(self, arrival, curve, clock, counts * fired)
                state = self._fire(fired, counts, clock, arrival)
                if interrupted:
                    y, status = state, EVENT if ends else RUNNING
                    piled_up = clock - acted <= 32 * self.eps * abs(clock)
                    status = STEP_UNDERFLOW if (acts & piled_up).any() else status
                    if not is_finite(state):
                        y, status = arrival.y, NOT_FINITE
                    acted = np.where(fired, clock, acted)
            nearing = (sides != 0) & (np.sign(ahead) * (ahead - values) <= 0)
            values, sides = ahead, np.where((np.abs(ahead) > 0) & ~nearing, np.sign(ahead), sides)
        return Watch(values, sides, counts, acted, stride), clock, y, interrupted, status

    def _bracket(self, curve: Curve, sides: Any, low: Any, high: Any, first: Any, last: Any) -> Any:
        """The clocks to each side of the first crossing, and the functions at the second."""

        def probe(clock: Any) -> Any:
            margin = self._margins(sides, first, self._values(clock, curve(clock))).min()
            return margin <= 0, margin

        above, below = (self._margins(sides, first, ends).min() for ends in (first, last))
        low, high = sampling.narrowed(probe, low, high, above, below, 2)
        return low, high, self._values(high, curve(high))

    def _fire(self, fired: Any, counts: Any, clock: Any, arrival: Arrival) -> Any:
        """Record the events that happen together, and apply their actions in order."""
        system, t, y = self.system, self.sign * clock, arrival.y
        for n, (root, record) in enumerate(zip(self.roots, self.records, strict=True)):
            if fired[n]:
                if counts[n] <= record.t.shape[1]:
                    record.t[self.row, counts[n] - 1] = t
                    record.y[self.row, counts[n] - 1] = system.state(y)
                if root.action is not None:
                    y = system.cross(root, t, y, arrival)
        ended = False
        for n, root in enumerate(self.roots):
            if fired[n] and counts[n] == root.last and not ended:
                y, ended = system.halt(root, t, y, arrival), True
        return y

    def finish(self, watch: Watch) -> None:
        for n, record in enumerate(self.records):
            record.count[self.row] = watch.counts[n]
            for unused in range(watch.counts[n], record.t.shape[1]):
                record.t[self.row, unused] = math.nan
                record.y[self.row, unused] = math.nan
