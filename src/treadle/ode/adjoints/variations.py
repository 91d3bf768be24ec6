"""Systems whose `p` is all that a solve is differentiated by, in the kernel language."""

import copy
import math
from typing import Any, NamedTuple

import numpy as np

from treadle.language.derivatives import beside, jvp
from treadle.language.items import Const
from treadle.language.parts import parts_at, with_parts
from treadle.language.values import vector
from treadle.ode.constraints import velocity_at
from treadle.ode.legs import Parts
from treadle.ode.sensitivities import Sensitive
from treadle.ode.steppers.stages import Interval, Step
from treadle.ode.system import System


class Leaf(NamedTuple):
    """One number or array that varies, and its direction or None.

    A direction has a row for each trajectory if the leaf `is_own`, and is 1-D for a shared number.
    """

    direction: Any
    packed: Any  # the array in C order, as its direction is, unless each trajectory picks its row
    is_own: Const
    is_large: Const  # whether it is too large for a trajectory to have a copy, or to pick its row
    in_memory: Const  # whether a trajectory's is, and so is differentiated by where it lies
    shape: Const  # of a trajectory's, if that is compiled in
    is_sent: Const = False  # whether a trajectory's terms go straight to its row of the gradients


class Variation(NamedTuple):
    """`places` are those of the leaves within `(model, p)`, as in `language/parts.py`."""

    kind: Any  # the class of the system
    places: str
    leaves: tuple[Leaf, ...]
    start: Any  # the direction of `y0`, or None
    first: int  # the number of the trajectory in row 0
    tangents: Any = None  # `Results`, with room for the tangents of all but the saves
    tape: Any = None
    output: Any = None

    def adapted(self, parts: Parts) -> Parts:
        return parts.system.adapted(parts)  # type: ignore[no-any-return]


class _Dose(NamedTuple):
    """Stands for an action until the amounts, which may vary, are in their place."""

    which: Const
    place: Any


class Varied(System):
    """It gives the user's functions the model and the `p` that its own `p` stands for."""

    def __init__(self, model: Any, p: Any, number: Any, *rest: Any) -> None:
        found = zip(
            model.variation.leaves, parts_at((model, p), model.variation.places), strict=True
        )
        own = tuple(value if leaf.packed is None else leaf.packed for leaf, value in found)
        super().__init__(model, own, number, *rest)
        self.given, self.row = p, number - model.variation.first
        pairs = zip(model.variation.leaves, own, strict=True)
        self.directions = tuple(self._direction(leaf, value) for leaf, value in pairs)

    def at(self, p: Any) -> Any:
        other = copy.copy(self)
        other.p = p
        return other

    def within(self, p: Any, function: Any) -> Any:
        """`function` of the model and the `p` that have these leaves."""
        places = self.model.variation.places
        return with_parts((self.model, self.given), places, p, lambda root: function(*root))

    def _call(self, function: Any, t: Any, y: Any, p: Any) -> Any:
        def call(model: Any, given: Any) -> Any:
            other, own = copy.copy(self), function
            other.model = model
            if isinstance(function, _Dose):
                own = model.timed[function.which].action_at(function.place)
            return System._call(other, own, t, y, given)

        return self.within(p, call)

    def _direction(self, leaf: Leaf, value: Any) -> Any:
        if leaf.direction is None:
            return None
        if not leaf.is_own or leaf.is_large:
            return leaf.direction if np.ndim(value) else leaf.direction[0]
        own = leaf.direction[self.row]
        return vector(own, leaf.shape).astype(value.dtype) if leaf.shape else own

    def pushed(self, function: Any, point: Any, along: Any) -> Any:
        """`function(*point, p)`, and its derivative along those tangents and the leaves' own."""
        found = [*zip(self.model.variation.leaves, self.p, self.directions, strict=True)]
        p = tuple(beside(x, d) if leaf.in_memory and d is not None else x for leaf, x, d in found)
        tangents = tuple(None if leaf.in_memory else d for leaf, _, d in found)
        return jvp(function, (*point, p), (*along, tangents))

    def _along(self, function: Any, t: Any, y: Any, dt: Any, dy: Any, row: Any) -> Any:
        return self.pushed(function, (t, y), (dt, dy))[1]

    def _movable(self) -> Any:
        found = zip(self.model.variation.leaves, self.p, self.directions, strict=True)
        return [(value, None if leaf.is_large else tangent) for leaf, value, tangent in found]

    def _moved(self, size: Any, row: Any) -> Any:
        return tuple(v if tangent is None else v + size * tangent for v, tangent in self._movable())

    def dosed(self, which: Any, place: Any, t: Any, y: Any) -> Any:
        return self.act(_Dose(which, place), t, y)

    def adapted(self, parts: Parts) -> Parts:
        """Fixed steps stay where the solve had them, unless there is a jump to be found.

        The noise belongs to the steps, so those of a stochastic equation always do.
        """
        jumps = parts.jumps if self.model.noise is None else None
        timer = parts.timer if parts.control.adapts or jumps is not None else None
        return parts._replace(timer=timer, jumps=jumps)

    def arrived(self, finder: Any, arrival: Any, curve: Any, clock: Any, counts: Any) -> Any:
        """A stochastic path has no velocity but that of its chord, which takes the lag's place."""
        if self.model.noise is None:
            return arrival
        chord = (curve.last - curve.first) * (1 / self.model.real(curve.end - curve.start))
        return arrival._replace(lag=self.state(chord))

    def motion(self, y: Any, arrival: Any) -> Any:
        """How fast all that is integrated changes, on coming to an event."""
        if self.model.noise is not None:
            return arrival.lag
        if y.ndim == 1:
            return velocity_at(self, arrival.t, y + arrival.lag)
        return self.velocity(self.rate(arrival.t, y + arrival.lag))

    def observed(self, root: Any, t: Any, y: Any, arrival: Any) -> Any:
        """The time and the state that are reported of an event."""
        return t, y

    def weighed(self, cotangent: Any) -> Any:
        """That of what is integrated, given that of what is reported."""
        return cotangent


