"""Decides which items of a range each of a GPU's threads runs."""

import math
import re
from collections.abc import Mapping

from treadle.backends.gpu.blocks import short_axes
from treadle.compiler.ir.nodes import Constant, Kernel, Load, Operand, Region, Store
from treadle.compiler.ir.traversal import has_loops, walk, work
from treadle.compiler.job import Job
from treadle.compiler.llvm.coarsening import coarsen
from treadle.tuples import NamedTuple

DEFAULT_THREADS = 256
_THREADS = (64, 128, 256, 512, 1024)
_ROOMY_WORK = 3000


class Layout(NamedTuple):
    """The last three are as in `Interface`."""

    kernel: Kernel  # the one to emit
    threads: int  # the most that a block has
    short: tuple[int, ...]  # the extents of the last axes that lie whole within a block
    axis: int  # the last of the others
    items: int  # that a thread runs along it, a block's width apart
    tile: tuple[int, ...]
    cost: int
    order: tuple[int, ...]


def choices(job: Job, kernel: Kernel) -> tuple[int, ...]:
    if job.geometry.group is not None:
        return ()
    (most, *_) = job.options.launch_bounds or (_THREADS[-1],)
    return tuple(threads for threads in _THREADS if threads <= most)


def schedule(
    job: Job, kernel: Kernel, typical: Mapping[Operand, int], lanes: int, is_users: bool
) -> Kernel:
    """A plain map needs nothing but coarsening, and so imports no more."""
    if not is_users or kernel.group is not None or not kernel.indices or _is_map(kernel):
        return kernel
    from treadle.backends.gpu import scheduling

    return scheduling.schedule(
        kernel, typical, 0 if job.geometry.group else most_threads(job, lanes)
    )


def _is_map(kernel: Kernel) -> bool:
    places = (s.address for s in walk(kernel.region) if isinstance(s, Load | Store))
    own = all(p.indices == kernel.indices and isinstance(p.strides[-1], Constant) for p in places)
    return own and not has_loops(walk(kernel.region))


def most_threads(job: Job, lanes: int) -> int:
    """The most that a block has."""
    most, *_ = job.options.launch_bounds or (DEFAULT_THREADS,)
    return math.prod(job.geometry.group or (lanes or most,))


def lay_out(job: Job, kernel: Kernel, lanes: int) -> Layout:
    usual, threads = _usual_part(kernel), most_threads(job, lanes)
    short = () if job.geometry.group else short_axes(kernel, threads)
    axis = len(kernel.indices) - len(short) - 1
    kernel, items = coarsen(kernel, usual) if job.geometry.group is None else (kernel, 1)
    tile = (*[1] * axis, kernel.mapping.rows, items)[-(axis + 1) :] if kernel.indices else ()
    axes = {parameter.value: parameter.slot.axis for parameter in kernel.parameters}
    order = tuple(axes[extent] for extent in kernel.extents)
    cost = 0 if has_loops(walk(usual)) else 1
    return Layout(kernel, threads, short, axis, items, tile, cost, order)


def row_walking(kernel: Kernel, threads: int) -> tuple[bool, bool]:
    """Whether its threads walk along rows, and whether each may then have many registers."""
    statements = list(walk(kernel.region))
    walks = any(isinstance(s, Load | Store) and s.address.wide for s in statements)
    is_small = not kernel.buffers and work(statements) <= _ROOMY_WORK
    return walks, is_small and threads <= DEFAULT_THREADS


def _usual_part(kernel: Kernel) -> Region:
    """Where there are loops, that may be only an interior."""
    if not has_loops(walk(kernel.region)):
        return kernel.region
    from treadle.compiler.passes.partitioning import interior_of

    return interior_of(kernel)


def entry_name(name: str) -> str:
    """A name that PTX and C accept and that a profiler's user will recognise."""
    return "treadle_" + re.sub(r"[^A-Za-z0-9_]", "", name)
