"""The interpreter passes the compiler's own tests, and agrees with CPython on generated kernels."""

import subprocess
import sys
from pathlib import Path

import pytest
from fuzz.compare import NOT_RUN, check
from fuzz.programs import generate

ROOT = Path(__file__).parents[2]

# Those that launch few items, and do not expect a `CompileError` for what Python can run.
BEHAVIOUR = {
    "compiler/frontend/test_control_flow.py": "",
    "compiler/frontend/test_exact_integers.py": "",
    "compiler/frontend/test_numbers.py": "not nan_in_maximum and not reordered",
    "compiler/frontend/test_objects_and_closures.py": "not cannot_hold",
    "language/test_bits.py": "not explained",
    "language/test_derivatives.py": "not 40 and not 18 and not float32",
    "tensor/operations/test_elementwise.py": "weak or outputs or fields or does_not_run",
    "language/test_numpy_habits.py": "as_numpy and not 17 and not 20 and not float32",
    "language/test_records.py": "not explained",
    "language/test_print.py": "match_python or keep_their_order",
    "test_manual.py": "departures or promotions",
}


@pytest.mark.slow
@pytest.mark.parametrize("file", BEHAVIOUR)
def test_the_tests_of_compiled_kernels_pass(file):
    options = ["-q", "-p", "no:cacheprovider", "-W", "error::RuntimeWarning"]
    chosen = f"({BEHAVIOUR[file] or 'test'}) and not cuda"
    command = [sys.executable, "-m", "pytest", *options, f"tests/{file}", "-k", chosen]
    done = subprocess.run(command, cwd=ROOT, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout[-3000:]


@pytest.mark.slow
@pytest.mark.filterwarnings("error")
def test_generated_kernels_match_cpython(device):
    verdicts = {seed: check(generate(seed), device) for seed in range(20)}
    assert {seed: verdict for seed, verdict in verdicts.items() if verdict.failed} == {}
    assert sum(verdict.status not in NOT_RUN for verdict in verdicts.values()) > 15
