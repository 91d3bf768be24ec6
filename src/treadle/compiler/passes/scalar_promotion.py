"""Scalar promotion: keeps in a register an element that a loop updates, as in `c[i, j] += ...`.

The loop loads it once, carries it, and stores it on the way out. Should the loop raise instead, the
outputs are unspecified anyway. If other loads may see the element, its stores stay where they are.
"""

from collections.abc import Sequence
from dataclasses import replace

from treadle.compiler.ir.loops import rewrite_loops
from treadle.compiler.ir.nodes import (
    Address,
    Block,
    Check,
    ItemLoop,
    Jump,
    Kernel,
    Label,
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
    defined_in,
    may_raise,
    operands,
    walk,
    with_regions,
)
from treadle.compiler.passes.addresses import Aliases
from treadle.compiler.passes.side_exits import has_side_exit
from treadle.compiler.requests import HEAP


def promote_scalars(kernel: Kernel) -> Kernel:
    """Needs `hoist_invariants`. Run `simplify` afterwards."""
    aliases, changed = Aliases(kernel), False

    def rewrite(loop: Loop) -> Sequence[Statement]:
        nonlocal changed
        ahead: list[Statement] = []
        for load in () if isinstance(loop, ItemLoop) else _candidates(loop, kernel.is_host):
            if load.address.sharing.startswith(HEAP) and may_raise(walk(loop.region)):
                continue  # A container goes back to Python even then.
            others = _rivals(load, loop, aliases)
            if all(isinstance(each, Load) for each in others):
                loop, changed = _promoted(loop, load, ahead, bool(others)), True
        return [*ahead, loop]

    region = rewrite_loops(kernel.region, rewrite)
    return kernel._replace(region=region) if changed else kernel


def _candidates(loop: Loop, is_host: bool) -> list[Load]:
    """Loads from a fixed place that is also stored to, where both are sure to be reached.

    A check may fail between the two, but for host code, whose arrays must then be up to date.
    """
    loads: dict[Address, Load] = {}
    found, is_checked = [], False
    for statement in loop.region.body:
        is_checked |= (is_check := isinstance(statement, Check))
        if is_host if is_check else has_side_exit(statement):
            break
        if isinstance(statement, Load) and not is_checked and statement.address.sharing != "racy":
            loads.setdefault(statement.address, statement)
        elif isinstance(statement, Store) and statement.address in loads:
            found.append(loads.pop(statement.address))
    changing = defined_in(loop) if found else set()
    return [load for load in found if changing.isdisjoint(operands(load))]


def _uses(statement: Statement, load: Load) -> bool:
    if not isinstance(statement, Load | Store) or statement.address != load.address:
        return False
    values = statement.results if isinstance(statement, Load) else (statement.value,)
    return [value.type for value in values] == [load.results[0].type]


def _rivals(load: Load, loop: Loop, aliases: Aliases) -> list[Statement]:
    """What in the loop may meet the element, but for plain accesses at its top level."""
    plain = {statement for statement in loop.region.body if _uses(statement, load)}
    others = (s for s in walk(loop.region) if s not in plain)
    return [other for other in others if aliases.may_meet(other, load)] if load in plain else [loop]


def _promoted(loop: Loop, load: Load, ahead: list[Statement], is_seen: bool) -> Loop:
    first, carried = (Value(load.results[0].type) for _ in range(2))
    ahead.append(Load((first,), load.address, load.at))
    own = {statement.label for statement in walk(loop.region) if isinstance(statement, Block)}
    body: list[Statement] = []
    latest: Operand = carried
    for statement in loop.region.body:
        if not _uses(statement, load):
            store = Store(load.address, latest, load.at)
            body += [statement] if is_seen else _storing(statement, store, own)
        elif isinstance(statement, Store):
            body += [statement] * is_seen
            latest = statement.value
        elif isinstance(statement, Load):
            body.append(Let(statement.results[0], "convert", (latest,), statement.at))
    yields = None if loop.region.yields is None else (*loop.region.yields, latest)
    variables, initial = (*loop.carried, carried), (*loop.initial, first)
    return replace(loop, carried=variables, initial=initial, region=Region(body, yields))


def _storing(statement: Statement, store: Store, own: set[Label]) -> list[Statement]:
    """The statement, with a store before each of its jumps out of the loop."""
    if isinstance(statement, Jump) and statement.label not in own:
        return [replace(store), statement]

    def rewrite(region: Region) -> Region:
        return Region([n for s in region.body for n in _storing(s, store, own)], region.yields)

    return [with_regions(statement, rewrite)]
