"""Gives the usual case of some code a version of its own, for which the adjoint is simpler."""

from collections.abc import Collection, Sequence
from dataclasses import replace

from treadle.compiler.ir.nodes import (
    TRUE,
    Atomic,
    Block,
    Effect,
    If,
    Let,
    Operand,
    Parameter,
    Region,
    Statement,
    Store,
    Value,
    integer,
)
from treadle.compiler.ir.traversal import (
    definitions,
    duplicate,
    free_values,
    reachable,
    users_of,
    walk,
)
from treadle.compiler.ir.types import INT64
from treadle.compiler.job import Slot
from treadle.compiler.passes.autodiff.adjoints import GUARD
from treadle.compiler.passes.autodiff.copying import cloned, pruned, rewritten
from treadle.compiler.passes.autodiff.host import Surroundings
from treadle.compiler.passes.autodiff.markers import RULE, opening
from treadle.compiler.passes.autodiff.updates import unmarked
from treadle.compiler.passes.bounds_check_elimination import eliminate_bounds_checks
from treadle.compiler.passes.host_builder import HostBuilder
from treadle.compiler.passes.parallel_regions import MOST_ITEMS, inputs_of
from treadle.compiler.passes.simplify import simplify
from treadle.compiler.requests import ITEMS

# The trait of a region in which some axis of length 1 is broadcast.
STRETCHED = "stretched"
_PROBE, _ZERO, _ONE = "probe", integer(0), integer(1)


def apart_from_stretching(
    around: Surroundings, host: Region, factors: Collection[Operand]
) -> Region:
    """For each region, a version in which all the `factors` of broadcasting are 1."""

    def change(s: Statement) -> Sequence[Statement] | None:
        if isinstance(s, Block) and opening(s, RULE):
            return (s,)
        if not (isinstance(s, Block) and (items := opening(s, ITEMS))):
            return None
        if not (own := [value for value in free_values(s.region) if value in factors]):
            return (s,)
        builder = HostBuilder(around.host.sites)
        builder.at = s.at
        is_plain = builder.reduce("and", TRUE, *(builder.let("eq", each, _ONE) for each in own))
        plain = cloned(around, Region((s,), ()), dict.fromkeys(own, _ONE))
        marked = replace(items, detail=f"{items.detail} {STRETCHED}")
        general = replace(s, region=Region((marked, *s.region.body[1:]), s.region.yields))
        return (*builder.body, If((), is_plain, plain, Region((general,), ()), s.at))

    return rewritten(host, change) if factors else host


def never_wrapped(around: Surroundings, items: Effect, code: Region) -> set[Operand]:
    """The indices that an item's tests show not to count from the end."""
    wraps = [s for s in walk(code) if isinstance(s, Let) and s.operation == "normalise_index"]
    numbers: dict[Statement, int] = {wrap: number for number, wrap in enumerate(wraps)}

    def probed(s: Statement) -> Sequence[Statement] | None:
        if not (isinstance(s, Let) and s in numbers):
            return None
        builder, probe = (
            HostBuilder(around.host.sites),
            Effect((), _PROBE, (), s.at, str(numbers[s])),
        )
        builder.when(builder.let("lt", s.arguments[0], _ZERO), lambda: builder.body.append(probe))
        return (*builder.body, s)

    if not wraps:
        return set()
    indices = inputs_of(items)[0]
    slots = (Slot(axis, "extent", axis, "int64") for axis in range(len(indices)))
    sizes = tuple(Parameter(Value(INT64), slot, (1, MOST_ITEMS), 1) for slot in slots)
    extents, region = (
        tuple(size.value for size in sizes),
        rewritten(rewritten(code, unmarked), probed),
    )
    kernel = around.as_kernel()._replace(
        parameters=sizes, indices=indices, extents=extents, region=region
    )
    left = simplify(eliminate_bounds_checks(simplify(kernel))).region
    needed = {s.detail for s in walk(left) if isinstance(s, Effect) and s.operation == _PROBE}
    return {wrap.result for number, wrap in enumerate(wraps) if str(number) not in needed}


def unguarded_first(around: Surroundings, code: Region) -> Region:
    """Guards keep infinities and NaN out of sums, so a loop needs them only if it gives some."""

    def change(s: Statement) -> Sequence[Statement] | None:
        if not isinstance(s, Block) or not any(map(_is_guard, walk(s.region))):
            return None
        if any(isinstance(each, Store | Atomic | Effect) for each in walk(s.region)):
            return None
        builder, whole = HostBuilder(around.host.sites), Region((s,), s.results)
        builder.at, quick = s.at, duplicate(pruned(around, unguarded(whole)), {})
        tests = (builder.let("finite", each) for each in quick.yields or () if each.type.is_float)
        holds = builder.reduce("and", TRUE, *tests)
        choice = If(s.results, holds, Region((), quick.yields), duplicate(whole, {}), s.at)
        return (*quick.body, *builder.body, choice)

    return rewritten(code, change)


def _is_guard(statement: Statement) -> bool:
    return isinstance(statement, Let) and statement.rounding == GUARD


def unguarded(code: Region) -> Region:
    """The products that were guarded may then fuse with sums."""
    lets = definitions(code)
    products = (let.arguments[1] for let in lets.values() if _is_guard(let))
    adjoints = reachable(products, users_of({v: [*let.arguments] for v, let in lets.items()}))

    def change(s: Statement) -> Sequence[Statement] | None:
        if not (isinstance(s, Let) and s.result in adjoints):
            return None
        if _is_guard(s):
            return (Let(s.result, "convert", s.arguments[1:2], s.at),)
        return (replace(s, rounding="fuse"),) if s.rounding == "written" else None

    return rewritten(code, change)
