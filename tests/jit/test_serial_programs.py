"""Programs in the styles of Numba's users."""

import pytest
from serial_cases import CASES


@pytest.mark.parametrize("function", CASES, ids=lambda function: function.__name__)
def test_it_agrees_with_cpython(agrees_on_cpu, function):
    make, size, _ = CASES[function]
    agrees_on_cpu(function, *make(size))
