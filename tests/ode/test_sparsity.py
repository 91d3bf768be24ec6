"""The pattern found from the compiled right side, against differences taken in NumPy."""

import numpy as np
import pytest
from scipy.special import gammaln

import treadle as tr
from treadle import ode
from treadle.ode import patterns, sparsity

SIZE = 64
RNG = np.random.default_rng(0)
MATRIX = np.eye(SIZE, k=3) - 2 * np.eye(SIZE) + np.eye(SIZE, k=-7)
TAILS, HEADS = RNG.integers(SIZE, size=(2, 40))


def loop(t, y, p):
    dy = np.empty_like(y)
    for i in range(len(y)):
        left = y[i - 1] if i > 0 else 1.0
        dy[i] = left - 2 * y[i] + (y[i + 1] if i + 1 < len(y) else 0.0)
    return dy


def slices(t, y, p):
    u, v = y[:32], y[32:]
    return np.concatenate([np.roll(u, 1) - u * v, np.sin(u) - np.roll(v, -2)])


def grid(t, y, p):
    u = y.reshape(8, 8)
    du = -u
    du[1:-1, 1:-1] += u[2:, 1:-1] + u[:-2, 1:-1] + u[1:-1, 2:] + u[1:-1, :-2]
    return du.ravel()


def products(t, y, p, matrix):
    """The zeros of a matrix stay zeros when it is scaled by what is unknown."""
    return (t * p * matrix) @ np.tanh(y) + matrix.T @ y


def network(t, y, p, tails, heads):
    dy = -y
    flows = y[tails] - y[heads]
    np.add.at(dy, heads, flows)
    return dy


def upwind(t, y, p):
    dy = np.zeros_like(y)
    for i in range(2, len(y) - 2):
        if y[i] > 0.5:
            dy[i] = y[i - 1]
            continue
        if p > 0.5:
            dy[i] = max(y[i + 1], y[i + 2])
    return dy


def regimes(t, y, p):
    if t < 0.5:
        order = np.arange(len(y))[::-1].copy()
        return y[order]
    return np.where(y.max() > 0.99, np.roll(y, 5), np.floor(np.roll(y, 9)))


def iterations(t, y, p):
    dy = np.zeros_like(y)
    for i in range(3, len(y)):
        a, b, c, turns = y[i - 1], y[i - 2], y[i - 3], 0.0
        while turns < 3 * p - 1:
            a, b, turns = b, c, turns + 1
        dy[i] = a
    return dy


def chosen(t, y, p):
    dy = -y
    dy[0] = y[int(p * len(y))]
    return dy


def any_of_them(t, y, p, which, matrix, tails, heads):
    """One kernel serves all."""
    if which == 0:
        return products(t, y, p, matrix)
    if which == 1:
        return network(t, y, p, tails, heads)
    for n, f in enumerate((loop, slices, grid, upwind, regimes, iterations), 2):
        if which == n:
            return f(t, y, p)
    return chosen(t, y, p)


def sampled(args):
    found = np.eye(SIZE, dtype=bool)
    for n in range(SIZE):
        t, y, p = RNG.random(), RNG.random(SIZE), (n + 0.5) / SIZE
        rates = [any_of_them(t, y + 1e-9 * unit, p, *args) for unit in np.eye(SIZE)]
        found |= (rates != any_of_them(t, y.copy(), p, *args)).T
    return found


class FoundError(Exception):
    pass


def pattern_of(monkeypatch, device, f, args):
    def stop(model, *others):
        raise FoundError(tr.to(analyse(model, *others), "cpu"))

    analyse = sparsity._sparsity
    with monkeypatch.context() as patch, pytest.raises(FoundError) as caught:
        patch.setattr(sparsity, "_sparsity", stop)
        ode.solve(f, (0, 1), np.ones(SIZE), np.zeros(2), args, method="BDF", device=device)
    found, matrix = caught.value.args[0], np.zeros((SIZE, SIZE), bool)
    matrix[found.rows, found.columns] = True
    return matrix


