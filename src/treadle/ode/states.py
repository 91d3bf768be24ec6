"""Complex and matrix states. The solver sees a real vector, and the user's functions do not.

A complex number is two neighbouring reals, so that arrays of states convert with no copy.
"""

import math
import sys
from typing import Any, NamedTuple

import numpy as np

from treadle.capture.arrays import DeviceArray
from treadle.language.items import Const
from treadle.language.values import vector


def is_number(value: Any) -> bool:
    return isinstance(value, (int, float, complex, np.number))


def complex_type(real: Any) -> Any:
    return np.complex64 if real is np.float32 else np.complex128


def viewed(array: Any, dtype: Any) -> Any:
    """The same bytes, with the last axis longer or shorter."""
    if isinstance(array, DeviceArray):
        own: Any = array
        return own._view(own._layout().view(dtype))
    torch = sys.modules.get("torch")
    is_tensor = torch is not None and isinstance(array, torch.Tensor)
    return array.view(getattr(torch, dtype.__name__) if is_tensor else dtype)


class Form(NamedTuple):
    """That of a state which is not a real vector."""

    shape: Const
    is_complex: Const
    real: Any

    @property
    def size(self) -> Any:
        return math.prod(self.shape) * (2 if self.is_complex else 1)

    def flat(self, states: Any) -> Any:
        """The solver's view of an array of states, on the host's side."""
        rows = states.shape[: states.ndim - len(self.shape)]
        states = states.reshape(*rows, math.prod(self.shape))
        if not self.is_complex:
            return states
        states = states if states.dtype.kind == "c" else states + 0j
        if states.strides[-1] != states.dtype.itemsize:
            states = states.copy()
        return viewed(states, np.float32 if states.dtype.itemsize == 8 else np.float64)

    def shown(self, states: Any) -> Any:
        """The reverse of `flat`, for any library's array."""
        states = viewed(states, complex_type(self.real)) if self.is_complex else states
        return states.reshape(*states.shape[:-1], *self.shape)

    def shown_with_directions(self, array: Any) -> Any:
        """As `shown`, where the states lie along the last axis but one."""
        if self.is_complex:
            array = array[..., 0::2, :] + 1j * array[..., 1::2, :]
        return array.reshape(*array.shape[:-2], *self.shape, array.shape[-1])

    def unpacked(self, y: Any) -> Any:
        """In a kernel, the user's state from the solver's."""
        if self.is_complex:
            number = complex_type(self.real)
            y = np.array([number(y[2 * n], y[2 * n + 1]) for n in range(len(y) // 2)])
        return y.reshape(self.shape)

    def converted(self, result: Any) -> Any:
        if result is None:
            raise TypeError("a function given to the solver returns None: it must return numbers")
        dtype = complex_type(self.real) if self.is_complex else self.real
        return np.array([result] if is_number(result) else result, dtype)

    def packed(self, result: Any) -> Any:
        """In a kernel, the reverse of `unpacked`."""
        given = self.converted(result)
        if given.shape != self.shape and given.shape != (*self.shape, 1):
            raise ValueError(
                f"a function returns the shape {given.shape}, but the state's is {self.shape}"
            )
        numbers = vector(given.ravel(), math.prod(self.shape))
        if not self.is_complex:
            return numbers
        y = np.zeros(self.size, self.real)
        y[0::2], y[1::2] = numbers.real, numbers.imag
        return y


class OfState(NamedTuple):
    """A user's function of a state in some form, as one of the solver's vector."""

    function: Any
    form: Form

    def __call__(self, t: Any, y: Any, p: Any, *args: Any) -> Any:
        return self.function(t, self.form.unpacked(y), p, *args)


class ToState(NamedTuple):
    """The same, for one that returns a state or a rate."""

    function: Any
    form: Form

    def __call__(self, t: Any, y: Any, p: Any, *args: Any) -> Any:
        return self.form.packed(self.function(t, self.form.unpacked(y), p, *args))

    def leaving(self) -> Any:
        return ToState(self.function.leaving(), self.form)


class ToNoise(NamedTuple):
    """The same for noise. The two parts of a complex number share their Wiener process."""

    function: Any
    form: Form

    def __call__(self, t: Any, y: Any, p: Any, *args: Any) -> Any:
        form, count = self.form, math.prod(self.form.shape)
        noise = form.converted(self.function(t, form.unpacked(y), p, *args))
        if noise.shape == form.shape:
            noise = np.diag(noise.ravel()) if form.is_complex else noise.ravel()
        elif noise.shape[:-1] == form.shape:
            noise = noise.reshape(count, noise.shape[-1])
        else:
            raise ValueError(f"noise must have the state's shape {form.shape}, or one more axis")
        if not form.is_complex:
            return noise
        parts = np.zeros((form.size, noise.shape[1]), form.real)
        parts[0::2], parts[1::2] = noise.real, noise.imag
        return parts


def flat_tolerance(form: Form, tolerance: Any, name: str) -> Any:
    """One for each element of the state serves both of its parts."""
    if np.ndim(tolerance) == 0:
        return tolerance
    if np.shape(tolerance) != form.shape:
        raise ValueError(
            f"{name} must be one number or have the state's shape {form.shape}, "
            f"not {np.shape(tolerance)}"
        )
    return np.repeat(np.ravel(tolerance), 1 + form.is_complex)


def flat_mass(form: Form, mass: Any) -> Any:
    """A mass matrix acts on the state's elements in C order."""
    matrix, count = np.asarray(mass), math.prod(form.shape)
    if matrix.shape != (count, count):
        raise ValueError(f"mass must have shape {(count, count)}, not {matrix.shape}")
    if not form.is_complex:
        return matrix
    return np.kron(matrix.real, np.eye(2)) + np.kron(matrix.imag, [[0, -1], [1, 0]])
