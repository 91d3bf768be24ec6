"""Loops whose tapes outgrow their budget, which is here next to nothing."""

import math
import random

import numpy as np
import pytest
from differences import has_right_gradient, sample

import treadle as tr
from treadle.compiler.passes.autodiff import checkpoints

slow = pytest.mark.exhaustive


class Tally:
    def __init__(self):
        self.total = 0.0


@pytest.fixture
def checkpointed(monkeypatch, tmp_path):
    """The loops that get checkpoints. What is compiled here stays out of the common cache."""
    made, emit = [], checkpoints.Checkpointed.emit
    monkeypatch.setattr(checkpoints, "BUDGET", 1)
    monkeypatch.setattr(checkpoints, "SHARE", 1 << 60)
    monkeypatch.setattr(checkpoints.Checkpointed, "emit", lambda *a: made.append(1) or emit(*a))
    monkeypatch.setenv("TREADLE_CACHE_DIR", str(tmp_path))
    return made


def rebinds(x, rate):
    total = 0.0
    for _ in range(150):
        x = x + 0.02 * np.sin(rate * x[::-1])
        total += x[0] * x[1]
    return total + x.sum()


def overwrites(x, rate):
    probes, count = np.zeros(150), np.zeros(1, np.int64)
    for t in range(150):
        x[1:] += 0.02 * np.sin(rate * x[:-1])
        count[0] += 1
        probes[t] = x[count[0] % len(x)]
    return probes @ probes


@tr.kernel
def advance(new, old, rate):
    i = tr.index()
    new[i] = old[i] + 0.02 * math.sin(rate * old[i - 1])


def swaps(x, rate):
    other = np.empty_like(x)
    for _ in range(151):
        advance(other, x, rate)
        x, other = other, x
    return x @ other


def nests(x, rate):
    for outer in range(30):
        y = x * 0.5
        for _ in range(outer * 3):
            y += 0.01 * np.cos(rate * y)
        x = x * 0.6 + np.sin(y)
    return x @ x


def waits(x, rate):
    steps = 0
    while x.sum() < 200:
        steps += 1
        if steps % 7 == 0:
            continue
        x = x + 0.1 * np.abs(np.sin(rate * steps)) + 0.001 * x**1.1
        if steps == 140:
            break
    return x @ x


def numbers(x, rate):
    y, v = x[0], x[1]
    for _ in range(3000):
        v -= 0.001 * rate * math.sin(y)
        y += 0.001 * v
    return y


def grows(x, rate):
    for t in range(90):
        x = np.append(np.sin(x) * rate, x[t])
    return x @ x


def carries_a_view(x, rate):
    x = np.tile(x, 12)
    for _ in range(90):
        x = x[1:]
        x += 0.01 * np.sin(rate * x)
    return x @ x


def forces(x, rate):
    for _ in range(100):
        x = x - 0.02 * tr.grad(lambda x: np.sum(np.cos(rate * x[1:] * x[:-1])))(x)
    return x @ x


def draws(x, rate):
    rng = tr.random.Generator(1)
    for _ in range(100):
        x = x + 0.02 * np.sin(rate * x) * rng.normal()
    return x @ x


def keeps_records(x, rate):
    energies, counts, tally = [], {0: 0.0}, Tally()
    for t in range(120):
        x = x + 0.02 * np.sin(rate * x) * (1 + tally.total / 999) + 1e-3 * counts[t % len(counts)]
        energies.append(x @ x)
        counts[t % 5], tally.total = energies[t // 2] / 99, tally.total + x[0]
    energies.reverse()
    return sum(energy / n for n, energy in enumerate(energies, 1)) + tally.total


def keeps_frames(x, rate):
    frames, pairs, other = [x], [], x * 2
    for t in range(130):
        x = x + 0.02 * np.sin(rate * x[::-1] + other)
        other += 0.01 * x
        if t % 7 < 2:
            frames.append(x if t % 2 else other.copy())
        if t % 11 == 0:
            pairs.append([np.cos(x), other])
    frames[3] *= x
    return sum(frame @ frame / n for n, frame in enumerate(frames, 1)) + sum(
        a @ b for a, b in pairs
    )


def draws_from_numpy(x, rate):
    rng, legacy, pythons = np.random.default_rng(1), np.random.RandomState(2), random.Random(3)
    for _ in range(100):
        noise = rng.normal(size=len(x)) + legacy.randn() + pythons.gauss(0, 1)
        noise += rng.dirichlet([1] * 10)
        x = x + 0.02 * np.sin(rate * x) * noise
    return x @ x * rng.random()


@pytest.mark.slow
@pytest.mark.parametrize(
    "function",
    [overwrites, numbers, keeps_records, keeps_frames]
    + [
        pytest.param(function, marks=slow)
        for function in (rebinds, swaps, nests, waits, grows, carries_a_view, forces, draws)
    ],
)
def test_the_gradient_is_the_same(device, checkpointed, function):
    has_right_gradient(device, function, sample(10), 0.9)
    assert checkpointed


@pytest.mark.slow
def test_numpys_generators_are_rewound(place, checkpointed):
    has_right_gradient(place, draws_from_numpy, sample(10), 0.9)
    assert checkpointed


def test_a_generator_ends_as_after_one_run(checkpointed):
    def walk(x, rng):
        for _ in range(99):
            x = np.sin(x + rng.random(len(x)))
        return x.sum()

    ours, theirs = np.random.default_rng(0), np.random.default_rng(0)
    value, _ = tr.value_and_grad(walk)(x := sample(10), ours)
    assert checkpointed and np.isclose(value, walk(x, theirs)) and ours.random() == theirs.random()


@slow
def test_a_kept_pullback_and_a_tangent_of_a_gradient(checkpointed):
    @tr.jit
    def twice(x):
        pullback = tr.vjp(overwrites, x, 0.9)[1]
        x[:] = 0
        return pullback(1.0)[0], pullback(2.0)[0]

    x, v = sample(2, 10)
    wanted = has_right_gradient("cpu", overwrites, x, 0.9)[0]
    np.testing.assert_allclose(twice(x.copy()), [wanted, 2 * wanted])
    near = [tr.grad(overwrites)(x + step * v, 0.9) for step in (1e-6, -1e-6)]
    found = tr.jvp(tr.grad(overwrites), (x, 0.9), (v, None))[1]
    np.testing.assert_allclose(found, (near[0] - near[1]) / 2e-6, rtol=1e-4, atol=1e-4)


def test_effects_happen_once(checkpointed, capfd):
    def talks(x):
        for t in range(300):
            x = math.sin(x)
            print(t)
        return x

    tr.grad(talks)(1.0)
    assert checkpointed and capfd.readouterr().out.split() == [*map(str, range(300))]
