"""Faults in derivatives that generated functions have found."""

import math

import numpy as np
import pytest
from differences import direction_like, dot, slope

import treadle as tr

_RNG = np.random.default_rng(0)
_CELLS = _RNG.integers(0, 9, 9)


def sample(*shape):
    return _RNG.uniform(0.5, 1.5, shape)


def agrees(device, function, plain, *arguments):
    """With finite differences of the same in plain NumPy, in both modes."""
    direction = direction_like(arguments)
    wanted = slope(plain, arguments, direction)

    def fresh():
        return tr.to(tuple(map(np.copy, arguments)), device)

    value, gradient = tr.to(tr.value_and_grad(function)(*fresh()), "cpu")
    assert value == pytest.approx(plain(*map(np.copy, arguments)))
    assert dot(gradient, direction[0]) == pytest.approx(wanted)
    assert tr.jvp(function, fresh(), tr.to(direction, device))[1] == pytest.approx(wanted)


@tr.kernel
def deposit(out, a):
    i = tr.index()
    out[_CELLS[i]] += a[i - 1] * a[i]


@tr.kernel
def damp(out, a):
    i = tr.index()
    out[_CELLS[i]] *= math.cos(a[i])


@pytest.mark.exhaustive
def test_shared_updates_of_an_array_that_is_also_an_input(device):
    def function(x):
        deposit.over(9)(x, x[::-1])
        damp.over(9)(x, x)
        return x @ x

    def plain(x):
        np.add.at(x, _CELLS, np.roll(x[::-1], 1) * x[::-1])
        np.multiply.at(x, _CELLS, np.cos(x))
        return x @ x

    agrees(device, function, plain, sample(9))


@tr.kernel
def with_edges(out, a):
    i = tr.index()
    if i == 0:
        out[i] = 0.5
        return
    if i == len(a) - 1:
        out[i] = a[i - 1]
    else:
        out[i] = a[i - 1] * a[i + 1]


@pytest.mark.exhaustive
def test_a_stencil_with_edges_onto_its_input(device):
    def function(x):
        with_edges(x, x)
        return x @ x

    agrees(
        device, function, lambda x: 0.25 + x[-2] ** 2 + np.sum((x[:-2] * x[2:]) ** 2), sample(40)
    )


@tr.kernel
def through_scratch(out, a):
    i = tr.index()
    own = a[i - 1].copy()
    own *= a[i]
    out[i, 1:] += np.sin(out[i, :-1] * own[1:])


@pytest.mark.exhaustive
def test_scratch_arrays_in_a_launch_onto_its_input(device):
    def function(a):
        through_scratch.over(len(a))(a[::-1], a[::-1])
        return np.sum(a * a)

    def plain(a):
        a = a[::-1]
        a[:, 1:] += np.sin(a[:, :-1] * (np.roll(a, 1, 0) * a)[:, 1:])
        return np.sum(a * a)

    agrees(device, function, plain, sample(5, 30))


@tr.kernel
def mirrored(out, a, b):
    i = tr.index()
    out[i] = a[i] * b[-1 - i]


@pytest.mark.exhaustive
def test_two_inputs_that_are_one_array_lose_no_term(device):
    def function(x, y):
        target = y if len(x) > 5 else x
        mirrored(target, x, x)
        return target.sum()

    x = sample(400_000)
    found = tr.grad(function)(*tr.to((x, 0 * x), device))
    np.testing.assert_allclose(tr.to(found, "cpu"), 2 * x[::-1])


def mixed(x, size, turns):
    own = np.arange(size) * x
    for _ in range(turns):
        own[1:] = np.sin(own[1:] * own[:-1] + x)
    return own.sum()


@tr.kernel
def slopes(out, counts, size):
    out[tr.index()] = tr.grad(mixed)(0.3, size, counts[tr.index()])


@pytest.mark.exhaustive
def test_a_tape_in_a_loop_whose_length_is_data(device):
    counts, out = np.array([0, 1, 7, 900]), tr.zeros(4, device=device)
    slopes(out, tr.to(counts, device), 5)
    wanted = [slope(mixed, (0.3, 5, n), (1.0, 0, 0)) for n in counts]
    np.testing.assert_allclose(tr.to(out, "cpu"), wanted, rtol=1e-6)
    with pytest.raises(MemoryError):
        slopes(out, tr.to(counts * 9, device), 5)
        tr.synchronize()


def bent(x, v):
    p, q = v.copy(), v * x
    if x > 0:
        q[0] += math.tanh(p[-1])
    return np.sin(p).sum() + q @ q


def along_itself(x, v):
    return tr.grad(bent, 1)(x, v) @ v


@tr.kernel
def in_both_modes(out, x, rows):
    i = tr.index()
    out[i, 0] = tr.grad(along_itself)(x, tr.vector(rows[i], 20))
    v = tr.vector(rows[i], 20)
    out[i, 1], out[i, 2] = tr.jvp(along_itself, (x, v), (1.0, 0 * v))


