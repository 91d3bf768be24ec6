"""Index-set splitting of an item's own loop: its middle iterations get a copy without the edges.

In `for j in range(n)`, subscripts such as `(j + 1) % n`, `max(j - 1, 0)` and `j - 1` do something
special only near the ends. The copy has none of that, so it can be vectorised. The original runs
the iterations before it and after it, and always the last.
"""

import functools
from collections.abc import Mapping, Sequence
from dataclasses import replace

from treadle.compiler.ir.loops import (
    Rotated,
    counted_loop,
    leaves_early,
    loops_in,
    take_apart,
)
from treadle.compiler.ir.nodes import (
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
from treadle.compiler.ir.traversal import (
    add_let,
    defined_in,
    definitions,
    duplicate,
    may_raise,
    substituted,
    walk,
)
from treadle.compiler.ir.types import INT64
from treadle.compiler.passes.addresses import expanded
from treadle.compiler.passes.interior import Facts, Interior
from treadle.compiler.passes.intervals import Interval
from treadle.compiler.passes.partitioning import (
    Test,
    facts_of,
    in_interior,
    interior_of,
    settled,
    with_loops_replaced,
)
from treadle.compiler.passes.uniformity import analyse_dependence

_MOST_STATEMENTS, _SHORTEST = 200, 16
_SIZE, _OFFSET = 64, 4
_EDGES = ("normalise_index", "min", "max", "mod", "urem", "lt", "le", "eq", "ne")


def split_loops(kernel: Kernel, typical: Mapping[Operand, int]) -> Kernel:
    """For one item at a time. Run `simplify` and `hoist_invariants` afterwards."""
    edges: dict[Loop, set[Let]] = {}
    inner: set[Loop] = set()
    for loop in loops_in(interior_of(kernel)):
        if loop not in inner and (found := _edges(loop)):
            edges[loop] = found
            inner.update(loops_in(loop.region))
    if not edges:
        return kernel
    facts = facts_of(kernel, typical, None)
    if guesses := _guesses(kernel, facts):
        known, facts = facts.typical, facts_of(kernel, {**typical, **guesses}, None)
        for loop in [each for each in edges if isinstance(each, For)]:
            usual = facts.typical[loop.counter]
            if not known[loop.counter] and usual and usual.high - usual.low < _SHORTEST // 2:
                del edges[loop]
    new = {loop: split for loop in edges if (split := _split(loop, edges[loop], facts))}
    return in_interior(kernel, lambda region: with_loops_replaced(region, new))


def _guesses(kernel: Kernel, facts: Facts) -> dict[Operand, int]:
    """Typical numbers for the bounds of loops that come from data or from floats.

    One that a loop computes is taken to be small, as the row of a sparse matrix is.
    """
    loops = [loop for loop in loops_in(kernel.region) if isinstance(loop, For)]
    counters, found = {loop.counter for loop in loops}, dict[Operand, int]()
    changing = set[Operand]().union(*map(defined_in, loops))
    for loop in loops:
        for bound in (loop.start, loop.stop):
            for value in expanded(bound, facts.lets).variables - counters:
                if facts.typical_of(value) is None:
                    is_size = bound is loop.stop and value not in changing
                    found[value] = max(found.get(value, 0), _SIZE if is_size else _OFFSET)
    return found


def _edges(loop: Loop) -> set[Let]:
    """What may go another way near an end of the counter's range, if that could keep it scalar.

    Only a loop around float sums is likelier to get the lanes than the loops inside it.
    """
    parts = take_apart(loop)
    if parts is None or parts.step != 1 or leaves_early(parts.iteration):
        return set()
    leave = loop.region.body[-1]
    assert isinstance(loop, For) and isinstance(leave, If)
    inside, lets = [*walk(parts.iteration)], definitions(parts.iteration)
    if (loop.trip_count or _SHORTEST) < _SHORTEST or len(inside) > _MOST_STATEMENTS:
        return set()
    if not all(any(v.type.is_float for v in s.carried) for s in inside if isinstance(s, Loop)):
        return set()
    found = {
        let
        for let in lets.values()
        if let.operation in _EDGES and let.result is not leave.condition
        if let.arguments[0].type == INT64
        if any(loop.counter in expanded(argument, lets).variables for argument in let.arguments)
    }
    if not found or may_raise(inside):
        return found
    varying = analyse_dependence(parts.iteration, loop.counter, 1)
    accesses = (s.address for s in inside if isinstance(s, Load | Store))
    return found if None in map(varying.byte_stride, accesses) else set()


def _split(loop: Loop, edges: set[Let], facts: Facts) -> list[Statement] | None:
    """`Interior` gives conditions on the ends of the middle. They are solved, and then tested."""
    parts = take_apart(loop)
    assert isinstance(loop, For) and parts is not None
    usual = facts.typical.get(loop.counter)
    if usual is None:
        return None
    low, high = Value(INT64), Value(INT64)
    facts.typical[low] = Interval(usual.low, usual.low)
    facts.typical[high] = Interval(usual.high + 1, usual.high + 1)
    pairs = zip(loop.carried, loop.initial, strict=True)
    initial = tuple(low if value is loop.counter else first for value, first in pairs)
    middle = Region((replace(loop, initial=initial, stop=high, region=parts.iteration),), None)
    interior = Interior(middle, facts)
    if edges.isdisjoint(interior.settled):
        return None
    test = Test(middle, facts, loop.at)
    first, end = loop.start, test.let("add", loop.stop, integer(-1))
    for part, constant in interior.conditions.items():
        (rising, from_low), (falling, from_high) = map(part.divided_by, (low, high))
        if rising.constant == 1 and high not in from_low.variables:
            first = test.let("max", first, test.value((from_low + constant) * -1))
        elif falling.constant == -1 and low not in from_high.variables:
            end = test.let("min", end, test.value(from_high + constant))
    holds = test.let("and", test.all_of(interior.conditions), test.let("lt", low, high))
    iteration = settled(parts.iteration, interior, test)
    ahead = [*substituted(Region(test.body, None), {low: first, high: end}).body]
    starts = (add_let(ahead, loop.at, "select", holds, n, loop.start) for n in (first, end))
    return [*_in_three(loop, parts._replace(iteration=iteration), (*starts,), ahead)]


def _in_three(
    loop: For, parts: Rotated, middle: tuple[Operand, ...], body: list[Statement]
) -> Sequence[Statement]:
    """The original, `parts.iteration` over the `middle` range, and the original again."""
    variables = [value for value in loop.carried if value is not loop.counter]
    positions = [*map(loop.carried.index, variables)]

    def iteration(region: Region, counter: Value, given: Sequence[Operand]) -> Region:
        following = tuple((region.yields or ())[position] for position in positions)
        names = zip((loop.counter, *variables), (counter, *given), strict=True)
        return duplicate(Region(region.body, following), dict(names))

    first = [loop.initial[position] for position in positions]
    original = functools.partial(iteration, Region(loop.region.body[:-1], loop.region.yields))
    before = counted_loop((loop.start, middle[0], 1), first, original, loop.at)
    before = replace(before, region=Region([*map(_uncounted, before.region.body)], None))
    usual = functools.partial(iteration, parts.iteration)
    between = counted_loop((middle[0], middle[1], 1), before.results, usual, loop.at)
    resumed = dict(zip((loop.counter, *variables), (middle[1], *between.results), strict=True))
    after = replace(loop, initial=tuple(resumed[value] for value in loop.carried))
    return [*body, before, between, _uncounted(after)]


def _uncounted(s: Statement) -> Statement:
    """As a plain loop, its few iterations are not vectorised."""
    return Loop(s.carried, s.initial, s.region, s.at) if isinstance(s, For) else s
