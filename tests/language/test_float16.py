"""float16 rounds after every operation, as in NumPy."""

import math

import numpy as np
import pytest
from oracle import ITEMS, assert_as_python

import treadle as tr

RANDOM = np.random.default_rng(0)
HALVES = (RANDOM.standard_normal((2, ITEMS)) * 9).astype(np.float16)


def test_arithmetic_is_numpys_to_the_bit(run):
    def compute(i, h, scale):
        x, y, total = h[0, i], h[1, i], 0.0
        for k in range(i + 1):
            total += h[0, k]
        return (
            *(x + y, x * y + x, x / y, x // y, x % y, -x, abs(x), x * 0.1, x + i, x * scale, x**2),
            *(x < y, x == 0.1, min(x, y), np.maximum(x, y), np.floor(x), np.sqrt(abs(x)), total),
            *(x * np.float32(0.1), x * np.float64(0.1), x * np.int64(3), int(x), bool(x), round(x)),
            *(np.float16(i * 1001.1), np.isnan(x), np.sign(x), x if i % 2 else 0.5, *np.modf(x)),
        )

    assert_as_python(run, compute, HALVES, np.float16(0.3))


def test_numpys_functions_give_float16_and_maths_give_floats(run):
    def by_numpy(i, h):
        x, y = h[0, i], h[1, i]
        results = np.exp(x / 9), np.arctan2(x, y), np.logaddexp(x, y), abs(x) ** 0.3, np.ldexp(x, 2)
        return (*results, *[isinstance(result, np.float16) for result in results])

    assert_as_python(run, by_numpy, HALVES, rtol=1e-3)
    assert_as_python(
        run, lambda i, h: (math.sin(h[0, i]), math.log(abs(h[1, i]))), HALVES, rtol=1e-14
    )


def test_every_value_is_loaded_and_every_tie_is_stored_rightly(run):
    @tr.kernel
    def convert(out, x):
        out[tr.index()] = x[tr.index()]

    every = np.arange(1 << 16).astype(np.uint16).view(np.float16)
    wide = run(convert, np.zeros(1 << 16), every)[0]
    with np.errstate(all="ignore"):
        np.testing.assert_array_equal(wide, every.astype(float))
        ties = (wide[1:] + wide[:-1]) / 2
        near = np.concatenate([ties, np.nextafter(ties, 0), np.nextafter(ties, ties * 2), [65520]])
        expected = near.astype(np.float16)
    np.testing.assert_array_equal(run(convert, np.zeros_like(expected), near)[0], expected)


def test_vectors_add_up_in_float32(run):
    def compute(i, h):
        v = np.array([h[0, i], h[1, i], 0.001, h[0, 0]], np.float16)
        return v.sum(), v @ v, (v * 0.1)[1], np.float32(v)[2]

    assert_as_python(run, compute, HALVES)


def test_groups_and_gathers(run):
    @tr.kernel
    def combine(out, h):
        i = tr.index()
        out[i] = tr.group_max(h[i]), tr.subgroup_shuffle(h[i], 3), h[i * 7 % 32] + h[i * 7 % 32 + 1]

    h, i = HALVES[0], np.arange(32)
    out = run(combine.over(32, group=32), np.zeros((32, 3), np.float16), h)[0]
    expected = np.broadcast_arrays(h[:32].max(), h[3], h[i * 7 % 32] + h[i * 7 % 32 + 1])
    np.testing.assert_array_equal(out.T, expected)


def test_arrays_are_made_on_any_device(device):
    assert tr.to(tr.full(3, 1.5, np.float16, device=device), "cpu").tolist() == [1.5] * 3


@pytest.mark.parametrize(
    "function", [lambda h: print(tr.atomic_add(h, 0, 1)), lambda h: print(np.nextafter(h[0], 1))]
)
def test_what_float16_lacks_is_refused(function):
    with pytest.raises(tr.CompileError, match="float16"):
        tr.kernel(function).over(1)(HALVES[0])