@pytest.mark.slow
def test_the_adjoint_of_a_large_vector_has_memory_of_its_own(device):
    def plain(x, v):
        return slope(bent, (x, v), (0.0, v), 1e-4)

    rows, out = sample(1, 20), tr.zeros((1, 3), device=device)
    in_both_modes.over(1)(out, 0.7, tr.to(rows, device))
    change = slope(plain, (0.7, rows[0]), (1.0, 0 * rows[0]), 1e-4)
    np.testing.assert_allclose(tr.to(out, "cpu")[0], [change, plain(0.7, rows[0]), change], 1e-5)


@tr.kernel
def relax_odd(u):
    i = tr.index()
    if i % 2 and i + 1 < len(u):
        u[i] = math.sin(u[i] * u[i - 1] + u[i + 1])


@pytest.mark.slow
def test_a_red_black_sweep_in_place(device):
    def function(u):
        relax_odd(u)
        return u @ u

    def plain(u):
        u[1::2] = np.sin(u[1::2] * u[:-1:2] + u[2::2])
        return u @ u

    agrees(device, function, plain, sample(41))


_PARTICLE = np.dtype([("mass", "f8"), ("alive", "?"), ("name", "S3"), ("speed", "f8", 2)])


@pytest.mark.exhaustive
def test_whole_records_carry_derivatives(device):
    def function(x):
        old = np.zeros(len(x), _PARTICLE)
        old["mass"], old["alive"], old["speed"][:, 1] = x, x > 0.8, x * x
        new = old.copy()
        new[1:] = new[:-1]
        new[new["alive"]] = old[_CELLS][new["alive"]]
        return np.sum(new["speed"] ** 2) + new["mass"] @ x

    agrees(device, function, function, sample(9))


@tr.kernel
def recurrence(out, a):
    i, mean = tr.index(), 0.0
    for row in range(len(a)):
        mean += math.sin(a[row, 1]) / len(a)
    for j in range(1, out.shape[1]):
        out[i, j] = math.sin(out[i, j - 1] * mean)


@pytest.mark.exhaustive
def test_items_that_run_again_read_their_input_as_it_was(device):
    def function(a):
        recurrence.over(len(a))(a, a)
        return np.sum(a * a)

    def plain(a):
        mean = np.sin(a[:, 1]).mean()
        for j in range(1, a.shape[1]):
            a[:, j] = np.sin(a[:, j - 1] * mean)
        return np.sum(a * a)

    agrees(device, function, plain, sample(70, 6))


@tr.kernel
def last_column(out, a):
    i = tr.index()
    out[i] = a[i, 2] * a[i - 1, -1]


@pytest.mark.slow
def test_two_subscripts_that_are_one_column(device):
    def function(a):
        out = np.empty(len(a))
        last_column(out, a)
        return out @ out

    agrees(device, function, lambda a: np.sum((a[:, 2] * np.roll(a[:, 2], 1)) ** 2), sample(9, 3))


@pytest.mark.slow
def test_a_private_array_that_a_branch_rebinds_within_a_loop(device):
    def f(x, n, m):
        w, turn = np.full(m, x), 0
        while True:
            turn += 1
            if turn > 3:
                break
            for _ in range(n):
                w = np.sin(w)
            else:
                return w @ w
        return w[1]

    @tr.kernel
    def slopes(x, n, m):
        i = tr.index()
        x[i] = tr.grad(f)(x[i], n, m)

    x = sample(3)
    wanted = [(f(each + 1e-6, 4, 5) - f(each - 1e-6, 4, 5)) / 2e-6 for each in x]
    slopes.over(3)(x := tr.to(x, device), 4, 5)
    assert tr.to(x, "cpu") == pytest.approx(wanted, rel=1e-5)


def piecewise(x):
    if x < 0:
        return x * x
    elif x >= 0:
        return math.sin(x)


def test_a_function_whose_last_branch_is_an_elif(device):
    @tr.kernel
    def tabulate(table, x):
        i = tr.index()
        table[0, i], table[1, i] = piecewise(x[i]), math.exp(piecewise(x[i]))
        table[2, i], table[3, i] = tr.grad(piecewise)(x[i]), tr.jvp(piecewise, (x[i],), (1.0,))[1]

    tabulate.over(2)(table := tr.to(np.zeros((4, 2)), device), tr.to(np.array([-2.0, 1]), device))
    values, slopes = [4, math.sin(1)], [-4, math.cos(1)]
    assert tr.to(table, "cpu") == pytest.approx(np.array([values, np.exp(values), slopes, slopes]))


def test_the_path_past_the_last_elif_gives_none():
    @tr.kernel
    def fill(x):
        x[tr.index()] = piecewise(x[tr.index()] * math.inf)

    fill.over(2)(x := np.array([0.0, -1]))
    np.testing.assert_array_equal(x, [np.nan, np.inf])  # NumPy stores None as NaN.
    assert tr.vjp(piecewise, -2.0)[1](1.0) == (-4,)
    assert tr.grad(tr.grad(piecewise))(-2.0) == 2
    assert tr.grad(lambda x: np.array([piecewise(v) for v in x]).sum())(-np.ones(1)) == [-2]
    with pytest.raises(TypeError, match="returned None"):
        tr.grad(piecewise)(math.nan)
