"""`prange` is a parallel loop that gives what `range` would, or an error."""

import math
import re

import numpy as np
import pytest

import treadle as tr
from treadle import prange

RNG = np.random.default_rng(0)
X, M = RNG.normal(size=1003), RNG.normal(size=(37, 21))
K = RNG.integers(0, 7, 1003)


def test_it_is_range_in_python():
    assert tr.prange(2, 9, 3) == range(2, 9, 3)


def reductions(x, k):
    total, product, low, high, peak = 0, 1.0, math.inf, -math.inf, np.float32(0)
    count, ones, any_, odd, turn, found, every = 0, -1, 0, 0, 0j, False, True
    i = -1
    for i in prange(1, len(x), 2):
        total += x[i] ** 2
        total = total - x[i - 1] + 1
        product *= 1 + x[i] / 100
        low, peak = min(low, x[i]), np.maximum(peak, np.float32(x[i]))
        high = x[i - 1] if high < x[i - 1] else high
        if x[i] > high:
            high = x[i]
        for _ in range(k[i]):
            count += 1
        ones &= ~k[i]
        any_ |= 1 << int(k[i])
        odd ^= k[i]
        turn += x[i] * 1j
        every = every and x[i] < 2
        if x[i] > 2:
            found = True
            continue
    return total, product, low, high, peak, count, ones, any_, odd, turn, found, every, i


def test_scalar_reductions(agrees, place):
    function = tr.jit(reductions)
    agrees(function, X, K)
    for n in (4, 0):
        found = function(*tr.to((X[:n], K[:n]), place))
        assert found == pytest.approx(reductions(X[:n], K[:n]))


def test_a_long_float32_sum_is_accurate(place):
    @tr.jit
    def totals(x, rows):
        flat, nested, bins = 0.0, np.float32(0), np.zeros(2, np.float32)
        for i in prange(len(x)):
            flat += x[i]
            bins[i % 2] += x[i]
        for i in prange(len(rows)):
            for j in range(rows.shape[1]):
                nested += rows[i, j]
        return flat, nested, bins[0] + bins[1]

    x = np.full(3_000_000, 0.1, np.float32)
    for found in totals(*tr.to((x, x.reshape(2, -1)), place)):
        assert type(found) is np.float32 and found == pytest.approx(x.sum(dtype=float), 2e-7)


def test_a_total_of_python_ints_does_not_wrap(agrees):
    def factorial(out, n):
        product = 1
        for i in prange(1, n + 1):
            product *= i
        out[0] = product

    function = tr.jit(factorial)
    agrees(function, np.zeros(1, int), 20)
    assert isinstance(agrees(function, np.zeros(1, int), 30), OverflowError)


