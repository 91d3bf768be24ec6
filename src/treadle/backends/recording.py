"""Devices that record: they let a program written for a GPU run on the CPU, and trace it.

All launches run on the recording host. A recording accelerator hands out placeholder arrays, which
are NumPy arrays that it remembers as its own.
"""

import contextlib
import weakref
from collections.abc import Iterator
from typing import Any, Self

import numpy as np

from treadle.backends.cpu.device import Cpu
from treadle.registry import ACCELERATORS, description_of
from treadle.runtime import devices
from treadle.runtime.memory import HostArray, Sizes
from treadle.runtime.recording import Recording


class _RecordingHost(Cpu):
    """It is its own `Platform`."""

    def __init__(self, recording: Recording) -> None:
        self.recording = recording
        self.accelerators: list[RecordingAccelerator] = []

    def is_present(self) -> bool:
        return True

    def open_device(self, ordinal: int | None) -> Self:
        return self

    def owner_of(self, array: HostArray) -> devices.Device:
        """While kernels are traced for one kind of accelerator, it has the arrays of all."""
        holder = next((each for each in self.accelerators if each.holds(array)), None)
        if holder is None or self.recording is None:
            return self
        kind = self.recording.meant_for.get()
        return next((each for each in self.accelerators if each.kind == kind), holder)

    def upload(self, host: HostArray) -> Any:
        """It may be a view of a placeholder, whose later changes must not show."""
        return np.array(host, order="C")


class RecordingAccelerator(_RecordingHost):
    """One stands for all the devices of its kind."""

    def __init__(self, recording: Recording, kind: str, array_class: type[HostArray]) -> None:
        super().__init__(recording)
        self.kind, self.name, self.description = kind, f"{kind}:0", description_of(kind)
        # Without a target of this kind, the kernels of an array's methods are not wanted.
        self._array_class = array_class if recording.targets_of(kind) else np.ndarray
        wanted = [*filter(recording.targets_of, ACCELERATORS)]
        self._is_automatic = kind in wanted or not wanted
        self._arrays: weakref.WeakValueDictionary[int, HostArray] = weakref.WeakValueDictionary()

    def is_present(self) -> bool:
        return self._is_automatic

    def holds(self, array: Any) -> bool:
        while array is not None and id(array) not in self._arrays:
            array = getattr(array, "base", None)
        return array is not None

    def _placeholder(self, array: HostArray) -> HostArray:
        self._arrays[id(array)] = array
        return array.view(self._array_class)

    def allocate(self, shape: Sizes, dtype: np.dtype[Any]) -> Any:
        return self._placeholder(np.empty(shape, dtype))

    def allocate_as(self, library: str, shape: Sizes, dtype: np.dtype[Any]) -> Any:
        return self.allocate(shape, dtype)

    def zeros(self, shape: Sizes, dtype: np.dtype[Any]) -> Any:
        return self._placeholder(np.zeros(shape, dtype))

    def upload(self, host: HostArray) -> Any:
        return self._placeholder(super().upload(host))

    def download(self, array: Any) -> HostArray:
        """A real one packs a large view with gaps by a kernel, before it fetches it."""
        return np.asarray(array.copy())


@contextlib.contextmanager
def recording_to(recording: Recording, array_class: type[HostArray] = np.ndarray) -> Iterator[None]:
    """Within the block, every name of a device gives one that records."""
    host = _RecordingHost(recording)
    host.accelerators = [RecordingAccelerator(recording, k, array_class) for k in ACCELERATORS]
    with devices.replaced_by({device.kind: device for device in (host, *host.accelerators)}):
        yield
