"""Parameters with names, and their sensitivities, against closed forms."""

import dataclasses
import math
import pickle
from typing import Any, NamedTuple

import numpy as np
import pytest

import treadle as tr
from treadle import ode

RATES, SUPPLIES = np.array([0.5, 1.0, 2.0]), np.array([3.0, 2.0, 1.0])
FILLED = 1 - np.exp(-RATES)
EXACT = SUPPLIES / RATES * FILLED
BY_RATE = SUPPLIES * np.exp(-RATES) / RATES - EXACT / RATES


def by_key(t, y, p):
    return p["supply"] - p["rate"] * y


def by_attribute(t, y, p):
    return p.supply - p.rate * y


@dataclasses.dataclass(frozen=True)
class Tank:
    rate: Any
    supply: Any
    label: str = "tank"

    def __post_init__(self):
        assert np.all(np.asarray(self.rate) > 0)


class Pair(NamedTuple):
    rate: Any
    supply: Any


def solve(f, p, **options):
    return ode.solve(f, (0, 1), [0.0], p, rtol=1e-10, **options)


@pytest.mark.slow
def test_a_dict_of_columns(device):
    p = tr.to({"rate": RATES, "supply": SUPPLIES, "label": "a"}, device)
    sol = tr.to(solve(by_key, p, sensitivity="p", batch=2), "cpu")
    np.testing.assert_allclose(sol.y[:, 0], EXACT, rtol=1e-8)
    np.testing.assert_allclose(sol.dy_dp["rate"][:, 0], BY_RATE, rtol=1e-8)
    np.testing.assert_allclose(sol.dy_dp["supply"][:, 0], FILLED / RATES, rtol=1e-8)
    assert sol.dy_dp["label"] is None


def test_a_dataclass_with_a_shared_int(place):
    sol = solve(by_attribute, Tank(RATES, 2), sensitivity="p", device=place)
    sol = pickle.loads(pickle.dumps(sol))
    assert isinstance(sol.dy_dp, Tank)
    np.testing.assert_allclose(sol.dy_dp.supply[:, 0], FILLED / RATES, rtol=1e-8)
    np.testing.assert_allclose(sol.dy_dp.rate[:, 0], BY_RATE * 2 / SUPPLIES, rtol=1e-8)


@pytest.mark.slow
def test_a_structured_array_and_a_choice_of_names(place):
    def every_way(t, y, p):
        rate, _ = p
        return p["supply"] - (p.rate + rate) / 2 * y

    table = np.rec.fromarrays([["a", "b", "c"], RATES, SUPPLIES], names="id,rate,supply")
    sol = solve(every_way, table, sensitivity="rate", device=place)
    np.testing.assert_allclose(sol.dy_dp["rate"][:, 0], BY_RATE, rtol=1e-8)
    assert sol.dy_dp["supply"] is None
    assert solve(by_key, table[1]).y == pytest.approx([EXACT[1]])
    with pytest.raises(ValueError, match=r"has 'rat', which is not among .* rate, supply"):
        solve(by_key, table, sensitivity="rat")


def test_a_table_of_pandas():
    table = pytest.importorskip("pandas").DataFrame({"rate": RATES, "supply": SUPPLIES, "id": "a"})
    np.testing.assert_allclose(solve(by_key, table).y[:, 0], EXACT, rtol=1e-8)


def test_a_fault_that_the_columns_would_have_too_is_shown():
    def f(t, y, p):
        return math.sqrt(p["rate"]) * p["suply"]

    with pytest.raises(tr.CompileError) as raised:
        solve(f, {"rate": RATES})
    assert "With sweep=['rate']: `p` has no key 'suply'" in raised.value.__notes__[0]


def test_a_structured_array_on_a_gpu(gpu):
    table = np.array([*zip(RATES, SUPPLIES, strict=True)], [("rate", "f8"), ("supply", "f8")])
    np.testing.assert_allclose(tr.to(solve(by_key, tr.to(table, gpu)).y, "cpu")[:, 0], EXACT)


