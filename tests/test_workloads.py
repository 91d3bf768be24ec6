"""The benchmark kernels give NumPy's answers."""

import numpy as np
import problems
import pytest
from scipy.ndimage import map_coordinates
from workloads import Bilinear, mandelbrot, radon, triad


def test_triad(run):
    b, c = np.random.default_rng(0).random((2, 100_003), np.float32)
    a, *_ = run(triad, np.zeros_like(b), b, c, 3.0)
    np.testing.assert_allclose(a, b + 3 * c, rtol=1e-6)


def test_radon_through_a_callable_object(run):
    image = np.pad(np.random.default_rng(1).random((48, 48), np.float32), 1)
    angles = np.linspace(0, np.pi, 21, dtype=np.float32)
    zs = np.arange(-25, 26, dtype=np.float32)
    sino, *_ = run(radon, np.zeros((21, 51), np.float32), Bilinear(image), angles, zs, 25)
    t, s, z = np.meshgrid(angles.astype(float), zs, zs, indexing="ij")
    points = [s * np.sin(t) - z * np.cos(t) + 25, s * np.cos(t) + z * np.sin(t) + 25]
    expected = map_coordinates(image.astype(float), points, order=1).sum(axis=2)
    np.testing.assert_allclose(sino, expected, atol=1e-3)


def test_mandelbrot(run):
    xs, ys = np.linspace(-2, 1, 67), np.linspace(-1.5, 1.5, 41)
    counts, *_ = run(mandelbrot, np.zeros((41, 67), np.int32), xs, ys, 20)
    c = xs + 1j * ys[:, None]
    z, expected = np.zeros_like(c), np.zeros(c.shape, int)
    for _ in range(20):
        inside = abs(z) <= 2
        expected += inside
        z[inside] = z[inside] ** 2 + c[inside]
    np.testing.assert_array_equal(counts, expected)


SMALL = {
    problems.black_scholes: (1001,),
    problems.stencil: (67,),
    problems.sparse_product: (1001,),
    problems.ray_march: (131,),
    problems.deposit: (20_001, 20),
}


@pytest.mark.parametrize("make", SMALL, ids=lambda make: make.__name__)
def test_the_other_workloads(run, make):
    problem = make(*SMALL[make])
    out, *_ = run(problem.launch(), *problem.arguments)
    error = np.linalg.norm(out[problem.checked] - problem.expected)
    assert error <= problem.tolerance * np.linalg.norm(problem.expected)
