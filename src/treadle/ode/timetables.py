"""Checks and sorts the times of saves, stops and doses, which may be each trajectory's own.

Those are then rows of one length, which end in as many infinities as they need.
"""

import math
from typing import Any

import numpy as np

from treadle.ode import checks
from treadle.ode.model import Saves, Timed
from treadle.ode.states import complex_type

# float32 serves for stops that it moves by at most this share of the gaps between them.
_GAP_ROUNDING = 1e-5


def _padded(value: Any, filler: float) -> Any:
    """A list of lists that differ in length becomes an array."""
    if not isinstance(value, (list, tuple)) or not all(hasattr(x, "__len__") for x in value):
        return value
    lengths = {len(row) for row in value}
    if len(lengths) < 2:
        return value
    rows = [np.asarray(row) for row in value]
    longest = max(rows, key=len)
    dtype = np.result_type(filler, *{row.dtype for row in rows if len(row)})
    array = np.full((len(rows), *longest.shape), filler, dtype)
    for place, row in zip(array, rows, strict=True):
        place[: len(row)] = row if len(row) else filler
    return array


def listed(value: Any, name: str) -> Any:
    """A host array of float64, with one axis or two."""
    if type(value) is not np.ndarray or value.dtype.kind != "f":
        value = checks.on_host(checks.real_array(_padded(value, math.nan), name))
    if value.ndim > 2:
        raise ValueError(
            f"{name} must be one list of times, or one for each trajectory, "
            f"not of shape {value.shape}"
        )
    return np.array(value, np.float64, order="C", ndmin=1)


def keep_their_gaps(stops: list[Any]) -> bool:
    """Whether float32 keeps the distances between the times of several lists."""
    rows = max(len(times) if times.ndim == 2 else 1 for times in stops)
    times = np.sort(np.hstack([np.broadcast_to(t, (rows, t.shape[-1])) for t in stops]))
    with np.errstate(over="ignore", invalid="ignore"):
        gaps, rounded = np.diff(times), np.diff(times.astype(np.float32).astype(float))
        return not (np.isfinite(gaps) & ~(abs(rounded - gaps) <= _GAP_ROUNDING * gaps)).any()


def _sorted(times: Any, name: str, clock: Any) -> tuple[Any, Any]:
    """The times in order, and where each was: one list of places if that serves for all rows."""
    if clock is not np.float64:
        with np.errstate(over="ignore"):
            times = times.astype(clock)
    if times.ndim == 1:
        places = times.argsort(kind="stable")
        rising = times[places]
        if len(times) and not (math.isfinite(rising[0]) and math.isfinite(rising[-1])):
            raise ValueError(f"{name} must be finite in {clock.__name__}, but it is {times!r:.60}")
        return rising, places
    times = np.where(np.isfinite(times), times, clock(math.inf))
    if (times[:, :-1] <= times[:, 1:]).all():
        return times, np.arange(times.shape[1])
    places = times.argsort(kind="stable")
    return np.take_along_axis(times, places, 1), places


def saves(t_eval: Any, clock: Any, t0: Any, t1: Any) -> Saves:
    times, slots = _sorted(t_eval, "t_eval", clock)
    if times.size and not (checks.is_array(t0) or checks.is_array(t1)):
        low, high = (t0, t1) if t0 <= t1 else (t1, t0)
        if times.ndim == 2 or times[0] < low or times[-1] > high:
            outside = times[((times < low) | (times > high)) & (times < math.inf)]
            if len(outside):
                raise ValueError(f"t_eval has {outside[0]}, outside the span from {low} to {high}")
    return Saves(times, slots)


def amounts_given(value: Any) -> Any:
    return checks.on_host(checks.number_array(_padded(value, 0), "amounts"))


def amounts_of(value: Any, times: Any) -> Any:
    """One for each time, after an axis for the trajectories if they are not shared."""
    amounts, count = np.atleast_1d(amounts_given(value)), times.shape[-1]
    axis = min(amounts.ndim - 1, 1)
    if amounts.ndim > 3 or amounts.shape[axis] not in (1, count):
        raise ValueError(
            f"amounts must have shape ({count},), (trajectories, {count}) or (trajectories, "
            f"{count}, k) for {count} time(s), not {amounts.shape}. "
            "For one amount in each trajectory, write amounts[:, None]."
        )
    return np.broadcast_to(amounts, (*amounts.shape[:axis], count, *amounts.shape[2:]))


def timed(times: Any, name: str, clock: Any, action: Any, amounts: Any, real: Any) -> Timed:
    times, places = _sorted(times, name, clock)
    if amounts is None:
        return Timed(times, action)
    if places.ndim == 1:
        amounts = amounts[places] if amounts.ndim == 1 else amounts[:, places]
    else:
        places = places.reshape(places.shape + (1,) * (amounts.ndim - 2))
        amounts = np.take_along_axis(np.atleast_2d(amounts), places, 1)
    dtype = {"f": real, "c": complex_type(real)}.get(amounts.dtype.kind, amounts.dtype)
    return Timed(times, action, np.ascontiguousarray(amounts, dtype))
