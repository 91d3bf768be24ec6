"""Stencils and image filters."""

import math

import numpy as np

import treadle as tr
from everyday.cases import case, f32, floats, integers, zeros

u8 = np.uint8


def image(n, dtype=f32):
    return (n, n), zeros(n, n, dtype=dtype), floats(n, n, dtype=dtype)


@case(lambda n: ((n, n), zeros(n, n), floats(n + 4, n + 4), floats(5, 5)), 500, gpu=(5000,))
def convolve(out, x, weights):
    i, j = tr.index()
    total = f32(0)
    for p in range(5):
        for q in range(5):
            total += x[i + p, j + q] * weights[p, q]
    out[i, j] = total


@case(lambda n: (*image(n), 3), 300, small=45, gpu=(4000,))
def box_blur(out, x, radius):
    i, j = tr.index()
    total, count = f32(0), 0
    for p in range(i - radius, i + radius + 1):
        for q in range(j - radius, j + radius + 1):
            if 0 <= p < x.shape[0] and 0 <= q < x.shape[1]:
                total += x[p, q]
                count += 1
    out[i, j] = total / f32(count)


@case(lambda n: ((n, n, 3), zeros(n, n, 3), floats(n, n, 3)), 300, gpu=(3000,))
def rgb_blur(out, x):
    i, j, c = tr.index()
    total = f32(0)
    for p in range(-1, 2):
        for q in range(-1, 2):
            total += x[min(max(i + p, 0), x.shape[0] - 1), min(max(j + q, 0), x.shape[1] - 1), c]
    out[i, j, c] = total / f32(9)


@case(lambda n: ((n, n), zeros(n, n, dtype=u8), integers(256, n, n, 3, dtype=u8)), 700, gpu=(6000,))
def greyscale(out, x):
    i, j = tr.index()
    out[i, j] = (77 * int(x[i, j, 0]) + 150 * int(x[i, j, 1]) + 29 * int(x[i, j, 2])) >> 8


@case(
    lambda n: ((n, n, 3), zeros(n, n, 3, dtype=u8), integers(256, n, n, 3, dtype=u8)),
    600,
    gpu=(5000,),
)
def darken(out, x):
    i, j, c = tr.index()
    out[i, j, c] = x[i, j, c] // 2


@case(image, 512, 700, small=45, gpu=(4096, 6000))
def sobel(out, x):
    i, j = tr.index()
    up, down = max(i - 1, 0), min(i + 1, x.shape[0] - 1)
    left, right = max(j - 1, 0), min(j + 1, x.shape[1] - 1)
    across = x[up, right] - x[up, left] + f32(2) * (x[i, right] - x[i, left])
    along = x[down, left] - x[up, left] + f32(2) * (x[down, j] - x[up, j])
    across += x[down, right] - x[down, left]
    along += x[down, right] - x[up, right]
    out[i, j] = math.sqrt(across * across + along * along)


@case(lambda n: ((n - 2, n - 2), *image(n)[1:]), 200, gpu=(4000,))
def median_filter(out, x):
    i, j = tr.index()
    window = tr.private(9, f32)
    for p in range(3):
        for q in range(3):
            value, k = x[i + p, j + q], 3 * p + q
            while k > 0 and window[k - 1] > value:
                window[k] = window[k - 1]
                k -= 1
            window[k] = value
    out[i + 1, j + 1] = window[4]


@case(image, 150, small=45, gpu=(3000,))
def bilateral(out, x):
    i, j = tr.index()
    total = weights = f32(0)
    for p in range(max(i - 2, 0), min(i + 3, x.shape[0])):
        for q in range(max(j - 2, 0), min(j + 3, x.shape[1])):
            weight = math.exp(-f32((p - i) ** 2 + (q - j) ** 2) / f32(8) - (x[p, q] - x[i, j]) ** 2)
            total += weight * x[p, q]
            weights += weight
    out[i, j] = total / weights


@case(lambda n: ((n, n), zeros(n, n), floats(2 * n, 2 * n)), 500, gpu=(3500,))
def max_pool(out, x):
    i, j = tr.index()
    upper = max(x[2 * i, 2 * j], x[2 * i, 2 * j + 1])
    out[i, j] = max(upper, x[2 * i + 1, 2 * j], x[2 * i + 1, 2 * j + 1])


@case(lambda n: image(n, float), 256, 500, small=45, gpu=(4096, 5000))
def periodic_diffusion(out, u):
    i, j = tr.index()
    n, m = u.shape
    around = u[(i + 1) % n, j] + u[(i - 1) % n, j] + u[i, (j + 1) % m] + u[i, (j - 1) % m]
    out[i, j] = u[i, j] + 0.1 * (around - 4 * u[i, j])


@case(lambda n: ((n, n, n), zeros(n, n, n), floats(n, n, n)), 100, gpu=(350,))
def heat_3d(out, u):
    i, j, k = tr.index()
    n = len(u)
    if 0 < i < n - 1 and 0 < j < n - 1 and 0 < k < n - 1:
        around = u[i - 1, j, k] + u[i + 1, j, k] + u[i, j - 1, k] + u[i, j + 1, k]
        out[i, j, k] = (around + u[i, j, k - 1] + u[i, j, k + 1]) / f32(6)


@case(
    lambda n: ((n, n), zeros(n, n, dtype=u8), integers(2, n, n, dtype=u8)),
    512,
    small=75,
    gpu=(8192,),
)
def life(out, cells):
    i, j = tr.index()
    n, m = cells.shape
    count = 0
    for p in range(-1, 2):
        for q in range(-1, 2):
            if p != 0 or q != 0:
                count += int(cells[(i + p) % n, (j + q) % m])
    out[i, j] = 1 if count == 3 or (count == 2 and cells[i, j] == 1) else 0
