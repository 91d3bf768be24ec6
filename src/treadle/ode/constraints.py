"""Makes a state meet the constraints of a singular mass matrix, in the kernel language.

`model.constraints` is two matrices. The rows of the first span what `mass @ y` fixes, and those of
the second combine the right side into the constraints. Each has zeros where the other has rows.
"""

import math
from typing import Any

import numpy as np

from treadle.language.derivatives import jacobian
from treadle.ode.control import Fixed
from treadle.ode.linear import is_finite

# On a diode's exponential, each of Newton's steps gains only about 25 mV.
_ITERATIONS, _HALVINGS = 1000, 40


def linearised(system: Any, control: Any, t: Any, y: Any, rate: Any) -> Any:
    kept, combined = system.model.constraints[0], system.model.constraints[1]
    return system.matrices().constrained(kept, combined, system.jacobian(t, y, rate, 0, control)[0])


def consistent(system: Any, control: Any, t: Any, y: Any) -> Any:
    """The state with the same `mass @ y` that meets them, by damped Newton steps, or NaN."""
    if system.model.constraints is None:
        return y
    return system.constrained(control, t, y, _projected(system, control, t, system.state(y)))


def _projected(system: Any, control: Any, t: Any, y: Any) -> Any:
    combined, previous = system.model.constraints[1], -1.0
    for _ in range(_ITERATIONS):
        rate = system.tolerant(t, y, system.p)
        residual = combined @ rate
        if not residual.any():
            return y
        solve = linearised(system, control, t, y, rate)
        change = solve(residual)
        size = control.unsettled(change, y, y)
        # Changes that are small but growing come from a steep slope, far from the root.
        if size <= min(previous, 1):
            return y + change
        if not is_finite(change):
            break
        previous, whole = size, y + change
        size = control.unsettled(change, y, whole)
        for _ in range(_HALVINGS):
            rate = system.tolerant(t, y + change, system.p)
            rest = control.unsettled(solve(combined @ rate), y, whole)
            if rest < max(size, 1):
                break
            change = change / 2
        y = y + change
    return y * math.nan


def whole_velocity(system: Any, control: Any, t: Any, y: Any, rate: Any) -> Any:
    """How fast the states change, counting those that follow from the constraints."""
    free = system.velocity(rate)
    if system.model.constraints is None:
        return free
    kept, combined = system.model.constraints[0], system.model.constraints[1]
    if y.ndim > 1:
        return whole_velocity(system, control, t, y[0].copy(), rate[0].copy())
    drift = jacobian(lambda time: system.tolerant(time, y, system.p), t)
    velocity = linearised(system, control, t, y, rate)(kept @ free + combined @ drift)
    return np.where(is_finite(velocity), velocity, free)


def velocity_at(system: Any, t: Any, y: Any) -> Any:
    """That of a state, once it meets any constraints."""
    if system.model.constraints is None:
        return system.velocity(system.derivatives(t, y, system.p))
    control = Fixed(system.model)
    y = _projected(system, control, t, y)
    return whole_velocity(system, control, t, y, system.derivatives(t, y, system.p))
