"""Reductions that skip NaN or take weights, and running sums, differences and convolutions."""

import math
from typing import Any

import numpy as np

from treadle.language.ndarrays.basis import (
    along,
    as_inexact,
    axes_of,
    axis_of,
    follows_numpy,
    for_each,
    is_inexact,
    is_offloaded,
    known,
    on_elements,
    on_host,
    refuse,
    steps,
    tabulate,
    with_axis,
    with_item,
)
from treadle.language.ndarrays.scans import accumulate_of
from treadle.language.slopes import length
from treadle.language.values import unroll

ROUNDING = "written"  # This arithmetic is the user's.


def _without_nan(a: Any, stand_in: Any) -> Any:
    array = np.atleast_1d(a)
    return np.where(array != array, stand_in, array) if is_inexact(array) else array


def _count(a: Any, axis: Any, keepdims: bool) -> Any:
    """How many elements are not NaN."""
    return _as_divisor(np.count_nonzero(np.equal(a, a), axis=axis, keepdims=keepdims), a)


def _as_divisor(count: Any, a: Any) -> Any:
    """As floats that leave the type of a quotient to `a`."""
    return (
        np.astype(count, as_inexact(np.atleast_1d(a)).real.dtype)
        if follows_numpy()
        else count * 1.0
    )


def nansum(a: Any, axis: Any = None, *, keepdims: bool = False) -> Any:
    return np.sum(_without_nan(a, 0), axis, keepdims=keepdims)


def nanprod(a: Any, axis: Any = None, *, keepdims: bool = False) -> Any:
    return np.prod(_without_nan(a, 1), axis, keepdims=keepdims)


def nanmean(a: Any, axis: Any = None, *, keepdims: bool = False) -> Any:
    return nansum(as_inexact(a), axis, keepdims=keepdims) / _count(a, axis, keepdims)


def nanvar(a: Any, axis: Any = None, *, ddof: Any = 0, keepdims: bool = False) -> Any:
    array = as_inexact(a)
    keeps = axis is not None
    count = _count(array, axis, keeps)
    distance = np.where(array != array, 0, array - nansum(array, axis, keepdims=keeps) / count)
    squares = np.sum((distance * np.conj(distance)).real, axis, keepdims=keepdims)
    freedom = (np.reshape(count, squares.shape) if np.ndim(squares) else np.sum(count)) - ddof
    return np.where(freedom > 0, squares / freedom, math.nan)


def nanstd(a: Any, axis: Any = None, *, ddof: Any = 0, keepdims: bool = False) -> Any:
    variance = nanvar(a, axis, ddof=ddof, keepdims=keepdims)
    if np.ndim(variance):
        return tabulate(variance.shape, lambda i: length(variance[i]))
    return length(variance)


def _nan_extreme(extreme: Any, worst: float, a: Any, axis: Any, keepdims: bool) -> Any:
    found = extreme(_without_nan(a, worst), axis, keepdims=keepdims)
    if not is_inexact(np.atleast_1d(a)):
        return found
    if on_host() and not np.any(found == worst):
        return found
    return np.where(np.any(np.equal(a, a), axis, keepdims=keepdims), found, math.nan)


def nanmin(a: Any, axis: Any = None, *, keepdims: bool = False) -> Any:
    return _nan_extreme(np.min, math.inf, a, axis, keepdims)


def nanmax(a: Any, axis: Any = None, *, keepdims: bool = False) -> Any:
    return _nan_extreme(np.max, -math.inf, a, axis, keepdims)


def _nan_position(position: Any, worst: float, a: Any, axis: Any, keepdims: bool) -> Any:
    if not np.all(np.any(np.equal(a, a), axis, keepdims=True)):
        raise ValueError("All-NaN slice encountered")
    return position(_without_nan(a, worst), axis, keepdims=keepdims)


def nanargmin(a: Any, axis: Any = None, *, keepdims: bool = False) -> Any:
    return _nan_position(np.argmin, math.inf, a, axis, keepdims)


def nanargmax(a: Any, axis: Any = None, *, keepdims: bool = False) -> Any:
    return _nan_position(np.argmax, -math.inf, a, axis, keepdims)


