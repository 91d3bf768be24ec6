"""Gives the light launches of a time loop a copy in host code, for when they have few items.

A CPU's launch and its masked last vector take as long as some fifty elements do.
"""

import functools
from collections.abc import Sequence

from treadle.compiler.ir.loops import counted_loop
from treadle.compiler.ir.nodes import (
    Check,
    Effect,
    For,
    If,
    Kernel,
    Let,
    Load,
    Loop,
    Operand,
    Region,
    Statement,
    Store,
    Value,
    integer,
)
from treadle.compiler.ir.traversal import add_let, duplicate, walk, with_regions, work
from treadle.compiler.passes.parallel_regions import Outlined
from treadle.compiler.requests import ALLOCATE, LAUNCH

# Each copy takes about as long to compile as its kernel, so a function of many launches gets none.
_FEW_ITEMS, _LIGHT_ITEM, _MOST_LAUNCHES = 512, 60, 6


def inline_small_launches(host: Kernel, outlined: Sequence[Outlined]) -> Kernel:
    """Needs `simplify`. The copies' integers are yet to be legalised."""
    effects = [s for s in walk(host.region) if isinstance(s, Effect)]
    if sum(effect.operation == LAUNCH for effect in effects) > _MOST_LAUNCHES:
        return host
    # Alias analysis knows these, so their loops can be vectorised.
    known = {*host.inputs, *(s.results[0] for s in effects if s.operation == ALLOCATE)}
    changed = False

    def versioned(launch: Effect, turns: Sequence[Operand]) -> Sequence[Statement]:
        nonlocal changed
        region, (_, count, *given) = outlined[int(str(launch.detail))], launch.arguments
        if len(region.indices) > 1 or region.group or region.buffers:
            return [launch]
        given = [integer(0) if operand in turns else operand for operand in given]
        renaming: dict[Operand, Operand] = dict(zip(region.used, given, strict=True))
        statements = region.region.body
        if work(statements) > _LIGHT_ITEM or not all(
            isinstance(s, Let | Check)
            or (isinstance(s, Load | Store) and renaming.get(s.address.pointer) in known)
            for s in statements
        ):
            return [launch]

        def item(index: Value, _: object) -> Region:
            return duplicate(region.region, renaming | {region.indices[0]: index})

        changed, ahead = True, list[Statement]()
        is_few = add_let(ahead, launch.at, "le", count, integer(_FEW_ITEMS))
        for turn in turns:
            is_first = add_let(ahead, launch.at, "eq", turn, integer(0))
            is_few = add_let(ahead, launch.at, "and", is_few, is_first)
        loop = counted_loop((integer(0), count, 1), (), item, launch.at)
        return [*ahead, If((), is_few, Region((loop,), ()), Region((launch,), ()), launch.at)]

    def rewrite(region: Region, loops: tuple[Loop, ...]) -> Region:
        body: list[Statement] = []
        for s in region.body:
            # A loop at the launch's own place has more than one turn only if it broadcasts.
            turns = [loop.counter for loop in loops if isinstance(loop, For) and loop.at == s.at]
            if isinstance(s, Effect) and s.operation == LAUNCH and len(loops) == 1 + len(turns):
                body += versioned(s, turns)
            else:
                inner = (*loops, s) if isinstance(s, Loop) else loops
                body.append(with_regions(s, functools.partial(rewrite, loops=inner)))
        return Region(body, region.yields)

    new = rewrite(host.region, ())
    return host._replace(region=new) if changed else host
