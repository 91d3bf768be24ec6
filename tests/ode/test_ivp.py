"""`ode.solve_ivp` beside SciPy's, on the same calls."""

import math
import pickle

import numpy as np
import pytest
from scipy import integrate, interpolate, optimize, sparse

import treadle as tr
from treadle import ode
from treadle.ode import ivp

STIFF = ["Radau", "BDF", "LSODA"]
METHODS = [
    "RK45",
    *(pytest.param(m, marks=pytest.mark.exhaustive) for m in ["RK23", "DOP853", *STIFF]),
]
TIGHT = {"rtol": 1e-9, "atol": 1e-11}

pytestmark = pytest.mark.filterwarnings("error::treadle.ode.FallbackWarning")


def spring(t, y, stiffness=1.0):
    position, velocity = y
    return [velocity, -stiffness * position]


def exact(t):
    return np.array([np.cos(t), -np.sin(t)])


def level(t, y, height):
    return y[0] - height


def both(*arguments, **options):
    """Ours and SciPy's, which must agree in all but their steps."""
    ours, theirs = (each.solve_ivp(*arguments, **options) for each in (ode, integrate))
    assert set(ours) >= set(theirs)
    for name in ("status", "success", "message"):
        assert ours[name] == theirs[name] and type(ours[name]) is type(theirs[name])
    assert (ours.sol is None) == (theirs.sol is None) and type(ours.y) is type(theirs.y)
    part = slice(None) if options.get("t_eval") is not None else [0, -1]
    if len(theirs.t):
        np.testing.assert_allclose(ours.t[part], theirs.t[part], 1e-6, strict=True)
        np.testing.assert_allclose(ours.y[:, part], theirs.y[:, part], 1e-5, 1e-6, strict=True)
    for name in ("t_events", "y_events"):
        assert (ours[name] is None) == (theirs[name] is None)
        for own, other in zip(ours[name] or (), theirs[name] or (), strict=True):
            np.testing.assert_allclose(own, other, 1e-5, 1e-6, strict=True)
    return ours, theirs


@pytest.mark.slow
@pytest.mark.parametrize("method", METHODS)
def test_steps_saves_dense_output_and_counts(method):
    for end in (7, -7):
        call = spring, (0, end), [1, 0], method
        sol, theirs = both(*call, dense_output=True, **TIGHT)
        np.testing.assert_allclose(sol.y, exact(sol.t), atol=1e-6)
        assert (np.diff(sol.t) * end > 0).all() and (sol.sol(sol.t) == sol.y).all()
        between = np.random.default_rng(0).uniform(0, 1, 50) * end
        np.testing.assert_allclose(sol.sol(between), exact(between), atol=1e-6)
        np.testing.assert_allclose(sol.sol(end * 1.0001), exact(end * 1.0001), atol=1e-6)
        assert (sol.sol.t_min, sol.sol.t_max) == (theirs.sol.t_min, theirs.sol.t_max)
        assert len(sol.t) <= sol.nfev < 4 * theirs.nfev
        assert (sol.njev > 0) == (sol.nlu > 0) == (method in ("Radau", "BDF"))
        assert sol.t_last == end and (sol.y_last == sol.y[:, -1]).all()
        saved, _ = both(*call, t_eval=np.arange(0, end, np.sign(end)), dense_output=True, **TIGHT)
        np.testing.assert_allclose(saved.sol(saved.t), saved.y, atol=1e-12)
    assert (pickle.loads(pickle.dumps(sol)).sol(between) == sol.sol(between)).all()
    assert "message: The solver" in repr(sol)


def test_the_count_of_evaluations_is_exact():
    calls = np.zeros(1)

    def counted(t, y):
        calls[0] += 1
        return [y[1], -y[0]]

    assert ode.solve_ivp(counted, (0, 20), [1, 0]).nfev == calls[0]


@pytest.mark.slow
@pytest.mark.parametrize("method", METHODS)
def test_events(method):
    def below(t, y, height):
        return y[1] + 2

    def solve(height, end=20, terminal=None, direction=0, **options):
        level.terminal, level.direction = terminal, direction
        options |= {"events": (level, below), "args": (height,), **TIGHT}
        return both(lambda t, y, _: spring(t, y), (0, end), [0, 1], method, **options)[0]

    assert len(solve(0.5).t_events[0]) == 7
    assert len(solve(0.5, -20, direction=-0.1).t_events[0]) == 3
    assert solve(0.5, math.inf, terminal=3.0).t[-1] == pytest.approx(13 * math.pi / 6)
    # A zero at the start counts, if the function leaves it in the right direction.
    assert len(solve(0.0, terminal=2).t_events[0]) == 2
    assert solve(0.0, terminal=True).t.tolist() == [0, 0]
    assert solve(0.0, terminal=True, direction=-1).t[-1] == pytest.approx(math.pi)
    assert solve(0.5, terminal=True, t_eval=[0.1, 0.2, 3]).t.tolist() == [0.1, 0.2]
    assert solve(0.5, terminal=True, t_eval=[3]).t == []


