"""NumPy's broadcasting, in which an axis stretches if its length turns out to be 1 at run time.

Such an axis has a *factor* of 0 or 1, by which its index is multiplied. That would make every load
along the last axis a gather. So a loop takes that axis in *runs*, and only their starts are
multiplied: there is one run if no factor is 0, and otherwise one for each element.
"""

import functools
import itertools
from collections.abc import Hashable, Sequence
from dataclasses import replace
from typing import Any

from treadle.compiler.frontend import sizes as known_sizes
from treadle.compiler.frontend.context import Context, Unreachable
from treadle.compiler.frontend.open_arrays import Expression, Run
from treadle.compiler.frontend.static_arrays import scratch, vectors
from treadle.compiler.frontend.static_arrays.vectors import Index
from treadle.compiler.frontend.values import AbstractValue, Array
from treadle.compiler.ir.nodes import FALSE, Constant, Operand, Value, integer
from treadle.compiler.ir.types import INT64
from treadle.compiler.job import PAYLOAD_SLOTS

Shape = Sequence[Operand]
_ONE = integer(1)


def _sources(context: Context, size: Operand) -> frozenset[Hashable]:
    """The sizes that it was broadcast from."""
    return context.open_arrays.size_keys.get(size) or frozenset({size})


def _shown(shapes: Sequence[Shape]) -> list[list[str | Operand]]:
    """Each as the parts of a message."""
    if sum(map(len, shapes)) > PAYLOAD_SLOTS:
        return [["(...)"]] * len(shapes)
    commas = ([part for size in shape for part in (",", size)][1:] for shape in shapes)
    return [["(", *parts, ",)" if len(parts) == 1 else ")"] for parts in commas]


def require(context: Context, holds: Operand, exception: str, *message: str | Operand) -> None:
    context.check(holds, exception, *message)
    if holds == FALSE:
        raise Unreachable


def _settled(context: Context, sizes: Sequence[Operand]) -> list[Operand]:
    """The last axes of some operands. An argument of one column among others is compiled in."""
    recorder = context.recorder

    def is_column(size: Operand) -> bool:
        read, axis = context.axes.get(size, (0, 0))
        return axis > 0 and recorder.values[read].shape[axis:] == (1,)

    if not all(is_column(size) or size == _ONE for size in sizes):
        for size in filter(is_column, sizes):
            known_sizes.fixed(context, size)
    return [context.fixed_sizes.get(size, size) for size in sizes]


def common_shape(
    context: Context, shapes: Sequence[Shape], exception: str = "ValueError"
) -> tuple[Operand, ...]:
    """The shape that these broadcast to."""
    let, result = context.let, list[Operand]()
    listed = [part for shape in _shown([s for s in shapes if s]) for part in (" ", *shape)]
    message = ("operands could not be broadcast together with shapes", *listed)
    for sizes in itertools.zip_longest(*map(reversed, shapes), fillvalue=_ONE):
        first, *rest = [size for size in _settled(context, sizes) if size != _ONE] or [_ONE]
        for size in rest:
            ours, theirs = _sources(context, first), _sources(context, size)
            if theirs <= ours or ours <= theirs:
                first = first if theirs <= ours else size
                continue
            first, size = (size, first) if isinstance(size, Constant) else (first, size)
            stretches = let("eq", first, _ONE)
            fits = let("or", let("eq", first, size), let("or", stretches, let("eq", size, _ONE)))
            require(context, fits, exception, *message)
            if isinstance(first, Value):
                first = let("select", stretches, size, first)
                context.open_arrays.size_keys[first] = ours | theirs
        result.append(first)
    return tuple(reversed(result))


def fitted(
    context: Context, value: AbstractValue, sizes: Shape, fuses: bool = True
) -> AbstractValue:
    """A value to store in a place of this shape, after checking that it broadcasts to it."""
    let, own = context.let, vectors.sizes_of(value)
    given, wanted = _shown((own, sizes))
    message = ("could not broadcast input array from shape ", *given, " into shape ", *wanted)
    for size, room in itertools.zip_longest(reversed(own), reversed(sizes), fillvalue=_ONE):
        size, room = _settled(context, (size, room))
        if size != _ONE and not _sources(context, size) <= _sources(context, room):
            fits = let("or", let("eq", size, room), let("eq", size, _ONE))
            require(context, fits, "ValueError", *message)
    if (spare := len(own) - len(sizes)) > 0:
        value = vectors.without_first_axes(context, value, spare)
    is_whole = len(own) == len(sizes) and own.count(_ONE) == tuple(sizes).count(_ONE)
    return stretched(
        context, scratch.fused(context, value, True) if is_whole and fuses else value, sizes
    )


def stretched(context: Context, grid: AbstractValue, sizes: Shape) -> AbstractValue:
    """An operand that broadcasts to a shape, as one that takes that shape's indices."""
    if not isinstance(grid, Array):
        return grid
    let, shape = context.let, tuple(sizes[len(sizes) - len(grid.shape) :])
    factors: list[Operand] = []
    for size, room in zip(grid.shape, shape, strict=True):
        if size == _ONE or _sources(context, size) == _sources(context, room):
            factors.append(_ONE)
        elif scratch.limit_of(context, size) == 1:
            factors.append(integer(0))
        else:
            factors.append(let("convert", let("ne", size, _ONE), type=INT64))
            context.open_arrays.factors.add(factors[-1])
    if all(factor == _ONE for factor in factors):
        return grid

    def element(index: Index) -> AbstractValue:
        own = map(functools.partial(_times, context), index, factors)
        return vectors.element(context, grid, tuple(own))

    # New views, since an operand that may be stretched is no longer known to be read in step.
    reads = tuple(replace(read) for read in scratch.arrays_in(grid))
    layout: dict[str, Any] = {
        "shape": tuple(
            n if isinstance(n, Constant) else room
            for n, room in zip(grid.shape, shape, strict=True)
        ),
        "strides": tuple(map(functools.partial(let, "mul"), grid.strides, factors)),
        "expression": Expression(element, None, reads, 0, is_pointwise=scratch.is_pointwise(grid)),
    }
    return scratch.Fused(**(vars(grid) | layout))


def open_run(
    context: Context, start: Operand, offset: Operand, opening: Value
) -> tuple[Operand, Run]:
    """The index that is so far into a run. The caller must heed the factors that it collects."""
    index, run = context.let("add", start, offset), Run(start, offset, opening.serial, {})
    has_versions = context.job.is_offloaded or context.is_reversed  # See `autodiff/versions.py`.
    if not has_versions and isinstance(index, Value) and index is not offset:
        context.open_arrays.runs[index] = run
    return index, run


def _times(context: Context, index: Operand, factor: Operand) -> Operand:
    """What a stretched operand was made of is stretched too, so the innermost factor will do."""
    known = context.open_arrays
    if isinstance(factor, Constant) or isinstance(index, Constant):
        return context.let("mul", index, factor)
    index = known.unstretched.get(index, index)
    run = known.runs.get(index)
    if run is None or factor.serial > run.opening:
        result = context.let("mul", index, factor)
    else:
        run.factors[factor] = None
        result = context.let("add", context.let("mul", run.start, factor), run.offset)
    known.unstretched[result] = index
    return result
