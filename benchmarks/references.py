"""Random inputs for the workloads, and their answers from NumPy and SciPy in float64."""

import numpy as np
from scipy.ndimage import map_coordinates
from scipy.special import ndtr

RANDOM = np.random.default_rng(0)
RATE, VOLATILITY = 0.02, 0.3
# Long results are checked at every so many entries.
SAMPLED = slice(None, None, 61)


def radon_problem(n: int) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
    """An image with a zero border, angles, offsets, and the sampled rows of the sinogram."""
    image = np.pad(RANDOM.random((n - 2, n - 2), np.float32), 1)
    angles = np.linspace(0, np.pi, n, endpoint=False, dtype=np.float32)
    zs = np.arange(-n // 2, n // 2, dtype=np.float32)
    t, s, z = np.meshgrid(angles[SAMPLED].astype(np.float64), zs, zs, indexing="ij", sparse=True)
    points = [s * np.sin(t) - z * np.cos(t) + n // 2, s * np.cos(t) + z * np.sin(t) + n // 2]
    return image, angles, zs, map_coordinates(image.astype(np.float64), points, order=1).sum(axis=2)


def mandelbrot_problem(n: int, limit: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    xs, ys = np.linspace(-2, 1, n, dtype=np.float32), np.linspace(-1.5, 1.5, n, dtype=np.float32)
    c = xs.astype(np.float64) + 1j * ys[SAMPLED, None].astype(np.float64)
    z, counts = np.zeros_like(c), np.zeros(c.shape)
    for _ in range(limit):
        inside = abs(z) <= 2
        counts += inside
        z[inside] = z[inside] ** 2 + c[inside]
    return xs, ys, counts


def black_scholes_problem(n: int) -> tuple[list[np.ndarray], np.ndarray]:
    inputs = [
        RANDOM.uniform(*span, n).astype(np.float32) for span in ((5, 30), (1, 100), (0.25, 10))
    ]
    spot, strike, years = (column.astype(np.float64) for column in inputs)
    spread = VOLATILITY * np.sqrt(years)
    d1 = (np.log(spot / strike) + (RATE + VOLATILITY**2 / 2) * years) / spread
    return inputs, spot * ndtr(d1) - strike * np.exp(-RATE * years) * ndtr(d1 - spread)
