"""NumPy's functions of arrays give NumPy's results, in registers, in memory and at any length."""

import numpy as np
import pytest
import scipy.integrate
import scipy.linalg
from numpy import polynomial as series
from porting import TARGETS

import treadle as tr
from treadle import ode

RANDOM = np.random.default_rng(7)
ITEMS = 2


def apply(outputs, function, arrays, shapes: tr.Const):
    i = tr.index()
    given = [a[i] if shape is None else tr.vector(a[i], shape) for a, shape in zip(arrays, shapes)]
    for output, result in zip(outputs, function(i, *given), strict=True):
        assert np.shape(result) == output.shape[1:]
        output[i] = result


def assert_as_numpy(run, function, *arrays, kernel=tr.kernel, as_vectors=True, rtol=1e-10):
    """`function` takes the item's number and its row of each array, and gives arrays."""
    with np.errstate(all="ignore"):
        results = [function(i, *(array[i].copy() for array in arrays)) for i in range(ITEMS)]
    expected = tuple(np.array(column) for column in zip(*results))
    shapes = tuple(array.shape[1:] if as_vectors else None for array in arrays)
    outputs, copies = tuple(map(np.zeros_like, expected)), tuple(map(np.copy, arrays))
    actual = run(kernel(apply).over(ITEMS), outputs, function, copies, shapes)[0]
    for position, (got, wanted) in enumerate(zip(actual, expected)):
        np.testing.assert_allclose(got, wanted, rtol, rtol / 10, err_msg=f"result {position}")


def rearranging(i, v, m):
    cube = np.stack((m, 2 * m))
    return (
        *(np.flip(v), np.flip(m, 1), np.flipud(m), np.fliplr(m), np.rot90(m), np.rot90(m, -1)),
        *(np.roll(v, i - 3), np.roll(m, 1), np.roll(m, (1, -i), (0, 1)), np.roll(m, 2, axis=-1)),
        *(cube.transpose(2, 0, 1), np.swapaxes(cube, 0, -1), np.moveaxis(cube, 0, -1), cube.mT),
        *(np.expand_dims(m, (0, 2)), np.squeeze(m[:, None], 1), np.atleast_2d(v), m.T.ravel()),
        *(m.reshape(-1), v.reshape(2, -1), m.flatten(), np.broadcast_to(v, (2, len(v)))),
        *(np.diag(m, 1), np.diag(v, -1), np.diagonal(cube, 0, 1, 2), np.triu(m, 1), np.tril(m)),
    )


def joining(i, v, m):
    return (
        *(np.append(v[1:], 0.5), np.append(m, m[:1], axis=0), np.concatenate((m, -m), axis=1)),
        *(np.r_[v[3:], -v[:3], i, 1:4, 0:1:3j], np.c_[v, 2 * v], np.stack([v, -v], axis=-1)),
        *(np.hstack((m, m)), np.vstack((v, v)), np.column_stack((m, m[:, 0])), np.array([v, -v])),
        *(np.block([[m, m], [-m, m]]), np.concatenate(np.split(v, 2)[::-1])),
        *(*np.array_split(v, 4), *np.split(m, [1], axis=1), np.concatenate((v[:0], v))),
        *(
            np.insert(v, i + 1, 9),
            np.insert(m, -1, 7, axis=1),
            np.delete(v, i),
            np.delete(v, [0, 2]),
        ),
    )


def extending(i, v, m):
    return (
        *(np.tile(v, 2), np.tile(m, (2, 1)), np.repeat(v, 2), np.repeat(m, 2, axis=0)),
        *(np.repeat(v[:3], [2, 0, 1]), np.kron(m, np.eye(2)), *np.meshgrid(v, v[:2])),
        *(np.pad(v, 1), np.pad(m, ((1, 0), (1, 2)), constant_values=(3, 4)), np.pad(m, 1, "edge")),
        *(np.pad(v, (7, 2), "wrap"), np.pad(v, 7, "reflect"), np.pad(v, (1, 8), "symmetric")),
        *(np.arange(0, 1, 0.25), np.logspace(0, 1, 3), np.linspace(0, i, len(v))),
        np.fromfunction(lambda r, c: r - 2 * c, (2, 3)),
    )


