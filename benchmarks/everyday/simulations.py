"""Particles, lattices, trees and Monte Carlo."""

import math

import numpy as np

import treadle as tr
from everyday.cases import RANDOM, case, f32, floats, i32, integers, zeros

VELOCITIES = ((0, 0), (1, 0), (0, 1), (-1, 0), (0, -1), (1, 1), (-1, 1), (-1, -1), (1, -1))
WEIGHTS = (4 / 9,) + (1 / 9,) * 4 + (1 / 36,) * 4


@case(lambda n: ((n, 3), *floats(2, n, 3, dtype=float), 0.1), 50_000, gpu=(5_000_000,))
def drift(x, v, dt):
    i, k = tr.index()
    x[i, k] += dt * v[i, k]


@case(lambda n: ((n,), *floats(2, n, 3), f32(0.1)), 100_000, gpu=(8_000_000,))
def bounce(x, v, dt):
    i = tr.index()
    for k in range(3):
        x[i, k] += dt * v[i, k]
        if x[i, k] < 0 or x[i, k] > 1:
            v[i, k] = -v[i, k]


@case(lambda n: ((n,), zeros(n, 3, dtype=float), floats(n, 3, dtype=float)), 1000, gpu=(20_000,))
def pair_forces(force, x):
    i = tr.index()
    fx = fy = fz = 0.0
    for j in range(len(x)):
        if j != i:
            dx, dy, dz = x[i, 0] - x[j, 0], x[i, 1] - x[j, 1], x[i, 2] - x[j, 2]
            r2 = dx * dx + dy * dy + dz * dz + 0.01
            strength = 1 / (r2 * math.sqrt(r2))
            fx, fy, fz = fx + strength * dx, fy + strength * dy, fz + strength * dz
    force[i, 0], force[i, 1], force[i, 2] = fx, fy, fz


def cells(n):
    side, x = max(int(math.sqrt(n / 6)), 3), floats(n, 2)
    cell = (x[:, 0] * f32(side)).astype(int) * side + (x[:, 1] * f32(side)).astype(int)
    order = np.argsort(cell)
    starts = np.searchsorted(cell[order], np.arange(side * side + 1))
    return (n,), zeros(n), x, order.astype(i32), starts.astype(i32), side


@case(cells, 10_000, small=70, gpu=(2_000_000,))
def cell_list(density, x, order, starts, side):
    i = tr.index()
    row, column = int(x[i, 0] * f32(side)), int(x[i, 1] * f32(side))
    total, reach = f32(0), f32(1 / side**2)
    for p in range(max(row - 1, 0), min(row + 2, side)):
        for q in range(max(column - 1, 0), min(column + 2, side)):
            for k in range(starts[p * side + q], starts[p * side + q + 1]):
                j = order[k]
                r2 = (x[i, 0] - x[j, 0]) ** 2 + (x[i, 1] - x[j, 1]) ** 2
                if r2 < reach:
                    total += reach - r2
    density[i] = total


@case(
    lambda n: ((n, n), zeros(9, n, n, dtype=float), 1 + floats(9, n, n, dtype=float)),
    200,
    gpu=(1500,),
)
def lattice_boltzmann(new, f):
    i, j = tr.index()
    n, m = f.shape[1], f.shape[2]
    rho = ux = uy = 0.0
    for q in range(9):
        rho += f[q, i, j]
        ux += VELOCITIES[q][0] * f[q, i, j]
        uy += VELOCITIES[q][1] * f[q, i, j]
    ux, uy = ux / rho, uy / rho
    for q in range(9):
        cx, cy = VELOCITIES[q]
        cu = cx * ux + cy * uy
        rest = WEIGHTS[q] * rho * (1 + 3 * cu + 4.5 * cu * cu - 1.5 * (ux * ux + uy * uy))
        new[q, (i + cx) % n, (j + cy) % m] = f[q, i, j] + 1.7 * (rest - f[q, i, j])


def spins(n):
    return (
        (n, n),
        zeros(n, n, dtype=np.int8),
        2 * integers(2, n, n, dtype=np.int8) - 1,
        floats(n, n),
    )


@case(spins, 400, small=45, gpu=(6000,))
def ising(new, s, chance):
    i, j = tr.index()
    n = len(s)
    field = s[i - 1, j] + s[(i + 1) % n, j] + s[i, j - 1] + s[i, (j + 1) % n]
    flips = (i + j) % 2 == 0 and chance[i, j] < math.exp(f32(-0.8) * f32(s[i, j] * field))
    new[i, j] = -s[i, j] if flips else s[i, j]


def forest(n):
    inner = np.arange(255)
    left = np.concatenate([np.where(RANDOM.random(255) < 0.9, 2 * inner + 1, -1), np.full(256, -1)])
    left[:7] = 2 * inner[:7] + 1
    trees = np.tile(left, (10, 1)).astype(i32), integers(8, 10, 511), floats(10, 511)
    return (n,), zeros(n), floats(n, 8), *trees


@case(forest, 10_000, gpu=(2_000_000,))
def decision_trees(out, x, left, feature, threshold):
    i = tr.index()
    total = f32(0)
    for tree in range(len(left)):
        node = 0
        while left[tree, node] >= 0:
            below = x[i, feature[tree, node]] < threshold[tree, node]
            node = left[tree, node] if below else left[tree, node] + 1
        total += threshold[tree, node]
    out[i] = total


def box_tree(n):
    """A complete binary tree of bounding boxes over 1,024 points."""
    points = floats(1, 1024, 2)
    for level in range(10):
        order = np.argsort(points[:, :, level % 2], axis=1)[:, :, None]
        points = np.take_along_axis(points, order, 1).reshape(2 << level, -1, 2)
    levels = [points.reshape(1 << level, -1, 2) for level in range(11)]
    low, high = (np.concatenate([f(part, axis=1) for part in levels]) for f in (np.min, np.max))
    return (n,), zeros(n, dtype=i32), floats(n, 2), low - f32(0.03), high + f32(0.03)


@case(box_tree, 10_000, gpu=(1_000_000,))
def tree_traversal(hits, x, low, high):
    i = tr.index()
    stack = tr.private(32, i32)
    stack[0], depth, count = 0, 1, 0
    while depth:
        depth -= 1
        node = stack[depth]
        if low[node, 0] <= x[i, 0] <= high[node, 0] and low[node, 1] <= x[i, 1] <= high[node, 1]:
            if node >= len(low) // 2:
                count += 1
            else:
                stack[depth], stack[depth + 1] = 2 * node + 1, 2 * node + 2
                depth += 2
    hits[i] = count


def advance(state):
    return (state * 1664525 + 1013904223) & 0xFFFFFFFF


@case(lambda n: ((n,), zeros(n, dtype=i32), integers(2**31, n), 200), 5000, gpu=(1_000_000,))
def darts(hits, seeds, throws):
    i = tr.index()
    state, count = int(seeds[i]), 0
    for _ in range(throws):
        state = advance(state)
        x = f32(state >> 8) / f32(2**24)
        state = advance(state)
        y = f32(state >> 8) / f32(2**24)
        if x * x + y * y < 1:
            count += 1
    hits[i] = count


@case(lambda n: ((n,), zeros(n, dtype=float), integers(2**31, n)), 10_000, gpu=(2_000_000,))
def photon_depth(depths, seeds):
    i = tr.index()
    state, depth, weight = int(seeds[i]), 0.0, 1.0
    while weight > 0.01 and depth >= 0:
        state = advance(state)
        step = -math.log((state + 1) / 2**32)
        state = advance(state)
        depth += step * (state / 2**31 - 0.7)
        weight *= 0.9
    depths[i] = depth
