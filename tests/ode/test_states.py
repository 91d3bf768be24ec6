"""Complex and matrix states, against matrix exponentials and closed forms."""

import numpy as np
import pytest
from scipy.linalg import expm, solve_continuous_are

import treadle as tr
from treadle import ode
from treadle.ode import posing

X, Z = np.array([[0, 1], [1, 0]], complex), np.array([[1, 0], [0, -1]], complex)
LOWER = np.array([[0, 1], [0, 0]], complex)
EXCITED = np.array([[0, 0], [0, 1]], complex)
DETUNINGS, TIMES = np.array([-1.0, 0.3, 2.0]), np.array([0.5, 2.0])
TIGHT = {"rtol": 1e-10, "atol": 1e-12}


def schroedinger(t, psi, detuning):
    return -1j * (X + detuning * Z) @ psi


def lindblad(t, rho, detuning):
    h, n = X + detuning * Z, LOWER.conj().T @ LOWER
    return -1j * (h @ rho - rho @ h) + LOWER @ rho @ LOWER.conj().T - (n @ rho + rho @ n) / 2


def propagator(detuning, t):
    return expm(-1j * (X + detuning * Z) * t)


def relaxed(detuning, t, rho=EXCITED):
    columns = [lindblad(0, unit.reshape(2, 2), detuning).ravel() for unit in np.eye(4)]
    return (expm(np.array(columns).T * t) @ rho.ravel()).reshape(2, 2)


def each(function):
    return np.array([[function(detuning, t) for t in TIMES] for detuning in DETUNINGS])


def by_detuning(function):
    return each(lambda x, t: (function(x + 1e-5, t) - function(x - 1e-5, t)) / 2e-5)


@pytest.mark.slow
def test_a_wave_function_with_its_sensitivities(place):
    options = {"t_eval": TIMES, "sensitivity": ("p", "y0"), **TIGHT}
    sol = ode.solve(schroedinger, (0, 2), [1j, 0], tr.to(DETUNINGS, place), **options)
    sol = tr.to(sol, "cpu")
    np.testing.assert_allclose(sol.y, 1j * each(propagator)[..., 0], atol=1e-8)
    np.testing.assert_array_equal(sol.y_last, sol.y[:, -1])
    np.testing.assert_allclose(sol.dy_dp, 1j * by_detuning(propagator)[..., 0], atol=1e-7)
    np.testing.assert_allclose(sol.dy_dy0, each(propagator), atol=1e-8)
    np.testing.assert_allclose(sol.dy_dy0_imag, 1j * each(propagator), atol=1e-8)


@pytest.mark.slow
def test_a_density_matrix_is_recognised(place):
    sol = ode.solve(lindblad, (0, 2), EXCITED, DETUNINGS, t_eval=TIMES, device=place, **TIGHT)
    np.testing.assert_allclose(sol.y, each(relaxed), atol=1e-8)
    starts = tr.to(np.array([EXCITED, EXCITED, EXCITED]), place)
    sol = ode.solve(lindblad, (0, 2), starts, tr.to(DETUNINGS, place), t_eval=TIMES, **TIGHT)
    np.testing.assert_allclose(tr.to(sol.y, "cpu"), each(relaxed), atol=1e-8)


@pytest.mark.slow
def test_a_real_start_of_a_complex_equation():
    for _ in range(2):
        sol = ode.solve(schroedinger, (0, 2), np.array([1, 0], "f4"), 0.3)
        assert sol.y.dtype == np.complex64
        np.testing.assert_allclose(sol.y, propagator(0.3, 2)[:, 0], atol=1e-3)
    sol = ode.solve(lindblad, (0, 2), [[0, 0], [0, 1]], 0.3)
    np.testing.assert_allclose(sol.y, relaxed(0.3, 2), atol=1e-5)


def test_a_complex_square_that_could_be_either():
    with pytest.raises(ValueError, match=r"state_shape=\(2, 2\) or state_shape=\(2,\)"):
        ode.solve(schroedinger, (0, 2), np.array([[1, 1j], [0, 1]]), 0.3)
    with pytest.raises(ValueError, match="neither state_shape"):
        ode.solve(schroedinger, (0, 2), X, 0.3, state_shape=(3,))


