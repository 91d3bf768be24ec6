"""`tr.grad` of whole functions: NumPy code, loops, overwritten arrays, launches and containers."""

import collections
import dataclasses
import math

import numpy as np
import pytest
from differences import Cases, has_right_gradient, sample

import treadle as tr

CASES, RANDOM = Cases(), np.random.default_rng(0)
case = CASES.add


@case(0.7, 1.3, quick=True)
def numbers(x, y):
    total = 0
    for n in range(40):
        x = math.sin(x * y) + 0.1 * n if n % 3 else max(x, y) / 2
        if x > 3:
            break
        if x < 0.8:
            continue
        total += x
    while y < 50:
        y = y * y + x
        if y > 20:
            return total * math.log(y)
    return total + y


@case(sample(50), sample(50))
def expression(x, y):
    return np.sum(np.sin(x) * y**2 / (1 + x))


@case(sample(7, 40), sample(40), sample(7, 1), 0.3)
def broadcasts(a, row, column, scale):
    b = np.exp(scale * a * row + column)
    return (b / b.sum(axis=1, keepdims=True)).max(axis=0).sum() + a.mean() * scale


@case(sample(40), sample(1))
def stretches_at_run_time(a, one):
    return np.sum((a * one) ** 2)


@case(sample(12, 13), 0.1, 5, quick=True)
def stencil_in_place(u, rate, steps):
    for _ in range(steps):
        inner = u[1:-1, 1:-1]
        inner += rate * (u[:-2, 1:-1] * u[2:, 1:-1] + u[1:-1, :-2] * u[1:-1, 2:] - 2 * inner**2)
    return np.sum(u**2)


@case(sample(40), 7)
def history(first, steps):
    u = np.zeros((steps + 1, len(first)))
    u[0] = first
    for t in range(steps):
        u[t + 1, 1:-1] = np.tanh(u[t, :-2] * u[t, 2:] + u[t, 1:-1] * u[t, 1])
    return (u**2).sum()


@tr.kernel
def step(new, x, stiffness):
    i = tr.index()
    force = 0.0
    for j in range(max(i - 1, 0), min(i + 2, len(x))):
        force += stiffness[i] * math.sin(x[j] - x[i])
    new[i] = x[i] + 0.1 * force


@case(sample(45), sample(45), quick=True)
def launches(stiffness, x0):
    x = x0.copy()
    for _ in range(12):
        new = np.empty_like(x)
        step.over(len(x))(new, x, stiffness)
        x = new
    return np.sum(x**2)


@case(sample(45), sample(45), sample(45), 5)
def swaps_buffers(stiffness, x, other, steps):
    for _ in range(steps):
        step(other, x, stiffness)
        x, other = other, x
    return np.sum(x * other)


@case(sample(45), sample(45))
def launches_onto_its_input(stiffness, x):
    step(x, x, stiffness)
    return np.sum(x**3)


@tr.kernel
def verlet(x, v, dt):
    i = tr.index()
    v[i] -= dt * math.sin(x[i])
    x[i] += dt * v[i] * v[i]


@tr.kernel
def running_product(x):
    i = tr.index()
    for k in range(1, x.shape[1]):
        x[i, k] = x[i, k] * x[i, k - 1]


@case(sample(20), sample(20), sample(5, 14), 0.1, quick=True)
def kernels_in_place(x, v, rows, dt):
    for _ in range(11):
        verlet(x, v, dt)
    running_product.over(len(rows))(rows)
    return (x * v).sum() + rows.sum()


@tr.kernel
def deposit(grid, x, weights):
    i = tr.index()
    cell = int(x[i] * 4)
    share = x[i] * 4 - cell
    grid[cell] += (1 - share) * weights[i]
    tr.atomic_add(grid, cell + 1, share * weights[i])


@tr.kernel
def gather(out, grid, cells):
    i = tr.index()
    out[i] = grid[cells[i]] * grid[cells[i] - 1]


@case(sample(60), sample(60), RANDOM.integers(0, 8, 30), quick=True)
def scatters_and_gathers(x, weights, cells):
    grid, out = np.zeros(8), np.empty(len(cells))
    deposit.over(len(x))(grid, x, weights)
    gather(out, grid, cells)
    return np.sum(out * grid[cells])


