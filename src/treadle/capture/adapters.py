"""Conversions from foreign classes to objects that a kernel can hold."""

from collections.abc import Callable
from typing import Any, TypeVar, overload

_Convert = TypeVar("_Convert", bound=Callable[[Any], Any])

_CONVERSIONS: dict[type, Callable[[Any], Any]] = {}


@overload
def adapt(cls: type) -> Callable[[_Convert], _Convert]: ...
@overload
def adapt(cls: type, convert: _Convert) -> _Convert: ...
def adapt(cls: type, convert: Callable[[Any], Any] | None = None) -> Any:
    """Register `convert(instance)` as what kernels and `tr.to` see for `cls` and its subclasses.

    Usable as a decorator. The conversion runs at every launch, so it should not copy data.
    """
    if not isinstance(cls, type):
        raise TypeError(f"tr.adapt takes a class first, not {type(cls).__name__}")
    if convert is None:
        return lambda function: adapt(cls, function)
    _CONVERSIONS[cls] = convert
    return convert


def adapted(value: Any) -> Any:
    """The value after its class's conversion, or the value itself."""
    if _CONVERSIONS:
        for cls in type(value).__mro__:
            if cls in _CONVERSIONS:
                return _CONVERSIONS[cls](value)
    return value
