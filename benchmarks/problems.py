"""Random inputs for the kernel workloads, and their answers from NumPy and SciPy in float64."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import workloads
from scipy import ndimage, sparse
from scipy.special import ndtr

import treadle as tr

RANDOM = np.random.default_rng(0)
RATE, VOLATILITY = 0.02, 0.3
# Long results are checked at every so many entries.
SAMPLED = slice(None, None, 61)
WHOLE = slice(None)


class Problem(NamedTuple):
    """A launch whose first argument is its output, and what that should hold at `checked`."""

    name: str
    kernel: tr.Kernel
    arguments: tuple[Any, ...]
    expected: np.ndarray
    tolerance: float
    checked: slice = SAMPLED
    shape: int | tuple[int, ...] | None = None
    group: int | tuple[int, ...] | None = None

    def launch(self, **options: bool) -> Callable[..., None]:
        kernel = tr.kernel(self.kernel.__wrapped__, **options) if options else self.kernel
        return kernel if self.shape is None else kernel.over(self.shape, self.group)


def radon(n: int) -> Problem:
    """The image has a zero border, where interpolators differ."""
    image = np.pad(RANDOM.random((n - 2, n - 2), np.float32), 1)
    angles = np.linspace(0, np.pi, n, endpoint=False, dtype=np.float32)
    zs = np.arange(-n // 2, n // 2, dtype=np.float32)
    t, s, z = np.meshgrid(angles[SAMPLED].astype(np.float64), zs, zs, indexing="ij", sparse=True)
    points = [s * np.sin(t) - z * np.cos(t) + n // 2, s * np.cos(t) + z * np.sin(t) + n // 2]
    expected = ndimage.map_coordinates(image.astype(np.float64), points, order=1).sum(axis=2)
    arguments = (np.zeros_like(image), workloads.Bilinear(image), angles, zs, n // 2)
    return Problem(f"Radon {n}", workloads.radon, arguments, expected, 1e-4)


def mandelbrot(n: int, limit: int = 256) -> Problem:
    """The set's edge is chaotic, so float32 moves some counts."""
    xs, ys = np.linspace(-2, 1, n, dtype=np.float32), np.linspace(-1.5, 1.5, n, dtype=np.float32)
    c = xs.astype(np.float64) + 1j * ys[SAMPLED, None].astype(np.float64)
    z, counts = np.zeros_like(c), np.zeros(c.shape)
    for _ in range(limit):
        inside = abs(z) <= 2
        counts += inside
        z[inside] = z[inside] ** 2 + c[inside]
    arguments = (np.zeros((n, n), np.int32), xs, ys, limit)
    return Problem(f"Mandelbrot {n}", workloads.mandelbrot, arguments, counts, 2e-2)


def triad(n: int) -> Problem:
    b, c = (RANDOM.random(n, np.float32) for _ in range(2))
    expected = b[SAMPLED] + 3 * c[SAMPLED].astype(np.float64)
    return Problem("Triad", workloads.triad, (np.zeros_like(b), b, c, 3.0), expected, 1e-6)


def black_scholes(n: int) -> Problem:
    inputs = [
        RANDOM.uniform(*span, n).astype(np.float32) for span in ((5, 30), (1, 100), (0.25, 10))
    ]
    spot, strike, years = (column.astype(np.float64) for column in inputs)
    spread = VOLATILITY * np.sqrt(years)
    d1 = (np.log(spot / strike) + (RATE + VOLATILITY**2 / 2) * years) / spread
    expected = spot * ndtr(d1) - strike * np.exp(-RATE * years) * ndtr(d1 - spread)
    arguments = (np.zeros(n, np.float32), *inputs, RATE, VOLATILITY)
    return Problem("Black-Scholes", workloads.black_scholes, arguments, expected, 1e-5, WHOLE)


def matmul(n: int) -> Problem:
    from matmul import TILE, matmul

    a, b = RANDOM.standard_normal((2, n, n), np.float32)
    arguments, expected = (np.zeros_like(a), a, b), a[SAMPLED].astype(np.float64) @ b
    name = f"Tiled matrix product {n}"
    return Problem(name, matmul, arguments, expected, 1e-5, shape=(n, n), group=(TILE, TILE))


