"""The stages of compilation, in order."""

import functools
import os
import time
from collections.abc import Callable, Collection, Mapping, Sequence
from typing import Any, NamedTuple, Protocol, TypeAlias

from treadle.capture.generated import generated_digest
from treadle.capture.reads import Path, Recorder, name_of, path_of
from treadle.compiler.frontend.context import MustBeConstant
from treadle.compiler.frontend.entry import Lowered, lower
from treadle.compiler.frontend.static_objects import is_library
from treadle.compiler.ir.functions import rewrite_callees
from treadle.compiler.ir.nodes import Kernel, Operand, Parameter
from treadle.compiler.job import Failure, Interface, Job, Overlap, Sharing, Slot, Target
from treadle.compiler.passes.barriers import check_barriers
from treadle.compiler.passes.bit_width_reduction import reduce_bit_widths
from treadle.compiler.passes.bounds_check_elimination import eliminate_bounds_checks
from treadle.compiler.passes.bounds_check_hoisting import hoist_bounds_checks
from treadle.compiler.passes.bounds_check_versioning import version_bounds_checks
from treadle.compiler.passes.check_memory import check_memory
from treadle.compiler.passes.check_scheduling import schedule_checks
from treadle.compiler.passes.check_subgroups import check_subgroups
from treadle.compiler.passes.coalescing import coalesce_accesses
from treadle.compiler.passes.contraction import contract
from treadle.compiler.passes.dce import eliminate_dead_code
from treadle.compiler.passes.float_demotion import demote_floats
from treadle.compiler.passes.guard_widening import widen_guards
from treadle.compiler.passes.if_conversion import convert_branches
from treadle.compiler.passes.integers.legalise import legalise_integers
from treadle.compiler.passes.jump_threading import thread_jumps
from treadle.compiler.passes.licm import hoist_invariants
from treadle.compiler.passes.loop_versioning import version_loops
from treadle.compiler.passes.races.resolve import Launch, Resolved, resolve_races
from treadle.compiler.passes.simplify import simplify
from treadle.compiler.passes.specialisation import (
    Occasion,
    is_idempotent,
    specialise,
    typical_numbers,
)
from treadle.compiler.passes.strength_reduction import reduce_gather_offsets
from treadle.errors import CompileError
from treadle.registry import HOST

Pass: TypeAlias = Callable[[Kernel], Kernel]


class Emitted(NamedTuple):
    """A kernel as LLVM IR, with what its launcher must know about the code."""

    llvm: str
    failures: tuple[Failure, ...]
    entry: str
    lanes: int
    cost: int
    order: tuple[int, ...] = ()
    greedy: bool = False
    tile: tuple[int, ...] = ()


class Backend(Protocol):
    """What differs between targets. Each back end's `codegen.py` is one."""

    SIMD: bool  # whether items are packed into vector lanes by the compiler

    def overrides(self, target: Target) -> Mapping[str, Callable[..., Any]]:
        """Kernel-language versions of library functions, by names such as `exp_float32`."""

    def schedule(
        self, job: Job, kernel: Kernel, typical: Mapping[Operand, int], lanes: int, is_users: bool
    ) -> Kernel:
        """Restructure a kernel, amid the shared passes. With `lanes` 0 the target chooses.

        `typical` are numbers that its parameters are likely to be near. `is_users` is false if a
        library made the kernel, and so has chosen its form.
        """

    def own_passes(
        self, kernel: Kernel, offered: Sequence[Parameter], recorder: Recorder
    ) -> Kernel:
        """What follows the shared passes. `offered` are the parameters from before those."""

    def choices(self, job: Job, kernel: Kernel) -> tuple[int, ...]:
        """The values of `lanes` that are worth timing."""

    def emit(self, job: Job, kernel: Kernel, whole_groups: bool, lanes: int) -> Emitted:
        """Wrap the kernel in the target's entry point."""

    def generate(self, job: Job, llvm: str, assembly: bool) -> bytes:
        """Machine code that the device's runtime can load, or its text."""


class Compiled(NamedTuple):
    """The result of the stages up to LLVM IR."""

    kernel: Kernel
    llvm: str
    interface: Interface
    values: list[Any]  # what each read found
    seconds: dict[str, float]  # by stage


def compile_job(
    job: Job,
    backend: Backend,
    roots: Sequence[Any],
    names: list[str],
    changing: Collection[Path] = (),
    placeholders: bool | Callable[[Recorder, int], bool] = False,
    lanes: int = 0,
    occasion: Occasion | None = None,
) -> Compiled:
    """Compile the function `roots[0]` for the arguments after it.

    `changing` are captured numbers to pass at launch. `placeholders` says that all arrays, or those
    that it accepts, are to be taken as on the target's device. `lanes` is no part of the job,
    since code for any number of them serves the same calls. Without an `occasion`, the code
    assumes nothing of its launches but that their arrays keep apart.
    """
    times = [time.perf_counter()]
    lowered, recorder = _lower(job, backend, roots, names, set(changing), occasion is not None)
    times.append(time.perf_counter())
    kernel, sharing, _ = without_races(lowered, recorder, names, occasion, backend.SIMD)
    sharing = sharing._replace(apart=lowered.apart)
    reads = recorder.reads
    for position, read in enumerate(reads if placeholders else ()):
        if read.found[0] == "array" and (
            not callable(placeholders) or placeholders(recorder, position)
        ):
            reads[position] = read.on_device(job.target.device)
    is_users = _is_users(roots[0])
    if occasion and kernel.group is None and is_users:
        on_host = [n for n in sharing.arrays if getattr(reads[n].found, "device", None) == HOST]
        tables = [] if job.target.device == HOST else on_host
        kernel, sharing = specialise(
            kernel, sharing, lowered.written, occasion, recorder.values, tables
        )
    if backend.SIMD and is_idempotent(kernel, sharing):
        kernel = kernel._replace(idempotent=True)
    offered, typical = kernel.parameters, typical_numbers(kernel, occasion, recorder.values)

    def schedule(kernel: Kernel) -> Kernel:
        return backend.schedule(job, kernel, typical, lanes, is_users)

    kernel = check_memory(optimise(kernel, backend.SIMD, schedule, is_users), job.geometry.group)
    kernel = backend.own_passes(kernel, offered, recorder)
    times.append(time.perf_counter())
    emitted = backend.emit(job, kernel, lowered.whole_groups, lanes)
    times.append(time.perf_counter())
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
        entry=emitted.entry,
        lanes=emitted.lanes,
        cost=emitted.cost,
        order=emitted.order,
        greedy=emitted.greedy,
        tile=emitted.tile,
        reduced_number=lowered.reduced_number,
        sharing=sharing,
    )
    stages = enumerate(("front end", "passes", "emission"))
    seconds = {stage: times[n + 1] - times[n] for n, stage in stages}
    return Compiled(kernel, emitted.llvm, interface, recorder.values, seconds)


