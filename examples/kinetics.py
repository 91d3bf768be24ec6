"""Robertson's stiff reactions with uncertain rates: the spread of the product over time.

Run `python examples/kinetics.py`. It uses a GPU if there is one. Only running statistics are
kept, so the results take no more memory for more samples.
"""

import numpy as np

from treadle import ode

RATES = np.array([0.04, 3e7, 1e4])
TIMES = np.logspace(-2, 5, 8)


def reactions(t, y, k):
    """A -> B, 2B -> B + C, and B + C -> A + C."""
    a, b, c = y
    first, second, third = k[0] * a, k[1] * b * b, k[2] * b * c
    return third - first, first - second - third, second


def sampled_rates(count, seed=0):
    return RATES * np.random.default_rng(seed).lognormal(0, 0.2, (count, 3))


def spread(rates, device="auto"):
    """The mean and the standard deviation of each concentration, at each of `TIMES`."""
    sol = ode.solve(
        reactions,
        (0, TIMES[-1]),
        [1, 0, 0],
        rates,
        method="rodas5p",
        rtol=1e-6,
        atol=[1e-8, 1e-12, 1e-8],  # B stays below 0.0001.
        t_eval=TIMES,
        statistics=True,
        device=device,
    )
    return sol.statistics.mean, np.sqrt(sol.statistics.variance)


def main(count=100_000):
    mean, deviation = spread(sampled_rates(count))
    for t, c, error in zip(TIMES, mean[:, 2], deviation[:, 2], strict=True):
        print(f"t = {t:<8g} C = {c:.5f} +- {error:.5f}")


if __name__ == "__main__":
    main()