def masking(i, v, m):
    a, b, c, d, e = -v, v.copy(), m.copy(), v * 1, m + 0
    a[v > 0.3] = 0
    b[v < 0] *= 2
    b[v > 0] = np.sqrt(v[v > 0]) + a[v > 0]
    c[m < 0] = np.arange(np.count_nonzero(m < 0))
    c[1, m[0] > 0] = -1
    c[m[:, 0] > 0] += 1
    e[:, m[0] > 0] = 5
    d[d > 0] = d[d > 0][::-1]
    chosen, packed = v[v > 0], np.zeros(len(v))
    packed[: len(chosen)] = chosen
    return (
        *(a, b, c, d, e, packed, v[v > 0].sum(), np.mean(v[v < 0] ** 2), v[v < 0].max()),
        *(m[m > 9].prod(), np.std(m[m < 1]), m[m[:, 0] > -9].sum(0), np.where(v > 0)[0].sum()),
        *(np.flatnonzero(m > 0)[0], np.nonzero(m > 0)[1][-1], np.unique(v > 0) * 1),
    )


def gathering(i, v, m):
    order, rows, a, b, c = np.argsort(v), np.array([1, 0, 1]), v.copy(), m.copy(), v * 0
    a[order] = a
    a[[0, 0, i + 1]] += 1
    b[rows, [0, 2, i]] = v[:3]
    b[:, [2, 0]] = b[:, :2] * 2
    b[[1, 0]] = b[[0, 1]]
    np.add.at(c, [0, 0, i], v[:3])
    np.fill_diagonal(b, 3)
    cube = np.stack((m, 2 * m))
    return (
        *(a, b, c, v[order], m[:, rows], m[rows, rows + 1], cube[0, :, rows], cube[:, rows, 1]),
        *(m[np.ix_(rows, [2, 0])], np.take(m, [5, -1]), np.take(v, [-9, 99], mode="wrap")),
        *(
            np.take_along_axis(m, np.argsort(m), 1),
            np.array(np.unravel_index(np.argmax(m), m.shape)),
        ),
    )


def choosing(i, v, m):
    out = np.zeros_like(v)
    np.multiply(v, 2, out=out)
    return (
        *(np.select([v > 0.3, v < -0.3], [-v, 2], 7.0), np.select([i > 0, True], [v[0], 0.5]), out),
        np.piecewise(v, [v < 0, v > 1], [lambda x: -x, 4, np.sin]),
        *(np.choose((v > 0) * 1, [v, -1]), np.isin(np.rint(v), [0, 1]), np.array_equal(v, v * i)),
        *(np.digitize(v, [-1, 0, 1]), np.bincount((v > 0) * 2, v, minlength=3)),
        *(
            np.subtract.outer(v, m[0]),
            np.maximum.reduce(m),
            np.hypot.reduce(v),
            np.add.reduce(m, 1),
        ),
        *(np.logical_and.reduce((i > 0, v[0] < 9)), np.minimum.accumulate(v)),
    )


def ordering(i, v, m):
    ties, own = np.rint(v), m.copy()
    ties[1] = np.nan
    own.sort(axis=0)
    return (
        *(np.sort(ties), np.argsort(ties, stable=True), np.sort(m), np.sort(m, None), own),
        *(m.argsort(0), np.median(v), np.median(m, axis=1), np.median(ties), np.nanmedian(ties)),
        *(np.percentile(v, 30), np.quantile(m, [0.2, 1], axis=0), np.nanpercentile(ties, 75)),
    )


def reducing(i, v, m):
    holes = np.where(m > 0.5, np.nan, m)
    holes[0], holes[1, 0] = np.nan, -1
    return (
        *(np.nansum(holes), np.nanprod(holes, 0), np.nanmean(holes, 1), np.nanvar(holes, ddof=1)),
        *(np.nanstd(holes, 1), np.nanmin(holes, 1), np.nanmax(holes), np.nanargmin(holes)),
        *(np.nanargmax(holes[1:]), np.nancumsum(holes, 1), m.sum((0, 1)), m.max(1, keepdims=True)),
        *(np.ptp(v), np.average(m, 1, m[0] ** 2), np.cov(m), np.corrcoef(v, v**3), np.cov(v)),
        *(np.linalg.norm(m, axis=0, keepdims=True), np.sum(v > 0, dtype=np.float32)),
    )


