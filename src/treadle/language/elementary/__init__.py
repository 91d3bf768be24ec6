"""The common math functions in the kernel language, so that a CPU computes them in SIMD lanes.

Each takes float32 or float64, and relies on every operation being rounded as it is written.
"""

import importlib
from collections.abc import Callable, Iterator, Mapping
from typing import Any

_FAMILIES = {
    "exponential": ("exp", "exp2", "expm1", "tanh"),
    "logarithm": ("log", "log2", "log10", "log1p"),
    "power": ("pow",),
    "trigonometric": ("sin", "cos", "tan"),
    "inverse_trigonometric": ("asin", "acos", "atan", "atan2"),
    "error_function": ("erf", "erfc"),
}
_PLACES = {
    f"{name}_{dtype}": (family, name)
    for family, names in _FAMILIES.items()
    for name in names
    for dtype in ("float32", "float64")
}


class _Overrides(Mapping[str, Callable[..., Any]]):
    """Imports a family only when a kernel calls one of its functions."""

    def __getitem__(self, key: str) -> Callable[..., Any]:
        family, name = _PLACES[key]
        function: Callable[..., Any] = getattr(
            importlib.import_module(f"{__name__}.{family}"), name
        )
        return function

    def __iter__(self) -> Iterator[str]:
        return iter(_PLACES)

    def __len__(self) -> int:
        return len(_PLACES)


OVERRIDES: Mapping[str, Callable[..., Any]] = _Overrides()
