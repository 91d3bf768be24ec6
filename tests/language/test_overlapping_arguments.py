"""An input that overlaps an output is read as it was before the launch."""

import numpy as np
import pytest

import treadle as tr
from treadle.runtime.duplicates import Duplicates


def smooth(out, x):
    i = tr.index()
    out[i] = x[i - 1] + x[(i + 1) % len(x)]


def double(out, x):
    out[tr.index()] = 2 * x[tr.index()]


def product(out, a, b):
    i, j = tr.index()
    out[i, j] = 0
    for k in range(a.shape[1]):
        out[i, j] += a[i, k] * b[k, j]


@pytest.fixture
def no_copies(monkeypatch):
    def refill(self):
        assert not self._pairs, "an input was copied"

    monkeypatch.setattr(Duplicates, "refill", refill)


def test_one_array_twice(kernel, device):
    expected, launch = np.arange(100.0), kernel(smooth)
    x, other = tr.to(expected.copy(), device), tr.zeros(100, device=device)
    for _ in range(4):
        launch(other, x)  # This makes a plan, which must not serve the next call.
        launch(x, x)
        expected = np.roll(expected, 1) + np.roll(expected, -1)
    np.testing.assert_array_equal(tr.to(x, "cpu"), expected)


@pytest.mark.parametrize(
    "views",
    [
        lambda a: (a[1:], a[:-1]),
        lambda a: (a[:, :-1], a[:, 1:]),
        lambda a: (a, a[::-1]),
        lambda a: (a, a.T),
        lambda a: (a[::2], a[:5]),
    ],
)
def test_views_of_one_array(kernel, device, views):
    expected = np.arange(100.0).reshape(10, 10)
    a, launch = tr.to(expected.copy(), device), kernel(double)
    for _ in range(4):
        launch(*views(a))
        out, x = views(expected)
        np.multiply(x, 2, out=out)
    np.testing.assert_array_equal(tr.to(a, "cpu"), expected)


def test_a_product_into_one_of_its_factors(kernel, device):
    host = np.arange(36.0).reshape(6, 6)
    a, launch = tr.to(host.copy(), device), kernel(product)
    launch(tr.zeros((6, 6), device=device), a, a)
    launch(a, a, a)
    np.testing.assert_array_equal(tr.to(a, "cpu"), host @ host)


def test_a_captured_array(kernel, device):
    x = tr.to(np.arange(50.0), device)

    def reverse(out):
        out[tr.index()] = x[49 - tr.index()]

    kernel(reverse)(x)
    np.testing.assert_array_equal(tr.to(x, "cpu"), np.arange(50.0)[::-1])


def test_operations_and_formulas_look_into_closures(device):
    x, places = tr.to((np.arange(500.0), np.arange(500)[::-1].copy()), device)

    def look_up(place):
        return x[place]

    tr.elementwise(look_up)(places, out=x)
    np.testing.assert_array_equal(tr.to(x, "cpu"), np.arange(500.0)[::-1])
    tr.formula("x[i] = f(places[i])")(x=x, f=look_up, places=places)
    np.testing.assert_array_equal(tr.to(x, "cpu"), np.arange(500.0))


def test_element_for_element_is_not_copied(device, settled, no_copies):
    a, launch = tr.to(np.ones((8, 3)), device), tr.kernel(double)
    settled(lambda: launch(a, a))
    first, second = a[:, 0], a[:, 1]
    settled(lambda: launch(first, second))
    found = tr.to(a, "cpu")
    np.testing.assert_array_equal(found[:, 0], 2 * found[:, 1])


def test_a_plan_for_columns_does_not_serve_shifted_ones(device, settled):
    a, launch = tr.to(np.arange(300.0).reshape(100, 3), device), tr.kernel(double)
    out, x = a[1:, 0], a[:-1, 1]
    settled(lambda: launch(out, x))
    before = tr.to(a, "cpu").copy()
    launch(out, a[:-1, 0])
    np.testing.assert_array_equal(tr.to(a, "cpu")[1:, 0], 2 * before[:-1, 0])


def running_rows(out, x):
    i = tr.index()
    for j in range(1, out.shape[1]):
        out[i, j] = x[i, j - 1] + x[i, j]


def running_views(out, x):
    i = tr.index()
    for j in range(out.shape[1]):
        out[i, j] += x[i, j]


def test_a_kernel_that_sees_its_own_stores_still_does(kernel, device, no_copies):
    host = np.arange(24.0).reshape(4, 6)
    a, b = tr.to(host.copy(), device), tr.to(host.copy(), device)
    kernel(running_rows).over(4)(a, a)
    kernel(running_views).over(4)(b[:, 1:], b[:, :-1])
    np.testing.assert_array_equal(tr.to((a, b), "cpu"), [host.cumsum(axis=1)] * 2)


@pytest.mark.parametrize("flat", [False, True])
def test_own_stores_at_a_place_that_the_data_choose(kernel, device, flat):
    def in_rows(seen, out, x, columns):
        i = tr.index()
        out[i, columns[i]] += 10
        seen[i] = x[i, x.shape[1] - 1]

    def in_runs(seen, out, x, columns):
        i, n = tr.index(), columns.shape[0] - 1
        out[i * n + columns[i] % n] += 10
        seen[i] = x[i * n + n - 1]

    seen, a, columns = tr.to(
        (np.zeros(3), np.zeros(6 if flat else (3, 2)), np.ones(3, int)), device
    )
    kernel(in_runs if flat else in_rows)(seen, a, a, columns)
    assert tr.to(seen, "cpu").tolist() == [10] * 3


def test_two_outputs_that_overlap(kernel, device):
    def add(first, second):
        first[tr.index()] += 1
        second[tr.index()] += 10

    def assign(first, second):
        first[tr.index()] = 1
        second[tr.index()] = 10

    a = tr.zeros(100, device=device)
    kernel(add)(a[1:], a[:-1])
    np.testing.assert_array_equal(tr.to(a, "cpu"), [10, *[11] * 98, 1])
    with pytest.raises(tr.CompileError, match="data race"):
        kernel(assign)(a[1:], a[:-1])


TABLE = np.zeros(1)


def from_the_table(k):
    return TABLE[k]


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("x[i] = f(b[i])", lambda x, b: x[b]),
        ("x[b[i]] = f(i)", lambda x, b: np.bincount(b, x)),
        ("x[b[i]] += f(i)", lambda x, b: x + np.bincount(b, x)),
        ("x[i] = f(b[j]) * (i > j)", lambda x, b: np.r_[0, x[b].cumsum()[:-1]]),
    ],
)
def test_formulas_look_into_globals(device, monkeypatch, text, expected):
    host, b = np.arange(3000.0), np.random.default_rng(0).permutation(3000)
    monkeypatch.setitem(globals(), "TABLE", tr.to(host.copy(), device))
    tr.formula(text)(x=TABLE, f=from_the_table, b=tr.to(b, device))
    np.testing.assert_array_equal(tr.to(TABLE, "cpu"), expected(host, b))