@case(sample(40), RANDOM.integers(0, 40, 60), sample(60), 0.4)
def repeated_indices(a, where, values, one):
    b, c = a * 2, a.copy()
    b[where] = values
    c[where[:9]] = one
    np.add.at(c, where, values**2)
    return np.sum(b * c * np.arange(40))


@case(sample(50))
def masks(x):
    y = x[x > 1] ** 2
    x[x < 0.8] *= 3
    return y.prod() + np.where(x > 1.2, np.sqrt(x - 1.2), x).sum()


@case(sample(50), sample(6, 9))
def orders_and_scans(x, a):
    ranked = np.sort(x) * np.arange(50)
    return np.cumsum(ranked).std() + np.median(a) + np.cumprod(a, axis=1).sum() + np.roll(x, 3) @ x


@case(sample(9), sample(4, 5))
def joins(x, a):
    whole = np.concatenate((x, a.ravel(), a.T[::-1, 1]))
    return np.sum(np.diff(np.pad(whole, 2)) ** 2) + np.linalg.norm(np.stack([x, x**2]))


@tr.kernel
def orbit(out, start, rate, steps):
    i = tr.index()
    x, v = start[i], 0.0
    for _ in range(steps + i):
        v -= 0.01 * rate * math.sin(x)
        x += 0.01 * v
    while x < 9:
        x = 1.1 * abs(x) + 0.5
    out[i] = x


@case(sample(19), 2.0, 1100)
def long_loops_in_items(start, rate, steps):
    out = np.empty_like(start)
    orbit(out, start, rate, steps)
    return out.sum()


@tr.kernel
def tridiagonal(x, diagonal, right):
    i, n = tr.index(), x.shape[1]
    c, d = np.empty(n), np.empty(n)
    c[0], d[0] = 1 / diagonal[i, 0], right[i, 0] / diagonal[i, 0]
    for k in range(1, n):
        pivot = diagonal[i, k] - c[k - 1]
        c[k], d[k] = 1 / pivot, (right[i, k] - d[k - 1]) / pivot
    for k in range(n - 2, -1, -1):
        d[k] -= c[k] * d[k + 1]
    x[i] = d


@case(sample(11, 40) + 3, sample(11, 40))
def private_memory(diagonal, right):
    x = np.empty_like(right)
    tridiagonal.over(len(x))(x, diagonal, right)
    return np.sum(x**2)


@tr.kernel
def ring(out, start, steps):
    i = tr.index()
    y = tr.vector(start[i], 20)
    for _ in range(steps):
        y = y + 0.1 * np.sin(np.roll(y, 1) - y)
    a, b = tr.private(3, np.float64), tr.private(3, np.float64)
    a[:] = y[:3]
    for _ in range(steps):
        for k in range(3):
            b[k] = math.cos(a[k] * a[k - 1])
        a, b = b, a
    out[i] = y @ y + a[1]


@case(sample(9, 20), 13)
def large_vectors(start, steps):
    out = np.empty(len(start))
    ring(out, start, steps)
    return out.sum()


