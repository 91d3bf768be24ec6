"""The benchmark workloads as Treadle kernels, written as a user would write them."""

import math
from dataclasses import dataclass

import numpy as np

import treadle as tr


@dataclass
class Bilinear:
    values: np.ndarray

    def __call__(self, y, x):
        rows, columns = self.values.shape
        if not (0 <= y <= rows - 1 and 0 <= x <= columns - 1):
            return 0.0
        i, j = min(int(y), rows - 2), min(int(x), columns - 2)
        fy, fx = y - i, x - j
        v = self.values
        top = v[i, j] + fx * (v[i, j + 1] - v[i, j])
        bottom = v[i + 1, j] + fx * (v[i + 1, j + 1] - v[i + 1, j])
        return top + fy * (bottom - top)


@tr.kernel
def radon(sino, image, angles, zs, mid):
    t, s = tr.index()
    sin, cos = math.sin(angles[t]), math.cos(angles[t])
    total = 0.0
    for z in zs:
        total += image(zs[s] * sin - z * cos + mid, zs[s] * cos + z * sin + mid)
    sino[t, s] = total


@tr.kernel
def mandelbrot(counts, xs, ys, limit):
    i, j = tr.index()
    cx, cy = xs[j], ys[i]
    x = y = 0.0
    n = 0
    while n < limit and x * x + y * y <= 4:
        x, y = x * x - y * y + cx, 2 * x * y + cy
        n += 1
    counts[i, j] = n


@tr.kernel
def triad(a, b, c, s):
    i = tr.index()
    a[i] = b[i] + s * c[i]


def _normal_cdf(x):
    return 0.5 * (1 + math.erf(x * math.sqrt(0.5)))


@tr.kernel
def black_scholes(prices, spots, strikes, years, rate, volatility):
    i = tr.index()
    spot, strike, t = spots[i], strikes[i], years[i]
    spread = volatility * math.sqrt(t)
    d1 = (math.log(spot / strike) + (rate + 0.5 * volatility**2) * t) / spread
    prices[i] = spot * _normal_cdf(d1) - strike * math.exp(-rate * t) * _normal_cdf(d1 - spread)
