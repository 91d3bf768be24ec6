"""Leaves to the C library the math functions that host code only calls on one number at a time.

Treadle's own versions have no tables or branches, so that lanes can share them. Alone they take up
to twice as long. All the calls of a function go the same way, so that equal arguments give equal
results throughout.
"""

import functools
from collections.abc import Mapping

from treadle.compiler.ir.nodes import Call, Effect, Function, Let, Loop, Operand, Region
from treadle.compiler.ir.traversal import has_loops, operands, regions, results, walk
from treadle.compiler.passes.parallel_regions import opening_of


def library_bodies(host: Region, twins: Mapping[Function, Let]) -> dict[Function, Region]:
    """New bodies for some of the `twins`, each of which does a library's operation."""
    wanted: set[str] = set()
    seen: set[Function] = set()

    @functools.cache
    def used(function: Function) -> frozenset[str]:
        own = [twins[function].operation] if function in twins else []
        return used_in(function.region).union(own)

    def used_in(region: Region) -> frozenset[str]:
        calls = (s for s in walk(region) if isinstance(s, Call))
        return frozenset(name for call in calls for name in used(call.function))

    def visit(region: Region) -> None:
        for statement in region.body:
            if opening_of(statement):
                wanted.update(*map(used_in, regions(statement)))
            elif isinstance(statement, Loop) and _may_have_lanes(statement, twins):
                wanted.update(*(used(call.function) for call in _independent_calls(statement)))
            elif isinstance(statement, Call) and statement.function not in seen:
                seen.add(statement.function)
                visit(statement.function.region)
            else:
                for inner in regions(statement):
                    visit(inner)

    visit(host)
    return {
        function: Region((let,), (let.result,))
        for function, let in twins.items()
        if let.operation not in wanted
    }


def _may_have_lanes(loop: Loop, twins: Mapping[Function, Let]) -> bool:
    """Whether it is innermost, or has only loops that may be unrolled, and calls no runtime."""
    inside = [s for s in walk(loop.region) if not (isinstance(s, Call) and s.function in twins)]
    open_ended = (s for s in inside if not getattr(s, "trip_count", None))
    return not has_loops(open_ended) and not any(isinstance(s, Effect) for s in inside)


def _independent_calls(loop: Loop) -> list[Call]:
    """Those that do not wait for a float from the iteration before."""
    late: set[Operand] = {value for value in loop.carried if value.type.is_float}
    found = []
    for statement in walk(loop.region):
        if not late.isdisjoint(operands(statement)):
            late.update(results(statement))
        elif isinstance(statement, Call):
            found.append(statement)
    return found
