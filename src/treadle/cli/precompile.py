"""`treadle precompile`: traces a script on the CPU, and compiles its kernels ahead of time."""

import argparse
import contextlib
import functools
import itertools
import multiprocessing
import os
import sys
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ProcessPoolExecutor
from typing import Any, NamedTuple

from treadle import __version__
from treadle.backends.cpu import host, pool
from treadle.backends.cuda import cubins, ptx
from treadle.backends.gpu import queue
from treadle.backends.opencl import native
from treadle.backends.recording import recording_to
from treadle.capture.reads import Recorder, is_captured
from treadle.cli import layout, scripts, targets
from treadle.cli.usage import UsageError
from treadle.compiler.compilation import Compiled
from treadle.compiler.job import TABLE_BYTES, Interface, Job, Target
from treadle.driver.specialise import Request
from treadle.errors import CompileError, DeviceError
from treadle.registry import HOST
from treadle.runtime import system
from treadle.runtime.cache.bundle_builder import BundleBuilder
from treadle.runtime.devices import device_of
from treadle.runtime.native import pieces
from treadle.runtime.native.processors import baseline_of, host_target
from treadle.runtime.race_checks import Occasion
from treadle.runtime.recording import Recording
from treadle.runtime.stubs import assembler
from treadle.runtime.targets import assembled, generate
from treadle.tensor.operations.placeholders import Placeholder


class _Task(NamedTuple):
    """`build` runs in another process. It gives the code, and a notice for the user or ""."""

    name: str
    target: Target
    build: Callable[[], tuple[list[bytes], str]]
    add: Callable[[list[bytes]], None]


def configure(parser: argparse.ArgumentParser) -> None:
    scripts.configure(parser)
    targets.configure(parser, "this machine's CPU")
    parser.add_argument("-o", "--output", required=True, metavar="FILE", help="the bundle to write")
    layout.add_json_option(parser)


def run(options: argparse.Namespace) -> int:
    wanted, output = targets.chosen(options.target) or [host_target()], options.output
    if os.path.isdir(output) or not os.access(os.path.dirname(output) or ".", os.W_OK):
        raise UsageError(f"cannot write a file at {output!r}")
    if os.path.exists(output) and os.path.exists(options.script):
        if os.path.samefile(output, options.script):
            raise UsageError("the output would overwrite the script")
    for name in ("TREADLE_INTERPRET", "TREADLE_NO_COMPILE"):
        os.environ.pop(name, None)
    os.environ["TREADLE_LINE_INFO"] = "0"
    tracer = _Tracer(wanted)
    with recording_to(tracer, Placeholder):
        status = scripts.run(options)
    if tracer.skipped:
        print(
            f"treadle precompile: CUDA C++ cannot run here, so {len(tracer.skipped)} raw "
            "kernel(s) left their arrays unchanged",
            file=sys.stderr,
        )
    builds = [*((task.name, task.target) for task in tracer.tasks), *tracer.kept]
    problems = tracer.problems or ([] if builds else ["the script launched no kernel"])
    if status or problems:
        for problem in ["the script failed"] if status else problems:
            print(f"treadle precompile: {problem}", file=sys.stderr)
        print(f"treadle precompile: {output} was not written", file=sys.stderr)
        return status or 1
    kernels = [{"kernel": name, "target": target.name} for name, target in builds]
    notices = _build([*tracer.tasks, *tracer.runtime_tasks()])
    content = tracer.builder.finish()
    _write(output, content)
    for notice in notices:
        print(f"treadle precompile: {notice}", file=sys.stderr)
    if options.json:
        layout.print_json({"file": output, "bytes": len(content), "kernels": kernels})
    else:
        names = ", ".join(target.name for target in wanted)
        print(f"{output}: {len(kernels)} builds for {names}, {len(content):,} bytes")
    return 0


