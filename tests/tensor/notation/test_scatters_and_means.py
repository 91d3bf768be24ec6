"""Means, reducers over the terms that meet at a target, and formulas of many indices."""

import string

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import treadle as tr

RNG = np.random.default_rng(2)
BINS = RNG.integers(0, 6, 300) * 2  # The odd ones stay empty.


def by_bins(reducer, values, old):
    return np.array([reducer(values[BINS == n]) if n in BINS else old[n] for n in range(len(old))])


@pytest.mark.parametrize("dtype", [bool, np.uint8, np.int32, np.float16, np.float32, np.complex64])
def test_means_have_numpys_types(compute, dtype):
    values = RNG.integers(0, 200, (3, 700)).astype(dtype)
    found = compute("m[i] = mean(A[i,k])", A=values)
    assert_allclose(found, values.mean(1), rtol=1e-3 if dtype is np.float16 else 1e-6, strict=True)


def test_means_nest_and_have_gradients(compute):
    x = RNG.random((4, 50))
    variance = "v[i] = mean((x[i,k] - mean(x[i,j]))**2)"
    assert_allclose(compute(variance, x=x), x.var(1))
    expected = 2 * (x - x.mean(1, keepdims=True)) / 50
    assert_allclose(compute.vjp(variance, np.ones(4), x=x)["x"], expected, atol=1e-15)
    assert np.isnan(compute("m = mean(x[i,j])", x=x[:0]))
    assert compute("y = mean * x[i]", mean=2, x=np.arange(3)) == 6


@pytest.mark.parametrize("dtype", [bool, np.int8, np.uint64, np.float16, np.float32])
def test_extremes_of_a_scatter(eagerly, dtype):
    w, old = RNG.integers(0, 100, 300).astype(dtype), np.arange(0, 130, 10).astype(dtype)
    if w.dtype.kind == "f":
        w[5] = np.nan
    found = eagerly("h[b[i]] = min(w[i])", h=old.copy(), b=BINS, w=w)
    assert_array_equal(found, by_bins(np.min, w, old), strict=True)
    found = eagerly("h[b[i]] = max(h[b[i]], w[i])", h=old.copy(), b=BINS, w=w)
    assert_array_equal(found, np.maximum(old, by_bins(np.max, w, old)), strict=True)


def test_sums_and_means_of_a_scatter(eagerly):
    w, old = RNG.random((300, 3)), np.full((12, 3), 7.0)
    for name in ("sum", "mean"):
        found = eagerly(f"h[b[i],c] = {name}(w[i,c])", h=old.copy(), b=BINS, w=w)
        assert_allclose(found, by_bins(lambda rows: getattr(rows, name)(0), w, old))


def test_linear_scatters_take_extremes_too(eagerly):
    a, b = -RNG.random(40), -RNG.random(7)
    diagonals = [np.diagonal((a[:, None] + b)[::-1], n) for n in range(-39, 7)]
    assert_array_equal(eagerly("c[i+j] = max(a[i] + b[j])", a=a, b=b), [*map(max, diagonals)])
    assert_array_equal(eagerly("c[i//4] = max(a[i])", a=a), a.reshape(-1, 4).max(1))
    assert_allclose(eagerly("c[i//4] = mean(a[i])", a=a), a.reshape(-1, 4).mean(1))
    assert_array_equal(eagerly("c[2*i] = max(a[i])", a=a)[::2], a)
    found = eagerly("c[pad(p[i] - 3)] = max(w[i])", c=np.ones(5), p=BINS, w=BINS / -2)
    assert found.tolist() == [1, -2, 1, -3, 1]


