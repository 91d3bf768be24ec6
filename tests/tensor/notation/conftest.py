"""Computes formulas on each device, and by each device's plans."""

import contextlib

import pytest
from assembling import assemble_each_kernel
from hardware import HAS_CUDA, KINDS

import treadle as tr
from treadle.backends.recording import recording_to
from treadle.runtime.recording import Recording
from treadle.tensor import costs
from treadle.tensor.notation import formula


class Calls:
    """Takes and returns host values."""

    def __init__(self, device):
        self.device = device

    def __call__(self, text, /, **arguments):
        return tr.to(tr.compute(text, **tr.to(arguments, self.device)), "cpu")

    def vjp(self, text, cotangent, /, **arguments):
        cotangent, arguments = tr.to((cotangent, arguments), self.device)
        return tr.to(tr.formula(text).vjp(cotangent, **arguments), "cpu")


@pytest.fixture
def compute(device):
    return Calls(device)


@pytest.fixture(params=KINDS)
def eagerly(request, monkeypatch):
    """Small problems get the schedules of large ones. With no GPU, its plans run on the CPU."""
    kind = request.param
    small = {"busy": 64, "worth_splitting": 128, "tiled_outputs": 256, "blas_work": 0, "alone": 0}
    for name in ("CPU", "GPU"):
        monkeypatch.setattr(costs, name, getattr(costs, name)._replace(span=16, **small))
    formula._remembered.cache_clear()
    with contextlib.ExitStack() as stack:
        if kind == "cuda" and not HAS_CUDA:
            assemble_each_kernel(monkeypatch)
            stack.enter_context(recording_to(recording := Recording([])))
            stack.enter_context(recording.only_for("cuda"))
        yield Calls(kind)
    formula._remembered.cache_clear()
    tr.synchronize()
