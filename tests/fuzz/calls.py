"""Calls of NumPy's functions, by family, compared under `tr.jit` with NumPy's own results.

    python -m fuzz.calls DEVICE DTYPE...

`x` and `y` have one axis, `A` and `B` two, `S` is square, `T` has three axes and `F` is in
Fortran's order. All have the type under test, and `s` is `x` sorted. `k` holds indices of `x`, and
`j` of either axis of `A`. `m` and `M` are masks of `x` and `A`, and `n` is 2.
"""

import ast
import contextlib
import copy
import sys
import warnings

import numpy as np
from agreeing import agrees_on
from fuzz.arrays import forms_in, function_from, using

import treadle as tr

ELEMENTS = """
x + y; x - 2; x * 2.5; x / y; x // y; x % y; x ** 2; 2 ** x; x ** y; x ** -1.0; x ** 0.5; -x; abs(x)
~x; x & y; x | m; x << 1; x >> y; x < y; x == 2; x >= -1; x < 2.5; x + np.float32(2); x * np.int8(3)
x + 1j; np.sqrt(x); np.exp(x); np.log(x); np.sin(x); np.tanh(x); np.arctan2(x, y); np.hypot(x, y)
np.sign(x); np.floor(x); np.rint(x); np.trunc(x); np.round(x); np.round(x / 3, 1); np.square(x)
np.reciprocal(x + (x == 0)); np.maximum(x, y); np.minimum(x, 2); np.fmax(x, y); np.clip(x, 1, 3)
x.clip(y, None); np.clip(x, -5, 300); np.isnan(x); np.isfinite(x); np.signbit(x)
np.logical_and(x, y); np.logical_not(x); np.fmod(x, y); divmod(x, 3); np.modf(x); np.frexp(x)
np.ldexp(x, k); np.gcd(x, y); np.lcm(x, y); np.copysign(x, y); np.heaviside(x, 0.5)
np.logaddexp(x, y); np.float_power(x, 2); np.deg2rad(x); np.sinc(x); np.cbrt(x); np.conj(x); x.real
x.imag; np.angle(x); np.nan_to_num(x / y); np.isclose(x, y); np.allclose(x, x); np.where(m, x, y)
np.where(x, 1, 0.5); np.where(M, A, 0); np.select([x > 2, m], [x, y], 1); np.fix(x)
x.astype(np.int32); x.astype(np.uint8); x.astype(bool); x.astype(np.float32); x.astype(complex)
np.add(x, y, dtype=np.float64); np.add(x, y, out=x); np.multiply(x, y, x); np.add(x, y, out=(y,))
np.divide(x, y, out=np.zeros(len(x), np.result_type(x, 1.0, np.float16)), where=y != 0)
np.iscomplex(x); np.vectorize(lambda v: v * 2.0)(x); np.piecewise(x, [m], [1, lambda v: v * v])
np.polyval(y[:3], x); np.array_equal(x, y); np.bitwise_count(x); np.isposinf(x); x ** n
np.power(x, 3)
"""
MAKING = """
np.zeros((n, 3), x.dtype); np.ones(n); np.full((n, n), x[0]); np.full(A.shape, A[0])
np.zeros_like(A); np.ones_like(F); np.full_like(x, 2.5); np.empty((n, 0)); np.eye(n + 1, k=1)
np.identity(n, x.dtype); np.arange(n); np.arange(n, 9, n); np.arange(0, n, 0.25)
np.arange(n, dtype=x.dtype); np.arange(9, step=n); np.linspace(0, 1, n + 3)
np.linspace(x[0], 7, 5, endpoint=False); np.linspace(x, y, 3); np.logspace(0, n, 4)
np.geomspace(1, 8, n + 2); np.meshgrid(x, y[:3]); np.meshgrid(x, k, indexing="ij", sparse=True)
np.indices(A.shape); np.indices((n, 3), sparse=True); np.mgrid[0:n, 0:1:3j]; np.ogrid[:n, :3][1]
np.fromfunction(lambda i, j: i * j, (n, 3)); np.vander(x, 3); np.diag(x); np.diag(x, -n)
np.diag(A, 1); np.tri(n, 4); np.triu(A); np.tril(T, -1); np.diagflat(x[:3]); np.array([x, y])
np.array([[x[0], 1], [2, n]]); np.array([A, B]); np.array(x, ndmin=3); np.array(x[0])
np.array(2.5) * x; np.zeros(()); np.asarray(x, float); np.array([v * 2 for v in x])
np.array([x[i : i + 2] for i in range(n)]); np.array(range(n)); np.array([])
np.fromiter((v for v in x), x.dtype); np.zeros((n, 3), order="F").strides; np.zeros_like(x[0])
np.copy(F); float(np.array(n)) + 1; x[np.array(n)]; np.zeros(n, np.promote_types(x.dtype, np.int16))
np.hanning(n + 5); np.bartlett(n + 4); np.polyadd(x, y[:n])
"""
VIEWS = """
A.T; A[1:, ::-2]; A[:, None, 1]; T[..., 0]; A.reshape(-1); A.reshape(A.shape[1], -1)
T.reshape(len(T), -1); A.T.reshape(-1); A[:, ::2].reshape(1, len(A), -1)
T[:, :2].reshape(len(T), -1); x[::2].ravel(); F.ravel(); A.ravel("F"); A.flatten(); F.flatten("F")
A.reshape(-1, order="F"); x[:1].reshape(()); x.reshape(n, n, 7); T.transpose(1, 2, 0)
np.swapaxes(T, 0, 2); np.moveaxis(T, 0, -1); np.rollaxis(T, 2); T.mT; x[:, None].squeeze()
np.squeeze(A[:1], 0); np.expand_dims(A, 1); np.atleast_2d(x); np.atleast_3d(A); np.flip(A)
np.rot90(A); np.diagonal(T, 1, 1, 2); np.broadcast_to(x, (n, len(x)))
np.broadcast_to(A[:1], A.shape); np.broadcast_to(2, n); np.broadcast_arrays(A, A[0])
np.broadcast_shapes(A.shape, (n, 1, 1)); sliding_window_view(x, 3).sum(1)
sliding_window_view(A, (n, n)); sliding_window_view(A, n, 0); as_strided(x, (n, 3), x.strides * 2)
x.view(np.uint8); A.view(); x.view(np.uint8).view(x.dtype); A.strides; F.T.flags.c_contiguous
F.flags["C"]; (F + F).strides; (F * 2).copy().strides; F.astype(float).strides
np.array(F, order="C").strides; F + A; np.ascontiguousarray(F).strides; np.asfortranarray(A).strides
A.copy("F").strides; (T.T + 1).strides; A.flat[n]; A.flat[::3]; A.item(n); A.item(1, 1)
x[:1].item(); x.tolist(); A.nbytes; bool(x[:1]); bool(x); np.split(x, [1, n])
np.array_split(A, 2, 1); np.hsplit(A, [n]); np.dsplit(T, [1]); np.trim_zeros(x)
"""
JOINS = """
np.concatenate((x, y, k)); np.concatenate([A, B], 1); np.concatenate((A, x), None)
np.concatenate((A, A.T)); np.stack((x, y), 1); np.stack([A, F]); np.hstack((x, 1, y))
np.vstack((A, A[0])); np.dstack((A, B)); np.column_stack((x, y)); np.block([[A, B], [B, A]])
np.r_[x, 0, y[:n]]; np.c_[x, y]; np.append(x, 1); np.append(A, B, 0); np.insert(x, n, 1)
np.insert(A, 1, 0, 1); np.insert(x, k[:3], y[:3]); np.delete(x, n); np.delete(A, j, 1)
np.delete(x, m); np.tile(x, n); np.tile(A, (n, 1, 3)); np.repeat(x, n); np.repeat(A, 3, 0)
np.repeat(x, k % 3); np.repeat(A, M.sum(0), 1); np.repeat(x, [n]); np.resize(x, (n, 9))
np.kron(A, B[:2]); np.pad(x, n); np.pad(A, ((1, n), (0, 1)), constant_values=1)
np.pad(A, n, "wrap"); np.pad(T, 1, "edge"); np.pad(x, (n, 1), mode="reflect"); np.roll(x, n)
np.roll(A, (1, -n), (0, 1)); np.roll(A, 3); np.roll(A, 1, 0) + np.roll(A, -1, 1) * A
"""
CHOICES = """
x[m]; A[M]; x[x > 2] + y[x > 2]; A[M[:, 0]]; A[:, M[0]]; T[T != 0]; F[M]; x[k]; A[j]; A[:, j]
A[j, j]; A[j[:, None], j]; T[1, :, [0, 1]]; x[[0, -1, n]]; x[k + 1000]; x[m[1:]]; x[[]]; x[m[:0]]
A[m[:0]]; A[M[:, :0]]; x[range(n)]; A[(0, 1), (1, 0)]; np.nonzero(x); np.nonzero(T); np.where(M)
np.flatnonzero(A); np.argwhere(M); np.take(A, j, 1); x.take(k); np.take_along_axis(A, M * 1, 1)
np.compress(m, x); x.compress(m); np.extract(M, A); A[np.ix_(j, j)]; np.choose(k % 2, (x, y))
np.unravel_index(j, A.shape); np.ravel_multi_index((j, j), A.shape); S[np.triu_indices(len(S), 1)]
S[np.diag_indices_from(S)]; np.isin(x, y[:3]); np.isin(A, y[y != 2]); np.isin(k, j); x[m].sum()
x[m].mean(); x[m].max(); A[M].min(); len(x[m]); np.searchsorted(s, y); s.searchsorted(2, "right")
np.digitize(y, s); np.interp(x, k.cumsum(), y); np.interp(A, [0, 2, 5], [1, 0, 4], left=-1); 3 in x
np.interp(x, np.arange(4), y[:4], period=4.5); np.searchsorted(x, y, sorter=x.argsort())
"""
STORES = """
x[m] = 1; x[m] = y[m] * y[m]; x[m] = y[: m.sum()]; x[m] = y[:1]; x[m] = x[::-1][m]; x[m] += x[m]
x[m] = y; A[M] = B[M]; F[M] = 0; A[M[:, 0]] = 1; A[M[:, 0]] = B[M[:, 0]]; A[:, M[0]] *= B[:, :1]
x[k] = y; x[k] = 1; x[m[:0]] = 1; x[k] = x; x[k] += y; A[j] = B[0]; A[j] = B[j[::-1]]
A[:, j] = B[:, j[::-1]]; A[j, j] = x[: len(j)]; x[k + 1000] = 1; T[[0, 0], :, [1, 1]] = T[:2, :, 0]
k[k] = k[::-1]; np.add.at(x, k, y); np.add.at(A, (j, j), x[0]); np.add.at(A, j, B[0])
np.subtract.at(x, k, x); np.maximum.at(x, k, y); np.multiply.at(A, j, B[j]); np.negative.at(x, k)
np.add.at(x, m, x[0]); np.add.at(x[:3], k % 3, y); np.put(x, k, y[:3]); np.putmask(x, m, y)
np.place(x, m, y[:3]); np.copyto(A, B, where=M); np.put_along_axis(A, M[:, :1] * 1, 1, 1)
np.fill_diagonal(A, x[:2]); A.fill(1); A.flat[::2] = 1; A.flat = x; x[:] = k; k[:] = x; x[:] = 2.7
A[1] = x[: A.shape[1]]; A[:, :2] = x[0], 1; x.real = y.real; x.sort(); A.sort(0)
A.reshape(-1)[n] = 0; A.T.reshape(-1)[n] = 0; A[::2].reshape(-1, 1, A.shape[1])[0] = 0
x[::2].ravel()[0] = 0; A[:, 1:2].reshape(-1)[:] = 0; x.view(np.uint8)[:] = 0; S @= S
x[n:] -= x[:-n]; np.cumsum(y, out=x); np.sum(A, 0, out=B[0])
"""
REDUCTIONS = """
x.sum(); A.sum(); F.sum(); T.sum((0, 2)); A.sum(0); F.sum(1, keepdims=True); A.sum(keepdims=True)
A.sum(()); x[:9].prod(); T[:2].prod(0); x.sum(dtype=np.float32); x.sum(dtype=np.int8); x.mean()
A.mean(1); T.mean((1, 2)); x.std(); A.var(0, ddof=1); A.std(1, keepdims=True); x.min()
(A * B).max(); A.max(0); T.min(-1); x[:0].max(); A[:0].max(0); A[:0].max(1); x.argmax(); F.argmin()
T.argmax(); A.argmax(0); A.argmin(1, keepdims=True); x.any(); A.all(); M.any(0); (A > 9).any()
np.count_nonzero(A); np.count_nonzero(A, axis=1); np.ptp(A, 0); np.sum(x, where=m)
np.max(A, 1, initial=2); A.mean(0, where=M); np.average(x, weights=k + 1); np.trace(A)
np.nansum(A, 0); np.nanmean(x); np.nanmean(A, 1); np.nanstd(A, 0); np.nanvar(x); np.nanmax(A, 1)
np.nanargmin(x); np.linalg.norm(x); np.linalg.norm(A, axis=1); np.linalg.norm(A, 1)
np.linalg.norm(x, np.inf); np.linalg.norm(T); np.add.reduce(A); np.maximum.reduce(A, 1)
np.bitwise_xor.reduce(x); np.logical_or.reduce((m, x > 2)); np.hypot.reduce(A)
np.add.reduceat(x, k[:4]); np.maximum.reduceat(A, [0, n], 1); np.multiply.outer(x, y[:3])
np.subtract.reduce(x[:5]); x.cumsum(); A.cumsum(); A.cumsum(0); T.cumsum(1); F.cumsum(1)
x[:9].cumprod(); np.cumsum(x, dtype=float); np.maximum.accumulate(x); np.logical_or.accumulate(A, 1)
np.subtract.accumulate(x[:5]); np.nancumsum(x); np.cumulative_sum(A, axis=1, include_initial=True)
np.packbits(M, 1); np.unpackbits(np.packbits(m), count=-n); np.diff(x); np.diff(A, 2, 0)
np.diff(x, prepend=0); np.ediff1d(A); np.gradient(x); np.gradient(A, 0.5); np.unwrap(x)
np.trapezoid(x, dx=0.5); np.trapezoid(A, axis=0); np.convolve(x, y[:3])
np.convolve(x[:4], y, "same"); np.convolve(x[:99], y[:70], "valid")
np.correlate(x[:99], y[:70], "full"); np.correlate(x[:4], y, "same"); np.bincount(k)
np.bincount(j, x[: len(j)], 9); np.bincount(x); np.bincount(k[:0]); np.histogram(x)
np.histogram(A, n, (0, 4)); np.histogram(x, [0, 1, 4], weights=y); np.histogram(x, 4, density=True)
np.histogram2d(x, y, (n, 3)); np.histogram(x[:0])
"""
PRODUCTS = """
x @ y; A @ A[0]; A[:, 0] @ A; F @ A[0]; A @ B.T; (A + B).T @ A; T @ T.mT; T[:1] @ T.mT; T @ T[0, 0]
A @ A; np.dot(A, 2); np.dot(T, T[0].T); np.vdot(A, B); np.inner(A, B); np.outer(x, k)
np.vecdot(A, B); np.matvec(T, A[0]); np.vecmat(A[:, 0], B); np.cross(A[:, :3], B[0, :3])
np.einsum("ij,kj->ik", A, B); np.einsum("ij,kj->ki", A, F); np.einsum("ij,ij->i", A, B)
np.einsum("ii", S); np.einsum("ij,kj,kl", A, B, A); np.einsum("bij,bkj->bik", T, T)
np.einsum("ij,ij->", A, B[:1]); np.einsum("...j->...", T); np.tensordot(A, B, (0, 0))
np.tensordot(T, T, ([0, 2], [0, 2])); np.linalg.multi_dot((A, B.T, A)); np.cov(A); np.corrcoef(x, y)
"""
ORDERS = """
np.sort(x); np.sort(A, 0); np.sort(T, None); np.argsort(x, kind="stable"); A.argsort(1, stable=True)
np.lexsort((x, y)); np.partition(x, n)[n]; x[x.argpartition(n)[n]]; np.unique(A)
np.unique(x, return_index=True, return_inverse=True, return_counts=True); np.median(x)
np.median(A, 0); np.median(T, (0, 2), keepdims=True); np.nanmedian(A, 1); np.quantile(x, 0.3)
np.quantile(x, k[:3] / len(k)); np.percentile(A, [10, 75], axis=1); np.percentile(x, 10 * n)
np.union1d(x, k); np.intersect1d(x, k); np.setdiff1d(x, y[:2]); np.setxor1d(x, k)
"""
# These need a library.
OPTIONS = """
np.asarray_chkfinite(x); np.require(A.T, None, "C"); np.require(x, np.complex128, ["A"])
np.iterable(x), np.iterable(n); np.apply_over_axes(np.sum, T, [0, 2]); np.broadcast(A, A[0], n).size
np.can_cast(x.dtype, np.float32); np.ediff1d(x, y[:2], x[0]); np.average(A, 0, returned=True)
np.average(x, weights=k + 1, returned=True); np.cov(A.T, aweights=k[: len(A)] + 1)
np.poly(x[:4].real); x[: len(x) // 6 * 6].reshape(3, -1, n).transpose(1, 0, 2).reshape(-1)
np.cov(x, y, fweights=k + 1, aweights=m + 1); np.choose(k, (x, y), mode="wrap")
np.unravel_index(k, A.shape, "F"); np.ravel_multi_index((k, k - 9), A.shape, "clip", "F")
np.put(x, k * 3, y, "wrap"); np.array_equal(x, x, True); np.split(x, np.sort(k)[::2])
np.histogramdd(A[:, :3].real, (2, 3, 4)); np.histogramdd((x.real, y.real), 3, density=True)
np.unique(A[:, :2].real, True, False, True, 0)
np.unique(M[:2], return_inverse=True, axis=1)[1].ravel()
np.intersect1d(x, y, return_indices=True); np.quantile(x.real / 2, [0.3, 0.5], method="nearest")
np.percentile(A.real, 40, axis=1, method="midpoint"); np.quantile(x.real / 2, 0.3, method="higher")
np.pad(A.real, (1, 2), "mean"); np.pad(x.real, n, "maximum"); np.pad(A.real, 1, "median")
np.zeros(n, [("a", "f4", 2), ("b", np.int8)])["a"]; [v.item() for v in np.nditer(A[::2].T)]
[(u * v).item() for u, v in np.nditer((A, A[0]), order="F")]; np.vectorize(abs, otypes=[complex])(x)
"""

