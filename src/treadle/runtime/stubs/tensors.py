"""Reads a PyTorch tensor in a stub, on any device, with the tests of `foreign.from_pytorch`."""

import sys
from typing import Any

from treadle.runtime.stubs.assembler import Assembler


class TensorReader:
    """A tensor in `register`, guarded to be as usable as `sample`, with its dtype and its device.

    The register `pointer` holds its address. The caller has guarded its class.
    """

    def __init__(self, code: Assembler, register: int, sample: Any) -> None:
        self._code, self._register, self._sample = code, register, sample
        code.once(_expect_no_transform)
        if sample.requires_grad:
            code.once(_expect_no_recording)
        else:
            self.expect("requires_grad", False)
        self.expect("dtype", sample.dtype)
        self.expect(f"is_{sample.device.type}", True)
        if not sample.is_cpu:
            code.expect_object(self.ask("get_device"), sample.get_device())
        code.expect_object(self.ask("is_neg"), False)
        if sample.dtype.is_complex:
            code.expect_object(self.ask("is_conj"), False)
        self.pointer = code.integer(self.ask("data_ptr"))  # It raises within `torch.func`.
        code.compare(self.pointer, code.number(0), agree=False)

    def ask(self, method: str) -> int:
        return self._code.apply(getattr(type(self._sample), method), self._register)

    def expect(self, attribute: str, value: Any) -> None:
        self._code.expect_object(self._code.attribute(self._register, attribute), value)

    def load_axes(self, rank: int, first: int) -> None:
        code, shape = self._code, self._code.attribute(self._register, "shape")
        code.expect_type(shape, type(self._sample.shape))
        code.integers(shape, rank, first)
        code.integers(self.ask("stride"), rank, first + rank)
        unit, zero = code.number(self._sample.element_size()), code.number(0)
        for stride in range(first + rank, first + 2 * rank):
            code.emit("multiply", stride, unit, zero, into=stride)

    def note_store(self) -> None:
        self._code.apply(sys.modules["torch"].autograd.graph.increment_version, self._register)


def _expect_no_transform(code: Assembler) -> None:
    """Python looks more closely at a call within a trace, a dispatch mode or a dual level."""
    torch = sys.modules["torch"]
    code.expect_object(code.call_without_arguments(torch._C._is_tracing), False)
    code.expect_object(code.call_without_arguments(torch._C._len_torch_dispatch_stack), 0)
    level = code.attribute(code.object(torch.autograd.forward_ad), "_current_level")
    code.expect_object(level, -1)


def _expect_no_recording(code: Assembler) -> None:
    code.expect_object(code.call_without_arguments(sys.modules["torch"].is_grad_enabled), False)
