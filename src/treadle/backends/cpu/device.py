"""The CPU as a device, whose arrays are NumPy's."""

from contextlib import AbstractContextManager, nullcontext
from typing import Any

import numpy as np

from treadle.backends.cpu.description import DESCRIPTION
from treadle.backends.cpu.pool import pool, thread_count
from treadle.backends.cpu.program import CpuProgram
from treadle.compiler.job import Geometry, Interface, Target
from treadle.runtime import system
from treadle.runtime.devices import Host
from treadle.runtime.memory import HostArray, Sizes
from treadle.runtime.native import llvm
from treadle.runtime.native.processors import host_target, runs_here
from treadle.runtime.program import Program


class Cpu(Host):
    name = kind = "cpu"
    description = DESCRIPTION

    @property
    def threads(self) -> int:
        return thread_count()

    def sparing(self, cores: int) -> AbstractContextManager[object]:
        left = max(system.usable_cpus() - cores, 2)
        return pool().limited(left) if left < thread_count() else nullcontext()

    @property
    def target(self) -> Target:
        return host_target()

    @property
    def tools(self) -> object:
        return llvm.llvmlite_version()

    def runs(self, target: Target) -> bool:
        return runs_here(target)

    def load(self, name: str, geometry: Geometry, interface: Interface, code: bytes) -> Program:
        if interface.host:
            from treadle.backends.cpu.host import CpuFunction

            return CpuFunction(self, name, geometry, interface, code)
        return CpuProgram(self, name, geometry, interface, code)

    def allocate(self, shape: Sizes, dtype: np.dtype[Any]) -> Any:
        return np.empty(shape, dtype)

    def zeros(self, shape: Sizes, dtype: np.dtype[Any]) -> Any:
        return np.zeros(shape, dtype)

    def fill(self, array: Any, element: HostArray) -> None:
        array[...] = element

    def copy(self, destination: Any, source: Any) -> None:
        destination[...] = source

    def upload(self, host: HostArray) -> Any:
        return host

    def download(self, array: HostArray) -> HostArray:
        return array


_CPU = Cpu()


def is_present() -> bool:
    return True


def open_device(ordinal: int | None) -> Cpu:
    return _CPU
