"""The derivatives of SciPy's routines, in the forms of `differentials.py`."""

from collections.abc import Callable
from typing import Any

import numpy as np
from scipy import linalg

from treadle.language.derivatives import stop_gradient, undifferentiated, varies
from treadle.language.ndarrays.basis import on_host, tabulate
from treadle.language.ndarrays.differentials import Rule, _hermitian, _turned, adjoint


def _triangle(a: Any, lower: Any, unit_diagonal: Any) -> Any:
    return np.tril(a, -int(unit_diagonal)) if lower else np.triu(a, int(unit_diagonal))


def _is_plain(trans: Any) -> Any:
    return trans == "N" if isinstance(trans, str) else trans == 0


def _conjugates(trans: Any) -> Any:
    return trans == "C" if isinstance(trans, str) else trans == 2


def _substitution(
    _: Any, x: Any, a: Any, b: Any, da: Any, db: Any,
    trans: Any = 0, lower: Any = False, unit_diagonal: Any = False, *options: Any, **named: Any,
) -> Any:  # fmt: skip
    change = _triangle(da, lower, unit_diagonal)
    if not _is_plain(trans):
        change = adjoint(change) if _conjugates(trans) else _turned(change)
    return linalg.solve_triangular(a, db - change @ x, trans, lower, unit_diagonal, False, False)


def _substitution_back(
    _: Any, x: Any, a: Any, b: Any, g: Any,
    trans: Any = 0, lower: Any = False, unit_diagonal: Any = False, *options: Any, **named: Any,
) -> Any:  # fmt: skip
    own = np.conj(a) if _conjugates(trans) else a
    by_b = linalg.solve_triangular(
        own, g, int(_is_plain(trans)), lower, unit_diagonal, False, False
    )

    def by_a() -> Any:
        whole = -(by_b[:, None] * x if x.ndim == 1 else by_b @ _turned(x))
        if not _is_plain(trans):
            whole = adjoint(whole) if _conjugates(trans) else _turned(whole)
        return _triangle(whole, lower, unit_diagonal)

    return by_a, by_b


def _band(row: Any, upper: Any, n: Any) -> Any:
    """The rows and the columns of a matrix that one row of its banded form holds."""
    shift = row - upper
    return slice(max(shift, 0), max(n + shift, 0)), slice(max(-shift, 0), max(n - shift, 0))


def _banded(
    routine: Any, x: Any, ab: Any, b: Any, dab: Any, db: Any, bands: Any, **named: Any
) -> Any:
    rest = db + np.zeros_like(x)
    for row in range(len(ab)):
        rows, columns = _band(row, bands[1], len(x))
        rest[rows] -= (dab[row, columns] * x[columns].T).T
    return routine(bands, ab, rest)


def _banded_back(routine: Any, x: Any, ab: Any, b: Any, g: Any, bands: Any, **named: Any) -> Any:
    turned, by_ab = np.zeros_like(ab), np.zeros(ab.shape, x.dtype)
    for row in range(len(ab)):
        rows, columns = _band(row, bands[1], len(x))
        turned[-1 - row, rows] = ab[row, columns]
    by_b = routine((bands[1], bands[0]), turned, g)
    for row in range(len(ab)):
        rows, columns = _band(row, bands[1], len(x))
        terms = by_b[rows] * x[columns]
        by_ab[row, columns] = -terms.sum(axis=1) if x.ndim > 1 else -terms
    return by_ab, by_b


def _exponential(_: Any, y: Any, a: Any, da: Any) -> Any:
    """It is a corner of the exponential of a block matrix, whose norm `da` must not govern."""
    n, size = a.shape[-1], stop_gradient(np.abs(da).sum())
    scale = size if size > 0 else size + 1
    blocks = np.zeros((*a.shape[:-2], 2 * n, 2 * n), y.dtype)
    blocks[..., :n, :n], blocks[..., n:, n:], blocks[..., :n, n:] = a, a, da / scale
    return linalg.expm(blocks)[..., :n, n:] * scale


def _exponential_back(routine: Any, y: Any, a: Any, g: Any) -> Any:
    return (_exponential(routine, y, _turned(a), g),)


def _root(_: Any, y: Any, a: Any, da: Any) -> Any:
    return linalg.solve_sylvester(y, y, da + np.zeros_like(y))


def _root_back(routine: Any, y: Any, a: Any, g: Any) -> Any:
    return (_root(routine, _turned(y), a, g),)


