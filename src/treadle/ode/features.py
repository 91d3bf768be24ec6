"""Finds the coordinates at which steps must stop, so that none passes over a feature of a table.

Stopping at every knot would make a smooth, dense table slow. So each table that the user's
functions read is searched, at spacings of 1, 2, 4, ... knots, for a bend that those beside it do
not predict. Each needs one stop within that spacing. A step then meets the feature at its end, and
error control does the rest. One list of stops serves all the tables.
"""

import math
from typing import Any

import numpy as np

from treadle.driver.kernel import always_compiled, kernel
from treadle.language.atomics import atomic_add, atomic_max
from treadle.language.items import extent, index
from treadle.language.parts import is_among, parts_at
from treadle.language.values import bitcast, unroll
from treadle.ode.checks import is_array, on_host
from treadle.ode.launching import in_dialect
from treadle.ode.model import Inputs, Model
from treadle.ode.problem import Problem
from treadle.ode.rows import parameters
from treadle.ode.switching import outlines
from treadle.ode.system import System
from treadle.ode.tables import samples_of
from treadle.runtime.devices import zeros
from treadle.runtime.transfer import to
from treadle.tensor.placement import Placement

_CPU_ITEMS, _GPU_ITEMS = 128, 8192
# A feature is passed over if its area is within the tolerance of a step this long beside the table.
_STEP_SHARE = 1 / 500
# The share of a bend that its neighbours may fail to predict. A sine passes at 11 knots a period.
_UNPREDICTED = 0.15
# Below this share of the range, a bend among others of its size is noise, which a step sees anyway.
# That is left to longer tables than this, since a few stops cost little.
_NOISE, _NEIGHBOURHOOD, _FEW = 1e-3, 64, 2000

# The stops of recent solves, by tolerance and by a hash of the tables, which may change in place.
_FOUND: dict[tuple[float, bytes], Any] = {}
_REMEMBERED = 16


def tables_read(model: Model, timed: Any, by_state: Any) -> Any:
    """Each table and axis whose stops a solve needs, given the `outlines`."""
    if by_state is not None:
        return by_state.tables + timed.tables
    return () if model.stepping.rtol is None else timed.tables


def _all_samples(model: Model, inputs: Inputs) -> Any:
    system = System(model, parameters(model, inputs, 0), 0)
    read = tables_read(model, *outlines(system))
    tables = tuple(samples_of(table, axis) for table, axis in read)
    varied = () if model.variation is None else parts_at((model, system.p), model.variation.places)
    for samples in tables:
        samples.varies = is_among(samples.values, varied)
    return tables


def _is_searched(samples: Any) -> Any:
    """In a table that is far wider than long, it is quicker to stop at every knot.

    A derivative by a table's values bends at every knot, whatever they are.
    """
    return samples.columns <= 16 * samples.count and not samples.varies


def _mixed(digest: Any, number: Any) -> Any:
    word = (digest ^ bitcast(np.float64(number), np.uint64)) * np.uint64(0x9E3779B97F4A7C15)
    return word ^ (word >> np.uint64(29))


@always_compiled
@kernel
def _measure(measures: Any, digests: Any, model: Model, inputs: Inputs) -> None:
    """For each table its length, its greatest value and the negative of its least; and a hash."""
    tables = _all_samples(model, inputs)
    for row in unroll(range(len(tables))):
        samples, high, low = tables[row], -math.inf, math.inf
        digest = _mixed(np.uint64(index()), samples.corner)
        for n in range(index(), samples.count, extent()):
            digest = _mixed(digest, samples.position(n))
        for column in range(samples.columns if _is_searched(samples) else 0):
            for n in range(index(), samples.count, extent()):
                value = samples.value(n, column)
                digest = _mixed(digest, value)
                if math.isfinite(value):
                    high, low = max(high, value), min(low, value)
        atomic_max(measures, (row, 0), float(samples.count))
        atomic_max(measures, (row, 1), high)
        atomic_max(measures, (row, 2), -low)
        atomic_add(digests, row, digest)


def _bends(samples: Any, n: Any, spacing: Any, column: Any) -> Any:
    """How far a sample is from the chord beside it, and what its neighbours' curvatures would give.

    The last result is the size of the values. A neighbour past an end has the same curvature.
    """
    places = [min(max(n + k * spacing, 0), samples.count - 1) for k in range(-2, 3)]
    x = [samples.position(place) for place in places]
    v = [samples.value(place, column) for place in places]
    slopes = [(v[k + 1] - v[k]) / (x[k + 1] - x[k]) for k in range(4)]
    area = (x[2] - x[1]) * (x[3] - x[2])
    left, own, right = ((slopes[k + 1] - slopes[k]) * area / (x[k + 2] - x[k]) for k in range(3))
    size = max(abs(v[1]), abs(v[2]), abs(v[3]))
    return left if left == left else own, own, right if right == right else own, size


