"""A system with its forward sensitivities, in the kernel language.

What is integrated is a matrix. Its first row is the state, and the others are the state's
derivatives by each parameter and then by each start value. All are under error control.
"""

import math
from typing import Any, NamedTuple

import numpy as np

from treadle.language.derivatives import jvp
from treadle.language.values import unroll
from treadle.ode import constraints
from treadle.ode.linear import is_finite
from treadle.ode.names import Packed
from treadle.ode.system import System

_COINCIDING = 4096


def _rows(z: Any) -> Any:
    return unroll(range(1, len(z))) if z.size <= 16 else range(1, len(z))


class _Triangular(NamedTuple):
    """Solves with the Jacobian of the state and its sensitivities. `block` has the state's."""

    system: Any
    t: Any
    z: Any
    block: Any

    def __call__(self, right: Any) -> Any:
        x, first = np.zeros_like(right), self.block(right[0])
        x[0] = first
        for row in _rows(right):
            x[row] = self.block(right[row] + self.system._coupling(self.t, self.z, row, first))
        return x


class Sensitive(System):
    def start(self, y0: Any) -> Any:
        model = self.model
        z = np.zeros((1 + model.by_p + model.by_y0, model.size), model.real)
        z[0] = y0
        for n in range(model.by_y0):
            z[1 + model.by_p + n, n] = 1
        return z

    def state(self, y: Any) -> Any:
        return y[0]

    def _tangent(self, row: Any) -> Any:
        """The derivative of the parameters in a row's direction."""
        if self.model.by_p == 0:
            return None
        unit = (np.arange(self.model.by_p) == row - 1).astype(self.model.real)
        if isinstance(self.p, Packed):
            return unit, None
        return unit[0] if isinstance(self.p, (float, np.floating)) else unit

    def _along(self, function: Any, t: Any, y: Any, dt: Any, dy: Any, row: Any) -> Any:
        return jvp(function, (t, y, self.p), (dt, dy, self._tangent(row)))[1]

    def _pushed(self, function: Any, t: Any, z: Any) -> Any:
        result = np.zeros_like(z)
        result[0] = function(t, z[0], self.p)
        for row in _rows(z):
            result[row] = self._along(function, t, z[0], None, z[row], row)
        return result

    def rate(self, t: Any, y: Any) -> Any:
        return self._pushed(self.tolerant, t, y)

    def linearised(self, t: Any, y: Any, rate: Any, shift: Any, control: Any) -> Any:
        """The whole Jacobian is block triangular, with the state's own all down its diagonal."""
        block, is_rough = super().linearised(t, y[0], rate[0], shift, control)
        return _Triangular(self, t, y, block), is_rough

    def _coupling(self, t: Any, z: Any, row: Any, change: Any) -> Any:
        """How a change of the state changes a row's rate."""

        def rate(y: Any) -> Any:
            return self._along(self.tolerant, t, y, None, z[row], row)

        coupling = jvp(rate, (z[0],), (change,))[1]
        return np.where(np.isfinite(coupling), coupling, 0) if self.is_steep else coupling

    def act(self, action: Any, t: Any, y: Any) -> Any:
        return self._pushed(lambda t, y, p: self.changed(action, t, y, p), t, y)

    def constrained(self, control: Any, t: Any, y: Any, state: Any) -> Any:
        """The rows meet constraints that are linear, so one of Newton's steps is enough."""
        z = y.copy()
        z[0] = state
        rate = self.rate(t, z)
        solve = constraints.linearised(self, control, t, state, rate[0].copy())
        for row in _rows(z):
            z[row] += solve(self.model.constraints[1] @ rate[row])
        return z

    def _velocity(self, y: Any, arrival: Any) -> Any:
        return constraints.velocity_at(self, arrival.t, y + arrival.lag)

    def _delays(self, root: Any, t: Any, arrival: Any) -> Any:
        """How an event's time moves in each row's direction."""

        def condition(t: Any, y: Any, p: Any) -> Any:
            return self.value(root.condition, t, y, p)

        y, delays = arrival.y, np.zeros(len(arrival.y), self.model.real)
        slope = jvp(condition, (t, y[0], self.p), (1, self._velocity(y[0], arrival), None))[1]
        for row in _rows(y):
            delays[row] = -self._along(condition, t, y[0], None, y[row], row) / slope
        return delays

    def cross(self, root: Any, t: Any, y: Any, arrival: Any) -> Any:
        """The event's time depends on the parameters too, which makes the sensitivities jump."""

        def action(t: Any, y: Any, p: Any) -> Any:
            return self.changed(root.action, t, y, p)

        result, state = np.zeros_like(y), action(t, y[0], self.p)
        result[0], delays = state, self._delays(root, t, arrival)
        before, after = self._velocity(y[0], arrival), self._velocity(state, arrival)
        for row in _rows(y):
            moved = self._along(action, t, y[0], delays[row], y[row] + delays[row] * before, row)
            result[row] = moved - delays[row] * after
        return result

    def halt(self, root: Any, t: Any, y: Any, arrival: Any) -> Any:
        shifts = np.outer(self._delays(root, t, arrival), self._velocity(y[0], arrival))
        shifts[0] = 0
        return y + shifts

    def switch(self, switches: Any, early: Any, t: Any, z: Any, sign: Any, h: Any) -> Any:
        """Carry the sensitivities over the switches since `early`, a time and a state a moment ago.

        Each row gains the jump in the right side, times how far the switch moves in its direction.
        They are NaN if the state slides along the switch, or only touches it. `h` is a recent step.
        """
        read, p, y = switches.with_rate, self.p, z[0]
        gap = t - early[0], y - early[1], None
        (before, old, low), (bend, _, _) = jvp(read, (*early, p), gap)
        (after, new, high), (other_bend, _, _) = jvp(read, (t, y, p), gap)
        # A right side that only bends differs a little too, which a grazing switch would magnify.
        slack = 8 * (np.abs(bend) + np.abs(other_bend))
        slack = np.where(np.isfinite(slack), slack, 0)
        slack = slack + 16 * np.finfo(self.model.real).eps * np.abs(before)
        jumps = ~(np.abs(after - before) <= slack)
        if not ((old != new).any() and jumps.any()):
            return z
        if self.model.constraints is not None:
            raise ValueError("with a singular mass matrix, f may not jump under a derivative")
        before, after = self.velocity(before), self.velocity(np.where(jumps, after, before))
        closing = leaving = low
        for side in range(2):  # In a loop, the right side is compiled once.
            time, state, velocity = (t, y, after) if side else (*early, before)
            closing, leaving = leaving, jvp(read, (time, state, p), (1, velocity, None))[1][2]
        # Switches that only follow from others are not at zero. A margin that is reached on one
        # side alone is one of them.
        distances = np.abs((np.abs(low) + np.abs(high)) / closing)
        distances = np.where((old != new) & (distances == distances), distances, math.inf)
        near = 16 * distances.min() + 1024 * abs(gap[0])
        causes = (distances <= near) & (distances < math.inf)
        if not causes.any() or (causes & (np.sign(closing) * leaving < 0)).any():
            return z * math.nan
        result, real = z.copy(), self.model.real
        elapsed = real(abs(t) + h)
        extent = np.abs(y).max() + elapsed * np.abs(before).max()
        for row in range(1, len(z)):
            moves = self._along(read, early[0], early[1], None, z[row], row)[2]
            delays = (real(sign) * -moves / closing).astype(real)
            delay = delays[distances.argmin()]
            size = self._small_move(row, min(extent / np.abs(z[row]).max(), elapsed / abs(delay)))

            def sample(wait: Any, row: Any = row, size: Any = size) -> Any:
                state = y + size * z[row] + real(sign * wait) * before
                # Functions with a rule for their derivative show other switches under `jvp`.
                point = t + sign * wait, state, self._moved(size, row)
                rate, outcomes, _ = jvp(read, point, (None, None, None))[0]
                return self.velocity(rate), np.where(causes, outcomes, 0)

            def met(wait: Any, crossed: Any, jump: Any, row: Any = row, size: Any = size) -> None:
                point = t + sign * wait, y + size * z[row] + real(sign * wait) * before
                self._met(read, point, size, crossed, before, jump)

            sides = (before, np.where(causes, old, 0)), (after, np.where(causes, new, 0))
            count, shift = _parted(sample, met, sides, size * delay, abs(t) + h)
            agree = not (causes & (np.abs(delays - delay) > 1e-3 * abs(delay))).any()
            gain = shift / size if count > 1 else (before - after) * (delay if agree else math.nan)
            if count <= 1:
                self._met(read, early, real(0), causes, before, before - after)
            result[row] = z[row] + real(sign) * gain
        return result if is_finite(result) else z * math.nan

    def _met(self, read: Any, point: Any, size: Any, crossed: Any, before: Any, jump: Any) -> None:
        """Hears of each switch, at a time and a state, with the parameters moved by `size`."""

    def _small_move(self, row: Any, most: Any) -> Any:
        """How far to go in a row's direction, for a difference that keeps half the digits."""
        real = self.model.real
        if self.model.by_p and row <= self.model.by_p:
            numbers = self.p.numbers if isinstance(self.p, Packed) else np.array(self.p, ndmin=1)
            most = min(most, real(abs(numbers[row - 1])) or real(1))
        return np.finfo(real).eps ** 0.5 * (most if 0 < most < math.inf else real(1))

    def _moved(self, size: Any, row: Any) -> Any:
        """The parameters, moved in a row's direction."""
        p, tangent = self.p, self._tangent(row)
        if tangent is None:
            return p
        if isinstance(p, Packed):
            return Packed(p.numbers + size * tangent[0], p.rest)
        if not isinstance(p, tuple):
            return p + size * tangent
        # A tangent takes the form of its primal, which may be a named tuple.
        return jvp(lambda same: same, (p,), (np.array(p) + size * tangent,))[1]


