"""Dense and batched linear algebra."""

import math

import numpy as np

import treadle as tr
from everyday.cases import case, f32, floats, i32, integers, zeros


def square(n):
    return (n, n), zeros(n, n), floats(n, n), floats(n, n)


def matrix_and_vector(n):
    return (n,), zeros(n), floats(n, n), floats(n)


@case(square, 256, 300, gpu=(2048, 3000))
def product(c, a, b):
    i, j = tr.index()
    total = f32(0)
    for k in range(a.shape[1]):
        total += a[i, k] * b[k, j]
    c[i, j] = total


@case(lambda n: ((n,), *square(n)[1:]), 250, gpu=(600,))
def product_by_rows(c, a, b):
    i = tr.index()
    for k in range(a.shape[1]):
        for j in range(b.shape[1]):
            c[i, j] += a[i, k] * b[k, j]


@case(square, 200, gpu=(1500,))
def product_in_place(c, a, b):
    i, j = tr.index()
    for k in range(a.shape[1]):
        c[i, j] += a[i, k] * b[k, j]


@case(lambda n: ((n, n), zeros(n, n, dtype=float), floats(n, 50, dtype=float)), 400, gpu=(4000,))
def distance_matrix(out, x):
    i, j = tr.index()
    total = 0.0
    for k in range(x.shape[1]):
        total += (x[i, k] - x[j, k]) ** 2
    out[i, j] = math.sqrt(total)


@case(matrix_and_vector, 1000, 1024, gpu=(8000, 8192))
def matrix_vector(y, a, x):
    i = tr.index()
    total = f32(0)
    for j in range(a.shape[1]):
        total += a[i, j] * x[j]
    y[i] = total


@case(matrix_and_vector, 1000, fastmath=True, gpu=(8000,))
def matrix_vector_fastmath(y, a, x):
    i = tr.index()
    total = f32(0)
    for j in range(a.shape[1]):
        total += a[i, j] * x[j]
    y[i] = total


@case(matrix_and_vector, 1000, gpu=(8000,))
def transposed_vector(y, a, x):
    j = tr.index()
    total = f32(0)
    for i in range(a.shape[0]):
        total += a[i, j] * x[i]
    y[j] = total


@case(lambda n: ((n, n), zeros(n, n), floats(n, n)), 1000, 1024, gpu=(6000, 8192))
def transpose(out, a):
    i, j = tr.index()
    out[i, j] = a[j, i]


@case(
    lambda n: ((n, 4, 4), zeros(n, 4, 4), floats(n, 4, 4), floats(n, 4, 4)),
    20_000,
    gpu=(2_000_000,),
)
def batched_product(c, a, b):
    m, i, j = tr.index()
    total = f32(0)
    for k in range(a.shape[2]):
        total += a[m, i, k] * b[m, k, j]
    c[m, i, j] = total


def positive_definite(n):
    a = floats(n, 8, 8, dtype=float)
    return (n,), zeros(n, 8, 8, dtype=float), a @ a.transpose(0, 2, 1) + np.eye(8)


@case(positive_definite, 5000, gpu=(200_000,))
def batched_cholesky(low, a):
    m = tr.index()
    for i in range(a.shape[1]):
        for j in range(i + 1):
            total = a[m, i, j]
            for k in range(j):
                total -= low[m, i, k] * low[m, j, k]
            low[m, i, j] = math.sqrt(total) if i == j else total / low[m, j, j]


def tridiagonal(n):
    x, work, a, b, c, d = floats(6, n, 100, dtype=float)
    return (n,), x, work, a, b + 3, c, d


@case(tridiagonal, 2000, gpu=(50_000,))
def batched_thomas(x, work, a, b, c, d):
    m = tr.index()
    n = x.shape[1]
    work[m, 0], x[m, 0] = c[m, 0] / b[m, 0], d[m, 0] / b[m, 0]
    for i in range(1, n):
        pivot = b[m, i] - a[m, i] * work[m, i - 1]
        work[m, i] = c[m, i] / pivot
        x[m, i] = (d[m, i] - a[m, i] * x[m, i - 1]) / pivot
    for i in range(n - 2, -1, -1):
        x[m, i] -= work[m, i] * x[m, i + 1]


@case(lambda n: ((n, n), zeros(n, n, dtype=i32), integers(1000, n, n), 7), 700, gpu=(6000,))
def shortest_paths(out, d, k):
    i, j = tr.index()
    out[i, j] = min(d[i, j], d[i, k] + d[k, j])


@case(
    lambda n: ((n,), zeros(n, dtype=i32), floats(n, 34), floats(16, 34)), 20_000, gpu=(1_000_000,)
)
def nearest_centre(labels, x, centres):
    i = tr.index()
    best, least = 0, f32(np.inf)
    for c in range(len(centres)):
        total = f32(0)
        for k in range(x.shape[1]):
            total += (x[i, k] - centres[c, k]) ** 2
        if total < least:
            best, least = c, total
    labels[i] = best
