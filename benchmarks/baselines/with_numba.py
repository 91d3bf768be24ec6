"""The CPU workloads in Numba's best natural form: parallel, fastmath, and float32 throughout."""

import math

import numpy as np
from numba import get_num_threads, njit, prange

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


@parallel
def matmul(c, a, b):
    for i in prange(len(a)):
        row = c[i]
        row[:] = 0
        for k in range(len(b)):
            left, right = a[i, k], b[k]
            for j in range(len(row)):
                row[j] += left * right[j]


@parallel
def _histogram(bins, data, threads):
    # Spare columns keep the threads' rows off each other's cache lines.
    counts, share = np.zeros((threads, len(bins) + 1024), bins.dtype), -(-len(data) // threads)
    for thread in prange(threads):
        own = counts[thread]
        for value in data[thread * share : (thread + 1) * share]:
            own[value] += 1
    for own in counts:
        bins += own[: len(bins)]


def histogram(bins, data):
    """Numba has no atomics on a CPU, so each thread counts apart."""
    _histogram(bins, data, get_num_threads())


@parallel
def nbody(accelerations, positions):
    for i in prange(len(positions)):
        x, y, z = positions[i, 0], positions[i, 1], positions[i, 2]
        ax = ay = az = f32(0)
        for j in range(len(positions)):
            dx, dy, dz = positions[j, 0] - x, positions[j, 1] - y, positions[j, 2] - z
            squared = dx * dx + dy * dy + dz * dz + f32(1e-3)
            pull = f32(1) / (squared * math.sqrt(squared))
            ax, ay, az = ax + pull * dx, ay + pull * dy, az + pull * dz
        accelerations[i, 0], accelerations[i, 1], accelerations[i, 2] = ax, ay, az


@parallel
def stencil(out, u, rate):
    ni, nj, nk = u.shape
    for i in prange(1, ni - 1):
        for j in range(1, nj - 1):
            for k in range(1, nk - 1):
                around = u[i - 1, j, k] + u[i + 1, j, k] + u[i, j - 1, k] + u[i, j + 1, k]
                around += u[i, j, k - 1] + u[i, j, k + 1]
                out[i, j, k] = u[i, j, k] + rate * (around - f32(6) * u[i, j, k])


@parallel
def sparse_product(y, starts, columns, values, x):
    for i in prange(len(y)):
        total = f32(0)
        for k in range(starts[i], starts[i + 1]):
            total += values[k] * x[columns[k]]
        y[i] = total


@njit(fastmath=True, inline="always")
def _scene(x, y, z):
    ball = math.sqrt(x * x + y * y + z * z) - f32(1)
    outward = math.sqrt(x * x + z * z) - f32(2)
    ring = math.sqrt(outward * outward + y * y) - f32(0.3)
    return min(ball, ring, y + f32(1.2))


@parallel
def ray_march(depths, xs, ys):
    for i in prange(len(ys)):
        for j in range(len(xs)):
            scale = f32(1) / math.sqrt(xs[j] * xs[j] + ys[i] * ys[i] + f32(1))
            dx, dy, dz, t = xs[j] * scale, ys[i] * scale, scale, f32(0)
            for _ in range(128):
                distance = _scene(t * dx, f32(1) + t * dy, t * dz - f32(4))
                if distance < f32(1e-3) or t > f32(20):
                    break
                t += distance
            depths[i, j] = min(t, f32(20))


@parallel
def _deposit(grid, xs, ys, charges, threads):
    grids = np.zeros((threads, grid.shape[0], grid.shape[1]), grid.dtype)
    for thread in prange(threads):
        own = grids[thread]
        for p in range(thread * len(xs) // threads, (thread + 1) * len(xs) // threads):
            i, j = int(ys[p]), int(xs[p])
            fy, fx, q = ys[p] - f32(i), xs[p] - f32(j), charges[p]
            own[i, j] += q * (f32(1) - fy) * (f32(1) - fx)
            own[i, j + 1] += q * (f32(1) - fy) * fx
            own[i + 1, j] += q * fy * (f32(1) - fx)
            own[i + 1, j + 1] += q * fy * fx
    for i in prange(len(grid)):
        for own in grids:
            grid[i] += own[i]


def deposit(grid, xs, ys, charges):
    """Each thread has a grid of its own."""
    _deposit(grid, xs, ys, charges, get_num_threads())
