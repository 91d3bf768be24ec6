"""A system with its forward sensitivities, in the kernel language.

What is integrated is a matrix. Its first row is the state, and the others are the state's
derivatives by each parameter and then by each start value. All are under error control.
"""

from typing import Any

import numpy as np

from treadle.language.derivatives import jvp
from treadle.language.values import unroll
from treadle.ode.system import System


def _rows(z: Any) -> Any:
    return unroll(range(1, len(z))) if z.size <= 16 else range(1, len(z))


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
        return unit[0] if isinstance(self.p, np.floating) else unit

    def _along(self, function: Any, t: Any, y: Any, dt: Any, dy: Any, row: Any) -> Any:
        return jvp(function, (t, y, self.p), (dt, dy, self._tangent(row)))[1]

    def _pushed(self, function: Any, t: Any, z: Any) -> Any:
        result = np.zeros_like(z)
        result[0] = function(t, z[0], self.p)
        for row in _rows(z):
            result[row] = self._along(function, t, z[0], None, z[row], row)
        return result

    def rate(self, t: Any, y: Any) -> Any:
        return self._pushed(self.derivatives, t, y)

    def linearised(self, t: Any, y: Any, shift: Any) -> Any:
        """The whole Jacobian is block triangular, with the state's own all down its diagonal."""
        block = super().linearised(t, y[0], shift)

        def solve(right: Any) -> Any:
            x, first = np.zeros_like(right), block(right[0])
            x[0] = first
            for row in _rows(right):
                x[row] = block(right[row] + self._coupling(t, y, row, first))
            return x

        return solve

    def _coupling(self, t: Any, z: Any, row: Any, change: Any) -> Any:
        """How a change of the state changes a row's rate."""

        def rate(y: Any) -> Any:
            return self._along(self.derivatives, t, y, None, z[row], row)

        return jvp(rate, (z[0],), (change,))[1]

    def act(self, action: Any, t: Any, y: Any) -> Any:
        return self._pushed(lambda t, y, p: self.changed(action, t, y, p), t, y)

    def cross(self, root: Any, t: Any, y: Any, ends: Any) -> Any:
        """The event's time depends on the parameters too, which makes the sensitivities jump."""

        def condition(t: Any, y: Any, p: Any) -> Any:
            return self.value(root.condition, t, y, p)

        def action(t: Any, y: Any, p: Any) -> Any:
            return y if root.action is None else self.changed(root.action, t, y, p)

        result, state = np.zeros_like(y), action(t, y[0], self.p)
        result[0] = state
        before = self.velocity(self.derivatives(t, y[0], self.p))
        after = self.velocity(self.derivatives(t, state, self.p))
        slope = jvp(condition, (t, y[0], self.p), (1, before, None))[1]
        for row in _rows(y):
            delay = -self._along(condition, t, y[0], None, y[row], row) / slope
            moved = self._along(action, t, y[0], delay, y[row] + delay * before, row)
            result[row] = moved if ends else moved - delay * after
        return result
