"""Runs each operation by every plan. Without a GPU, a GPU's plans run on the CPU."""

import pytest
from hardware import ASKED, HAS_CUDA

import treadle as tr
from treadle.tensor.operations import operands
from treadle.tensor.operations import reduce as reducing
from treadle.tensor.placement import Placement


class _HostAsGpu(Placement):
    is_gpu = True


@pytest.fixture(params=["own plan", "gpu plan"])
def call(request, device, monkeypatch):
    """`call(operation, *args)` moves the arguments to the device, and the result back."""
    if request.param == "gpu plan":
        if HAS_CUDA or ASKED:
            pytest.skip("the GPU runs its own plans")
        monkeypatch.setattr(operands, "HOST", _HostAsGpu("cpu"))
        monkeypatch.setattr(operands, "placement_of", lambda values: operands.HOST)
        monkeypatch.setattr(reducing, "_REPEATS", {})

    def on_device(operation, *args, **keywords):
        args, keywords = tr.to((args, keywords), device)
        return tr.to(operation(*args, **keywords), "cpu")

    return on_device
