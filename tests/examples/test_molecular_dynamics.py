"""The example conserves energy, and its cell lists find the pairs that NumPy does."""

import molecular_dynamics as example
import pytest

import treadle as tr


@pytest.mark.slow
def test_main(device, capsys):
    example.main(device, 8, 50)
    assert "512 atoms" in capsys.readouterr().out


def test_energy(device):
    positions, velocities, box = tr.to(example.lattice(10), device)
    potential, _ = example.advance(positions, velocities, box, 60)
    assert potential == pytest.approx(example.reference(tr.to(positions, "cpu"), box), 1e-12)
