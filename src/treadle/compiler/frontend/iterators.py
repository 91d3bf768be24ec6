"""`enumerate`, `zip`, `reversed`, `iter` and `next`."""

from treadle.compiler.frontend import attributes, calls, generators, iteration, operators
from treadle.compiler.frontend.context import Context
from treadle.compiler.frontend.promotion import cast
from treadle.compiler.frontend.registry import handles
from treadle.compiler.frontend.values import (
    AbstractValue,
    Compound,
    Method,
    Stack,
    Tuple,
    literal,
)
from treadle.compiler.ir.nodes import TRUE
from treadle.compiler.ir.promotion import PYTHON_INT
from treadle.errors import ErrorCode

_ZERO = literal(0)


@handles(reversed)
def _reversed(context: Context, iterable: AbstractValue, /) -> AbstractValue:
    if method := attributes.special_method(context, iterable, "__reversed__"):
        return calls.call(context, method, ())
    for name in ("__getitem__", "__len__"):
        if attributes.special_method(context, iterable, name) is not None:
            context.fail(
                f"`reversed` cannot take {iterable.describe()}, with its own `{name}`",
                "Subscript it in a loop over a `range`.",
                ErrorCode.UNUSABLE_VALUE,
            )
    if isinstance(iterable, Stack):
        from treadle.compiler.frontend import iteration_routines

        return calls.routine(context, iteration_routines.backwards, iterable)
    return iteration.Iterator(Compound("reversed", (iteration.take(context, iterable),)))


@handles(enumerate)
def _enumerate(
    context: Context, iterable: AbstractValue, start: AbstractValue = _ZERO
) -> AbstractValue:
    first = operators.whole_number(context, start, "the start of `enumerate`")
    arguments = (iteration.take(context, iterable), cast(context, first, PYTHON_INT))
    if iteration.is_lazy(arguments[0]):
        from treadle.compiler.frontend import iteration_routines

        return calls.routine(context, iteration_routines.numbered, *arguments)
    return iteration.Iterator(Compound("enumerate", arguments))


@handles(zip)
def _zip(
    context: Context, *iterables: AbstractValue, strict: AbstractValue = _ZERO
) -> AbstractValue:
    iterables = tuple(iteration.take(context, iterable) for iterable in iterables)
    lenient = context.let("not", operators.truth(context, strict))
    if any(map(iteration.is_lazy, iterables)):
        if lenient != TRUE:
            context.fail("`zip` cannot be strict about a generator in a kernel", "Drop `strict=`.")
        return _zip_lazily(context, iterables)
    lengths = [iteration.length(context, iterable) for iterable in iterables]
    for other in lengths[1:]:
        allowed = context.let("or", lenient, context.let("eq", lengths[0], other))
        context.check(allowed, "ValueError", "zip() got lengths ", lengths[0], " and ", other)
    return iteration.Iterator(Compound("zip", iterables))


def transposed(context: Context, rows: AbstractValue) -> AbstractValue:
    """`zip(*rows)`. If their number is known only at run time, the columns are lists."""
    from treadle.compiler.frontend import iteration_routines, lists

    rows = iteration.take(context, rows)
    if iteration.is_lazy(rows):
        rows = lists.collected(context, rows)
    if iteration.has_known_length(context, rows):
        return _zip(context, *iteration.unpack(context, rows))
    return calls.routine(context, iteration_routines.columns, lists.collected(context, rows))


def _zip_lazily(context: Context, iterables: tuple[AbstractValue, ...]) -> AbstractValue:
    """The first generator is fused with the loop, and the rest are advanced in step with it."""
    from treadle.compiler.frontend import iteration_routines, resumable

    fused = list(map(iteration.is_lazy, iterables)).index(True)
    before, after = (
        Tuple(tuple(resumable.of_items(context, items) for items in part))
        for part in (iterables[:fused], iterables[fused + 1 :])
    )
    following = Method(generators.following)
    return calls.routine(
        context, iteration_routines.zipped, before, iterables[fused], after, following
    )


@handles(iter)
def _iter(context: Context, iterable: AbstractValue, /) -> AbstractValue:
    if isinstance(iterable, iteration.Iterator):
        return iterable
    items = iteration.take(context, iterable)
    if isinstance(items, Compound) and iteration.is_lazy(items):
        return items.arguments[0] if items.kind == "next" else iteration.Iterator(items)
    iteration.length(context, items)  # It refuses what has no items.
    return iteration.Iterator(Compound("iter", (items,)))


@handles(next)
def _next(
    context: Context, iterator: AbstractValue, default: AbstractValue | None = None, /
) -> AbstractValue:
    from treadle.compiler.frontend import iteration_routines

    if isinstance(iterator, iteration.Iterator):
        iterator = iterator.stepper(context)
    if default is None:
        return generators.advance(context, iterator, None)
    following = Method(generators.following)
    return calls.routine(context, iteration_routines.following_or, iterator, following, default)
