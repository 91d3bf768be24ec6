"""Parallel regions that hold the user's code. `passes/races/launches.py` keeps them from racing."""

import contextlib
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence

from treadle.compiler.frontend import heap, static_objects
from treadle.compiler.frontend.context import Context
from treadle.compiler.frontend.host import loops
from treadle.compiler.frontend.host.state import Items
from treadle.compiler.frontend.signatures import descendants
from treadle.compiler.frontend.values import AbstractValue, Array, Cell
from treadle.compiler.ir.loops import NOTHING
from treadle.compiler.ir.nodes import (
    Block,
    Effect,
    If,
    Label,
    Operand,
    Region,
    Statement,
    Value,
    integer,
)
from treadle.compiler.ir.traversal import has_loops, uses, walk
from treadle.compiler.requests import ITEMS, USERS, VIEW

# What an item's loops are taken to make. A guess that is too high only wakes a thread too early.
_ITERATIONS = 1024


@contextlib.contextmanager
def _within(context: Context, items: Items) -> Iterator[None]:
    host = context.host
    assert host is not None
    host.calls += 1
    host.items, outer = items, context.loops
    context.loops = [] if items.is_kernel else [items.opening]
    try:
        with context.in_region():
            yield
    finally:
        host.items, context.loops = None, outer


def lowered(context: Context, items: Items, run: Callable[[], object]) -> Region:
    """What one item does. It must change no object that is older."""
    body, yields, changes = list[Statement](), None, len(context.changes)
    before, at, site = dict(context.heap), context.at, context.site
    with _within(context, items), context.appending_to(body):
        run()
        yields = ()
    context.at, context.site = at, site
    if any(min(identities) < items.opening for identities in context.changes[changes:]):
        older = (first for first in context.heap if first.born < items.opening)
        changed = [first for first in older if context.heap[first] is not before.get(first)]
        changed = [first for first in changed if not isinstance(first, Cell)]
        what = changed[0].describe() if changed else "a field or a variable"
        context.fail(
            f"data race: all {'items' if items.is_kernel else 'iterations'} would change "
            f"{what} that is made before them",
            "Make it in the body, as with `tr.random.Generator(seed, i)`. Store results in an "
            "array, or reduce them in a local variable of a `prange`.",
        )
    context.heap = before
    return Region(body, yields)


def arrays_in(context: Context, named: Mapping[str, AbstractValue]) -> dict[Array, str]:
    """Those that some variables hold, each with its variable's name."""
    return {
        part: name
        for name, aval in named.items()
        for part in descendants(heap.current(context, aval))
        if isinstance(part, Array)
    }


def captured(context: Context) -> dict[Array, str]:
    """The arrays that have been found in globals, closures and fields."""
    reads = context.recorder.reads
    return {
        aval: static_objects.path_name(context, read)
        for read, aval in context.avals.items()
        if isinstance(aval, Array) and reads[read].parent >= 0
    }


def emit(
    context: Context,
    inputs: Sequence[Value],
    extents: Sequence[Operand],
    body: Region,
    arrays: Mapping[Array, str],
    traits: Iterable[str] = (),
) -> None:
    """`arrays` are all that it may reach."""
    at, used, views = context.at, set(uses(body)), []
    for array, name in arrays.items():
        if array.pointer in used or context.is_launched(array.pointer):
            while selection := context.open_arrays.selections.get(array):
                array = selection.owner
            layout = (integer(array.dtype.size), array.offset, *array.shape, *array.strides)
            views.append(Effect((), VIEW, (array.pointer, *layout), at, name))
    iterations = integer(_ITERATIONS if has_loops(walk(body)) else 1)
    opening = Effect(tuple(inputs), ITEMS, (iterations, *extents), at, " ".join((USERS, *traits)))
    region = Block((), Label(), Region((opening, *views, *body.body), body.yields), at)
    has_items = context.let("ne", loops.count_of(context, extents), integer(0))
    context.emit(If((), has_items, Region((region,), ()), NOTHING, at))
