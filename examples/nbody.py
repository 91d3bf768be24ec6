"""The gravitational pull of all bodies on each other."""

import math

import numpy as np

import treadle as tr

SOFTENING = 1e-3


@tr.kernel
def accelerate(accelerations, positions):
    """Unit masses. Launch one item for each body."""
    i = tr.index()
    own = tr.vector(positions[i], 3)
    total = np.zeros_like(own)
    for other in positions:
        towards = other - own
        squared = towards @ towards + SOFTENING
        total += 1 / (squared * math.sqrt(squared)) * towards
    accelerations[i] = total


def reference(positions: np.ndarray, bodies: int) -> np.ndarray:
    """The accelerations of the first few bodies, from NumPy in float64."""
    towards = positions.astype(np.float64) - positions[:bodies, None]
    squared = (towards**2).sum(axis=2, keepdims=True) + SOFTENING
    return (towards / squared**1.5).sum(axis=1)


def main(device: str = "auto", count: int = 16384) -> None:
    positions = np.random.default_rng(0).standard_normal((count, 3), np.float32)
    accelerations = tr.empty((count, 3), np.float32, device=device)
    accelerate.over(count)(accelerations, tr.to(positions, device))
    expected = reference(positions, 100)
    error = np.linalg.norm(tr.to(accelerations, "cpu")[:100] - expected) / np.linalg.norm(expected)
    assert error < 1e-4
    print(f"{count:,} bodies: relative difference from NumPy {error:.1e}")


if __name__ == "__main__":
    main()
