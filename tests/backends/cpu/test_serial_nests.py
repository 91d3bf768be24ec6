"""A launch of one item has the lanes along its loops, and gives what CPython gives."""

import math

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
