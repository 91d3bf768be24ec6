"""The half of a device that holds arrays: it allocates, copies, and orders work in queues."""

import sys
from abc import ABC, abstractmethod
from contextlib import AbstractContextManager, nullcontext
from typing import TYPE_CHECKING, Any, TypeAlias

import numpy as np

from treadle.registry import Description

if TYPE_CHECKING:
    from treadle.runtime.recording import Recording

HostArray: TypeAlias = np.ndarray[Any, Any]
Sizes: TypeAlias = tuple[int, ...]


class MemorySpace(ABC):
    """Copies and fills go to the current queue. The defaults suit a device that has no queues."""

    name: str  # as users write it
    kind: str  # its back end
    description: Description
    # Under `treadle precompile`, where the device notes what it is asked to run.
    recording: "Recording | None" = None

    @abstractmethod
    def allocate(self, shape: Sizes, dtype: np.dtype[Any]) -> Any:
        """A C-ordered array with unspecified contents."""

    def allocate_as(self, library: str, shape: Sizes, dtype: np.dtype[Any]) -> Any:
        """As `allocate`, but an array of "torch" or "cupy" if that library has such here."""
        if library != "torch":
            return self.allocate(shape, dtype)
        torch = sys.modules["torch"]
        return torch.empty(shape, dtype=getattr(torch, dtype.name), device=self.name)

    def zeros(self, shape: Sizes, dtype: np.dtype[Any]) -> Any:
        array = self.allocate(shape, dtype)
        self.fill(array, np.zeros((), dtype))
        return array

    def pinned_like(self, host: HostArray) -> HostArray:
        """An uninitialised host array that this device can copy to and from asynchronously."""
        return host

    @abstractmethod
    def fill(self, array: Any, element: HostArray) -> None:
        """Set every element of a packed array."""

    @abstractmethod
    def copy(self, destination: Any, source: Any) -> None:
        """Copy between packed arrays of its own, of one size and type, that do not overlap."""

    @abstractmethod
    def upload(self, host: HostArray) -> Any:
        """An array of its own with the contents of a host array."""

    @abstractmethod
    def download(self, array: Any) -> HostArray:
        """The reverse of `upload`. It raises the exception of an earlier launch that failed."""

    def queue(self, chosen: object = None) -> AbstractContextManager[object]:
        """A block in which allocations and copies are ordered with a launch on `stream=chosen`."""
        return nullcontext()

    def new_queue(self) -> AbstractContextManager[object]:
        """A block, to enter any number of times, whose work may overlap that of others.

        A thread that waits for that work leaves its core to others.
        """
        return nullcontext()

    def is_capturing(self) -> bool:
        """Whether the current queue's work is being captured in a graph, to be replayed later."""
        return False

    def drain(self) -> None:  # noqa: B027
        """Wait for all its work, free what was dropped, and raise a failed kernel's exception."""

    @property
    def is_usable(self) -> bool:
        """False once it is lost to a fault, or to a fork."""
        return True