def with_options(
    reduce: Any,
    a: Any,
    axis: Any,
    keepdims: bool,
    initial: Any = None,
    where: Any = None,
    **others: Any,
) -> Any:
    """A reduction, with `initial` or `where`."""
    is_extreme = reduce in (np.min, np.amin, np.max, np.amax)
    if others or not (is_extreme or reduce in (np.sum, np.prod, np.mean, np.any, np.all)):
        refuse("in a kernel, this reduction does not take that option")
    if (is_extreme and initial is None) or (
        reduce in (np.mean, np.any, np.all) and initial is not None
    ):
        refuse(
            "a least or greatest element under `where` needs `initial`, which no mean or test takes"
        )
    array = np.atleast_1d(a)
    if is_extreme:
        array = array if where is None else np.where(where, array, initial)
        if axis is None and not keepdims and array.size == 0:
            return array.dtype.type(initial)
        better = np.minimum if reduce in (np.min, np.amin) else np.maximum
        return better(reduce(array, axis, keepdims=keepdims), initial)
    if reduce is np.mean:
        count = _as_divisor(
            np.count_nonzero(np.full(array.shape, where), axis, keepdims=keepdims), array
        )
        return np.sum(as_inexact(array), axis, keepdims=keepdims, where=where) / count
    array = array if where is None else np.where(where, array, reduce in (np.prod, np.all))
    total = reduce(array, axis, keepdims=keepdims)
    return total if initial is None else total * initial if reduce is np.prod else total + initial


def ptp(a: Any, axis: Any = None, *, keepdims: bool = False) -> Any:
    return np.max(a, axis, keepdims=keepdims) - np.min(a, axis, keepdims=keepdims)


def average(
    a: Any, axis: Any = None, weights: Any = None, returned: bool = False, *, keepdims: bool = False
) -> Any:
    if weights is None:
        mean, total = np.mean(a, axis, keepdims=keepdims), None
    else:
        mean, total = _weighted(a, axis, weights, keepdims)
    if not known(returned, "`returned`"):
        return mean
    weight = np.size(a) / np.size(mean) if total is None else total
    return mean, np.full_like(mean, weight) if np.ndim(mean) else type(mean)(weight)


def _weighted(a: Any, axis: Any, weights: Any, keepdims: bool) -> Any:
    array, given = np.asarray(a), np.asarray(weights)
    array = array if is_inexact(given) else as_inexact(array)
    if given.ndim != array.ndim:
        if axis is None or given.ndim != 1:
            refuse("the weights need the shape of the array, or that of the axis that is given")
        given = given[with_item((None,) * array.ndim, axis_of(array.ndim, axis), slice(None))]
    total = np.sum(given, axis, keepdims=keepdims)
    if np.any(np.atleast_1d(total == 0)):
        raise ZeroDivisionError("Weights sum to zero, can't be normalized")
    return np.sum(array * given, axis, keepdims=keepdims) / total, total


def cov(
    m: Any,
    y: Any = None,
    rowvar: bool = True,
    bias: bool = False,
    ddof: Any = None,
    fweights: Any = None,
    aweights: Any = None,
) -> Any:
    def variables(a: Any) -> Any:
        return np.atleast_2d(a) if rowvar or np.ndim(a) < 2 else np.asarray(a).T

    rows = variables(m) if y is None else np.concatenate((variables(m), variables(y)))
    lost = (not bias) if ddof is None else ddof
    if fweights is None and aweights is None:
        centred = rows * np.float64(1) - np.mean(rows * np.float64(1), 1, keepdims=True)
        weighted, freedom = centred, rows.shape[1] - lost
    else:
        counts, shares = [
            1.0 if w is None else np.asarray(w, np.float64) for w in (fweights, aweights)
        ]
        weights = counts * shares
        if np.any(counts < 0) or np.any(shares < 0):
            raise ValueError("np.cov takes no negative weights")
        centred = rows - average(rows * np.float64(1), 1, weights, keepdims=True)
        weighted = centred * weights
        freedom = np.sum(weights) - lost * np.sum(weights * shares) / np.sum(weights)
    matrix = centred @ np.conj(weighted).T / max(freedom * 1.0, 0.0)
    return matrix[0, 0] if np.ndim(m) < 2 and y is None else matrix


def corrcoef(x: Any, y: Any = None, rowvar: bool = True) -> Any:
    matrix = cov(x, y, rowvar)
    if np.ndim(matrix) == 0:
        return matrix / matrix
    spread = np.sqrt(np.diag(matrix).real)
    ratios = matrix / spread[:, None] / spread
    return ratios if ratios.dtype.kind == "c" else np.clip(ratios, -1, 1)