def running(i, v, m):
    x = np.cumsum(v**2 + 0.1)
    return (
        *(m.cumsum(0), np.cumprod(m, 1), np.cumsum(m > 0), np.diff(v, 2), np.diff(m, axis=0)),
        *(np.diff(v, prepend=0, append=v[:2]), np.gradient(v, 0.5), *np.gradient(m)),
        *(np.gradient(v, x, edge_order=2), np.gradient(v, x), np.trapezoid(v, x), np.trapezoid(m)),
        *(np.convolve(v, [1, -2, 1], "same"), np.convolve(v[:2], v), np.correlate(v, v[:4])),
        *(np.correlate(v[:2], v, "same"), np.convolve(v[:4], v, "same")),
    )


def lesser(i, v, m):
    return (
        *(*np.histogram(v, 3), np.histogram(v, [-1, 0, 2], weights=v**2, density=True)[0]),
        *(np.unwrap(3 * v), np.ediff1d(m), np.argwhere(m > 0)[0], np.extract(m > 0, m)[0]),
        *(np.partition(v, 2)[2], m[np.triu_indices(2, 1, 3)], m[np.diag_indices(2)], np.tri(2, 3)),
        *(np.vander(v[:3]), np.geomspace(1, 8, 4), np.indices((1, 2)), np.dstack((v, -v))),
        *(np.resize(v, (2, 2)), np.trace(m, 1), np.ravel_multi_index((i, [0, 2]), (2, 3))),
        *(np.max(v[:i], initial=0.1), m.sum(1, where=m > 0, initial=2), m.mean(where=m < 0)),
        *(*np.divmod(v, 0.3), np.ones_like(v, shape=2)),
    )


def multiplying(i, v, m):
    cube, w = np.stack((m, m**2)), m[0]
    return (
        *(np.einsum("ij,j", m, w), np.einsum("ij,kj->ki", m, m), np.einsum("ii", m @ m.T)),
        *(
            np.einsum("...j,...j->...", cube, m),
            np.einsum("ij->ji", m),
            np.einsum("i,i,->", v, v, 2),
        ),
        *(np.einsum("ii->i", m @ m.T), np.einsum("aij,aik,k->j", cube, cube, w), cube @ w),
        *(cube @ m.T, m[:, 0] @ cube, np.dot(m.T, cube), np.inner(m, m), np.tensordot(cube, m)),
        *(np.tensordot(cube, cube, ([0, 2], [0, 2])), np.vecdot(m, w), np.outer(m, v[:2])),
        *(np.cross(m[:, :3], w[:3]), np.linalg.multi_dot([m, m.T, m]), np.vdot(m, m)),
    )


def optioning(i, v, m):
    a, b, c, counts = np.empty_like(v), np.zeros(len(m), order="C"), v.copy(order="C"), v > 0
    np.clip(np.cumsum(v, out=a), -1, 1, out=a)
    np.dot(m, m.sum(axis=0, out=None), out=b)
    np.copyto(c, 7, where=v < 0)
    np.putmask(c, v > 1, [1, 2])
    np.put(c, [0, -1], [5, 6])
    turned = m.copy().T
    np.ascontiguousarray(c)[1], np.ascontiguousarray(c[::2])[1] = 8, 9
    turned.flat[:: len(m) + 1] = 0
    with np.errstate(all="ignore"):
        shares = np.divide(3, counts + 0, out=np.ones(len(v)), where=counts)
    return (
        *(a, b, c, turned, shares, m.flatten("F"), v.reshape((2, -1), order="F"), m.flat[-2]),
        *(np.array(v, copy=True), v.astype(float, copy=False), np.var(counts, dtype=float)),
        *(np.linspace(-3, 3, 5, dtype=int), *np.linspace(m[0], i, 3, retstep=True), m.nbytes),
        *(np.mgrid[:2, 0:1:3j], np.ogrid[:2, :3][1], v[np.s_[1:3]], np.diagflat(m[:2, :2])),
        *(
            np.isposinf(v * np.inf),
            np.fix(v),
            np.isscalar(v[0]),
            np.issubdtype(v.dtype, np.floating),
        ),
    )


