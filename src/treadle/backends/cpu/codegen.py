"""The CPU target: its schedule, its entry points, and their object files."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

from treadle.backends.cpu import entry, scheduling, widths
from treadle.backends.cpu.passes import own_passes as own_passes
from treadle.compiler.ir.nodes import (
    Kernel,
    Operand,
)
from treadle.compiler.ir.traversal import has_loops, walk
from treadle.compiler.job import Job, Target
from treadle.compiler.pipeline import Emitted
from treadle.language.elementary.overrides import OVERRIDES
from treadle.runtime.native import toolchain

SIMD = True

# The IR is already optimised, so LLVM only has to tidy the stack slots and branches away.
_PASSES = ("SROA", "SimplifyCFG", "Sinking", "DCE")
# For a kernel with loops. Rotated, a `while` takes one branch for each iteration.
_LOOP_PASSES = (*_PASSES[:2], "LoopRotate", *_PASSES[1:])


def overrides(target: Target) -> Mapping[str, Callable[..., Any]]:
    """The vector math rests on fused multiply-add. An x86 without it keeps the C library."""
    fused = "+fma" in target.features.split(",") or not target.triple.startswith("x86")
    return OVERRIDES if fused else {}


def choices(job: Job, kernel: Kernel) -> tuple[int, ...]:
    return widths.possible_widths(kernel)


def schedule(
    job: Job, kernel: Kernel, typical: Mapping[Operand, int], lanes: int, is_users: bool
) -> Kernel:
    return scheduling.schedule(
        kernel, entry.simd_of(job.target), typical, lanes, job.options.shares_loops is False
    )


def emit(job: Job, kernel: Kernel, whole_groups: bool, lanes: int) -> Emitted:
    emitter, emitted = entry.emit_entry(job, kernel, whole_groups)
    return entry.finished(job, emitter, emitted, has_loops(walk(kernel.region)))


def emit_function(job: Job, host: Kernel, launched: Sequence[Kernel]) -> Emitted:
    from treadle.backends.cpu import host_code

    return host_code.emit(job, host, launched)


def generate(job: Job, llvm: str, assembly: bool) -> bytes:
    return toolchain.generate(
        job.target, llvm, _LOOP_PASSES if entry.LOOPS in llvm else _PASSES, assembly
    )