@pytest.mark.exhaustive
def test_state_shape_settles_it():
    start = np.array([[1, 1j], [0, 1]])
    whole = ode.solve(schroedinger, (0, 2), start, 0.3, state_shape=(2, 2))
    rows = ode.solve(schroedinger, (0, 2), start, 0.3, state_shape=(2,))
    np.testing.assert_allclose(whole.y, propagator(0.3, 2) @ start, atol=1e-5)
    np.testing.assert_allclose(rows.y, start @ propagator(0.3, 2).T, atol=1e-5)


A, B = np.array([[0.0, 1], [-2, -0.5]]), np.array([[0.0], [1]])


def riccati(t, m, weight):
    return A.T @ m + m @ A - m @ B @ B.T @ m + weight * np.eye(2)


@pytest.mark.slow
def test_riccati_with_a_stiff_method():
    def steady(weight):
        return solve_continuous_are(A, B, weight * np.eye(2), np.eye(1))

    atol = np.full((2, 2), 1e-9)
    sol = ode.solve(
        riccati, (0, 50), np.zeros((2, 2)), 2.0, (), "rodas4", 1e-8, atol, sensitivity="p"
    )
    np.testing.assert_allclose(sol.y, steady(2), rtol=1e-6)
    np.testing.assert_allclose(sol.dy_dp, (steady(2 + 1e-5) - steady(2 - 1e-5)) / 2e-5, rtol=1e-5)


def test_real_rows_stay_trajectories():
    sol = ode.solve(lambda t, y, p: A @ y, (0, 1), np.eye(2))
    np.testing.assert_allclose(sol.y, expm(A).T, atol=1e-5)
    assert sol.t.shape == (2,)


@pytest.mark.exhaustive
def test_events_outputs_and_statistics_of_complex_matrices(device):
    def half(t, rho, detuning):
        return rho[1, 1].real - 0.5

    flip = ode.At([1.5], lambda t, rho, detuning: X @ rho @ X)
    options = {"t_eval": TIMES, "device": device, "batch": 2, **TIGHT}
    sol = ode.solve(lindblad, (0, 2), EXCITED, DETUNINGS, events=[half, flip], **options)
    flipped = [relaxed(x, 0.5, X @ relaxed(x, 1.5) @ X) for x in DETUNINGS]
    np.testing.assert_allclose(sol.y[:, 1], flipped, atol=1e-8)
    met = [relaxed(x, t) for x, t in zip(DETUNINGS, sol.events[0].t[:, 0], strict=True)]
    np.testing.assert_allclose(sol.events[0].y[:, 0], met, atol=1e-8)
    exact = each(relaxed)
    found = ode.solve(lindblad, (0, 2), EXCITED, DETUNINGS, statistics=True, **options).statistics
    np.testing.assert_allclose(
        [found.mean, found.variance], [exact.mean(0), exact.var(0)], atol=1e-8
    )
    options |= {"output": lambda t, rho, detuning: rho[-1, 0, 1]}
    sol = ode.solve(lindblad, (0, 2), EXCITED, DETUNINGS, **options)
    np.testing.assert_allclose(sol.y, exact[:, -1, 0, 1], atol=1e-8)
    np.testing.assert_allclose(sol.y_last, exact[:, -1], atol=1e-8)
    found = ode.solve(lindblad, (0, 2), EXCITED, DETUNINGS, statistics=True, **options).statistics
    assert found.mean == pytest.approx(sol.y.mean()) and found.count == 3


@pytest.mark.exhaustive
def test_a_right_side_that_is_not_holomorphic_with_a_complex_mass():
    rates = np.array([1 + 2j, 3j])
    options = {"method": "rodas5p", "mass": [[2j]], "rtol": 1e-9}
    sol = ode.solve(lambda t, z, k: -2 * k * z * abs(z) ** 2, (0, 1), [1j], rates, **options)
    exact = 1j * (1 + 2 * rates.imag) ** (0.5j * rates / rates.imag)
    np.testing.assert_allclose(sol.y[:, 0], exact, rtol=1e-7)


