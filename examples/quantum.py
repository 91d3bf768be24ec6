"""A state-vector quantum simulator, which runs a Fourier transform and checks it against np.fft.

Gates run as a Treadle kernel on any device, or on a GPU as the C++ template in quantum.cu.
Qubit k is bit k of an amplitude's index.
"""

import argparse
import functools
import math
from collections.abc import Sequence
from pathlib import Path

import numpy as np

import treadle as tr

HADAMARD = np.array([[1, 1], [1, -1]]) / math.sqrt(2)
NOT = np.array([[0, 1], [1, 0]])
SWAP = np.eye(4)[[0, 2, 1, 3]]
CPP_SOURCE = Path(__file__).with_suffix(".cu")

_THREADS = 256
_PARTIAL_SUMS = 1 << 16


@tr.kernel
def apply_gate(state, matrix, gaps, offsets):
    """Each item updates the amplitudes that differ only in the gate's target qubits."""
    base = tr.index()
    for bit in gaps:  # Move the higher bits up, to leave a zero for each qubit of the gate.
        base += base & -bit
    old = [state[base + offset] for offset in offsets]
    for row, offset in zip(matrix, offsets):  # noqa: B905
        total = row[0] * old[0]
        for i in tr.unroll(range(1, len(old))):
            total += row[i] * old[i]
        state[base + offset] = total


@tr.kernel
def weigh(sums, state, bit):
    """Partial sums of the probabilities that a qubit is 0 and that it is 1."""
    own, zero, one = tr.index(), np.float64(0), np.float64(0)
    for i in range(own, len(state), tr.extent()):
        weight = state[i].real ** 2 + state[i].imag ** 2
        if i & bit:
            one += weight
        else:
            zero += weight
    sums[0, own], sums[1, own] = zero, one


class Register:
    """Qubits in the state of the given amplitudes, which are copied to `device`."""

    def __init__(self, amplitudes: np.ndarray, device: str = "auto") -> None:
        self.qubits, self.device = amplitudes.size.bit_length() - 1, device
        if amplitudes.ndim != 1 or self.qubits < 1 or amplitudes.size != 1 << self.qubits:
            raise ValueError(f"n qubits need 2**n amplitudes, not the shape {amplitudes.shape}")
        if amplitudes.dtype not in (np.complex64, np.complex128):
            raise TypeError(f"amplitudes must be complex64 or complex128, not {amplitudes.dtype}")
        self.state = tr.empty(amplitudes.shape, amplitudes.dtype, device=device)
        self.state[...] = amplitudes

    def amplitudes(self) -> np.ndarray:
        return np.array(tr.to(self.state, "cpu"))

    def apply(self, gate: np.ndarray, *targets: int, controls: Sequence[int] = ()) -> None:
        """Apply a matrix where all the `controls` are 1. The first target is its lowest bit."""
        self._check(*targets, *controls)
        size, matrix = 1 << len(targets), np.asarray(gate, self.state.dtype)
        if not targets or matrix.shape != (size, size):
            raise ValueError(f"a gate of shape {matrix.shape} cannot act on the qubits {targets}")
        gaps = tuple(1 << qubit for qubit in sorted((*targets, *controls)))
        offsets = [sum(1 << qubit for qubit in controls)]
        for qubit in targets:
            offsets += [offset + (1 << qubit) for offset in offsets]
        self._launch(1 << self.qubits - len(gaps), matrix, gaps, tuple(offsets))

    def _check(self, *qubits: int) -> None:
        if len(set(qubits) & set(range(self.qubits))) != len(qubits):
            raise ValueError(f"qubits must differ and be from 0 to {self.qubits - 1}: {qubits}")

    def _launch(self, count: int, matrix: np.ndarray, gaps: tuple, offsets: tuple) -> None:
        apply_gate.over(count)(self.state, tuple(map(tuple, matrix)), gaps, offsets)

    def probability(self, qubit: int) -> float:
        """The chance that measuring a qubit gives 1."""
        self._check(qubit)
        # A CPU's items would stride through memory if there were many.
        count = min(len(self.state), 64 if isinstance(self.state, np.ndarray) else _PARTIAL_SUMS)
        sums = tr.empty((2, count), device=self.device)
        weigh.over(count)(sums, self.state, 1 << qubit)
        zero, one = tr.to(sums, "cpu").sum(axis=1)
        return float(one / (zero + one))

    def measure(self, qubit: int, random: np.random.Generator) -> int:
        """Draw a qubit's value, and collapse the state to agree with it."""
        one = self.probability(qubit)
        outcome = int(random.random() < one)
        projector = np.zeros((2, 2))
        projector[outcome, outcome] = 1 / math.sqrt(one if outcome else 1 - one)
        self.apply(projector, qubit)
        return outcome


@functools.cache
def cpp_gate(dtype: np.dtype, targets: int, controls: int):
    """An instance of the template, compiled on first use and then found in the cache."""
    from treadle.cuda import RawModule

    real = "float" if dtype == np.complex64 else "double"
    module = RawModule(code=CPP_SOURCE.read_text(encoding="utf-8"))
    return module.get_function(f"apply_gate<Complex<{real}>, {targets}, {controls}>")


class CppRegister(Register):
    """The same with gates in C++, which needs a GPU."""

    def _launch(self, count: int, matrix: np.ndarray, gaps: tuple, offsets: tuple) -> None:
        targets = len(offsets).bit_length() - 1
        kernel = cpp_gate(matrix.dtype, targets, len(gaps) - targets)
        tables = matrix, np.array(gaps, np.int64), np.array(offsets, np.int64)
        kernel((-(-count // _THREADS),), (_THREADS,), (self.state, count, *tables))


def fourier_transform(register: Register) -> None:
    """Replace the amplitudes by `np.fft.ifft(amplitudes, norm="ortho")`."""
    for target in reversed(range(register.qubits)):
        register.apply(HADAMARD, target)
        for control in range(target):
            phase = np.exp(1j * math.pi / 2 ** (target - control))
            register.apply(np.diag([1, phase]), target, controls=[control])
    for low in range(register.qubits // 2):
        register.apply(SWAP, low, register.qubits - 1 - low)


def random_state(qubits: int, dtype: type, random: np.random.Generator) -> np.ndarray:
    parts = random.standard_normal(2 << qubits, np.finfo(dtype).dtype)
    parts /= math.sqrt(np.square(parts).sum(dtype=np.float64))
    return parts.view(dtype)


def main(device: str = "auto", qubits: int = 20) -> None:
    random = np.random.default_rng(0)
    on_cuda = tr.empty(0, device=device).device.startswith("cuda")
    kinds = {"Python": Register, "C++": CppRegister} if on_cuda else {"Python": Register}
    for dtype in (np.complex64, np.complex128):
        start = random_state(qubits, dtype, random)
        expected = np.fft.ifft(start.astype(np.complex128), norm="ortho")
        for language, kind in kinds.items():
            register = kind(start, device)
            fourier_transform(register)
            error = np.linalg.norm(register.amplitudes() - expected)
            if not error < 100 * np.finfo(dtype).eps:
                raise SystemExit(f"the {language} gates differ from np.fft by {error:.1e}")
            bits = "".join(str(register.measure(k, random)) for k in reversed(range(qubits)))
            print(
                f"{qubits} qubits, {dtype.__name__}, {language} gates: "
                f"within {error:.1e} of np.fft; measured {bits}"
            )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--device", default="auto", help="cpu, cuda, opencl or auto (the default)")
    parser.add_argument("--qubits", type=int, default=20, choices=range(1, 33), metavar="1..32")
    main(**vars(parser.parse_args()))