def _parted(sample: Any, met: Any, sides: Any, centre: Any, scale: Any) -> Any:
    """Switches that coincide may move apart, and then each has its own share of the jump.

    `sample(wait)` gives the velocity and the outcomes on a trajectory that has moved a little, and
    meets one of them at `centre`. This gives how many it meets, and what they add to its state.
    If there are several, `met(wait, crossed, jump)` hears of each.
    """
    (rate, outcomes), (after, new) = sides
    shift, count = np.zeros_like(rate), 0
    width = narrowest = abs(centre) / 1024 + 64 * np.finfo(type(scale)).eps * scale
    side = 0
    while side < 2:
        if not 0 < width < np.finfo(rate.dtype).eps ** 0.25 * scale:
            return count, shift
        found = sample(centre + (width if side else -width))[1]
        fits = (found == (new if side else outcomes)).all()
        side, width = (side + 1, width) if fits else (0, 4 * width)
    low = centre - width
    while width > narrowest and (outcomes != new).any() and count < _COINCIDING:
        high, onward, reached = centre + width, after, new
        for _ in range(48):
            middle = (low + high) / 2
            velocity, found = sample(middle)
            if (found == outcomes).all():
                low = middle
            else:
                high, onward, reached = middle, velocity, found
        shift = shift + rate.dtype.type(high) * (rate - onward)
        if count or (reached != new).any():
            met(high, reached != outcomes, rate - onward)
        low, rate, outcomes, count = high, onward, reached, count + 1
    return count, shift * math.nan if count == _COINCIDING else shift
