"""One trajectory's equations as steppers see them, in the kernel language."""

from typing import Any

import numpy as np

from treadle.language.derivatives import jacobian
from treadle.language.values import vector
from treadle.ode.linear import factorised
from treadle.ode.model import Inputs, Model


def as_vector(result: Any, real: Any) -> Any:
    """What a user's function returned, as a vector or a matrix."""
    if result is None:
        raise TypeError("a function given to the solver returns None: it must return its numbers")
    if isinstance(result, (int, float, np.number)):
        return np.array([result], real)
    return np.array(result, real)


def parameters(model: Model, inputs: Inputs, row: Any) -> Any:
    p = inputs.p
    if not isinstance(p, np.ndarray):
        return p
    return model.real(p[row]) if p.ndim == 1 else vector(p[row], model.p_size).astype(model.real)


class System:
    """The user's functions with their parameters bound. `number` counts over all batches."""

    def __init__(self, model: Model, p: Any, number: Any) -> None:
        self.model, self.p, self.number = model, p, number

    def start(self, y0: Any) -> Any:
        """What is integrated, given the user's start values."""
        return y0

    def state(self, y: Any) -> Any:
        """The reverse of `start`."""
        return y

    def derivatives(self, t: Any, y: Any, p: Any) -> Any:
        model = self.model
        rate = as_vector(model.f(t, y, p, *model.args), model.real)
        if rate.shape != (model.size,):
            raise ValueError(f"f returns {rate.size} derivative(s) for {model.size} state(s)")
        return rate

    def rate(self, t: Any, y: Any) -> Any:
        return self.derivatives(t, y, self.p)

    def noise(self, t: Any, y: Any) -> Any:
        model = self.model
        noise = as_vector(model.noise(t, y, self.p, *model.args), model.real)
        if len(noise) != model.size or noise.ndim > 2:
            raise ValueError(
                f"noise must return a number or a row of numbers for each of {model.size} "
                f"state(s), but it returns {len(noise)}"
            )
        return noise

    def _mass(self, which: int) -> Any:
        size: Any = (self.model.size, self.model.size)
        return None if self.model.mass is None else vector(self.model.mass[which], size)

    def times_mass(self, y: Any) -> Any:
        return y if self.model.mass is None else y @ self._mass(0).T

    def velocity(self, rate: Any) -> Any:
        """How fast the states change. For those that a constraint fixes, it is taken as zero."""
        return rate if self.model.mass is None else rate @ self._mass(1).T

    def linearised(self, t: Any, y: Any, shift: Any) -> Any:
        """A function that solves `(shift * mass - jacobian) x = right`."""
        matrix = jacobian(lambda state: self.derivatives(t, state, self.p), y)
        return factorised(shift, self._mass(0), matrix)

    def value(self, condition: Any, t: Any, y: Any, p: Any) -> Any:
        value = condition(t, y, p, *self.model.args)
        if isinstance(value, (bool, np.bool_)) or not isinstance(value, (int, float, np.number)):
            raise TypeError("an event's condition must return a number that crosses zero")
        return self.model.real(value)

    def changed(self, action: Any, t: Any, y: Any, p: Any) -> Any:
        model = self.model
        state = as_vector(action(t, y, p, *model.args), model.real)
        if state.shape != (model.size,):
            raise ValueError(f"an action returns {state.size} value(s) for {model.size} state(s)")
        return state

    def act(self, action: Any, t: Any, y: Any) -> Any:
        """Apply an action at a set time."""
        return self.changed(action, t, y, self.p)

    def cross(self, root: Any, t: Any, y: Any, ends: Any) -> Any:
        """Apply an event's action, if it has one. `ends` says that no step will follow."""
        return y if root.action is None else self.changed(root.action, t, y, self.p)
