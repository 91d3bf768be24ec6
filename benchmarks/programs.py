"""Programs written the natural way, beside Numba and beside the same code written out by hand.

The path tracer and the lattice-Boltzmann flow are those of `examples/`. Objects, lists and
generators have 2¹⁸ items on a CPU, and 2²² on a GPU.
"""

import math
from dataclasses import dataclass
from functools import partial
from types import FunctionType

import numpy as np
import timing

import treadle as tr
from treadle.random import Generator, Philox

ITEMS = 2**22 if timing.ON_GPU else 2**18


def path_tracer():
    import path_tracer as example
    from baselines import programs_with_numba as peer

    def coarse(image):
        """The two draw different numbers, so only their averages agree."""
        return image.reshape(9, 20, 16, 20, 3).mean((1, 3))

    scene, (ours, theirs) = example.make_scene(), np.zeros((2, 180, 320, 3))
    contenders = {
        "treadle": (
            partial(example.render.over((180, 320)), ours, scene, 8, 0),
            lambda: coarse(ours),
        ),
        "Numba": (partial(peer.render, theirs, *scene, 8), lambda: coarse(theirs)),
    }
    timing.compare("Path tracer", contenders, coarse(example.picture(180, 32, "cpu")), 0.03)


def lattice_boltzmann():
    from baselines import programs_with_numba as peer
    from lattice_boltzmann import Channel

    ours, theirs, expected = (Channel(256, 1024, device="cpu") for _ in range(3))

    def with_numba():
        relaxation = np.float32(theirs.parameters["relaxation"])
        for _ in range(50):
            peer.stream_and_collide(theirs.new, theirs.old, theirs.solid, relaxation)
            theirs.old, theirs.new = theirs.new, theirs.old

    expected.advance(50)
    contenders = {
        "treadle": (partial(ours.advance, 50), lambda: ours.old),
        "Numba": (with_numba, lambda: theirs.old),
    }
    timing.compare("Lattice Boltzmann", contenders, expected.old, 1e-5)


def molecular_dynamics():
    """Numba compiles the example's own source, with its `prange` in place of Treadle's."""
    import molecular_dynamics as example
    import numba

    names = vars(example) | {"tr": numba}
    for name in ("sort_into_cells", "forces_on", "advance"):
        code = getattr(names[name], "__wrapped__", names[name]).__code__
        names[name] = numba.njit(FunctionType(code, names), parallel=name == "forces_on")
    positions, velocities, box = example.lattice(20)
    example.advance(positions, velocities, box, 100)  # The lattice melts.

    def contender(advance):
        def run():
            return advance(positions.copy(), velocities.copy(), box, 10)

        return run, lambda: np.array(run())

    contenders = {"treadle": contender(example.advance), "Numba": contender(names["advance"])}
    timing.compare("Molecular dynamics", contenders, contenders["Numba"][1](), 1e-9)


def by_hand(name, natural, written_out, *arguments, tolerance=1e-12):
    contenders, arguments = {}, tr.to(arguments, timing.DEVICE)
    for label, function in (("treadle", natural), ("By hand", written_out)):
        out = tr.zeros(ITEMS, device=timing.DEVICE)
        run = partial(tr.kernel(function), out, *arguments)
        contenders[label] = run, lambda out=out: tr.to(out, "cpu").reshape(4, -1).mean(1)
    run()
    timing.compare(name, contenders, contenders["By hand"][1](), tolerance)


@dataclass
class Photon:
    depth: float = 0.0
    cosine: float = 1.0
    weight: float = 1.0

    def hop(self, rng):
        self.depth += self.cosine * rng.exponential()

    def scatter(self, rng, albedo):
        self.weight *= albedo
        self.cosine = rng.uniform(-1, 1)


def photons_as_objects(out, albedo):
    rng, photon = Generator(1, tr.index()), Photon()
    while photon.depth >= 0 and photon.weight > 0.01:
        photon.hop(rng)
        photon.scatter(rng, albedo)
    out[tr.index()] = photon.weight


def photons_as_numbers(out, albedo):
    rng, depth, cosine, weight = Philox(1, tr.index()), 0.0, 1.0, 1.0
    while depth >= 0 and weight > 0.01:
        (u, v), rng = rng.uniform(size=2)
        depth -= cosine * math.log(u)
        weight *= albedo
        cosine = 2 * v - 1
    out[tr.index()] = weight


def objects():
    by_hand("Objects: photons", photons_as_objects, photons_as_numbers, 0.9)


def walk_with_a_list(out, children):
    pending, total = [0], 0
    while pending:
        node = pending.pop()
        total += node
        for child in (children[node, 0], children[node, 1]):
            if child >= 0 and (child + tr.index()) % 7:
                pending.append(child)
    out[tr.index()] = total


def walk_with_an_array(out, children):
    pending, count, total = tr.private(256, np.int32), 1, 0
    pending[0] = 0
    while count:
        count -= 1
        node = pending[count]
        total += node
        for child in (children[node, 0], children[node, 1]):
            if child >= 0 and (child + tr.index()) % 7:
                pending[count] = child
                count += 1
    out[tr.index()] = total


def lists():
    children = np.arange(1, 255, dtype=np.int32).reshape(127, 2)
    children[children >= 127] = -1
    by_hand("Lists: a tree's stack", walk_with_a_list, walk_with_an_array, children)


def neighbours(starts, i):
    for cell in range(max(i // 8 - 1, 0), min(i // 8 + 2, len(starts) - 1)):
        for j in range(starts[cell], starts[cell + 1]):
            if j != i:
                yield j


def pairs_from_a_generator(out, x, starts):
    i = tr.index()
    out[i] = sum(1 / (1 + (x[i] - x[j]) ** 2) for j in neighbours(starts, i))


def pairs_from_loops(out, x, starts):
    i, total = tr.index(), 0.0
    for cell in range(max(i // 8 - 1, 0), min(i // 8 + 2, len(starts) - 1)):
        for j in range(starts[cell], starts[cell + 1]):
            if j != i:
                total += 1 / (1 + (x[i] - x[j]) ** 2)
    out[i] = total


def generators():
    x, starts = np.random.default_rng(0).random(ITEMS), np.arange(0, ITEMS + 1, 8)
    by_hand("Generators: a cell list", pairs_from_a_generator, pairs_from_loops, x, starts)


if __name__ == "__main__":
    on_both = (objects, lists, generators)
    timing.run_chosen((path_tracer, lattice_boltzmann, molecular_dynamics, *on_both), on_both)
