"""Kernels for tests of ordering: one is slow enough that a missing wait gives a wrong answer."""

import treadle as tr


@tr.kernel
def slowly_copy(out, source, rounds):
    """Reads its source only after some tens of milliseconds."""
    state = 0.5
    for _ in range(rounds):
        state = 3.9 * state * (1 - state)
    if state < 2:
        out[tr.index()] = source[tr.index()]


@tr.kernel
def double(values):
    values[tr.index()] *= 2


ROUNDS = 3_000_000
