"""Philox against its published answers, against plain Python, and against statistics."""

import math
import os
import subprocess
import sys

import numpy as np
import pytest
from scipy import stats

import treadle as tr
from treadle import random
from treadle.random import Philox

both_types = pytest.mark.parametrize("dtype", [np.float32, np.float64])
# The seeds are fixed, so a statistical test passes or fails for good.
UNLIKELY = 1e-4

# Counter, key and result, from the `kat_vectors` file of Random123.
KNOWN_ANSWERS = [
    ((0, 0, 0, 0), (0, 0), (0x6627E8D5, 0xE169C58D, 0xBC57AC4C, 0x9B00DBD8)),
    ((0xFFFFFFFF,) * 4, (0xFFFFFFFF,) * 2, (0x408F276D, 0x41C83B0E, 0xA20BC7C6, 0x6D5451FD)),
    (
        (0x243F6A88, 0x85A308D3, 0x13198A2E, 0x03707344),
        (0xA4093822, 0x299F31D0),
        (0xD16CFE09, 0x94FDCCEB, 0x5001E420, 0x24126EA1),
    ),
]
PLACES = [[k[1] << 32 | k[0], c[3] << 32 | c[2], c[1] << 32 | c[0]] for c, k, _ in KNOWN_ANSWERS]
BLOCKS = [block for _, _, block in KNOWN_ANSWERS]


@tr.kernel
def blocks(out, places):
    i = tr.index()
    out[i], _ = Philox(places[i, 0], places[i, 1], places[i, 2]).block()


@tr.kernel
def floats(out, seed, normal: tr.Const):
    """Each row is one stream."""
    i = tr.index()
    rng = Philox(seed, i)
    for j in range(out.shape[1]):
        out[i, j], rng = rng.normal(out.dtype) if normal else rng.uniform(out.dtype)


@tr.kernel
def tuples(out, seed, normal: tr.Const, size: tr.Const):
    i = tr.index()
    rng = Philox(seed, i)
    out[i], _ = rng.normal(out.dtype, size) if normal else rng.uniform(out.dtype, size)


@tr.kernel
def integers(out, seed, low, high):
    i = tr.index()
    rng = Philox(seed, i)
    for j in range(out.shape[1]):
        out[i, j], rng = rng.integer(low, high)


def filled(run, kernel, shape, dtype, *args):
    return run(kernel.over(shape[0]), np.empty(shape, dtype), *args)[0]


def in_python(shape, seed, draw):
    rows = []
    for stream in range(shape[0]):
        rng, row = Philox(seed, stream), []
        for _ in range(shape[1]):
            value, rng = draw(rng)
            row.append(value)
        rows.append(row)
    return np.array(rows)


def test_known_answers_in_python():
    assert [Philox(*place).block()[0] for place in PLACES] == BLOCKS
    for dtype in (np.uint64, np.int64):
        places = np.array(PLACES, np.uint64).view(dtype)
        assert [Philox(*place).block()[0] for place in places] == BLOCKS


@pytest.mark.parametrize("dtype", [np.uint64, np.int64])
def test_known_answers_in_a_kernel(run, dtype):
    out = filled(run, blocks, (3, 4), np.uint32, np.array(PLACES, np.uint64).view(dtype))
    np.testing.assert_array_equal(out, BLOCKS)


@pytest.mark.parametrize("dtype", [np.int8, np.int32, np.uint32])
def test_only_the_value_of_a_field_counts(run, dtype):
    places = np.array([[-1, -2, -3], [1, 2, 3]]).astype(dtype)
    expected = [Philox(*(n % 2**64 for n in place)).block()[0] for place in places.tolist()]
    np.testing.assert_array_equal(filled(run, blocks, (2, 4), np.uint32, places), expected)
    assert [Philox(*place).block()[0] for place in places] == expected


def test_floats_are_the_documented_bits_of_a_block():
    a, b, c, d = BLOCKS[0]
    assert Philox(0).uniform(np.float32, 4)[0] == tuple((w >> 8) / 2**24 for w in (a, b, c, d))
    doubles = ((b << 32 | a) >> 11) / 2**53, ((d << 32 | c) >> 11) / 2**53
    assert Philox(0).uniform(size=2) == (doubles, Philox(0, 0, 1))
    radius, angle = math.sqrt(-2 * math.log(doubles[0])), math.tau * doubles[1]
    expected = radius * math.cos(angle), radius * math.sin(angle)
    assert Philox(0).normal(size=2)[0] == pytest.approx(expected, rel=1e-14)


