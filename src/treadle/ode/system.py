"""One trajectory's equations as steppers see them, in the kernel language."""

import math
from typing import Any

import numpy as np

from treadle.language.values import vector
from treadle.ode.linear import Dense, is_finite
from treadle.ode.model import Model
from treadle.ode.rows import as_given
from treadle.ode.sparse import Sparse


def as_vector(result: Any, real: Any) -> Any:
    """What a user's function returned, as a vector or a matrix."""
    if result is None:
        raise TypeError("a function given to the solver returns None: it must return its numbers")
    if isinstance(result, (int, float, np.number)):
        return np.array([result], real)
    return np.array(result, real)


class System:
    """The user's functions with their parameters bound. `number` counts over all batches.

    `is_steep` says that a stiff method is used, and the right side's slope may be unbounded.
    `copies` of the right side are worth compiling.
    """

    def __init__(self, model: Model, p: Any, number: Any, is_steep: bool = False) -> None:
        self.model, self.p, self.number, self.is_steep = model, p, number, is_steep
        self.copies: Any = 1

    def _call(self, function: Any, t: Any, y: Any, p: Any) -> Any:
        """A time that is wider than the state is a Python float, so that it widens nothing."""
        model = self.model
        p = as_given(model, p)
        return function(t if model.clock is model.real else float(t), y, p, *model.args)

    def start(self, y0: Any) -> Any:
        """What is integrated, given the user's start values."""
        return y0

    def state(self, y: Any) -> Any:
        """The reverse of `start`."""
        return y

    def derivatives(self, t: Any, y: Any, p: Any) -> Any:
        model = self.model
        rate = as_vector(self._call(model.f, t, y, p), model.real)
        if rate.shape != (model.size,) and rate.shape != (model.size, 1):  # SymPy gives a column.
            raise ValueError(f"f returns {rate.size} derivative(s) for {model.size} state(s)")
        return vector(rate if rate.ndim == 1 else rate.ravel(), model.size)

    def rate(self, t: Any, y: Any) -> Any:
        return self.tolerant(t, y, self.p)

    def tolerant(self, t: Any, y: Any, p: Any) -> Any:
        """Where the right side is NaN, states within the tolerance below zero count as zero.

        As a state leaves zero, some stage of a step is below it however short the step is.
        """
        atol = self.model.stepping.atol
        if not self.is_steep or atol is None:
            return self.derivatives(t, y, p)
        while True:
            rate, strayed = self.derivatives(t, y, p), (y < 0) & (y >= -atol)
            if is_finite(rate) or not strayed.any():
                return rate
            y = np.where(strayed, 0, y)

    def noise(self, t: Any, y: Any) -> Any:
        model = self.model
        noise = as_vector(self._call(model.noise, t, y, self.p), model.real)
        if len(noise) != model.size or noise.ndim > 2:
            raise ValueError(
                f"noise must return a number or a row of numbers for each of {model.size} "
                f"state(s), but it returns {len(noise)}"
            )
        return noise

    def matrices(self) -> Any:
        """What makes its Jacobians, and works with them."""
        return Dense(self.model) if self.model.sparsity is None else Sparse(self.model)

    def _times(self, which: int, y: Any) -> Any:
        if isinstance(self.model.mass, tuple):
            return y * self.model.mass[which].numbers()
        return y @ self.matrices().mass(which).T

    def times_mass(self, y: Any) -> Any:
        return y if self.model.mass is None else self._times(0, y)

    def velocity(self, rate: Any) -> Any:
        """How fast the states change. For those that a constraint fixes, it is taken as zero."""
        return rate if self.model.mass is None else self._times(1, rate)

    def linearised(self, t: Any, y: Any, rate: Any, shift: Any, control: Any) -> Any:
        """What solves `(shift * mass - jacobian) x = right`, and whether it is rough."""
        matrix, is_rough = self.jacobian(t, y, rate, 1 / shift, control)
        return self.matrices().factorised(shift, matrix), is_rough

    def jacobian(self, t: Any, y: Any, rate: Any, h: Any, control: Any) -> Any:
        """The matrix for a step of `h`, and whether it has secants for slopes that do not hold.

        Near a point such as the zero of a square root, the true slope would hold the state still,
        and the estimate of the error with it.
        """

        def rates(state: Any) -> Any:
            return self.tolerant(t, state, self.p)

        matrices = self.matrices()
        matrix = matrices.jacobian(rates, y)
        if not self.is_steep:
            return matrix, False
        velocity, diagonal = self.velocity(rate), np.abs(matrices.diagonal(matrix))
        move, resting = control.probe(y, h * velocity, np.abs(velocity) / diagonal)
        predicted, actual = np.abs(matrices.product(matrix, move)), np.abs(rates(y + move) - rate)
        held = (predicted > 4 * actual) & (predicted > np.abs(rate)) & (actual < np.abs(rate))
        is_rough = held.any() or not is_finite(predicted)
        if is_rough:
            moved = y + np.where(move != 0, move, resting)
            for colour in range(matrices.colours):
                changes = rates(np.where(matrices.members(colour), moved, y)) - rate

                def revised(row: Any, column: Any, slope: Any, changes: Any = changes) -> Any:
                    secant = changes[row] / (moved[column] - y[column])
                    if not math.isfinite(slope):
                        return secant if math.isfinite(secant) else 0
                    return secant if held[row] and abs(slope) > 4 * abs(secant) else slope

                matrices.revise(matrix, colour, revised)
        return matrix, is_rough

    def value(self, condition: Any, t: Any, y: Any, p: Any) -> Any:
        value = self._call(condition, t, y, p)
        if isinstance(value, (bool, np.bool_)) or not isinstance(value, (int, float, np.number)):
            raise TypeError("an event's condition must return a number that crosses zero")
        return self.model.real(value)

    def changed(self, action: Any, t: Any, y: Any, p: Any) -> Any:
        model = self.model
        state = as_vector(self._call(action, t, y, p), model.real)
        if state.shape != (model.size,):
            raise ValueError(f"an action returns {state.size} value(s) for {model.size} state(s)")
        return vector(state, model.size)

    def act(self, action: Any, t: Any, y: Any) -> Any:
        """Apply an action at a set time."""
        return self.changed(action, t, y, self.p)

    def dosed(self, which: Any, place: Any, t: Any, y: Any) -> Any:
        """Apply that of one of the model's `Timed`, for a place among its times."""
        return self.act(self.model.timed[which].action_at(place), t, y)

    def constrained(self, control: Any, t: Any, y: Any, state: Any) -> Any:
        """What is integrated, once its state has moved onto the constraints."""
        return state

    def cross(self, root: Any, t: Any, y: Any, arrival: Any) -> Any:
        """Apply an event's action. `arrival` is for sensitivities."""
        return self.changed(root.action, t, y, self.p)

    def halt(self, root: Any, t: Any, y: Any, arrival: Any) -> Any:
        """The result of a trajectory that an event ends."""
        return y

    # The systems of `adjoints/` follow a trajectory through these.

    def expect_changes(self) -> None:
        """Say which fields the next loop changes."""

    def entered(self, now: Any, end: Any) -> Any:
        """The progress with which the steps begin."""
        return now

    def stepped(
        self, status: Any, interval: Any, clocks: Any, y: Any, step: Any, cursor: Any
    ) -> Any:
        """The status after a step from `y`. `clocks` are its start, its end, and its reach."""
        return status

    def arrived(self, finder: Any, arrival: Any, curve: Any, clock: Any, counts: Any) -> Any:
        """The arrival at some events. `counts` numbers their occurrences, and is 0 for the rest."""
        return arrival

    def left(self, now: Any) -> Any:
        """The progress with which the steps end."""
        return now