@pytest.mark.exhaustive
def test_complex_noise_drives_both_parts_alike():
    drift, noise = (lambda t, z, p: -z / 2), (lambda t, z, p: 1j * z)
    sol = ode.solve_sde(drift, noise, (0, 1), [1 + 0j], dt=1e-3, seed=1, trajectories=4000)
    assert abs(abs(sol.y) - 1).max() < 0.1 and abs(sol.y.mean() - np.exp(-0.5)) < 0.04


@pytest.mark.exhaustive
def test_a_large_stiff_density_matrix(place):
    """A driven cavity stays in a coherent state."""
    a = np.diag(np.sqrt(np.arange(1, 12)), 1).astype(complex)
    n = a.T @ a

    def cavity(t, rho, p):
        h = p["detuning"] * n + p["drive"] * (a + a.T)
        return -1j * (h @ rho - rho @ h) + a @ rho @ a.T - (n @ rho + rho @ n) / 2

    p, rates = {"detuning": DETUNINGS, "drive": 0.3}, 0.5 + 1j * DETUNINGS
    sol = ode.solve(cavity, (0, 3), np.diag(np.arange(12) == 0), p, method="BDF", device=place)
    exact = -0.3j / rates * (1 - np.exp(-3 * rates))
    np.testing.assert_allclose(np.einsum("nij,ji->n", sol.y, a), exact, atol=1e-5)


DRIFT = np.array([[-1.0, 2.0, 0.0], [0.0, -0.5, 0.0], [0.0, 0.0, -0.2]])
COVARIANCE = np.array([[2.0, 0.5, 0.0], [0.5, 1.0, 0.1], [0.0, 0.1, 3.0]])


def halved(t, y, p):
    half = DRIFT @ y
    return half + half.T


def is_one_matrix(f):
    return posing.posed(f, (0, 1), COVARIANCE).model.form is not None


def test_a_lyapunov_equation_is_not_taken_for_a_sweep():
    sol = ode.solve(lambda t, y, p: DRIFT @ y + y @ DRIFT.T, (0, 1), COVARIANCE, rtol=1e-9)
    np.testing.assert_allclose(sol.y, expm(DRIFT) @ COVARIANCE @ expm(DRIFT).T, atol=1e-7)


@pytest.mark.filterwarnings("error")
def test_what_a_square_start_is_taken_for():
    gain = np.diag([1.0, 0, 2])
    for f in (
        halved,
        lambda t, y, p: DRIFT.T @ y + y @ DRIFT - y @ gain @ y,
        lambda t, y, p: t * (np.dot(DRIFT, y) + np.dot(y, DRIFT.T)),
        lambda t, y, p: DRIFT @ y @ DRIFT.T - y,
        lambda t, y, p: COVARIANCE @ y - y @ COVARIANCE,
    ):
        assert is_one_matrix(f)
    for f in (
        lambda t, y, p: DRIFT @ y,
        lambda t, y, p: y @ DRIFT - y**3,
        lambda t, y, p: y * (1 - y.sum()) + DRIFT @ y / np.linalg.norm(y),
        lambda t, y, p: (y[1], y[2], -y[0] / np.linalg.norm(y[:2])),
    ):
        assert not is_one_matrix(f)
    for f in (
        lambda t, y, p: DRIFT @ y + y @ COVARIANCE,
        lambda t, y, p: y - y @ y,
        lambda t, y, p: -(y @ COVARIANCE @ y) * y,
    ):
        with pytest.warns(UserWarning, match=r"state_shape=\(3, 3\)"):
            assert not is_one_matrix(f)


@pytest.mark.filterwarnings("error")
def test_a_propagator_is_not_silently_transposed():
    with pytest.warns(UserWarning, match=r"state_shape=\(3, 3\)"):
        ode.solve(lambda t, y, p: DRIFT @ y, (0, 1), np.eye(3))
    sol = ode.solve(lambda t, y, p: y @ DRIFT, (0, 1), np.eye(3), rtol=1e-9)
    np.testing.assert_allclose(sol.y, expm(DRIFT), atol=1e-7)
