"""What every library needs: the device to plan for, and results of the kind that came in."""

import functools
import sys
import types
from collections.abc import Callable, Iterable
from typing import Any, NamedTuple, ParamSpec, TypeVar

import numpy as np

from treadle.capture.adapters import conversion_for
from treadle.capture.objects import children_of
from treadle.driver.following import is_followed
from treadle.registry import HOST as HOST_NAME
from treadle.registry import description_of
from treadle.runtime.array import Array
from treadle.runtime.devices import device_of, find_device, host
from treadle.runtime.transfer import arrays_in, to
from treadle.tensor import costs

_P = ParamSpec("_P")
_Result = TypeVar("_Result")
_ON_THE_HOST = frozenset({type(None), bool, int, float, complex, str, np.float64, np.ndarray})

# What a library raises for an array that PyTorch or JAX is following, or NumPy for a list of them.
REFUSALS = (TypeError, ValueError, RuntimeError)


class Placement(NamedTuple):
    """`library` is "torch" or "cupy" if results should be that library's arrays, else ""."""

    device: str
    library: str = ""

    @property
    def is_gpu(self) -> bool:
        """Which kind of device to plan for. A recording device's arrays are NumPy's regardless."""
        return self.device != HOST_NAME

    @property
    def costs(self) -> costs.Costs:
        if "subgroups" in description_of(self.device.partition(":")[0]).lacks:
            return costs.of_any_gpu()
        return costs.GPU if self.is_gpu else costs.CPU

    @property
    def records(self) -> bool:
        """Whether the call is traced for a bundle, so that kernels for other sizes are wanted."""
        return find_device(self.device).recording is not None

    def scratch(self, shape: tuple[int, ...], dtype: np.dtype[Any]) -> Any:
        return find_device(self.device).allocate(shape, dtype)

    def zeros(self, shape: tuple[int, ...], dtype: np.dtype[Any]) -> Any:
        return find_device(self.device).zeros(shape, dtype)

    def result(self, shape: tuple[int, ...], dtype: np.dtype[Any]) -> Any:
        """An array with unspecified contents, to be returned to the user."""
        return find_device(self.device).allocate_as(self.library, shape, dtype)

    def allocator(self) -> Callable[[tuple[int, ...], np.dtype[Any]], Any]:
        """`result`, but quicker to call many times."""
        device = find_device(self.device)
        if self.library:
            return functools.partial(device.allocate_as, self.library)
        return np.empty if self is HOST and not device.recording else device.allocate


HOST = Placement(HOST_NAME)


def _is_plain_dataclass(value: Any) -> bool:
    return hasattr(type(value), "__dataclass_fields__") and conversion_for(value) is None


def _plain_device(values: Iterable[Any], device: str, depth: int) -> str:
    """A quick answer if there are only numbers, arrays, tuples and functions, and else ""."""
    for value in values:
        cls = type(value)
        if cls in _ON_THE_HOST:
            continue
        if cls is Array:
            device = value._device.name
        elif cls is types.FunctionType and not (
            value.__closure__ or value.__defaults__ or value.__kwdefaults__
        ):
            continue
        elif depth < 4 and (cls is tuple or cls is list):
            if not _ON_THE_HOST.issuperset(map(type, value)):
                device = _plain_device(value, device, depth + 1)
        elif depth < 4 and (cls in (dict, types.FunctionType) or _is_plain_dataclass(value)):
            device = _plain_device(children_of(value), device, depth + 1)
        else:
            return ""
        if not device:
            return ""
    return device


def plain_placement(values: tuple[Any, ...]) -> Placement | None:
    """As `placement_of`, or None if that needs a closer look, as another library's array does."""
    device = "" if host().recording else _plain_device(values, HOST_NAME, 0)
    return HOST if device is HOST_NAME else Placement(device) if device else None


def placement_of(values: Iterable[Any]) -> Placement:
    """A GPU if any array among or inside the values is on one. Launches refuse a wrong mixture."""
    values, (device, library) = tuple(values), HOST
    if plain := plain_placement(values):
        return plain
    for given, array in arrays_in(values):
        if not (home := device_of(array)).description.is_host:
            device = home.name
        for name, cls in (("cupy", "ndarray"), ("torch", "Tensor")):
            if given is not array and isinstance(given, getattr(sys.modules.get(name), cls, ())):
                library = max(library, name)
    return Placement(device, library)


def for_each_kind(
    function: Callable[_P, _Result], /, *args: _P.args, **kwargs: _P.kwargs
) -> _Result:
    """Trace a library's call: first on copies for each other kind of device, and then as it is."""
    recording, own = host().recording, find_device(placement_of((args, kwargs)).device).kind
    assert recording is not None
    for kind in (*({target.device for target in recording.targets} - {own}), own):
        moved, keywords = (args, kwargs) if kind == own else to((args, kwargs), kind)
        with recording.only_for(kind):
            result = function(*moved, **keywords)
    return result


def starts_a_trace() -> bool:
    """Whether a library's entry should go through `for_each_kind`."""
    recording = host().recording
    return recording is not None and recording.meant_for.get() is None


def joins(describe: Callable[..., Any]) -> Callable[[Callable[_P, _Result]], Callable[_P, _Result]]:
    """Marks an entry that PyTorch and JAX can follow, and that `treadle precompile` traces.

    `describe` takes the entry and its arguments, and gives the fields of a `frameworks` `Entry`.
    """

    def mark(function: Callable[_P, _Result]) -> Callable[_P, _Result]:
        @functools.wraps(function)
        def call(*args: _P.args, **kwargs: _P.kwargs) -> _Result:
            if host().recording and starts_a_trace():
                return for_each_kind(function, *args, **kwargs)
            try:
                return function(*args, **kwargs)
            except REFUSALS:
                if not is_followed((args, kwargs)):
                    raise
            return joined(*describe(call, *args, **kwargs))  # type: ignore[no-any-return]

        return call

    return mark


def joined(*entry: Any) -> Any:
    from treadle.frameworks import calls, joining

    return joining.library_call(calls.Entry(*entry))


def _as_it_is(entry: Any, /, *args: Any, **kwargs: Any) -> tuple[Any, ...]:
    import inspect

    named = dict(inspect.signature(entry).bind(*args, **kwargs).arguments)
    return entry, (), named, None, {"axis", *(name for name in named if type(named[name]) is bool)}


# For an entry that compiled code can call as it is.
library_call = joins(_as_it_is)
