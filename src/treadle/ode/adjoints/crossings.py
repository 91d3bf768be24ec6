"""The transposes of events, jumps in the right side and projections, in the kernel language.

The time of the first two moves with the state and the leaves. To first order, that *delay*
is a step of Newton's method on the condition. Its value is zero, and only its derivative counts.
"""

from typing import Any

import numpy as np

from treadle.language.derivatives import jvp, stop_gradient
from treadle.ode import constraints
from treadle.ode.switching import Switches


def _delay(varied: Any, system: Any, root: Any, t: Any, arrival: Any, motion: Any) -> Any:
    state = varied.state(arrival.y)
    point = t, stop_gradient(state), system.p
    along = 1, system.state(motion), None
    slope = jvp(lambda t, y, p: system.value(root.condition, t, y, p), point, along)[1]
    value = varied.value(root.condition, t, state, varied.p)
    return (stop_gradient(value) - value) / slope


def through_events(
    products: Any, t: Any, arrival: Any, counts: Any, after: Any, cotangents: Any
) -> Any:
    """The cotangent of the state that comes to some events, as `Finder` fires them.

    `after` is that of the state which they leave, and `cotangents` are those of the results.
    """
    system = products.system
    row, motion = system.row, system.motion(arrival.y, arrival)

    def weighed(varied: Any, start: Any) -> Any:
        def moved(y: Any, delay: Any) -> Any:
            return y + delay * system.motion(stop_gradient(y), arrival)

        def arriving(root: Any) -> Any:
            delay = _delay(varied, system, root, t, arrival._replace(y=start), motion)
            return delay, arrival._replace(y=start + delay * motion, t=arrival.t + delay)

        y, total, ended = start, system.model.real(0), False
        for n, (root, record) in enumerate(zip(system.model.roots, cotangents.events, strict=True)):
            if counts[n]:
                delay, late = arriving(root)
                there = moved(y, delay)
                time, state = varied.observed(root, t + delay, there, late)
                if counts[n] <= record.t.shape[1]:
                    weights = record.t[row, counts[n] - 1], record.y[row, counts[n] - 1]
                    total += system.model.real(weights[0] * time + np.sum(weights[1] * state))
                if counts[n] == root.last and not ended:
                    total, ended = total + system.model.real(cotangents.t[row] * time), True
                if root.action is not None:
                    y = moved(varied.cross(root, t + delay, there, late), -delay)
        ended = False
        for n, root in enumerate(system.model.roots):
            if counts[n] and counts[n] == root.last and not ended:
                delay, late = arriving(root)
                y, ended = varied.halt(root, t + delay, moved(y, delay), late), True
        return total + np.sum(after * y)

    return products.pulled(weighed, arrival.y, system.model.real(1), is_rare=True)


def interrupts(roots: Any, counts: Any) -> Any:
    """Whether these events end their step."""
    found = False
    for n, root in enumerate(roots):
        found = found or (counts[n] > 0 and (root.action is not None or counts[n] == root.last))
    return found


def through_jump(products: Any, t: Any, y: Any, p: Any, which: Any, weight: Any) -> Any:
    """What a cotangent gains at a switch. `weight` is that of the switch's margin."""

    def margin(system: Any, y: Any) -> Any:
        return Switches(system, True).with_rate(t, y, system.p)[2][which]

    return products.pulled(margin, y, weight, p, is_rare=True)


def through_projection(products: Any, control: Any, t: Any, y: Any, after: Any) -> Any:
    """The transpose of `Sensitive.constrained`."""
    system = products.system
    solve = constraints.linearised(system, control, t, y, system.rate(t, y))
    weights = solve.transposed(after) @ system.model.constraints[1]
    return after + products.pulled(lambda system, y: system.rate(t, y), y, weights)