HEAVY = """
np.linalg.solve(S, S[0]); np.linalg.inv(S); np.linalg.solve([S, S.T] * S, S)
np.linalg.det(S * T[:, :1, :1]); np.linalg.inv(S * 0); np.linalg.det(S)
np.linalg.slogdet(S).logabsdet; np.linalg.eigvalsh(S); np.linalg.svd(A)[1]
np.linalg.lstsq(A, A[:, 0])[0]; np.linalg.matrix_power(S, n); np.linalg.cholesky(S @ S.T.conj())
np.linalg.eig(S); np.abs(np.linalg.eigvals(S)).max(); np.linalg.eigvals(S + S.T)
np.linalg.eigvals(S).argmax(); np.roots(x[:4]); np.linalg.norm(A, 2); np.polyfit(k, x, n)
np.histogram(x, "auto"); np.kaiser(n + 3, 2); np.linalg.eigvals(S).max() > 1; np.fft.fft(x)
np.fft.irfft2(A); np.fft.fftshift(np.fft.fftfreq(len(x)))
scipy.linalg.lu_solve(scipy.linalg.lu_factor(S), S[0])
scipy.linalg.cho_solve(scipy.linalg.cho_factor(S @ S.T.conj()), S)
scipy.linalg.solve_banded((1, 1), A[:3] + 9, A[0]); scipy.linalg.expm(S / 50)
scipy.linalg.eigh(S, eigvals_only=True); float(scipy.linalg.norm(x)); scipy.linalg.toeplitz(x[:4])
scipy.fft.dct(x); scipy.fft.rfftn(A); scipy.fft.fftfreq(n + 3)
scipy.signal.lfilter(y[:3], [2, 1], x); scipy.signal.convolve2d(A, B[:2, :2], mode="same")
scipy.ndimage.uniform_filter(A, 3); scipy.spatial.distance.cdist(A, B)
"""

