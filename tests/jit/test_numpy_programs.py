"""Whole programs in NumPy's style."""

import pytest
from jit.numpy_programs import CASES


@pytest.mark.parametrize("name", CASES)
def test_program(agrees_on_cpu, name):
    function, arguments = CASES[name]
    agrees_on_cpu(function, *arguments(24), rtol=1e-6)
