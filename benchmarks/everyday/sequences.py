"""Dynamic programming, searching, sorting and hashing."""

import numpy as np

import treadle as tr
from everyday.cases import case, f32, floats, i32, integers, zeros

u8, u32, u64 = np.uint8, np.uint32, np.uint64


@case(
    lambda n: ((n,), zeros(n, dtype=i32), *integers(4, 2, n, 48, dtype=u8)),
    1000,
    small=9,
    gpu=(200_000,),
)
def edit_distance(out, a, b):
    m = tr.index()
    row = tr.private(65, i32)
    for j in range(b.shape[1] + 1):
        row[j] = j
    for i in range(a.shape[1]):
        corner = row[0]
        row[0] = i + 1
        for j in range(b.shape[1]):
            changed = corner + i32(a[m, i] != b[m, j])
            corner = row[j + 1]
            row[j + 1] = min(changed, corner + 1, row[j] + 1)
    out[m] = row[b.shape[1]]


@case(lambda n: ((n,), zeros(n), floats(n, 64), floats(64)), 500, small=9, gpu=(200_000,))
def time_warp(out, series, query):
    m = tr.index()
    row = tr.private(65, f32)
    for j in range(65):
        row[j] = np.inf
    for i in range(64):
        corner = f32(0) if i == 0 else f32(np.inf)
        for j in range(64):
            best = min(corner, row[j], row[j + 1])
            corner = row[j + 1]
            row[j + 1] = best + abs(series[m, i] - query[j])
    out[m] = row[64]


@case(
    lambda n: ((n,), zeros(n, 201, dtype=i32), *(1 + integers(40, 2, n, 20))),
    500,
    small=9,
    gpu=(50_000,),
)
def knapsack(best, weights, values):
    m = tr.index()
    for k in range(weights.shape[1]):
        for room in range(best.shape[1] - 1, weights[m, k] - 1, -1):
            best[m, room] = max(best[m, room], best[m, room - weights[m, k]] + values[m, k])


@case(
    lambda n: ((n,), zeros(n, dtype=int), np.sort(floats(n)), floats(n)), 50_000, gpu=(4_000_000,)
)
def binary_search(out, table, keys):
    i = tr.index()
    low, high = 0, len(table)
    while low < high:
        middle = (low + high) // 2
        if table[middle] < keys[i]:
            low = middle + 1
        else:
            high = middle
    out[i] = low


def text(n):
    return (n,), zeros(n, dtype=bool), integers(4, n + 8, dtype=u8), integers(4, 8, dtype=u8)


@case(text, 300_000, gpu=(50_000_000,))
def find_pattern(found, letters, pattern):
    i = tr.index()
    same = True
    for k in range(len(pattern)):
        if letters[i + k] != pattern[k]:
            same = False
            break
    found[i] = same


@case(lambda n: ((n,), zeros(n, 25), floats(n, 25)), 5000, gpu=(500_000,))
def insertion_sort(out, x):
    i = tr.index()
    for j in range(x.shape[1]):
        value, k = x[i, j], j
        while k > 0 and out[i, k - 1] > value:
            out[i, k] = out[i, k - 1]
            k -= 1
        out[i, k] = value


@case(lambda n: ((n,), zeros(n, dtype=i32), floats(n)), 2000, gpu=(50_000,))
def rank_sort(ranks, x):
    i = tr.index()
    rank = 0
    for j in range(len(x)):
        if x[j] < x[i] or (x[j] == x[i] and j < i):
            rank += 1
    ranks[i] = rank


@case(
    lambda n: ((n,), zeros(n, dtype=u32), integers(256, n, 64, dtype=u8)), 20_000, gpu=(1_000_000,)
)
def fnv_hash(out, data):
    i = tr.index()
    h = 2166136261
    for j in range(data.shape[1]):
        h = ((h ^ int(data[i, j])) * 16777619) & 0xFFFFFFFF
    out[i] = h


@case(
    lambda n: ((n,), zeros(n, dtype=u64), integers(2**62, n, dtype=u64)), 300_000, gpu=(20_000_000,)
)
def mix_bits(out, keys):
    i = tr.index()
    z = keys[i] + u64(0x9E3779B97F4A7C15)
    z = (z ^ (z >> u64(30))) * u64(0xBF58476D1CE4E5B9)
    z = (z ^ (z >> u64(27))) * u64(0x94D049BB133111EB)
    out[i] = z ^ (z >> u64(31))


def hash_table(n):
    slots = np.full(2 * n + 1, -1)
    for key in integers(4 * n, n, dtype=int).tolist():
        slot = key * 40503 % len(slots)
        while slots[slot] != -1:
            slot = (slot + 1) % len(slots)
        slots[slot] = key
    return (n,), zeros(n, dtype=int), slots, integers(4 * n, n, dtype=int)


@case(hash_table, 50_000, gpu=(2_000_000,))
def hash_lookup(out, slots, keys):
    i = tr.index()
    slot = keys[i] * 40503 % len(slots)
    while slots[slot] != -1 and slots[slot] != keys[i]:
        slot = (slot + 1) % len(slots)
    out[i] = slot if slots[slot] == keys[i] else -1


@case(
    lambda n: ((n,), zeros(n, dtype=int), *(1 + integers(10**6, 2, n, dtype=int))),
    30_000,
    gpu=(4_000_000,),
)
def common_divisor(out, x, y):
    i = tr.index()
    a, b = x[i], y[i]
    while b:
        a, b = b, a % b
    out[i] = a