@pytest.mark.parametrize("word", [0, 2**32 - 1])
@both_types
def test_extreme_blocks_give_values_in_range(monkeypatch, word, dtype):
    monkeypatch.setattr(Philox, "block", lambda rng: ((word,) * 4, rng))
    assert 0 <= Philox(0).uniform(dtype)[0] < 1
    assert abs(Philox(0).normal(dtype)[0]) < 8.6


@pytest.mark.parametrize("normal", [False, True])
@both_types
def test_a_kernel_gives_the_floats_that_python_does(run, dtype, normal):
    draw = Philox.normal if normal else Philox.uniform
    tolerance = 8 * np.finfo(dtype).eps * normal
    expected = in_python((70, 5), -7, lambda rng: draw(rng, dtype))
    out = filled(run, floats, (70, 5), dtype, -7, normal)
    np.testing.assert_allclose(out, expected, rtol=tolerance, strict=True)
    expected = in_python((70, 1), 9, lambda rng: draw(rng, dtype, 5))[:, 0]
    out = filled(run, tuples, (70, 5), dtype, 9, normal, 5)
    np.testing.assert_allclose(out, expected, rtol=tolerance, strict=True)


@pytest.mark.parametrize(
    "dtype, size, blocks_used",
    [(float, None, 1), (float, 2, 1), (float, 3, 2), (np.float32, 4, 1), (np.float32, 5, 2)],
)
def test_a_draw_moves_the_counter_by_the_blocks_that_it_uses(dtype, size, blocks_used):
    for draw in (Philox.uniform, Philox.normal):
        assert draw(Philox(1, 2, 3), dtype, size)[1] == Philox(1, 2, 3 + blocks_used)


RANGES = [(0, 1), (-3, 4), (0, 3 << 29), (5, 5 + 2**31), (0, 2**31 + 1), (-(2**62), 2**61)]
RANGES += [(-(2**63), -1), (0, 2**63 - 1)]


@pytest.mark.parametrize("low, high", RANGES)
def test_a_kernel_gives_the_integers_that_python_does(run, low, high):
    out = filled(run, integers, (70, 6), np.int64, 3, low, high)
    np.testing.assert_array_equal(out, in_python(out.shape, 3, lambda r: r.integer(low, high)))
    assert low <= out.min() and out.max() < high


