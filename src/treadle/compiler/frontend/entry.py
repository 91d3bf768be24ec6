"""Runs the front end over a kernel's function and arguments."""

from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, Any

from treadle.capture.arrays import NARROW_LIMIT
from treadle.capture.reads import Recorder
from treadle.compiler.frontend import (
    atomics,
    builtins,
    calls,
    groups,
    inline_assembly,
    intrinsics,
    iterators,
    lifetimes,
    mathematics,
    messages,
    powers,
    statements,
    static_objects,
)
from treadle.compiler.frontend.context import Context
from treadle.compiler.frontend.functions import Instances
from treadle.compiler.frontend.open_arrays import MustBeInMemory
from treadle.compiler.frontend.values import StaticObject
from treadle.compiler.ir.nodes import Kernel, Position, Region, Value
from treadle.compiler.ir.types import INT64
from treadle.compiler.job import STARTS, STEPS, Job, Sites, Slot
from treadle.compiler.passes.inline import inline
from treadle.tuples import NamedTuple

if TYPE_CHECKING:
    from treadle.compiler.requests import HostCode

if TYPE_CHECKING:
    from treadle.compiler.frontend.containers.forms import Inference
    from treadle.compiler.frontend.survey import Survey

# These register their functions as they load. Naming them loads them even if imports are lazy.
_REGISTERING = (
    atomics,
    builtins,
    inline_assembly,
    groups,
    intrinsics,
    iterators,
    mathematics,
    messages,
)


class Lowered(NamedTuple):
    """A kernel's IR, and what it does to the arrays that were read."""

    kernel: Kernel
    written: frozenset[int]
    self_indexed: frozenset[int]
    whole_groups: bool
    sites: Sites
    reduced_number: tuple[int, int] | None
    apart: tuple[tuple[int, int], ...]  # as in `Sharing`
    host: "HostCode | None" = None


def lower(
    job: Job,
    recorder: Recorder,
    names: list[str],
    overrides: Mapping[str, Callable[..., Any]],
    survey: "Survey | None" = None,
    assuming: bool = True,
    in_memory: frozenset[tuple[int, ...]] = frozenset(),
    compiled_in: frozenset[tuple[int, int]] = frozenset(),
    inference: "Inference | None" = None,
    unrolls: bool = False,
) -> Lowered:
    """Typed IR for a job. `names` are those of the function and its parameters.

    `assuming` lets it count on arrays keeping apart that do so now.
    """
    context = Context(job, recorder, names, overrides)
    context.survey, context.open_arrays.may_assume = survey, assuming
    context.open_arrays.in_memory, context.open_arrays.compiled_in = in_memory, compiled_in
    context.instances = (
        None if survey else Instances(overrides)
    )  # A survey notes the types at each call.
    limit = NARROW_LIMIT if job.geometry.narrow else INT64.greatest
    axes = range(job.geometry.rank)
    context.indices = tuple(Value(INT64) for _ in axes)
    indices = context.indices
    if job.options.shares_loops and job.geometry.group:
        context.indices = groups.group_of(context, whole=True).numbers
    context.extents = tuple(
        context.parameter(Slot(-1, "extent", axis, "int64"), INT64, (1, limit)) for axis in axes
    )
    function = static_objects.argument(context, 0, False)
    assert isinstance(function, StaticObject)
    code = function.value.__code__
    context.at = Position(code.co_filename, code.co_firstlineno, 0, 999, code.co_name, None)
    for position, is_const in enumerate(job.constants, 1):  # So that root n is read n.
        recorder.read(-1, "root", position, is_const, pinned=True)
    frame = calls.open_frame(context, function)
    if job.options.is_function:
        from treadle.compiler.frontend.host import entry

        entry.begin(context, inference, unrolls)
    for position, is_const in enumerate(job.constants, 1):
        frame.variables[names[position]] = static_objects.argument(context, position, is_const)
    if STARTS in frame.variables:
        context.ranges = frame.variables.pop(STARTS), frame.variables.pop(STEPS)
    region = Region(context.body, None)
    try:
        with context.appending_to(context.body):
            if job.options.is_function:
                entry.run(context, frame)
            else:
                statements.refuse_result(context, calls.run(context, frame))
            region = Region(context.body, ())
    except MustBeInMemory as needed:
        if survey:
            survey.notes.clear()
        forms = in_memory | needed.shapes, compiled_in | needed.axes
        inference = context.host.inference if context.host else None
        return lower(job, recorder, names, overrides, survey, assuming, *forms, inference)
    except RecursionError:
        context.fail(
            "the kernel is nested too deeply to compile", "Flatten its branches and calls."
        )
    if context.powers:
        context.body[:] = powers.allow_fractions(region, context.powers).body
    arrays = context.open_arrays
    context.body[:0] = context.private_offsets.values()
    context.body[:0] = (let for layout in arrays.layouts.values() for let in layout)
    kernel = Kernel(
        code.co_name,
        tuple(context.parameters),
        indices,
        context.extents,
        context.linear_index,
        context.group,
        tuple(context.buffers),
        region,
        checked=job.options.checks and not context.has_unchecked,
        is_host=context.host is not None,
    )
    bodies = {}
    if context.host and context.host.twins:
        from treadle.compiler.passes.scalar_math import library_bodies

        bodies = library_bodies(region, context.host.twins)
    kernel = inline(kernel, context.sites, bodies)
    lifetimes.refuse_carried_shared(kernel)
    if arrays.fills or any(buffer.capacity for buffer in kernel.buffers):
        from treadle.compiler.passes.scratch import UnboundedError, drop_unread, reserve

        kernel = drop_unread(kernel, arrays.fills)
        try:
            kernel = reserve(kernel, arrays.windows, arrays.joined, context.sites)
        except UnboundedError as unbounded:
            if not (context.host and (loop := context.host.scratch.get(unbounded.at))):
                raise unbounded.error from None
            found = context.host.inference
            (found.in_order if job.is_offloaded else found.with_heaps).add(loop)
            forms = in_memory, compiled_in
            return lower(job, recorder, names, overrides, survey, assuming, *forms, found)
    if context.lifetime_starts:
        from treadle.compiler.passes.stack_colouring import colour_stack

        kernel = colour_stack(kernel, context.lifetime_starts, context.vector_memory)
    if region.yields is None and not context.written:  # It only raises, so any range will do.
        context.self_indexed.update(range(1, len(names)))
    return Lowered(
        kernel,
        frozenset(context.written),
        frozenset(context.self_indexed),
        context.whole_groups,
        context.sites,
        context.reduced_number,
        tuple(sorted(arrays.apart)),
        context.host.code if context.host else None,
    )
