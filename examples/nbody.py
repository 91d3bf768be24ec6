"""The gravitational pull of all bodies on each other."""

import math

import numpy as np

import treadle as tr

SOFTENING = 1e-3


@tr.kernel
def accelerate(accelerations, positions):
    """Unit masses. Launch one item for each body."""
    i = tr.index()
    own_x, own_y, own_z = positions[i]
    ax = ay = az = 0.0
    for x, y, z in positions:
        dx, dy, dz = x - own_x, y - own_y, z - own_z
        squared = dx * dx + dy * dy + dz * dz + SOFTENING
        pull = 1 / (squared * math.sqrt(squared))
        ax, ay, az = ax + pull * dx, ay + pull * dy, az + pull * dz
    accelerations[i] = ax, ay, az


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
