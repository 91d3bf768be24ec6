"""Statistics and recurrences along rows and signals."""

import math

import numpy as np

import treadle as tr
from everyday.cases import case, f32, floats, integers, zeros


def table(n, dtype=f32):
    rows, n = n if isinstance(n, tuple) else (min(n, 500), n)
    return (rows,), zeros(rows, n, dtype=dtype), floats(rows, n, dtype=dtype)


@case(table, 1000, 1024, small=37, gpu=((20_000, 1000), (32_768, 1024)))
def softmax(out, x):
    i = tr.index()
    top = x[i, 0]
    for j in range(x.shape[1]):
        top = max(top, x[i, j])
    total = f32(0)
    for j in range(x.shape[1]):
        out[i, j] = math.exp(x[i, j] - top)
        total += out[i, j]
    for j in range(x.shape[1]):
        out[i, j] /= total


@case(table, 768, small=37, gpu=((30_000, 767),))
def standardise(out, x):
    i = tr.index()
    n = x.shape[1]
    mean = spread = f32(0)
    for j in range(n):
        mean += x[i, j]
    mean /= f32(n)
    for j in range(n):
        spread += (x[i, j] - mean) ** 2
    scale = f32(1) / math.sqrt(spread / f32(n))
    for j in range(n):
        out[i, j] = (x[i, j] - mean) * scale


@case(lambda n: table(n, float), 1000, 1024, small=37, gpu=((10_000, 1000), (16_384, 1024)))
def running_sum(out, x):
    i = tr.index()
    total = 0.0
    for j in range(x.shape[1]):
        total += x[i, j]
        out[i, j] = total


@case(table, 1000, small=37, gpu=((50_000, 501),))
def scale_rows(out, x):
    i = tr.index()
    for j in range(x.shape[1]):
        out[i, j] = f32(2) * x[i, j] + x[i, 0]


@case(lambda n: ((n,), zeros(n, dtype=int), floats(n, n)), 1000, gpu=(6000,))
def row_argmax(out, x):
    i = tr.index()
    best = 0
    for j in range(1, x.shape[1]):
        if x[i, j] > x[i, best]:
            best = j
    out[i] = best


@case(
    lambda n: ((n,), zeros(n, dtype=int), integers(256, n, n, dtype=np.uint8)),
    1500,
    small=70,
    gpu=(7500,),
)
def count_bright(out, x):
    i = tr.index()
    count = 0
    for j in range(x.shape[1]):
        if x[i, j] > 128:
            count += 1
    out[i] = count


@case(lambda n: ((n,), zeros(n, 2, dtype=float), floats(n, 300, dtype=float)), 1000, gpu=(100_000,))
def welford(out, x):
    i = tr.index()
    mean = squares = 0.0
    for j in range(x.shape[1]):
        delta = x[i, j] - mean
        mean += delta / (j + 1)
        squares += delta * (x[i, j] - mean)
    out[i, 0], out[i, 1] = mean, squares


@case(lambda n: ((n,), zeros(n, 16, dtype=np.int32), floats(n, 500)), 1000, gpu=(50_000,))
def row_histogram(counts, x):
    i = tr.index()
    for j in range(x.shape[1]):
        counts[i, min(int(x[i, j] * f32(16)), 15)] += 1


@case(lambda n: ((n,), zeros(n), floats(n + 32), floats(33)), 100_000, gpu=(20_000_000,))
def fir_filter(out, x, taps):
    i = tr.index()
    total = f32(0)
    for k in range(len(taps)):
        total += taps[k] * x[i + k]
    out[i] = total


@case(
    lambda n: ((n,), zeros(n, dtype=float), floats(n, dtype=float), 20),
    100_000,
    small=70,
    gpu=(10_000_000,),
)
def rolling_maximum(out, x, window):
    i = tr.index()
    top = x[i]
    for k in range(max(i - window + 1, 0), i):
        top = max(top, x[k])
    out[i] = top


@case(
    lambda n: ((1,), zeros(1, n, dtype=float), floats(1, n, dtype=float)), 500_000, gpu=(100_000,)
)
def one_recurrence(out, x):
    i = tr.index()
    level = 0.0
    for t in range(x.shape[1]):
        level = 0.9 * level + 0.1 * x[i, t]
        out[i, t] = level