def array_reductions(m, k):
    total, counts, most = np.zeros(m.shape[1]), np.zeros(7, np.int32), np.zeros(7)
    for i in prange(len(m)):
        total += m[i] * 2
    for i in prange(len(k)):
        counts[k[i]] += 1
        most[k[i]] = max(most[k[i]], i)
    centres, wide = np.ones((7, 4), np.float32), np.zeros((len(k), 4), np.int32)
    for rows in (len(k), 3):
        for i in prange(rows):
            for j in range(1, centres.shape[1] + rows % 1):
                centres[k[i], j] += j
    for i in prange(len(k)):
        for j in range(k[i] // 2):
            wide[k[i], j] -= i
    return total, counts, most, centres, wide


def scaled(value, by):
    return value * by if value > 0 else -value


def nests(m):
    out, sums, flat = np.zeros_like(m), np.zeros(len(m)), np.zeros(m.size)
    width = m.shape[1]
    for i in prange(1, len(m) - 1):
        for j in prange(m.shape[1] - 1, -1, -1):
            out[i, j] = scaled(m[i - 1, j] + m[i + 1, j], 3)
    for i in prange(len(m)):
        for j in prange(width):
            sums[i] += m[i, j]
            flat[i * width + j] += m[i, j]
    return out, sums, flat, i


def arrays_in_the_body(m, k):
    out = np.zeros((len(m), 3))
    for i in prange(len(m)):
        row = m[i] - m[i].mean()
        row[0] = 0
        own = np.zeros(k[i] * 300 + 1)
        for j in range(len(own)):
            own[j] = j * m[i, 1]
        chosen = m[i][m[i] > 0]
        out[i] = np.sort(row)[2], own[len(own) // 2], np.sort(chosen)[-1]
    return out


def names_used_before(m, k):
    j, value = 0, 0.0
    for i in prange(len(m)):
        for j in range(k[i] + 1):
            value = m[i, j]
        m[i, 0] = value + j


def early_exit(m, k):
    for i in prange(len(k)):
        if k[i] == 3:
            break
    return i


@pytest.mark.parametrize(
    "function", [array_reductions, arrays_in_the_body, names_used_before, early_exit]
)
def test_bodies(agrees, function):
    agrees(function, M, K)


def test_nested_loops(agrees):
    agrees(nests, M)
    text = tr.jit(nests).compile_for("cpu", M).ir
    assert "accumulate" not in text


def relax(u, steps):
    v = u.copy()
    for _ in range(steps):
        for i in prange(1, len(u) - 1):
            v[i] = (u[i - 1] + u[i + 1]) / 2
        u, v = v, u
    for step in range(2 * steps):
        for i in prange(1 + step % 2, len(u) - 1, 2):
            u[i] = (u[i - 1] + u[i + 1]) / 2
    return u


def eliminate(a):
    for k in range(len(a)):
        for i in prange(k + 1, len(a)):
            a[i, k] /= a[k, k]
            for j in range(k + 1, len(a)):
                a[i, j] -= a[i, k] * a[k, j]
    x, y = a[:, 0], a[:, 1]
    for i in prange(len(a)):
        x[i] += y[i]
        y[i] += x[i]


def test_loops_that_only_seem_to_race(agrees):
    agrees(relax, X, 3)
    agrees(eliminate, M[:21] + 10 * np.eye(21))


def shifted(x, d):
    for i in prange(len(x) // 2):
        x[i + d] = x[i] + 1


def through_a_view(x, d):
    rest = x[d:]
    for i in prange(len(x) // 2):
        rest[i] = x[i] + 1


def reshaped(x, d):
    rows = x[: len(x) // 4 * 4].reshape(-1, 4)
    for i in prange(len(rows) if d == 1 else 1):
        rows[i, 0] = x[i] + 1


@pytest.mark.parametrize("function", [shifted, through_a_view, reshaped])
def test_a_race_is_refused_in_the_call_that_has_it(agrees, place, function):
    compiled = tr.jit(function)
    agrees(compiled, X, 0)
    agrees(compiled, X, 501)
    with pytest.raises(tr.CompileError, match=r"(?s)data race.*= x\[i\] \+ 1"):
        compiled(tr.to(X.copy(), place), 1)


def test_ownership_that_depends_on_data(agrees, place):
    @tr.jit
    def kick(order, x, v):
        for i in prange(len(order)):
            p = order[i]
            v[p] += 2
            x[p] += v[p]

    agrees(kick, RNG.permutation(1003), X, X[::-1].copy())
    with pytest.raises(RuntimeError, match="data race: two items use the same element of `v`"):
        kick(*tr.to((K, X.copy(), X.copy()), place))
        tr.synchronize()


def test_arguments_that_overlap():
    @tr.jit
    def double(out, x):
        for i in prange(len(x)):
            out[i] = 2 * x[i]

    x = X.copy()
    double(np.empty_like(x), x)
    double(x, x)
    np.testing.assert_array_equal(x, 2 * X)
    with pytest.raises(ValueError, match="`out` is written in parallel, and overlaps `x`"):
        double(x[1:], x[:-1])


def running(x):
    total = 0.0
    for i in prange(len(x)):
        total += x[i]
        x[i] = total


def mixed(x):
    total = 0.0
    for i in prange(len(x)):
        total = total * 2 + x[i]


def last(x):
    place = -1
    for i in prange(len(x)):
        if x[i] > 0:
            place = i
    return place


def appending(x):
    found = {"total": 0.0}
    for i in prange(len(x)):
        found["total"] += x[i]
    return found


def one_scratch(x):
    work = np.zeros(2)
    for i in prange(len(x)):
        work[0] = x[i]
        x[i] = work[0] + work[1]


@pytest.mark.parametrize(
    ("function", "cause", "line"),
    [
        (running, "`total` passes from one iteration", "x[i] = total"),
        (mixed, "`total` passes from one iteration", "total = total * 2"),
        (last, "`place` is assigned in a `prange`", "return place"),
        (appending, "data race", "in appending"),
        (one_scratch, "data race", "work[0] = x[i]"),
    ],
)
def test_refusals(function, cause, line):
    with pytest.raises(tr.CompileError, match=f"(?s){cause}.*{re.escape(line)}"):
        tr.jit(function)(X.copy())


def test_numbas_prange_means_the_same():
    numba = pytest.importorskip("numba")

    def shift(x):
        for i in numba.prange(1, len(x)):
            x[i] = x[i - 1]

    with pytest.raises(tr.CompileError, match="data race"):
        tr.jit(shift)(X.copy())

    def by_threads(x):
        parts = np.zeros(numba.get_num_threads())
        for part in numba.prange(len(parts)):
            parts[part] = x[part :: len(parts)].sum()
        return parts

    np.testing.assert_allclose(tr.jit(by_threads)(X), by_threads(X))


def own_arrays(n, k):
    rows = [np.zeros(4) for _ in range(n)]
    for i in prange(n):
        with tr.owned():
            rows[i][k[i] % 4] += i
            rows[i][1:] += 1
    return rows


def own_elements(n, k):
    grids = [np.zeros((n, 7)) for _ in range(k[0] + 2)]
    for i in prange(1, n):
        for grid in grids:
            grid[i, k[i]] += i
    return grids


def shared_arrays(n, k):
    rows, total = [np.zeros(4) for _ in range(k[0] + 2)], 0
    for i in prange(n):
        rows[i % 2][0] = rows[i % 2][0] / 2 + i
        total += i
    return rows, total


def neighbouring_arrays(n, k):
    rows = [np.ones(2) for _ in range(n)]
    for i in prange(1, n):
        rows[i][0] = rows[i - 1][0] + k[i]
    return rows


def counted_elements(n, k):
    counts = [np.zeros(7) for _ in range(k[0] + 2)]
    for i in prange(n):
        counts[1][k[i]] += 1
    return counts


@pytest.mark.parametrize(
    "function", [own_arrays, own_elements, shared_arrays, neighbouring_arrays, counted_elements]
)
def test_arrays_from_a_list_are_written_in_order_unless_each_has_its_own(function, agrees_on_cpu):
    agrees_on_cpu(function, 1000, K)
    launches = re.findall(r"launch.*# line (\d+)", tr.jit(function).compile_for("cpu", 9, K).ir)
    is_parallel = str(function.__code__.co_firstlineno + 2) in launches
    assert is_parallel == function.__name__.startswith("own")


def test_a_list_may_hold_one_array_many_times(agrees_on_cpu):
    def smooth(n):
        rows = [np.ones(40)] * n
        for i in prange(n):
            for j in range(40):
                rows[i][j] = rows[i][j] * 0.999 + i
        return rows[0]

    agrees_on_cpu(smooth, 3000)


def test_two_lists_may_share_an_array(agrees_on_cpu):
    def follow(ours, theirs, step):
        for i in prange(1000):
            ours[-1][i + step] = theirs[-1][i] + 1

    def in_step(ours, theirs):
        for i in prange(1000):
            ours[-1][i] = theirs[-1][i] + 1

    def made(k):
        x, y = np.zeros((2, 1001))
        follow([x for _ in range(k)], [x for _ in range(k)], 1)
        in_step([y[n:] for n in range(k)], [y[1 - n :] for n in range(k)])
        rows = [np.zeros(k) for _ in range(k + 9)]
        later = rows[1:]
        for i in prange(len(later)):
            later[i][:] = rows[i] + 1
        return x, y, rows

    agrees_on_cpu(made, 2)
    x = np.zeros(1001)
    tr.jit(in_step)([x[1:]] * 20, [x] * 20)
    np.testing.assert_array_equal(x, np.arange(1001))


def shifted(rows, x):
    for i in prange(1, len(x)):
        x[i] = rows[1][i - 1] + 1


def shifted_into(rows, x):
    for i in prange(1, len(x)):
        rows[1][i] = x[i - 1] + 1


@pytest.mark.parametrize("loop", [shifted, shifted_into])
def test_an_array_may_have_a_name_and_be_in_a_list_too(loop, agrees_on_cpu):
    def made(n, k):
        x, other = np.zeros(n), np.zeros(n)
        rows = [x for _ in range(k)]
        loop(rows, x)
        loop(rows, other)
        return x, other

    def given(x, k):
        loop([x for _ in range(k)], x)

    agrees_on_cpu(made, 5000, 2000)
    agrees_on_cpu(given, np.zeros(5000), 2000)
    ours, theirs = np.zeros((2, 5001))
    for function, x in ((tr.jit(loop), ours), (loop, theirs)):
        function([x[:-1]] * 20, x[1:])
        function([x[1:]] * 20, x[1:])
    np.testing.assert_array_equal(ours, theirs)
