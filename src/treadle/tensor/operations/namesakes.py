"""Calls CuPy's namesake of one of NumPy's or SciPy's routines, whose options may be fewer."""

import functools
import inspect
import sys
from collections.abc import Callable, Mapping, Sequence
from typing import Any, TypeAlias

import numpy as np

from treadle.language.ndarrays.differentials import adjoint

Routine: TypeAlias = Callable[..., Any]

# These options only let a routine save time or memory.
_HINTS = ("check_finite", "overwrite_", "workers")
_AS_IN_NUMPY = ("det", "inv", "solve")  # of `scipy.linalg`


class LackingError(Exception):
    """Its argument names what CuPy lacks."""


def _package(function: Routine) -> Any:
    import cupy

    special = sys.modules.get("scipy.special")
    is_special = getattr(special, function.__name__, None) is function
    match ("scipy.special" if is_special else getattr(function, "__module__", "numpy")).split("."):
        case ["numpy", "linalg" | "fft" as name, *_]:
            return getattr(cupy, name)
        case ["numpy", "polynomial", *_] | ["numpy", "lib", "scimath" | "_scimath_impl"]:
            return None  # The namesakes in `cupy` mean something else.
        case ["numpy", *_]:
            return cupy
        case ["scipy", "linalg", *_] if function.__name__ in _AS_IN_NUMPY:
            return cupy.linalg
        case ["scipy", "linalg", *_]:
            from cupyx.scipy import linalg as package
        case ["scipy", "fft", *_]:
            from cupyx.scipy import fft as package
        case ["scipy", "ndimage", *_]:
            from cupyx.scipy import ndimage as package
        case ["scipy", "signal", *_]:
            from cupyx.scipy import signal as package
        case ["scipy", "special", *_]:
            from cupyx.scipy import special as package
        case _:
            return None
    return package


def _upper(own: Routine, upper: bool, a: Any) -> Any:
    return adjoint(own(adjoint(a))).copy(order="C")


def _hermitian(own: Routine, hermitian: bool, a: Any, **options: Any) -> Any:
    """Only the lower triangle counts."""
    return own(np.tril(a) + adjoint(np.tril(a, -1)), **options)


def _as_rcond(own: Routine, rtol: Any, a: Any) -> Any:
    return own(a, rcond=max(a.shape[-2:]) * np.finfo(a.dtype).eps if rtol is None else rtol)


def _relative_rank(own: Routine, rtol: Any, a: Any) -> Any:
    values = _singular_values(a)
    return (values > rtol * values.max(axis=-1, keepdims=True)).sum(axis=-1)


def _singular_values(a: Any) -> Any:
    return np.linalg.svd(a, compute_uv=False)


# How to do without a whole routine. NumPy's functions hand CuPy's arrays to CuPy's.
_ROUTINES: dict[Routine, Routine] = {np.linalg.svdvals: _singular_values}
# How to do without an option: given the routine, the option's value and the other arguments.
_SUBSTITUTES: dict[tuple[Routine, str], Routine] = {
    (np.linalg.cholesky, "upper"): _upper,
    (np.linalg.svd, "hermitian"): _hermitian,
    (np.linalg.pinv, "hermitian"): _hermitian,
    (np.linalg.matrix_rank, "hermitian"): _hermitian,
    (np.linalg.pinv, "rtol"): _as_rcond,
    (np.linalg.matrix_rank, "rtol"): _relative_rank,
}


@functools.lru_cache(maxsize=256)
def _parameters(function: Routine) -> Mapping[str, inspect.Parameter] | None:
    """None unless all have names."""
    try:
        found = inspect.signature(function).parameters
    except (TypeError, ValueError):
        return None
    is_open = any(p.kind in (p.VAR_POSITIONAL, p.VAR_KEYWORD) for p in found.values())
    return None if is_open else found


def call(function: Routine, arguments: Sequence[Any], keywords: Mapping[str, Any]) -> Any:
    """Required arguments go by position, since their names differ, and options by name."""
    name = function.__name__
    own = getattr(_package(function), name, None) or _ROUTINES.get(function)
    if own is None:
        raise LackingError(f"`{name}`")
    ours, theirs = _parameters(function), _parameters(own)
    if ours is None or theirs is None:
        return own(*arguments, **keywords)
    given = {**dict(zip(ours, arguments, strict=False)), **keywords}
    required = [given.pop(key) for key, each in ours.items() if each.default is each.empty]
    for key in sorted(given.keys() - theirs.keys(), reverse=True):
        value, default = given.pop(key), ours[key].default
        if key.startswith(_HINTS) or (type(value) is type(default) and value == default):
            continue
        if (function, key) not in _SUBSTITUTES:
            raise LackingError(f"`{name}` that takes `{key}=`")
        own = functools.partial(_SUBSTITUTES[function, key], own, value)
    try:
        return own(*required, **given)
    except NotImplementedError as error:
        raise LackingError(f"`{name}` for these arguments ({error})") from None
