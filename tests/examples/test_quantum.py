"""The simulator agrees with tensor contractions and np.fft, with gates in Python and in C++."""

import numpy as np
import pytest
import quantum

QUBITS = 5


@pytest.fixture(params=["Python", "C++"])
def make(request, device):
    if request.param == "C++" and device != "cuda":
        pytest.skip("needs a GPU")
    kind = quantum.Register if request.param == "Python" else quantum.CppRegister
    return lambda amplitudes: kind(amplitudes, device)


def contracted(state, gate, targets, controls):
    def bits(index, qubits):
        return sum((index >> qubit & 1) << n for n, qubit in enumerate(qubits))

    others = [qubit for qubit in range(QUBITS) if qubit not in targets]
    whole = np.eye(len(state), dtype=complex)
    for i, j in np.ndindex(whole.shape):
        if bits(i, others) == bits(j, others) and all(i >> qubit & 1 for qubit in controls):
            whole[i, j] = gate[bits(i, targets), bits(j, targets)]
    return whole @ state


@pytest.mark.parametrize(("targets", "controls"), [((3,), ()), ((4, 1), ()), ((0, 3), (4, 2))])
def test_a_gate_is_its_matrix(make, targets, controls):
    random, size = np.random.default_rng(1), 1 << len(targets)
    start = quantum.random_state(QUBITS, np.complex128, random)
    gate = random.standard_normal((size, 2 * size)).view(complex)
    register = make(start)
    register.apply(gate, *targets, controls=controls)
    np.testing.assert_allclose(register.amplitudes(), contracted(start, gate, targets, controls))


def test_measuring_half_of_a_bell_pair_fixes_the_other(make):
    random, seen = np.random.default_rng(2), set()
    for _ in range(12):
        register = make(np.array([1, 0, 0, 0], np.complex128))
        register.apply(quantum.HADAMARD, 0)
        register.apply(quantum.NOT, 1, controls=[0])
        assert register.probability(1) == pytest.approx(0.5)
        outcome = register.measure(0, random)
        np.testing.assert_allclose(register.amplitudes(), np.eye(4)[3 * outcome])
        seen.add(outcome)
    assert seen == {0, 1}


@pytest.mark.slow
def test_the_fourier_transform_is_numpys(device, capsys):
    quantum.main(device, 9)
    assert capsys.readouterr().out.count("of np.fft") == (4 if device == "cuda" else 2)


def test_the_template_compiles_anywhere():
    assert "Complex<double>, 2, 1" in quantum.cpp_gate(np.dtype(complex), 2, 1).name


def test_bad_gates_and_states_are_refused():
    with pytest.raises(ValueError, match=r"2\*\*n"):
        quantum.Register(np.zeros(6, complex), "cpu")
    register = quantum.Register(np.zeros(4, complex), "cpu")
    with pytest.raises(ValueError, match="must differ"):
        register.apply(quantum.NOT, 1, controls=[1])
    with pytest.raises(ValueError, match="cannot act"):
        register.apply(quantum.SWAP, 1)
