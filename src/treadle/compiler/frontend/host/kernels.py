"""Launches of kernels in host code. Each is a parallel region, with a kernel's meaning."""

import contextlib
import math
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import cast

from treadle.compiler.frontend import calls, heap, iteration, operators, statements, static_objects
from treadle.compiler.frontend.context import Context, Variables
from treadle.compiler.frontend.functions import Instances
from treadle.compiler.frontend.host import regions
from treadle.compiler.frontend.host.state import Items
from treadle.compiler.frontend.signatures import descendants
from treadle.compiler.frontend.static_arrays import vectors
from treadle.compiler.frontend.values import (
    NONE,
    AbstractValue,
    Array,
    Compound,
    Method,
    Partial,
    StaticObject,
    Tuple,
    is_none,
    literal,
    rebuilt,
)
from treadle.compiler.ir.nodes import TRUE, Operand, Value, integer, serial_numbers
from treadle.compiler.ir.traversal import add_let
from treadle.compiler.ir.types import INT64
from treadle.compiler.job import Geometry
from treadle.compiler.requests import BOUNDS, GROUP, KERNEL, REGISTERS, WHOLE_GROUPS, numbered_trait
from treadle.errors import needs_range
from treadle.tuples import NamedTuple

_GROUP_LIMIT = 1024


class _Range(NamedTuple):
    extents: tuple[Operand, ...]
    group: tuple[int, ...] | None = None
    ranges: tuple[AbstractValue, ...] = ()  # as in `Context`
    source: Array | None = None  # the argument that gave it, if `over` did not


def _field(context: Context, owner: AbstractValue, *names: str) -> AbstractValue:
    for name in names:
        owner = static_objects.follow(context, cast(StaticObject, owner), "field", name) or NONE
    return owner


def over(
    context: Context,
    kernel: AbstractValue,
    shape: AbstractValue,
    group: AbstractValue = NONE,
    stream: AbstractValue = NONE,
) -> AbstractValue:
    """`kernel.over(...)`."""
    if not is_none(stream):
        context.fail("a launch in a `tr.jit` function goes on that function's stream")
    return Partial(Method(_launch_over), (kernel, shape, group), {})


def over_method(
    context: Context, method: Partial, *given: AbstractValue, **named: AbstractValue
) -> AbstractValue:
    """`instance.kernel.over(...)`."""
    return Partial(over(context, method.function, *given, **named), method.arguments, {})


def call(
    context: Context, launch: AbstractValue, /, *arguments: AbstractValue, **named: AbstractValue
) -> AbstractValue:
    """A call of a kernel, or of what its `over` has given outside the function."""
    chosen = _field(context, launch, "_range")
    shape = static_objects.follow(context, cast(StaticObject, chosen), "field", "extents", "global")
    if isinstance(shape, Tuple):
        over(context, launch, shape, NONE, _field(context, chosen, "stream"))
        span = _range(context, shape, _field(context, chosen, "group"))
        span = span._replace(ranges=tuple(_field(context, chosen, "ranges").children()))
        return _launch(context, launch, span, arguments, named)
    return _launch(context, launch, None, arguments, named)


def _launch_over(
    context: Context,
    kernel: AbstractValue,
    shape: AbstractValue,
    group: AbstractValue,
    /,
    *arguments: AbstractValue,
    **named: AbstractValue,
) -> AbstractValue:
    return _launch(context, kernel, _range(context, shape, group), arguments, named)


def _range(context: Context, shape: AbstractValue, group: AbstractValue) -> _Range:
    axes = shape.items if isinstance(shape, Tuple) else (shape,)
    spans = [a.arguments if isinstance(a, Compound) else (literal(0), a, literal(1)) for a in axes]
    extents = tuple(
        iteration.length(context, a)
        if isinstance(a, Compound)
        else vectors.sizes_from(context, a)[0]
        for a in axes
    )
    ranges = tuple(Tuple(tuple(span[n] for span in spans)) for n in (0, 2))
    sizes = None
    if not is_none(group):
        given = group.items if isinstance(group, Tuple) else (group,)
        sizes = tuple(operators.known_integer(context, size, "a group's size") for size in given)
        if len(sizes) != len(extents) or min(sizes) < 1 or math.prod(sizes) > _GROUP_LIMIT:
            context.fail(
                f"the group {sizes} must have one size for each of the range's {len(extents)} "
                f"axes, and from 1 to {_GROUP_LIMIT} items"
            )
    return _Range(extents, sizes, ranges * any(isinstance(axis, Compound) for axis in axes))


