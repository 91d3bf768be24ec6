"""Remainders of floats are exact, on the quick path and off it."""

import math

import numpy as np
import pytest

import treadle as tr


def remainders(out, x, y):
    i = tr.index()
    a, b = x[i], y[i]
    out[i, 0], out[i, 1], out[i, 2] = np.fmod(a, b), a % b, a // b
    out[i, 3], out[i, 4], out[i, 5] = a % 1.0, np.fmod(a, -4.0), a % 0.25
    out[i, 6], out[i, 7] = math.remainder(a, b), math.remainder(a, 2.0)


def nearest(a, b):
    return math.remainder(a, b) if b and not math.isinf(a) else math.nan


def pairs(dtype):
    """In runs, since one huge quotient sends a whole vector to the library."""
    random, info, count = np.random.default_rng(0), np.finfo(dtype), 2048
    sizes = 2.0 ** random.uniform(info.minexp - 20, info.maxexp - 60, count)
    y = (sizes * random.choice([-1, 1], count)).astype(dtype)
    whole = np.rint(np.sort(2.0 ** random.uniform(-2, info.nmant + 3, count))) * np.sign(y[::-1])
    near = (whole * y).astype(dtype)
    x = [near, np.nextafter(near, np.inf), np.nextafter(near, -np.inf), (whole + 0.5) * y]
    x += [random.normal(size=count) * y * 9, y[::-1], random.integers(-99, 99, count) / 2]
    odd = [0.0, 1.0, 3.0, np.inf, np.nan, info.max, info.tiny, info.smallest_subnormal]
    grid = [np.repeat(part.ravel(), 16) for part in np.meshgrid(*[[*odd, *np.negative(odd)]] * 2)]
    y = [*[y] * 6, random.integers(-4, 5, count)]
    return np.concatenate([*x, grid[0]]).astype(dtype), np.concatenate([*y, grid[1]]).astype(dtype)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_remainders_match_numpy_and_python(run, dtype):
    x, y = pairs(dtype)
    with np.errstate(all="ignore"):
        expected = [np.fmod(x, y), x % y, x // y, x % 1.0, np.fmod(x, -4.0), x % 0.25]
    expected += [[*map(nearest, x, y)], [nearest(a, 2.0) for a in x]]
    expected = np.array(expected, dtype).T
    out, *_ = run(tr.kernel(remainders).over(len(x)), np.zeros((len(x), 8), dtype), x, y)
    np.testing.assert_array_equal(out, expected)
    assert (np.signbit(out) == np.signbit(expected))[~np.isnan(expected)].all()
