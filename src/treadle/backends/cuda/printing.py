"""Collects the lines that a GPU's kernels print, until the host next waits for the GPU."""

import numpy as np

from treadle.backends.cuda import driver
from treadle.backends.gpu.faults import Reporters
from treadle.compiler.job import PRINTED_LINES, RECORD_WORDS

_RECORD_BYTES = 8 * RECORD_WORDS


class Printout:
    """GPU memory holding a count, padded to a record, and then a record for each line."""

    def __init__(self) -> None:
        self.address = int(driver.call("cuMemAlloc", _RECORD_BYTES * (PRINTED_LINES + 1)))
        self._clear()

    def _clear(self) -> None:
        driver.zero_now(self.address, 2)

    def flush(self, reporters: Reporters) -> None:
        """Print and forget all lines. The GPU must be idle."""
        count = int(self._fetch(0, 1)[0, 0])
        if not count:
            return
        records = self._fetch(1, min(count, PRINTED_LINES)).tolist()
        self._clear()
        reporters.print(records, count)

    def _fetch(self, first: int, count: int) -> np.ndarray[tuple[int, int], np.dtype[np.uint64]]:
        records = np.empty((count, RECORD_WORDS), np.uint64)
        source = self.address + first * _RECORD_BYTES
        driver.call("cuMemcpyDtoH", records.ctypes.data, source, records.nbytes)
        return records
