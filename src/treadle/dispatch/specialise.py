"""Finds the code for a call: in memory, on disk, or by compiling it."""

import functools
import itertools
import os
import sys
import time
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

from treadle.cache import kernels
from treadle.capture.adapters import adapted
from treadle.capture.arrays import DeviceArray
from treadle.capture.fingerprints import fingerprint
from treadle.capture.reads import Path, changed_numbers, replay
from treadle.compiler.job import Geometry, Interface, Job, Options, Target
from treadle.dispatch import placement
from treadle.dispatch.statistics import COUNTS
from treadle.errors import CompileError
from treadle.runtime import system
from treadle.runtime.cuda.device import opened_gpus
from treadle.runtime.devices import Device, find_gpu
from treadle.runtime.program import Program
from treadle.targets import toolchain
from treadle.targets.names import backend_for

if TYPE_CHECKING:
    from treadle.compiler.pipeline import Compiled

# How many variants of one kernel stay loaded, and for how many kernels changes are remembered.
_LOADED_LIMIT = 64
_HISTORY_LIMIT = 1024

system.hold_across_fork(toolchain.LOCK.acquire, toolchain.LOCK.release)


class Request(NamedTuple):
    """A call: the function and then its arguments, their names, and what else fixes the code."""

    roots: Sequence[Any]
    names: list[str]
    constants: tuple[bool, ...]
    geometry: Geometry
    options: Options

    def job(self, target: Target) -> Job:
        pairs = zip(self.roots[1:], self.constants, strict=True)
        signature = tuple(fingerprint(adapted(value), constant) for value, constant in pairs)
        function = fingerprint(self.roots[0], False)
        return Job(function, signature, self.constants, self.geometry, target, self.options)

    def compile(
        self, target: Target, changing: set[Path] | None = None, stand_ins: bool = False
    ) -> "Compiled":
        from treadle.compiler.pipeline import compile_job

        with toolchain.LOCK:
            try:
                return compile_job(
                    self.job(target),
                    backend_for(target),
                    self.roots,
                    self.names,
                    changing or (),
                    stand_ins,
                )
            except CompileError as error:
                message = str(error)
        raise CompileError(message)  # A new exception, so that no compiler frames show.


# Each is called with a request when its variant is first loaded, wherever the code came from.
OBSERVERS: list[Callable[[Request], None]] = []


class _History:
    """Which captured numbers of a kernel have changed. It outlives any one function object."""

    def __init__(self) -> None:
        self.changing: set[Path] = set()
        self.latest: Interface | None = None


@functools.lru_cache(maxsize=_HISTORY_LIMIT)
def _history(function: object, file: str) -> _History:
    return _History()


@functools.cache
def _cpu() -> Device:
    from treadle.runtime.cpu.device import Cpu

    return Cpu()


def _likely_devices(roots: Sequence[Any]) -> list[Device]:
    """Only compiling tells which arrays a kernel uses, but those passed directly always count."""
    gpus: list[Device] = list(opened_gpus())
    for root in roots:
        if isinstance(root, DeviceArray):
            return [gpu for gpu in gpus if gpu.name == f"cuda:{root._ordinal}"] or [_cpu()]
    return [_cpu(), *gpus]


class Variants:
    """The loaded programs of one kernel, most recently used first."""

    def __init__(self) -> None:
        self._loaded: tuple[tuple[Geometry, str, Program], ...] = ()

    def resolve(self, request: Request) -> tuple[Program, list[Any]]:
        """The program for a call, and the values that it reads."""
        found = self._in_memory(request)
        if found is None:
            with toolchain.LOCK:  # Another thread may be compiling this very variant.
                found = self._in_memory(request) or self._load(request)
        return found

    def _in_memory(self, request: Request) -> tuple[Program, list[Any]] | None:
        loaded = self._loaded
        for variant in loaded:
            geometry, device, program = variant
            values = (
                replay(program.interface.reads, request.roots)
                if geometry == request.geometry
                else None
            )
            if (
                values is not None
                and placement.device_name(program.interface, values, request.names) == device
            ):
                if variant is not loaded[0] and toolchain.LOCK.acquire(blocking=False):
                    self._loaded = (variant, *(v for v in self._loaded if v is not variant))
                    toolchain.LOCK.release()
                return program, values
        return None

    def _load(self, request: Request) -> tuple[Program, list[Any]]:
        function = request.roots[0]
        history = _history(fingerprint(function, False), function.__code__.co_filename)
        if history.latest is not None:
            history.changing |= changed_numbers(history.latest.reads, request.roots)
        device, entry, values = _from_disk(request) or _compiled(request, history.changing)
        history.latest = entry.interface
        for observe in OBSERVERS:
            observe(request)
        program = device.load(request.job(device.target), *entry)
        self._loaded = (
            (request.geometry, device.name, program),
            *self._loaded[: _LOADED_LIMIT - 1],
        )
        return program, values


def _from_disk(request: Request) -> tuple[Device, kernels.Entry, list[Any]] | None:
    for device in _likely_devices(request.roots):
        entry = kernels.find(
            kernels.group_of(request.job(device.target), device.tools), request.roots
        )
        values = entry and replay(entry.interface.reads, request.roots)
        if (
            entry
            and values
            and placement.device_name(entry.interface, values, request.names) == device.name
        ):
            COUNTS["disk_hits"] += 1
            return device, entry, values
    return None


def _compiled(request: Request, changing: set[Path]) -> tuple[Device, kernels.Entry, list[Any]]:
    times = [time.perf_counter()]
    device = _likely_devices(request.roots)[0]
    compiled = request.compile(device.target, changing)
    name = placement.device_name(compiled.interface, compiled.values, request.names)
    if name != device.name:
        device = find_gpu(name) or _cpu()
        compiled = request.compile(device.target, changing)
    job = request.job(device.target)
    times.append(time.perf_counter())
    generated = backend_for(job.target).generate(job, compiled.llvm, False)
    times.append(time.perf_counter())
    entry = kernels.Entry(compiled.interface, device.assemble(generated))
    label = f"{request.names[0]} for {job.target.device}:{job.target.processor}"
    kernels.save(kernels.group_of(job, device.tools), entry, label)
    times.append(time.perf_counter())
    COUNTS["compiled"] += 1
    if os.environ.get("TREADLE_LOG") == "1":
        spans = (1000 * (end - start) for start, end in itertools.pairwise(times))
        stages = ", ".join(
            f"{s} {t:.1f} ms"
            for s, t in zip(("to IR", "LLVM", "assemble and store"), spans, strict=True)
        )
        print(f"treadle: compiled {request.names[0]} for {device.name}: {stages}", file=sys.stderr)
    return device, entry, compiled.values