POSITIVE_PART = np.vectorize(lambda x: x if x > 0 else 0.0)


def mapping(i, v, m):
    _, first, inverse, counts = np.unique(v > 0, True, True, True)
    return (
        *(POSITIVE_PART(v), np.apply_along_axis(np.diff, 0, m), np.lexsort((v, v > 0))),
        *(np.fromiter((x * x for x in v), float), np.array([v * x for x in m[0]])),
        *(np.std([abs(x) for x in v]), np.lib.stride_tricks.sliding_window_view(m, 2, 0)),
        *(first.sum(), inverse, counts.max(), *np.broadcast_arrays(v[:2, None], v)),
        *(np.polyder(v, 2), np.polyint(v), series.polynomial.polyval(v, m[0])),
        *(series.chebyshev.chebval(v, m[0]), series.legendre.legval(v[0], m[0])),
        *(series.hermite.hermval(v, [1, 2, 3]), *series.legendre.leggauss(3)),
    )


def transforming(i, v, m):
    z = np.fft.ifft(v * np.hanning(len(v)), 8, norm="ortho")
    half = np.fft.rfft(m, axis=0)
    return (
        *(z.real, z.imag, np.fft.fftshift(np.fft.fft(v)).imag, half.imag, np.blackman(5)),
        *(np.fft.irfft(half, len(m), 0), np.fft.fftfreq(len(m), 0.5), np.fft.rfftfreq(len(v))),
    )


FORMS = ("registers", "memory", "any length", "interpreted")
# Compiling is slow, so only `TREADLE_TEST_TARGETS=all` tries every group in every form.
USUAL = {
    rearranging: ("any length",),
    joining: ("registers", "interpreted"),
    extending: ("memory",),
    masking: ("registers", "any length", "interpreted"),
    gathering: ("registers", "interpreted"),
    choosing: ("registers", "interpreted"),
    ordering: ("registers",),
    reducing: ("registers",),
    running: ("registers",),
    lesser: ("registers",),
    multiplying: ("registers",),
    optioning: ("registers", "interpreted"),
    mapping: ("registers",),
    transforming: ("registers",),
}


def samples(n, columns):
    v, m = RANDOM.normal(size=(ITEMS, n)), RANDOM.normal(size=(ITEMS, 2, columns))
    v[:, :2], m[:, 0, :2] = (0.7, -0.7), (0.6, -0.6)  # Each sign occurs.
    return v, m


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore::RuntimeWarning:numpy", "ignore:.*(slice|NaN)")
@pytest.mark.parametrize(
    ("group", "form"),
    [(group, form) for group in USUAL for form in (FORMS if TARGETS == "all" else USUAL[group])],
)
def test_functions_of_arrays(run, monkeypatch, group, form):
    monkeypatch.setenv("TREADLE_INTERPRET", str(int(form == "interpreted")))
    sizes = (6, 3) if form in ("registers", "interpreted") else (18, 17)
    assert_as_numpy(run, group, *samples(*sizes), as_vectors=form in ("registers", "memory"))


def factorising(i, a, b):
    square = np.conj(a.T) @ a + np.eye(a.shape[1])
    values, vectors = np.linalg.eigh(square)
    u, s, vh = np.linalg.svd(a)
    thin = np.linalg.svd(a.T, full_matrices=False)
    return (
        *(np.linalg.cholesky(square), *np.linalg.qr(a), np.linalg.qr(a.T, "complete").Q),
        *(values, vectors * values @ np.conj(vectors.T), s, np.conj(u.T) @ u),
        *(u[:, : len(s)] * s @ vh, thin.U * thin.S @ thin.Vh, *np.linalg.lstsq(a, b)),
    )


def measuring(i, a, b):
    square, flat = a[: a.shape[1]], np.outer(b, a[0])
    return (
        *(np.linalg.lstsq(a.T, a[0])[0], np.linalg.pinv(flat), np.linalg.matrix_rank(flat)),
        *(np.linalg.eigvalsh(square, "U"), *np.linalg.slogdet(square), np.linalg.cond(a)),
        *(np.linalg.norm(a, 1), np.linalg.norm(a, "nuc"), np.linalg.matrix_power(square, 5)),
        *(np.linalg.matrix_power(square, i - 1), np.polyfit(b.real, b.real**3, 1)),
    )