def cumsum(a: Any, axis: Any = None, dtype: Any = None) -> Any:
    return accumulate_of(np.add, a, axis, dtype)


def cumprod(a: Any, axis: Any = None, dtype: Any = None) -> Any:
    return accumulate_of(np.multiply, a, axis, dtype)


def _cumulative(ufunc: Any, x: Any, axis: Any, dtype: Any, first: Any) -> Any:
    running, n = with_axis(accumulate_of(ufunc, x, axis, dtype), axis)
    if first is None:
        return running
    edge = np.full_like(running, first, shape=with_item(running.shape, n, 1))
    return np.concatenate((edge, running), n)


def cumulative_sum(
    x: Any, /, *, axis: Any = None, dtype: Any = None, include_initial: bool = False
) -> Any:
    return _cumulative(np.add, x, axis, dtype, 0 if include_initial else None)


def cumulative_prod(
    x: Any, /, *, axis: Any = None, dtype: Any = None, include_initial: bool = False
) -> Any:
    return _cumulative(np.multiply, x, axis, dtype, 1 if include_initial else None)


def nancumsum(a: Any, axis: Any = None) -> Any:
    return cumsum(_without_nan(a, 0), axis)


def nancumprod(a: Any, axis: Any = None) -> Any:
    return cumprod(_without_nan(a, 1), axis)


def _neighbours(a: Any, axis: int) -> Any:
    """All but the first along an axis, and all but the last."""
    return a[along(axis, slice(1, None))], a[along(axis, slice(None, -1))]


def diff(a: Any, n: int = 1, axis: Any = -1, prepend: Any = None, append: Any = None) -> Any:
    array, place = with_axis(a, axis)
    if prepend is not None or append is not None:
        edge = with_item(array.shape, place, 1)
        parts = [part for part in (prepend, array, append) if part is not None]
        array = np.concatenate([p if np.ndim(p) else np.full(edge, p) for p in parts], axis=place)
    if known(n, "the order of a difference") < 0:
        refuse("the order of a difference cannot be negative")
    for _ in unroll(range(n)):
        later, earlier = _neighbours(array, place)
        array = np.logical_xor(later, earlier) if array.dtype == np.bool_ else later - earlier
    return array


def _gradient_along(f: Any, axis: int, spacing: Any, edge_order: int) -> Any:
    """The slope of the parabola through three points, or at an end that of the line through two."""
    size = f.shape[axis]
    if size <= edge_order or (np.ndim(spacing) and len(spacing) != size):
        raise ValueError("np.gradient needs more elements, or one coordinate for each")

    def element(i: Any) -> Any:
        def gap(k: Any) -> Any:
            return spacing[k + 1] - spacing[k] if np.ndim(spacing) else spacing

        def slope(k: Any) -> Any:
            return (f[with_item(i, axis, k + 1)] - f[with_item(i, axis, k)]) / gap(k)

        k = i[axis]
        is_inner = 0 < k < size - 1
        if not is_inner and edge_order == 1:
            return slope(min(k, size - 2))
        if is_inner and not np.ndim(spacing):
            return (f[with_item(i, axis, k + 1)] - f[with_item(i, axis, k - 1)]) / (2.0 * spacing)
        middle = min(max(k, 1), size - 2)
        left, right, before, after = gap(middle - 1), gap(middle), slope(middle - 1), slope(middle)
        bend = (after - before) / (left + right)
        return after + bend * right if k > middle else before + bend * (left if is_inner else -left)

    return tabulate(f.shape, element, f)


def gradient(f: Any, *varargs: Any, axis: Any = None, edge_order: int = 1) -> Any:
    array = as_inexact(f)
    axes, order = axes_of(array.ndim, axis), known(edge_order, "`edge_order`")
    spacings = varargs * len(axes) if len(varargs) == 1 else varargs or (1.0,) * len(axes)
    if len(spacings) != len(axes) or order not in (1, 2):
        refuse("`np.gradient` takes one spacing, or one for each axis, and an order of 1 or 2")
    pairs = zip(axes, spacings, strict=True)
    slopes = tuple(_gradient_along(array, n, np.asarray(spacing), order) for n, spacing in pairs)
    return slopes if len(axes) > 1 else slopes[0]


def _trapezoids(y: Any, x: Any, dx: Any, axis: Any) -> Any:
    array, n = with_axis(y, axis)
    if x is not None:
        dx = diff(x, 1, n if np.ndim(x) > 1 else 0)
        dx = dx if dx.ndim > 1 else dx[with_item((None,) * array.ndim, n, slice(None))]
    later, earlier = _neighbours(array, n)
    return dx * (later + earlier) / 2.0