@pytest.mark.slow
def test_more_steps_and_events_than_there_was_room_for(monkeypatch):
    monkeypatch.setattr(ivp, "_FEW_NUMBERS", 1)
    monkeypatch.setattr(ivp, "_STEPS", 5)
    monkeypatch.setattr(ivp, "_SPARE", {})
    options = {"events": lambda t, y: y[0], "dense_output": True, **TIGHT}
    sol, _ = both(lambda t, y: spring(t, y), (0, 100 * math.pi), [1, 0], **options)
    assert len(sol.t_events[0]) == 100
    np.testing.assert_allclose(sol.sol(sol.t + 1e-3), exact(sol.t + 1e-3), atol=1e-5)


@pytest.mark.parametrize("method", METHODS)
def test_options_of_the_steps(method):
    options = {"first_step": 1e-4, "max_step": 0.25, "atol": [1e-8, 1e-7], "rtol": 1e-4}
    sol = ode.solve_ivp(spring, np.array([2, -3]), exact(2).astype("f4"), method, **options)
    assert sol.t[1] == pytest.approx(2 - 1e-4) and sol.y.dtype == float
    assert 0.1 < abs(np.diff(sol.t)).max() <= 0.25 + 1e-15 or method in ("RK23", "BDF")
    np.testing.assert_allclose(sol.y, exact(sol.t), atol=5e-3)


@pytest.mark.slow
@pytest.mark.parametrize("method", METHODS)
def test_a_failure_keeps_its_last_finite_state(method):
    for t_eval in (None, [0.5, 1.5]):
        sol = ode.solve_ivp(lambda t, y: y**2, (0, 2), [1], method, t_eval, rtol=1e-6)
        assert (sol.status, sol.success) == (-1, False) and "step size" in sol.message
        assert sol.t_last == pytest.approx(1, abs=1e-3) and 1e6 < sol.y_last[0] < math.inf
    assert sol.t.tolist() == [0.5] and sol.y[0] == pytest.approx([2], rel=1e-4)


@pytest.mark.slow
@pytest.mark.parametrize("method", METHODS[:1] + METHODS[-2:-1])
def test_complex_states(method):
    def event(t, z):
        return z.real

    options = {"events": event, "dense_output": True, **TIGHT}
    sol = ode.solve_ivp(lambda t, z: 1j * z, (0, 2), [1 + 0j], method, **options)
    np.testing.assert_allclose(sol.y[0], np.exp(1j * sol.t), atol=1e-7)
    assert sol.sol(1.0) == pytest.approx([np.exp(1j)]) and sol.y_events[0][0] == pytest.approx([1j])


def test_nothing_to_integrate():
    for span, y0 in (((3, 3), [1, 2]), ((0, 5), [])):
        sol, theirs = both(lambda t, y: -y, span, y0, dense_output=True)
        for t in (4, [3, 4, 9]):
            np.testing.assert_array_equal(sol.sol(t), theirs.sol(t), strict=True)


class Chain:
    def __init__(self):
        self.rates = {"in": 0.5, "out": np.array([1.0, 2.0, 3.0])}

    def __call__(self, t, y):
        dydt = np.zeros(len(y))
        for i in range(len(y)):
            dydt[i] = (self.rates["in"] if i == 0 else y[i - 1]) - self.rates["out"][i] * y[i]
        return dydt


def two_bodies(t, state):
    r, v = state.reshape(2, -1)
    return np.concatenate((v, -r / np.linalg.norm(r) ** 3))


def on_a_grid(t, y, rows, columns):
    u, dydt = y.reshape(rows, columns), np.zeros_like(y)
    du = dydt.reshape((rows, -1))
    du[1:] = u[:-1] - u[1:]
    return dydt


class Rod:
    """It has its own room for its results."""

    def __init__(self):
        self.flux, self.rates = np.zeros(41), np.zeros(40)

    def __call__(self, t, u):
        u[0] = 1
        self.flux[1:-1] = -500 * np.diff(u)
        self.rates[1:] = -np.diff(self.flux)[1:]
        return self.rates.copy()


KNOTS = np.linspace(-3, 3, 13)
FLOW = interpolate.RegularGridInterpolator((KNOTS, KNOTS), np.sin(np.add.outer(KNOTS, 2 * KNOTS)))
CURVE = interpolate.CubicSpline(KNOTS, np.cos(KNOTS))
CURVES = interpolate.interp1d(KNOTS, [KNOTS**2, np.sin(KNOTS)])


