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


@tr.kernel
def stencil(out, u, rate):
    i, j, k = tr.index()
    ni, nj, nk = u.shape
    if 0 < i < ni - 1 and 0 < j < nj - 1 and 0 < k < nk - 1:
        around = u[i - 1, j, k] + u[i + 1, j, k] + u[i, j - 1, k] + u[i, j + 1, k]
        around += u[i, j, k - 1] + u[i, j, k + 1]
        out[i, j, k] = u[i, j, k] + rate * (around - 6 * u[i, j, k])


@tr.kernel
def sparse_product(y, starts, columns, values, x):
    i = tr.index()
    total = 0.0
    for k in range(starts[i], starts[i + 1]):
        total += values[k] * x[columns[k]]
    y[i] = total


def _scene(x, y, z):
    """The distance to the nearest of a ball, a ring around it and a floor."""
    ball = math.sqrt(x * x + y * y + z * z) - 1
    outward = math.sqrt(x * x + z * z) - 2
    ring = math.sqrt(outward * outward + y * y) - 0.3
    return min(ball, ring, y + 1.2)


@tr.kernel
def ray_march(depths, xs, ys):
    i, j = tr.index()
    scale = 1 / math.sqrt(xs[j] ** 2 + ys[i] ** 2 + 1)
    dx, dy, dz = xs[j] * scale, ys[i] * scale, scale
    t = 0.0
    for _ in range(128):
        distance = _scene(t * dx, 1 + t * dy, t * dz - 4)
        if distance < 1e-3 or t > 20:
            break
        t += distance
    depths[i, j] = min(t, 20)


@tr.kernel
def deposit(grid, xs, ys, charges):
    p = tr.index()
    i, j = int(ys[p]), int(xs[p])
    fy, fx, q = ys[p] - i, xs[p] - j, charges[p]
    tr.atomic_add(grid, (i, j), q * (1 - fy) * (1 - fx))
    tr.atomic_add(grid, (i, j + 1), q * (1 - fy) * fx)
    tr.atomic_add(grid, (i + 1, j), q * fy * (1 - fx))
    tr.atomic_add(grid, (i + 1, j + 1), q * fy * fx)
