"""The shared passes, in order, and what a back end adds to them."""

import functools
import os
from collections.abc import Callable, Mapping, Sequence
from typing import Any, Protocol, TypeAlias

from treadle.capture.reads import Recorder
from treadle.compiler.ir.nodes import Kernel, Operand, Parameter
from treadle.compiler.job import Failure, Job, Target
from treadle.compiler.passes.barriers import check_barriers
from treadle.compiler.passes.bit_width_reduction import reduce_bit_widths
from treadle.compiler.passes.bounds_check_elimination import eliminate_bounds_checks
from treadle.compiler.passes.bounds_check_hoisting import hoist_bounds_checks
from treadle.compiler.passes.bounds_check_versioning import version_bounds_checks
from treadle.compiler.passes.check_scheduling import schedule_checks
from treadle.compiler.passes.coalescing import coalesce_accesses
from treadle.compiler.passes.contraction import contract
from treadle.compiler.passes.dce import eliminate_dead_code
from treadle.compiler.passes.float_demotion import demote_floats
from treadle.compiler.passes.guard_widening import widen_guards
from treadle.compiler.passes.if_conversion import convert_branches
from treadle.compiler.passes.jump_threading import thread_jumps
from treadle.compiler.passes.licm import hoist_invariants
from treadle.compiler.passes.loop_versioning import version_loops
from treadle.compiler.passes.simplify import simplify
from treadle.compiler.passes.strength_reduction import reduce_gather_offsets
from treadle.tuples import NamedTuple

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
        self, kernel: Kernel, offered: Sequence[Parameter], recorder: Recorder | None
    ) -> Kernel:
        """What follows the shared passes. `offered` are the parameters from before those.

        A kernel that host code launches has no `recorder`.
        """

    def choices(self, job: Job, kernel: Kernel) -> tuple[int, ...]:
        """The values of `lanes` that are worth timing."""

    def emit(self, job: Job, kernel: Kernel, whole_groups: bool, lanes: int) -> Emitted:
        """Wrap the kernel in the target's entry point."""

    def generate(self, job: Job, llvm: str, assembly: bool) -> bytes:
        """Machine code that the device's runtime can load, or its text."""


class HostBackend(Backend, Protocol):
    """The one that runs host code, wherever the arrays are."""

    def emit_function(self, job: Job, host: Kernel, launched: Sequence[Kernel]) -> Emitted:
        """As `emit`, for a `tr.jit` function. A launch's `detail` counts in `launched`."""


def optimise(
    kernel: Kernel, simd: bool, schedule: Pass = lambda kernel: kernel, is_users: bool = False
) -> Kernel:
    """Run the other passes. Products are fused first, so that no later pass changes a result."""
    narrow: Pass = functools.partial(reduce_bit_widths, simd=simd)
    return run_passes(
        kernel,
        *(contract, *([_threaded] if simd else []), hoist_invariants, simplify),
        *(functools.partial(version_loops, simd=simd, is_users=is_users), simplify),
        *(eliminate_bounds_checks, simplify, hoist_bounds_checks, simplify, check_barriers),
        *(schedule, functools.partial(version_bounds_checks, simd=simd), simplify),
        *([coalesce_accesses, reduce_gather_offsets] if simd else []),
        *(
            narrow,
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