def clipped(t, y):
    y = np.maximum(y, 0)
    a, b, *_ = y
    return -a, a - b * (2 if t > 0.5 else 0), b


@pytest.mark.exhaustive
@pytest.mark.parametrize(
    ("fun", "y0", "options"),
    [
        (Chain(), [0, 0, 1], {}),
        (Rod(), np.eye(40)[0], {"method": "BDF"}),
        (two_bodies, [1, 0, 0, 1.2], {}),
        (on_a_grid, np.arange(24), {"args": (4, 6)}),
        (clipped, (1, 0, 0), {}),
        (lambda t, y: math.cos(t), [0], {}),
        (lambda t, y: -max(y, 0.5), [1], {}),
        (lambda t, y: [FLOW([t, y[0]])[0], FLOW([y, -y])[1]], [1, 0], {}),
        (lambda t, y: CURVE.derivative()(t) - CURVE(y) + CURVES(y)[1], [1, 0], {}),
        (
            lambda t, y: [-optimize.brentq(lambda x: x**3 + x - y[0] - t, -9, 9)],
            [1],
            {"method": "BDF"},
        ),
        (lambda t, y: 1, [0, 5], {}),
        (lambda t, y: [-2 * y], [1], {"events": lambda t, y: y[0] - 0.5}),
        (lambda t, y, a: a @ y, [1, 0], {"args": [np.array([[0, 1], [-3, 0]])]}),
        (lambda t, y: np.vstack([y[1, :], -y[0, :]]), [1, 0], {"vectorized": True}),
        (spring, [1, 0], {"method": integrate.DOP853}),
        (spring, [1, 0], {"method": "BDF", "jac": sparse.csc_matrix([[0, 1.0], [-1, 0]])}),
        (spring, [1, 0], {"method": "Radau", "jac": lambda t, y: [[0, 1], [-1, 0]]}),
        (spring, [1, 0], {"method": "LSODA", "lband": 1, "uband": 1, "min_step": 0}),
    ],
)
def test_right_sides_as_people_write_them(fun, y0, options):
    both(fun, (0, 2), y0, t_eval=[0.7, 2], **options, **TIGHT)


@pytest.mark.exhaustive
@pytest.mark.parametrize("method", ["RK45", "BDF"])
def test_the_method_of_lines_with_a_sparse_matrix(method):
    laplacian = sparse.diags([1.0, -2.0, 1.0], [-1, 0, 1], shape=(300, 300))
    y0 = np.random.default_rng(0).random(300)
    both(lambda t, y: 5 * laplacian @ y - y**3, (0, 2), y0, method, t_eval=[2], **TIGHT)


def with_boundary_values(t, u):
    u[0], u[-1] = 1, u[-2]
    return np.r_[0, 50 * np.diff(u, 2), 0]


def drained(t, y):
    y[y < 0] = 0
    return [-1 if t < 1.5 else 1]


def normalised(t, psi):
    psi /= np.linalg.norm(psi)
    return -np.array([1, 2]) * psi


@pytest.mark.parametrize(
    ("fun", "y0", "method"),
    [
        (drained, [1.0], "RK45"),
        pytest.param(with_boundary_values, [0.0] * 20, "RK45", marks=pytest.mark.exhaustive),
        pytest.param(with_boundary_values, [0.0] * 6, "Radau", marks=pytest.mark.exhaustive),
        pytest.param(normalised, [1j, 2], "RK45", marks=pytest.mark.exhaustive),
    ],
)
def test_what_the_right_side_does_to_the_state_stays(fun, y0, method):
    ours, theirs = (
        each.solve_ivp(fun, (0, 2), np.array(y0), method, max_step=1e-3)
        for each in (ode, integrate)
    )
    np.testing.assert_allclose(ours.y[:, [0, -1]], theirs.y[:, [0, -1]], atol=2e-3)


def test_a_state_that_serves_as_room_to_work_in():
    def decay(t, y):
        y *= -2
        return y

    assert ode.solve_ivp(decay, (0, 1), [1], **TIGHT).y[0, -1] == pytest.approx(math.exp(-2))


@pytest.mark.exhaustive
def test_the_counts_stay_within_the_bounds_of_scipys_own_tests():
    def rational(t, y):
        return [y[1] / t, y[1] * (y[0] + 2 * y[1] - 1) / (t * (y[0] - 1))]

    for method, most in (("DOP853", 49), ("Radau", 39), ("BDF", 39)):
        for end in (9, 1):
            sol = ode.solve_ivp(rational, (5, end), [1 / 3, 2 / 9], method, dense_output=True)
            assert sol.nfev <= most and sol.njev < 3 and sol.nlu < 10
    assert ode.solve_ivp(spring, (0, 1), [1, 0], "BDF", jac=[[0, 1], [-1, 0]]).njev == 0


