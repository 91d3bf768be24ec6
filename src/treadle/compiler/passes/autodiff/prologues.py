"""Splits off what an adjoint's item works out ahead of its loops, as the slope of an activation.

A first region saves those values. A gather would otherwise compute them again for each term.
"""

from collections.abc import Sequence
from dataclasses import replace

from treadle.compiler.ir.nodes import (
    FALSE,
    Accumulate,
    Address,
    Atomic,
    Effect,
    For,
    Let,
    Load,
    Operand,
    Region,
    Statement,
    Store,
    Value,
    integer,
)
from treadle.compiler.ir.operations import COSTLY
from treadle.compiler.ir.traversal import (
    definitions,
    free_values,
    has_loops,
    reachable,
    results,
    substituted,
    walk,
)
from treadle.compiler.ir.types import INT64
from treadle.compiler.passes.autodiff.copying import cloned, pruned, rewritten
from treadle.compiler.passes.autodiff.host import Surroundings
from treadle.compiler.passes.autodiff.pointers import Pointers
from treadle.compiler.passes.autodiff.scatters import Adjoined, is_as_at_start
from treadle.compiler.passes.host_builder import HostBuilder
from treadle.compiler.requests import STENCIL

_MOST_VALUES = 8


def without_prologue(around: Surroundings, builder: HostBuilder, adjoined: Adjoined) -> Adjoined:
    """Needs `structured` code. It appends the first region, if there is to be one."""
    code, opening = adjoined.code, adjoined.opening
    wanted = _costly_inputs(code) if adjoined.is_plain else []
    if not 0 < len(wanted) <= _MOST_VALUES:
        return adjoined
    pointers = adjoined.pointers(around)
    if not (first := _slice(around, code, wanted, pointers)):
        return adjoined
    strides = builder.word_strides(opening.arguments[1:])
    saved = builder.allocate(builder.let("mul", strides[0], integer(len(wanted))))
    places = [
        Address(saved, (integer(row), *opening.results), strides, True, False)
        for row in range(len(wanted))
    ]
    stores = (Store(place, value, opening.at) for place, value in zip(places, wanted, strict=True))
    indices, read = tuple(Value(INT64) for _ in opening.results), set(free_values(first))
    names = {p: shadow.pointer(FALSE)[0] for p, shadow in adjoined.shadows.items() if p in read}
    names |= zip(opening.results, indices, strict=True)
    body = cloned(around, Region((*first.body, *stores), ()), names)
    builder.region(
        replace(opening, results=indices, detail=f"{opening.detail} {STENCIL} restricted"), body
    )
    loaded = {value: Value(value.type) for value in wanted}
    loads = (Load((loaded[v],), place, opening.at) for v, place in zip(wanted, places, strict=True))
    rest = Region((*loads, *substituted(code, dict(loaded.items())).body), code.yields)
    return adjoined._replace(code=pruned(around, rest, pointers.own))


def _costly_inputs(code: Region) -> list[Value]:
    """Those of the loops that scatter along their counters."""
    costly, found = set[Operand](), dict[Value, None]()
    sources = {value: [*let.arguments] for value, let in definitions(code).items()}
    for s in code.body:
        inside, given = [*walk(Region((s,), None))], free_values(Region((s,), None))
        counters = {loop.counter for loop in inside if isinstance(loop, For)}
        loaded = {value for load in inside if isinstance(load, Load) for value in load.results}
        sums = (each for each in inside if isinstance(each, Accumulate)) if counters else ()
        subscripts = (reachable(each.address.indices, sources) for each in sums)
        if any(behind & counters and not behind & loaded for behind in subscripts):
            found |= dict.fromkeys(v for v in given if v in costly and v.type.kind in "fb")
        is_heavy = any(isinstance(each, Let) and each.operation in COSTLY for each in inside)
        if is_heavy or has_loops(inside) or not costly.isdisjoint(given):
            costly.update(results(s))
    return [*found]


def _slice(
    around: Surroundings, code: Region, wanted: Sequence[Value], pointers: Pointers
) -> Region | None:
    """What computes them. None unless it would give the same before any item has stored."""

    def change(s: Statement) -> Sequence[Statement] | None:
        is_write = isinstance(s, Store | Accumulate) and pointers.is_outside(s.address.pointer)
        return () if is_write else None

    first = pruned(around, rewritten(code._replace(yields=(*wanted,)), change), pointers.own)
    for s in walk(first):
        is_outer = isinstance(s, Load | Atomic) and pointers.is_outside(s.address.pointer)
        if isinstance(s, Effect) or (is_outer and not is_as_at_start(pointers, s)):
            return None
    return first
