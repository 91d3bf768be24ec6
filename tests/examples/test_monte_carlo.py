"""The Monte Carlo example against closed forms."""

import math

import monte_carlo
import pytest
from scipy.stats import norm


@pytest.mark.parametrize(
    "option", [monte_carlo.Option(), monte_carlo.Option(42.0, 40.0, 0.5, 0.1, 0.2, 5)]
)
def test_estimates_are_within_their_error_of_the_closed_forms(device, option):
    estimates = monte_carlo.estimates(option, 2**20, device=device)
    for (price, error), exact in zip(estimates, monte_carlo.closed_forms(option), strict=True):
        assert abs(price - exact) < 4 * error < 0.01 * exact


def test_the_closed_form_is_that_of_black_and_scholes():
    spot, strike, years, rate, volatility, _ = option = monte_carlo.Option()
    spread = volatility * math.sqrt(years)
    d = (math.log(spot / strike) + rate * years) / spread + spread / 2
    expected = spot * norm.cdf(d) - strike * math.exp(-rate * years) * norm.cdf(d - spread)
    assert monte_carlo.closed_forms(option)[0] == pytest.approx(expected, rel=1e-12)


def test_the_script_prints_both_prices(capsys):
    monte_carlo.main()
    assert [line.split()[0] for line in capsys.readouterr().out.splitlines()] == [
        "European",
        "Asian",
    ]
