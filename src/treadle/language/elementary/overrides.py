"""Which of these functions replaces which of the C library's."""

from collections.abc import Callable, Iterator, Mapping
from types import ModuleType
from typing import Any

_FAMILIES = {
    "exponential": ("exp", "exp2", "expm1", "tanh"),
    "logarithm": ("log", "log2", "log10", "log1p"),
    "power": ("pow",),
    "trigonometric": ("sin", "cos", "tan"),
    "inverse_trigonometric": ("asin", "acos", "atan", "atan2"),
    "hyperbolic": ("sinh", "cosh", "asinh", "acosh", "atanh"),
    "roots": ("cbrt", "hypot"),
    "error_function": ("erf", "erfc"),
}
_PLACES = {
    f"{name}_{dtype}": (family, name)
    for family, names in _FAMILIES.items()
    for name in names
    for dtype in ("float32", "float64")
}


def _family(name: str) -> ModuleType:
    module: ModuleType
    match name:
        case "exponential":
            import treadle.language.elementary.exponential as module
        case "logarithm":
            import treadle.language.elementary.logarithm as module
        case "power":
            import treadle.language.elementary.power as module
        case "trigonometric":
            import treadle.language.elementary.trigonometric as module
        case "inverse_trigonometric":
            import treadle.language.elementary.inverse_trigonometric as module
        case "hyperbolic":
            import treadle.language.elementary.hyperbolic as module
        case "roots":
            import treadle.language.elementary.roots as module
        case "error_function":
            import treadle.language.elementary.error_function as module
    return module


class _Overrides(Mapping[str, Callable[..., Any]]):
    """Imports a family only when a kernel calls one of its functions."""

    def __getitem__(self, key: str) -> Callable[..., Any]:
        family, name = _PLACES[key]
        function: Callable[..., Any] = getattr(_family(family), name)
        return function

    def __iter__(self) -> Iterator[str]:
        return iter(_PLACES)

    def __len__(self) -> int:
        return len(_PLACES)


OVERRIDES: Mapping[str, Callable[..., Any]] = _Overrides()
