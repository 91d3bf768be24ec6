"""Reads a GPU array in a stub. CuPy's and PyTorch's are read directly, without making a view."""

import sys
from typing import Any

from treadle.backends.cuda import borrowing, streams
from treadle.backends.cuda.cupy_fields import Fields, fields_of
from treadle.backends.cuda.ordering import Memory
from treadle.backends.cuda.stub_streams import StreamRegisters
from treadle.backends.gpu.stub_arrays import DeviceArrayReader
from treadle.capture.arrays import DeviceArray
from treadle.runtime import foreign
from treadle.runtime.stubs.assembler import ITEMS, LOW_HALF, Assembler, slot_offset
from treadle.runtime.stubs.tensors import TensorReader


class GpuArrayReader(DeviceArrayReader):
    remembers_streams = True

    def expect_contiguous(self) -> None:
        numbers = map(self.code.number, (ITEMS, self.sample.dtype.itemsize))
        self.code.emit("packed", *self._axes(), *numbers)

    def expect_ready(self, queue: StreamRegisters, written: bool) -> None:
        """Guard that the stream need not wait for another before it uses the array."""
        code = self.code
        memory = code.slot(self.register, DeviceArray, "_memory")
        if written:
            code.expect_at(memory, slot_offset(Memory, "streams"), queue.alone)
            return
        with code.unless_at(memory, slot_offset(Memory, "streams"), queue.alone):
            users = code.attribute(memory, "streams")
            code.expect(code.call("PySequence_Contains", users, queue.stream), 1, LOW_HALF)

    def claim(self, queue: StreamRegisters, written: bool) -> None:
        """Claim it again, as another thread may have taken it before the launch was queued."""
        code = self.code
        memory = code.slot(self.register, DeviceArray, "_memory")
        claim = code.attribute(memory, "claim_to_write" if written else "claim_to_read")
        code.take("PyObject_CallOneArg", claim, queue.stream)


class _Lent(GpuArrayReader):
    """It is ready only on its library's current stream, and never passes to another."""

    remembers_streams = False

    def prepare_to_write(self) -> None:
        """Neither library has read-only arrays."""

    def claim(self, queue: StreamRegisters, written: bool) -> None:
        pass


class _OfCupy(_Lent):
    def __init__(self, code: Assembler, register: int, sample: Any, fields: Fields) -> None:
        self._fields = fields
        super().__init__(code, register, sample)

    def _open(self) -> int:
        code, fields, sample = self.code, self._fields, self.sample
        code.expect_equal(code.load(self.register, fields.dtype), sample.dtype)
        memory = code.load(self.register, fields.data)
        code.expect_type(memory, type(sample.data))
        code.expect_at(memory, fields.device, code.number(sample.data.device_id), LOW_HALF)
        return code.load(memory, fields.pointer)

    def load_axes(self, rank: int, first: int) -> None:
        code, one = self.code, self.code.number(1)
        for n, field in enumerate((self._fields.shape, self._fields.strides)):
            start = code.load(self.register, field)
            if not n:
                end = code.emit("multiply", start, one, code.number(8 * rank))
                code.expect_at(self.register, field + 8, end)
            for axis in range(rank):
                code.load(start, 8 * axis, into=first + n * rank + axis)

    def expect_contiguous(self) -> None:
        code = self.code
        code.expect_at(self.register, self._fields.is_contiguous, code.number(1), LOW_HALF)

    def expect_ready(self, queue: StreamRegisters, written: bool) -> None:
        queue.expect_current(streams.of_cupy)


class _OfPytorch(_Lent):
    def _open(self) -> int:
        self._tensor = TensorReader(self.code, self.register, self.sample)
        return self._tensor.pointer

    def load_axes(self, rank: int, first: int) -> None:
        self._tensor.load_axes(rank, first)

    def expect_contiguous(self) -> None:
        self._tensor.expect("is_nested", False)
        self.code.expect_object(self._tensor.ask("is_contiguous"), True)

    def prepare_to_write(self) -> None:
        self._tensor.note_store()

    def expect_ready(self, queue: StreamRegisters, written: bool) -> None:
        queue.expect_current(streams.of_pytorch)
        if not queue.is_default:
            code = self.code
            record = code.attribute(self.register, "record_stream")
            known = code.apply(streams.as_pytorchs, queue.stream)
            code.compare(known, code.object(False), agree=False)
            code.take("PyObject_CallOneArg", record, known)


def reader_of(
    code: Assembler, register: int, given: Any, view: DeviceArray
) -> GpuArrayReader | None:
    """`given` is `view`, or Treadle's own viewer made `view` of it. None if that must be called."""
    if given is view:
        return GpuArrayReader(code, register, view)
    viewer = foreign.viewer(type(given)) if view._pointer else None
    if viewer is foreign.from_pytorch:
        return _OfPytorch(code, register, given)
    cupy = sys.modules.get("cupy")
    # A subclass may have properties of its own.
    if cupy and viewer is borrowing.from_cupy and type(given) is cupy.ndarray:
        return (fields := fields_of(cupy)) and _OfCupy(code, register, given, fields)
    return None
