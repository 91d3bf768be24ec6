"""Treadle's own functions for kernels."""

import functools
from typing import cast

from treadle.compiler.frontend import arithmetic, builtins, elements, heap, iteration, joins
from treadle.compiler.frontend.context import Context
from treadle.compiler.frontend.groups import coordinates
from treadle.compiler.frontend.promotion import convert, kind_of
from treadle.compiler.frontend.registry import handles
from treadle.compiler.frontend.values import (
    NONE,
    AbstractValue,
    Compound,
    Record,
    Scalar,
    Vector,
    literal,
    text_of,
)
from treadle.compiler.ir.nodes import Operand
from treadle.compiler.ir.operations import LIBRARY_FUNCTIONS
from treadle.language import items, primitives, values

handles(items.unchecked)(lambda context: Compound("unchecked", ()))
handles(items.owned)(lambda context: Compound("owned", ()))
handles(items.racy)(lambda context: Compound("racy", ()))
handles(primitives.follows_scipy)(lambda context: literal(context.job.options.follows_scipy))
handles(items.prange)(iteration.make_parallel_range)
handles(values.unroll)(lambda context, iterable: iteration.unrolled(context, iterable))


def _require_range(context: Context) -> None:
    if context.host and not context.indices:
        context.fail(
            "only a kernel has items",
            "Use `@tr.kernel`, or loop with `for i in tr.prange(n)`.",
        )


@handles(items.extent)
def _extent(context: Context) -> AbstractValue:
    _require_range(context)
    return coordinates(context.extents)


@handles(items.index)
def _index(context: Context) -> AbstractValue:
    _require_range(context)
    indices: list[Operand] = list(context.indices)
    for axis, parts in enumerate(zip(*(each.children() for each in context.ranges), strict=True)):
        start, step = (cast(Scalar, part).operand for part in parts)
        indices[axis] = context.let("add", context.let("mul", indices[axis], step), start)
    return coordinates(tuple(indices))


@handles(primitives.will_change)
def _will_change(context: Context, holder: AbstractValue, *fields: AbstractValue) -> AbstractValue:
    record = heap.current(context, holder)
    assert isinstance(record, Record)
    for name in map(text_of, fields):
        assert name is not None
        field, position = record.fields[name], sorted(record.fields).index(name)
        vectors = [x for _, x in joins.objects_in(field, ()) if isinstance(x, Vector) and x.items]
        context.expected_changes += [(x.first, None) for x in vectors] or [(record.first, position)]
    return NONE


@handles(primitives.operation)
def _operation(
    context: Context, name: AbstractValue, *avals: AbstractValue, to: AbstractValue | None = None
) -> AbstractValue:
    operation = text_of(name) or ""
    numbers = [elements.real(context, aval, f"an operand of {operation}") for aval in avals]
    kind = functools.reduce(elements.common_kind, map(kind_of, numbers))
    if operation in LIBRARY_FUNCTIONS:
        return arithmetic.elementary(context, operation, kind, *numbers)
    operands = [convert(context, number, kind[0]) for number in numbers]
    type = None if to is None else builtins.dtype_of(context, to)
    result = context.let(operation, *operands, type=type)
    return Scalar(result, kind[1] and result.type == kind[0] and to is None)
