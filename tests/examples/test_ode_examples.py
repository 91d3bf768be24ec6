"""The three ODE examples against SciPy. They choose a GPU if there is one."""

import dosing
import gillespie
import kinetics
import lorenz_bifurcation
import numpy as np
import pytest
import qubit
from scipy.integrate import solve_ivp


@pytest.mark.slow
def test_the_peaks_of_a_periodic_lorenz_orbit(tmp_path, capsys):
    def climb(t, y, rho):
        return lorenz_bifurcation.lorenz(t, y, rho)[2]

    climb.direction = -1
    options = {"args": (320.0,), "events": climb, "rtol": 1e-9, "atol": 1e-9}
    expected = solve_ivp(lorenz_bifurcation.lorenz, (0, 30), [1, 0, 0], "DOP853", **options)
    heights = lorenz_bifurcation.peaks(np.array([320.0]))
    np.testing.assert_allclose(heights, expected.y_events[0][-1, 2], rtol=1e-3)
    pytest.importorskip("matplotlib")
    lorenz_bifurcation.main(tmp_path / "picture.png", 20)
    assert "drew 1,280 peaks" in capsys.readouterr().out
    assert (tmp_path / "picture.png").read_bytes().startswith(b"\x89PNG")


@pytest.mark.slow
def test_the_spread_of_the_kinetics(capsys):
    rates, times = kinetics.sampled_rates(4), kinetics.TIMES
    problem = (kinetics.reactions, (0, times[-1]), [1, 0, 0], "LSODA", times)
    each = [solve_ivp(*problem, args=(k,), rtol=1e-10, atol=1e-15).y.T for k in rates]
    np.testing.assert_allclose(kinetics.spread(rates), [np.mean(each, 0), np.std(each, 0)], 1e-3)
    kinetics.main(100)
    assert len(capsys.readouterr().out.splitlines()) == len(times)


@pytest.mark.slow
def test_the_dosing_model(capsys):
    def kidneys(t):
        return np.interp(t, dosing.KIDNEY_HOURS, dosing.KIDNEY_FUNCTION)

    patients, y, samples = dosing.sampled_patients(3), np.zeros(2), []
    for start in dosing.DOSE_HOURS:
        options = {"args": (patients[2], kidneys), "rtol": 1e-10, "atol": 1e-12}
        hours, y0 = start + np.linspace(0, 12, 25), y + [dosing.DOSE, 0]
        states = solve_ivp(dosing.rates, hours[[0, -1]], y0, t_eval=hours, **options).y
        y, samples = states[:, -1], [*samples, *states[1]]
    np.testing.assert_allclose(dosing.levels(patients)[2], [max(samples), y[1]], rtol=1e-5)
    dosing.main(100)
    assert "of 100 patients" in capsys.readouterr().out


@pytest.mark.exhaustive
def test_the_qubits_line_is_a_lorentzian(capsys):
    detunings = np.linspace(-3, 3, 7)
    excited, slope = qubit.line(qubit.Drive(detunings, 2.0))
    exact = 1 / (detunings**2 + 2.25)
    np.testing.assert_allclose([excited, slope], [exact, -2 * detunings * exact**2], atol=1e-5)
    qubit.main(201)
    assert "peak 0.333" in capsys.readouterr().out


def test_gillespies_algorithm_gives_the_exact_moments(capsys):
    rates = gillespie.Rates()
    counts = gillespie.cells(4000, np.array([1.0, 40.0]), rates)
    mrna, protein = counts[:, 0, 0], counts[:, 1, 1]
    assert [mrna.mean(), mrna.var()] == pytest.approx([2 * (1 - np.exp(-1))] * 2, rel=0.08)
    assert protein.mean() == pytest.approx(50, rel=0.02)
    assert protein.var() / 50 == pytest.approx(gillespie.steady_protein(rates)[1], rel=0.08)
    gillespie.main(100)
    assert "steady:  50.0" in capsys.readouterr().out


@pytest.mark.exhaustive
def test_the_fit_finds_the_truth(tmp_path):
    pytest.importorskip("torch")
    import fit_ode

    counts = fit_ode.counted()
    fitted, losses = fit_ode.fit(counts)
    assert np.allclose(fitted, fit_ode.TRUTH, rtol=0.15) and losses[-1] < 0.012
    fit_ode.draw(counts, fitted, losses, tmp_path / "fit.png")
    assert (tmp_path / "fit.png").stat().st_size > 10_000
