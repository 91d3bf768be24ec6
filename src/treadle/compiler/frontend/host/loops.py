"""Parallel regions, which loop over whole arrays. `passes/parallel_regions.py` outlines them."""

import functools
import math
from collections.abc import Callable, Sequence

from treadle.compiler.frontend.context import Context
from treadle.compiler.frontend.static_arrays import broadcasting, vectors
from treadle.compiler.frontend.static_arrays.vectors import Index
from treadle.compiler.frontend.values import NONE
from treadle.compiler.ir.loops import counted_loop
from treadle.compiler.ir.nodes import (
    Block,
    Constant,
    Effect,
    Label,
    Let,
    Load,
    Operand,
    Region,
    Statement,
    Value,
    integer,
)
from treadle.compiler.ir.traversal import definitions, has_loops, walk
from treadle.compiler.ir.types import INT64
from treadle.compiler.requests import ITEMS, STENCIL

# What a region's items have no part in: no array that they write overlaps another, nor is it read.
APART = "restricted idempotent"
_UNKNOWN_LOOP = 16  # iterations


def count_of(context: Context, sizes: Sequence[Operand]) -> Operand:
    return functools.reduce(functools.partial(context.let, "mul"), [integer(1), *sizes])


def for_each(
    context: Context, sizes: Sequence[Operand], step: Callable[[Index], object], traits: str = ""
) -> None:
    """`step(index)` for each index of a shape. Host code runs them in any order, or at once."""
    known = [int(size.value) for size in sizes if isinstance(size, Constant)]
    is_tiny = len(known) == len(sizes) and math.prod(known) <= vectors.REGISTER_LIMIT
    if is_tiny or not context.on_host:
        with context.in_region():
            vectors.repeat(context, sizes, lambda index, _: (step(index), NONE)[1])
        return
    assert context.host is not None
    context.host.calls += 1
    at, axes = context.at, [axis for axis, size in enumerate(sizes) if size != integer(1)]
    start, length, whole = Value(INT64), Value(INT64), sizes[axes[-1]]
    places, body = tuple(Value(INT64) for _ in axes), list[Statement]()
    context.host.reduced, yields = [], None
    with context.in_region(), context.appending_to(body):
        last, run = broadcasting.open_run(context, start, places[-1], start)
        given = dict(zip(axes, (*places[:-1], last), strict=True))
        step(tuple(given.get(axis, integer(0)) for axis in range(len(sizes))))
        yields = ()
    traits += f" {STENCIL}" * _wraps(body)
    extents = (*(sizes[axis] for axis in axes[:-1]), length)
    opening = Effect(places, ITEMS, (_iterations(context, body, start), *extents), at, traits)
    region = Block((), Label(), Region((opening, *body), yields), at)
    if not run.factors:
        context.body += (_as(start, integer(0), context), _as(length, whole, context), region)
        return
    # Where the last axis is stretched, the items take one column at a time.
    factor = count_of(context, [*run.factors])
    is_plain = context.let("eq", factor, integer(1))
    context.emit(_as(length, context.let("select", is_plain, whole, integer(1)), context))
    turns = context.let("select", is_plain, integer(1), whole)

    def turn(counter: Value, _: object) -> Region:
        return Region((_as(start, counter, context), region), ())

    context.emit(counted_loop((integer(0), turns, 1), (), turn, at))


def _wraps(body: Sequence[Statement]) -> bool:
    """Whether a remainder is a subscript."""
    region = Region(body, ())
    lets = definitions(region)
    indices = (index for s in walk(region) if isinstance(s, Load) for index in s.address.indices)
    wrapped = (lets.get(index) for index in indices)
    found = (
        lets.get(w.arguments[0]) if w and w.operation == "normalise_index" else w for w in wrapped
    )
    return any(let and let.operation == "mod" for let in found)


def _as(value: Value, operand: Operand, context: Context) -> Let:
    return Let(value, "convert", (operand,), context.at)


def _iterations(context: Context, body: Sequence[Statement], opening: Value) -> Operand:
    """Roughly how many an item's loops make. What is older than `opening` is known out here."""
    assert context.host is not None
    most: Operand = integer(_UNKNOWN_LOOP if has_loops(walk(Region(body, ()))) else 1)
    for sizes in context.host.reduced:
        known = [
            integer(_UNKNOWN_LOOP) if isinstance(n, Value) and n.serial > opening.serial else n
            for n in sizes
        ]
        most = context.let("max", most, count_of(context, known))
    return most
