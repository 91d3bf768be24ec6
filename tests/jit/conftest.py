import contextlib
import functools

import pytest
from agreeing import agrees_on
from assembling import assemble_each_kernel
from emulated_gpu import emulating
from hardware import HAS_CUDA, KINDS
from porting import TARGETS

import treadle as tr


@pytest.fixture(params=KINDS)
def place(request, monkeypatch):
    """A device's name. Without a GPU, "cuda" is emulated, and its kernels are built for sm_90."""
    is_emulated = request.param == "cuda" and not HAS_CUDA
    if is_emulated and TARGETS != "host":
        assemble_each_kernel(monkeypatch)
    with emulating() if is_emulated else contextlib.nullcontext():
        yield request.param
        tr.synchronize()


@pytest.fixture
def agrees(place):
    """`agrees(function, *arguments)` compares `tr.jit(function)` with CPython, on each device."""
    return functools.partial(agrees_on, place)


@pytest.fixture
def agrees_on_cpu():
    """The same, for what a GPU lacks."""
    return functools.partial(agrees_on, "cpu")
