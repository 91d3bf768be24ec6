"""The CPU workloads in Numba's best natural form: parallel, fastmath, and float32 throughout."""

import math

import numpy as np
from numba import njit, prange

f32 = np.float32
parallel = njit(parallel=True, fastmath=True)


@njit(fastmath=True, inline="always")
def _bilinear(v, y, x):
    rows, columns = v.shape
    if not (y >= 0 and x >= 0 and y <= f32(rows - 1) and x <= f32(columns - 1)):
        return f32(0)
    i, j = min(int(y), rows - 2), min(int(x), columns - 2)
    fy, fx = y - f32(i), x - f32(j)
    upper = v[i, j] + fx * (v[i, j + 1] - v[i, j])
    lower = v[i + 1, j] + fx * (v[i + 1, j + 1] - v[i + 1, j])
    return upper + fy * (lower - upper)


@parallel
def radon(sino, image, angles, zs, mid):
    for t in prange(len(angles)):
        sin, cos = math.sin(angles[t]), math.cos(angles[t])
        for s in range(len(zs)):
            y0, x0, total = zs[s] * sin + mid, zs[s] * cos + mid, f32(0)
            for z in zs:
                total += _bilinear(image, y0 - z * cos, x0 + z * sin)
            sino[t, s] = total


@parallel
def mandelbrot(counts, xs, ys, limit):
    for i in prange(len(ys)):
        for j in range(len(xs)):
            x, y, n = f32(0), f32(0), 0
            while n < limit and x * x + y * y <= f32(4):
                x, y = x * x - y * y + xs[j], f32(2) * x * y + ys[i]
                n += 1
            counts[i, j] = n


@parallel
def triad(a, b, c, s):
    for i in prange(len(a)):
        a[i] = b[i] + s * c[i]


@njit(fastmath=True, inline="always")
def _normal_cdf(x):
    return f32(0.5) * (f32(1) + math.erf(x * f32(math.sqrt(0.5))))


@parallel
def black_scholes(prices, spots, strikes, years, rate, volatility):
    for i in prange(len(prices)):
        spread = volatility * math.sqrt(years[i])
        drift = (rate + f32(0.5) * volatility * volatility) * years[i]
        d1 = (math.log(spots[i] / strikes[i]) + drift) / spread
        discounted = strikes[i] * math.exp(-rate * years[i])
        prices[i] = spots[i] * _normal_cdf(d1) - discounted * _normal_cdf(d1 - spread)
