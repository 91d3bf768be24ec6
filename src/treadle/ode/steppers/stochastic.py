"""Steps of Ito equations. The noise depends only on the seed, the trajectory and the step's number.

Both schemes are from Kloeden and Platen, "Numerical Solution of Stochastic Differential
Equations" (1992), sections 10.2 and 15.1.
"""

import math
from typing import Any

import numpy as np

from treadle.ode.linear import indices
from treadle.ode.steppers.stages import Interval, Step
from treadle.random import Philox

# Each step has 2**32 blocks of the stream: half for normal numbers, and half for signs.
_SIGNS = 2**31


def _generator(system: Any, interval: Interval, block: Any) -> Philox:
    return Philox(system.model.seed, system.number, (interval.number << 32) + block)


def _increments(system: Any, interval: Interval, count: int) -> Any:
    """What each of `count` Wiener processes gains over the step."""
    real, rng = system.model.real, _generator(system, interval, 0)
    if count <= 16:
        return math.sqrt(interval.h) * np.array(rng.normal(real, count)[0])
    normals = np.zeros(count, real)
    for start in range(0, count, 4):
        four, rng = rng.normal(real, 4)
        for offset, normal in enumerate(four):
            if start + offset < count:
                normals[start + offset] = normal
    return math.sqrt(interval.h) * normals


def euler(tableau: None, system: Any, interval: Interval, y: Any, rate: Any, control: Any) -> Step:
    noise = system.noise(interval.start, y)
    dw = _increments(system, interval, noise.shape[-1])
    state = y + (interval.h * rate + (noise * dw if noise.ndim == 1 else noise @ dw))
    return Step(state, system.rate(interval.end, state), None, None)


def platen(tableau: None, system: Any, interval: Interval, y: Any, rate: Any, control: Any) -> Step:
    """Weak order two, even where one state's noise depends on the other states."""
    h, root, noise = interval.h, math.sqrt(interval.h), system.noise(interval.start, y)
    if noise.ndim != 1:
        raise ValueError('"platen" needs diagonal noise, one number for each state: use "euler"')
    dw, drifted = _increments(system, interval, len(y)), y + h * rate
    change = h / 2 * (rate + system.rate(interval.end, drifted + noise * dw))
    for source in indices(len(y)):
        own = np.arange(len(y)) == source
        push = np.where(own, root * noise, 0)
        # A state's own noise is sampled at the end of the step, and the others' at its start.
        up, down = _either_side(system, own, interval, drifted, y, push)
        areas = h * np.array([_sign(system, interval, source, n) for n in range(len(y))], y.dtype)
        change = change + (up + down + np.where(own, 2 * noise, -2 * noise)) * dw / 4
        change = change + (up - down) * (dw * dw[source] + areas) / (4 * root)
    state = y + change
    return Step(state, system.rate(interval.end, state), None, None)


def _either_side(
    system: Any, own: Any, interval: Interval, late: Any, early: Any, push: Any
) -> Any:
    return [
        np.where(own, system.noise(interval.end, late + x), system.noise(interval.start, early + x))
        for x in (push, -push)
    ]


def _sign(system: Any, interval: Interval, row: Any, column: Any) -> Any:
    """Stands in for a Levy area: -1 on the diagonal, and elsewhere random and antisymmetric."""
    if row == column:
        return -1
    high = max(row, column)
    pair = high * (high - 1) // 2 + min(row, column)
    words, _ = _generator(system, interval, _SIGNS + (pair >> 5)).block()
    return 1 if (words[0] >> (pair & 31) & 1 == 1) == (row < column) else -1


def dense(tableau: None, system: Any, interval: Interval, y: Any, step: Step) -> Any:
    return (step.y - y,)
