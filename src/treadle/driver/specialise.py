"""Finds the code for a call: in memory, in a bundle, on disk, or by compiling it."""

import functools
import gc
import os
import sys
import time
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any, TypeVar

from treadle.capture.adapters import adapted
from treadle.capture.arrays import DeviceArray
from treadle.capture.fingerprints import fingerprint
from treadle.capture.reads import Path, Recorder, changed_numbers, replay
from treadle.compiler.job import Geometry, Interface, Job, Options, Target
from treadle.driver import following, placement
from treadle.driver.statistics import COUNTS
from treadle.errors import CompileError, DeviceError, ErrorCode, code_of, coded_error
from treadle.interrupts import interruptible
from treadle.runtime import system
from treadle.runtime.devices import OPENED, Accelerator, Device, find_device, host
from treadle.runtime.native import toolchain
from treadle.runtime.program import Program
from treadle.runtime.race_checks import Occasion
from treadle.runtime.targets import assembled, backend_for, generate, host_of
from treadle.tuples import NamedTuple

if TYPE_CHECKING:
    from treadle.compiler.compilation import Compiled
    from treadle.runtime.cache.kernels import Entry

# How many variants of one kernel stay loaded, and for how many kernels changes are remembered.
_LOADED_LIMIT = 64
_HISTORY_LIMIT = 1024
# A kernel with this many variants gets no more for the sake of short axes.
_SIZED_LIMIT = 12

_MANY_MODULES = 50

_Result = TypeVar("_Result")

system.hold_across_fork(toolchain.LOCK.acquire, toolchain.LOCK.release)


class Request(NamedTuple):
    """A call: the function and then its arguments, their names, and what else fixes the code."""

    roots: Sequence[Any]
    names: list[str]
    constants: tuple[bool, ...]
    geometry: Geometry
    options: Options
    occasion: Occasion | None
    may_join: bool = False  # whether its caller would hand it to PyTorch or JAX

    def suits(self, interface: Interface, values: Sequence[Any]) -> bool:
        return self.occasion is not None and self.occasion.suits(interface, values)

    def device_for(self, interface: Interface, values: Sequence[Any]) -> Device:
        return placement.device_for(interface, values, self.names, self.options.device)

    def load(self, device: Device, interface: Interface, code: bytes) -> Program:
        if not (interface.host and isinstance(device, Accelerator)):
            return device.load(self.names[0], self.geometry, interface, code)
        from treadle.runtime.offloading import OffloadedFunction

        return OffloadedFunction(device, self.names[0], self.geometry, interface, code)

    def job(self, target: Target) -> Job:
        constants = tuple(c or (None if self.options.is_function else c) for c in self.constants)
        pairs = zip(self.roots[1:], constants, strict=True)
        signature = tuple(fingerprint(adapted(value), constant) for value, constant in pairs)
        function = fingerprint(self.roots[0], False)
        return Job(function, signature, constants, self.geometry, target, self.options)

    def compile(
        self,
        target: Target,
        changing: set[Path] | None = None,
        placeholders: bool | Callable[[Recorder, int], bool] = False,
        lanes: int = 0,
    ) -> "Compiled":
        def compile_now() -> "Compiled":
            from treadle.compiler.compilation import compile_job

            job, backend = self.job(target), backend_for(target)
            given = (self.roots, self.names, changing or (), placeholders, lanes, self.occasion)
            return compile_job(
                job, backend, *given, host_of(job) if job.options.is_function else None
            )

        return through_front_end(compile_now, self.names[0])

    @property
    def history(self) -> "History":
        function = self.roots[0]
        return _history(fingerprint(function, False), function.__code__.co_filename)


def through_front_end(work: Callable[[], _Result], name: str) -> _Result:
    """Do work that imports and runs the compiler, for the function of this name."""
    with toolchain.LOCK:
        collecting, modules = gc.isenabled(), len(sys.modules)
        try:
            gc.disable()  # The compiler makes many objects and few cycles.
            return interruptible(work)()
        except CompileError as error:
            message, code = str(error), code_of(error)
        except RecursionError:  # The caller has left the passes too little of Python's stack.
            message = f"`{name}` is nested too deeply to compile from this deep a call"
            code = ErrorCode.UNSUPPORTED
        finally:
            if len(sys.modules) > modules + _MANY_MODULES and not gc.get_freeze_count():
                gc.freeze()  # What they hold lives on, so it joins the oldest generation unread.
                gc.unfreeze()
            if collecting:
                gc.enable()
    raise coded_error(message, code)  # A new exception, so that no compiler frames show.


