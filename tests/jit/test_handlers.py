"""`try` and `except` in host code."""

import math

import numpy as np
import pytest

import treadle as tr


class TooLargeError(ValueError):
    pass


def root(x):
    if x > 1:
        raise TooLargeError("too large")
    return math.sqrt(abs(x))


def nested(x):
    tried = large = missing = 0
    total, counts = 0.0, {}
    for i in range(len(x) + 3):
        try:
            try:
                tried += 1
                total += root(x[i]) + 1 / (i % 7)
            except (TooLargeError, ZeroDivisionError):
                large += 1
            else:
                counts[i % 3] += 1
        except IndexError:
            missing += 1
        except LookupError:
            counts[i % 3] = 0
    return tried, large, missing, total, counts


def with_jitter(a):
    for turn in range(5):
        try:
            return np.linalg.cholesky(a + turn * np.eye(len(a))), turn
        except np.linalg.LinAlgError:
            continue
    raise ValueError("not positive definite")


def uncaught(n):
    try:
        return 1 // n
    except KeyError:
        return 0


def test_checks_and_raises_are_caught(agrees):
    agrees(nested, np.random.default_rng(0).normal(size=20))
    assert isinstance(agrees(uncaught, 0), ZeroDivisionError)


def test_a_librarys_error_is_caught(agrees_on_cpu):
    assert agrees_on_cpu(with_jitter, -1.5 * np.eye(3))[1] == 2


def test_what_cannot_be_caught_is_refused():
    @tr.jit
    def gathers(x, places):
        try:
            return x[places]
        except IndexError:
            return x

    with pytest.raises(tr.CompileError, match=r"(?s)cannot catch.*x\[places\]"):
        gathers(np.ones(3), np.arange(5))


@pytest.mark.parametrize(
    "operation",
    [
        lambda a, b: math.log(a) + math.sqrt(b),
        lambda a, b: math.log(a, b),
        lambda a, b: math.exp(a) + math.acos(b),
        lambda a, b: math.gamma(a) + math.sin(b),
        lambda a, b: math.pow(a, b),
        lambda a, b: abs(a) ** b,
        lambda a, b: a / b + b % a,
        lambda a, b: abs(1j / complex(min(abs(a), 1), min(abs(b), 1))) if a == a and b == b else 0,
    ],
)
def test_floats_raise_where_a_handler_waits(operation):
    @tr.jit
    def outcome(a, b):
        try:
            return float(operation(a, b))
        except ValueError:
            return -1001.0
        except ZeroDivisionError:
            return -1002.0
        except OverflowError:
            return -1003.0

    numbers = (-math.inf, -2.0, -0.5, 0.0, 0.5, 1.0, 800.0, 1e200, math.inf, math.nan)
    for pair in ((a, b) for a in numbers for b in numbers):
        assert outcome(*pair) == pytest.approx(outcome.__wrapped__(*pair), nan_ok=True), pair


def test_numpys_floats_raise_nothing_for_a_handler():
    @tr.jit
    def inverse(x):
        try:
            return 1.0 / x[0] + np.log(x[0] + 1)
        except (ZeroDivisionError, ValueError):
            return 0.0

    assert inverse(np.zeros(1)) == math.inf


def test_a_sum_that_nothing_was_added_to_is_pythons_zero():
    @tr.jit
    def weighted_mean(x, least):
        total = weight = 0.0
        for value in x:
            if value > least:
                total, weight = total + value**2, weight + value
        try:
            return total / (2 * weight)
        except ZeroDivisionError:
            return -1.0

    assert [weighted_mean(np.array([1.0, 3]), least) for least in (0, 5)] == [1.25, -1]


@pytest.mark.parametrize("whole", [int, round, math.floor])
def test_infinity_overflows_for_a_handler(whole):
    @tr.jit
    def outcome(x):
        try:
            return whole(x)
        except OverflowError:
            return -1
        except ValueError:
            return -2

    assert [outcome(x) for x in (math.inf, -math.inf, math.nan, 2.25)] == [-1, -1, -2, 2]


def test_a_handler_is_not_skipped_for_the_floats_of_a_whole_array():
    @tr.jit
    def total(x):
        try:
            return np.vectorize(math.sqrt)(x).sum()
        except ValueError:
            return -1.0

    with pytest.raises(tr.CompileError, match="cannot catch"):
        total(-np.ones(3))
