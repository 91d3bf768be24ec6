"""The stages of compilation, in order."""

import functools
import os
from collections.abc import Callable, Collection, Mapping, Sequence
from typing import Any, NamedTuple, Protocol

from treadle.capture.reads import Path, Recorder, path_of
from treadle.compiler.frontend.context import MustBeConstant
from treadle.compiler.frontend.entry import Lowered, lower
from treadle.compiler.ir.nodes import Kernel
from treadle.compiler.job import Failure, Interface, Job, Target
from treadle.compiler.passes.advance_checks import advance_checks
from treadle.compiler.passes.barriers import check_barriers
from treadle.compiler.passes.check_memory import check_memory
from treadle.compiler.passes.fold_ranges import fold_ranges
from treadle.compiler.passes.guard_accesses import guard_accesses
from treadle.compiler.passes.hoist import hoist
from treadle.compiler.passes.merge_loads import merge_loads
from treadle.compiler.passes.narrow import narrow
from treadle.compiler.passes.prune import prune
from treadle.compiler.passes.simplify import simplify
from treadle.errors import CompileError


class Emitted(NamedTuple):
    """A kernel as LLVM IR, with what its launcher must know about the code."""

    llvm: str
    failures: tuple[Failure, ...]
    lanes: int = 1
    cost: int = 0


class Backend(Protocol):
    """What differs between targets. Each is one module in `treadle.targets`."""

    SIMD: bool  # whether items are packed into vector lanes by the compiler

    def overrides(self, target: Target) -> Mapping[str, Callable[..., Any]]:
        """Kernel-language versions of library functions, by names such as `exp_float32`."""

    def emit(self, job: Job, kernel: Kernel, whole_groups: bool) -> Emitted:
        """Wrap the kernel in the target's entry point."""

    def generate(self, job: Job, llvm: str, assembly: bool) -> bytes:
        """Machine code that the device's runtime can load, or its text."""


class Compiled(NamedTuple):
    """The result of the stages up to LLVM IR."""

    kernel: Kernel
    llvm: str
    interface: Interface
    values: list[Any]  # what each read found


def compile_job(
    job: Job,
    backend: Backend,
    roots: Sequence[Any],
    names: list[str],
    changing: Collection[Path] = (),
    stand_ins: bool = False,
) -> Compiled:
    """Compile the function `roots[0]` for the arguments after it.

    `changing` are captured numbers to pass at launch. With `stand_ins`, host arrays are taken
    to be on the target's device.
    """
    lowered, recorder = _lower(job, backend, roots, names, set(changing))
    kernel = optimise(lowered.kernel, backend.SIMD)
    reads = recorder.reads
    if job.target.device != "cpu" and not stand_ins:
        kernel = _mark_tables(kernel, recorder)
    emitted = backend.emit(job, kernel, lowered.whole_groups)
    slots = tuple(parameter.slot for parameter in kernel.parameters)
    used = {slot.read for slot in slots}
    interface = Interface(
        reads=tuple(reads),
        slots=slots,
        arrays=tuple(
            n
            for n, read in enumerate(reads)
            if read.found[0] == "array" and (n in used or read.parent < 0)
        ),
        written=tuple(sorted(lowered.written)),
        self_indexed=tuple(sorted(lowered.self_indexed)),
        failures=emitted.failures,
        whole_groups=lowered.whole_groups,
        lanes=emitted.lanes,
        cost=emitted.cost,
    )
    return Compiled(kernel, emitted.llvm, interface, recorder.values)


def optimise(kernel: Kernel, simd: bool) -> Kernel:
    """Run the passes. `TREADLE_VERIFY=1` checks the IR after each."""
    passes: list[Callable[[Kernel], Kernel]] = [
        *(simplify, hoist, simplify),
        *(fold_ranges, simplify, check_barriers),
        *(functools.partial(guard_accesses, simd=simd), simplify),
        *([merge_loads] if simd else []),
        *(narrow, simplify, prune),
        *([] if simd else [advance_checks]),
    ]
    for rewrite in passes:
        kernel = rewrite(verified(kernel))
    return verified(check_memory(kernel))


def verified(kernel: Kernel) -> Kernel:
    if os.environ.get("TREADLE_VERIFY") == "1":
        from treadle.compiler.ir.verifier import verify

        verify(kernel)
    return kernel


def _lower(
    job: Job, backend: Backend, roots: Sequence[Any], names: list[str], changing: set[Path]
) -> tuple[Lowered, Recorder]:
    """Run the front end, compiling in again each changing number that fixes a type or a shape."""
    while True:
        recorder = Recorder(roots, changing)
        try:
            return lower(job, recorder, names, backend.overrides(job.target)), recorder
        except MustBeConstant as needed:
            pinned: Collection[int] = needed.reads
        except CompileError:
            if not recorder.demoted:
                raise
            pinned = recorder.demoted
        changing -= {path_of(recorder.reads, read) for read in pinned}


def _mark_tables(kernel: Kernel, recorder: Recorder) -> Kernel:
    """Host arrays that a GPU kernel reads travel inside the launch."""
    return kernel._replace(
        parameters=tuple(
            parameter._replace(slot=parameter.slot._replace(part="table"))
            if parameter.slot.part == "pointer"
            and recorder.reads[parameter.slot.read].found[-1] == "cpu"
            else parameter
            for parameter in kernel.parameters
        )
    )
