"""Systems of hundreds and thousands of states, against SciPy and known solutions."""

import numpy as np
import pytest
from scipy import sparse
from scipy.integrate import odeint
from scipy.linalg import expm

from treadle import ode
from treadle.ode import launching, sparsity

slow = pytest.mark.exhaustive


@pytest.fixture
def grouped(monkeypatch):
    """A CPU runs what a GPU would: a group of threads for each trajectory."""
    for module in (launching, sparsity):
        monkeypatch.setattr(module, "group_size", lambda model, is_gpu: 32)


def brusselator(t, y, a):
    n = len(y) // 2
    u, v = y[:n], y[n:]
    padded_u, padded_v = np.concatenate(([1.0], u, [1.0])), np.concatenate(([3.0], v, [3.0]))
    c = a * (n + 1) ** 2
    du = 1 + u * u * v - 4 * u + c * (padded_u[2:] - 2 * u + padded_u[:-2])
    dv = 3 * u - u * u * v + c * (padded_v[2:] - 2 * v + padded_v[:-2])
    return np.concatenate((du, dv))


def start(size):
    x = np.arange(1, size // 2 + 1) / (size // 2 + 1)
    return np.r_[1 + np.sin(2 * np.pi * x), 3 + 0 * x]


def reference(size, a, times):
    """With the two fields interleaved, the Jacobian is a band."""
    order = np.arange(size).reshape(2, -1).T.ravel()
    back = np.argsort(order)

    def rates(y, t):
        return brusselator(t, y[back], a)[order]

    options = {"ml": 2, "mu": 2, "rtol": 1e-11, "atol": 1e-11, "mxstep": 10**5}
    return odeint(rates, start(size)[order], [0, *times], **options)[1:, back]


def check_brusselators(method, device, size=120):
    rates, times = np.array([0.02, 0.03]), [0.37, 4, 10]
    options = {"method": method, "rtol": 1e-8, "atol": 1e-8, "t_eval": times, "device": device}
    sol = ode.solve(brusselator, (0, 10), start(size), rates, **options)
    np.testing.assert_allclose(sol.y, [reference(size, a, times) for a in rates], atol=5e-6)
    assert method == "DOP853" or sol.steps.max() < 1000


SLOWER = ("Radau", "LSODA", "rodas5p", "kvaerno5", "DOP853")


@pytest.mark.slow
@pytest.mark.parametrize("method", ["BDF", *(pytest.param(m, marks=slow) for m in SLOWER)])
def test_a_brusselator(place, method):
    check_brusselators(method, place)


@slow
@pytest.mark.parametrize("method", ["BDF", "Radau", "DOP853"])
def test_a_group_shares_each_trajectory(grouped, device, method):
    check_brusselators(method, device)


def heat(t, y, p):
    u = y.reshape(100, 100)
    around = np.roll(u, 1, 0) + np.roll(u, -1, 0) + np.roll(u, 1, 1) + np.roll(u, -1, 1)
    return (1e4 * (around - 4 * u)).ravel()


@slow
def test_ten_thousand_states_on_a_grid(place):
    x = np.arange(100) * 2 * np.pi / 100
    smooth, rough = np.outer(np.sin(x), np.cos(2 * x)), np.outer(np.cos(40 * x), np.cos(30 * x))
    rate = 2e4 * (2 - np.cos(x[1]) - np.cos(x[2]))
    y0 = (1 + smooth + rough).ravel()
    sol = ode.solve(heat, (0, 0.01), y0, method="BDF", rtol=1e-6, atol=1e-8, device=place)
    np.testing.assert_allclose(sol.y, 1 + smooth.ravel() * np.exp(-0.01 * rate), atol=1e-5)


def linear(t, y, p, matrix):
    return matrix @ y


@slow
@pytest.mark.parametrize("size", [40, 150])
def test_a_dense_jacobian(place, size):
    rng = np.random.default_rng(0)
    basis = np.linalg.qr(rng.normal(size=(size, size)))[0]
    matrix, y0 = -basis * np.geomspace(0.1, 1e6, size) @ basis.T, rng.random(size)
    sol = ode.solve(linear, (0, 2), y0, args=(matrix,), method="Radau", rtol=1e-8, device=place)
    np.testing.assert_allclose(sol.y, expm(2 * matrix) @ y0, atol=1e-8)


@slow
def test_states_that_are_not_coupled(place):
    rates = np.geomspace(1, 1e6, 300)
    sol = ode.solve(
        lambda t, y, p, k: -k * y, (0, 1), np.ones(300), None, (rates,), "BDF", device=place
    )
    np.testing.assert_allclose(sol.y, np.exp(-rates), atol=1e-6)


@slow
def test_a_step_whose_factors_need_pivoting(place):
    """At this length each block's first pivot all but vanishes, in either order."""
    h, gamma = 0.5, 0.25
    own = (1 - 1e-14) / (h * gamma)
    block = np.array([[own, -30], [30, own]])
    options = {"method": "rodas4", "dt": h, "device": place}
    alone = ode.solve(linear, (0, h), np.ones(2), args=(block,), **options)
    sol = ode.solve(linear, (0, h), np.ones(40), args=(np.kron(np.eye(20), block),), **options)
    np.testing.assert_allclose(sol.y, np.tile(alone.y, 20), rtol=1e-10)


def rod(t, y, p, ends):
    """Its first and last equations are boundary conditions, on the states `ends`."""
    dy = np.empty_like(y)
    dy[1:-1] = (y[2:] - 2 * y[1:-1] + y[:-2]) * (len(y) - 1) ** 2
    dy[0], dy[-1] = y[ends[0]], y[ends[1]]
    return dy


@slow
@pytest.mark.parametrize(("size", "ends"), [(5000, [0, 4999]), (150, [149, 0])])
def test_a_diagonal_mass_matrix(place, size, ends):
    """The second has zeros on its diagonal at any step. The ends start out wrong."""
    mode, mass = np.sin(np.linspace(0, np.pi, size)), np.r_[0, np.full(size - 2, 2.0), 0]
    options = {"method": "BDF", "mass": sparse.diags(mass), "rtol": 1e-8, "device": place}
    sol = ode.solve(rod, (0, 0.1), mode + (mass == 0), args=(np.array(ends),), atol=1e-8, **options)
    rate = 2 * ((size - 1) * np.sin(np.pi / 2 / (size - 1))) ** 2
    np.testing.assert_allclose(sol.y, mode * np.exp(-0.1 * rate), atol=1e-6)


@slow
def test_stiff_springs_need_no_pivoting(place):
    """Their diagonal is zero, and far smaller than the rest at any step worth taking."""

    def springs(t, y, p):
        return np.concatenate((y[60:], -1e16 * (y[:60] - np.sin(t))))

    options = {"method": "Radau", "rtol": 1e-5, "atol": 1e-4, "device": place}
    sol = ode.solve(springs, (0, 10), np.repeat([0.0, 1.0], 60), **options)
    np.testing.assert_allclose(sol.y, np.repeat([np.sin(10), np.cos(10)], 60), atol=1e-3)
    assert sol.steps + sol.rejected < 200


@slow
def test_scipys_sparse_matrices(device):
    def f(t, y, p, a, b):
        return p * a @ y - b.T.dot(y) + (a - b / 2) @ (y @ b)

    a = sparse.diags([1.0, -3.0, 1.0], [-1, 0, 1], shape=(200, 200))
    b, y0 = sparse.csr_array(sparse.eye(200, k=2) / 9), np.sin(np.arange(200))
    sol = ode.solve(f, (0, 0.01), y0, 100.0, (a, b), method="BDF", rtol=1e-8, device=device)
    whole = (100 * a - b.T + (a - b / 2) @ b.T).toarray()
    np.testing.assert_allclose(sol.y, expm(0.01 * whole) @ y0, atol=1e-7)


def listed(t, y, p):
    first = [-y[i] for i in range(500)]
    second = [0.0] * 700
    for i in range(700):
        second[i] = y[i % 500]
    for _ in range(300):
        second.append(1.0)
    return first + second


@slow
def test_long_lists(place):
    sol = ode.solve(listed, (0, 1), np.ones(1500), method="BDF", rtol=1e-8, device=place)
    np.testing.assert_allclose(sol.y, np.repeat([1 / np.e, 2 - 1 / np.e, 2], [500, 700, 300]), 1e-6)


def tanks(t, y, inflow):
    flows = np.sqrt(y)
    return np.concatenate(([inflow], flows[:-1])) - flows


@slow
@pytest.mark.parametrize("method", ["BDF", "rodas4"])
def test_a_chain_of_empty_tanks(place, method):
    sol = ode.solve(tanks, (0, 20), np.zeros(60), 1.0, method=method, device=place)
    expected = odeint(lambda y, t: tanks(t, y.clip(0), 1.0), np.zeros(60), [0, 20], mxstep=10**5)
    np.testing.assert_allclose(sol.y, expected[-1], atol=2e-5)


@slow
@pytest.mark.parametrize("method", ["BDF", "Radau", "rodas5p"])
def test_sensitivities_and_events(place, method):
    event = ode.Event(lambda t, y, a: y[20] - 1, direction=-1)
    options = {"method": method, "rtol": 1e-8, "atol": 1e-8, "events": event, "device": place}
    sol = ode.solve(brusselator, (0, 3), start(120), 0.02, sensitivity="p", **options)
    high, low = (reference(120, 0.02 + change, [3])[0] for change in (1e-5, -1e-5))
    np.testing.assert_allclose(sol.dy_dp, (high - low) / 2e-5, atol=1e-3)
    assert sol.events[0].count == 1
    assert reference(120, 0.02, sol.events[0].t[:1])[0, 20] == pytest.approx(1, abs=1e-6)


def test_what_is_too_large_is_refused():
    with pytest.raises(ValueError, match="dense Jacobian of at most 4,096 states"):
        ode.solve(lambda t, y, p: y.mean() - y, (0, 1), np.ones(5000), method="BDF")
    with pytest.raises(ValueError, match="at most 65,536 states"):
        ode.solve(lambda t, y, p: -y, (0, 1), np.ones(70_000), method="BDF")
    with pytest.raises(ValueError, match="over 4,096 states must be diagonal"):
        ode.solve(linear, (0, 1), np.ones(5000), None, (0,), "BDF", mass=sparse.eye(5000, k=1))


@pytest.mark.exhaustive
def test_a_full_jacobian_that_needs_pivoting(place):
    """Its last panel of columns is not whole."""
    rates = np.random.default_rng(0).normal(size=(107, 107))
    rates = 30 * (rates - rates.T) - np.eye(107)
    options = {"method": "rosenbrock23", "dt": 1.0, "device": place}
    sol = ode.solve(lambda t, y, p, a: a @ y, (0, 1), np.ones(107), args=(rates,), **options)
    share = 1 - 0.5**0.5
    inverse = np.linalg.inv(np.eye(107) - share * rates)
    expected = inverse @ inverse @ (1 + (1 - 2 * share) * rates.sum(axis=1))
    np.testing.assert_allclose(sol.y, expected, atol=1e-9)


@pytest.mark.exhaustive
def test_an_explicit_method_takes_more_states_than_a_stiff_one(place):
    y0 = np.cos(np.arange(70_000) * (np.pi / 2))
    sol = ode.solve(lambda t, y, p: np.roll(y, 2), (0, 1), y0, rtol=1e-8, device=place)
    np.testing.assert_allclose(sol.y, y0 / np.e, atol=1e-7)