@contextlib.contextmanager
def _as_kernel(
    context: Context, span: _Range, indices: tuple[Value, ...], options: Sequence[AbstractValue]
) -> Iterator[None]:
    checks, fastmath, fma = (getattr(option, "known", None) for option in options[:3])
    chosen = context.job.options._replace(
        checks=bool(checks), fastmath=bool(fastmath), fma=None if fma is None else bool(fma)
    )
    context.has_unchecked |= not chosen.checks
    geometry = Geometry(len(indices), False, span.group)
    new = {
        "job": context.job._replace(geometry=geometry, options=chosen),
        **{"indices": indices, "extents": span.extents, "ranges": span.ranges},
        **{"group": None, "whole_groups": False, "follows_numpy": False, "reduced_number": None},
        "instances": context.instances and Instances(context.overrides),
    }
    before = {name: getattr(context, name) for name in new}
    vars(context).update(new)
    try:
        yield
    finally:
        vars(context).update(before)


def _launch(
    context: Context,
    kernel: AbstractValue,
    span: _Range | None,
    arguments: Sequence[AbstractValue],
    named: Mapping[str, AbstractValue],
) -> AbstractValue:
    function = cast(StaticObject, _field(context, kernel, "_dispatcher", "function"))
    options = _field(context, kernel, "_dispatcher", "options").children()
    frame = calls.open_frame(context, function)
    given = calls.bind(context, function, frame.definition, arguments, named)
    given = _separated(context, {name: heap.current(context, aval) for name, aval in given.items()})
    arrays = regions.arrays_in(context, given)
    if span is None:
        ordered = (given.get(name) for name in function.value.__code__.co_varnames)
        first = next((aval for aval in ordered if isinstance(aval, Array)), None)
        if first is None:
            context.fail(str(needs_range(frame.name, [*given], None)))
        span = _Range(first.shape, source=first)
    items, source = Items(next(serial_numbers), True), span.source
    indices = tuple(Value(INT64) for _ in span.extents)
    with _as_kernel(context, span, indices, options):
        frame = calls.open_frame(context, function)
        frame.arguments, frame.variables = given, dict(given)
        body = regions.lowered(
            context, items, lambda: statements.refuse_result(context, calls.run(context, frame))
        )
        group, is_whole, reduces = context.group, context.whole_groups, context.reduced_number
    if source is not None and body.yields is not None:
        if reduces or not any(_is_all_of(array, source) for array in items.self_indexed):
            context.fail(str(needs_range(frame.name, [*given], arrays[source])))
    if is_whole:
        _require_whole_groups(context, frame.name, span)
    traits = [
        KERNEL,
        *([numbered_trait(GROUP, group.shape)] if group else []),
        *[WHOLE_GROUPS] * is_whole,
    ]
    traits += _limits(context, span, *options[3:5])
    inputs = (*indices, *(group.numbers + group.locals if group else ())) or (Value(INT64),)
    arrays = regions.captured(context) | arrays
    regions.emit(context, inputs, span.extents or (integer(1),), body, arrays, traits)
    return NONE


def _limits(
    context: Context, span: _Range, registers: AbstractValue, bounds: AbstractValue
) -> list[str]:
    """The traits for a kernel's `max_registers` and `launch_bounds`."""
    numbers = {
        name: tuple(operators.known_integer(context, n, name) for n in given.children() or (given,))
        for name, given in {REGISTERS: registers, BOUNDS: bounds}.items()
        if not is_none(given)
    }
    if BOUNDS in numbers and math.prod(span.group or ()) > numbers[BOUNDS][0]:
        context.fail(f"the group {span.group} has more items than the kernel's `launch_bounds`")
    return [numbered_trait(*pair) for pair in numbers.items()]


def _is_all_of(view: Array, array: Array) -> bool:
    return (view.pointer, view.shape) == (array.pointer, array.shape)


def _require_whole_groups(context: Context, name: str, span: _Range) -> None:
    for extent, size in zip(span.extents, span.group or (), strict=True):
        context.check(
            context.let("eq", context.let("urem", extent, integer(size)), integer(0)),
            "ValueError",
            f"`{name}` uses shared memory, barriers or subgroups, so its range of ",
            extent,
            f" must be a multiple of its group's {size}. Round the range up, and guard the "
            "accesses with `if`.",
        )


def _separated(context: Context, given: Variables) -> Variables:
    """Each argument that is a view of the same array as another gets a pointer of its own.

    It can then be replaced by a copy, if it is an input that overlaps an output.
    """
    arrays = (p for aval in given.values() for p in descendants(aval) if isinstance(p, Array))
    counts = Counter(array.pointer for array in arrays)

    def separate(aval: AbstractValue) -> AbstractValue:
        if isinstance(aval, Array) and counts[aval.pointer] > 1:
            own = add_let(context.body, context.at, "select", TRUE, aval.pointer, aval.pointer)
            return replace(aval, pointer=own)
        return rebuilt(aval, [*map(separate, aval.children())]) if type(aval) is Tuple else aval

    return {name: separate(aval) for name, aval in given.items()}