def _is_in_noise(samples: Any, n: Any, spacing: Any, column: Any, surprise: Any) -> Any:
    """Whether there is as great a surprise close by on each side."""
    for side in range(-1, 2, 2):
        for distance in range(3, _NEIGHBOURHOOD):
            left, own, right, _ = _bends(samples, n + side * distance * spacing, spacing, column)
            if abs(own - (left + right) / 2) > surprise / 4:
                break
        else:
            return False
    return True


def _stands_out(samples: Any, n: Any, spacing: Any, span: Any, rtol: Any) -> Any:
    dtype = samples.values.dtype
    rounding = 1e-6 if dtype == np.float32 else 1e-2 if dtype == np.float16 else 4e-15
    tolerance = rtol * max(samples.count / spacing * _STEP_SHARE, 1 / 16)
    for column in range(samples.columns):
        left, own, right, size = _bends(samples, n, spacing, column)
        if spacing == 1 and (abs(own) > samples.corner * span or samples.jumps(n, column)):
            return True
        surprise = abs(own - (left + right) / 2)
        least = max(_UNPREDICTED * abs(own), tolerance * min(size, span), rounding * size)
        if abs(own) >= max(abs(left), abs(right)) and surprise > least:
            is_slight = surprise < _NOISE * min(span, 50 * size) and samples.count > _FEW * spacing
            if not (is_slight and _is_in_noise(samples, n, spacing, column, surprise)):
                return True
    return False


@always_compiled
@kernel
def _search(
    found: Any, count: Any, measures: Any, rtol: float, model: Model, inputs: Inputs
) -> None:
    """Appends intervals that need a stop. Items from `2**k` take every knot of `2**k` in all."""
    wanted, item = index()
    tables, level = _all_samples(model, inputs), 1 << max(item.bit_length() - 1, 0)
    spacing = extent()[1] // 2 // level
    n = (item - level) * spacing
    for row in unroll(range(len(tables))):
        samples, span = tables[row], measures[row, 1] + measures[row, 2]
        if row == wanted and 0 < n < samples.count - 1:
            searched = _is_searched(samples)
            if _stands_out(samples, n, spacing, span, rtol) if searched else spacing == 1:
                reach = spacing if spacing > 1 else 0
                ends = n - reach, min(n + reach, samples.count - 1)
                found[atomic_add(count, 0, 1)] = tuple(samples.position(end) for end in ends)


def table_stops(problem: Problem, tables: int, placement: Placement) -> Any:
    """Rising coordinates from -inf to inf, for a problem that is on the device."""
    model, device = problem.model, placement.device
    rtol = model.stepping.rtol
    rtol = 1e-6 if rtol is None else float(np.min(on_host(rtol) if is_array(rtol) else rtol))
    measures = to(np.full((tables, 3), -math.inf), device)
    digests = zeros(tables, np.uint64, device=device)
    items = _GPU_ITEMS if placement.is_gpu else _CPU_ITEMS
    in_dialect(_measure, model).over(items)(measures, digests, model, problem.inputs)
    key = rtol, on_host(digests).tobytes()
    stops = _FOUND.get(key)
    if stops is None or placement.records:
        lengths = on_host(measures)[:, 0].astype(np.int64)
        found = placement.scratch((2 * int(lengths.sum()) + 1, 2), np.dtype(float))
        count = zeros(1, np.int32, device=device)
        search = in_dialect(_search, model).over((tables, 2 << int(lengths.max()).bit_length()))
        search(found, count, measures, rtol, model, problem.inputs)
        intervals = on_host(found[: int(on_host(count)[0]) + 1])[:-1]
        if len(_FOUND) >= _REMEMBERED:
            _FOUND.clear()
        stops = _FOUND[key] = np.concatenate([[-math.inf], _piercing(intervals), [math.inf]])
    return to(stops, device)


def _piercing(intervals: Any) -> Any:
    """The fewest points that leave no interval empty, give or take those of no width."""
    low, high = intervals[np.isfinite(intervals).all(axis=1)].T
    points = np.unique(low[low == high])
    empty = np.searchsorted(points, low) == np.searchsorted(points, high, "right")
    more = [-math.inf]
    for end, start in sorted(zip(high[empty].tolist(), low[empty].tolist(), strict=True)):
        if more[-1] < start:
            more.append(end)
    return np.union1d(points, more[1:])
