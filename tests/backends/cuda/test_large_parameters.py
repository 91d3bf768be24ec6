"""Kernels with more than the 4 KB of parameters that any GPU driver takes."""

import numpy as np
import pytest

import treadle as tr
from treadle.backends.cuda.cubins import assemble

WEIGHTS = np.arange(256.0)  # It travels with a launch, in 2 KB more.


def summed(fields):
    i, j, k = tr.index()
    result = 0.0
    for field in fields:
        result += field[i, j, k]
    return result


@tr.kernel
def total(out, fields):
    out[tr.index()] = summed(fields)


@tr.kernel
def weighed(out, fields):
    out[tr.index()] = summed(fields) * WEIGHTS[tr.index()[0] + 1]


def arguments(count):
    return np.zeros((2, 2, 2)), tuple(np.random.default_rng(count).random((count, 2, 2, 2)))


@pytest.mark.slow
@pytest.mark.parametrize(("kernel", "count"), [(total, 96), (weighed, 48)])
def test_many_arrays_through_python_and_natively(device, settled, kernel, count):
    out, fields = arguments(count)
    expected = sum(fields) * (WEIGHTS[1:3, None, None] if kernel is weighed else 1)
    out, fields = tr.to((out, fields), device)
    kernel(out, fields)
    np.testing.assert_allclose(tr.to(out, "cpu"), expected)
    # A GPU launch has no stub if it carries a table, or if OpenCL has no room for its parameters.
    if kernel is total and not device.startswith("opencl"):
        settled(lambda: kernel(out, fields))
    kernel(out, (*fields[:-1], tr.zeros((2, 2, 2), device=device)))
    assert (tr.to(out, "cpu") < expected).all()


@pytest.mark.parametrize(
    ("target", "count", "version"),
    [("sm_80", 4, "7.7"), ("sm_80", 96, "8.1"), ("sm_120", 96, "8.7")],
)
def test_only_large_parameters_raise_the_ptx_version(target, count, version):
    assert f".version {version}\n" in total.compile_for(f"cuda:{target}", *arguments(count)).asm


def numbers(count):
    @tr.kernel
    def add_up(out, terms):
        result = 0.0
        for row in terms:
            for term in row:
                result += term
        out[tr.index()] = result

    terms = [*map(float, range(count))]
    return add_up, np.zeros(1), tuple(tuple(terms[n::4]) for n in range(4))


@pytest.mark.slow
def test_the_largest_parameters_assemble_and_more_are_refused():
    kernel, *largest = numbers(4085)
    ptx = kernel.compile_for("cuda:sm_90", *largest).asm
    assert "[32760]" in ptx and assemble(ptx.encode(), "sm_90")
    with pytest.raises(tr.CompileError, match="(?s)`add_up` needs 32,768 bytes.*32,764.*one array"):
        kernel.compile_for("cuda:sm_90", *numbers(4086)[1:])


def test_the_largest_parameters_are_launched(gpu, settled):
    kernel, out, terms = numbers(4085)
    out = tr.to(out, gpu)
    settled(lambda: kernel(out, terms))
    assert out.item() == sum(range(4085))
