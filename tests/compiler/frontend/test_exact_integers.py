"""Functions that choose among integers never give one that has wrapped."""

import math

import numpy as np
import pytest
from oracle import tabulated

import treadle as tr

VALUES = np.array([0, 5, 2**32 - 1], np.uint32)


@pytest.mark.parametrize(
    ("function", "exact"),
    [
        (lambda u: np.maximum(u, -1), lambda u: u),
        (lambda u: np.minimum(2**32, u), lambda u: u),
        (lambda u: np.fmax(np.uint64(u), -1), lambda u: u),
        (lambda u: np.fmin(u, -1), lambda u: -1),
        (lambda u: np.clip(u, -1, 9), lambda u: min(u, 9)),
        (lambda u: np.where(u > 1, u, -1), lambda u: u or -1),
        (lambda u: np.maximum(np.array([u, u]), -1), lambda u: 2 * u),
        (lambda u: max(u, -1), lambda u: u),
        (lambda u: np.array([u, -1]), lambda u: u - 1),
        (lambda u: np.concatenate(([u], [-1])), lambda u: u - 1),
        (lambda u: u % -2, lambda u: u % -2),
        (lambda u: max(int(u), 2**63), lambda u: 2**63),
    ],
)
def test_a_literal_outside_the_type_is_exact(run, function, exact):
    table = tabulated(run, lambda i, values: (np.sum(function(values[i])),), VALUES, items=3)
    assert table[:, 0].tolist() == [exact(u) for u in VALUES.tolist()]


@pytest.mark.parametrize(
    "function",
    [
        lambda u: np.maximum(int(u), 2**63),
        lambda u: np.divmod(u, -2)[0],
        lambda u: math.gcd(int(u), 2**63),
        lambda u: tr.atomic_max(tr.private(1, np.uint32), 0, -1),
    ],
)
def test_a_literal_that_would_wrap_raises(run, function):
    with pytest.raises(OverflowError, match="does not fit"):
        tabulated(run, lambda i, values: (function(values[i]),), VALUES, items=3, dtype=int)


def test_run_time_integers_compare_exactly(run):
    def chosen(i, values, low, high, narrow):
        u = values[i]
        return (
            *(np.maximum(u, low), np.fmax(low, u), max(u, low), np.maximum(u, narrow)),
            *(np.minimum(u, high), np.fmin(high, u), min(high, u), np.clip(u, low, high)),
            *(np.where(low < 0, u, low), np.maximum(np.array([u, u]), low)[1]),
            np.maximum(np.uint64(u), np.int64(low)),
        )

    table = tabulated(run, chosen, VALUES, -1, 2**32 + 1, np.int32(-9), columns=11, items=3)
    assert (table == VALUES[:, None]).all()


@pytest.mark.parametrize(
    ("function", "expected"),
    [
        *((np.minimum, [-1] * 3), (min, [-1] * 3)),
        (lambda u, k: np.maximum(u, -k << 32), [2**32] * 3),
        (lambda u, k: np.where(u > 1, u, k), [-1, 5, 2**32 - 1]),
        (lambda u, k: np.array([u, k]).max(), VALUES.tolist()),
        (lambda u, k: np.gcd(np.uint64(k), u), np.gcd(np.uint64(2**64 - 1), VALUES).tolist()),
    ],
)
def test_a_result_outside_the_type_is_exact(run, function, expected):
    apply = lambda i, values, k: (function(values[i], k),)
    assert tabulated(run, apply, VALUES, -1, items=3)[:, 0].tolist() == [*map(float, expected)]
