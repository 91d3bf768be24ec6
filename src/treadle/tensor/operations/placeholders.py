"""A recording device's arrays: NumPy's, but they launch the kernels that `tr.Array` would."""

import inspect
from collections.abc import Callable
from typing import Any

import numpy as np

from treadle.registry import ACCELERATORS
from treadle.runtime.array import Array
from treadle.runtime.devices import device_of
from treadle.tensor.operations.copying import record_assignment
from treadle.tensor.operations.operators import operate
from treadle.tensor.placement import starts_a_trace

_ARITHMETIC = {
    **{"add": np.add, "sub": np.subtract, "mul": np.multiply, "truediv": np.divide},
    **{"floordiv": np.floor_divide, "mod": np.remainder, "pow": np.power},
    **{"lshift": np.left_shift, "rshift": np.right_shift},
    **{"xor": np.bitwise_xor, "and": np.bitwise_and, "or": np.bitwise_or},
}
_METHODS = (
    *(f"__{form}{name}__" for name in _ARITHMETIC for form in ("", "r", "i")),
    *(f"__{name}__" for name in ("neg", "pos", "abs", "invert")),
    *(f"__{name}__" for name in ("lt", "le", "gt", "ge", "eq", "ne")),
    *("sum", "min", "max"),
)


class Placeholder(np.ndarray[Any, Any]):
    """What `tr.Array` lacks is left to NumPy, and gives host arrays."""

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *inputs: Any, **keywords: Any) -> Any:
        # A NumPy number on the left comes here. It would give way to a `tr.Array`.
        if isinstance(inputs[0], np.generic) and ufunc in _ARITHMETIC.values() and not keywords:
            if method == "__call__" and _is_held(self):
                return _traced(self, lambda: operate(ufunc, inputs))
        if "out" in keywords:
            keywords["out"] = tuple(map(_plain, keywords["out"]))
        if "where" in keywords:
            keywords["where"] = _plain(keywords["where"])
        return getattr(ufunc, method)(*map(_plain, inputs), **keywords)

    def __getitem__(self, key: Any) -> Any:
        """An element of a `tr.Array` is an array too."""
        found = super().__getitem__(key)
        if isinstance(found, np.generic) and _is_held(self):
            return super().__getitem__((*key, ...) if isinstance(key, tuple) else (key, ...))
        return found

    def __setitem__(self, key: Any, value: Any) -> None:
        part = self[key]
        if _is_held(part):
            _traced(part, lambda: record_assignment(part, value))
        super().__setitem__(key, value)

    def copy(self, order: Any = "C") -> Any:
        """A `tr.Array` is copied by assignment."""
        if order != "C" or not _is_held(self):
            return _plain(self).copy(order)
        result = device_of(self).allocate(self.shape, self.dtype)
        result[...] = self
        return result

    def reshape(self, *shape: Any, **keywords: Any) -> Any:
        result = super().reshape(*shape, **keywords)
        copied = _is_held(self) and not _is_held(result) and not keywords
        return self.copy().reshape(*shape) if copied else result

    def fill(self, value: Any) -> None:
        self[...] = value

    def __repr__(self) -> str:
        return repr(_plain(self))

    def __str__(self) -> str:
        return str(_plain(self))


def _is_held(array: Any) -> bool:
    """NumPy's own methods, such as `astype`, make instances that no device holds."""
    return not device_of(array).description.is_host


def _traced(array: Placeholder, operation: Callable[[], Any]) -> Any:
    """It runs once for each kind of accelerator. All but the last change to `array` are undone."""
    device = device_of(array)
    recording = device.recording
    assert recording is not None
    for kind in filter(recording.targets_of, ACCELERATORS if starts_a_trace() else ()):
        if kind != device.kind:
            before = _plain(array).copy()
            with recording.only_for(kind):
                operation()
            if array.flags.writeable:
                _plain(array)[...] = before
    with recording.only_for(device.kind):
        return operation()


def _plain(value: Any) -> Any:
    return value.view(np.ndarray) if isinstance(value, Placeholder) else value


def _as_operand(value: Any) -> Any:
    """Beside a GPU's arrays, a host array with no axes is a number."""
    is_number = type(value) is np.ndarray and not value.ndim and not _is_held(value)
    return value[()] if is_number else value


def _recorded(name: str) -> Callable[..., Any]:
    on_device, on_host = getattr(Array, name), getattr(np.ndarray, name)
    signature = inspect.signature(on_device)

    def method(self: Placeholder, /, *args: Any, **keywords: Any) -> Any:
        try:
            signature.bind(self, *args, **keywords)
        except TypeError:
            return on_host(self, *args, **keywords)
        if not _is_held(self):
            return on_host(self, *args, **keywords)
        return _traced(self, lambda: on_device(self, *map(_as_operand, args), **keywords))

    return method


for _name in _METHODS:
    setattr(Placeholder, _name, _recorded(_name))
