"""Stores to views, as if the whole right side were read first, which is what NumPy does.

The loop reads and writes element by element where that must give the same, and otherwise goes
through a copy. The subscripts may show which it is, or else a test of the addresses does.
"""

import functools
import math
from collections.abc import Callable, Hashable, Iterable

from treadle.capture.arrays import may_overlap
from treadle.compiler.frontend import flow, sizes
from treadle.compiler.frontend.context import Context
from treadle.compiler.frontend.static_arrays import memory, scratch, vectors
from treadle.compiler.frontend.values import AbstractValue, Array, Compound, Scalar, Vector, is_none
from treadle.compiler.ir.nodes import FALSE, TRUE, Address, Operand, Value, integer
from treadle.registry import KINDS


def visit(
    context: Context,
    target: Array,
    source: AbstractValue,
    use: Callable[[Address, AbstractValue], object],
) -> None:
    """`use` each address of `target` with the element that a source which fits it has now."""
    if isinstance(source, Vector) and source.storage and source.storage.pointer == target.pointer:
        source = vectors.copy(context, source)
    elif len(vectors.sizes_of(source)) == len(target.shape) and isinstance(source, Vector):
        direct = scratch.fused(context, source)
        if all(are_apart(context, target, read) for read in scratch.arrays_in(direct)):
            return memory.visit(context, target, direct, use)
    if not isinstance(source, Array):
        return memory.visit(context, target, source, use)
    own = source.shape
    pairs = zip(own, target.shape[len(target.shape) - len(own) :], strict=True)
    shape = tuple(vectors.better_known(context, size, room) for size, room in pairs)
    shape = tuple(
        size if size == integer(1) else best for size, best in zip(own, shape, strict=True)
    )
    direct = scratch.fused(context, source) if len(own) == len(target.shape) else source
    item = functools.partial(vectors.element, context, direct)
    if not sizes.stay_open(context, shape):
        known = vectors.known_sizes(context, shape)
        if math.prod(known) <= vectors.REGISTER_LIMIT:
            return memory.visit(context, target, vectors.build(context, known, item), use)
    safe = is_safe(context, target, scratch.arrays_in(direct))

    def through_copy() -> None:
        memory.visit(context, target, scratch.computed(context, shape, item), use)

    return flow.branch(
        context, safe, lambda: memory.visit(context, target, direct, use), through_copy
    )


def is_safe(context: Context, target: Array, sources: Iterable[Array]) -> Operand:
    """Whether a loop over `target` reads each element of its sources before it can store there."""
    safe: Operand = TRUE
    for source in sources:
        safe = context.let("and", safe, _is_safe(context, target, source))
    return safe


def are_apart(context: Context, target: Array, source: Array) -> bool:
    """Whether they are known to be in different arrays."""
    return _is_other_memory(context, target, source) and _keep_apart(context, target, source)


def _is_safe(context: Context, target: Array, source: Array) -> Operand:
    let = context.let
    if not _keep_apart(context, target, source):
        return FALSE
    in_step = not isinstance(source, scratch.Anywhere)
    if _is_other_memory(context, target, source) or (
        in_step and _meet_in_step(context, target, source)
    ):
        return TRUE
    (low, high), (start, end) = span(context, target), span(context, source)
    safe = let("or", let("le", high, start), let("le", end, low))
    if (
        in_step
        and len(source.shape) == len(target.shape)
        and source.dtype.size == target.dtype.size
    ):
        ahead = let("eq", source.offset, target.offset)
        if len(target.shape) == 1 and not context.on_host:
            forward = let("lt", integer(0), target.strides[0])
            ahead = let("or", ahead, let("eq", let("lt", target.offset, source.offset), forward))
        pairs = zip((*source.strides, *source.shape), (*target.strides, *target.shape), strict=True)
        for ours, theirs in pairs:
            ahead = let("and", ahead, let("eq", ours, theirs))
        safe = let("or", safe, ahead)
    if source.pointer is target.pointer:
        return safe
    return let("or", safe, let("not", let("eq", source.pointer, target.pointer)))


def _keep_apart(context: Context, target: Array, source: Array) -> bool:
    """Whether the launch's arrays are separate. If they are, other launches get other code."""
    if (
        context.job.target.device not in KINDS
    ):  # The interpreter does not know where arrays are from.
        return False
    if context.host and context.host.given.has_arrays and target.pointer is not source.pointer:
        if not (scratch.is_own(context, target) or scratch.is_own(context, source)):
            return False  # Either may have come in a list.
    pairs = {(a, b) for a in target.origins for b in source.origins if a != b and min(a, b) >= 0}
    values = context.recorder.values
    if pairs and not context.open_arrays.may_assume:
        return False
    if any(may_overlap(values[ours], values[theirs]) for ours, theirs in pairs):
        return False
    context.open_arrays.apart |= pairs
    return True


def _is_other_memory(context: Context, first: Array, second: Array) -> bool:
    if first.pointer is second.pointer or first.origins & second.origins:
        return False
    pointers = {first.pointer, second.pointer}
    buffers = {buffer.pointer for buffer in context.buffers}
    if items := context.host and context.host.items:  # An item's own is none of the host's.
        older = {p for p in pointers if isinstance(p, Value) and p.serial < items.opening}
        if older and not buffers.isdisjoint(pointers - older):
            return True
    return any(map(context.is_input, pointers)) or pointers <= buffers | context.open_arrays.chosen


def span(context: Context, view: Array) -> tuple[Operand, Operand]:
    """The offsets between which a view lies, unless it is empty."""
    let = context.let
    low, high = view.offset, let("add", view.offset, integer(view.dtype.size))
    for size, stride in zip(view.shape, view.strides, strict=True):
        last = let("mul", let("sub", size, integer(1)), stride)
        low = let("add", low, let("min", last, integer(0)))
        high = let("add", high, let("max", last, integer(0)))
    return low, high


def _meet_in_step(context: Context, target: Array, source: Array) -> bool:
    """Whether they run along the same axes of one array from the same places, as two rows do."""
    (root, ours), (other, theirs) = _runs(context, target), _runs(context, source)
    stretched = (
        size == integer(1) != room
        for size, room in zip(reversed(source.shape), reversed(target.shape), strict=False)
    )
    return root is other and ours == theirs and not any(stretched)


def _runs(context: Context, view: Array) -> tuple[Array, list[Hashable]]:
    """The array that this function has selected a view from, and how each axis runs through it."""
    selection = context.open_arrays.selections.get(view)
    if selection is None or selection.frame is not context.frame:  # Others may share its code.
        return view, list(range(len(view.shape)))
    root, before = _runs(context, selection.owner)
    runs: list[Hashable] = []
    axes = iter(before)
    for key in selection.keys:
        if is_none(key):
            runs.append(None)
        elif isinstance(key, Compound):
            start, _, step = (
                sizes.spelling(context, part.operand) if isinstance(part, Scalar) else None
                for part in key.arguments
            )
            whole = start in (None, integer(0)) and step in (None, integer(1))
            runs.append(next(axes) if whole else (next(axes), start, step))
        else:
            next(axes)
    return root, runs
