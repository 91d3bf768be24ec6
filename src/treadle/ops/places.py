"""What every library needs: the device to plan for, and results of the kind that came in."""

import functools
import sys
from collections.abc import Callable, Iterable
from typing import Any, NamedTuple, ParamSpec, TypeVar

import numpy as np

from treadle.capture.arrays import DeviceArray
from treadle.runtime import rehearsal
from treadle.runtime.devices import empty
from treadle.runtime.transfer import arrays_in, to

_P = ParamSpec("_P")
_Result = TypeVar("_Result")


class Place(NamedTuple):
    """`library` is "torch" or "cupy" if results should be that library's arrays, else ""."""

    device: str
    library: str = ""

    @property
    def is_gpu(self) -> bool:
        """Which kind of device to plan for. In a rehearsal the arrays are NumPy's regardless."""
        return self.device != "cpu"

    @property
    def ordinal(self) -> int:
        """The number of its GPU."""
        return int(self.device.partition(":")[2])

    def scratch(self, shape: tuple[int, ...], dtype: np.dtype[Any]) -> Any:
        return empty(shape, dtype, device=self.device)

    def result(self, shape: tuple[int, ...], dtype: np.dtype[Any]) -> Any:
        """An array with unspecified contents, to be returned to the user."""
        if self.library == "torch" and not (rehearsal.active and self.is_gpu):
            torch = sys.modules["torch"]
            return torch.empty(shape, dtype=getattr(torch, dtype.name), device=self.device)
        if self.library == "cupy" and not rehearsal.active:
            cupy = sys.modules["cupy"]
            with cupy.cuda.Device(self.ordinal):
                return cupy.empty(shape, dtype)
        return self.scratch(shape, dtype)


HOST = Place("cpu")


def place_of(values: Iterable[Any]) -> Place:
    """A GPU if any array among or inside the values is on one. Launches refuse a wrong mixture."""
    device, library = "cpu", ""
    for given, array in arrays_in(tuple(values)):
        if isinstance(array, DeviceArray):
            device = f"cuda:{array._ordinal}"
        elif rehearsal.active and rehearsal.is_stand_in(array):
            device = "cuda:0"
        for name, cls in (("cupy", "ndarray"), ("torch", "Tensor")):
            if given is not array and isinstance(given, getattr(sys.modules.get(name), cls, ())):
                library = max(library, name)
    return Place(device, library)


def rehearse(function: Callable[_P, _Result], /, *args: _P.args, **kwargs: _P.kwargs) -> _Result:
    """Make a library's call in a rehearsal, and first on copies for the other kind of device."""
    own = "cuda" if place_of((args, kwargs)).is_gpu else "cpu"
    for kind in (*(rehearsal.wanted - {own}), own):
        moved, keywords = (args, kwargs) if kind == own else to((args, kwargs), kind)
        with rehearsal.planning_for(kind):
            result = function(*moved, **keywords)
    return result


def launch_on_host(launch: Callable[..., None], *arguments: Any) -> None:
    """Launch a kernel that runs on the CPU whichever device the call is planned for."""
    if not rehearsal.active:
        return launch(*arguments)
    with rehearsal.planning_for("host"):
        return launch(*arguments)


def is_rehearsing() -> bool:
    """Whether a library's entry should go through `rehearse`."""
    return rehearsal.active and rehearsal.planned_for.get() is None


def library_call(function: Callable[_P, _Result]) -> Callable[_P, _Result]:
    """Marks an entry that plans by device, so that `treadle precompile` gets each plan."""

    @functools.wraps(function)
    def call(*args: _P.args, **kwargs: _P.kwargs) -> _Result:
        if is_rehearsing():
            return rehearse(function, *args, **kwargs)
        return function(*args, **kwargs)

    return call