class _Tracer(Recording):
    """Runs the front end at each launch, while the values are still those of the call."""

    def __init__(self, wanted: list[Target]) -> None:
        super().__init__(wanted)
        self.builder = BundleBuilder(__version__)
        self.tasks: list[_Task] = []
        self.kept: list[tuple[str, Target]] = []
        self.problems: list[str] = []
        self._for_functions: tuple[pieces.Piece, ...] = ()
        self._seen: set[tuple[object, Target]] = set()

    def add_piece(
        self, label: str, kind: str, names: list[str], target: Target, code: bytes
    ) -> None:
        self.kept.append((label, target))
        for name in names:
            self.builder.add_piece(kind, name, target, [code])

    def add_launch(self, request: Request, program: object) -> None:
        name = request.roots[0].__code__.co_name
        if request.options.is_function:
            self._for_functions = host.PIECE, host.OFFLOADING, queue.PIECE
        for target in self.targets:
            meant = self.meant_for.get() in (None, target.device)
            if not meant or (program, target) in self._seen:
                continue
            self._seen.add((program, target))
            # A small captured array may be moved to the GPU, or be left to travel with launches.
            for placeholders in (True,) if target.device == HOST else (True, _is_moved):
                try:
                    compiled = request.compile(target, request.history.changing, placeholders)
                except CompileError as error:
                    self.problems.append(f"`{name}` does not compile for {target.name}: {error}")
                    break
                self._add(name, request.job(target), compiled, compiled.interface)
                sharing = compiled.interface.sharing
                others: list[Occasion | None] = []  # Other launches must be served too.
                if request.occasion and sharing.assumptions and (sharing.overlaps or sharing.wary):
                    others.append(request.occasion._replace(specialises=False))
                for occasion in others + [None] * bool(sharing.assumptions or sharing.apart):
                    general = request._replace(occasion=occasion)
                    compiled = general.compile(target, request.history.changing, placeholders)
                    self._add(name, request.job(target), compiled, compiled.interface)

    def _add(self, name: str, job: Job, compiled: Compiled, interface: Interface) -> None:
        entry = self.builder.describe(job, interface, compiled.values)
        if entry is not None:
            build = functools.partial(_build_kernel, job, compiled.llvm, compiled.modules)
            add = functools.partial(self.builder.add_kernel, name, entry)
            self.tasks.append(_Task(name, job.target, build, add))

    def add_result_type(
        self, request: Request, interface: Interface, values: list[Any], code: bytes
    ) -> None:
        """The function may look at arrays that are on a GPU when the bundle is used."""
        moved = tuple(
            read.on_device(device_of(value).kind) if read.found.kind == "array" else read
            for read, value in zip(interface.reads, values, strict=True)
        )
        for target, reads in itertools.product(self._hosts(), (interface.reads, moved)):
            entry = self.builder.describe(
                request.job(target), interface._replace(reads=reads), values
            )
            if entry is not None:
                self.builder.add_kernel(request.roots[0].__code__.co_name, entry, [code])

    def _hosts(self) -> Iterable[Target]:
        cpus = (host_target(), *self.targets_of(HOST))
        return dict.fromkeys(map(baseline_of, cpus))

    def runtime_tasks(self) -> Iterator[_Task]:
        """The runtime gains nothing from newer processors, and GPU launches need it too."""
        for target in self._hosts():
            launchers = [native.PIECE] if self.targets_of("opencl") else []
            for piece in (pool.PIECE, assembler.PIECE, *self._for_functions, *launchers):
                add = functools.partial(self.builder.add_piece, "runtime", piece.name, target)
                yield _Task(piece.name, target, functools.partial(_build_piece, piece, target), add)


def _is_moved(recorder: Recorder, position: int) -> bool:
    array: Any = recorder.values[position]
    if device_of(array).kind != HOST or not is_captured(recorder.reads, position):
        return True
    return bool(array.nbytes > TABLE_BYTES)


def _build_kernel(job: Job, llvm: str, modules: Sequence[str]) -> tuple[list[bytes], str]:
    code = generate(job, llvm, modules, False)
    if job.target.device != "cuda":
        return [code], ""
    try:
        by_ptxas = functools.partial(cubins.assemble, processor=job.target.processor)
        cubin = assembled(job, code, lambda text: ptx.assembled(text, by_ptxas))
    except DeviceError as error:
        return [code], f"{error}\nThe bundle holds PTX alone, which the driver compiles on loading."
    return [cubin, code], ""


def _build_piece(piece: pieces.Piece, target: Target) -> tuple[list[bytes], str]:
    return [pieces.build(piece, target)], ""


def _build(tasks: list[_Task]) -> list[str]:
    """A process compiles one thing at a time, so each core gets a process."""
    workers = min(system.usable_cpus(), len(tasks))
    with ProcessPoolExecutor(workers, multiprocessing.get_context("spawn")) as builders:
        results = [future.result() for future in [builders.submit(task.build) for task in tasks]]
    for task, (codes, _) in zip(tasks, results, strict=True):
        task.add(codes)
    return list(dict.fromkeys(notice for _, notice in results if notice))


def _write(path: str, content: bytes) -> None:
    """A bundle that is there already stays whole until the new one is."""
    temporary = f"{path}.{os.getpid()}.part"
    try:
        with open(temporary, "xb") as file:
            file.write(content)
        os.replace(temporary, path)
    except OSError as error:
        with contextlib.suppress(OSError):
            os.remove(temporary)
        raise UsageError(f"cannot write {path!r}: {error.strerror}") from None
