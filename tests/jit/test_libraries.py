"""SciPy's and Python's libraries in host code, as scripts use them."""

import itertools
import logging
import random

import numpy as np
import pytest
from projects import Project

import treadle as tr

interpolate, linalg, ndimage, optimize, signal, stats = (
    pytest.importorskip(f"scipy.{name}")
    for name in ("interpolate", "linalg", "ndimage", "optimize", "signal", "stats")
)

_RNG = np.random.default_rng(0)
X, Y, IMAGE = _RNG.random(60), _RNG.random(60), _RNG.random((12, 12))
PRIOR, CURVE = stats.beta(2, b=5, scale=2), np.poly1d([1.0, 2, 3])
LOG = logging.getLogger(__name__)


def measurements(image):
    labels, count = ndimage.label(image > 0.8)
    return (
        ndimage.center_of_mass(image, labels, np.arange(1, count + 1)),
        ndimage.maximum_position(image, labels, range(1, count + 1)),
        ndimage.center_of_mass(image, labels, np.arange(0)),
    )


def test_a_routine_gives_as_many_results_as_there_are_labels(agrees_on_cpu):
    assert len(agrees_on_cpu(measurements, IMAGE)[0]) > 4


def test_a_flag_may_decide_the_form_of_a_result(agrees_on_cpu):
    compiled = tr.jit(lambda a, vectors: np.linalg.svd(a, compute_uv=vectors))
    for flag in (False, True):
        agrees_on_cpu(compiled, IMAGE, flag)


def test_a_result_of_another_form_is_an_error():
    density = tr.jit(lambda x: stats.multivariate_normal.pdf(x, x[0] * 0))
    np.testing.assert_allclose(density(IMAGE), density.__wrapped__(IMAGE))
    with pytest.raises(NotImplementedError, match="0 axes, where the compiled code expects 1"):
        density(IMAGE[:1])


def filters(x, rate, order):
    b, a = signal.butter(order, [5 / rate, 15 / rate], "band")
    sections = signal.butter(order, 20, fs=rate, output="sos")
    state = signal.lfilter_zi(b, a) * x[0]
    return signal.filtfilt(b, a, x), signal.sosfilt(sections, x), signal.lfilter(b, a, x, zi=state)


def levels(x):
    return linalg.eigh_tridiagonal(x, -np.ones(len(x) - 1), eigvals_only=True)


def least_squares(a):
    return linalg.lstsq(a[:, :3], a[:, 3]), linalg.lstsq(a[:3], a[3, :3])


def filtered_into(image):
    out = np.empty_like(image)
    ndimage.sobel(image, output=out)[0] = 1
    return out, linalg.fractional_matrix_power(image, 0.5)


def solution_or_none(a):
    try:
        return np.linalg.solve(a, np.ones(len(a)))
    except np.linalg.LinAlgError:
        return None


def curves(x, y):
    spline = interpolate.CubicSpline(np.sort(x), y, bc_type="natural")
    line = interpolate.interp1d(x, y, bounds_error=False, fill_value=(0, 1))
    at = 1.2 * y - 0.1
    return spline(at, 1), line(at), interpolate.Akima1DInterpolator(np.sort(x), y)(at)


def beyond_the_samples(x, y):
    return interpolate.interp1d(x, y, "cubic")(y + 1)


def searches(cost):
    root = optimize.bisect(lambda x: x**3 - cost[0, 0], 0, 3)
    return root, optimize.linear_sum_assignment(cost)


def inference(x):
    interval = stats.t.interval(0.95, len(x) - 1, loc=x.mean(), scale=stats.sem(x))
    own = stats.norm(loc=1, scale=2)
    return interval, own.cdf(x), PRIOR.logpdf(x), PRIOR.ppf(x), stats.norm.pdf(x=x, scale=2)


def polynomials(x, y):
    p = np.poly1d(np.polyfit(x, y, 2))
    q = (2 * p * CURVE - p**2 / 3).integ()
    padded = np.poly1d([0, 0, 1, 2])
    return q(x), q.coeffs, q[1], p.deriv(3).c, padded.order, np.roots(padded)


def columns(x):
    places, rows = zip(*[(n, x[n : n + 2]) for n in range(len(x) - 1) if x[n] > 0.5])  # noqa: B905
    return np.array(places), np.array(rows)


def no_columns(x):
    return len(list(zip(*[(each, each) for each in x if each > 2])))  # noqa: B905


def flat(image):
    return np.bincount((image > 0.5).flat, weights=image.flat), np.concatenate((image.flat, [1]))


def runs(x):
    lengths = [(key, len(list(group))) for key, group in itertools.groupby(x, lambda v: int(2 * v))]
    return lengths, [a + b for a, b in itertools.zip_longest(x[:3], x[:5], fillvalue=0.5)]


def bases(text, codes):
    complement = text.translate(str.maketrans("ACGT", "TGCA"))
    return complement, sum(1 for code in codes if code in b"GC"), codes[:2] == b"GA"


def draws(x):
    rng = random.Random(1)
    picked = rng.sample(range(len(x)), 3), rng.sample(range(len(x)), 7)
    return picked, rng.choices(x, k=2), rng.choices(range(len(x)), x, k=5), rng.random()


