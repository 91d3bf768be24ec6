"""SciPy's routines, and NumPy's polynomial objects, give in a kernel what they give in Python."""

import math

import numpy as np
import pytest
from language.test_numpy_library import ITEMS, assert_as_numpy
from scipy import fft, fftpack, integrate, interpolate, linalg, ndimage, optimize, signal
from scipy.spatial import distance

import treadle as tr

RANDOM = np.random.default_rng(3)
KNOTS = np.linspace(-1, 1, 9)
CUBIC, QUADRATIC = (interpolate.splrep(KNOTS, np.sin(3 * KNOTS), k=k) for k in (3, 2))
DESCENDING, FITTED = np.poly1d([1, -2, 3]), np.polynomial.Chebyshev.fit(KNOTS + 3, KNOTS**3, 3)
FACTORS = linalg.lu_factor(RANDOM.normal(size=(3, 3)))
slow = pytest.mark.exhaustive


def waves(i, v, m):
    return (
        *(signal.square(9 * v, 0.3), signal.sawtooth(9 * v), signal.sawtooth(9 * v[0], 0.5)),
        *(signal.chirp(v, 1, 2, 3), signal.chirp(v[0], 1, 2, 3, "log", 20)),
        *(signal.chirp(v[1], 1, 2, 3, "quadratic"), DESCENDING(v), FITTED(v[0])),
    )


def splines_and_rules(i, v, m):
    x = np.cumsum(v * v + 0.1)
    return (
        *(interpolate.splev(v[0], CUBIC), interpolate.splev(3 + v[1], QUADRATIC, 1)),
        *(interpolate.splev(-4.0, CUBIC, ext=3), interpolate.splev(v[2] / 4, CUBIC, der=2)),
        *(integrate.simpson(v, x=x), integrate.simpson(v[1:], dx=0.5), integrate.simpson(v[:2])),
    )


def filters(i, v, m):
    weights = m[:2, :3]
    return (
        *(ndimage.laplace(m, mode="wrap"), ndimage.convolve(m, weights, mode="constant")),
        *(ndimage.convolve1d(m, [1, -2, 4], 0), ndimage.correlate1d(v, [1.0, 3], mode="nearest")),
        *(signal.convolve2d(m, weights, "same"), signal.convolve2d(m, weights, "valid")),
        *(signal.convolve2d(m, weights, boundary="symm"), signal.convolve(v[:3], v, "same")),
    )


def transforms(i, v, m):
    return (
        *(fft.fft(v), fft.irfft(fft.rfft(v) * 2), fftpack.ifft(v[1:]), fftpack.diff(v)),
        *(fftpack.diff(v, 2, 5.0), fftpack.diff(v[1:], order=-1)),
    )


def matrices(i, v, m):
    return (
        *(linalg.lu_solve(FACTORS, v[:3]), linalg.lu_solve(FACTORS, v[:3], 1)),
        *(linalg.block_diag(m, v[0]), linalg.toeplitz(v), distance.cdist(m, m[:2])),
        distance.squareform(distance.pdist(m)),
    )


def roots(i, v, m):
    def kepler(anomaly, mean):
        return anomaly - 0.6 * np.sin(anomaly) - mean

    return (
        optimize.brentq(lambda x: math.sin(3 * x) + x / 9 - v[0] / 9, -20, 21),
        optimize.newton(kepler, v[1], args=(v[1],)),
        optimize.newton(kepler, 0.0, lambda x, _: 1 - 0.6 * np.cos(x), (v[1],)),
        optimize.fsolve(lambda x: [x[0] ** 3 + x[0] - v[2], x[1] - x[0] ** 2], [0.5, 0.5]),
        optimize.fsolve(kepler, 1.0, v[3]),
    )


def integrals(i, v, m):
    return (
        integrate.quad(lambda x, c: math.exp(-c * x * x), v[0], -math.inf, args=(2,))[0],
        integrate.quad(lambda x: abs(x - v[1]) + 1 / math.sqrt(x), 0, 2)[0],
    )


@pytest.mark.slow
@pytest.mark.parametrize(
    "function",
    [
        waves,
        roots,
        *(
            pytest.param(each, marks=slow)
            for each in (splines_and_rules, filters, transforms, matrices, integrals)
        ),
    ],
)
def test_results(run, function):
    arrays = RANDOM.normal(size=(ITEMS, 6)), RANDOM.normal(size=(ITEMS, 4, 3))
    assert_as_numpy(run, function, *arrays, rtol=1e-7 if function in (roots, integrals) else 1e-10)


@slow
def test_roots_and_integrals_have_derivatives(run):
    def found(c):
        def cubic(x):
            return x**3 - c

        area = integrate.quad(lambda x: x * c, 0, c)[0]
        return optimize.brentq(cubic, 0, 9), optimize.fsolve(cubic, 1.5)[0], area

    @tr.kernel
    def slopes(out):
        out[tr.index()] = tr.jvp(found, (8.0 + tr.index(),), (1.0,))[1]

    np.testing.assert_allclose(run(slopes.over(1), np.zeros((1, 3)))[0], [[1 / 12, 1 / 12, 96]])


def test_no_root_raises():
    @tr.kernel
    def search(out):
        out[tr.index()] = optimize.fsolve(lambda x: x * x + 1, 3.0)[0]

    with pytest.raises(NotImplementedError, match="fsolve"):
        search(np.zeros(1))
