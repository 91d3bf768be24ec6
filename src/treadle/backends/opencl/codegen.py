"""The OpenCL target. Where other back ends give LLVM IR and then machine code, it gives C."""

import functools
import math
from collections.abc import Callable, Mapping
from typing import Any

from treadle.backends.gpu import threads
from treadle.backends.gpu.passes import own_passes as own_passes
from treadle.backends.opencl.coarsening import interleave_items
from treadle.backends.opencl.description import Limits
from treadle.backends.opencl.entry import Entry
from treadle.backends.opencl.fusing import fuse_products
from treadle.backends.opencl.manifest import Manifest
from treadle.compiler.ir.functions import rewrite_callees
from treadle.compiler.ir.nodes import Kernel, Operand, Value
from treadle.compiler.ir.types import INT64
from treadle.compiler.job import Job, Target
from treadle.compiler.passes.check_atomics import check_atomics
from treadle.compiler.pipeline import Emitted
from treadle.errors import CompileError
from treadle.language.elementary import whole_power
from treadle.language.elementary.overrides import OVERRIDES

SIMD = False

# OpenCL lets these be out by more than 4 units in the last place.
_ROUGH = ("erf", "erfc", "atan", "atan2", "tanh")


@functools.cache
def overrides(target: Target) -> Mapping[str, Callable[..., Any]]:
    """Where there is no float64, `routines.py` supplies all of that type's functions."""
    types = ("float32", "float64")[: 1 + Limits.of(target).float64]
    own = {key: OVERRIDES[key] for key in (f"{name}_{type}" for name in _ROUGH for type in types)}
    if "float64" in types:  # NVIDIA's overflows at the greatest one.
        own["hypot_float64"] = OVERRIDES["hypot_float64"]
    return own | {f"pow_{type}": whole_power.pow for type in types}


def choices(job: Job, kernel: Kernel) -> tuple[int, ...]:
    return tuple(n for n in threads.choices(job, kernel) if n <= Limits.of(job.target).group_items)


def _lanes(job: Job, lanes: int) -> int:
    return min(threads.most_threads(job, lanes), Limits.of(job.target).group_items)


def schedule(
    job: Job, kernel: Kernel, typical: Mapping[Operand, int], lanes: int, is_users: bool
) -> Kernel:
    return threads.schedule(job, kernel, typical, _lanes(job, lanes), is_users)


def emit(job: Job, kernel: Kernel, whole_groups: bool, lanes: int) -> Emitted:
    limits, slots, group = Limits.of(job.target), len(kernel.parameters), job.geometry.group
    if group and math.prod(group) > limits.group_items:
        raise CompileError(
            f"`{kernel.name}` is launched in groups of {math.prod(group):,} items, and this OpenCL "
            f"device's limit is {limits.group_items:,}.\nGive a smaller `group`."
        )
    if not limits.atomics64:
        check_atomics(kernel)
    steps: list[list[Any]] = []
    outputs: list[int] = []
    if not limits.float64:
        from treadle.backends.opencl.software import without_float64

        kernel, steps, outputs = without_float64(kernel, job)
    layout = threads.lay_out(job, _fused(kernel, job), _lanes(job, lanes))
    width, name = Value(INT64), threads.entry_name(kernel.name)
    if layout.items > 1:
        kernel = interleave_items(layout.kernel, layout.axis, layout.items, width)
        layout = layout._replace(kernel=kernel)
    entry = Entry(layout, job.geometry, limits, slots, width)
    source = entry.text(name, whole_groups).encode()
    walks = all(threads.row_walking(layout.kernel, layout.threads))
    text = Manifest(entry.buffers, entry.in_memory, steps, outputs, walks).before(source).decode()
    failures = tuple(entry.module.failures)
    return Emitted(
        text, failures, name, layout.threads, layout.cost, layout.order, tile=layout.tile
    )


def _fused(kernel: Kernel, job: Job) -> Kernel:
    may_fuse = job.options.fastmath or job.options.fma
    return fuse_products(rewrite_callees(kernel, fuse_products)) if may_fuse else kernel


def generate(job: Job, llvm: str, assembly: bool) -> bytes:
    """The text either way: only the driver knows the machine code of the device at hand."""
    return llvm.encode()
