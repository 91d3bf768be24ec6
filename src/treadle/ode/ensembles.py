"""Reads what may differ between the trajectories of a solve, and counts them."""

import math
from typing import Any, NamedTuple

import numpy as np

from treadle.capture.adapters import adapted
from treadle.capture.arrays import Unusable
from treadle.capture.fingerprints import needs_converting
from treadle.ode import checks, names, timetables
from treadle.ode.model import Inputs
from treadle.ode.states import Form, complex_type

# float32 serves for times up to this many spans from zero.
_NEAR_SPANS = 16
# Up to this many shared start values travel with the launch, which saves a copy to the device.
LAUNCHED_STATES = 16
# Up to this many numbers in a row of a named parameter are copied, in the solve's precision.
_COPIED_NUMBERS = 16
_FLOAT64 = np.dtype(np.float64)
_SHARED = frozenset({type(None), int, bool, str, complex})


class Reading(NamedTuple):
    """How `y0` and `p` are meant: the axes of one state, and the paths of the columns in `p`."""

    axes: int = 1
    is_complex: bool = False  # even if `y0` is not
    columns: tuple[names.Path, ...] = ()


class Ensemble(NamedTuple):
    """`swept` names the inputs that have a row for each trajectory."""

    inputs: Inputs
    swept: tuple[str, ...]
    trajectories: int | None
    real: Any
    clock: Any
    size: int
    form: Form | None
    names: names.Names | None


def ensemble(
    t_span: Any, y0: Any, p: Any, reading: Reading, stops: list[Any], counts: dict[str, int]
) -> Ensemble:
    """`stops` has the lists of times at which steps end, and `counts` the rows of other inputs."""
    real, form, y0 = _start(y0, reading)
    t0, t1 = span(t_span)
    swept: dict[str, int] = {}
    if type(t0) is not float:
        swept["t0"] = len(t0)
    if type(t1) is not float:
        swept["t1"] = len(t1)
    if y0.ndim == 2:
        swept["y0"] = len(y0)
    size, named = y0.shape[-1], None
    if y0.ndim == 1:
        y0 = checks.on_host(y0).astype(real)
        if size <= LAUNCHED_STATES:
            y0 = tuple(y0.tolist())
    if type(p) not in _SHARED and type(p) is not float and checks.as_array(p) is not None:
        p = _swept_parameters(p)
        if checks.is_array(p):
            swept["p"] = len(p)
    if reading.columns:
        p, named = _columns(p, reading.columns, counts)
    count = _count(swept | counts) if swept or counts else None
    clock = real if real is np.float64 or _fits_float32(t0, t1, stops) else np.float64
    if type(p) not in _SHARED and "p" not in swept:
        # A parameter may be a time too. As a Python float it keeps its digits, and widens nothing.
        number = real if clock is real else float
        p = in_precision(tuple(p) if type(p) is list else p, number, (float, np.floating))
    t0, t1 = t0 if "t0" in swept else clock(t0), t1 if "t1" in swept else clock(t1)
    return Ensemble(Inputs(t0, t1, y0, p), tuple(swept), count, real, clock, size, form, named)


def _count(counts: dict[str, int]) -> int:
    if len(set(counts.values())) > 1:
        found = ", ".join(f"{name} has {count}" for name, count in counts.items())
        hint = " To share parameters between trajectories, pass a tuple." * ("p" in counts)
        raise ValueError(f"the numbers of trajectories differ: {found}.{hint}")
    return next(iter(counts.values()))


def _start(y0: Any, reading: Reading) -> tuple[Any, Form | None, Any]:
    """The precision, the state's form, and the solver's view of the start values."""
    axes, is_complex, _ = reading
    if y0.ndim - axes not in (0, 1) or 0 in y0.shape[-axes:]:
        raise ValueError(
            f"y0 must have shape (states,) or (trajectories, states), or that of a matrix or of "
            f"one for each trajectory, not {y0.shape}. For one state, write [y0] or y0[:, None]."
        )
    dtype = y0.dtype
    if dtype is _FLOAT64 and axes == 1 and not is_complex:
        return np.float64, None, y0
    width = dtype.itemsize // (2 if dtype.kind == "c" else 1) if dtype.kind in "fc" else 8
    if width not in (4, 8):
        raise TypeError(f"y0 is {dtype}: convert it to single or double precision")
    real, is_complex = np.float32 if width == 4 else np.float64, is_complex or dtype.kind == "c"
    if axes == 1 and not is_complex:
        return real, None, y0
    form = Form(y0.shape[-axes:], is_complex, real)
    return real, form, form.flat(y0)


