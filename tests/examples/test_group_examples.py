"""The examples check themselves against NumPy, and say so."""

import histogram
import matmul
import nbody
import pytest


@pytest.mark.parametrize(("example", "size"), [(matmul, 96), (histogram, 300_001), (nbody, 333)])
def test_example(example, size, device, capsys):
    example.main(device, size)
    assert f"{size:,}" in capsys.readouterr().out