@pytest.mark.slow
def test_the_pattern_has_every_slope_and_no_other(monkeypatch, place):
    for which in range(9):
        args = which, MATRIX, TAILS, HEADS
        found = pattern_of(monkeypatch, place, any_of_them, args)
        np.testing.assert_array_equal(found, sampled(args), err_msg=f"case {which}")


def smoothed(y):
    x = y.copy()
    while abs(x[0] - x[1]) > 0.02:
        x[:8] = (x[:8] + np.roll(x[:8], -1)) / 2
    return x


def masked(y):
    dy = np.roll(y, 3)
    dy[y > 0.5] += y[y > 0.5] ** 2
    dy[: int(8 * y[0])] = y[20]
    return dy


def searched(y):
    dy = np.zeros_like(y)
    for i in range(0, 56, 8):
        for j in range(i, i + 8):
            if y[j] > 0.7:
                dy[i] = y[j] * y[j + 1]
                break
        else:
            dy[i] = y[63]
    return dy


def swapped(y):
    a, b = y.copy(), np.roll(y, 1)
    for _ in range(3):
        a, b = (b + np.roll(a, 4), a) if y[0] > 0.5 else (a, b)
    return a


KNOTS = np.linspace(0, 1, 9)
ODDITIES = (
    *(smoothed, masked, searched, swapped),
    lambda y: np.sort(y.reshape(16, 4), axis=1).ravel(),
    lambda y: np.cumsum(y.reshape(8, 8), axis=0).ravel(),
    lambda y: np.interp(np.roll(y, 2), KNOTS, KNOTS**2) + gammaln(1 + y[::-1]),
    lambda y: np.interp(np.linspace(0, 1, 64), KNOTS, y[:9]),
    lambda y: np.abs(np.exp(1j * y) + np.roll(y, 7) * 1j),
    lambda y: np.einsum("ij,ik->ijk", y[:16].reshape(4, 4), y[48:].reshape(4, 4)).ravel(),
)


@pytest.mark.exhaustive
@pytest.mark.parametrize("function", ODDITIES)
def test_no_slope_is_left_out(monkeypatch, function):
    monkeypatch.setattr(sparsity, "_DENSE_SHARE", 9)
    found = pattern_of(monkeypatch, "cpu", lambda t, y, p: function(y), ())
    for y in RNG.random((20, SIZE)):
        slopes = np.array([function(y + 1e-9 * unit) - function(y) for unit in np.eye(SIZE)]).T
        assert found[slopes != 0].all()
    assert found.mean() < 0.3


def test_a_matrix_that_changes_in_place(monkeypatch, device):
    matrix = MATRIX.copy()
    for _ in range(2):
        found = pattern_of(monkeypatch, device, lambda t, y, p, a: a @ y, (matrix,))
        np.testing.assert_array_equal(found, matrix != 0)
        matrix[40, 2] = 1


def grid_keys(side):
    cells = np.arange(side * side).reshape(side, side)
    pairs = [(cells[1:], cells[:-1]), (cells[:, 1:], cells[:, :-1])]
    return np.concatenate([(a * cells.size + b).ravel() for p in pairs for a, b in (p, p[::-1])])


@pytest.mark.parametrize("threads", [0, 32])
def test_colours_and_fill_of_a_grid(threads):
    found = patterns.analysed(grid_keys(40), 1600, threads, 10**6)
    pairs = found.rows.astype(int) * 100 + found.colours[found.columns]
    assert len(np.unique(pairs)) == len(pairs) and found.colours.max() < 8
    # In the order given, the band would fill to 40 entries a column.
    assert len(found.elimination.later) < 1600 * 18
    assert patterns.analysed(grid_keys(40), 1600, threads, 10**4) is None


def test_a_band_has_no_fill_or_else_few_levels():
    keys = np.r_[np.arange(999) * 1001 + 1, np.arange(999) * 1001 + 1000]
    assert len(patterns.analysed(keys, 1000, 0, 10**6).elimination.later) == 999
    schedule = patterns.analysed(keys, 1000, 32, 10**6).elimination.schedule
    assert len(schedule.levels) < 15 and len(schedule.rounds) < 100
