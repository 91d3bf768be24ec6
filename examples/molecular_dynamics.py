"""A Lennard-Jones liquid in a periodic box, with cell lists and velocity Verlet steps."""

import numpy as np

import treadle as tr

CUTOFF, DENSITY, STEP = 2.5, 0.8, 0.004
SHIFT = 4 * (CUTOFF**-12 - CUTOFF**-6)  # so that the energy is continuous at the cutoff


def sort_into_cells(positions, box, side):
    """The atoms in the order of their cells, each one's cell, and where each cell starts."""
    cells = np.minimum((positions * (side / box)).astype(np.int64), side - 1)
    numbers = (cells[:, 0] * side + cells[:, 1]) * side + cells[:, 2]
    order = np.argsort(numbers)
    return order, cells[order], np.searchsorted(numbers[order], np.arange(side**3 + 1))


def forces_on(positions, box):
    """Those on all atoms, and the potential energy. The box must be three cutoffs wide."""
    side = int(box / CUTOFF)
    order, cells, starts = sort_into_cells(positions, box, side)
    atoms, forces, energy = positions[order], np.empty_like(positions), 0.0
    for i in tr.prange(len(atoms)):
        fx = fy = fz = 0.0
        for x in range(cells[i, 0] - 1, cells[i, 0] + 2):
            for y in range(cells[i, 1] - 1, cells[i, 1] + 2):
                for z in range(cells[i, 2] - 1, cells[i, 2] + 2):
                    cell = (x % side * side + y % side) * side + z % side
                    # Past a wall lies an image of the cell on the other side.
                    px = atoms[i, 0] - x // side * box
                    py = atoms[i, 1] - y // side * box
                    pz = atoms[i, 2] - z // side * box
                    for j in range(starts[cell], starts[cell + 1]):
                        dx, dy, dz = px - atoms[j, 0], py - atoms[j, 1], pz - atoms[j, 2]
                        squared = dx * dx + dy * dy + dz * dz
                        if squared < CUTOFF**2 and j != i:
                            inverse = 1 / squared
                            sixth = inverse**3
                            push = 24 * sixth * (2 * sixth - 1) * inverse
                            fx, fy, fz = fx + push * dx, fy + push * dy, fz + push * dz
                            energy += 2 * sixth * (sixth - 1) - SHIFT / 2
        forces[order[i]] = fx, fy, fz
    return forces, energy


@tr.jit
def advance(positions, velocities, box, steps):
    """Move atoms of unit mass in place. Gives their potential and kinetic energy at the end."""
    forces, potential = forces_on(positions, box)
    for _ in range(steps):
        velocities += STEP / 2 * forces
        positions[:] = (positions + STEP * velocities) % box
        forces, potential = forces_on(positions, box)
        velocities += STEP / 2 * forces
    return potential, (velocities**2).sum() / 2


def lattice(side: int, temperature: float = 1.0) -> tuple[np.ndarray, np.ndarray, float]:
    """The positions and velocities of a cube of atoms, and the width of their box."""
    spacing = DENSITY ** (-1 / 3)
    positions = (np.indices((side,) * 3).reshape(3, -1).T + 0.5) * spacing
    velocities = np.random.default_rng(0).normal(0, temperature**0.5, positions.shape)
    return np.ascontiguousarray(positions), velocities - velocities.mean(axis=0), side * spacing


def reference(positions: np.ndarray, box: float) -> float:
    """The potential energy, from NumPy and all pairs."""
    apart = positions - positions[:, None]
    squared = ((apart - box * np.round(apart / box)) ** 2).sum(axis=2)
    near = squared[(squared > 0) & (squared < CUTOFF**2)]
    return float((4 * (near**-6 - near**-3) - SHIFT).sum() / 2)


def main(device: str = "auto", side: int = 24, steps: int = 200) -> None:
    positions, velocities, box = tr.to(lattice(side), device)
    before = sum(advance(positions, velocities, box, 0))
    potential, kinetic = advance(positions, velocities, box, steps)
    count, drift = side**3, abs((potential + kinetic) / before - 1)
    assert drift < 1e-3
    print(f"{count:,} atoms: temperature {kinetic / 1.5 / count:.2f}, energy drift {drift:.1e}")


if __name__ == "__main__":
    main()