def trapezoid(y: Any, x: Any = None, dx: Any = 1.0, axis: Any = -1) -> Any:
    return np.sum(_trapezoids(y, x, dx, axis), axis)


def cumulative_trapezoid(
    y: Any, x: Any = None, dx: Any = 1.0, axis: Any = -1, initial: Any = None
) -> Any:
    """SciPy's."""
    if initial is not None and initial != 0:
        raise ValueError("`initial` must be `None` or `0`.")
    return _cumulative(np.add, _trapezoids(y, x, dx, axis), axis, None, initial)


def _sliding(x: Any, y: Any, mode: str, shift: Any) -> Any:
    """A convolution. `shift` moves the part that the mode "same" keeps."""
    if x.ndim != 1 or y.ndim != 1 or mode not in ("full", "same", "valid"):
        refuse('a convolution takes two vectors, and the mode "full", "same" or "valid"')
    least, most = min(len(x), len(y)), max(len(x), len(y))
    if least == 0:
        raise ValueError("a convolution cannot take an empty array")
    start = 0 if mode == "full" else (least - 1 + shift) // 2 if mode == "same" else least - 1
    count = len(x) + len(y) - 1 if mode == "full" else most if mode == "same" else most - least + 1
    if on_host():
        return _convolution(x, y, start, count)

    def element(i: Any) -> Any:
        k, total = start + i[0], 0
        for j in steps(len(y), 16, len(y)):
            if 0 <= k - j < len(x):
                total = total + x[k - j] * y[j]
        return total

    return tabulate((count,), element, x[:1] * y[:1])


def _convolution(x: Any, y: Any, start: Any, count: Any) -> Any:
    """Where a short `y` lies within `x`, SIMD lanes take the results. Elsewhere they take terms."""
    dtype = np.result_type(x, y)
    if len(x) < len(y):
        signal, back = np.ascontiguousarray(y, dtype), x[::-1].astype(dtype)
    else:
        signal, back = np.ascontiguousarray(x, dtype), y[::-1].astype(dtype)
    out, taps = np.empty(count, signal.dtype), len(back)
    first, inner = taps - 1 - start, len(signal) - taps + 1 if taps <= 64 or is_offloaded() else 0

    def within(i: Any) -> None:
        total = out.dtype.type(0)
        for j in range(taps):
            total = on_elements(np.add, total, on_elements(np.multiply, signal[i[0] + j], back[j]))
        out[first + i[0]] = total

    def elsewhere(i: Any) -> None:
        k = i[0] if i[0] < first else i[0] + inner
        low, high = max(first - k, 0), min(taps, len(signal) + first - k)
        terms = signal[k - first + low :][: high - low]
        out[k] = np.dot(terms, back[low:high])

    for_each((inner,), within, taps)
    for_each((count - inner,), elsewhere, taps, True)
    return out


def convolve(a: Any, v: Any, mode: str = "full") -> Any:
    return _sliding(np.atleast_1d(a), np.atleast_1d(v), mode, 0)


def correlate(a: Any, v: Any, mode: str = "valid") -> Any:
    x, y = np.atleast_1d(a), np.atleast_1d(v)
    return _sliding(x, y[::-1].conj(), mode, int(len(x) < len(y)))


def ediff1d(ary: Any, to_end: Any = None, to_begin: Any = None) -> Any:
    inner = diff(with_axis(ary, None)[0])
    if to_end is None and to_begin is None:
        return inner
    parts = [part for part in (to_begin, inner, to_end) if part is not None]
    return np.concatenate([np.asarray(with_axis(part, None)[0], inner.dtype) for part in parts])


def unwrap(p: Any, discont: Any = None, axis: Any = -1, *, period: Any = math.tau) -> Any:
    is_whole = np.issubdtype(np.result_type(np.asarray(p), period), np.integer)
    angles, n = with_axis(p if is_whole else as_inexact(p), axis)
    jumps, half = diff(angles, 1, n), period // 2 if is_whole else period / 2
    folded = (jumps + half) % period - half
    folded = np.where((folded == -period / 2) & (jumps > 0), half, folded)
    mends = np.where(abs(jumps) < (period / 2 if discont is None else discont), 0, folded - jumps)
    result = angles.copy()
    result[along(n, slice(1, None))] += cumsum(mends, n)
    return result