# Each is called with a request when its variant is first loaded, wherever the code came from.
OBSERVERS: list[Callable[[Request], None]] = []


class History:
    """Which captured numbers of a kernel have changed. It outlives any one function object."""

    def __init__(self) -> None:
        self.changing: set[Path] = set()
        self.latest: Interface | None = None


@functools.lru_cache(maxsize=_HISTORY_LIMIT)
def _history(function: object, file: str) -> History:
    return History()


def _likely_devices(request: Request) -> list[Device]:
    """Only compiling tells which arrays a kernel uses, but those passed directly always count."""
    for root in map(adapted, request.roots):
        if isinstance(root, DeviceArray):
            return [root._device]
    named = [find_device(request.options.device)] if request.options.device else []
    return [*named, host(), *(device for device in OPENED if device.is_usable)]


class _Found(NamedTuple):
    device: Device
    program: Program
    values: list[Any]


class _Specialisation:
    def __init__(self, request: Request, device: str, program: Program) -> None:
        self.geometry, self.device, self.program = request.geometry, device, program
        self.roots = len(request.roots)  # A launch over `range` objects has more.
        self.used = time.monotonic_ns()


class Specialisations:
    """The loaded programs of one kernel. Finding one takes no lock."""

    def __init__(self) -> None:
        self._loaded: Sequence[_Specialisation] = ()

    def resolve(self, request: Request) -> tuple[Program, list[Any]]:
        """The program for a call, and the values that it reads."""
        if occasion := request.occasion:
            has_room = len(self._loaded) < _SIZED_LIMIT and toolchain.may_compile()
            occasion = occasion._replace(specialises=has_room, is_first=not self._loaded)
            request = request._replace(occasion=occasion)
        found = self._in_memory(request)
        if found is None:
            if request.may_join:
                following.refuse_followed(request.roots)
            with toolchain.LOCK:  # Another thread may be compiling this very variant.
                found = self._in_memory(request) or self._load(request)
        return found

    def replace(self, old: Program, new: Program) -> None:
        """Serve the calls of one program with another."""
        for variant in self._loaded:
            if variant.program is old:
                variant.program = new

    def _latest_first(self) -> Sequence[_Specialisation]:
        loaded = self._loaded
        return sorted(loaded, key=lambda variant: -variant.used) if len(loaded) > 1 else loaded

    def _in_memory(self, request: Request) -> tuple[Program, list[Any]] | None:
        for variant in self._latest_first():
            geometry, device, program = variant.geometry, variant.device, variant.program
            values = (
                replay(program.interface.reads, request.roots)
                if geometry == request.geometry and variant.roots == len(request.roots)
                else None
            )
            if (
                values is not None
                and request.device_for(program.interface, values).name == device
                and request.suits(program.interface, values)
            ):
                variant.used = time.monotonic_ns()
                return program, values
        return None

    @interruptible
    def _load(self, request: Request) -> tuple[Program, list[Any]]:
        history = request.history
        if history.latest is not None:
            history.changing |= changed_numbers(history.latest.reads, request.roots)
        # Line information names places in today's files, which stored code need not.
        # A recording must see for itself which captured numbers change.
        stored = None if request.options.line_info or host().recording else _stored(request)
        device, program, values = stored or _compiled(request, history.changing)
        history.latest = program.interface
        for observe in OBSERVERS:
            observe(request)
        variant = _Specialisation(request, device.name, program)
        self._loaded = (variant, *self._latest_first()[: _LOADED_LIMIT - 1])
        return program, values


