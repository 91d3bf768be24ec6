"""Compiles a job: the front end, the passes, and emission."""

import time
from collections.abc import Callable, Collection, Sequence
from typing import Any

from treadle.capture.generated import generated_digest
from treadle.capture.reads import Path, Recorder, name_of, path_of
from treadle.compiler.frontend.context import MustBeConstant, MustBePassed
from treadle.compiler.frontend.entry import Lowered, lower
from treadle.compiler.frontend.static_objects import is_library
from treadle.compiler.ir.functions import rewrite_callees
from treadle.compiler.ir.nodes import Kernel
from treadle.compiler.job import Interface, Job, Overlap, Sharing, Slot
from treadle.compiler.passes.check_memory import check_memory
from treadle.compiler.passes.check_subgroups import check_subgroups
from treadle.compiler.passes.dce import eliminate_dead_code
from treadle.compiler.passes.induction import eliminate_inductions
from treadle.compiler.passes.integers.legalise import legalise_integers
from treadle.compiler.passes.races.resolve import Launch, Resolved, resolve_races
from treadle.compiler.passes.simplify import simplify
from treadle.compiler.passes.specialisation import (
    Occasion,
    is_idempotent,
    specialise,
    typical_numbers,
)
from treadle.compiler.pipeline import Backend, HostBackend, optimise, run_passes, verified
from treadle.errors import CompileError
from treadle.registry import HOST
from treadle.tuples import NamedTuple


class Compiled(NamedTuple):
    """The result of the stages up to LLVM IR."""

    kernel: Kernel
    llvm: str
    interface: Interface
    values: list[Any]  # what each read found
    seconds: dict[str, float]  # by stage
    launched: Sequence[Kernel] = ()  # by a function's host code
    modules: Sequence[str] = ()  # their LLVM IR, if they are for an accelerator


def compile_job(
    job: Job,
    backend: Backend,
    roots: Sequence[Any],
    names: list[str],
    changing: Collection[Path] = (),
    placeholders: bool | Callable[[Recorder, int], bool] = False,
    lanes: int = 0,
    occasion: Occasion | None = None,
    host: tuple[HostBackend, Job] | None = None,
) -> Compiled:
    """Compile the function `roots[0]` for the arguments after it.

    `changing` are captured numbers to pass at launch. `placeholders` says that all arrays, or those
    that it accepts, are to be taken as on the target's device. `lanes` is no part of the job,
    since code for any number of them serves the same calls. Without an `occasion`, the code
    assumes nothing of its launches but that their arrays keep apart. `host` is for a function.
    """
    times = [time.perf_counter()]
    lowered, recorder = lower_job(job, backend, roots, names, set(changing), occasion is not None)
    times.append(time.perf_counter())
    reads = recorder.reads
    for position, read in enumerate(reads if placeholders else ()):
        if read.found[0] == "array" and (
            not callable(placeholders) or placeholders(recorder, position)
        ):
            reads[position] = read.on_device(job.target.device)
    launched: Sequence[Kernel] = ()
    modules: Sequence[str] = ()
    further: dict[str, Any] = {}
    if host:
        from treadle.compiler.host_pipeline import HostPipeline

        function = HostPipeline(job, backend, *host, lowered, recorder)
        kernel, sharing = function.optimised(occasion)
        times.append(time.perf_counter())
        emitted, modules, further = function.emit(kernel)
        launched = function.launched
    else:
        kernel, sharing = _optimised(job, backend, lowered, recorder, names, occasion, lanes)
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
        **further,
    )
    stages = enumerate(("front end", "passes", "emission"))
    seconds = {stage: times[n + 1] - times[n] for n, stage in stages}
    return Compiled(kernel, emitted.llvm, interface, recorder.values, seconds, launched, modules)


# CPython maps and unmaps 16 KB of stack each time that calls cross the end of its present block,
# which deep recursion does again and again. A huge frame makes it take one large block instead.
compile_job.__code__ = compile_job.__code__.replace(co_stacksize=1 << 16)


def _optimised(
    job: Job,
    backend: Backend,
    lowered: Lowered,
    recorder: Recorder,
    names: list[str],
    occasion: Occasion | None,
    lanes: int,
) -> tuple[Kernel, Sharing]:
    kernel, sharing, _ = without_races(lowered, recorder, names, occasion, backend.SIMD)
    sharing = sharing._replace(apart=lowered.apart)
    reads = recorder.reads
    is_users = _is_users(recorder.values[0])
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
        if shares and kernel.group:
            from treadle.compiler.passes.work_sharing import share_work

            kernel = simplify(verified(share_work(eliminate_dead_code(kernel))))
        alone = shares and backend.SIMD and not kernel.group
        return backend.schedule(job, kernel, typical, 1 if alone else lanes, is_users)

    shares = job.options.shares_loops
    kernel = run_passes(kernel, eliminate_inductions, simplify) if shares else kernel
    kernel = optimise(kernel, backend.SIMD, schedule, is_users)
    kernel = kernel if shares else check_memory(kernel, job.geometry.group)
    return backend.own_passes(kernel, offered, recorder), sharing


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


def _is_users(function: Any) -> bool:
    """A library chooses its kernels by the shapes itself."""
    return not (is_library(function) or generated_digest(function))


def lower_job(
    job: Job,
    backend: Backend,
    roots: Sequence[Any],
    names: list[str],
    changing: set[Path],
    assuming: bool,
    unrolls: bool | None = None,
) -> tuple[Lowered, Recorder]:
    """Run the front end, compiling in again each changing number that fixes a type or a shape."""
    if job.options.is_function and unrolls is None:
        from treadle.compiler.frontend.host.specialising import with_what_is_needed

        def attempt(job: Job, unrolls: bool) -> tuple[Lowered, Recorder]:
            return lower_job(job, backend, roots, names, {*changing}, assuming, unrolls)

        return with_what_is_needed(attempt, job, roots[1:], changing)
    while True:
        recorder = Recorder(roots, changing)
        try:
            overrides = backend.overrides(job.target)
            found = lower(job, recorder, names, overrides, assuming=assuming, unrolls=bool(unrolls))
            return found, recorder
        except MustBePassed as changed:
            changing.add(path_of(recorder.reads, changed.read))
            continue
        except MustBeConstant as needed:
            pinned: Collection[int] = needed.reads
        except CompileError:
            if not recorder.demoted:
                raise
            pinned = recorder.demoted
        changing -= {path_of(recorder.reads, read) for read in pinned}