class Directed(Varied, Sensitive):
    """The state and one tangent, which is what it reports."""

    def start(self, y0: Any) -> Any:
        z, direction = super().start(y0), self.model.variation.start
        if direction is not None:
            z[1] = direction[self.row] if direction.ndim == 2 else direction
        return z

    def _pushed(self, function: Any, t: Any, z: Any) -> Any:
        """Both rows come from one evaluation."""
        return np.array(self.pushed(function, (t, z[0]), (None, z[1])))

    def _small_move(self, row: Any, most: Any) -> Any:
        real = self.model.real
        along = square = real(0)
        for value, tangent in self._movable():
            if tangent is not None:
                along += real(np.sum(np.abs(value * tangent)))
                square += real(np.sum(np.abs(tangent) ** 2))
        if square > 0:
            most = min(most, (along or math.sqrt(square)) / square)
        return np.finfo(real).eps ** 0.5 * real(most if 0 < most < math.inf else 1)

    def _velocity(self, y: Any, arrival: Any) -> Any:
        return super()._velocity(y, arrival) if self.model.noise is None else arrival.lag

    def observed(self, root: Any, t: Any, y: Any, arrival: Any) -> Any:
        delay = self._delays(root, t, arrival)[1]
        return delay, y[1] + delay * self._velocity(y[0], arrival)

    def weighed(self, cotangent: Any) -> Any:
        both = np.zeros((2, self.model.size), self.model.real)
        both[1] = cotangent
        return both

    def adapted(self, parts: Parts) -> Parts:
        parts = super().adapted(parts)
        if self.model.noise is None:
            return parts
        method = parts.method

        def step(
            tableau: Any, system: Any, interval: Interval, z: Any, _: Any, control: Any
        ) -> Any:
            def advanced(y: Any, p: Any) -> Any:
                plain = Varied(system.model, system.given, system.number).at(p)
                rate = plain.rate(interval.start, y)
                return method.step(tableau, plain, interval, y, rate, control).y

            state = np.zeros_like(z)
            state[0], state[1] = system.pushed(advanced, (z[0],), (z[1],))
            return Step(state, 0 * state, None, None)

        return parts._replace(method=method._replace(step=step))


class Reporting(Directed):
    """It also stores the tangents of the events and of the last state."""

    def left(self, now: Any) -> Any:
        self.model.variation.tangents.last[self.row] = now.y[1]
        return now

    def constrained(self, control: Any, t: Any, y: Any, state: Any) -> Any:
        """That may come after `left`."""
        z = super().constrained(control, t, y, state)
        self.model.variation.tangents.last[self.row] = z[1]
        return z

    def arrived(self, finder: Any, arrival: Any, curve: Any, clock: Any, counts: Any) -> Any:
        arrival, variation = (
            super().arrived(finder, arrival, curve, clock, counts),
            self.model.variation,
        )
        t, y, roots, ended = finder.sign * clock, arrival.y, self.model.roots, False
        for n, (root, record) in enumerate(zip(roots, variation.tangents.events, strict=True)):
            if counts[n]:
                delay, state = self.observed(root, t, y, arrival)
                if counts[n] <= record.t.shape[1]:
                    record.t[self.row, counts[n] - 1] = delay
                    record.y[self.row, counts[n] - 1] = state
                if counts[n] == root.last and not ended:
                    variation.tangents.t[self.row], ended = delay, True
                if root.action is not None and n + 1 < len(roots):
                    y = self.cross(root, t, y, arrival)
        return arrival
