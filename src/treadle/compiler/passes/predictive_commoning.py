"""Predictive commoning: carries to the next iteration an element that it would load again.

That is `x[j - 1]` where `x[j]` was stored, or `x[best]` in a search that keeps the best index.
"""

from collections.abc import Sequence
from dataclasses import replace
from itertools import takewhile

from treadle.compiler.ir.loops import rewrite_loops
from treadle.compiler.ir.nodes import (
    Constant,
    For,
    Kernel,
    Let,
    Load,
    Loop,
    Operand,
    Region,
    Statement,
    Store,
    Value,
)
from treadle.compiler.ir.traversal import (
    add_let,
    defined_in,
    duplicate,
    operands,
    substitute,
    walk,
    writes_memory,
)
from treadle.compiler.passes.addresses import Aliases
from treadle.tuples import NamedTuple


class _Reuse(NamedTuple):
    """What a load gives on the first iteration, and on the next once `extra` ends the loop."""

    first: Load
    extra: list[Statement]
    following: Operand


def common_loads(kernel: Kernel) -> Kernel:
    """Needs `hoist_invariants`. Run `simplify` and `eliminate_dead_code` afterwards."""
    aliases = Aliases(kernel)

    def rewrite(original: Loop) -> Sequence[Statement]:
        if type(original) is not For or original.region.yields is None:
            return [original]
        ahead: list[Statement] = []
        loop = original
        # These are sure to be reached, so they may be made ahead of the loop.
        sure = takewhile(lambda s: isinstance(s, Let | Load), loop.region.body)
        loads = [s for s in sure if isinstance(s, Load) and s.address.sharing != "racy"]
        for load in loads:
            if reuse := _stored(load, loop, aliases, ahead) or _searched(
                load, loads, loop, aliases
            ):
                *body, last = (s for s in loop.region.body if s is not load)
                region = Region(
                    (*body, *reuse.extra, last), (*(loop.region.yields or ()), reuse.following)
                )
                carried, initial = (
                    (*loop.carried, *load.results),
                    (*loop.initial, *reuse.first.results),
                )
                loop = replace(loop, carried=carried, initial=initial, region=region)
                ahead.append(reuse.first)
        return [*ahead, loop]

    region = rewrite_loops(kernel.region, rewrite)
    return kernel if region is kernel.region else kernel._replace(region=region)


def _stored(load: Load, loop: For, aliases: Aliases, ahead: list[Statement]) -> _Reuse | None:
    """Where the loop's one store to that array comes, at its top level, one step earlier."""
    writers = [
        s
        for s in walk(loop.region)
        if writes_memory(s) and aliases.may_touch(s, load.address.pointer)
    ]
    if (
        len(writers) != 1
        or not isinstance(store := writers[0], Store)
        or not isinstance(loop.step, Constant)
    ):
        return None
    ours, theirs = aliases.location(load), aliases.location(store)
    slope, rest = ours.variable.divided_by(loop.counter)
    if (
        store not in loop.region.body
        or ours[:2] != theirs[:2]
        or store.value.type != load.results[0].type
    ):
        return None
    is_next = slope.constant and ours.offset + slope.constant * loop.step.value == theirs.offset
    if not is_next or not defined_in(loop).isdisjoint((ours.pointer, *rest.variables)):
        return None
    first = _on_first_iteration(load, loop, aliases, ahead)
    return _Reuse(first, [], store.value) if first else None


def _on_first_iteration(
    load: Load, loop: For, aliases: Aliases, ahead: list[Statement]
) -> Load | None:
    """The same load ahead of the loop, if its indices are at most one operation from there."""
    changing = defined_in(loop) - {loop.counter}
    lets = [aliases.lets.get(operand) for operand in operands(load) if operand in changing]
    if not all(let and changing.isdisjoint(let.arguments) for let in lets):
        return None
    renaming: dict[Operand, Operand] = {loop.counter: loop.start}
    copy = duplicate(Region((*filter(None, dict.fromkeys(lets)), load), None), renaming)
    *computed, first = copy.body
    ahead += computed
    return first if isinstance(first, Load) else None


def _searched(load: Load, loads: list[Load], loop: For, aliases: Aliases) -> _Reuse | None:
    """Where `best = j if ... else best`, and both `x[j]` and `x[best]` are loaded."""
    elements = {
        each.address: each.results[0]
        for each in loads
        if each.results[0].type == load.results[0].type
    }
    for best, start, end in zip(loop.carried, loop.initial, loop.region.yields or (), strict=True):
        choice = aliases.lets.get(end)
        if best not in load.address.indices or choice is None or choice.operation != "select":
            continue
        first, *options = (
            substitute(load, {best: index}) for index in (start, *choice.arguments[1:])
        )
        found = [
            elements[o.address] for o in options if isinstance(o, Load) and o.address in elements
        ]
        writers = filter(writes_memory, walk(loop.region))
        if (
            len(found) < 2
            or choice not in loop.region.body
            or not defined_in(loop).isdisjoint(operands(first))
        ):
            continue
        if isinstance(first, Load) and not any(
            aliases.may_touch(w, load.address.pointer) for w in writers
        ):
            extra: list[Statement] = []
            kept = add_let(extra, choice.at, "select", choice.arguments[0], *found)
            return _Reuse(replace(first, results=(Value(kept.type),)), extra, kept)
    return None
