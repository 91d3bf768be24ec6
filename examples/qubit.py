"""The absorption line of a driven, damped qubit: Lindblad's equation, swept over detuning.

Run `python examples/qubit.py`. It uses a GPU if there is one. Rates are in units of the decay rate.
"""

from dataclasses import dataclass

import numpy as np

from treadle import ode

X = np.array([[0, 1], [1, 0]], complex)
LOWER = np.array([[0, 1], [0, 0]], complex)
EXCITED = LOWER.conj().T @ LOWER
GROUND = np.eye(2) - EXCITED


@dataclass
class Drive:
    detuning: np.ndarray  # one for each trajectory
    rabi: float


def lindblad(t, rho, drive):
    """In the frame that turns with the drive."""
    h = drive.rabi / 2 * X - drive.detuning * EXCITED
    decay = LOWER @ rho @ LOWER.conj().T - (EXCITED @ rho + rho @ EXCITED) / 2
    return -1j * (h @ rho - rho @ h) + decay


def line(drive, device="auto"):
    """The population of the excited state once it has settled, and its slope by the detuning."""
    sol = ode.solve(lindblad, (0, 40), GROUND, drive, sensitivity="detuning", device=device)
    return sol.y[:, 1, 1].real, sol.dy_dp.detuning[:, 1, 1].real


def main(count=10_001):
    detunings = np.linspace(-10, 10, count)
    for rabi in (0.5, 1.0, 4.0):
        excited, slope = line(Drive(detunings, rabi))
        width = np.ptp(detunings[excited >= excited.max() / 2])
        print(
            f"Rabi frequency {rabi}: peak {excited.max():.3f}, "
            f"width {width:.2f} (theory {np.sqrt(1 + 2 * rabi**2):.2f}), "
            f"steepest at {abs(detunings[slope.argmax()]):.2f}"
        )


if __name__ == "__main__":
    main()
