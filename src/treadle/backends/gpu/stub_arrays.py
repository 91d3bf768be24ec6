"""Reads a `tr.Array` in a stub."""

from typing import Any

from treadle.capture.arrays import DeviceArray
from treadle.runtime.stubs.assembler import Assembler, slot_offset


class DeviceArrayReader:
    """An array in `register`, guarded to have the GPU and the dtype of `sample`.

    The register `pointer` holds its address. The caller has guarded its class.
    """

    def __init__(self, code: Assembler, register: int, sample: Any) -> None:
        self.code, self.register, self.sample = code, register, sample
        self.pointer = self._open()

    def _open(self) -> int:
        code, device = self.code, slot_offset(DeviceArray, "_device")
        code.expect_at(self.register, device, code.object(self.sample._device))
        code.expect_equal(code.slot(self.register, DeviceArray, "dtype"), self.sample.dtype)
        return code.emit(
            "integer", self.register, code.number(slot_offset(DeviceArray, "_pointer"))
        )

    def _axes(self) -> list[int]:
        return [self.code.slot(self.register, DeviceArray, name) for name in ("shape", "strides")]

    def load_axes(self, rank: int, first: int) -> None:
        for n, numbers in enumerate(self._axes()):
            self.code.integers(numbers, rank, first + n * rank)

    def prepare_to_write(self) -> None:
        code = self.code
        code.expect_at(self.register, slot_offset(DeviceArray, "_writable"), code.object(True))
