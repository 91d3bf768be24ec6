"""Takes the overflow check out of a sum of Python ints, which can then be added in any order.

A copy of the loop notes whether any term was so large that the sum of that many might overflow.
Only then does the original run, and raise if it must. So the loop may write nothing.
"""

import functools
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace

from treadle.compiler.ir.loops import NOTHING, is_innermost, leaves_early, rewrite_loops, take_apart
from treadle.compiler.ir.nodes import (
    Block,
    Check,
    CheckKind,
    For,
    If,
    Jump,
    Kernel,
    Label,
    Loop,
    Operand,
    Region,
    Statement,
    Value,
    integer,
)
from treadle.compiler.ir.traversal import (
    add_let,
    definitions,
    duplicate,
    may_raise,
    uses,
    walk,
    writes_memory,
)
from treadle.compiler.ir.types import INT64
from treadle.compiler.passes.partitioning import in_interior

_HALF = 1 << 62  # of int64's reach: one for the start, and one for the terms


def speculate_sums(kernel: Kernel) -> Kernel:
    """Run `simplify` and `eliminate_dead_statements` afterwards."""
    return in_interior(kernel, lambda region: rewrite_loops(region, _speculated))


def _checked_sums(loop: Loop) -> dict[Statement, tuple[Operand, Operand]]:
    """For each check on a variable that is used only to add a term to: its start, and that term."""
    lets, found = definitions(loop.region), {}
    used = Counter(uses(loop.region._replace(body=loop.region.body[:-1])))
    steps = dict(
        zip(loop.carried, zip(loop.initial, loop.region.yields or (), strict=False), strict=False)
    )
    for check in loop.region.body:
        test = lets.get(check.condition) if isinstance(check, Check) else None
        if test and test.operation in ("add_fits", "sub_fits") and test.arguments[0] in steps:
            total, term = test.arguments
            assert isinstance(total, Value)
            start, step = steps[total][0], lets.get(steps[total][1])
            if step and (f"{step.operation}_fits", step.arguments) == (
                test.operation,
                test.arguments,
            ):
                if (used[total], used[step.result]) == (2, 1):
                    found[check] = start, term
    return found


def _speculated(loop: Loop) -> Sequence[Statement]:
    parts = take_apart(loop)
    if parts is None or abs(parts.step) != 1 or not may_raise(loop.region.body):
        return [loop]
    if not (sums := _checked_sums(loop)):
        return [loop]
    assert isinstance(loop, For) and loop.region.yields
    if (
        leaves_early(parts.iteration)
        or not is_innermost(loop)
        or any(
            writes_memory(s) or (isinstance(s, Check) and s.kind is CheckKind.OTHER)
            for s in walk(parts.iteration)
        )
    ):
        return [loop]
    ahead: list[Statement] = []
    body = [statement for statement in parts.iteration.body if statement not in sums]
    before, within = (functools.partial(add_let, each, loop.at) for each in (ahead, body))
    length = before("sub", *(loop.stop, loop.start)[:: parts.step])
    bound = before("shl", integer(1), before("add", before("clz", length), integer(-2)))
    spread = first = Value(INT64)
    for _, term in sums.values():
        spread = within("or", spread, within("add", term, bound))
    way_out: list[Statement] = []
    after, give_up = functools.partial(add_let, way_out, loop.at), Label()
    is_exact = after("in_bounds", spread, before("add", bound, bound))
    for start, _ in sums.values():
        raised = before("add", start, integer(_HALF))
        is_exact = after("and", is_exact, before("le", integer(0), raised))
    again = Region((Jump(give_up, (), loop.at),), None)
    way_out += (If((), is_exact, NOTHING, again, loop.at), *parts.exit.body)
    leave = loop.region.body[-1]
    assert isinstance(leave, If)
    region = Region(
        (*body, replace(leave, then=Region(way_out, None))), (*loop.region.yields, spread)
    )
    copy = replace(
        loop, carried=(*loop.carried, first), initial=(*loop.initial, integer(0)), region=region
    )
    return [
        *duplicate(Region((Block((), give_up, Region((*ahead, copy), None), loop.at),), None)).body,
        loop,
    ]