@pytest.mark.slow
def test_gradients_of_a_scatter(compute):
    b, w, old = np.array([0, 2, 0, 0, 2]), np.array([1.0, 2, 3, 3, 1]), np.array([0.0, 5, 9])
    cotangent = np.array([10.0, 20, 30])
    for value, by_w, by_old in (
        ("max(2 * w[i])", [0, 60, 20, 0, 0], [0, 20, 0]),
        ("max(h[b[i]], w[i])", [0, 0, 10, 0, 0], [0, 20, 30]),
        ("mean(3 * w[i])", [10, 45, 10, 10, 45], [0, 20, 0]),
    ):
        found = compute.vjp(f"h[b[i]] = {value}", cotangent, h=old, b=b, w=w)
        assert_allclose(found["w"], by_w)
        assert_allclose(found["h"], by_old)


@pytest.mark.parametrize("qubit", [0, 9, 15])
def test_a_gate_on_sixteen_qubits(eagerly, qubit):
    state, gate = RNG.random((2,) * 16) + 0j, RNG.random((2, 2)) * 1j
    new = [*string.ascii_lowercase[:16]]
    old = [*new[:qubit], "z", *new[qubit + 1 :]]
    text = f"out[{','.join(new)}] = U[{new[qubit]},z] * psi[{','.join(old)}]"
    expected = np.moveaxis(np.tensordot(gate, state, (1, qubit)), 0, qubit)
    assert_allclose(eagerly(text, U=gate, psi=state), expected)


def test_many_indices_that_cannot_merge(compute):
    x, names = RNG.random((2,) * 15), ",".join(string.ascii_lowercase[:15])
    assert_array_equal(compute(f"y[{names}] = x[{names[::-1]}]", x=x), x.T)
    assert_allclose(compute(f"y = x[{names}] * x[{names[::-1]}]", x=x), (x * x.T).sum())


@pytest.mark.slow
def test_a_ring_has_more_points_than_its_plan(compute):
    arrays = {f"T{n}": RNG.random((9, 9)) / 4 for n in range(24)}
    text = "s = " + " * ".join(f"T{n}[i{n},i{(n + 1) % 24}]" for n in range(24))
    assert_allclose(compute(text, **arrays), np.trace(np.linalg.multi_dot([*arrays.values()])))


def test_reducers_nest_past_pythons_limit_on_loops(compute):
    text = "x[i0] * t[j]"
    for n in range(20):  # Each needs the index of the next, so none is computed ahead.
        text = f"max(f({text} + x[i{n + 1}]), over=i{n})"
    x, t = np.ones(1), np.arange(3.0)
    assert compute(f"y[j] = max({text} + 1)", x=x, t=t, f=abs).tolist() == [21, 22, 23]


@pytest.mark.parametrize(
    ("text", "suggested"),
    [
        ("c[i] = argmin(sum((p[i,k] - q[j,k])**2))", "argmin(sum((p[i,k] - q[j,k])**2, over=k))"),
        ("d = sum((q[k,j] - p[i,k])**2)\nc[i] = min(d)", "**2, over=k)"),
        ("s = max(sum(p[i,k] * q[i,k]))", "q[i,k], over=k))"),
    ],
)
def test_a_reducer_that_takes_too_many_indices_is_given_over(text, suggested):
    with pytest.raises(ValueError, match="has no index to reduce") as caught:
        tr.compute(text, p=np.ones((3, 3)), q=np.ones((3, 3)))
    assert suggested in str(caught.value)


def test_a_term_that_loses_does_not_wrap_into_a_winner(compute):
    b, w = np.array([0, 0, 1]), np.array([-200, 5, -130])
    found = compute("h[b[i]] = max(h[b[i]], w[i])", h=np.zeros(2, np.int8), b=b, w=w)
    assert found.tolist() == [5, 0]
    found = compute("h[b[i]] = min(h[b[i]], -w[i] + 60)", h=np.full(2, 99, np.uint8), b=b, w=w)
    assert found.tolist() == [55, 99]


def test_only_an_outermost_reducer_takes_a_scatter():
    with pytest.raises(ValueError, match="all of the right side"):
        tr.compute("h[b[i]] = 2 * max(w[i])", h=np.zeros(2), b=np.zeros(2, int), w=np.ones(2))
