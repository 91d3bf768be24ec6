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
