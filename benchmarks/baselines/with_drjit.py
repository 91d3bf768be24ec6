"""Black-Scholes in Dr.Jit, which traces array code and vectorises it."""

import math

import drjit as dr
import numpy as np
from drjit.llvm import Float


def _normal_cdf(x):
    return 0.5 * (1 + dr.erf(x * math.sqrt(0.5)))


def black_scholes(threads, spots, strikes, years, rate, volatility):
    """The call to time, and one that gives its result."""
    dr.set_thread_count(threads)
    spot, strike, t = map(Float, (spots, strikes, years))

    def price():
        spread = volatility * dr.sqrt(t)
        d1 = (dr.log(spot / strike) + (rate + 0.5 * volatility**2) * t) / spread
        prices = spot * _normal_cdf(d1) - strike * dr.exp(-rate * t) * _normal_cdf(d1 - spread)
        dr.eval(prices)
        dr.sync_thread()
        return prices

    return price, lambda: np.array(price())