def _row_order(pivots: Any) -> Any:
    order = np.arange(len(pivots))
    for row, other in enumerate(pivots):
        order[row], order[other] = order[other], order[row]
    return order


def _lu(_: Any, y: Any, a: Any, da: Any, **named: Any) -> Any:
    lu, low = y[0], np.tril(y[0], -1) + np.eye(len(a), dtype=y[0].dtype)
    left = linalg.solve_triangular(lu, da[_row_order(y[1])], 0, True, True)
    inner = _turned(linalg.solve_triangular(lu, _turned(left), 1))
    return low @ np.tril(inner, -1) + np.triu(inner) @ np.triu(lu), None


def _lu_back(_: Any, y: Any, a: Any, g: Any, **named: Any) -> Any:
    lu, low = y[0], np.tril(y[0], -1) + np.eye(len(a), dtype=y[0].dtype)
    inner = np.tril(_turned(low) @ g[0], -1) + np.triu(g[0] @ _turned(np.triu(lu)))
    right = _turned(linalg.solve_triangular(lu, _turned(inner)))
    return (linalg.solve_triangular(lu, right, 1, True, True)[np.argsort(_row_order(y[1]))],)


def _bilinear(
    routine: Any, y: Any, a: Any, b: Any, da: Any, db: Any, *rest: Any, **named: Any
) -> Any:
    total = np.zeros_like(y)
    if varies(a):
        total += routine(da, b, *rest, **named)
    if varies(b):
        total += routine(a, db, *rest, **named)
    return total