# CPython maps and unmaps 16 KB of stack each time that calls cross the end of its present block,
# which deep recursion does again and again. A huge frame makes it take one large block instead.
compile_job.__code__ = compile_job.__code__.replace(co_stacksize=1 << 16)


def without_races(
    lowered: Lowered, recorder: Recorder, names: list[str], occasion: Occasion | None, simd: bool
) -> Resolved:
    """Run the passes that settle what a kernel means."""
    values = recorder.values

    def number(slot: Slot) -> int | None:
        known = slot.part in ("extent", "shape", "value") and "int" in slot.dtype
        return int(slot.number(values, occasion.extents)) if occasion and known else None

    def overlaps(sharing: Sharing) -> tuple[Overlap, ...]:
        return occasion.overlaps(sharing, lowered.written, values) if occasion else ()

    def legalised(kernel: Kernel) -> Kernel:
        return simplify(verified(legalise_integers(kernel, lowered.sites)))

    kernel = legalised(rewrite_callees(lowered.kernel, lambda k: optimise(legalised(k), simd)))
    wary = occasion is not None and occasion.wary
    launch = Launch(number, overlaps, lambda read: name_of(recorder.reads, read, names), simd, wary)
    resolved = resolve_races(check_subgroups(verified(kernel)), launch, lowered.sites)
    if resolved.kernel is kernel:
        return resolved
    return resolved._replace(kernel=simplify(verified(resolved.kernel)))


def optimise(
    kernel: Kernel, simd: bool, schedule: Pass = lambda kernel: kernel, is_users: bool = False
) -> Kernel:
    """Run the other passes. Products are fused first, so that no later pass changes a result."""
    return run_passes(
        kernel,
        *(contract, *([_threaded] if simd else []), hoist_invariants, simplify),
        *(functools.partial(version_loops, simd=simd, is_users=is_users), simplify),
        *(eliminate_bounds_checks, simplify, hoist_bounds_checks, simplify, check_barriers),
        *(schedule, functools.partial(version_bounds_checks, simd=simd), simplify),
        *([coalesce_accesses, reduce_gather_offsets] if simd else []),
        *(
            reduce_bit_widths,
            *([convert_branches] if simd else []),
            simplify,
            eliminate_dead_code,
            _in_single_precision,
        ),
        *([] if simd else [schedule_checks, widen_guards]),
    )


def run_passes(kernel: Kernel, *passes: Pass) -> Kernel:
    """For a kernel that has been simplified. `TREADLE_VERIFY=1` checks the IR after each."""
    simplified = kernel
    for rewrite in passes:
        if rewrite is not simplify:
            kernel = rewrite(verified(kernel))
        elif kernel is not simplified:  # A pass with nothing to do returns the same kernel.
            kernel = simplified = simplify(verified(kernel))
    return verified(kernel)


def _is_users(function: Any) -> bool:
    """A library chooses its kernels by the shapes itself."""
    return not (is_library(function) or generated_digest(function))


def _threaded(kernel: Kernel) -> Kernel:
    return run_passes(kernel, thread_jumps, simplify)


def _in_single_precision(kernel: Kernel) -> Kernel:
    shrunk = demote_floats(kernel)
    return kernel if shrunk is kernel else eliminate_dead_code(simplify(verified(shrunk)))


def verified(kernel: Kernel) -> Kernel:
    if os.environ.get("TREADLE_VERIFY") == "1" and "verified" not in kernel.analyses:
        from treadle.compiler.ir.verifier import verify

        verify(kernel)
        kernel.analyses["verified"] = True
    return kernel


def _lower(
    job: Job,
    backend: Backend,
    roots: Sequence[Any],
    names: list[str],
    changing: set[Path],
    assuming: bool,
) -> tuple[Lowered, Recorder]:
    """Run the front end, compiling in again each changing number that fixes a type or a shape."""
    while True:
        recorder = Recorder(roots, changing)
        try:
            overrides = backend.overrides(job.target)
            return lower(job, recorder, names, overrides, assuming=assuming), recorder
        except MustBeConstant as needed:
            pinned: Collection[int] = needed.reads
        except CompileError:
            if not recorder.demoted:
                raise
            pinned = recorder.demoted
        changing -= {path_of(recorder.reads, read) for read in pinned}