def histogram(n: int, groups: int = 2048) -> Problem:
    from histogram import BINS, histogram

    data = RANDOM.integers(0, BINS, n, np.uint8)
    arguments, expected = (np.zeros(BINS, np.int32), data), np.bincount(data, minlength=BINS)
    return Problem("Histogram", histogram, arguments, expected, 0, WHOLE, groups * BINS, BINS)


def nbody(n: int) -> Problem:
    from nbody import accelerate, reference

    positions = RANDOM.standard_normal((n, 3), np.float32)
    arguments, expected = (np.zeros_like(positions), positions), reference(positions, 32)
    return Problem("N-body", accelerate, arguments, expected, 1e-4, slice(32), shape=n)


def stencil(n: int) -> Problem:
    u, inner = RANDOM.random((n, n, n), np.float32), slice(1, -1)
    planes = [u[i - 1 : i + 2].astype(np.float64) for i in range(1, n - 1, SAMPLED.step)]
    expected = [np.pad((p + 0.1 * ndimage.laplace(p))[1, inner, inner], 1) for p in planes]
    arguments, checked = (np.zeros_like(u), u, 0.1), slice(1, -1, SAMPLED.step)
    return Problem(f"Stencil {n}", workloads.stencil, arguments, np.array(expected), 1e-6, checked)


def sparse_product(n: int) -> Problem:
    """Rows have 1 to 32 entries, within 4,096 columns of the diagonal."""
    lengths = RANDOM.integers(1, 33, n)
    starts, rows = np.cumsum([0, *lengths], dtype=np.int32), np.repeat(np.arange(n), lengths)
    columns = ((rows + RANDOM.integers(-4096, 4097, len(rows))) % n).astype(np.int32)
    values, x = RANDOM.random(len(rows), np.float32), RANDOM.random(n, np.float32)
    expected = sparse.csr_array((values.astype(np.float64), columns, starts), (n, n)) @ x
    arguments = (np.zeros_like(x), starts, columns, values, x)
    return Problem("Sparse product", workloads.sparse_product, arguments, expected, 1e-6, WHOLE)


def ray_march(n: int) -> Problem:
    """A ray that grazes an edge may hit in one precision and miss in the other."""
    xs = ys = np.linspace(-1, 1, n, dtype=np.float32)
    rays = np.array(np.broadcast_arrays(xs, ys[SAMPLED, None], 1), np.float64)
    rays /= np.linalg.norm(rays, axis=0)
    t = np.zeros(rays.shape[1:])
    for _ in range(128):
        x, y, z = t * rays + np.reshape([0, 1, -4], (3, 1, 1))
        flat = np.hypot(x, z)
        distance = np.min([np.hypot(flat, y) - 1, np.hypot(flat - 2, y) - 0.3, y + 1.2], axis=0)
        t += np.where((distance < 1e-3) | (t > 20), 0, distance)
    arguments = (np.zeros((n, n), np.float32), xs, ys)
    return Problem(f"Ray marching {n}", workloads.ray_march, arguments, t.clip(0, 20), 1e-2)


def deposit(n: int, side: int = 512) -> Problem:
    """The particles are in no order."""
    xs, ys = RANDOM.random((2, n), np.float32) * np.float32(side - 1.001)
    charges, expected = RANDOM.random(n, np.float32), np.zeros(side * side)
    (fx, j), (fy, i) = np.modf(xs.astype(np.float64)), np.modf(ys.astype(np.float64))
    for down, right in np.ndindex(2, 2):
        cells = ((i + down) * side + j + right).astype(np.int64)
        weights = charges * abs(1 - down - fy) * abs(1 - right - fx)
        expected += np.bincount(cells, weights, side * side)
    grid, expected = np.zeros((side, side), np.float32), expected.reshape(side, side)
    arguments = (grid, xs, ys, charges)
    return Problem("Deposition", workloads.deposit, arguments, expected, 1e-5, WHOLE, shape=n)
