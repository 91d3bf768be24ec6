"""Carries exceptions from a GPU's kernels to the host.

The first item to fail claims a word in GPU memory and fills in a record in host memory, which
the host can look at for free. The claim stays taken until the host has read the record.
"""

import ctypes
from typing import TYPE_CHECKING

from treadle.backends.cuda import driver
from treadle.backends.gpu.faults import Reporters
from treadle.compiler.job import FAILURE_FLAGS, RECORD_WORDS

if TYPE_CHECKING:
    from treadle.backends.cuda.printing import Printout

_HOST_ALLOCATION = 0x01 | 0x02  # portable, and mapped into the device


class FailureRecord(Reporters):
    """The failure record of one GPU. Its context must be current."""

    def __init__(self) -> None:
        super().__init__()
        host = int(driver.call("cuMemHostAlloc", 8 * RECORD_WORDS, _HOST_ALLOCATION))
        self.words = (ctypes.c_uint64 * RECORD_WORDS).from_address(host)
        self.record = int(driver.call("cuMemHostGetDevicePointer", host, 0))
        self.claim = int(driver.call("cuMemAlloc", 4 * (1 + FAILURE_FLAGS)))
        self.printout: Printout | None = None  # made for the first kernel that prints
        self._clear()

    def _clear(self) -> None:
        self.words[0] = 0
        driver.zero_now(self.claim, 1 + FAILURE_FLAGS)

    def settle(self) -> BaseException | None:
        """Wait for the GPU, and take the exception that a kernel has raised, if any."""
        finished = self.retired()
        driver.call("cuCtxSynchronize")
        if self.printout is not None:
            self.printout.flush(self)
        record, error = [*self.words], None
        if record[0]:
            self._clear()
            error = self.error(record)
        self.forget(finished)
        return error