@pytest.mark.slow
@pytest.mark.parametrize(
    ("group", "shape", "dtype", "interpreted"),
    [
        (factorising, (3, 2), complex, False),
        (factorising, (3, 2), np.float32, True),
        (measuring, (3, 2), float, False),
        *[(factorising, (7, 5), complex, False), (factorising, (19, 17), float, False)]
        * (TARGETS == "all"),
    ],
)
def test_linear_algebra(run, monkeypatch, group, shape, dtype, interpreted):
    monkeypatch.setenv("TREADLE_INTERPRET", str(int(interpreted)))
    a, b = (RANDOM.normal(size=(ITEMS, *own, 2)) @ [1, 1j] for own in (shape, shape[:1]))
    arrays = [(x if dtype is complex else x.real).astype(dtype) for x in (a, b)]
    rtol = 2e-3 if dtype is np.float32 else 1e-9
    assert_as_numpy(run, group, *arrays, as_vectors=False, rtol=rtol)


def as_in_scipy(i, a, b):
    square = a @ a.T + np.eye(len(a))
    both = np.stack((a, square))
    return (
        *(scipy.linalg.expm(a * 10.0 ** (1 - 4 * i)), scipy.linalg.solve(a, b)),
        *(scipy.linalg.solve_triangular(a, square), scipy.linalg.cholesky(square)),
        *(scipy.linalg.cho_solve(scipy.linalg.cho_factor(square), b), scipy.linalg.det(a)),
        *(scipy.integrate.cumulative_trapezoid(a, b, initial=0), scipy.integrate.trapezoid(b)),
        *(a[np.triu_indices_from(a, 1)], a[np.tril_indices_from(a)], a[np.diag_indices_from(a)]),
        *(np.linalg.inv(both), np.linalg.solve(both, b), np.linalg.vector_norm(a, ord=1)),
    )


@pytest.mark.slow
def test_scipys_linear_algebra(run):
    arrays = RANDOM.normal(size=(ITEMS, 3, 3)), RANDOM.normal(size=(ITEMS, 3))
    assert_as_numpy(run, as_in_scipy, *arrays)


def test_functions_under_one_decorator_get_their_own_code(run):
    @tr.kernel
    def once(out, function, a):
        out[:] = function(a)

    a = np.array([[2.0, 1], [1, 3]])
    for function in (scipy.linalg.cholesky, scipy.linalg.inv, scipy.linalg.expm):
        np.testing.assert_allclose(run(once.over(1), 0 * a, function, a)[0], function(a))


def smooth_results(m):
    """None of these depends on the signs that a factorisation chooses."""
    square = m.T @ m + np.eye(m.shape[1])
    values, vectors = np.linalg.eigh(square + np.diag(np.arange(m.shape[1])))
    parts = (np.linalg.cholesky(square), values, vectors**2, np.linalg.lstsq(m, m[:, 0] + 1)[0])
    return np.concatenate([part.ravel() for part in (*parts, np.linalg.qr(m).R ** 2)])


@pytest.mark.exhaustive
def test_factorisations_have_derivatives_even_at_a_diagonal_matrix(run):
    def slopes(out, points, direction):
        i = tr.index()
        out[i] = tr.jvp(smooth_results, (points[i],), (direction,))[1]

    points, way = np.array([RANDOM.normal(size=(3, 2)), np.eye(3, 2)]), RANDOM.normal(size=(3, 2))
    wanted = [
        (smooth_results(m + 1e-6 * way) - smooth_results(m - 1e-6 * way)) / 2e-6 for m in points
    ]
    got = run(tr.kernel(slopes).over(2), np.zeros_like(wanted), points, way)[0]
    np.testing.assert_allclose(got, wanted, 1e-6, 1e-7)


def assert_solves_as_scipy(device, f, y0, p, method):
    from scipy.integrate import solve_ivp

    y = ode.solve(f, (0, 1), y0, p, method=method, rtol=1e-8, atol=1e-8, device=device).y
    wanted = solve_ivp(lambda t, y: np.ravel(f(t, y, p)), (0, 1), y0, rtol=1e-11, atol=1e-11).y
    np.testing.assert_allclose(np.reshape(tr.to(y, "cpu"), (-1, len(y0)))[-1], wanted[:, -1], 1e-5)


