"""The derivatives of the routines that host code leaves to a library.

A rule takes the routine, its result and its arrays, then their tangents or the result's cotangent,
and then its other arguments. Most follow M. Giles, "An extended
collection of matrix derivative results" (2008).
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from treadle.language.derivatives import undifferentiated, varies


class Rule(NamedTuple):
    arity: int  # how many of the first arguments may vary
    jvp: Callable[..., Any]
    vjp: Callable[..., Any]
    skipped: int = 0  # how many options come before those arguments
    may_be_real: bool = False  # whether it gives real arrays where it can, and else complex ones


def _turned(a: Any) -> Any:
    return np.swapaxes(a, -1, -2)


def adjoint(a: Any) -> Any:
    return np.conj(_turned(a))


def _summed_to(x: Any, like: Any, axis: Any = 0) -> Any:
    """Undoes the broadcasting of a stack of matrices."""
    if x.ndim > like.ndim:
        return _summed_to(x.sum(axis=0), like)
    if axis >= x.ndim - 2:
        return x
    fitted = x if like.shape[axis] == x.shape[axis] else x.sum(axis=axis, keepdims=True)
    return _summed_to(fitted, like, axis + 1)


def _product(_: Any, y: Any, a: Any, b: Any, da: Any, db: Any) -> Any:
    total = np.zeros_like(y)
    if varies(a):
        total += da @ b
    if varies(b):
        total += a @ db
    return total


def _product_back(_: Any, y: Any, a: Any, b: Any, g: Any) -> Any:
    return lambda: _summed_to(g @ _turned(b), a), lambda: _summed_to(_turned(a) @ g, b)


def _solve(_: Any, x: Any, a: Any, b: Any, da: Any, db: Any) -> Any:
    if b.ndim == 1:
        return np.linalg.solve(a, db[:, None] - da @ x[..., None])[..., 0]
    return np.linalg.solve(a, db - da @ x)


def _solve_back(_: Any, x: Any, a: Any, b: Any, g: Any) -> Any:
    columns, given = (x[..., None], g[..., None]) if b.ndim == 1 else (x, g)
    found = np.linalg.solve(_turned(a), given)
    by_b = found.reshape(-1, len(b)).sum(axis=0) if b.ndim == 1 else _summed_to(found, b)
    return lambda: _summed_to(-found @ _turned(columns), a), by_b


def _inverse(_: Any, y: Any, a: Any, da: Any) -> Any:
    return -y @ da @ y


def _inverse_back(_: Any, y: Any, a: Any, g: Any) -> Any:
    return (-_turned(y) @ g @ _turned(y),)


def _diagonal(a: Any) -> Any:
    return np.diagonal(a, 0, -2, -1)


def _cofactors(a: Any) -> Any:
    """A singular matrix has them too."""
    u, s, vh = np.linalg.svd(a)
    others = np.where(np.eye(a.shape[-1], dtype=np.bool_), 1, s[..., None, :]).prod(axis=-1)
    return _for_each(np.linalg.det(u @ vh)) * np.conj(_weighted(u, others, vh))


def _for_each(number: Any) -> Any:
    """One for each matrix of a stack."""
    return number[..., None, None] if np.ndim(number) else number


def _weighted(left: Any, weights: Any, right: Any) -> Any:
    return (left * weights[..., None, :]) @ right


def _determinant(_: Any, y: Any, a: Any, da: Any) -> Any:
    return (_cofactors(a) * da).sum(axis=(-2, -1))


def _determinant_back(_: Any, y: Any, a: Any, g: Any) -> Any:
    return (_cofactors(a) * _for_each(g),)


def _log_determinant(_: Any, y: Any, a: Any, da: Any) -> Any:
    change = (_turned(np.linalg.inv(a)) * da).sum(axis=(-2, -1))
    return y[0] * (change - change.real), change.real


def _log_determinant_back(_: Any, y: Any, a: Any, g: Any) -> Any:
    turn = g[0] * y[0]
    return (_turned(np.linalg.inv(a)) * _for_each(g[1] + (turn - turn.real)),)


def _hermitian(a: Any, is_upper: Any) -> Any:
    """The matrix that a routine sees, which reads one triangle."""
    half = adjoint(np.triu(a, 1)) if is_upper else np.tril(a, -1)
    return half + adjoint(half) + np.tril(np.triu(a)).real


def _hermitian_back(g: Any, is_upper: Any) -> Any:
    both = g + adjoint(g)
    return (np.triu(both, 1) if is_upper else np.tril(both, -1)) + np.tril(np.triu(g)).real


def _cholesky(_: Any, y: Any, a: Any, da: Any, upper: Any = False) -> Any:
    low = adjoint(y) if upper else y
    inner = np.linalg.solve(low, adjoint(np.linalg.solve(low, _hermitian(da, upper))))
    change = low @ (np.tril(inner) - np.tril(np.triu(inner)) / 2)
    return adjoint(change) if upper else change


def _cholesky_back(_: Any, y: Any, a: Any, g: Any, upper: Any = False) -> Any:
    high, given = (np.conj(y), adjoint(g)) if upper else (_turned(y), g)
    inner, inverse = high @ given, np.linalg.inv(high)
    whole = inverse @ (np.tril(inner) - np.tril(np.triu(inner)) / 2) @ adjoint(inverse)
    return (_hermitian_back(whole, upper),)


def _times(factor: Any, g: Any) -> Any:
    """What has no cotangent gives nothing, though values that coincide make its factor infinite."""
    return np.where((g == 0) & ~np.isfinite(factor), 0, factor * g)


def _gaps(values: Any) -> Any:
    """`1 / (values[j] - values[i])`, and zero on the diagonal."""
    same = np.eye(values.shape[-1], dtype=values.dtype)
    return (1 - same) / (values[..., None, :] - values[..., :, None] + same)


def _eigenvalues(_: Any, y: Any, a: Any, da: Any, UPLO: Any = "L") -> Any:  # noqa: N803
    v = np.linalg.eigh(a, UPLO)[1]
    return (np.conj(v) * (_hermitian(da, UPLO == "U") @ v)).sum(axis=-2).real


def _eigenvalues_back(_: Any, y: Any, a: Any, g: Any, UPLO: Any = "L") -> Any:  # noqa: N803
    v = np.linalg.eigh(a, UPLO)[1]
    return (_hermitian_back(_weighted(np.conj(v), g, _turned(v)), UPLO == "U"),)


def _eigenpairs_back(_: Any, y: Any, a: Any, g: Any, UPLO: Any = "L") -> Any:  # noqa: N803
    v = y[1]
    inner = _times(_gaps(y[0]), _turned(v) @ g[1]) + _as_diagonal(g[0])
    return (_hermitian_back(np.conj(v) @ inner @ _turned(v), UPLO == "U"),)


def _as_diagonal(values: Any) -> Any:
    return np.where(np.eye(values.shape[-1], dtype=np.bool_), values[..., None, :], 0)


def _eigenpairs(_: Any, y: Any, a: Any, da: Any, UPLO: Any = "L") -> Any:  # noqa: N803
    inner = adjoint(y[1]) @ _hermitian(da, UPLO == "U") @ y[1]
    return _diagonal(inner).real, y[1] @ (_gaps(y[0]) * inner)


def _pivots(v: Any) -> Any:
    """LAPACK makes the largest component of each eigenvector real. One over that, and else zero."""
    rows = np.arange(v.shape[-1])[:, None]
    return np.where(rows == np.argmax(np.abs(v), axis=-2)[..., None, :], 1 / v.real, 0)


def _eig(_: Any, y: Any, a: Any, da: Any) -> Any:
    v = y[1]
    inner = np.linalg.solve(v, da @ v)
    free = v @ _times(_gaps(y[0]), inner)
    scale = ((np.conj(v) * free).real + 1j * _pivots(v) * free.imag).sum(axis=-2, keepdims=True)
    return _diagonal(inner), free - v * scale


def _eig_back(_: Any, y: Any, a: Any, g: Any) -> Any:
    v = y[1]
    along = (g[1] * v).sum(axis=-2, keepdims=True)
    free = g[1] - along.real * np.conj(v) - 1j * along.imag * _pivots(v)
    inner = _times(_gaps(y[0]), _turned(v) @ free) + _as_diagonal(g[0])
    return (np.linalg.solve(_turned(v), inner @ _turned(v)),)


def _singular_values(_: Any, y: Any, a: Any, da: Any) -> Any:
    u, _, vh = np.linalg.svd(a, full_matrices=False)
    return (np.conj(u) * (da @ adjoint(vh))).sum(axis=-2).real


def _singular_values_back(_: Any, y: Any, a: Any, g: Any) -> Any:
    u, _, vh = np.linalg.svd(a, full_matrices=False)
    return (np.conj(_weighted(u, g, vh)),)


def _thin(factors: Any) -> Any:
    """Without the vectors that only complete a basis, which have no derivative."""
    count = factors[1].shape[-1]
    return factors[0][..., :count], factors[1], factors[2][..., :count, :]


def _svd_back(
    routine: Any, y: Any, a: Any, g: Any, full_matrices: Any = True, compute_uv: Any = True
) -> Any:
    if not compute_uv:
        return _singular_values_back(routine, y, a, g)
    if g[0][..., y[1].shape[-1] :].any() or g[2][..., y[1].shape[-1] :, :].any():
        raise ValueError(
            "the extra vectors of `svd` have no derivative: pass `full_matrices=False`"
        )
    y, g = _thin(y), _thin(g)
    u, s, vh, gaps = np.conj(y[0]), y[1][..., None, :], np.conj(y[2]), _gaps(y[1] ** 2)
    p, q = adjoint(u) @ g[0], g[2] @ adjoint(vh)
    left, right = _times(gaps, p - adjoint(p)), _times(gaps, adjoint(q) - q)
    phase = _times(0.5 / s, np.tril(np.triu(p - adjoint(p))))
    first = u @ (left * s + _turned(s) * right + phase + _as_diagonal(g[1]))
    if a.shape[-2] > a.shape[-1]:
        first += _times(1 / s, g[0] - u @ p)
    whole = first @ vh
    if a.shape[-1] > a.shape[-2]:
        whole += u @ _times(1 / _turned(s), g[2] - q @ vh)
    return (whole,)


def _svd(
    routine: Any, y: Any, a: Any, da: Any, full_matrices: Any = True, compute_uv: Any = True
) -> Any:
    if not compute_uv:
        return _singular_values(routine, y, a, da)
    by_u, by_vh, y = np.full_like(y[0], np.nan), np.full_like(y[2], np.nan), _thin(y)
    u, s, v = y[0], y[1][..., None, :], adjoint(y[2])
    inner, gaps = adjoint(u) @ da @ v, _gaps(y[1] ** 2)
    phase = np.tril(np.triu(inner - adjoint(inner))) / (2 * s)
    du = u @ (gaps * (inner * s + adjoint(inner * s)) + phase)
    dv = v @ (gaps * (_turned(s) * inner + adjoint(_turned(s) * inner)))
    if a.shape[-2] > a.shape[-1]:
        du = du + (da @ v - u @ inner) / s
    if a.shape[-1] > a.shape[-2]:
        dv = dv + (adjoint(da) @ u - v @ adjoint(inner)) / s
    by_u[..., : s.shape[-1]], by_vh[..., : s.shape[-1], :] = du, adjoint(dv)
    return by_u, _diagonal(inner).real, by_vh


def _require_reduced(a: Any, mode: Any) -> None:
    if mode != "reduced" or a.shape[-2] < a.shape[-1]:
        raise ValueError(
            "the derivative of `qr` needs the reduced mode, and no more columns than rows"
        )


def _qr_back(_: Any, y: Any, a: Any, g: Any, mode: Any = "reduced") -> Any:
    _require_reduced(a, mode)
    q, r = np.conj(y[0]), np.conj(y[1])
    inner = _hermitian(r @ adjoint(g[1]) - adjoint(g[0]) @ q, False)
    return (adjoint(np.linalg.solve(r, adjoint(g[0] + q @ inner))),)


def _qr(_: Any, y: Any, a: Any, da: Any, mode: Any = "reduced") -> Any:
    _require_reduced(a, mode)
    q, r = y
    scaled = _turned(np.linalg.solve(_turned(r), _turned(da)))
    inner = adjoint(q) @ scaled
    below, diagonal = np.tril(inner, -1), np.tril(np.triu(inner))
    turn = below - adjoint(below) + diagonal - diagonal.real
    return q @ (turn - inner) + scaled, (inner - turn) @ r


def _pseudoinverse(_: Any, y: Any, a: Any, da: Any, *options: Any, **named: Any) -> Any:
    """For a rank that stays as it is."""
    left, right = y @ adjoint(y) @ adjoint(da), adjoint(da) @ adjoint(y) @ y
    return -y @ da @ y + left - left @ a @ y + right - y @ a @ right


def _pseudoinverse_back(_: Any, y: Any, a: Any, g: Any, *options: Any, **named: Any) -> Any:
    given = _turned(g)
    left, right = given @ (y @ adjoint(y)), adjoint(y) @ (y @ given)
    return (np.conj(left - a @ (y @ left) + right - right @ (y @ a)) - _turned(y @ given @ y),)


def _linear(routine: Any, y: Any, a: Any, da: Any, *options: Any, **named: Any) -> Any:
    return routine(da, *options, **named)


def _fitted(x: Any, length: Any, axis: Any) -> Any:
    """Cut short, or padded with zeros."""
    moved = np.moveaxis(x, axis, -1)
    out, kept = np.zeros((*moved.shape[:-1], length), x.dtype), min(length, x.shape[axis])
    out[..., :kept] = moved[..., :kept]
    return np.moveaxis(out, -1, axis)


def _fft_back(
    routine: Any, y: Any, a: Any, g: Any, n: Any = None, axis: Any = -1, norm: Any = None
) -> Any:
    """Its matrix is symmetric."""
    return (_fitted(routine(g, None, axis, norm), a.shape[axis], axis),)


def _rfft_back(
    _: Any, y: Any, a: Any, g: Any, n: Any = None, axis: Any = -1, norm: Any = None
) -> Any:
    whole = np.fft.fft(g, a.shape[axis] if n is None else n, axis, norm)
    return (_fitted(whole.real, a.shape[axis], axis),)


def _irfft_back(
    _: Any, y: Any, a: Any, g: Any, n: Any = None, axis: Any = -1, norm: Any = None
) -> Any:
    """Each frequency but the first and Nyquist's stands for two."""
    length = g.shape[axis]
    half = np.moveaxis(np.fft.ifft(g, None, axis, norm), axis, -1)[..., : length // 2 + 1].copy()
    half[..., 1 : (length + 1) // 2] *= 2
    return (_fitted(np.moveaxis(half, -1, axis), a.shape[axis], axis),)


def _cosine_back(routine: Any, y: Any, a: Any, g: Any, type: Any = 2, **named: Any) -> Any:
    """The transpose of an orthonormal transform is its inverse, which is of the other type."""
    if g.size and (named.get("norm") != "ortho" or g.shape != a.shape or "orthogonalize" in named):
        raise ValueError("the gradient of this transform needs `norm='ortho'`, and no new length")
    return (routine(g, 5 - type if 2 <= type <= 3 else type, **named),)


def _along_each(routine: Any, a: Any, s: Any, axes: Any, norm: Any) -> Any:
    if len(axes) == 0:
        return a
    last = routine(a, None if s is None else s[-1], axes[-1], norm)
    return _along_each(routine, last, None if s is None else s[:-1], axes[:-1], norm)


def _last_axes(count: Any) -> Any:
    return () if count == 0 else (-count, *_last_axes(count - 1))


def _axes(a: Any, s: Any, axes: Any) -> Any:
    return axes if axes is not None else _last_axes(a.ndim if s is None else len(s))


def _fftn(a: Any, s: Any = None, axes: Any = None, norm: Any = None) -> Any:
    return _along_each(np.fft.fft, a, s, _axes(a, s, axes), norm)


def _ifftn(a: Any, s: Any = None, axes: Any = None, norm: Any = None) -> Any:
    return _along_each(np.fft.ifft, a, s, _axes(a, s, axes), norm)


def _rfftn(a: Any, s: Any = None, axes: Any = None, norm: Any = None) -> Any:
    own = _axes(a, s, axes)
    half = np.fft.rfft(a, None if s is None else s[-1], own[-1], norm)
    return _along_each(np.fft.fft, half, None if s is None else s[:-1], own[:-1], norm)


def _irfftn(a: Any, s: Any = None, axes: Any = None, norm: Any = None) -> Any:
    own = _axes(a, s, axes)
    half = _along_each(np.fft.ifft, a, None if s is None else s[:-1], own[:-1], norm)
    return np.fft.irfft(half, None if s is None else s[-1], own[-1], norm)


def _of_two_axes(routine: Any) -> Any:
    def on_last_two(a: Any, s: Any = None, axes: Any = (-2, -1), norm: Any = None) -> Any:
        return routine(a, s, axes, norm)

    return on_last_two


def _sort(a: Any, axis: Any = -1, kind: Any = None, *, stable: Any = None) -> Any:
    flat, own = (np.ravel(a), 0) if axis is None else (np.asarray(a), axis)
    return np.take_along_axis(flat, np.argsort(flat, own, kind="stable"), own)


def _matrix_power(a: Any, n: Any) -> Any:
    base, left = np.linalg.inv(a) if n < 0 else a.copy(), abs(n)
    power = np.zeros_like(base) + np.eye(a.shape[-1], dtype=base.dtype)
    while left:
        if left % 2:
            power = power @ base
        base, left = base @ base, left // 2
    return power


def _least_squares(a: Any, b: Any, rcond: Any = None) -> Any:
    _, residuals, rank, _ = undifferentiated(np.linalg.lstsq, a, b, rcond)
    x = (
        np.linalg.pinv(a, np.finfo(residuals.dtype).eps * max(a.shape) if rcond is None else rcond)
        @ b
    )
    squares = (np.abs(b - a @ x).reshape(len(a), -1) ** 2).sum(axis=0)
    return x, squares[: len(residuals)], rank, np.linalg.svdvals(a)


def _condition(x: Any, p: Any = None) -> Any:
    if p is None or p == 2 or p == -2:
        s = np.linalg.svdvals(x)
        return s[..., -1] / s[..., 0] if p == -2 else s[..., 0] / s[..., -1]
    return np.linalg.norm(x, p) * np.linalg.norm(np.linalg.inv(x), p) if x.ndim == 2 else None


def _polyfit(x: Any, y: Any, deg: Any) -> Any:
    powers = np.asarray(x)[:, None] ** np.arange(deg, -1, -1)
    scale = np.sqrt((powers * powers).sum(axis=0))
    return (np.linalg.lstsq(powers / scale, np.asarray(y))[0].T / scale).T


def name_of(routine: Any) -> str:
    """SciPy's transforms take NumPy's first arguments, and share its rules."""
    module, name = str(getattr(routine, "__module__", "numpy")), getattr(routine, "__name__", "")
    is_shared = module.startswith(("numpy", "scipy.fft."))
    return str(name) if is_shared else ".".join((*module.split(".")[:2], name))


RULES = {
    "matmul": Rule(2, _product, _product_back),
    "solve": Rule(2, _solve, _solve_back),
    **dict.fromkeys(("inv", "scipy.linalg.inv"), Rule(1, _inverse, _inverse_back)),
    **dict.fromkeys(("det", "scipy.linalg.det"), Rule(1, _determinant, _determinant_back)),
    "slogdet": Rule(1, _log_determinant, _log_determinant_back),
    "cholesky": Rule(1, _cholesky, _cholesky_back),
    "eigvalsh": Rule(1, _eigenvalues, _eigenvalues_back),
    "eigh": Rule(1, _eigenpairs, _eigenpairs_back),
    "eig": Rule(1, _eig, _eig_back, may_be_real=True),
    "svdvals": Rule(1, _singular_values, _singular_values_back),
    "svd": Rule(1, _svd, _svd_back),
    "qr": Rule(1, _qr, _qr_back),
    "pinv": Rule(1, _pseudoinverse, _pseudoinverse_back),
    **dict.fromkeys(("fft", "ifft"), Rule(1, _linear, _fft_back)),
    **{
        f"{inverse}{name}": Rule(1, _linear, _cosine_back)
        for name in ("dct", "dst", "dctn", "dstn")
        for inverse in ("", "i")
    },
    "rfft": Rule(1, _linear, _rfft_back),
    "irfft": Rule(1, _linear, _irfft_back),
}
# These are written in terms of what has a derivative. One gives `None` for options that it lacks.
EQUIVALENTS: dict[str, Callable[..., Any]] = {
    **{"fftn": _fftn, "ifftn": _ifftn, "rfftn": _rfftn, "irfftn": _irfftn},
    "sort": _sort,
    "polyfit": _polyfit,
    "eigvals": lambda a: np.linalg.eig(a)[0],
    "cond": _condition,
    "matrix_power": _matrix_power,
    "lstsq": _least_squares,
}
EQUIVALENTS |= {
    name[:-1] + "2": _of_two_axes(f) for name, f in EQUIVALENTS.items() if "fft" in name
}
