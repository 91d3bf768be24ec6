"""The path tracer and the lattice-Boltzmann flow, against plain Python and NumPy."""

import lattice_boltzmann
import numpy as np
import path_tracer
import pytest

import treadle as tr
from treadle.random import Generator


@pytest.mark.slow
def test_the_path_tracer_gives_what_its_helpers_do_in_python(device):
    image, scene = path_tracer.picture(9, 2, device), path_tracer.make_scene()
    height, width, _ = image.shape
    for i, j in np.ndindex(height, width):
        rng, total = Generator(0, i * width + j), 0
        for _ in range(2):
            x, y = j + rng.random() - width / 2, 0.3 * height - i - rng.random()
            direction = path_tracer.unit(np.array([x, y, 1.8 * height]))
            path = path_tracer.Path(np.array([0.0, 2.2, -11.0]), direction, np.ones(3))
            total = total + path_tracer.trace(scene, path, rng)
        np.testing.assert_allclose(image[i, j], total / 2, rtol=1e-6)


def test_the_hierarchy_finds_the_nearest_of_all_spheres():
    scene, rng = path_tracer.make_scene(), Generator(1)
    for _ in range(20):
        path = path_tracer.Path(np.array([0.3, 0.3, -2.0]), path_tracer.random_direction(rng), 1)
        distances = [path_tracer.distance_to(sphere, path) for sphere in scene.spheres]
        assert scene.nearest(path)[1] == min(distances)


def test_the_flow_is_that_of_whole_array_code(device):
    channel = lattice_boltzmann.Channel(24, 60, reynolds=10, device=device)
    f, solid = tr.to(channel.old, "cpu").astype(float), tr.to(channel.solid, "cpu")
    c, w = np.array(lattice_boltzmann.DIRECTIONS), np.array(lattice_boltzmann.WEIGHTS)
    for _ in range(30):
        g = np.array([np.roll(each, step, (0, 1)) for each, step in zip(f, c, strict=True)])
        u = np.einsum("kd,kyx->dyx", c, g) / g.sum(0)
        cu = np.einsum("kd,dyx->kyx", c, u)
        target = w[:, None, None] * g.sum(0) * (1 + 3 * cu + 4.5 * cu**2 - 1.5 * (u**2).sum(0))
        relaxed = g + channel.parameters["relaxation"] * (target - g)
        f[:, 1:-1, 1:-1] = np.where(solid, g[[0, 3, 4, 1, 2, 7, 8, 5, 6]], relaxed)[:, 1:-1, 1:-1]
    channel.advance(30)
    np.testing.assert_allclose(tr.to(channel.old, "cpu"), f, atol=1e-6)


@pytest.mark.parametrize("example", [path_tracer, lattice_boltzmann])
def test_each_saves_a_picture(example, tmp_path):
    pytest.importorskip("matplotlib")
    example.main(tmp_path / "picture.png", 18, 2)
    assert (tmp_path / "picture.png").read_bytes().startswith(b"\x89PNG")