def test_arrays_that_work_whole_stay_shared():
    p = Pair(RATES, SUPPLIES)
    sol = ode.solve(by_attribute, (0, 1), np.zeros(3), p, rtol=1e-10, sensitivity="rate")
    np.testing.assert_allclose(sol.y, EXACT, rtol=1e-8)
    np.testing.assert_allclose(sol.dy_dp.rate, np.diag(BY_RATE), rtol=1e-8)


@pytest.mark.exhaustive
def test_sweep_names_the_columns():
    sol = ode.solve(by_attribute, (0, 1), np.zeros(3), Pair(RATES, SUPPLIES), sweep="rate")
    np.testing.assert_allclose(sol.y, np.outer(FILLED / RATES, SUPPLIES), rtol=1e-5)
    with pytest.raises(ValueError, match="p's rate has 3, p's supply has 2"):
        solve(by_attribute, Pair(RATES, RATES[:2]), sweep=("rate", "supply"))
    with pytest.raises(ValueError, match="one number, so it cannot sweep"):
        solve(by_attribute, Pair(RATES, 1.0), sweep="supply")


@pytest.mark.exhaustive
def test_columns_beside_tables_counts_lists_and_nested_names(device):
    def f(t, y, p):
        supply = sum(p["shares"][n] for n in range(p["count"])) * p["tank"].supply
        return supply - p["tank"].rate[p["which"]] * y

    rates = np.array([RATES, 0 * RATES + 9, RATES[::-1]]).T
    p = {"tank": Pair(rates, list(SUPPLIES)), "shares": np.full(4, 0.5), "count": 2}
    p["which"] = np.array([0, 2, 0])
    sol = solve(f, p, sensitivity="p", device=device)
    np.testing.assert_allclose(sol.y[:, 0], EXACT, rtol=1e-8)
    np.testing.assert_allclose(
        sol.dy_dp["tank"].rate[:, 0], np.eye(3)[p["which"]] * BY_RATE[:, None]
    )
    np.testing.assert_allclose(sol.dy_dp["shares"][:, 0], np.outer(EXACT, [1, 1, 0, 0]))
    assert sol.dy_dp["count"] is sol.dy_dp["which"] is None


@pytest.mark.exhaustive
def test_a_named_time_of_a_jump_and_a_complex_column():
    def f(t, z, p):
        return p["drive"] * (t > p["onset"])

    p = {"drive": np.array([1j, 2]), "onset": np.array([0.25, 0.5])}
    sol = ode.solve(f, (0, 1), np.zeros(1, "c8"), p, sensitivity="p")
    np.testing.assert_allclose(sol.y[:, 0], [0.75j, 1], atol=1e-5)
    np.testing.assert_allclose(sol.dy_dp["onset"][:, 0], -p["drive"], atol=1e-4)
    np.testing.assert_allclose(sol.dy_dp["drive"][:, 0], [0.75, 0.5], atol=1e-5)


@pytest.mark.exhaustive
@pytest.mark.parametrize("knots", [12, 101])
def test_no_step_passes_over_a_pulse_in_a_trajectorys_own_table(knots, place):
    days = np.arange(knots, dtype=float)
    rain = 10.0 * (days == np.array([[3], [knots // 2], [knots - 3]]))
    p = {"days": np.tile(days, (3, 1)), "rain": rain}
    for f in (
        lambda t, y, p: np.interp(t, p["days"], p["rain"]),
        lambda t, y, p: p["rain"][int(t)],
    ):
        sol = ode.solve(f, (0, knots - 1), [0.0], p, sweep=("days", "rain"), device=place, batch=2)
        np.testing.assert_allclose(sol.y[:, 0], 10, rtol=1e-5)


FACTOR = 1.0


@pytest.mark.exhaustive
def test_a_global_that_turns_complex(monkeypatch):
    def f(t, y, p):
        return FACTOR * p["rate"] + 0 * y

    for factor in (1.0, 1j):
        monkeypatch.setitem(globals(), "FACTOR", factor)
        np.testing.assert_allclose(solve(f, {"rate": RATES}).y[:, 0], factor * RATES)
