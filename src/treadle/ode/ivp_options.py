"""Checks the arguments of `solve_ivp` by SciPy's rules, with the texts that programs look for."""

import math
import warnings
from typing import Any, NamedTuple

import numpy as np

from treadle.ode import checks, methods
from treadle.ode.events import Event
from treadle.ode.problem import method_named

_COMMON = frozenset({"rtol", "atol", "first_step", "max_step"})
# Jacobians and their sparsity come from the compiled function, so these are taken and not needed.
_STIFF = _COMMON | {"jac", "jac_sparsity"}
_OPTIONS = {"lsoda": _COMMON | {"jac", "lband", "uband", "min_step"}}
_OF_SCIPY = {name.lower(): name for name in ("RK23", "RK45", "DOP853", "Radau", "BDF", "LSODA")}
_NAMES = {name: method_named(name, methods.ORDINARY).name for name in _OF_SCIPY.values()}
_EPS = float(np.finfo(float).eps)
# An infinite tolerance turns error control off, and so does this one.
_GREATEST_TOLERANCE = 1e37


class Settings(NamedTuple):
    first_step: float | None
    max_steps: int
    rtol: Any
    atol: Any
    max_step: float


_DEFAULTS = Settings(None, checks.GREATEST_COUNT, 1e-3, 1e-6, math.inf)


def method_name(method: Any) -> str:
    """Empty for a class of the user's own."""
    if type(method) is str and method in _NAMES:
        return _NAMES[method]
    if isinstance(method, type) and hasattr(method, "dense_output"):
        is_scipys = method.__module__.startswith("scipy.")
        return method_name(method.__name__) if is_scipys else ""
    return method_named(method, methods.ORDINARY).name


def for_scipy(name: str) -> str:
    """The method, or for one of Treadle's own the nearest."""
    return _OF_SCIPY.get(name) or ("Radau" if methods.named(name).is_stiff else "RK45")


def start(y0: Any) -> Any:
    y0 = np.asarray(y0)
    y0 = y0.astype(complex if y0.dtype.kind == "c" else float, copy=False)
    if y0.ndim != 1:
        raise ValueError(f"`y0` must be 1-dimensional, but its shape is {y0.shape}.")
    if not (math.isfinite(abs(sum(y0.tolist()))) if len(y0) < 32 else False):
        if not np.isfinite(y0).all():
            raise ValueError("All components of the initial state `y0` must be finite.")
    return y0


def extra(args: Any) -> tuple[Any, ...]:
    try:
        return () if args is None else tuple(args)
    except TypeError:
        raise TypeError(f"Supplied 'args' cannot be unpacked. Write args=({args!r:.40},)") from None


def times(t_eval: Any, t0: float, t1: float) -> Any:
    t_eval = np.array(t_eval)
    if t_eval.ndim != 1:
        raise ValueError(f"`t_eval` must be 1-dimensional, but its shape is {t_eval.shape}.")
    rising = t_eval if t0 <= t1 else t_eval[::-1]
    is_sorted = t0 == t1 or not np.count_nonzero(rising[1:] <= rising[:-1])
    if len(t_eval):
        low, high = (rising[0], rising[-1]) if is_sorted else (t_eval.min(), t_eval.max())
        if low < min(t0, t1) or high > max(t0, t1):
            raise ValueError("Values in `t_eval` are not within `t_span`.")
    if not is_sorted:
        raise ValueError("Values in `t_eval` are not properly sorted.")
    return t_eval


def events(given: Any) -> list[Event]:
    listed = []
    for function in (given,) if callable(given) else given:
        terminal, direction = (
            getattr(function, "terminal", None) or 0,
            getattr(function, "direction", 0),
        )
        if not (0 <= terminal <= checks.GREATEST_COUNT and terminal == int(terminal)):
            raise ValueError(
                f"The `terminal` attribute of an event must be a bool or a count, not {terminal!r}."
            )
        sign = int(direction > 0) - int(direction < 0)
        listed.append(Event(function, direction=sign, terminal=int(terminal)))
    return listed


def settings(method: str, options: dict[str, Any], t0: float, t1: float, size: int) -> Settings:
    if not options:
        return _DEFAULTS
    if not _COMMON.issuperset(options):
        _check_the_rest(method, options, size)
    rtol, atol = (
        _tolerance(options.get("rtol", _DEFAULTS.rtol)),
        _tolerance(options.get("atol", _DEFAULTS.atol)),
    )
    if rtol < 100 * _EPS if type(rtol) is float else (rtol < 100 * _EPS).any():
        text = f"At least one element of `rtol` is too small, and is raised to {100 * _EPS:.3g}."
        warnings.warn(text, stacklevel=3)
        rtol = np.maximum(rtol, 100 * _EPS)
    if type(rtol) is not float and rtol.size == 1:
        rtol = rtol.item()
    first_step, max_step = options.get("first_step"), float(options.get("max_step", math.inf))
    if first_step is not None and not 0 < (first_step := float(first_step)) <= abs(t1 - t0):
        raise ValueError(f"`first_step` must be positive and within the span, not {first_step}.")
    if not max_step > 0:
        raise ValueError(f"`max_step` must be positive, not {max_step}.")
    moves = max_step > _EPS * abs(t0)
    return Settings(first_step, checks.GREATEST_COUNT if moves else 1, rtol, atol, max_step)


def _tolerance(given: Any) -> Any:
    if isinstance(given, (int, float)):
        return min(float(given), _GREATEST_TOLERANCE)
    return np.minimum(np.asarray(given, float), _GREATEST_TOLERANCE)


def _check_the_rest(method: str, options: dict[str, Any], size: int) -> None:
    known = _OPTIONS.get(method, _STIFF if methods.named(method).is_stiff else _COMMON)
    if idle := [f"`{name}`" for name in options if name not in known]:
        text = f"The following arguments have no effect for a chosen solver: {', '.join(idle)}."
        warnings.warn(text, stacklevel=4)
    for name in ("jac", "jac_sparsity") if known is _STIFF else ():
        matrix = options.get(name)
        if not (matrix is None or callable(matrix)) and np.shape(matrix) != (size, size):
            raise ValueError(f"`{name}` must have shape {(size, size)}, not {np.shape(matrix)}.")
