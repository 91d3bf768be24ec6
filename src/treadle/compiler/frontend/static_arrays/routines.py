"""NumPy's functions of sequences, in the kernel language."""

from typing import Any

import numpy as np

from treadle.language.groups import private
from treadle.language.ndarrays.basis import for_each, on_elements
from treadle.language.ndarrays.ordering import precedes
from treadle.language.slopes import length, sloped

ROUNDING = "exact"  # No option fuses or reorders this arithmetic.

_RUN = 128  # places, for one item


def _is_beyond(entry: Any, right: bool, value: Any) -> Any:
    return not precedes(value, entry) if right else precedes(entry, value)


def search_sorted(table: Any, right: bool, value: Any) -> int:
    """Its steps depend on the length alone, so lanes keep together."""
    if isinstance(value, float):  # NumPy makes an array of it, so it is not weak here.
        value = np.float64(value)
    low, count = 0, len(table) + 1
    while count > 1:
        half = count >> 1
        beyond = _is_beyond(table[low + half - 1], right, value)
        low, count = min(low + half, len(table)) if beyond else low, count - half
    return low


def _search_run(table: Any, right: bool, values: Any, found: Any) -> None:
    """All take each step together, which hides its latency, and only between their extremes."""
    least, most = values.min(), values.max()
    low = search_sorted(table, right, least) if least == least else 0
    count = search_sorted(table, right, most) - low + 1
    for k in range(len(values)):
        found[k] = low
    while count > 1:
        half = count >> 1
        for k in range(len(values)):
            found[k] += half * _is_beyond(table[found[k] + (half - 1)], right, values[k])
        count -= half


def search_all(table: Any, right: bool, at: Any) -> Any:
    """For a CPU, as the next is."""
    places = np.ravel(at)
    out = np.empty(len(places), np.int64)

    def run(i: Any) -> None:
        own = slice(i[0] * _RUN, (i[0] + 1) * _RUN)
        _search_run(table, right, places[own], out[own])

    for_each(((len(places) + _RUN - 1) // _RUN,), run, 4 * min(len(places), _RUN), True)
    return out.reshape(at.shape)


def interpolate_all(points: Any, values: Any, left: Any, right: Any, at: Any) -> Any:
    _require_table(points, values)
    places, last = np.ravel(at), len(points) - 1
    out = np.empty(len(places))

    def run(i: Any) -> None:
        own, cells = slice(i[0] * _RUN, (i[0] + 1) * _RUN), private(_RUN, np.int64)
        given, results = places[own], out[own]
        _search_run(points, True, given, cells)
        for k in range(len(given)):
            x, cell = np.float64(given[k]), cells[k] - 1
            result = np.float64(np.nan)
            if 0 <= cell < last:
                start, first = np.float64(points[cell]), np.float64(values[cell])
                slope = (values[cell + 1] - first) / (points[cell + 1] - start)
                result = slope * (x - start) + first
            if result != result:
                result = _in_cell(points, values, left, right, x, max(cell, 0))
            results[k] = result

    for_each(((len(places) + _RUN - 1) // _RUN,), run, 4 * min(len(places), _RUN), True)
    return out.reshape(at.shape)


def periodic(x: Any, points: Any, values: Any, period: Any) -> Any:
    if period == 0:
        raise ValueError("period must be a non-zero value")
    folded, size = np.asarray(points, np.float64) % abs(period), abs(period)
    order = np.argsort(folded)
    knots, samples = folded[order], np.asarray(values)[order]
    knots = np.concatenate((knots[-1:] - size, knots, knots[:1] + size))
    return np.interp(
        np.mod(x, size * 1.0), knots, np.concatenate((samples[-1:], samples, samples[:1]))
    )


def of_complex_values(x: Any, points: Any, values: Any, left: Any, right: Any, period: Any) -> Any:
    def of_parts(part: Any) -> Any:
        ends = [None if end is None else part(end) for end in (left, right)]
        return np.interp(x, points, part(values), ends[0], ends[1], period)

    return np.vectorize(lambda *parts: np.complex128(complex(*parts)))(
        of_parts(np.real), of_parts(np.imag)
    )


def _require_table(points: Any, values: Any) -> None:
    if len(points) != len(values) or len(points) == 0:
        raise ValueError("np.interp needs as many values as points, and at least one")


def interpolate(points: Any, values: Any, left: Any, right: Any, at: Any) -> Any:
    _require_table(points, values)
    return _in_cell(points, values, left, right, np.float64(at), None)


def _in_cell(points: Any, values: Any, left: Any, right: Any, x: Any, cell: Any) -> Any:
    last = len(points) - 1
    if x != x and last > 0:
        return x
    if x < points[0]:
        return np.float64(values[0] if left is None else left)
    if x > points[last]:
        return np.float64(values[last] if right is None else right)
    if last == 0:
        return np.float64(values[0])
    k = min(search_sorted(points, True, x) if cell is None else cell + 1, last) - 1
    start, first = np.float64(points[k]), np.float64(values[k])
    end, second = np.float64(points[k + 1]), np.float64(values[k + 1])
    slope = (second - first) / (end - start)
    # A knot is on the line too, so that it has the slope of the cell above it, or of the last.
    offset, sample = (x - end, second) if x == end else (x - start, first)
    result = slope * offset + sample
    if result == result:
        return result
    if first == second:
        return first
    if offset == 0:
        return sample + sloped(np.float64(0), slope, offset)
    return slope * (x - end) + second  # The first value may be infinite.


def root(total: Any, order: Any) -> Any:
    """The last step of a norm, which at the origin has the derivative of any other length."""
    return length(total) if order > 1 and total == 0 else total ** (1 / order)


def norm_of_any_order(x: Any, order: Any, axis: Any, keepdims: Any) -> Any:
    """For an order that is known only at run time."""
    for usual in (2, 1, 0, np.inf, -np.inf):
        if order == usual:
            return np.linalg.norm(x, usual, axis, keepdims)
    powers = np.abs(x * 1.0) ** float(order)
    return np.sum(powers, axis, keepdims=keepdims) ** (1 / float(order))


def polynomial(coefficients: Any, x: Any) -> Any:
    total = 0
    for coefficient in coefficients:
        total = total * x + coefficient
    return total


def polynomial_of_elements(coefficients: Any, x: Any) -> Any:
    total = np.result_type(coefficients, x).type(0)
    for coefficient in coefficients:
        total = on_elements(np.add, on_elements(np.multiply, total, x), coefficient)
    return total


def evenly_spaced(start: Any, stop: Any, gaps: int, k: int) -> Any:
    return stop * 1.0 if k == gaps else k * ((stop * 1.0 - start) / gaps) + start


def is_close(rtol: Any, atol: Any, equal_nan: Any, a: Any, b: Any) -> Any:
    near = abs(a * 1.0 - b) <= atol + rtol * abs(b * 1.0) and np.isfinite(b)
    return bool(near or a == b or (equal_nan and a != a and b != b))


def nan_to_number(nan: Any, positive: Any, negative: Any, x: Any) -> Any:
    if isinstance(x, (complex, np.complexfloating)):
        real = _finite(nan, positive, negative, x.real)
        return type(x)(real, _finite(nan, positive, negative, x.imag))
    return _finite(nan, positive, negative, x)


def _finite(nan: Any, positive: Any, negative: Any, x: Any) -> Any:
    if not isinstance(x, (float, np.floating)):
        return x
    most = np.finfo(type(x)).max
    high, low = most if positive is None else positive, -most if negative is None else negative
    like = type(x)
    return like(nan) if x != x else like(high) if x > most else like(low) if x < -most else x
