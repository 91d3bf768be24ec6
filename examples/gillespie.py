"""A gene's noisy expression by Gillespie's algorithm, with one cell for each item of a kernel.

Run `python examples/gillespie.py`. It uses a GPU if there is one. The numbers are made up.
"""

from typing import NamedTuple

import numpy as np

import treadle as tr
from treadle.random import Generator

# What each reaction does to the numbers of mRNA and protein molecules
CHANGES = np.array([[1, 0], [-1, 0], [0, 1], [0, -1]])


class Rates(NamedTuple):
    transcription: float = 2.0
    mrna_decay: float = 1.0
    translation: float = 5.0
    protein_decay: float = 0.2


def propensities(molecules, k):
    mrna, protein = molecules
    return k.transcription, k.mrna_decay * mrna, k.translation * mrna, k.protein_decay * protein


@tr.kernel
def simulate(counts, times, rates, seed):
    """`counts[cell, n]` gets the numbers of molecules at `times[n]`."""
    cell = tr.index()
    rng, molecules, t, n = Generator(seed, cell), np.zeros(2, np.int64), 0.0, 0
    while n < len(times):
        cumulative = np.cumsum(np.array(propensities(molecules, rates)))
        t += rng.exponential() / cumulative[-1]
        while n < len(times) and times[n] < t:
            counts[cell, n] = molecules
            n += 1
        molecules += CHANGES[np.sum(cumulative[:-1] <= rng.random() * cumulative[-1])]


def cells(count, times, rates, seed=0, device="auto"):
    counts = tr.empty((count, len(times), 2), np.int32, device=device)
    simulate.over(count)(counts, tr.to(times, device), rates, seed)
    return tr.to(counts, "cpu")


def steady_protein(k):
    """The exact mean, and the Fano factor: the variance over the mean."""
    mean = k.transcription * k.translation / (k.mrna_decay * k.protein_decay)
    return mean, 1 + k.translation / (k.mrna_decay + k.protein_decay)


def main(count=100_000):
    times, rates = np.array([1.0, 5, 20, 50]), Rates()
    for t, protein in zip(times, cells(count, times, rates)[:, :, 1].T, strict=True):
        mean = protein.mean()
        print(f"t = {t:4.0f}: {mean:5.1f} proteins, Fano factor {protein.var() / mean:.2f}")
    print("  steady: {:5.1f} proteins, Fano factor {:.2f}".format(*steady_protein(rates)))


if __name__ == "__main__":
    main()