def _as_full(g: Any, a: Any, b: Any) -> Any:
    """Every mode gives the middle of the full convolution."""
    shape = tuple([m + n - 1 for m, n in zip(a.shape, b.shape, strict=True)])
    whole, sizes = np.zeros(shape, g.dtype), zip(shape, g.shape, strict=True)
    whole[tuple([slice((n - own) // 2, (n + own) // 2) for n, own in sizes])] = g
    return whole


def _convolution_back(
    routine: Any, y: Any, a: Any, b: Any, g: Any, mode: Any = "full", method: Any = "auto"
) -> Any:
    whole = _as_full(g, a, b)
    return lambda: routine(whole, np.flip(b), "valid"), lambda: routine(whole, np.flip(a), "valid")


def _convolution_2d_back(
    routine: Any, y: Any, a: Any, b: Any, g: Any, mode: Any = "full", boundary: Any = "fill"
) -> Any:
    return _convolution_back(routine, y, a, b, g)


def _convolution_2d(
    routine: Any,
    y: Any,
    a: Any,
    b: Any,
    da: Any,
    db: Any,
    mode: Any = "full",
    boundary: Any = "fill",
) -> Any:
    """A `fillvalue` would not be linear."""
    return _bilinear(routine, y, a, b, da, db, mode, boundary)


def _correlation_back(
    routine: Any, y: Any, a: Any, b: Any, g: Any, mode: Any = "full", method: Any = "auto"
) -> Any:
    whole = _as_full(g, a, b)
    return (
        lambda: routine(whole, np.flip(b), "valid"),
        lambda: np.conj(np.flip(routine(whole, np.conj(a), "valid"))),
    )


def _fourier_convolution_back(
    routine: Any, y: Any, a: Any, b: Any, g: Any, mode: Any = "full"
) -> Any:
    return _convolution_back(routine, y, a, b, g)


def _blur(routine: Any, y: Any, a: Any, da: Any, sigma: Any, **named: Any) -> Any:
    return routine(da, sigma, **(named | {"cval": 0.0}))


def _blur_back(routine: Any, y: Any, a: Any, g: Any, sigma: Any, **named: Any) -> Any:
    """With these edges, its matrix is symmetric."""
    is_symmetric = named.get("mode", "reflect") in ("reflect", "constant", "wrap")
    if g.size and ("order" in named or not is_symmetric):
        raise ValueError(
            "the gradient of a Gaussian filter needs the mode 'reflect', 'constant' or 'wrap', and "
            "no `order`"
        )
    return (_blur(routine, y, a, g, sigma, **named),)


def _cholesky(
    a: Any, lower: Any = False, overwrite_a: Any = False, check_finite: Any = True
) -> Any:
    return np.linalg.cholesky(a) if lower else adjoint(np.linalg.cholesky(adjoint(a)))


def _cho_factor(
    a: Any, lower: Any = False, overwrite_a: Any = False, check_finite: Any = True
) -> Any:
    return _cholesky(a, lower), lower


def _cho_solve(c_and_lower: Any, b: Any, overwrite_b: Any = False, check_finite: Any = True) -> Any:
    c, lower = c_and_lower
    half = linalg.solve_triangular(c, b, 0 if lower else 2, lower)
    return linalg.solve_triangular(c, half, 2 if lower else 0, lower)


def _solve(
    a: Any, b: Any, lower: Any = False, *, check_finite: Any = True, assume_a: Any = None
) -> Any:
    if assume_a in (None, "gen", "general"):
        return np.linalg.solve(a, b)
    if assume_a in ("pos", "positive definite", "her", "hermitian"):
        return np.linalg.solve(_hermitian(a, not lower), b)
    if assume_a in ("sym", "symmetric"):
        return np.linalg.solve(_triangle(a, lower, False) + _turned(_triangle(a, lower, True)), b)
    return None


def _lu_solve(lu_and_piv: Any, b: Any, trans: Any = 0, check_finite: Any = True) -> Any:
    lu, order = lu_and_piv[0], _row_order(lu_and_piv[1])
    if trans == 0:
        half = linalg.solve_triangular(lu, np.asarray(b)[order], 0, True, True)
        return linalg.solve_triangular(lu, half)
    half = linalg.solve_triangular(lu, b, trans)
    return linalg.solve_triangular(lu, half, trans, True, True)[np.argsort(order)]


def _eig(a: Any) -> Any:
    values, vectors = np.linalg.eig(a)
    return values + 0j, vectors


def _eigh(
    a: Any, b: Any = None, *, lower: Any = True, eigvals_only: Any = False, check_finite: Any = True
) -> Any:
    own = _hermitian(a, not lower)
    if b is None:
        return np.linalg.eigvalsh(own) if eigvals_only else np.linalg.eigh(own)[:]
    if not (lower or eigvals_only):
        return None  # SciPy's vectors then have other signs.
    metric = _hermitian(b, not lower)
    inverse = np.linalg.inv(np.linalg.cholesky(metric))
    reduced = inverse @ own @ adjoint(inverse)
    if eigvals_only:
        return np.linalg.eigvalsh(reduced)
    values, vectors = np.linalg.eigh(reduced)
    # Each vector takes the sign, or the phase, that SciPy gives it.
    found, theirs = adjoint(inverse) @ vectors, undifferentiated(linalg.eigh, own, metric)[1]
    overlap = stop_gradient((np.conj(found) * (metric @ theirs)).sum(axis=-2))
    return values, found * np.where(overlap == 0, 1, overlap / np.abs(overlap))


def _eigvalsh(a: Any, b: Any = None, *, lower: Any = True, check_finite: Any = True) -> Any:
    return _eigh(a, b, lower=lower, eigvals_only=True)


def _toeplitz(c: Any, r: Any = None) -> Any:
    column = np.ravel(c)
    row = np.conj(column) if r is None else np.ravel(r)
    lags = np.arange(len(column))[:, None] - np.arange(len(row))
    return np.concatenate((row[:0:-1], column))[lags + len(row) - 1] if np.ndim(c) == 1 else None


def _circulant(c: Any) -> Any:
    places = np.arange(len(c))
    return np.asarray(c)[places[:, None] - places] if np.ndim(c) == 1 else None


def _block_diagonal(*arrs: Any) -> Any:
    blocks = [np.atleast_2d(each) for each in arrs]
    shape = sum([len(each) for each in blocks]), sum([each.shape[1] for each in blocks])
    whole, i, j = np.zeros(shape, np.result_type(*blocks)), 0, 0
    for block in blocks:
        whole[i : i + len(block), j : j + block.shape[1]] = block
        i, j = i + len(block), j + block.shape[1]
    return whole


def _svd(a: Any, full_matrices: Any = True, compute_uv: Any = True) -> Any:
    return np.linalg.svd(a, full_matrices)[:] if compute_uv else np.linalg.svdvals(a)


_EDGES: dict[str, Any] = {
    "reflect": "symmetric",
    "mirror": "reflect",
    "nearest": "edge",
    "wrap": "wrap",
}


def _slid(padded: Any, weights: Any) -> Any:
    """The correlation, where the weights lie wholly within."""
    shape = tuple([m - n + 1 for m, n in zip(padded.shape, weights.shape, strict=True)])
    dtype = np.result_type(padded, weights)

    def element(start: Any) -> Any:
        total = dtype.type(0)
        for at in np.ndindex(weights.shape):
            total += weights[at] * padded[tuple([i + k for i, k in zip(start, at, strict=True)])]
        return total

    if not on_host():  # A kernel's windows would have sizes that it cannot compile in.
        return tabulate(shape, element)
    total = np.zeros(shape, dtype)
    for at in np.ndindex(weights.shape):
        window = tuple([slice(k, k + n) for k, n in zip(at, shape, strict=True)])
        total += weights[at] * padded[window]
    return total


def _filtered(x: Any, weights: Any, shift: Any, mode: Any, cval: Any) -> Any:
    if not np.issubdtype(x.dtype, np.floating) or not (mode in _EDGES or mode == "constant"):
        return None
    widths = tuple([((n - shift) // 2, (n - 1 + shift) // 2) for n in weights.shape])
    if mode == "constant":
        return _slid(np.pad(x, widths, constant_values=cval), weights).astype(x.dtype)
    return _slid(np.pad(x, widths, _EDGES[mode]), weights).astype(x.dtype)


def _correlate(input: Any, weights: Any, *, mode: Any = "reflect", cval: Any = 0.0) -> Any:
    return _filtered(input, np.asarray(weights), 0, mode, cval)


def _convolve(input: Any, weights: Any, *, mode: Any = "reflect", cval: Any = 0.0) -> Any:
    return _filtered(input, np.flip(np.asarray(weights)), 1, mode, cval)


def _laplace(input: Any, *, mode: Any = "reflect", cval: Any = 0.0) -> Any:
    offsets = np.abs(np.indices((3,) * input.ndim) - 1).sum(axis=0)
    return _filtered(input, (offsets == 1) - 2.0 * input.ndim * (offsets == 0), 0, mode, cval)


def _extended(x: Any, widths: Any, boundary: Any) -> Any:
    edge: Any = "wrap" if boundary in ("wrap", "circular") else "symmetric"
    return np.pad(x, tuple(widths), "constant" if boundary in ("fill", "pad") else edge)


def convolve_2d(in1: Any, in2: Any, mode: Any = "full", boundary: Any = "fill") -> Any:
    x, weights = np.asarray(in1), np.flip(np.asarray(in2))
    if mode == "valid":
        if len(weights) > len(x) or weights.shape[1] > x.shape[1]:
            raise NotImplementedError("in a kernel, the larger array of `convolve2d` comes first")
        return _slid(x, weights)
    widths = [(n // 2, (n - 1) // 2) if mode == "same" else (n - 1, n - 1) for n in weights.shape]
    return _slid(_extended(x, widths, boundary), weights)


def _convolve_2d_by_edge(in1: Any, in2: Any, mode: Any = "full", boundary: Any = "fill") -> Any:
    """The cases that the rule does not cover."""
    if boundary in ("fill", "pad") or mode == "valid":
        return None
    return convolve_2d(in1, in2, mode, boundary)


def _correlate_2d(in1: Any, in2: Any, mode: Any = "full", boundary: Any = "fill") -> Any:
    weights = np.conj(np.asarray(in2))
    if mode == "valid":
        if weights.size > np.size(in1):
            return np.flip(_slid(weights, np.asarray(in1))).copy()
        return _slid(np.asarray(in1), weights)
    widths = [((n - 1) // 2, n // 2) if mode == "same" else (n - 1, n - 1) for n in weights.shape]
    return _slid(_extended(in1, widths, boundary), weights)


def _recursive_filter(b: Any, a: Any, x: Any, axis: Any = -1) -> Any:
    top, bottom, given = np.atleast_1d(b), np.atleast_1d(a), np.moveaxis(np.asarray(x), axis, 0)
    out = np.zeros(given.shape, np.result_type(top, bottom, given, np.float32))
    for n in range(len(given)):
        for k in range(min(len(top), n + 1)):
            out[n] += top[k] * given[n - k]
        for k in range(1, min(len(bottom), n + 1)):
            out[n] -= bottom[k] * out[n - k]
        out[n] /= bottom[0]
    return np.moveaxis(out, 0, axis)


def _blended(image: Any, places: Any, corner: Any) -> Any:
    """Linear interpolation along the axes that the `corner` does not yet fix."""
    axis = len(corner)
    if axis == image.ndim:
        return image[corner]
    last = image.shape[axis] - 1
    place = np.where(places[axis] < 0, 0, np.where(places[axis] > last, last, places[axis]))
    low = np.minimum(place.astype(np.int64), max(last - 1, 0))
    below, above = (_blended(image, places, (*corner, n)) for n in (low, np.minimum(low + 1, last)))
    return below + (place - low) * (above - below)


def _resampled(
    input: Any, coordinates: Any, *, order: Any = 3, mode: Any = "constant", cval: Any = 0.0,
    prefilter: Any = True,
) -> Any:  # fmt: skip
    if not np.issubdtype(input.dtype, np.inexact) or mode not in ("constant", "nearest"):
        return None
    if order != 1:
        raise ValueError(
            "the derivative of `map_coordinates` needs `order=1`; `treadle.interp` has splines"
        )
    places = np.asarray(coordinates, np.float64)
    found = _blended(input, places, ())
    for axis in range(input.ndim if mode == "constant" else 0):
        found = np.where((places[axis] < 0) | (places[axis] > input.shape[axis] - 1), cval, found)
    return found.astype(input.dtype)


def _measured(difference: Any, metric: Any) -> Any:
    if metric == "euclidean":
        return np.linalg.norm(difference, axis=-1)
    if metric == "sqeuclidean":
        return (difference * difference).sum(axis=-1)
    return np.abs(difference).sum(axis=-1) if metric == "cityblock" else None


def _cdist(XA: Any, XB: Any, metric: Any = "euclidean") -> Any:  # noqa: N803
    return _measured(np.asarray(XA, np.float64)[:, None] - np.asarray(XB), metric)


def _pdist(X: Any, metric: Any = "euclidean") -> Any:  # noqa: N803
    points, (first, second) = np.asarray(X, np.float64), np.triu_indices(len(X), 1)
    return _measured(points[first] - points[second], metric)


RULES = {
    "scipy.linalg.solve_triangular": Rule(2, _substitution, _substitution_back),
    "scipy.linalg.solve_banded": Rule(2, _banded, _banded_back, skipped=1),
    "scipy.linalg.expm": Rule(1, _exponential, _exponential_back),
    "scipy.linalg.sqrtm": Rule(1, _root, _root_back, may_be_real=True),
    "scipy.linalg.lu_factor": Rule(1, _lu, _lu_back),
    "scipy.signal.convolve": Rule(2, _bilinear, _convolution_back),
    "scipy.signal.fftconvolve": Rule(2, _bilinear, _fourier_convolution_back),
    "scipy.signal.convolve2d": Rule(2, _convolution_2d, _convolution_2d_back),
    "scipy.signal.correlate": Rule(2, _bilinear, _correlation_back),
    "scipy.ndimage.gaussian_filter": Rule(1, _blur, _blur_back),
    "scipy.ndimage.gaussian_filter1d": Rule(1, _blur, _blur_back),
}
EQUIVALENTS: dict[str, Callable[..., Any]] = {
    "scipy.linalg.cholesky": _cholesky,
    "scipy.linalg.cho_factor": _cho_factor,
    "scipy.linalg.cho_solve": _cho_solve,
    "scipy.linalg.solve": _solve,
    "scipy.linalg.lu_solve": _lu_solve,
    "scipy.linalg.eig": _eig,
    "scipy.linalg.eigvals": lambda a: np.linalg.eig(a)[0] + 0j,
    "scipy.linalg.pinv": lambda a: np.linalg.pinv(a, max(a.shape) * np.finfo(a.dtype).eps),
    "scipy.linalg.eigh": _eigh,
    "scipy.linalg.eigvalsh": _eigvalsh,
    "scipy.linalg.toeplitz": _toeplitz,
    "scipy.linalg.circulant": _circulant,
    "scipy.linalg.block_diag": _block_diagonal,
    "scipy.linalg.svd": _svd,
    "scipy.linalg.svdvals": lambda a: np.linalg.svdvals(a),
    "scipy.signal.convolve2d": _convolve_2d_by_edge,
    "scipy.signal.correlate2d": _correlate_2d,
    "scipy.signal.lfilter": _recursive_filter,
    "scipy.ndimage.map_coordinates": _resampled,
    "scipy.ndimage.convolve": _convolve,
    "scipy.ndimage.correlate": _correlate,
    "scipy.ndimage.laplace": _laplace,
    "scipy.spatial.cdist": _cdist,
    "scipy.spatial.pdist": _pdist,
}