@pytest.mark.exhaustive
def test_one_solution_drives_the_next():
    first = ode.solve_ivp(spring, (0, 3), [1, 0], dense_output=True, **TIGHT)
    for driven in (lambda t, y: first.sol(t)[0], lambda t, y: first.sol(t)[:1]):
        assert ode.solve_ivp(driven, (0, 3), [0], **TIGHT).y[0, -1] == pytest.approx(math.sin(3))


def test_what_cannot_be_compiled_is_left_to_scipy_with_a_warning():
    seen = []

    def noting(t, y):
        seen.append(t)
        return -y

    class Own(integrate.RK23):
        pass

    for method, reason in (("RK45", "seen.append"), ("RK45", "seen.append"), (Own, "a class")):
        with pytest.warns(ode.FallbackWarning, match=reason):
            sol, theirs = both(noting, (0, 1), [1], method)
    assert len(seen) > 2 * sol.nfev == 2 * theirs.nfev


@pytest.mark.exhaustive
def test_what_is_too_large_or_too_hard_is_left_to_scipy():
    with pytest.warns(ode.FallbackWarning, match="65,536"):
        both(lambda t, y: -y, (0, 1e-3), np.ones(70_000), "LSODA", lband=0, uband=0)
    with pytest.warns(RuntimeWarning) as caught:
        both(lambda t, y: 0 * optimize.fsolve(lambda x: x * x + y, 3.0), (0, 1), [1])
    assert caught[0].category is ode.FallbackWarning
    both(lambda t, y: np.roll(y, 1) - y, (0, 1), np.arange(70_000) % 7, t_eval=[1], **TIGHT)


@pytest.mark.exhaustive
def test_data_in_pandas_and_in_long_lists():
    pandas = pytest.importorskip("pandas")
    table = pandas.DataFrame({"day": np.arange(4.0), "rain": [0, 2, 1, 5], "site": "a"})
    rates, times = pandas.Series({"loss": 0.3, "area": 2.0}), np.linspace(0, 3, 1500).tolist()

    def basin(t, y, p):
        rain = np.interp(t, table["day"], table.rain) + table.loc[int(t), "rain"]
        return rain * table.day.iloc[1] - p["loss"] / p.area * y + np.interp(t, times, times)

    for loss in (0.3, 0.9):
        rates["loss"], table["rain"], times[1] = loss, table["rain"] + 1, loss / 500
        both(basin, (0, 2.5), [1], args=(rates,), t_eval=[2.5], **TIGHT)

    def noting(t, y):
        times[0] = t
        return -y

    for fun in (noting, lambda t, y: table.rain.std() - y):
        with pytest.warns(ode.FallbackWarning):
            both(fun, (0, 1), [1])


@pytest.mark.exhaustive
def test_a_gradient():
    def loss(rate):
        return ode.solve_ivp(lambda t, y, k: -k * y, (0, 1), [1], t_eval=[1], args=(rate,)).y[0, -1]

    assert tr.grad(loss)(0.5) == pytest.approx(-math.exp(-0.5), rel=1e-3)
    with pytest.raises(tr.CompileError, match="needs `t_eval`"):
        tr.jit(lambda x: ode.solve_ivp(spring, (0, 1), [x, 0]).y)(1.0)


@pytest.mark.parametrize(
    ("error", "text", "options"),
    [
        (ValueError, "y0` must be 1-dimensional", {"y0": 1}),
        (ValueError, "must be finite", {"y0": [math.nan, 0]}),
        (ValueError, "not within `t_span`", {"t_eval": [0, 2]}),
        (ValueError, "not properly sorted", {"t_eval": [0.5, 0.5]}),
        (ValueError, "t_eval` must be 1-dimensional", {"t_eval": [[0.5]]}),
        (ValueError, "first_step", {"first_step": 2}),
        (ValueError, "max_step", {"max_step": 0}),
        (ValueError, "atol", {"atol": -1}),
        (ValueError, "atol", {"atol": [1, 1, 1]}),
        (ValueError, "method", {"method": "euler"}),
        (ValueError, "jac", {"method": "BDF", "jac": np.eye(3)}),
        (TypeError, "'args' cannot be unpacked", {"args": 2.0}),
    ],
)
def test_bad_arguments_raise_as_in_scipy(error, text, options):
    for library in (ode, integrate):
        with pytest.raises(error, match=text):
            library.solve_ivp(spring, **{"t_span": (0, 1), "y0": [1, 0], **options})


def test_warnings_are_scipys():
    for text, options in (("`rtol` is too small", {"rtol": 1e-17}), ("no effect", {"jac": None})):
        with pytest.warns(UserWarning, match=text) as caught:
            both(spring, (0, 0), [1, 0], **options)
        assert len(caught) == 2 and caught[0].filename == __file__
