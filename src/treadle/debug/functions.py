"""Runs a `tr.jit` function as plain Python, with NumPy's own arrays."""

import inspect
import types
from collections.abc import Sequence
from typing import Any

from treadle.capture.annotations import signature_of
from treadle.capture.arrays import AnyArray, DeviceArray
from treadle.debug.mirrors import Mirrors
from treadle.registry import HOST
from treadle.runtime.tensors import tensor_behind
from treadle.runtime.transfer import Mover, arrays_in, to


class _OnHost(Mover):
    """Puts in place of each array a NumPy array, to which stores reach it."""

    def __init__(self, mirrors: Mirrors) -> None:
        super().__init__(HOST)
        self._mirrors = mirrors

    def must_move(self, array: AnyArray, in_field: bool) -> bool:
        return isinstance(array, DeviceArray) or tensor_behind(array) is not None

    def move_aliases(self) -> None:
        """Mirrors overlap as their arrays do."""

    def move_array(self, array: AnyArray) -> Any:
        return self._mirrors.on_host(array) if isinstance(array, DeviceArray) else array


def interpret(function: types.FunctionType, arguments: Sequence[Any], device: str | None) -> Any:
    """There is one argument for each parameter. The result goes where the arrays are."""
    views = [view for _, view in arrays_in(tuple(arguments))]
    remote = [view for view in views if isinstance(view, DeviceArray)]
    mirrors = Mirrors(remote)
    given = _OnHost(mirrors).moved_whole(tuple(arguments))
    signature = signature_of(function)
    bound = inspect.BoundArguments(signature, dict(zip(signature.parameters, given, strict=True)))
    try:
        result = function(*bound.args, **bound.kwargs)
    finally:
        mirrors.write_back()
    place = remote[0]._device.name if remote else None if views else device
    return to(result, place) if place else result
