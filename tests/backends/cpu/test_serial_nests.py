"""A launch of one item has the lanes along its loops, and gives what CPython gives."""

import math
import re

import numpy as np
import pytest

import treadle as tr


def filtered(out, x, w):
    for i in range(len(x) - len(w)):
        total = 0.0
        for k in range(len(w)):
            total -= w[k] * x[i + k]
        out[i] = total


def clamped(out, x, w):
    for i in range(len(x)):
        total = 0.0
        for k in range(len(w)):
            total -= w[k] * x[min(max(i + k - 8, 0), len(x) - 1)]
        out[i] = total


def periodic(out, x, w):
    for i in range(len(x)):
        out[i] = x[i - 1] - x[(i + 1) % len(x)]


def escape(out, x, w):
    for i in range(len(x)):
        z, steps = x[i], 0
        while z < 9 and steps < 30:
            z, steps = z * z - w[0] + 1, steps + 1
        out[i] = steps


def in_order(out, x, w):
    total, least, at = 1e9, math.inf, -1
    for i in range(len(x)):
        if i == 20:
            continue
        term = math.sqrt(x[i]) / (x[i] + 3)
        total += term
        if term < least:
            least, at = term, i
    out[0], out[1], out[2] = total, least, at


def binned(out, x, w):
    for i in range(len(x)):
        out[i % 3] += math.sqrt(x[i]) / (x[i] + 3)


def counted(out, x, w):
    i = 0
    while i < len(x):
        out[i] = 2 * x[i]
        i += 1
    while i > 40:
        i -= 1
        out[i] += i
    out[0] = i


@pytest.mark.parametrize(
    "function", [filtered, clamped, periodic, escape, in_order, binned, counted]
)
def test_the_lanes_run_along_a_loop(function):
    launch, random = tr.kernel(function).over(1), np.random.default_rng(0)
    for size in (203, 1, 3, 20, 21, 24, 40, 57):
        x, w = random.random(size), random.random(17)
        found, expected = np.zeros((2, size + 3))
        launch(found, x, w)
        function(expected, x, w)
        assert found.tolist() == expected.tolist()
    given = np.zeros(300), np.zeros(300), w
    assert "within_items" in launch.compile_for("cpu:x86-64-v3", *given).ir


def dot(out, x, y, start):
    total = int(start)
    for i in range(len(x)):
        total += int(x[i]) * int(y[i])
    out[0] = total


@pytest.mark.parametrize("start", [0, -(2**62) - 1, 2**63 - 9000])
@pytest.mark.parametrize("size", [9, 2**20, 2**27, 2**28, 2**31 - 1])
def test_a_sum_of_python_ints_is_exact_or_raises(start, size):
    x, y, out = np.full(200, size, np.int32), np.full(200, size, np.int32), np.zeros(1, int)
    y[150:] = -size
    launch = tr.kernel(dot).over(1)
    if start + 150 * size**2 < 2**63:
        launch(out, x, y, start)
        assert out[0] == start + 100 * size**2
    else:
        with pytest.raises(OverflowError):
            launch(out, x, y, start)
    assert "add_lanes" in launch.compile_for("cpu:x86-64-v3", out, x, y, start).ir


def test_errors_and_prints_come_as_in_python(capsys):
    def inverses(out):
        for i in range(len(out)):
            out[i] = 1 / (i - 150)
        print("done", len(out))

    launch, out = tr.kernel(inverses).over(1), np.zeros(100)
    launch(out)
    assert out.tolist() == [1 / (i - 150) for i in range(100)]
    with pytest.raises(ZeroDivisionError):
        launch(np.zeros(200))
    assert capsys.readouterr().out == "done 100\n"
    assert "within_items" in launch.compile_for("cpu:x86-64-v3", out).ir


def test_the_first_iteration_to_fail_chooses_the_error():
    def checked(out, x):
        for i in range(len(x)):
            if x[i] < 0:
                raise ValueError("negative")
            if x[i] > 1:
                raise ArithmeticError("large")
            out[i] = x[i]

    x = np.zeros(100)
    x[33:35] = 2, -1
    with pytest.raises(ArithmeticError):
        tr.kernel(checked).over(1)(np.zeros(100), x)


@pytest.mark.parametrize(
    "bad, error", [((math.inf, math.nan), OverflowError), ((math.nan, math.inf), ValueError)]
)
def test_a_vector_that_fails_is_run_again_in_turn(bad, error):
    def truncated(out, x):
        for i in range(len(x)):
            out[i] = int(x[i] * 100)

    launch, out, x = tr.kernel(truncated).over(1), np.zeros(100, int), np.linspace(-3, 1e9, 100)
    launch(out, x)
    assert out.tolist() == [int(value * 100) for value in x]
    assert "within_items" in launch.compile_for("cpu:x86-64-v3", out, x).ir
    x[33:35] = bad
    with pytest.raises(error):
        launch(out, x)


def test_a_size_that_doubles_up_to_a_length_is_one_word():
    def butterflies(a):
        half = 1
        while half < len(a):
            for i in range(0, len(a), 2 * half):
                for j in range(i, i + half):
                    a[j], a[j + half] = a[j] + a[j + half], a[j] - a[j + half]
            half *= 2

    launch, (found, expected) = tr.kernel(butterflies).over(1), np.tile(np.arange(256.0), (2, 1))
    launch(found)
    butterflies(expected)
    assert found.tolist() == expected.tolist()
    assert "within_items" in launch.compile_for("cpu:x86-64-v3", found).ir


@pytest.mark.parametrize("limit", [100, 2**62, 2**63 - 1])
def test_a_size_may_still_double_beyond_a_word(limit):
    def doubled(out, limit):
        size = 1
        while size < limit:
            size *= 2
        out[0] = size % 1000003

    tr.kernel(doubled).over(1)(out := np.zeros(1, int), limit)
    assert out[0] == 2 ** (limit - 1).bit_length() % 1000003


def drift(x, v, first, columns):
    for i in range(first, len(x)):
        for k in range(columns):
            x[i, k] += 0.5 * v[i, k]


def test_short_rows_run_as_one_loop_if_they_follow_each_other():
    launch, random = tr.kernel(drift).over(1), np.random.default_rng(0)
    dense = [(3, 3, 0, 3), (3, 3, 5, 3), (3, 3, 99, 3), (20, 20, 1, 20)]
    for width, pitch, first, columns in (*dense, (3, 4, 0, 3), (3, 3, 0, 2), (3, 3, 0, 0)):
        x, v = random.random((50, width)), random.random((50, pitch))[:, :width]
        drift(expected := x.copy(), v, first, columns)
        launch(x, v, first, columns)
        assert (x == expected).all()
    with pytest.raises(IndexError):
        launch(x, v, 0, 21)
    ir = launch.compile_for("cpu:x86-64-v3", np.ones((50, 3)), np.ones((50, 3)), 0, 3).ir
    assert re.search(r"store %\d+\[0i32 \* ", ir)


def test_columns_are_contiguous_in_fortran_order():
    def differences(out, x):
        for j in range(x.shape[1]):
            for i in range(1, len(x)):
                out[i, j] = x[i, j] - x[i - 1, j]

    launch, x = tr.kernel(differences).over(1), np.random.default_rng(0).random((18, 140)).T
    for given in (x, x[::2], x[::-1]):
        launch(out := np.zeros(given.shape, order="F"), given)
        assert (out[1:] == np.diff(given, axis=0)).all()
    assert "within_items" in launch.compile_for("cpu:x86-64-v3", np.zeros_like(x), x).ir