def _stored(request: Request) -> _Found | None:
    tried: list[Device] = []
    # Following the reads may open the GPU of another library's array, and so add a device.
    while untried := [d for d in _likely_devices(request) if d not in tried]:
        tried.append(untried[0])
        found = _from_bundle(request, untried[0]) or _from_disk(request, untried[0])
        if found is not None:
            return found
    return None


def _is_placed(request: Request, interface: Interface, values: list[Any], device: Device) -> bool:
    return request.device_for(interface, values) is device


def _from_bundle(request: Request, device: Device) -> _Found | None:
    from treadle.runtime.cache import bundles

    match = bundles.find(request.job(device.target), request.roots, device.runs, request.suits)
    if match is None or not _is_placed(request, match.interface, match.values, device):
        return None
    load = functools.partial(request.load, device, match.interface)
    try:
        program = load(match.codes[0])
    except DeviceError:  # The cubin is for an older GPU, or a newer driver.
        program = load(match.codes[-1])
    COUNTS["bundle_hits"] += 1
    return _Found(device, program, match.values)


def _from_disk(request: Request, device: Device) -> _Found | None:
    from treadle.runtime.cache import kernels

    group = kernels.group_of(request.job(device.target), device.tools)
    entry = kernels.find(group, request.roots, request.suits)
    values = entry and replay(entry.interface.reads, request.roots)
    if not (entry and values and _is_placed(request, entry.interface, values, device)):
        return None
    COUNTS["disk_hits"] += 1
    return _Found(device, request.load(device, *entry), values)


def _why_compiled(request: Request, device: Device) -> str:
    from treadle.runtime.cache import bundles, kernels, misses

    if request.options.line_info:
        return "line information is wanted"
    function = request.roots[0]
    today = misses.Precedent(request.job(device.target), kernels.versions(device.tools), ())
    bundled = bundles.precedents(function.__code__.co_name, device.runs, device.target)
    precedents = [*bundled, *misses.latest(function)]
    return misses.explain(precedents, today, request.roots, request.names)


def remember(request: Request, device: Device, entry: "Entry") -> None:
    """Put compiled code in the disk cache."""
    from treadle.runtime.cache import kernels, misses

    job = request.job(device.target)
    if not job.options.line_info:
        label = f"{request.names[0]} for {job.target.name}"
        kernels.save(kernels.group_of(job, device.tools), entry, request.roots, label)
        misses.note(request.roots[0], job, kernels.versions(device.tools), entry.interface.reads)


def _compiled(request: Request, changing: set[Path]) -> _Found:
    from treadle.runtime.cache import kernels

    name, logging = request.names[0], os.environ.get("TREADLE_LOG") == "1"
    device, clock = _likely_devices(request)[0], _Clock()
    compiled = request.compile(device.target, changing)
    place = request.device_for(compiled.interface, compiled.values)
    if place is not device:
        device = place
        compiled = request.compile(device.target, changing)
    clock.lap("imports", compiled.seconds)
    reason = _why_compiled(request, device) if logging or not toolchain.may_compile() else ""
    toolchain.permit_compiling(f"`{name}`", reason)
    job = request.job(device.target)
    generated = generate(job, compiled.llvm, compiled.modules, False)
    clock.lap("LLVM")
    entry = kernels.Entry(compiled.interface, assembled(job, generated, device.assemble))
    program = request.load(device, *entry)
    clock.lap("load")
    remember(request, device, entry)
    clock.lap("store")
    COUNTS["compiled"] += 1
    if logging:
        serial = device.description.is_host and entry.interface.lanes == 1
        name += f" for {device.name}" + ", one item at a time" * serial
        print(f"treadle: compiled {name}: {reason} ({clock})", file=sys.stderr)
    return _Found(device, program, compiled.values)


class _Clock:
    def __init__(self) -> None:
        self._seconds: dict[str, float] = {}
        self._last = time.perf_counter()

    def lap(self, stage: str, others: dict[str, float] | None = None) -> None:
        """`others` are stages within this lap that were timed apart."""
        others, now = others or {}, time.perf_counter()
        self._seconds |= {stage: now - self._last - sum(others.values()), **others}
        self._last = now

    def __str__(self) -> str:
        return ", ".join(f"{stage} {1000 * took:.1f} ms" for stage, took in self._seconds.items())