IMPORTS = """
import numpy as np
import scipy
from numpy.lib.stride_tricks import as_strided, sliding_window_view
"""


def calls_for(device):
    """Moving an array to an accelerator does not keep its order."""
    families = [ELEMENTS, MAKING, VIEWS, JOINS, CHOICES, STORES, REDUCTIONS, PRODUCTS, ORDERS]
    families.append(OPTIONS)
    calls = [
        call for family in [*families, *[HEAVY] * (device == "cpu")] for call in forms_in(family)
    ]
    return [
        c for c in calls if device == "cpu" or not ("F" in c and ("strides" in c or "flags" in c))
    ]


def _extremes(dtype):
    if dtype.kind in "iu":
        least, most = np.iinfo(dtype).min, np.iinfo(dtype).max
        return np.array([least, most, least + 1, most - 1, most // 2], dtype)
    return np.array([np.nan, np.inf, -np.inf, -0.0, 0.5], dtype)


def arguments(dtype, rows, columns, has_extremes=False):
    """Small whole numbers, so that the order of a sum does not matter, and perhaps others."""
    rng, length = np.random.default_rng(rows), rows * columns

    def numbers(*shape):
        kind, low = np.dtype(dtype).kind, -3 * (np.dtype(dtype).kind in "ifc")
        real, imag = rng.integers(low, 2 if kind == "b" else 6, (2, *shape))
        plain = (real + 1j * imag if kind == "c" else real).astype(dtype)
        extremes = rng.choice(_extremes(plain.dtype), shape)
        return np.where(rng.random(shape) < 0.3 * has_extremes, extremes, plain)

    given = {name: numbers(length) for name in "xy"} | {n: numbers(rows, columns) for n in "ABF"}
    return given | {
        "F": np.asfortranarray(given["F"]),
        "S": (numbers(rows, rows) + 40 * np.eye(rows)).astype(dtype),
        "T": numbers(3, rows, columns),
        "s": np.sort(given["x"]),
        "k": rng.integers(0, length, length),
        "j": rng.integers(0, min(rows, columns), rows + 2),
        "m": rng.random(length) < 0.5,
        "M": rng.random((rows, columns)) < 0.5,
        "n": 2,
    }


def check(call, device, dtype, shapes=((4, 7), (67, 45))):
    """Raises if they differ, unless NumPy does not take this type."""
    tree, samples = ast.parse(call), [arguments(dtype, *shape) for shape in shapes]
    names = sorted({getattr(node, "id", "") for node in ast.walk(tree)} & samples[0].keys())
    body = f"return {call}" if isinstance(tree.body[0], ast.Expr) else call
    function = function_from(f"{IMPORTS}\ndef program({', '.join(names)}):\n    {body}\n")
    compiled, counts = tr.jit(function, device=device), []
    for given in ([sample[name] for name in names] for sample in samples):
        try:
            with (
                contextlib.suppress(ArithmeticError, LookupError, ValueError),
                warnings.catch_warnings(action="ignore"),
            ):
                function(*copy.deepcopy(given))
        except (RuntimeError, TypeError):
            return
        agrees_on(device, compiled, *given)
        counts.append(tr.stats().compiled)
    if device == "cpu" and "squeeze()" not in call:
        assert counts[0] == counts[-1], "it was compiled again for other sizes"


def main(device, *dtypes):
    with using(device):
        for call in calls_for(device):
            for dtype in dtypes:
                try:
                    check(call, device, dtype)
                except BaseException as error:
                    if isinstance(error, KeyboardInterrupt):
                        raise
                    print(call, dtype, " ".join(repr(error).split())[:200], sep=" :: ", flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