@pytest.mark.parametrize("span", [6, 3 << 29, 3 << 61])
def test_integers_have_no_bias(run, span):
    """Without rejection, the larger spans would favour some residues or thirds by half or more."""
    out = filled(run, integers, (20_000, 10), np.int64, 11, 0, span).ravel()
    for classes in (out % 3, out // (span // 3)):
        assert stats.chisquare(np.bincount(classes, minlength=3)).pvalue > UNLIKELY


@pytest.mark.parametrize("span", [7, 1000, 2**31 - 1, 3 << 29])
def test_each_small_integer_has_as_many_words(span):
    for value in (0, 1, span // 2, span - 1):
        first = -(-value * 2**32 // span)
        last = -(-(value + 1) * 2**32 // span) - 1
        ends = [random._below(span, (word, 0, 0, 0)) for word in (first, last)]
        assert [offset for offset, _ in ends] == [value, value]
        assert last - first - 1 + sum(fair for _, fair in ends) == 2**32 // span


@pytest.mark.parametrize("normal", [False, True])
@both_types
def test_floats_are_independent_and_have_the_right_distribution(run, dtype, normal):
    along = filled(run, floats, (50_000, 5), dtype, 1, normal)
    within = filled(run, tuples, (50_000, 5), dtype, 2, normal, 5)
    fractions = np.hstack([along, within]).astype(np.float64)
    if normal:
        assert stats.binomtest((abs(fractions) > 3.5).sum(), 500_000, 4.6526e-4).pvalue > UNLIKELY
        fractions = stats.norm.cdf(fractions)
    assert stats.kstest(fractions.ravel(), "uniform").pvalue > UNLIKELY
    cells = (fractions * 16).astype(int)
    pairs = [(cells[:, j], cells[:, j + 1]) for j in range(9)]  # neighbouring draws
    pairs += [(cells[::2, 0], cells[1::2, 0]), (cells[:, 0], cells[:, 5])]  # streams, and seeds
    for first, second in pairs:
        assert stats.chisquare(np.bincount(16 * first + second, minlength=256)).pvalue > UNLIKELY


def test_a_generator_can_be_passed_in_and_through_helpers(run):
    def in_disc(rng):
        while True:
            (x, y), rng = rng.uniform(size=2)
            if math.hypot(x, y) < 1:
                return x, rng

    def body(out, start, i):
        rng = Philox(start.seed, i, start.counter)
        first, rng = in_disc(rng)
        second, rng = in_disc(rng)
        out[i] = first, second, rng.counter - start.counter, start.uniform()[0]

    start, expected = Philox(np.uint64(2**64 - 5), counter=2**32 - 1), np.empty((50, 4))
    for i in range(50):
        body(expected, start, i)
    kernel = tr.kernel(lambda out, start: body(out, start, tr.index()))
    np.testing.assert_array_equal(filled(run, kernel, (50, 4), float, start), expected)


def test_float32_draws_use_no_float64_on_a_gpu():
    out = np.empty((1, 4), np.float32)
    assert "float64" not in tuples.over(1).compile_for("cuda:sm_90", out, 0, True, 4).ir


_SCRIPT = """
import numpy as np, treadle as tr
from treadle.random import Philox
@tr.kernel
def draw(out):
    i = tr.index()
    k, rng = Philox(5, i).integer(0, 1000)
    out[i] = k + rng.uniform(np.float32)[0]
out = np.empty({count})
draw(out)
print(out[:: {count} // 50].tolist())
"""


@pytest.mark.parametrize(
    "variable, value, count",
    [
        ("TREADLE_THREADS", "1", 10**5),
        ("TREADLE_THREADS", "3", 10**5),
        ("TREADLE_INTERPRET", "1", 50),
    ],
)
def test_the_way_of_running_changes_nothing(tmp_path, variable, value, count):
    (script := tmp_path / "draw.py").write_text(_SCRIPT.format(count=count))
    environment = {**os.environ, "PYTHONPATH": os.pathsep.join(sys.path), variable: value}
    done = subprocess.run([sys.executable, script], env=environment, capture_output=True, text=True)
    draws = (Philox(5, i).integer(0, 1000) for i in range(0, count, count // 50))
    expected = [float(k + rng.uniform(np.float32)[0]) for k, rng in draws]
    assert done.stdout == f"{expected}\n", done.stderr


@pytest.mark.parametrize(
    "draw, error, message",
    [
        (lambda: Philox(0.5).block()[0][0], TypeError, "must be integers"),
        (lambda: Philox(0, (1, 2)).uniform()[0], TypeError, "must be integers"),
        (lambda: Philox(0).integer(0, 2.5)[0], TypeError, "must be integers"),
        (lambda: Philox(0).integer(3, 3)[0], ValueError, "0 < high - low"),
        (lambda: Philox(0).integer(2**62, -(2**62) - 9)[0], ValueError, "0 < high - low"),
        (lambda: Philox(0).integer(-(2**62), 2**62)[0], ValueError, "0 < high - low"),
        (lambda: Philox(0).uniform(np.int32)[0], TypeError, "dtype"),
        (lambda: Philox(0).normal(4)[0], TypeError, "dtype"),
        (lambda: Philox(0).normal(size=0)[0], ValueError, "from 1 to 64"),
        (lambda: Philox(0).uniform(size=10**9)[0], ValueError, "from 1 to 64"),
    ],
)
def test_bad_arguments_are_refused(run, draw, error, message):
    @tr.kernel
    def kernel(out):
        out[tr.index()] = draw()

    with pytest.raises(error, match=message):
        draw()
    with pytest.raises(error, match=message):
        run(kernel.over(1), np.empty(1))