def span(t_span: Any) -> tuple[Any, Any]:
    """Each end is a float, or an array."""
    if not isinstance(t_span, (tuple, list)):
        array = checks.real_array(t_span, "t_span")
        if array.ndim not in (1, 2) or array.shape[-1] != 2:
            raise ValueError(f"t_span must have shape (2,) or (trajectories, 2), not {array.shape}")
        t_span = array[..., 0], array[..., 1]
    elif isinstance(t_span, list) and t_span and all(map(_is_pair, t_span)):
        raise ValueError(
            "t_span is a list of pairs, which is ambiguous: pass an array with a span in each row, "
            "or the tuple (starts, ends)"
        )
    if len(t_span) != 2:
        raise ValueError(f"t_span must be a start and an end, but it has {len(t_span)} items")
    start, end = _limit(t_span[0]), _limit(t_span[1])
    if (type(start) is float and not math.isfinite(start)) or (type(end) is float and end != end):
        raise ValueError(f"t_span must be finite, but it is {t_span!r:.60}")
    return start, end


def _fits_float32(start: Any, end: Any, stops: list[Any]) -> bool:
    """Whether times keep their meaning in float32."""
    if type(start) is float and type(end) is float:
        farthest = max(abs(start), abs(end)) if abs(end) < math.inf else abs(start)
        is_near = farthest == 0 or 1e-30 < farthest <= _NEAR_SPANS * abs(end - start) < 1e30
    else:
        is_near = any(type(t) is float and t == 0 for t in (start, end))
    return is_near and (not stops or timetables.keep_their_gaps(stops))


def _is_pair(value: Any) -> bool:
    return isinstance(value, (tuple, list)) and len(value) == 2


def _limit(value: Any) -> Any:
    if type(value) is float or type(value) is int or type(value) is np.float64:
        return float(value)
    array = checks.real_array(value, "t_span")
    if array.ndim > 1:
        raise ValueError(f"each end of t_span must be a number or 1-D, not of shape {array.shape}")
    return array if array.ndim else float(checks.on_host(array))


def _swept_parameters(p: Any) -> Any:
    array = checks.number_array(p, "p")
    if array.ndim > 2 or 0 in array.shape[1:]:
        raise ValueError(
            f"p must have shape (trajectories,) or (trajectories, parameters), not {array.shape}. "
            "Pass arrays that all trajectories share in args."
        )
    if array.ndim:
        return array
    return (complex if array.dtype.kind == "c" else float)(checks.on_host(array))


def _columns(p: Any, paths: tuple[names.Path, ...], counts: dict[str, int]) -> tuple[Any, Any]:
    entries = []
    for name, path, value in list(names.leaves(p)):
        if path in paths:
            column = checks.number_array(value, f"p's {name}")
            if not column.ndim:
                raise ValueError(f"p's {name} is one number, so it cannot sweep")
            p, counts[f"p's {name}"] = names.replaced(p, path, column), len(column)
            shape = column.shape[1:]
            is_copied = 0 < math.prod(shape) <= _COPIED_NUMBERS
            entries.append(names.Entry(path, shape if is_copied else None))
    return p, names.Names(tuple(entries))


def in_precision(p: Any, real: Any, kinds: Any) -> Any:
    """A number or a tuple, with the numbers of these kinds converted."""
    if type(p) is float or type(p) is int or type(p) is np.float64:
        return real(p) if isinstance(p, kinds) else p
    if type(p) is not tuple and isinstance(refused := needs_converting(p) or adapted(p), Unusable):
        raise TypeError(f"p has {refused.what}. {refused.remedy}")
    if isinstance(p, tuple):
        return tuple.__new__(type(p), [in_precision(item, real, kinds) for item in p])
    if isinstance(p, np.complexfloating):
        return complex(p) if real is float else complex_type(real)(p)
    return real(p) if isinstance(p, kinds) else p