def _grown(x):
    if len(x) < 2:
        return {"count": len(x)}
    return {"split": x[0], "low": _grown(x[1:][x[1:] < x[0]]), "high": _grown(x[x > x[0]])}


def tree_of_dicts(x):
    node = tree = _grown(x)
    while "count" not in node:
        node = node["low"] if node["split"] > 0.5 else node["high"]
    return tree, x[node["count"]]


_CASES = [
    (filters, X, 100.0, 2),
    (levels, X),
    (least_squares, IMAGE),
    (filtered_into, IMAGE),
    (solution_or_none, np.ones((3, 3))),
    (solution_or_none, IMAGE),
    (curves, X, Y),
    (beyond_the_samples, X, Y),
    (searches, IMAGE),
    (inference, X),
    (polynomials, X, Y),
    (columns, X),
    (columns, X / 4),
    (no_columns, X),
    (flat, IMAGE),
    (runs, X),
    (bases, "GATTACA", b"GATTACCA"),
    pytest.param((draws, X), marks=pytest.mark.exhaustive),
    (tree_of_dicts, X),
]


@pytest.mark.parametrize("case", _CASES, ids=lambda case: case[0].__name__)
def test_against_python(agrees_on_cpu, case):
    agrees_on_cpu(*case)


_FAMILIES = {
    "norm": ((), "pdf logpdf cdf logcdf sf ppf"),
    "uniform": ((), "pdf cdf sf ppf"),
    "expon": ((), "logpdf cdf sf ppf"),
    "cauchy": ((), "pdf"),
    "weibull_min": ((1.5,), "pdf cdf sf ppf"),
    "lognorm": ((0.7,), "pdf cdf sf ppf"),
    "gamma": ((2.5,), "logpdf cdf sf"),
    "chi2": ((3.0,), "pdf sf"),
    "beta": ((2.0, 0.5), "logpdf"),
    "t": ((4.0,), "pdf"),
    "poisson": ((2.5,), "pmf logpmf"),
    "binom": ((3.0, 0.3), "pmf"),
}


@pytest.mark.parametrize(
    "family",
    [
        pytest.param(name, marks=[pytest.mark.exhaustive] * (name not in ("expon", "t", "binom")))
        for name in _FAMILIES
    ],
)
def test_distributions_in_a_kernel(family, run):
    shapes, names = _FAMILIES[family]
    dist, methods = getattr(stats, family), tuple(names.split())

    @tr.kernel
    def evaluate(out, x, shapes, rest):
        i = tr.index()
        for n, method in enumerate(methods):
            out[i, n] = getattr(dist, method)(x[i], *shapes, *rest)

    x = np.array([-3, 0, 0.25, 0.5, 1, 2, 3, 4, 30, np.nan])
    rests = [(0.0, 1.0), (0.5, 2.0), (0.0, -1.0)] if hasattr(dist, "pdf") else [(0.0,), (1.0,)]
    for own, rest in itertools.product((shapes, tuple(-each for each in shapes)), rests):
        out = run(evaluate.over(len(x)), np.zeros((len(x), len(methods))), x, own, rest)[0]
        with np.errstate(all="ignore"):
            wanted = [getattr(dist, method)(x, *own, *rest) for method in methods]
        np.testing.assert_allclose(out.T, wanted, 1e-11)


def test_gradients_through_distributions_and_polynomials():
    def loss(p):
        return stats.gamma.logpdf(X - 0.001, p[0], scale=p[1]).sum() + np.poly1d(p)(Y).sum()

    p = np.array([1.5, 0.7])
    wanted = [(loss(p + step) - loss(p - step)) / 2e-6 for step in 1e-6 * np.eye(2)]
    np.testing.assert_allclose(tr.grad(loss)(p), wanted, 1e-6)


def test_logging_and_numpys_assertions(caplog):
    @tr.jit
    def checked(x, y):
        LOG.warning("%d samples", len(x))
        np.testing.assert_allclose(x, y, atol=0.1)

    checked(X, X + 0.01)
    assert caplog.messages == ["60 samples"]
    with pytest.raises(AssertionError, match="Not equal to tolerance"):
        checked(X, Y)


def test_a_tree_of_tuples_is_refused():
    def grown(n):
        return (grown(n - 1), grown(n - 2)) if n > 0 else None

    with pytest.raises(tr.CompileError, match="recursion"):
        tr.jit(lambda x: grown(len(x)))(X)


@pytest.mark.exhaustive
def test_cached_code_imports_what_it_names(tmp_path):
    project = Project(tmp_path)
    project.write(
        "main.py",
        """
        from scipy import stats

        @tr.jit
        def fitted(x):
            return np.poly1d(x), stats.t.sf(x[0], 3)

        p, tail = fitted(np.array([0.0, 2.0, 1.0]))
        assert isinstance(p, np.poly1d) and p == np.poly1d([2, 1]) and tail == 0.5
        """,
    )
    project.run()
    project.run(TREADLE_NO_COMPILE="1")