@pytest.mark.exhaustive
def test_a_stiff_right_side_may_use_them(device):
    def f(t, y, p):
        rate = p * np.diff(np.pad(y, 1), 2) + np.subtract.outer(y, y).mean(0) - np.flip(y)
        rate[y > 0.3] -= (y[y > 0.3] - 0.3) ** 2
        rate += np.roll(y.reshape(2, 2), 1, axis=0).ravel() + np.r_[y[1:], np.nanmax(y)]
        for k in range(len(y)):
            rate[k] += np.dot(y[:k], y[:k]) + y[y > 0.2].cumsum().sum() * 0
        return rate + 1

    assert_solves_as_scipy(device, f, np.linspace(0.1, 0.6, 4), 30.0, "rodas5p")


@pytest.mark.slow
def test_what_sympy_prints_is_a_right_side(device):
    import sympy as s

    t, x, v, k = s.symbols("t x v k")
    force = s.Piecewise((-x, (x > 0) & (v < 5)), (-k * x, True)) - s.Max(x, v, 0) - s.Min(x, 1)
    force += s.Heaviside(t - 0.5) * s.erf(x) + s.besselj(0, v) + s.digamma(2 + x**2) / s.gamma(k)
    f = s.lambdify((t, (x, v), k), s.Matrix([v, force]), cse=True)
    assert_solves_as_scipy(device, f, [1.0, 0.0], 2.0, "rodas5p")


@pytest.mark.parametrize(
    ("function", "exception", "words"),
    [
        (lambda a: np.linalg.cholesky(-a)[0, 0], np.linalg.LinAlgError, "positive definite"),
        (lambda a: np.linalg.eigvalsh(a[:2])[0], np.linalg.LinAlgError, "square"),
        (lambda a: np.split(a, 2)[0][0, 0], ValueError, "equal division"),
        (lambda a: np.nanargmax(a * np.nan), ValueError, "All-NaN"),
        (lambda a: a[a > 5].max(), ValueError, "empty"),
        (lambda a: a[0, [0, 3]].sum(), IndexError, "index 3 is out of bounds for axis 1"),
        (lambda a: a[0][a[0, : int(a[0, 0])] > 0].sum(), IndexError, "mask does not match"),
        (lambda a: a.reshape(2, -1)[0, 0], ValueError, "cannot reshape"),
        (lambda a: np.flip(a, 2)[0, 0], tr.CompileError, "no axis 2"),
        (lambda a: np.pad(a, 1, "empty")[0, 0], tr.CompileError, "no mode"),
        (lambda a: np.einsum("ij,j->k", a, a[0])[0], tr.CompileError, "no operand has"),
        (lambda a: np.sort(a, order="x")[0, 0], tr.CompileError, "no parameter `order`"),
        (lambda a: np.linalg.svd(a[0])[1][0], tr.CompileError, "one matrix"),
        (lambda a: np.linalg.eig(a)[0][0], tr.CompileError, "`eig` cannot be called"),
        (lambda a: np.add.reduceat(a, [3])[0, 0], IndexError, "out of bounds"),
    ],
)
def test_errors_are_at_the_users_line(function, exception, words):
    @tr.kernel
    def call(out, a):
        out[tr.index()] = function(a)

    with pytest.raises(exception, match=words) as raised:
        call(np.zeros(1), np.eye(3))
    text = "".join((str(raised.value), *getattr(raised.value, "__notes__", ())))
    assert f'{__file__}", line {function.__code__.co_firstlineno}' in text
    assert text.count('File "') == 1


def test_totals_of_segments_and_sets():
    def summary(a):
        return np.add.reduceat(a, [0, 2, 1]) + np.intersect1d(a, a[1:] * 2).sum()

    @tr.kernel
    def call(out, a):
        out[tr.index()] = summary(a[tr.index()])

    out, a = np.empty((2, 3)), np.arange(10.0).reshape(2, 5)
    call.over(2)(out, a)
    np.testing.assert_array_equal(out, [summary(row) for row in a])