@tr.kernel
def tiled(out, x):
    i, own = tr.index(), tr.local_index()
    tile, total = tr.shared(32, np.float64), 0.0
    for start in range(0, len(x), 32):
        tile[own] = x[start + own] ** 2
        tr.barrier()
        for k in range(32):
            total += math.sin(tile[k] * x[i])
        tr.barrier()
    total *= tr.subgroup_shuffle(total, own // 2)
    out[i] = total * tr.group_sum(x[i]) + tr.group_scan(total) + tr.group_max(x[i])


@case(sample(96))
def groups(x):
    out = np.empty_like(x)
    tiled.over(len(x), group=32)(out, x)
    return np.sum(out * x) / 1000


@tr.jit
def pairs(x):
    energy, nearest = 0.0, 9.0
    for i in tr.prange(len(x)):
        for j in range(len(x)):
            if i != j:
                energy += 1 / np.linalg.norm(x[i] - x[j])
    for i in tr.prange(len(x)):
        nearest = min(nearest, x[i, 0] * x[i, 1])
    return energy * nearest


CASES.append(
    pytest.param(lambda x: pairs(x), (sample(25, 3),), id="prange", marks=pytest.mark.exhaustive)
)


@case(sample(30) + 1j * sample(30), 0.3 + 0.2j)
def complex_numbers(z, w):
    for _ in range(3):
        z = np.exp(1j * abs(z) ** 2 * w) * z.conj()
    return np.sum(z * w).real + np.abs(z).sum()


@case(sample(20), 6)
def containers(x, steps):
    states, losses, table = [x], [], {}
    for n in range(steps):
        states.append(np.sin(states[-1]) + states[n // 2])
        losses.insert(n // 2, states[-1][n] ** 2)
        table[n % 4] = table.get(n % 4, 1.0) * losses[0]
    return losses.pop(0) * np.array(losses).sum() + sum(table.values()) + np.stack(states).sum()


def fibonacci(x, n):
    return x if n < 2 else math.sin(fibonacci(x, n - 1)) * fibonacci(x * 0.9, n - 2) + 1


@tr.kernel
def recurse(out, x, n):
    out[tr.index()] = fibonacci(x[tr.index()], n)


@case(sample(5), 7)
def recursion(x, n):
    out = np.empty_like(x)
    recurse(out, x, n)
    return out.sum() * fibonacci(x[0], n)


Point = collections.namedtuple("Point", "x y")


@dataclasses.dataclass
class Model:
    layers: list
    origin: Point
    steps: int


@case(
    Model([sample(4, 4), sample(4, 4)], Point(0.3, sample(4)), 2),
    {"gain": 1.5, "bias": sample(4)},
)
def structures(model, settings):
    h = model.origin.y * model.origin.x
    for _ in range(model.steps):
        for layer in model.layers:
            h = np.tanh(layer @ h * 0.2 + settings["bias"])
    return settings["gain"] * h.sum()


@case(sample(30, 40), sample(3, 40, 20), sample(30, 20))
def products(a, b, c):
    return np.sum(np.tanh(a @ b / 40) * c) + np.einsum("ij,ik->jk", a, c).std()


@case(sample(8, 9).T[::-1], np.broadcast_to(sample(8), (9, 8)), sample(200)[50::2])
def strided(a, b, c):
    c[1:] *= c[:-1]
    return np.sum(a**2 * b) + c.sum()


@case(sample(30), 0.5)
def draws(x, noise):
    rng, own = np.random.default_rng(1), tr.random.Generator(2, 0)
    for _ in range(12):
        x = x * (1 + noise * rng.normal(size=len(x)) / 9) + own.normal(0.0, noise)
    return np.sum(x**2)


@case(sample(12, 12) + 9 * np.eye(12))
def elimination(a):
    for k in range(len(a)):
        for i in range(k + 1, len(a)):
            a[i, k] /= a[k, k]
        a[k + 1 :, k + 1 :] -= np.outer(a[k + 1 :, k], a[k, k + 1 :])
    return np.sum(np.log(np.diag(a))) + a[-1, 3]


@case(sample(4), sample(4)[::-2], sample(1), quick=True)
def short_states(p, y, z):
    def rate(y):
        return np.array([p[0] * y[0] - p[1] * y[0] * y[1], p[2] * y[0] * y[1] - p[3] * y[1]])

    loss, path = 0.0, np.zeros((12, 2))
    for n in range(12):
        for _ in range(n):
            slope = rate(y)
            y = y + 0.01 * rate(y + 0.005 * slope)
            z = np.sin(z * np.array([y[1], 0.5]))
            loss += (y[0] - 1) ** 2
        path[n] = y
    return loss + np.sum(path**2) + z.sum() + slope[0]


@pytest.mark.slow
@pytest.mark.parametrize(("function", "arguments"), CASES)
def test_the_gradient_is_that_of_finite_differences(device, function, arguments):
    has_right_gradient(device, function, *arguments)


@pytest.mark.exhaustive
@pytest.mark.parametrize(("function", "arguments"), CASES)
def test_forward_mode_agrees(device, function, arguments):
    has_right_gradient(device, function, *arguments, forward=True)
